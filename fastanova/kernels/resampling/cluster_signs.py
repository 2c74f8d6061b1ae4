"""Wald statistics of the wild cluster bootstrap (Cameron, Gelbach and Miller 2008).

A resample multiplies the null model's residuals r in cluster g by a sign s_g. Its effects are
z = sum of s_g Q_g'r_g, and a direction's score is s_g u_g'r_g - (Q_g'u_g)'z, with u as in
``inference.clusters``. So no resample goes back to the rows. Each is in a lane.
"""

from typing import NamedTuple

import numpy as np

from fastanova.kernels.linalg.gram import add_gram, add_moments, combine, reset
from fastanova.kernels.linalg.sandwich import wald_statistic
from fastanova.kernels.simd.arrays import Floats, Ints, padded, scratch
from fastanova.kernels.simd.compiling import kernel
from fastanova.kernels.simd.lanes import LANES, fma, load, splat, store, where


class NullFits(NamedTuple):
    """Response j has the basis ``which[j]``. Each last axis of clusters is padded to fours.

    ``moments`` (responses, p padded to 8, clusters) are Q'r, and ``scores`` (responses, q,
    clusters) are u'r. ``directions`` are (bases, q, p), and ``leaks`` (bases, q, p, clusters) are
    Q'u.
    """

    moments: Floats
    scores: Floats
    directions: Floats
    leaks: Floats
    which: Ints


class Work(NamedTuple):
    ones: Floats
    every_cluster: Ints
    effects: Floats
    values: Floats
    scores: Floats
    gram: Floats
    inverse: Floats


def new_work(fits: NullFits) -> Work:
    _, q, p, clusters = fits.leaks.shape
    return Work(
        np.ones((max(clusters, q), LANES)),
        np.arange(clusters),
        scratch(padded(p, 8), LANES),
        scratch(q, LANES),
        scratch(padded(q, 4), clusters, LANES),
        *scratch(2, padded(q, 4), padded(q, 4), LANES),
    )


@kernel
def fill_statistics(fits: NullFits, signs: Floats, work: Work, out: Floats) -> None:
    """``signs`` are (vectors, clusters, LANES), and ``out`` is (responses, resamples).

    A resample whose covariance is singular counts as infinite.
    """
    _, q, p, clusters = fits.leaks.shape
    for j in range(fits.which.size):
        directions, leaks = fits.directions[fits.which[j]], fits.leaks[fits.which[j]]
        for v in range(signs.shape[0]):
            for a in range(p):
                store(0.0, work.effects, a)
            add_moments(fits.moments[j], p, 0, clusters, work.ones, signs[v], work.effects)
            for s in range(q):
                value = splat(0.0)
                for a in range(p):
                    value = fma(directions[s, a], load(work.effects, a), value)
                store(value, work.values, s)
                for g in range(0, clusters, 4):
                    for k, fitted in enumerate(combine(leaks[s], g, work.effects, p)):
                        score = fma(fits.scores[j, s, g + k], load(signs, v, g + k), -fitted)
                        store(score, work.scores, s, g + k)
            reset(work.gram, 0.0)
            add_gram(work.scores, q, 0, work.every_cluster, clusters, work.ones, work.gram)
            found = wald_statistic(work.gram, work.values, q, work.ones, work.inverse)[0]
            store(where(found < np.inf, found / q, np.inf), out, j, v * LANES)
