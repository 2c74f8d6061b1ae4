"""Score functions for scikit-learn's feature selectors."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastanova.design.arguments import as_flag
from fastanova.design.data import gate
from fastanova.design.data.labels import require_same_rows
from fastanova.design.data.matrices import as_numbers
from fastanova.design.data.responses import read_responses
from fastanova.kernels.fit.results import NON_FINITE
from fastanova.kernels.fit.shared_design import BLOCK
from fastanova.kernels.simd.arrays import Floats
from fastanova.model.fitting.routes import fit_sample
from fastanova.model.fitting.status import warn, warn_of
from fastanova.model.inference.covariance import CLASSICAL_COVARIANCE
from fastanova.model.inference.ftests import FTests
from fastanova.model.inference.sums_of_squares import in_order
from fastanova.model.results.oneway import oneway
from fastanova.runtime.memory import output
from fastanova.runtime.tiles import Tiling, map_ranges
from fastanova.screening.sweep import IN_PLACE_CELLS


def _features(X: Any, y: Any) -> NDArray[Any]:
    require_same_rows(X=X, y=y)
    features, shape = read_responses(X, None, "X").values, np.shape(y)
    if shape not in ((len(features),), (len(features), 1)):
        raise ValueError(
            f"y must have one value for each of X's {len(features)} rows, but has shape {shape}. "
            "For several responses use fastanova.scan."
        )
    return features


def _scores(tests: FTests, force_finite: bool) -> tuple[Floats, Floats]:
    """Return F and p. F is capped on request, as infinity makes a percentile selector keep none."""
    if not force_finite:
        return tests.F[0], tests.p[0]
    return np.minimum(tests.F[0], np.finfo(np.float64).max), tests.p[0]


def f_regression(
    X: Any, y: Any, *, center: bool = True, force_finite: bool = True
) -> tuple[Floats, Floats]:
    """Regress ``y`` on each column of ``X`` alone, and return the arrays ``(F, p)``.

    It can replace scikit-learn's function of this name.

    Parameters
    ----------
    X
        (rows, features). Each feature uses its own observed rows.
    y
        (rows,).
    center
        False fits no intercept.
    force_finite
        Whether a perfect feature gets the largest float in place of infinity, and one without a
        test, such as a constant, gets F = 0 and p = 1 in place of NaN.

    Examples
    --------
    >>> F, p = fa.f_regression([[1, 5], [2, 3], [4, 6], [8, 4]], [1.1, 1.9, 4.2, 7.8])
    >>> p.round(3)
    array([0.001, 0.991])
    """
    center, force_finite = as_flag(center, "center"), as_flag(force_finite, "force_finite")
    features, target = _features(X, y), as_numbers(y, "y")[0]
    if np.isinf(target).any():
        raise ValueError(
            "y is infinite. Correct those values, or set them to NaN to drop the rows."
        )
    request = gate.from_arrays(target, features, center, None)  # a simple regression is symmetric
    count = request.sample.count
    ratio, df_resid, status = (
        output(1, count),
        output(count, dtype=np.int32),
        np.empty(count, np.uint8),
    )

    def fit(start: int, stop: int) -> None:
        """Fit a block, and keep only what F needs, so the rest never leaves the cache."""
        stats = fit_sample(request.sample.columns(slice(start, stop)), "classical")
        sums = in_order(stats, request.design.bounds, center, CLASSICAL_COVARIANCE)
        ratio[:, start:stop] = CLASSICAL_COVARIANCE.tests(stats, sums).ratio
        df_resid[start:stop], status[start:stop] = stats.df_resid, stats.status

    map_ranges(fit, Tiling(count, max(BLOCK, IN_PLACE_CELLS // max(len(features), 128))))
    if not force_finite:
        warn_of(status)
    elif np.count_nonzero(status):
        untested = np.isnan(ratio[0])
        ratio[0, untested], df_resid[untested] = 0.0, df_resid.max(initial=1)
        if infinite := np.count_nonzero(status & NON_FINITE):
            warn(f"{infinite:,} feature(s) have an infinite value, and so get F = 0 and p = 1")
    same = df_resid.min() == df_resid.max()
    tests = FTests(ratio, np.ones((1, 1), dtype=np.int64), df_resid[:1] if same else df_resid)
    return _scores(tests, force_finite)


def f_classif(X: Any, y: Any, *, force_finite: bool = True) -> tuple[Floats, Floats]:
    """Test each column of ``X`` across the classes ``y`` by one-way ANOVA; return ``(F, p)``.

    A constant feature gets NaN, as in scikit-learn, whose selectors rank it last. With
    ``force_finite``, a perfect one gets the largest float in place of infinity.

    Examples
    --------
    >>> F, p = fa.f_classif([[1, 5], [2, 3], [7, 6], [8, 4]], ["a", "a", "b", "b"])
    >>> F
    array([72. ,  0.5])
    """
    tests = oneway(_features(X, y), y if np.ndim(y) == 1 else np.ravel(y)).state.tests
    return _scores(tests, as_flag(force_finite, "force_finite"))
