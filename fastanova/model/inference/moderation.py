"""Empirical-Bayes variances (Smyth 2004), with a trend in the mean (Law et al. 2014)."""

from dataclasses import replace

import numpy as np

from fastanova.kernels.fit.results import ALIASED, AT_BOUNDARY, CONSTANT, NON_FINITE
from fastanova.kernels.simd.arrays import Floats
from fastanova.model.fitting.variances import Moderation
from fastanova.model.inference.state import FitState

# As in limma, so that a variance near zero cannot dominate the moments of the logarithms.
_LEAST_OVER_MEDIAN = 1e-5
_RESPONSES_FOR_EACH_KNOT = (3, 6, 30)


def _inverse_trigamma(value: float) -> float:
    """Newton's method on the reciprocal, which is nearly straight."""
    from scipy.special import polygamma

    x = 0.5 + 1 / value
    for _ in range(100):
        trigamma = polygamma(1, x)
        step = float(trigamma * (1 - trigamma / value) / polygamma(2, x))
        x += step
        if not -step > 1e-14 * x:
            break
    return x


def _trend(mean: Floats, known: Floats, values: Floats) -> tuple[Floats, Floats, int]:
    """A natural spline through ``values`` at ``known``: there, at each mean, and its rank."""
    from scipy.interpolate import CubicSpline

    count = 1 + sum(known.size >= least for least in _RESPONSES_FOR_EACH_KNOT)
    knots = np.unique(np.quantile(known, np.linspace(0, 1, min(count, np.unique(known).size))))
    if knots.size < 2:
        return np.full(known.size, values.mean()), np.full(mean.size, values.mean()), 1
    low, span = knots[0], knots[-1] - knots[0]
    basis = CubicSpline((knots - low) / span, np.eye(knots.size), bc_type="natural")
    heights, _, rank, _ = np.linalg.lstsq(basis((known - low) / span), values)
    curve = CubicSpline(basis.x, heights, bc_type="natural")
    places = (mean - low) / span
    inside = np.clip(places, 0, 1)
    everywhere = curve(inside) + curve(inside, 1) * (places - inside)
    return curve((known - low) / span), everywhere, int(rank)


def moderated(fit: FitState, trend: bool) -> FitState:
    from scipy.special import digamma, polygamma

    stats = fit.stats
    if stats.is_robust:
        raise ValueError(f"moderate needs a classical fit, not a robust one (cov={fit.cov!r})")
    if stats.mixed and not stats.mixed.shared:
        raise ValueError('moderate takes a mixed fit only if it was made with variances="shared"')
    informs = stats.status & ~np.uint8(ALIASED | AT_BOUNDARY) == 0
    if (count := np.count_nonzero(informs)) < 2:
        raise ValueError(f"moderate needs many responses with a residual variance, not {count}")
    every_df = np.broadcast_to(stats.df_resid, stats.count)
    df = every_df[informs]
    typical = np.median(stats.residual_sd[informs])  # so that no scale overflows
    squares = np.zeros(stats.count)
    squares[informs] = np.square(stats.resid_norm[informs] / typical)
    variances = squares[informs] / df
    variances = np.maximum(variances, _LEAST_OVER_MEDIAN * np.median(variances))

    counts = np.bincount(df)
    halves = np.maximum(np.arange(counts.size), 1) / 2
    present = np.flatnonzero(counts)
    bias = np.zeros(counts.size)
    bias[present] = digamma(halves[present]) - np.log(halves[present])
    logs = np.log(variances) - bias[df]
    if trend:
        mean = fit.source.plain_means() if fit.source else stats.mean
        fitted, centre, rank = _trend(mean, mean[informs], logs)
    else:
        fitted, centre, rank = logs.mean(), np.array([logs.mean()]), 1
    sampling = counts[present] @ polygamma(1, halves[present]) / count
    excess = np.square(logs - fitted).sum() / (count - rank) - sampling if count > rank else 0.0
    if excess > 0:
        half = _inverse_trigamma(excess)
        df_prior, prior = float(2 * half), np.exp(centre + digamma(half) - np.log(half))
        posterior = (df_prior * prior + squares) / (df_prior + every_df)
    else:
        df_prior, prior = np.inf, np.exp(centre) if rank > 1 else np.array([variances.mean()])
        posterior = np.broadcast_to(prior, stats.count)
    sigma = np.sqrt(posterior) * typical
    sigma[stats.having(CONSTANT | NON_FINITE)] = np.nan
    total_df = np.minimum(stats.df_resid + df_prior, float(df.sum()))
    moderation = Moderation(sigma, total_df, np.sqrt(prior) * typical, df_prior)
    stats = replace(stats, variances=moderation)
    rows = fit.source and replace(fit.source, stats=stats)
    return replace(fit, stats=stats, source=rows)
