"""Read a matrix of numbers, with ids down one side and names along the other."""

import itertools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanova.cli import cells, formats
from fastanova.cli.cells import MISSING_NUMBER, as_ids
from fastanova.cli.formats import Format
from fastanova.cli.layout import Layout, find_layout, records_of
from fastanova.cli.parquet import Parquet, is_parquet
from fastanova.cli.reading import InputError, Reading, arrow, explained, listed

NO_IDS = -1
_MOST_LISTED = 20


class Matrix(NamedTuple):
    """A matrix as the file has it, with a row of ``values`` for each of ``row_ids``.

    ``id_name`` names the column of ids, and ``names`` lists all of the file's columns.
    """

    path: Path
    values: NDArray[np.float64]
    row_ids: list[str]
    column_ids: list[str]
    id_name: str
    names: list[str]
    format: Format
    missing_values: int


class _Table(NamedTuple):
    """An open file whose rows are not yet read.

    ``batches`` takes the numeric columns' positions. ``numbered`` labels rows that have no ids.
    """

    names: list[str]
    ids: int
    annotations: set[int]
    batches: Callable[[list[int]], Iterator[Any]]
    numbered: Callable[[int], range]
    format: Format = formats.PLAIN
    rows: int | None = None


def _refuse_text(reading: Reading, examples: dict[str, str]) -> InputError:
    """Build the error for non-numeric columns; ``examples`` has a cell or the type of each."""
    shown = [f"{name!r} holds {cell}" for name, cell in list(examples.items())[:_MOST_LISTED]]
    more = f", and {len(examples) - len(shown):,} more" * (len(examples) > len(shown))
    marked = any("." in x or "," in x for x in examples.values() if any(map(str.isdigit, x)))
    return reading.refusal(
        f"the column {', the column '.join(shown)}{more}, where numbers should be. "
        f"{'See --decimal. ' * marked}--ignore leaves a column out, --id names the ids, and --na "
        "names a missing value."
    )


def _parquet_table(reading: Reading, ids: int | None) -> _Table:
    pa, source = arrow(), Parquet(reading)
    names, kinds = source.names, source.schema.types

    def batches(wanted: list[int]) -> Iterator[Any]:
        tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal
        odd = {x for x in set(kinds) if not (any(test(x) for test in tests) or x == pa.null())}
        if text := {names[k]: f"{kinds[k]} values" for k in wanted if kinds[k] in odd}:
            raise _refuse_text(reading, text)
        return source.batches()

    stored = names.index("") if "" in names else NO_IDS
    kind, known, leading = formats.of_header(names) or (formats.PLAIN, NO_IDS, 0)
    if ids is not None:
        ids = stored
    else:
        first = next((k for k, name in enumerate(names) if name), NO_IDS)
        is_data = (
            source.range_name is not None or first == NO_IDS or pa.types.is_floating(kinds[first])
        )
        usual = source.index[0] if source.index else stored if is_data else first
        usual = known if leading else usual
        named = reading.id_column is not None and reading.id_column == source.range_name
        ids = NO_IDS if named else reading.id_position(names, usual)
    return _Table(
        names, ids, {*source.index, *range(leading)}, batches, lambda _: source.numbered, kind
    )


def _decimal_of(reading: Reading, layout: Layout, wanted: list[int]) -> str:
    """Infer the decimal mark from the first rows, or if need be from all rows of a ";" file."""
    whole = itertools.islice(layout.source.lines(), layout.lines, None)
    for lines in (layout.head, whole)[: 1 + (layout.separator == ";")]:
        rows = records_of(lines, layout.separator, layout.source.quotes)
        found = {row[k] for _, row in rows for k in wanted if k < len(row)}
        texts = arrow().array(sorted(found), arrow().string())
        if mark := cells.shown_decimal([texts]):
            return mark
    cells.refuse_thousands(reading, layout.separator, texts)
    return "."


def _text_columns(reading: Reading, layout: Layout, wanted: list[int], mark: str) -> dict[str, str]:
    """Find an example cell for each non-numeric column, in the first batch that has any."""
    pc, pattern = arrow(".compute"), cells.number_pattern(mark).replace("−", "")
    options = layout.csv_options([arrow().string()] * len(layout.names), (), mark)
    for batch in arrow(".csv").open_csv(layout.source.open(), **options):
        found = {}
        for k in wanted:
            texts = cells.without(pc.utf8_trim_whitespace(batch[k]), (*MISSING_NUMBER, *reading.na))
            for cell in texts.filter(pc.invert(cells.matching(texts, pattern)))[:1].to_pylist():
                found[layout.names[k]] = repr(cell[:40])
        if found:
            return found
    return {}


def _text_batches(reading: Reading, layout: Layout, ids: int, wanted: list[int]) -> Iterator[Any]:
    pa, path, separator = arrow(), reading.path, layout.separator
    mark, types = (
        layout.decimal or _decimal_of(reading, layout, wanted),
        [pa.string()] * len(layout.names),
    )
    for k in wanted:
        types[k] = pa.float64()
    padded = any(f"{separator} " in line or f" {separator}" in line for line in layout.head)
    forms = ("{}", " {}", "{} ") if padded else ("{}",)  # each costs time in every column
    missing = [form.format(text) for text in (*MISSING_NUMBER, *reading.na) for form in forms]
    options, texts = layout.csv_options(types, missing, mark), set(range(len(types))) - set(wanted)
    try:
        if (
            path.stat().st_size * (10 if path.suffix.lower().endswith("gz") else 1) * 8
            < reading.memory
        ):
            batches = (
                arrow(".csv").read_csv(layout.source.open(), **options).to_batches()
            )  # in parallel
        else:
            batches = arrow(".csv").open_csv(layout.source.open(), **options)
        for batch in batches:
            for k in sorted(texts):
                layout.require_own_lines(reading, batch[k])
                if k not in (0, ids) and not layout.names[k] and any(as_ids(batch[k])):
                    raise reading.refusal(f"column {k + 1} has values, but no name in the header")
            yield batch
    except pa.ArrowInvalid as error:
        if "conversion error to double" in str(error) and (
            found := _text_columns(reading, layout, wanted, mark)
        ):
            raise _refuse_text(reading, found) from error
        raise


def _text_table(reading: Reading, ids: int | None) -> _Table:
    layout = find_layout(reading)
    place = reading.id_position(layout.names, layout.ids) if ids is None else ids
    leading = range(0 if layout.format is formats.PLAIN else layout.leading)
    return _Table(
        layout.names,
        place,
        set(leading) - ({layout.ids} if place == NO_IDS else set()),
        lambda wanted: _text_batches(reading, layout, place, wanted),
        lambda count: range(1, count + 1),
        layout.format,
        layout.rows,
    )


def _blocks(reading: Reading, table: _Table, wanted: list[int]) -> Iterator[tuple[Any, list[str]]]:
    """Yield the numbers and ids of a batch of rows at a time, dropping empty rows."""
    pa, codes = arrow(), cells.missing_codes(reading.missing_with(table.format.missing))
    codes += np.array(codes, dtype=np.float32).tolist()  # as a Parquet file may have them
    for batch in table.batches(wanted):
        numbers = batch.select(wanted)
        if set(numbers.schema.types) != {pa.float64()}:
            numbers = numbers.cast(
                pa.schema([(x, pa.float64()) for x in numbers.schema.names]), safe=False
            )
        block = numbers.to_tensor(null_to_nan=True).to_numpy()
        block = np.where(np.isin(block, codes), np.nan, block) if codes else block
        ids = ["-"] * len(block) if table.ids == NO_IDS else as_ids(batch[table.ids])
        if not all(ids) or table.format.closing in ids:
            labelled = np.array(
                [text not in ("", table.format.closing) for text in ids], dtype=bool
            )
            filled = labelled | ~np.isnan(block).all(axis=1)
            block, ids = block[filled], list(itertools.compress(ids, filled))
        yield block, ids


def read_matrix(reading: Reading, ids: int | None = None) -> Matrix:
    """Read a matrix in batches of rows, spilling to a temporary file past the memory limit."""
    path, row_ids, held, missing = reading.path, list[str](), bytearray(), 0
    with explained(path), tempfile.TemporaryFile() as spill:
        table = (_parquet_table if is_parquet(path) else _text_table)(reading, ids)
        names, others = table.names, {table.ids, *table.annotations}
        wanted = [
            k for k, x in enumerate(names) if x and k not in others and x not in reading.ignored
        ]
        if not wanted:
            raise InputError(f"{path} has no column of numbers beside {listed(names)}; see --sep")
        for block, own in _blocks(reading, table, wanted):
            row_ids += own
            held += block.reshape(-1).data
            missing += int(np.count_nonzero(np.isnan(block)))
            if 16 * len(row_ids) * len(wanted) > reading.memory:
                spill.write(held)
                held.clear()
        if not row_ids:
            raise InputError(f"{path} has no rows under its header")
        spill.flush()
        shape = len(row_ids), len(wanted)
        flat = np.frombuffer(held) if held else np.memmap(spill, np.float64, "r", shape=shape)
    if table.rows not in (None, rows := len(row_ids)):
        raise reading.refusal(f"it says that it has {table.rows:,} rows, but it has {rows:,}")
    if table.ids == NO_IDS:
        row_ids = list(map(str, table.numbered(rows)))
    if table.format is formats.PLAIN or reading.footer is not None:
        rows = cells.rows_of_data(
            reading, rows, row_ids.__getitem__, lambda x: row_ids.count(x) == 1
        )
    values = flat.reshape(shape)
    missing -= int(np.count_nonzero(np.isnan(values[rows:])))
    id_name, kept = "" if table.ids == NO_IDS else names[table.ids], [names[k] for k in wanted]
    return Matrix(path, values[:rows], row_ids[:rows], kept, id_name, names, table.format, missing)
