"""Rows with equal predictors, and the test of lack of fit against their pure error."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..design.sample import Sample
from ..kernels import replicates as kernels
from ..kernels.jit import Floats, Ints, Slots, scratch
from ..kernels.triangle import EPSILON, EXACT_BELOW
from .ftests import FTests, quiet
from .residuals import Residuals
from .rows import Rows
from .tables import Test

if TYPE_CHECKING:
    from .fit import Fit


def row_codes(values: NDArray[Any], bounds: Ints | None = None) -> Slots:
    """Number the distinct rows of a matrix from 0, or those between each two ``bounds``."""
    bounds = np.array([0, len(values)]) if bounds is None else bounds
    bits = np.add(values, 0.0, dtype=np.float64, order="C").view(np.int64)  # -0 is 0
    table, codes = np.empty(2 * np.diff(bounds).max(), np.int32), np.empty(len(bits), np.int32)
    kernels.number_rows(bits, bounds, table, codes)
    return codes


def _replicate_codes(sample: Sample) -> Slots:
    rows, designs, columns = sample.x.shape
    if sample.layout == "stacked":
        x = sample.x.transpose(1, 0, 2).reshape(designs * rows, columns)
        return row_codes(x, np.arange(designs + 1) * rows)
    x = sample.x[: sample.bounds[-1], 0]
    others: list[Any] = [*sample.sources.values(), *sample.codes.values()]
    return row_codes(np.column_stack([x, *others]) if others else x, sample.bounds)


def _split(rows: Rows, codes: Slots) -> Floats:
    """Each fit's lack of fit and pure error, over its unit squared, and its distinct rows."""
    residuals, most = Residuals(rows), int(codes.max()) + 1
    found = np.empty((rows.stats.count, kernels.DISTINCT + 1))

    def fill(start: int, stop: int, values: Floats) -> None:
        part, groups = slice(start, stop), scratch(most, 2)
        given = residuals.problems, residuals.sources[part], rows.stats.unit[part]
        kernels.split_residuals(*given, values, codes, groups, found[part])

    residuals.run(None, fill, 1.0)
    return found


def lack_of_fit(fit: "Fit") -> Test:
    sample, stats = fit._rows.sample, fit._stats
    codes = _replicate_codes(sample)
    found = np.vstack([_split(part, codes) for part in fit._rows.in_slabs()]).T
    lack, pure = found[kernels.LACK], found[kernels.PURE]
    distinct = found[kernels.DISTINCT].astype(np.int64)
    distinct = distinct[:1] if (distinct == distinct[:1]).all() else distinct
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
