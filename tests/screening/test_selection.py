"""Candidate models and best subsets, against a fit of each."""

import itertools
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stored import load, read
from twins import close

import fastanova as fa

CANDIDATES = [
    "1",
    "a",
    "log(a)",
    "a + b",
    "g",
    "0 + g",
    "0 + a",
    "a * g",
    "poly(b, 3)",
    "t",
    "a + c",
]


def press(formula, data, y, weights):
    """By leaving each row out in turn."""
    total = 0.0
    for i in np.flatnonzero(~np.isnan(y) & (weights > 0)):
        rest = np.where(np.arange(len(y)) == i, 0.0, weights)
        total += weights[i] * fa.lm(formula, data, y=y, weights=rest).residuals()[i] ** 2
    return total


@pytest.fixture
def data(rng):
    a = rng.uniform(1, 9, 31)
    columns = {"a": a, "b": rng.normal(size=31), "c": 2 * a, "g": np.resize(list("uvw"), 31)}
    return pd.DataFrame(columns | {"t": 1.8e9 + rng.random(31)})


@pytest.mark.usefixtures("degenerate")
@pytest.mark.parametrize("responses", [1, 70])
@pytest.mark.parametrize("weighted", [False, True])
def test_each_candidate_equals_its_fit_on_the_common_rows(rng, data, responses, weighted):
    Y = rng.normal(size=(31, responses)) + data.a.to_numpy()[:, None] + 1e6
    Y[rng.random(Y.shape) < 0.01] = np.nan
    Y[:, -1] += 1e5 * data.b
    weights = rng.uniform(0.5, 2, 31) * (np.arange(31) > 0) if weighted else np.ones(31)
    data.loc[4, "b"] = np.nan
    options = {"weights": weights} if weighted else {}
    frame = fa.compare_models([f"~ {x}" for x in CANDIDATES], data, y=Y, **options).to_frame()
    assert list(frame) == [
        *["response", "terms", "size", "ss_resid", "r2", "adj_r2", "cp", "aic", "bic", "press"]
    ]
    Y[4] = np.nan
    fits = [fa.lm(f"~ {terms}", data, y=Y, **options) for terms in CANDIDATES]
    for k, fit in enumerate(fits):
        rows = frame[k :: len(fits)]
        for name in ("ss_resid", "r2", "adj_r2", "aic", "bic"):
            close(rows[name], getattr(fit, name), 1e-10, atol=1e-14)
        cp = fit.ss_resid / fits[7].sigma2 + fit.n - 2 * fit.df_resid
        close(rows.cp, cp, 1e-9)
        close(rows.press.iloc[0], press(f"~ {CANDIDATES[k]}", data, Y[:, 0], weights), 1e-8)
    assert frame.terms[7] == "a + g + a:g"
    assert frame["size"][: len(fits)].tolist() == [0, 1, 1, 2, 1, 1, 1, 3, 1, 1, 2]


@pytest.mark.parametrize("start", [0, 1.8e9])
def test_long_candidates_that_are_aliased_together(rng, start):
    data = {"start": start + rng.uniform(0, 50, 203), "lasted": rng.random(203)}
    data |= {"end": data["start"] + data["lasted"], "g": np.resize(list("uvw"), 203)}
    formulas = ["~ start + end", "~ lasted", "~ 0 + g", "~ g + end"]
    Y, weights = rng.normal(size=(203, 70)) + 5 * data["lasted"][:, None], rng.uniform(1, 2, 203)
    batch = fa.compare_models(formulas, data, y=Y, weights=weights).to_frame()[-4:]
    lone = fa.compare_models(formulas, data, y=Y[:, -1], weights=weights).to_frame()
    close(batch[["ss_resid", "r2", "press"]], lone[["ss_resid", "r2", "press"]], 1e-12)


@pytest.mark.parametrize("by", ["aic", "bic", "adj_r2", "cp", "press"])
def test_best_and_ranking(rng, data, by):
    found = fa.compare_models(["~ a", "~ b", "~ a + b", "~ g"], data, y=rng.normal(size=(31, 50)))
    frame = found.to_frame().assign(key=lambda f: f[by] * (-1 if by == "adj_r2" else 1))
    ranked = frame.sort_values(["response", "key"], ignore_index=True).drop(columns="key")
    pd.testing.assert_frame_equal(found.to_frame(by=by), ranked)
    pd.testing.assert_frame_equal(found.best(by), ranked[::4].reset_index(drop=True))
    assert "for each of 50 responses" in repr(found)


def test_degenerate_responses_and_unit_leverage(rng, data):
    Y = rng.normal(size=(31, 40))
    Y[:, 0], Y[:, 1], Y[3, 2] = 0.7, 0.1 + 0.3 * data.a, np.inf
    data["lone"] = np.arange(31) == 0
    with pytest.warns(fa.FitWarning, match="1 constant.*1 a perfect fit.*1 not finite"):
        found = fa.compare_models(["~ a + b", "~ a", "~ b", "~ lone"], data, y=Y)
    for by in ("bic", "adj_r2", "press"):
        best = found.best(by).set_index("response")
        assert best.index.tolist() == [1, *range(3, 40)]
        assert best.loc[1, ["terms", "ss_resid", "r2", "press"]].tolist() == ["a", 0, 1, 0]
    assert found.to_frame().query("terms == 'lone'").press.isna().all()


def exhaustive(terms, data, y, force=(), allowed=lambda subset: True, **options):
    """Each size's residual sums in order, as (subsets, responses)."""
    sums = {}
    for size in range(len(terms) + 1):
        subsets = (
            s for s in itertools.combinations(terms, size) if {*force} <= {*s} and allowed(s)
        )
        with warnings.catch_warnings(action="ignore", category=fa.FitWarning):
            fits = [fa.lm(" + ".join(["~ 1", *s]), data, y=y, **options) for s in subsets]
        if fits:
            sums[size] = np.sort([np.atleast_1d(fit.ss_resid) for fit in fits], axis=0)
    return sums


def finds(found, sums, n_best, atol=0.0):
    frame = found.to_frame()
    assert not frame.duplicated(["response", "terms"]).any()
    assert set(frame["size"]) == set(sums)
    for size, expected in sums.items():
        actual = frame[frame["size"] == size].ss_resid.to_numpy().reshape(expected.shape[1], -1)
        close(actual.T, expected[:n_best], 1e-9, atol)


@pytest.mark.parametrize("n_best", [1, 4])
@pytest.mark.parametrize("force", [(), ("x2", "g")])
def test_subsets_equal_an_exhaustive_search(rng, n_best, force):
    X = rng.normal(size=(45, 7)) + rng.normal(size=(45, 1)) + 10.0 ** np.arange(7)
    data = pd.DataFrame(X).add_prefix("x").assign(g=np.resize(list("abcd"), 45))
    data["h"] = rng.choice(list("uvw"), 45)
    Y = rng.normal(size=(45, 40)) + X @ rng.normal(0, 0.3, (7, 40))
    Y[rng.random(Y.shape) < 0.02] = np.nan
    Y[data.g == "a", 5] = np.nan
    weights = rng.uniform(0.5, 2, 45)
    options = {"force": force, "weights": weights}
    found = fa.best_subsets("~ .", data, y=Y, n_best=n_best, min_size=0, **options)
    sums = exhaustive(list(data), data, Y, **options)
    finds(found, sums, n_best)
    small = fa.best_subsets("~ .", data, y=Y, max_size=4, n_best=n_best, **options)
    finds(small, {size: x for size, x in sums.items() if 1 <= size <= 4}, n_best)
    row = found.best("bic").iloc[7]
    fit = fa.lm(f"~ {row.terms}", data, y=Y[:, 7], weights=weights)
    close([row.ss_resid, row.bic], [fit.ss_resid, fit.bic])


@pytest.mark.usefixtures("degenerate")
@given(st.integers(0, 10**6), st.integers(5, 25), st.sampled_from(["aliased", "powers", "times"]))
def test_subsets_of_aliased_and_collinear_designs(seed, rows, kind):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 6))
    if kind == "aliased":
        X[:, 1], X[:, 3], X[:, 5] = 0.7, X[:, 0] - X[:, 2], 3 * X[:, 4]
    elif kind == "powers":
        X = np.linspace(3, 9, rows)[:, None] ** np.arange(1, 7)
    else:
        X[:, 0] = 1.8e9 + 1e4 * X[:, 0]
        X[:, 1] = X[:, 0] + X[:, 2]
    data, y = pd.DataFrame(X).add_prefix("x"), rng.normal(size=rows)
    force = ("x0", "x1") if kind == "times" else ()
    sums = exhaustive(list(data), data, y, force)
    finds(fa.best_subsets("~ .", data, y=y, min_size=0, force=force), sums, 1, atol=1e-9)


def test_an_interaction_of_factors_needs_its_margins(rng):
    data = {"a": rng.choice(list("pq"), 60), "b": rng.choice(list("uvw"), 60)}
    data |= {"x": rng.normal(size=60), "z": rng.normal(size=60)}
    y = rng.normal(size=60) + 2.0 * ((data["a"] == "q") & (data["b"] == "w"))
    terms = ["a", "b", "x", "z", "a:b", "x:z"]
    sums = exhaustive(terms, data, y, allowed=lambda s: "a:b" not in s or {"a", "b"} <= {*s})
    finds(fa.best_subsets("~ a * b + x * z", data, y=y, min_size=0, n_best=3), sums, 3)


def test_many_predictors_with_a_small_size(rng):
    data = pd.DataFrame(rng.normal(size=(30, 120))).add_prefix("x")
    y = data.x7 - data.x90 + data.x101 + 0.1 * rng.normal(size=30)
    assert fa.best_subsets("~ .", data, y=y, max_size=3).best().terms[0] == "x7 + x90 + x101"
    with pytest.raises(ValueError, match=r"too many to search.*max_size"):
        fa.best_subsets("~ .", data, y=y)


def test_regsubsets(reference):
    [case] = load(reference / "r" / "extras.json")["regsubsets"]
    found = fa.best_subsets(case["formula"], read(reference / "r" / case["data"]))
    frame = found.to_frame()
    assert frame["size"].tolist() == case["size"]
    assert [terms.split(" + ") for terms in frame.terms] == case["variables"]
    close(frame.ss_resid, case["rss"])
    close(frame.cp.iloc[-1], 11)
    assert "10 models of mpg, on 32 rows" in repr(found)


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda d: fa.compare_models("a ~ b", d), TypeError, "list of formulas"),
        (lambda d: fa.compare_models([], d), ValueError, "at least one"),
        (lambda d: fa.compare_models(["a ~ b", "log(a) ~ b"], d), ValueError, "different resp"),
        (lambda d: fa.compare_models(["a ~ b"], d).best("r2"), ValueError, "by must"),
        (lambda d: fa.best_subsets("a ~ b", d, force="b"), ValueError, "nothing to choose"),
        (lambda d: fa.best_subsets("a ~ b + g", d, force="q"), KeyError, "no term"),
        (lambda d: fa.best_subsets("a ~ b:t + b:g", d), ValueError, "its margin b"),
        (lambda d: fa.best_subsets("a ~ 0 + b + g", d), ValueError, "intercept"),
        (lambda d: fa.best_subsets("a ~ b + g", d, n_best=1e12), MemoryError, "fewer models"),
    ],
)
def test_bad_calls(data, call, error, cause):
    with pytest.raises(error, match=cause):
        call(data)


@pytest.mark.parametrize("signal", [1, 1e4, 1e6, 1e9])
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("aliased", [False, True])
def test_a_strong_signal(seed, signal, aliased):
    rng = np.random.default_rng(seed)
    data = {name: rng.normal(size=40) for name in "abcd"}
    data |= {"e": data["a"] + data["b"], "f": data["c"]}
    data = data if aliased else {name: data[name] for name in "acde"}
    y = signal * data["e"] + rng.normal(size=40)
    found = fa.best_subsets("~ .", data, y=y, n_best=2, min_size=0)
    finds(found, exhaustive(list(data), data, y), 2, atol=signal * 1e-13)


def test_a_factor_of_one_level_never_enters(rng):
    data = {"g": ["u"] * 30, "a": rng.normal(size=30), "b": rng.normal(size=30)}
    found = fa.best_subsets("~ .", data, y=3 * data["a"] + rng.normal(size=30))
    assert found.to_frame().terms.tolist() == ["a", "a + b"]


@pytest.mark.parametrize("scale", [1e-170, 1e170])
@pytest.mark.parametrize("by", ["aic", "adj_r2", "cp", "press"])
def test_units_do_not_change_the_best(rng, data, scale, by):
    y = (3 * data.a + rng.normal(size=31)) * scale
    assert fa.compare_models(["~ b", "~ a"], data, y=y).best(by).terms.tolist() == ["a"]
