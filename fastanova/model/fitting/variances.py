"""What a fit stores of its errors' variances, beyond the residual norm.

``model.inference.covariance`` makes tests from these records.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastanova.design.data.sample import Sample
from fastanova.kernels.fit.shared_design import Basis
from fastanova.kernels.simd.arrays import Floats, Ints
from fastanova.model.fitting.storage import ForSome, pick


class Moderation(NamedTuple):
    """The errors' posterior standard deviation and its df, then the prior's."""

    sigma: Floats
    df: Floats
    prior_sigma: Floats
    prior_df: float

    def take(self, index: Ints) -> "Moderation":
        parts = self.sigma[index], pick(self.df, index), pick(self.prior_sigma, index)
        return Moderation(*parts, self.prior_df)

    @staticmethod
    def join(parts: Sequence["Moderation"], counts: Sequence[int]) -> "Moderation":
        if len({part.prior_df for part in parts}) > 1:
            raise ValueError(
                "fits that were moderated apart have different priors, and cannot join"
            )
        sigma, df, prior_sigma = (
            np.concatenate(
                [np.broadcast_to(x[k], count) for x, count in zip(parts, counts, strict=True)]
            )
            for k in range(3)
        )
        return Moderation(sigma, df, prior_sigma, parts[0].prior_df)


@dataclass(frozen=True)
class Deferred:
    """A copy of some responses, in ``sample.y``, from which to compute robust covariances later.

    ``refits`` caches the columns of the copy that had to be fitted again, with their stats.
    """

    sample: Sample
    basis: Basis
    cov: str
    refits: list[tuple[Ints, Any]] = field(default_factory=list)

    def of(self, responses: Floats) -> "Deferred | None":
        """Return the same record for other (m, rows) responses, or None if m is 0."""
        sample = replace(self.sample, y=responses.T)
        return Deferred(sample, self.basis, self.cov) if len(responses) else None


@dataclass(frozen=True)
class Meat:
    """The effects' robust covariances, as lower-triangular ``roots`` divided by the residual norm.

    A response without a root is ``deferred``: only the directions that a test needs are computed.
    """

    roots: ForSome
    deferred: Deferred | None = None

    @cached_property
    def copy_of(self) -> Ints:
        """Each response's column in the deferred copy, or -1."""
        copied = self.roots.slots < 0
        return np.where(copied, np.cumsum(copied, dtype=np.int64) - 1, -1)

    def take(self, index: Ints) -> "Meat":
        if self.deferred is None:
            return Meat(self.roots.take(index))
        columns = self.copy_of[index]
        copy = self.deferred.sample.y.T[columns[columns >= 0]]
        return Meat(self.roots.take(index), self.deferred.of(copy))

    @staticmethod
    def join(parts: Sequence["Meat"], counts: Sequence[int]) -> "Meat":
        roots = ForSome.join([part.roots for part in parts], counts)
        if not (deferred := [part.deferred for part in parts if part.deferred]):
            return Meat(roots)
        return Meat(roots, deferred[0].of(np.concatenate([x.sample.y.T for x in deferred])))


# The power of one minus a cluster's leverage that divides its residuals.
POWERS = {"robust": 0.5, "CR0": 0.0, "CR1": 0.0, "CR2": 0.5, "CR3": 1.0}


@dataclass(frozen=True)
class FromRows:
    """A sandwich of which nothing is stored: each test goes back to the ``sample``'s rows.

    Response j is its problem ``chosen[j]``, or j. ``name`` is one of `POWERS`, or with absorbed
    factors HC0 to HC3. The absorbed factors whose leverages count are the ``dummies``, which are
    formed, and the ``large`` one, which is not. A fallback stands in for "robust" where several are
    large.
    """

    name: str
    sample: Sample
    chosen: Ints | None = None
    dummies: tuple[str, ...] = ()
    is_fallback: bool = False
    large: str = ""

    @property
    def power(self) -> float:
        return POWERS[self.name.replace("HC", "CR")]

    @property
    def small_sample(self) -> bool:
        """Whether each test has its effective df, in place of the clusters less one."""
        return self.name == "robust"

    def take(self, index: Ints) -> "FromRows":
        return replace(self, chosen=index if self.chosen is None else self.chosen[index])

    @staticmethod
    def join(parts: Sequence["FromRows"], counts: Sequence[int]) -> "FromRows":
        if any(part.sample is not parts[0].sample for part in parts):
            raise ValueError(f"fits with cov={parts[0].name!r} need their rows, and cannot join")
        chosen = [np.arange(x.sample.count) if x.chosen is None else x.chosen for x in parts]
        return replace(parts[0], chosen=np.concatenate(chosen))

    def __reduce__(self) -> tuple[Any, ...]:
        return FromRows, (
            self.name,
            *self.sample.portable(self.chosen),
            self.dummies,
            self.is_fallback,
            self.large,
        )
