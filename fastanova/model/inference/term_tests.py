"""The tests of a fit's terms, each with the estimates that belong to it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanova.kernels.inference.hypothesis import COEFFICIENTS
from fastanova.kernels.simd.arrays import Floats
from fastanova.model.inference import estimates, sums_of_squares
from fastanova.model.inference.axis import Axis
from fastanova.model.inference.cautions import warn_if_liberal
from fastanova.model.inference.clustered import Question
from fastanova.model.inference.coefficients import Coefficients
from fastanova.model.inference.ftests import FTests, quiet
from fastanova.model.inference.state import FitState
from fastanova.model.inference.sums_of_squares import Tested


class TestState(NamedTuple):
    """One F test for each response. ``estimates`` gives the columns that stand beside it."""

    term: str
    tests: FTests
    axis: Axis
    mean: Floats
    status: NDArray[np.uint8]
    estimates: Callable[[], dict[str, Floats]] = dict
    title: str = "F test"
    contrast: str | None = None

    @staticmethod
    def of_fit(fit: FitState, term: str, tests: FTests, **more: Any) -> "TestState":
        return TestState(
            term,
            tests.row(0) if tests.df_resid.ndim == 2 else tests,
            fit.axis,
            fit.mean,
            fit.stats.status,
            **more,
        )


@dataclass(frozen=True)
class TableState:
    """The test of every term, by the sums of squares of type ``kind``."""

    fit: FitState
    kind: int
    tested: Tested

    @cached_property
    def mean_squares(self) -> Floats:
        with quiet():
            return self.tested.ss / self.tested.tests.df

    def row(self, position: int) -> TestState:
        return _of_term(self.fit, self.tested.tests.row(position), position, self.kind)


def _of_term(fit: FitState, tests: FTests, position: int, kind: int) -> TestState:
    term, found = fit.design.terms[position], partial(estimates.of_term, fit, position, kind)
    return TestState.of_fit(fit, term.name, tests, estimates=found, contrast=term.contrast)


def _warn_of_terms(fit: FitState, positions: Sequence[int], kind: int) -> None:
    def ask() -> Question:
        if kind == 1:
            return Question(sums_of_squares.entering_in_order(design.bounds), len(positions), False)
        later = [sums_of_squares.later_terms(design, position, kind) for position in positions]
        coding = sums_of_squares.coding_for(design, kind)
        return Question(sums_of_squares.entering_last(positions, later, *coding), len(later), False)

    design = fit.design
    warn_if_liberal(fit, [design.term_names[position] for position in positions], ask)


def coefficients(fit: FitState) -> Coefficients:
    """For their tests and intervals."""
    names = [""] * fit.design.intercept + list(fit.design.coef_names[fit.design.intercept :])
    warn_if_liberal(fit, names, partial(Question, COEFFICIENTS, len(names), True))
    return fit.coefficients


def type_two(fit: FitState, position: int) -> TestState:
    _warn_of_terms(fit, [position], 2)
    ask = partial(sums_of_squares.type_two, fit.stats, fit.design, fit.source, [position])
    return _of_term(fit, Tested(fit.stats, ask).tests, position, 2)


def overall(fit: FitState) -> TestState:
    terms, found = fit.design.terms, partial(estimates.of_model, fit)
    together = sums_of_squares.entering_in_order(fit.design.bounds[[0, -1]])
    warn_if_liberal(fit, ["the whole model"], partial(Question, together, 1, False))
    contrast = terms[0].contrast if len(terms) == 1 else None
    return TestState.of_fit(fit, "overall", fit.model.tests, estimates=found, contrast=contrast)


def table(fit: FitState, kind: int) -> TableState:
    _warn_of_terms(fit, range(len(fit.design.terms)), kind)
    return TableState(fit, kind, fit.terms(kind))
