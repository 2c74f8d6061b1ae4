"""Match the labels of pandas and xarray inputs, and refuse those that disagree."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastanova.design.data.libraries import OTHER_LIBRARIES, is_pandas, library_of, offers
from fastanova.kernels.simd.arrays import Ints


def _is_xarray(value: Any) -> bool:
    return (
        library_of(value) == "xarray" and offers(value, "dims") and not isinstance(value, Mapping)
    )


def labels_of(value: Any, axis: int = 0) -> Any:
    """An input's labels along an axis, or None if it has none there."""
    if value is None or isinstance(value, np.ndarray):
        return None
    if is_pandas(value, "Series", "DataFrame"):
        return value.axes[axis] if axis < value.ndim else None
    if _is_xarray(value):
        return getattr(value, "indexes", {}).get(value.dims[axis]) if axis < value.ndim else None
    if axis == 1 and isinstance(value, Mapping):
        return list(value)
    if axis == 1 and library_of(value) in OTHER_LIBRARIES and offers(value, "columns"):
        return value.column_names if offers(value, "column_names") else value.columns
    return None


def require_labels(found: Any, name: str, expected: Any, owner: str) -> None:
    """Raise if two sets of row labels differ, since rows are matched by position."""
    if found is None or expected is None or len(found) != len(expected):
        return
    if found.equals(expected) if hasattr(found, "equals") else list(found) == list(expected):
        return
    pairs = zip(found, expected, strict=True)
    first = next((f" ({a!r} stands beside {b!r})" for a, b in pairs if repr(a) != repr(b)), "")
    raise ValueError(
        f"{name} and {owner} have different pandas indexes or xarray coordinates{first}. Align "
        "them, as with .loc or .sel, or pass .to_numpy() to match them by position."
    )


def require_same_rows(axis: int = 0, /, **inputs: Any) -> Any:
    """Raise unless the inputs' labels along ``axis`` agree; return those labels, or None."""
    parts: dict[str, Any] = {}
    for name, value in inputs.items():
        if value is None or isinstance(value, np.ndarray):
            continue
        mapped = isinstance(value, Mapping)
        parts |= {f"{name}[{key!r}]": x for key, x in value.items()} if mapped else {name: value}
    named = [(name, x.dims) for name, x in parts.items() if _is_xarray(x) and axis < x.ndim]
    for name, dims in named:
        for other, others in named:
            if dims[axis] != others[axis] and dims[axis] in others:
                raise ValueError(f"{name} has the dimensions {dims}, and {other} {others}")
    labelled = [(name, x) for name in parts if (x := labels_of(parts[name], axis)) is not None]
    for name, found in labelled[1:]:
        require_labels(found, name, labelled[0][1], labelled[0][0])
    return labelled[0][1] if labelled else None


def places_of(wanted: Any, owner: str, found: Any, name: str) -> Ints | slice:
    """Locate each ``wanted`` label in ``found``; a full slice if equal or either is unlabelled."""
    if wanted is None or found is None:
        return slice(None)
    import pandas as pd

    wanted, found = (pd.Index(list(x), dtype=object, tupleize_cols=False) for x in (wanted, found))
    if found.equals(wanted):
        return slice(None)
    if not found.is_unique:
        problem = f"it repeats {found[found.duplicated()][0]!r}"
    elif (places := found.get_indexer(wanted)).min(initial=0) < 0:
        problem = f"it lacks {wanted[int(places.argmin())]!r}"
    else:
        return places.astype(np.int64)
    raise ValueError(
        f"{name} is matched to {owner} by label, but {problem}. Give both the same labels, or pass "
        ".to_numpy() to match them by position."
    )
