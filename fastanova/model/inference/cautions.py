"""Warn where a robust test cannot be made, or rejects too often."""

import math
from collections.abc import Sequence

import numpy as np

from fastanova.design.formula.terms import Term
from fastanova.model.fitting.rows import Rows
from fastanova.model.fitting.stats import Stats
from fastanova.model.fitting.status import warn
from fastanova.runtime.messages import Hint, Message

_ENOUGH_ROWS = 25  # HC3 then rejects about 6% at a nominal 5%, for ten groups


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


def _smallest_group(term: Term, stats: Stats, rows: Rows) -> float:
    """The rows that a typical response has in the term's smallest occupied cell."""
    typical = float(np.median(stats.n))
    if not term.factors:
        return typical / (term.width + 1)
    codes = np.array([rows.sample.codes[factor.name] for factor in term.factors])
    used = np.broadcast_to(rows.sample.row_weights[: codes.shape[1]] > 0, codes.shape[1])
    counts = np.bincount(
        np.ravel_multi_index(tuple(codes[:, used]), [len(f.labels) for f in term.factors])
    )
    return float(counts[counts > 0].min() * typical / counts.sum())


def warn_if_liberal(
    stats: Stats, rows: Rows | None, terms: Sequence[Term], together: bool = False
) -> None:
    """``together`` says that the terms make one test."""
    if stats.meat is None or rows is None or not stats.count:
        return
    df = sum(term.width for term in terms)
    sizes = {
        term.name: _smallest_group(term, stats, rows)
        for term in terms
        if (df if together else term.width) > 1
    }
    if together and sizes:
        sizes = {"the whole model": min(*sizes.values(), float(np.median(stats.n)) / (df + 1))}
    small = [name for name, size in sizes.items() if size < _ENOUGH_ROWS]
    if small:
        fewest = math.ceil(min(sizes.values()))
        warn(
            Message(
                "robust F tests of several df reject too often in small groups or samples, as for "
                f"{', '.join(small)} (about {fewest} rows a group or column). ",
                Hint.WELCH,
            )
        )
