"""Load some rows of ``LANES`` problems, ready for their normal equations.

Weights become 0 where a row does not count. Each column is shifted by its first value
that counts, and is 0 in the other rows.
"""

from typing import NamedTuple

import numpy as np

from fastanova.kernels.simd.arrays import LINE, Floats, Ints, padded, scratch
from fastanova.kernels.simd.bits import mix
from fastanova.kernels.simd.compiling import helper, inlined
from fastanova.kernels.simd.lanes import (
    LANES,
    Lanes,
    fma,
    load,
    present,
    set_bits,
    splat,
    store,
    where,
)
from fastanova.kernels.simd.views import (
    Problems,
    View,
    fetch,
    locate,
    look_ahead,
    nothing_ahead,
    offset_of,
    pack,
)

CHUNK = 248  # not a power of two, so that columns fall in different cache sets
_FETCHED_CELLS = 16_384
_MOST_FETCHED = 64

# The rows of ``Panels.totals``.
ROWS, COUNT, WEIGHT, SUM, SQUARE, BAD, SHIFT, CHECKSUM, WEIGHT_CHECKSUM = range(9)
# The rows of ``Panels.starts`` and ``Panels.plans``.
_Y, _W, _X = range(3)


class Panels(NamedTuple):
    """``raw`` and ``x`` are empty where the design is shared."""

    values: Floats
    weights: Floats
    raw: Floats
    x: Floats
    x_shifts: Floats
    x_checksums: Floats
    totals: Floats
    starts: Ints
    plans: Ints


def new_panels(p: int, own_designs: bool) -> Panels:
    own = padded(p, 4) * own_designs
    return Panels(
        scratch(CHUNK, LANES),
        scratch(CHUNK, LANES),
        scratch(own * CHUNK, LANES),
        scratch(own, CHUNK, LANES),
        scratch(own, LANES),
        scratch(own, LANES),
        scratch(WEIGHT_CHECKSUM + 1, LANES),
        scratch(3, LANES, dtype=np.int64),
        scratch(3, 6, dtype=np.int64),
    )


@inlined
def add_to(value: Lanes, array: Floats, row: int) -> None:
    store(load(array, row) + value, array, row)


@inlined
def _flattened(problems: Problems) -> tuple[View, bool]:
    """The designs as one long column each, and whether they really are laid out so."""
    x, stored = problems.x, problems.columns - problems.intercept
    flat = x.row_step == stored * x.item_size and (stored == 1 or x.column_step == x.item_size)
    return View(x.address, x.kind, x.item_size, x.item_size, x.response_step, 0), flat


@helper
def _plan(view: View, first: int, count: int, rows: int, bursts: int, plan: Ints) -> None:
    steps = rows * view.item_size * count // (LINE * bursts) * 3 // 4 + 1
    ahead = look_ahead(view, first * view.response_step, count, rows, bursts * steps)
    for k in range(5):
        plan[k] = ahead[k]
    plan[5] = steps if view.response_step else 0


@helper
def plan_fetches(
    problems: Problems, responses: Ints, origin: int, bursts: int, panels: Panels
) -> None:
    """Now and then, plan to fetch the next few problems, in so many bursts a set of lanes."""
    rows, stored = problems.bounds[1], problems.columns - problems.intercept
    cells = rows * (1 + stored if panels.x.size else 1)
    count = min(_FETCHED_CELLS // cells, _MOST_FETCHED) // LANES * LANES
    if count == 0 or origin % count:
        return
    for k in range(3):
        panels.plans[k, 5] = 0
    if problems.bounds.size > 2 or origin + count >= responses.size:
        return
    first = responses[origin + count]
    extent = responses[min(origin + 2 * count, responses.size) - 1] + 1 - first
    if extent <= 2 * count:
        bursts *= count // LANES
        _plan(problems.y, first, extent, rows, bursts, panels.plans[_Y])
        _plan(problems.weights, first, extent, rows, bursts, panels.plans[_W])
        x, flat = _flattened(problems)
        if flat:
            _plan(x, first, extent, rows * stored, bursts, panels.plans[_X])
        else:  # only the first column is fetched ahead
            _plan(problems.x, first, extent, rows, bursts, panels.plans[_X])


@helper
def fetch_burst(plans: Ints) -> None:
    for k in range(3):
        ahead = plans[k, 0], plans[k, 1], plans[k, 2], plans[k, 3], plans[k, 4]
        for step in range(plans[k, 5]):
            fetch(ahead, step)
        plans[k, 4] += plans[k, 5]


@helper
def begin(problems: Problems, responses: Ints, origin: int, centred: bool, panels: Panels) -> int:
    """Point the lanes at their problems, and return the most rows that one has."""
    for row in range(panels.totals.shape[0]):
        store(0.0, panels.totals, row)
    unknown = np.nan if centred else 0.0
    store(unknown, panels.totals, SHIFT)
    for a in range(panels.x_shifts.shape[0]):
        store(unknown if a else 0.0, panels.x_shifts, a)
        store(0.0, panels.x_checksums, a)
    most = 0
    for k in range(LANES):
        column, first, rows = locate(problems, responses[min(origin + k, responses.size - 1)])
        panels.starts[_Y, k] = offset_of(problems.y, column, first)
        panels.starts[_W, k] = offset_of(problems.weights, column, first)
        panels.starts[_X, k] = offset_of(problems.x, column, first)
        panels.totals[ROWS, k] = rows
        most = max(most, rows)
    return most


@helper
def _load_weights(
    problems: Problems, shared: Floats, first: int, count: int, panels: Panels
) -> None:
    """Load weights that differ by lane, times the ``shared`` ones if there are any."""
    view, weights, totals = problems.weights, panels.weights, panels.totals
    pack(view, panels.starts[_W], first, count, weights, 0, 1, nothing_ahead(view))
    rows, bad, checksum = load(totals, ROWS), load(totals, BAD), load(totals, WEIGHT_CHECKSUM)
    for i in range(count):
        weight = load(weights, i)
        checksum = mix(checksum, weight)
        weight = where(rows > first + i, weight, 0.0)
        bad = where((weight < 0.0) | (weight == np.inf), 1.0, bad)
        store(weight * shared[first + i] if shared.size else weight, weights, i)
    store(bad, totals, BAD)
    store(checksum if view.response_step else splat(0.0), totals, WEIGHT_CHECKSUM)


@helper
def _pack_designs(problems: Problems, first: int, count: int, panels: Panels) -> None:
    """Load each lane's own columns as they are. A row that lacks one loses its weight."""
    x, stored, raw = problems.x, problems.columns - problems.intercept, panels.raw
    starts, idle = panels.starts[_X], nothing_ahead(x)
    whole, flat = _flattened(problems)
    if flat:
        pack(whole, starts, first * stored, count * stored, raw, 0, 1, idle)
    for a in range(0 if flat else stored):
        column = View(x.address + a * x.column_step, x.kind, x.item_size, x.row_step, 0, 0)
        pack(column, starts, first, count, raw, a, stored, idle)
    for i in range(count):
        weight = load(panels.weights, i)
        for a in range(stored):
            value = load(raw, i * stored + a)
            weight = where(present(value), weight, 0.0)
            store(mix(load(panels.x_checksums, a), value), panels.x_checksums, a)
        store(weight, panels.weights, i)


@inlined
def _first_that_counts(shift: Lanes, value: Lanes, weight: Lanes) -> Lanes:
    return where(~present(shift) & (weight > 0.0), value, shift)


@helper
def _shift_designs(problems: Problems, count: int, panels: Panels) -> None:
    intercept, stored = problems.intercept, problems.columns - problems.intercept
    raw, weights = panels.raw, panels.weights
    for i in range(count * intercept):
        store(1.0, panels.x, 0, i)
    for a in range(stored):
        shift = load(panels.x_shifts, a + intercept)
        for i in range(count):
            if not set_bits(~present(shift)):
                break
            shift = _first_that_counts(shift, load(raw, i * stored + a), load(weights, i))
        for i in range(count):
            value = where(load(weights, i) > 0.0, load(raw, i * stored + a) - shift, 0.0)
            store(value, panels.x, a + intercept, i)
        store(shift, panels.x_shifts, a + intercept)


@helper
def load_rows(problems: Problems, shared: Floats, first: int, count: int, panels: Panels) -> None:
    """Load ``count`` rows, and add them to the totals. ``shared`` are a shared design's weights."""
    totals, weights, values, y = panels.totals, panels.weights, panels.values, problems.y
    own_designs = panels.x.size > 0
    by_lane = own_designs or problems.weights.response_step != 0
    pack(y, panels.starts[_Y], first, count, values, 0, 1, nothing_ahead(y))
    fetch_burst(panels.plans)
    if by_lane:
        _load_weights(problems, shared, first, count, panels)
    if own_designs:
        _pack_designs(problems, first, count, panels)
    fetch_burst(panels.plans)

    shift, checksum = load(totals, SHIFT), load(totals, CHECKSUM)
    for i in range(count):
        if not set_bits(~present(shift)):
            break
        weight = load(weights, i) if by_lane else splat(shared[first + i])
        shift = _first_that_counts(shift, load(values, i), weight)
    n = total_weight = total = square = splat(0.0)
    for i in range(count):
        value = load(values, i)
        weight = load(weights, i) if by_lane else splat(shared[np.uint64(first + i)])
        checksum, counts = mix(checksum, value), present(value) & (weight > 0.0)
        value, weight = where(counts, value - shift, 0.0), where(counts, weight, 0.0)
        store(value, values, i)
        store(weight, weights, i)
        n, total_weight = where(counts, n + 1.0, n), total_weight + weight
        total, square = fma(weight, value, total), fma(weight * value, value, square)
    store(shift, totals, SHIFT)
    store(checksum, totals, CHECKSUM)
    add_to(n, totals, COUNT)
    add_to(total_weight, totals, WEIGHT)
    add_to(total, totals, SUM)
    add_to(square, totals, SQUARE)
    fetch_burst(panels.plans)
    if own_designs:
        _shift_designs(problems, count, panels)
