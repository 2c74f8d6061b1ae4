"""Identities and invariances on seeded random inputs, and each kernel against its twin."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from twins import BATCH, close, equals_numpy_fit, exact_fit, same_fit

import fastanova as fa

seeds = st.integers(0, 2**32 - 1)
counts = st.sampled_from([1, 3, 32, BATCH])


def draw(seed, rows, columns, responses):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))
    return X, 3 + X @ rng.normal(size=(columns, responses)) + rng.normal(size=(rows, responses))


@given(seeds, st.integers(10, 300), st.integers(1, 7), counts)
def test_the_decomposition(seed, rows, columns, responses):
    X, Y = draw(seed, rows, columns, responses)
    fit = fa.ols(X, Y)
    fitted, table = fit.fitted(), fit.anova()
    close(fit.ss_model + fit.ss_resid, ((Y - Y.mean(axis=0)) ** 2).sum(axis=0), 1e-12)
    close(table.ss.sum(axis=0), fit.ss_model, 1e-12)
    close(table.df.sum(axis=0) + fit.df_resid, rows - 1)
    close(fitted.mean(axis=0), Y.mean(axis=0), 1e-12, 1e-13)
    close(fitted + fit.residuals(), Y, 1e-12, 1e-13)
    close((fit.residuals() ** 2).sum(axis=0), fit.ss_resid, 1e-12)
    correlations = [np.corrcoef(y, f)[0, 1] for y, f in zip(Y.T, fitted.T, strict=True)]
    close(fit.r2, np.square(correlations), atol=1e-15)  # nearly flat fitted values are rounded
    close(table.partial_eta2, table.ss / (table.ss + fit.ss_resid), 1e-13)


@given(seeds, st.integers(4, 300), counts)
def test_one_predictor(seed, rows, responses):
    X, Y = draw(seed, rows, 1, responses)
    fit = fa.ols(X[:, 0], Y)
    close(fit.overall.F, fit.t[1] ** 2, 1e-12)
    close(fit.overall.p, fit.p[1])
    close(fit.r2, np.corrcoef(X.T, Y.T)[0, 1:] ** 2)
    x, centred = X[:, 0] - X.mean(), Y - Y.mean(axis=0)
    sums = {"sxx": x @ x, "sxy": x @ centred, "syy": (centred**2).sum(axis=0)}
    summarised = fa.from_summary(n=rows, x_mean=X.mean(), y_mean=Y.mean(axis=0), **sums)
    same_fit(summarised[-1], fit[-1])


@given(
    seeds,
    st.integers(12, 600),
    st.integers(1, 9),
    counts,
    st.booleans(),
    st.booleans(),
    st.sampled_from("CF"),
)
def test_a_batch_equals_its_single_fits_and_numpy(
    seed, rows, columns, responses, intercept, weighted, order
):
    X, Y = draw(seed, rows, columns, responses)
    weights = np.random.default_rng(seed).uniform(0.1, 5, rows) if weighted else None
    fit = fa.ols(X, np.asarray(Y, order=order), intercept, weights=weights)
    for j in {0, responses // 2, responses - 1}:
        same_fit(fit[j], fa.ols(X, Y[:, j], intercept, weights=weights))
        equals_numpy_fit(fit[j], X, Y[:, j], weights, intercept=intercept)


@given(
    seeds,
    counts,
    st.integers(-250, 250),
    st.integers(-250, 250),
    st.integers(0, 12),
    st.sampled_from(["classical", "HC3"]),
)
@example(57, 3, 0, 0, 11, "HC3")
def test_units_do_not_matter(seed, responses, x_power, y_power, digits, cov):
    X, Y = (
        np.round(values * 64) / 64 for values in draw(seed, 90, 3, responses)
    )  # shifts stay exact
    Y[seed % 90, -1] = np.nan
    shift = 10.0**digits
    fit = fa.ols(X, Y, cov=cov)
    for other in (
        fa.ols(X * [10.0**x_power, 1, 3], Y * 10.0**y_power, cov=cov),
        fa.ols(X + np.array([shift, 0, 0]), Y - shift, cov=cov),
    ):
        assert not other.status.any()
        for kind in (1, 2):
            close(other.anova(kind).F, fit.anova(kind).F, atol=1e-11)
        close(other.r2, fit.r2)
        if abs(y_power - x_power) < 290:
            close(other.t[1:], fit.t[1:], atol=1e-11)


@pytest.mark.parametrize("right", ["t * g + z", "0 + t + g + z", "0 + g + t + z"])
def test_an_offset_leaves_type_two_alone(rng, right):
    data = {
        "t": rng.integers(0, 50, 60),
        "g": rng.choice(list("abc"), 60),
        "z": rng.normal(size=60),
    }
    Y = np.round(rng.normal(size=(60, BATCH)) * 1024) / 1024
    Y[:5, 1] = np.nan
    fit, moved = (
        fa.lm(f"~ {right}", data, y=Y),
        fa.lm(f"~ {right}", data | {"t": data["t"] + 1_800_000_000}, y=Y + 1e9),
    )
    for term in ("t", "z"):
        close(moved.test(term).F, fit.test(term).F, atol=1e-12)
    close(moved.overall.F, fit.overall.F)
    close(moved.residuals(), fit.residuals(), atol=1e-11)


@given(
    seeds,
    st.integers(0, 11),
    st.integers(0, 7),
    st.booleans(),
    st.sampled_from(["shared", "missing", "stack"]),
)
def test_tiny_errors_and_collinear_columns_lose_no_digits(seed, quiet, collinear, weighted, route):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=25)
    X = np.column_stack([x, x + 10.0**-collinear * rng.normal(size=25)])
    Y = (X @ [2, -1])[:, None] + 10.0**-quiet * rng.normal(size=(25, BATCH))
    weights = rng.uniform(0.5, 2, 25) if weighted else None
    if route == "missing":
        Y[rng.random(Y.shape) < 0.2] = np.nan
    if route == "stack":
        fit = fa.ols_stack(np.tile(X, (BATCH, 1, 1)), Y.T, weights=weights)[7]
    else:
        fit = fa.ols(X, Y, weights=weights)[7]
    coef, sums, rss = exact_fit(X, Y[:, 7], weights)
    close(fit.ss_resid, rss, 1e-12)
    close(fit.anova().ss, sums[1:], 1e-11, 1e-12 * rss)
    assert (np.abs(fit.coef - coef) <= 1e-12 * np.abs(coef) + 1e-11 * fit.se).all()


LAYOUTS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "strided": lambda Y: np.repeat(np.repeat(Y, 2, axis=0), 3, axis=1)[::2, ::3],
    "reversed": lambda Y: Y[::-1, ::-1].copy()[::-1, ::-1],
    "unaligned": lambda Y: np.frombuffer(b"\0" + Y.tobytes(), Y.dtype, offset=1).reshape(Y.shape),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "dtype", ["f8", "f4", "f2", ">f8", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1", "?"]
)
def test_every_type_and_layout_gives_the_same_bits(rng, dtype, layout):
    X, Y = (
        rng.normal(size=(131, 2)),
        rng.integers(0, 2 if dtype == "?" else 200, (131, BATCH)).astype(dtype),
    )
    for responses in (3, BATCH):
        expected = fa.ols(X, Y[:, :responses].astype(float))
        given = LAYOUTS[layout](Y[:, :responses])
        before = given.copy()
        fit = fa.ols(X, given)
        assert np.array_equal(fit.anova().F, expected.anova().F)
        assert np.array_equal(fit.residuals(), expected.residuals())
        assert np.array_equal(given, before)


def test_no_response_changes_another(rng, degenerate):
    X, Y = rng.normal(size=(40, 3)), rng.normal(size=(40, BATCH))
    Y[:4, 1] = np.nan
    spoiled = Y.copy()
    spoiled[:, 2], spoiled[3, 3], spoiled[7:, 4], spoiled[:, 5], spoiled[:, 6] = (
        1.0,
        np.inf,
        np.nan,
        np.nan,
        X[:, 0],
    )
    fit, other = fa.ols(X, Y), fa.ols(X, spoiled)
    alone = [0, 1, *range(7, BATCH)]
    assert np.array_equal(other.anova(2).F[:, alone], fit.anova(2).F[:, alone])
    assert np.array_equal(other.coef[:, alone], fit.coef[:, alone])
    Status = fa.Status
    assert list(other.status[2:7]) == [
        Status.CONSTANT,
        Status.NON_FINITE,
        0,
        Status.ALIASED | Status.NO_RESIDUAL_DF,
        Status.PERFECT_FIT,
    ]
    assert np.isnan(other.coef[:, [3, 5]]).all()
    assert np.isnan(other.anova().p[:, [2, 3, 5]]).all()


@pytest.mark.parametrize("order", "CF")
def test_many_tiles_and_many_rows(rng, order):
    for rows, responses in ((9, 300_011), (70_001, 37), (20_003, 5)):
        X, Y = (
            rng.normal(size=(rows, 4)),
            np.asarray(rng.normal(size=(rows, responses)), order=order),
        )
        Q = np.linalg.qr(np.column_stack([np.ones(rows), X]))[0]
        fit = fa.ols(X, Y)
        close(fit.ss_resid, ((Y - Q @ (Q.T @ Y)) ** 2).sum(axis=0), 1e-11)
        close(fit.anova().ss, (Q.T @ Y)[1:] ** 2, atol=1e-12)


def test_dropped_rows_may_hold_anything(rng):
    X, Y, weights = rng.normal(size=(200, 2)), rng.normal(size=(200, BATCH)), np.ones(200)
    X[:70, 0], weights[70:80] = np.nan, 0
    Y[:80:2], Y[1:80:2] = np.inf, np.nan
    fit = fa.ols(X, Y, weights=weights)
    same_fit(fit[50], fa.ols(X[80:], Y[80:, 50]))
    assert np.isnan(fit.fitted()[:70]).all()
