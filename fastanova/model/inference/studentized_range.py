"""The studentized range of k means, as a multiple of the tail for one pair of them.

That multiple lies between 1 and the number of pairs, and its log is smooth. So a small table
holds it, and the F distribution's tail carries the part that would underflow.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastanova.kernels.simd.arrays import Floats, Ints
from fastanova.kernels.special import studentized_range
from fastanova.kernels.special.polynomials import NODES, NODES_TO_POWERS
from fastanova.kernels.special.studentized_range import KNEE, PIECES
from fastanova.model.inference.distributions import critical_t, upper_tail
from fastanova.runtime.tiles import by_cost, map_ranges

_SHARES = (np.arange(PIECES)[:, None] + (1 + NODES) / 2) / PIECES
_POINTS = (KNEE * _SHARES / (1 - _SHARES)).ravel()
_ALL_PAIRS_FROM = 60.0  # a range of standard normals at which no two pairs exceed it together
_NEGLIGIBLE_LOG = 60.0
_STEPS_AN_OCTAVE, _NEAREST = 8, (-1, 0, 1, 2)
_ONE_TABLE = np.zeros(1, dtype=np.int64)


def _table(values: Floats) -> Floats:
    return np.einsum("pn,kn->pk", values.reshape(PIECES, -1), NODES_TO_POWERS)[None].copy()


def _look_up(x: Floats, powers: Floats, tables: Ints = _ONE_TABLE) -> Floats:
    flat, out = np.ascontiguousarray(x).reshape(-1), np.empty(x.size)

    def fill(start: int, stop: int) -> None:
        own = tables[start:stop] if tables.size > 1 else tables
        studentized_range.look_up(flat[start:stop], powers, own, out[start:stop])

    map_ranges(fill, by_cost(x.size, 3))
    return out.reshape(x.shape)


@lru_cache(maxsize=64)
def _known_variance(k: int) -> Floats:
    """Integrate over the largest of k normals, by the trapezoidal rule, which is exact here."""
    from scipy.special import log_ndtr

    step = 0.15 / math.sqrt(math.log(k + 1))
    width = np.minimum(_POINTS, _ALL_PAIRS_FROM)[:, None]
    z = width / 2 + np.arange(-9, 9, step)
    below = log_ndtr(z)
    with np.errstate(divide="ignore"):
        some_far = np.log(-np.expm1((k - 1) * np.log1p(-np.exp(log_ndtr(z - width) - below))))
    logs = (k - 1) * below - z * z / 2 + some_far - log_ndtr(-width / math.sqrt(2))
    return _table(np.log(np.exp(logs).sum(axis=1) * step * k / math.sqrt(8 * math.pi)))


@lru_cache(maxsize=1024)
def _estimated_variance(k: int, df: float) -> Floats:
    """Average that over the log of the estimated deviation, given that one pair is in its tail."""
    from scipy.special import erfcx

    spread = 1 / math.sqrt(2 * df)
    reach = spread * math.sqrt(2 * _NEGLIGIBLE_LOG)
    t = np.arange(-reach - _NEGLIGIBLE_LOG / df, reach, min(spread / 2, 0.25 / math.log(k + 2)))
    width = (_POINTS / np.sqrt(1 + _POINTS**2 / (2 * df)))[:, None] * np.exp(t)
    weights = np.exp(df * (t - np.expm1(2 * t) / 2)) * erfcx(width / 2)
    multiples = np.exp(_look_up(width, _known_variance(k)))
    return _table(np.log((weights * multiples).sum(axis=1) / weights.sum(axis=1)))


class StudentizedRange:
    """The range of each response's ``k`` means with ``df``. Either may have one entry for all."""

    def __init__(self, k: Ints, df: NDArray[Any]) -> None:
        known = (k >= 2) & (df > 0)
        cases, self._case_of = np.unique(np.where(known, k + 1j * df, 2 + 1j), return_inverse=True)
        self._pairs, self._df = cases.real * (cases.real - 1) / 2, cases.imag.copy()
        self._powers = np.concatenate([_estimated_variance(int(c.real), c.imag) for c in cases])

    def log_multiple(self, t: Floats) -> Floats:
        """Of the p-values of the t statistics (pairs, responses)."""
        tables = np.tile(self._case_of, len(t)) if self._pairs.size > 1 else _ONE_TABLE
        return _look_up(np.abs(t) * math.sqrt(2), self._powers, tables)

    def critical_t(self, level: float) -> Floats:
        """By bisection, from one pair's limit to beyond Bonferroni's."""

        def gap(log_t: Floats) -> Floats:
            t = np.exp(log_t)
            log_p = upper_tail((t * t / self._df)[None], np.ones((1, 1)), self._df, as_log=True)[0]
            extra = _look_up(t * math.sqrt(2), self._powers, np.arange(t.size))
            return log_p + extra - math.log1p(-level)

        a = np.log(critical_t(level, self._df))
        b = np.log(critical_t(1 - min(0.5, 1 - level) / self._pairs.max(), self._df)) + 0.1
        for _ in range(50):
            middle = (a + b) / 2
            beyond = gap(middle) < 0
            a, b = np.where(beyond, a, middle), np.where(beyond, middle, b)
        return np.exp(a)[self._case_of]


def adjusted(log_multiple: Floats, p: Floats) -> Floats:
    values = np.exp(log_multiple, out=log_multiple)
    values *= p
    return np.minimum(values, 1.0, out=values)


def with_own_df(k: Ints, df: Floats, t: Floats, level: float) -> tuple[Floats, Floats]:
    """The critical t and the log multiple where each pair has its own ``df``, which need not be
    whole. Both are interpolated in log df, to about six digits."""
    steps = np.log2(np.where(df > 0, df, np.nan)).ravel() * _STEPS_AN_OCTAVE
    below, (log_critical, log_multiple) = np.floor(steps), np.zeros((2, steps.size))
    for node in _NEAREST:
        weight = math.prod(
            (steps - below - other) / (node - other) for other in _NEAREST if other != node
        )
        near = StudentizedRange(
            np.broadcast_to(k, t.shape).ravel(), 2 ** ((below + node) / _STEPS_AN_OCTAVE)
        )
        log_critical += weight * np.log(near.critical_t(level))
        log_multiple += weight * near.log_multiple(t.reshape(1, -1))[0]
    return np.exp(log_critical).reshape(t.shape), log_multiple.reshape(t.shape)
