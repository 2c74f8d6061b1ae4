"""Evaluate a fitted design on new rows, with the levels and bases that it learned."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastanova.design.data import evaluate
from fastanova.design.data.columns import as_categories
from fastanova.design.data.model_matrix import (
    as_numeric,
    codes_for,
    fill_matrix,
)
from fastanova.design.data.table import Table
from fastanova.design.formula.syntax import Node
from fastanova.design.formula.terms import Design, Variable
from fastanova.kernels.simd.arrays import Floats


def values_of(design: Design, variable: Variable, table: Table) -> NDArray[Any]:
    """Evaluate a variable on new rows: codes by its fitted levels, or (columns, rows) numbers."""
    node = design.recipe.nodes[variable.name] if design.recipe else Node("name", variable.name)
    column = evaluate.variable(node, table)
    if variable.is_factor:
        return codes_for(variable, as_categories(column))
    return as_numeric(variable.name, column)[1]


def refill(design: Design, table: Table) -> Floats:
    """Build a design's (columns, rows) matrix on new rows."""
    values = {variable.name: values_of(design, variable, table) for variable in design.variables}
    if [term.kind for term in design.terms] == ["numeric"]:
        return values[design.term_names[0]].astype(np.float64, copy=False)
    matrix = np.empty((design.width - design.intercept, table.rows or 0))
    fill_matrix(design, values, matrix)
    return matrix
