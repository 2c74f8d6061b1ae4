"""Find the pairs of a scan that float16 products cannot rule out.

The rule is that of ``kernels.screening.pairs``, which then fits those pairs in float64.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import cupy
import numpy as np
from cupyx import jit
from numpy.typing import NDArray

from fastanova.cuda import products
from fastanova.cuda.card import Card, OnCard, as_kernel
from fastanova.cuda.products import ALIGNED, HALF_SCALE, HALF_UNDERFLOW, SINGLE_UNIT
from fastanova.kernels.linalg.tolerances import EPSILON
from fastanova.kernels.screening.pairs import LEAST_SHARE_LEFT
from fastanova.kernels.screening.unit_vectors import DOUBTFUL, LEFT_OUT, USABLE, UnitVectors
from fastanova.kernels.simd.arrays import Flags, Floats, Ints, padded

# A variable's facts. The bar is a predictor's allowance for error, or a response's least share.
_BAR, _LEVERAGE, _UNDERFLOW = range(3)
_TOGETHER = 16  # predictors that one thread of the kernel takes
_MARGIN = 32 * SINGLE_UNIT  # for the rule's own arithmetic, which is float32
_LEAST_LENGTH_LEFT = 1e-4  # of a predictor that the card may adjust for the covariates
_LEAST_SQUARE = 1e-200  # below it, squares of entries may have underflowed
# The CPU rules out about this many pairs in the time that it takes to fit one.
_PAIRS_A_FIT = 32
_SHORTEST_LIST, _LONGEST_LIST = 1 << 12, 1 << 22


@cache
def _marking(d: int, x_gaps: bool, y_gaps: bool, listing: bool) -> Callable[..., None]:
    """The kernel that lists hopeful pairs in ``found``, or else flags their predictors there."""
    gaps, x_layer, y_layer = x_gaps or y_gaps, d, d + y_gaps

    def mark(
        layers: OnCard,
        x: OnCard,
        places: OnCard,
        y: OnCard,
        windows: OnCard,
        first: int,
        swell: float,
        found: OnCard,
        total: OnCard,
    ) -> None:
        width = layers.shape[2]
        for item in range(jit.grid(1), layers.shape[1] // _TOGETHER * width, jit.gridsize(1)):
            origin = item // width * _TOGETHER
            t = item % width
            j = first + t
            share = y[_BAR, j]
            bits = cupy.int64(0)  # nothing is stored until all are loaded, so that loads overlap
            for k in range(_TOGETHER):
                i = origin + k
                reach = cupy.abs(layers[0, i, t])
                for a in range(1, d):
                    reach = cupy.sqrt(reach * reach + layers[a, i, t] * layers[a, i, t])
                reach += x[_BAR, i]
                ruled_out = reach * reach < share
                if gaps:
                    x_lost = y[_UNDERFLOW, j]
                    y_lost = x[_UNDERFLOW, i]
                    if y_gaps:
                        x_lost += swell * layers[x_layer, i, t]
                    if x_gaps:
                        y_lost += swell * layers[y_layer, i, t]
                    free = 1.0 - x[_LEVERAGE, i] - y[_LEVERAGE, j]
                    reach *= free
                    if min(x_lost, y_lost) > 0.0:
                        reach += (1.0 - free) * 0.5 * (x_lost + y_lost)
                    ruled_out = reach * reach < share * (free - x_lost) * (free - y_lost)
                    ruled_out = ruled_out and free - max(x_lost, y_lost) > LEAST_SHARE_LEFT
                if not ruled_out:
                    bits |= cupy.int64(1) << k
            i = origin
            while bits != 0:
                if bits & 1 == 1 and windows[0, j] <= places[i] and places[i] < windows[1, j]:
                    if not listing:
                        found[i] = 1
                    elif total[0] <= found.shape[0]:
                        place = jit.atomic_add(total, 0, 1)
                        if place < found.shape[0]:
                            found[place] = j << 32 | i
                bits >>= 1
                i += 1

    return as_kernel(mark)


class _Side(NamedTuple):
    """Variables in float16: their columns (d, count, rows), summed squares and gaps' indicators."""

    columns: OnCard
    squares: OnCard | None
    gaps: OnCard | None


def _rounded(units: OnCard, squares: bool, source: UnitVectors | None = None) -> _Side:
    """Round ``units`` (count, d, rows), which have the gaps of ``source``."""
    count, _, rows = units.shape
    side = _Side(products.as_halves(units.transpose(1, 0, 2)), None, None)
    if squares:
        side = side._replace(squares=products.as_halves((units * units).sum(axis=1)[None])[0])
    if source is not None and source.gaps.size:
        owners = np.repeat(np.arange(count), np.diff(source.gap_bounds))
        indicators = products.new_halves(1, count, rows)[0]
        indicators[cupy.asarray(owners), cupy.asarray(source.gaps)] = HALF_SCALE
        side = side._replace(gaps=indicators)
    return side


def _facts(bars: Floats, source: UnitVectors | None = None) -> NDArray[np.float32]:
    facts = np.zeros((3, padded(bars.size, ALIGNED)), dtype=np.float32)
    facts[_BAR, : bars.size], facts[_LEVERAGE] = bars, _MARGIN
    if source is not None and source.gaps.size:
        facts[_LEVERAGE, : bars.size] += source.leverage
        facts[_UNDERFLOW, : bars.size] = 2 * HALF_UNDERFLOW * np.diff(source.gap_bounds)
    return facts


def _with_padding(values: Ints, filler: int) -> Ints:
    out = np.full(padded(values.size, ALIGNED), filler)
    out[: values.size] = values
    return out


class Sieve:
    """A block of responses on the card. Response j meets the predictors ``starts[j]:stops[j]``.

    ``basis`` (p, rows) spans the covariates on the ``used`` rows. ``floors`` may rise at any time.
    ``room`` is the bytes that products may take.
    """

    def __init__(
        self,
        card: Card,
        y: UnitVectors,
        windows: tuple[Ints, Ints],
        floors: Floats,
        basis: Floats,
        used: Flags,
        room: int,
    ) -> None:
        self._card, self._y, self._floors, self._room = card, y, floors, room
        self._rows, self._error = used.size, products.half_error(used.size) + _MARGIN
        self._starts, self._stops = windows[0], np.where(y.states == LEFT_OUT, 0, windows[1])
        units = card.upload(y.values[:, :, : used.size], np.float32)
        with card.computing():
            self._side = _rounded(units, True, y)
            edges = [_with_padding(edge, 0) for edge in (self._starts, self._stops)]
            self._windows = cupy.asarray(np.stack(edges))
            self._basis = cupy.asarray(np.ascontiguousarray(basis))
            self._by_row = cupy.asarray(np.ascontiguousarray(basis.T))
            self._unused = cupy.asarray(np.flatnonzero(~used))

    def _bars(self) -> NDArray[np.float32]:
        floors, y = self._floors.copy(), self._y
        shares = np.where(y.states == USABLE, floors / (1.0 + floors) * (1.0 - _MARGIN), 0.0)
        return _facts(np.where(y.states == LEFT_OUT, 2.0, shares), y)

    def _mark(
        self, x: _Side, facts: NDArray[Any], places: Ints, bars: NDArray[Any], room: int
    ) -> NDArray[Any] | None:
        """List up to ``room`` pairs, or return None. Given no room, flag their predictors."""
        y, (d, count, _) = self._side, x.columns.shape
        factors = [(columns, y.columns[0]) for columns in x.columns]
        factors += [(x.squares, y.gaps)] * (y.gaps is not None)
        factors += [(x.gaps, y.squares)] * (x.gaps is not None)
        mark = _marking(d, x.gaps is not None, y.gaps is not None, room > 0)
        found = cupy.empty(room, np.int64) if room else cupy.zeros(count, np.int32)
        total, swell = cupy.zeros(1, np.int32), np.float32(1.0 + 2.0 * self._error)
        sides = *map(cupy.asarray, (facts, _with_padding(places, -1), bars)), self._windows
        met = np.flatnonzero((self._starts <= places.max()) & (self._stops > places.min()))
        start = int(met[0]) // ALIGNED * ALIGNED if met.size else 0
        stop = padded(int(met[-1]) + 1, ALIGNED) if met.size else 0
        most = min(self._room // 4, products.MOST_PRODUCTS) // ((len(factors) + 1) * count)
        width = max(1, most // ALIGNED) * ALIGNED
        for first in range(start, stop, width):
            last = min(first + width, stop)
            layers = cupy.empty((len(factors), count, last - first), np.float32)
            for (left, right), out in zip(factors, layers, strict=True):
                products.rough_products(self._card, left, right[first:last], out)
            mark(count // _TOGETHER * (last - first), layers, *sides, first, swell, found, total)
            del layers, out  # before the next take as much memory
            if room and int(total[0]) > room:
                return None
        return found[: int(total[0]) if room else places.size].get()

    def pairs(self, x: UnitVectors, places: Ints) -> Ints | None:
        """The hopeful pairs in order, each as ``response << 32 | predictor``.

        None if they are so many that the CPU would be quicker by itself.
        """
        if (x.states == LEFT_OUT).all():
            return np.zeros(0, dtype=np.int64)
        count, d, _ = x.values.shape
        facts = _facts(np.where(x.states == DOUBTFUL, np.inf, self._error * math.sqrt(d)), x)
        longest = min(count * self._floors.size // _PAIRS_A_FIT, self._room // 32, _LONGEST_LIST)
        places, bars = np.where(x.states == LEFT_OUT, -1, places), self._bars()
        units = self._card.upload(x.values[:, :, : self._rows], np.float32)
        with self._card.computing():
            side = _rounded(units, self._side.gaps is not None, x)
            found = self._mark(side, facts, places, bars, max(longest, _SHORTEST_LIST))
        return None if found is None else np.sort(found)

    def _adjusted(self, raw: OnCard, missing: float, least_left: float) -> tuple[OnCard, Ints]:
        """The unit residuals of those predictors that are complete, and keep enough length."""
        values = raw.astype(np.float64, order="C")
        if not math.isnan(missing):
            cupy.copyto(values, np.nan, where=raw == raw.dtype.type(missing))
        if self._unused.size:
            values[:, self._unused] = 0.0
        effects = cupy.empty((len(values), len(self._basis)))
        products.multiply(self._card, values, self._basis, effects)
        products.multiply(self._card, effects, self._by_row, values, -1.0, 1.0)
        left = (values * values).sum(axis=1)
        least = least_left**2 * (left + (effects * effects).sum(axis=1)) + _LEAST_SQUARE
        values /= cupy.sqrt(left)[:, None]
        sound = np.flatnonzero((left > least).get())
        return values if sound.size == len(values) else values[cupy.asarray(sound)], sound

    def predictors(self, x: NDArray[Any], places: Ints, missing: float, least_left: float) -> Flags:
        """Mark the columns of ``x``, as the caller gave them, that the CPU has to look at.

        The others are complete, keep ``least_left`` of their length after the covariates, and have
        no hopeful pair. The CPU could not adjust predictors as fast as the card multiplies them.
        """
        by_column = abs(x.strides[0]) < abs(x.strides[1])
        raw = self._card.upload(x.T) if by_column else self._card.upload(x).T
        least_left = max(least_left, _LEAST_LENGTH_LEFT)
        error = self._error + 4 * (len(self._basis) + 1) * self._rows * EPSILON / least_left
        wanted, bars = np.ones(places.size, dtype=np.bool_), self._bars()
        with self._card.computing():
            units, sound = self._adjusted(raw, missing, least_left)
            if sound.size:
                side = _rounded(units[:, None], self._side.gaps is not None)
                facts = _facts(np.full(sound.size, error))
                wanted[sound] = self._mark(side, facts, places[sound], bars, 0)
        return wanted
