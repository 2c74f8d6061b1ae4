"""Test the assumptions of a fit against its rows."""

from typing import TYPE_CHECKING

import numpy as np

from fastanova.design.data.sample import Sample
from fastanova.kernels.fit.results import ALIASED
from fastanova.kernels.rows import diagnostics, orthonormal_fits
from fastanova.kernels.simd.arrays import Floats, Ints, scratch
from fastanova.kernels.simd.lanes import LANES
from fastanova.kernels.simd.products import room_for_rounding
from fastanova.model.fitting.factoring import Factored
from fastanova.model.fitting.rows import Rows
from fastanova.model.inference.distributions import chi_square_tail
from fastanova.model.inference.ftests import FTests
from fastanova.model.inference.state import FitState
from fastanova.report.frames import long_frame
from fastanova.runtime.tiles import by_cost, map_tiles

if TYPE_CHECKING:
    import pandas as pd


def _refit_cost(sample: Sample) -> float:
    return 1000 + sample.typical_rows * (5 + 0.3 * sample.width**2)


def _diagnose_complete(source: Rows, responses: Ints, out: Floats) -> None:
    sample, stats, sources = source.sample, source.stats, source.sources
    design, rows, p = Factored(sample.pooled()), len(sample.y), sample.width
    factor, n = design.factor, design.n
    shared = orthonormal_fits.new_fitted(np.zeros(1, dtype=np.int64), rows, p).bases
    design.save_basis(rows, shared)
    fitted = stats.mean * factor.kept[p], stats.effects, stats.resid_norm

    problems, rank, checksums = sample.problems(), int(shared.kept.sum()), stats.checksum.copy()
    room = room_for_rounding(rows)

    def new_work() -> tuple[tuple[Ints, Floats, Floats], Floats, Floats]:
        loading = scratch(LANES, dtype=np.int64), scratch(room, LANES), scratch(LANES, room)
        return loading, *_new_vectors(source)

    map_tiles(
        lambda start, stop, work: diagnostics.diagnose_complete(
            problems, sources, responses[start:stop], fitted, shared, n, rank, *work, out, checksums
        ),
        by_cost(responses.size, rows * (0.3 + 0.03 * p), LANES),
        new_work,
    )
    source.require_unchanged(checksums)


def _new_vectors(source: Rows) -> tuple[Floats, Floats]:
    room = room_for_rounding(source.sample.most_rows)
    return scratch(diagnostics.VECTORS, room), scratch(diagnostics.VECTORS, source.sample.width)


def _statistics(source: Rows) -> Floats:
    stats, sources, problems = source.stats, source.sources, source.sample.problems()
    out = np.full((stats.count, diagnostics.DURBIN_WATSON + 1), np.nan)
    defined, plain = stats.status & ~np.uint8(ALIASED) == 0, source.complete
    plain[stats.refined.holders] = False
    if (responses := np.flatnonzero(defined & plain)).size:
        _diagnose_complete(source, responses, out)
    others = np.flatnonzero(defined & ~plain)
    source.take(others).verified()
    map_tiles(
        lambda start, stop, work: diagnostics.diagnose_own(
            problems, sources, others[start:stop], *work, out
        ),
        by_cost(others.size, _refit_cost(source.sample)),
        lambda: (
            *orthonormal_fits.new_refit(source.sample.most_rows, source.sample.width),
            *_new_vectors(source),
        ),
    )
    return out.T


def _whole(df: Floats) -> Ints:
    """One entry where they all agree, so that their tails can share a table."""
    known = np.nan_to_num(df, nan=1).astype(np.int64)
    return known[:1] if known.size and known.min() == known.max() else known


def tests(fit: FitState) -> "pd.DataFrame":
    found = np.hstack([_statistics(part) for part in fit.rows.in_slabs()])
    df = _whole(found[diagnostics.RESET_DF])
    reset = FTests(found[diagnostics.RESET, None], df[None], fit.stats.df_resid - df)
    spread, normality = found[diagnostics.BREUSCH_PAGAN], found[diagnostics.JARQUE_BERA]
    columns = {
        "n": fit.stats.n.astype(np.int64),
        "r2": fit.r2,
        "reset": reset.F,
        "reset_p": reset.p,
        "breusch_pagan": spread,
        "breusch_pagan_p": chi_square_tail(spread, _whole(found[diagnostics.BREUSCH_PAGAN_DF])),
        "jarque_bera": normality,
        "jarque_bera_p": np.exp(-normality / 2),
        "durbin_watson": found[diagnostics.DURBIN_WATSON],
    }
    return long_frame(fit.axis.labels, None, columns)
