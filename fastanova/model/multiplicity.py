"""Adjust p-values for the number of tests."""

from typing import Any

import numpy as np

from ..design.arguments import require_choice
from ..design.matrices import as_numbers
from ..kernels.jit import Floats, Ints
from ..runtime.background import interruptibly
from ..runtime.memory import output
from ..runtime.tiles import by_cost, map_ranges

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
    values = np.asarray(as_numbers(p, "p")[0], dtype=np.float64)
    if np.fmin.reduce(values, None, initial=0) < 0 or np.fmax.reduce(values, None, initial=0) > 1:
        raise ValueError("p-values must lie between 0 and 1")
    return adjust_rows(values.reshape(1, -1), method).reshape(values.shape)


def stable_order(values: Floats) -> Ints:
    """``np.argsort(values, kind="stable")``, for values that are not negative. NaN comes last.

    NumPy sorts keys many times faster than it orders them, so each key carries its position.
    """
    places = (1 << values.size.bit_length()) - 1
    keys = np.abs(values).view(np.int64)
    keys &= ~places
    keys |= np.arange(values.size)
    keys.sort()
    keys &= places
    ranked = values[keys]
    return keys[np.argsort(ranked, kind="stable")] if (ranked[1:] < ranked[:-1]).any() else keys


def read_method(method: str) -> str:
    require_choice(name := str(method).lower(), METHODS, "the adjustment")
    return name


def adjust_sorted(p: Floats, method: str, tests: int) -> Floats:
    """For the smallest p-values of some tests, in order. The rest count as 1, so unless they are
    all there the results are upper bounds."""
    if (name := read_method(method)) == "bonferroni":
        return np.minimum(adjusted := p * tests, 1.0, out=adjusted)
    factors = np.arange(1.0, p.size + 1)
    if name == "holm":
        adjusted = np.maximum.accumulate(p * (tests + 1 - factors))
    else:
        dependence = (1 / np.arange(1.0, tests + 1)).sum() if name == "by" else 1.0
        adjusted = np.multiply(p, np.divide(dependence * tests, factors, out=factors), out=factors)
        np.minimum.accumulate(adjusted[::-1], out=adjusted[::-1])
    return np.minimum(adjusted, 1.0, out=adjusted)


def adjust_among(p: Floats, method: str, tests: int | None = None) -> Floats:
    """`adjust_sorted`, for one axis of p-values in any order."""
    tested = p.size - int(np.count_nonzero(np.isnan(p)))
    tests = tested if tests is None else tests
    if read_method(method) == "bonferroni":
        return adjust_sorted(p, method, tests)
    order, result = stable_order(p)[:tested], np.full(p.size, np.nan)
    result[order] = adjust_sorted(p[order], method, tests)
    return result


def adjust_rows(p: Floats, method: str) -> Floats:
    """Each row is a family."""
    method = read_method(method)
    if len(p) == 1:
        return interruptibly(lambda: adjust_among(p[0], method), 20 * p.size)[None]
    out = output(*p.shape)

    def fill(start: int, stop: int) -> None:
        for row in range(start, stop):
            out[row] = adjust_among(p[row], method)

    map_ranges(fill, by_cost(len(p), 20 * p.shape[1] + 1))
    return out
