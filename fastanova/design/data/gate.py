"""Check the arguments of each fitting function, and turn them into a ``Request``."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanova.design.arguments import as_flag
from fastanova.design.data.columns import numbers_of
from fastanova.design.data.groups import Groups, room_for, sort_into_groups, sorted_columns
from fastanova.design.data.labels import labels_of, require_labels, require_same_rows
from fastanova.design.data.matrices import as_numbers
from fastanova.design.data.model_matrix import (
    fill_matrix,
    require_finite,
    require_room,
)
from fastanova.design.data.random_terms import read_kinship
from fastanova.design.data.responses import (
    Responses,
    Weights,
    observed_rows,
    read_responses,
    read_weights,
    row_weights,
)
from fastanova.design.data.sample import Sample
from fastanova.design.data.table import Table
from fastanova.design.data.table_rows import TableRows, design_of, read_rows, weights_of
from fastanova.design.formula.expansion import Formula, expand
from fastanova.design.formula.syntax import names_in, parse_formula
from fastanova.design.formula.terms import Design, numeric_design
from fastanova.kernels.simd.arrays import Flags, Floats
from fastanova.runtime.background import interruptibly
from fastanova.runtime.messages import Hint, Message


class Request(NamedTuple):
    """The checked input of a fit. ``labels`` names the responses, or is None for positions."""

    design: Design
    sample: Sample
    labels: NDArray[Any] | None
    single: bool


def _ungrouped(
    design: Design,
    x: NDArray[Any],
    y: Responses,
    weights: Weights,
    used: Flags,
    codes: dict[str, NDArray[Any]],
    stacked: bool = False,
) -> Request:
    if y.single:
        require_finite(f"the response {y.names[0]!r}", y.values.T, used)  # type: ignore[index]
    rows = len(y.values)
    sample = Sample(
        "stacked" if stacked else "shared",
        x,
        y.values,
        design.intercept,
        row_weights(weights, used),
        weights.by_cell,
        weights.given,
        bounds=np.array([0, rows]),
        input_rows=rows,
        codes=codes,
        index=y.row_index,
    )
    return Request(design, sample, y.names, y.single)


def _grouped(
    design: Design,
    values: dict[str, NDArray[Any]],
    y: Responses,
    weights: Weights,
    used: Flags,
    groups: Groups,
) -> Request:
    width, by_row = y.values.shape[1], row_weights(weights, used)
    x, sorted_y = room_for(groups, design.width - design.intercept), room_for(groups, width)
    sources, targets = list(np.asarray(y.values).T), list(sorted_y)
    if by_row.size > 1:
        sources.append(by_row)
        targets.append(by_row := room_for(groups, 1)[0])
    by_cell = None
    if weights.by_cell is not None:
        by_cell = room_for(groups, width)
        sources, targets = [*sources, *np.asarray(weights.by_cell).T], [*targets, *by_cell]
    if all(term.kind == "numeric" for term in design.terms):
        sources += [column for term in design.terms for column in values[term.name]]
        sorted_columns(groups, sources, [*targets, *x])
    else:
        sorted_columns(groups, sources, targets)
        values = {name: column[..., groups.order] for name, column in values.items()}
        fill_matrix(design, values, x[:, : groups.order.size])
    sample = Sample(
        "grouped",
        x.T[:, None, :],
        sorted_y.T,
        design.intercept,
        by_row,
        None if by_cell is None else by_cell.T,
        weights.given,
        groups.bounds,
        input_rows=used.size,
        order=groups.order,
        codes={v.name: values[v.name].copy() for v in design.variables if v.is_factor},
        index=y.row_index,
    )
    labels = groups.labels
    if not y.single:
        keys = (key if isinstance(key, tuple) else (key,) for key in labels.tolist())
        names = range(width) if y.names is None else y.names
        labels = np.fromiter(((*key, name) for key in keys for name in names), dtype=object)
    return Request(design, sample, labels, single=False)


def read_formula(
    text: str, table: Table, weights: Any, keys: Sequence[str], may_absorb: bool = False
) -> Formula:
    if not isinstance(text, str):
        raise TypeError(f"the formula must be text such as 'y ~ x', not {type(text).__name__}")
    has_dot = "." in text and "." in names_in(parse_formula(text)[1])
    apart = {*keys, *([weights] if isinstance(weights, str) else [])}
    return expand(
        text, tuple(name for name in table.keys if name not in apart) if has_dot else (), may_absorb
    )


def from_formula(
    text: str,
    data: Any,
    y: Any,
    weights: Any,
    reference: Mapping[str, Any] | None,
    by: str | Sequence[str] | None,
    cluster: str | None = None,
    kinship: Any = None,
) -> Request:
    if not isinstance(reference, Mapping | None):
        raise TypeError("reference= maps factors to levels, as in reference={'group': 'control'}")
    keys = [] if by is None else [by] if isinstance(by, str) else by
    if by is not None and not (
        isinstance(keys, list | tuple) and keys and all(isinstance(k, str) for k in keys)
    ):
        raise TypeError("by= takes a column's name, or a list of them")
    if not isinstance(cluster, str | None):
        raise TypeError("cluster= takes the name of one column of the data")
    table = Table(data)
    formula = read_formula(text, table, weights, [*keys, *filter(None, [cluster])], True)
    if formula.absorbed and keys:
        raise ValueError(
            Message("factors cannot be absorbed with ", Hint.BY, "; fit each group alone")
        )
    if (formula.random or kinship is not None) and (keys or cluster or formula.absorbed):
        other = Hint.BY if keys else "clusters" if cluster else "absorbed factors"
        raise ValueError(Message("random effects cannot go with ", other))
    request = from_table(formula, table, y, weights, reference or {}, keys, cluster)
    if kinship is None:
        return request
    sample = request.sample
    matrix = read_kinship(
        kinship, sample.index, np.broadcast_to(sample.row_weights > 0, len(sample.y))
    )
    return request._replace(sample=replace(sample, kinship=matrix))


def without_columns(rows: TableRows) -> Request:
    """The responses, rows and weights, with only an intercept."""
    x = np.empty((rows.used.size, 1, 0))
    return _ungrouped(numeric_design(0, True), x, rows.responses, rows.weights, rows.used, {})


def _hidden_sources(
    design: Design, table: Table, values: dict[str, NDArray[Any]]
) -> dict[str, Floats]:
    """Copy the numeric columns that the design uses only transformed or in interactions.

    A numeric variable that is computed from text is copied itself.
    """
    assert design.recipe is not None
    plain = {term.name for term in design.terms if term.kind == "numeric"}
    sources: dict[str, NDArray[Any]] = {}
    for variable in (v for v in design.variables if not v.is_factor):
        names = [
            name for name in names_in(design.recipe.nodes[variable.name]) if name in table.keys
        ]
        if all(isinstance(table[name], np.ndarray) for name in names):
            sources |= {name: numbers_of(table[name], name) for name in names if name not in plain}
        elif len(variable.labels) == 1:
            sources[variable.name] = values[variable.name][0]
    return {name: column.astype(np.float64) for name, column in sources.items()}


def from_table(
    formula: Formula,
    table: Table,
    y: Any,
    weights: Any,
    reference: Mapping[str, Any],
    keys: Sequence[str],
    cluster: str | None = None,
) -> Request:
    rows = read_rows(formula, table, y, weights, reference, keys, cluster)
    design = design_of(formula, rows.variables, table, weights)
    require_room(design, rows.used.size)
    given, sources = (
        (rows.responses, rows.weights, rows.used),
        _hidden_sources(design, table, rows.values),
    )
    if keys:
        groups = sort_into_groups(rows.keys)
        request = _grouped(design, rows.values, *given, groups)
        request.sample.sources.update({name: x[groups.order] for name, x in sources.items()})
        clusters = rows.clusters and rows.clusters._replace(codes=rows.clusters.codes[groups.order])
        return _with_groupings(request, clusters=clusters)
    matrix = np.empty((design.width - design.intercept, rows.used.size))
    fill_matrix(design, rows.values, matrix)
    matrix[:, rows.incomplete] = np.nan
    codes = {v.name: rows.values[v.name] for v in design.variables if v.is_factor}
    request = _ungrouped(design, matrix.T[:, None, :], *given, codes)
    request.sample.sources.update(sources)
    return _with_groupings(
        request, clusters=rows.clusters, absorbed=rows.absorbed, random=rows.random
    )


def _with_groupings(request: Request, **groupings: Any) -> Request:
    if not any(groupings.values()):
        return request
    return request._replace(sample=replace(request.sample, **groupings))


def from_arrays(predictors: Any, y: Any, intercept: bool, weights: Any) -> Request:
    x, names = as_numbers(predictors, "X")
    if x.ndim not in (1, 2):
        raise ValueError(
            f"X must be (rows,) or (rows, columns), but has shape {x.shape}. See also ols_stack."
        )
    x = x[:, None] if x.ndim == 1 else x
    responses = read_responses(y, len(x))
    checked_weights = weights_of(weights, responses)
    responses = responses._replace(row_index=require_same_rows(X=predictors, y=y, weights=weights))
    named = names is not None and all(isinstance(name, str) for name in names)
    design = numeric_design(
        tuple(names) if names is not None and named else x.shape[1], as_flag(intercept, "intercept")
    )
    require_room(design, len(x))
    all_finite = np.isfinite(x).all()
    complete = np.ones(len(x), dtype=np.bool_) if all_finite else ~np.isnan(x).any(axis=1)
    used = observed_rows(responses.values, checked_weights, complete)
    for name, column in zip(() if all_finite else design.term_names, x.T, strict=False):
        require_finite(f"the predictor {name!r}", column[None], used)
    own = interruptibly(lambda: x.copy(order="K"), 10 * x.size)
    request = _ungrouped(design, own[:, None, :], responses, checked_weights, used, {})
    if names is None or x.shape[1] == 1:
        return request
    return request._replace(sample=replace(request.sample, column_labels=names))


def from_stack(designs: Any, y: Any, intercept: bool, weights: Any) -> Request:
    x, values = as_numbers(designs, "X")[0], as_numbers(y, "y")[0]
    if x.ndim not in (2, 3) or values.shape != x.shape[:2]:
        raise ValueError(
            "ols_stack takes X as (replicates, rows, columns) and y as (replicates, rows), "
            f"but they have shapes {x.shape} and {values.shape}"
        )
    x = x[:, :, None] if x.ndim == 2 else x
    by_cell = weights if np.ndim(weights) == 2 else None
    require_same_rows(X=designs, y=y, weights=by_cell)
    rows = require_same_rows(1, X=designs, y=y, weights=by_cell)
    require_labels(labels_of(weights) if by_cell is None else None, "weights", rows, "the rows")
    responses = read_responses(values.T, None)._replace(row_index=rows)
    checked_weights = Weights()
    if weights is not None:
        given = as_numbers(weights, "weights")[0]
        if given.shape not in (values.shape, values.shape[1:]):
            raise ValueError(
                f"weights must have shape {values.shape[1:]} or {values.shape}, not {given.shape}"
            )
        checked_weights = read_weights(given.T, responses.values.shape)
    design = numeric_design(x.shape[2], as_flag(intercept, "intercept"))
    require_room(design, x.shape[1])
    every_row = np.ones(x.shape[1], dtype=np.bool_)
    return _ungrouped(
        design, x.transpose(1, 0, 2), responses, checked_weights, every_row, {}, stacked=True
    )
