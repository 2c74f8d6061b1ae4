"""Moderated variances, feature scores, and the pictures of many p-values."""

import subprocess
import warnings

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import stats
from sklearn import feature_selection
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from twins import close

import fastanova as fa


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def genes(rng, rows, count, df_prior=6):
    return rng.normal(size=(rows, count)) * np.sqrt(0.2 * df_prior / rng.chisquare(df_prior, count))


def test_the_prior_is_recovered_and_the_tests_hold_their_level(rng):
    plain = fa.lm("~ g", {"g": list("aabbcc")}, y=genes(rng, 6, 200_000))
    fit = fa.moderate(plain)
    close([fit.df_prior, fit.s2_prior], [6, 0.2], 0.04)
    close(fit.sigma2, (fit.df_prior * fit.s2_prior + plain.ss_resid) / (fit.df_prior + 3))
    close(fit.test("g").F, plain.anova().ms[0] / fit.sigma2)
    close(fit.test("g").p, stats.f.sf(fit.test("g").F, 2, fit.df_prior + 3))
    close(np.mean(fit.test("g").p < 0.01), 0.01, 0.1)
    close(np.mean(fit.confint()[0][1] > 0), 0.025, 0.1)
    for name in ("coef", "r2", "adj_r2", "aic", "ss_resid"):
        close(getattr(fit, name), getattr(plain, name), 0)
    close(fit[5].t, fit.t[:, 5], 0)
    assert "moderated" in repr(fit[5].anova())
    assert f"on {fit.df_resid[0]:.2f} degrees" in repr(fit[5].summary())


@pytest.mark.parametrize("trend", [False, True])
@pytest.mark.parametrize(("count", "df_prior"), [(4, 3), (12, 3), (300, 3), (300, 1e9), (301, 1e9)])
def test_against_a_live_limma(rng, rscript, tmp_path, count, df_prior, trend):
    Y = genes(rng, 7, count, df_prior) + rng.uniform(4, 12, count)
    Y[1:, 0], Y[0, 0], Y[6, 0] = np.nan, 8.0, 8.5  # no residual df
    Y[2, 1::3] = np.nan
    np.savetxt(tmp_path / "Y", Y.T)
    code = (
        "Y <- as.matrix(read.table('Y', na.strings = 'nan'));"
        f"f <- limma::eBayes(limma::lmFit(Y, cbind(1, 1:7)), trend = {str(trend).upper()});"
        "cat(sprintf('%.17g', c(f$df.prior, f$s2.post, f$p.value[, 2])))"
    )
    out = subprocess.run([rscript, "-e", code], cwd=tmp_path, capture_output=True, check=True)
    with pytest.warns(fa.FitWarning, match="without residual df"):
        fit = fa.moderate(fa.ols(np.arange(1, 8), Y), trend)
    close([fit.df_prior, *fit.sigma2, *fit.p[1]], out.stdout.split(), 1e-7)


def test_degenerate_responses_do_not_inform_the_prior(rng):
    x, Y = np.arange(8.0), genes(rng, 8, 500)
    alone = fa.moderate(fa.ols(x, Y))
    odd = np.column_stack([np.full(8, 0.7), 0.1 + 0.3 * x, np.full(8, np.inf), Y])
    with pytest.warns(fa.FitWarning):
        fit = fa.moderate(fa.ols(x, odd))
    close(fit.overall.p[3:], alone.overall.p)
    assert np.isnan(fit.overall.p[[0, 2]]).all()
    close(fit.overall.F[1], 0.09 * 42 * (fit.df_prior + 6) / (fit.df_prior * fit.s2_prior))
    close(fit.t[1, 1] ** 2, fit.overall.F[1])
    close(fa.moderate(fa.ols(x, Y * 1e-170)).overall.p, alone.overall.p)


def test_what_cannot_be_moderated(rng):
    x, Y = np.arange(8.0), genes(rng, 8, 50)
    with pytest.raises(ValueError, match="many responses"):
        fa.moderate(fa.ols(x, Y[:, 0]))
    with pytest.raises(ValueError, match="classical"):
        fa.moderate(fa.ols(x, Y, cov="HC3"))
    with pytest.raises(ValueError, match="not moderated"):
        fa.compare(fa.ols(x, Y), fa.moderate(fa.ols(np.c_[x, x * x], Y)))
    assert not hasattr(fa.ols(x, Y), "df_prior")


def test_a_simulation_counts_moderated_tests():
    scenario = fa.Scenario("~ x", {"x": np.arange(4.0)}, beta=[0, 1])
    methods = {"moderated": lambda data, Y: fa.moderate(fa.ols(data["x"], Y))}
    study = fa.simulate(scenario, reps=20_000, rng=1, methods=methods)
    power = study.tests.query("term == 'x1'").rejection_rate.item()
    close(power, stats.norm.sf(1.96 - np.sqrt(5)), atol=0.03)


@pytest.mark.parametrize("name", ["f_regression", "f_classif"])
def test_scores_in_scikit_learn(rng, name):
    X = rng.normal(size=(80, 300))
    y = X[:, 5] - X[:, 9] + 0.3 * rng.normal(size=80)
    y, model = (y, LinearRegression()) if name == "f_regression" else (y > 0, LogisticRegression())
    close(getattr(fa, name)(X, y), getattr(feature_selection, name)(X, y), 1e-7)
    close(getattr(fa, name)(X + 1e6, y), getattr(fa, name)(X, y), 1e-5)
    X[:, 0] = 0.7
    pipeline = make_pipeline(feature_selection.SelectKBest(getattr(fa, name), k=2), model)
    with warnings.catch_warnings(action="ignore", category=fa.FitWarning):
        pipeline.fit(pd.DataFrame(X).add_prefix("f"), y)
    assert pipeline[0].get_feature_names_out().tolist() == ["f5", "f9"]
    close(pipeline[0].scores_[0], 0 if name == "f_regression" else np.nan)


@pytest.mark.parametrize("name", ["f_regression", "f_classif"])
def test_a_perfect_feature_is_selected(rng, name, degenerate):
    X, y = rng.normal(size=(40, 10)), np.resize([0.0, 1.0], 40)
    X[:, 3] = X[:, 6] = 2 * y
    selector = feature_selection.SelectPercentile(getattr(fa, name), percentile=20).fit(X, y)
    assert list(selector.get_support(indices=True)) == [3, 6]
    assert (selector.scores_[3], selector.pvalues_[3]) == (np.finfo(float).max, 0)
    assert getattr(fa, name)(X, y, force_finite=False)[0][3] == np.inf


@pytest.mark.parametrize("center", [True, False])
def test_f_regression_has_the_options_of_scikit_learn(rng, center):
    X, y = rng.normal(1, 1, (30, 50)), rng.normal(1, 1, 30)
    X[:, 0], X[:, 1] = 0.0, 2.0
    expected = feature_selection.f_regression(X, y, center=center)
    close(fa.f_regression(X, y, center=center), expected, 1e-9)
    with pytest.warns(fa.FitWarning, match="constant"):
        assert np.isnan(fa.f_regression(X, y, center=center, force_finite=False)[0][0])
    X[3, 2] = np.inf
    with pytest.warns(fa.FitWarning, match="infinite"):
        assert fa.f_regression(X, y, center=center)[1][2] == 1


def test_the_trend_of_a_weighted_fit_is_limmas(rng, rscript, tmp_path):
    level, g = rng.uniform(2, 12, 400), np.repeat([0, 1], 4)
    weights = rng.lognormal(size=(8, 400))
    Y = level + 2 * g[:, None] * rng.normal(size=400) + rng.normal(size=(8, 400)) * 3 / level
    np.savetxt(tmp_path / "y", Y.T), np.savetxt(tmp_path / "w", weights.T)
    code = (
        "read <- function(name) as.matrix(read.table(name));"
        "fit <- limma::lmFit(read('y'), cbind(1, rep(0:1, each = 4)), weights = read('w'));"
        "cat(format(limma::eBayes(fit, trend = TRUE)$p.value[, 2], digits = 17))"
    )
    out = subprocess.run([rscript, "-e", code], cwd=tmp_path, capture_output=True, check=True)
    found = fa.moderate(fa.ols(g, Y, weights=weights), trend=True).test("x1").p
    close(found, np.array(out.stdout.split(), dtype=float), 1e-7)


def test_the_trend_ignores_the_weights(rng):
    Y = rng.uniform(2, 12, 300) + rng.normal(size=(8, 300))
    Y[:, 1], Y[0, 2] = Y[::-1, 0], np.nan
    fit = fa.ols(np.arange(8), Y, weights=rng.lognormal(size=Y.shape))
    prior = fa.moderate(fit, trend=True).s2_prior
    close(prior[0], prior[1], 1e-12)
    assert np.isfinite(prior).all()


@pytest.mark.parametrize("method", ["fdr", "by", "holm", "bonferroni"])
@pytest.mark.parametrize("shape", [(3, 50), (2500, 2), (4, 1, 6)])
def test_each_family_lies_along_an_axis(rng, method, shape):
    p = np.where(rng.random(shape) < 0.2, np.nan, rng.random(shape).round(2) ** 3)
    for axis in range(-1, len(shape)):
        expected = np.apply_along_axis(fa.adjust, axis, p, method)
        close(fa.adjust(p, method, axis=axis), expected, 1e-14)
    close(fa.adjust(p, method, axis=None), fa.adjust(p.ravel(), method).reshape(shape), 0)
    with pytest.raises(ValueError, match="axis=0"):
        fa.adjust(p, method)
    close(fa.adjust(p.ravel(), "fdr"), fa.adjust(p.ravel(), "BH"), 0)


def test_f_regression_takes_one_response(rng):
    with pytest.raises(ValueError, match="scan"):
        fa.f_regression(rng.normal(size=(9, 3)), rng.normal(size=(9, 2)))


def test_pictures_of_a_batch(rng):
    x = np.arange(20.0)
    Y = rng.normal(size=(20, 30_000))
    Y[:, :100] += x[:, None]
    Y[:, -1] = 1.0
    with pytest.warns(fa.FitWarning):
        test = fa.ols(x, Y).test("x1")
    assert test.plot().patches[0].get_data().values.sum() == 29_999
    expected, observed = test.plot("qq").lines[1].get_data()
    close([expected[0], observed[0]], [-np.log10(0.5 / 29_999), np.nanmax(test.neg_log10_p)])
    found = test.plot("volcano", ax=pyplot.subplots()[1]).lines[1].get_xdata()
    assert found.size == np.count_nonzero(fa.adjust(test.p) <= 0.05)
    with pytest.raises(ValueError, match="one df"):
        fa.oneway(Y[:, :50], x % 3).plot("volcano")


def test_pictures_of_a_scan(rng):
    X, Y = rng.normal(size=(30, 400)), rng.normal(size=(30, 50))
    found = fa.scan(X, Y, p_threshold=0.01)
    expected, observed = found.plot("qq").lines[1].get_data()
    close(expected, -np.log10((np.arange(len(found)) + 0.5) / 20_000))
    close(observed, found.to_frame().neg_log10_p)
    with pytest.raises(ValueError, match="discarded"):
        found.plot("histogram")
    with pytest.raises(ValueError, match="without top"):
        fa.scan(X, Y, top=1).plot("qq")
