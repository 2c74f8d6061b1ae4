"""Missing values, cell weights, stacks, groups and robust tests: each equals its lone fit."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from twins import BATCH, close, equals_numpy_fit, same_fit, same_tests

import fastanova as fa

pytestmark = pytest.mark.filterwarnings("ignore::fastanova.FitWarning")

seeds = st.integers(0, 2**32 - 1)
covs = st.sampled_from(["classical", "HC0", "HC1", "HC2", "HC3"])
ROUTES = ["missing", "cell weights", "stack", "groups"]


def fit_by(route, X, Y, weights, intercept, cov):
    """X is (responses, rows, columns), the same for all on the first two routes."""
    if route == "stack":
        return fa.ols_stack(X, Y, intercept, weights=weights, cov=cov)
    if route != "groups":
        return fa.ols(
            X[0],
            Y.T,
            intercept,
            weights=weights.T if route == "cell weights" else weights[0],
            cov=cov,
        )
    names = [f"x{k + 1}" for k in range(X.shape[2])]
    frame = pd.DataFrame(X.reshape(Y.size, -1), columns=names)
    frame = frame.assign(
        y=Y.ravel(), w=weights.ravel(), key=np.repeat(np.arange(len(Y)), Y.shape[1])
    )
    frame = frame[frame.y.notna() | (frame.index % Y.shape[1] == 0)].sample(frac=1, random_state=0)
    return fa.lm(
        f"y ~ {int(intercept)} + {' + '.join(names)}", frame, by="key", weights="w", cov=cov
    )


def draw(rng, route, rows, columns, missing):
    own_designs = route in ("stack", "groups")
    X = np.broadcast_to(
        rng.normal(size=(BATCH if own_designs else 1, rows, columns)), (BATCH, rows, columns)
    ).copy()
    Y = X.sum(axis=2) + rng.normal(size=(BATCH, rows)) * rng.uniform(0.5, 2, rows)
    Y[rng.random(Y.shape) < missing] = np.nan
    weights = rng.uniform(0.2, 3, (1 if route == "missing" else BATCH, rows))
    weights[rng.random(weights.shape) < 0.03] = 0
    return X, Y, np.broadcast_to(weights, Y.shape)


@pytest.mark.parametrize("route", ROUTES)
@given(seeds, st.integers(60, 600), st.integers(1, 7), st.floats(0, 0.5), st.booleans(), covs)
def test_each_response_equals_numpy(route, seed, rows, columns, missing, intercept, cov):
    X, Y, weights = draw(np.random.default_rng(seed), route, rows, columns, missing)
    if route in ("stack", "groups"):
        X[-1, 3, 0] = np.nan
    fit = fit_by(route, X, Y, weights, intercept, cov)
    assert len(fit.state.stats.refined.entries) < BATCH / 4, "most should take the vector route"
    for j in (0, BATCH - 1):
        equals_numpy_fit(fit[j], X[j], Y[j], weights[j], cov, intercept)


@pytest.mark.parametrize("route", ROUTES)
@given(
    seeds,
    st.floats(0, 0.9),
    st.sampled_from([0, 1e3, 1e9]),
    st.sampled_from([0, 1e3, 1e9]),
    st.integers(0, 6),
    covs,
)
def test_each_response_equals_its_lone_fit(
    route, seed, missing, x_offset, y_offset, collinear, cov
):
    X, Y, weights = draw(np.random.default_rng(seed), route, 80, 3, missing)
    X[:, :, 1] = X[:, :, 0] + 10.0**-collinear * X[:, :, 1]
    X[:, :, 2] += x_offset
    Y += y_offset
    fit = fit_by(route, X, Y, weights, True, cov)
    for j in range(0, BATCH, 15):
        if fit.n[j] > 4:
            lone = fa.ols(X[j], Y[j], weights=weights[j], cov=cov)
            same_fit(fit[j], lone)
            used = ~np.isnan(Y[j]) & (weights[j] > 0)
            if route != "groups":
                close(fit[j].residuals()[used], lone.residuals()[used], atol=1e-9)


FORMULAS = [
    "a + b + x",
    "a * b",
    "a * b + x",
    "x * a + b",
    "a / b",
    "0 + a + b",
    "0 + a * b",
    "0 + a + a:x",
    "0 + x",
]


@pytest.mark.parametrize("right", FORMULAS)
@pytest.mark.parametrize("cov", ["classical", "HC1"])
@pytest.mark.parametrize("route", ["missing", "groups"])
def test_lost_levels_and_cells_give_the_lone_fits_tests(rng, right, cov, route):
    data = pd.DataFrame(
        {"a": np.repeat(list("pqr"), 24), "b": np.tile(list("uvw"), 24), "x": rng.normal(size=72)}
    )
    data.loc[:9, "x"] = 2.0
    a, b = data.a, data.b
    lost = [
        a == "p",
        a == "q",
        b == "u",
        (a == "p") | (b == "w"),
        (a == "q") & (b == "v"),
        a != "r",
        data.index > 9,
    ]
    Y = 5 + rng.normal(size=(72, BATCH))
    Y[rng.random(Y.shape) < 0.05] = np.nan
    for j, rows in enumerate(lost):
        Y[rows, j] = np.nan
    if route == "missing":
        fit = fa.lm(f"~ {right}", data, y=Y, cov=cov)
    else:
        long = pd.concat([data.assign(y=Y[:, j], key=j) for j in range(BATCH)], ignore_index=True)
        fit = fa.lm(f"y ~ {right}", long, by="key", cov=cov)
    tables = {kind: fit.anova(kind) for kind in (1, 2, 3)}
    for j in range(len(lost) + 2):
        same_tests(fit[j], fa.lm(f"~ {right}", data, y=Y[:, j], cov=cov))
        for kind, table in tables.items():
            close(table.F[:, j], fit[j].anova(kind).F, 1e-12)


def test_coefficients_are_never_rebased(rng):
    data = {"g": np.repeat(list("abc"), 10), "x": rng.normal(size=30)}
    Y = rng.normal(size=(30, BATCH))
    Y[:10, 0] = Y[10:20, 1] = np.nan
    fit = fa.lm("~ g + x", data, y=Y)
    lone = [fa.lm("~ g + x", data, y=Y[:, j]) for j in (0, 1)]
    assert (lone[0].coef_names, lone[0].status) == (["(Intercept)", "gc", "x"], 0)
    assert list(fit.status[:3]) == [fa.Status.ALIASED, fa.Status.ALIASED, 0]
    close(fit.coef[:, 0], [None, None, None, lone[0].coef[2]])
    close(fit.se[:, 0], [None, None, None, lone[0].se[2]])
    close(fit.coef[:, 1], np.insert(lone[1].coef, 1, np.nan))
    close(fit.test("g").F[:2], [one.test("g").F for one in lone])
    close(fit.fitted()[:, 0], lone[0].fitted())


def test_an_aliased_design_with_missing_values_and_cell_weights(rng):
    x, z = rng.normal(size=(2, 50))
    X, Y, W = (
        np.column_stack([x, 2 * x, z]),
        rng.normal(size=(50, BATCH)),
        rng.uniform(1, 2, (50, BATCH)),
    )
    Y[rng.random(Y.shape) < 0.1] = np.nan
    for weights in (W, None):
        for cov in ("classical", "HC3"):
            fit = fa.ols(X, Y, weights=weights, cov=cov)
            assert fit.state.stats.refined.entries.size == 0
            lone = fa.ols(X, Y[:, 3], weights=None if weights is None else W[:, 3], cov=cov)
            same_tests(fit[3], lone, types=(1, 2))
            close(fit.se[:, 3], lone.se)


def test_masked_values_are_missing(rng):
    x, Y = rng.normal(size=20), rng.integers(0, 100, (20, 3))
    mask = rng.random(Y.shape) < 0.2
    assert np.array_equal(
        fa.ols(x, np.ma.array(Y, mask=mask)).coef, fa.ols(x, np.where(mask, np.nan, Y)).coef
    )


@pytest.mark.parametrize(
    "arrange",
    [np.asfortranarray, lambda X: X.transpose(0, 2, 1).copy().transpose(0, 2, 1), np.float32],
)
def test_a_stack_in_any_layout(rng, arrange):
    X, y = (
        rng.normal(size=(BATCH, 300, 3)).astype("f4").astype(float),
        rng.normal(size=(BATCH, 300)),
    )
    fit, expected = fa.ols_stack(arrange(X), np.asfortranarray(y)), fa.ols_stack(X, y)
    assert np.array_equal(fit.coef, expected.coef)
    assert np.array_equal(fit.residuals(), expected.residuals())
    close(fit.fitted()[:, 5], fit.coef[0, 5] + X[5] @ fit.coef[1:, 5], atol=1e-13)


def test_a_degenerate_replicate_is_its_own_lone_fit(rng):
    X, y = rng.normal(size=(BATCH, 12, 2)), rng.normal(size=(BATCH, 12))
    X[1, :, 1], X[2, :, 0], y[3], y[4] = X[1, :, 0], 0.7, 1.5, X[4] @ [1, 2]
    fit = fa.ols_stack(X, y)
    for j in range(6):
        lone = fa.ols(X[j], y[j])
        same_fit(fit[j], lone)
        close(fit.coef[:, j], lone.coef)


@pytest.fixture
def sales(rng):
    sizes = rng.integers(1, 30, 60)
    frame = pd.DataFrame({"store": np.repeat([f"s{k:02}" for k in range(60)], sizes)})
    frame = frame.assign(
        year=rng.choice([2025, 2026], len(frame)), price=rng.normal(size=len(frame))
    )
    frame = frame.assign(
        sold=frame.price + rng.normal(size=len(frame)), left=rng.normal(size=len(frame))
    )
    frame.loc[:1, "store"] = None
    return frame.sample(frac=1, random_state=1, ignore_index=True)


@pytest.mark.parametrize("by", ["store", ["store", "year"], ["year", "store"]])
def test_ragged_unsorted_groups(sales, by):
    fit = fa.lm("sold ~ price", sales, by=by)
    groups = dict(iter(sales.groupby(by)))
    assert list(fit.responses) == list(groups)
    assert list(fit.glance().response) == list(groups)
    residuals = fit.residuals()
    assert np.isnan(residuals[sales.store.isna()]).all()
    for key, group in groups.items():
        lone = fa.lm("sold ~ price", group)
        same_tests(fit.sel(key), lone, types=(1, 2))
        close(residuals[group.index], lone.residuals(), atol=1e-12)
        close(fit.sel(key).fitted(), lone.fitted(), atol=1e-12)


def test_groups_of_several_responses(sales):
    fit = fa.lm("cbind(sold, left) ~ price", sales, by="year")
    assert list(fit.responses) == [(2025, "sold"), (2025, "left"), (2026, "sold"), (2026, "left")]
    rows = sales[sales.year == 2026]
    lone = fa.lm("left ~ price", rows)
    same_fit(fit.sel((2026, "left")), lone)
    close(fit.residuals()[rows.index, 1], lone.residuals(), atol=1e-12)
    close(fit[3].residuals(), lone.residuals(), atol=1e-12)


def test_keys_may_be_dates_or_categories_and_are_not_in_the_dot(sales):
    sales = sales.assign(day=pd.to_datetime(sales.year.astype(str)))[["sold", "price", "day"]]
    fit = fa.lm("sold ~ .", sales, by="day")
    assert fit.coef_names == ["(Intercept)", "price"]
    assert fit.sel(pd.Timestamp("2026")).n == (sales.day == "2026").sum()
    ordered = sales.assign(day=pd.Categorical(sales.day.dt.year, [2030, 2026, 2025]))
    assert list(fa.lm("sold ~ price", ordered, by="day").responses) == [2026, 2025]


@pytest.mark.parametrize("responses", [2, BATCH])
def test_a_leverage_of_one_or_a_singular_covariance_is_nan(rng, responses):
    Y = rng.normal(size=(41, responses))
    fit = fa.lm("~ g", {"g": ["a"] * 20 + ["b"] * 20 + ["c"]}, y=Y, cov="HC3")
    assert np.isnan([*fit.se.ravel(), *fit.overall.F]).all()
    assert np.isfinite(fit.anova().ss).all()
    Y[20:30, 0], Y[30:, 0] = 0.1, 0.7
    fit = fa.lm("~ g", {"g": ["a"] * 20 + ["b"] * 10 + ["c"] * 11}, y=Y, cov="HC0")
    assert list(np.isnan(fit.test("g").F[:2])) == [True, False]
    x = np.arange(41.0)
    Y[20:, 0] = 1e6 + 0.1 * x[20:]  # residuals of rounding only
    fit = fa.lm("~ 0 + g + g:x", {"g": x >= 20, "x": x}, y=Y, cov="HC0")
    assert list(np.isnan(fit.t[:, 0])) == [False, True, False, True]


@pytest.mark.parametrize("responses", [1, BATCH])
def test_very_unequal_variances_lose_no_digits(rng, responses):
    spreads = np.repeat([1e-6, 1e-6, 1.0], 10)
    Y = rng.normal(size=(30, responses)) * spreads[:, None]
    fit = fa.lm("~ g", {"g": np.repeat(list("abc"), 10)}, y=Y, cov="HC2")
    close(
        fit.se[1], np.sqrt((Y[:10].var(axis=0, ddof=1) + Y[10:20].var(axis=0, ddof=1)) / 10), 1e-9
    )


@pytest.mark.filterwarnings("error")
def test_robust_tests_of_small_groups_warn(rng):
    small = fa.lm(
        "~ g + x",
        {"g": np.repeat(list("abcdefghij"), 5), "x": rng.normal(size=50)},
        y=rng.normal(size=50),
        cov="HC3",
    )
    for ask in (small.anova, lambda: small.test("g"), lambda: small.overall):
        with pytest.warns(fa.FitWarning, match='cov="robust"'):
            ask()
    assert small.test("x").p > 0
    assert (
        fa.lm("~ g", {"g": np.repeat(list("abc"), 50)}, y=rng.normal(size=150), cov="HC3").anova().p
        > 0
    )


def test_a_selection_of_groups_has_its_own_columns(sales):
    fit = fa.lm("cbind(sold, left) ~ price", sales, by="year")
    whole, early = fit.residuals(), sales.year == 2025
    close(fit[[1, 0]].residuals(), whole[early][:, ::-1])
    close(fit[[1, 3]].residuals(), whole[:, 1:])


def test_a_row_of_weight_zero_is_predicted_where_it_can_be():
    data = {
        "g": list("aaabbbccc"),
        "u": [1, 2, 3, 4, 5, 7, 8, 9, 6],
        "v": [1, 2, 3, 4, 5, 7, None, None, 6],
    }
    fit = fa.lm("cbind(u, v) ~ g", data, weights=[0, 1, 1, 1, 1, 1, 1, 1, 0])
    close(fit.fitted()[[0, -1]], [[2.5, 2.5], [8.5, None]])
