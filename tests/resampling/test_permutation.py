"""Permutation tests, against loops of refits and full enumeration."""

import itertools
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from twins import close

import fastanova as fa
from fastanova.kernels.special.draws import fill_tails
from fastanova.model.fitting import subsamples
from fastanova.runtime.seeds import Stream, root_key

pytestmark = pytest.mark.usefixtures("degenerate")

X = [0, 0, 0, 0, 1, 1, 1, 1]
Y1 = [1.2, 0.4, 1.9, 0.8, 2.6, 1.5, 3.1, 2.2]
Y2 = [0.5, 1.7, 0.9, 1.4, 1.0, 0.3, 1.6, 1.2]


def uniforms(seed, count, size):
    for b in range(count):
        if b % 128 == 0:
            state = Stream(root_key(seed) + b"0", b // 128).state
        tails = np.empty(size + 8)
        fill_tails(state, size, tails)
        yield tails[:size] + 0.5


def permutations(seed, count, blocks):
    """The library's own, for rows that are sorted by block."""
    starts = np.searchsorted(blocks, blocks)
    for draws in uniforms(seed, count, len(blocks)):
        order = np.zeros(len(blocks), dtype=int)
        for i, (start, u) in enumerate(zip(starts, draws, strict=True)):
            k = start + int(u * (i + 1 - start))
            order[i], order[k] = order[k], i
        yield order


def by_refitting(fit_to, reduced, Y, weights, strength, rearrangements, exact=False):
    """Freedman-Lane, and step-down maxima, as they are written."""
    roots = np.sqrt(np.broadcast_to(weights.T, Y.T.shape).T)
    errors = (Y - reduced) * roots
    observed, null = strength(fit_to(Y)), []
    for rearrange in rearrangements:
        moved = np.column_stack([rearrange(column) for column in errors.T])
        null.append(strength(fit_to(reduced + moved / roots)))
    order, null, floor = np.argsort(observed), np.array(null), observed * (1 - 1e-9) - 1e-12
    maxima = np.empty_like(null)
    maxima[:, order] = np.fmax.accumulate(null[:, order], axis=1)
    p, family = (
        ((x >= floor).sum(axis=0) + 1 - exact) / (len(x) + 1 - exact) for x in (null, maxima)
    )
    family[order] = np.maximum.accumulate(family[order][::-1])[::-1]
    return p, family


def mover(order):
    def move(column):
        seen, moved = ~np.isnan(column), column.copy()
        for source in np.flatnonzero(seen):
            row = order[source]
            while not seen[row]:
                row = order[row]
            moved[row] = column[source]
        return moved

    return move


def null_means(adjusted, tested, later, Y, weights, robust):
    """The fit without the tested directions. A robust one weights the fitted values by one over
    their leverage on those directions."""
    means = np.full(Y.shape, np.nan)
    for j, w in enumerate(np.broadcast_to(weights.T, Y.T.shape)):
        seen, blocks = ~np.isnan(Y[:, j]), []
        root = np.sqrt(w[seen])
        for columns in (adjusted, tested, later):
            rest = columns[seen] * root[:, None]
            for block in blocks * 2:
                rest = rest - block @ (block.T @ rest)
            axes, sizes, _ = np.linalg.svd(rest, full_matrices=False)
            blocks.append(axes[:, sizes > 1e-8])
        Q, T, y = np.hstack(blocks), blocks[1], Y[seen, j] * root
        along = Q @ Q.T @ (T * (T * T).sum(axis=1, keepdims=True)) if robust else T
        means[seen, j] = (Q @ Q.T @ y - along @ np.linalg.solve(T.T @ along, T.T @ y)) / root
    return means


@pytest.mark.parametrize("cov", ["classical", "HC0", "HC1", "HC2", "HC3"])
@pytest.mark.parametrize("weighting", ["none", "rows", "cells"])
@pytest.mark.parametrize("term", ["x", "g", "x:g"])
def test_counts_equal_a_loop_of_refits(rng, cov, weighting, term):
    data = {
        "x": rng.normal(size=41),
        "z": 1e6 + rng.normal(size=41),
        "g": np.resize(list("abc"), 41),
    }
    Y = rng.normal(size=(41, 40)) + rng.normal(size=(41, 1)) + data["z"][:, None]
    Y[:, :5] += (data["x"] * (data["g"] == "b") + (data["g"] == "c"))[:, None]
    Y[:, ::3] = np.where(rng.random((41, 14)) < 0.1, np.nan, Y[:, ::3])
    Y[data["g"] == "c", 3] = np.nan
    shape = {"none": 41, "rows": 41, "cells": Y.shape}[weighting]
    weights = np.ones(41) if weighting == "none" else rng.uniform(0.2, 3, shape)
    shuffled = (cov, weighting) == ("classical", "none")
    blocks = np.arange(41) // (15 if shuffled else 1 if cov in ("classical", "HC3") else 4)

    def fit_to(values):
        return fa.lm("~ z + x * g", data, y=values, weights=weights, cov=cov)

    given = None if blocks.max() == 40 else blocks
    test = fa.permutation_test(fit_to(Y), term, 150 if cov == "classical" else 30, given, rng=3)
    x, g = data["x"][:, None], 1.0 * (data["g"][:, None] == ["b", "c"])
    fixed = np.column_stack([np.ones(41), data["z"] - 1e6])
    others, *roles = {"x": (g, x, x * g), "g": (x, g, x * g), "x:g": (np.c_[x, g], x * g, 0 * x)}[
        term
    ]
    base = 1e6 + null_means(np.c_[fixed, others], *roles, Y - 1e6, weights, cov != "classical")
    signs = (
        np.where(u < 0.5, -1, 1)[blocks] for u in uniforms(3, test.n_resamples, blocks.max() + 1)
    )
    moves = (
        map(mover, permutations(3, test.n_resamples, blocks))
        if shuffled
        else (one.__mul__ for one in signs)
    )
    expected = by_refitting(fit_to, base, Y, weights, lambda fit: fit.test(term).neg_log10_p, moves)
    close([test.p, test.p_fwer], expected, 1e-12)
    close(test.F, fit_to(Y).test(term).F, 0)


@pytest.mark.parametrize("cov", ["classical", "HC3"])
@pytest.mark.parametrize("formula", ["1", "x"])
def test_sign_flips_equal_a_loop_of_refits(rng, cov, formula):
    data, Y = {"x": rng.normal(1, 1, 7)}, rng.normal(0.5, 1, (7, 20))
    Y[2, 4] = np.nan

    def fit_to(values):
        return fa.lm(f"~ {formula}", data, y=values, cov=cov)

    test = fa.permutation_test(fit_to(Y), "(Intercept)")
    x = data["x"][:, None] * (formula == "x")
    base = null_means(x, np.ones((7, 1)), 0 * x, Y, np.ones(7), cov != "classical")
    flips = (np.array(signs).__mul__ for signs in itertools.product([1, -1], repeat=7))
    expected = by_refitting(fit_to, base, Y, np.ones(7), lambda f: -np.log10(f.p[0]), flips, True)
    close([test.p, test.p_fwer], expected, 1e-12)
    assert (test.exact, test.n_resamples) == (True, 128)
    drawn = fa.permutation_test(fit_to(Y), "intercept", 127, rng=1)
    close(drawn.p, test.p, atol=0.17)
    assert fa.permutation_test(fit_to(Y), "1", blocks=[0, 0, 1, 1, 2, 2, 2]).n_resamples == 8


@pytest.mark.parametrize("offset", [0, 1e6])
@pytest.mark.parametrize("copies", [1, 20])
def test_a_dead_column_and_ties(offset, copies):
    Y = np.tile(np.column_stack([Y1, Y2, np.full(8, 0.7)]), copies) + offset
    test = fa.permutation_test(fa.ols(X, Y), "x1")
    assert (test.exact, test.n_resamples) == (True, 70)
    close(test.p_fwer, np.tile([4 / 35, 6 / 7, np.nan], copies))
    close(test.p[1], 6 / 7)
    assert "by all 70 permutations" in repr(test)
    assert list(test.to_frame()) == ["response", "df", "df_resid", "statistic", "p_value", "p_fwer"]


def test_enumeration_with_a_covariate_blocks_and_gaps(rng):
    data, blocks = {"g": list("aabbabb"), "z": [1, 1, 2, 2, 5, 5, 5]}, np.array([0] * 4 + [1] * 3)
    Y = rng.normal(size=(7, 12))
    Y[1, 0] = Y[6, 1] = np.nan

    def fit_to(values):
        return fa.lm("~ z + g", data, y=values)

    every = itertools.product(itertools.permutations(range(4)), itertools.permutations(range(4, 7)))
    moves = (mover(np.array(a + b)) for a, b in every)
    base = fa.lm("~ z", data, y=Y).fitted()
    expected = by_refitting(
        fit_to, base, Y, np.ones(7), lambda f: f.test("g").neg_log10_p, moves, True
    )
    test = fa.permutation_test(fit_to(Y), "g", blocks=blocks)
    assert (test.exact, test.n_resamples) == (True, 12 * 6)
    close([test.p, test.p_fwer], expected, 1e-12)


def test_the_gaps_of_other_responses_leave_a_p_value_exact(rng):
    Y = rng.normal(size=(8, 12))
    Y[np.arange(8), np.arange(8)] = np.nan
    test = fa.permutation_test(fa.ols(X, Y), "x1", 999, rng=1)
    assert not test.exact
    close(test.p, [fa.permutation_test(fa.ols(X, y), "x1").p for y in Y.T])
    assert (test.p_fwer >= test.p).all()


def test_a_perfect_fit_beats_all_but_its_ties():
    close(fa.permutation_test(fa.ols(X, 0.1 + 0.3 * np.array(X)), "x1").p, 2 / 70)


def test_groups_and_stacks(rng):
    frame = pd.DataFrame({"key": rng.permutation(np.repeat([0, 1, 2], [6, 30, 40]))})
    frame["x"], frame["y"] = rng.normal(size=(2, 76))
    frame["y"] += 3 * frame.x * (frame.key == 2)
    test = fa.permutation_test(fa.lm("y ~ x", frame, by="key"), "x", 4999, rng=1)
    lone = [
        fa.permutation_test(fa.lm("y ~ x", one), "x", rng=2).p for _, one in frame.groupby("key")
    ]
    close(test.p[0], lone[0])
    close(test.p, lone, atol=0.03)
    assert test.p_fwer[2] < 0.002
    x, y = rng.normal(size=(2, 3, 20))
    stacked = fa.permutation_test(fa.ols_stack(x, y), "x1", 99, rng=1)
    close(stacked.p, [fa.permutation_test(fa.ols(x[k], y[k]), "x1", 99, rng=1).p for k in range(3)])


@pytest.mark.parametrize("resamples", [49, 700])
def test_a_seed_fixes_the_result(rng, monkeypatch, resamples):
    fit = fa.ols(X if resamples < 70 else rng.normal(size=8), rng.normal(size=(8, 3000)))
    expected = fa.permutation_test(fit, "x1", resamples, rng=7)
    assert not expected.exact
    for threads, cells in [(1, 1 << 21), (3, 1 << 21), (2, 1000), (2, 50)]:
        monkeypatch.setattr(subsamples, "_BLOCK_CELLS", cells)
        with fa.config(threads=threads):
            test = fa.permutation_test(fit, "x1", resamples, rng=7)
        close([test.p, test.p_fwer], [expected.p, expected.p_fwer], 0)
    assert fa.permutation_test(fit[5], "x1", resamples, rng=7).p == expected.p[5]


def test_permutations_are_uniform_and_streams_differ():
    drawn = [tuple(order) for order in permutations(1, 4800, np.zeros(4))]
    counts = pd.Series(drawn).value_counts()
    assert len(counts) == 24
    assert ((counts - 200) ** 2 / 200).sum() < 50
    assert drawn[:128] != drawn[128:256]


@pytest.mark.parametrize("gaps", [0, 0.1])
def test_the_family_wise_error_is_nominal(rng, gaps):
    z = rng.normal(size=30)
    design, rejected = np.column_stack([z, z + 0.7 * rng.normal(size=30)]), []
    for seed in range(600):
        Y = 2 * z[:, None] + rng.standard_t(5, (30, 1)) + 0.6 * rng.normal(size=(30, 24))
        Y[rng.random(Y.shape) < gaps] = np.nan
        test = fa.permutation_test(fa.ols(design, Y), "x2", 99, rng=seed)
        rejected.append([(test.p_fwer <= 0.1).any(), (test.p <= 0.1).mean()])
    close(np.mean(rejected, axis=0), [0.1, 0.1], atol=0.035)


def test_weights_hold_the_level(rng):
    x = np.repeat([0.0, 1.0], [30, 10])
    weights = np.where(x, 1 / 25, 1)
    Y = rng.normal(size=(40, 4000)) / np.sqrt(weights)[:, None]
    test = fa.permutation_test(fa.ols(x, Y, weights=weights), "x1", 999, rng=1)
    close((test.p <= 0.05).mean(), 0.05, atol=0.013)


def test_memory_does_not_grow_with_resamples_times_rows(rng):
    fit, peaks = fa.ols(rng.normal(size=500), rng.normal(size=(500, 50))), []
    for resamples in (500, 500, 200_000):  # enough to dwarf what the interpreter caches
        tracemalloc.start()
        with fa.config(threads=1):
            fa.permutation_test(fit, "x1", resamples, rng=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 20 * 200_000


def test_the_picture_has_the_same_resamples(rng):
    test = fa.permutation_test(
        fa.ols(rng.normal(size=20), rng.normal(size=(20, 30))), "x1", 199, rng=1
    )
    close((1 + np.sum(test._null_statistics(4) >= test.F[4])) / 200, test.p[4])
    close(test.plot(4).lines[0].get_xdata()[0], test.F[4])
    pyplot.close("all")
    with pytest.raises(ValueError, match="response="):
        test.plot()


def test_robust_tests_do_not_warn_of_the_f_distribution(rng):
    fit = fa.lm("~ g", {"g": list("abc") * 5}, y=rng.normal(size=15), cov="HC3")
    with warnings.catch_warnings(action="error"):
        assert 0 < fa.permutation_test(fit, "g", 99, blocks=None, rng=1).p <= 1


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"term": "w"}, KeyError, "no term"),
        ({"term": 1}, TypeError, "a name"),
        ({"n_resamples": 0}, ValueError, "n_resamples"),
        ({"blocks": [1, 2]}, ValueError, "2 labels"),
        ({"blocks": "site"}, ValueError, "the column itself"),
        ({"blocks": [None] + ["a"] * 7}, ValueError, "missing in 1 row"),
        ({"blocks": pd.Series(X, index=range(8, 0, -1))}, ValueError, "indexes"),
        ({"fit": np.ones(3)}, TypeError, "takes a Fit"),
    ],
)
def test_bad_calls(options, error, cause):
    fit = fa.lm("y ~ x", pd.DataFrame({"x": X, "y": Y1}))
    with pytest.raises(error, match=cause):
        fa.permutation_test(**{"fit": fit, "term": "x"} | options)


def test_a_large_offset_makes_no_false_ties(rng):
    x = rng.normal(size=5000)
    y = np.round(100 * fa.ols(x, rng.normal(size=5000)).residuals() + 3.5 * x)
    p = [fa.permutation_test(fa.ols(x, y + shift), "x1", 999, rng=1).p for shift in (0, 1e14)]
    close(p[1], p[0], atol=0.002)


def test_a_factor_that_stands_for_the_intercept_is_tested_by_flips(rng):
    fit = fa.lm("~ 0 + g", {"g": list("ab") * 15}, y=100 + rng.normal(size=30))
    assert fa.permutation_test(fit, "g", 999, rng=1).p == 0.001


def test_a_column_that_carries_the_mean_is_tested_by_flips(rng):
    X = np.column_stack([rng.uniform(99, 101, 30), rng.normal(size=30)])
    fit = fa.ols(X, X[:, 0] + rng.normal(size=30), intercept=False)
    assert fa.permutation_test(fit, "x1", 999, rng=1).p == 0.001


def test_whole_blocks_change_places(rng):
    subject, order = np.repeat(np.arange(7), 3), rng.permutation(21)
    data = pd.DataFrame({"g": subject < 3, "time": np.tile([0, 1, 2], 7)})
    Y = (
        rng.normal(size=(7, 20))[subject]
        + rng.normal(size=(21, 20))
        + data.time.to_numpy()[:, None]
    )
    Y[:, 0] += 10 * data.g

    def fit_to(values):
        return fa.lm("~ time + g", data, y=values)

    firsts = itertools.combinations(range(7), 3)
    rows = ((3 * np.r_[x, np.setdiff1d(range(7), x)][:, None] + range(3)).ravel() for x in firsts)
    moves = (lambda column, index=index: column[index] for index in rows)
    base = fa.lm("~ time", data, y=Y).fitted()
    expected = by_refitting(fit_to, base, Y, np.ones(21), lambda f: f.test("g").F, moves, True)
    fit = fa.lm("~ time + g", data.iloc[order], y=Y[order])
    test = fa.permutation_test(fit, "g", blocks=subject[order])
    close([test.p, test.p_fwer], expected, 1e-12)
    assert (test.exact, test.n_resamples, test.p[0]) == (True, 35, 1 / 35)
    assert "whole blocks" in repr(test)
    drawn = [fa.permutation_test(fit, "g", 34, subject[order], seed).p for seed in range(100)]
    close(np.mean(drawn, axis=0), (1 + 34 * test.p) / 35, atol=0.035)


def test_blocks_that_cannot_change_places(rng):
    g, blocks, Y = np.arange(24) < 12, np.arange(24) // 2, rng.normal(size=(24, 3))
    with pytest.raises(ValueError, match="from 1 to 2 rows"):
        fa.permutation_test(fa.ols(g[1:], Y[1:]), "x1", blocks=blocks[1:])
    mixed = fa.lm("~ g", {"g": np.where(g, "c", ["a", "b"] * 12)}, y=Y)
    with pytest.raises(ValueError, match="partly within"):
        fa.permutation_test(mixed, "g", blocks=blocks)
    Y[0, 0] = Y[:2, 1] = np.nan
    with pytest.warns(fa.FitWarning, match="1 response.* part of a block"):
        test = fa.permutation_test(fa.ols(g, Y), "x1", blocks=blocks, rng=1)
    close(test.p[:2], [None, fa.permutation_test(fa.ols(g[2:], Y[2:, 1]), "x1", 999, blocks[2:]).p])
    with pytest.warns(fa.FitWarning, match="only 2 permutations of whole blocks"):
        fa.permutation_test(fa.ols(g, Y[:, 2]), "x1", blocks=g)


def test_the_signs_of_a_pair_flip_together(rng):
    data, y = {"id": np.repeat(list("abcdefgh"), 2), "t": np.tile([0, 1], 8)}, rng.normal(size=16)
    test = fa.permutation_test(fa.lm("~ id + t", data, y=y, cov="HC3"), "t")
    differences = fa.lm("y ~ 1", {"y": y[1::2] - y[::2]})
    assert (test.n_resamples, test.p) == (256, fa.permutation_test(differences, "1").p)


def test_a_term_that_varies_within_blocks_only_by_rounding_or_through_another(rng):
    subject, time = np.repeat(np.arange(12), 4), np.tile([0, 0.1, 0.7, 31.3], 12)
    base = rng.normal(50, 10, 12)[subject]
    data = {"time": time, "base": base, "age": base + time, "rounded": base + time - time}
    y = base + rng.normal(size=48)
    for term in ("age", "rounded"):
        fit = fa.lm(f"~ time + {term}", data, y=y)
        assert fa.permutation_test(fit, term, 999, subject, rng=1).p == 0.001


def test_gaps_that_leave_no_variation_within_blocks(rng):
    x, Y = np.tile([0, 1], 12), rng.normal(size=(24, 2))
    Y[np.arange(24) % 4 % 3 > 0, 0] = np.nan
    with pytest.warns(fa.FitWarning, match="no shuffle tests it"):
        found = fa.permutation_test(fa.ols(x, Y), "x1", blocks=np.arange(24) // 2)
    assert list(np.isnan(found.p)) == [True, False]


def test_few_small_levels_are_warned_of(rng):
    fit = fa.lm(
        "~ g + x", {"g": list("abcd") * 3, "x": rng.random(12)}, y=rng.random(12), cov="HC3"
    )
    with pytest.warns(fa.FitWarning, match="only 16 sign flips"):
        fa.permutation_test(fit, "x")
