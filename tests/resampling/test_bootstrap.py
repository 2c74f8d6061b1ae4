"""Bootstraps, against loops of refits on the same resamples, and SciPy."""

import itertools
import re
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot
from scipy import linalg, stats
from twins import close

import fastanova as fa
from fastanova.kernels.special.draws import fill_tails
from fastanova.resampling import refitting
from fastanova.runtime.seeds import Stream, root_key

pytestmark = pytest.mark.usefixtures("degenerate")


def uniforms(seed, count, units):
    """The library's own, as (resamples, units), for up to 512 resamples of a few rows."""
    tails = np.empty((-(-count // 8), units, 8))
    fill_tails(Stream(root_key(seed) + b"0", 0).state, tails.size, tails.reshape(-1))
    return tails.transpose(0, 2, 1).reshape(-1, units)[:count] + 0.5


def statistics(fit):
    return np.vstack([fit.coef, fit.sigma2, fit.r2])


def leverages(X, y, weights):
    seen = ~np.isnan(y)
    Q = np.linalg.qr(
        np.column_stack([np.ones(len(y)), X - X[0]]) * np.sqrt(weights * seen)[:, None]
    )[0]
    return (Q * Q).sum(axis=1)


def refits(scheme, X, Y, W, cov, count, strata, cluster):
    fit, rows = fa.ols(X, Y, weights=W), np.arange(len(X))
    one_minus_leverage = 1 - np.column_stack(
        [leverages(X, y, w) for y, w in zip(Y.T, W.T, strict=True)]
    )
    errors = fit.residuals() * np.sqrt(W / one_minus_leverage)
    of_unit = strata[np.unique(cluster, return_index=True)[1]]
    firsts, sizes = np.searchsorted(of_unit, of_unit), np.bincount(of_unit)[of_unit]
    for u in uniforms(5, count, of_unit.size):
        if scheme == "pairs":
            index = np.concatenate([rows[cluster == k] for k in (firsts + u * sizes).astype(int)])
            yield fa.ols(X[index], Y[index], weights=W[index], cov=cov)
            continue
        drawn = errors * np.where(u < 0.5, -1, 1)[cluster, None]
        if scheme == "residual":
            for j, column in enumerate((errors - np.nanmean(errors, axis=0)).T):
                (share, whole), pool = np.modf(u * len(X)), column[~np.isnan(column)]
                first = column[whole.astype(int)]
                drawn[:, j] = np.where(
                    np.isnan(first), pool[(share * pool.size).astype(int)], first
                )
        yield fa.ols(X, fit.fitted() + drawn / np.sqrt(W), weights=W, cov=cov)


def clustered_se(fit):
    """CR0's, for clusters of three rows."""
    sample, out = fit.state.rows.sample, []
    X = np.column_stack([np.ones(len(sample.y)), sample.x[:, 0]])
    for weights, errors in zip(
        fit.state.rows.weights().reshape(len(fit), -1), fit.residuals().T, strict=True
    ):
        roots = np.sqrt(weights)
        scores = np.linalg.pinv(X * roots[:, None]) * roots * np.nan_to_num(errors)
        out.append(np.linalg.norm(scores.reshape(3, -1, 3).sum(axis=2), axis=1))
    return np.transpose(out)


def bca(draws, estimate, deleted, strata):
    cubes = squares = 0.0
    for stratum in np.unique(strata):
        own = deleted[(strata == stratum) & ~np.isnan(deleted)]
        influence = (own.mean() - own) * (own.size - 1) / own.size
        cubes, squares = cubes + np.sum(influence**3), squares + np.sum(influence**2)
    bias = stats.norm.ppf(np.mean(draws < estimate))
    z = bias + stats.norm.ppf([0.1, 0.9])
    return np.quantile(draws, stats.norm.cdf(bias + z / (1 - cubes / 6 / squares**1.5 * z)))


@pytest.mark.parametrize("weighting", ["rows", "cells"])
@pytest.mark.parametrize("cov", ["classical", "HC1", "HC3"])
@pytest.mark.parametrize(
    ("scheme", "grouping"),
    [
        *[("pairs", ()), ("pairs", ("strata",)), ("pairs", ("cluster",))],
        *[("pairs", ("strata", "cluster")), ("residual", ()), ("wild", ()), ("wild", ("cluster",))],
    ],
)
def test_everything_equals_a_loop_of_refits(rng, scheme, grouping, cov, weighting):
    X = rng.normal(size=(45, 2)) + np.array([0, 1e3])
    Y = rng.exponential(size=(45, 9)) + X[:, :1] + 1e3
    Y[:, ::3] = np.where(rng.random((45, 3)) < 0.1, np.nan, Y[:, ::3])
    Y[:3, 0] = np.nan
    W = rng.uniform(0.3, 2, (45, 9 if weighting == "cells" else 1))
    labels = {"strata": np.arange(45) // 24, "cluster": np.arange(45) // 3}
    options = {name: labels[name] for name in grouping} | {"rng": 5, "level": 0.8, "keep": True}
    strata, cluster = (
        options.get("strata", np.zeros(45, int)),
        options.get("cluster", np.arange(45)),
    )
    fit, W = fa.ols(X, Y, weights=W, cov=cov), np.broadcast_to(W, Y.shape)
    fits = list(refits(scheme, X, Y, W, cov, 75, strata, cluster))
    draws, estimate = np.stack([statistics(one) for one in fits], axis=1), statistics(fit)
    if scheme == "wild":
        draws[-2:] = np.nan
    results = {
        interval: fa.bootstrap(fit, scheme, 75, interval, **options)
        for interval in ("percentile", "basic", "bca", "studentized")
    }
    for result in results.values():
        close(result.draws, draws, 1e-8, 1e-9)
        close(result.estimate, estimate, 0)
        close(result.se, draws.std(axis=1, ddof=1), 1e-8)
        close(result.bias, draws.mean(axis=1) - estimate, 1e-7, 1e-9)
        assert not result.failed.any()

    ends = np.quantile(draws, [0.1, 0.9], axis=1)
    expected = {"percentile": ends, "basic": 2 * estimate - ends[::-1]}
    se = clustered_se if "cluster" in grouping else lambda one: one.se
    t = np.array([(one.coef - fit.coef) / se(one) for one in fits])
    expected["studentized"], expected["bca"] = np.full((2, *ends.shape), np.nan)
    expected["studentized"][:, :-2] = fit.coef - se(fit) * np.quantile(t, [0.9, 0.1], axis=0)
    units = np.unique(cluster)
    without = [fa.ols(X, Y, weights=W * (cluster != unit)[:, None]) for unit in units]
    deleted = np.array([np.where(one.n == fit.n, np.nan, statistics(one)) for one in without])
    for a, j in np.ndindex(5 - 2 * (scheme == "wild"), 9):
        of_unit = strata[np.searchsorted(cluster, units)]
        expected["bca"][:, a, j] = bca(draws[a, :, j], estimate[a, j], deleted[:, a, j], of_unit)
    for interval, result in results.items():
        close([result.low, result.high], expected[interval], 1e-7, 1e-8)


@pytest.mark.parametrize("formula", ["g", "0 + g", "0 + x", "g + x", "g + x + I(2 * x)"])
def test_a_resample_that_loses_a_level(formula):
    data = pd.DataFrame({"g": list("aaaabb"), "x": [1, 4, 2, 8, 5, 7]})
    y = np.array([1.1, 1.6, 0.9, 1.4, 3.2, 3.8])
    fit = fa.lm(f"~ {formula}", data, y=y)
    result = fa.bootstrap(fit, "pairs", 500, "percentile", rng=5, keep=True)
    counts = np.array(
        [np.bincount(row, minlength=6) for row in (uniforms(5, 500, 6) * 6).astype(int)]
    )
    expected = fa.lm(f"~ {formula}", data, y=np.tile(y, (500, 1)).T, weights=counts.T)
    close(result.draws[:-2], expected.coef, 1e-9, 1e-12)
    close(result.draws[-2], expected.ss_resid / (6 - expected.n + expected.df_resid), 1e-9, 1e-12)
    if formula != "0 + x":  # there a resample of one row spans a constant
        close(result.draws[-1], expected.r2, 1e-9, 1e-12)
    known = ~np.isnan(result.estimate)
    close(result.failed, np.isnan(result.draws).sum(axis=1) * known)
    close(result.se[known], np.nanstd(result.draws[known], axis=1, ddof=1))


def test_how_often_a_level_is_lost():
    fit = fa.lm("y ~ g", {"g": list("aaaabb"), "y": [1.1, 1.6, 0.9, 1.4, 3.2, 3.8]})
    result = fa.bootstrap(fit, n_resamples=200_000, rng=1)
    close(result.failed[:2] / 200_000, [1 / 729, 65 / 729], atol=0.002)
    assert "Failed resamples" in repr(result)
    assert not fa.bootstrap(fit, strata="g", rng=1).failed.any()


@pytest.mark.parametrize("interval", ["percentile", "basic", "bca"])
def test_against_scipy(rng, interval):
    x = rng.exponential(size=60)
    y = x + rng.exponential(size=60)

    def measures(x, y, axis=-1):
        dx, dy = x - x.mean(axis, keepdims=True), y - y.mean(axis, keepdims=True)
        sxx, sxy, syy = (np.sum(a * b, axis) for a, b in ((dx, dx), (dx, dy), (dy, dy)))
        return np.array([sxy / sxx, (syy - sxy**2 / sxx) / 58, sxy**2 / sxx / syy])

    theirs = stats.bootstrap(
        (x, y), measures, n_resamples=60_000, paired=True, method=interval, rng=1
    )
    ours = fa.bootstrap(fa.ols(x, y), "pairs", 200_000, interval, rng=1)
    close(ours.se[1:], theirs.standard_error, 0.02)
    gaps = np.array([ours.low[1:], ours.high[1:]]) - theirs.confidence_interval
    assert (np.abs(gaps) < 0.12 * theirs.standard_error).all()


@pytest.mark.parametrize(
    ("scheme", "interval", "unequal"),
    [
        *[("pairs", "studentized", True), ("pairs", "percentile", False)],
        *[("residual", "bca", False), ("residual", "basic", False)],
        *[("wild", "percentile", True), ("wild", "studentized", True), ("wild", "bca", True)],
    ],
)
def test_coverage(rng, scheme, interval, unequal):
    z = rng.normal(size=150)
    X = np.column_stack([z, z + rng.normal(size=150)])
    spread = 0.2 + np.abs(X[:, 1:] - X[:, :1]) if unequal else 1.0
    noise = rng.normal(size=(150, 2000, 1)) + 0.7 * rng.normal(size=(150, 2000, 2))
    Y = (X @ [2, 1])[:, None] + spread * noise.reshape(150, -1)
    fit = fa.ols(X, Y, cov="HC3" if unequal else "classical")
    result = fa.bootstrap(fit, scheme, 499, interval, 0.9, rng=1)
    close(((result.low[2] < 1) & (result.high[2] > 1)).mean(), 0.9, atol=0.027)
    if unequal:
        low, high = fa.ols(X, Y).confint(0.9)
        assert ((low[2] < 1) & (high[2] > 1)).mean() < 0.8


@given(st.integers(0, 10**6), st.integers(2, 400), st.floats(0.01, 0.999), st.booleans())
def test_quantiles_of_tied_and_heavy_tailed_draws(seed, resamples, level, tied):
    rng = np.random.default_rng(seed)
    y = rng.integers(0, 2, 9) + np.arange(9) // 8 if tied else rng.standard_cauchy(9) ** 3
    fit = fa.lm("y ~ 1", {"y": y})
    result = fa.bootstrap(fit, "pairs", resamples, "percentile", level, seed, keep=True)
    ends = np.quantile(result.draws[:2], [(1 - level) / 2, (1 + level) / 2], axis=1)
    close([result.low[:2], result.high[:2]], ends, 1e-9, 1e-12 * np.abs(y).max() ** 2)


@pytest.mark.parametrize("scheme", ["pairs", "residual", "wild"])
@pytest.mark.parametrize("interval", ["bca", "studentized"])
def test_degenerate_responses_and_units(rng, scheme, interval):
    x, y = rng.normal(size=(2, 30))
    lone = np.where(np.arange(30) < 2, y, np.nan)
    Y = np.column_stack([np.full(30, 0.7), 0.1 + 0.3 * x, y + np.inf, lone, y, y * 1e-170, y + 1e9])
    result = fa.bootstrap(fa.ols(x, Y), scheme, 199, interval, rng=1)
    close([result.low[1, :4], result.high[1, :4]], [[0, 0.3, np.nan, np.nan]] * 2)
    close(result.low[:2, 5] * 1e170, result.low[:2, 4])
    close(result.high[1:, 6], result.high[1:, 4], 1e-5)


@pytest.mark.parametrize("scheme", ["pairs", "residual", "wild"])
def test_a_seed_fixes_the_result(rng, monkeypatch, scheme):
    fit = fa.ols(rng.normal(size=30), rng.normal(size=(30, 400)))
    expected = fa.bootstrap(fit, scheme, 1500, rng=7, keep=True)
    assert np.unique(expected.draws[1, :, 0]).size == 1500
    for threads, memory in [(1, 1e9), (3, 1e9), (2, 1)]:
        with fa.config(threads=threads, memory=memory):
            close(fa.bootstrap(fit, scheme, 1500, rng=7).low, expected.low, 0)
    close(fa.bootstrap(fit[5], scheme, 1500, rng=7).low, expected.low[:, 5], 1e-9)
    monkeypatch.setattr(refitting, "_MOST_RESPONSES", 7)
    close(fa.bootstrap(fit, scheme, 1500, rng=7).low, expected.low, 0)


def test_groups_are_resampled_within_themselves(rng):
    frame = pd.DataFrame({"key": rng.integers(0, 3, 150), "site": rng.integers(0, 20, 150)})
    frame["x"], frame["y"] = rng.normal(size=(2, 150))
    result = fa.bootstrap(fa.lm("y ~ x", frame, by="key"), cluster=frame.site, rng=1)
    for key, one in frame.groupby("key"):
        close(
            result.se[:, key], fa.bootstrap(fa.lm("y ~ x", one), cluster=one.site, rng=2).se, 0.06
        )
    assert result.to_frame().term.tolist() == result.names * 3


def test_memory_holds_neither_every_resample_nor_every_draw(rng):
    def peak(fit, resamples):
        tracemalloc.start()
        with fa.config(threads=1):
            fa.bootstrap(fit, "residual", resamples, rng=1)
        largest = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return largest

    fit = fa.lm("y ~ 1", {"y": [(7 * i) % 11 for i in range(500)]})
    peak(fit, 500)
    assert peak(fit, 2000) - peak(fit, 500) < 1500 * 40
    assert peak(fa.ols(np.arange(20), rng.normal(size=(20, 5000))), 1000) < 8 * 4 * 5000 * 1000 / 10


def test_the_picture(rng):
    fit = fa.ols(rng.normal(size=30), rng.normal(size=(30, 9)))
    heights = [
        [
            bar.get_height()
            for bar in fa.bootstrap(fit, rng=1, keep=keep).plot("r2", 4).containers[0]
        ]
        for keep in (False, True)
    ]
    close(*heights)
    with pytest.raises(ValueError, match="no resampled values"):
        fa.bootstrap(fit[0], "wild", 99).plot("sigma2")
    pyplot.close("all")


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"scheme": "cases"}, ValueError, "scheme"),
        ({"interval": "normal"}, ValueError, "interval"),
        ({"level": 95}, ValueError, "level"),
        ({"scheme": "wild", "strata": [0, 1] * 4}, ValueError, "pairs"),
        ({"scheme": "residual", "cluster": [0, 1] * 4}, ValueError, "wild"),
        ({"strata": [0, 1] * 4, "cluster": [0, 0, 1, 1] * 2}, ValueError, "within one stratum"),
        ({"cluster": [0] * 8}, ValueError, "one cluster"),
        ({"n_resamples": 1e9, "keep": True}, MemoryError, "keep=False"),
        ({"fit": None}, TypeError, "takes a Fit"),
    ],
)
def test_bad_calls(rng, options, error, cause):
    fit = fa.ols(rng.normal(size=8), rng.normal(size=(8, 5000)))
    with pytest.raises(error, match=cause):
        fa.bootstrap(**{"fit": fit} | options)


@pytest.mark.parametrize("where", ["x", "y", "weights"])
@pytest.mark.parametrize("size", [1e3, 1e7, 1e13])
def test_resamples_that_lack_an_extreme_value(rng, where, size):
    data = {"x": rng.normal(size=30), "y": rng.normal(size=30), "weights": np.ones(30)}
    data[where][0] = size
    x, y, weights = data.values()
    fit = fa.ols(x, y, weights=weights, cov="HC0")
    result = fa.bootstrap(fit, "pairs", 99, "studentized", rng=5, keep=True)
    rows = (uniforms(5, 99, 30) * 30).astype(int)
    expected = fa.ols_stack(x[rows], y[rows], weights=weights[rows], cov="HC0")
    close(result.draws[2:], statistics(expected)[2:], 1e-7, 1e-12)
    close(result.draws[:2], expected.coef, 1e-7, 1e-14 * np.abs(fit.coef).max())
    t = np.nanquantile((expected.coef[1] - fit.coef[1]) / expected.se[1], 0.975)
    close(result.low[1], fit.coef[1] - t * fit.se[1], 1e-6)


def test_a_variance_is_never_negative():
    result = fa.bootstrap(fa.lm("y ~ 1", {"y": [0] * 9 + [1]}), interval="percentile", rng=1)
    assert result.low[1] == 0


def test_a_response_within_one_cluster(rng):
    Y, cluster = rng.normal(size=(30, 2)), np.arange(30) // 6
    Y[6:, 0] = np.nan
    result = fa.bootstrap(fa.ols(rng.normal(size=30), Y), n_resamples=99, cluster=cluster, rng=1)
    assert np.isnan([result.low[:, 0], result.se[:, 0]]).all()
    assert np.isfinite(result.se[:, 1]).all()


def test_a_stack_with_gaps_shares_its_resamples(rng):
    x, y = np.tile(rng.normal(size=(2, 1, 60)), (1, 2, 1))
    x[0, 0] = x[1, 30] = np.nan
    draws = fa.bootstrap(fa.ols_stack(x, y), "wild", 999, rng=1, keep=True).draws[1]
    assert np.corrcoef(draws.T)[0, 1] > 0.9


def welch_satterthwaite(X, clusters, column):
    """The adjusted direction and the effective df, from the whole hat matrix."""
    a, rest = np.linalg.pinv(X)[column], np.eye(len(X)) - X @ np.linalg.pinv(X)
    adjusted = np.zeros((clusters.max() + 1, len(X)))
    for g, own in enumerate(clusters == np.arange(clusters.max() + 1)[:, None]):
        adjusted[g, own] = np.linalg.solve(linalg.sqrtm(rest[np.ix_(own, own)]), a[own])
    B = adjusted @ rest @ adjusted.T
    return a, adjusted, np.trace(B) ** 2 / np.square(B).sum()


@pytest.mark.parametrize("clustered", [False, True])
def test_the_default_interval_is_bca_stretched(rng, clustered):
    X, Y = rng.lognormal(size=(30, 2)), rng.normal(size=(30, 3))
    ids = (
        rng.permutation(np.repeat(np.arange(9), [1, 1, 2, 2, 3, 4, 4, 6, 7])) if clustered else None
    )
    Y[4, 2] = np.nan
    fit = fa.ols(X, Y)
    found, bca = (fa.bootstrap(fit, rng=1, cluster=ids, **x) for x in ({}, {"interval": "bca"}))
    for j, column in itertools.product(range(3), range(3)):
        seen = ~np.isnan(Y[:, j])
        units = np.unique(ids[seen], return_inverse=True)[1] if clustered else np.arange(seen.sum())
        a, adjusted, df = welch_satterthwaite(np.c_[np.ones(30), X][seen], units, column)
        e = fit.residuals()[seen, j]
        ratio = np.linalg.norm(adjusted @ e) / np.linalg.norm(np.bincount(units, a * e))
        reach = [(np.array([x.low, x.high]) - x.estimate)[:, column, j] for x in (found, bca)]
        close(reach[0], reach[1] * ratio * stats.t.ppf(0.975, df) / stats.norm.ppf(0.975), 1e-8)
    close(found.low[3:], bca.low[3:], 0)


@pytest.mark.parametrize("interval", ["stretched", "percentile", "studentized"])
@pytest.mark.parametrize(
    ("formula", "options", "unseen"),
    [
        ("~ x + lone", {}, ["loneTRUE"]),
        ("~ x + lone", {"scheme": "wild"}, ["loneTRUE"]),
        ("~ x + lone", {"strata": "lone"}, ["loneTRUE", "r2"]),
        ("~ x", {"strata": np.arange(24)}, ["(Intercept)", "x", "sigma2", "r2"]),
        ("~ arm", {"cluster": "arm"}, ["(Intercept)", "armTRUE"]),
        ("~ arm", {"cluster": np.arange(24).clip(None, 12), "scheme": "wild"}, ["armTRUE"]),
        ("~ x + site", {"cluster": "site"}, ["(Intercept)", "siteb", "sitec", "sited"]),
    ],
)
def test_what_rests_on_one_unit_has_no_limits(rng, formula, options, unseen, interval):
    place = np.arange(24)
    data = {
        "x": rng.normal(size=24),
        "lone": place == 0,
        "arm": place >= 12,
        "site": list("abcd") * 6,
    }
    Y = rng.normal(size=(24, 2))
    Y[5, 1] = np.nan
    with pytest.warns(fa.FitWarning, match=re.escape(f"limits of {', '.join(unseen)} are NaN")):
        found = fa.bootstrap(fa.lm(formula, data, y=Y), interval=interval, rng=1, **options)
    for name, low, se in zip(found.names[:-2], found.low, found.se, strict=False):
        assert list(np.isnan([*low, *se])) == [name in unseen] * 4


def test_pooled_residuals_stand_in_for_a_lone_row(rng):
    fit = fa.ols(np.arange(40) == 0, rng.normal(size=40))
    with warnings.catch_warnings(action="error"):
        close(fa.bootstrap(fit, "residual", rng=1).se[1], fit.se[1], 0.05)


def test_gaps_may_leave_a_stratum_of_one(rng):
    Y = rng.normal(size=(40, 2))
    Y[1:20, 1] = np.nan
    with pytest.warns(fa.FitWarning, match="for 1 response"):
        found = fa.bootstrap(fa.ols(rng.random(40), Y), strata=np.arange(40) // 20, rng=1)
    assert np.isnan(found.low).tolist() == [[False, True]] * 4
