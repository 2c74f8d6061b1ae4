"""The tests of a fit's terms, each with the estimates that belong to it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanova.kernels.simd.arrays import Floats
from fastanova.model.inference import estimates, sums_of_squares
from fastanova.model.inference.axis import Axis
from fastanova.model.inference.cautions import warn_if_liberal
from fastanova.model.inference.ftests import FTests, quiet
from fastanova.model.inference.state import FitState
from fastanova.model.inference.sums_of_squares import Tested
from fastanova.runtime.caching import cached_property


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
        return TestState(term, tests, fit.axis, fit.stats.mean, fit.stats.status, **more)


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


def type_two(fit: FitState, position: int) -> TestState:
    warn_if_liberal(fit.stats, fit.source, [fit.design.terms[position]])
    ask = partial(sums_of_squares.type_two, fit.stats, fit.design, fit.source, [position])
    return _of_term(fit, Tested(fit.stats, ask).tests, position, 2)


def overall(fit: FitState) -> TestState:
    terms, found = fit.design.terms, partial(estimates.of_model, fit)
    warn_if_liberal(fit.stats, fit.source, terms, together=True)
    contrast = terms[0].contrast if len(terms) == 1 else None
    return TestState.of_fit(fit, "overall", fit.model.tests, estimates=found, contrast=contrast)


def table(fit: FitState, kind: int) -> TableState:
    warn_if_liberal(fit.stats, fit.source, fit.design.terms)
    return TableState(fit, kind, fit.terms(kind))
