"""Draw a fit's statistics without its rows.

With normal errors of one variance and a fixed design, the effects are independent normals
about those of the true mean, and the residual sum is an independent chi-square, noncentral
by what the model cannot represent. A replicate then costs its columns, not its rows.
"""

from dataclasses import replace

import numpy as np

from fastanova.kernels.simd.arrays import Flags, Floats
from fastanova.model.fitting.stats import Stats
from fastanova.runtime.seeds import Stream
from fastanova.simulation.distributions import gamma_table, normal_table
from fastanova.simulation.theory import Theory

_TABLE_REPS = 200_000  # from here a table of the chi-square repays building it
_TILE_VALUES, _MOST_TILE_REPS = 1 << 17, 30_000
_RESOLVED = 1e-9  # smaller errors, against the mean, would be rounded in rows


def tile_reps(columns: int) -> int:
    return min(max(_TILE_VALUES // columns, 64), _MOST_TILE_REPS)


def applies(theory: Theory) -> Flags:
    resolved = theory.sigma2 > (_RESOLVED * abs(theory.means).max(axis=1)) ** 2
    return theory.normal & resolved & (theory.model.df_resid > 1)


def draw(theory: Theory, s: int, stream: Stream, count: int, reps: int) -> tuple[Floats, Floats]:
    """The effects and residual norms of ``count`` of scenario s's ``reps`` replicates."""
    model, variance, misfit = theory.model, theory.sigma2[s], theory.fit.ss_resid[s]
    effects = normal_table().fill(
        stream, theory.fit.effects[:, s].copy(), variance**0.5 * model.estimable, count
    )
    shape = (model.df_resid - (misfit > 0)) / 2
    if reps >= _TABLE_REPS:
        ss_resid = gamma_table(shape).fill(stream, np.zeros(1), np.array([2 * variance]), count)[0]
    else:
        ss_resid = stream.generator.gamma(shape, 2 * variance, count)
    if misfit > 0:
        centre, spread = np.sqrt([[misfit], [variance]])
        ss_resid += normal_table().fill(stream, centre, spread, count)[0] ** 2
    return effects, np.sqrt(ss_resid, out=ss_resid)


def about_own_means(stats: Stats) -> Stats:
    """Drawn effects are about the true mean. Where the design spans a constant they give each
    replicate's own; otherwise that was never drawn."""
    if not stats.factorisation.factors.kept[0, -1]:
        return replace(stats, mean=np.full(stats.count, np.nan))
    ones = stats.factorisation.factors.upper[0, -1, :, 0]
    mean = stats.mean + np.einsum("a,aj->j", ones, stats.effects) / stats.n
    return replace(stats, mean=mean, effects=stats.effects - ones[:, None] * (mean - stats.mean))
