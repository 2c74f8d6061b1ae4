"""Performance measures with their Monte Carlo errors (Morris, White and Crowther 2019, table 6)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanova.kernels.simd.arrays import Floats
from fastanova.kernels.simulation import tally
from fastanova.model.inference.ftests import quiet
from fastanova.model.inference.state import FitState
from fastanova.simulation.methods import SIGMA2, Tallies

_MEASURES = ("mean", "bias", "empirical_se", "model_se", "mse", "coverage")
RESERVED = {
    *(
        "method",
        "term",
        "rejection_rate",
        "rejection_mcse",
        "exact_power",
        "mean_sq",
        "mean_sq_mcse",
    ),
    *("expected_mean_sq", "failed", "parameter", "truth", "expected"),
    *_MEASURES,
    *(f"{name}_mcse" for name in _MEASURES),
}


class Outcome(NamedTuple):
    """What one method found in one scenario, and what theory says."""

    tallies: Tallies
    power: Floats
    mean_square: Floats
    expected_mse: float
    fit: FitState | None


def _mean(tallies: Floats) -> tuple[Floats, Floats]:
    count, mean, squares = tallies.T
    return np.where(count > 0, mean, np.nan), np.sqrt(
        np.maximum(squares, 0) / (count * (count - 1))
    )


def _rate(tallies: Floats) -> tuple[Floats, Floats]:
    count = tallies[:, tally.COUNT]
    rate = np.rint(tallies[:, tally.MEAN] * count) / count
    return rate, np.sqrt(rate * (1 - rate) / count)


def test_columns(outcomes: Sequence[Outcome], reps: int) -> dict[str, NDArray[Any]]:
    tallies = np.concatenate([outcome.tallies.tests for outcome in outcomes])
    with quiet():
        rate, mean_square = _rate(tallies[:, tally.REJECTED]), _mean(tallies[:, tally.MEAN_SQUARE])
    return {
        "rejection_rate": rate[0],
        "rejection_mcse": rate[1],
        "exact_power": np.concatenate([outcome.power for outcome in outcomes]),
        "mean_sq": mean_square[0],
        "mean_sq_mcse": mean_square[1],
        "expected_mean_sq": np.concatenate([outcome.mean_square for outcome in outcomes]),
        "failed": reps - tallies[:, tally.REJECTED, tally.COUNT].astype(np.int64),
    }


def estimate_columns(outcomes: Sequence[Outcome], reps: int) -> dict[str, NDArray[Any]]:
    tallies = np.concatenate([outcome.tallies.estimates for outcome in outcomes])
    truth = np.concatenate([outcome.tallies.truth for outcome in outcomes])
    count = tallies[:, tally.ESTIMATE, tally.COUNT]
    tallies[np.isnan(truth), tally.SQUARED_ERROR] = tallies[np.isnan(truth), tally.COVERED] = 0.0
    with quiet():
        (mean, mcse), (variance, variance_mcse) = (
            _mean(tallies[:, tally.ESTIMATE]),
            _mean(tallies[:, tally.VARIANCE]),
        )
        empirical = mcse * np.sqrt(count)
        measures = (
            (mean, mcse),
            (mean - truth, np.where(np.isnan(truth), np.nan, mcse)),
            (empirical, empirical / np.sqrt(2 * (count - 1))),
            (np.sqrt(variance), variance_mcse / (2 * np.sqrt(variance))),
            _mean(tallies[:, tally.SQUARED_ERROR]),
            _rate(tallies[:, tally.COVERED]),
        )
    expected = [
        o.expected_mse if name == SIGMA2 else np.nan
        for o in outcomes
        for name in o.tallies.parameters
    ]
    columns = {"truth": truth, "expected": np.array(expected)}
    for name, (value, error) in zip(_MEASURES, measures, strict=True):
        columns |= {name: value, f"{name}_mcse": error}
    return columns | {"failed": reps - count.astype(np.int64)}
