"""Mixed models and repeated measures, with every coefficient's p-value read."""

import warnings

import glmm
import numpy as np
import pytest
from scipy import special

import fastanova as fa

FIXED = "~ arm + x + t"
MODELS = {
    "intercept": (50, 4, "(1 | g)", 200_000),
    "large intercept": (300, 6, "(1 | g)", 20_000),
    "slope": (50, 7, "(1 + t | g)", 10_000),
    "crossed": (40, 15, "(1 | g) + (1 | item)", 2000),
}


def study(groups, size, count):
    rng = np.random.default_rng(1)
    g = np.repeat(np.arange(groups), rng.integers(size // 2, size + size // 2 + 1, groups))
    n = g.size
    data = {"g": g, "arm": 1.0 * (g % 2), "x": rng.normal(size=n), "t": rng.uniform(0, 2, n)}
    data["item"] = rng.integers(0, 25, n)
    return rng, data, rng.normal(size=(n, count)) + 0.7 * rng.normal(size=(groups, count))[g]


def expert_reml(X, Y, g):
    """Rotate by the design's eigenvectors, take six scoring steps, and test with Satterthwaite's df
    from the expected information."""
    Q, Z = np.linalg.qr(X)[0], np.eye(g.max() + 1)[g]
    U, roots, _ = np.linalg.svd(Z - Q @ (Q.T @ Z), full_matrices=False)
    values, U, df = np.square(roots[roots > 1e-8])[:, None], U[:, roots > 1e-8], len(X) - X.shape[1]
    rotated, effects = U.T @ Y, Q.T @ Y
    squares = rotated * rotated
    rest = np.einsum("ij,ij->j", Y, Y) - np.square(effects).sum(axis=0) - squares.sum(axis=0)
    ratio = np.ones(Y.shape[1])
    for _ in range(6):
        left = 1 / (1 + values * ratio)
        part, weighted = values * left, squares * left
        r, a = rest + weighted.sum(axis=0), np.einsum("kj,kj->j", weighted, part)
        trace, square = part.sum(axis=0), np.einsum("kj,kj->j", part, part)
        ratio = np.maximum(ratio + (df * a / r - trace) / (square - trace * trace / df), 0)
    left, ordinary = 1 / (1 + values * ratio), np.linalg.pinv(X)
    leak, whole = ordinary @ Z @ (Z.T @ U), np.square(ordinary @ Z).sum(axis=1)[:, None]
    coef = ordinary @ Y - leak @ (ratio * left * rotated)
    variance = np.square(ordinary).sum(axis=1)[:, None] + ratio * (whole - leak**2 @ left * ratio)
    moved = (whole - ratio * (leak**2 @ (left + left * left))) / variance - trace / df
    own_df = 1 / (1 / df + moved**2 / (square - trace * trace / df))
    return special.fdtrc(1, own_df, coef**2 / variance * df / (rest + (squares * left).sum(axis=0)))


def loop_of_glmm(formula, data, Y, weights=None):
    data = data | {name: data[name].astype(str) for name in ("g", "item")}
    with warnings.catch_warnings(action="ignore"):
        for j, y in enumerate(Y.T):
            glmm.fit(
                data | {"y": y}, "y" + formula, weights=None if weights is None else weights[:, j]
            )


@pytest.mark.parametrize(
    ("model", "contender"),
    [
        (model, contender)
        for model, (_, _, random, _) in MODELS.items()
        for contender in ["fastanova", "glmm", *["expert NumPy"] * (random == "(1 | g)")]
    ],
)
def test_a_batch(race, model, contender):
    groups, size, random, count = MODELS[model]
    rng, data, Y = study(groups, size, count)
    if model in ("slope", "crossed"):
        effects = 0.5 * rng.normal(size=(groups, count))
        Y += effects[data["g"]] * data["t"][:, None] if model == "slope" else effects[data["item"]]
    formula = f"{FIXED} + {random}"
    job = f"{model}, {len(Y):,} rows in {groups} groups, for {count:,}"
    if contender == "fastanova":
        race(job, contender, lambda: fa.lm(formula, data, y=Y).p, rounds=5)
    elif contender == "glmm":
        race(job, contender, lambda: loop_of_glmm(formula, data, Y[:, :100]), 3, 100 / count)
    else:
        X = np.column_stack([np.ones(len(Y)), data["arm"], data["x"], data["t"]])
        ours = fa.lm(formula, data, y=Y[:, :100]).p
        np.testing.assert_allclose(expert_reml(X, Y[:, :100], data["g"]), ours, atol=2e-3)
        race(job, contender, lambda: expert_reml(X, Y, data["g"]), rounds=3)


@pytest.mark.parametrize("contender", ["fastanova", "without that", "glmm"])
@pytest.mark.parametrize("own", ["5% missing", "cell weights"])
def test_own_rows(race, own, contender):
    rng, data, Y = study(50, 4, 50_000)
    weights, formula = None, f"{FIXED} + (1 | g)"
    if contender != "without that" and own == "5% missing":
        Y[rng.random(Y.shape) < 0.05] = np.nan
    elif contender != "without that":
        weights = rng.uniform(0.5, 2, Y.shape)
    job = f"intercept, {len(Y)} rows, for 50,000, {own}"
    if contender == "glmm":
        race(job, contender, lambda: loop_of_glmm(formula, data, Y[:, :100], weights), 3, 1 / 500)
    else:
        race(job, contender, lambda: fa.lm(formula, data, y=Y, weights=weights).p, rounds=5)


@pytest.mark.parametrize("contender", ["fastanova", "glmm"])
@pytest.mark.parametrize("model", MODELS)
def test_one_response(race, model, contender):
    groups, size, random, _ = MODELS[model]
    _, data, Y = study(groups, size, 1)
    formula, job = f"{FIXED} + {random}", f"{model}, {len(Y):,} rows, one response"
    if contender == "fastanova":
        race(job, contender, lambda: fa.lm(formula, data, y=Y[:, 0]).p, None)
    else:
        race(job, contender, lambda: loop_of_glmm(formula, data, Y), None)


@pytest.mark.parametrize("contender", ["fastanova", "without strata"])
def test_repeated_measures(race, normal, contender):
    subject, time = np.divmod(np.arange(160), 4)
    data = {"id": subject, "arm": subject % 2 == 0, "time": time.astype(str)}
    Y, job = normal((160, 200_000)), "repeated measures, 40 subjects at 4 times, for 200,000"
    if contender == "fastanova":
        race(job, contender, lambda: fa.repeated("~ arm * time", data, subject="id", y=Y).p)
    else:
        race(job, contender, lambda: fa.lm("~ arm * time", data, y=Y).anova(3).p)
