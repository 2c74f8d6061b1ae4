"""Scans, feature scores, candidate models, best subsets and moderation."""

import numpy as np
import pandas as pd
import pymatrixeqtl
import pytest
import rivals
from sklearn.feature_selection import f_regression

import fastanova as fa


def with_gaps(values, share):
    return np.where(np.random.default_rng(1).random(values.shape) < share, np.nan, values)


@pytest.mark.parametrize("contender", ["fastanova", "pymatrixeqtl"])
@pytest.mark.parametrize("model", ["linear", "factor", "interaction"])
def test_scan(race, normal, model, contender):
    rng = np.random.default_rng(1)
    X = rng.binomial(2, rng.uniform(0.1, 0.5, 20_000), (500, 20_000)).astype(float)
    Y, Z = normal((500, 5000)), normal((500, 5))
    job = f"scan of 500 rows, 20,000 x 5,000, {model}"
    options = {"factor": model == "factor", "interaction": 4 if model == "interaction" else None}
    kinds = {"linear": "modelLINEAR", "factor": "modelANOVA", "interaction": "modelLINEAR_CROSS"}
    sliced = [pymatrixeqtl.SlicedData(np.ascontiguousarray(values.T)) for values in (X, Y, Z)]

    def ours():
        return fa.scan(X, Y, Z, p_threshold=1e-5, **options).to_frame()

    def theirs():
        kind = getattr(pymatrixeqtl, kinds[model])
        return pymatrixeqtl.Matrix_eQTL_engine(*sliced, pvOutputThreshold=1e-5, useModel=kind)

    if contender == "fastanova":
        if model == "linear":
            np.testing.assert_allclose(ours().p_value, np.sort(theirs().all.pvalue), 1e-8)
        race(job, contender, ours)
    else:
        race(job, contender, theirs, rounds=3)


@pytest.mark.parametrize(("x_gaps", "y_gaps"), [(0, 0.02), (0.02, 0.02)])
def test_scan_with_gaps(race, normal, x_gaps, y_gaps):
    X, Y = with_gaps(normal((500, 20_000)), x_gaps), with_gaps(normal((500, 5000)), y_gaps)
    Z, job = normal((500, 5)), f"the same scan, {x_gaps:.0%} of X and {y_gaps:.0%} of Y missing"
    race(job, "fastanova", lambda: fa.scan(X, Y, Z, p_threshold=1e-5).to_frame(), rounds=5)


@pytest.mark.parametrize(
    "shape", [(500, 200_000, 5000), (500, 20_000, 50_000), (5000, 20_000, 5000)]
)
def test_scan_ten_times_larger(race, normal, shape):
    rows, predictors, responses = shape
    X = np.random.default_rng(1).integers(0, 3, (rows, predictors), dtype=np.int8)
    Y, Z = normal((rows, responses)), normal((rows, 5))
    job = f"scan of {rows:,} rows, {predictors:,} x {responses:,}"
    race(job, "fastanova", lambda: fa.scan(X, Y, Z, p_threshold=1e-5).to_frame(), rounds=1)


@pytest.mark.parametrize("contender", ["fastanova", "scikit-learn f_regression"])
@pytest.mark.parametrize("call", ["f_regression", "scan", "scan with top=100"])
def test_one_response(race, normal, call, contender):
    X, y = normal((200, 1_000_000)), normal(200)
    ours = {
        "f_regression": lambda: fa.f_regression(X, y),
        "scan": lambda: fa.scan(X, y),
        "scan with top=100": lambda: fa.scan(X, y, top=100).to_frame(),
    }
    run = ours[call] if contender == "fastanova" else lambda: f_regression(X, y)
    race(f"{call}, 200 rows, 1,000,000 predictors", contender, run)


@pytest.mark.parametrize("contender", ["fastanova", "expert NumPy", "the same without PRESS"])
@pytest.mark.parametrize("rows", [100, 500])
def test_candidates(race, normal, rows, contender):
    rng = np.random.default_rng(1)
    X, Y = normal((rows, 20)), normal((rows, 2000))
    subsets = [rng.choice(20, rng.integers(1, 10), replace=False) for _ in range(200)]
    formulas = ["~ " + " + ".join(f"x{k}" for k in columns) for columns in subsets]
    frame, job = pd.DataFrame(X).add_prefix("x"), f"200 models of 2,000 responses, {rows} rows"
    if contender == "fastanova":
        found, best = (
            fa.compare_models(formulas, frame, y=Y),
            rivals.candidate_models(X, Y, subsets, True),
        )
        for by, chosen in zip(("bic", "press"), best, strict=True):
            assert (found.best(by)["size"] == [subsets[k].size for k in chosen]).all()
        race(job, contender, lambda: fa.compare_models(formulas, frame, y=Y).best("press"))
    else:
        press = contender == "expert NumPy"
        race(job, contender, lambda: rivals.candidate_models(X, Y, subsets, press))


@pytest.mark.parametrize("contender", ["fastanova", "R leaps"])
@pytest.mark.parametrize("correlation", [0, 0.5])
def test_best_subsets(race, live_r, normal, correlation, contender):
    X = normal((500, 40)) * np.sqrt(1 - correlation) + normal((500, 1)) * np.sqrt(correlation)
    y = X[:, :5].sum(axis=1) + normal(500)
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y)
    job = f"best subsets of 40 predictors, correlation {correlation}"
    if contender == "fastanova":
        race(job, contender, lambda: fa.best_subsets("y ~ .", frame).to_frame())
    else:
        run = live_r("leaps", "regsubsets(X, y, nvmax = 40)", X=X, y=y[:, None])
        race(job, contender, run, rounds=3)


@pytest.mark.parametrize("contender", ["fastanova", "limma lmFit and eBayes"])
def test_moderation(race, live_r, normal, contender):
    X, Y = normal((24, 3)), normal((24, 50_000)) * np.exp(normal(50_000) / 2)
    job = "moderated tests with a trend, 24 x 4 for 50,000"
    if contender == "fastanova":
        race(job, contender, lambda: fa.moderate(fa.ols(X, Y), trend=True).p)
    else:
        run = live_r("limma", "eBayes(lmFit(Y, cbind(1, X)), trend = TRUE)", X=X, Y=Y.T)
        race(job, contender, run, rounds=3)
