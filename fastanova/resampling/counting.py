"""Take one block of responses through a permutation test's arrangements."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from fastanova.kernels.fit.results import CLASSICAL
from fastanova.kernels.resampling import permutations
from fastanova.kernels.resampling.arrangements import Arrangements
from fastanova.kernels.resampling.permutations import Observed, TestedColumns
from fastanova.kernels.rows.orthonormal_fits import Bases, Fitted
from fastanova.kernels.simd.arrays import Floats, Ints
from fastanova.kernels.simd.products import ROUGH_WIDE, TALL, new_rough
from fastanova.model.fitting.subsamples import Part
from fastanova.resampling.inputs import RESERVED_A_ROW
from fastanova.runtime.cancelling import raise_if_cancelled
from fastanova.runtime.seeds import Stream
from fastanova.runtime.tiles import Tiling, by_cost, map_ranges, map_tiles

# From the starts of some streams to what ``count_exceedances`` takes as decided for each.
Decider: TypeAlias = Callable[[range, permutations.Work], Ints]


def null_shifts(basis: Floats, tested: Floats) -> Floats:
    """Return the shifts that refit a robust test's null model by weighted least squares.

    ``tested`` are orthonormal directions among the rows, or 0. Each row's variance is taken to be
    its leverage on them. Least squares would let a small, noisy group move the null model's mean,
    and so shrink the residuals that the test rests on. For 4 such rows against 16, that doubles the
    test's size.
    """
    weighted = tested * np.square(tested).sum(axis=1, keepdims=True)
    lost = np.eye(tested.shape[1]) * ~np.any(tested, axis=2, keepdims=True)
    return np.ascontiguousarray(np.linalg.solve(weighted @ tested.mT + lost, weighted @ basis.mT))


def _least_favourable(bases: Bases, question: TestedColumns) -> Floats:
    if question.cov == CLASSICAL:
        return np.zeros((0, 0, 0))
    basis = bases.vectors[:, : question.columns]
    return null_shifts(basis, basis[:, question.first : question.last])


@dataclass(frozen=True)
class Block:
    """A block of responses to permute. Each random stream gives ``length`` arrangements."""

    part: Part
    plan: Arrangements
    question: TestedColumns
    observed: tuple[Floats, Ints, Ints]
    key: bytes
    length: int
    cost_of_a_stream: float

    @property
    def width(self) -> int:
        """How many arrangements are taken at a time."""
        return ROUGH_WIDE if self.question.error else min(ROUGH_WIDE, self.length)

    def _state(self, start: int) -> Floats:
        return Stream(self.key, start // self.length).state

    def _tiling(self, streams: int) -> Tiling:
        return by_cost(streams, self.cost_of_a_stream)

    def _decider(self, fitted: Fitted, observed: Observed, origin: int, maxima: Floats) -> Decider:
        """On the CPU nothing is decided beforehand."""
        return lambda starts, _: np.empty((len(starts), 0, 0, 0), dtype=np.int64)

    def count(self, origin: int, maxima: Floats, keep: bool) -> tuple[Ints, Floats, Floats]:
        """Count exceedances from arrangement ``origin`` on, one for each column of ``maxima``."""
        question, rows, length, total = (
            self.question,
            self.part.rows.size,
            self.length,
            maxima.shape[1],
        )
        fitted, (shares, df, df_resid) = self.part.fitted(slice(None)), self.observed
        shifts = _least_favourable(fitted.bases, question)
        rough = new_rough(df.size * (question.error > 0), rows, TALL)
        observed = Observed(
            shares.copy(), df, df_resid, np.empty(df.size), np.empty(df.size), rough
        )
        map_ranges(
            lambda start, stop: permutations.reduce_residuals(
                fitted, question, shifts, rows, start, stop, observed
            ),
            by_cost(df.size, 200 + 2 * rows, TALL),
        )
        kept, works = np.empty(total * keep), []
        decide = self._decider(fitted, observed, origin, maxima)

        def new_work() -> permutations.Work:
            works.append(work := permutations.new_work(fitted, question, rows, self.width))
            return work

        def run(first: int, last: int, work: permutations.Work) -> None:
            starts = range(first * length, last * length, length)
            for start, decided in zip(starts, decide(starts, work), strict=True):
                raise_if_cancelled()
                drawn = self.plan, self._state(origin + start), origin
                stop = min(start + length, total)
                permutations.count_exceedances(
                    fitted, question, observed, *drawn, start, stop, maxima, decided, work, kept
                )

        map_tiles(run, self._tiling(-(-total // length)), new_work, RESERVED_A_ROW * rows)
        return np.sum([work.counts for work in works], axis=0), maxima, kept
