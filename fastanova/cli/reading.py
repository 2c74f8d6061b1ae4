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

from .layout import NUMBER, InputError, Layout, Reading, arrow, find_layout

# "None" may well be a level, and "-" a strand, but neither is a number.
_MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
_MISSING_NUMBER = (*_MISSING, "na", "Na", "N/a", "NAN", "None", "none", "Null", ".", "-", "?")
_BLOCK_BYTES, _LINES_A_BLOCK, _CELLS_A_BATCH = 1 << 22, 256, 1 << 22
_TOTALS = ("total", "totals", "grand total", "sum")
_PARQUET = (".parquet", ".pq")


class Matrix(NamedTuple):
    """``values`` is as the file has it: a row for each of ``row_ids``."""

    path: Path
    values: NDArray[np.float64]
    row_ids: list[str]
    column_ids: list[str]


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
            newlines_in_values=len(set(types)) == 1,
            invalid_row_handler=skip_if_blank,
        ),
        "convert_options": module.ConvertOptions(
            column_types=dict(zip(numbered, types, strict=True)),
            null_values=missing,
            decimal_point=layout.decimal,
        ),
    }


def require_distinct(names: Sequence[str], what: str) -> None:
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise InputError(f"{what} {'are' if repeated[1:] else 'is'} repeated: {listed(repeated)}")


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:5])) + f" and {len(names) - 5:,} more" * (len(names) > 5)


def _id_position(path: Path, names: list[str], wanted: str | None, default: int) -> int:
    if wanted is not None and wanted not in names:
        raise InputError(f"{path} has no column {wanted!r}, only {listed(names)}")
    return default if wanted is None else names.index(wanted)


def _parquet_ids(schema: Any) -> int:
    """pandas stores a frame's index last."""
    index = (schema.pandas_metadata or {}).get("index_columns", [None]) or [None]
    return schema.names.index(index[0]) if isinstance(index[0], str) else 0


def as_ids(column: Any) -> list[str]:
    return [(text or "").strip() for text in column.cast(arrow().string()).to_pylist()]


def typed(texts: Any, decimal: str, reading: Reading) -> Any:
    """A column of text as numbers if all are, and else as text."""
    pa, pc = arrow(), arrow(".compute")
    known = pc.if_else(pc.is_in(texts, pa.array([*_MISSING_NUMBER, *reading.na])), None, texts)
    known = pc.replace_substring(known, "−", "-")
    pattern = "^" + NUMBER.replace(r"\.", re.escape(decimal)) + "$"
    if pc.all(pc.match_substring_regex(known, pattern), min_count=0).as_py():
        plain = pc.replace_substring(pc.utf8_ltrim(known, "+"), ",", ".")
        whole = pc.all(pc.match_substring_regex(plain, r"^-?\d{1,18}$")).as_py()
        return plain.cast(pa.int64() if whole else pa.float64())
    return pc.if_else(pc.is_in(texts, pa.array([*_MISSING, *reading.na])), None, texts)


class Sheet(NamedTuple):
    """A table's columns. Where it has a ``decimal`` mark, they are all still text."""

    path: Path
    names: list[str]
    columns: list[Any]
    ids: int
    decimal: str | None


def _is_total(path: Path, last_id: str, reading: Reading) -> bool:
    if found := last_id.rstrip(":").casefold() in _TOTALS:
        reading.notify(f"{path}: leaving out the last row, {last_id!r}; rename it if it is data")
    return found


def read_sheet(path: Path, reading: Reading, id_column: str | None = None) -> Sheet:
    pa, pc = arrow(), arrow(".compute")
    with _explained(path):
        if path.suffix.lower() in _PARQUET:
            table = arrow(".parquet").ParquetFile(path).read()
            ids = _id_position(path, table.column_names, id_column, _parquet_ids(table.schema))
            return Sheet(path, table.column_names, table.columns, ids, None)
        layout = find_layout(path, reading)
        options = _csv_options(layout, [pa.string()] * len(layout.names), ())
        columns = [
            pc.utf8_trim_whitespace(x) for x in arrow(".csv").read_csv(layout.open(), **options)
        ]
    filled = np.array([pc.not_equal(column, "").to_numpy() for column in columns])
    kept = [bool(name or cells.any()) for name, cells in zip(layout.names, filled, strict=True)]
    names = list(itertools.compress(layout.names, kept))
    columns = [column.filter(filled.any(axis=0)) for column in itertools.compress(columns, kept)]
    labels = [text for text in as_ids(columns[0]) if text.casefold().rstrip(":") in _TOTALS]
    if len(labels) == 1 and _is_total(path, columns[0][-1].as_py(), reading):
        columns = [column[:-1] for column in columns]
    return Sheet(path, names, columns, _id_position(path, names, id_column, 0), layout.decimal)


def _text_batches(
    path: Path, layout: Layout, numeric: list[bool], reading: Reading, memory: float
) -> Iterator[Any]:
    pa = arrow()
    types = [pa.float64() if flag else pa.string() for flag in numeric]
    forms = ("{}", " {}", "{} ") if layout.padded else ("{}",)  # each costs time in every column
    missing = [form.format(text) for text in (*_MISSING_NUMBER, *reading.na) for form in forms]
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
            batches, floats = _text_batches(path, layout, numeric, reading, memory), None

        row_ids: list[str] = []
        held = bytearray()
        with tempfile.TemporaryFile() as spill:
            for batch in batches:
                numbers, own = batch.select(wanted), as_ids(batch.column(ids))
                numbers = numbers if floats is None else numbers.cast(floats, safe=False)
                block = numbers.to_tensor(null_to_nan=True).to_numpy()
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
    rows = len(row_ids) - _is_total(path, row_ids[-1], reading)
    return Matrix(path, values[:rows], row_ids[:rows], [names[k] for k in wanted])
