"""Refit the responses of one ``Part`` in each bootstrap resample, a block at a time."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from fastanova.kernels.fit.results import CLASSICAL
from fastanova.kernels.resampling import intervals, refits
from fastanova.kernels.resampling.refits import JACKKNIFE, PAIRS, RESIDUAL, WILD, Errors, Scheme
from fastanova.kernels.rows.orthonormal_fits import Fitted
from fastanova.kernels.simd.arrays import Flags, Floats, Ints, Slots, padded, scratch
from fastanova.kernels.simd.products import EXACT_WIDE, TALL
from fastanova.model.fitting.routes import COVARIANCES
from fastanova.model.fitting.subsamples import Part
from fastanova.model.inference.adjustment import by_cluster, run_bounds
from fastanova.model.inference.distributions import critical_t
from fastanova.model.inference.ftests import quiet
from fastanova.resampling import information
from fastanova.resampling.extremes import has_giant, is_extreme, refit_whole
from fastanova.resampling.information import Information
from fastanova.resampling.inputs import RESERVED_A_ROW, codes_in
from fastanova.runtime import executors
from fastanova.runtime.cancelling import raise_if_cancelled
from fastanova.runtime.seeds import Stream
from fastanova.runtime.tiles import Tiling, by_cost, collect_tiles, map_tiles

STRETCHED = "stretched"
_ROUND = 32  # a multiple of every processor's panel width, so that all draw the same resamples
_STREAM_CELLS, _MOST_STREAM = 1 << 17, 512
_DRAW_CELLS, _MOST_RESPONSES = 1 << 23, 32 * TALL
_MOST_PANEL_CELLS = 1 << 16
_NANOSECONDS_A_CALL = 2e8
_COLLAPSED = 1e-5  # a resample with under this share of the sample's residual sum is suspect


@dataclass(frozen=True)
class Options:
    kind: int
    cov: str
    estimable: Flags
    resamples: int
    interval: str
    level: float
    strata: Slots | None
    cluster: Slots | None
    key: bytes
    plain_t: bool  # each t is over CR0's standard error, which takes the place of a stretch

    @property
    def z(self) -> float:
        """The normal score of the interval's upper end."""
        return -NormalDist().inv_cdf((1 - self.level) / 2)


class Summaries(NamedTuple):
    """The bootstrap's results for one block of responses.

    ``out`` is filled by ``kernels.resampling.intervals``. ``scales`` convert each statistic to its
    own units, and are NaN where there is nothing to resample. ``unseen`` marks statistics whose
    variance the resamples cannot show. ``stretch`` widens the coefficients' intervals.
    """

    positions: Ints
    out: Floats
    scales: Floats
    unseen: Flags
    stretch: Floats
    draws: Floats


class Refitter:
    """Runs the bootstrap for one part, whose rows it sorts by stratum and cluster."""

    def __init__(self, part: Part, options: Options) -> None:
        strata = codes_in(part, options.strata, "strata")
        units = np.arange(strata.size)
        if options.cluster is not None:
            units = codes_in(part, options.cluster, "cluster")
        order = np.lexsort((units, strata))
        edges = run_bounds(strata[order], units[order])
        if edges.size - 1 != np.unique(units).size:
            raise ValueError("each cluster must lie within one stratum")
        self.part, self.options = part.with_rows(order), options
        self.strata = run_bounds(strata[order][edges[:-1]])
        sizes = np.diff(self.strata)
        self.scheme = Scheme(
            options.kind,
            COVARIANCES[options.cov],
            options.interval == "studentized",
            np.repeat(np.arange(edges.size - 1, dtype=np.int32), np.diff(edges)),
            np.repeat(self.strata[:-1], sizes).astype(np.float64),
            np.repeat(sizes, sizes).astype(np.float64),
        )
        self.edges = edges
        self._shared: list[Information] = []
        rows, p = strata.size, part.width
        self.statistics = p + 2 + p * self.scheme.studentized
        self.length = min(
            _MOST_STREAM, padded(_STREAM_CELLS // (rows * (1 + p * p // 64)) + 1, _ROUND)
        )
        self.extreme = options.kind == PAIRS and (
            has_giant(part.weights) or any(map(is_extreme, part.x.T))
        )
        self.sandwich = self.scheme.studentized and self.scheme.cov != CLASSICAL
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
        every_row = not np.isnan(fitted.bases.one_minus_leverage[0, :rows]).any()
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
        self, fitted: Fitted, scheme: Scheme, origin: int, total: int, draws: Floats
    ) -> None:
        """Fill ``total`` draws, from resample ``origin`` on."""
        errors, count, length = self._errors(fitted, scheme.kind), fitted.slots.size, self.length
        others = np.setdiff1d(np.argsort(fitted.slots, kind="stable"), errors.members, True)

        def run(first: int, last: int, work: refits.Work) -> None:
            for start in range(first * length, last * length, length):
                raise_if_cancelled()
                state, stop = self._state((origin + start) // length), min(start + length, total)
                refits.refit(scheme, fitted, errors, others, state, start, stop, work, draws)

        map_tiles(
            run,
            by_cost(
                -(-total // length),
                length * (count * self._cost(others.size / count) + scheme.unit_of.size),
            ),
            lambda: refits.new_work(scheme, self.part.width, errors.members.size),
            RESERVED_A_ROW * scheme.unit_of.size,
        )

    def alone(self, members: slice) -> "Refitter":
        """Return a copy that holds only these responses, to send to a worker."""
        twin = copy(self)
        twin.part = self.part.alone(members)
        return twin

    def _some_draws(self, start: int, stop: int) -> Floats:
        fitted = self.part.fitted(slice(None))
        draws = np.empty((fitted.slots.size, self.statistics, padded(stop - start, _ROUND)))
        self._refit(fitted, self.scheme, start, stop - start, draws)
        return draws[:, :, : stop - start]

    def _fill_draws(self, members: slice, fitted: Fitted, draws: Floats) -> None:
        if executors.chosen() is None:
            self._refit(fitted, self.scheme, 0, self.options.resamples, draws)
            return
        bounds = executors.piece_bounds(self.options.resamples, self.length)
        found = executors.spread(Refitter._some_draws, self.alone(members), bounds, len(bounds))
        for (start, stop), some in zip(bounds, found, strict=True):
            draws[:, :, start:stop] = some

    def _state(self, stream: int) -> Floats:
        return Stream(self.options.key + b"%d" % self.part.segment, stream).state

    def _mend_extremes(
        self, members: slice, estimates: Floats, scales: Floats, draws: Floats
    ) -> None:
        part, p, options = self.part, self.part.width, self.options
        suspect = (
            np.fmin.reduce(draws[:, p, : options.resamples], axis=1) * part.rows.size < _COLLAPSED
        )
        heavy = np.full(len(draws), self.extreme)
        if part.cell_weights is not None:
            heavy |= [has_giant(own) for own in part.cells(part.cell_weights, members).T]
        for k in np.flatnonzero((suspect | heavy) & (estimates[p] > 0)):
            member = members.start + int(k)
            if not (heavy[k] or is_extreme(part.cells(part.y, [member]))):
                continue
            cov = options.cov if self.scheme.studentized else "classical"
            whole = refit_whole(
                part,
                member,
                self.scheme,
                cov,
                options.estimable,
                options.resamples,
                self.length,
                self._state,
            )
            with quiet():
                whole[:p] -= estimates[:p, k, None]
                t = np.where(whole[p + 2 :] > 0, whole[:p] / whole[p + 2 :], np.nan)
                found = np.vstack([whole[: p + 2] / scales[:, k, None], t])
            mended = self.statistics if options.cluster is None else p + 2  # its t is not clustered
            draws[k, :mended, : options.resamples] = found[:mended]

    def run(self, size: int, estimates: Floats, keep: bool) -> list[Summaries]:
        """Bootstrap the responses in blocks of ``size``, and return each block's summaries."""
        count, resamples = self.part.positions.size, self.options.resamples

        def run(first: int, last: int, draws: Floats) -> list[Summaries]:
            found = []
            for start in range(first * size, min(last * size, count), size):
                members, own = slice(start, start + size), draws[: min(size, count - start)]
                fitted = self.part.fitted(members)
                out, scales = self._run_block(members, fitted, estimates[:, members], own)
                kept = own[:, : len(scales), : resamples * keep].copy()
                found.append(
                    Summaries(
                        self.part.positions[members], out, scales, *self._limits(fitted, out), kept
                    )
                )
            return found

        tiles = collect_tiles(
            run, Tiling(-(-count // size), 1), lambda: self.new_draws(min(size, count))
        )
        return [found for tile in tiles for found in tile]

    def _alone_in_stratum(self, fitted: Fitted) -> Flags:
        """Mark the used rows whose unit is the only one used in its stratum, as (bases, rows)."""
        used = fitted.bases.roots[:, : self.part.rows.size] > 0
        units = by_cluster(np.where(by_cluster(used, self.edges), 1.0, 0.0), self.strata)
        return used & np.repeat(units == 1, np.diff(self.edges[self.strata]), axis=1)

    def _information(self, fitted: Fitted, fixed: Flags) -> Iterator[tuple[Flags, Information]]:
        """Yield (mask, information) for the responses on the shared basis, then for the rest."""
        given = self.edges, fixed, self.options.interval == STRETCHED
        if (shared := fitted.slots == 0).any():
            if not self._shared:
                self._shared[:] = [information.of_bases(fitted.bases, slice(1), *given)]
            yield shared, self._shared[0]
        if not shared.all():
            yield ~shared, information.of_bases(fitted.bases, slice(1, None), *given)

    def _limits(self, fitted: Fitted, out: Floats) -> tuple[Flags, Floats]:
        """Find the statistics whose variance cannot be seen, and each coefficient's stretch.

        The stretch replaces the normal quantile by t's at the effective df, and the variance of the
        draws by the unbiased one.
        """
        p, rows, kind = self.part.width, self.part.rows.size, self.scheme.kind
        unseen = np.zeros((p + 2, fitted.slots.size), dtype=np.bool_)
        df = np.tile(fitted.results.n - fitted.bases.kept.sum(axis=1)[fitted.slots], (p, 1)) + 0.0
        ratio, stretched = np.ones(df.shape), self.options.interval == STRETCHED
        fixed = self._alone_in_stratum(fitted)
        for k, rests_on in enumerate(
            [fixed & (fitted.bases.one_minus_leverage[:, :rows] > 0), fixed]
        ):
            unseen[p + k] = np.count_nonzero(rests_on, axis=1)[fitted.slots] * (kind == PAIRS)
        for chosen, known in self._information(fitted, fixed) if kind != RESIDUAL else ():
            unseen[:p, chosen], df[:, chosen] = known.unseen.T, known.df.T
            residuals = drawn = fitted.residuals[chosen, :rows]
            if kind == WILD:
                drawn = np.nan_to_num(
                    drawn / np.sqrt(fitted.bases.one_minus_leverage[fitted.slots[chosen], :rows])
                )
            for k in range(p * self.options.plain_t):
                plain = by_cluster(known.directions[:, k] * residuals, self.edges)
                ratio[k, chosen] = np.linalg.norm(plain, axis=1)
            for k in range(p * stretched):
                scores = known.adjusted[:, k] * residuals, known.directions[:, k] * drawn
                wanted, had = (np.square(by_cluster(x, self.edges)).sum(axis=1) for x in scores)
                ratio[k, chosen] = np.divide(wanted, had, out=np.ones(had.size), where=had > 0)
        if not stretched:
            return unseen, ratio
        quantile: Any = self.options.z
        if kind == WILD:  # sums of a few signs have shorter tails than the normal
            width, spread = (
                (out[intervals.HIGH] - out[intervals.LOW])[:p],
                out[intervals.SPREAD, :p],
            )
            quantile = np.divide(width, 2 * spread, out=np.ones(df.shape), where=width > 0)
        return unseen, np.sqrt(ratio) * critical_t(self.options.level, df) / quantile

    def _run_block(
        self, members: slice, fitted: Fitted, estimates: Floats, draws: Floats
    ) -> tuple[Floats, Floats]:
        part, options, scheme, p = self.part, self.options, self.scheme, self.part.width
        results, count = fitted.results, fitted.slots.size
        with quiet():
            sizes = fitted.bases.sizes[fitted.slots].T * results.resid_norm
            scales = np.vstack([sizes, results.resid_norm * results.resid_norm, np.ones(count)])
        self._fill_draws(members, fitted, draws)
        if scheme.kind == PAIRS:
            self._mend_extremes(members, estimates, scales, draws)

        corrected, units = options.interval in ("bca", STRETCHED), scheme.firsts.size
        deleted = np.empty((0, 0, 0))
        if units < part.rows.size:
            occupied = by_cluster(fitted.bases.roots[:, : part.rows.size], self.edges) > 0
            scales[:, occupied.sum(axis=1)[fitted.slots] < 2] = np.nan
        if units < part.rows.size and corrected:
            deleted = np.empty((count, p + 2, padded(units, EXACT_WIDE)))
            self._refit(fitted, scheme._replace(kind=JACKKNIFE), 0, units, deleted)
        df = results.n - fitted.bases.kept.sum(axis=1)[fitted.slots]
        centres = np.zeros((self.statistics, count))
        centres[p], centres[p + 1] = 1 / np.maximum(df, 1), estimates[p + 1]
        wanted: Flags = np.ones(self.statistics, dtype=np.bool_)
        wanted[p : p + 2] = scheme.kind != WILD
        strata: Ints = self.strata if corrected else self.strata[:0]
        out = np.full((intervals.HIGH + 1, self.statistics, count), np.nan)
        given = fitted, part.rows.size, draws, centres, options.resamples, wanted, options.z
        deleting = part.rows.size * (1 + 0.05 * p * max(part.own.mean(), 1 / count))
        cost = self.statistics * (options.resamples + deleting * corrected)
        map_tiles(
            lambda start, stop, work: intervals.summarise(
                *given, strata, deleted, start, stop, work, out
            ),
            by_cost(count, cost),
            lambda: intervals.new_work(draws.shape[2], p, fitted.residuals.shape[1] * corrected),
        )
        return out, scales
