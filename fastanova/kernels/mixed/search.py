"""Minimise D = log |V| + log |X'V⁻¹X| + ν log r over the variances, a response in each lane.

This is the REML criterion with σ² profiled out, where r = y'Py and ν is the residual df. Maximum
likelihood drops the second term, and has ν = n. The response is scaled so that D is 0 where V = I.

Each term's covariance over σ² is S² for a symmetric S, whose entries θ are free of bounds. So a
singular covariance is an ordinary minimum, to which Newton's method converges as fast as to any.
Far from a minimum, Fisher's scoring in the variances themselves is quicker: it takes one step for a
balanced design (Searle, Casella and McCulloch 1992, Variance Components, chapter 8).

Where a huge variance lies askew to the columns, beside a small one, the curvature along it is lost
in rounding. The search then stops as ``SKEWED``, for the caller to turn the columns and ask again.

Where the random effects span the rows, as a kinship may, D can level off as they all grow: the
errors' variance is 0. The search stops on that plateau, and calls it a boundary.

The caller evaluates its jets at ``roots`` for as long as `advance` asks.
"""

from typing import NamedTuple

import numpy as np

from fastanova.kernels.linalg.eigen import diagonalise
from fastanova.kernels.linalg.gram import dot, reset
from fastanova.kernels.linalg.tolerances import EPSILON
from fastanova.kernels.mixed.elimination import Jet, place
from fastanova.kernels.simd.arrays import Floats, Ints, scratch
from fastanova.kernels.simd.compiling import helper, inlined, kernel
from fastanova.kernels.simd.lanes import (
    LANES,
    Lanes,
    fma,
    load,
    set_bits,
    splat,
    sqrt,
    store,
    where,
)
from fastanova.kernels.special.logarithm import log

FOUND, AT_BOUNDARY, NOT_FOUND, UNIDENTIFIED, SKEWED = range(5)

_MOST_STEPS, _PATIENT_STEPS, _STEPS_BEFORE_SCORING = 300, 30, 3
# A search ends where Newton's step would gain this little, so that θ is right to its root. One
# that goes on long settles for less, and for the bound on rounding in place of its usual size.
_SOLVED, _SOLVED_AT_LAST = 1e-15, 1e-9
_SCORING_ABOVE, _DISTINCT = 0.05, 1e-7  # gains in D
_ZERO_ROOT, _FLAT, _UNINFORMED = 1e-6, 1e-13, 1e-9
MOST_SKEW = 30.0
_LEAST_RESIDUAL = 1e-11  # of the least-squares residuals' sum of squares; below it is rounding
_PLATEAU_RESIDUAL, _PLATEAU_CURVE, _PLATEAU_GAIN = 2e-6, 1e-2, 1e-3
# The rows of ``Search.scalars``.
DF, VALUE, RESIDUAL, OUTCOME, _BEST, _LOWEST, _BASE, _RUNNING, _SCORING, _NOISE, _WANTED, _SKEW = (
    range(12)
)
# The rows of ``Search.vectors``.
_FROM, _STEP, _WINNER, _SLOPE, _GRADIENT, _NEWTON, _SCORED, _SPARE = range(8)
# The layers of ``Search.matrices``.
_JACOBIAN, _HESSIAN, _AXES, _SMALL, _SMALL_AXES = range(5)


class Parameters(NamedTuple):
    """Term t has a covariance of size ``blocks[t, 1]``, whose lower triangle is by rows from
    parameter ``blocks[t, 0]`` on. Each row (k, a, b) of ``products`` adds θ_a θ_b to φ_k.

    The search runs from each of the ``starts``, or if ``fixed`` stays at the first. No level has
    over ``crowd`` rows.
    """

    blocks: Ints
    products: Ints
    starts: Floats
    crowd: float
    restricted: bool
    fixed: bool
    most_skew: float = MOST_SKEW


class Search(NamedTuple):
    """``progress`` has the number of the start, and the steps taken from it."""

    roots: Floats
    scalars: Floats
    vectors: Floats
    matrices: Floats
    loadings: Floats
    progress: Ints


def new_search(count: int) -> Search:
    return Search(
        scratch(count, 1, LANES),
        scratch(_SKEW + 1, LANES),
        scratch(_SPARE + 1, count, LANES),
        scratch(_SMALL_AXES + 1, count, count, LANES),
        scratch(count, count + 1, 1, LANES),
        scratch(2, dtype=np.int64),
    )


@inlined
def _update(chosen: Lanes, value: Lanes, table: Floats, row: int) -> None:
    store(where(chosen, value, load(table, row)), table, row)


@helper
def _start(model: Parameters, number: int, wanted: Lanes, search: Search) -> None:
    """The start after the last is 0."""
    for k in range(search.roots.shape[0]):
        store(
            model.starts[number, k] if number < model.starts.shape[0] else 0.0, search.roots, k, 0
        )
    search.progress[0], search.progress[1] = number, 0
    store(np.inf, search.scalars, _BASE)
    store(wanted, search.scalars, _RUNNING)


@kernel
def begin(model: Parameters, search: Search) -> None:
    """The caller has filled the row ``DF`` of the scalars."""
    store(np.inf, search.scalars, _BEST)
    store(np.inf, search.scalars, _LOWEST)
    store(FOUND, search.scalars, OUTCOME)
    store(1.0, search.scalars, _WANTED)
    _start(model, 0, splat(1.0), search)


@helper
def _tidy(model: Parameters, values: Floats, are_squares: bool, search: Search) -> Lanes:
    """Make each term's matrix a root with no negative or tiny eigenvalue. Returns the least.

    Also leaves how far any root's entries off the diagonal exceed its own least eigenvalue.
    """
    store(0.0, search.scalars, _SKEW)
    small, axes, least = search.matrices[_SMALL], search.matrices[_SMALL_AXES], splat(np.inf)
    for t in range(model.blocks.shape[0]):
        first, size, largest = model.blocks[t, 0], model.blocks[t, 1], splat(0.0)
        for u in range(size):
            for v in range(u + 1):
                store(load(values, first + u * (u + 1) // 2 + v), small, u, v)
                store(load(small, u, v), small, v, u)
        diagonalise(small, size, axes)
        for u in range(size):
            value = load(small, u, u)
            store(sqrt(max(value, 0.0)) if are_squares else abs(value), small, u, u)
            largest = max(largest, load(small, u, u))
        own = splat(np.inf)
        for u in range(size):
            value = load(small, u, u)
            store(where(value < fma(_FLAT, largest, _ZERO_ROOT), 0.0, value), small, u, u)
            own = min(own, load(small, u, u))
        least = min(least, own)
        for u in range(size):
            for v in range(u + 1):
                entry = splat(0.0)
                for w in range(size):
                    entry = fma(load(axes, w, u) * load(small, w, w), load(axes, w, v), entry)
                store(entry, values, first + u * (u + 1) // 2 + v)
                if v < u:
                    skew = max(load(search.scalars, _SKEW), abs(entry) / (1.0 + own))
                    store(skew, search.scalars, _SKEW)
    return least


@helper
def _differentiate(model: Parameters, traces: Floats, final: Jet, search: Search) -> None:
    """Fill D, its gradient in θ, and the eigenvalues and axes of its Hessian."""
    count, matrices, vectors = search.roots.shape[0], search.matrices, search.vectors
    jacobian, hessian, linear, turned = (
        matrices[_JACOBIAN],
        matrices[_HESSIAN],
        matrices[_SMALL],
        matrices[_AXES],
    )
    df, residual = load(search.scalars, DF), load(final.matrices, 0, 0, 0)
    store(residual, search.scalars, RESIDUAL)
    value = fma(df, log(residual), load(traces, 0, 0))
    store(where(residual > _LEAST_RESIDUAL, value, np.nan), search.scalars, VALUE)
    inverse = 1.0 / residual
    for k in range(count):
        share = load(final.matrices, place(k), 0, 0) * inverse
        store(share, vectors, _SPARE, k)
        store(fma(-df, share, load(traces, place(k), 0)), vectors, _SLOPE, k)
        for other in range(k + 1):
            both = place(k) + 1 + other
            curve = 2.0 * load(final.matrices, both, 0, 0) * inverse - share * load(
                vectors, _SPARE, other
            )
            store(fma(df, curve, -load(traces, both, 0)), linear, k, other)
            store(load(linear, k, other), linear, other, k)
    reset(jacobian, 0.0)
    reset(hessian, 0.0)
    for row in model.products:
        k = row[0]
        for side in range(1, 3):
            a, b = row[side], row[3 - side]
            store(load(jacobian, a, k) + load(search.roots, b, 0), jacobian, a, k)
            store(load(hessian, a, b) + load(vectors, _SLOPE, k), hessian, a, b)
    for a in range(count):
        store(dot(jacobian[a], vectors[_SLOPE], count), vectors, _GRADIENT, a)
        for k in range(count):
            store(dot(jacobian[a], linear[k], count), turned, a, k)
        for b in range(a + 1):
            store(load(hessian, a, b) + dot(turned[a], jacobian[b], count), hessian, a, b)
            store(load(hessian, a, b), hessian, b, a)
    diagonalise(hessian, count, matrices[_AXES])


@inlined
def _least_curvature(search: Search) -> Lanes:
    """Below this, an eigenvalue of the Hessian is only rounding."""
    most = splat(0.0)
    for j in range(search.roots.shape[0]):
        most = max(most, abs(load(search.matrices, _HESSIAN, j, j)))
    return _FLAT * most


@helper
def _on_the_plateau(search: Search) -> Lanes:
    """Whether next to nothing is left of the errors, and D does not curve as all the roots grow."""
    count, curve = search.roots.shape[0], splat(0.0)
    for j in range(count):
        along = splat(0.0)
        for k in range(count):
            along = fma(load(search.matrices, _AXES, j, k), load(search.roots, k, 0), along)
        curve = fma(along * along, load(search.matrices, _HESSIAN, j, j), curve)
    return (load(search.scalars, RESIDUAL) < _PLATEAU_RESIDUAL) & (abs(curve) < _PLATEAU_CURVE)


@helper
def _newton_step(search: Search) -> Lanes:
    """Returns twice its expected gain. It runs down any axis that curves the wrong way."""
    count, vectors, axes = search.roots.shape[0], search.vectors, search.matrices[_AXES]
    flat, gain, reach = _least_curvature(search), splat(0.0), splat(0.01)
    for k in range(count):
        reach = fma(load(search.roots, k, 0), load(search.roots, k, 0), reach)
        store(0.0, vectors, _NEWTON, k)
    reach = sqrt(reach)
    for j in range(count):
        slope, curve = (
            dot(axes[j], vectors[_GRADIENT], count),
            load(search.matrices, _HESSIAN, j, j),
        )
        length = abs(slope) / max(abs(curve), flat)
        gain = fma(length, abs(slope), gain)
        saddle = curve < -fma(1e3, flat, load(search.scalars, _NOISE) + 1e-6) / (
            reach * reach + 1.0
        )
        gain, length = where(saddle, np.inf, gain), where(saddle, max(length, 0.5 * reach), length)
        length = where(slope > 0.0, -1.0, 1.0) * min(length, reach)
        for k in range(count):
            store(fma(length, load(axes, j, k), load(vectors, _NEWTON, k)), vectors, _NEWTON, k)
    return gain


@helper
def _scoring_step(
    model: Parameters, traces: Floats, whole: Floats, final: Jet, search: Search
) -> Lanes:
    """Fill the roots that Fisher's scoring goes to. Returns the least share of the information
    about any variance that is left, after the other variances and the fixed effects."""
    count, vectors, df = search.roots.shape[0], search.vectors, load(search.scalars, DF)
    information, axes = search.matrices[_SMALL], search.matrices[_SMALL_AXES]
    scales, target, scored = vectors[_SPARE], vectors[_SLOPE], vectors[_SCORED]
    for k in range(count):
        store(1.0 / sqrt(load(whole, place(k) + 1 + k, 0)), scales, k)
        store(-load(target, k) * load(scales, k), target, k)
        store(0.0, scored, k)
        for other in range(k + 1):
            entry = load(traces, place(k) + 1 + other, 0)
            entry -= load(traces, place(k), 0) * load(traces, place(other), 0) / df
            store(entry * load(scales, k) * load(scales, other), information, k, other)
            store(load(information, k, other), information, other, k)
    diagonalise(information, count, axes)
    least, growth = splat(np.inf), splat(1.0)
    for j in range(count):
        value = load(information, j, j)
        least, along = (
            where(value > least, least, value),
            dot(axes[j], target, count) / max(value, _FLAT),
        )
        for k in range(count):
            store(fma(along * load(scales, k), load(axes, j, k), load(scored, k)), scored, k)
    for k in range(count):  # the step also multiplies σ² by this
        growth -= load(traces, place(k), 0) * load(scored, k) / df
    for k in range(count):
        store(load(scored, k) / max(growth, 1e-3), scored, k)
    for row in model.products:
        square = load(search.roots, row[1], 0) * load(search.roots, row[2], 0)
        store(load(scored, row[0]) + square, scored, row[0])
    _tidy(model, scored, True, search)
    return least


@helper
def _step(model: Parameters, traces: Floats, whole: Floats, final: Jet, search: Search) -> None:
    """Accept or reject the point that was evaluated, and choose the next."""
    count, scalars, vectors, roots = (
        search.roots.shape[0],
        search.scalars,
        search.vectors,
        search.roots,
    )
    value, base, steps = load(scalars, VALUE), load(scalars, _BASE), search.progress[1]
    growth = 1.0 / load(scalars, RESIDUAL)  # of rounding errors
    for k in range(count):
        growth = fma(model.crowd * load(roots, k, 0), load(roots, k, 0), growth)
    noise = 32.0 * EPSILON * growth * sqrt(load(scalars, DF))
    store(noise, scalars, _NOISE)
    running, scoring = load(scalars, _RUNNING) > 0.0, load(scalars, _SCORING) > 0.0
    accepted = running & (value <= fma(noise, sqrt(load(scalars, DF)), base))
    gain = _newton_step(search)
    enough = (
        fma(noise, noise, _SOLVED_AT_LAST)
        if steps >= _PATIENT_STEPS
        else fma(1e-3 * noise, noise, _SOLVED)
    )
    solved = accepted & (gain < where(_on_the_plateau(search), _PLATEAU_GAIN, enough))
    # A later start is to stay near its own peak, if there is one.
    may_score = search.progress[0] == 0 or steps >= _STEPS_BEFORE_SCORING
    scores = (
        accepted
        & (base - value > _SCORING_ABOVE)
        & (gain > (_SCORING_ABOVE if may_score else np.inf))
    )
    first = steps == 0 and search.progress[0] == 0
    if first or set_bits(scores):
        informed = _scoring_step(model, traces, whole, final, search) > _UNINFORMED
        if first:
            store(where(informed | ~accepted, FOUND, UNIDENTIFIED), scalars, OUTCOME)
            store(where(informed, 1.0, 0.0), scalars, _WANTED)
            running, solved = running & informed, solved & informed
    if model.blocks.shape[0] < count:
        for k in range(count):
            store(load(roots, k, 0), vectors, _SPARE, k)
        _tidy(model, vectors[_SPARE], False, search)
        skewed = accepted & ~scores & (load(scalars, _SKEW) > model.most_skew)
        _update(skewed, splat(SKEWED), scalars, OUTCOME)
        _update(skewed, splat(0.0), scalars, _WANTED)
        _update(skewed, splat(np.inf), scalars, _BEST)
        solved |= skewed
    wins = solved & (value < load(scalars, _BEST) - fma(noise, load(scalars, DF), _DISTINCT))
    _update(wins, value, scalars, _BEST)
    _update(accepted, value, scalars, _BASE)
    _update(
        accepted,
        min(load(scalars, _LOWEST), fma(noise, load(scalars, DF), value)),
        scalars,
        _LOWEST,
    )
    running &= ~solved & (load(scalars, _BASE) < np.inf)
    store(where(running & (splat(steps) < _MOST_STEPS), 1.0, 0.0), scalars, _RUNNING)
    store(where(scores, 1.0, 0.0), scalars, _SCORING)
    for k in range(count):
        _update(wins, load(roots, k, 0), vectors[_WINNER], k)
        _update(accepted, load(roots, k, 0), vectors[_FROM], k)
        shorter = load(vectors, _STEP, k) * where(scoring, 1.0, 0.25)
        store(where(accepted, load(vectors, _NEWTON, k), shorter), vectors, _STEP, k)
        store(load(vectors, _FROM, k) + load(vectors, _STEP, k), vectors, _NEWTON, k)
    if set_bits(running):
        _tidy(model, vectors[_NEWTON], False, search)
    for k in range(count):
        following = where(scores, load(vectors, _SCORED, k), load(vectors, _NEWTON, k))
        _update(running, following, roots[k], 0)
    search.progress[1] += 1


@helper
def _conclude(model: Parameters, search: Search) -> None:
    """Fill the outcome, and ``loadings``: row j says how far each φ, and then log r, moves with the
    j-th of some independent errors, each of variance 2, by the observed information."""
    count, scalars, matrices = search.roots.shape[0], search.scalars, search.matrices
    flat = _least_curvature(search)
    for j in range(count):
        curve, moved = load(matrices, _HESSIAN, j, j), splat(0.0)
        size = where(curve > flat, (0.0 if model.fixed else 1.0) / sqrt(curve), 0.0)
        for k in range(count):
            loading = splat(0.0)
            for a in range(count):
                loading = fma(load(matrices, _AXES, j, a), load(matrices, _JACOBIAN, a, k), loading)
            store(loading * size, search.loadings, j, k, 0)
            moved = fma(-loading * size, load(search.vectors, _SPARE, k), moved)
        store(moved, search.loadings, j, count, 0)
    for k in range(count):
        store(load(search.roots, k, 0), search.vectors, _NEWTON, k)
    inside = _tidy(model, search.vectors[_NEWTON], False, search) > 0.0
    outcome = where(inside & ~_on_the_plateau(search), FOUND, AT_BOUNDARY)
    best = load(scalars, VALUE) if model.fixed else load(scalars, _BEST)
    outcome = where(
        (best < np.inf) & (best <= load(scalars, _LOWEST) + 10 * _DISTINCT), outcome, NOT_FOUND
    )
    store(max(load(scalars, OUTCOME), outcome), scalars, OUTCOME)


@kernel
def advance(model: Parameters, whole: Floats, final: Jet, search: Search) -> bool:
    """Take the jets at ``roots``: the ``whole`` traces before the fixed effects are eliminated, and
    the ``final`` one after. Returns whether to evaluate again; if not, they are of the minimum."""
    traces, scalars, starts = (
        final.traces if model.restricted else whole,
        search.scalars,
        model.starts.shape[0],
    )
    _differentiate(model, traces, final, search)
    if not model.fixed and search.progress[0] <= starts:
        _step(model, traces, whole, final, search)
        if set_bits(load(scalars, _RUNNING) > 0.0):
            return True
        number, wanted = search.progress[0] + 1, load(scalars, _WANTED)
        if number == starts:  # D is 0 where every variance is
            wanted = where(load(scalars, _BEST) > _DISTINCT, wanted, 0.0)
        if number <= starts and set_bits(wanted > 0.0):
            _start(model, number, wanted, search)
            return True
        moved, known = 0, load(scalars, _BEST) < np.inf
        for k in range(search.roots.shape[0]):
            moved |= set_bits(
                known & ~(load(search.roots, k, 0) == load(search.vectors, _WINNER, k))
            )
            _update(known, load(search.vectors, _WINNER, k), search.roots[k], 0)
        search.progress[0] = starts + 1
        if moved:
            return True
    for k in range(search.roots.shape[0]):
        store(
            load(final.matrices, place(k), 0, 0) / load(scalars, RESIDUAL),
            search.vectors,
            _SPARE,
            k,
        )
    _conclude(model, search)
    return False
