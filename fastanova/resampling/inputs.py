"""Check the fit and the row labels given to the bootstrap or the permutation test."""

from typing import Any

import numpy as np

from fastanova.design.arguments import as_count
from fastanova.design.data.columns import as_categories, as_column
from fastanova.design.data.labels import labels_of, require_labels
from fastanova.design.data.sample import Sample
from fastanova.design.data.typos import refuse_twin_levels
from fastanova.kernels.simd.arrays import Ints, Slots
from fastanova.model.fitting.subsamples import Part
from fastanova.model.inference.state import FitState
from fastanova.model.results.fit import state_of

_MOST_RESAMPLES = 1e9
RESERVED_A_ROW = 600  # bytes per row and thread; very long fits use fewer threads, not more memory


def read_fit(fit: Any, function: str) -> FitState:
    state = state_of(fit, function).ordinary(function)
    if state.stats.moderation is not None:
        raise ValueError(f"{function} takes a fit that is not moderated")
    return state


def read_resamples(n_resamples: Any) -> int:
    count = as_count(n_resamples, "n_resamples")
    if count > _MOST_RESAMPLES:
        raise ValueError(f"n_resamples may be at most {_MOST_RESAMPLES:.0e}, not {count:,}")
    return count


def in_input_order(sample: Sample, codes: Slots) -> Slots:
    placed = np.full(sample.input_rows, -1, dtype=np.int32)
    placed[slice(None) if sample.order is None else sample.order] = codes
    return placed


def read_labels(fit: FitState, labels: Any, what: str) -> Slots | None:
    """A code for each row of the input, from a column of labels or the name of a factor."""
    if labels is None:
        return None
    sample = fit.rows.sample
    if isinstance(labels, str):
        codes = sample.codes.get(labels, sample.codes.get(f"factor({labels})"))
        if sample.clusters and labels == sample.clusters.name:
            codes = sample.clusters.codes
        if codes is None:
            raise ValueError(
                f"{what}={labels!r} names no factor of the model; pass the column itself, "
                f"as in {what}=data[{labels!r}]"
            )
        return in_input_order(sample, codes)
    factor = as_categories(as_column(labels, what))
    refuse_twin_levels(what, factor, (codes := factor.codes) >= 0)
    if codes.size != sample.input_rows:
        raise ValueError(
            f"{what} has {codes.size} labels, but the data has {sample.input_rows} rows"
        )
    require_labels(labels_of(labels), what, sample.index, "data")
    return codes


def codes_in(part: Part, labels: Slots | None, what: str) -> Ints:
    if labels is None:
        return np.zeros(part.rows.size, dtype=np.int64)
    codes = labels[part.input_rows].astype(np.int64)
    if (lacking := part.input_rows[codes < 0]).size:
        raise ValueError(
            f"{what} is missing in {lacking.size} row(s) that the fit uses, first at position "
            f"{lacking.min()}. Label them, or fit without them."
        )
    return codes
