"""The groups and columns of a mixed model's random effects, on the rows of the data."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanova.design.data.labels import labels_of, places_of
from fastanova.design.data.matrices import as_numbers
from fastanova.design.formula.syntax import Node, names_in
from fastanova.design.formula.terms import Design
from fastanova.kernels.simd.arrays import Flags, Floats, Slots

KINSHIP = "kinship"
MOST_RELATED_ROWS = 20_000
_ASYMMETRY = 1e-6


class RandomEffects(NamedTuple):
    """Each of the ``levels`` of ``group`` has its own effects of ``columns`` (columns, rows).

    ``design`` and ``nodes`` give the columns and the group on new rows.
    """

    group: str
    codes: Slots
    levels: NDArray[Any]
    columns: Floats
    correlated: bool
    design: Design
    nodes: tuple[Node, ...]

    def grouped_by(self) -> set[str]:
        """The data's columns that the group is made of."""
        return set[str]().union(*map(names_in, self.nodes))


def read_kinship(kinship: Any, index: Any, used: Flags) -> Floats:
    """The matrix on the rows that are used. ``index`` has the data's row labels, if any."""
    rows = used.size
    if np.count_nonzero(used) > MOST_RELATED_ROWS:
        raise ValueError(f"kinship= takes up to {MOST_RELATED_ROWS:,} rows, not {used.sum():,}")
    values, own = as_numbers(kinship, "kinship")[0], labels_of(kinship)
    if values.ndim == 2 and own is not None:
        if index is None and list(own) != list(range(len(own))):
            raise ValueError(
                "kinship has labels, but the data has no index to match them to. Give pandas data "
                "with those labels as its index, or pass .to_numpy() to match them by position."
            )
        wanted = own if index is None else index
        values = values[places_of(wanted, "the rows", own, "kinship")]
        values = values[:, places_of(wanted, "the rows", labels_of(kinship, 1), "kinship")]
    if values.shape != (rows, rows):
        raise ValueError(
            f"kinship must have a row and a column for each of the {rows:,} rows, but has shape "
            f"{values.shape}"
        )
    values = values[np.ix_(used, used)].astype(np.float64)
    if not np.isfinite(values).all():
        raise ValueError("kinship has a value that is missing or infinite")
    if np.abs(values - values.T).max() > _ASYMMETRY * np.abs(values).max():
        raise ValueError("kinship is a covariance matrix, and must be symmetric")
    return (values + values.T) / 2
