"""Read linear equations in a model's coefficients, such as ``"groupB - groupC = 0"``."""

import re
from itertools import pairwise

import numpy as np

from fastanova.design.arguments import suggestion
from fastanova.design.formula.terms import Design
from fastanova.kernels.simd.arrays import Floats

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_DEEPEST = 50


class _Reader:
    """Parses linear equations. An expression is a vector: each name's multiple, then a constant."""

    def __init__(self, text: str, names: list[str]) -> None:
        self.text, self.names, self.place = text, names, 0
        # Names may hold operators and spaces, so the longest that fits is taken.
        choices = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        name = rf"(`)?(?P<name>{choices})(?(1)`|(?![\w.:]))"
        pattern = rf"[ \t]*(?:{name}|(?P<other>{_NUMBER}|==?|[-+*/(),;\n]))"
        self.tokens: list[tuple[str | None, str | None]] = []
        rest = text.strip()
        while rest:
            if not (found := re.match(pattern, rest)):
                word = re.split(r"[\s=+*/,;]", rest.strip())[0].strip("`")
                raise KeyError(f"the model has no coefficient {word!r}. {suggestion(word, names)}")
            self.tokens.append((found["name"], found["other"]))
            rest = rest[found.end() :]

    def refusal(self, why: str) -> ValueError:
        return ValueError(f"the hypothesis {self.text!r} {why}")

    def take(self, *symbols: str) -> str | None:
        symbol = self.tokens[self.place][1] if self.place < len(self.tokens) else None
        self.place += symbol in symbols
        return symbol if symbol in symbols else None

    def factor(self, depth: int) -> Floats:
        if self.place == len(self.tokens) or depth > _DEEPEST:
            raise self.refusal("is incomplete, or nested too deeply")
        if sign := self.take("+", "-"):
            return self.factor(depth + 1) * (-1 if sign == "-" else 1)
        if self.take("("):
            value = self.total(depth + 1)
            if not self.take(")"):
                raise self.refusal("lacks a closing bracket")
            return value
        (name, symbol), value = self.tokens[self.place], np.zeros(len(self.names) + 1)
        self.place += 1
        if name is not None and self.names.count(name) > 1:
            raise self.refusal(f"is ambiguous: two coefficients are named {name!r}. Use a matrix.")
        if name is not None:
            value[self.names.index(name)] = 1.0
        elif re.fullmatch(_NUMBER, symbol or ""):
            value[-1] = float(symbol or "")
        else:
            raise self.refusal(f"has {symbol!r} where a coefficient or a number should be")
        return value

    def product(self, depth: int) -> Floats:
        value = self.factor(depth)
        while self.place < len(self.tokens):
            (name, following), symbol = self.tokens[self.place], self.take("*", "/")
            if not (symbol or name or following == "("):
                break
            other = self.factor(depth)
            if other[:-1].any() and (symbol == "/" or value[:-1].any()):
                raise self.refusal("is not linear in the coefficients")
            if symbol == "/" and other[-1] == 0:
                raise self.refusal("divides by zero")
            value = (
                value / other[-1]
                if symbol == "/"
                else value[-1] * other
                if other[:-1].any()
                else value * other[-1]
            )
        return value

    def total(self, depth: int) -> Floats:
        value = self.product(depth)
        while sign := self.take("+", "-"):
            value = value + self.product(depth) * (-1 if sign == "-" else 1)
        return value

    def equations(self) -> list[Floats]:
        """Return a row for each equation, left side minus right. A lone expression equals 0."""
        rows: list[Floats] = []
        while self.place < len(self.tokens) or not rows:
            sides = [self.total(0)]
            while self.take("=", "=="):
                sides.append(self.total(0))
            rows += [left - right for left, right in pairwise(sides)] or sides
            if self.place < len(self.tokens) and not self.take(",", ";", "\n"):
                raise self.refusal(f"has {self.tokens[self.place][1]!r} out of place")
            while self.take(",", ";", "\n"):
                pass
        return rows


def read_equations(design: Design, text: str) -> Floats:
    """A row for each equation: the multiples of the coefficients, then the right side.

    A factor's first level, whose coefficient is 0, may be named in a difference of levels.
    """
    coded = [t for t, term in enumerate(design.terms) if term.kind == "factor" and term.skips[0]]
    firsts = {design.terms[t].name + design.terms[t].variables[0].labels[0]: t for t in coded}
    firsts = {name: t for name, t in firsts.items() if name not in design.coef_names}
    reader = _Reader(text, [*design.coef_names, *firsts])
    rows, p = np.array(reader.equations()), design.width
    if design.absorbed and rows[:, 0].any():
        raise reader.refusal("names the intercept, which the absorbed factors have taken")
    for multiples, (name, t) in zip(rows[:, p:-1].T, firsts.items(), strict=True):
        others = rows[:, design.bounds[t] : design.bounds[t + 1]].sum(axis=1)
        if ((multiples != 0) & ~np.isclose(others, -multiples, rtol=1e-12, atol=0)).any():
            raise reader.refusal(
                f"names {name!r}, the first level, which has no coefficient. It may only be "
                "compared with other levels."
            )
    return np.column_stack([rows[:, :p], -rows[:, -1]])
