"""Shapes, ways in and ways out that the kernels were not tuned to."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import rivals
import statsmodels.formula.api as smf
from scipy.stats import false_discovery_control
from sklearn.linear_model import LinearRegression
from statsmodels.stats.anova import anova_lm

import fastanova as fa

against_numpy = pytest.mark.parametrize("contender", ["fastanova", "expert NumPy"])
SHAPES = [
    (5, 2, 1),
    (5, 2, 10_000_000),
    (100, 4, 10),
    (100, 4, 1000),
    (10_000, 4, 10),
    (10_000, 21, 1000),
    (10_000_000, 2, 1),
    (1_000_000, 11, 10),
    (2000, 500, 1),
    (2000, 500, 1000),
    (2000, 500, 20_000),
]


def p_values(fit):
    table = fit.anova()
    return table, table.p


@pytest.mark.parametrize("contender", ["fastanova", "expert NumPy", "scikit-learn, coef only"])
@pytest.mark.parametrize(("rows", "columns", "responses"), SHAPES)
def test_shapes(race, normal, rows, columns, responses, contender):
    X, Y = normal((rows, columns - 1)), normal((rows, responses))
    run = {
        "fastanova": lambda: p_values(fa.ols(X, Y)),
        "expert NumPy": lambda: rivals.shared(X, Y),
        "scikit-learn, coef only": lambda: LinearRegression().fit(X, Y),
    }[contender]
    race(f"{rows:,} x {columns} for {responses:,}", contender, run, rounds=None)


@against_numpy
@pytest.mark.parametrize("kind", ["float32", "every other column", "read-only", "a pandas frame"])
def test_kinds_of_y(race, normal, kind, contender):
    X, Y = normal((300, 3)), normal((300, 40_000 if kind.startswith("every") else 20_000))
    Y.flags.writeable = kind != "read-only"
    Y = {
        "float32": lambda: Y.astype("f4"),
        "every other column": lambda: Y[:, ::2],
        "read-only": lambda: Y,
        "a pandas frame": lambda: pd.DataFrame(Y).add_prefix("gene"),
    }[kind]()
    run = {
        "fastanova": lambda: p_values(fa.ols(X, Y)),
        "expert NumPy": lambda: rivals.shared(X, np.asarray(Y, float)),
    }[contender]
    race(f"300 x 4 for 20,000, y as {kind}", contender, run)


@against_numpy
@pytest.mark.parametrize("kind", ["a Polars frame", "an Arrow table"])
def test_wide_frames(race, normal, kind, contender):
    X, Y = normal((300, 3)), pl.from_numpy(normal((300, 20_000)))
    Y = Y if "Polars" in kind else Y.to_arrow()
    run = {
        "fastanova": lambda: p_values(fa.ols(X, Y)),
        "expert NumPy": lambda: rivals.shared(X, np.asarray(Y)),
    }[contender]
    race(f"300 x 4 for 20,000, y as {kind}", contender, run)


@pytest.mark.parametrize("contender", ["fastanova", "statsmodels"])
@pytest.mark.parametrize(
    ("library", "rows", "levels"),
    [
        ("pandas", 1000, 5),
        ("Polars", 1000, 5),
        ("pandas", 300_000, 5),
        ("Polars", 300_000, 5),
        ("pandas", 5000, 1000),
    ],
)
def test_formulas(race, normal, library, rows, levels, contender):
    labels = np.char.add("g", (np.arange(rows) % levels).astype(str))
    frame = pd.DataFrame({"y": normal(rows), "x": normal(rows), "g": labels})
    data = frame if library == "pandas" else pl.from_pandas(frame)
    run = {
        "fastanova": lambda: p_values(fa.lm("y ~ x + g", data)),
        "statsmodels": lambda: anova_lm(smf.ols("y ~ x + g", frame).fit()),
    }[contender]
    job = f"y ~ x + g on {library}, {rows:,} rows, {levels:,} levels"
    race(job, contender, run, rounds=51 if rows == 1000 else 2)


def frame_by_hand(X, Y):
    p = rivals.shared(X, Y)[-1]
    return pd.DataFrame({"p": p, "p_adjusted": false_discovery_control(p)})


WAYS_OUT = {
    "tidy()": lambda fit: fit.tidy(),
    "glance()": lambda fit: fit.glance(),
    "anova().to_frame()": lambda fit: fit.anova().to_frame(),
    "test().to_frame()": lambda fit: fit.test("x3").to_frame(),
    "test().top(20)": lambda fit: fit.test("x3").top(20),
    "printing anova()": lambda fit: str(fit.anova()),
    "every other response's anova()": lambda fit: p_values(fit[::2]),
}


@against_numpy
@pytest.mark.parametrize("way", WAYS_OUT)
def test_ways_out(race, normal, way, contender):
    """The rival makes only the table's p-values, and a frame of one term's."""
    X, Y = normal((100, 3)), normal((100, 200_000))
    run = {
        "fastanova": lambda: WAYS_OUT[way](fa.ols(X, Y)),
        "expert NumPy": lambda: frame_by_hand(X, Y),
    }[contender]
    race(f"100 x 4 for 200,000, the fit and {way}", contender, run, rounds=5)
