"""Read a table of observations or samples, with its cells as they are written."""

import itertools
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from fastanova.cli import cells, formats
from fastanova.cli.cells import as_ids
from fastanova.cli.layout import find_layout
from fastanova.cli.parquet import Parquet, is_parquet
from fastanova.cli.reading import Reading, arrow, explained
from fastanova.design.data.levels import composed


class Sheet(NamedTuple):
    """A table of observations or samples. If it has a ``separator``, its columns are still text.

    ``annotations`` are columns that count as variables only when named. ``missing`` has the
    format's own codes for a missing value. ``categorical`` names pandas' categorical columns.
    """

    reading: Reading
    names: list[str]
    columns: list[Any]
    ids: int
    separator: str | None = None
    decimal: str | None = None
    annotations: Collection[str] = ()
    missing: tuple[str, ...] = ()
    categorical: Collection[str] = ()

    @property
    def row_ids(self) -> list[str]:
        return as_ids(self.columns[self.ids])

    @property
    def column_ids(self) -> list[str]:
        return [name for k, name in enumerate(self.names) if k != self.ids]

    @property
    def is_numbered(self) -> bool:
        """Whether its ids may be only the row numbers that R and pandas write."""
        return not self.names[self.ids] and all(map(str.isdecimal, self.row_ids))

    def transposed(self) -> "Sheet":
        """Swap rows and columns, for a file that has a column for each sample."""
        pa = arrow()
        rows = [as_ids(column) for k, column in enumerate(self.columns) if k != self.ids]
        columns = [
            pa.chunked_array([x], pa.string()) for x in (self.column_ids, *zip(*rows, strict=True))
        ]
        names, decimal = ["", *map(composed, self.row_ids)], self.decimal if self.separator else "."
        return Sheet(self.reading, names, columns, 0, self.separator or ",", decimal)


def _parquet_sheet(reading: Reading) -> Sheet:
    pa, source = arrow(), Parquet(reading)
    names, columns = list(map(composed, source.names)), source.table().columns
    usual = source.index[0] if source.index else next((k for k, x in enumerate(names) if x), 0)
    if source.range_name is not None:
        usual, names = len(names), [*names, str(source.range_name)]
        columns.append(pa.chunked_array([np.asarray(source.numbered)]))
    annotations = [name for name in names if name.startswith("__") and name.endswith("__")]
    kind, usual, leading = formats.of_header(names) or (formats.PLAIN, usual, 0)
    annotations += names[:leading]
    ids = reading.id_position(names, usual)
    return Sheet(
        reading, names, columns, ids, None, None, annotations, kind.missing, source.categorical
    )


def _text_sheet(reading: Reading, wanted: Collection[str]) -> Sheet:
    pa, pc, layout = arrow(), arrow(".compute"), find_layout(reading, wanted)
    options = layout.csv_options([pa.string()] * len(layout.names), (), ".")
    table = arrow(".csv").read_csv(layout.source.open(), **options)
    columns = [pc.utf8_trim_whitespace(column) for column in table.columns]
    filled = np.array([pc.not_equal(column, "").to_numpy() for column in columns], dtype=bool)
    kept = [bool(name or some.any()) for name, some in zip(layout.names, filled, strict=True)]
    names = list(itertools.compress(layout.names, kept))
    columns = [column.filter(filled.any(axis=0)) for column in itertools.compress(columns, kept)]
    for column in columns:
        layout.require_own_lines(reading, column)
    annotations = layout.names[: 0 if layout.format is formats.PLAIN else layout.leading]
    ids = reading.id_position(names, layout.ids)
    given = layout.separator, layout.decimal, annotations, layout.format.missing
    return Sheet(reading, names, columns, ids, *given)


def _without_footer(sheet: Sheet) -> Sheet:
    """Drop summary rows at the end, judging each row by its first non-empty cell."""
    pc, count = arrow(".compute"), len(sheet.columns[0])

    def label_of(row: int) -> str:
        return next(filter(None, (column[row].as_py() for column in sheet.columns)), "")

    def is_unique(label: str) -> bool:
        return sum(pc.sum(pc.equal(column, label)).as_py() for column in sheet.columns) == 1

    if sheet.separator is None and sheet.reading.footer is None:
        return sheet
    rows = cells.rows_of_data(sheet.reading, count, label_of, is_unique)
    if sheet.reading.footer is None:
        cells.refuse_subtotals(sheet.reading, sheet.columns[0][:rows])
    return sheet._replace(columns=[column[:rows] for column in sheet.columns])


def read_sheet(reading: Reading, wanted: Collection[str] = ()) -> Sheet:
    """Read a table. ``wanted`` are names that the header should have."""
    with explained(reading.path):
        sheet = (
            _parquet_sheet(reading) if is_parquet(reading.path) else _text_sheet(reading, wanted)
        )
    if not (sheet.columns and len(sheet.columns[0])):
        raise reading.refusal("it has no rows under a header")
    return _without_footer(sheet)
