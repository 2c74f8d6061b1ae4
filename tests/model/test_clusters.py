"""Robust and clustered tests beside a twin that forms every matrix, and in every layout."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot
from scipy import stats
from twins import close

import fastanova as fa

BATCH = 40


def dense(X, y, site, L, power=0.5):
    """Wald's statistic, the effective df and the standard errors of ``L @ coef``."""
    keep = ~np.isnan(y)
    X, y, site = X[keep], y[keep], np.asarray(site)[keep]
    solver, q = np.linalg.pinv(X), len(L)
    rest, directions = np.eye(len(X)) - X @ solver, L @ solver
    scores = []
    for own in (site == label for label in np.unique(site)):
        values, vectors = np.linalg.eigh(rest[own][:, own])
        kept = values > 1e-9
        root = vectors[:, kept] * values[kept] ** -power @ vectors[:, kept].T
        scores.append(directions[:, own] @ root @ rest[own])
    scores = np.array(scores)
    covariance = (scores @ y).T @ (scores @ y)
    white = np.linalg.inv(np.linalg.cholesky(directions @ directions.T)) @ scores
    C = np.einsum("gsi,hti->ghst", white, white)
    variation = np.einsum("ghss,ghtt", C, C) + np.einsum("ghst,ghts", C, C)
    estimate = directions @ y
    wald = estimate @ np.linalg.solve(covariance, estimate)
    return wald, q * (q + 1) / variation, np.sqrt(np.diag(covariance))


def trial(rng, clusters=15, gaps=0.0):
    site = rng.permutation(np.repeat(np.arange(clusters), rng.integers(2, 9, clusters)))
    data = pd.DataFrame({"site": site, "x": rng.normal(size=site.size)})
    data["g"] = np.array(list("abc"))[site % 3]
    Y = rng.normal(size=(site.size, BATCH)) + rng.normal(size=(clusters, BATCH))[site]
    Y[rng.random(Y.shape) < gaps] = np.nan
    X = np.column_stack([np.ones(site.size), data.x, data.g == "b", data.g == "c"])
    return data, X, Y


@given(st.integers(0, 2**31), st.booleans(), st.sampled_from([0, 0.05]), st.integers(0, 2))
def test_a_batch_equals_the_twin(seed, clustered, gaps, weighting):
    rng = np.random.default_rng(seed)
    data, X, Y = trial(rng, gaps=gaps)
    weights = [None, rng.uniform(0.3, 3, len(X)), rng.uniform(0.3, 3, Y.shape)][weighting]
    cluster, site = ("site", data.site) if clustered else (None, np.arange(len(X)))
    fit = fa.lm("~ x + g", data, y=Y, weights=weights, cluster=cluster, cov="robust")
    for j in (0, BATCH - 1):
        roots = np.sqrt(
            np.broadcast_to(np.reshape(weights, (len(X), -1)) if weighting else 1, Y.shape)
        )[:, j]
        given = X * roots[:, None], Y[:, j] * roots, site
        wald, df, _ = dense(*given, np.eye(4)[2:])
        for test in fit.test("g"), fit.anova()["g"], fit.test("gb = 0, gc = 0"):
            close([test.F[j], test.df_resid[j]], [wald * (df - 1) / df / 2, df - 1], 1e-9)
        wald, df, se = dense(*given, np.eye(4)[1:2])
        close([fit.se[1, j], fit.coef_df[1, j]], [se[0], df], 1e-9)
        close(fit.p[1, j], stats.f.sf(wald, 1, df), 1e-8)


@pytest.mark.parametrize(("cov", "power"), [("CR0", 0), ("CR1", 0), ("CR2", 0.5), ("CR3", 1)])
@pytest.mark.parametrize("gaps", [0, 0.1])
def test_the_textbooks_have_the_clusters_less_one_df(rng, cov, power, gaps):
    data, X, Y = trial(rng, gaps=gaps)
    Y[data.site == 0, 1] = np.nan if gaps else 0.0
    fit, n, count = (
        fa.lm("~ x + g", data, y=Y, cluster="site", cov=cov),
        (Y[:, 1] == Y[:, 1]).sum(),
        15 - (gaps > 0),
    )
    multiple = count / (count - 1) * (n - 1) / (n - 4) if cov == "CR1" else 1
    wald, _, se = dense(X, Y[:, 1], data.site, np.eye(4)[2:], power)
    close(fit.se[2:, 1], se * multiple**0.5)
    close([fit.test("g").F[1], fit.test("g").df_resid[1]], [wald / multiple / 2, count - 1])
    pair = fit.tukey("g").iloc[3]
    close(
        pair.p_adjusted,
        stats.studentized_range.sf(abs(pair.statistic) * 2**0.5, 3, count - 1),
        1e-6,
    )


@pytest.mark.usefixtures("degenerate")
@pytest.mark.parametrize("cluster", [None, "site"])
@pytest.mark.parametrize("formula", ["~ g * x", "~ 0 + g + x", "~ x + factor(site)"])
def test_a_batch_equals_its_single_fits(rng, formula, cluster):
    data, _, Y = trial(rng, 24)
    Y[:, 20:][rng.random((len(Y), 20)) < 0.05] = np.nan
    Y[data.g == "b", 1], Y[:, 2], Y[0, 3] = np.nan, 7.0, np.inf
    Y[:, 4] = 1e9 + data.x + 1e-3 * Y[:, 4]
    fit = fa.lm(formula, data, y=Y, cluster=cluster, cov="robust")
    for j in (0, 1, 2, 4, 25):
        lone = fa.lm(formula, data, y=Y[:, j], cluster=cluster, cov="robust")
        for kind in (1, 2, 3):
            ours, theirs = fit.anova(kind), lone.anova(kind)
            close(ours.F[:, j], theirs.F, 1e-8)
            close(ours.p[:, j], theirs.p, 1e-7)
            close(fit[j].anova(kind).p, theirs.p, 1e-7)
        close(fit.overall.p[j], lone.overall.p, 1e-7)
    test = fit.test("x")
    close((test.estimate[5:] / test.se[5:]) ** 2, test.F[5:], 1e-8)
    assert np.isnan(test.p[2:4]).all()


def test_groups_and_stacks_equal_their_single_fits(rng):
    parts = [trial(rng) for _ in range(34)]
    long = pd.concat([data.assign(y=Y[:, 0], k=k) for k, (data, _, Y) in enumerate(parts)])
    fit = fa.lm("y ~ x + g", long.sample(frac=1, random_state=1), by="k", cluster="site")
    for k in (0, 33):
        data, X, Y = parts[k]
        _, df, se = dense(X, Y[:, 0], data.site, np.eye(4)[2:3])
        close([fit.se[2, k], fit.coef_df[2, k]], [se[0], df], 1e-9)
        close(fit.anova(2).p[:, k], fa.lm("~ x + g", data, y=Y[:, 0], cluster="site").anova(2).p)
    X, y = rng.normal(size=(40, 20, 2)), rng.normal(size=(40, 20))
    close(fa.ols_stack(X, y, cov="robust").p[:, 7], fa.ols(X[7], y[7], cov="robust").p)


def test_two_groups_have_welchs_standard_error_and_a_wide_factor_its_df(rng):
    y, g = rng.normal(size=25), np.arange(25) < 5
    close(fa.ols(g, y, cov="robust").t[1] ** 2, fa.oneway(y, g, equal_var=False).F)
    g, y = np.repeat(np.arange(10), rng.integers(4, 9, 10)), rng.normal(size=90)
    test = fa.lm("y ~ factor(g)", {"g": g, "y": y[: g.size]}, cov="robust").overall
    df = dense(np.eye(10)[g], y[: g.size], np.arange(g.size), np.diff(np.eye(10), axis=0))[1]
    close(test.df_resid, df - 8)


def test_pairs_and_predictions_have_their_own_df(rng):
    data, X, Y = trial(rng, gaps=0.05)
    fit = fa.lm("~ x + g", data, y=Y, cluster="site")
    wald, df, [se] = dense(X, Y[:, 0], data.site, np.array([[0, 0, -1, 1.0]]))
    pair = fit.tukey("g", 0.9).iloc[2]
    close([pair.df, pair.p_adjusted], [df, 1 - stats.f.cdf(wald, 1, df) ** 3], 1e-8)
    close(pair.conf_high - pair.estimate, se * stats.t.isf((1 - 0.9 ** (1 / 3)) / 2, df), 1e-8)
    _, df, [se] = dense(X, Y[:, 0], data.site, np.array([[1, 2, 1, 0.0]]))
    mean, _, high = fit.predict({"x": 2, "g": "b"}, "confidence")
    close((high - mean)[0, 0], se * stats.t.isf(0.025, df), 1e-8)
    total = se**2 + fit.sigma2[0]
    df = total**2 / (se**4 / df + fit.sigma2[0] ** 2 / fit.df_resid[0])
    high = fit.predict({"x": 2, "g": "b"}, "prediction").high
    close((high - mean)[0, 0], total**0.5 * stats.t.isf(0.025, df), 1e-8)
    assert fit[0].plot().collections
    pyplot.close("all")


def test_a_large_cluster_needs_no_matrix_of_its_size(rng):
    site = np.repeat(np.arange(6), 50_000)
    y = rng.normal(size=site.size) + rng.normal(size=6)[site]
    test = fa.lm("y ~ g", {"site": site, "g": site < 3, "y": y}, cluster="site").test("g")
    means = y.reshape(6, -1).mean(axis=1)
    close([test.p, test.df_resid], [stats.ttest_ind(means[:3], means[3:]).pvalue, 4], 1e-8)


@pytest.mark.parametrize("cov", ["robust", "CR0", "CR3"])
@pytest.mark.parametrize("gaps", [0, 0.05])
def test_one_cluster_shows_no_variance(rng, cov, gaps):
    data, _, Y = trial(rng, gaps=gaps)
    Y[data.site == 3] = rng.normal(size=Y.shape)[data.site == 3]
    fit = fa.lm("~ I(site == 3) + x", data, y=Y, cluster="site", cov=cov)
    with pytest.warns(fa.FitWarning, match="only cluster"):
        p = fit.anova(2).p
    assert np.isnan(p[0]).all()
    assert not np.isnan(p[1]).any()


@pytest.mark.parametrize("cov", ["robust", "CR2", "CR3"])
def test_a_test_needs_more_clusters_than_df(rng, cov):
    data = {f"x{k}": rng.normal(size=60) for k in range(4)} | {"site": np.arange(60) % 4}
    Y = rng.normal(size=(60, BATCH))
    Y[np.arange(BATCH), np.arange(BATCH)] = np.nan
    with pytest.warns(fa.FitWarning, match=f"{BATCH} of {BATCH} responses.*more clusters"):
        test = fa.lm("~ .", data, y=Y, cluster="site", cov=cov).overall
    assert np.isnan([test.F, test.p, test.df_resid]).all()


@pytest.mark.parametrize("cluster", [None, "site"])
def test_the_df_keep_their_digits_beside_a_leverage_near_one(rng, cluster):
    data, X, Y = trial(rng)
    X[0, 1] = data.loc[0, "x"] = 3e4
    fit = fa.lm("~ x + g", data, y=Y[:, 0], cluster=cluster, cov="robust")
    site = data.site if cluster else np.arange(len(X))
    close(fit.coef_df[1], dense(X, Y[:, 0], site, np.eye(4)[1:2])[1], 1e-6)
    close(fit.overall.df_resid + 2, dense(X, Y[:, 0], site, np.eye(4)[1:])[1], 1e-6)


def test_no_terms_no_spread_and_aliased_columns(rng):
    data, _, Y = trial(rng, gaps=0.02)
    assert fa.lm("~ 1", data, y=Y, cluster="site").anova(2).p.shape == (0, BATCH)
    flat = fa.lm("y ~ g", {"g": list("aaabbbccc"), "y": [0, 0, 0, 1, 1, 1, 1, 2, 4]}, cov="robust")
    with pytest.warns(fa.FitWarning, match="fits exactly"):
        assert np.isnan(flat.p[1])
    with pytest.warns(fa.FitWarning):
        fit = fa.lm("~ g + x + I(2 * x)", data, y=Y, cluster="site")
    assert (np.isnan(fit.coef_df) == np.isnan(fit.coef)).all()
    close(fit.glance().df_denominator, fit.overall.df_resid)


def test_rows_without_a_cluster_are_left_out(rng):
    data, _, Y = trial(rng)
    fit = fa.lm("~ x", data.assign(site=data.site.where(data.index > 2)), y=Y, cluster="site")
    assert (fit.n == len(data) - 3).all()
    close(fit.p, fa.lm("~ x", data[3:], y=Y[3:], cluster="site").p)
    assert fa.lm("~ .", data, y=Y, cluster="site").coef_names == ["(Intercept)", "x", "gb", "gc"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster": "one"}, "single cluster"),
        ({"cluster": "site", "cov": "HC3"}, "independent"),
        ({"cluster": "site", "cov": "classical"}, "independent"),
        ({"cov": "CR1"}, "needs clusters"),
        ({"cluster": ["site", "g"]}, "one column"),
        ({"cluster": "sight"}, "site"),
    ],
)
def test_refusals(rng, options, message):
    data, _, Y = trial(rng)
    with pytest.raises((ValueError, TypeError, KeyError), match=message):
        fa.lm("~ x", data.assign(one="a"), y=Y, **options)


def test_what_has_no_meaning_raises_and_overwritten_rows_are_noticed(rng):
    data, _, Y = trial(rng)
    fit = fa.lm("~ x", data, y=Y, cluster="site")
    for call in (fa.moderate, lambda x: fa.compare(x, x), lambda x: fa.bootstrap(x, "residual")):
        with pytest.raises(ValueError, match=r"classical|independent"):
            call(fit)
    close(pickle.loads(pickle.dumps(fit[5:9])).anova().p, fit.anova().p[:, 5:9])
    assert fit[:0].anova().p.shape == (1, 0)
    Y[0, 0] += 1
    with pytest.raises(RuntimeError, match="overwritten"):
        fit.anova(2).p.sum()


def test_tables_and_commands_show_each_tests_df(rng, run):
    data, _, Y = trial(rng)
    data.assign(y=Y[:, 0]).to_csv("rows.csv", index=False)
    fit = fa.lm("~ x + g", data, y=Y[:, 0], cluster="site")
    assert "clustered by site (CR2" in str(fit.summary())
    assert "Den Df" in run("table", "rows.csv", "y ~ x + g", "--cluster", "site")[0]
    run("table", "rows.csv", "y ~ x + g", "--cluster", "site", "-o", "out.csv")
    close(
        pd.read_csv("out.csv")[["df_resid", "p_value"]][:2].T, [fit.anova().df_resid, fit.anova().p]
    )
    assert "--cluster" in run("table", "rows.csv", "y ~ x", "--cov", "CR1", status=None)[2]


@pytest.mark.parametrize("cov", ["HC0", "HC3"])
def test_textbook_tests_warn_from_the_effective_df(rng, cov):
    data, Y = {"g": ["a"] * 98 + ["b"] * 2, "h": list("uv") * 50}, rng.normal(size=(100, BATCH))
    fit = fa.lm("~ h + g", data, y=Y, cov=cov)
    for call in (fit.anova, lambda: fit.test("g"), lambda: fit.tukey("g"), lambda: fit.p):
        with pytest.warns(fa.FitWarning, match=r"tests of (g|gb|b-a) reject too often"):
            call()
    assert fit.test("h").p.shape == (BATCH,)


def test_a_study_uses_each_tests_df():
    truth = fa.Scenario("~ g", {"g": ["a"] * 20 + ["b"] * 4}, beta=[0, 0])
    methods = {"dict": {"cov": "robust"}, "own": lambda d, Y: fa.lm("~ g", d, y=Y, cov="robust")}
    study = fa.simulate(truth, reps=20_000, methods=methods, rng=1)
    sizes = study.tests.query("term == 'g'").rejection_rate.to_numpy()
    close(sizes, 1 - study.estimates.query("parameter == 'gb'").coverage)
    assert 0.03 < sizes[0] == sizes[1] < 0.06
