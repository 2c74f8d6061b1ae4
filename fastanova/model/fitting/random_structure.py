"""Check a sample's random effects, and put them in a form that does not depend on units.

Each term's columns are made orthonormal, which changes no model: its covariance is unrestricted.
"""

import copy
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from fastanova.design.data.random_terms import KINSHIP, RandomEffects
from fastanova.design.data.sample import Sample
from fastanova.kernels.linalg.tolerances import ALIASED_BELOW, EPSILON
from fastanova.kernels.mixed.search import Parameters
from fastanova.kernels.simd.arrays import Floats, Ints

MOST_COLUMNS_A_GROUP, MOST_CROSSED = 8, 5000
_NEGATIVE_SHARE = 1e-4  # of the largest eigenvalue, as rounding a kinship in a file may leave
# The likelihood may have two peaks with fewer levels or residual df than this for each variance, or
# with many more if the largest level has several times the rows of a small one.
_AMPLE, _AMPLE_IF_UNEVEN, _UNEVEN = 8, 100, 5
_OTHER_STARTS, _MOST_VARIED = (0.15, 3.0), 3
# With few levels of uneven sizes, a correlation of ±1 may have a peak for each of several slopes.
_FEW_LEVELS, _DIRECTIONS, _SIZES_ALONG, _SIZE_ACROSS = 30, 12, (1.5, 0.3), 0.02


class Block(NamedTuple):
    """Columns of one factor whose effects may be correlated: its ``first`` and those after it.

    The data's columns are ``upper.T`` times the orthonormal ones. ``term`` is the formula's.
    """

    group: str
    names: tuple[str, ...]
    factor: int
    first: int
    upper: Floats
    term: int
    columns: slice

    @property
    def size(self) -> int:
        return len(self.names)


class Factor(NamedTuple):
    """A grouping of the rows that are used, with all its orthonormal ``columns`` (columns, rows).

    ``present`` are the codes that its levels have in the data. The kinship has no codes: its
    effects are independent ones of the columns of a root of the matrix, and ``columns`` is that
    root.
    """

    codes: Ints | None
    present: Ints
    columns: Floats

    @property
    def size(self) -> int:
        return 1 if self.codes is None else len(self.columns)

    @property
    def effects(self) -> int:
        return self.size * self.present.size

    def is_uneven(self) -> bool:
        if self.codes is None:
            return True
        sizes = np.sort(np.bincount(self.codes))
        return bool(sizes[-1] >= _UNEVEN * sizes[sizes.size // 10])

    def matrix(self) -> Any:
        """Z, with each level's columns side by side."""
        if self.codes is None:
            return self.columns.T
        from scipy import sparse

        places = self.codes[:, None] * self.size + np.arange(self.size)
        entries = self.columns.T.ravel(), places.ravel(), np.arange(0, places.size + 1, self.size)
        return sparse.csr_array(entries, (self.codes.size, self.effects))


def _orthonormal(
    columns: Floats, shares: Floats, names: tuple[str, ...], group: str
) -> tuple[Floats, Floats]:
    """By Gram and Schmidt's steps, taken twice. Each result has a mean square of 1."""
    sizes = np.abs(columns).max(axis=1, keepdims=True)
    out, upper = (
        columns / np.where(sizes > 0, 2.0 ** np.frexp(sizes)[1], 1.0),
        np.zeros((len(columns),) * 2),
    )
    for a, column in enumerate(out):
        for b in [*range(a)] * 2:
            upper[b, a] += (along := shares @ (out[b] * column))
            column -= along * out[b]
        upper[a, a] = math.sqrt(shares @ (column * column))
        if upper[a, a] <= ALIASED_BELOW * EPSILON:
            raise ValueError(
                f"the random effect of {names[a]!r} by {group!r} adds nothing to the others of its "
                "term; leave it out"
            )
        column /= upper[a, a]
    return out, upper * 2.0 ** np.frexp(sizes.T)[1]


def _require_levels(group: str, factor: Factor, rows: int) -> None:
    levels, size = factor.present.size, factor.size
    if levels < 2:
        raise ValueError(f"{group!r} has one level, which shows nothing of how its levels vary")
    if size > MOST_COLUMNS_A_GROUP:
        raise ValueError(
            f"{group!r} has {size} random effects for each level, and the limit is "
            f"{MOST_COLUMNS_A_GROUP}. For a factor, (1 | {group}) + (1 | {group}:factor) has two."
        )
    if factor.effects >= rows:
        each = (
            "one row for each level"
            if size == 1
            else f"{factor.effects:,} random effects for {rows:,} rows"
        )
        raise ValueError(
            f"{group!r} has {each}, so their variance cannot be told from the residual one. "
            + ("Leave that term out." if size == 1 else "Give it fewer slopes.")
        )


class Structure:
    """The random effects of a sample's ``rows``, whose ``weights`` are scaled to a mean of 1.

    The factor with the most effects comes first, and any kinship last. ``blocks`` are in that
    order.
    """

    def __init__(self, sample: Sample) -> None:
        weights = np.broadcast_to(sample.row_weights, len(sample.y))
        self.rows = rows = np.flatnonzero(weights > 0)
        self.mean_weight = float(weights[rows].mean())
        self.weights = weights[rows] / self.mean_weight
        groups: dict[frozenset[Any], list[int]] = {}
        for k, term in enumerate(sample.random):
            groups.setdefault(frozenset(term.nodes), []).append(k)
        found = [self._factor(sample.random, members) for members in groups.values()]
        found.sort(key=lambda pair: -pair[0].effects)
        if sample.kinship is not None:
            found.append(self._related(sample.kinship, len(sample.random)))
        self.factors = [factor for factor, _ in found]
        self.blocks = tuple(
            x._replace(factor=f) for f, (_, blocks) in enumerate(found) for x in blocks
        )
        self.entries = [
            (x.factor, x.first + u, x.first + v)
            for x in self.blocks
            for u in range(x.size)
            for v in range(u + 1)
        ]

    def _factor(
        self, terms: tuple[RandomEffects, ...], members: list[int]
    ) -> tuple[Factor, list[Block]]:
        group, shares, parts = terms[members[0]].group, self.weights / self.rows.size, []
        blocks: list[Block] = []
        for k in members:
            names, count = terms[k].design.coef_names, len(terms[k].columns)
            for own in (
                [slice(0, count)]
                if terms[k].correlated
                else map(slice, range(count), range(1, count + 1), strict=True)
            ):
                columns, upper = _orthonormal(
                    terms[k].columns[own, self.rows], shares, names[own], group
                )
                blocks.append(
                    Block(group, names[own], 0, sum(x.size for x in blocks), upper, k, own)
                )
                parts.append(columns)
        present, codes = np.unique(terms[members[0]].codes[self.rows], return_inverse=True)
        _require_levels(
            group,
            factor := Factor(codes, present.astype(np.int64), np.vstack(parts)),
            self.rows.size,
        )
        return factor, blocks

    def _related(self, kinship: Floats, term: int) -> tuple[Factor, list[Block]]:
        roots = np.sqrt(self.weights)
        self.spectrum, self.axes = np.linalg.eigh(kinship * np.outer(roots, roots))
        if not self.spectrum[0] > -_NEGATIVE_SHARE * self.spectrum[-1]:
            raise ValueError(
                "kinship is a covariance matrix, and must be positive semidefinite, but its "
                f"eigenvalues run from {self.spectrum[0]:.3g} to {self.spectrum[-1]:.3g}"
            )
        size = np.maximum(self.spectrum, 0).mean()
        self.spectrum = np.maximum(self.spectrum / size, 0)
        root = (self.axes * np.sqrt(self.spectrum)).T / roots
        block = Block(KINSHIP, ("(Intercept)",), 0, 0, np.sqrt([[size]]), term, slice(0, 1))
        return Factor(None, np.arange(len(root)), root), [block]

    def turned(self, axes: list[Floats]) -> "Structure":
        """With each block's columns along the columns of an orthogonal matrix."""
        twin = copy.copy(self)
        twin.factors = [
            x if x.codes is None else x._replace(columns=x.columns.copy()) for x in self.factors
        ]
        for block, own in zip(self.blocks, axes, strict=True):
            if block.size > 1:
                columns = twin.factors[block.factor].columns[block.first : block.first + block.size]
                columns[:] = own.T @ columns
        return twin

    def picks(self, factors: Ints, columns: Ints, places: Ints, leaves: bool) -> Ints:
        """What ``eliminate`` takes, for effects at ``places`` that are some ``columns`` of some
        ``factors``: those of the first factor's parameters, or of the others'."""
        chosen = [x for x in self.entries if (x[0] == 0 and self.has_leaves) == leaves]
        out = np.full((len(chosen), places.size), -1)
        for row, (factor, u, v) in zip(out, chosen, strict=True):
            for own, other in ((u, v), (v, u)):
                np.copyto(row, places + other - own, where=(factors == factor) & (columns == own))
        return out

    @property
    def has_leaves(self) -> bool:
        return self.factors[0].codes is not None

    def leaf_picks(self) -> Ints:
        columns = np.arange(self.factors[0].size)
        return self.picks(0 * columns, columns, columns, True)

    def front(self) -> tuple[Ints, Ints]:
        """The factor of each effect that is not a leaf's, and which of its columns it is."""
        later = range(self.has_leaves, len(self.factors))
        none = [np.zeros(0, dtype=np.int64)]
        factors = np.concatenate(none + [np.full(self.factors[f].effects, f) for f in later])
        columns = (np.arange(self.factors[f].effects) % self.factors[f].size for f in later)
        return factors, np.concatenate([*none, *columns])

    def _may_have_two_peaks(self, columns: int) -> bool:
        for f, factor in enumerate(self.factors):
            levels = factor.present.size / sum(entry[0] == f for entry in self.entries)
            if levels < (_AMPLE_IF_UNEVEN if factor.is_uneven() else _AMPLE):
                return True
        df = self.rows.size - columns - self.factors[0].effects
        return self.has_leaves and df < _AMPLE * len(self.entries)

    def _starts(self, diagonal: Floats, columns: int) -> Floats:
        if not self._may_have_two_peaks(columns):
            return diagonal[None]
        kinds, owners = np.unique([(u, f) for f, u, _ in self.entries], return_inverse=True, axis=0)
        varied = min(len(kinds), _MOST_VARIED)
        sizes = np.array(list(itertools.product(_OTHER_STARTS, repeat=varied)))
        correlated = [] if diagonal.all() else [diagonal + x * (1 - diagonal) for x in (-0.9, 0.9)]
        starts = [diagonal, diagonal * sizes.take(owners % varied, axis=1), *correlated]
        for block in self.blocks:
            factor = self.factors[block.factor]
            if block.size > 1 and factor.is_uneven() and factor.present.size < _FEW_LEVELS:
                starts += self._singular_starts(block, diagonal)
        return np.vstack(starts)

    def _singular_starts(self, block: Block, diagonal: Floats) -> list[Floats]:
        """Nearly all of the block's variance lies along one direction of its first two columns."""
        first, starts = self.entries.index((block.factor, block.first, block.first)), []
        for k, angle in enumerate(np.linspace(0, np.pi, _DIRECTIONS, endpoint=False)):
            x, y, start = np.cos(angle), np.sin(angle), diagonal.copy()
            along = _SIZES_ALONG[k % 2] * np.array([x * x, x * y, y * y])
            start[first : first + 3] = along + _SIZE_ACROSS * diagonal[first : first + 3]
            starts.append(start)
        return starts

    def parameters(self, columns: int, restricted: bool, fixed: Floats | None) -> Parameters:
        """For a design of so many ``columns``. ``fixed`` has roots that are not to be estimated."""
        place = {entry: k for k, entry in enumerate(self.entries)}
        place |= {(f, v, u): k for (f, u, v), k in place.items()}
        products = [
            (k, place[f, u, w], place[f, w, v])
            for k, (f, u, v) in enumerate(self.entries)
            for w in range(MOST_COLUMNS_A_GROUP)
            if (f, u, w) in place
        ]
        blocks = [(place[x.factor, x.first, x.first], x.size) for x in self.blocks]
        diagonal = np.array([u == v for _, u, v in self.entries], dtype=np.float64)
        starts = self._starts(diagonal, columns) if fixed is None else fixed[None].copy()
        crowd = max(
            self.spectrum[-1] if x.codes is None else np.bincount(x.codes).max()
            for x in self.factors
        )
        return Parameters(
            np.array(blocks),
            np.array(products),
            starts,
            float(crowd),
            restricted,
            fixed is not None,
        )


def entries_of(matrices: list[Floats]) -> Floats:
    """The parameters of one response, from each block's matrix."""
    return np.concatenate([x[np.tril_indices(len(x))] for x in matrices])


def matrices_of(blocks: tuple[Block, ...], entries: Floats) -> list[Floats]:
    """Each block's symmetric (responses, size, size) matrices, from (parameters, responses)."""
    out, first = [], 0
    for block in blocks:
        places = np.zeros((block.size, block.size), dtype=np.int64)
        count = block.size * (block.size + 1) // 2
        places[np.tril_indices(block.size)] = first + np.arange(count)
        out.append(entries.T[:, np.maximum(places, places.T)])
        first += count
    return out
