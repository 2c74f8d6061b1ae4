"""Match the samples of several files by their ids, whichever way round each file has them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanova.cli.cells import as_ids
from fastanova.cli.matrices import Matrix
from fastanova.cli.reading import InputError, listed, require_distinct
from fastanova.cli.sheets import Sheet
from fastanova.design.data.levels import composed

_NEEDS_IDS = ". Each file needs ids, in its first column or the one that --id or --sample-id names."


class Oriented(NamedTuple):
    """A matrix turned so that ``values`` has a row for each sample."""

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


def _fold(name: str) -> str:
    return composed(name).casefold()


def folded(ids: Sequence[str]) -> set[str]:
    return set(map(_fold, ids)) - {""}


def by_known_names(matrix: Matrix, others: set[str]) -> Matrix:
    """Name each column as other files do, if the format has several names for one sample."""
    names = [
        next((alias for alias in matrix.format.aliases(name) if _fold(alias) in others), name)
        for name in matrix.column_ids
    ]
    return matrix._replace(column_ids=names)


def _shown(ids: Sequence[str]) -> str:
    return ", ".join(map(repr, ids[:3]))


def choose_sides(
    first: tuple[Path, dict[str, list[str]]], second: tuple[Path, dict[str, list[str]]]
) -> tuple[str, str]:
    """Find on which side, rows or columns, two files share ids. Each is (path, ids by side)."""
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
    if matrix.missing_values:
        notify(
            f"{matrix.path}: {matrix.missing_values:,} of {matrix.values.size:,} values are "
            "missing; each test leaves out the samples that it lacks"
        )
    return found


def with_samples_in_rows(sheet: Sheet, path: Path, ids: Sequence[str]) -> Sheet:
    """Transpose a table of samples, unless its row ids already match some of ``ids``."""
    if matched := folded(sheet.row_ids) & folded(ids):
        for name, column in (
            zip(sheet.names, sheet.columns, strict=True) if sheet.is_numbered else ()
        ):
            own = folded(as_ids(column)) & folded(ids) if name else set()
            if len(own) >= len(matched) and as_ids(column) != sheet.row_ids:
                raise sheet.reading.refusal(
                    f"both its row numbers and its column {name!r} match the samples of {path}. "
                    f"Pass --sample-id {name}; or if the numbers are the ids, name their column."
                )
        return sheet
    sides = {"rows": sheet.row_ids, "columns": sheet.column_ids}
    choose_sides((sheet.reading.path, sides), (path, {"either": list(ids)}))
    return sheet.transposed()


def common_samples(
    files: Sequence[tuple[Path, list[str]]], notify: Callable[[str], None]
) -> list[NDArray[np.intp]]:
    """Each file's positions of the samples that all have, in the first file's order."""
    for path, ids in files:
        require_distinct(
            [composed(name) for name in ids if name], f"in {path}, a sample id", _NEEDS_IDS
        )
    # Case counts only where some file needs it to tell two samples apart.
    key = _fold if all(len(folded(ids)) == len(set(ids) - {""}) for _, ids in files) else composed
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
