"""Tell the frame libraries apart without importing them."""

import sys
from typing import Any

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
    """Whether a value's type has an attribute. Asking the value could run a slow property."""
    return hasattr(type(value), attribute)
