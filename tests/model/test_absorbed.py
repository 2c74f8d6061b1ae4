"""Absorbed factors give what their dummies give."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from twins import close

import fastanova as fa
from fastanova.model.fitting import absorbing

pytestmark = pytest.mark.usefixtures("degenerate")


def panel(rng, count=40, gaps=0.0, rows=150):
    data = pd.DataFrame({"a": rng.integers(0, 20, rows), "b": rng.integers(0, 6, rows)})
    data["x"], data["g"] = rng.normal(size=rows) + data.a / 9, rng.choice(list("uvw"), rows)
    Y = rng.normal(size=(rows, count)) + (30 * np.sin(data.a) + data.b + data.x).to_numpy()[:, None]
    Y[rng.random(Y.shape) < gaps] = np.nan
    return data, Y


def both(terms, factors, data, **options):
    dummies = " + ".join(f"factor({name})" for name in factors.split(" + "))
    formulas = f"~ {terms} | {factors}", f"~ {dummies} + {terms}"
    return [fa.lm(formula, data, **options) for formula in formulas]


def same_results(ours, theirs, kinds=(1, 2, 3)):
    p, terms = len(ours.coef_names), len(ours.anova().terms)
    assert ours.coef_names == theirs.coef_names[-p:]
    for name in ("coef", "se", "p", "coef_df"):
        close(getattr(ours, name), getattr(theirs, name)[-p:], 1e-8, 1e-11)
    for name in ("n", "df_resid", "sigma2", "loglik", "aic", "bic"):
        close(getattr(ours, name), getattr(theirs, name), 1e-9)
    for kind in kinds:
        for name in ("df", "p"):
            close(getattr(ours.anova(kind), name), getattr(theirs.anova(kind), name)[-terms:], 1e-7)


@given(
    st.integers(0, 2**31),
    st.sampled_from(["a", "a + b"]),
    st.sampled_from([1, 5, 40]),
    st.sampled_from([0, 0.1]),
    st.integers(0, 2),
)
def test_a_classical_fit(seed, factors, count, gaps, weighting):
    rng = np.random.default_rng(seed)
    data, Y = panel(rng, count, gaps)
    data.loc[3, "a"] = data.loc[5, "x"] = np.nan
    weights = [None, rng.uniform(0.1, 5, len(Y)), rng.uniform(0.1, 5, Y.shape)][weighting]
    ours, theirs = both("x * g", factors, data, y=Y, weights=weights)
    same_results(ours, theirs, (1, 2))
    close(ours.residuals(), theirs.residuals(), 0, 1e-10)
    close(ours[-1].fitted(), theirs[-1].fitted(), 0, 1e-10)
    for name in ("mean", "estimate", "std_error"):
        close(ours.test("x").to_frame()[name], theirs.test("x").to_frame()[name], 1e-8)
    close(ours.tukey("g").p_adjusted, theirs.tukey("g").p_adjusted, 1e-7)
    close(ours.test([[0, 1, -1, 0, 0]], 0.1).p, theirs.test("gv - gw = 0.1").p, 1e-8)


@pytest.mark.parametrize("trend", [False, True])
def test_moderation(rng, trend):
    data, Y = panel(rng, 200, 0.05)
    Y = Y * rng.lognormal(size=200) + np.arange(200)
    fits = both("x + g", "a", data, y=Y, weights=rng.uniform(1, 2, Y.shape))
    same_results(*(fa.moderate(fit, trend) for fit in fits))


@pytest.mark.parametrize("gaps", [0, 0.05])
@pytest.mark.parametrize("factors", ["a", "b", "a + b"])
@pytest.mark.parametrize("cov", ["robust", "HC1", "HC3", "clustered", "CR1", "CR3"])
def test_a_sandwich(rng, cov, factors, gaps):
    data, Y = panel(rng, 3, gaps, 240)
    options = {"cov": "robust" if cov == "clustered" else cov, "weights": rng.uniform(1, 3, 240)}
    cluster = "a" if cov[0] in "cC" else None
    same_results(*both("x + g", factors, data, y=Y, cluster=cluster, **options))


@pytest.fixture
def never_formed(monkeypatch):
    """The largest factor is left sparse, however small it is."""
    monkeypatch.setattr(absorbing, "_DUMMIES_WORTH_FORMING", -1000)


@pytest.mark.usefixtures("never_formed")
@pytest.mark.parametrize("gaps", [0, 0.05])
@pytest.mark.parametrize("factors", ["a", "a + b"])
@pytest.mark.parametrize("cluster", [None, "b", "few", "many", "nearly_a"])
@pytest.mark.parametrize("cov", ["robust", "CR3"])
def test_the_leverages_of_a_large_factor(rng, cov, cluster, factors, gaps):
    data, Y = panel(rng, 3, gaps, 240)
    data["few"], data["many"] = rng.integers(0, 9, 240), rng.integers(0, 90, 240)
    data["nearly_a"] = np.where(rng.random(240) < 0.1, data.few, data.a)
    cov = cov if cluster else cov.replace("CR", "HC")
    options = {"cov": cov, "cluster": cluster, "weights": rng.lognormal(size=240)}
    fits = both("x + g", factors, data, y=Y, **options)
    assert fits[0].state.stats.variances.large == "a"
    same_results(*fits)


@pytest.mark.usefixtures("never_formed")
@pytest.mark.parametrize("cluster", [None, "b"])
def test_a_large_factor_beside_extreme_leverage(rng, cluster):
    data, Y = panel(rng, 2)
    data["lone"], data.loc[0, "x"], data.loc[1, "a"] = 1.0 * (data.index == 7), 3000, 99
    same_results(*both("x + g", "a", data, y=Y, cov="robust", cluster=cluster), (2,))
    fits = both("x + lone", "a", data, y=Y, cov="robust", cluster=cluster)
    assert np.isnan(fits[0].p[1]).all()
    same_results(*fits, (2,))


def test_robust_pairs_are_the_paired_t_test_however_many(rng):
    y = rng.normal(size=(30_000, 2)) * [1, 3]
    data = {"subject": np.arange(y.size) // 2, "time": np.arange(y.size) % 2, "y": y.ravel()}
    fit = fa.lm("y ~ time | subject", data, cov="robust")
    assert fit.cov == "robust"
    close([fit.p[0], fit.coef_df[0]], [stats.ttest_rel(*y.T).pvalue, len(y) - 1])


@pytest.mark.parametrize("gaps", [0, 0.01])
def test_hc_warns_of_few_effective_df(rng, gaps):
    data, Y = panel(rng, 5, gaps)
    data["rare"] = 1.0 * (data.index < 2)
    with pytest.warns(fa.FitWarning, match="HC1 tests of rare reject too often"):
        fa.lm("~ x + rare | a", data, y=Y, cov="HC1").anova(2)


def test_too_many_leverages_give_way_to_cr1(rng, monkeypatch):
    data, Y = panel(rng, 1)
    monkeypatch.setattr(absorbing, "MOST_DUMMIES", 5)
    fit = fa.lm("~ x | a + b", data, y=Y, cluster="a")
    assert fit.cov == "CR1"
    assert "absorbed levels are too many" in str(fit.anova())
    close(fit.se, both("x", "a + b", data, y=Y, cluster="a", cov="CR1")[1].se[-1:])
    assert fa.lm("~ x | a", data, y=Y, cluster="a").cov == "robust"
    with pytest.raises(ValueError, match="leverages of several large"):
        fa.lm("~ x | a + b", data, y=Y, cluster="a", cov="CR3")


@pytest.mark.parametrize("gaps", [0, 0.05])
@pytest.mark.parametrize("factors", ["a", "a + b"])
def test_swallowed_terms_and_exact_responses(rng, factors, gaps):
    data, Y = panel(rng, 40, gaps)
    last = data[factors[-1]]
    data["born"] = 1950 + 7.3 * np.cos(data.a) + np.sin(last)
    data["year"] = 2000 + data.x
    data["age"] = data.year - data.born
    Y[:, 0], Y[:, 1], Y[0, 2] = 1e6 * np.sin(last), 1e6 * np.sin(last) + 0.3 * data.x, np.inf
    ours, theirs = both("born + g + year + age", factors, data, y=Y)
    assert ours.anova().df[:, 5].tolist() == [0, 2, 1, 0]
    same_results(ours[3:], theirs[3:], (1, 2))
    assert np.isnan(ours.anova().F[:, [0, 2]]).all()
    assert fa.lm("~ x | " + factors, data, y=Y).test("x").F[1] == np.inf


def test_connected_sets_crossed_factors_and_no_df_left(rng):
    data, Y = panel(rng, 2)
    data["b"] += 6 * (data.a % 3)
    same_results(*both("x", "a + b", data, y=Y), (1, 2))
    data["cell"], data["c"] = data.a * 100 + data.b, rng.integers(0, 4, len(data))
    close(fa.lm("~ x | a:b", data, y=Y).p, fa.lm("~ x | cell", data, y=Y).p)
    same_results(*both("x", "a + b + c", data, y=Y), (1, 2))
    full = fa.lm("y ~ x | a", {"a": [1, 1, 2], "x": [1, 2, 5], "y": [0.3, 0.1, 0.7]})
    assert (full.status, full.df_resid) == (fa.Status.NO_RESIDUAL_DF, 0)
    close([full.coef[0], full.p[0]], [-0.2, None])


def test_levels_in_one_long_chain(rng):
    a = np.arange(1200) // 6
    data = {"a": a, "b": a + np.arange(1200) % 2, "x": rng.normal(size=1200)}
    same_results(*both("x", "a + b", data, y=rng.normal(size=(1200, 2)) + a[:, None]), (1,))
    a = np.arange(44_000) // 2
    with pytest.raises(ValueError, match="not found in"):
        fa.lm(
            "y ~ 1 | a + b",
            {"a": a, "b": a + np.arange(a.size) % 2, "y": np.sqrt(a) * (np.arange(a.size) % 2)},
        )


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_units_do_not_matter(rng, scale):
    data, Y = panel(rng, 9, 0.05)
    weights = rng.uniform(1, 2, len(Y))
    scaled = fa.lm("~ x | a + b", data, y=Y * scale, weights=weights / scale**0.5)
    close(scaled.p, fa.lm("~ x | a + b", data, y=Y, weights=weights).p, 1e-8)


@pytest.mark.parametrize("bad", [-1, np.inf])
def test_bad_cell_weights(rng, bad):
    data, Y = panel(rng)
    weights = np.ones(Y.shape)
    weights[7, 9] = bad
    with pytest.raises(ValueError, match="weights"):
        fa.lm("~ x | a", data, y=Y, weights=weights)


@pytest.mark.parametrize("weighted", [False, True])
def test_own_rows_are_swept_again_only_when_needed(rng, monkeypatch, weighted):
    monkeypatch.setattr(absorbing, "_BLOCK_CELLS", 1)
    data, Y = panel(rng, 21, 0.05)
    weights = rng.uniform(1, 2, Y.shape) if weighted else None
    ours, theirs = both("x + g", "a + b", data, y=Y, weights=weights)
    same_results(ours, theirs)
    assert "x" not in vars(ours.state.rows.sample)
    close(pickle.loads(pickle.dumps(ours)).fitted(), theirs.fitted(), 0, 1e-10)
    (weights if weighted else Y)[:, 20] *= 2
    with pytest.raises(RuntimeError, match="overwritten"):
        ours.residuals()


def test_what_is_shown_and_what_is_refused(rng, run):
    data, Y = panel(rng)
    fit = fa.lm("~ . | a + b", data, y=Y)
    assert fit.coef_names == ["x", "gv", "gw"] == fit[0].tidy().term.tolist()
    for text in map(
        str, (fit, fit[0], fit[0].summary(), fa.lm("~ 1 | a", data, y=Y[:, 0]).summary())
    ):
        assert "Intercept" not in text
        assert "(absorbed)" in text
    close(pickle.loads(pickle.dumps(fit[3:5])).fitted(), fit.fitted()[:, 3:5])
    for call in (
        fit.influence,
        fit.diagnostics,
        fit.lack_of_fit,
        fit[0].plot,
        lambda: fit.predict(data),
        lambda: fa.bootstrap(fit),
        lambda: fa.compare(fit, fit),
    ):
        with pytest.raises(ValueError, match="absorbs no factor"):
            call()
    for formula, message in (
        ("~ x | 1", "after |"),
        ("~ x + (1 | a) | b", "random effects, which cannot"),
        ("~ x | a | b", "one |"),
    ):
        with pytest.raises(fa.FormulaError) as error:
            fa.lm(formula, data, y=Y)
        assert message in str(error.value)
    with pytest.raises(fa.FormulaError, match="only lm"):
        fa.compare_models(["~ x | a"], data, y=Y)
    with pytest.raises(ValueError, match="intercept"):
        fit.test("(Intercept) = 0")
    with pytest.raises(ValueError, match=r"absorb it: y ~ x \| factor\(id\)"):
        fa.lm("~ factor(id)", {"id": np.arange(6000)}, y=np.zeros(6000))
    data.assign(y=Y[:, 0]).to_csv("rows.csv", index=False)
    run("table", "rows.csv", "y ~ x + g | a + b", "-o", "out.csv")
    close(pd.read_csv("out.csv").p_value[:2], fit[0].anova().p)
    Y[0, 0] += 1
    with pytest.raises(RuntimeError, match="overwritten"):
        fit.fitted()
