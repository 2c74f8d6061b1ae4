"""Whatever users hold their data in becomes NumPy numbers, or codes and levels."""

import contextlib
import decimal
import difflib
import numbers
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..kernels.jit import Flags, Floats, Slots
from ..kernels.views import READABLE
from ..runtime.slabs import Slabs, is_sliceable

_NUMBER_TYPES = (numbers.Real, decimal.Decimal, np.bool_)
_DENSE_RANGE = 4


class Categories(NamedTuple):
    """Each row's position in ``levels``, or -1 where it is missing.

    ``declared`` ones were categorical in the data, so their levels are surely meant.
    """

    codes: Slots
    levels: NDArray[Any]
    declared: bool = False


class Unusable(NamedTuple):
    """A column that can group rows but is neither numbers nor a factor."""

    values: Any
    reason: str


# Integers with gaps are a masked array, since floats would merge large ones used as labels.
Column = NDArray[Any] | Categories | Unusable


def is_pandas(value: Any, *kinds: str) -> bool:
    """Whether a value is of some pandas types, without importing pandas to ask."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, tuple(getattr(pandas, kind) for kind in kinds))


def _from_other_library(value: Any) -> Any:
    """A narwhals frame or series for Polars and Arrow objects, else None."""
    if type(value).__module__.partition(".")[0] not in ("polars", "pyarrow", "narwhals"):
        return None
    import narwhals

    if type(value).__module__.startswith("pyarrow"):  # narwhals takes only the chunked kinds
        arrow = sys.modules["pyarrow"]
        value = arrow.table(value) if hasattr(value, "schema") else arrow.chunked_array(value)
    wrapped = narwhals.from_native(value, allow_series=True)
    if isinstance(wrapped, narwhals.LazyFrame):
        raise TypeError("a lazy frame has no rows yet; call .collect() on it first")
    return wrapped


def _offers(value: Any, attribute: str) -> bool:
    """``hasattr`` would compute the property, which is slow for thousands of columns."""
    return hasattr(type(value), attribute)


def require_index(value: Any, name: str, expected: Any, owner: str) -> None:
    """Rows are matched by position, so labels that disagree would be silently mismatched."""
    if expected is None or not is_pandas(value, "Series", "DataFrame"):
        return
    if len(value.index) == len(expected) and not value.index.equals(expected):
        raise ValueError(
            f"{name} and {owner} have different pandas indexes. Align them, as with "
            f"{name}.loc[{owner}.index], or pass .to_numpy() to match rows by position."
        )


def require_same_index(**inputs: Any) -> Any:
    """Returns the pandas index that they share, or None."""
    parts: dict[str, Any] = {}
    for name, value in inputs.items():
        mapped = isinstance(value, Mapping)
        parts |= {f"{name}[{key!r}]": x for key, x in value.items()} if mapped else {name: value}
    labelled = [(name, x) for name, x in parts.items() if is_pandas(x, "Series", "DataFrame")]
    for name, value in labelled[1:]:
        require_index(value, name, labelled[0][1].index, labelled[0][0])
    return labelled[0][1].index if labelled else None


def factorised(values: Any) -> Categories:
    """Code the distinct values in sorted order."""
    if isinstance(values, np.ma.MaskedArray):
        rest, codes = factorised(values.compressed()), np.full(values.size, -1, dtype=np.int32)
        codes[~np.ma.getmaskarray(values)] = rest.codes
        return Categories(codes, rest.levels)
    if isinstance(values, np.ndarray) and values.dtype.kind == "i" and values.size:
        least = int(values.min())
        if int(values.max()) - least < min(_DENSE_RANGE * values.size, 2**31 - 1):
            offsets = np.subtract(values, least, dtype=np.int64)
            seen = np.bincount(offsets) > 0
            ranks = np.cumsum(seen, dtype=np.int32) - 1
            return Categories(ranks[offsets], np.flatnonzero(seen) + least)
    if isinstance(values, np.ndarray) and values.dtype.kind == "U":
        texts, places = np.unique(values, return_inverse=True)
        return Categories(places.astype(np.int32), texts.astype(object))
    import pandas as pd

    codes, found = pd.factorize(values, sort=True)
    if found.dtype == np.float32:  # 0.1 is to be found as 0.1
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


def _from_array(values: NDArray[Any]) -> Column:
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
        return _from_array(series.to_numpy())
    if is_pandas(dtype, "CategoricalDtype"):
        categorical = getattr(series, "array", series)
        return Categories(
            categorical.codes.astype(np.int32), dtype.categories.to_numpy(object), True
        )
    if is_pandas(dtype, "StringDtype"):
        return factorised(series)
    if dtype.kind in "iu":
        integers = series.to_numpy(getattr(dtype, "numpy_dtype", np.int64), na_value=0)
        return _with_gaps(integers, np.asarray(series.isna()))
    if dtype.kind == "f":
        return np.asarray(series.to_numpy(np.float64, na_value=np.nan))
    return _from_objects(series.to_numpy(object))


def _from_dictionary(chunked: Any) -> Categories:
    """An Arrow dictionary may have null or repeated entries, and differ by chunk."""
    place: dict[Any, int] = {None: -1}
    codes = [np.zeros(0, dtype=np.int32)]
    for chunk in chunked.chunks:
        own = [place.setdefault(level, len(place) - 1) for level in chunk.dictionary.to_pylist()]
        indices = chunk.indices.cast("int64").fill_null(-1).to_numpy()
        codes.append(np.array([*own, -1], dtype=np.int32)[indices])
    return Categories(np.concatenate(codes), _labels(list(place)[1:]), True)


def _from_narwhals(series: Any) -> Column:
    import narwhals

    if series.dtype.is_integer():
        return _with_gaps(series.fill_null(0).to_numpy(), series.is_null().to_numpy())
    if series.dtype.is_numeric():
        return _from_array(
            (series if series.dtype.is_float() else series.cast(narwhals.Float64)).to_numpy()
        )
    if series.dtype == narwhals.Categorical and series.implementation.is_pyarrow():
        return _from_dictionary(series.to_native())
    declared = series.dtype == narwhals.Enum
    if not (declared or series.dtype in (narwhals.String, narwhals.Categorical)):
        return _from_array(series.to_numpy())
    text = series.cast(narwhals.String)
    levels = (
        list(series.dtype.categories) if declared else sorted(text.drop_nulls().unique().to_list())
    )
    codes = text.replace_strict(levels, list(range(len(levels))), return_dtype=narwhals.Int32)
    numbered = codes.fill_null(-1).to_numpy().astype(np.int32)
    return Categories(numbered, np.array(levels, dtype=object), series.dtype != narwhals.String)


def _as_array(values: Any, what: str) -> NDArray[Any]:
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


def as_column(values: Any, what: str) -> Column:
    if isinstance(values, Categories | Unusable):
        return values
    if is_pandas(values, "Series", "Index") or (
        type(values).__module__.startswith("pandas") and getattr(values, "ndim", 0) == 1
    ):
        return _from_pandas(values)
    other = _from_other_library(values)
    array = _as_array(values, what) if other is None else other
    if len(array.shape) != 1:
        raise ValueError(f"{what} must be one column, but has shape {array.shape}")
    return _from_array(array) if other is None else _from_narwhals(other)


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
    return factorised(column.values if isinstance(column, Unusable) else column)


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
    example = (words or column.levels)[0]
    raise TypeError(f"{what} must be numbers, but holds text or categories such as {example!r}")


class Table:
    """The columns of a pandas, Polars or Arrow table, a record array or a dict.

    With several ``replicates``, each column is a flattened (rows, replicates) array. Given
    what transforms such as ``poly`` have ``learned`` from another table, they use that.
    """

    def __init__(
        self, data: Any, replicates: int = 1, learned: dict[Any, Any] | None = None
    ) -> None:
        self.replicates, self.replaying = replicates, learned is not None
        self.learned = {} if learned is None else learned
        other = _from_other_library(data)
        self.data = data
        if _offers(other, "columns"):
            keys = other.columns
        elif isinstance(data, Mapping) or is_pandas(data, "DataFrame"):
            keys = list(data.keys())
        elif isinstance(data, np.ndarray) and data.dtype.names:
            keys = data.dtype.names
        else:
            raise TypeError(
                f"data must be a pandas, Polars or Arrow table or a dict of columns, not "
                f"{type(data).__name__}. For arrays use fastanova.ols."
            )
        self.keys = {str(key): key for key in keys}
        self.rows: int | None = None if isinstance(data, Mapping) else len(data)
        self.labelled: dict[str, Any] = {"data": data}
        self._read: dict[str, Column] = {}

    def __getitem__(self, name: str) -> Column:
        if name not in self._read:
            self._read[name] = self._column(name)
        return self._read[name]

    def _column(self, name: str) -> Column:
        if name not in self.keys:
            raise ValueError(
                f"the data has no column {name!r}. {suggestion(name, list(self.keys))}"
            )
        values = self.data[self.keys[name]]
        if is_pandas(values, "DataFrame"):
            raise ValueError(f"the data has {values.shape[1]} columns named {name!r}; rename them")
        if isinstance(self.data, Mapping):
            self.labelled[f"data[{name!r}]"] = values
        column = as_column(values, f"column {name!r}")
        if self.rows not in (None, length(column)):
            raise ValueError(
                f"column {name!r} has {length(column)} rows, but others have {self.rows}"
            )
        self.rows = length(column)
        return column


def as_count(value: Any, what: str) -> int:
    """A whole number of at least 1, which may be written as 1e6."""
    if not (isinstance(value, numbers.Real) and float(value) >= 1 and float(value).is_integer()):
        raise ValueError(f"{what} must be a whole number of at least 1, not {value!r}")
    return int(float(value))


def suggestion(wanted: object, known: list[str]) -> str:
    by_lower = {name.lower(): name for name in known}
    close = difflib.get_close_matches(str(wanted).lower(), by_lower, n=1)
    if close:
        return f"Did you mean {by_lower[close[0]]!r}?"
    return f"There are: {', '.join(map(repr, known[:10])) or 'none'}{', ...' * (len(known) > 10)}."


def as_numbers(values: Any, what: str) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """An array that kernels can read, copied only if it must be, and its columns' names."""
    if (
        isinstance(values, np.ndarray)
        and not np.ma.isMaskedArray(values)
        and values.dtype in READABLE
    ):
        return np.asarray(values), None
    other = _from_other_library(values)
    if is_pandas(values, "Series") or (other is not None and not _offers(other, "columns")):
        name = getattr(values, "name", None)
        return numbers_of(as_column(values, what), what), None if name in (None, "") else _labels(
            [name]
        )
    if isinstance(values, Mapping) or other is not None or is_pandas(values, "DataFrame"):
        return _frame_numbers(values, what)
    array = _as_array(values, what)
    if array.dtype in READABLE and not np.ma.is_masked(array):
        return np.asarray(array), None
    return numbers_of(_from_array(array.ravel()), what).reshape(array.shape), None


def as_matrix(values: Any, what: str) -> tuple[Any, NDArray[Any] | None]:
    """``as_numbers``, but a matrix on disk or on other machines stays there."""
    if isinstance(values, Slabs):
        return values, None
    return (Slabs(values), None) if is_sliceable(values) else as_numbers(values, what)


def _labels(names: Any) -> NDArray[Any]:
    return np.fromiter(names, dtype=object, count=len(names))


def _frame_numbers(frame: Any, what: str) -> tuple[NDArray[Any], NDArray[Any]]:
    if is_pandas(frame, "DataFrame"):
        coded = any(is_pandas(kind, "CategoricalDtype") for kind in set(frame.dtypes))
        names, whole = frame.columns.to_numpy(copy=True), None if coded else frame.to_numpy()
        columns = (series for _, series in frame.items())
    else:
        names = _labels(
            list(frame)
            if isinstance(frame, Mapping)
            else getattr(frame, "column_names", None) or frame.columns
        )
        numeric = _offers(frame, "dtypes") and all(kind.is_numeric() for kind in set(frame.dtypes))
        whole = frame.to_numpy() if numeric else None
        columns = (frame[name] for name in names)
    if whole is not None and whole.dtype in READABLE:
        return whole, names
    described = [f"column {name!r} of {what}" for name in names]
    parts = [
        numbers_of(as_column(column, text), text)
        for column, text in zip(columns, described, strict=True)
    ]
    if len({len(part) for part in parts}) != 1:
        raise ValueError(f"{what} must have at least one column, and all of one length")
    return np.array(parts, dtype=np.float64).T, names
