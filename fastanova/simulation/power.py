"""Exact power and sample size, from the noncentral F."""

from collections.abc import Callable

import numpy as np

from fastanova.design.arguments import require_probability
from fastanova.model.inference import sums_of_squares
from fastanova.simulation.methods import OVERALL
from fastanova.simulation.scenario import Scenario
from fastanova.simulation.theory import Theory

_MOST_ROWS = 1 << 23
_TINY = 32  # below this n, a scenario's function may fail for want of rows


def _theory_of(scenario: Scenario) -> Theory:
    if not isinstance(scenario, Scenario):
        raise TypeError(f"expected a Scenario, not {type(scenario).__name__}")
    return Theory([scenario.state], scenario.state.model)


def _why_not_exact(theory: Theory) -> str | None:
    if not theory.known[0]:
        return "its design or mean is drawn afresh"
    if not theory.scenarios[0].errors.normal:
        return "its errors are not normal"
    if not theory.equal[0] or theory.sigma2[0] == 0:
        return "it has no single positive error variance"
    return None if theory.represented[0] else "the model does not contain its true mean"


def _power(theory: Theory, term: str, alpha: float, kind: int) -> float:
    """Return the exact power, or NaN if the test does not exist."""
    if reason := _why_not_exact(theory):
        raise ValueError(
            f"this scenario has no exact power, because {reason}. Use fastanova.simulate."
        )
    design = theory.model.design
    row = -1 if term == OVERALL and term not in design.term_names else design.find(term)
    return float(theory.tests(kind, alpha, robust=False)[0][row, 0])


def power(
    scenario: Scenario, term: str = OVERALL, alpha: float = 0.05, type: int | str = 2
) -> float:
    """Return the exact power of a term's F test, or of the ``"overall"`` one, at level ``alpha``.

    The scenario needs a fixed design that contains the true mean, and normal errors of one
    variance. ``type`` is that of the sums of squares, as in `simulate`.

    Examples
    --------
    >>> scenario = fa.Scenario("~ x", {"x": np.linspace(0, 1, 50)}, beta=[1, 1])
    >>> round(fa.power(scenario, "x"), 3)
    0.532
    """
    require_probability(alpha, "alpha")
    value = _power(_theory_of(scenario), term, alpha, sums_of_squares.of_type(type))
    if np.isnan(value):
        raise ValueError(f"{term!r} has no test here: it adds no rank, or there are no residual df")
    return value


def sample_size(
    scenario: Callable[[int], Scenario],
    term: str = OVERALL,
    power: float = 0.8,
    alpha: float = 0.05,
    type: int | str = 2,
) -> int:
    """Return the smallest n for which ``scenario(n)`` has at least this exact `power`.

    ``scenario`` is a function from a whole number n, such as rows or rows per group, to a
    `Scenario`. Power must not fall as n grows. ``term``, ``alpha`` and ``type`` are as in `power`.

    Examples
    --------
    >>> def two_groups(n):
    ...     return fa.Scenario("~ g", {"g": ["a", "b"] * n}, beta=[0, 0.5])
    >>> fa.sample_size(two_groups, "g", power=0.8)
    64
    """
    require_probability(alpha, "alpha")
    require_probability(power, "power")
    kind = sums_of_squares.of_type(type)
    if not callable(scenario):
        raise TypeError("sample_size takes a function that makes a Scenario from n")

    def power_at(n: int) -> tuple[float, int]:
        theory = None
        try:
            theory = _theory_of(scenario(n))
            return _power(theory, term, alpha, kind), theory.model.rows
        except (ValueError, ZeroDivisionError) as error:
            if n >= _TINY or (theory and _why_not_exact(theory)):
                error.add_note(f"This was at n = {n}; sample_size may try any whole number.")
                raise
            return np.nan, n

    too_few, enough = 0, 1
    while not (found := power_at(enough))[0] >= power:
        if enough >= 32 * _TINY and not found[0] > alpha:
            raise ValueError(f"no n gives that power, since {term!r} has no effect or no test")
        if max(enough, found[1]) >= _MOST_ROWS:
            raise ValueError(
                f"the power is only {found[0]:.3g} at n = {enough:,}, the most that is tried"
            )
        too_few, enough = enough, 2 * enough
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if power_at(middle)[0] >= power else (middle, enough)
    return enough
