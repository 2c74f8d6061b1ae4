"""Where the table in a text file or workbook starts, and how its cells are separated."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fastanova.cli import formats
from fastanova.cli.cells import MISSING_WORDS, NUMBER
from fastanova.cli.formats import FORMATS, Format
from fastanova.cli.reading import InputError, Reading, arrow
from fastanova.design.data.levels import composed
from fastanova.runtime.extras import optional

_SEPARATORS = "\t;, "
_HEAD_LINES, _HEAD_CHARACTERS = 60, 1 << 20
_BLOCK_BYTES, _LINES_A_BLOCK = 1 << 22, 256
_BINARY = re.compile(rb"(?!\xff\xfe|\xfe\xff).*?[\x00-\x08\x0e-\x19]", re.DOTALL)

_Records = list[tuple[int, list[str]]]


class Source(NamedTuple):
    """A text that can be read repeatedly: each call of ``open`` returns a new byte stream."""

    open: Callable[[], Any]
    encoding: str
    quotes: bool

    def lines(self) -> Iterator[str]:
        encoding = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        with io.TextIOWrapper(self.open(), encoding, newline="") as text:
            yield from text


class Layout(NamedTuple):
    """The layout of a text table.

    ``lines`` counts the lines before the data, and ``head`` has the first rows. The first
    ``leading`` columns are annotations, except column ``ids``. ``rows`` is the number that the file
    states, if any. ``decimal`` is None unless an option or the file's format has fixed it.
    """

    source: Source
    separator: str
    decimal: str | None
    lines: int
    names: list[str]
    head: list[str]
    format: Format
    ids: int
    leading: int
    rows: int | None

    def csv_options(self, types: list[Any], missing: Sequence[str], decimal: str) -> dict[str, Any]:
        module, numbered = arrow(".csv"), [str(k) for k in range(len(types))]

        def skip_if_blank(row: Any) -> str:
            text = row.text.replace(self.separator, "").strip()
            return "skip" if text in ("", self.format.closing) else "error"

        longest = max(map(len, [*self.head, ",".join(self.names)]))
        block = max(_BLOCK_BYTES, _LINES_A_BLOCK * longest)
        return {
            "read_options": module.ReadOptions(
                block_size=max(min(block, 1 << 26), 2 * longest),
                skip_rows=self.lines,
                column_names=numbered,
                encoding=self.source.encoding,
            ),
            "parse_options": module.ParseOptions(
                delimiter=self.separator,
                quote_char='"' if self.source.quotes else False,
                newlines_in_values=len(set(types)) == 1,
                invalid_row_handler=skip_if_blank,
            ),
            "convert_options": module.ConvertOptions(
                column_types=dict(zip(numbered, types, strict=True)),
                null_values=missing,
                decimal_point=decimal,
            ),
        }

    def require_own_lines(self, reading: Reading, column: Any) -> None:
        """Raise if a cell seems to span rows, as happens after an unclosed quotation mark."""
        pc = arrow(".compute")
        separators = pc.count_substring(column, self.separator)
        long = column.filter(pc.greater_equal(separators, len(self.names) - 1))
        broken = pc.match_substring_regex(long, f"[\\r\\n].*{re.escape(self.separator)}")
        for text in long.filter(broken)[:1].to_pylist():
            raise reading.refusal(
                f"the quoted cell {text[:30]!r} runs on through other rows. If its quotation mark "
                "is only text, pass --no-quotes."
            )


def _tab_separated(rows: Iterable[Iterable[Any]]) -> Source:
    text = io.StringIO()
    csv.writer(text, delimiter="\t").writerows(rows)
    content = arrow().py_buffer(text.getvalue().encode())
    return Source(lambda: arrow().input_stream(content), "utf-8", quotes=True)


def _cell_text(cell: Any, decimal: str) -> Any:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    return getattr(cell, "value", cell)  # a formula's error reads as it would in a CSV file


def _workbook(path: Path, reading: Reading) -> Source:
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
    return _tab_separated(
        [_cell_text(cell, reading.decimal or ".") for cell in row] for row in rows
    )


def _text_file(path: Path, reading: Reading) -> Source:
    compression = "gzip" if path.suffix.lower() in (".gz", ".bgz") else None
    source = Source(
        lambda: arrow().input_stream(str(path), compression), reading.encoding, reading.quotes
    )
    with source.open() as stream:
        if not reading.encoding.startswith(("utf-16", "utf-32")) and _BINARY.match(
            stream.read(512)
        ):
            raise reading.refusal(
                "it is binary, or has control characters. The binary files that can be read are "
                "named .parquet, .xlsx or, if they are gzipped text, .gz."
            )
    return source


def _head(source: Source, skip: int) -> list[str]:
    lines: list[str] = []
    for line in itertools.islice(source.lines(), skip, skip + _HEAD_LINES):
        lines.append(line)
        if len(lines) > 8 and sum(map(len, lines)) > _HEAD_CHARACTERS:
            break
    return lines


def _quoting(quotes: bool) -> Any:
    return csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE


def records_of(lines: Iterable[str], separator: str, quotes: bool) -> _Records:
    """Each row that is not blank, with the line on which it ends."""
    reader = csv.reader(lines, delimiter=separator, quoting=_quoting(quotes))
    rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
    return [(line, row) for line, row in rows if any(row)]


def _words(lines: Iterable[str], quotes: bool) -> Iterator[list[str]]:
    """Rows whose cells are set apart by any run of spaces and tabs."""
    plain = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(plain, delimiter=" ", skipinitialspace=True, quoting=_quoting(quotes))


def _is_aligned(lines: list[str], quotes: bool) -> bool:
    """Whether spaces pad the columns into line. If not, two spaces enclose an empty cell."""
    padded = any(re.search(r"^ |  | \r?$|\t", line) for line in lines[1:] + lines[:1])
    widths = [len(row) for row in _words(lines, quotes) if row]
    if not (padded and len(widths) > 1 and widths[-1] > 1):
        return False
    start = next(k for k, width in enumerate(widths) if width >= widths[-1] - 1)
    table = widths[widths.index(widths[-1]) :]
    return len(set(table)) == 1 and widths[start] <= widths[-1] and 2 * len(table) >= len(widths)


def _usual_width(records: _Records) -> tuple[int, float]:
    """Return the commonest width in the later half of the rows, and its share of them."""
    later = [len(row) for _, row in records[len(records) // 2 :]]
    width, count = Counter(later[::-1]).most_common(1)[0]
    return width, count / len(later)


def _separator(lines: list[str], preferred: str | None, quotes: bool) -> str | None:
    """Guess the separator. None means that the columns are aligned with spaces."""
    for separator in (preferred or "") + _SEPARATORS:
        if separator == " " and _is_aligned(lines, quotes):
            return None
        if records := records_of(lines, separator, quotes):
            width, share = _usual_width(records)
            # Under a one-name header, commas are decimal marks and spaces are part of the text.
            one_column = (
                separator in ", " and all(len(row) == 1 for _, row in records[:1]) and width == 2
            )
            if width > 1 and share > 0.5 and not (one_column and _lone_name(records)):
                return separator
    return "\t"


def _lone_name(records: _Records) -> bool:
    """Whether no row of two names follows a first row of one."""
    return all(len(row) < 2 or _has_numbers(row) for _, row in records[1:2])


def _has_numbers(row: list[str]) -> bool:
    return any(
        cell in ("NA", *MISSING_WORDS) or re.fullmatch(NUMBER, cell.replace(",", "."))
        for cell in row
    )


def _header_place(records: _Records, wanted: Collection[str]) -> int:
    """Find the header: the first row with all ``wanted`` names, else the first non-title row.

    Comments are skipped too. A header may be one name short, as R writes it.
    """
    width, folded = _usual_width(records)[0], {name.casefold() for name in wanted}
    naming = [
        (len(row) < width, place)
        for place, (_, row) in enumerate(records[:-1])
        if folded and len(row) in (width, width - 1) and folded <= {x.casefold() for x in row}
    ]
    # A full row above would make this one a variable, in a table with a column for each sample.
    if naming and all(
        sum(map(bool, row)) < max(2, width - 1) for _, row in records[: min(naming)[1]]
    ):
        return min(naming)[1]
    later = [row for _, row in records[len(records) // 2 :] if len(row) == width]
    in_use = sum(any(column) for column in zip(*later, strict=True))
    for place, (_, row) in enumerate(records[:-1]):
        named, following = sum(map(bool, row)), records[place + 1][1]
        names_follow = sum(map(bool, following)) >= in_use - 1 and not _has_numbers(following)
        title = named < in_use and names_follow and (named == 1 or any(map(_has_numbers, later)))
        title &= row[0] != "" or named < width - 1
        comment = row[0].startswith("#") and (names_follow or following[0].startswith("#"))
        if len(row) in (width, width - 1) and 2 * named >= in_use and not (title or comment):
            return place
    return 0


def _opening(source: Source) -> tuple[Format, int, dict[str, int]]:
    """Return the format that a file's first lines announce, their count, and the sizes stated."""
    lines = source.lines()
    start = [*itertools.islice(lines, 2), *itertools.takewhile(lambda x: x[0] in "!\r\n\t", lines)]
    for kind in FORMATS:
        if kind.opening and (found := re.match(kind.opening, "".join(start))):
            numbers = {name: int(text) for name, text in found.groupdict().items()}
            return kind, found[0].count("\n"), numbers
    return formats.PLAIN, 0, {}


def _known_header(records: _Records) -> tuple[Format, int] | None:
    for place, (_, row) in enumerate(records[:-1]):
        if found := formats.of_header(row):
            return found[0], place
    return None


def _headless(path: Path, width: int) -> tuple[Format, list[str]] | None:
    for kind in FORMATS:
        if kind.suffix and kind.suffix in path.suffixes[-2:]:
            *first, stem = kind.names
            return kind, [*first, *(f"{stem}{k + 1}" for k in range(width - len(first)))]
    return None


def find_layout(reading: Reading, wanted: Collection[str] = ()) -> Layout:
    """Detect a file's layout. ``wanted`` are names that the header should have."""
    path, skip = reading.path, reading.skip or 0
    csv.field_size_limit(2**31 - 1)  # with the wrong separator, a wide row is one field
    in_book = path.suffix.lower() in (".xlsx", ".xlsm", ".xls")
    source = _workbook(path, reading) if in_book else _text_file(path, reading)
    kind, numbers = formats.PLAIN, dict[str, int]()
    if reading.skip is None:
        kind, skip, numbers = _opening(source)
    lines = _head(source, skip)
    separator = (
        "\t" if in_book or kind.opening else _separator(lines, reading.separator, source.quotes)
    )
    spaced = separator in (None, " ")
    if separator is None:
        source, separator = _tab_separated(_words(source.lines(), source.quotes)), "\t"
        lines = _head(source, skip)
    records = records_of(lines, separator, source.quotes)
    if len(records) < 2:
        raise InputError(f"{path} has no rows under a header")
    fixed, place = bool(kind.opening) or reading.skip is not None, 0
    if not kind.opening and (known := _known_header(records[: 2 if fixed else None])):
        kind, place = known
    elif _has_numbers(records[0][1][-1:]) and (headless := _headless(path, len(records[0][1]))):
        kind, records = headless[0], [(records[0][0] - 1, headless[1]), *records]
    elif not fixed and (place := _header_place(records, wanted)):
        reading.note(f"taking line {records[place][0]} as the header; see --skip")
    (line, names), rows = (
        records[place],
        [x for x in records[place + 1 :] if x[1][0] != kind.closing or not kind.closing],
    )
    if not rows:
        raise InputError(f"{path} has no rows under a header")
    width = _usual_width(rows)[0]
    while len(names) > width and not names[-1]:  # only the header ends with separators
        names = names[:-1]
    if len(names) not in (width, width - 1):
        raise reading.refusal(
            f"the header has {len(names)} names, but the rows have {width} cells. "
            "See --sep, and --skip for lines above the header."
        )
    if len(names) < width:  # the rows end with a separator, or start with R's row names
        names = ["", *names] if any(row[-1] for _, row in rows) else [*names, ""]
        firsts = [row[0] for _, row in rows]
        if spaced and not names[0] and len(set(firsts)) < len(firsts):
            raise reading.refusal(
                f"its rows, such as {' '.join(rows[0][1])!r}, have one more word than its header. "
                "Put labels that have spaces in quotation marks."
            )
    ids, leading = formats.leading_columns(kind, names) or (0, 1 + numbers.get("extra_columns", 0))
    skip += line + numbers.get("extra_rows", 0)
    decimal = reading.decimal or ("." if in_book or kind is not formats.PLAIN else None)
    names, head = list(map(composed, names)), _head(source, skip)
    return Layout(
        source, separator, decimal, skip, names, head, kind, ids, leading, numbers.get("rows")
    )
