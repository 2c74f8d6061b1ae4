"""Where a text file's table starts, and how its cells are written."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ..runtime.extras import optional

NUMBER = r"[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|[Ii]nf(inity)?)"
_SEPARATORS = "\t;,"
_HEAD_LINES, _HEAD_CHARACTERS = 60, 1 << 20


class InputError(Exception):
    """Something that the user can put right."""


@dataclass(frozen=True)
class Reading:
    """What the command line says of its input files."""

    separator: str | None
    decimal: str | None
    skip: int | None
    encoding: str
    na: tuple[str, ...]
    sheet: str | None
    notify: Callable[[str], None]


class Layout(NamedTuple):
    """``open`` gives the bytes, of which ``lines`` come before the first row of data."""

    open: Callable[[], Any]
    encoding: str
    separator: str
    decimal: str
    lines: int
    names: list[str]
    longest_line: int
    padded: bool


def arrow(module: str = "") -> Any:
    return optional("pyarrow" + module, "reading files", "files")


def _sheet_as_text(path: Path, reading: Reading) -> bytes:
    calamine = optional("python_calamine", "reading xlsx", "files")
    try:
        book = calamine.CalamineWorkbook.from_path(path)
        names = book.sheet_names
        if reading.sheet not in (None, *names):
            raise InputError(f"{path} has no sheet {reading.sheet!r}, only {', '.join(names)}")
        sheet = book.get_sheet_by_name(reading.sheet or names[0], load_merged_cells=True)
        rows = sheet.to_python(skip_empty_area=False)
    except calamine.CalamineError as error:
        raise InputError(f"{path} is not a workbook that can be read: {error}") from error
    if len(names) > 1 and reading.sheet is None:
        reading.notify(f"{path}: reading the sheet {names[0]!r}; --sheet chooses another")
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:  # a label that spans rows holds for each
            row[left : left + 1] = rows[top][left : left + 1]
    text = io.StringIO()
    csv.writer(text, delimiter="\t").writerows(
        [repr(cell).removesuffix(".0") if isinstance(cell, float) else cell for cell in row]
        for row in rows
    )
    return text.getvalue().encode()


def _head(opened: Any, encoding: str) -> list[str]:
    lines: list[str] = []
    with io.TextIOWrapper(
        opened, "utf-8-sig" if encoding == "utf-8" else encoding, newline=""
    ) as text:
        for line in itertools.islice(text, _HEAD_LINES):
            lines.append(line)
            if len(lines) > 8 and sum(map(len, lines)) > _HEAD_CHARACTERS:
                break
    return lines


def _records(lines: list[str], separator: str) -> list[tuple[int, list[str]]]:
    """Each row that is not blank, with the line on which it ends."""
    reader = csv.reader(lines, delimiter=separator)
    rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
    return [(line, row) for line, row in rows if any(row)]


def _usual_width(records: list[tuple[int, list[str]]]) -> tuple[int, float]:
    """Of the later rows, and the share of them that have it."""
    later = [len(row) for _, row in records[len(records) // 2 :]]
    width, count = Counter(later[::-1]).most_common(1)[0]
    return width, count / len(later)


def _separator(lines: list[str]) -> str:
    for separator in _SEPARATORS:
        if records := _records(lines, separator):
            width, share = _usual_width(records)
            if width > 1 and share > 0.5:
                return separator
    return ","


def _has_numbers(row: list[str]) -> bool:
    return any(re.fullmatch(NUMBER, cell.replace(",", ".")) for cell in row)


def _header_place(records: list[tuple[int, list[str]]]) -> int:
    """The first row that names nearly every column in use. R leaves out the first name."""
    width = _usual_width(records)[0]
    later = [row for _, row in records[len(records) // 2 :] if len(row) == width]
    in_use = [any(column) for column in zip(*later, strict=True)]
    for place, (_, row) in enumerate(records[:-1]):
        names = [""] * (width - len(row)) + row
        unnamed = sum(used and not name for used, name in zip(in_use, names, strict=False))
        text_follows = not _has_numbers(records[place + 1][1]) and any(map(_has_numbers, later))
        a_title = (
            unnamed and text_follows and all(itertools.compress(records[place + 1][1], in_use))
        )
        first_only = unnamed == 1 and not names[in_use.index(True)]
        if len(names) == width and (not unnamed or (first_only and not a_title)):
            return place
    return 0


def _decimal(path: Path, rows: list[list[str]], separator: str) -> str:
    cells = [cell for row in rows for cell in row]
    commas = [
        cell for cell in cells if "," in cell and re.fullmatch(NUMBER, cell.replace(",", "."))
    ]
    if not commas:
        return "."
    if any("." in cell and re.fullmatch(NUMBER, cell) for row in rows for cell in row[1:]):
        return "."
    if separator != ";" and all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell) for cell in commas):
        raise InputError(
            f"{path}: the comma in {commas[0]!r} may mark decimals or thousands. Pass --decimal , "
            "or save the file without thousands separators."
        )
    return ","


def find_layout(path: Path, reading: Reading) -> Layout:
    pa, encoding, separator = arrow(), reading.encoding, reading.separator
    source: Any = str(path)
    if in_sheet := path.suffix.lower() in (".xlsx", ".xlsm", ".xls"):
        source, encoding, separator = pa.py_buffer(_sheet_as_text(path, reading)), "utf-8", "\t"
    compression = "gzip" if path.suffix.lower() == ".gz" else None

    def opened() -> Any:
        return pa.input_stream(source, compression)

    skipped = reading.skip or 0
    lines = _head(opened(), encoding)[skipped:]
    separator = separator or _separator(lines)
    records = _records(lines, separator)
    if len(records) < 2:
        raise InputError(f"{path} has no rows under a header")
    place = 0 if reading.skip is not None else _header_place(records)
    if place:
        reading.notify(f"{path}: taking line {records[place][0]} as the header; see --skip")
    (line, names), width = records[place], _usual_width(records[place + 1 :])[0]
    if len(names) not in (width, width - 1):
        raise InputError(
            f"{path}: the header has {len(names)} names, but the rows have {width} cells. "
            "See --sep, and --skip for lines above the header."
        )
    rows = [row for _, row in records[place + 1 :]]
    decimal = "." if in_sheet else reading.decimal or _decimal(path, rows, separator)
    names = [""] * (width - len(names)) + names
    padded = any(f"{separator} " in text or f" {separator}" in text for text in lines[line:])
    longest = max(map(len, lines))
    return Layout(opened, encoding, separator, decimal, skipped + line, names, longest, padded)
