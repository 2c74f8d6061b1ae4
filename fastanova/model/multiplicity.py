"""Adjust p-values for the number of tests."""

from typing import Any

import numpy as np

from ..design.inputs import as_numbers
from ..kernels.jit import Floats

METHODS = ("bh", "by", "holm", "bonferroni")


def adjust(p: Any, method: str = "bh") -> Floats:
    """Adjust p-values as R's ``p.adjust`` does. NaN is no test: it stays, and is not counted.

    Parameters
    ----------
    p
        One family of p-values, in an array of any shape.
    method
        ``"bh"`` (Benjamini-Hochberg) or ``"by"`` (Benjamini-Yekutieli) for the false
        discovery rate; ``"holm"`` or ``"bonferroni"`` for the family-wise error rate.

    Examples
    --------
    >>> fa.adjust([0.004, float("nan"), 0.03, 0.2], "bh")
    array([0.012,   nan, 0.045, 0.2  ])
    """
    return adjust_among(p, method, None)


def adjust_among(p: Any, method: str, tests: int | None) -> Floats:
    """Where p-values of some ``tests`` are absent they count as 1, which gives an upper bound."""
    name = str(method).lower()
    if name not in METHODS:
        raise ValueError(
            f"the adjustment must be one of {', '.join(map(repr, METHODS))}, not {method!r}"
        )
    result = np.array(as_numbers(p, "p")[0], dtype=np.float64, order="C")
    flat = result.reshape(-1)
    if ((flat < 0) | (flat > 1)).any():
        raise ValueError("p-values must lie between 0 and 1")
    tested = np.flatnonzero(~np.isnan(flat))
    count = tested.size if tests is None else tests
    if name == "bonferroni":
        return np.minimum(result * count, 1.0)
    order = tested[np.argsort(flat[tested])]
    ranks = np.arange(1.0, tested.size + 1)
    if name == "holm":
        adjusted = np.maximum.accumulate(flat[order] * (count + 1 - ranks))
    else:
        dependence = (1 / np.arange(1.0, count + 1)).sum() if name == "by" else 1.0
        adjusted = np.minimum.accumulate((flat[order] * (dependence * count / ranks))[::-1])[::-1]
    flat[order] = np.minimum(adjusted, 1.0)
    return result
