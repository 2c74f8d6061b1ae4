"""Long pandas frames."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import pandas as pd


def text_column(texts: Sequence[str], repeats: int) -> Any:
    import pandas as pd

    return pd.array(list(texts), dtype=str).take(np.tile(np.arange(len(texts)), repeats))


def long_frame(
    responses: NDArray[Any], terms: Sequence[str] | None, columns: Mapping[str, Any]
) -> "pd.DataFrame":
    """A row for each response, or each of its terms. Columns broadcast to (terms, responses)."""
    import pandas as pd

    shape = (1 if terms is None else len(terms), len(responses))
    data: dict[str, Any] = {"response": responses.repeat(shape[0])}
    if terms is not None:
        data["term"] = text_column(terms, shape[1])
    for name, values in columns.items():
        data[name] = np.broadcast_to(values, shape).flatten(order="F")
    return pd.DataFrame(data, copy=False)
