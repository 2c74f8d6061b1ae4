"""The sweep of a scan, with its rough products on the GPU."""

from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

from fastanova.cuda.card import the_card
from fastanova.cuda.pairs import Sieve
from fastanova.kernels.screening import pairs
from fastanova.kernels.screening.unit_vectors import UnitVectors
from fastanova.kernels.simd.arrays import Floats, Ints
from fastanova.runtime import settings
from fastanova.runtime.cancelling import raise_if_cancelled
from fastanova.runtime.progress import progress_over
from fastanova.runtime.slabs import Slabs, slab_width
from fastanova.runtime.tiles import Tiling
from fastanova.screening.sweep import Findings, ScanOptions, Sweep, merged

_TILE_CELLS, _FEWEST_TILES = 1 << 23, 16
# On the card: for a cell that waits there, and for one that is being adjusted and rounded.
_BYTES_WAITING, _BYTES_IN_USE = 8, 32


class CudaSweep(Sweep):
    """Responses, tiles of predictors and products each get a quarter of the card's free memory."""

    @classmethod
    def response_cells(cls) -> int:
        return min(super().response_cells(), max(1, the_card().free_bytes() // 4 // _BYTES_IN_USE))

    def __init__(self, question: ScanOptions, y: NDArray[Any], starts: Ints, stops: Ints) -> None:
        super().__init__(question, y, starts, stops)
        self._sieve = None
        if self.swap is None:  # with so few responses, reading the predictors is all the work
            card, covariates = the_card(), self.covariates
            room, rows = card.free_bytes() // 4, covariates.rows
            basis, used = covariates.basis[:, :rows], covariates.used[:rows] > 0
            windows = starts, stops
            self._sieve = Sieve(card, self.responses, windows, self.floors, basis, used, room)
            self.most_cells = room // (_BYTES_WAITING * settings.current().threads + _BYTES_IN_USE)
            self._least_left = covariates.surely_usable_above()

    def across(self, x: Any, start: int, stop: int) -> Findings:
        """The card is this process's, so no slab goes to an executor."""
        if self._sieve is None:
            return super().across(x, start, stop)
        width = slab_width(len(x)) if isinstance(x, Slabs) else max(1, stop - start)
        firsts = progress_over(range(start, stop, width))
        return merged([self.run(first, x[:, first : min(first + width, stop)]) for first in firsts])

    def _tiling(self, predictors: int) -> Tiling:
        if self._sieve is None:
            return super()._tiling(predictors)
        cells = min(_TILE_CELLS, predictors * self.covariates.rows // _FEWEST_TILES)
        return Tiling(predictors, max(self.block, self._count_for(cells)), 1)

    def _search(self, block: NDArray[Any], positions: Ints, best: Floats) -> list[Findings]:
        question = self.question
        if self._sieve is not None and not question.as_factor and question.partners is None:
            wanted = self._sieve.predictors(block, positions, question.missing, self._least_left)
            if not wanted.all():
                block, positions = block[:, wanted], positions[wanted]
        return super()._search(block, positions, best)

    def _fitted(
        self, plan: pairs.Plan, x: UnitVectors, positions: Ints, work: pairs.Work
    ) -> Iterator[int]:
        listed = None if self._sieve is None else self._sieve.pairs(x, positions)
        if listed is None:
            yield from super()._fitted(plan, x, positions, work)
            return
        for start in range(0, listed.size, size := work.found.shape[1]):
            raise_if_cancelled()
            yield pairs.fit_listed(plan, x, self.responses, listed[start : start + size], work)
