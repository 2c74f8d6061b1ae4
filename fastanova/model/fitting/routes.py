"""Fill a ``Stats``, sending each response down the fastest route that is accurate for it.

1. ``shared_design``: one pass, for complete responses of a shared design. Their robust
   covariances, if the design is wide, are ``deferred`` until a test needs them.
2. ``per_response``: a small float64 factor each, for missing values, cell weights, other
   robust covariances, stacked designs and groups.
3. ``precise``: double-double, for small batches, collinear designs, and whatever the
   others decline. It alone decides that a response is degenerate.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from fastanova.design.arguments import require_choice
from fastanova.design.data.sample import Sample
from fastanova.kernels.fit import per_response, precise, shared_design
from fastanova.kernels.fit.panels import Panels
from fastanova.kernels.fit.results import (
    ALIASED,
    CLASSICAL,
    NEEDS_OWN_FACTOR,
    NEEDS_PRECISION,
    new_results,
)
from fastanova.kernels.fit.shared_design import Basis
from fastanova.kernels.linalg.factorise import BAD_WEIGHT, Factor, Factors, new_factor
from fastanova.kernels.linalg.tolerances import LOSS_LIMIT
from fastanova.kernels.simd.arrays import Flags, Floats, Ints, Slots, padded, scratch
from fastanova.kernels.simd.lanes import LANES
from fastanova.model.fitting.factoring import Factored, new_factors, refusal
from fastanova.model.fitting.factorisation import Factorisation
from fastanova.model.fitting.rows import checksums
from fastanova.model.fitting.stats import Stats
from fastanova.model.fitting.storage import NO_TRIANGLES, ForSome
from fastanova.model.fitting.transposing import as_rows
from fastanova.model.fitting.variances import POWERS, Deferred, FromRows, Meat
from fastanova.runtime.memory import output, require_memory
from fastanova.runtime.messages import Hint, Message
from fastanova.runtime.tiles import by_cost, map_tiles

COVARIANCES = {"classical": CLASSICAL, "HC0": 0, "HC1": 1, "HC2": 2, "HC3": 3}
_REMEDY = "Fit the responses in several batches."
# For only a few responses, an orthonormal basis is worth its cost only if they have many rows.
_FEWEST_LONG, _LONG_ROWS = 4, 10_000
_FEWEST_DEFERRED_COLUMNS = 16
_NOBODY = np.zeros(0, dtype=np.int64)


class _Batch:
    """A fit in progress: the results so far, and which responses have taken which route."""

    factors: Factors  # the shared one, once it is known, and then any others

    def __init__(self, sample: Sample, cov: str) -> None:
        self.sample, self.problems = sample, sample.problems()
        self.cov_name, self.cov = cov, COVARIANCES[cov]
        self.p, self.m, self.rows = p, m, _ = sample.width, sample.count, sample.most_rows
        self.robust = self.cov != CLASSICAL
        self.packed = p * (p + 1) // 2
        # A wide design's covariance is larger than its response, and most of it is never read.
        self.may_defer = (
            self.robust
            and sample.layout == "shared"
            and sample.cell_weights is None
            and p >= _FEWEST_DEFERRED_COLUMNS
            and self.rows <= self.packed
        )
        kept = self.rows if self.may_defer else self.robust * self.packed
        require_memory(8 * m * (p + 4 + kept), f"{m:,} fits of {p:,} columns", _REMEDY)
        self.results = new_results(m, p, lambda shape, kind: output(*shape, dtype=kind))
        self.results.status.fill(0)
        self.updated = self.shared = self.own = _NOBODY
        self.updates, self.meat = NO_TRIANGLES.entries, np.zeros((0, self.packed, LANES))
        self.deferred: Deferred | None = None
        self.refined_meat = np.zeros((0, self.packed * self.robust))
        self.refined = np.zeros((0, p))
        self.lone = np.zeros((1, p * self.robust, p * self.robust))

    @cached_property
    def everyone(self) -> Ints:
        return np.arange(self.m)

    def marked(self, route: int) -> Ints:
        status = self.results.status
        return np.flatnonzero(status == route) if np.count_nonzero(status) else _NOBODY

    def skip_fast_routes(self, route: int) -> None:
        self.results.status.fill(route)
        self.results.checksum[:] = checksums(self.sample, self.everyone)

    def fit_complete(self, basis: Basis) -> None:
        long_runs = abs(self.problems.y.response_step) < abs(self.problems.y.row_step)
        blocks = (
            max(1, min(shared_design.STRIP, self.m // 4) // shared_design.BLOCK) if long_runs else 1
        )
        tiling = by_cost(self.m, self.rows * (0.2 + 0.01 * self.p), blocks * shared_design.BLOCK)
        map_tiles(
            lambda start, stop, work: shared_design.fit_complete(
                self.problems, basis, start, stop, work, self.results
            ),
            tiling._replace(least=shared_design.BLOCK),
            lambda: shared_design.new_panels(basis),
        )

    def defers(self, design: Factored) -> bool:
        """Whether to defer robust covariances. A leverage near 1 would make that inaccurate."""
        return self.may_defer and bool(design.orthonormal[1].min() * LOSS_LIMIT > 1)

    def defer(self, basis: Basis) -> None:
        """Keep a copy of the responses fitted in one pass, to compute their covariances later."""
        if (fitted := self.results.status == 0).any():
            copy = as_rows(self.sample.y)
            copy = copy if fitted.all() else copy[fitted]
            self.deferred = Deferred(self.sample, basis, self.cov_name).of(copy)

    def _require_triangles(self, count: int, each: int) -> None:
        what = f"{count:,} factors of {self.p:,} columns"
        require_memory(8 * count * each * self.packed, what, _REMEDY)

    def fit_lanes(self, basis: Basis, responses: Ints) -> None:
        self._require_triangles(responses.size, 1)
        blocks = padded(responses.size, LANES) // LANES
        self.updated, self.updates = responses, output(blocks, self.packed, LANES)
        self.meat = output(blocks, self.packed * self.robust, LANES)
        own_designs = self.sample.layout != "shared"
        kernel = per_response.fit_own_designs if own_designs else per_response.fit_in_basis

        def fit(start: int, stop: int, work: tuple[Panels, per_response.Work]) -> None:
            x = work[0].x if own_designs else basis.vectors
            triangles = self.updates[start // LANES :], self.meat[start // LANES :]
            kernel(
                self.problems,
                basis,
                x,
                self.cov,
                responses[start:stop],
                *work,
                self.results,
                *triangles,
            )

        cost = 20 + self.sample.typical_rows * (0.5 + 0.02 * self.packed)
        map_tiles(
            fit,
            by_cost(responses.size, cost, LANES),
            lambda: per_response.new_work(self.p, own_designs, self.robust),
        )

    def _room_for_precise(self, responses: Ints) -> tuple[Floats, Floats]:
        """Add rows for these responses' coefficients and meat, and return the new rows."""
        self._require_triangles(responses.size, self.robust)
        used = len(self.refined)
        self.refined, self.refined_meat = (
            np.concatenate([rows, np.empty((responses.size, rows.shape[1]))])
            for rows in (self.refined, self.refined_meat)
        )
        return self.refined[used:], self.refined_meat[used:]

    def fit_on_shared_factor(self, design: Factored) -> None:
        responses = self.marked(NEEDS_PRECISION)
        if not responses.size:
            return
        refined, meat = self._room_for_precise(responses)
        if self.robust:
            vectors, one_minus_leverage = design.orthonormal
            precise.add_lone_rows(
                vectors, design.factor.weights, one_minus_leverage, self.rows, self.lone[0]
            )

        def new_work() -> tuple[precise.Response, precise.Sandwich | None]:
            sandwich = None
            if self.robust:
                sandwich = precise.new_sandwich(self.cov, *design.orthonormal, self.p)
            return precise.new_response(self.rows, self.p), sandwich

        map_tiles(
            lambda start, stop, work: precise.fit_on_shared_factor[self.robust](
                self.problems,
                design.factor,
                design.n,
                responses[start:stop],
                *work,
                self.results,
                refined[start:stop],
                meat[start:stop],
            ),
            by_cost(
                responses.size,
                200 + self.rows * (2 + 0.2 * self.p + 0.05 * self.robust * self.p**2),
            ),
            new_work,
        )
        self.shared = responses

    def fit_on_own_factors(self, wanted: Flags) -> None:
        responses, p = self.marked(NEEDS_OWN_FACTOR), self.p
        if not responses.size:
            return
        self._require_triangles(responses.size, 4 + 2 * self.robust)
        factors = new_factors(1 + responses.size, p)
        refined, meat = self._room_for_precise(responses)
        factors.upper[0], factors.kept[0] = self.factors.upper[0], self.factors.kept[0]
        lone = np.zeros((1 + responses.size, *self.lone.shape[1:]))
        lone[0] = self.lone[0]

        def new_work() -> tuple[Factor, precise.Response, precise.Sandwich | None]:
            factor, sandwich = new_factor(self.rows, p), None
            factor.wanted[:p] = wanted
            if self.robust:
                rows = padded(self.rows, LANES)
                sandwich = precise.new_sandwich(self.cov, scratch(p + 1, rows), np.empty(rows), p)
            return factor, precise.new_response(self.rows, p), sandwich

        def fit(
            start: int, stop: int, work: tuple[Factor, precise.Response, precise.Sandwich | None]
        ) -> None:
            own = Factors(factors.upper[1 + start :], factors.kept[1 + start :])
            precise.fit_on_own_factors[self.robust](
                self.problems,
                work[0],
                responses[start:stop],
                *work[1:],
                self.results,
                refined[start:stop],
                meat[start:stop],
                own,
                lone[1 + start :],
            )

        cost = 1000 + self.rows * p * (1 + 0.1 * p)
        map_tiles(fit, by_cost(responses.size, cost), new_work)
        worst = int(self.results.status[responses].max())
        if worst >= BAD_WEIGHT:
            raise refusal(worst)
        self.own, self.factors, self.lone = responses, factors, lone

    def _slots(self, *routes: Ints, first: int = 0) -> Slots:
        """Map responses to storage rows, from ``first`` on; ``first - 1`` if absent."""
        if not any(route.size for route in routes):
            return np.zeros(0, dtype=np.int32)
        if len(routes) == 1 and routes[0].size == self.m and routes[0] is self.everyone:
            return np.arange(first, first + self.m, dtype=np.int32)
        slots = np.full(self.m, first - 1, dtype=np.int32)
        for route in routes:
            slots[route] = np.arange(first, first + route.size, dtype=np.int32)
            first += route.size
        return slots

    def _meat(self, refined_of: Slots) -> ForSome:
        """Gather the robust covariances' roots. A precise one overwrites any float64 attempt."""
        meat, slots, redone = self.meat, self._slots(self.updated), np.flatnonzero(refined_of >= 0)
        slots = slots if slots.size else np.full(self.m, -1, dtype=np.int32)
        if (late := redone[slots[redone] < 0]).size:
            slots[late] = len(meat) * LANES + np.arange(late.size)
            room = np.empty((padded(late.size, LANES) // LANES, self.packed, LANES))
            meat = np.concatenate([meat, room]) if len(meat) else room
        meat[slots[redone] // LANES, :, slots[redone] % LANES] = self.refined_meat[
            refined_of[redone]
        ]
        return ForSome(meat, slots)

    def stats(self, estimable: Flags, n: Slots, complete_rows: int = -1) -> Stats:
        """Assemble the ``Stats``. A response with ``complete_rows`` rows uses factor 0 as it is."""
        update_of, refined_of = self._slots(self.updated), self._slots(self.shared, self.own)
        if update_of.size:
            update_of[self.shared] = update_of[self.own] = update_of[n == complete_rows] = -1
            update_of = update_of if update_of.max() >= 0 else update_of[:0]
        updates = ForSome(self.updates, update_of) if update_of.size else NO_TRIANGLES
        lone = self.lone if self.robust and self.lone.any() else self.lone[:0]
        own, results = self._slots(self.own, first=1), self.results
        return Stats(
            n if n.size == 1 or (n != n[0]).any() else n[:1].copy(),
            results.mean,
            results.effects,
            results.resid_norm,
            results.status,
            Factorisation(self.factors, estimable, own, updates, lone),
            results.checksum,
            ForSome(self.refined, refined_of),
            Meat(self._meat(refined_of), self.deferred) if self.robust else None,
        )


def _fit_shared(batch: _Batch, design: Factored, precisely: bool) -> Stats:
    sample = batch.sample
    n, estimable = design.n, design.estimable
    batch.factors = design.saved
    many = batch.m >= shared_design.BLOCK
    long = batch.m >= _FEWEST_LONG and batch.rows >= _LONG_ROWS
    if precisely or not ((many or long) and design.suits_float64()):
        batch.skip_fast_routes(NEEDS_PRECISION if sample.cell_weights is None else NEEDS_OWN_FACTOR)
    elif sample.cell_weights is not None or not many or (batch.robust and not batch.defers(design)):
        batch.fit_lanes(design.basis(batch.cov), batch.everyone)
    else:
        batch.fit_complete(basis := design.basis(batch.cov))
        if batch.robust:
            batch.defer(basis)
        if np.count_nonzero(batch.results.status):
            batch.results.n.fill(n)
            batch.fit_lanes(basis, batch.marked(NEEDS_OWN_FACTOR))
    batch.fit_on_shared_factor(design)
    batch.fit_on_own_factors(estimable)
    if np.count_nonzero(estimable) < batch.p:
        batch.results.status[:] |= ALIASED
    all_complete = not (batch.updated.size or batch.shared.size or batch.own.size)
    counts = np.array([n], dtype=np.int32) if all_complete else batch.results.n
    return batch.stats(estimable, counts, n if sample.cell_weights is None else -1)


def _fit_separate(batch: _Batch, estimable: Flags | None) -> Stats:
    """Fit stacked designs or groups. Factor 0 is the identity, so an update is a whole factor."""
    sample, p = batch.sample, batch.p
    base, every = new_factors(1, p), np.ones(p, dtype=np.bool_)
    batch.factors = base
    base.upper[0, :p, :, 0] = np.eye(p)
    base.upper[0, p, 0, 0] = base.kept[0, p] = sample.intercept
    base.kept[0, :p] = True
    if batch.m < shared_design.BLOCK:
        batch.skip_fast_routes(NEEDS_OWN_FACTOR)
    else:
        responses = batch.everyone
        if sample.layout == "grouped":  # sort by length: a vector takes as long as its longest lane
            responses = np.argsort(
                np.minimum(sample.rows_of(responses)[1], 2**16 - 1).astype(np.uint16), kind="stable"
            )
        batch.fit_lanes(
            Basis(
                np.zeros((0, 0)),
                np.zeros(0),
                base.kept[0],
                base.upper[0, p, :, 0].copy(),
                np.zeros(0),
                0.0,
                0,
            ),
            responses,
        )
    if sample.layout == "stacked" and estimable is None:  # each design is its own model
        batch.fit_on_own_factors(~every)
        return batch.stats(every, batch.results.n)
    if estimable is None:
        some_full_rank = (batch.results.status == 0).any()
        estimable = every if some_full_rank else Factored(sample.pooled()).estimable
    batch.fit_on_own_factors(estimable)
    return batch.stats(estimable, batch.results.n)


def require_cov(cov: str, clustered: bool = False) -> None:
    require_choice(cov, [*COVARIANCES, *POWERS], "cov")
    if clustered and cov not in POWERS:
        raise ValueError(
            f"the covariance {cov!r} takes the rows to be independent; with clusters use 'robust', "
            "which is the default, or 'CR0' to 'CR3'"
        )
    if not clustered and cov.startswith("CR"):
        raise ValueError(
            Message(f"the covariance {cov!r} needs clusters: name them with ", Hint.CLUSTER)
        )


def with_sandwich_from_rows(stats: Stats, sample: Sample, cov: str) -> Stats:
    return replace(stats, variances=FromRows(cov, sample))


def fit_sample(
    sample: Sample,
    cov: str,
    estimable: Flags | None = None,
    precisely: bool = False,
    design: Factored | None = None,
) -> Stats:
    """Fit every response of a sample that is in memory.

    ``estimable`` fixes which columns all stacked designs or groups keep, so that coefficients mean
    the same in each. ``precisely`` keeps a shared design off the float64 routes. ``design`` is the
    shared design, if it has already been factored.
    """
    if cov in POWERS:
        stats = fit_sample(sample, "classical", estimable, precisely, design)
        return with_sandwich_from_rows(stats, sample, cov)
    batch = _Batch(sample, cov)
    if sample.layout != "shared":
        return _fit_separate(batch, estimable)
    design = design or Factored(batch.problems if sample.cell_weights is None else sample.pooled())
    return _fit_shared(batch, design, precisely)
