"""Warn where a robust test cannot be made, or rejects too often."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from fastanova.design.data.sample import Sample
from fastanova.kernels.inference.hypothesis import Directions
from fastanova.kernels.simd.arrays import Flags, Floats, Ints
from fastanova.model.fitting.absorbing import sandwich_for, without_gaps
from fastanova.model.fitting.factoring import Factored
from fastanova.model.fitting.stats import Stats
from fastanova.model.fitting.status import warn
from fastanova.model.fitting.variances import FromRows
from fastanova.model.inference import directions
from fastanova.model.inference.adjustment import df_for, run_bounds
from fastanova.model.inference.clustered import Question, SharedDesign
from fastanova.model.inference.distributions import critical_f, upper_tail
from fastanova.model.inference.ftests import quiet
from fastanova.model.inference.state import FitState
from fastanova.runtime.messages import Hint, Message

_LEVEL, _MOST_SIZE = 0.05, 0.075
# Leverages of h move a Wald statistic of q df by at most about h √(2q) of its standard deviations.
_HARMLESS_LEVERAGE = 0.09


def lone_row_note(stats: Stats) -> str:
    """Why some robust results are NaN, if any are."""
    if not stats.factorisation.lone.size:
        return ""
    affected = stats.factorisation.per_response(
        np.count_nonzero(stats.factorisation.lone, axis=(1, 2)) > 0
    ) & (stats.df_resid > 0)
    if not (count := np.count_nonzero(np.broadcast_to(affected, stats.count))):
        return ""
    who = "The fit has" if stats.count == 1 else f"{count:,} of {stats.count:,} responses have"
    return (
        f"{who} a row of leverage 1, such as a level's only row. No residual shows that row's "
        "variance, so the robust results that rest on it are NaN (with HC2 and HC3, all are)."
    )


def _typical_design(fit: FitState) -> Sample:
    """That of the response with the median number of rows, ignoring its gaps."""
    sample, n = fit.rows.sample, fit.stats.n
    if sample.layout == "shared":
        return sample
    if sample.unswept:
        return without_gaps(sample.unswept.sample)
    segment, column = divmod(fit.rows.sources[np.argsort(n)[n.size // 2]], sample.y.shape[1])
    rows = slice(*sample.bounds[segment : segment + 2])
    x = sample.x[rows, column if sample.layout == "stacked" else 0, None]
    weights = sample.row_weights if sample.row_weights.size == 1 else sample.row_weights[rows]
    return replace(sample, x=x, row_weights=weights, bounds=np.array([0, len(x)]))


def _holds(q: Ints, df: Floats, df_resid: Ints) -> Flags:
    """Whether tests of q df, whose sandwiches have these effective df, keep near their level."""
    with quiet():
        ratio = q * critical_f(_LEVEL, q, df_resid) / df
    return upper_tail(ratio[None], q[None], df - q + 1)[0] <= _MOST_SIZE


def _least_df(design: Factored, question: Question, shared: Directions) -> tuple[Ints, Floats]:
    """Each test's df, and a bound on its effective df that takes one pass over the rows.

    A row of I - H has the sum of squares 1 - h. So the variation of ``adjustment.effective_df`` is
    at most twice the sum of ‖d‖⁴ / (1 - h), where d is the row's entries in the directions.
    """
    (vectors, left), weights = design.orthonormal, design.factor.weights
    owners = np.arange(question.size) if question.are_estimates else shared.owners
    rows, owners = shared.values[: owners.size][owners >= 0, : design.p], owners[owners >= 0]
    edges = run_bounds(owners) if owners.size else np.zeros(1, dtype=np.int64)
    with quiet():
        rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
        squares = np.add.reduceat(np.square(rows @ vectors[: design.p]) * weights, edges[:-1])
        q, inflation = np.diff(edges), np.where(weights > 0, 1 / np.maximum(left, 0), 0.0)
        return q, df_for(q, 2 * np.square(squares) @ inflation)


def warn_if_liberal(fit: FitState, names: Sequence[str], ask: Callable[[], Question]) -> None:
    """Warn where HC0 to HC3, which take the residual df, have far fewer effective df.

    ``names`` are those of the question's tests or estimates. An empty one is never warned of.
    """
    if not fit.cov.startswith("HC") or fit.source is None or not fit.count or not names:
        return
    sample, question = _typical_design(fit), ask()
    design = Factored(sample.pooled())
    df_resid = np.array(
        [design.n - np.count_nonzero(design.estimable) - np.max(fit.stats.absorbed_df)]
    )
    if df_resid < 1 or design.orthonormal[1].min() > 1 - _HARMLESS_LEVERAGE / design.p**0.5:
        return
    find = directions.of_estimates if question.are_estimates else directions.of_terms
    shared = find(design.saved, question.hypotheses)
    if not sample.absorbed and _holds(*_least_df(design, question, shared), df_resid).all():
        return
    kind = sandwich_for(sample, "robust") if sample.absorbed else FromRows("robust", sample)
    found = SharedDesign(replace(kind, name="robust"), design, question, shared)
    holds = _holds(np.diff(found.asked.bounds), found.df[:, 0], df_resid)
    liberal = [names[k] for k in found.tests[~holds] if names[k]]
    if liberal:
        warn(
            Message(
                f"{fit.cov} tests of {', '.join(liberal[:5])}{', ...' * (len(liberal) > 5)} reject "
                "too often, as a few rows decide their variance. Use ",
                Hint.ROBUST,
                ", which allows for that.",
            )
        )
