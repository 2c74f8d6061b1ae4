"""What a model's columns mean, apart from any data."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from fastanova.design.arguments import suggestion
from fastanova.design.formula.expansion import expand
from fastanova.design.formula.syntax import Node, label
from fastanova.kernels.simd.arrays import Ints

INTERCEPT, RESIDUALS, TOTAL = "(Intercept)", "Residuals", "Total"


class Variable(NamedTuple):
    """A factor with its levels as ``labels``, or a numeric variable with its column suffixes."""

    name: str
    is_factor: bool = False
    labels: tuple[str, ...] = ("",)


class Term(NamedTuple):
    """A product of variables. ``skips`` is 1 for a factor whose first level has no column."""

    variables: tuple[Variable, ...]
    skips: tuple[int, ...]

    @property
    def name(self) -> str:
        return ":".join(variable.name for variable in self.variables)

    @property
    def kind(self) -> str:
        if len(self.variables) > 1:
            return "interaction"
        return "factor" if self.variables[0].is_factor else "numeric"

    @property
    def factors(self) -> list[Variable]:
        return [variable for variable in self.variables if variable.is_factor]

    @property
    def width(self) -> int:
        return math.prod(
            len(v.labels) - skip for v, skip in zip(self.variables, self.skips, strict=True)
        )

    @property
    def contrast(self) -> str | None:
        """Which levels its coefficients compare, if any: ``"b - a"``, or ``"(b - a):x"``."""
        if not (any(self.skips) and self.width):
            return None
        form = "{} - {}" if len(self.variables) == 1 else "({} - {})"
        return ":".join(
            form.format(v.labels[1] if len(v.labels) == 2 else "each level", v.labels[0])
            if skip
            else v.name
            for v, skip in zip(self.variables, self.skips, strict=True)
        )

    def column_names(self) -> list[str]:
        parts = [
            [v.name + text for text in v.labels[skip:]]
            for v, skip in zip(self.variables, self.skips, strict=True)
        ]
        return [":".join(names) for names in combinations(parts)]


def combinations[T](choices: Sequence[Sequence[T]]) -> Iterator[tuple[T, ...]]:
    """The Cartesian product with the first varying fastest, as R orders interaction columns."""
    return (choice[::-1] for choice in itertools.product(*reversed(choices)))


def code_terms(products: Sequence[tuple[Variable, ...]], intercept: bool) -> tuple[Term, ...]:
    """Choose each factor's coding by R's rule (Chambers and Hastie 1992, chapter 2).

    A factor loses its first level if the rest of its term lies within an earlier term.
    Without an intercept, the first factor keeps all its levels.
    """
    terms: list[Term] = []
    within: dict[str, set[int]] = {}
    stands_for_intercept = not intercept
    for position, variables in enumerate(products):
        skips = [0] * len(variables)
        for k, variable in enumerate(variables):
            if variable.is_factor:
                rest = [
                    within.get(other.name, set()) for other in variables if other is not variable
                ]
                has_margin = not rest or bool(set.intersection(*rest))
                skips[k], stands_for_intercept = int(has_margin and not stands_for_intercept), False
        for variable in variables:
            within.setdefault(variable.name, set()).add(position)
        terms.append(Term(variables, tuple(skips)))
    return tuple(terms)


class Recipe(NamedTuple):
    """What is needed to compute a formula's variables from new data.

    ``nodes`` has each variable's expression, ``learned`` the parameters of transforms such as
    ``poly``, and ``weights`` the name of the weights' column.
    """

    nodes: dict[str, Node]
    learned: dict[Node, Any]
    weights: str | None


@dataclass(frozen=True)
class Design:
    """A model's terms. The intercept, if there is one, is column 0 and is not a term.

    Where factors are ``absorbed``, the intercept stands for them, and users never see it.
    """

    terms: tuple[Term, ...]
    intercept: bool
    formula: str
    recipe: Recipe | None = field(default=None, compare=False)
    absorbed: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        seen = {INTERCEPT, RESIDUALS}
        for name in self.term_names:
            if name in seen:
                problem = (
                    "is reserved for a row of the tables"
                    if name in (INTERCEPT, RESIDUALS)
                    else "is used twice"
                )
                raise ValueError(f"the name {name!r} {problem}; rename that column")
            seen.add(name)

    @cached_property
    def term_names(self) -> tuple[str, ...]:
        return tuple(term.name for term in self.terms)

    @cached_property
    def bounds(self) -> Ints:
        """Term t has columns ``bounds[t]:bounds[t + 1]``."""
        widths = (term.width for term in self.terms)
        return np.array(list(itertools.accumulate(widths, initial=int(self.intercept))))

    @cached_property
    def width(self) -> int:
        return self.intercept + sum(term.width for term in self.terms)

    @cached_property
    def coef_names(self) -> tuple[str, ...]:
        names = (name for term in self.terms for name in term.column_names())
        return (*[INTERCEPT] * self.intercept, *names)

    @property
    def shown(self) -> slice:
        """The coefficients that users see."""
        return slice(min(1, len(self.absorbed)), None)

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        return tuple({v.name: v for term in self.terms for v in term.variables}.values())

    @cached_property
    def _variable_names(self) -> list[set[str]]:
        return [{variable.name for variable in term.variables} for term in self.terms]

    @cached_property
    def _interactions(self) -> list[int]:
        return [k for k, term in enumerate(self.terms) if len(term.variables) > 1]

    def containing(self, position: int) -> list[int]:
        """The terms that have all of this one's variables, and more."""
        names = self._variable_names
        return [k for k in self._interactions if names[k] > names[position]]

    def find(self, name: str) -> int:
        """A term's position, however its name is spaced, quoted or ordered."""
        if name in self.term_names:
            return self.term_names.index(name)
        try:
            formula = expand(f"~ {name}")
            if (
                len(formula.terms) == 1
                and formula.intercept
                and len(formula.terms[0]) == len(formula.variables)
            ):
                return self._variable_names.index(set(map(label, formula.variables)))
        except ValueError:
            pass
        raise KeyError(f"the model has no term {name!r}. {suggestion(name, list(self.term_names))}")


def right_side(terms: Iterable[str], intercept: bool) -> str:
    return " + ".join(terms if intercept else ["0", *terms]) or "1"


def numbered(count: int) -> tuple[str, ...]:
    return tuple(f"x{k + 1}" for k in range(count))


@lru_cache(maxsize=16)
def numeric_design(columns: tuple[str, ...] | int, intercept: bool) -> Design:
    """Build a design with a numeric term per column, given their names or their number."""
    names = numbered(columns) if isinstance(columns, int) else columns
    terms = tuple(Term((Variable(name),), (0,)) for name in names)
    return Design(terms, intercept, f"~ {right_side(names, intercept)}")
