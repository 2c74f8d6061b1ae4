"""Read tables and matrices from CSV, TSV, Parquet and xlsx files."""

import csv
import itertools
import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .layout import MISSING, MISSING_NUMBER, NUMBER, InputError, Layout, Reading, arrow, find_layout

_BLOCK_BYTES, _LINES_A_BLOCK, _CELLS_A_BATCH = 1 << 22, 256, 1 << 22
_TOTALS = ("total", "totals", "grand total", "sum", "mean", "average")
_PARQUET = (".parquet", ".pq")


class Matrix(NamedTuple):
    """``values`` is as the file has it: a row for each of ``row_ids``."""

    path: Path
    values: NDArray[np.float64]
    row_ids: list[str]
    column_ids: list[str]
    ignored: set[str]


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    """Say what a reader's errors mean for the user's file."""
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    try:
        yield
    except (UnicodeError, OSError, csv.Error, arrow().ArrowException) as error:
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            raise InputError(
                f"{path} is not in the expected encoding. Name its own, as in --encoding cp1252 "
                "or --encoding utf-16."
            ) from error
        raise InputError(f"{path} cannot be read: {str(error)[:300]}") from error


def _csv_options(layout: Layout, types: list[Any], missing: Sequence[str]) -> dict[str, Any]:
    module, numbered = arrow(".csv"), [str(k) for k in range(len(types))]

    def skip_if_blank(row: Any) -> str:
        return "error" if row.text.replace(layout.separator, "").strip() else "skip"

    block = max(_BLOCK_BYTES, _LINES_A_BLOCK * layout.longest_line)
    return {
        "read_options": module.ReadOptions(
            block_size=max(min(block, 1 << 26), 2 * layout.longest_line),
            skip_rows=layout.lines,
            column_names=numbered,
            encoding=layout.encoding,
        ),
        "parse_options": module.ParseOptions(
            delimiter=layout.separator,
            quote_char='"' if layout.quotes else False,
            newlines_in_values=len(set(types)) == 1,
            invalid_row_handler=skip_if_blank,
        ),
        "convert_options": module.ConvertOptions(
            column_types=dict(zip(numbered, types, strict=True)),
            null_values=missing,
            decimal_point=layout.decimal,
        ),
    }


def require_distinct(names: Sequence[str], what: str, hint: str = "") -> None:
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise InputError(f"{what} is repeated: {listed(repeated)}{hint}")


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:5])) + f" and {len(names) - 5:,} more" * (len(names) > 5)


def _id_position(path: Path, names: list[str], wanted: str | None, default: int) -> int:
    if wanted is not None and wanted not in names:
        raise InputError(f"{path} has no column {wanted!r}, only {listed(names)}")
    return default if wanted is None else names.index(wanted)


def _is_row_number(field: Any) -> bool:
    """pandas stores the positions that a filtered frame's rows once had."""
    return field.name.startswith("__index_level_") and arrow().types.is_integer(field.type)


def _parquet_ids(schema: Any) -> int:
    """pandas stores a frame's index last."""
    [index, *_] = (schema.pandas_metadata or {}).get("index_columns") or [None]
    stored = isinstance(index, str) and not _is_row_number(schema.field(index))
    return schema.names.index(index) if stored else 0


def _missing_codes(reading: Reading) -> list[float]:
    return [float(text) for text in reading.na if re.fullmatch(NUMBER, text)]


def without_missing(column: Any, reading: Reading, usual: Sequence[str] = ()) -> Any:
    pa, pc = arrow(), arrow(".compute")
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return pc.if_else(
            pc.is_in(column, pa.array([*usual, *reading.na], column.type)), None, column
        )
    if (codes := _missing_codes(reading)) and (
        pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    ):
        return pc.if_else(
            pc.is_in(column.cast(pa.float64(), safe=False), pa.array(codes)), None, column
        )
    return column


def _require_own_lines(path: Path, layout: Layout, column: Any) -> None:
    """A quote that is never closed, or is closed rows later, swallows the rows between."""
    pc = arrow(".compute")
    separators = pc.count_substring(column, layout.separator)
    long = column.filter(pc.greater_equal(separators, len(layout.names) - 1))
    broken = pc.match_substring_regex(long, f"[\\r\\n].*{re.escape(layout.separator)}")
    for text in long.filter(broken)[:1].to_pylist():
        raise InputError(
            f"{path}: the quoted cell {text[:30]!r} runs on through other rows. If its quotation "
            "mark is only text, pass --no-quotes."
        )


def as_ids(column: Any) -> list[str]:
    return [(text or "").strip() for text in column.cast(arrow().string()).to_pylist()]


def typed(texts: Any, decimal: str, reading: Reading) -> Any:
    """A column of text as numbers if all are, and else as text."""
    pa, pc = arrow(), arrow(".compute")
    known = pc.replace_substring(without_missing(texts, reading, MISSING_NUMBER), "−", "-")
    pattern = "^" + NUMBER.replace(r"\.", re.escape(decimal)) + "$"
    if pc.all(pc.match_substring_regex(known, pattern), min_count=0).as_py():
        plain = pc.replace_substring(pc.utf8_ltrim(known, "+"), ",", ".")
        whole = pc.all(pc.match_substring_regex(plain, r"^-?\d{1,18}$")).as_py()
        return without_missing(plain.cast(pa.int64() if whole else pa.float64()), reading)
    return without_missing(texts, reading, MISSING)


class Sheet(NamedTuple):
    """A table's columns. Where it has a ``decimal`` mark, they are all still text."""

    path: Path
    names: list[str]
    columns: list[Any]
    ids: int
    decimal: str | None


def _names_a_total(label: str) -> bool:
    return label.rstrip(":").casefold() in _TOTALS


def _rows_of_data(path: Path, labels: list[str], reading: Reading) -> int:
    """All but any summary rows at the end, unless their labels are used elsewhere too."""
    rows = len(labels)
    while rows and _names_a_total(labels[rows - 1]) and labels.count(labels[rows - 1]) == 1:
        rows -= 1
        reading.notify(f"{path}: leaving out the row {labels[rows]!r}; rename it if it is data")
    return rows


def read_sheet(path: Path, reading: Reading, id_column: str | None = None) -> Sheet:
    pa, pc = arrow(), arrow(".compute")
    with _explained(path):
        if path.suffix.lower() in _PARQUET:
            table = arrow(".parquet").ParquetFile(path).read()
            ids = _id_position(path, table.column_names, id_column, _parquet_ids(table.schema))
            names = ["" if _is_row_number(field) else field.name for field in table.schema]
            return Sheet(path, names, table.columns, ids, None)
        layout = find_layout(path, reading)
        options = _csv_options(layout, [pa.string()] * len(layout.names), ())
        columns = [
            pc.utf8_trim_whitespace(x) for x in arrow(".csv").read_csv(layout.open(), **options)
        ]
    filled = np.array([pc.not_equal(column, "").to_numpy() for column in columns])
    kept = [bool(name or cells.any()) for name, cells in zip(layout.names, filled, strict=True)]
    names = list(itertools.compress(layout.names, kept))
    columns = [column.filter(filled.any(axis=0)) for column in itertools.compress(columns, kept)]
    for column in columns:
        _require_own_lines(path, layout, column)
    if any(map(_names_a_total, as_ids(columns[0][-1:]))):
        rows = _rows_of_data(path, as_ids(columns[0]), reading)
        columns = [column[:rows] for column in columns]
    return Sheet(path, names, columns, _id_position(path, names, id_column, 0), layout.decimal)


def _text_batches(
    path: Path, layout: Layout, numeric: list[bool], reading: Reading, memory: float
) -> Iterator[Any]:
    pa = arrow()
    types = [pa.float64() if flag else pa.string() for flag in numeric]
    forms = ("{}", " {}", "{} ") if layout.padded else ("{}",)  # each costs time in every column
    missing = [form.format(text) for text in (*MISSING_NUMBER, *reading.na) for form in forms]
    options = _csv_options(layout, types, missing)
    try:
        if path.stat().st_size * (10 if path.suffix.lower() == ".gz" else 1) * 8 < memory:
            yield from arrow(".csv").read_csv(layout.open(), **options).to_batches()  # in parallel
        else:
            yield from arrow(".csv").open_csv(layout.open(), **options)
    except pa.ArrowInvalid as error:
        if not (found := re.search(r"column #(\d+).*invalid value '(.*)'", str(error))):
            raise
        name = layout.names[int(found[1])]
        raise InputError(
            f"{path}: the column {name!r} holds {found[2][:40]!r}, which is not a number. "
            f"{'See --decimal. ' * bool(re.search(r'[0-9][.,][0-9]', found[2]))}If it means a "
            "missing value pass it with --na. --ignore leaves a column out, and --id names the ids."
        ) from error


def _checked(path: Path, layout: Layout, numeric: list[bool], ids: int, batch: Any) -> Any:
    for k in np.flatnonzero(np.logical_not(numeric)).tolist():
        _require_own_lines(path, layout, batch.column(k))
        if k != ids and not layout.names[k] and any(as_ids(batch.column(k))):
            raise InputError(f"{path}: column {k + 1} has values, but no name in the header")
    return batch


def read_matrix(
    path: Path, reading: Reading, id_column: str | None, ignored: Sequence[str], memory: float
) -> Matrix:
    """Parse a batch of rows at a time. Past ``memory`` bytes they go to a temporary file."""
    pa = arrow()
    with _explained(path):
        if path.suffix.lower() in _PARQUET:
            source = arrow(".parquet").ParquetFile(path)
            names = source.schema_arrow.names
            ids = _id_position(path, names, id_column, _parquet_ids(source.schema_arrow))
            names = ["" if _is_row_number(field) else field.name for field in source.schema_arrow]
        else:
            layout = find_layout(path, reading)
            names, ids = layout.names, _id_position(path, layout.names, id_column, 0)
        numeric = [k != ids and bool(name) and name not in ignored for k, name in enumerate(names)]
        if not any(numeric):
            raise InputError(f"{path} has ids, but no column of numbers; see --sep")
        wanted = np.flatnonzero(numeric).tolist()
        if path.suffix.lower() in _PARQUET:
            for field in itertools.compress(source.schema_arrow, numeric):
                if pa.types.is_string(field.type) or pa.types.is_large_string(field.type):
                    raise InputError(
                        f"{path}: the column {field.name!r} is text; --ignore leaves it out"
                    )
            batches = source.iter_batches(max(1, _CELLS_A_BATCH // len(names)))
            floats = pa.schema([(names[k], pa.float64()) for k in wanted])
        else:
            batches = _text_batches(path, layout, numeric, reading, memory)
            batches, floats = (_checked(path, layout, numeric, ids, x) for x in batches), None

        row_ids: list[str] = []
        held = bytearray()
        with tempfile.TemporaryFile() as spill:
            for batch in batches:
                numbers, own = batch.select(wanted), as_ids(batch.column(ids))
                numbers = numbers if floats is None else numbers.cast(floats, safe=False)
                block = numbers.to_tensor(null_to_nan=True).to_numpy()
                if codes := _missing_codes(reading):
                    block = np.where(np.isin(block, codes), np.nan, block)
                if not all(own):
                    filled = np.array(own, dtype=bool) | ~np.isnan(block).all(axis=1)
                    block, own = block[filled], list(itertools.compress(own, filled))
                row_ids += own
                held += block.reshape(-1).data
                if 16 * len(row_ids) * len(wanted) > memory:
                    spill.write(held)
                    held.clear()
            if not row_ids:
                raise InputError(f"{path} has no rows under its header")
            spill.flush()
            shape = len(row_ids), len(wanted)
            values = (
                np.frombuffer(held).reshape(shape)
                if held
                else np.memmap(spill, np.float64, "r", shape=shape)
            )
    rows = _rows_of_data(path, row_ids, reading)
    return Matrix(
        path,
        values[:rows],
        row_ids[:rows],
        [names[k] for k in wanted],
        set(ignored).intersection(names),
    )
