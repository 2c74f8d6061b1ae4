"""A table whose columns are read as a formula names them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastanova.design.arguments import suggestion
from fastanova.design.data.columns import Column, as_column, length
from fastanova.design.data.libraries import is_pandas, offers, through_narwhals
from fastanova.runtime.messages import Hint, Message


class Table:
    """The columns of a pandas, Polars or Arrow table, a record array or a dict.

    With several ``replicates``, each column is a flattened (rows, replicates) array. If ``learned``
    is given, transforms such as ``poly`` reuse the parameters that they found on another table.
    """

    def __init__(
        self, data: Any, replicates: int = 1, learned: dict[Any, Any] | None = None
    ) -> None:
        self.replicates, self.replaying = replicates, learned is not None
        self.learned = {} if learned is None else learned
        other = through_narwhals(data)
        self.data = data
        if offers(other, "columns"):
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
                Message(
                    f"the data has no column {name!r}. {suggestion(name, list(self.keys))}",
                    Hint.NO_SUCH_COLUMN,
                )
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
