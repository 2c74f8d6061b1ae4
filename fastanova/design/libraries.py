"""Tell the frame libraries apart without importing them, and check pandas' indexes."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

OTHER_LIBRARIES = ("polars", "pyarrow", "narwhals")


def is_pandas(value: Any, *kinds: str) -> bool:
    """Whether a value is of some pandas types, without importing pandas to ask."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, tuple(getattr(pandas, kind) for kind in kinds))


def library_of(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def require_rows(value: Any) -> None:
    if offers(value, "collect"):
        raise TypeError("a lazy frame has no rows yet; call .collect() on it first")


def through_narwhals(value: Any) -> Any:
    """A narwhals frame or series for Polars and Arrow objects, else None."""
    if library_of(value) not in OTHER_LIBRARIES:
        return None
    import narwhals

    if library_of(value) == "pyarrow":  # narwhals takes only the chunked kinds
        arrow = sys.modules["pyarrow"]
        value = arrow.table(value) if hasattr(value, "schema") else arrow.chunked_array(value)
    require_rows(value)
    return narwhals.from_native(value, allow_series=True)


def offers(value: Any, attribute: str) -> bool:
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
        if value is None or isinstance(value, np.ndarray):
            continue
        mapped = isinstance(value, Mapping)
        parts |= {f"{name}[{key!r}]": x for key, x in value.items()} if mapped else {name: value}
    labelled = [(name, x) for name, x in parts.items() if is_pandas(x, "Series", "DataFrame")]
    for name, value in labelled[1:]:
        require_index(value, name, labelled[0][1].index, labelled[0][0])
    return labelled[0][1].index if labelled else None
