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
# "None" may well be a level, and "-" a strand, but neither is a number.
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
MISSING_NUMBER = (*MISSING, "na", "Na", "N/a", "NAN", "None", "none", "Null", ".", "-", "?")
_SEPARATORS = "\t;, "
_HEAD_LINES, _HEAD_CHARACTERS = 60, 1 << 20


class InputError(Exception):
    """Something that the user can put right."""


@dataclass(frozen=True)
class Reading:
    """What the command line says of its files. ``skip`` goes by their names, or "" for all."""

    separator: str | None
    decimal: str | None
    skip: dict[str, int]
    quotes: bool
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
    quotes: bool


def arrow(module: str = "") -> Any:
    return optional("pyarrow" + module, "reading files", "files")


def _cell_text(cell: Any, decimal: str) -> Any:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    return getattr(cell, "value", cell)  # a formula's error reads as it would in a CSV file


def _sheet_as_text(path: Path, reading: Reading) -> bytes:
    calamine = optional("python_calamine", "reading xlsx", "files")
    try:
        book = calamine.CalamineWorkbook.from_path(path)
        names = book.sheet_names
        if reading.sheet not in (None, *names):
            raise InputError(f"{path} has no sheet {reading.sheet!r}, only {', '.join(names)}")
        sheet = book.get_sheet_by_name(reading.sheet or names[0], load_merged_cells=True)
        rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    except calamine.CalamineError as error:
        raise InputError(f"{path} is not a workbook that can be read: {error}") from error
    if len(names) > 1 and reading.sheet is None:
        reading.notify(f"{path}: reading the sheet {names[0]!r}; --sheet chooses another")
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:  # a label that spans rows holds for each
            row[left : left + 1] = rows[top][left : left + 1]
    text = io.StringIO()
    csv.writer(text, delimiter="\t").writerows(
        [_cell_text(cell, reading.decimal or ".") for cell in row] for row in rows
    )
    return text.getvalue().encode()


def _head(opened: Any, encoding: str, skip: int) -> list[str]:
    lines: list[str] = []
    with io.TextIOWrapper(
        opened, "utf-8-sig" if encoding == "utf-8" else encoding, newline=""
    ) as text:
        for line in itertools.islice(text, skip, skip + _HEAD_LINES):
            lines.append(line)
            if len(lines) > 8 and sum(map(len, lines)) > _HEAD_CHARACTERS:
                break
    return lines


def _records(lines: list[str], separator: str, quotes: bool) -> list[tuple[int, list[str]]]:
    """Each row that is not blank, with the line on which it ends."""
    reader = csv.reader(
        lines, delimiter=separator, quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    )
    rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
    return [(line, row) for line, row in rows if any(row)]


def _usual_width(records: list[tuple[int, list[str]]]) -> tuple[int, float]:
    """Of the later rows, and the share of them that have it."""
    later = [len(row) for _, row in records[len(records) // 2 :]]
    width, count = Counter(later[::-1]).most_common(1)[0]
    return width, count / len(later)


def _separator(lines: list[str], preferred: str | None, quotes: bool) -> str:
    for separator in (preferred or "") + _SEPARATORS:
        if records := _records(lines, separator, quotes):
            width, share = _usual_width(records)
            # Under one name, commas are decimal marks and spaces are part of the text.
            one_column = (
                separator in ", " and all(len(row) == 1 for _, row in records[:1]) and width == 2
            )
            if width > 1 and share > 0.5 and not (one_column and _lone_name(records)):
                return separator
    return "\t"


def _lone_name(records: list[tuple[int, list[str]]]) -> bool:
    """Whether no row of two names follows a first row of one."""
    return all(len(row) < 2 or _has_numbers(row) for _, row in records[1:2])


def _has_numbers(row: list[str]) -> bool:
    return any(cell in MISSING[1:] or re.fullmatch(NUMBER, cell.replace(",", ".")) for cell in row)


def _header_place(records: list[tuple[int, list[str]]]) -> int:
    """The first row that is no comment or title. R leaves out the first name."""
    width = _usual_width(records)[0]
    later = [row for _, row in records[len(records) // 2 :] if len(row) == width]
    in_use = sum(any(column) for column in zip(*later, strict=True))
    for place, (_, row) in enumerate(records[:-1]):
        named, following = sum(map(bool, row)), records[place + 1][1]
        names_follow = sum(map(bool, following)) >= in_use - 1 and not _has_numbers(following)
        title = named < in_use and names_follow and (named == 1 or any(map(_has_numbers, later)))
        comment = row[0].startswith("#") and (names_follow or following[0].startswith("#"))
        if len(row) in (width, width - 1) and 2 * named >= in_use and not (title or comment):
            return place
    return 0


def _decimal(path: Path, rows: list[list[str]]) -> str:
    cells = (cell for row in rows for cell in row if "," in cell)
    commas = [cell for cell in cells if re.fullmatch(NUMBER, cell.replace(",", "."))]
    if commas and all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell) for cell in commas):
        raise InputError(
            f"{path}: the comma in {commas[0]!r} may mark decimals or thousands. Say which with "
            "--decimal, and save the file without thousands separators."
        )
    points = (
        sum("." in cell and bool(re.fullmatch(NUMBER, cell)) for row in rows for cell in row)
        if commas
        else 0
    )
    return "," if commas and len(commas) >= points else "."


def find_layout(path: Path, reading: Reading) -> Layout:
    pa, encoding = arrow(), reading.encoding
    source: Any = str(path)
    if in_sheet := path.suffix.lower() in (".xlsx", ".xlsm", ".xls"):
        source, encoding = pa.py_buffer(_sheet_as_text(path, reading)), "utf-8"
    compression = "gzip" if path.suffix.lower() == ".gz" else None

    def opened() -> Any:
        return pa.input_stream(source, compression)

    skip, quotes = reading.skip.get(path.name, reading.skip.get("")), reading.quotes or in_sheet
    lines = _head(opened(), encoding, skipped := skip or 0)
    separator = "\t" if in_sheet else _separator(lines, reading.separator, quotes)
    records = _records(lines, separator, quotes)
    if len(records) < 2:
        raise InputError(f"{path} has no rows under a header")
    place = 0 if skip is not None else _header_place(records)
    if place:
        reading.notify(f"{path}: taking line {records[place][0]} as the header; see --skip")
    (line, names), width = records[place], _usual_width(records[place + 1 :])[0]
    if len(names) not in (width, width - 1):
        raise InputError(
            f"{path}: the header has {len(names)} names, but the rows have {width} cells. "
            "See --sep, and --skip for lines above the header."
        )
    rows = [row for _, row in records[place + 1 :]]
    decimal = reading.decimal or ("." if in_sheet else _decimal(path, rows))
    if len(names) < width:  # the rows end with a separator, or start with R's row names
        names = ["", *names] if any(row[-1] for row in rows) else [*names, ""]
    padded = any(f"{separator} " in text or f" {separator}" in text for text in lines[line:])
    longest = max(map(len, lines))
    return Layout(
        opened, encoding, separator, decimal, skipped + line, names, longest, padded, quotes
    )
