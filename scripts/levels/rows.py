"""What a row of the page of levels is, and the designs that several rows share."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

SECTIONS = (
    "classical",
    "unequal",
    "clusters",
    "mixed",
    "screens",
    "permutations",
    "bootstraps",
    "misuse",
)


class Row(NamedTuple):
    """``errors(rng)`` says of each simulated data set whether the method erred.

    The ``promise`` is that the rate is ``alpha`` ("exact"), is not far above it ("approximate"),
    or "none", for a use that the manual warns against.
    """

    section: str
    method: str
    data: str
    errors: Callable
    measure: str
    alpha: float
    promise: str


ROWS = []


def add(section, method, data, errors, measure="size", alpha=0.05, promise="approximate"):
    promise = "none" if section == "misuse" else promise
    ROWS.append(Row(section, method, data, errors, measure, alpha, promise))


def add_test(section, method, data, p_values, alphas=(0.05,), promise="approximate"):
    """``p_values(rng, count)`` gives so many p-values of a true null hypothesis."""
    for alpha in alphas:

        def errors(rng, alpha=alpha):
            p = p_values(rng, 100_000 if alpha >= 0.01 else round(100 / alpha))
            assert not np.isnan(p).any()
            return p <= alpha

        add(section, method, data, errors, "size", alpha, promise)


def misses(low, high, truth):
    """An interval that is NaN misses."""
    return ~((low <= truth) & (truth <= high))


def groups(*sizes):
    return np.repeat(list("abcdefghijkl")[: len(sizes)], sizes)


def crossed(*sizes):
    """Factors a and b of two levels each, with these rows in their four cells."""
    return {
        "a": np.repeat([False, False, True, True], sizes),
        "b": np.repeat([False, True] * 2, sizes),
    }


def pure_interaction(data):
    """An interaction that the main effects can explain none of."""
    X = np.column_stack([np.ones(data["a"].size), data["a"], data["b"]])
    product = 1.0 * (data["a"] & data["b"])
    return product - X @ np.linalg.lstsq(X, product)[0]


def noisy(rng, mean, count, sd=1.0):
    """``count`` responses with normal errors."""
    errors = rng.standard_normal((np.size(mean), count)) * np.reshape(sd, (-1, 1))
    errors += np.reshape(mean, (-1, 1))
    return errors


def with_gaps(rng, Y, share=0.1):
    Y[rng.random(Y.shape) < share] = np.nan
    return Y
