"""The main job: fit, type I table and every p-value, for many complete responses."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pandas as pd
import pytest
import rivals
import statsmodels.formula.api as smf
from scipy.stats import f_oneway
from sklearn.feature_selection import f_classif, f_regression
from statsmodels.stats.anova import anova_lm

import fastanova as fa
from fastanova.runtime import settings

SHAPES = [(20, 2, 2_000_000), (200, 2, 200_000), (200, 6, 200_000), (2000, 20, 20_000)]
CONTENDERS = [
    "fastanova",
    "expert NumPy",
    "reading y once",
    "sklearn f_regression",
    "statsmodels loop",
    "limma lmFit",
]


@cache
def noise():
    return np.random.default_rng(0).standard_normal(40_000_000)


def tables(fit):
    table = fit.anova()
    return table, table.F, table.p


def read_once(Y):
    threads = settings.current().threads
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(np.max, np.array_split(Y.ravel("K").view(np.int64), threads)))


def statsmodels_loop(X, Y):
    frame = pd.DataFrame(X).add_prefix("x")
    formula = "y ~ " + " + ".join(frame)
    return [anova_lm(smf.ols(formula, frame.assign(y=y)).fit()) for y in Y.T]


@pytest.mark.parametrize("contender", CONTENDERS)
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("rows", "columns", "responses"), SHAPES)
def test_tables(race, limma, rows, columns, responses, order, contender):
    X = np.random.default_rng(1).standard_normal((rows, columns - 1))
    Y = noise().reshape((rows, responses), order=order)
    job = f"table of {rows} x {columns} for {responses:,}, order {order}"
    if contender == "fastanova":
        np.testing.assert_allclose(
            fa.ols(X, Y[:, :99]).anova().p, rivals.shared(X, Y[:, :99]), 1e-9
        )
        race(job, contender, lambda: tables(fa.ols(X, Y)), rounds=25)
    elif contender == "expert NumPy":
        race(job, contender, lambda: rivals.shared(X, Y))
    elif contender == "reading y once":
        race(job, contender, lambda: read_once(Y))
    elif contender == "sklearn f_regression" and columns == 2:
        race(job, contender, lambda: f_regression(Y, X[:, 0]), rounds=3)
    elif contender == "statsmodels loop" and order == "C":
        race(job, contender, lambda: statsmodels_loop(X, Y[:, :10]), rounds=3, share=10 / responses)
    elif contender == "limma lmFit" and order == "C":
        race(job, contender, limma(X, Y), rounds=3)
    else:
        pytest.skip("the rival does not do this job")


@pytest.mark.parametrize("contender", ["fastanova", "sklearn f_classif", "scipy f_oneway"])
def test_a_factor_in_a_formula(race, contender):
    Y, groups = noise().reshape(200, -1), np.arange(200) % 4
    run = {
        "fastanova": lambda: tables(fa.lm("~ factor(g)", {"g": groups}, y=Y)),
        "sklearn f_classif": lambda: f_classif(Y, groups),
        "scipy f_oneway": lambda: f_oneway(*(Y[g::4] for g in range(4))),
    }[contender]
    race("lm on 4 groups, 200 rows, 200,000 responses", contender, run)


@pytest.mark.parametrize("contender", ["fastanova", "scipy f_oneway"])
@pytest.mark.parametrize(("levels", "equal_var"), [(4, True), (50, True), (4, False)])
def test_oneway(race, levels, equal_var, contender):
    Y, groups = noise().reshape(200, -1), np.arange(200) % levels

    def ours():
        test = fa.oneway(Y, groups, equal_var)
        return test, test.p

    def theirs():
        return f_oneway(*(Y[g::levels] for g in range(levels)), equal_var=equal_var)

    job = f"oneway{'' if equal_var else ' (Welch)'} on {levels} groups, 200 rows, 200,000 responses"
    race(job, contender, ours if contender == "fastanova" else theirs, rounds=5)
