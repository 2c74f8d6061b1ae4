"""A block of a permutation test, with its rough products on the GPU."""

import numpy as np

from fastanova.cuda.card import the_card
from fastanova.cuda.permutations import Judge
from fastanova.kernels.resampling import permutations
from fastanova.kernels.resampling.permutations import Observed
from fastanova.kernels.rows.orthonormal_fits import Fitted
from fastanova.kernels.simd.arrays import Floats, Ints, padded
from fastanova.resampling.counting import Block, Decider
from fastanova.runtime import settings
from fastanova.runtime.tiles import Tiling

_MOST_TILE_BYTES = 1 << 25  # each thread pins about this much of the host's memory
_BYTES_A_CELL = 16  # on the card: a residual in float32, in a quarter of the free memory


def most_cells() -> int:
    """How many residuals the card can hold."""
    return the_card().free_bytes() // _BYTES_A_CELL


class CudaBlock(Block):
    """Responses, tiles of arrangements and products each get a quarter of the free memory."""

    def _tiling(self, streams: int) -> Tiling:
        rows, responses, threads = (
            self.part.rows.size,
            self.part.positions.size,
            settings.current().threads,
        )
        groups = padded(self.length, self.width) // self.width
        waiting = groups * (4 * self.width * rows + 16 * responses)
        in_use = groups * self.width * rows * (8 + 4 * self.part.width)
        most = the_card().free_bytes() // 4 // (threads * waiting + in_use)
        size = min(-(-streams // threads), _MOST_TILE_BYTES // waiting, most)
        return Tiling(streams, max(1, size), 1)

    def _decider(self, fitted: Fitted, observed: Observed, origin: int, maxima: Floats) -> Decider:
        card, rows, width, length = the_card(), self.part.rows.size, self.width, self.length
        judge = Judge(card, fitted, self.question, observed, rows, card.free_bytes() // 4)

        def decide(starts: range, work: permutations.Work) -> Ints:
            drawn = np.zeros((len(starts), padded(length, width), rows), dtype=np.int32)
            floors = np.ones(drawn.shape[:2])
            for k, start in enumerate(starts):
                count, state = min(length, maxima.shape[1] - start), self._state(origin + start)
                permutations.fill_arrangements(
                    self.plan, state, origin + start, work, drawn[k, :count]
                )
                floors[k, :count] = maxima[1, start : start + count]
            found = judge.decide(drawn.reshape(-1, width, rows), self.plan.flips, floors)
            return found.reshape(len(starts), -1, *found.shape[1:])

        return decide
