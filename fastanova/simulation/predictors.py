"""A scenario's predictors, fixed or drawn, and the models that formulas make of them."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from fastanova.design.arguments import as_count
from fastanova.design.data import gate
from fastanova.design.data.columns import Categories, Column, as_column, length, missing_in
from fastanova.design.data.new_rows import refill
from fastanova.design.data.sample import Sample
from fastanova.design.data.table import Table
from fastanova.design.formula.expansion import expand
from fastanova.design.formula.syntax import deparse, label, names_in, parse_formula
from fastanova.kernels.inference.hypothesis import Directions
from fastanova.kernels.simd.arrays import Floats
from fastanova.model.fitting.factoring import Factored
from fastanova.model.fitting.factorisation import Factorisation
from fastanova.model.fitting.routes import fit_sample
from fastanova.model.fitting.stats import Stats
from fastanova.model.inference.directions import shared_coefficient_directions
from fastanova.runtime.seeds import Stream, describe
from fastanova.simulation.distributions import Drawn, is_distribution

Columns = dict[str, Floats]

_PILOT_ROWS = 500_000


def _repeated(column: Column, times: int) -> Column:
    if isinstance(column, np.ndarray):
        return column.repeat(times)
    if isinstance(column, Categories):
        return Categories(column.codes.repeat(times), column.levels)
    return column._replace(values=np.repeat(column.values, times))


class Predictors:
    def __init__(self, fixed: dict[str, Column], drawn: list[Drawn], rows: int) -> None:
        self.fixed, self.drawn, self.rows = fixed, drawn, rows
        self.drawn_names = [name for group in drawn for name in group.names]
        self._models: dict[str, Model] = {}

    @cached_property
    def arrays(self) -> dict[str, Any]:
        """The fixed columns as plain read-only arrays."""
        arrays = {}
        for name, column in self.fixed.items():
            values = column.levels[column.codes] if isinstance(column, Categories) else column
            arrays[name] = np.asarray(
                values if isinstance(values, np.ndarray) else values.values
            ).view()
            arrays[name].flags.writeable = False
        return arrays

    @cached_property
    def columns(self) -> dict[str, Any]:
        """As ``arrays``, but with categoricals where a formula would misread a plain array."""
        columns = dict(self.arrays)
        for name, column in self.fixed.items():
            if isinstance(column, Categories):
                levels = column.levels.tolist()
                if not (
                    {type(level) for level in levels} in ({str}, {bool})
                    and levels == sorted(levels)
                ):
                    import pandas as pd

                    columns[name] = pd.Categorical.from_codes(column.codes.copy(), pd.Index(levels))
        return columns

    def draw(self, stream: Stream, reps: int) -> Columns:
        return {
            name: values
            for group in self.drawn
            for name, values in zip(group.names, group.draw(stream, self.rows, reps), strict=True)
        }

    def long(self, drawn: Columns, reps: int, names: set[str]) -> dict[str, Any]:
        """Return the drawn and the named fixed columns as flattened (rows, replicates) arrays."""
        fixed = {
            name: _repeated(column, reps) for name, column in self.fixed.items() if name in names
        }
        return fixed | {name: values.reshape(-1) for name, values in drawn.items()}

    def model(self, formula: str) -> "Model":
        if not isinstance(formula, str):
            raise TypeError(f"the formula must be text such as '~ x', not {type(formula).__name__}")
        if formula not in self._models:
            self._models[formula] = Model(self, formula)
        return self._models[formula]


_SHARED: "WeakValueDictionary[bytes, Predictors]" = WeakValueDictionary()


def read_predictors(data: Any, n: int | None) -> Predictors:
    """Read a scenario's data. Equal fixed data give one object, so work on the design is shared."""
    n = None if n is None else as_count(n, "n")
    if not isinstance(data, Mapping):
        table = Table(data)
        data = {name: table[name] for name in table.keys}
    fixed, drawn, digest = {}, [], hashlib.blake2b()
    for key, values in data.items():
        if is_distribution(values):
            drawn.append(Drawn(key if isinstance(key, tuple) else (key,), values))
            continue
        column = fixed[str(key)] = as_column(values, f"column {key!r}")
        n = length(column) if n is None else n
        if length(column) != n:
            raise ValueError(f"column {key!r} has {length(column)} rows, but the scenario has {n}")
        content = column if isinstance(column, np.ndarray) else np.asarray(column[0])
        digest.update(f"{key!r}{content.dtype.str}{n}".encode())
        digest.update(describe(content).encode() if content.dtype == object else content.tobytes())
        digest.update(
            repr(column.levels.tolist()).encode() if isinstance(column, Categories) else b""
        )
    if not n:
        raise ValueError("give n, the number of rows, since the data has no fixed column with rows")
    key = digest.digest() + b"%d" % n
    found = None if drawn else _SHARED.get(key)
    if found is not None:
        return found
    for name, column in fixed.items():
        if missing_in(column).any():
            raise ValueError(
                f"column {name!r} has missing values; a scenario's data must be complete"
            )
    copies = {name: _repeated(column, 1) for name, column in fixed.items()}
    predictors = Predictors(copies, drawn, n)
    if len({*fixed, *predictors.drawn_names}) < len(fixed) + len(predictors.drawn_names):
        raise ValueError("the data names a column twice")
    if not drawn:
        _SHARED[key] = predictors
    return predictors


class Model:
    """A formula's design. It is ``fixed`` unless the formula uses a drawn column."""

    def __init__(self, predictors: Predictors, text: str) -> None:
        left, right = parse_formula(text)
        if left is not None and left.kind != "name":
            raise ValueError(f"a scenario draws its own response, so {text!r} needs no left side")
        self.predictors, self.rows = predictors, predictors.rows
        available = [
            name
            for name in (*predictors.fixed, *predictors.drawn_names)
            if not left or name != left.text
        ]
        self.formula = expand(f"~ {deparse(right)}", tuple(available))
        self.names = set[str]().union(*map(names_in, self.formula.variables))
        self.fixed = self.names.isdisjoint(predictors.drawn_names)
        if self.fixed:
            self._read(
                {name: predictors.fixed[name] for name in available if name in predictors.fixed}, 1
            )
            return
        # A large pilot draw finds the levels of drawn factors, and what is always aliased.
        for rows in (2_000, _PILOT_ROWS):
            reps = -(-rows // self.rows)
            self._read(
                predictors.long(predictors.draw(Stream(b"pilot", 0), reps), reps, self.names), reps
            )
            if not any(
                variable.is_factor and self.is_drawn(variable.name)
                for variable in self.design.variables
            ):
                break

    def _read(self, data: dict[str, Any], reps: int) -> None:
        request = gate.from_table(
            self.formula, Table(data), np.zeros(self.rows * reps), None, {}, []
        )
        self.design, self.sample = request.design, request.sample
        factored = Factored(self.sample.pooled())
        self.factors = factored.saved
        self.estimable, self.centred = self.factors.kept[0, :-1], bool(self.factors.kept[0, -1])
        if self.design.recipe:  # each replicate has its own poly() and scale() of what is drawn
            learned = self.design.recipe.learned
            for node in [
                node for node in learned if names_in(node).intersection(self.predictors.drawn_names)
            ]:
                del learned[node]
        self.df_resid = self.rows - int(self.estimable.sum())
        if self.fixed:
            self.basis = factored.orthonormal[0][: self.design.width, : self.rows]
        else:
            self.sample = replace(
                self.sample, x=self.sample.x[:0].copy(), y=np.zeros((0, 1)), codes={}
            )

    @cached_property
    def coefficient_directions(self) -> Directions:
        return shared_coefficient_directions(self.factors)

    def sources(self, variable: str) -> set[str]:
        """The data's columns that a variable is made from."""
        return names_in(next(node for node in self.formula.variables if label(node) == variable))

    def is_drawn(self, variable: str) -> bool:
        return not self.sources(variable).isdisjoint(self.predictors.drawn_names)

    def columns(self, drawn: Columns, reps: int) -> Floats:
        """The design without its intercept, as (rows, 1 or replicates, columns)."""
        if self.fixed:
            return self.sample.x
        table = Table(self.predictors.long(drawn, reps, self.names), reps)
        matrix = refill(self.design, table)
        return matrix.reshape(-1, self.rows, reps).transpose(1, 2, 0)

    def sample_of(self, x: Floats, y: Floats, weights: Floats | None = None) -> Sample:
        return Sample(
            "shared" if self.fixed else "stacked",
            x,
            y,
            self.design.intercept,
            np.ones(1) if weights is None else weights,
            None,
            weights is not None,
            np.array([0, self.rows]),
            self.rows,
        )

    def fit(self, x: Floats, y: Floats, cov: str, weights: Floats | None) -> Stats:
        return fit_sample(self.sample_of(x, y, weights), cov, self.estimable)

    def stats(self, mean: Floats, effects: Floats, resid_norm: Floats) -> Stats:
        """Wrap given effects as the ``Stats`` of this fixed design, without fitting."""
        status = np.zeros(mean.size, dtype=np.uint8)
        return Stats(
            np.array([self.rows], dtype=np.int32),
            mean,
            effects,
            resid_norm,
            status,
            Factorisation(self.factors, self.estimable),
        )
