"""The small statistics that every way of fitting fills, and every result comes from."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..design.sample import Sample
from ..kernels import results
from ..kernels.complete import Basis
from ..kernels.jit import Flags, Floats, Ints, Slots
from ..kernels.results import Factors
from ..kernels.wald import Fits
from ..runtime.caching import cached_property

_EXACT = results.CONSTANT | results.PERFECT_FIT | results.NO_RESIDUAL_DF


def _no_slots() -> Slots:
    return np.zeros(0, dtype=np.int32)


def _no_rows() -> Floats:
    return np.zeros((0, 0))


def no_triangles() -> Floats:
    return np.zeros((0, 0, 0))


def pick(values: NDArray[Any], index: Any) -> NDArray[Any]:
    """Select responses from the last axis, unless it has one entry for all, or none."""
    return values if values.shape[-1] <= 1 else np.ascontiguousarray(values[..., index])


class Moderation(NamedTuple):
    """The errors' posterior standard deviation and its df, then the prior's."""

    sigma: Floats
    df: Floats
    prior_sigma: Floats
    prior_df: float


@dataclass(frozen=True)
class Deferred:
    """What stands in for some responses' robust covariances: ``sample.y`` is a copy of them.

    ``refits`` has, once there are any, the copy's columns that were fitted again, and their fits.
    """

    sample: Sample
    basis: Basis
    cov: str
    refits: list[tuple[Ints, "Stats"]] = field(default_factory=list)

    def of(self, responses: Floats) -> "Deferred | None":
        """The same for other (m, rows) responses, if there are any."""
        sample = replace(self.sample, y=responses.T)
        return Deferred(sample, self.basis, self.cov) if len(responses) else None


@dataclass(frozen=True)
class Stats:
    """For m responses and p design columns. ``n`` may have one entry for all.

    With X = QR on a response's own rows, ``effects`` (p, m) is Q'(y - mean) if the design
    spans a constant, else Q'y. ``unit`` is the residual norm. For an exact fit it is the
    level below which an effect is only rounding.

    R is ``factors[factor_of]``. If ``update_of`` is not negative it is that times the
    transpose of the packed lower triangle ``updates[update_of]``. An empty map means
    factor 0 and no update. ``refined[refined_of]`` are coefficients found in extra
    precision. ``meat[meat_of]`` is the lower root of the effects' robust covariance, over
    ``unit``; where ``meat_of`` is negative it is ``deferred``. Triangle k is
    ``[k // w, :, k % w]`` of an array whose last axis is w long. If a robust fit has rows of
    leverage 1, whose variance no residual shows, ``lone`` has each factor's projector onto them.

    ``estimable`` marks the columns that the batch as a whole keeps.
    """

    n: Slots
    mean: Floats
    effects: Floats
    unit: Floats
    status: NDArray[np.uint8]
    factors: Factors
    estimable: Flags
    checksum: NDArray[np.uint32] = field(default_factory=lambda: np.zeros(0, dtype=np.uint32))
    factor_of: Slots = field(default_factory=_no_slots)
    update_of: Slots = field(default_factory=_no_slots)
    refined_of: Slots = field(default_factory=_no_slots)
    meat_of: Slots = field(default_factory=_no_slots)
    updates: Floats = field(default_factory=no_triangles)
    refined: Floats = field(default_factory=_no_rows)
    meat: Floats = field(default_factory=no_triangles)
    lone: Floats = field(default_factory=no_triangles)
    deferred: Deferred | None = None
    moderation: Moderation | None = None

    @property
    def count(self) -> int:
        return self.mean.size

    @property
    def robust(self) -> bool:
        return self.meat.shape[1] > 0

    @cached_property
    def copy_of(self) -> Ints:
        """Each response's column in the ``deferred`` copy, or -1."""
        copied = self.meat_of < 0
        return np.where(copied, np.cumsum(copied, dtype=np.int64) - 1, -1)

    @cached_property
    def kept(self) -> Flags:
        """(p + 1, m or 1): the columns that add rank, then whether they span a constant."""
        return (
            self.factors.kept[self.factor_of] if self.factor_of.size else self.factors.kept[:1]
        ).T

    @cached_property
    def rank(self) -> Ints:
        return self.per_factor(self.factors.kept[:, :-1].sum(axis=1))

    @cached_property
    def df_resid(self) -> Ints:
        return self.n - self.rank

    @property
    def df_error(self) -> NDArray[Any]:
        """The df of `sigma`, and so of every test."""
        return self.df_resid if self.moderation is None else self.moderation.df

    @cached_property
    def sigma(self) -> Floats:
        """The estimate of the errors' standard deviation."""
        if self.moderation is not None:
            return self.moderation.sigma
        with np.errstate(all="ignore"):
            sigma = self.unit / np.sqrt(self.df_resid)
        sigma[self.exact] = 0.0
        sigma[self.having(results.NO_RESIDUAL_DF)] = np.nan
        return sigma

    @cached_property
    def error_scale(self) -> Floats:
        """What turns a spread from ``kernels.wald`` into a standard error."""
        if not self.robust:
            return self.sigma
        return np.where(self.sigma > 0, self.unit, self.sigma)

    @property
    def untestable(self) -> Ints:
        """A moderated test needs no residual df of its own."""
        flags = results.CONSTANT | results.NON_FINITE
        return self.having(flags | (results.NO_RESIDUAL_DF if self.moderation is None else 0))

    @cached_property
    def flagged(self) -> Ints:
        return (
            np.flatnonzero(self.status)
            if np.count_nonzero(self.status)
            else np.zeros(0, dtype=np.int64)
        )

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
            squares = self.unit * self.unit
        squares[self.exact] = 0.0
        return squares

    @property
    def cost_of_a_row(self) -> float:
        """Roughly the nanoseconds to apply one row of ``kernels.hypothesis`` to a response."""
        p, own_share = len(self.effects), (len(self.factors.kept) - 1) / max(self.count, 1)
        triangles = (self.updates.size > 0) + (self.meat.size > 0)
        return 0.5 + p * (0.1 + p * (0.03 * triangles + 0.3 * own_share))

    def per_factor(self, values: NDArray[Any]) -> NDArray[Any]:
        """Spread a last axis of factors over the responses, or keep one entry if they agree."""
        if not self.factor_of.size or (values == values[..., :1]).all():
            return values[..., :1]
        return values[..., self.factor_of]

    def last_pivot(self) -> Floats:
        """The norm that the last column keeps after the others, where no factor is its own."""
        pivot = self.factors.upper[0, -2, -1, :1]
        if not self.update_of.size:
            return pivot
        block, lane = np.divmod(self.update_of, self.updates.shape[2])
        return pivot * np.where(self.update_of < 0, 1.0, self.updates[block, -1, lane])

    def fits(self, robust: bool = True) -> Fits:
        return Fits(
            self.mean,
            self.effects,
            self.unit,
            self.factors,
            self.factor_of,
            self.updates,
            self.update_of,
            self.meat if robust else no_triangles(),
            self.meat_of if robust else _no_slots(),
            self.lone,
        )

    def take(self, index: Ints) -> "Stats":
        by_response = (
            "mean",
            "effects",
            "unit",
            "status",
            "checksum",
            "factor_of",
            "update_of",
            "refined_of",
            "meat_of",
        )
        arrays = {name: getattr(self, name) for name in by_response}
        taken: dict[str, Any] = {
            name: np.take(array, index, axis=-1) for name, array in arrays.items() if array.size
        }
        if (whole := self.moderation) is not None:
            parts = whole.sigma[index], pick(whole.df, index), pick(whole.prior_sigma, index)
            taken["moderation"] = Moderation(*parts, whole.prior_df)
        if self.deferred is not None:
            columns = self.copy_of[index]
            taken["deferred"] = self.deferred.of(self.deferred.sample.y.T[columns[columns >= 0]])
        return replace(self, **taken, n=pick(self.n, index))


def _joined_slots(parts: Sequence[Stats], name: str, sizes: Sequence[int], default: int) -> Slots:
    """Join maps into arrays that are themselves joined. ``default`` stands for itself."""
    if not any(getattr(part, name).size for part in parts):
        return _no_slots()
    joined = []
    for part, offset in zip(parts, accumulate(sizes, initial=0), strict=False):
        slots = getattr(part, name)
        slots = slots if slots.size else np.full(part.count, default)
        joined.append(np.where(slots == default, default, slots + offset))
    return np.concatenate(joined, dtype=np.int32)


def _joined(arrays: Sequence[Floats]) -> Floats:
    return np.concatenate([array for array in arrays if array.size] or arrays[:1])


def _joined_lone(parts: Sequence[Stats]) -> Floats:
    if not any(part.lone.size for part in parts):
        return no_triangles()
    p = len(parts[0].effects)
    lone = [x.lone if x.lone.size else np.zeros((len(x.factors.kept), p, p)) for x in parts]
    return np.concatenate([lone[0][:1], *(own[1:] for own in lone)])


def concatenate(parts: Sequence[Stats]) -> Stats:
    """Join batches of one model."""
    if len(parts) == 1:
        return parts[0]

    def triangles(name: str) -> list[int]:
        return [getattr(part, name)[:, :1].size for part in parts]

    same_n = all(part.n.size == 1 and part.n[0] == parts[0].n[0] for part in parts)
    own = [Factors(part.factors.upper[1:], part.factors.kept[1:]) for part in parts]
    factors = [Factors(parts[0].factors.upper[:1], parts[0].factors.kept[:1]), *own]
    deferred = [part.deferred for part in parts if part.deferred]
    copies = [part.sample.y.T for part in deferred]
    return Stats(
        parts[0].n
        if same_n
        else np.concatenate([np.broadcast_to(part.n, part.count) for part in parts]),
        np.concatenate([part.mean for part in parts]),
        np.concatenate([part.effects for part in parts], axis=1),
        np.concatenate([part.unit for part in parts]),
        np.concatenate([part.status for part in parts]),
        Factors(*map(np.concatenate, zip(*factors, strict=True))),
        parts[0].estimable,
        np.concatenate([part.checksum for part in parts]),
        factor_of=_joined_slots(parts, "factor_of", [len(part.kept) for part in own], 0),
        update_of=_joined_slots(parts, "update_of", triangles("updates"), -1),
        refined_of=_joined_slots(parts, "refined_of", [len(part.refined) for part in parts], -1),
        meat_of=_joined_slots(parts, "meat_of", triangles("meat"), -1),
        updates=_joined([part.updates for part in parts]),
        refined=_joined([part.refined for part in parts]),
        meat=_joined([part.meat for part in parts]),
        lone=_joined_lone(parts),
        deferred=deferred[0].of(np.concatenate(copies)) if deferred else None,
    )
