"""Fit chosen models to responses, in float64 where that is enough."""

from collections.abc import Sequence

import numpy as np

from ..design.sample import Sample
from ..kernels import candidates
from ..kernels.candidates import Models, Scores
from ..kernels.jit import Flags, Floats, Ints, padded, scratch
from ..kernels.lanes import LANES
from ..kernels.products import EXACT_WIDE, TALL
from ..kernels.results import NEEDS_PRECISION, NON_FINITE
from ..model.ftests import quiet
from ..runtime.memory import output, require_memory
from ..runtime.tiles import map_tiles, tile_size

_PANEL_CELLS = 1 << 20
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
    for values, nothing in zip(scores, (np.nan, np.nan, np.nan, 0, True, NON_FINITE), strict=True):
        values.fill(nothing)
    return scores


def _widths(models: Models) -> Ints:
    return np.einsum("kt,t->k", models.members, np.diff(models.bounds)) + models.intercepts


def score_each(
    sample: Sample, models: Models, chosen: Ints, slots: Ints, responses: Ints, scores: Scores
) -> None:
    """Fit model ``chosen[k]`` to ``responses[k]``, and put its scores in ``slots[k]``."""
    data, rows, widths = sample.problems(), len(sample.y), _widths(models)
    lists = [np.ascontiguousarray(values) for values in (chosen, slots, responses)]
    map_tiles(
        lambda start, stop, work: candidates.score_precisely(
            data, models, *(values[start:stop] for values in lists), work, scores
        ),
        chosen.size,
        tile_size(1000 + 0.2 * rows * (2 + widths.mean()) ** 2),
        lambda: candidates.new_work(rows, int(widths.max())),
    )


def _panels(y: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Weighted, centred responses in panels, and roughly their means."""
    rows, count = y.shape
    values = np.zeros((padded(rows, TALL), padded(count, EXACT_WIDE)))
    inner, shifts = values[:rows, :count], np.zeros(values.shape[1])
    shifts[:count] = y[weights.argmax()]
    with quiet():
        np.subtract(y, shifts[:count], out=inner, where=weights[:, None] > 0)
        inner -= np.einsum("i,ij->j", weights / weights.sum(), inner)
        inner *= np.sqrt(weights)[:, None]
    panels = scratch(values.shape[1] // EXACT_WIDE, len(values), EXACT_WIDE)
    panels[:] = values.reshape(len(values), -1, EXACT_WIDE).transpose(1, 0, 2)
    return panels, shifts


def score_all(sample: Sample, models: Models) -> Scores:
    """Fit every model to every response."""
    (rows, count), data, widths = sample.y.shape, sample.problems(), _widths(models)
    scores, weights = new_scores(widths.size, count), np.broadcast_to(sample.row_weights, rows)
    size = max(1, _PANEL_CELLS // (rows * EXACT_WIDE)) * EXACT_WIDE

    def score_block(first: int) -> None:
        panels, shifts = _panels(sample.y[:, first : first + size], weights)
        map_tiles(
            lambda start, stop, work: candidates.score_panels(
                data, models, start, stop, panels, shifts, first, work, scores
            ),
            widths.size,
            tile_size((4 + widths.mean()) * (0.03 * panels.size + 0.2 * rows * widths.mean())),
            lambda: candidates.new_work(rows, int(widths.max())),
        )

    if count * 8 < EXACT_WIDE:
        scores.status.fill(NEEDS_PRECISION)
    else:
        for first in range(0, count, size):
            score_block(first)
    slots, responses = np.nonzero(scores.status[:, :count] == NEEDS_PRECISION)
    score_each(sample, models, slots, slots, responses, scores)
    return scores
