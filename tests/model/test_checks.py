"""Hypotheses, Tukey's pairs, predictions, influence and diagnostics."""

import json
import pickle
import subprocess

import mpmath
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from stored import CASES, ROUTES, data_of, fit_by, load, read
from twins import BATCH, close

import fastanova as fa
from fastanova.model.inference.distributions import chi_square_tail
from fastanova.model.inference.studentized_range import StudentizedRange, adjusted

pytestmark = pytest.mark.usefixtures("degenerate")


def extras(reference, name):
    return load(reference / "r" / "extras.json")[name]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("number", CASES)
def test_rows_and_diagnostics_of_r(reference, number, route):
    case = load(reference / "r" / "cases.json")[number]
    data, rows = data_of(reference, case), case["rows"]
    fit = fit_by(route, case["formula"], data, weights=case["weights"])
    found, index = fit.influence(), rows["index"]
    close(found.leverage[index], rows["hat"], 1e-9)
    close(found.cooks_distance[index], rows["cooks_d"], 1e-8, 1e-14)
    close(found.studentized[index], rows["rstudent"], 1e-8, 1e-12)
    weights = data[case["weights"]].to_numpy()[index] if case["weights"] else 1
    for kind, interval in (("conf", "confidence"), ("pred", "prediction")):
        expected = [rows[name] for name in ("fitted", f"{kind}_lower", f"{kind}_upper")]
        close(fit.predict(data.iloc[index], interval, weights=weights), expected, 1e-9)

    checks = fit.diagnostics().iloc[0]
    for name in ("breusch_pagan", "reset", "durbin_watson"):
        if case[name]:
            close(checks[name], case[name]["statistic"], 1e-8)
        if "p" in (case[name] or ()):
            close(checks[f"{name}_p"], case[name]["p"], 1e-7)
    if "span of the design" in case["notes"].get("reset", ""):
        assert np.isnan(checks.reset_p)


@pytest.mark.parametrize("route", ROUTES)
def test_tukey_lack_of_fit_and_hypotheses_of_r(reference, route):
    for case in extras(reference, "tukey_hsd"):
        fit = fit_by(route, case["formula"], data_of(reference, case))
        for term, expected in case["terms"].items():
            frame = fit.tukey(term, case["level"])
            assert frame.contrast.tolist() == expected["comparison"]
            close(frame.estimate, expected["diff"], 1e-10, 1e-12)
            close(frame.p_adjusted, expected["p_adj"], 0, 2e-8)
            close(
                [frame.conf_low, frame.conf_high], [expected["lower"], expected["upper"]], 0, 1e-3
            )
    for case in extras(reference, "lack_of_fit"):
        row = (
            fit_by(route, case["formula"], data_of(reference, case))
            .lack_of_fit()
            .to_frame()
            .iloc[0]
        )
        ours = "df", "sum_sq", "df_resid", "sum_sq_pure_error", "statistic", "p_value"
        theirs = "df_lack_of_fit", "ss_lack_of_fit", "df_pure_error", "ss_pure_error", "F", "p"
        close([row[name] for name in ours], [case[name] for name in theirs])
    for case in extras(reference, "linear_hypothesis"):
        fit = fit_by(route, case["formula"], data_of(reference, case))
        for test in (fit.test(case["L"], case["rhs"]), fit.test(case["hypothesis"])):
            close(
                [test.F, test.p, test.df, test.df_resid],
                [case[k] for k in ("F", "p", "df1", "df2")],
            )


def test_a_large_r2_does_not_make_a_model_right(reference):
    wrong, right = (
        fa.lm("y ~ x", read(reference / "textbook" / f"{name}.csv")).diagnostics().iloc[0]
        for name in ("nonlinear_123456", "linear_343567")
    )
    close(wrong.r2, 0.77, atol=0.005)
    assert max(wrong.reset_p, wrong.breusch_pagan_p) < 0.01
    assert min(right.reset_p, right.breusch_pagan_p, right.jarque_bera_p) > 0.01


@pytest.fixture
def data(rng):
    columns = {"x": rng.uniform(1, 5, 60), "t": 1.8e9 + 100 * rng.random(60)}
    return pd.DataFrame(columns | {"g": rng.permutation(list("abc") * 20), "h": list("uv") * 30})


@pytest.fixture
def batch(rng, data):
    Y = rng.normal(size=(60, BATCH)) + 1e3 + data.x.to_numpy()[:, None]
    Y[:, ::2] = np.where(rng.random((60, 38)) < 0.1, np.nan, Y[:, ::2])
    Y[data.g == "c", 2] = np.nan
    return Y


def dense(data, y, weights, cov):
    """The coefficients of x + g + h and their covariance, and the weighted design and residuals."""
    X = np.column_stack([np.ones(60), data.x, data.g == "b", data.g == "c", data.h == "v"])
    seen = ~np.isnan(y)
    X, y = X[seen] * np.sqrt(weights[seen, None]), y[seen] * np.sqrt(weights[seen])
    inverse = np.linalg.pinv(X)
    errors, one_minus_leverage = y - X @ inverse @ y, 1 - np.diag(X @ inverse)
    variances = (
        (errors / one_minus_leverage) ** 2 if cov == "HC3" else errors @ errors / (len(y) - 5)
    )
    return inverse @ y, inverse * variances @ inverse.T, X, errors


@pytest.mark.parametrize("cov", ["classical", "HC3"])
def test_each_response_uses_its_own_covariance(rng, data, batch, cov):
    weights, L, rhs = rng.uniform(0.5, 2, 60), rng.normal(size=(3, 5)), rng.normal(size=3)
    L[:, 0] *= 1e-3
    fit = fa.lm("~ x + g + h", data, y=batch, weights=weights, cov=cov)
    joint, single = fit.test(L, rhs), fit.test(L[0], rhs[0])
    new = fit.predict({"x": [2.5], "g": "b", "h": "v"}, "confidence", 0.9)
    for j in (0, 1, 4, BATCH - 1):
        coef, V, *_ = dense(data, batch[:, j], weights, cov)
        gap, critical = L @ coef - rhs, stats.t.isf(0.05, fit.df_resid[j])
        close(joint.F[j], gap @ np.linalg.solve(L @ V @ L.T, gap) / 3, 1e-8)
        estimate, se = L[0] @ coef, np.sqrt(L[0] @ V @ L[0])
        close(
            [single.estimate[j], single.se[j], single.F[j]],
            [estimate, se, (gap[0] / se) ** 2],
            1e-8,
        )
        close(single.confint(0.9)[1][j], estimate + critical * se, 1e-8)
        row = np.array([1, 2.5, 1, 0, 1])
        close(new.high[0, j], row @ coef + critical * np.sqrt(row @ V @ row))
    assert np.isnan([joint.F[2], single.estimate[2], single.se[2]]).all()
    close(fit.test("gb = 0").F[2], fit.test("g").F[2])
    close(fit.test(["gb", "gc"]).F[3:], fit.test("g").F[3:])


@pytest.mark.parametrize(
    ("text", "L", "rhs"),
    [
        ("gb - gc = 0", [[0, 0, 1, -1, 0, 0]], 0),
        ("gb - gc", [[0, 0, 1, -1, 0, 0]], 0),
        ("gc-ga==1.5", [[0, 0, 0, 1, 0, 0]], 1.5),
        ("(gb + gc) / 2 = ga", [[0, 0, 0.5, 0.5, 0, 0]], 0),
        ("ga = gb = gc", [[0, 0, 1, 0, 0, 0], [0, 0, 0, 1, 0, 0]], 0),
        ("2 I(x - 1) + 1 = -3e-1 * `I(x - 1):gb`", [[0, 2, 0, 0, 0.3, 0]], -1),
        (
            "(Intercept) = 1000; gb = 0, 2 * gb = 0",
            [[1, 0, 0, 0, 0, 0], [0, 0, 1, 0, 0, 0]],
            [1e3, 0],
        ),
        ({"gb": 1, "gc": -1}, [[0, 0, 1, -1, 0, 0]], 0),
        (pd.DataFrame({"gc": [1, 0], "gb": [0, 1]}), [[0, 0, 1, 0, 0, 0], [0, 0, 0, 1, 0, 0]], 0),
    ],
)
def test_equations(data, batch, text, L, rhs):
    fit = fa.lm("~ I(x - 1) * g", data, y=batch[:, 1])
    close(fit.test(text).F, fit.test(L, rhs).F)
    assert fit.test(text).df == len(L)


def test_a_single_row_prints_and_lists_its_interval(data, batch):
    test = fa.lm("~ x + g", data, y=batch[:, 1]).test("x = 1")
    assert "95% interval" in repr(test)
    frame = pickle.loads(pickle.dumps(test)).to_frame()
    close([frame.conf_low[0], frame.conf_high[0]], test.confint())


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        (["gd = 0"], KeyError, "no coefficient 'gd'"),
        (["gg"], KeyError, "no term"),
        (["gb * gc = 0"], ValueError, "not linear"),
        (["gb = "], ValueError, "incomplete"),
        (["(gb = 0"], ValueError, "bracket"),
        (["gb / 0 = 1"], ValueError, "zero"),
        (["ga + gb = 1"], ValueError, "first level"),
        (["gb = 0, gb = 1"], ValueError, "contradicts"),
        (["gb = gb"], ValueError, "says nothing"),
        (["x = 0"], ValueError, "not estimable"),
        (["g", 1], ValueError, "rhs"),
        ([[0, 1]], TypeError, "5 coefficients"),
        ([np.eye(5)[3:], [1, 2, 3]], ValueError, "rhs has 3"),
        ([[0, 0, 0, np.nan, 1]], ValueError, "missing"),
    ],
)
def test_bad_hypotheses(data, batch, arguments, error, cause):
    fit = fa.lm("~ x + I(2 * x) + g", data, y=batch)
    close(fit.test("x + 2 I(2 * x) = 0").F, fa.lm("~ x + g", data, y=batch).test("x").F)
    with pytest.raises(error, match=cause):
        fit.test(*arguments)


@given(st.integers(-150, 150), st.floats(-1e9, 1e9))
def test_units_do_not_change_a_hypothesis(power, shift):
    x, y = np.random.default_rng(0).integers(0, 100, (2, 20))
    shift, scale = round(shift), 10.0**power
    expected = fa.ols(x, y).test([[1, 40], [0, 1]], [50, 0.1]).F
    close(
        fa.ols(x + shift, y * scale).test([[1, 40 + shift], [0, 1]], [50 * scale, 0.1 * scale]).F,
        expected,
        1e-6,
    )


@pytest.mark.parametrize("k", [2, 3, 4, 10, 100])
@pytest.mark.parametrize("df", [1, 2, 5, 30.5, 196, 50_000])
def test_the_studentized_range_against_scipy(k, df):
    t, spread = (
        np.array([[0.01, 0.7, 1.9, 3.1, 4.4]]).T,
        StudentizedRange(np.array([k]), np.array([df])),
    )
    p = adjusted(spread.log_multiple(t), 2 * stats.t.sf(t, df))
    close(p, stats.studentized_range.sf(t * np.sqrt(2), k, df), 0, 2e-9)
    critical = spread.critical_t(0.99)[:, None]
    close(adjusted(spread.log_multiple(critical), 2 * stats.t.sf(critical, df)), 0.01)


def test_far_tails_of_the_range():
    """For three means the range's tail is an integral of one pair's over a sixth of a turn."""
    for t, df in [(3.0, 7), (12.0, 40), (30.0, 500), (1e4, 3)]:
        exact = mpmath.quad(
            lambda a, t=t, df=df: (
                (1 + t * t / df / mpmath.cos(a) ** 2) ** (-df / 2) * (1 + t * t / df) ** (df / 2)
            ),
            mpmath.linspace(0, mpmath.pi / 6, 30),
        )
        exact *= 6 / mpmath.pi * (1 + t * t / df) ** (-df / 2)
        multiple = StudentizedRange(np.array([3]), np.array([df])).log_multiple(np.array([[t]]))
        found = adjusted(multiple, 2 * stats.t.sf([[t]], df))
        close(found, float(exact), 1e-9)


def test_the_chi_square_tail(rng):
    for df, count in [(1, 50), (3, 20_000), (45, 20_000)]:
        x = rng.chisquare(df, count) * rng.uniform(0, 9, count)
        close(chi_square_tail(x, np.array([df])), stats.chi2.sf(x, df))


def test_marginal_means_against_emmeans(rscript, tmp_path, data, batch):
    frame = data.assign(y=batch[:, 0]).dropna()
    frame.to_csv(tmp_path / "d.csv")
    code = (
        "fit <- lm(y ~ log(x) * g + g * h, read.csv('d.csv'));"
        "found <- emmeans::contrast(suppressMessages(emmeans::emmeans(fit, 'g')), 'revpairwise');"
        "cat(jsonlite::toJSON(summary(found, infer = TRUE), digits = NA))"
    )
    out = subprocess.run([rscript, "-e", code], cwd=tmp_path, capture_output=True, check=True)
    theirs = pd.DataFrame(json.loads(out.stdout))
    ours = fa.lm("y ~ log(x) * g + g * h", frame).tukey("g")
    close(ours[["estimate", "std_error", "statistic"]], theirs[["estimate", "SE", "t.ratio"]], 1e-9)
    close(ours[["p_adjusted", "conf_low"]], theirs[["p.value", "lower.CL"]], 0, 1e-5)


def test_a_batch_equals_its_lone_checks(rng, data, batch):
    weights = rng.uniform(0.5, 2, 60) * (np.arange(60) != 7)
    data["x"] = data.x.round()
    fit = fa.lm("~ x + g + h", data, y=batch, weights=weights)
    pairs, checks, rows, lack = (
        fit.tukey("g"),
        fit.diagnostics(),
        fit.influence(),
        fit.lack_of_fit(),
    )
    for j in (0, 1, 2, BATCH - 1):
        lone = fa.lm("~ x + g + h", data, y=batch[:, j], weights=weights)
        close(pairs[pairs.response == j].dropna().iloc[:, 3:], lone.tukey("g").iloc[:, 3:], 1e-8)
        close(checks.iloc[j, 1:], lone.diagnostics().iloc[0, 1:].astype(float), 1e-8)
        close([values[:, j] for values in rows], lone.influence(), 1e-8)
        cells = fa.lm("~ factor(x):g:h", data, y=batch[:, j], weights=weights)
        close(lack.F[j], fa.compare(lone, cells).F[0], 1e-8)


@pytest.mark.parametrize("formula", ["x + g + h", "0 + x"])
def test_diagnostics_against_their_definitions(rng, data, batch, formula):
    weights = rng.uniform(0.5, 2, 60)
    fit = fa.lm(f"~ {formula}", data, y=batch - 1e3, weights=weights)
    for j in (0, 1):
        seen, found = ~np.isnan(batch[:, j]), fit.diagnostics().iloc[j]
        X = dense(data, batch[:, j], weights, "classical")[2][
            :, slice(1, 2) if "0" in formula else slice(5)
        ]
        errors, fitted = (fit.residuals()[:, j] * np.sqrt(weights))[seen], fit.fitted()[seen, j]
        close([found.jarque_bera, found.jarque_bera_p], stats.jarque_bera(errors), 1e-9)
        close(found.durbin_watson, np.sum(np.diff(errors) ** 2) / np.sum(errors**2))
        spread = fa.ols(X, errors**2)
        close(found.breusch_pagan_p, stats.chi2.sf(spread.n * spread.r2, spread.df_model), 1e-9)
        powers = fitted[:, None] ** [2, 3] * np.sqrt(weights[seen, None])
        wider = fa.ols(np.column_stack([X, powers]), errors, intercept=False)
        close(found.reset_p, wider.test(np.eye(len(wider.coef))[-2:]).p, 1e-8)


def test_influence_against_deleting_each_row(data, batch):
    y = batch[:, 1].copy()
    y[5] += 1e4
    fit, rows = fa.lm("~ t + g", data, y=y), np.arange(60)
    found = fit.influence()
    for i in (0, 5):
        without = fa.lm("~ t + g", data, y=y, weights=1.0 * (rows != i))
        moved = np.sum((fit.fitted() - without.fitted()) ** 2)
        close(found.cooks_distance[i], moved / 4 / fit.sigma2, 1e-7)
        close(
            found.studentized[i],
            fa.lm("~ t + g + own", data.assign(own=rows == i), y=y).t[-1],
            1e-7,
        )
    close(found.leverage.sum(), 4)


def test_degenerate_responses_have_no_checks(rng, data):
    Y = rng.normal(size=(60, 40))
    Y[:, 0], Y[:, 1], Y[0, 2], Y[:, 3] = 0.7, 0.1 + 0.3 * (data.h == "u"), np.inf, np.nan
    fit = fa.lm("~ h + g", data, y=Y)
    assert (
        fit.diagnostics().filter(like="_p").isna().all(axis=1).tolist() == [True] * 4 + [False] * 36
    )
    assert np.isnan(fit.influence().cooks_distance[:, :4]).all()
    assert np.isnan(fit.lack_of_fit().F[:4]).all()
    assert fit.tukey("g").p_adjusted[:12].isna().all()
    close(fit.tukey("h").p_adjusted[1], 0)
    assert fit[:0].diagnostics().empty
    assert fit[:0].tukey("g").empty


def test_lack_of_fit_needs_replicates(rng):
    with pytest.raises(ValueError, match="no two rows"):
        fa.ols(rng.normal(size=9), rng.normal(size=9)).lack_of_fit()
    x = np.repeat([1.0, 2, 3, 4], 2)
    assert np.inf == fa.ols(x, 0.1 * x**2).lack_of_fit().F
    y = rng.normal(size=(40, 8))
    close(fa.ols_stack(np.tile(x, (40, 1)), y).lack_of_fit().F, fa.ols(x, y.T).lack_of_fit().F)


@pytest.mark.parametrize(
    "formula", ["poly(x, 3) * g", "scale(t) + log(x):h", "factor(x > 3) + t", "1"]
)
@pytest.mark.parametrize("kind", [pd.DataFrame, pl.from_pandas, dict])
def test_prediction_reapplies_transforms_and_levels(data, batch, formula, kind):
    fit = pickle.loads(pickle.dumps(fa.lm(f"~ {formula}", data, y=batch[:, 1::2])))
    for rows in (slice(7, 8), slice(0, 60, 9), slice(0, 0)):
        close(fit.predict(kind(data[rows])), fit.fitted()[rows], 1e-12)


def test_prediction_from_arrays_and_at_the_edges(rng, data, batch):
    X = rng.normal(size=(60, 2))
    fit = fa.ols(X, batch[:, 1])
    for new in (X[:3], pd.DataFrame(X[:3]), {"x1": X[:3, 0], "x2": X[:3, 1]}):
        close(fit.predict(new), fit.fitted()[:3])
    named = fa.ols(pd.DataFrame(X, columns=["a", "b"]), batch[:, 1])
    close(named.predict(pd.DataFrame(X[:3, ::-1], columns=["b", "a"])), fit.fitted()[:3])
    summary = fa.from_summary(n=10, x_mean=2, y_mean=5, sxx=4, syy=9, sxy=4)
    close(
        summary.predict(3, "prediction").high, [6 + stats.t.isf(0.025, 8) * np.sqrt(5 / 8 * 1.35)]
    )

    fit = fa.lm("~ x + g", data, y=batch)
    found = fit.predict({"x": [1, None, 1], "g": ["a", "a", "c"]})
    assert np.isnan(found[:, :3]).tolist() == [[False] * 3, [True] * 3, [False, False, True]]
    weighted = fa.lm("~ g", data, y=batch[:, 1], weights="x")
    close(
        *(
            weighted.predict(new, "prediction", **more)
            for new, more in [(data, {}), (data[["g"]], {"weights": data.x})]
        )
    )
    for call, cause in [
        (lambda: fit.predict({"x": 1, "g": "d"}), "the level 'd'"),
        (lambda: fit.predict({"g": "a"}), "no column 'x'"),
        (lambda: fit.predict({"x": np.inf, "g": "a"}), "infinite"),
        (lambda: fit.predict(data, "tolerance"), "interval"),
        (lambda: named.predict(np.ones((2, 3))), "2 column"),
        (lambda: weighted.predict({"g": "a"}, "prediction"), "weights="),
        (lambda: fit.tukey("x"), "numeric"),
        (lambda: fa.lm("~ g / n", data.assign(n=data.g + data.h), y=batch).tukey("g"), "estimable"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()


@pytest.mark.parametrize("response", [0, 1])
@pytest.mark.parametrize("method", ["diagnostics", "influence", "lack_of_fit"])
def test_overwritten_data_is_noticed(data, batch, method, response):
    fit = fa.lm("~ g", data, y=batch)
    batch[np.isfinite(batch[:, response]).argmax(), response] += 1
    with pytest.raises(RuntimeError, match="overwritten"):
        getattr(fit, method)()


@pytest.mark.parametrize("offset", [1e4, 1.7e9])
def test_columns_that_are_aliased_only_to_rounding(data, batch, offset):
    data["start"], data["lasted"] = offset + 1e3 * data.x, np.sin(data.t) + 2
    fit = fa.lm("~ g + start + I(start + lasted) + lasted", data, y=batch[:, 1])
    close(fit.predict(data), fit.fitted())
    close(fit.tukey("g").estimate[:2], fit.coef[1:3], 1e-9)
    with pytest.raises(ValueError, match="not estimable"):
        fit.test("start = 0")


def test_a_group_has_its_own_averages(rng, data):
    frame = pd.concat(
        [data, data.assign(x=data.x + 50, h=list("uvw") * 20)], keys=[0, 1], names=["key"]
    )
    frame = frame.reset_index(level=0).reset_index(drop=True).assign(y=rng.normal(size=120))
    found = fa.lm("y ~ g * x + g * h", frame, by="key").tukey("g")
    for key, rows in frame.groupby("key"):
        lone = fa.lm("y ~ g * x + g * h", rows).tukey("g")
        close(found[found.response == key].iloc[:, 3:], lone.iloc[:, 3:], 1e-8)


def test_new_rows_by_their_labels(data, batch):
    y = batch[:, 1]
    fit = fa.ols(data[["x", "t"]], y)
    close(fit.predict(data[["t", "x"]].iloc[0]), fit.fitted()[:1])
    assert np.isnan(fa.lm("~ x + g", data, y=y).predict({"x": None, "g": "a"})).all()
    with pytest.raises(ValueError, match="no column 'T'"):
        fa.lm("~ I(T * x)", data.assign(T=data.t), y=y).predict({"x": [1, 2]})
    fit = fa.lm("~ sin(pi * x)", data, y=y)
    close(fit.predict(data.assign(pi=3)), fit.fitted())
    assert fa.lm('~ g * I(x * (h == "u"))', data, y=y).tukey("g").estimate.notna().all()
    scenario = fa.Scenario("~ poly(z, 2)", {"z": stats.norm()}, beta=[0, 1, 0], n=20)
    with pytest.raises(ValueError, match="each replicate"):
        fa.simulate(scenario, reps=3, rng=1, keep=True).replicates(0).predict({"z": 1})


def test_replicates_have_equal_predictors_not_equal_columns(rng):
    assert fa.lm("~ I(x^2)", {"x": [-1, 1, 2] * 4}, y=rng.normal(size=12)).lack_of_fit().df == 1


def test_the_studentized_residual_of_a_giant_outlier(data, batch):
    y, first = batch[:, 0].copy(), int(np.isfinite(batch[:, 0]).argmax())
    y[first] = 1e12
    own = fa.lm("~ x + own", data.assign(own=np.arange(60) == first), y=y).t[-1]
    close(fa.lm("~ x", data, y=y).influence().studentized[first], own, 1e-9)


def test_a_covariate_of_two_values_is_averaged_as_in_emmeans(rng, rscript, tmp_path):
    frame = pd.DataFrame({"g": list("abc") * 10, "x": rng.choice([1, 5], 30, p=[0.75, 0.25])})
    frame["z"], frame["y"] = rng.normal(size=(2, 30))
    frame.to_csv(tmp_path / "d.csv")
    code = (
        "fit <- lm(y ~ g * log(x) + g:z, read.csv('d.csv'));"
        "found <- emmeans::contrast(suppressMessages(emmeans::emmeans(fit, 'g')), 'revpairwise');"
        "cat(jsonlite::toJSON(summary(found), digits = NA))"
    )
    out = subprocess.run([rscript, "-e", code], cwd=tmp_path, capture_output=True, check=True)
    theirs = pd.DataFrame(json.loads(out.stdout))
    ours = fa.lm("y ~ g * log(x) + g:z", frame).tukey("g")
    close(ours[["estimate", "std_error"]], theirs[["estimate", "SE"]], 1e-9)


def test_a_covariate_of_two_values_is_like_a_factor(rng):
    data = {"g": list("abc") * 10, "x": 3.0 * (np.arange(30) < 8), "y": rng.normal(size=30)}
    numeric, factor = (fa.lm(f"y ~ g * {x}", data).tukey("g") for x in ("x", "factor(x)"))
    close(numeric.iloc[:, 3:], factor.iloc[:, 3:], 1e-9)


@pytest.mark.parametrize("cov", ["classical", "HC3"])
@pytest.mark.parametrize("formula", ["~ a * b", "~ a * z"])
def test_marginal_means_average_the_levels_that_a_response_has(rng, cov, formula, degenerate):
    data = pd.DataFrame({"a": list("pqr") * 12, "b": np.repeat(list("uvw"), 12)})
    Y = rng.normal(size=(36, BATCH))
    Y[data.b == "u", 0] = Y[data.b == "w", 1] = Y[data.b != "v", 2] = Y[3, 3] = np.nan
    data["z"] = 5.0 * (data.b == "w")
    pairs = fa.lm(formula, data, y=Y, cov=cov).tukey("a")
    for j in range(5):
        lone = fa.lm(formula, data, y=Y[:, j], cov=cov).tukey("a")
        assert lone.p_adjusted.notna().all()
        close(pairs[pairs.response == j].iloc[:, 3:], lone.iloc[:, 3:], 1e-8)
