"""Rows with equal predictors, and the test of lack of fit against their pure error."""

from functools import partial
from typing import Any

import numpy as np

from fastanova.design.data.sample import Sample
from fastanova.kernels.linalg.tolerances import EPSILON, EXACT_BELOW
from fastanova.kernels.rows import pure_error as kernels
from fastanova.kernels.simd.arrays import Floats, Slots, scratch
from fastanova.model.fitting.equal_rows import row_codes
from fastanova.model.fitting.residuals import Residuals
from fastanova.model.fitting.rows import Rows
from fastanova.model.inference.ftests import FTests, quiet
from fastanova.model.inference.state import FitState
from fastanova.model.inference.term_tests import TestState


def _replicate_codes(sample: Sample) -> Slots:
    rows, designs, columns = sample.x.shape
    if sample.layout == "stacked":
        x = sample.x.transpose(1, 0, 2).reshape(designs * rows, columns)
        return row_codes(x, np.arange(designs + 1) * rows)
    x = sample.x[: sample.bounds[-1], 0]
    others: list[Any] = [*sample.sources.values(), *sample.codes.values()]
    return row_codes(np.column_stack([x, *others]) if others else x, sample.bounds)


def _split(rows: Rows, codes: Slots) -> Floats:
    """Each fit's lack of fit and pure error, over its residual norm squared, and its distinct
    rows."""
    residuals, most = Residuals(rows), int(codes.max()) + 1
    found = np.empty((rows.stats.count, kernels.DISTINCT + 1))

    def fill(start: int, stop: int, values: Floats) -> None:
        part, groups = slice(start, stop), scratch(most, 2)
        given = residuals.problems, residuals.sources[part], rows.stats.resid_norm[part]
        kernels.split_residuals(*given, values, codes, groups, found[part])

    residuals.run(None, fill, 1.0)
    return found


def against_pure_error(fit: FitState) -> TestState:
    sample, stats = fit.rows.sample, fit.stats
    codes = _replicate_codes(sample)
    found = np.vstack([_split(part, codes) for part in fit.rows.in_slabs()]).T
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
        size = 1 + 2 * np.abs(stats.mean) * np.sqrt(stats.n) / stats.resid_norm * (
            not sample.weighted
        )
        pure[pure <= (EXACT_BELOW * EPSILON * size) ** 2] = 0.0
        ratio = np.where((df > 0) & (df_pure > 0), lack / pure, np.nan)
        sums = {
            "sum_sq": lack * stats.resid_norm**2,
            "sum_sq_pure_error": pure * stats.resid_norm**2,
        }
    ratio[stats.having(fit.covariance.untestable_flags)] = np.nan
    tests = FTests(ratio[None], df[None], df_pure)
    title = "Lack of fit against pure error"
    return TestState.of_fit(fit, "Lack of fit", tests, estimates=partial(dict, sums), title=title)
