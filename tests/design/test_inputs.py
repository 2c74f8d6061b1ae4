"""Formulas, containers, and calls that must be refused."""

from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from twins import BATCH, close

import fastanova as fa

DATA = {
    "y": [1.3, 2.9, 2.2, 5.1, 4.4, 7.0, 6.1, 9.4, 8.0, 9.9, 3.3, 6.5],
    "x": [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12],
    "z": [0.5, 0.1, 0.9, 0.3, 0.8, 0.2, 0.4, 0.7, 0.6, 1.0, 1.4, 1.1],
    "a": list("pqpqpqpqpqpq"),
    "b": list("uuvvuuvvuuvv"),
}


@pytest.mark.parametrize(
    ("right", "names"),
    [
        ("1", "(Intercept)"),
        ("a:b + x + a", "(Intercept) x aq ap:bv aq:bv"),
        ("b + a + a:b", "(Intercept) bv aq bv:aq"),
        ("(a + b + x)^2 - a:b", "(Intercept) aq bv x aq:x bv:x"),
        ("a / x - 1", "ap aq ap:x aq:x"),
        ("x %in% a", "(Intercept) x:ap x:aq"),
        ("0 + x + a + b", "x ap aq bv"),
        ("-1 + x + 1", "(Intercept) x"),
        (". - z", "(Intercept) x aq bv"),
        ("I(x**2)+log( z,base=2 )", "(Intercept) I(x^2) log(z,_base_=_2)"),
        ("poly(x, 2) + I(a == 'q')", '(Intercept) poly(x,_2)1 poly(x,_2)2 I(a_==_"q")TRUE'),
    ],
)
def test_formulas_give_rs_columns(right, names):
    assert fa.lm(f"y ~ {right}", DATA).coef_names == [
        name.replace("_", " ") for name in names.split()
    ]


@pytest.mark.parametrize(
    ("expression", "values"),
    [
        ("I(x^2)", lambda x, z: x**2),
        ("I(-x^2 + 2^-z)", lambda x, z: -(x**2) + 2**-z),
        ("I(x - z - 1 / x * z)", lambda x, z: x - z - z / x),
        ("I(z^2^z)", lambda x, z: z ** (2**z)),
        ("log(x, 10)", lambda x, z: np.log10(x)),
        ("sin(2 * pi * z)", lambda x, z: np.sin(2 * np.pi * z)),
        ("I(exp(z) * (x > 3))", lambda x, z: np.exp(z) * (x > 3)),
        ("scale(x)", lambda x, z: (x - x.mean()) / x.std(ddof=1)),
        ("poly(x, 3, raw = TRUE)", lambda x, z: np.column_stack([x, x**2, x**3])),
    ],
)
def test_expressions(expression, values):
    x, z = np.array(DATA["x"], dtype=float), np.array(DATA["z"])
    close(fa.lm(f"y ~ {expression}", DATA).coef, fa.ols(values(x, z), DATA["y"]).coef)


def test_a_long_formula(rng):
    data = {f"v.{k}": rng.normal(size=1300) for k in range(1200)}
    assert fa.lm("v.0 ~ " + " + ".join(list(data)[1:]), data).df_model == 1199


def test_names_on_the_left():
    assert list(fa.lm("cbind(y, log(z), sum = y + z) ~ x", DATA).responses) == [
        "y",
        "log(z)",
        "sum",
    ]
    assert fa.lm("cbind(y) ~ x", DATA).coef.shape == (2, 1)
    close(fa.lm("y + z ~ x", DATA).coef, fa.lm("y ~ x", DATA).coef + fa.lm("z ~ x", DATA).coef)


WITH_GAPS = DATA | {
    "z": [None, *DATA["z"][1:]],
    "a": [*DATA["a"][:-1], None],
    "flag": [True, False, None] + [True, True, False] * 3,
}


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame,
        lambda data: pd.DataFrame(data).convert_dtypes(),
        lambda data: pd.DataFrame(data).convert_dtypes(dtype_backend="pyarrow"),
        lambda data: pd.DataFrame(data, dtype=object),
        lambda data: pd.DataFrame(data).astype({"a": "category"}),
        lambda data: pd.DataFrame(data).to_records(),
        lambda data: {name: pd.array(values) for name, values in data.items()},
        lambda data: data | {"z": [value and Decimal(str(value)) for value in data["z"]]},
        pl.DataFrame,
        lambda data: pl.DataFrame(data).cast({"a": pl.Categorical, "z": pl.Decimal(5, 2)}),
        pa.table,
        pa.RecordBatch.from_pydict,
        lambda data: {name: pa.array(values) for name, values in data.items()},
    ],
)
def test_every_container_gives_one_fit(convert):
    fit, expected = (
        fa.lm("y ~ x + z + a + flag", data) for data in (convert(WITH_GAPS), WITH_GAPS)
    )
    assert (fit.n, fit.coef_names) == (9, ["(Intercept)", "x", "z", "aq", "flagTRUE"])
    close(fit.coef, expected.coef, 1e-13)


@pytest.mark.parametrize(
    "convert",
    [pd.DataFrame, lambda y: pd.DataFrame(y).convert_dtypes(), pl.DataFrame, pa.table, dict],
)
def test_a_frame_of_responses(convert):
    fit = fa.lm("~ a", DATA, y=convert({name: WITH_GAPS[name] for name in "yzx"}))
    assert (list(fit.responses), list(fit.n)) == (["y", "z", "x"], [12, 11, 12])
    close(fit.sel("z").coef, fa.lm("z ~ a", DATA | {"z": WITH_GAPS["z"]}).coef)


def test_level_order():
    order, frame = ["unused", "q", "p"], pd.DataFrame(DATA)
    categorical = frame.astype({"a": pd.CategoricalDtype(order, ordered=True)})
    for data in (
        categorical,
        pa.table(categorical),
        pl.DataFrame(DATA).cast({"a": pl.Enum(order)}),
    ):
        assert fa.lm("y ~ a", data).coef_names[1:] == ["ap"]
    assert fa.lm("y ~ a", DATA, reference={"a": "q"}).coef_names[1:] == ["ap"]
    doses = DATA | {"k": [10, 2, 0.1 + 0.2, 0.3] * 3}
    assert fa.lm("y ~ factor(k)", doses).coef_names[1:] == ["factor(k)2", "factor(k)10"]
    assert fa.lm("y ~ factor(k)", doses, reference={"k": 10}).coef_names[1:] == [
        "factor(k)0.3",
        "factor(k)2",
    ]
    assert fa.lm("y ~ s", frame.assign(s=frame.x.mod(2).astype("string"))).anova().kinds == [
        "factor"
    ]


def test_a_factor_of_one_level_keeps_its_row():
    table = fa.lm("y ~ g + x", DATA | {"g": ["only"] * 12}).anova(3)
    assert list(table.df) == [0, 1]
    assert np.isnan(table.F[0])


def test_ols_names_its_terms():
    frame = pd.DataFrame(DATA)
    assert fa.ols(frame[["x", "z"]], frame.y).coef_names == ["(Intercept)", "x", "z"]
    assert fa.ols(frame[["x", "z"]].to_numpy(), frame.y, intercept=False).coef_names == ["x1", "x2"]


def lm(formula, **changes):
    options = {
        key: changes.pop(key) for key in ("weights", "reference", "by", "cov") if key in changes
    }
    return fa.lm(formula, DATA | changes, **options)


def with_one(value, shape):
    array = np.random.default_rng(0).uniform(1, 2, shape)
    array[(-1,) * array.ndim] = value
    return array


X, Y, STACK = np.array(DATA["z"]), with_one(1, (12, BATCH)), with_one(1, (BATCH, 12, 2))
REFUSED = {
    "no column 'X'. Did you mean 'x'": lambda: lm("y ~ X"),
    "has no '~'": lambda: lm("y + x"),
    "expected a name or a number but found the end": lambda: lm("y ~ x +"),
    r"expected '\)'": lambda: lm("y ~ log(x"),
    "Write random effects as": lambda: lm("y ~ x || a"),
    r"offset\(\) is not supported": lambda: lm("y ~ offset(x)"),
    r"__import__\(\) is not supported": lambda: lm("y ~ I(__import__('os'))"),
    r"put arithmetic inside I\(\)": lambda: lm("y ~ 2 * x"),
    r"for a power use I\(x\^0.5\)": lambda: lm("y ~ x^0.5"),
    "nested more than": lambda: lm("y ~ " + "(" * 999 + "x" + ")" * 999),
    "ask for fewer interactions": lambda: lm("y ~ " + "*".join(f"v{k}" for k in range(40))),
    "the response y is also a term": lambda: lm("y ~ y + x"),
    "neither terms nor an intercept": lambda: lm("y ~ 0"),
    "arguments of log": lambda: lm("y ~ log(x, bas = 2)"),
    r"log\(z - 0.5\) is undefined in 4 row": lambda: lm("y ~ log(z - 0.5)"),
    r"'log\(x - 1\)' is infinite in 1 row": lambda: lm("y ~ log(x - 1)"),
    "needs more than the 12 distinct": lambda: lm("y ~ poly(x, 12)"),
    "uses no column": lambda: lm("y ~ I(2)"),
    "give the response once": lambda: lm("~ x"),
    "response 'a' must be numbers": lambda: lm("a ~ x"),
    "such as 'n/a'": lambda: lm("y ~ x", y=["1.5"] * 11 + ["n/a"]),
    "holds int and str values": lambda: lm("y ~ x", x=[1] * 11 + ["two"]),
    "has type datetime64": lambda: lm("y ~ x", x=np.arange(12).astype("datetime64[D]")),
    "has 2 rows, but others have 12": lambda: lm("y ~ x + z", z=[1, 2]),
    "'Residuals' is reserved": lambda: lm("y ~ Residuals", Residuals=DATA["x"]),
    "'Total' is reserved": lambda: (
        lm("y ~ Total", Total=DATA["x"]).anova().to_frame(residuals=True)
    ),
    "no level 'r'": lambda: lm("y ~ a", reference={"a": "r"}),
    "no factor of the model": lambda: lm("y ~ a + x", reference={"x": 1}),
    "cov must be one of": lambda: lm("y ~ x", cov="HC9"),
    "by= takes": lambda: lm("y ~ x", by=[]),
    "no row is left": lambda: lm("y ~ x", x=[np.nan] * 12),
    "type must be 1, 2 or 3": lambda: lm("y ~ x").anova(4),
    "unexpected keyword argument 'typ'": lambda: lm("y ~ x").anova(typ=3),
    "no term 'w'": lambda: lm("y ~ x").test("w"),
    "level must lie between": lambda: lm("y ~ x").confint(95),
    "layout must be": lambda: lm("y ~ x").anova().format("sas"),
    "to must be": lambda: lm("y ~ x").anova().format(to="pdf"),
    "changes with the coding": lambda: lm("y ~ a:x + a:b").anova(3),
    "has 6,000 levels": lambda: fa.lm("y ~ factor(k)", dict.fromkeys("yk", range(6000))),
    "2 columns named 'x'": lambda: fa.lm("y ~ x", pd.DataFrame(DATA).rename(columns={"z": "x"})),
    "collect": lambda: fa.lm("y ~ x", pl.LazyFrame(DATA)),
    "data must be": lambda: fa.lm("y ~ x", Y),
    "pass y.T": lambda: fa.ols(X, Y.T),
    "y must be": lambda: fa.ols(X, Y[:, :, None]),
    "each axis must have": lambda: fa.ols(X, Y[:, :0]),
    "sparse": lambda: fa.ols(X, sparse.csr_array(Y)),
    "complex128": lambda: fa.ols(X, Y * 1j),
    "column 'a' of y must be numbers": lambda: fa.ols(X, pd.DataFrame(DATA)),
    "column 'x' of X must be numbers": lambda: fa.ols(
        pd.DataFrame(DATA)[["x"]].astype("category"), Y
    ),
    "not rectangular": lambda: fa.ols([1, 2], [[1, 2], [3]]),
    "response 'y' is infinite": lambda: fa.ols(X, with_one(np.inf, 12)),
    "predictor 'x2' is infinite": lambda: fa.ols(with_one(np.inf, (12, 2)), Y),
    "a predictor is infinite": lambda: fa.ols_stack(with_one(np.inf, STACK.shape), Y.T),
    "ols_stack takes": lambda: fa.ols_stack(STACK, Y),
    "one value a row or a cell": lambda: fa.ols(X, Y, weights=np.ones(BATCH)),
    "between 0 and 1": lambda: fa.adjust([0.5, 1.5]),
    "adjustment must be": lambda: fa.adjust([0.5], "sidak"),
    "exceeds sxx": lambda: fa.from_summary(n=9, x_mean=0, y_mean=0, sxx=1, syy=1, sxy=2),
    "no rows": lambda: fa.from_summary(n=9, x_mean=0, y_mean=0, sxx=1, syy=1, sxy=0.5).residuals(),
    "threads must be": lambda: fa.set_config(threads=0),
    "would take": lambda: fa.ols(np.eye(101, 99), np.broadcast_to(1.0, (101, 2_000_000_000))),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_bad_call_names_its_cause(message):
    with pytest.raises((ValueError, TypeError, KeyError, MemoryError), match=message):
        REFUSED[message]()


@pytest.mark.parametrize("bad", [-1.0, np.inf])
def test_bad_weights_are_refused_on_every_route(bad):
    for call in (
        lambda: fa.ols(X, Y, weights=with_one(bad, 12)),
        lambda: fa.ols(X, Y, weights=with_one(bad, Y.shape)),
        lambda: fa.ols(X, Y[:, :2], weights=with_one(bad, (12, 2))),
        lambda: fa.ols_stack(STACK, Y.T, weights=with_one(bad, Y.T.shape)),
        lambda: lm("y ~ x", by="a", weights=with_one(bad, 12)),
    ):
        with pytest.raises(ValueError, match="weights must be finite and not negative"):
            call()


@pytest.mark.parametrize("convert", [list, lambda k: pd.array(k, "Int64"), pl.Series, pa.array])
def test_large_integer_labels_stay_distinct_beside_a_gap(convert):
    keys = [2**60] * 6 + [2**60 + 1] * 5 + [None]
    data = DATA | {"k": convert(keys)}
    assert list(fa.lm("y ~ x", data, by="k").responses) == [2**60, 2**60 + 1]
    assert fa.lm("y ~ factor(k)", data).df_model == fa.oneway(DATA["y"], data["k"]).df == 1


@pytest.mark.parametrize(
    ("column", "key", "text"),
    [
        (pl.Series([date(2020, 1, 1), date(2020, 1, 2)] * 6), date(2020, 1, 2), "2020-01-01"),
        (
            pd.to_datetime(["2020-01-01", "2020-01-02"] * 6),
            pd.Timestamp("2020-01-02"),
            "2020-01-01",
        ),
        (np.float32([0.1, 0.2] * 6), 0.2, "0.1"),
        (
            pa.DictionaryArray.from_arrays([0, 3, 2, 3, 1, None] * 2, ["a", None, "a", "b"]),
            "b",
            "a",
        ),
    ],
)
def test_a_label_is_found_by_its_own_value(column, key, text):
    data = DATA | {"k": column}
    assert fa.lm("y ~ factor(k)", data, reference={"k": key}).coef_names[1:] == [f"factor(k){text}"]
    assert fa.lm("y ~ x", data, by="k").sel(key).responses == key


def test_coefficients_of_one_name_both_reach_a_frame():
    fit = fa.lm("y ~ a + aq", DATA | {"aq": DATA["x"]})
    close(fit.overall.to_frame().filter(like="estimate").iloc[0], fit.coef[1:])


@pytest.mark.parametrize("odd", [pa.float32(), pa.int8(), pa.uint64(), pa.float16(), pa.bool_()])
def test_an_arrow_table_of_mixed_types(rng, odd):
    x, Y = rng.normal(size=8), np.column_stack([rng.normal(size=8), [1, 0, 1, 1, 0, np.nan, 0, 1]])
    second = pa.array(Y[:, 1], from_pandas=True).cast(odd)
    table = pa.table({"a": pa.chunked_array([Y[:3, 0], Y[3:, 0]]), "b": second})
    close(fa.ols(x, table).coef, fa.ols(x, Y).coef, 0)
