"""Take one part's responses through its bootstrap resamples, a block at a time."""

from dataclasses import dataclass

import numpy as np

from ..kernels import intervals, refits
from ..kernels.bases import Fitted
from ..kernels.jit import Flags, Floats, Ints, Slots, padded, scratch
from ..kernels.products import EXACT_WIDE, TALL
from ..kernels.refits import JACKKNIFE, PAIRS, WILD, Errors, Scheme
from ..kernels.results import CLASSICAL
from ..model.parts import Part
from ..runtime.seeds import Stream
from ..runtime.tiles import map_tiles, raise_if_cancelled, tile_size
from .inputs import RESERVED_A_ROW, codes_in, run_bounds

_ROUND = 32  # a multiple of every processor's panel, so that all draw alike
_STREAM_CELLS, _MOST_STREAM = 1 << 17, 512
_DRAW_CELLS, _MOST_RESPONSES = 1 << 23, 32 * TALL
_MOST_PANEL_CELLS = 1 << 16
_NANOSECONDS_A_CALL = 2e8


@dataclass(frozen=True)
class Options:
    """``z`` is the normal score of the interval's upper end."""

    kind: int
    cov: int
    resamples: int
    interval: str
    z: float
    strata: Slots | None
    cluster: Slots | None
    key: bytes


class Refitter:
    """A part with its rows in the order of their strata and clusters."""

    def __init__(self, part: Part, options: Options) -> None:
        strata = codes_in(part, options.strata, "strata")
        units = np.arange(strata.size)
        if options.cluster is not None:
            units = codes_in(part, options.cluster, "cluster")
        order = np.lexsort((units, strata))
        edges = run_bounds(strata[order], units[order])
        if edges.size - 1 != np.unique(units).size:
            raise ValueError("each cluster must lie within one stratum")
        if options.cluster is not None and edges.size < 3:
            raise ValueError("the rows are all in one cluster, so there is nothing to resample")
        self.part, self.options = part.with_rows(order), options
        self.strata = run_bounds(strata[order][edges[:-1]])
        sizes = np.diff(self.strata)
        self.scheme = Scheme(
            options.kind,
            options.cov,
            options.interval == "studentized",
            np.repeat(np.arange(edges.size - 1, dtype=np.int32), np.diff(edges)),
            np.repeat(self.strata[:-1], sizes).astype(np.float64),
            np.repeat(sizes, sizes).astype(np.float64),
        )
        rows, p = strata.size, part.width
        self.statistics = p + 2 + p * self.scheme.studentized
        self.length = min(_MOST_STREAM, padded(_STREAM_CELLS // rows + 1, _ROUND))
        self.sandwich = self.scheme.studentized and options.cov != CLASSICAL
        self.by_products = options.kind != PAIRS and not self.sandwich and rows <= _MOST_PANEL_CELLS

    def _cost(self, own: float) -> float:
        """Roughly the nanoseconds for one response and resample."""
        rows, p = self.part.rows.size, self.part.width
        in_lanes = rows * (0.3 + 0.02 * p + 0.01 * p * p * (own + 5 * self.sandwich))
        return in_lanes * own + 0.02 * rows * p if self.by_products else in_lanes

    @property
    def block_size(self) -> int:
        longest = max(
            self.options.resamples, self.scheme.firsts.size * (self.options.cluster is not None)
        )
        size = min(
            _MOST_RESPONSES,
            self.part.block_size,
            _DRAW_CELLS // (longest * self.statistics),
            int(_NANOSECONDS_A_CALL / (self._cost(float(self.part.own.mean())) * self.length)),
        )
        return max(1, size // TALL * TALL or size)

    def new_draws(self, responses: int) -> Floats:
        return np.empty((responses, self.statistics, padded(self.options.resamples, _ROUND)))

    def _errors(self, fitted: Fitted, kind: int) -> Errors:
        rows, slots = self.part.rows.size, fitted.slots
        members = np.flatnonzero(slots == 0)
        every_row = not np.isnan(fitted.bases.slack[0, :rows]).any()
        if kind == JACKKNIFE or not (self.by_products and every_row and members.size > 1):
            members = members[:0]
        reweighted = kind in (PAIRS, JACKKNIFE)
        errors = Errors(
            fitted.residuals if reweighted else scratch(*fitted.residuals.shape),
            np.empty((slots.max() + 1, rows * (not reweighted)), dtype=np.int32),
            np.zeros(slots.max() + 1, dtype=np.int64),
            members,
            scratch(2, padded(members.size, TALL) // TALL, rows, TALL),
        )
        if not reweighted:
            refits.fill_errors(fitted, kind, rows, errors)
        return errors

    def _refit(
        self, fitted: Fitted, scheme: Scheme, estimates: Floats, total: int, draws: Floats
    ) -> None:
        errors, count = self._errors(fitted, scheme.kind), fitted.slots.size
        others = np.setdiff1d(np.argsort(fitted.slots, kind="stable"), errors.members, True)
        key, length = self.options.key + b"%d" % self.part.segment, self.length

        def run(first: int, last: int, work: refits.Work) -> None:
            for stream in range(first, last):
                raise_if_cancelled()
                start, state = stream * length, Stream(key, stream).state
                stop = min(start + length, total)
                refits.refit(
                    scheme, fitted, errors, others, estimates, state, start, stop, work, draws
                )

        map_tiles(
            run,
            -(-total // length),
            tile_size(
                count * length * self._cost(others.size / count) + scheme.unit_of.size * length
            ),
            lambda: refits.new_work(scheme, self.part.width, errors.members.size),
            RESERVED_A_ROW * scheme.unit_of.size,
        )

    def run(self, members: slice, r2: Floats, draws: Floats) -> tuple[Floats, Floats]:
        """Fill the draws. Returns their summaries, as ``kernels.intervals`` has them, and what
        turns those of each statistic into its own units."""
        part, options, scheme, p = self.part, self.options, self.scheme, self.part.width
        fitted = part.fitted(members)
        results, count = fitted.results, fitted.slots.size
        df = results.n - fitted.bases.kept.sum(axis=1)[fitted.slots]
        inexact = fitted.residuals.any(axis=1)
        estimates = np.column_stack([inexact / np.maximum(df, 1), r2])
        self._refit(fitted, scheme, estimates, options.resamples, draws)

        corrected, units = options.interval == "bca", scheme.firsts.size
        deleted = np.empty((0, 0, 0))
        if corrected and units < part.rows.size:
            deleted = np.empty((count, p + 2, padded(units, EXACT_WIDE)))
            self._refit(fitted, scheme._replace(kind=JACKKNIFE), estimates, units, deleted)
        wanted: Flags = np.ones(self.statistics, dtype=np.bool_)
        wanted[p : p + 2] = scheme.kind != WILD
        strata: Ints = self.strata if corrected else self.strata[:0]
        out = np.full((intervals.HIGH + 1, self.statistics, count), np.nan)
        given = fitted, part.rows.size, draws, options.resamples, wanted, options.z, strata, deleted
        map_tiles(
            lambda start, stop, work: intervals.summarise(*given, start, stop, work, out),
            count,
            tile_size(self.statistics * (options.resamples + part.rows.size)),
            lambda: intervals.new_work(draws.shape[2], p, fitted.residuals.shape[1] * corrected),
        )
        with np.errstate(over="ignore", under="ignore"):
            sizes = fitted.bases.sizes[fitted.slots].T * results.unit
            return out, np.vstack([sizes, results.unit * results.unit, np.ones(count)])
