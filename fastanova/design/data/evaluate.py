"""Compute a formula's variables from a table: arithmetic, and a fixed list of functions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastanova.design.data.columns import Categories, Column, as_categories, numbers_of
from fastanova.design.data.levels import composed, level_label
from fastanova.design.data.table import Table
from fastanova.design.formula.syntax import FormulaError, Node, deparse
from fastanova.kernels.simd.arrays import Floats
from fastanova.runtime.messages import Hint, Message

_CONSTANTS = {"pi": np.pi, "TRUE": 1.0, "FALSE": 0.0, "T": 1.0, "F": 0.0}
_ARITHMETIC = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power}
_COMPARISONS = {
    "<": np.less,
    ">": np.greater,
    "<=": np.less_equal,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}
_ELEMENTWISE = ("exp", "sqrt", "abs", "log2", "log10", "log1p", "expm1", "sin", "cos", "tan")


def _log(x: Floats, base: float | None = None) -> Floats:
    return np.log(x) if base is None else np.log(x) / np.log(base)


class _Tape:
    """Records the values that a transform learns from the fitted rows, and replays them on new
    ones.
    """

    def __init__(self, learned: list[Any], replaying: bool) -> None:
        self.replaying, self._learned, self._replay = replaying, learned, iter(learned)

    def __call__(self, find: Callable[[], Any]) -> Any:
        if self.replaying:
            return next(self._replay)
        self._learned.append(find())
        return self._learned[-1]


def _scale(learn: _Tape, x: Floats, center: float = 1.0, scale: float = 1.0) -> Floats:
    if not {center, scale} <= {0.0, 1.0}:
        raise FormulaError("scale() takes only TRUE or FALSE; write I((x - a) / b) for numbers")
    count = np.count_nonzero(~np.isnan(x), axis=0)
    centred = x - learn(lambda: np.nansum(x, axis=0) / count) if center else x
    if not scale:
        return centred
    return centred / learn(lambda: np.sqrt(np.nansum(centred * centred, axis=0) / (count - 1)))


def _poly(learn: _Tape, x: Floats, degree: float = 1.0, *, raw: float = 0.0) -> Floats:
    """Polynomials that are orthonormal on the observed x, with a first axis of degrees."""
    if np.ndim(degree) or degree != int(degree) or degree < 1:
        raise FormulaError("poly() takes one variable and a whole degree of at least 1")
    seen = ~np.isnan(x)
    distinct = 1 + int(np.count_nonzero(np.diff(np.sort(x, axis=0), axis=0) > 0, axis=0).min())
    if degree >= (len(x) if raw else distinct) and not learn.replaying:
        raise FormulaError(
            f"poly() of degree {degree:g} needs more than the {distinct} distinct values"
        )
    if raw:
        return x ** np.arange(1.0, degree + 1)[:, None, None]

    def overlap(a: Any, b: Any) -> Floats:
        return learn(lambda: (a * b).sum(axis=0))

    centred = np.where(seen, _scale(learn, x), 0.0)
    basis = [seen / np.sqrt(overlap(seen, seen))]
    for _ in range(int(degree)):
        vector = centred * basis[-1]
        for earlier in basis + basis:  # a second pass restores what the first one rounded
            vector -= overlap(earlier, vector) * earlier
        basis.append(vector / np.sqrt(overlap(vector, vector)))
    return np.where(seen, basis[1:], np.nan)


_FUNCTIONS: dict[str, Callable[..., Floats]] = {
    "log": _log,
    "scale": _scale,
    "poly": _poly,
    **{name: lambda x, *, _name=name: getattr(np, _name)(x) for name in _ELEMENTWISE},
}
FACTOR_FUNCTIONS = ("factor", "as.factor")


def _number(node: Node, table: Table) -> Any:
    value = evaluate(node, table)
    if isinstance(value, float):
        return value
    return numbers_of(value, deparse(node)).astype(np.float64, copy=False)


def _compare(node: Node, table: Table) -> Categories:
    left, right = node.args[0], node.args[-1]
    if len(node.args) > 2 or (right.kind == "string" and node.labels[0] not in ("==", "!=")):
        raise FormulaError(
            f"{deparse(node)} is not supported; compare two numbers, or text by == or !="
        )
    if right.kind == "string":
        factor = as_categories(_column(left, table))
        labels = np.array([*map(level_label, factor.levels), ""], dtype=object)
        a, b, missing = labels[factor.codes], composed(right.text), factor.codes < 0
    else:
        a, b = _number(left, table), _number(right, table)
        missing = np.isnan(a) | np.isnan(b)
    codes = np.where(missing, -1, _COMPARISONS[node.labels[0]](a, b))
    return Categories(np.atleast_1d(codes).astype(np.int32), np.array([False, True]))


def _checked(node: Node, result: Any, *operands: Any) -> Any:
    """Raise if a function made a NaN from valid input. R would silently drop those rows."""
    undefined = np.isnan(result)
    if undefined.any():
        for operand in operands:
            undefined = undefined & ~np.isnan(operand)
        if undefined.any():
            row = int(np.nonzero(np.atleast_1d(undefined))[-1][0])
            raise ValueError(
                Message(
                    f"{deparse(node)} is undefined in {np.count_nonzero(undefined)} row(s), "
                    f"first at position {row}. Change the expression, or to drop those values ",
                    Hint.SET_NAN,
                    ".",
                )
            )
    return result if np.ndim(result) else float(result)


def _call(node: Node, table: Table) -> Column | float:
    if node.text in ("I", *FACTOR_FUNCTIONS):
        if len(node.args) != 1:
            raise FormulaError(
                Message(
                    f"{node.text}() takes one argument; set a first level with ", Hint.REFERENCE
                )
            )
        return (
            evaluate(node.args[0], table)
            if node.text == "I"
            else as_categories(_column(node.args[0], table))
        )
    if node.text not in _FUNCTIONS:
        known = ", ".join(["I", *FACTOR_FUNCTIONS, *_FUNCTIONS])
        raise FormulaError(
            f"{node.text}() is not supported here. Formulas may use {known}, and cbind on the left."
        )
    values = [_number(argument, table) for argument in node.args]
    named = {name: value for name, value in zip(node.labels, values, strict=True) if name}
    ordered = [value for name, value in zip(node.labels, values, strict=True) if not name]
    try:
        if node.text in ("poly", "scale"):  # these look at a whole replicate
            if not table.replaying:
                table.learned[node] = []
            elif node not in table.learned:
                raise ValueError(
                    f"each replicate had its own {deparse(node)}, so it has no new values"
                )
            tape = _Tape(table.learned[node], table.replaying)
            result = _FUNCTIONS[node.text](
                tape,
                ordered[0].reshape(ordered[0].size // table.replicates, table.replicates),
                *ordered[1:],
                **named,
            )
            result = result.reshape(*result.shape[:-2], ordered[0].size)
        else:
            result = _FUNCTIONS[node.text](*ordered, **named)
    except (TypeError, AttributeError, IndexError) as error:
        raise FormulaError(f"the arguments of {deparse(node)} are not supported") from error
    return _checked(node, result, *values)


def evaluate(node: Node, table: Table) -> Column | float:
    match node.kind:
        case "name":
            absent = node.text not in table.keys  # recorded, so that new data reads it alike
            is_constant = node.text in _CONSTANTS and table.learned.setdefault(node, absent)
            return _CONSTANTS[node.text] if is_constant else table[node.text]
        case "number":
            return float(node.text)
        case "group":
            return evaluate(node.args[0], table)
        case "unary":
            value = _number(node.args[0], table)
            return -value if node.text == "-" else value
        case "call":
            return _call(node, table)
        case "chain" if node.labels[0] in _COMPARISONS:
            return _compare(node, table)
        case "chain" if node.labels[0] in _ARITHMETIC:
            value = _number(node.args[0], table)
            for symbol, argument in zip(node.labels, node.args[1:], strict=True):
                other = _number(argument, table)
                value = _checked(node, _ARITHMETIC[symbol](value, other), value, other)
            return value
    raise FormulaError(f"{deparse(node)} is not supported inside an expression")


def _column(node: Node, table: Table) -> Column:
    value = table[node.text] if node.kind == "name" else evaluate(node, table)
    if isinstance(value, float) or (
        isinstance(value, Categories) and value.codes.size != table.rows
    ):
        raise FormulaError(f"{deparse(node)} uses no column of the data")
    return value


def variable(node: Node, table: Table) -> Column:
    """A variable's value in each row. Numbers are (rows,), or (degree, rows) from poly."""
    with np.errstate(all="ignore"):
        return _column(node, table)
