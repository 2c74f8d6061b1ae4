"""Compute what the histogram, Q-Q and volcano plots of many p-values show."""

from typing import Any

import numpy as np

from fastanova.design.arguments import require_choice
from fastanova.kernels.simd.arrays import Floats, Ints
from fastanova.model.inference.multiplicity import adjust_among
from fastanova.report import plots

KINDS = ("histogram", "qq", "volcano")
_BINS = 20
_MOST_POINTS = 20_000
_FALSE_DISCOVERY_RATE = 0.05


def _thinned(count: int) -> Ints:
    """Choose the 0-based ranks to draw, spaced geometrically because late points overlap."""
    if count <= _MOST_POINTS:
        return np.arange(count)
    return np.unique(np.geomspace(1, count, _MOST_POINTS).round().astype(np.int64)) - 1


def plot(
    kind: str,
    strength: Floats,
    estimate: Floats | None,
    tests: int | None,
    ax: Any,
    contrast: str | None = None,
) -> Any:
    """Draw p-values, given as ``strength`` = -log10 p, and return the axes.

    They are the smallest of ``tests`` p-values, or all of them if ``tests`` is None.
    """
    require_choice(kind, KINDS, "kind")
    order = np.flatnonzero(~np.isnan(strength))
    order = order[np.argsort(-strength[order])]
    ranked, tests = strength[order], order.size if tests is None else tests
    if kind == "histogram":
        counts, edges = np.histogram(10.0**-ranked, _BINS, (0, 1))
        return plots.p_histogram(counts, edges, ax)
    if kind == "qq":
        from scipy.special import betaincinv

        ranks = _thinned(order.size)
        band = [-np.log10(betaincinv(ranks + 1, tests - ranks, q)) for q in (0.975, 0.025)]
        return plots.p_quantiles(-np.log10((ranks + 0.5) / tests), ranked[ranks], band, ax)
    if estimate is None:
        raise ValueError("a volcano plot needs one estimate for each test, so a test of one df")
    found = adjust_among(10.0**-ranked, "bh", tests) <= _FALSE_DISCOVERY_RATE
    name = "estimate" if contrast is None else f"estimate of {contrast}"
    return plots.volcano(estimate[order], name, ranked, found, _FALSE_DISCOVERY_RATE, ax)
