"""Scenarios that share their predictors and formula, and so are analysed together."""

import itertools
from collections.abc import Container, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from fastanova.design.data.columns import numbers_of
from fastanova.design.data.labels import labels_of, require_labels
from fastanova.design.data.matrices import as_numbers
from fastanova.design.data.responses import read_weights
from fastanova.kernels.fit.shared_design import BLOCK
from fastanova.kernels.simd.arrays import Floats
from fastanova.model.fitting.stats import Stats
from fastanova.model.fitting.variances import Meat
from fastanova.model.inference.state import FitState
from fastanova.model.results.fit import Fit
from fastanova.runtime.seeds import Stream
from fastanova.runtime.tiles import Tiling
from fastanova.simulation import sufficient
from fastanova.simulation.methods import (
    Method,
    Tallies,
    require_own_names,
    tally_fit,
    tally_ordinary,
    tally_result,
)
from fastanova.simulation.population import ScenarioState
from fastanova.simulation.predictors import Predictors
from fastanova.simulation.theory import Theory


class Task(NamedTuple):
    """Some members, whose tiles of one number are fitted as one batch."""

    cohort: "Cohort"
    members: list[int]
    tiling: Tiling
    from_rows: bool


def _weights(given: object, predictors: Predictors) -> Floats | None:
    if given is None:
        return None
    if isinstance(given, str) and given not in predictors.fixed:
        raise ValueError(
            f"a method's weights must be a fixed column or an array, and {given!r} is neither"
        )
    values = (
        numbers_of(predictors.fixed[given], "weights")
        if isinstance(given, str)
        else as_numbers(given, "weights")[0]
    )
    return read_weights(values, (predictors.rows, 1)).by_row


def _side_by_side(arrays: Sequence[Floats]) -> Floats:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=-1)


def _equal_or_missing(used: Floats, drawn: Floats) -> bool:
    if used.__array_interface__ == drawn.__array_interface__:
        return True
    return used.shape == drawn.shape and bool(((used == drawn) | np.isnan(used)).all())


class Cohort:
    def __init__(
        self,
        scenarios: list[ScenarioState],
        keys: list[bytes],
        methods: list[Method],
        reps: int,
        alpha: float,
    ) -> None:
        self.scenarios, self.keys, self.methods, self.reps, self.alpha = (
            scenarios,
            keys,
            methods,
            reps,
            alpha,
        )
        self.model, predictors = scenarios[0].model, scenarios[0].model.predictors
        self.models = [
            predictors.model(m.formula) if m.formula is not None else self.model for m in methods
        ]
        for method, scenario in itertools.product(methods, scenarios):
            require_labels(labels_of(method.weights), "weights", scenario.row_labels, "the data")
        self.weights = [_weights(method.weights, predictors) for method in methods]
        self.theory = Theory(scenarios, self.model)
        self.theories = [
            self.theory
            if model is self.model and weights is None
            else Theory(scenarios, model, weights)
            for model, weights in zip(self.models, self.weights, strict=True)
        ]
        for model in self.models:
            require_own_names(model.design)
        self.truths = [theory.truth().T for theory in self.theories]
        self.exact = [
            None if method.function else theory.tests(method.kind, alpha, method.cov != "classical")
            for method, theory in zip(methods, self.theories, strict=True)
        ]

    def tasks(self, done: Container[tuple["Cohort", int]]) -> Iterator[Task]:
        """Short scenarios share a batch, since each response's numbers ignore its neighbours."""
        plain = all(
            theory is self.theory and method.cov == "classical" and not method.function
            for method, theory in zip(self.methods, self.theories, strict=True)
        )
        without_rows = sufficient.applies(self.theory) & plain
        for from_rows in (False, True):
            members = np.flatnonzero(without_rows != from_rows).tolist()
            members = [member for member in members if (self, member) not in done]
            size = (
                self.scenarios[0].tile_reps
                if from_rows
                else sufficient.tile_reps(self.model.design.width)
            )
            alone = (
                self.model.predictors.drawn
                or self.reps < BLOCK
                or any(m.function for m in self.methods)
            )
            together = 1 if alone else max(1, size // self.reps)
            for start in range(0, len(members), together):
                yield Task(
                    self, members[start : start + together], Tiling(self.reps, size), from_rows
                )

    def _truth_for(self, truth: Floats, x: Floats, y: Floats, fit: FitState) -> Floats:
        """The scenario's truths hold for a user's fit only if it is of the scenario's model, on
        the values that were drawn. Some of them may have been made missing."""
        own, design, rows = self.model.design, fit.design, fit.source
        same = (
            (design.terms, design.intercept) == (own.terms, own.intercept)
            and rows is not None
            and rows.chosen is None
            and not rows.sample.weighted
            and _equal_or_missing(rows.sample.x, x)
            and _equal_or_missing(np.asarray(rows.sample.y), y)
        )
        return truth if same else np.full(design.width + 2, np.nan)

    def run(self, task: Task, tile: int) -> list[tuple[Tallies, FitState | None]]:
        """Each method's tallies, with a segment for each member, and its fit."""
        members, count = task.members, len(range(*task.tiling.bounds(tile)))
        streams = [Stream(self.keys[member], tile) for member in members]
        bounds, results = np.arange(len(members) + 1) * count, []
        fits: dict[tuple[int, str, int], Stats] = {}
        if task.from_rows:
            draws = [
                self.scenarios[s].draw_tile(stream, count)
                for s, stream in zip(members, streams, strict=True)
            ]
            (drawn, x, _), y = draws[0], _side_by_side([draw[2] for draw in draws])
            for array in (y, *drawn.values()):
                array.flags.writeable = False  # every method must see the same draws
        else:
            parts = [
                sufficient.draw(self.theory, s, stream, count, self.reps)
                for s, stream in zip(members, streams, strict=True)
            ]
            effects, resid_norm = map(_side_by_side, zip(*parts, strict=True))
            stats = self.model.stats(
                self.theory.fit.mean[members].repeat(count), effects, resid_norm
            )
            fits[id(self.model), "classical", id(None)] = stats
        for method, model, weights, truth in zip(
            self.methods, self.models, self.weights, self.truths, strict=True
        ):
            if method.function:
                result = method.function(self.model.predictors.columns | drawn, y)
                truth_for = partial(self._truth_for, truth[members[0]], x, y)
                tallies = tally_result(result, method, self.alpha, truth_for, count)
                # Each tile of moderated fits has its own prior, and some robust ones their rows.
                joinable = isinstance(result, Fit) and isinstance(
                    result.state.stats.variances, Meat | None
                )
                results.append((tallies, result.state if joinable else None))
                continue
            key = id(model), method.cov, id(weights)
            if key not in fits:
                fits[key] = model.fit(
                    x if model is self.model else model.columns(drawn, count),
                    y,
                    method.cov,
                    weights,
                )
            fit = FitState.without_rows(model.design, fits[key], method.cov)
            settings = method.kind, self.alpha, truth[members], bounds
            tallies = (
                tally_fit(fit, *settings)
                if task.from_rows
                else tally_ordinary(fits[key], model, *settings)
            )
            results.append((tallies, fit))
        return results
