"""``Selection``: several models of each response, and the criteria that rank them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanova.design.arguments import require_choice
from fastanova.design.data.gate import Request
from fastanova.design.data.sample import Sample
from fastanova.kernels.fit.results import ALIASED, CONSTANT, NO_RESIDUAL_DF, NON_FINITE, PERFECT_FIT
from fastanova.kernels.screening.candidates import Scores
from fastanova.kernels.simd.arrays import Floats, Ints
from fastanova.model.fitting.routes import fit_sample
from fastanova.model.fitting.rows import Rows
from fastanova.model.fitting.status import warn_of
from fastanova.model.inference import criteria
from fastanova.model.inference.axis import Axis
from fastanova.model.inference.ftests import quiet
from fastanova.report import layouts
from fastanova.report.document import Displayed, Document

if TYPE_CHECKING:
    import pandas as pd

CRITERIA = ("aic", "bic", "adj_r2", "cp", "press")
_MEASURES = ("ss_resid", "r2", "adj_r2", "cp", "aic", "bic", "press")


class Listing(NamedTuple):
    """Slot k of response j holds model ``models[k, j]``, or -1. One column may serve all."""

    models: Ints
    terms: Sequence[str]
    sizes: Ints


class Selection(Displayed):
    """Several models of each response, from `compare_models` or `best_subsets`.

    Examples
    --------
    >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [0.1, 0.6, 1.2, 1.4, 1.5, 1.8]}
    >>> fa.compare_models(["y ~ x", "y ~ log(x)"], data).best(by="press").terms.tolist()
    ['log(x)']
    """

    def __init__(
        self, request: Request, scores: Scores, listing: Listing, sigma: Floats | None
    ) -> None:
        """``sigma`` is the scale of Mallows's Cp, by default the largest model's."""
        sample = request.sample
        self._axis = Axis(sample.count, request.labels, request.single)
        self._scores = Scores._make(values[:, : sample.count] for values in scores)
        self._listing, self._given_sigma = listing, sigma
        alone = _without_predictors(sample)
        stats = fit_sample(alone, "classical")
        self._n = np.broadcast_to(stats.n, sample.count)
        log_weights = Rows(alone, stats, trusted=True).sum_log_weights()
        self._log_weights = np.broadcast_to(log_weights, sample.count)
        listed = self._scores.status * (listing.models >= 0)
        warn_of((np.bitwise_or.reduce(listed, axis=0) | stats.status) & ~np.uint8(ALIASED))

    @cached_property
    def _sigma(self) -> Floats:
        if self._given_sigma is not None:
            return self._given_sigma
        scores = self._scores
        largest = (scores.rank == scores.rank.max(axis=0)) & (scores.rank < self._n)
        norms = np.where(scores.status & (CONSTANT | PERFECT_FIT), 0.0, scores.resid_norm)
        least = np.where(largest, norms, np.inf).min(axis=0)
        with quiet():
            return least / np.sqrt(self._n - scores.rank.max(axis=0))

    def _measure(self, name: str, slots: Any, responses: Any) -> Floats:
        """One measure, for the models that two indexes pick."""

        def picked(values: NDArray[Any]) -> NDArray[Any]:
            return values[slots, responses]

        scores, n = self._scores, self._n[responses]
        resid_norm, rank, status = (
            picked(scores.resid_norm),
            picked(scores.rank),
            picked(scores.status),
        )
        if name in ("aic", "bic"):
            loglik = criteria.loglik(n, resid_norm, status, self._log_weights[responses])
            return criteria.aic(loglik, rank) if name == "aic" else criteria.bic(loglik, rank, n)
        inexact = status & (CONSTANT | PERFECT_FIT | NO_RESIDUAL_DF) == 0
        with quiet():
            if name in ("r2", "adj_r2"):
                r2 = criteria.explained_share(picked(scores.explained), inexact, status)
                df_model = rank - picked(scores.centred)
                return r2 if name == "r2" else criteria.adjusted_r2(r2, df_model, n - rank)
            if name == "cp":
                sigma = self._sigma[responses]
                sigma = np.where((sigma > 0) & (sigma < np.inf), sigma, np.nan)
                return np.square(resid_norm * inexact / sigma) + (2 * rank - n)
            if name == "sigma":
                return resid_norm * inexact / np.sqrt(n - rank)
            if name == "ss_resid":
                return resid_norm * resid_norm * inexact
            root = resid_norm * np.sqrt(np.where(n > rank, picked(scores.press), np.nan))
            return root * root if name == "press" else root

    def _badness(self, by: str) -> Floats:
        require_choice(by, CRITERIA, "by")
        # Adjusted R² falls as sigma rises, which needs no common baseline. Roots do not overflow.
        name = {"adj_r2": "sigma", "press": "root of press"}.get(by, by)
        values = self._measure(name, slice(None), slice(None))
        status = self._scores.status
        if np.count_nonzero(status):
            values[status & (CONSTANT | NON_FINITE) != 0] = np.nan
        return values

    def _columns(self, slots: Ints, responses: Ints) -> dict[str, Any]:
        listing = self._listing
        models = np.broadcast_to(listing.models, self._scores.resid_norm.shape)[slots, responses]
        return {
            "response": self._axis.labels[responses],
            "terms": models,
            "size": listing.sizes[models],
            **{name: self._measure(name, slots, responses) for name in _MEASURES},
        }

    def _frame(self, slots: Ints, responses: Ints) -> "pd.DataFrame":
        import pandas as pd

        columns = self._columns(slots, responses)
        columns["terms"] = pd.array(list(self._listing.terms), dtype=str).take(columns["terms"])
        return pd.DataFrame(columns, copy=False)

    def to_frame(self, by: str | None = None) -> "pd.DataFrame":
        """A row for each response and model; given a criterion, each response's best first.

        Examples
        --------
        >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [0.1, 0.6, 1.2, 1.4, 1.5, 1.8]}
        >>> found = fa.compare_models(["y ~ x", "y ~ log(x)"], data)
        >>> found.to_frame(by="aic")[["terms", "r2"]].round(3)
            terms     r2
        0  log(x)  0.983
        1       x  0.928
        """
        exists = np.broadcast_to(self._listing.models >= 0, self._scores.resid_norm.shape)
        if by is None:
            responses, slots = np.nonzero(exists.T)
            return self._frame(slots, responses)
        order = np.lexsort((self._scores.rank.T, self._badness(by).T))
        responses, places = np.nonzero(np.take_along_axis(exists.T, order, axis=1))
        return self._frame(order[responses, places], responses)

    def _best(self, by: str) -> tuple[Ints, Ints]:
        badness = self._badness(by)
        least = np.fmin.reduce(badness, axis=0)
        slots, responses = np.divmod(np.flatnonzero(badness == least), least.size)
        order = np.lexsort((self._scores.rank[slots, responses], responses))
        firsts = order[np.diff(responses[order], prepend=-1) > 0]
        return slots[firsts], responses[firsts]

    def best(self, by: str = "bic") -> "pd.DataFrame":
        """Each response's best row of `to_frame`, if it has one. The smaller model wins a tie.

        Parameters
        ----------
        by
            ``"aic"``, ``"bic"``, ``"adj_r2"``, ``"cp"`` or ``"press"``.

        Examples
        --------
        >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [0.1, 0.6, 1.2, 1.4, 1.5, 1.8]}
        >>> found = fa.compare_models(["y ~ x", "y ~ log(x)"], data)
        >>> found.best("cp").terms.tolist()
        ['log(x)']
        """
        return self._frame(*self._best(by))

    def _document(self) -> Document:
        count = self._axis.count
        if count == 1:
            listed = np.flatnonzero(self._listing.models[:, 0] >= 0)
            heading = f"{listed.size:,} models of {self._axis.labels[0]}, on {self._n[0]:,} rows"
            columns = self._columns(listed, 0 * listed)
            del columns["response"]
        else:
            heading = f"The best model by BIC, for each of {count:,} responses"
            columns = self._columns(*self._best("bic"))
        columns["terms"] = np.array(self._listing.terms, dtype=object)[columns["terms"]]
        return layouts.frame_table(heading, columns, ["See best() and to_frame()."])


def _without_predictors(sample: Sample) -> Sample:
    return replace(sample, x=np.empty((len(sample.y), 1, 0)), intercept=True)
