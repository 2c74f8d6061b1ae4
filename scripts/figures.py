"""Redraw the manual's pictures."""

from pathlib import Path

import numpy as np

import fastanova as fa

FOLDER = Path(__file__).parents[1] / "docs" / "figures"


def scenario(n: int, sigma2: float) -> fa.Scenario:
    return fa.Scenario("~ x", {"x": np.linspace(0, 1, n)}, beta=[1, 1], sigma2=sigma2)


STUDIES = {
    "power": ({"n": [10, 20, 30, 40, 60, 80, 100, 120], "sigma2": [0.25, 1, 4]}, 1_000),
    "variance": ({"n": [10, 50], "sigma2": [0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1]}, 1_000),
    "distributions": ({"n": [30], "sigma2": [0.25]}, 100_000),
}

if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for kind, (grid, reps) in STUDIES.items():
        axes = fa.simulate(scenario, grid, reps=reps, rng=1, keep=True).plot(kind)
        np.ravel(axes)[0].figure.savefig(FOLDER / f"{kind}.png", dpi=80)
