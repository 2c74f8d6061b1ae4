"""Simulation studies. The rival draws 4,000 replicates, fits them by one product, and takes p."""

import itertools

import numpy as np
import pytest
import rivals
from scipy import stats
from scipy.special import fdtrc

import fastanova as fa

REPS, BLOCK = 1_000_000, 4000
ERRORS = {
    "normal": ("normal", lambda rng, shape: rng.standard_normal(shape)),
    "variance by row": ("normal", lambda rng, shape: rng.standard_normal(shape)),
    "t(5)": (stats.t(5), lambda rng, shape: rng.standard_t(5, shape)),
    "lognormal": (stats.lognorm(1), lambda rng, shape: rng.lognormal(size=shape)),
}
pytestmark = pytest.mark.parametrize("contender", ["fastanova", "expert NumPy"])


def numpy_study(X, mean, sd, draw, reps, rng):
    Q, rejections = np.linalg.qr(rivals.with_ones(X))[0], 0
    for start in range(0, reps, BLOCK):
        Y = draw(rng, (len(X), min(BLOCK, reps - start)))
        Y *= sd
        Y += mean[:, None]
        effects = Q.T @ Y
        rss = np.einsum("ij,ij->j", Y, Y) - np.einsum("ij,ij->j", effects, effects)
        rejections += (rivals.p_values(effects, rss, len(X) - len(effects)) < 0.05).sum(axis=1)
    return rejections / reps


def results(study):
    return study.tests, study.estimates


@pytest.mark.parametrize("errors", ERRORS)
@pytest.mark.parametrize(("rows", "columns", "reps"), [(50, 2, REPS), (500, 8, REPS // 10)])
def test_a_fixed_design(race, rows, columns, reps, errors, contender):
    rng = np.random.default_rng(0)
    X, (ours, draw) = rng.random((rows, columns - 1)), ERRORS[errors]
    sigma2 = np.exp(X[:, :1]) if errors == "variance by row" else np.ones(1)
    data, beta = {f"x{k}": x for k, x in enumerate(X.T)}, np.full(columns, 0.5)

    def study():
        scenario = fa.Scenario("~ .", data, beta=beta, sigma2=sigma2.squeeze(), errors=ours)
        return results(fa.simulate(scenario, reps=reps, rng=1))

    def rival():
        return numpy_study(X, rivals.with_ones(X) @ beta, np.sqrt(sigma2), draw, reps, rng)

    race(
        f"study of {rows} x {columns}, {reps:,} replicates, {errors}",
        contender,
        study if contender == "fastanova" else rival,
        rounds=5,
    )


def test_a_drawn_design(race, contender):
    def study():
        return results(
            fa.simulate(
                fa.Scenario("~ x", {"x": stats.norm()}, n=50, beta=[1, 0.5]), reps=REPS, rng=1
            )
        )

    def rival():
        rng, rejections = np.random.default_rng(0), 0
        for _ in range(REPS // BLOCK):
            x, y = rng.standard_normal((2, 50, BLOCK))
            y += 1 + 0.5 * x
            x -= x.mean(axis=0)
            y -= y.mean(axis=0)
            ssr = np.einsum("ij,ij->j", x, y) ** 2 / np.einsum("ij,ij->j", x, x)
            rejections += (
                fdtrc(1, 48, 48 * ssr / (np.einsum("ij,ij->j", y, y) - ssr)) < 0.05
            ).sum()
        return rejections / REPS

    race(
        "study of 50 x 2, 1,000,000 replicates, drawn design",
        contender,
        study if contender == "fastanova" else rival,
        rounds=5,
    )


def test_a_grid(race, contender):
    grid = {
        "n": range(30, 80, 5),
        "sigma2": np.linspace(0.5, 5, 10),
        "slope": np.linspace(0, 2, 10),
    }

    def scenario(n, sigma2, slope):
        return fa.Scenario("~ x", {"x": np.linspace(0, 1, n)}, beta=[1, slope], sigma2=sigma2)

    def rival():
        rng = np.random.default_rng(0)
        for n, sigma2, slope in itertools.product(*grid.values()):
            x = np.linspace(0, 1, n)
            numpy_study(x[:, None], 1 + slope * x, sigma2**0.5, ERRORS["normal"][1], 1000, rng)

    def study():
        return results(fa.simulate(scenario, grid, reps=1000, rng=1))

    race(
        "study of 1,000 scenarios of 1,000 replicates",
        contender,
        study if contender == "fastanova" else rival,
        rounds=5,
    )


def test_many_replicates(race, contender):
    if contender != "fastanova":
        pytest.skip("this measures memory")
    scenario = fa.Scenario("~ x", {"x": np.linspace(0, 1, 50)}, beta=[1, 0.5])
    race(
        "study of 100,000,000 replicates",
        contender,
        lambda: fa.simulate(scenario, reps=10**8, rng=1),
        rounds=1,
    )
