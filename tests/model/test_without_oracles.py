"""Features that are otherwise checked only against R, here against NumPy or a lone fit."""

import numpy as np
import pandas as pd
import pytest
from twins import close

import fastanova as fa


@pytest.fixture
def data(rng):
    frame = pd.DataFrame(rng.normal(size=(48, 3)), columns=["x", "y", "z"])
    return frame.assign(g=list("abc") * 16, k=list("uv") * 24)


def test_scale_and_raw_polynomials(data):
    close(
        fa.lm("y ~ scale(x)", data).coef,
        np.polyfit((data.x - data.x.mean()) / data.x.std(), data.y, 1)[::-1],
    )
    close(fa.lm("y ~ poly(x, 2, raw = TRUE)", data).coef, np.polyfit(data.x, data.y, 2)[::-1])


def test_groups_with_cell_weights_and_their_own_marginal_means(rng, data):
    weights, own = rng.uniform(1, 2, (48, 2)), data.k == "v"
    fit = fa.lm("cbind(y, z) ~ g * x", data, by="k", weights=weights)
    lone = fa.lm("z ~ g * x", data[own], weights=weights[own, 1])
    close(fit.sel(("v", "z")).coef, lone.coef)
    close(fit.tukey("g").p_adjusted[-3:], lone.tukey("g").p_adjusted)


def test_variances_that_agree_too_well_are_pooled(rng):
    X, errors = rng.normal(size=12), rng.normal(size=(12, 1))
    fit = fa.ols(X, errors * rng.uniform(1, 1.01, 50))
    moderated = fa.moderate(fit)
    assert moderated.df_prior == np.inf
    close(moderated.sigma2, fit.sigma2.mean())


def test_the_sums_of_squares_of_tables_and_comparisons(data):
    small, large = fa.lm("y ~ x", data), fa.lm("y ~ x + g", data)
    gain, steps, table = small.ss_resid - large.ss_resid, fa.compare(small, large), large.anova()
    close([steps.ss[0], table.ss[1], 2 * table.ms[1]], gain)
    close(steps.ss_resid, [small.ss_resid, large.ss_resid])
    close(table.partial_eta2[1], gain / small.ss_resid)


def test_one_responses_models_are_printed_in_full(data):
    text = str(fa.compare_models(["y ~ x", "y ~ x + z"], data))
    assert "2 models of y, on 48 rows" in text
    assert "x + z" in text
