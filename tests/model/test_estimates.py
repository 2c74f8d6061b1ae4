"""A term's hypothesis is its type's under any covariance, and its estimate is of what is tested."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot
from twins import BATCH, close

import fastanova as fa

pytestmark = pytest.mark.usefixtures("degenerate")


def sample(rng, rows=90):
    place = np.arange(rows)
    data = pd.DataFrame({"a": np.where(place % 5 < 2, "p", "q"), "x": rng.normal(50, 5, rows)})
    data["b"] = np.array(list("uvw"))[place % 7 % 3]
    Y = rng.normal(size=(rows, BATCH)) * rng.uniform(0.3, 3, (rows, 1))
    return data, Y + ((data.a == "q") * (data.x - 48) + (data.b == "v")).to_numpy()[:, None]


def columns(data, centred):
    """Those of a * x + a * b, by term. Factors may sum to zero."""
    a, b = (pd.get_dummies(data[name]).to_numpy(float)[:, 1:] for name in "ab")
    a, b, x = a - centred / 2, b - centred / 3, data[["x"]].to_numpy()
    return {"a": a, "x": x, "b": b, "a:x": a * x, "a:b": a * b}


def by_projection(data, y, weights, term, kind, cov):
    """The term's coefficients beside those it is adjusted for, and their covariance."""
    seen = ~np.isnan(y)
    root, terms = np.sqrt(weights[seen])[:, None], columns(data[seen], kind == 3)
    adjusted = {
        1: list(terms)[: list(terms).index(term)],
        2: [name for name in terms if not set(term.split(":")) <= set(name.split(":"))],
        3: [name for name in terms if name != term],
    }[kind]
    small = np.hstack([terms[term], root**0, *(terms[name] for name in adjusted)]) * root
    Q, y = np.linalg.qr(np.hstack([root**0, *terms.values()]) * root)[0], y[seen] * root[:, 0]
    e, one_minus_leverage = y - Q @ (Q.T @ y), 1 - (Q * Q).sum(axis=1)
    variances = (
        e @ e / one_minus_leverage.sum() if cov == "classical" else (e / one_minus_leverage) ** 2
    )
    directions = np.linalg.pinv(small)[: terms[term].shape[1]]
    return directions @ y, (directions * variances) @ directions.T


@given(
    st.integers(0, 2**32 - 1),
    st.sampled_from(["lone", "complete", "gaps", "cell weights", "groups"]),
    st.sampled_from(["classical", "HC3"]),
)
def test_tests_and_estimates_equal_a_projection(seed, route, cov):
    rng = np.random.default_rng(seed)
    (data, Y), W = sample(rng), np.ones((90, BATCH))
    if route == "gaps":
        Y[rng.permutation(90)[:3], 0] = np.nan
    if route == "cell weights":
        W = rng.uniform(0.3, 3, W.shape)
    if route == "groups":
        long = pd.concat([data.assign(y=y, key=j) for j, y in enumerate(Y.T)])
        fit = fa.lm("y ~ a * x + a * b", long, by="key", cov=cov)
    else:
        y = Y[:, :1] if route == "lone" else Y
        fit = fa.lm("~ a * x + a * b", data, y=y, weights=None if W.std() == 0 else W, cov=cov)
    for kind in (1, 2, 3):
        table = fit.anova(kind)
        for term in table.terms:
            estimate, V = by_projection(data, Y[:, 0], W[:, 0], term, kind, cov)
            row = table[term].to_frame().iloc[0]
            close(row.filter(like="estimate").astype(float), estimate, 1e-8, 1e-10)
            close(row.statistic, estimate @ np.linalg.solve(V, estimate) / len(V), 1e-8, 1e-10)
            if len(V) == 1:
                close(row.std_error, np.sqrt(V[0, 0]), 1e-8)


@pytest.mark.parametrize("cov", ["classical", "HC3"])
@pytest.mark.parametrize("right", ["a * b", "0 + b * a", "a * b + a * x", "a * factor(round)"])
def test_a_response_that_lacks_a_level_has_its_lone_estimate(rng, right, cov):
    data, Y = sample(rng, 150)
    data["round"] = np.arange(150) // 15  # wide enough for the covariances to be deferred
    Y[data.b == "u", 0] = Y[data.b == "w", 1] = Y[(data.b == "u") & (data.a == "p"), 2] = np.nan
    fit = fa.lm(f"~ {right}", data, y=Y, cov=cov)
    for kind in (1, 2, 3):
        test = fit.anova(kind)["a"]
        close((test.estimate / test.se) ** 2, test.F, 1e-8)
        for j in (0, 1, 3) if kind == 3 else range(4):
            lone = fa.lm(f"~ {right}", data, y=Y[:, j], cov=cov).anova(kind)["a"]
            close([test.estimate[j], test.se[j]], [lone.estimate, lone.se], 1e-8)


def test_a_term_without_df_has_no_estimate(rng):
    fit = fa.lm("y ~ x + I(2 * x)", {"x": rng.normal(size=9), "y": rng.normal(size=9)})
    assert np.isnan([fit.test("x").estimate, fit.anova()["I(2 * x)"].estimate]).all()
    close(fit.anova()["x"].estimate, fit.coef[1])


def test_results_say_which_levels_are_compared(rng):
    data, Y = sample(rng)
    fit = fa.moderate(fa.lm("~ a * x + b", data, y=Y, reference={"a": "q"}))
    test = fit.test("a")
    close((test.estimate / test.se) ** 2, test.F)
    close(test.estimate, fa.lm("~ a + x + b", data, y=Y).coef[1] * -1, 1e-9)
    assert set(test.to_frame().contrast) == set(test.top().contrast) == {"p - q"}
    assert test.plot("volcano").get_xlabel() == "estimate of p - q"
    pyplot.close("all")
    assert "Estimate of p - q: " in repr(fit[0].test("a"))
    named = [fit.test(term).contrast for term in ("x", "b", "a:x")]
    assert named == [None, "each level - u", "(p - q):x"]
    assert not fa.lm("~ 0 + a", data, y=Y).overall.to_frame().filter(like="estimate").size


@pytest.mark.parametrize("cov", ["HC0", "HC1"])
@pytest.mark.parametrize("everyone", [True, False])
def test_what_rests_on_a_row_of_leverage_one_is_undefined(rng, cov, everyone):
    data, Y = sample(rng, 40)
    lost = np.flatnonzero(data.b == "w")[1:]
    Y[lost, : BATCH if everyone else 1] = np.nan
    with pytest.warns(fa.FitWarning, match=f"{BATCH if everyone else 1} of {BATCH} .* leverage 1"):
        fit = fa.lm("~ b + x", data, y=Y, cov=cov)
    with ThreadPoolExecutor(2) as pool, fa.config(executor=pool):
        close(fa.lm("~ b + x", data, y=Y[:, ::-1], cov=cov).se[:, ::-1], fit.se)
    others = (data.b != "w").to_numpy()
    without, n = fa.lm("~ b + x", data[others], y=Y[others, 0], cov=cov), others.sum()
    expected = without.se * np.sqrt(1 + (cov == "HC1") / n)
    close(fit.se[:, 0], np.insert(expected, 2, np.nan))
    assert list(np.isnan(fit.anova(2).p[:, 0])) == [True, False]
    assert list(fit[0].tukey("b").p_adjusted.isna()) == [False, True, True]
    low = fit[0].predict({"b": ["v", "w"], "x": 50}, "confidence").low
    assert list(np.isnan(low)) == [False, True]
    assert np.isfinite(fit.se[2, 1:]).all() != everyone
