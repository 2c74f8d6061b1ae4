"""Each function and method, at sizes that it was not tuned to. Every job includes its fit."""

from types import SimpleNamespace

import numpy as np
import pytest
import rivals

import fastanova as fa

# Rows, design columns and responses.
SIZES = [
    (70, 5, 1000),
    (40, 3, 100_000),
    (700, 12, 5000),
    (1000, 200, 200),
    (20_000, 6, 10),
    (500_000, 4, 1),
]


def sample(rows, columns, responses):
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(rows, columns - 1)), rng.normal(size=(rows, responses))
    groups = np.arange(rows) % (columns + 3)
    return SimpleNamespace(
        X=X,
        Y=Y,
        groups=groups,
        replicated=X[groups],
        roots=rng.uniform(1, 2, (rows, 1)),
        new=rng.normal(size=(min(rows, 5_000_000 // responses), columns - 1)),
        L=rng.normal(size=(2, columns)),
        predictors=rng.normal(size=(rows, 2000 * (rows <= 20_000))),
        fit=lambda **options: fa.ols(X, Y, **options),
        by_hand=lambda: rivals.Fitted(X, Y),
    )


def last_term(d):
    return f"x{d.X.shape[1]}"


# Ours and expert NumPy's, which have the same values unless they draw.
JOBS = {
    "coef, se and p": (lambda d: d.fit().p, lambda d: d.by_hand().coefficients()[2]),
    "anova(3)": (lambda d: d.fit().anova(3).p, lambda d: d.by_hand().coefficients()[2][1:]),
    "weights": (
        lambda d: d.fit(weights=d.roots[:, 0] ** 2).anova().p,
        lambda d: rivals.weighted(d.X, d.Y, d.roots),
    ),
    "HC3": (lambda d: d.fit(cov="HC3").p[1:], lambda d: rivals.hc3(d.X, d.Y)),
    "test(L)": (lambda d: d.fit().test(d.L).p, lambda d: d.by_hand().hypothesis(d.L)),
    "compare": (
        lambda d: fa.compare(fa.ols(d.X[:, :1], d.Y), d.fit()).p[0],
        lambda d: rivals.nested(d.X, d.Y),
    ),
    "oneway": (lambda d: fa.oneway(d.Y, d.groups).p, lambda d: rivals.oneway(d.Y, d.groups)),
    "predict": (
        lambda d: d.fit().predict(d.new, "confidence").low,
        lambda d: d.by_hand().predict(d.new)[1],
    ),
    "fitted": (lambda d: d.fit().fitted(), lambda d: d.by_hand().fitted()),
    "residuals": (lambda d: d.fit().residuals(), lambda d: d.by_hand().residuals()),
    "influence": (lambda d: d.fit().influence()[3], lambda d: d.by_hand().influence()[3]),
    "diagnostics": (
        lambda d: d.fit().diagnostics().reset_p,
        lambda d: d.by_hand().diagnostics()[0],
    ),
    "lack_of_fit": (
        lambda d: fa.ols(d.replicated, d.Y).lack_of_fit().p,
        lambda d: rivals.Fitted(d.replicated, d.Y).lack_of_fit(d.groups),
    ),
    "scan of 2,000 predictors": (
        lambda d: fa.scan(d.predictors, d.Y, d.X, p_threshold=1e-4).to_frame().p_value,
        lambda d: rivals.scan(d.predictors, d.Y, d.X, 1e-4),
    ),
}
DRAWN = {
    "499 permutations": (
        lambda d: fa.permutation_test(d.fit(), last_term(d), 499, rng=1).p_fwer,
        lambda d: rivals.permutation(d.X, d.Y, 499),
    ),
    "499 wild resamples": (
        lambda d: fa.bootstrap(d.fit(), "wild", 499, "percentile", rng=1),
        lambda d: rivals.error_bootstrap(d.X, d.Y, 499, True),
    ),
}


@pytest.mark.parametrize("contender", ["fastanova", "expert NumPy"])
@pytest.mark.parametrize("size", SIZES, ids=str)
@pytest.mark.parametrize("name", JOBS | DRAWN)
def test_at_each_size(race, name, size, contender):
    if size[0] > 20_000 and (name in DRAWN or name.startswith("scan")):
        pytest.skip("the rival would not fit in memory")
    (ours, theirs), data = (JOBS | DRAWN)[name], sample(*size)
    if contender == "fastanova" and name in JOBS:
        np.testing.assert_allclose(ours(data), theirs(data), 1e-5, 1e-8)
    run = ours if contender == "fastanova" else theirs
    race("{}: {:,} x {} for {:,}".format(name, *size), contender, lambda: run(data), rounds=None)
