"""Take random or fixed effects out of cross-products, and out of their first two derivatives.

The rows have the covariance σ²V, where V = I + Σ φ_k V_k. For some columns A, a `Jet` holds

    A'V⁻¹A    A'V⁻¹V_kV⁻¹A    A'V⁻¹V_kV⁻¹V_lV⁻¹A, made symmetric
    log |V|   tr(V⁻¹V_k)      tr(V⁻¹V_kV⁻¹V_l)

which give the likelihood, its gradient and its Hessian (Harville 1977, Journal of the American
Statistical Association 72:320). Giving some columns Z random effects of covariance S², where
S = Σ θ_k G_k, adds Z S² Z' to V. By Woodbury's identity, V⁻¹ then loses V⁻¹ZΨZ'V⁻¹, where
Ψ = S (I + S Z'V⁻¹Z S)⁻¹ S. Fixed effects are the limit Ψ = (Z'V⁻¹Z)⁻¹, which gives REML.

Ψ may be huge along what the columns lack. It is applied to them as T'T, a factor at a time, since
its own rounding would swamp what is left.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from fastanova.kernels.mixed.matrices import add_trace, copy, invert_root, multiply, pick
from fastanova.kernels.simd.arrays import Floats, Ints
from fastanova.kernels.simd.numba_internals import OPTIONS

_either = register_jitable(**OPTIONS)  # runs in kernels and in Python


class Jet(NamedTuple):
    """``matrices`` is (entries, columns, columns, lanes), and ``traces`` (entries, 1, lanes).

    Entry 0 is the value, `place` (k) the derivative in k, and the k + 1 after it those in k and l.
    """

    matrices: Floats
    traces: Floats


class Work(NamedTuple):
    """After `eliminate`, ``half`` has T, and ``effects`` the columns' effects with their signs
    changed. For fixed effects, ``inverse`` has Ψ, and ``squares[k]`` has Ψ Z'V⁻¹V_kV⁻¹Z."""

    identity: Floats
    half: Floats
    inverse: Floats
    spare: Floats
    effects: Floats
    columns: Floats
    squares: Floats
    in_order: Ints


@_either
def place(k: int) -> int:
    """Also the number of entries for k parameters."""
    return 1 + k * (k + 3) // 2


def new_jet(count: int, columns: int, lanes: int, zeros: Callable[..., Floats]) -> Jet:
    return Jet(zeros(place(count), columns, columns, lanes), zeros(place(count), 1, lanes))


def new_work(count: int, q: int, c: int, lanes: int, zeros: Callable[..., Floats]) -> Work:
    """For ``count`` parameters, and up to q columns that are eliminated and c that stay."""
    identity, half, inverse = zeros(3, max(q, 1), max(q, 1), lanes)
    identity[:] = np.eye(len(identity))[:, :, None]
    columns, spare = zeros(count + 3, q + c, c, lanes), zeros(3, q, q, lanes)
    squares = zeros(count, q, q, lanes)
    return Work(identity, half, inverse, spare, zeros(q, c, lanes), columns, squares, np.arange(q))


@_either
def _times_root(out: Floats, a: Floats, turned: bool, q: int, picks: Ints, roots: Floats) -> None:
    for k in range(picks.shape[0]):
        pick(out, roots[k], a, picks[k], q, q, turned, k > 0)


@_either
def _of_residuals(out: Floats, matrix: Floats, q: int, c: int, effects: Floats) -> None:
    """A matrix's products with the columns that stay, less their fit."""
    copy(out, matrix[q:], q + c, c, True, False)
    multiply(out, 1.0, matrix, effects, q + c, c, q, False, True)


@_either
def _add_both_sides(out: Floats, products: Floats, q: int, c: int, effects: Floats) -> None:
    copy(out, products[q:], c, c, False, True)
    multiply(out, 1.0, effects, products, c, c, q, True, True)


@_either
def _add_symmetric(out: Floats, times: float, a: Floats, b: Floats, q: int, c: int) -> None:
    multiply(out, 0.5 * times, a, b, c, c, q, True, True)
    multiply(out, 0.5 * times, b, a, c, c, q, True, True)


@_either
def _carry_over(source: Jet, q: int, c: int, old: int, target: Jet, work: Work) -> None:
    """The derivatives in the parameters that V already had."""
    inverse, effects, columns = work.inverse, work.effects, work.columns
    solved, second = columns[-2], columns[-3]
    for k in range(old):
        first = place(k)
        _of_residuals(columns[k], source.matrices[first], q, c, effects)
        _add_both_sides(target.matrices[first], columns[k], q, c, effects)
        add_trace(target.traces[first], -1.0, inverse, source.matrices[first], q)
        multiply(work.squares[k], 1.0, inverse, source.matrices[first], q, q, q, False, False)
        multiply(solved, 1.0, inverse, columns[k], q, c, q, False, False)
        for other in range(k + 1):
            both = first + 1 + other
            _of_residuals(second, source.matrices[both], q, c, effects)
            _add_both_sides(target.matrices[both], second, q, c, effects)
            _add_symmetric(target.matrices[both], -1.0, columns[other], solved, q, c)
            add_trace(target.traces[both], -2.0, inverse, source.matrices[both], q)
            add_trace(target.traces[both], 1.0, work.squares[k], work.squares[other], q)


@_either
def _bring_in(source: Jet, q: int, c: int, old: int, picks: Ints, target: Jet, work: Work) -> None:
    """The derivatives in the new parameters. The new V⁻¹Z is the old one times ``left``."""
    gram, columns, squares = source.matrices[0], work.columns, work.squares
    left, within, picked = work.spare[0], work.spare[1], work.spare[2]
    scores, by_within, by_left, one = columns[-1], columns[-2], columns[-3], work.identity[0, :1]
    copy(left, work.identity, q, q, False, False)
    multiply(within, 1.0, work.half, gram, q, q, q, False, False)
    multiply(left, -1.0, work.half, within, q, q, q, True, True)
    multiply(within, 1.0, gram, left, q, q, q, False, False)
    for k in range(old):
        multiply(squares[k], 1.0, source.matrices[place(k)], left, q, q, q, False, False)
    for k in range(old, old + picks.shape[0]):
        first, rows = place(k), picks[k - old]
        pick(columns[k], one, scores, rows, q, c, False, False)
        pick(squares[k], one, within, rows, q, q, False, False)
        multiply(target.matrices[first], 1.0, scores, columns[k], c, c, q, True, True)
        add_trace(target.traces[first], 1.0, squares[k], work.identity, q)
        multiply(by_within, 1.0, within, columns[k], q, c, q, False, False)
        if old:
            multiply(by_left, 1.0, left, columns[k], q, c, q, False, False)
            pick(picked, one, left, rows, q, q, True, False)
        for other in range(k + 1):
            both, new = first + 1 + other, other >= old
            _add_symmetric(
                target.matrices[both], 1.0, columns[other], by_within if new else by_left, q, c
            )
            add_trace(target.traces[both], 1.0, squares[k] if new else picked, squares[other], q)


@_either
def eliminate(
    source: Jet, q: int, c: int, old: int, picks: Ints, roots: Floats, target: Jet, work: Work
) -> None:
    """Add to ``target`` what is left of c columns, once the q before them have effects.

    ``source`` has ``old`` parameters. The effects have one more for each row of ``picks``, with the
    value ``roots[k]``, and G_k times a matrix is those rows of it. With none they are fixed.
    """
    gram, first, second = source.matrices[0], work.spare[0], work.spare[1]
    if picks.shape[0]:
        _times_root(first, gram, False, q, picks, roots)
        _times_root(second, first, True, q, picks, roots)
        copy(second, work.identity, q, q, False, True)
        invert_root(first, second, q, target.traces[0])
        _times_root(second, first, True, q, picks, roots)
        copy(work.half, second, q, q, True, False)
    else:
        copy(first, gram, q, q, False, False)
        invert_root(work.half, first, q, target.traces[0])
    scores, halfway = work.columns[-1], work.columns[-2]
    copy(scores, gram[q:], q, c, True, False)
    multiply(halfway, 1.0, work.half, scores, q, c, q, False, False)
    multiply(work.effects, -1.0, work.half, halfway, q, c, q, True, False)
    _of_residuals(scores, gram, q, c, work.effects)
    copy(target.matrices[0], scores[q:], c, c, False, True)
    copy(target.traces, source.traces, place(old), 1, False, True)
    if old:
        multiply(work.inverse, 1.0, work.half, work.half, q, q, q, True, False)
        _carry_over(source, q, c, old, target, work)
    if picks.shape[0]:
        _bring_in(source, q, c, old, picks, target, work)


@_either
def fill_covariances(p: int, loadings: Floats, work: Work, out: Floats) -> None:
    """After the p fixed effects are eliminated, fill their covariance C over σ², and then how their
    covariance moves, over σ², with each of the independent errors of ``Search.loadings``."""
    count = loadings.shape[0]
    copy(out[0], work.inverse, p, p, False, False)
    for j in range(count):
        pick(out[1 + j], loadings[j, count], work.inverse, work.in_order, p, p, False, False)
    for k in range(count):
        multiply(work.spare[0], 1.0, work.squares[k], work.inverse, p, p, p, False, False)
        for j in range(count):
            pick(out[1 + j], loadings[j, k], work.spare[0], work.in_order, p, p, False, True)
