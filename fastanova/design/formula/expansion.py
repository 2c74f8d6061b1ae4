"""Expand a formula into terms, by the algebra of Wilkinson and Rogers (1973) as R reads it."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from fastanova.design.formula.syntax import (
    BARS,
    COMPARISONS,
    FormulaError,
    Node,
    deparse,
    names_in,
    parse_formula,
)

MOST_TERMS = 20_000
_MOST_PRODUCTS = 1_000_000

_Terms = list[frozenset[int]]


class RandomTerm(NamedTuple):
    """Each level of the crossed ``groups`` has its own effects of the formula ``effects``."""

    groups: tuple[Node, ...]
    effects: str
    correlated: bool


class Formula(NamedTuple):
    """An expanded formula. ``terms`` are in R's order, each as positions in ``variables``."""

    text: str
    responses: tuple[Node, ...]
    response_names: tuple[str, ...]
    several: bool
    variables: tuple[Node, ...]
    terms: tuple[tuple[int, ...], ...]
    intercept: bool
    absorbed: tuple[tuple[Node, ...], ...] = ()
    random: tuple[RandomTerm, ...] = ()


def _distinct(terms: Iterable[frozenset[int]]) -> _Terms:
    found = list(dict.fromkeys(terms))
    if len(found) > MOST_TERMS:
        raise FormulaError(f"the formula has over {MOST_TERMS:,} terms; ask for fewer interactions")
    return found


def _products(left: _Terms, right: _Terms) -> _Terms:
    if len(left) * len(right) > _MOST_PRODUCTS:
        raise FormulaError(
            f"the formula crosses {len(left):,} terms with {len(right):,}; "
            "ask for fewer interactions"
        )
    return _distinct(a | b for a in left for b in right)


class _Expander:
    def __init__(self, dot: tuple[str, ...]) -> None:
        self.dot = dot
        self.variables: dict[Node, int] = {}
        self.intercept = True

    def variable(self, node: Node) -> frozenset[int]:
        return frozenset([self.variables.setdefault(node, len(self.variables))])

    def expand(self, node: Node, adding: bool) -> _Terms:
        match node.kind:
            case "name" if node.text == ".":
                if not self.dot:
                    raise FormulaError("'.' stands for the other columns, and there are none")
                return [self.variable(Node("name", name)) for name in self.dot]
            case "call" if node.text == "Error":
                raise FormulaError(
                    f"in place of {deparse(node)}, use fastanova.repeated with subject=, or a "
                    "random effect such as (1 | subject)"
                )
            case "chain" if node.labels[0] in BARS:
                raise FormulaError(
                    f"({deparse(node)}) is a random effect, which can only be added to "
                    "a formula, with +"
                )
            case "name" | "call":
                return [self.variable(node)]
            case "number" if node.text in ("0", "1"):
                self.intercept = adding == (node.text == "1")
                return []
            case "group":
                return self.expand(node.args[0], adding)
            case "unary":
                terms = self.expand(node.args[0], adding == (node.text == "+"))
                return terms if node.text == "+" else []
            case "chain" if node.labels == ("^",):
                return self.power(node, adding)
            case "chain" if node.labels[0] not in COMPARISONS:
                return self.chain(node, adding)
        raise FormulaError(
            f"{deparse(node)} is not a term; put arithmetic inside I(), as in I(2 * x)"
        )

    def power(self, node: Node, adding: bool) -> _Terms:
        exponent = node.args[1]
        if exponent.kind != "number" or not exponent.text.isdigit() or int(exponent.text) < 1:
            raise FormulaError(
                f"in {deparse(node)}, ^ crosses terms; for a power use I({deparse(node)})"
            )
        terms = base = self.expand(node.args[0], adding)
        for _ in range(min(int(exponent.text), len(base)) - 1):
            terms = _products(base, terms)
        return terms

    def chain(self, node: Node, adding: bool) -> _Terms:
        left = self.expand(node.args[0], adding)
        for operator, argument in zip(node.labels, node.args[1:], strict=True):
            right = self.expand(argument, adding != (operator == "-"))
            if operator not in "+-" and not (left and right):
                raise FormulaError(f"in {deparse(node)}, each side of {operator} must have a term")
            match operator:
                case "+":
                    left = left + right
                case "-":
                    removed = set(right)
                    left = [term for term in left if term not in removed]
                case ":":
                    left = _products(left, right)
                case "*":
                    left = _distinct(left + right + _products(left, right))
                case "/":
                    left = _distinct(left + _products([frozenset().union(*left)], right))
                case "%in%":
                    left = _products(left, [frozenset().union(*right)])
        return _distinct(left)


def _absorbed(node: Node) -> tuple[tuple[Node, ...], ...]:
    """Each factor to absorb, as the variables that are crossed to make it."""
    expander = _Expander(())
    terms = [] if "." in names_in(node) else expander.expand(node, adding=True)
    if not terms or not expander.intercept:
        raise FormulaError(f"after |, name the factors to absorb, not {deparse(node)}")
    nodes, finest = tuple(expander.variables), [x for x in terms if not any(x < y for y in terms)]
    return tuple(tuple(nodes[k] for k in sorted(term)) for term in finest)


def _random_terms(node: Node) -> list[RandomTerm]:
    """Those of ``effects | groups``, where a/b stands for a and a:b."""
    (effects, groups), expander = node.args, _Expander(())
    nested = groups.kind != "chain" or set(groups.labels) <= {"/", ":"}
    terms = expander.expand(groups, adding=True) if nested and "." not in names_in(node) else []
    if not terms:
        raise FormulaError(f"in ({deparse(node)}), name one grouping after the bar: g, a:b or a/b")
    nodes, text = tuple(expander.variables), f"~ {deparse(effects)}"
    return [
        RandomTerm(tuple(nodes[k] for k in sorted(term)), text, node.labels == ("|",))
        for term in terms
    ]


def _without_random(node: Node, found: list[RandomTerm]) -> Node | None:
    """The fixed part of a sum, if it has one. Its random terms go to ``found``."""
    if node.kind == "group" and node.args[0].labels[:1] in (("|",), ("||",)):
        found += _random_terms(node.args[0])
        return None
    if node.kind != "chain" or node.labels[0] not in "+-":
        return node
    parts = [
        (sign, _without_random(x, found) if sign == "+" else x)
        for sign, x in zip("+" + "".join(node.labels), node.args, strict=True)
    ]
    signs, kept = zip(
        ("+", Node("number", "1")), *((sign, x) for sign, x in parts if x), strict=True
    )
    return Node("chain", "", kept, signs[1:]) if len(kept) > 1 else None


@lru_cache(maxsize=256)
def expand(text: str, columns: tuple[str, ...] = (), may_absorb: bool = False) -> Formula:
    """Read a formula. ``.`` stands for the ``columns`` that are not on its left."""
    left, right = parse_formula(text)
    several = left is not None and left.kind == "call" and left.text == "cbind"
    responses = () if left is None else left.args if several else (left,)
    given = left.labels if left is not None and several else ("",) * len(responses)
    on_left, whole = names_in(left) if left else set(), right
    absorbed: tuple[tuple[Node, ...], ...] = ()
    if right.labels == ("|",):
        if not may_absorb:
            raise FormulaError(f"only lm can absorb factors; write those of {text!r} as terms")
        right, after = right.args
        absorbed, on_left = _absorbed(after), on_left | names_in(after)
    random: list[RandomTerm] = []
    right = _without_random(right, random) or Node("number", "1")
    if random and (absorbed or not may_absorb):
        problem = "cannot go with absorbed factors" if absorbed else "are fitted only by lm"
        raise FormulaError(f"{text!r} has random effects, which {problem}")
    on_left = on_left.union(*(names_in(node) for term in random for node in term.groups))
    expander = _Expander(tuple(name for name in columns if name not in on_left))
    terms = sorted(expander.expand(right, adding=True), key=len)
    for response in responses:
        if frozenset([expander.variables.get(response, -1)]) in terms:
            raise FormulaError(
                f"the response {deparse(response)} is also a term; remove it from the right"
            )
    expander.intercept |= bool(absorbed)  # they span it
    if not terms and not expander.intercept:
        raise FormulaError(f"the formula {text!r} has neither terms nor an intercept")
    return Formula(
        f"{deparse(left) + ' ' if left else ''}~ {deparse(whole)}",
        responses,
        given,
        several,
        tuple(expander.variables),
        tuple(tuple(sorted(term)) for term in terms),
        expander.intercept,
        absorbed,
        tuple(dict.fromkeys(random)),
    )


def merge(formulas: Sequence[Formula]) -> Formula:
    """Combine formulas: the first's responses, all variables, and a term per variable used."""
    nodes = tuple(dict.fromkeys(node for formula in formulas for node in formula.variables))
    used = {formula.variables[k] for formula in formulas for term in formula.terms for k in term}
    terms = tuple((k,) for k, node in enumerate(nodes) if node in used)
    return formulas[0]._replace(variables=nodes, terms=terms)
