"""The tally that skips a fit's tables is a faster copy of the one that reads them."""

from functools import partial

import numpy as np
import pytest
from twins import close

import fastanova as fa
from fastanova.model.inference.state import FitState
from fastanova.simulation import cohort
from fastanova.simulation.methods import tally_fit, tally_ordinary


@pytest.mark.parametrize("kind", [1, 2, 3])
@pytest.mark.parametrize("formula", ["~ x", "~ g * x", "~ 0 + g + x", "~ 1"])
def test_both_tallies_agree(monkeypatch, rng, formula, kind):
    pairs = []

    def both(stats, model, *settings):
        fused = tally_ordinary(stats, model, *settings)
        fit = FitState.without_rows(model.design, stats, "classical")
        pairs.append((fused, tally_fit(fit, *settings)))
        return fused

    monkeypatch.setattr(cohort, "tally_ordinary", both)
    data = {"x": rng.normal(size=21), "g": ["a"] * 4 + ["b"] * 7 + ["c"] * 10}
    beta = rng.normal(size=len(fa.lm(formula, data, y=rng.normal(size=21)).coef))
    truth = partial(fa.Scenario, formula, data, beta=beta)
    fa.simulate(
        lambda sigma2: truth(sigma2=sigma2), {"sigma2": [0.5, 4]}, reps=203, type=kind, rng=1
    )
    assert pairs
    for fused, plain in pairs:
        assert (fused.terms, fused.parameters) == (plain.terms, plain.parameters)
        close(np.nan_to_num(fused.tests), np.nan_to_num(plain.tests), rtol=1e-9, atol=1e-9)
        close(np.nan_to_num(fused.estimates), np.nan_to_num(plain.estimates), rtol=1e-9, atol=1e-9)
