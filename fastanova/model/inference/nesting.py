"""Whether fits are of the same data, and whether one model lies within another."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastanova.design.data.sample import Sample
from fastanova.model.fitting.equal_rows import row_codes
from fastanova.model.fitting.factoring import Factored
from fastanova.model.fitting.routes import fit_sample
from fastanova.model.inference.state import FitState
from fastanova.runtime.tiles import tile_size


def require_same_data(first: FitState, second: FitState) -> None:
    a, b = first.rows, second.rows
    if first.count != second.count or a.sample.layout != b.sample.layout:
        raise ValueError("the fits must have the same responses, and be made in the same way")
    different_rows = ValueError(
        "the fits use different rows or weights, so their sums of squares cannot be compared. "
        "Drop the rows with a missing value in any variable first."
    )
    if a.sample.input_rows != b.sample.input_rows or (a.stats.n != b.stats.n).any():
        raise different_rows
    if a.sample.order is not None and not np.array_equal(a.input_rows(), b.input_rows()):
        raise different_rows
    if (
        a.sample.layout == "shared"
        and a.sample.cell_weights is None
        and b.sample.cell_weights is None
    ):
        if (a.sample.row_weights != b.sample.row_weights).any():
            raise different_rows
        if np.array_equal(a.stats.checksum, b.stats.checksum):
            return
    size = tile_size(a.sample.most_rows)
    for start in range(0, first.count, size):
        index = np.arange(start, min(start + size, first.count))
        left, right = (rows.take(index) for rows in (a, b))
        weights = left.weights()
        if not np.array_equal(weights, right.weights()):
            raise different_rows
        if not np.array_equal(left.values()[weights > 0], right.values()[weights > 0]):
            raise ValueError("the fits must have the same responses, but their values differ")


def _has_the_columns(small: FitState, large: FitState) -> bool:
    """Whether each of the small design's columns is in the large one, under the same name."""
    inner, outer = small.rows.sample, large.rows.sample
    places = {name: k for k, name in enumerate(large.design.coef_names[outer.intercept :])}
    return inner.intercept <= outer.intercept and all(
        name in places and np.array_equal(x, outer.x[:, 0, places[name]], equal_nan=True)
        for name, x in zip(small.design.coef_names[inner.intercept :], inner.x[:, 0].T, strict=True)
    )


def _has_the_random_effects(small: FitState, large: FitState) -> bool:
    """Whether each of the small model's covariance matrices is a part of one of the large one's."""
    inner, outer = small.rows.sample, large.rows.sample
    if inner.kinship is not None and not np.array_equal(inner.kinship, outer.kinship):  # type: ignore[arg-type]
        return False

    def columns(fit: FitState) -> list[tuple[Any, set[bytes]]]:
        terms, blocks = fit.rows.sample.random, fit.stats.mixed.blocks if fit.stats.mixed else ()
        return [
            (
                row_codes(terms[x.term].codes[:, None]),
                {own.tobytes() for own in terms[x.term].columns[x.columns]},
            )
            for x in blocks
            if x.term < len(terms)
        ]

    def alike(a: Any, b: Any) -> bool:
        return bool(row_codes(np.column_stack([a, b])).max() == a.max() == b.max())

    return all(
        any(own <= more and alike(a, b) for b, more in columns(large)) for a, own in columns(small)
    )


def is_nested(small: FitState, large: FitState) -> bool:
    """Whether the small design's columns add no rank to the large one's, nor any random effect."""

    def rank(sample: Sample, x: Any, intercept: bool) -> Any:
        joint = replace(sample, x=x, intercept=intercept)
        if sample.layout == "stacked":
            return fit_sample(joint, "classical").rank
        return Factored(joint.pooled()).estimable.sum()

    inner, outer = small.rows.sample, large.rows.sample
    if not _has_the_random_effects(small, large):
        return False
    if outer.layout != "stacked" and _has_the_columns(small, large):
        return True
    x = [outer.x, inner.x]
    if outer.layout == "stacked":
        x = [rows.sample.x[:, rows.sources] for rows in (large.rows, small.rows)]
        outer = replace(outer, y=outer.y[:, large.rows.sources], cell_weights=None)
    both = rank(outer, np.concatenate(x, axis=2), inner.intercept or outer.intercept)
    return bool((both <= rank(outer, x[0], outer.intercept)).all())
