"""Tell a repeated-measures design's within factors from its between ones, and find its strata."""

import itertools
import math
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanova.design.data.columns import Categories
from fastanova.design.data.model_matrix import as_factor, fill_matrix, require_room
from fastanova.design.data.table_rows import TableRows
from fastanova.design.formula.syntax import FormulaError
from fastanova.design.formula.terms import Design, Variable, code_terms
from fastanova.kernels.fit.within import Cells
from fastanova.kernels.simd.arrays import Floats

MOST_CELLS = 1000
_ONE: Any = np.ones((1, 1))


class Stratum(NamedTuple):
    """The ``contrasts`` of one set of within factors, and their between-subject design.

    ``terms`` has the model's term for the intercept and then for each of that design's, or -1.
    """

    within: tuple[str, ...]
    contrasts: slice
    design: Design
    x: Floats
    terms: list[int]


class Subjects(NamedTuple):
    """``complete`` subjects have every cell, ``left_out`` ones do not, and ``averaged`` cells have
    several rows. ``described`` says how each variable was read."""

    cells: Cells
    strata: list[Stratum]
    within: list[str]
    complete: int
    left_out: int
    averaged: int
    described: str


def _helmert(levels: int) -> Floats:
    """Orthonormal rows, of which the first is constant."""
    rows = np.tril(np.ones((levels, levels)), -1) - np.diag(np.arange(levels))
    rows[0] = 1.0
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def _require_margins(design: Design) -> None:
    present = {frozenset[Variable]()} | {frozenset(term.variables) for term in design.terms}
    if not design.intercept:
        raise FormulaError("repeated measures need the intercept")
    for term in design.terms:
        for variable in term.variables:
            if frozenset(term.variables) - {variable} not in present:
                raise FormulaError(
                    f"{term.name} needs its lower-order terms too; write * in place of :"
                )


def _stratum(
    design: Design,
    within: list[Variable],
    own: tuple[Variable, ...],
    contrasts: slice,
    between: dict[Variable, tuple[Variable, NDArray[Any]]],
    count: int,
) -> Stratum:
    """One that has no term only adds to the errors, and takes the design of the subjects' means."""

    def between_parts(factors: tuple[Variable, ...]) -> dict[tuple[Variable, ...], int]:
        mine = (
            k
            for k, term in enumerate(design.terms)
            if set(term.variables) & set(within) == set(factors)
        )
        return {
            tuple(between[v][0] for v in design.terms[k].variables if v in between): k for k in mine
        }

    terms = between_parts(own)
    products = [product for product in terms or between_parts(()) if product]
    found = Design(code_terms(products, True), True, design.formula)
    require_room(found, count)
    x = np.empty((found.width - 1, count))
    fill_matrix(found, {variable.name: values for variable, values in between.values()}, x)
    return Stratum(
        tuple(v.name for v in own),
        contrasts,
        found,
        x.T[:, None],
        [terms.get(x, -1) for x in [(), *products]],
    )


def _describe(within: list[Variable], between: list[Variable]) -> str:
    def one(v: Variable) -> str:
        return f"{v.name} ({len(v.labels)} levels)" if v.is_factor else f"{v.name} (numeric)"

    roles = {"Within": within, "Between": between}
    return " ".join(f"{role}: {', '.join(map(one, x))}." for role, x in roles.items() if x)


def read_subjects(design: Design, rows: TableRows) -> Subjects:
    assert rows.clusters is not None
    _require_margins(design)
    name, used = rows.clusters.name, np.flatnonzero(rows.used)
    _, firsts, subjects = np.unique(rows.clusters.codes[used], True, True)
    values = {v: rows.values[v.name][..., used] for v in design.variables}
    within = [v for v, x in values.items() if (x != x[..., firsts[subjects]]).any()]
    for variable in (v for v in within if not v.is_factor):
        raise ValueError(
            f"{variable.name!r} is a number that varies within {name!r}. If its values are "
            f"conditions, write factor({variable.name}); if not, fit a mixed model with "
            f"(1 | {name})."
        )
    sizes, names = [len(v.labels) for v in within], [v.name for v in within]
    if (width := math.prod(sizes)) > MOST_CELLS:
        raise ValueError(
            f"{' and '.join(names)} vary within {name!r}, and make {width:,} cells; the limit is "
            f"{MOST_CELLS:,}"
        )
    places = np.ravel_multi_index(
        (subjects, *map(values.__getitem__, within)), (firsts.size, *sizes)
    )
    filled, counts = np.unique(places, return_counts=True)
    kept = np.bincount(filled // width, minlength=firsts.size) == width
    if (count := int(kept.sum())) < 2:
        raise ValueError(
            f"{count} of {firsts.size:,} subjects have a row in each cell of "
            f"{' by '.join(names)}, which "
            f"vary within {name!r}. A mixed model with (1 | {name}) needs no complete subjects."
        )
    order, counts = np.argsort(places, kind="stable"), counts[kept[filled // width]]
    between = {
        v: as_factor(
            v.name, Categories(x[firsts[kept]], np.array(v.labels, dtype=object)), kept[kept], None
        )
        if v.is_factor
        else (v, x[:, firsts[kept]])
        for v, x in values.items()
        if v not in within
    }
    strata, contrasts = [], np.zeros((0, width))
    for own in itertools.chain(
        *(itertools.combinations(within, k) for k in range(len(within) + 1))
    ):
        parts = (_helmert(len(v.labels))[slice(1, None) if v in own else slice(1)] for v in within)
        first, contrasts = (
            len(contrasts),
            np.vstack([contrasts, reduce(np.kron, parts, _ONE)]),
        )
        strata.append(_stratum(design, within, own, slice(first, len(contrasts)), between, count))
    cells = Cells(used[order[kept[subjects[order]]]], np.cumsum(np.append(0, counts)), contrasts)
    averaged, described = (
        int((counts > 1).sum()),
        _describe(within, [v for v, _ in between.values()]),
    )
    return Subjects(cells, strata, names, count, firsts.size - count, averaged, described)
