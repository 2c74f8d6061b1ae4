"""Measures of fit, for arrays that broadcast."""

from typing import Any

import numpy as np

from fastanova.kernels.fit.results import CONSTANT, NO_RESIDUAL_DF, PERFECT_FIT
from fastanova.kernels.simd.arrays import Floats
from fastanova.model.inference.ftests import quiet


def loglik(n: Any, resid_norm: Floats, status: Any, sum_log_weights: Any) -> Floats:
    """``resid_norm`` is the residual norm, where the fit is not exact."""
    with quiet():
        values = np.log(resid_norm)
        values *= -n
        values += 0.5 * (sum_log_weights - n * (np.log(2 * np.pi / n) + 1))
    if np.count_nonzero(status):
        values[status & (CONSTANT | NO_RESIDUAL_DF) != 0] = np.nan
        values[status & PERFECT_FIT != 0] = np.inf
    return values


def aic(loglik: Floats, rank: Any) -> Floats:
    return 2 * (rank + 1) - 2 * loglik


def bic(loglik: Floats, rank: Any, n: Any) -> Floats:
    with quiet():
        return np.log(n) * (rank + 1) - 2 * loglik


def explained_share(explained: Floats, residual: Any, status: Any) -> Floats:
    """R², or for one term partial η², from the two sums of squares. A constant has none."""
    with quiet():
        share: Floats = explained / (explained + residual)
    if np.count_nonzero(status):
        np.copyto(share, np.nan, where=status & CONSTANT != 0)
    return share


def adjusted_r2(r2: Floats, df_model: Any, df_resid: Any) -> Floats:
    with quiet():
        return r2 - (1 - r2) * (df_model / np.where(df_resid, df_resid, np.nan))
