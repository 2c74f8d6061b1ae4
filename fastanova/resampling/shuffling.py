"""Count the permutations or sign flips that reach each response's observed statistic."""

from dataclasses import dataclass, replace

import numpy as np

from fastanova.kernels.fit.results import CLASSICAL
from fastanova.kernels.resampling import permutations
from fastanova.kernels.resampling.arrangements import Arrangements
from fastanova.kernels.resampling.permutations import Observed, TestedColumns
from fastanova.kernels.rows.orthonormal_fits import Bases
from fastanova.kernels.simd.arrays import Floats, Ints
from fastanova.kernels.simd.products import ROUGH_WIDE, TALL, new_rough, rough_error
from fastanova.model.fitting.subsamples import Part
from fastanova.resampling.inputs import RESERVED_A_ROW
from fastanova.runtime import executors
from fastanova.runtime.cancelling import raise_if_cancelled
from fastanova.runtime.seeds import Stream
from fastanova.runtime.tiles import by_cost, map_ranges, map_tiles

_STREAM_LENGTH, _STREAM_CELLS = 128, 1 << 20
_FEWEST_ROUNDED = 8
_MOST_ROUNDED_CELLS = 1 << 19
_NANOSECONDS_A_CALL = 1e8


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
class Shuffler:
    """The settings and observed statistics of one permutation test.

    ``columns`` orders the design as adjusted for, tested, ignored. ``shares`` is SS / (SS + RSS),
    or its robust analogue; it and the df have an entry for each of the fit's responses.
    """

    columns: Ints
    question: TestedColumns
    shares: Floats
    df: Ints
    df_resid: Ints
    key: bytes

    def prepared(self, part: Part) -> Part:
        if part.intercept and self.columns[0] == 0:
            return replace(part, x=part.x[:, self.columns[1:] - 1])
        whole = np.column_stack([np.ones((part.rows.size, int(part.intercept))), part.x])
        return replace(part, x=whole[:, self.columns], intercept=False)

    def count(
        self, part: Part, plan: Arrangements, members: Ints, maxima: Floats, shares: Floats
    ) -> Ints:
        """Return the unadjusted and step-down exceedance counts of ``members``, weakest first."""
        rows, p, own = part.rows.size, part.width, part.own[members]
        shared = members.size - int(np.count_nonzero(own))
        rounded = (
            self.question.cov == CLASSICAL
            and shared >= _FEWEST_ROUNDED
            and rows * p <= _MOST_ROUNDED_CELLS
        )
        question = self.question._replace(
            skipped=int(part.intercept and not plan.flips),
            error=rough_error(rows) if rounded else 0.0,
        )
        exact = members.size - shared * rounded
        robust = (p * p + 6 * p) * 0.04 * (question.cov != CLASSICAL)
        each = rows * (1.5 + exact * (0.5 + 0.05 * p + robust) + 0.005 * p * shared * rounded)
        length = min(_STREAM_LENGTH, max(8, _STREAM_CELLS // rows))
        if each * min(length, ROUGH_WIDE) > _NANOSECONDS_A_CALL and members.size > 1:
            halves = np.array_split(members, 2)
            return np.hstack([self.count(part, plan, half, maxima, shares) for half in halves])

        positions = part.positions[members]
        observed = self.shares[positions], self.df[positions], self.df_resid[positions]
        key = self.key + b"%d" % part.segment
        block = _Block(part.alone(members), plan, question, observed, key, length, each * length)
        bounds = executors.piece_bounds(maxima.shape[1], length)
        pieces = (
            (start, np.ascontiguousarray(maxima[:, start:stop]), shares.size > 0)
            for start, stop in bounds
        )
        counts = np.zeros((2, members.size), dtype=np.int64)
        results = executors.spread(_Block.count, block, pieces, len(bounds))
        for (start, stop), (counted, raised, found) in zip(bounds, results, strict=True):
            counts += counted
            maxima[:, start:stop], shares[start:stop] = raised, found
        return counts


@dataclass(frozen=True)
class _Block:
    """A block of responses to permute. Each random stream gives ``length`` arrangements."""

    part: Part
    plan: Arrangements
    question: TestedColumns
    observed: tuple[Floats, Ints, Ints]
    key: bytes
    length: int
    cost_of_a_stream: float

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

        def new_work() -> permutations.Work:
            width = ROUGH_WIDE if question.error else min(ROUGH_WIDE, length)
            works.append(work := permutations.new_work(fitted, question, rows, width))
            return work

        def run(first: int, last: int, work: permutations.Work) -> None:
            for start in range(first * length, last * length, length):
                raise_if_cancelled()
                state = Stream(self.key, (origin + start) // length).state
                places = origin, start, min(start + length, total)
                permutations.count_exceedances(
                    fitted, question, observed, self.plan, state, *places, maxima, work, kept
                )

        map_tiles(
            run,
            by_cost(-(-total // length), self.cost_of_a_stream),
            new_work,
            RESERVED_A_ROW * rows,
        )
        return np.sum([work.counts for work in works], axis=0), maxima, kept
