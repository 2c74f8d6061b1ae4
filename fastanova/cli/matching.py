"""Match the samples of several files by their ids, whichever way round each file has them."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .layout import MISSING, InputError, Reading, arrow
from .reading import Matrix, Sheet, as_ids, listed, require_distinct, typed, without_missing

_NEEDS_IDS = ". Each file needs ids, in its first column or the one that --id or --sample-id names."


class Oriented(NamedTuple):
    """``values`` has a row for each sample."""

    path: Path
    values: NDArray[np.float64]
    samples: list[str]
    features: list[str]


class SomeRows:
    """Chosen rows of a matrix, which slices like one and is never copied whole."""

    def __init__(self, values: NDArray[np.float64], rows: NDArray[np.intp]) -> None:
        self._values, self._rows = values, rows
        self.shape, self.dtype = (rows.size, values.shape[1]), values.dtype

    def __getitem__(self, key: tuple[slice, slice]) -> NDArray[np.float64]:
        return self._values[:, key[1]][self._rows[key[0]]]


def folded(ids: Sequence[str]) -> set[str]:
    return set(map(str.casefold, ids)) - {""}


def _shown(ids: Sequence[str]) -> str:
    return ", ".join(map(repr, ids[:3]))


def choose_sides(
    first: tuple[Path, dict[str, list[str]]], second: tuple[Path, dict[str, list[str]]]
) -> tuple[str, str]:
    """The side of each file on which they share ids. Each gives the ids of the sides allowed."""
    shared = {
        (a, b): folded(first[1][a]) & folded(second[1][b]) for a in first[1] for b in second[1]
    }
    found = [sides for sides, ids in shared.items() if ids]
    if not found:
        starts = (
            f"{path} has {' and '.join(map(_shown, ids.values()))}" for path, ids in (first, second)
        )
        raise InputError(f"the files have no sample id in common: {'; '.join(starts)}{_NEEDS_IDS}")
    if len(found) > 1:
        raise InputError(
            f"the ids of {first[0]} and {second[0]} match more than one way round. "
            "Pass --samples-in rows or --samples-in columns."
        )
    return found[0]


def sides_of(matrix: Matrix, allowed: str | None) -> tuple[Path, dict[str, list[str]]]:
    ids = {"rows": matrix.row_ids, "columns": matrix.column_ids}
    return matrix.path, ids if allowed is None else {allowed: ids[allowed]}


def oriented(matrix: Matrix, side: str, notify: Callable[[str], None]) -> Oriented:
    found = Oriented(matrix.path, matrix.values, matrix.row_ids, matrix.column_ids)
    if side == "columns":
        found = Oriented(matrix.path, matrix.values.T, matrix.column_ids, matrix.row_ids)
    require_distinct(found.samples, f"in {matrix.path}, a sample id", _NEEDS_IDS)
    if (extra := len(found.features) - len(set(found.features))) > 0:
        notify(f"{matrix.path}: {extra:,} feature id(s) are repeated; each has its own results")
    return found


def sheet_sides(sheet: Sheet) -> tuple[Path, dict[str, list[str]]]:
    others = [name for k, name in enumerate(sheet.names) if k != sheet.ids]
    return sheet.path, {"rows": as_ids(sheet.columns[sheet.ids]), "columns": others}


def transposed(sheet: Sheet) -> Sheet:
    pa, ids = arrow(), sheet_sides(sheet)[1]
    cells = [as_ids(column) for k, column in enumerate(sheet.columns) if k != sheet.ids]
    columns = [pa.array(ids["columns"]), *map(pa.array, zip(*cells, strict=True))]
    return Sheet(sheet.path, ["", *ids["rows"]], columns, 0, sheet.decimal or ".")


def respelled(sheet: Sheet, texts: Sequence[str | None]) -> Sheet:
    """Give each column the case in which a formula or option names it, if no other has that."""
    words = {
        word
        for text in filter(None, texts)
        for word in [text, *re.findall(r"(?<=`)[^`]+(?=`)|[\w.]+(?![\w.]*\s*\()", text)]
    }
    names, alike = list(sheet.names), [name.casefold() for name in sheet.names]
    for word in words.difference(names):
        if (
            alike.count(word.casefold()) == 1
            and sheet.names[alike.index(word.casefold())] not in words
        ):
            names[alike.index(word.casefold())] = word
    return sheet._replace(names=names)


def _as_labels(written: Any, values: Any, declared: bool) -> Any:
    """Labels that are numbers sort as numbers, but 1.1 and 1.10 stay two."""
    pa, pc = arrow(), arrow(".compute")
    if pa.types.is_dictionary(written.type):
        return written
    if not declared:
        return (
            values
            if len(values.unique().drop_null()) == len(written.unique().drop_null())
            else written
        )
    levels = written.take(pc.sort_indices(values)).unique().drop_null()
    codes = pa.array(pc.index_in(written, levels).to_pylist(), pa.int32())
    return pa.DictionaryArray.from_arrays(codes, levels)


def as_table(
    sheet: Sheet,
    reading: Reading,
    factors: Sequence[str],
    skipped: int | None = None,
    keys: Sequence[str] = (),
) -> Any:
    """An Arrow table of numbers and text, in which ``factors`` are categorical."""
    pa = arrow()
    named = [
        (name, x)
        for k, (name, x) in enumerate(zip(sheet.names, sheet.columns, strict=True))
        if name and k != skipped
    ]
    require_distinct([name for name, _ in named], f"in {sheet.path}, a column's name")
    columns = {}
    for name, column in named:
        plain = without_missing(column, reading, MISSING if sheet.decimal else ())
        values = typed(column, sheet.decimal, reading) if sheet.decimal else plain
        if name in factors or name in keys:
            values = _as_labels(plain, values, name in factors)
        columns[name] = values
    for name in set(factors).difference(columns):
        raise InputError(f"--factor names {name!r}, but {sheet.path} has {listed(list(columns))}")
    return pa.table(columns)


def common_samples(
    files: Sequence[tuple[Path, list[str]]], notify: Callable[[str], None]
) -> list[NDArray[np.intp]]:
    """Each file's positions of the samples that all have, in the first file's order."""
    for path, ids in files:
        require_distinct([name for name in ids if name], f"in {path}, a sample id", _NEEDS_IDS)
    # Case counts only where some file needs it to tell two samples apart.
    key = str.casefold if all(len(folded(ids)) == len(set(ids) - {""}) for _, ids in files) else str
    everywhere = set.intersection(*(set(map(key, ids)) for _, ids in files)) - {""}
    if not everywhere:
        raise InputError("no sample is in all of the files")
    order, positions = [name for name in map(key, files[0][1]) if name in everywhere], []
    for path, ids in files:
        if unmatched := [name for name in ids if key(name) not in everywhere]:
            notify(
                f"{path}: leaving out {len(unmatched):,} of {len(ids):,} samples, which another "
                f"file lacks: {listed(unmatched)}"
            )
        place = {key(name): k for k, name in enumerate(ids)}
        positions.append(np.array([place[name] for name in order]))
    return positions


def rows_of(matrix: Oriented, rows: NDArray[np.intp]) -> Any:
    if np.array_equal(rows, np.arange(len(matrix.values))):
        return matrix.values
    return (
        SomeRows(matrix.values, rows)
        if isinstance(matrix.values, np.memmap)
        else matrix.values[rows]
    )
