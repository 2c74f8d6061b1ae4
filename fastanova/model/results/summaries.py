"""A simple regression from the sums that a textbook gives."""

from typing import Any

import numpy as np

from fastanova.design.data.labels import require_same_rows
from fastanova.design.data.matrices import as_numbers
from fastanova.design.data.responses import MOST_ROWS
from fastanova.design.formula.terms import numeric_design
from fastanova.kernels.fit.results import ALIASED, CONSTANT, NO_RESIDUAL_DF, PERFECT_FIT
from fastanova.kernels.linalg.tolerances import EPSILON, EXACT_BELOW, OFFSET_LIMIT
from fastanova.model.fitting.factorisation import Factorisation
from fastanova.model.fitting.stats import Stats
from fastanova.model.fitting.status import warn_of
from fastanova.model.fitting.storage import ForSome
from fastanova.model.inference.axis import Axis
from fastanova.model.inference.ftests import quiet
from fastanova.model.inference.state import FitState
from fastanova.model.results.fit import Fit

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
    far = abs(triangles[1]) > OFFSET_LIMIT * triangles[2]
    needs_care = (sxx < 1 / _LARGEST) | (sxx > _LARGEST) | far
    coef = np.column_stack([y_mean - slope * x_mean, np.where(varies, slope, np.nan)])
    stats = Stats(
        n.astype(np.int32),
        y_mean.copy(),
        np.array([np.zeros(count), effect]),
        np.where(exact, noise, np.sqrt(np.abs(ss_resid))),
        status.astype(np.uint8),
        Factorisation.of_triangles(triangles, np.array([varies | True, varies]), needs_care),
        refined=ForSome(coef, np.arange(count, dtype=np.int32)),
    )
    warn_of(stats.status)
    axis = Axis(count, np.array(["y"], dtype=object) if single else None, single)
    return Fit(FitState(numeric_design(("x",), intercept=True), stats, axis, None, "classical"))
