"""Bootstraps with their percentile intervals, and permutation tests."""

import numpy as np
import pytest
import rivals
from nilearn.mass_univariate import permuted_ols
from scipy import stats

import fastanova as fa


@pytest.mark.parametrize(
    "contender", ["fastanova", "expert NumPy", "scipy.stats.bootstrap", "R boot"]
)
def test_pairs(race, live_r, normal, contender):
    X, y, job = normal((500, 5)), normal(500), "pairs bootstrap, 500 x 6, 20,000 resamples"
    full = rivals.with_ones(X)

    def ours():
        return fa.bootstrap(fa.ols(X, y), "pairs", 20_000, "percentile", rng=1)

    def coefficients(rows):
        return np.linalg.lstsq(full[rows], y[rows])[0]

    if contender == "fastanova":
        np.testing.assert_allclose(
            ours().low[:6], rivals.pairs_bootstrap(X, y, 20_000)[0], 0, 0.005
        )
        race(job, contender, ours, rounds=15)
    elif contender == "expert NumPy":
        race(job, contender, lambda: rivals.pairs_bootstrap(X, y, 20_000))
    elif contender == "R boot":
        call = "boot(data.frame(X, y), function(d, i) coef(lm(y ~ ., d[i, ])), 500)"
        race(job, contender, live_r("boot", call, X=X, y=y[:, None]), rounds=3, share=1 / 40)
    else:
        options = {"n_resamples": 2000, "method": "percentile"}
        race(
            job,
            contender,
            lambda: stats.bootstrap([np.arange(500)], coefficients, **options),
            3,
            0.1,
        )


@pytest.mark.parametrize("contender", ["fastanova", "blocked NumPy"])
@pytest.mark.parametrize(("rows", "columns", "resamples"), [(100, 3, 9999), (500, 5, 1999)])
@pytest.mark.parametrize("scheme", ["wild", "residual"])
def test_errors(race, normal, scheme, rows, columns, resamples, contender):
    X, Y = normal((rows, columns)), normal((rows, 2000))
    job = f"{scheme} bootstrap, {rows} x {columns + 1} for 2,000, {resamples:,} resamples"

    def ours():
        return fa.bootstrap(fa.ols(X, Y), scheme, resamples, "percentile", rng=1)

    def theirs():
        return rivals.error_bootstrap(X, Y, resamples, scheme == "wild")

    if contender == "fastanova":
        errors = theirs()[-1].T
        np.testing.assert_allclose(ours().se[: len(errors)], errors, 0.2)
    race(job, contender, ours if contender == "fastanova" else theirs, rounds=5)


@pytest.mark.parametrize("contender", ["fastanova", "nilearn, 1 job", "nilearn, 2 jobs"])
def test_permutation(race, normal, contender):
    X, Y = normal((100, 4)), normal((100, 20_000))
    job = "permutation test, 100 rows, 3 covariates, 20,000 responses, 1,000 permutations"
    if contender == "fastanova":
        race(job, contender, lambda: fa.permutation_test(fa.ols(X, Y), "x4", 1000, rng=1).p_fwer)
    else:
        options = {"n_perm": 1000, "n_jobs": int(contender[9]), "random_state": 1}
        race(job, contender, lambda: permuted_ols(X[:, 3:], Y, X[:, :3], **options), rounds=3)


@pytest.mark.parametrize("variant", ["5% missing", "HC3"])
def test_permutation_without_the_filter(race, normal, variant):
    X, Y = normal((100, 4)), normal((100, 20_000))
    Y[np.random.default_rng(1).random(Y.shape) < 0.05 * (variant != "HC3")] = np.nan
    fit = fa.ols(X, Y, cov="HC3" if variant == "HC3" else "classical")
    job = f"the same permutation test, {variant}"
    race(job, "fastanova", lambda: fa.permutation_test(fit, "x4", 1000, rng=1).p_fwer, rounds=3)


@pytest.mark.parametrize("contender", ["fastanova", "the fit's BCa, without stretching"])
@pytest.mark.parametrize("scheme", ["pairs", "wild"])
def test_the_default_interval(race, normal, scheme, contender):
    fit = fa.ols(normal((200, 5)), normal((200, 200)))
    options = {} if contender == "fastanova" else {"interval": "bca"}
    job = f"{scheme} bootstrap's default interval, 200 x 6 for 200, 9,999 resamples"
    race(job, contender, lambda: fa.bootstrap(fit, scheme, rng=1, **options))
