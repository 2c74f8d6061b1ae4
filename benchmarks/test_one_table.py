"""One small table, in a running process and in a new one."""

import os
import subprocess
import sys
import tempfile

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.stats.anova import anova_lm

import fastanova as fa

SETUP = (
    "import pandas as pd;"
    "d = pd.DataFrame({'x': range(100), 'g': list('abcd') * 25}); d['y'] = d.x**2 % 7;"
)
PROGRAMS = {
    "fastanova": "import fastanova as fa; print(fa.lm('y ~ x + g', d).anova())",
    "statsmodels": "import statsmodels.formula.api as smf;"
    "from statsmodels.stats.anova import anova_lm;"
    "print(anova_lm(smf.ols('y ~ x + g', d).fit()))",
}


@pytest.mark.parametrize("contender", ["fastanova", "statsmodels formula"])
@pytest.mark.parametrize("source", ["a formula", "arrays"])
def test_one_table(race, source, contender):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"x": rng.normal(size=100), "g": list("abc") * 33 + ["a"], "y": rng.normal(size=100)}
    )
    X, y = np.column_stack([frame.x, frame.g == "b", frame.g == "c"]), frame.y.to_numpy()

    def ours():
        table = (fa.ols(X, y) if source == "arrays" else fa.lm("y ~ x + g", frame)).anova()
        return table.ss, table.F, table.p

    run = ours if contender == "fastanova" else lambda: anova_lm(smf.ols("y ~ x + g", frame).fit())
    race(f"one table of 100 rows from {source}", contender, run, rounds=500)


def new_process(contender, **environment):
    command = [sys.executable, "-c", SETUP + PROGRAMS[contender]]
    subprocess.run(command, env=os.environ | environment, check=True, capture_output=True)


@pytest.mark.parametrize("contender", PROGRAMS)
def test_a_new_process(race, contender):
    race("a new process prints a table", contender, lambda: new_process(contender), rounds=5)


def test_the_first_process(race):
    def run():
        with tempfile.TemporaryDirectory() as empty:
            new_process("fastanova", NUMBA_CACHE_DIR=empty)

    race("the first process compiles and prints a table", "fastanova", run, rounds=1)
