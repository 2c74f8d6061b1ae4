"""Choose rearrangements of the rows that preserve the null model but move the tested term.

The choices follow Winkler et al. (2014, NeuroImage 92:381): shuffle rows within blocks, shuffle
whole blocks, or flip signs.
"""

import enum
import math
from typing import Any

import numpy as np

from fastanova.kernels.fit.results import CLASSICAL
from fastanova.kernels.resampling.arrangements import Arrangements
from fastanova.kernels.resampling.permutations import TestedColumns
from fastanova.kernels.simd.arrays import Flags, Floats, Ints
from fastanova.model.fitting.equal_rows import row_codes
from fastanova.model.fitting.subsamples import Part
from fastanova.model.inference.adjustment import run_bounds

_NONE = np.zeros(0, dtype=np.int64)
_SAME_WITHIN = 1e-9
# Blocks up to this size flip as one, because fitting their mean ties their residuals together:
# in a block of two they are exactly opposite.
_MOST_FLIPPED_TOGETHER = 3
REMEDY = "Average each block, and test the averages."


class Exchange(enum.Enum):
    ROWS = "permutations"
    BLOCKS = "permutations of whole blocks"
    ROW_SIGNS = "sign flips"
    BLOCK_SIGNS = "sign flips of whole blocks"
    CLUSTER_SIGNS = "sign flips of whole clusters"

    @property
    def flips(self) -> bool:
        return self in (Exchange.ROW_SIGNS, Exchange.BLOCK_SIGNS)


def _has_a_mean_for_each(part: Part, columns: int, blocks: Ints) -> bool:
    """Whether the first ``columns`` span the indicator of every block."""
    if part.intercept and columns and blocks.min() == blocks.max():
        return True
    basis = part.design.orthonormal[0][:columns, : blocks.size]
    spanned = sum(np.square(np.bincount(blocks, part.weights * vector)) for vector in basis)
    return bool(np.all(spanned >= np.bincount(blocks, part.weights) * (1 - _SAME_WITHIN)))


def _tested_columns(part: Part, question: TestedColumns) -> Floats:
    return part.x[:, question.first - part.intercept : question.last - part.intercept]


def _rank_within(part: Part, question: TestedColumns, blocks: Ints) -> int:
    """Return the rank of the term's within-block variation: the lesser of raw and adjusted.

    For example, age varies within subjects, but not once it is adjusted for the time of the visit.
    """
    _, firsts, places = np.unique(blocks, return_index=True, return_inverse=True)
    adjusted = part.design.orthonormal[0][question.first : question.last, : blocks.size].T
    ranks = []
    for columns in (_tested_columns(part, question), adjusted):
        spans = np.ptp(columns, axis=0)
        changes = (columns - columns[firsts[places]]) / np.where(spans > 0, spans, 1.0)
        ranks.append(int(np.linalg.matrix_rank(changes, tol=_SAME_WITHIN * blocks.size**0.5)))
    return min(ranks)


def choose(
    part: Part, question: TestedColumns, blocks: Ints | None, df: int, term: str
) -> Exchange:
    """Choose how to rearrange the rows.

    ``part`` must have its columns in the order: adjusted for, tested, ignored.
    """
    everyone = np.zeros(part.rows.size, dtype=np.int64)
    # Shuffling needs rows of one variance and one weight, and it cannot move the mean.
    alike = question.cov == CLASSICAL and part.equally_weighted
    if not alike or not _has_a_mean_for_each(part, question.first, everyone):
        independent = blocks is None or _has_a_mean_for_each(part, question.first, blocks)
        return Exchange.ROW_SIGNS if independent else Exchange.BLOCK_SIGNS
    if blocks is None or (within := _rank_within(part, question, blocks)) >= df:
        return Exchange.ROWS
    if within:
        raise ValueError(
            f"{term!r} varies partly within blocks and partly only between them, so no one kind of "
            "shuffle tests it all. Test the two parts as separate terms."
        )
    sizes = np.unique(blocks, return_counts=True)[1]
    if sizes.min() < sizes.max():
        raise ValueError(
            f"{term!r} is constant within blocks, so whole blocks must change places, but they "
            f"have from {sizes.min()} to {sizes.max()} rows. {REMEDY}"
        )
    return Exchange.BLOCKS


def _gap_patterns(part: Part) -> Flags:
    """Mark the observed rows of each response that has its own basis, as (rows, responses)."""
    return ~np.isnan(part.cells(part.y, part.own))


def spoilt_by_gaps(part: Part, question: TestedColumns, blocks: Ints, how: Exchange) -> Flags:
    """Mark the responses whose missing values leave no valid shuffle.

    If whole blocks change places, these lack part of a block. Otherwise the term no longer varies
    within any block on their rows.
    """
    spoilt, order = np.zeros(part.positions.size, dtype=np.bool_), np.argsort(blocks)
    if not part.own.any():
        return spoilt
    present, starts = _gap_patterns(part)[order], run_bounds(blocks[order])[:-1]
    if how is Exchange.BLOCKS:
        values: Any = present
    else:
        values = np.where(present, row_codes(_tested_columns(part, question))[order, None], np.nan)
    varies = (np.fmax.reduceat(values, starts) > np.fmin.reduceat(values, starts)).any(axis=0)
    spoilt[part.own] = varies == (how is Exchange.BLOCKS)
    return spoilt


def by_gaps(part: Part) -> list[Part]:
    """Split a part into groups of responses that have the same observed rows."""
    if part.cell_weights is not None or not part.own.any():
        return [part]
    patterns, groups = np.unique(_gap_patterns(part), axis=1, return_inverse=True)
    pieces = [part.with_responses(~part.own)] + [
        part.with_responses(np.flatnonzero(part.own)[groups.ravel() == k]).with_rows(rows)
        for k, rows in enumerate(patterns.T)
    ]
    return [piece for piece in pieces if piece.positions.size]


def _in_order(part: Part, blocks: Ints, how: Exchange) -> tuple[Part, Ints, int]:
    """Sort a part by block. Also return each moving unit's block, and the rows in a unit."""
    if how is Exchange.ROW_SIGNS:
        small = np.bincount(blocks)[blocks] <= _MOST_FLIPPED_TOGETHER
        blocks = np.where(small, blocks, blocks.max() + 1 + np.arange(blocks.size))
    if how is not Exchange.BLOCKS:
        order = np.argsort(blocks, kind="stable")
        return part.with_rows(order), blocks[order], 1
    order, count = np.lexsort((*part.x.T[::-1], blocks)), np.unique(blocks).size  # align equal rows
    return part.with_rows(order), np.zeros(count, dtype=np.int64), blocks.size // count


def drawn(part: Part, blocks: Ints, how: Exchange) -> tuple[Part, Arrangements]:
    part, blocks, run = _in_order(part, blocks, how)
    return part, Arrangements(how.flips, run_bounds(blocks), 0, _NONE, _NONE, run)


def _totals(blocks: Ints, classes: Ints, most: int) -> Ints | None:
    """Count each block's distinct arrangements; None if their product exceeds ``most``."""
    totals, product = np.ones(blocks.size - 1, dtype=np.int64), 1
    owners = np.searchsorted(blocks, classes[:-1], side="right") - 1
    for k in np.flatnonzero(classes[:-1] > blocks[owners]):
        rows, size = int(classes[k + 1] - blocks[owners[k]]), int(classes[k + 1] - classes[k])
        ways = math.comb(rows, min(size, rows - size, 64))
        if (product := product * ways) > most:
            return None
        totals[owners[k]] *= ways
    return totals


def enumerated(
    part: Part, blocks: Ints, how: Exchange, most: int, with_gaps: bool = True
) -> tuple[Part, Arrangements] | None:
    """Plan every distinct arrangement, or return None if there are more than ``most``.

    With ``with_gaps``, two rows count as equal only if each response has both or neither.
    """
    if how.flips:
        part, plan = drawn(part, blocks, how)
        total = 2 ** min(plan.bounds.size - 1, 64)
        return (part, plan._replace(total=total)) if total <= most else None
    part, blocks, run = _in_order(part, blocks, how)
    codes = row_codes(part.x)
    for step in range(2 if with_gaps and part.own.any() else 1):
        if step:
            codes = row_codes(np.column_stack([codes, row_codes(_gap_patterns(part))]))
        classes = row_codes(codes.reshape(-1, run))
        order = np.lexsort((classes, blocks))
        bounds, edges = run_bounds(blocks[order]), run_bounds(blocks[order], classes[order])
        if (totals := _totals(bounds, edges, most)) is None:
            return None
    assert totals is not None
    rows = (order[:, None] * run + np.arange(run)).ravel()
    return part.with_rows(rows), Arrangements(False, bounds, int(totals.prod()), edges, totals, run)
