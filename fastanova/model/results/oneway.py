"""One-way analysis of variance, classical and Welch's."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastanova.design.arguments import as_flag
from fastanova.design.data.columns import as_categories, as_column, compacted
from fastanova.design.data.labels import require_same_rows
from fastanova.design.data.model_matrix import require_finite
from fastanova.design.data.responses import Weights, observed_rows, read_responses
from fastanova.design.data.typos import refuse_twin_levels
from fastanova.kernels.fit import oneway as kernels
from fastanova.kernels.simd.arrays import Floats, Slots
from fastanova.kernels.simd.lanes import LANES
from fastanova.kernels.simd.views import view_of
from fastanova.model.fitting.status import warn_of
from fastanova.model.inference.axis import Axis
from fastanova.model.inference.ftests import FTests
from fastanova.model.inference.term_tests import TestState
from fastanova.model.results.tables import Test
from fastanova.runtime.slabs import map_slabs
from fastanova.runtime.tiles import by_cost, map_tiles


def _compare(
    shared: tuple[Slots, int, bool], first: int, y: NDArray[Any]
) -> tuple[Floats, NDArray[np.uint8]]:
    (codes, levels, welch), count, view = shared, y.shape[1], view_of(y)
    out, status = np.empty((kernels.MEAN + 1, count)), np.empty(count, dtype=np.uint8)
    map_tiles(
        lambda start, stop, work: kernels.compare_groups(
            view, codes, welch, start, stop, work, out, status
        ),
        by_cost(count, 20 + 0.6 * codes.size, LANES),
        lambda: kernels.new_work(levels),
    )
    return out, status


def oneway(Y: Any, groups: Any, equal_var: bool = True) -> Test:
    """Test whether groups have equal means, and return a `Test`.

    The cost does not grow with the number of groups.

    Parameters
    ----------
    Y
        One response (rows,) or many (rows, responses). Each uses its own observed rows.
    groups
        Each row's group. Numbers are labels too. A row without one is left out.
    equal_var
        False gives the test of Welch (1951), which is undefined (NaN) where a group has
        one row, or where two groups have no spread.

    Examples
    --------
    >>> y = [2.0, 2.6, 2.3, 6.1, 5.5, 6.4, 2.4, 2.9, 2.2]
    >>> float(fa.oneway(y, [1, 1, 1, 2, 2, 2, 3, 3, 3]).F.round(2))
    90.63
    """
    equal_var = as_flag(equal_var, "equal_var")
    factor = as_categories(as_column(groups, "groups"))
    y = read_responses(Y, factor.codes.size, "Y")
    require_same_rows(groups=groups, Y=Y)
    used = observed_rows(y.values, Weights(), factor.codes >= 0)
    refuse_twin_levels("groups", factor, used)
    if y.single:
        require_finite("the response", y.values.T, used)
    codes, seen = compacted(np.where(used, factor.codes, np.int32(-1)), len(factor.levels))
    if seen.size < 2:
        raise ValueError("groups must have at least two levels in the rows used")

    count, welch = y.values.shape[1], not equal_var
    parts = list(map_slabs(_compare, (codes, seen.size, welch), [y.values], LANES))
    out, status = parts[0] if len(parts) == 1 else map(np.hstack, zip(*parts, strict=True))
    warn_of(status)
    df, df_resid = out[kernels.DF, None].astype(np.int64), out[kernels.DF_RESID]
    tests = FTests(out[kernels.RATIO, None], df, df_resid if welch else df_resid.astype(np.int64))
    name = getattr(groups, "name", None) or "groups"
    axis, title = Axis(count, y.names, y.single), "Welch's test" if welch else "F test"
    return Test(TestState(str(name), tests, axis, out[kernels.MEAN], status, title=title))
