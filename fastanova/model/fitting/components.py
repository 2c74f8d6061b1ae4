"""What a mixed fit stores of its variance components."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fastanova.kernels.simd.arrays import Floats, Ints
from fastanova.model.fitting.random_structure import Block, matrices_of


@dataclass(frozen=True)
class Components:
    """``roots`` (parameters, m) are the entries of each block's S. The effects of its orthonormal
    columns have the covariance S², times the errors' variance at the ``mean_weight``.

    ``log_determinant`` is that of V and of Q'V⁻¹Q. ``covariances`` are those of the effects, as in
    ``kernels.mixed.lanes.Answers``. If the roots are ``shared``, they count as known.
    """

    blocks: tuple[Block, ...]
    shared: bool
    roots: Floats
    mean_weight: Floats
    log_determinant: Floats
    covariances: Floats

    def _by_response(self) -> tuple[Floats, Floats, Floats, Floats]:
        return self.roots, self.mean_weight, self.log_determinant, self.covariances

    def take(self, index: Ints) -> "Components":
        taken = (np.take(values, index, axis=-1) for values in self._by_response())
        return Components(self.blocks, self.shared, *taken)

    @staticmethod
    def join(parts: Sequence["Components"]) -> "Components":
        arrays = zip(*map(Components._by_response, parts), strict=True)
        return Components(
            parts[0].blocks, parts[0].shared, *(np.concatenate(x, -1) for x in arrays)
        )

    def root_matrices(self) -> list[Floats]:
        return matrices_of(self.blocks, self.roots)

    def ratios(self) -> list[Floats]:
        """Each block's covariance in the data's own columns, over the errors' at a weight of 1."""
        halves = (
            np.linalg.inv(x.upper) @ root
            for x, root in zip(self.blocks, self.root_matrices(), strict=True)
        )
        return [half @ half.mT / self.mean_weight[:, None, None] for half in halves]
