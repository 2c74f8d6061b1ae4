"""Fit chosen models to responses, in float64 where that is enough."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fastanova.design.data.sample import Sample
from fastanova.kernels.fit.results import NEEDS_PRECISION, NON_FINITE
from fastanova.kernels.screening import candidates
from fastanova.kernels.screening.candidates import Models, Scores
from fastanova.kernels.simd.arrays import Flags, Floats, Ints, padded, scratch
from fastanova.kernels.simd.lanes import LANES
from fastanova.kernels.simd.products import EXACT_WIDE, TALL
from fastanova.kernels.simd.views import view_of
from fastanova.model.fitting.factoring import Factored
from fastanova.runtime.memory import output, require_memory
from fastanova.runtime.tiles import by_cost, map_tiles

_PANEL_CELLS = 1 << 20
_MOST_UNION_COLUMNS, _MOST_CONDITION = 200, 1e3
_BYTES_A_SCORE = 150  # with its row of the frame


def models_of(blocks: Sequence[Floats], rows: int, members: Flags, intercepts: Flags) -> Models:
    """``blocks`` has each term's (columns, rows)."""
    bounds = np.cumsum([0, *map(len, blocks)])
    columns = np.zeros((bounds[-1], padded(rows, LANES)))
    for block, start in zip(blocks, bounds, strict=False):
        columns[start : start + len(block), :rows] = block
    return Models(columns, bounds, members, intercepts)


def require_room(slots: int, responses: int, bytes_each: int = 0) -> None:
    require_memory(
        slots * responses * (_BYTES_A_SCORE + bytes_each),
        f"{slots:,} models of each of {responses:,} responses",
        "Ask for fewer models, or take the responses in several batches.",
    )


def new_scores(slots: int, responses: int) -> Scores:
    kinds = [np.float64] * 3 + [np.int32, np.bool_, np.uint8]
    return Scores(*(output(slots, padded(responses, EXACT_WIDE), dtype=kind) for kind in kinds))


def blank(scores: Scores) -> Scores:
    scores.resid_norm[:] = scores.explained[:] = scores.press[:] = np.nan
    scores.rank[:], scores.centred[:], scores.status[:] = 0, True, NON_FINITE
    return scores


def _widths(models: Models) -> Ints:
    return np.einsum("kt,t->k", models.members, np.diff(models.bounds)) + models.intercepts


def score_each(
    sample: Sample, models: Models, chosen: Ints, slots: Ints, responses: Ints, scores: Scores
) -> None:
    """Fit model ``chosen[k]`` to ``responses[k]``, and put its scores in ``slots[k]``."""
    data, rows, widths = sample.problems(), len(sample.y), _widths(models)
    chosen, slots, responses = map(np.ascontiguousarray, (chosen, slots, responses))
    map_tiles(
        lambda start, stop, work: candidates.score_precisely(
            data, models, chosen[start:stop], slots[start:stop], responses[start:stop], work, scores
        ),
        by_cost(chosen.size, 1000 + 0.2 * rows * (2 + widths.mean()) ** 2),
        lambda: candidates.new_work(rows, int(widths.max())),
    )


def _union(sample: Sample, models: Models, weights: Floats) -> Floats:
    """A weighted orthonormal basis of all the models, or none if that is unsafe or no shorter."""
    rows, none = len(sample.y), np.zeros((0, 0))
    if not 0 < 4 * len(models.columns) < min(rows, 4 * _MOST_UNION_COLUMNS):
        return none
    pooled = replace(sample, x=models.columns.T[:rows, None], intercept=True)
    design = Factored(pooled.pooled())
    factor, kept = design.factor, np.flatnonzero(design.estimable)
    if kept.size < pooled.width:  # what aliasing discards of a column may matter without the others
        scaled = factor.upper[kept[:, None], kept, 0] / factor.norms[kept, None]
        if np.linalg.cond(scaled) > _MOST_CONDITION:
            return none
    vectors = design.orthonormal[0]
    union = scratch(padded(kept.size, TALL), vectors.shape[1])
    union[: kept.size, :rows] = vectors[kept, :rows] * np.sqrt(weights)
    return union


def score_all(sample: Sample, models: Models) -> Scores:
    """Fit every model to every response."""
    (rows, count), data, widths = sample.y.shape, sample.problems(), _widths(models)
    scores, weights = new_scores(widths.size, count), np.full(rows, sample.row_weights)
    size = max(1, _PANEL_CELLS // (rows * EXACT_WIDE)) * EXACT_WIDE

    def score_block(first: int, union: Floats) -> None:
        y = sample.y[:, first : first + size]
        shifts = np.zeros(padded(y.shape[1], EXACT_WIDE))
        coordinates = panels = scratch(shifts.size // EXACT_WIDE, padded(rows, LANES), EXACT_WIDE)
        vectors, starts = panels.reshape(len(panels), -1, LANES), np.empty(LANES, dtype=np.int64)
        candidates.fill_panels(view_of(y), y.shape[1], weights, starts, vectors, shifts)
        if union.size:
            coordinates = scratch(len(panels), len(union), EXACT_WIDE)
            basis = union.reshape(-1, TALL, union.shape[1]).transpose(0, 2, 1).copy()
            candidates.project_panels(panels, basis, coordinates)
        map_tiles(
            lambda start, stop, work: candidates.score_panels(
                data, models, start, stop, panels, union, coordinates, shifts, first, work, scores
            ),
            by_cost(
                widths.size, (4 + widths.mean()) * (0.01 * panels.size + 0.1 * rows * widths.mean())
            ),
            lambda: candidates.new_work(rows, int(widths.max())),
        )

    if count * 8 < EXACT_WIDE:
        scores.status.fill(NEEDS_PRECISION)
    else:
        union = _union(sample, models, weights)
        for first in range(0, count, size):
            score_block(first, union)
    slots, responses = np.divmod(np.flatnonzero(scores.status[:, :count] == NEEDS_PRECISION), count)
    score_each(sample, models, slots, slots, responses, scores)
    return scores
