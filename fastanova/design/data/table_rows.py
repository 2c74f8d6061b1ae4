"""Evaluate a formula's variables on a table, and find the rows that a fit can use."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanova.design.arguments import suggestion
from fastanova.design.data import evaluate
from fastanova.design.data.columns import Categories, Column, as_categories, missing_in, numbers_of
from fastanova.design.data.groups import crossed
from fastanova.design.data.labels import places_of, require_same_rows
from fastanova.design.data.matrices import as_matrix
from fastanova.design.data.model_matrix import (
    as_factor,
    as_numeric,
    fill_matrix,
    require_finite,
)
from fastanova.design.data.random_terms import RandomEffects
from fastanova.design.data.responses import (
    Responses,
    Weights,
    observed_rows,
    read_responses,
    read_weights,
)
from fastanova.design.data.sample import Grouping
from fastanova.design.data.table import Table
from fastanova.design.data.typos import refuse_stray_words, refuse_twin_levels
from fastanova.design.formula.expansion import Formula, RandomTerm, expand
from fastanova.design.formula.syntax import FormulaError, Node, label, names_in
from fastanova.design.formula.terms import Design, Recipe, Variable, code_terms
from fastanova.kernels.simd.arrays import Flags
from fastanova.runtime.messages import Hint, Message


class TableRows(NamedTuple):
    """The columns and rows that a formula uses. ``variables`` is keyed by formula position."""

    variables: dict[int, Variable]
    values: dict[str, NDArray[Any]]
    keys: list[Categories]
    clusters: Grouping | None
    absorbed: tuple[Grouping, ...]
    random: tuple[RandomEffects, ...]
    responses: Responses
    weights: Weights
    incomplete: Flags
    used: Flags


def _responses_of(formula: Formula, table: Table, y: Any) -> Responses:
    if (y is None) != bool(formula.responses):
        raise FormulaError(Message(Hint.RESPONSE_ONCE))
    if y is not None:
        return read_responses(y, table.rows)
    names = [
        given or label(node)
        for given, node in zip(formula.response_names, formula.responses, strict=True)
    ]
    columns = [
        numbers_of(evaluate.variable(node, table), f"the response {name!r}")
        for node, name in zip(formula.responses, names, strict=True)
    ]
    if any(column.ndim != 1 for column in columns):
        raise FormulaError("poly() cannot be a response")
    values = (
        np.array(columns, dtype=np.float64).T if formula.several else columns[0].astype(np.float64)
    )
    return read_responses(values, table.rows, "the response")._replace(
        names=np.array(names, dtype=object)
    )


def weights_of(weights: Any, y: Responses, table: Table | None = None) -> Weights:
    if weights is None:
        return Weights()
    shape = y.values.shape
    if isinstance(weights, str) and table is not None:
        return read_weights(numbers_of(table[weights], f"the weights {weights!r}"), shape)
    values, names = as_matrix(weights, "weights")
    if values.ndim == 2 and values.shape[1] > 1 and not y.single:
        places = places_of(y.names, "the responses", names, "weights")
        values = values if isinstance(places, slice) else values[:, places]
    return read_weights(values, shape)


def _variables_of(
    formula: Formula, columns: list[Column], used: Flags, reference: Mapping[str, Any]
) -> tuple[dict[int, Variable], dict[str, NDArray[Any]]]:
    variables, values, factors = {}, {}, []
    for k in sorted({k for term in formula.terms for k in term}):
        node, column = formula.variables[k], columns[k]
        name = label(node)
        if isinstance(column, Categories):
            aliases = [
                name,
                *(names_in(node) if node.kind == "call" and "factor" in node.text else ()),
            ]
            if node.kind == "name":
                refuse_stray_words(name, column, used)
                refuse_twin_levels(name, column, used)
            first = next((reference[alias] for alias in aliases if alias in reference), None)
            variables[k], values[name] = as_factor(name, column, used, first)
            factors += aliases
        else:
            variables[k], values[name] = as_numeric(name, column)
            require_finite(f"the predictor {name!r}", values[name], used)
    for name in reference:
        if name not in factors:
            raise ValueError(
                Message(
                    Hint.REFERENCE,
                    f" names {name!r}, which is no factor of the model. ",
                    suggestion(name, factors),
                )
            )
    return variables, values


def _clusters_of(name: str, labels: Categories, used: Flags) -> Grouping:
    refuse_twin_levels(name, labels, used)
    if (codes := labels.codes[used]).min() == codes.max():
        raise ValueError(
            f"all the rows that are used have one value of {name!r}, and a single cluster shows "
            "nothing of how clusters vary"
        )
    return Grouping(name, labels.codes.copy())


def _grouping(factor: Sequence[Node], labels: Mapping[Node, Categories], used: Flags) -> Grouping:
    for node in (node for node in factor if node.kind == "name"):
        refuse_twin_levels(label(node), labels[node], used)
    codes = crossed([labels[node] for node in factor]).codes
    return Grouping(":".join(map(label, factor)), codes.copy())


def design_of(
    formula: Formula, variables: Mapping[int, Variable], table: Table, weights: Any = None
) -> Design:
    products = [tuple(variables[k] for k in term) for term in formula.terms]
    nodes = {variable.name: formula.variables[k] for k, variable in variables.items()}
    recipe = Recipe(nodes, table.learned, weights if isinstance(weights, str) else None)
    absorbed = tuple(":".join(map(label, factor)) for factor in formula.absorbed)
    return Design(
        code_terms(products, formula.intercept), formula.intercept, formula.text, recipe, absorbed
    )


def _random(
    term: RandomTerm,
    columns: list[Column],
    labels: Mapping[Node, Categories],
    table: Table,
    used: Flags,
) -> RandomEffects:
    formula, grouping = expand(term.effects), _grouping(term.groups, labels, used)
    variables, values = _variables_of(formula, columns, used, {})
    design = design_of(formula, variables, table)
    matrix = np.ones((design.width, used.size))
    fill_matrix(design, values, matrix[design.intercept :])
    levels = crossed([labels[node] for node in term.groups]).levels
    return RandomEffects(*grouping, levels, matrix, term.correlated, design, term.groups)


def read_rows(
    formula: Formula,
    table: Table,
    y: Any,
    weights: Any,
    reference: Mapping[str, Any],
    keys: Sequence[str],
    cluster: str | None = None,
) -> TableRows:
    columns = [evaluate.variable(node, table) for node in formula.variables]
    key_columns = [as_categories(table[key]) for key in keys]
    labels = [] if cluster is None else [as_categories(table[cluster])]
    slopes = [
        [evaluate.variable(node, table) for node in expand(term.effects).variables]
        for term in formula.random
    ]
    groupings = [*formula.absorbed, *(term.groups for term in formula.random)]
    nodes = dict.fromkeys(node for factor in groupings for node in factor)
    grouped = {node: as_categories(evaluate.variable(node, table)) for node in nodes}
    responses = _responses_of(formula, table, y)
    checked_weights = weights_of(weights, responses, table)
    index = require_same_rows(**table.labelled, y=y, weights=weights)
    responses = responses._replace(row_index=index)

    incomplete = np.zeros(len(responses.values), dtype=np.bool_)
    for column in [*columns, *key_columns, *labels, *grouped.values(), *itertools.chain(*slopes)]:
        missing = missing_in(column)
        incomplete |= missing if missing.ndim == 1 else missing.any(axis=0)
    used = observed_rows(responses.values, checked_weights, ~incomplete)
    variables, values = _variables_of(formula, columns, used, reference)
    for key, groups in zip(keys, key_columns, strict=True):
        refuse_twin_levels(key, groups, used)
    clusters = None if cluster is None else _clusters_of(cluster, labels[0], used)
    return TableRows(
        variables,
        values,
        key_columns,
        clusters,
        tuple(_grouping(factor, grouped, used) for factor in formula.absorbed),
        tuple(
            _random(*pair, grouped, table, used)
            for pair in zip(formula.random, slopes, strict=True)
        ),
        responses,
        checked_weights,
        incomplete,
        used,
    )
