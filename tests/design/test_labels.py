"""Labels decide, never positions; and one value is one level."""

import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from twins import close

import fastanova as fa

ROWS = [f"s{k}" for k in range(12)]
NAMES = {
    "text": ["u", "v", "w"],
    "numbers": [2, 0, 1],
    "dates": list(pd.date_range("2020-01-01", periods=3)),
    "tuples": pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)]),
}
ZURICH = ["Zürich", unicodedata.normalize("NFD", "Zürich")]


@pytest.fixture
def frames(rng):
    return [pd.DataFrame(rng.uniform(1, 2, (12, 3)), ROWS, NAMES["text"]) for _ in range(3)]


def labelled(frame):
    return xr.DataArray(frame.rename_axis(index="sample", columns="gene"))


@pytest.mark.parametrize("names", NAMES.values(), ids=NAMES)
@pytest.mark.parametrize("convert", [lambda x: x, xr.DataArray], ids=["pandas", "xarray"])
def test_columns_are_matched_by_label(frames, names, convert):
    X, Y, W = (frame.set_axis(names, axis=1) for frame in frames)
    expected = fa.ols(X.to_numpy(), Y.to_numpy(), weights=W.to_numpy())
    fit = fa.ols(convert(X), convert(Y), weights=convert(W.iloc[:, [2, 0, 1]]))
    close(fit.coef, expected.coef, 0)
    assert list(fit.responses) == list(names)
    close(fit.predict(convert(X.iloc[:, ::-1])), expected.fitted())
    close(fit.predict(convert(X.iloc[0, ::-1])), expected.fitted()[:1])
    mask = pd.Series([True, False, False], Y.columns)[::-1]
    assert list(fit[convert(mask)].responses) == list(names[:1])
    stops = pd.Series([1, 2, 3], Y.columns)
    found = fa.scan(X.to_numpy(), convert(Y), windows=(0, convert(stops[::-1]))).to_frame()
    close(found.p_value, fa.scan(X, Y, windows=(0, [1, 2, 3])).to_frame().p_value, 0)
    with pytest.raises(ValueError, match="by label, but it lacks"):
        fa.ols(X, convert(Y), weights=convert(W.set_axis(list("xyz"), axis=1)))


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table, lambda x: dict(x.items())])
def test_weights_of_any_library_are_matched(frames, convert):
    X, Y, W = (frame.reset_index(drop=True) for frame in frames)
    expected = fa.ols(X.u, Y, weights=W.to_numpy()).coef
    close(fa.ols(X.u, convert(Y), weights=convert(W[["w", "u", "v"]])).coef, expected, 0)
    close(
        fa.lm("cbind(u, v, w) ~ x", Y.assign(x=X.u), weights=convert(W.iloc[:, ::-1])).coef,
        expected,
    )
    fit = fa.ols(X, Y)
    close(fit.test(convert(pd.DataFrame({"w": [1.0], "u": [-1.0]}))).p, fit.test("w - u = 0").p, 0)


CALLS = {
    "lm": lambda a, b: fa.lm("~ u", {"u": a[:, 0]}, y=b),
    "lm's columns": lambda a, b: fa.lm("y ~ u", {"u": a[:, 0], "y": b[:, 0]}),
    "ols": lambda a, b: fa.ols(a, b),
    "weights": lambda a, b: fa.ols(np.arange(12), a, weights=b),
    "row weights": lambda a, b: fa.ols(np.arange(12), a, weights=b[:, 0]),
    "replicates": lambda a, b: fa.ols_stack(a, b),
    "a stack's rows": lambda a, b: fa.ols_stack(a.T, b.T),
    "a stack's weights": lambda a, b: fa.ols_stack(a.T, np.eye(3, 12), weights=b[:, 0]),
    "oneway": lambda a, b: fa.oneway(a, b[:, 0] > 1.5),
    "scan": lambda a, b: fa.scan(a, b),
    "covariates": lambda a, b: fa.scan(a, np.arange(12), b),
    "f_regression": lambda a, b: fa.f_regression(a, b[:, 0]),
    "f_classif": lambda a, b: fa.f_classif(a, b[:, 0] > 1.5),
    "compare_models": lambda a, b: fa.compare_models(["~ u", "~ 1"], {"u": a[:, 0]}, y=b),
    "strata": lambda a, b: fa.bootstrap(fa.ols(np.arange(12), a), strata=b[:, 0] > 1.5),
    "blocks": lambda a, b: fa.permutation_test(fa.ols(range(12), a), "x1", 9, b[:, 0] > 1.5),
    "predict": lambda a, b: fa.ols(a, range(12)).predict(a, "prediction", weights=b[:, 0]),
    "mean": lambda a, b: fa.Scenario("~ u", {"u": a[:, 0]}, mean=b[:, 0]),
    "sigma2": lambda a, b: fa.Scenario("~ u", {"u": a[:, 0]}, mean=0, sigma2=b[:, 0]),
    "a method's weights": lambda a, b: fa.simulate(
        fa.Scenario("~ u", {"u": a[:, 0]}, mean=0), reps=9, methods={"m": {"weights": b[:, 0]}}
    ),
    "from_summary": lambda a, b: fa.from_summary(
        n=9, x_mean=a[:, 0], y_mean=b[:, 0], sxx=1, syy=1, sxy=0
    ),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.usefixtures("degenerate")
def test_rows_in_another_order_are_refused(frames, call):
    first, second = map(labelled, frames[:2])
    call(first, second)
    with pytest.raises(ValueError, match=r"'s11' stands beside 's0'|'s0' stands beside 's11'"):
        call(first, second[::-1])


def test_pandas_meets_xarray(frames):
    X, Y, _ = frames
    expected = fa.ols(X, Y).coef
    close(fa.lm("~ u + v + w", X, y=labelled(Y)).coef, expected)
    close(fa.lm("~ u + v + w", X.to_xarray(), y=labelled(Y).chunk(gene=2)).coef, expected)
    with pytest.raises(ValueError, match="coordinates"):
        fa.lm("~ u", X, y=labelled(Y[::-1]))
    square = xr.DataArray(np.eye(5) + 1, dims=["sample", "gene"])
    with pytest.raises(ValueError, match="dimensions"):
        fa.ols(range(5), square, weights=square.T)


def test_a_mask_from_a_sorted_frame_of_results(frames):
    fit = fa.ols(frames[0].u, frames[1])
    frame = fit.glance().sort_values("response", ascending=False)
    assert list(fit[frame.response == "u"].responses) == ["u"]


def test_coefficients_by_name(frames):
    named = xr.DataArray([2.0, 1.0], {"term": ["u", "(Intercept)"]})
    close(fa.Scenario("~ u", frames[0], beta=named).beta, [1, 2], 0)
    fit = fa.ols(frames[0].u, frames[1].v)
    close(fit.test(named).estimate, fit.coef @ [1, 2])
    L = pd.DataFrame(np.eye(2), ["a", "b"], fit.coef_names)
    with pytest.raises(ValueError, match="stands beside"):
        fit.test(L, rhs=pd.Series({"b": 1.0, "a": 0.0}))


def every_use(labels, y):
    data, plain = {"g": labels, "x": np.arange(12.0) % 5, "y": y}, fa.ols(np.arange(12) % 5, y)
    return [
        lambda: fa.lm("y ~ factor(g)" if isinstance(labels[0], float) else "y ~ g", data).overall.F,
        lambda: fa.lm("y ~ x", data, by="g").coef,
        lambda: fa.oneway(y, labels).F,
        lambda: fa.bootstrap(plain, strata=labels, rng=1, n_resamples=99).se,
        lambda: fa.bootstrap(plain, cluster=labels, rng=1, n_resamples=99).se,
        lambda: fa.permutation_test(plain, "x1", 99, labels, rng=1).p,
    ]


@pytest.mark.parametrize(
    ("forms", "others", "convert"),
    [
        (ZURICH, ["Zug", "Zwolle"], list),
        (ZURICH, ["Zug", "Zwolle"], pl.Series),
        (ZURICH, ["Aarau", "Bern"], pd.Categorical),
        ([0.3, 0.1 + 0.2], [0.1, 0.7], np.array),
    ],
)
def test_one_value_is_one_level(rng, forms, others, convert):
    y = rng.normal(size=12)
    mixed, clean = (convert([*own, *others * 4]) for own in (forms * 2, forms[:1] * 4))
    for found, expected in zip(every_use(mixed, y), every_use(clean, y), strict=True):
        close(found(), expected(), 0)


def test_either_form_names_a_level(rng):
    data = {"g": [*ZURICH, "Bern"] * 3, "y": rng.normal(size=9)}
    for form in ZURICH:
        fit = fa.lm("y ~ g", data, reference={"g": form})
        close(fit.predict({"g": [form]}), fit.coef[:1])
        close(fa.lm(f'y ~ I(g == "{form}")', data).r2, fit.r2)


def test_near_twins_are_refused_everywhere(rng):
    for call in every_use([ZURICH[1], "ZÜRICH", "Bern"] * 4, rng.normal(size=12)):
        with pytest.raises(ValueError, match="only in case or spaces"):
            call()


@pytest.mark.parametrize("levels", [["lo", "mid", "hi"], [3, 1, 2]])
def test_arrow_backed_categories(rng, levels):
    codes = pa.array([0, 1, 2, None] * 3, pa.int8())
    column = pd.arrays.ArrowExtensionArray(pa.DictionaryArray.from_arrays(codes, levels))
    fit = fa.lm("y ~ g", pd.DataFrame({"g": column, "y": rng.normal(size=12)}))
    assert (fit.coef_names[1:], fit.n) == ([f"g{level}" for level in levels[1:]], 9)


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        (-9, "i1"),
        (-127, "i1"),
        (-1, "i2"),
        (9, "u1"),
        (255, "u1"),
        (-9999, "f2"),
        (2**64 - 1, "u8"),
    ],
)
@pytest.mark.parametrize(
    "convert", [np.asarray, pd.DataFrame, lambda x: pd.DataFrame(x).astype({0: float})]
)
@pytest.mark.parametrize("responses", [1, 40])
def test_genotypes_with_a_code(rng, code, kind, convert, responses):
    X, Y = rng.integers(0, 3, (30, 5000)).astype(kind), rng.normal(size=(30, responses))
    gaps = X.astype(float)
    X[:3, 4321], gaps[:3, 4321] = code, np.nan
    for other in (None, 0):
        with pytest.raises(ValueError, match=r"predictor 4321 .*missing=.*missing=np\.nan"):
            fa.scan(convert(X), Y, top=1, missing=other)
    window = {"windows": (4321, 4322)}
    found = fa.scan(convert(X), Y, missing=code, **window).to_frame()
    close(found.p_value, fa.scan(gaps, Y, **window).to_frame().p_value)
    assert set(fa.scan(convert(X), Y, missing=np.nan, **window).to_frame().n) == {30}


@pytest.mark.parametrize(
    "values", [[-1, 0, 1], [0, 1, 2, 3], [0, 100], [0, 1, 2, 5, 9], [-9, 0.5, 7]]
)
def test_other_predictors_are_no_genotypes(rng, values):
    assert len(fa.scan(rng.choice(values, (60, 20)), rng.normal(size=60))) == 20
