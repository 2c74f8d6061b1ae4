"""Long pandas frames."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fastanova.runtime.memory import output
from fastanova.runtime.tiles import by_cost, map_ranges

if TYPE_CHECKING:
    import pandas as pd

_FEW_TERMS = 8


def text_column(texts: Sequence[str | None], repeats: int) -> Any:
    import pandas as pd

    return pd.array(list(texts), dtype=str).take(np.tile(np.arange(len(texts)), repeats))


def long_frame(
    responses: NDArray[Any], terms: Sequence[str | None] | None, columns: Mapping[str, Any]
) -> "pd.DataFrame":
    """Build a frame with a row per response and term. Columns broadcast to (terms, responses)."""
    import pandas as pd

    shape = (1 if terms is None else len(terms), len(responses))
    data: dict[str, Any] = {"response": responses.repeat(shape[0])}
    if terms is not None:
        data["term"] = text_column(terms, shape[1])
    sources = [np.asarray(values) for values in columns.values()]
    targets = [output(*shape[::-1], dtype=values.dtype) for values in sources]

    def interleave(start: int, stop: int) -> None:
        for values, target in zip(sources, targets, strict=True):
            part = values if values.shape[-1:] in ((), (1,)) else values[..., start:stop]
            if 1 < shape[0] <= _FEW_TERMS:  # NumPy would loop over the short axis
                for term, row in enumerate(np.broadcast_to(part, (shape[0], stop - start))):
                    target[start:stop, term] = row
            else:
                target[start:stop].T[:] = part

    map_ranges(interleave, by_cost(shape[1], 0.5 * shape[0] + 0.1))
    data |= {name: target.reshape(-1) for name, target in zip(columns, targets, strict=True)}
    return pd.DataFrame(data, copy=False)
