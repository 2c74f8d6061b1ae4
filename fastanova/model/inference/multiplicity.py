"""Adjust p-values for the number of tests."""

import enum
import math
from typing import Any

import numpy as np

from fastanova.design.arguments import require_choice
from fastanova.design.data.matrices import as_numbers
from fastanova.kernels.simd.arrays import Floats, Ints
from fastanova.runtime.background import interruptibly
from fastanova.runtime.memory import output
from fastanova.runtime.tiles import by_cost, map_ranges

METHODS = ("bh", "fdr", "by", "holm", "bonferroni")
_LONG_FAMILY = 2000


class _Unsaid(enum.Enum):
    AXIS = "required for several axes"


def adjust(p: Any, method: str = "bh", *, axis: int | _Unsaid | None = _Unsaid.AXIS) -> Floats:
    """Adjust p-values as R's ``p.adjust`` does. NaN is no test: it stays, and is not counted.

    Parameters
    ----------
    p
        The p-values.
    method
        ``"bh"`` (Benjamini-Hochberg, also called ``"fdr"``) or ``"by"`` (Benjamini-Yekutieli) for
        the false discovery rate; ``"holm"`` or ``"bonferroni"`` for the family-wise error rate.
    axis
        The axis along which each family lies, or None for one family of all the values. It must be
        given if ``p`` has several axes. For a table's ``p``, 0 adjusts each response's terms, and
        1 each term's responses.

    Examples
    --------
    >>> fa.adjust([0.004, float("nan"), 0.03, 0.2], "bh")
    array([0.012,   nan, 0.045, 0.2  ])
    >>> fa.adjust([[0.01, 0.2], [0.04, 0.3]], "holm", axis=0)
    array([[0.02, 0.4 ],
           [0.04, 0.4 ]])
    """
    values = np.asarray(as_numbers(p, "p")[0], dtype=np.float64)
    if np.fmin.reduce(values, None, initial=0) < 0 or np.fmax.reduce(values, None, initial=0) > 1:
        raise ValueError("p-values must lie between 0 and 1")
    if axis is _Unsaid.AXIS and values.ndim > 1:
        raise ValueError(
            f"p has shape {values.shape}, so say what a family is: axis=0 adjusts each column by "
            "itself, axis=1 each row, and axis=None all the values together"
        )
    if axis is None or axis is _Unsaid.AXIS:
        return adjust_rows(values.reshape(1, -1), method).reshape(values.shape)
    if not (isinstance(axis, int | np.integer) and -values.ndim <= axis < values.ndim):
        raise ValueError(f"axis must be None or one of p's {values.ndim} axes, not {axis!r}")
    moved = np.moveaxis(values, axis, -1)
    families = moved.reshape(math.prod(moved.shape[:-1]), moved.shape[-1])
    return np.moveaxis(adjust_rows(families, method).reshape(moved.shape), -1, axis)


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


def adjust_sorted(p: Floats, method: str, tests: Any) -> Floats:
    """For the smallest p-values of some tests, in order along the last axis, with any NaN last.
    The rest count as 1, so unless they are all there the results are upper bounds."""
    if (name := read_method(method)) == "bonferroni":
        return np.minimum(adjusted := p * tests, 1.0, out=adjusted)
    ranks = np.arange(1.0, p.shape[-1] + 1)
    if name == "holm":
        adjusted = np.maximum.accumulate(p * (tests + 1 - ranks), axis=-1)
    else:
        if name == "by":
            from scipy.special import digamma

            tests = tests * (digamma(tests + 1) + np.euler_gamma)  # times 1 + 1/2 + ... + 1/tests
        adjusted = tests / ranks
        adjusted *= p
        np.fmin.accumulate(adjusted[..., ::-1], axis=-1, out=adjusted[..., ::-1])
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
        if p.shape[1] >= _LONG_FAMILY:
            for row in range(start, stop):
                out[row] = adjust_among(p[row], method)
            return
        order = np.argsort(p[start:stop], axis=1)
        ranked = np.take_along_axis(p[start:stop], order, axis=1)
        tests = np.count_nonzero(~np.isnan(ranked), axis=1, keepdims=True)
        np.put_along_axis(out[start:stop], order, adjust_sorted(ranked, method, tests), axis=1)

    map_ranges(fill, by_cost(len(p), 20 * p.shape[1] + 1))
    return out
