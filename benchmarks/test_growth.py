"""How time and memory grow when one size of a job is ten times larger."""

import numpy as np
import pytest
from test_every_function import DRAWN, JOBS, sample

import fastanova as fa


def with_gaps(d):
    d.Y[::23, ::2] = np.nan
    return d.fit().anova().p


CALLS = {name: ours for name, (ours, _) in (JOBS | DRAWN).items()} | {
    "anova()": lambda d: d.fit().anova().p,
    "missing values": with_gaps,
    "tidy": lambda d: d.fit().tidy(),
    "moderate": lambda d: fa.moderate(d.fit()).p,
    "499 pairs resamples": lambda d: fa.bootstrap(fa.ols(d.X, d.Y[:, ::100]), "pairs", 499, rng=1),
}
SIZES = {
    "usual": (300, 5, 5000),
    "rows": (3000, 5, 5000),
    "columns": (300, 50, 5000),
    "responses": (300, 5, 50_000),
}


@pytest.mark.parametrize("larger", SIZES)
@pytest.mark.parametrize("name", CALLS)
def test_growth(race, name, larger):
    data = sample(*SIZES[larger])
    data.new = data.new[:100]
    race(f"{name}: {larger}", "fastanova", lambda: CALLS[name](data), rounds=None)
