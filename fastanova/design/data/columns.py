"""Convert a column from any supported library to NumPy numbers, or to codes and levels."""

import contextlib
import decimal
import numbers
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanova.design.data.levels import distinct_levels
from fastanova.design.data.libraries import is_pandas, library_of, through_narwhals
from fastanova.kernels.fit.grouping import count_codes
from fastanova.kernels.simd.arrays import Flags, Floats, Ints, Slots
from fastanova.kernels.simd.views import READABLE

_NUMBER_TYPES = (numbers.Real, decimal.Decimal, np.bool_)
_DENSE_RANGE = 4


class Categories(NamedTuple):
    """A factor. ``codes`` has each row's position in ``levels``, or -1 where it is missing.

    ``declared`` means that the column was categorical in the data, so its levels are intended.
    """

    codes: Slots
    levels: NDArray[Any]
    declared: bool = False


class Unusable(NamedTuple):
    """A column that can group rows but is neither numbers nor a factor."""

    values: Any
    reason: str


# Integers with missing values are a masked array, since floats would merge large integer labels.
Column = NDArray[Any] | Categories | Unusable


def compacted(codes: Slots, levels: int) -> tuple[Slots, Ints]:
    """Renumber from 0 the codes that occur, keeping -1. Also return their old values."""
    counts = np.zeros(levels, dtype=np.int64)
    count_codes(codes, counts)
    if (seen := np.flatnonzero(counts)).size == levels:
        return codes, seen
    return np.append(np.cumsum(counts > 0) - 1, -1).astype(np.int32)[codes], seen


def factorised(values: Any) -> Categories:
    """Code the distinct values in sorted order."""
    if isinstance(values, np.ma.MaskedArray):
        rest, codes = factorised(values.compressed()), np.full(values.size, -1, dtype=np.int32)
        codes[~np.ma.getmaskarray(values)] = rest.codes
        return Categories(codes, rest.levels)
    if isinstance(values, np.ndarray) and values.dtype.kind == "i" and values.size:
        least = int(values.min())
        if (span := int(values.max()) - least) < min(_DENSE_RANGE * values.size, 2**31 - 1):
            offsets = np.empty(values.size, dtype=np.int32)
            np.subtract(values, least, out=offsets, dtype=np.int64)
            codes, seen = compacted(offsets, span + 1)
            return Categories(codes, seen + least)
    if isinstance(values, np.ndarray) and values.dtype.kind == "U":
        texts, places = np.unique(values, return_inverse=True)
        return Categories(places.astype(np.int32), texts.astype(object))
    import pandas as pd

    codes, found = pd.factorize(values, sort=True)
    if found.dtype == np.float32:  # via text, so that 0.1 does not become 0.100000001
        levels = np.asarray(found).astype(str).astype(np.float64)
    elif values.dtype == np.dtype("datetime64[D]"):
        levels = np.asarray(found).astype("datetime64[D]").astype(object)
    else:
        levels = np.asarray(found if found.dtype.kind in "iuf" else pd.Index(found).astype(object))
    return Categories(codes.astype(np.int32), levels)


def _with_gaps(integers: NDArray[Any], missing: Flags) -> NDArray[Any]:
    return np.ma.MaskedArray(integers, missing) if missing.any() else integers


def _from_objects(values: NDArray[Any]) -> Column:
    import pandas as pd

    missing = pd.isna(values)
    types = set(map(type, values[~missing]))
    if types and all(issubclass(kind, str | bool | np.bool_) for kind in types):
        if len({issubclass(kind, str) for kind in types}) == 1:
            return factorised(values)
    elif all(issubclass(kind, _NUMBER_TYPES) for kind in types):
        if types and all(issubclass(kind, numbers.Integral) for kind in types):
            with contextlib.suppress(OverflowError):
                return _with_gaps(np.where(missing, 0, values).astype(np.int64), missing)
        return np.where(missing, np.nan, values).astype(np.float64)
    held = " and ".join(sorted(kind.__name__ for kind in types))
    return Unusable(values, f"holds {held} values")


def from_array(values: NDArray[Any]) -> Column:
    if isinstance(values, np.ma.MaskedArray):
        if values.dtype.kind in "iu" and values.dtype in READABLE:
            return _with_gaps(values.data, np.ma.getmaskarray(values))
        filled = values.data.astype(np.float64 if values.dtype.kind in "fiu" else object)
        filled[np.ma.getmaskarray(values)] = np.nan
        values = filled
    kind = values.dtype.kind
    if kind in "fiu":
        return values if values.dtype in READABLE else values.astype(np.float64)
    if kind == "b":
        return Categories(values.astype(np.int32), np.array([False, True]))
    if kind in "US":
        return factorised(values.astype(str))
    if kind in "OT":
        return _from_objects(values.astype(object, copy=False))
    return Unusable(values, f"has type {values.dtype}")


def _from_pandas(series: Any) -> Column:
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        return from_array(series.to_numpy())
    if is_pandas(dtype, "CategoricalDtype"):
        categorical = getattr(series, "array", series)
        return Categories(
            categorical.codes.astype(np.int32), dtype.categories.to_numpy(object), True
        )
    if is_pandas(dtype, "ArrowDtype") and hasattr(dtype.pyarrow_dtype, "index_type"):
        return _from_dictionary(getattr(series, "array", series).__arrow_array__())
    if is_pandas(dtype, "StringDtype"):
        return factorised(series)
    if dtype.kind in "iu":
        integers = series.to_numpy(getattr(dtype, "numpy_dtype", np.int64), na_value=0)
        return _with_gaps(integers, np.asarray(series.isna()))
    if dtype.kind == "f":
        return np.asarray(series.to_numpy(np.float64, na_value=np.nan))
    return _from_objects(series.to_numpy(object))


def _from_dictionary(chunked: Any) -> Categories:
    """Read an Arrow dictionary, whose entries may be null, repeat, or differ by chunk."""
    place: dict[Any, int] = {None: -1}
    codes = [np.zeros(0, dtype=np.int32)]
    for chunk in chunked.chunks:
        own = [place.setdefault(level, len(place) - 1) for level in chunk.dictionary.to_pylist()]
        indices = chunk.indices.cast("int64").fill_null(-1).to_numpy()
        codes.append(np.array([*own, -1], dtype=np.int32)[indices])
    return Categories(np.concatenate(codes), as_labels(list(place)[1:]), True)


def _from_narwhals(series: Any) -> Column:
    import narwhals

    if series.dtype.is_integer():
        return _with_gaps(series.fill_null(0).to_numpy(), series.is_null().to_numpy())
    if series.dtype.is_numeric():
        return from_array(
            (series if series.dtype.is_float() else series.cast(narwhals.Float64)).to_numpy()
        )
    if series.dtype == narwhals.Categorical and series.implementation.is_pyarrow():
        return _from_dictionary(series.to_native())
    declared = series.dtype == narwhals.Enum
    if not (declared or series.dtype in (narwhals.String, narwhals.Categorical)):
        return from_array(series.to_numpy())
    text = series.cast(narwhals.String)
    levels = (
        list(series.dtype.categories) if declared else sorted(text.drop_nulls().unique().to_list())
    )
    if not levels:
        return Categories(np.full(len(text), -1, dtype=np.int32), as_labels(levels))
    codes = text.replace_strict(levels, list(range(len(levels))), return_dtype=narwhals.Int32)
    numbered = codes.fill_null(-1).to_numpy().astype(np.int32)
    return Categories(numbered, np.array(levels, dtype=object), series.dtype != narwhals.String)


def as_array(values: Any, what: str) -> NDArray[Any]:
    if hasattr(values, "toarray"):
        raise TypeError(f"{what} is a sparse matrix; pass {what}.toarray()")
    try:
        array = np.asanyarray(values)
    except ValueError as error:
        raise ValueError(f"{what} is not rectangular: its rows differ in length") from error
    if array.dtype.kind in "US" and not isinstance(values, np.ndarray):
        objects = np.array(values, dtype=object)  # NumPy would turn NaN and 1 into text
        if not all(isinstance(value, str) for value in objects.flat):
            return objects
    return array if isinstance(array, np.ma.MaskedArray) else np.asarray(array)


def _merged(factor: Categories) -> Categories:
    if (found := distinct_levels(factor.levels, keep_order=factor.declared)) is None:
        return factor
    return Categories(np.array([*found[0], -1], np.int32)[factor.codes], found[1], factor.declared)


def as_column(values: Any, what: str) -> Column:
    if isinstance(values, Categories | Unusable):
        return values
    column = _read_column(values, what)
    return _merged(column) if isinstance(column, Categories) else column


def _read_column(values: Any, what: str) -> Column:
    if is_pandas(values, "Series", "Index") or (
        library_of(values) == "pandas" and getattr(values, "ndim", 0) == 1
    ):
        return _from_pandas(values)
    other = through_narwhals(values)
    array = as_array(values, what) if other is None else other
    if len(array.shape) != 1:
        raise ValueError(f"{what} must be one column, but has shape {array.shape}")
    return from_array(array) if other is None else _from_narwhals(other)


def length(column: Column) -> int:
    return len(column if isinstance(column, np.ndarray) else column[0])


def missing_in(column: Column) -> Flags:
    if isinstance(column, Categories):
        return column.codes < 0
    if isinstance(column, Unusable):
        import pandas as pd

        return np.asarray(pd.isna(column.values))
    return np.ma.getmaskarray(column) if np.ma.isMaskedArray(column) else np.isnan(column)


def as_categories(column: Column) -> Categories:
    if isinstance(column, Categories):
        return column
    if isinstance(column, np.ndarray) and column.ndim > 1:
        raise TypeError("poly() gives several columns, so it cannot be used as labels")
    return _merged(factorised(column.values if isinstance(column, Unusable) else column))


def numbers_of(column: Column, what: str) -> NDArray[Any]:
    """A column's numbers, where true and false count as 1 and 0."""
    if isinstance(column, np.ma.MaskedArray):
        return np.where(column.mask, np.nan, column.data)
    if isinstance(column, np.ndarray):
        return column
    if isinstance(column, Unusable):
        raise TypeError(
            f"{what} {column.reason}; convert it to numbers, or wrap a predictor in factor()"
        )
    if all(isinstance(level, bool | np.bool_) for level in column.levels):
        values: Floats = np.append(column.levels.astype(np.float64), np.nan)[column.codes]
        return values
    words = [
        level for level in column.levels if not str(level).lstrip("-").replace(".", "", 1).isdigit()
    ]
    examples = ", ".join(map(repr, (words or column.levels.tolist())[:3]))
    raise TypeError(f"{what} must be numbers, but holds text or categories such as {examples}")


def as_labels(names: Any) -> NDArray[Any]:
    return np.fromiter(names, dtype=object, count=len(names))
