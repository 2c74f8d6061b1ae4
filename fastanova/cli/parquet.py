"""Read Parquet files, or the folders of them that Dask writes, with their pandas metadata."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fastanova.cli.reading import Reading, arrow, explained

_CELLS_A_BATCH = 1 << 22
_UNNAMED_INDEX = r"__index_level_\d+__|__null_dask_index__"


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq") or path.is_dir()


def _in_natural_order(path: Path) -> list[str]:
    return [part.zfill(20) for part in re.split(r"(\d+)", path.name)]


class Parquet:
    """An open Parquet file or folder.

    ``names`` has "" for a column that holds only an unnamed integer index. ``index`` has the
    positions of a pandas index's columns. ``numbered`` is the range index, which pandas stores only
    in the metadata.
    """

    def __init__(self, reading: Reading) -> None:
        path, types = reading.path, arrow().types
        with explained(path):
            paths = (
                sorted(path.glob("*.parquet"), key=_in_natural_order) if path.is_dir() else [path]
            )
            if not paths:
                raise reading.refusal("it is a folder, and has no Parquet files directly in it")
            self._files = [arrow(".parquet").ParquetFile(one) for one in paths]
        self.schema = self._files[0].schema_arrow
        if any(file.schema_arrow.names != self.schema.names for file in self._files[1:]):
            raise reading.refusal("its files have different columns")
        self.names = [
            "" if re.fullmatch(_UNNAMED_INDEX, x.name) and types.is_integer(x.type) else x.name
            for x in self.schema
        ]
        notes = self.schema.pandas_metadata or {}
        index = notes.get("index_columns") or []
        self.index = [self.names.index(x) for x in index if x in self.names]
        self.categorical = {
            x["field_name"] for x in notes.get("columns", ()) if x["pandas_type"] == "categorical"
        }
        rows = sum(file.metadata.num_rows for file in self._files)
        self.numbered, self.range_name = range(rows), None
        for one in (x for x in index if isinstance(x, dict)):
            numbers = range(one["start"], one["stop"], one["step"])
            if len(numbers) == rows:
                self.numbered, self.range_name = numbers, one["name"]

    def batches(self) -> Iterator[Any]:
        for file in self._files:
            yield from file.iter_batches(max(1, _CELLS_A_BATCH // max(1, len(self.names))))

    def table(self) -> Any:
        tables = [file.read() for file in self._files]
        return arrow().concat_tables(tables, promote_options="permissive")
