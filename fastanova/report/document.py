"""Write lines and tables as text, Markdown, HTML or LaTeX, escaping all their content."""

import html
import re
import unicodedata
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import NamedTuple


class Grid(NamedTuple):
    """A table whose first column names the rows. ``marks`` left-aligns the last, for stars."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    marks: bool = False


Block = str | Grid

_LATEX = {
    **{symbol: "\\" + symbol for symbol in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",  # the default text font has none
    # After the \\ that ends a row, these would be read as its options.
    "[": "{[}",
    "*": "{*}",
}
_MARKDOWN_SPECIAL = re.compile(
    r"[\\`*_\[\]|~$#@]|^[-+=](?!\d)|(?<=^\d)[.)](?= )|:(?=//)|(?<=www)\."
)


def _printable(text: str) -> str:
    """Show control characters, which could break a row or command a terminal, as escapes."""
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    )


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF")
        for c in text
    )


def _sides(grid: Grid) -> list[str]:
    return ["l", *["r"] * (len(grid.header) - 1 - grid.marks), *["l"] * grid.marks]


def _aligned(rows: Sequence[Sequence[str]], sides: Sequence[str]) -> list[list[str]]:
    widths = [max(map(_width, cells)) for cells in zip(*rows, strict=True)]

    def pad(cell: str, width: int, side: str) -> str:
        space = " " * (width - _width(cell))
        return cell + space if side == "l" else space + cell

    return [list(map(pad, row, widths, sides, strict=False)) for row in rows]


def _text_grid(grid: Grid) -> str:
    rows = _aligned([grid.header, *grid.rows], _sides(grid))
    if not any(row[0] for row in rows):  # R prints a named vector with a space after each cell
        return "\n".join(" ".join(row[1:]) + " " for row in rows)
    return "\n".join(" ".join(row) for row in rows)


def _markdown(text: str) -> str:
    return html.escape(_MARKDOWN_SPECIAL.sub(lambda found: "\\" + found[0], text), quote=False)


def _markdown_grid(grid: Grid) -> str:
    rule = [":--" if side == "l" else "--:" for side in _sides(grid)]
    rows = _aligned([grid.header, rule, *grid.rows], _sides(grid))
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _html_grid(grid: Grid) -> str:
    styles = [f' style="text-align: {"left" if side == "l" else "right"}"' for side in _sides(grid)]

    def row(cells: Sequence[str], tags: Sequence[str]) -> str:
        parts = (
            f"<{tag}{style}>{cell}</{tag}>"
            for cell, tag, style in zip(cells, tags, styles, strict=True)
        )
        return f"<tr>{''.join(parts)}</tr>"

    count = len(grid.header)
    body = "\n".join(row(cells, ["th", *["td"] * (count - 1)]) for cells in grid.rows)
    header = row(grid.header, ["th"] * count)
    return f"<table>\n<thead>{header}</thead>\n<tbody>\n{body}\n</tbody>\n</table>"


def _latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in text)


def _latex_grid(grid: Grid) -> str:
    header, *rows = (
        " & ".join(row) + r" \\" for row in _aligned([grid.header, *grid.rows], _sides(grid))
    )
    start = rf"\noindent\begin{{tabular}}{{{''.join(_sides(grid))}}}"
    return "\n".join([start, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"])


class _Writer(NamedTuple):
    escape: Callable[[str], str]
    grid: Callable[[Grid], str]
    paragraph: Callable[[list[str]], str]
    page: str = "{}"


_WRITERS = {
    "markdown": _Writer(_markdown, _markdown_grid, "  \n".join),
    "html": _Writer(
        html.escape,
        _html_grid,
        lambda lines: f"<p>{'<br>'.join(lines)}</p>",
        # These classes stop a notebook from reading dollar signs in names as mathematics.
        '<div class="tex2jax_ignore mathjax_ignore">\n{}\n</div>',
    ),
    "latex": _Writer(_latex, _latex_grid, lambda lines: "\\noindent " + " \\\\\n".join(lines)),
}


class Verbatim(str):
    """A line that is written by this package and whose tabs must not be escaped."""


def _escaped(block: Block, escape: Callable[[str], str]) -> Block:
    if isinstance(block, str):
        return escape(block if isinstance(block, Verbatim) else _printable(block))
    header, *rows = (
        [escape(_printable(cell)) for cell in row] for row in [block.header, *block.rows]
    )
    return Grid(header, rows, block.marks)


class Displayed:
    """Something that prints as text, and shows as HTML in a notebook."""

    def _document(self) -> "Document":
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._document().format()

    def _repr_html_(self) -> str:
        return self._document().format("html")


class Document(Displayed):
    """A printable result, as from `Fit.summary`. It shows as text, or as HTML in a notebook.

    Examples
    --------
    >>> summary = fa.ols([1, 2, 3, 4], [1.1, 1.9, 3.2, 3.8]).summary()
    >>> "tabular" in summary.format("latex")
    True
    """

    def __init__(self, *blocks: Block) -> None:
        self._blocks = blocks

    def _document(self) -> "Document":
        return self

    def format(self, to: str = "text") -> str:
        """Return it as a string in ``"text"``, ``"markdown"``, ``"html"`` or ``"latex"``.

        Examples
        --------
        >>> fit = fa.ols([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.8, 5.3])
        >>> "<table>" in fit.summary().format("html")
        True
        """
        if to == "text":
            blocks = (_escaped(block, str) for block in self._blocks)
            return "\n".join(
                block if isinstance(block, str) else _text_grid(block) for block in blocks
            )
        if to not in _WRITERS:
            raise ValueError(f"to must be 'text', 'markdown', 'html' or 'latex', not {to!r}")
        writer, parts = _WRITERS[to], []
        escaped = (_escaped(block, writer.escape) for block in self._blocks if block != "---")
        for is_line, run in groupby(
            escaped, key=lambda block: isinstance(block, str) and block != ""
        ):
            members = list(run)
            if is_line:
                parts.append(writer.paragraph([str(line) for line in members]))
            parts += [writer.grid(block) for block in members if isinstance(block, Grid)]
        return writer.page.format("\n\n".join(parts))
