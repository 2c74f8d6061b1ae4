"""Wald tests under a mixed model's covariance, with Satterthwaite's df.

A direction a has the variance σ² a'Ca. If Γ_j is how σ²C moves, over σ², with the j-th independent
error of the variances, then 1 / df = 1 / ν + Σ (a'Γ_j a / a'Ca)², where ν is the residual df.
Several directions are turned to be uncorrelated, and the F of their sum gets the df that matches
its mean (Fai and Cornelius 1996, Journal of Statistical Computation and Simulation 54:363).
"""

from typing import NamedTuple

import numpy as np

from fastanova.kernels.inference import wald
from fastanova.kernels.inference.hypothesis import (
    Directions,
    Hypotheses,
    directions_of_estimates,
    term_directions,
)
from fastanova.kernels.inference.wald import OWN, RESID_NORM, SHARED, UPDATED, Fits, gather
from fastanova.kernels.linalg.eigen import diagonalise
from fastanova.kernels.linalg.gram import consecutive, dot, scatter
from fastanova.kernels.simd.arrays import Floats, Ints, scratch
from fastanova.kernels.simd.compiling import helper, kernel
from fastanova.kernels.simd.lanes import LANES, Lanes, fma, load, splat, sqrt, store, where


class Errors(NamedTuple):
    """``covariances`` are as ``lanes.Answers`` has them, and ``df`` is ν for each response."""

    covariances: Floats
    df: Floats


class Work(NamedTuple):
    lanes: wald.Work
    covariances: Floats
    df: Floats
    vector: Floats
    gram: Floats
    axes: Floats


def new_work(fits: Fits, errors: Errors, rows: int, together: int, own_columns: int) -> Work:
    """For ``rows`` directions, of which a test has at most ``together``."""
    p = len(fits.effects)
    lanes = wald.new_work(fits, rows, 0, own_columns, rows)
    covariances = scratch(len(errors.covariances), p, p, LANES)
    return Work(
        lanes,
        covariances,
        scratch(1, LANES),
        scratch(p, LANES),
        *scratch(2, together, together, LANES),
    )


@helper
def _load(errors: Errors, members: Ints, work: Work) -> None:
    together, out = consecutive(members), work.covariances
    for k in range(LANES):
        work.df[0, k] = errors.df[members[min(k, members.size - 1)]]
    for j in range(out.shape[0]):
        for a in range(out.shape[1]):
            for b in range(a + 1):
                source = errors.covariances[j, a * (a + 1) // 2 + b]
                if together:
                    store(load(source, members[0]), out, j, a, b)
                for k in range(0 if together else LANES):
                    out[j, a, b, k] = source[members[min(k, members.size - 1)]]
                store(load(out, j, a, b), out, j, b, a)


@helper
def _square(matrix: Floats, vector: Floats) -> Lanes:
    total = splat(0.0)
    for a in range(vector.shape[0]):
        total = fma(load(vector, a), dot(matrix[a], vector, vector.shape[0]), total)
    return total


@helper
def _variance(vector: Floats, covariances: Floats, df: Floats) -> tuple[Lanes, Lanes]:
    """Over σ², and its df."""
    variance, moved = _square(covariances[0], vector), splat(0.0)
    for j in range(1, covariances.shape[0]):
        change = _square(covariances[j], vector) / variance
        moved = fma(change, change, moved)
    return variance, load(df, 0) / fma(moved, load(df, 0), 1.0)


@helper
def _test(first: int, count: int, work: Work) -> tuple[Lanes, Lanes]:
    """The Wald statistic of some orthonormal directions, over the residual sum, and its df."""
    vectors, values, vector, p = (
        work.lanes.vectors,
        work.lanes.values,
        work.vector,
        work.vector.shape[0],
    )
    if count == 1:
        variance, df = _variance(vectors[first], work.covariances, work.df)
        return load(values, first) * load(values, first) / variance, df
    for r in range(count):
        for a in range(p):
            store(dot(work.covariances[0, a], vectors[first + r], p), vector, a)
        for s in range(r + 1):
            store(dot(vector, vectors[first + s], p), work.gram, r, s)
            store(load(work.gram, r, s), work.gram, s, r)
    diagonalise(work.gram, count, work.axes)
    total, excess, least = splat(0.0), splat(0.0), splat(np.inf)
    for r in range(count):
        for a in range(p):
            entry = splat(0.0)
            for s in range(count):
                entry = fma(load(work.axes, r, s), load(vectors, first + s, a), entry)
            store(entry, vector, a)
        value = dot(work.axes[r], values[first:], count)
        variance, df = _variance(vector, work.covariances, work.df)
        total, excess, least = (
            total + value * value / variance,
            excess + 1.0 / (df - 2.0),
            min(df, least),
        )
    return total, where(least > 2.0, 2.0 + count / excess, least)


@kernel
def answer(
    fits: Fits,
    errors: Errors,
    hypotheses: Hypotheses,
    shared: Directions,
    start: int,
    stop: int,
    work: Work,
    sums: Floats,
    df: Floats,
) -> None:
    """Like ``wald.answer``. A term without a direction is left as it was."""
    lanes = work.lanes
    for kind in (SHARED, UPDATED, OWN):
        position = start
        while position < stop and wald.may_have(fits, kind):
            position, size = gather(fits, kind, position, stop, lanes)
            if size == 0:
                break
            members, rows, count = lanes.members[:size], shared, shared.owners.size
            if kind == OWN:
                rows, slot = lanes.own_rows, fits.factor_of[members[0]] + 0
                count = term_directions(fits.factors, slot, hypotheses, lanes.own, rows)
            _load(errors, members, work)
            scale, first = 1.0 / load(lanes.scalars, RESID_NORM), 0
            for r in range(count):
                value = wald.value_of(rows, r, kind == UPDATED, True, scale, lanes)
                store(value, lanes.values, r)
            for r in range(count):
                if r + 1 == count or rows.owners[r + 1] != rows.owners[r]:
                    if rows.owners[r] >= 0:
                        total, own_df = _test(first, r + 1 - first, work)
                        scatter(total, members, sums[rows.owners[r]])
                        scatter(own_df, members, df[rows.owners[r]])
                    first = r + 1


@kernel
def fill_estimates(
    fits: Fits,
    errors: Errors,
    hypotheses: Hypotheses,
    shared: Directions,
    start: int,
    stop: int,
    work: Work,
    coef: Floats,
    spread: Floats,
    df: Floats,
) -> None:
    """Like ``wald.fill_estimates``."""
    lanes, count = work.lanes, coef.shape[0]
    for kind in (SHARED, UPDATED, OWN):
        position = start
        while position < stop and wald.may_have(fits, kind):
            position, size = gather(fits, kind, position, stop, lanes)
            if size == 0:
                break
            members, rows = lanes.members[:size], shared
            if kind == OWN:
                rows, slot = lanes.own_rows, fits.factor_of[members[0]] + 0
                directions_of_estimates(fits.factors, slot, hypotheses, lanes.own, rows)
            later = rows.owners.size - count if kind == UPDATED else 0
            wald.whiten_later(rows, count, later, lanes)
            _load(errors, members, work)
            for r in range(count):
                value = wald.estimate_of(rows.values[r], kind == UPDATED, True, later, lanes)
                variance, own_df = _variance(lanes.vectors[later], work.covariances, work.df)
                scatter(value * rows.sizes[r], members, coef[r])
                scatter(sqrt(variance) * rows.sizes[r], members, spread[r])
                scatter(fma(0.0, rows.sizes[r], own_df), members, df[r])
