"""Scans, against a lone fit of every pair."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from twins import close

import fastanova as fa
from fastanova.screening import scan as scanning
from fastanova.screening import sweep


def brute_force(X, Y, covariates=None, term="x"):
    """Every defined pair, from a fit of all the responses on one predictor at a time."""
    covariates = pd.DataFrame(covariates, index=range(len(X))).add_prefix("c")
    frames = []
    for i, x in enumerate(np.asarray(X, dtype=float).T):
        with warnings.catch_warnings(action="ignore", category=fa.FitWarning):
            formula = " + ".join(["~ 1", *covariates, term])
            if np.isnan(x).all():
                continue
            fit = fa.lm(formula, covariates.assign(x=x), y=Y)
        test = fit.anova()[term.replace("*", ":")]
        found = {"statistic": test.F, "p_value": test.p, "df": test.df, "n": fit.n}
        found |= {"estimate": fit.coef[-1], "std_error": fit.se[-1]}
        frames.append(pd.DataFrame({"predictor": i, "response": fit.responses} | found))
    return pd.concat(frames).dropna(subset="statistic")


def same_pairs(found, expected, rtol=1e-9):
    found = found.to_frame().set_index(["predictor", "response"]).sort_index()
    expected = expected.set_index(["predictor", "response"]).sort_index()
    assert found.index.tolist() == expected.index.tolist()
    assert (found.n == expected.n).all()
    close(found.statistic, expected.statistic, rtol, atol=1e-12)
    close(found.p_value, expected.p_value, 100 * rtol, atol=1e-300)
    if "df" in found:
        assert (found.df == expected.df).all()
    else:
        known = expected.estimate.notna()
        found, expected = found[known], expected[known]
        close(found.std_error, expected.std_error, rtol)
        gap = (found.estimate - expected.estimate).abs()
        assert (gap <= rtol * (expected.estimate.abs() + expected.std_error)).all()


def best(expected, top):
    ranked = expected.sort_values(["p_value", "statistic"], ascending=[True, False], kind="stable")
    return ranked.groupby("response").head(top)


def agrees_in_every_mode(X, Y, covariates=None, term="x", rtol=1e-9, **options):
    expected = brute_force(X, Y, covariates, term)
    everything = fa.scan(X, Y, covariates, **options)
    same_pairs(everything, expected, rtol)
    for threshold in (0.2, 1e-3):
        found = fa.scan(X, Y, covariates, p_threshold=threshold, **options)
        same_pairs(found, expected[expected.p_value <= threshold], rtol)
        assert found.n_tests == everything.n_tests == len(expected)
    found = fa.scan(X, Y, covariates, top=3, **options).to_frame()
    close(np.sort(found.p_value), np.sort(best(expected, 3).p_value), 100 * rtol, atol=1e-300)
    return everything


def with_gaps(rng, values, share):
    return np.where(rng.random(values.shape) < share, np.nan, values)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(sweep, "_BLOCK_CELLS", 1)
    monkeypatch.setattr(sweep, "IN_PLACE_CELLS", 1)
    monkeypatch.setattr(scanning, "_RESPONSE_CELLS", 1000)


@pytest.mark.parametrize("responses", [1, 3, 41])
@pytest.mark.parametrize(
    ("x_gaps", "y_gaps"), [(0, 0), (0.03, 0), (0, 0.03), (0.05, 0.05), (0.4, 0.4)]
)
def test_every_pair_equals_its_own_fit(rng, responses, x_gaps, y_gaps):
    X, Z = rng.normal(size=(83, 150)), rng.normal(size=(83, 3))
    Y = rng.normal(size=(83, responses)) + 0.5 * X[:, :responses] + Z[:, :1]
    agrees_in_every_mode(with_gaps(rng, X, x_gaps), with_gaps(rng, Y, y_gaps), Z)


@pytest.mark.parametrize("rows", [30, 500, 1301])
@pytest.mark.parametrize("gaps", [0, 0.02])
def test_pairs_planted_either_side_of_the_threshold(rng, rows, gaps):
    count, threshold = 120, 1e-5
    X = with_gaps(rng, rng.standard_t(3, size=(rows, count)), gaps)
    Y, Z = with_gaps(rng, rng.normal(size=(rows, count)), gaps), rng.normal(size=(rows, 2))
    sides = np.resize([1, -1], count)
    for j in range(count):
        fit = fa.ols(np.column_stack([Z, X[:, j]]), Y[:, j])
        t = stats.t.isf(threshold / 2, fit.df_resid) * (1 + sides[j] * 1e-9)
        Y[:, j] += (t * fit.se[-1] - fit.coef[-1]) * np.nan_to_num(X[:, j])
    found = fa.scan(X, Y, Z, p_threshold=threshold).to_frame().query("predictor == response")
    assert sorted(found.predictor) == np.flatnonzero(sides > 0).tolist()


@pytest.mark.parametrize("responses", [2, 20])
@pytest.mark.parametrize("gaps", [0, 0.05])
def test_near_collinear_predictors_offsets_and_scales(rng, responses, gaps):
    Z = rng.normal(size=(60, 2)) + np.array([0, 1.8e9])
    X, Y = rng.normal(size=(60, 70)), rng.normal(size=(60, responses))
    X[:, :11] = Z[:, :1] + X[:, :11] * 10.0 ** -np.arange(1, 12)
    X[:, 11:21] += 10.0 ** np.arange(2, 12)
    X[:, 21:25] *= [1e-150, 1e150, 1e-20, 1e20]
    X[3, 25], X[:, 26] = 1e9, Y[:, 0] + 1e-9 * X[:, 26]
    Y[:, 1] = 1e8 + 1e6 * Z[:, 0] + Y[:, 1]
    X, Y = with_gaps(rng, X, gaps), with_gaps(rng, Y, gaps)
    Y[3, 0] = np.nan
    agrees_in_every_mode(X, Y, Z)


@pytest.mark.parametrize("responses", [2, 20])
def test_what_adds_nothing_is_left_out_and_counted(rng, responses):
    start = 1.8e9 + 1e3 * rng.random(40)
    duration = rng.random(40) * 100
    Z = np.column_stack([start, start + duration, rng.normal(size=40)])
    X, Y = rng.normal(size=(40, 50)), rng.normal(size=(40, responses))
    X[:, 3], X[:, 8], X[:, 20], X[:, 30] = 0.7, duration, 0.1 - 3 * Z[:, 2], np.nan
    X[:, 40], Y[5, 1] = np.arange(40) == 5, np.nan
    X[:, 41] = 0.3 * Y[:, 0] + Z[:, 2]
    found = agrees_in_every_mode(X, Y, Z)
    assert found.left_out.tolist() == [3, 8, 20, 30]
    assert found.n_untested == 4 * responses + 1
    assert found.to_frame().iloc[0][["predictor", "statistic"]].tolist() == [41, np.inf]
    assert "4 predictors add nothing" in repr(found)


def test_degenerate_responses_are_marked(rng):
    X, Y, z = rng.normal(size=(30, 40)), rng.normal(size=(30, 9)), rng.normal(size=30)
    Y[:, 0], Y[:, 1], Y[4, 2], Y[:, 3] = 0.7, 2 * z, np.inf, np.nan
    with pytest.warns(fa.FitWarning, match="constant.*perfect fit.*not finite"):
        found = fa.scan(X, Y, z)
    assert found.n_tests == len(found) == 5 * 40
    assert (found.status != 0).tolist() == [True] * 4 + [False] * 5


@pytest.mark.parametrize("term", ["x", "factor(x)", "c0*x", "c1*x", "c0*factor(x)"])
@pytest.mark.parametrize("gaps", [0, 0.06])
def test_genotypes_as_classes_and_interactions(rng, term, gaps):
    calls = rng.binomial(2, rng.uniform(0, 0.5, 90), (70, 90))
    X = with_gaps(rng, calls, gaps)
    Y = with_gaps(rng, rng.normal(size=(70, 14)) + 0.7 * calls[:, :14], gaps)
    Z = pd.DataFrame({0: rng.normal(2000, 1, 70), 1: rng.choice(list("abc"), 70)})
    Z[2] = ["lone"] + ["rest"] * 69
    Z.iloc[9, 0] = np.nan
    options = {"factor": "factor" in term, "interaction": int(term[1]) if "*" in term else None}
    as_floats = agrees_in_every_mode(X, Y, Z, term, 1e-8, **options)
    coded = fa.scan(np.nan_to_num(X, nan=-9).astype(np.int8), Y, Z, missing=-9, **options)
    assert coded.n_tests == as_floats.n_tests
    same_pairs(coded, as_floats.to_frame())


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("options", [{}, {"top": 2}, {"p_threshold": 0.05}])
def test_windows_and_blocks(rng, options):
    X, Y = with_gaps(rng, rng.normal(size=(40, 330)), 0.01), rng.normal(size=(40, 60))
    X[:, 100] = 1.0
    starts = rng.integers(0, 300, 60)
    stops = np.minimum(starts + rng.integers(0, 150, 60), 330)
    expected = brute_force(X, Y)
    expected = expected[
        (expected.predictor >= starts[expected.response])
        & (expected.predictor < stops[expected.response])
    ]
    found = fa.scan(X, Y, windows=(starts, stops), **options)
    assert found.n_tests == len(expected)
    expected = expected[expected.p_value <= options.get("p_threshold", 1)]
    same_pairs(found, best(expected, options.get("top", 330)))


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("options", [{}, {"top": 4}, {"p_threshold": 0.01}])
def test_threads_change_nothing(rng, options):
    X = np.tile(rng.integers(-1, 3, (50, 300), dtype=np.int8), 2)  # every pair has a tie
    Y = with_gaps(rng, rng.normal(size=(50, 45)), 0.02)
    frames = []
    for threads in (1, 2, 3):
        with fa.config(threads=threads):
            frames.append(fa.scan(X, Y, missing=-1, **options).to_frame())
    for frame in frames[1:]:
        pd.testing.assert_frame_equal(frame, frames[0], check_exact=True)


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.integers(4, 40), st.integers(0, 9), st.sampled_from([0, 0.1, 0.3]))
def test_no_pair_is_lost_in_small_and_sparse_data(seed, rows, columns, gaps):
    rng = np.random.default_rng(seed)
    X = rng.poisson(rng.uniform(0.1, 2), (rows, 12)) + 0.0
    Y, Z = rng.standard_t(2, (rows, 8)), rng.binomial(1, 0.2, (rows, min(columns, rows // 3)))
    X[2:], Y[2:] = with_gaps(rng, X[2:], gaps), with_gaps(rng, Y[2:], gaps)
    with warnings.catch_warnings(action="ignore", category=fa.FitWarning):
        agrees_in_every_mode(X, Y, Z, rtol=1e-8)


def test_adjustment_is_over_all_the_tests(rng):
    X = rng.normal(size=(50, 300))
    Y = rng.normal(size=(50, 20)) + X[:, :20] * np.linspace(0, 1.5, 20)
    full = fa.scan(X, Y).to_frame().set_index(["predictor", "response"])
    close(full.p_adjusted, stats.false_discovery_control(full.p_value))
    assert full.p_value.is_monotonic_increasing
    for options in ({"p_threshold": 1e-3}, {"top": 1}):
        part = fa.scan(X, Y, **options).to_frame().set_index(["predictor", "response"])
        exact = full.p_adjusted[part.index]
        assert (part.p_adjusted >= exact * (1 - 1e-10)).all()
        close(part.p_adjusted.iloc[0], exact.iloc[0])


def test_names_frames_and_memory_maps(rng, tmp_path):
    X, Y = rng.integers(0, 3, (30, 80), dtype=np.int8), rng.normal(size=(30, 8))
    Z = {"age": rng.normal(size=30), "site": list("abc") * 10}
    expected = fa.scan(X, Y, pd.DataFrame(Z)).to_frame()
    np.save(tmp_path / "X.npy", np.asfortranarray(X))
    for covariates in (Z, pl.DataFrame(Z)):
        mapped = fa.scan(np.load(tmp_path / "X.npy", mmap_mode="r"), Y, covariates).to_frame()
        pd.testing.assert_frame_equal(mapped, expected)
    named = fa.scan(pd.DataFrame(X).add_prefix("rs"), pl.DataFrame(Y), Z).to_frame()
    assert named.predictor.tolist() == [f"rs{k}" for k in expected.predictor]
    assert named.response.tolist() == [f"column_{k}" for k in expected.response]
    assert list(named) == [
        *["predictor", "response", "n", "estimate", "std_error"],
        *["statistic", "p_value", "neg_log10_p", "p_adjusted"],
    ]
    lone = fa.scan(X[:, 0], Y[:, 0], pd.Series(Z["site"])).to_frame()
    close(lone.statistic[0], fa.lm("~ site + x", Z | {"x": X[:, 0]}, y=Y[:, 0]).test("x").F)


def test_x_is_never_converted_whole(rng):
    X, Y = rng.integers(-1, 3, (400, 100_000), dtype=np.int8), rng.normal(size=(400, 8))
    fa.scan(X[:, :100], Y, missing=-1, top=1)
    tracemalloc.start()
    with fa.config(threads=2):
        fa.scan(X, Y, missing=-1, p_threshold=1e-6)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * X.size / 3


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"p_threshold": 0}, ValueError, "p_threshold"),
        ({"top": 0}, ValueError, "top"),
        ({"windows": ([0], [5])}, ValueError, "each of the 3 responses"),
        ({"windows": (4, 99)}, ValueError, "start <= stop"),
        ({"windows": 5}, TypeError, "pair"),
        ({"interaction": "age"}, ValueError, "one of the covariates"),
        ({"factor": True}, ValueError, "distinct values"),
        ({"X": np.zeros((100, 2), np.uint8), "missing": -1}, ValueError, "cannot hold"),
        ({"X": pd.DataFrame({"rs1": [np.inf] + [1.0] * 99})}, ValueError, "'rs1' is infinite"),
        ({"Y": np.zeros((3, 100))}, ValueError, "Y.T"),
        ({"covariates": np.zeros((99, 1))}, ValueError, "covariates have 99"),
        ({"covariates": np.full(100, np.inf)}, ValueError, "covariate 'x1' is infinite"),
        (
            {"X": pd.DataFrame(np.eye(100)), "Y": pd.Series(0.0, index=range(100, 0, -1))},
            ValueError,
            "indexes",
        ),
        (
            {"X": np.broadcast_to(0.0, (9, 10**7)), "Y": np.broadcast_to(0.0, (9, 10**5))},
            MemoryError,
            "p_threshold",
        ),
    ],
)
def test_bad_calls(rng, options, error, cause):
    with pytest.raises(error, match=cause):
        fa.scan(**{"X": rng.normal(size=(100, 9)), "Y": rng.normal(size=(100, 3))} | options)


def test_a_missing_code_in_a_frame_of_mixed_widths(rng):
    X = rng.normal(size=(30, 20)).astype(np.float32)
    X[0] = -99.9
    found = fa.scan(pd.DataFrame(X).astype({0: float}), rng.normal(size=30), missing=-99.9)
    assert set(found.to_frame().n) == {29}


def test_what_lies_in_no_window_is_never_read(rng):
    X, Y = rng.normal(size=(30, 10)), rng.normal(size=(30, 3))
    X[:, 4], X[:, 5] = 1.0, np.inf
    found = fa.scan(X, Y, list("uvw") * 10, windows=([0, 0, 8], [2, 2, 10]), interaction=False)
    assert (found.n_tests, found.left_out.size) == (6, 0)
    assert len(fa.scan(np.full(30, np.nan), Y)) == 0


@pytest.mark.parametrize("twist", ["none", "late gaps", "early gaps", "twin responses", "scales"])
@pytest.mark.parametrize("responses", [2, 12])
def test_a_few_long_responses_share_one_fit(rng, responses, twist):
    X, Z = rng.normal(size=(400, 90)), rng.normal(size=(400, 2))
    Y = rng.normal(size=(400, responses)) + 3 * rng.normal(size=(400, 1)) + Z[:, :1]
    X[:, 20], X[:, 21], X[:, 22] = Y[:, 1] + 1e-3 * X[:, 20], Z[:, 0], Y[:, 0] - Y[:, 1]
    X[5, {"late gaps": slice(40, 60), "early gaps": slice(60)}.get(twist, slice(0))] = np.nan
    if twist == "twin responses":
        Y[:, -1] = 2 * Y[:, 0]
        X[:, 22] += rng.normal(size=400)
    if twist == "scales":
        X, Y = X * 1e50, Y * np.resize([1e-120, 1e120], responses)
    agrees_in_every_mode(X, Y, Z)
