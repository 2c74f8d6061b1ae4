"""Count the permutations or sign flips that reach each response's observed statistic."""

from dataclasses import dataclass, replace

import numpy as np

from fastanova.kernels.fit.results import CLASSICAL
from fastanova.kernels.resampling.arrangements import Arrangements
from fastanova.kernels.resampling.permutations import TestedColumns
from fastanova.kernels.simd.arrays import Floats, Ints
from fastanova.kernels.simd.products import ROUGH_WIDE, rough_error
from fastanova.model.fitting.subsamples import Part
from fastanova.resampling.counting import Block
from fastanova.runtime import executors
from fastanova.runtime.devices import on_cuda

_STREAM_LENGTH, _STREAM_CELLS = 128, 1 << 20
_FEWEST_ROUNDED = 8
_MOST_ROUNDED_CELLS = 1 << 19
_NANOSECONDS_A_CALL = 1e8
_FEWEST_ON_A_CARD, _GROWTH = 256, 8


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

    def _rounded(self, part: Part, members: Ints) -> int:
        """How many of these responses rough products serve."""
        shared = members.size - int(np.count_nonzero(part.own[members]))
        suited = (
            self.question.cov == CLASSICAL
            and shared >= _FEWEST_ROUNDED
            and part.rows.size * part.width <= _MOST_ROUNDED_CELLS
        )
        return shared * suited

    def blocks(self, part: Part, members: Ints) -> list[Ints]:
        """Split responses into those to count at once.

        The GPU knows only the maxima of the blocks before, so its blocks start small and grow.
        """
        if not (on_cuda() and self._rounded(part, members) > _FEWEST_ON_A_CARD):
            return np.array_split(members, -(-members.size // part.block_size))
        from fastanova.resampling.cuda_shuffling import most_cells

        most = max(1, min(_GROWTH * part.block_size, most_cells() // part.rows.size))
        edges = [min(_FEWEST_ON_A_CARD, most)]
        while edges[-1] < members.size:
            edges.append(edges[-1] + min(_GROWTH * edges[-1], most))
        return np.split(members, edges[:-1])

    def count(
        self, part: Part, plan: Arrangements, members: Ints, maxima: Floats, shares: Floats
    ) -> Ints:
        """Return the unadjusted and step-down exceedance counts of ``members``, weakest first."""
        rows, p, rounded = part.rows.size, part.width, self._rounded(part, members)
        on_card = rounded > _FEWEST_ON_A_CARD and on_cuda()
        question = self.question._replace(
            skipped=int(part.intercept and not plan.flips),
            error=rough_error(rows) if rounded and not on_card else 0.0,
        )
        exact = members.size - rounded
        robust = (p * p + 6 * p) * 0.04 * (question.cov != CLASSICAL)
        each = rows * (
            1.5 + exact * (0.5 + 0.05 * p + robust) + 0.005 * p * rounded * (not on_card)
        )
        length = min(_STREAM_LENGTH, max(8, _STREAM_CELLS // rows))
        if each * min(length, ROUGH_WIDE) > _NANOSECONDS_A_CALL and members.size > 1:
            halves = np.array_split(members, 2)
            return np.hstack([self.count(part, plan, half, maxima, shares) for half in halves])

        positions = part.positions[members]
        observed = self.shares[positions], self.df[positions], self.df_resid[positions]
        key = self.key + b"%d" % part.segment
        fields = part.alone(members), plan, question, observed, key, length, each * length
        if on_card:
            from fastanova.resampling.cuda_shuffling import CudaBlock

            return CudaBlock(*fields).count(0, maxima, False)[0]
        bounds = executors.piece_bounds(maxima.shape[1], length)
        pieces = (
            (start, np.ascontiguousarray(maxima[:, start:stop]), shares.size > 0)
            for start, stop in bounds
        )
        counts = np.zeros((2, members.size), dtype=np.int64)
        results = executors.spread(Block.count, Block(*fields), pieces, len(bounds))
        for (start, stop), (counted, raised, found) in zip(bounds, results, strict=True):
            counts += counted
            maxima[:, start:stop], shares[start:stop] = raised, found
        return counts
