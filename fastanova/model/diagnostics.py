"""Check a fit against its rows: tests of its assumptions, and each row's influence."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..design.sample import Sample
from ..kernels import bases, checks
from ..kernels.bases import Fitted
from ..kernels.jit import Flags, Floats, Ints, scratch
from ..kernels.lanes import LANES
from ..kernels.precise import UNIT_LEVERAGE_SLACK
from ..kernels.products import room_for_rounding
from ..kernels.results import ALIASED
from ..report.frames import long_frame
from ..runtime.memory import require_memory
from ..runtime.tiles import by_cost, map_ranges, map_tiles
from .distributions import chi_square_tail
from .factoring import Factored
from .fitting import fit_sample
from .ftests import FTests, quiet
from .parts import parts_of
from .rows import Rows

if TYPE_CHECKING:
    import pandas as pd

    from .fit import Fit

_ONE_SLOT = np.zeros(1, dtype=np.int64)
_CANCELLED_BELOW = 1e-6


class Influence(NamedTuple):
    """What `Fit.influence` gives. Each is laid out like `Fit.fitted`, and is NaN in unused rows.

    ``standardized`` residuals are over their standard errors, and ``studentized`` ones over those
    from a fit without their own row.

    Examples
    --------
    >>> fa.ols([1, 2, 3, 4, 10], [1.1, 1.9, 3.2, 3.8, 6.0]).influence().leverage.round(2)
    array([0.38, 0.28, 0.22, 0.2 , 0.92])
    """

    leverage: Floats
    standardized: Floats
    studentized: Floats
    cooks_distance: Floats


def _new_refit(source: Rows) -> tuple[bases.Work, Fitted]:
    rows, p = source.sample.most_rows, source.sample.width
    return bases.new_work(rows, p), bases.new_fitted(_ONE_SLOT, rows, p)


def _refit_cost(sample: Sample) -> float:
    return 1000 + sample.typical_rows * (5 + 0.3 * sample.width**2)


def _is_complete(source: Rows) -> Flags:
    """Whether each response has all the rows of a shared design, and their weights."""
    sample, stats = source.sample, source.stats
    if sample.layout != "shared" or sample.cell_weights is not None:
        return np.zeros(stats.count, dtype=np.bool_)
    rows = np.count_nonzero(np.broadcast_to(sample.row_weights, len(sample.y)))
    return np.broadcast_to(stats.n == rows, stats.count)


def _slack(source: Rows, responses: Ints) -> Floats:
    """One minus each leverage of some responses, one after another."""
    sources = responses if source.chosen is None else source.chosen[responses]
    offsets = source.offsets(sources)
    out = np.empty(offsets[-1])
    if responses.size:
        checks.fill_slack(source.sample.problems(), sources, offsets, *_new_refit(source), out)
    return out


def influence_in_rows(source: Rows) -> Influence:
    """Laid out like ``Rows.residuals``."""
    source = source.loaded()
    stats, offsets = source.stats, source.offsets(source.sources)
    require_memory(
        32 * offsets[-1], "the rows' influence", "Select some responses, as in fit[:1000]."
    )
    out, complete = np.empty((4, offsets[-1])), _is_complete(source)
    shared = _slack(source, np.flatnonzero(complete)[:1]) if complete.any() else None

    def fill(start: int, stop: int) -> None:
        index = np.arange(start, stop)
        part, plain = source.take(index, stats.take(index)), complete[start:stop]
        slack = _slack(source, index[~plain])
        if shared is not None:
            own, slack = slack, np.tile(shared, (index.size, 1))
            slack[~plain] = own.reshape(-1, shared.size)
        out[:, offsets[start] : offsets[stop]] = _influence(part, slack.ravel())

    map_ranges(fill, by_cost(stats.count, 4 * offsets[-1] / max(stats.count, 1) + 1))
    return Influence(*out)


def _influence(source: Rows, slack: Floats) -> Influence:
    stats, weights = source.stats, source.weights()
    lengths = np.diff(source.offsets(source.sources))
    unit, df, rank = (
        np.repeat(np.broadcast_to(x, stats.count), lengths)
        for x in (stats.unit, stats.df_resid, stats.rank)
    )
    slack[weights == 0] = np.nan
    leverage = np.where(slack <= UNIT_LEVERAGE_SLACK, 1.0, 1 - slack)
    slack[slack <= UNIT_LEVERAGE_SLACK] = np.nan
    with quiet():
        share = source.residuals() / unit * np.sqrt(weights / slack)
        share[np.repeat(stats.status & ~np.uint8(ALIASED) != 0, lengths)] = np.nan
        left = 1 - share * share
        standardized, studentized = share * np.sqrt(df), share * np.sqrt((df - 1) / left)
        offsets = source.offsets(source.sources)
        for place in np.flatnonzero((left < _CANCELLED_BELOW) & (df > 1)):
            j = np.searchsorted(offsets, place, "right") - 1
            sigma = _sigma_without(source, j, place - offsets[j])
            studentized[place] = share[place] * unit[place] / sigma
        cooks = standardized**2 * leverage / (slack * rank)
    return Influence(leverage, standardized, studentized, cooks)


def _sigma_without(source: Rows, response: Any, row: Any) -> float:
    """By refitting, for a row that holds nearly all of the residual sum."""
    index = np.array([response])
    one = source.take(index, source.stats.take(index))
    [part], [first] = parts_of(one), source.sample.rows_of(one.sources)[0]
    return fit_sample(part.with_rows(part.rows != first + row).sample(slice(1)), "classical").sigma[
        0
    ]


def influence(fit: "Fit") -> Influence:
    return Influence._make(map(fit._arranged, influence_in_rows(fit._rows)))


def _diagnose_complete(source: Rows, responses: Ints, out: Floats) -> None:
    sample, stats, sources = source.sample, source.stats, source.sources
    design, rows, p = Factored(sample.pooled()), len(sample.y), sample.width
    factor, n = design.inverted, design.n
    shared = bases.new_fitted(_ONE_SLOT, rows, p).bases
    bases.save_basis(factor, rows, 0, bases.new_work(0, p), shared)
    fitted = stats.mean * factor.kept[p], stats.effects, stats.unit

    problems, rank, checksums = sample.problems(), int(shared.kept.sum()), stats.checksum.copy()
    room = room_for_rounding(rows)

    def new_work() -> tuple[tuple[Ints, Floats, Floats], Floats, Floats]:
        loading = scratch(LANES, dtype=np.int64), scratch(room, LANES), scratch(LANES, room)
        return loading, *_new_vectors(source)

    map_tiles(
        lambda start, stop, work: checks.diagnose_complete(
            problems, sources, responses[start:stop], fitted, shared, n, rank, *work, out, checksums
        ),
        by_cost(responses.size, rows * (0.3 + 0.03 * p), LANES),
        new_work,
    )
    source.require_unchanged(checksums)


def _new_vectors(source: Rows) -> tuple[Floats, Floats]:
    room = room_for_rounding(source.sample.most_rows)
    return scratch(checks.VECTORS, room), scratch(checks.VECTORS, source.sample.width)


def _statistics(source: Rows) -> Floats:
    stats, sources, problems = source.stats, source.sources, source.sample.problems()
    out = np.full((stats.count, checks.DURBIN_WATSON + 1), np.nan)
    defined, plain = stats.status & ~np.uint8(ALIASED) == 0, _is_complete(source).copy()
    plain[np.flatnonzero(stats.refined_of >= 0)] = False
    if (responses := np.flatnonzero(defined & plain)).size:
        _diagnose_complete(source, responses, out)
    others = np.flatnonzero(defined & ~plain)
    source.take(others, stats.take(others)).verified()
    map_tiles(
        lambda start, stop, work: checks.diagnose_own(
            problems, sources, others[start:stop], *work, out
        ),
        by_cost(others.size, _refit_cost(source.sample)),
        lambda: (*_new_refit(source), *_new_vectors(source)),
    )
    return out.T


def _whole(df: Floats) -> Ints:
    """One entry where they all agree, so that their tails can share a table."""
    known = np.nan_to_num(df, nan=1).astype(np.int64)
    return known[:1] if known.size and known.min() == known.max() else known


def tests(fit: "Fit") -> "pd.DataFrame":
    found = np.hstack([_statistics(part) for part in fit._rows.in_slabs()])
    df = _whole(found[checks.RESET_DF])
    reset = FTests(found[checks.RESET, None], df[None], fit._stats.df_resid - df)
    spread, normality = found[checks.BREUSCH_PAGAN], found[checks.JARQUE_BERA]
    columns = {
        "n": fit.n,
        "r2": fit.r2,
        "reset": reset.F,
        "reset_p": reset.p,
        "breusch_pagan": spread,
        "breusch_pagan_p": chi_square_tail(spread, _whole(found[checks.BREUSCH_PAGAN_DF])),
        "jarque_bera": normality,
        "jarque_bera_p": np.exp(-normality / 2),
        "durbin_watson": found[checks.DURBIN_WATSON],
    }
    return long_frame(fit._axis.labels, None, columns)
