"""The upper tail of the F distribution, as a logarithm that never underflows.

The statistic is ``ratio = F * df1 / df2``, a term's sum of squares over the residual one.
The tail is then the incomplete beta function I(1 / (1 + ratio); df2 / 2, df1 / 2).
"""

import math
from typing import NamedTuple

import numpy as np

from fastanova.kernels.simd.arrays import Flags, Floats, Ints, scratch
from fastanova.kernels.simd.bits import EXPONENT_BIAS, MANTISSA_BITS, from_leading_bits
from fastanova.kernels.simd.compiling import helper, inlined, kernel
from fastanova.kernels.simd.lanes import (
    ALL_LANES,
    LANES,
    Lanes,
    fma,
    lane,
    load,
    present,
    set_bits,
    splat,
    sqrt,
    store,
    where,
)
from fastanova.kernels.special.logarithm import EXP_FLOOR, exp, log, log1p
from fastanova.kernels.special.polynomials import (
    NODES,
    NODES_TO_POWERS,
    TERMS,
    evaluate,
    locate_piece,
)

_HALF_LOG_TWO_PI = 0.5 * math.log(2.0 * math.pi)
_STIRLING = (-691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)
_MOST_STEPS = 1_000_000
_BISECTIONS = 10

OCTAVES = 48  # a table covers this many doublings of F, centred on 1
_RUN = 256
_PIECE_TOLERANCE = 1e-13

# The lower tail's series serves where it is short, and where one less its sum keeps 13 digits.
_MOST_TERMS, _MOST_LOWER_TAIL = 64, 0.98


@helper
def _stirling_error(z: float) -> float:
    """log Gamma(z), less Stirling's approximation."""
    if z < 10.0:
        return math.lgamma(z) - (z - 0.5) * math.log(z) + z - _HALF_LOG_TWO_PI
    total = 0.0
    for coefficient in _STIRLING:
        total = total / (z * z) + coefficient
    return total / z


@helper
def _log_peak(a: float, b: float) -> float:
    """The log of x^a (1 - x)^b / B(a, b) at x = a / (a + b), as in Loader (2000)."""
    if not (a > 0.0 and b > 0.0):
        return np.nan
    errors = _stirling_error(a + b) - _stirling_error(a) - _stirling_error(b)
    return 0.5 * math.log(a * b / (a + b)) - _HALF_LOG_TWO_PI + errors


@helper
def _fraction(a: float, b: float, x: float, gap: float) -> float:
    """x^a (1 - x)^b / B(a, b) / I(x; a, b), where ``gap = a - (a + b) x``.

    The continued fraction is DiDonato and Morris's (1992). Written in the gap, it does not
    cancel when a is huge and x is near 1.
    """
    value = a * (gap + 1.0) / (a + 1.0)
    above, below = 1.0 / value, 0.0
    for m in range(1, _MOST_STEPS):
        before = 1.0 / (a + 2 * m - 1.0)
        part = m * (b - m) * x * before
        numerator = (a + m - 1.0) * (a + b + m - 1.0) * x * before * part
        denominator = m + part + (a + m) * (gap + 1.0 + m * (2.0 - x)) / (a + 2 * m + 1.0)
        below = 1.0 / (denominator + numerator * below)
        step = denominator + numerator * above
        above = 1.0 / step
        value *= step * below
        if abs(step * below - 1.0) < 4e-16:
            break
    return value


@helper
def _log_tail(ratio: float, a: float, b: float, log_peak: float) -> float:
    if not (ratio >= 0.0 and a > 0.0 and b > 0.0):
        return np.nan
    if ratio == 0.0:
        return 0.0
    if ratio == np.inf:
        return -np.inf
    x = 1.0 / (1.0 + ratio)
    y = ratio * x
    gap = a * y - b * x
    log_x = math.log1p(-gap / a) if gap < 0.5 * a else math.log(x * (a + b) / a)
    log_y = math.log1p(gap / b) if gap > -0.5 * b else math.log(y * (a + b) / b)
    log_front = log_peak + a * log_x + b * log_y
    # Both sides converge slowly where the gap is small, but the lower tail's less so.
    if gap > (1.5 if b < 5.0 and a > 10.0 else x - y):
        return log_front - math.log(_fraction(a, b, x, gap))
    if gap > 0.0:
        term = total = 1.0
        k = 1.0
        while term > 1e-17 * total:
            term *= (a + b + k - 1.0) * y / (b + k)
            total += term
            k += 1.0
        return math.log1p(-math.exp(log_front) * total / b)
    return math.log1p(-math.exp(log_front) / _fraction(b, a, y, -gap))


@helper
def log_tail(ratio: float, df1: float, df2: float) -> float:
    return _log_tail(ratio, 0.5 * df2, 0.5 * df1, _log_peak(0.5 * df2, 0.5 * df1))


@helper
def equivalent_ratio(
    ratio: float, df: int, df_resid: int, least_df: int, most_df: int, low: float
) -> float:
    """Find about the largest ratio on (least_df, most_df) that is no more significant.

    The comparison is with ``ratio`` on (df, df_resid). The result is at least ``low``.
    """
    if df == least_df and df_resid == most_df:
        return max(ratio, low)
    target, high = log_tail(ratio, 1.0 * df, 1.0 * df_resid), ratio
    for _ in range(_BISECTIONS if log_tail(low, 1.0 * least_df, 1.0 * most_df) > target else 0):
        middle = 0.5 * (low + high)
        weaker = log_tail(middle, 1.0 * least_df, 1.0 * most_df) > target
        low, high = (middle, high) if weaker else (low, middle)
    return low


@inlined
def _stirling_errors(z: Lanes) -> Lanes:
    """Small arguments are first raised by 10."""
    small, product, total = z < 10.0, z, splat(0.0)
    raised = where(small, z + 10.0, z)
    inverse = 1.0 / raised
    for coefficient in _STIRLING:
        total = fma(total, inverse * inverse, coefficient)
    if not set_bits(small):
        return total * inverse
    for k in range(1, 10):
        product *= (z + k) * inverse
    steps = fma(z + 0.5, log1p(10.0 / z), -10.0) - log(product / z)
    return fma(total, inverse, where(small, steps, 0.0))


@helper
def _lower_tails(ratio: Lanes, a: Lanes, b: Lanes, error_of_b: Lanes) -> Lanes:
    """The series of `_log_tail`, for each lane's own df. NaN where it does not serve."""
    x = 1.0 / (1.0 + ratio)
    y = ratio * x
    gap = a * y - b * x
    errors = _stirling_errors(a + b) - _stirling_errors(a) - error_of_b
    log_y = where(gap > -0.5 * b, log1p(gap / b), log(y * (a + b) / b))
    log_front = fma(a, log1p(-gap / a), fma(b, log_y, errors - _HALF_LOG_TWO_PI))
    usual = (log_front > -20.0) & (y < 0.6) & (gap < 0.5 * a) & (gap < 3.0 * sqrt(b + 1.0))
    term, total = where(usual, 1.0, 0.0), splat(1.0)
    for k in range(1, _MOST_TERMS, 2):
        both = (a + b + (k - 1.0)) * y / ((b + k) * (b + (k + 1.0))) * term
        term = both * ((a + b + k) * y)
        total += fma(both, b + (k + 1.0), term)
        term = where(term > 1e-17 * total, term, 0.0)
        if not set_bits(term > 0.0):
            break
    lower = exp(where(usual, log_front, 0.0)) * total * sqrt(a / ((a + b) * b))
    return where(usual & (term == 0.0) & (lower < _MOST_LOWER_TAIL), lower, np.nan)


@kernel
def tail_directly(ratio: Floats, df1: Floats, df2: Floats, as_log: bool, out: Floats) -> None:
    """Compute each tail without a table. An array of df may have one element for all."""
    whole, halves = ratio.size // LANES * LANES, splat(0.5 * df1[0] if df1.size else 1.0)
    error = _stirling_errors(halves)
    for j in range(0, whole, LANES):
        if df1.size > 1:
            halves = 0.5 * load(df1, j)
            error = _stirling_errors(halves)
        others = 0.5 * (load(df2, j) if df2.size > 1 else splat(df2[0]))
        lower = _lower_tails(load(ratio, j), others, halves, error)
        store(log1p(-lower) if as_log else 1.0 - lower, out, j)
    a = b = log_peak = np.nan
    for j in range(ratio.size):
        if j < whole and not math.isnan(out[j]):
            continue
        next_a, next_b = 0.5 * df2[min(j, df2.size - 1)], 0.5 * df1[min(j, df1.size - 1)]
        if next_a != a or next_b != b:
            a, b = next_a, next_b
            log_peak = _log_peak(a, b)
        value = _log_tail(ratio[j], a, b, log_peak)
        out[j] = value if as_log else math.exp(value)


class TailTable(NamedTuple):
    """Polynomial pieces of the log tail, for one df1 and consecutive whole df2.

    A piece holds the ratios that share their leading bits. Its row of ``powers`` is NaN
    until first needed, and for good if it ``failed`` its check. Threads that race to
    build a piece write the same numbers. The last row stands for everything outside.
    """

    df1: float
    least_df2: float
    dropped_bits: int
    first_piece: float
    pieces: int
    as_log: bool
    powers: Floats
    failed: Flags


class Work(NamedTuple):
    rows: Ints
    positions: Floats
    piece: Floats


def new_work() -> Work:
    return Work(scratch(_RUN, dtype=np.int64), scratch(_RUN), scratch(2, TERMS))


def pieces_an_octave(df1: float) -> int:
    """Choose the pieces per octave, which grow with df1 because the distribution narrows."""
    return 16 << min(round(math.log2(df1) / 2.5), 4)


def new_table(df1: float, least_df2: float, df2_count: int, as_log: bool) -> TailTable:
    density = pieces_an_octave(df1)
    first_octave = math.frexp(df1 / least_df2)[1] + EXPONENT_BIAS - OCTAVES // 2
    pieces = OCTAVES * density
    powers = scratch(df2_count * pieces + 1, TERMS)
    powers.fill(np.nan)
    failed = np.zeros(len(powers), dtype=np.bool_)
    failed[-1] = True
    dropped = MANTISSA_BITS + 1 - density.bit_length()
    return TailTable(
        df1, least_df2, dropped, float(first_octave * density), pieces, as_log, powers, failed
    )


@helper
def _build_piece(table: TailTable, row: int, work: Floats) -> None:
    """Interpolate at Chebyshev nodes, and check at the end, where the error is largest."""
    a, b = 0.5 * (table.least_df2 + row // table.pieces), 0.5 * table.df1
    log_peak, piece = _log_peak(a, b), table.first_piece + row % table.pieces
    low, high = (
        from_leading_bits(piece, table.dropped_bits),
        from_leading_bits(piece + 1, table.dropped_bits),
    )
    at_low = _log_tail(low, a, b, log_peak)
    for k in range(TERMS):
        ratio = low + 0.5 * (high - low) * (1.0 + NODES[k])
        work[0, k] = _log_tail(ratio, a, b, log_peak) - at_low
    error = 0.0
    for k in range(TERMS - 1, -1, -1):
        work[1, k] = 0.0
        for node in range(TERMS):
            work[1, k] += NODES_TO_POWERS[k, node] * work[0, node]
        error = work[1, k] - error
    work[1, 0] += at_low
    if abs(error) <= _PIECE_TOLERANCE * max(abs(at_low), 0.0 if table.as_log else 0.1):
        for k in range(TERMS):
            table.powers[row, k] = work[1, k]
    else:
        table.failed[row] = True


@helper
def _look_up(ratio: Floats, df2: Floats, table: TailTable, work: Work, out: Floats) -> None:
    """Fill ``out`` with log tails. Two short loops keep more vectors in flight than a long one."""
    outside, last = table.failed.size - 1, ratio.size - LANES
    for first in range(0, ratio.size, _RUN):
        count = min(_RUN, ratio.size - first)
        for k in range(0, count, LANES):
            j = min(first + k, last)  # the last vector overlaps the one before
            df = load(df2, j) if df2.size > 1 else splat(df2[0])
            bits, position = locate_piece(load(ratio, j), table.dropped_bits)
            piece = bits - table.first_piece
            rows = fma(df - table.least_df2, table.pieces, piece)
            inside = (piece >= 0.0) & (piece < table.pieces) & (rows >= 0.0) & (rows < outside)
            store(where(inside, rows, outside), work.rows, k)
            store(position, work.positions, k)
        for k in range(0, count, LANES):
            j, places = min(first + k, last), work.rows[np.uint64(k) :]
            log_p = evaluate(table.powers, places, load(work.positions, k))
            known = set_bits(present(log_p))
            if known != ALL_LANES:
                for i in range(LANES):
                    if not (known >> i & 1 or table.failed[places[i]]):
                        _build_piece(table, places[i], work.piece)
                log_p = evaluate(table.powers, places, load(work.positions, k))
            store(min(log_p, 0.0), out, j)
            for i in range(j, j + LANES if known != ALL_LANES else j):
                if math.isnan(out[i]):
                    out[i] = log_tail(ratio[i], table.df1, df2[min(i, df2.size - 1)])


@kernel
def tail_from_table(ratio: Floats, df2: Floats, table: TailTable, work: Work, out: Floats) -> None:
    """Tails of at least ``LANES`` ratios. ``df2`` may have one element for all."""
    _look_up(ratio, df2, table, work, out)
    if table.as_log:
        return
    last = load(out, out.size - LANES)
    for start in range(0, out.size, LANES):
        j = min(start, out.size - LANES)
        log_p = load(out, j) if j == start else last
        ordinary = log_p > EXP_FLOOR
        store(exp(where(ordinary, log_p, 0.0)), out, j)
        for k in range(LANES if set_bits(~ordinary) else 0):
            if not lane(log_p, k) > EXP_FLOOR:
                out[j + k] = math.exp(lane(log_p, k))
