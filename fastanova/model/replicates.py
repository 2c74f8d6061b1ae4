"""Rows with equal predictors, and the test of lack of fit against their pure error."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..kernels.jit import Floats, Ints
from ..kernels.triangle import EPSILON, EXACT_BELOW
from ..runtime.tiles import by_cost, map_ranges
from .ftests import FTests, quiet
from .rows import Rows
from .tables import Test

if TYPE_CHECKING:
    from .fit import Fit


def row_codes(values: NDArray[Any]) -> Ints:
    """Number the distinct rows of a matrix, by their bytes."""
    rows = np.ascontiguousarray(values)
    return np.unique(rows.view(f"V{rows[0].nbytes}").ravel(), return_inverse=True)[1]


def _codes_within(owners: Ints, x: NDArray[Any]) -> Ints:
    """Number each owner's distinct rows from 0. The owners are in order."""
    keys = owners * owners.size + row_codes(np.column_stack([np.ones(len(x)), x + 0.0]))
    codes = np.unique(keys, return_inverse=True)[1]
    firsts = np.flatnonzero(np.diff(owners, prepend=-1))
    return codes - np.repeat(
        np.minimum.reduceat(codes, firsts), np.diff(firsts, append=owners.size)
    )


def _split(rows: Rows, codes: Ints | None) -> Floats:
    """Each fit's lack of fit and pure error, over its unit squared, and its distinct rows."""
    sample, count, offsets = rows.sample, rows.stats.count, rows.offsets(rows.sources)
    owners, (places, columns) = np.repeat(np.arange(count), np.diff(offsets)), rows.cells()
    local = _codes_within(owners, sample.x[places, columns]) if codes is None else codes[places]
    keys, weights = offsets[owners] + local, rows.weights()
    errors = np.where(weights > 0, rows.residuals() / rows.stats.unit[owners], 0.0)
    totals = np.bincount(keys, weights, owners.size)
    means = np.bincount(keys, weights * errors, owners.size) / np.where(totals > 0, totals, 1.0)
    parts = totals * means**2, weights * (errors - means[keys]) ** 2, totals > 0
    return np.array([np.bincount(owners, part, count) for part in parts])


def _split_all(source: Rows, codes: Ints | None) -> Floats:
    sample, stats, found = source.sample, source.stats, np.empty((3, source.stats.count))

    def fill(start: int, stop: int) -> None:
        index = np.arange(start, stop)
        with quiet():
            found[:, start:stop] = _split(source.take(index, stats.take(index)), codes)

    map_ranges(fill, by_cost(stats.count, 4 * sample.typical_rows))
    return found


def lack_of_fit(fit: "Fit") -> Test:
    sample, stats, codes = fit._rows.sample, fit._stats, None
    if sample.layout != "stacked":
        segments = np.repeat(np.arange(sample.bounds.size - 1), np.diff(sample.bounds))
        columns = [sample.x[: segments.size, 0], *sample.sources.values(), *sample.codes.values()]
        codes = _codes_within(segments, np.column_stack(columns))
    found = np.hstack([_split_all(part, codes) for part in fit._rows.in_slabs()])
    (lack, pure), distinct = found[:2], found[2].astype(np.int64)
    df, df_pure = distinct - stats.rank, stats.n - distinct
    if stats.count and not df_pure.any():
        raise ValueError(
            "no two rows have the same predictors, so there is no pure error to test against. "
            "diagnostics() tests linearity without it."
        )
    with quiet():
        size = 1 + 2 * np.abs(stats.mean) * np.sqrt(stats.n) / stats.unit * (not sample.weighted)
        pure[pure <= (EXACT_BELOW * EPSILON * size) ** 2] = 0.0
        ratio = np.where((df > 0) & (df_pure > 0), lack / pure, np.nan)
        sums = {"sum_sq": lack * stats.unit**2, "sum_sq_pure_error": pure * stats.unit**2}
    ratio[stats.untestable] = np.nan
    tests = FTests(ratio[None], df[None], df_pure)
    title = "Lack of fit against pure error"
    return Test(
        "Lack of fit", tests, fit._axis, stats.mean, stats.status, partial(dict, sums), title
    )
