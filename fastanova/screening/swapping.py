"""Scan a few responses by fitting the predictors on them, since a partial F is symmetric."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanova.kernels.linalg.tolerances import LOSS_LIMIT
from fastanova.kernels.simd.arrays import Flags, Floats, Ints, Slots
from fastanova.model.fitting.factoring import Factored
from fastanova.model.fitting.routes import fit_sample
from fastanova.model.fitting.stats import Stats
from fastanova.model.fitting.storage import pick
from fastanova.model.inference.ftests import quiet
from fastanova.screening.covariates import Covariates
from fastanova.screening.hits import Hits, as_hits, joined

_MOST_TOGETHER, _MOST_APART, _ROWS_A_RESPONSE = 64, 6, 16
_GLANCE = 16  # predictors, which show whether gaps are usual


class _Partial(NamedTuple):
    """Each predictor's effect along one response, and its residual norm after that response and
    the covariates. ``pivot`` is the response's norm after the covariates."""

    response: int
    effect: Floats
    resid_norm: Floats
    pivot: Floats
    n: Slots
    df_resid: Ints


@dataclass(frozen=True)
class Swap:
    """The ``responses`` of ``y`` that have tests. ``together``, one fit can take them all."""

    covariates: Covariates
    y: NDArray[Any]
    responses: Ints
    together: bool

    def _fit(self, x: NDArray[Any], responses: Any) -> Stats:
        return fit_sample(self.covariates.sample(x, self.y[:, None, responses]), "classical")

    def _apart(self, x: NDArray[Any], settled: Flags) -> Iterator[_Partial]:
        for j in self.responses:
            stats = self._fit(x, [j])
            settled[stats.refined.holders] = False
            yield _Partial(
                j,
                stats.effects[-1],
                stats.resid_norm,
                stats.factorisation.last_pivot(),
                stats.n,
                stats.df_resid,
            )

    def _together(self, x: NDArray[Any], settled: Flags) -> Iterator[_Partial]:
        """A response is a combination of the last vectors of the joint basis."""
        stats, count = self._fit(x, self.responses), self.responses.size
        settled[stats.refined.holders] = False
        settled[stats.factorisation.updates.holders] = False
        n, columns = np.array([self.covariates.n]), stats.factorisation.shared_columns(count)
        effects = stats.effects[-count:] / stats.resid_norm
        total = 1 + np.einsum("aj,aj->j", effects, effects)
        for j, column in zip(self.responses, columns[:, -count:], strict=True):
            pivot = np.hypot.reduce(column, keepdims=True, initial=0)
            along = np.einsum("a,aj->j", column / pivot, effects)
            left = total - along * along
            settled &= left * LOSS_LIMIT > total
            resid_norm = stats.resid_norm * np.sqrt(left)
            yield _Partial(
                j, along * stats.resid_norm, resid_norm, pivot, n, n - self.covariates.p - 1
            )

    def run(self, x: NDArray[Any], positions: Ints, floors: Floats, top: int) -> tuple[Hits, Ints]:
        """The hits of the predictors that the one-pass fit settles, and the others' places."""
        together = self.together and not np.isnan(x[:, :_GLANCE]).any()
        if not together and self.responses.size > _MOST_APART:
            return joined([]), np.arange(positions.size)
        settled, parts = np.ones(positions.size, dtype=np.bool_), []
        with quiet():
            partials = list((self._together if together else self._apart)(x, settled))
            for found in partials:
                ratio, floor = np.square(found.effect / found.resid_norm), floors[found.response]
                if found.n.size == 1 and 0 < top < np.count_nonzero(settled):
                    floor = max(floor, np.partition(ratio[settled], -top)[-top])
                kept = np.flatnonzero(settled & (ratio >= floor))
                index = slice(None) if kept.size == ratio.size else kept
                effect, resid_norm, ratio = (
                    found.effect[index],
                    found.resid_norm[index],
                    ratio[index],
                )
                pivot, n, df_resid = (pick(values, index) for values in found[-3:])
                scale = pivot / (resid_norm * (1 + ratio))
                counts = positions[index], found.response, n, 1, df_resid
                estimate, error = scale * (effect / resid_norm), scale / np.sqrt(df_resid)
                parts.append(as_hits(*counts, ratio, estimate, error))
        return joined(parts), np.flatnonzero(~settled)


def plan(covariates: Covariates, y: NDArray[Any], left_out: Flags, gaps: bool) -> Swap | None:
    """None where products would be quicker."""
    responses, together = np.flatnonzero(~left_out), False
    spare_rows = covariates.n - 2 * covariates.p
    if 1 < responses.size <= min(_MOST_TOGETHER, spare_rows // _ROWS_A_RESPONSE) and not gaps:
        sample = covariates.sample(y, y[:, None, responses])
        joint = Factored(sample.pooled())
        together = joint.suits_float64() and bool(joint.estimable[-responses.size :].all())
    return (
        Swap(covariates, y, responses, together)
        if together or responses.size <= _MOST_APART
        else None
    )
