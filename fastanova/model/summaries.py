"""A simple regression from the sums that a textbook gives."""

from typing import Any

import numpy as np

from ..design.labels import require_same_rows
from ..design.matrices import as_numbers
from ..design.responses import MOST_ROWS
from ..design.terms import numeric_design
from ..kernels.results import ALIASED, CONSTANT, NO_RESIDUAL_DF, PERFECT_FIT
from ..kernels.triangle import EPSILON, EXACT_BELOW
from ..kernels.weighted import OFFSET_LIMIT
from .axis import Axis
from .factoring import new_factors
from .fit import Fit
from .ftests import quiet
from .stats import Stats
from .status import warn_of

_LARGEST = 1e100


def from_summary(*, n: Any, x_mean: Any, y_mean: Any, sxx: Any, syy: Any, sxy: Any) -> Fit:
    """Fit ``y ~ x`` from summary statistics: numbers, or arrays with one for each response.

    Parameters
    ----------
    n
        The number of observations.
    x_mean, y_mean
        The means.
    sxx, syy, sxy
        The sums of squares and of products about the means.

    Examples
    --------
    >>> sums = {"sxx": 40.805, "syy": 556.078, "sxy": 120.001}
    >>> fit = fa.from_summary(n=19, x_mean=15.719, y_mean=75.211, **sums)
    >>> float(fit.overall.F.round(2))
    29.53
    """
    given = {"n": n, "x_mean": x_mean, "y_mean": y_mean, "sxx": sxx, "syy": syy, "sxy": sxy}
    require_same_rows(**given)
    arrays = [
        as_numbers(value, name)[0].astype(np.float64, copy=False) for name, value in given.items()
    ]
    for name, array in zip(given, arrays, strict=True):
        if array.ndim > 1 or not np.isfinite(array).all():
            raise ValueError(f"{name} must be a finite number, or a 1-D array of them")
    single = all(array.ndim == 0 for array in arrays)
    n = np.atleast_1d(arrays[0])
    _, x_mean, y_mean, sxx, syy, sxy = np.broadcast_arrays(n, *arrays[1:])
    if ((n < 2) | (n > MOST_ROWS) | (n != np.floor(n))).any():
        raise ValueError("n must be a whole number of at least 2")
    if (sxx < 0).any() or (syy < 0).any():
        raise ValueError("sxx and syy are sums of squares, and cannot be negative")
    # These are squares already, so their rounding is relative to syy, not to its root.
    tolerance = EXACT_BELOW * EPSILON
    if (np.abs(sxy) > np.sqrt(sxx) * np.sqrt(syy) * (1 + tolerance)).any():
        raise ValueError(
            "no data has these sums: sxy^2 exceeds sxx * syy. Give them to more digits."
        )

    varies = sxx > 0
    with quiet():
        slope = np.where(varies, sxy / sxx, 0.0)
        effect = np.where(varies, sxy / np.sqrt(sxx), 0.0)
    ss_resid, no_df = syy - slope * sxy, n == 1 + varies
    exact = ss_resid <= 4 * tolerance * syy
    if (no_df & ~exact).any():
        raise ValueError(
            "no data has these sums: a line fits two points exactly, so sxy^2 must be sxx * syy"
        )
    status = (
        np.where(syy == 0, CONSTANT, PERFECT_FIT * (exact & ~no_df))
        | ALIASED * ~varies
        | NO_RESIDUAL_DF * no_df
    )
    noise = np.maximum(tolerance * (np.sqrt(syy) + np.abs(y_mean)), np.finfo(np.float64).tiny)

    count, triangles = sxx.size, np.empty((3, sxx.size))
    triangles[0], triangles[1], triangles[2] = np.sqrt(n), np.sqrt(n) * x_mean, np.sqrt(sxx)
    # As in a fit of stacked designs, a triangle is an update unless it needs more care.
    far = abs(triangles[1]) > OFFSET_LIMIT * triangles[2]
    own = np.flatnonzero((sxx < 1 / _LARGEST) | (sxx > _LARGEST) | far)
    factors = new_factors(own.size + 1, 2)
    factors.upper[0, :, :, 0] = [[1, 0], [0, 1], [1, 0]]
    factors.upper[1:, 0, 0, 0] = factors.upper[1:, 2, 0, 0] = triangles[0, own]
    factors.upper[1:, 1, :, 0] = triangles[1:, own].T
    factors.kept[:] = True
    factors.kept[1:, 1] = varies[own]
    slots = np.arange(count, dtype=np.int32)
    factor_of, update_of = np.zeros(count * (own.size > 0), dtype=np.int32), slots.copy()
    factor_of[own], update_of[own] = slots[: own.size] + 1, -1
    stats = Stats(
        n.astype(np.int32),
        y_mean.copy(),
        np.array([np.zeros(count), effect]),
        np.where(exact, noise, np.sqrt(np.abs(ss_resid))),
        status.astype(np.uint8),
        factors,
        np.array([True, varies.any()]),
        factor_of=factor_of,
        update_of=update_of,
        updates=triangles[None],
        refined_of=slots,
        refined=np.column_stack([y_mean - slope * x_mean, np.where(varies, slope, np.nan)]),
    )
    warn_of(stats.status)
    axis = Axis(count, np.array(["y"], dtype=object) if single else None, single)
    return Fit(numeric_design(("x",), intercept=True), stats, axis, None, "classical")
