"""Clustered tests and absorbed factors, with every p-value read."""

import numpy as np
import pandas as pd
import pyfixest
import pytest
from scipy import special

import fastanova as fa


def expert_cr2(X, Y, site):
    """Each coefficient's p. The directions are adjusted once, and all scores are one product."""
    Q, R = np.linalg.qr(X)
    directions, clusters = np.linalg.solve(R, Q.T), site.max() + 1
    scores, rest = np.empty((len(R), clusters, len(X))), np.eye(len(X)) - Q @ Q.T
    for g in range(clusters):
        own = site == g
        values, vectors = np.linalg.eigh(rest[own][:, own])
        scores[:, g] = directions[:, own] @ (vectors / np.sqrt(values) @ vectors.T) @ rest[own]
    overlaps = scores @ scores.mT
    df = np.einsum("agg->a", overlaps) ** 2 / np.square(overlaps).sum(axis=(1, 2))
    found = (scores.reshape(-1, len(X)) @ Y).reshape(len(R), clusters, -1)
    return special.fdtrc(
        1, df[:, None], (directions @ Y) ** 2 / np.einsum("agj,agj->aj", found, found)
    )


@pytest.mark.parametrize(
    ("gaps", "contender"),
    [(0, "fastanova"), (0, "expert NumPy"), (0.05, "fastanova"), (0.05, "without gaps")],
)
def test_cr2(race, normal, gaps, contender):
    site, Y = np.arange(250) % 36, normal((250, 100_000))
    data = {"site": site, "arm": site % 2, "x": normal(250), "z": normal(250)}
    X = np.column_stack([np.ones(250), data["arm"], data["x"], data["z"]])
    job = f"CR2, 250 x 4 in 36 clusters for 100,000{', 5% missing' * bool(gaps)}"
    if gaps and contender == "fastanova":
        Y[np.random.default_rng(1).random(Y.shape) < gaps] = np.nan

    def ours():
        return fa.lm("~ arm + x + z", data, y=Y, cluster="site").p

    if contender == "expert NumPy":
        np.testing.assert_allclose(ours(), expert_cr2(X, Y, site), 1e-8)
    race(job, contender, (lambda: expert_cr2(X, Y, site)) if contender == "expert NumPy" else ours)


@pytest.mark.parametrize("contender", ["fastanova", "pyfixest"])
@pytest.mark.parametrize("count", [1, 100])
def test_two_large_factors(race, normal, count, contender):
    rng, rows = np.random.default_rng(1), 1_000_000
    a, b = rng.integers(0, 50_000, rows), rng.integers(0, 1000, rows)
    data = pd.DataFrame({"a": a, "b": b, "x": normal(rows) + np.sin(a), "z": normal(rows)})
    Y = normal((rows, count)) + np.cos(b)[:, None]
    job = f"1,000,000 rows, absorbing 50,000 and 1,000 levels, for {count}"
    if contender == "fastanova":
        race(job, contender, lambda: fa.lm("~ x + z | a + b", data, y=Y).p, rounds=3)
        return
    some = {f"y{j}": Y[:, j] for j in range(min(count, 10))}
    formula, data = f"{' + '.join(some)} ~ x + z | a + b", data.assign(**some)
    options = {"vcov": "iid", "fixef_rm": "none", "lean": True, "copy_data": False}
    race(job, contender, lambda: pyfixest.feols(formula, data, **options), 3, len(some) / count)


@pytest.mark.parametrize("contender", ["fastanova", "without subjects"])
def test_pairs_with_cell_weights(race, normal, contender):
    data = {"subject": np.arange(400) // 2, "time": np.arange(400) % 2}
    Y, weights = normal((400, 20_000)), np.exp(normal((400, 20_000)) / 2)
    formula = "~ time | subject" if contender == "fastanova" else "~ time"
    job = "200 absorbed pairs with cell weights, for 20,000"
    race(job, contender, lambda: fa.lm(formula, data, y=Y, weights=weights).test("time").p)
