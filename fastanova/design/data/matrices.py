"""Convert arrays, series and frames to numbers that kernels can read."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastanova.design.data.columns import as_array, as_column, as_labels, from_array, numbers_of
from fastanova.design.data.labels import labels_of
from fastanova.design.data.libraries import (
    OTHER_LIBRARIES,
    is_pandas,
    library_of,
    offers,
    require_rows,
    through_narwhals,
)
from fastanova.kernels.simd.views import READABLE
from fastanova.runtime.slabs import Slabs, is_sliceable


def as_numbers(values: Any, what: str) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """An array that kernels can read, copied only if it must be, and its columns' names.

    The result is a new view, so the caller cannot later change its shape or dtype.
    """
    array, names = _numbers(values, what)
    return array.view(), names


def _numbers(values: Any, what: str) -> tuple[NDArray[Any], NDArray[Any] | None]:
    if (
        isinstance(values, np.ndarray)
        and not np.ma.isMaskedArray(values)
        and values.dtype in READABLE
    ):
        return np.asarray(values), None
    if _is_frame(values):
        return _frame_numbers(values, what)
    if is_pandas(values, "Series") or through_narwhals(values) is not None:
        name = getattr(values, "name", None)
        names = None if name in (None, "") else as_labels([name])
        return numbers_of(as_column(values, what), what), names
    array, names = as_array(values, what), _column_names(values)
    if array.dtype in READABLE and not np.ma.is_masked(array):
        return np.asarray(array), names
    return numbers_of(from_array(array.ravel()), what).reshape(array.shape), names


def _column_names(values: Any) -> NDArray[Any] | None:
    labels = labels_of(values, 1)
    return (
        None
        if labels is None
        else np.array(labels, dtype=None if labels.dtype.kind in "iuf" else object)
    )


def as_matrix(values: Any, what: str) -> tuple[Any, NDArray[Any] | None]:
    """``as_numbers``, but a matrix on disk or on other machines stays there."""
    if isinstance(values, Slabs):
        return values, None
    if is_sliceable(values):
        return Slabs(values), _column_names(values)
    return as_numbers(values, what)


def _is_frame(values: Any) -> bool:
    if isinstance(values, Mapping) or is_pandas(values, "DataFrame"):
        return True
    return library_of(values) in OTHER_LIBRARIES and offers(values, "columns")


def _whole(frame: Any) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """Return a frame's column names and, if its dtypes allow a direct conversion, its numbers."""
    if isinstance(frame, Mapping):
        return as_labels(frame), None
    if is_pandas(frame, "DataFrame"):
        coded = any(is_pandas(kind, "CategoricalDtype") for kind in set(frame.dtypes))
        return frame.columns.to_numpy(copy=True), None if coded else frame.to_numpy()
    if library_of(frame) == "pyarrow":
        from pyarrow.types import is_floating, is_integer

        numeric = all(is_floating(kind) or is_integer(kind) for kind in set(frame.schema.types))
        columns = [one.to_numpy(zero_copy_only=False) for one in frame.columns if numeric]
        return as_labels(frame.column_names), np.array(columns).T if columns else None
    require_rows(frame)
    numeric = offers(frame, "dtypes") and all(kind.is_numeric() for kind in set(frame.dtypes))
    return as_labels(frame.columns), frame.to_numpy() if numeric else None


def _frame_numbers(frame: Any, what: str) -> tuple[NDArray[Any], NDArray[Any]]:
    names, whole = _whole(frame)
    if whole is not None and whole.dtype in READABLE:
        return whole, names
    columns = frame.items() if hasattr(frame, "items") else ((x, frame[x]) for x in names)
    described = ((column, f"column {name!r} of {what}") for name, column in columns)
    parts = [numbers_of(as_column(column, text), text) for column, text in described]
    if len({len(part) for part in parts}) != 1:
        raise ValueError(f"{what} must have at least one column, and all of one length")
    return np.array(parts, dtype=np.float64).T, names
