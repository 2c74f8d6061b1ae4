"""Score functions for scikit-learn's feature selectors."""

from typing import Any

import numpy as np

from ..design.inputs import as_numbers, require_same_index
from ..kernels.jit import Floats
from ..model.linear import ols
from ..model.oneway import oneway
from ..model.tables import Test


def _scores(test: Test) -> tuple[Floats, Floats]:
    scores, p = (np.atleast_1d(values) for values in (test.F, test.p))
    scores.flags.writeable = p.flags.writeable = True  # nothing else holds this test
    return scores, p


def f_regression(X: Any, y: Any) -> tuple[Floats, Floats]:
    """The F and p of ``y`` on each column of ``X``, for scikit-learn's ``SelectKBest``.

    Each column uses its own observed rows. A constant one gets NaN, and is ranked last.

    Examples
    --------
    >>> F, p = fa.f_regression([[1, 5], [2, 3], [4, 6], [8, 4]], [1.1, 1.9, 4.2, 7.8])
    >>> p.round(3)
    array([0.001, 0.937])
    """
    require_same_index(X=X, y=y)
    features, target = as_numbers(X, "X")[0], as_numbers(y, "y")[0]
    if features.ndim == 0 or target.shape not in ((len(features),), (len(features), 1)):
        raise ValueError(
            f"y must have one value for each row of X, but their shapes are {target.shape} and "
            f"{features.shape}. For several responses use fastanova.scan."
        )
    if np.isinf(target).any():
        raise ValueError(
            "y is infinite. Correct those values, or set them to NaN to drop the rows."
        )
    return _scores(ols(target, features).overall)  # a simple regression's F is symmetric


def f_classif(X: Any, y: Any) -> tuple[Floats, Floats]:
    """The one-way F and p of each column of ``X`` across the classes ``y``. See `f_regression`.

    Examples
    --------
    >>> F, p = fa.f_classif([[1, 5], [2, 3], [7, 6], [8, 4]], ["a", "a", "b", "b"])
    >>> F
    array([72. ,  0.5])
    """
    return _scores(oneway(X, y))
