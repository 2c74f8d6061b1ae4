"""Whatever a fit stores survives being taken apart and joined."""

from dataclasses import replace

import numpy as np
import pytest

import fastanova as fa
from fastanova.model.fitting.stats import concatenate


@pytest.mark.parametrize("kind", ["classical", "HC3", "moderated"])
@pytest.mark.parametrize(("rows", "columns"), [(30, 2), (60, 18)])
@pytest.mark.parametrize("gaps", [False, True])
def test_parts_join_to_the_same_tests(rng, kind, rows, columns, gaps):
    X, Y = rng.normal(size=(rows, columns)), rng.normal(size=(rows, 40)) * rng.lognormal(size=40)
    Y[:, 5] = X[:, 0] + 1e-9 * Y[:, 5]  # takes the precise route
    if gaps:
        Y[3, ::4] = np.nan
    fit = fa.ols(X, Y, cov="HC3" if kind == "HC3" else "classical")
    fit = fa.moderate(fit) if kind == "moderated" else fit
    parts = [fit.state.stats.take(index) for index in np.split(np.arange(40), [3, 22])]
    joined = fa.Fit(replace(fit.state, stats=concatenate(parts)))
    np.testing.assert_allclose(joined.se, fit.se, rtol=1e-13)
    np.testing.assert_allclose(joined.anova(1).p, fit.anova(1).p, rtol=1e-11)
