"""R's expression syntax: text to a tree, and a tree to the text that R would print.

The tree is only ever interpreted, so a formula can run no code.
"""

import re
from typing import Literal, NamedTuple, NoReturn

import numpy as np


class FormulaError(ValueError):
    """A formula that is not R's syntax, or that asks for something unsupported.

    Examples
    --------
    >>> try:
    ...     fa.lm("y ~ (x", {"x": [1, 2, 4], "y": [1, 3, 4]})
    ... except fa.FormulaError:
    ...     print("mistyped")
    mistyped
    """


class Node(NamedTuple):
    """A node of a formula's syntax tree. ``text`` is the name, literal, function or operator.

    In a chain, ``labels`` are the operators that join ``args`` from the left. In a call, they are
    the arguments' names, or empty strings.
    """

    kind: Literal["name", "number", "string", "call", "group", "unary", "chain"]
    text: str = ""
    args: tuple["Node", ...] = ()
    labels: tuple[str, ...] = ()


_NAME = r"(?:[^\W\d]|\.(?!\d))[\w.]*"
_TOKEN = re.compile(
    rf"""\s*(?:
    (?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?L?)
    |(?P<name>{_NAME}|`(?:[^`\\]|\\.)+`)
    |(?P<string>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
    |(?P<symbol>%in%|\*\*|\|\||[<>=!]=|[-+*/^:~(),=<>|]))""",
    re.VERBOSE,
)
COMPARISONS = ("<", ">", "<=", ">=", "==", "!=")
BARS = ("|", "||")
_LOOSEST_FIRST = (COMPARISONS, ("+", "-"), ("*", "/"), ("%in%",), (":",))
_UNSPACED = ("/", "^", ":")
_DEEPEST = 40
# What a formula that cannot be read was probably meant to say. The first that matches counts.
_REMEDIES = (
    (r"\w\$[\w.]|\w\[[\[,\"']", " Name a column alone, as x in place of d$x."),
    (r"\w::", " Name a function alone, as poly in place of stats::poly."),
    (r"\|", " Write random effects as (1 | g), and absorbed factors after one |: y ~ x | a + b."),
    (
        r"[^-+*/^:~(),=<>\w\s.]|[\w)]\s+[\w(]|\b\d+[^\W\d]",
        " Put a name with spaces or symbols in `backticks`.",
    ),
    ("", ""),
)


class _Parser:
    def __init__(self, text: str) -> None:
        self.text, self.position, self.depth = text.rstrip(), 0, 0
        self.kind = self.token = ""
        self.calls = 0  # that are open, inside which a bar means nothing
        self.advance()

    def fail(self, problem: str) -> NoReturn:
        unquoted = re.sub(r"`[^`]*`", "x", self.text)
        remedy = next(remedy for sign, remedy in _REMEDIES if re.search(sign, unquoted))
        raise FormulaError(f"cannot read the formula {self.text!r}: {problem}.{remedy}")

    def advance(self) -> str:
        passed = self.token
        match = _TOKEN.match(self.text, self.position)
        if match:
            self.kind, self.position = match.lastgroup or "", match.end()
            self.token = "^" if match[self.kind] == "**" else match[self.kind]
        elif self.position < len(self.text):
            self.fail(f"{self.text[self.position :].lstrip()[0]!r} is not supported")
        else:
            self.kind = self.token = ""
        return passed

    def expect(self, token: str) -> None:
        if self.token != token:
            wanted, found = (repr(text) if text else "the end" for text in (token, self.token))
            self.fail(f"expected {wanted} but found {found}")
        self.advance()

    def expression(self, level: int = 0) -> Node:
        if level == len(_LOOSEST_FIRST):
            return self.power()
        args, operators = [self.expression(level + 1)], []
        while self.token in _LOOSEST_FIRST[level]:
            operators.append(self.advance())
            args.append(self.expression(level + 1))
        return Node("chain", "", tuple(args), tuple(operators)) if operators else args[0]

    def power(self) -> Node:
        self.depth += 1
        if self.depth > _DEEPEST:
            self.fail(f"it is nested more than {_DEEPEST} deep")
        if self.token in ("+", "-"):
            node = Node("unary", self.advance(), (self.power(),))
        else:
            node = self.atom()
            if self.token == "^":
                node = Node("chain", labels=(self.advance(),), args=(node, self.power()))
        self.depth -= 1
        return node

    def atom(self) -> Node:
        kind, token = self.kind, self.advance()
        if kind == "number":
            return Node("number", number_label(float(token.rstrip("L"))))
        if kind == "string":
            return Node("string", _unquoted(token))
        if kind == "name":
            name = _unquoted(token) if token[0] == "`" else token
            return self.call(name) if self.token == "(" else Node("name", name)
        if token != "(":
            self.fail(
                f"expected a name or a number but found {repr(token) if token else 'the end'}"
            )
        inner = self.expression()
        if self.token in BARS and not self.calls:
            inner = Node("chain", labels=(self.advance(),), args=(inner, self.expression()))
        self.expect(")")
        return Node("group", "", (inner,))

    def call(self, function: str) -> Node:
        args: list[Node] = []
        labels, self.calls = [], self.calls + 1
        while not args or self.token == ",":
            self.advance()
            argument, label = self.expression(), ""
            if self.token == "=" and argument.kind == "name":
                self.advance()
                argument, label = self.expression(), argument.text
            args.append(argument)
            labels.append(label)
        self.expect(")")
        self.calls -= 1
        return Node("call", function, tuple(args), tuple(labels))


def _unquoted(token: str) -> str:
    return re.sub(r"\\([\\`'\"])", r"\1", token[1:-1])


def parse_formula(text: str) -> tuple[Node | None, Node]:
    """The left side, if there is one, and the right."""
    if "~" not in text:
        raise FormulaError(f"the formula {text!r} has no '~'. Write it as 'y ~ x', or '~ x'.")
    parser = _Parser(text)
    left = None if parser.token == "~" else parser.expression()
    parser.expect("~")
    right = parser.expression()
    if parser.token == "|":
        right = Node("chain", labels=(parser.advance(),), args=(right, parser.expression()))
    parser.expect("")
    return left, right


def number_label(value: float) -> str:
    """A number as R writes it: the shorter of fixed and scientific notation."""
    if not np.isfinite(value):
        return "Inf" if value > 0 else "-Inf"
    fixed = np.format_float_positional(value + 0.0, trim="-")
    scientific = np.format_float_scientific(value + 0.0, trim="-")
    return fixed if len(fixed) <= len(scientific) else scientific


def deparse(node: Node) -> str:
    parts = [deparse(argument) for argument in node.args]
    match node.kind:
        case "name":
            return node.text if re.fullmatch(_NAME, node.text) else f"`{node.text}`"
        case "number":
            return node.text
        case "string":
            return f'"{node.text}"'
        case "call":
            named = (
                f"{label} = {part}" if label else part
                for label, part in zip(node.labels, parts, strict=True)
            )
            return f"{node.text}({', '.join(named)})"
        case "group":
            return f"({parts[0]})"
        case "unary":
            return node.text + parts[0]
    joints = (symbol if symbol in _UNSPACED else f" {symbol} " for symbol in node.labels)
    return parts[0] + "".join(joint + part for joint, part in zip(joints, parts[1:], strict=True))


def label(node: Node) -> str:
    """What a variable is called in results: a column's own name, or its expression."""
    return node.text if node.kind == "name" else deparse(node)


def names_in(node: Node) -> set[str]:
    return {node.text} if node.kind == "name" else set().union(*map(names_in, node.args))
