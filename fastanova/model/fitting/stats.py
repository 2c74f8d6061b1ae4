"""``Stats``: the sufficient statistics that every route fills and every result is computed from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastanova.kernels.fit import results
from fastanova.kernels.inference.wald import Fits
from fastanova.kernels.simd.arrays import Floats, Ints, Slots
from fastanova.model.fitting.components import Components
from fastanova.model.fitting.factorisation import Factorisation
from fastanova.model.fitting.storage import NO_ROWS, NO_TRIANGLES, ForSome, pick
from fastanova.model.fitting.variances import FromRows, Meat, Moderation

_EXACT = results.CONSTANT | results.PERFECT_FIT | results.NO_RESIDUAL_DF


@dataclass(frozen=True)
class Stats:
    """The fitted statistics of m responses on p design columns. ``n`` may have one entry for all.

    With X = QR on a response's own rows, ``effects`` (p, m) is Q'(y - mean) if the design spans a
    constant, else Q'y. ``resid_norm`` is the residual norm, which divides effects before they are
    squared, to avoid overflow. For an exact fit it is the level below which an effect is rounding.

    ``refined`` has the coefficients of the responses that were fitted in extra precision.
    ``variances`` is None for a classical fit. ``absorbed_df``, which may have one entry for all, is
    the rank that absorbed factors add to the intercept. A ``mixed`` fit has the generalised
    least-squares effects in that same basis, and the norm of its whitened residuals.
    """

    n: Slots
    mean: Floats
    effects: Floats
    resid_norm: Floats
    status: NDArray[np.uint8]
    factorisation: Factorisation
    checksum: NDArray[np.uint32] = field(default_factory=lambda: np.zeros(0, dtype=np.uint32))
    refined: ForSome = NO_ROWS
    variances: Meat | FromRows | Moderation | None = None
    absorbed_df: Slots = field(default_factory=lambda: np.zeros(1, dtype=np.int32))
    mixed: Components | None = None

    @property
    def count(self) -> int:
        return self.mean.size

    @property
    def meat(self) -> Meat | None:
        return self.variances if isinstance(self.variances, Meat) else None

    @property
    def is_robust(self) -> bool:
        return isinstance(self.variances, Meat | FromRows)

    @property
    def moderation(self) -> Moderation | None:
        return self.variances if isinstance(self.variances, Moderation) else None

    @cached_property
    def rank(self) -> Ints:
        return self.factorisation.per_response(self.factorisation.factors.kept[:, :-1].sum(axis=1))

    @cached_property
    def df_resid(self) -> Ints:
        return np.maximum(self.n - self.rank - self.absorbed_df, 0)

    @property
    def short_of_rank(self) -> Ints:
        """The responses whose rows give less rank than the batch's do."""
        whole = self.factorisation.estimable.sum()
        return np.flatnonzero(np.broadcast_to(self.rank, self.count) < whole)

    @cached_property
    def flagged(self) -> Ints:
        return np.flatnonzero(self.status if np.count_nonzero(self.status) else ())

    def having(self, flags: int) -> Ints:
        """The responses with any of these status flags."""
        return self.flagged[self.status[self.flagged] & np.uint8(flags) != 0]

    @cached_property
    def exact(self) -> Ints:
        """The responses whose residuals are all zero."""
        return self.having(_EXACT)

    @cached_property
    def ss_resid(self) -> Floats:
        with np.errstate(over="ignore", under="ignore"):
            squares = self.resid_norm * self.resid_norm
        squares[self.exact] = 0.0
        return squares

    @cached_property
    def residual_sd(self) -> Floats:
        with np.errstate(all="ignore"):
            sigma = self.resid_norm / np.sqrt(self.df_resid)
        sigma[self.exact] = 0.0
        sigma[self.having(results.NO_RESIDUAL_DF)] = np.nan
        return sigma

    @property
    def cost_of_a_direction(self) -> float:
        """Roughly the nanoseconds to apply one direction of a hypothesis to a response."""
        p, own = len(self.effects), (len(self.factorisation.factors.kept) - 1) / max(self.count, 1)
        triangles = (self.factorisation.updates.entries.size > 0) + (self.meat is not None)
        return 0.5 + p * (0.1 + p * (0.03 * triangles + 0.3 * own))

    def for_kernels(self, robust: bool = False) -> Fits:
        parts, roots = self.factorisation, self.meat.roots if robust and self.meat else NO_TRIANGLES
        factors = parts.factors, parts.factor_of, parts.updates.entries, parts.updates.slots
        return Fits(
            self.mean,
            self.effects,
            self.resid_norm,
            *factors,
            roots.entries,
            roots.slots,
            parts.lone,
        )

    def take(self, index: Ints) -> "Stats":
        """Select responses."""
        return Stats(
            pick(self.n, index),
            self.mean[index],
            np.take(self.effects, index, axis=1),
            self.resid_norm[index],
            self.status[index],
            self.factorisation.take(index),
            self.checksum[index] if self.checksum.size else self.checksum,
            self.refined.take(index),
            self.variances and self.variances.take(index),
            pick(self.absorbed_df, index),
            self.mixed and self.mixed.take(index),
        )


def _joined(parts: Sequence[Slots], counts: Sequence[int]) -> Slots:
    """Join arrays that may each have one entry for all."""
    if all(part.size == 1 and part[0] == parts[0][0] for part in parts):
        return parts[0]
    return np.concatenate([np.broadcast_to(*pair) for pair in zip(parts, counts, strict=True)])


def concatenate(parts: Sequence[Stats]) -> Stats:
    """Join batches of one model."""
    if len(parts) == 1:
        return parts[0]
    counts, first = [part.count for part in parts], parts[0]
    variances: list[Any] = [part.variances for part in parts]
    return Stats(
        _joined([part.n for part in parts], counts),
        np.concatenate([part.mean for part in parts]),
        np.concatenate([part.effects for part in parts], axis=1),
        np.concatenate([part.resid_norm for part in parts]),
        np.concatenate([part.status for part in parts]),
        Factorisation.join([part.factorisation for part in parts], counts),
        np.concatenate([part.checksum for part in parts]),
        ForSome.join([part.refined for part in parts], counts),
        first.variances and first.variances.join(variances, counts),
        _joined([part.absorbed_df for part in parts], counts),
        first.mixed and Components.join([part.mixed for part in parts if part.mixed]),
    )
