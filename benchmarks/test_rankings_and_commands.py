"""The functions that take no design matrix, and the commands, each beside its usual rival."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn import feature_selection
from statsmodels.stats.power import TTestIndPower

import fastanova as fa

both = pytest.mark.parametrize("ours", [True, False])


def beside(race, ours, job, run, rival, theirs):
    race(job, "fastanova" if ours else rival, run if ours else theirs, rounds=None)


@both
@pytest.mark.parametrize("count", [100, 1_000_000, 10_000_000])
def test_adjust(race, count, ours):
    p = np.random.default_rng(0).random(count)
    job, theirs = f"adjust, {count:,} p-values", lambda: stats.false_discovery_control(p)
    beside(race, ours, job, lambda: fa.adjust(p), "SciPy", theirs)


@both
def test_from_summary(race, ours):
    sxx, syy, sxy, x_mean, y_mean = np.random.default_rng(0).random((5, 1_000_000))
    sums = {"sxx": sxx + 1, "syy": syy + 2, "sxy": sxy, "x_mean": x_mean, "y_mean": y_mean}

    def run():
        return fa.from_summary(n=20, **sums).overall.p

    def theirs():
        return special.fdtrc(1, 18, 18 / (sums["sxx"] * sums["syy"] / sxy**2 - 1))

    beside(race, ours, "from_summary, 1,000,000 regressions", run, "expert NumPy", theirs)


@both
@pytest.mark.parametrize("shape", [(50, 200), (200_000, 100), (2_000_000, 2)], ids=str)
@pytest.mark.parametrize("name", ["f_regression", "f_classif"])
def test_feature_scores(race, normal, name, shape, ours):
    X = normal(shape)
    y = normal(len(X)) if name == "f_regression" else np.arange(len(X)) % 3
    run, theirs = (getattr(module, name) for module in (fa, feature_selection))
    job = "{}, {:,} rows, {} features".format(name, *shape)
    beside(race, ours, job, lambda: run(X, y), "scikit-learn", lambda: theirs(X, y))


def two_groups(n):
    return fa.Scenario("~ g", {"g": ["a", "b"] * n}, beta=[0, 0.5])


@both
@pytest.mark.parametrize("name", ["power", "sample_size"])
def test_exact_power(race, name, ours):
    """The rival is given the effect size, and ours finds it from the design."""
    run, theirs = {
        "power": (lambda: fa.power(two_groups(30)), lambda: TTestIndPower().power(0.5, 30, 0.05)),
        "sample_size": (
            lambda: fa.sample_size(two_groups),
            lambda: TTestIndPower().solve_power(0.5, alpha=0.05, power=0.8),
        ),
    }[name]
    beside(race, ours, f"{name} of two groups", run, "statsmodels", theirs)


@both
def test_draw(race, normal, ours):
    scenario, mean = two_groups(50), np.resize([0, 0.5], (100, 1))
    job, theirs = "draw, 100,000 replicates of 100 rows", lambda: normal((100, 100_000)) + mean
    beside(race, ours, job, lambda: scenario.draw(100_000, 1), "NumPy", theirs)


def command(folder, *words):
    program = Path(sys.executable).with_name("fastanova")
    return lambda: subprocess.run([program, *words], cwd=folder, check=True, capture_output=True)


def script(folder, text):
    return lambda: subprocess.run([sys.executable, "-c", text], cwd=folder, check=True)


@both
@pytest.mark.parametrize("rows", [100, 1_000_000])
def test_the_table_command(race, normal, tmp_path, rows, ours):
    columns = {"y": normal(rows), "x": normal(rows), "g": np.resize(list("abcd"), rows)}
    pd.DataFrame(columns).round(5).to_csv(tmp_path / "d.csv", index=False)
    theirs = script(
        tmp_path,
        "import pandas, statsmodels.api as sm;"
        "sm.stats.anova_lm(sm.OLS.from_formula('y ~ x + g', pandas.read_csv('d.csv')).fit())",
    )
    run = command(tmp_path, "table", "d.csv", "y ~ x + g")
    beside(race, ours, f"the table command, {rows:,} rows", run, "a statsmodels script", theirs)


@both
def test_the_scan_command(race, normal, tmp_path, ours):
    genotypes = np.random.default_rng(0).integers(0, 3, (40_000, 300))
    for name, values in (("x", genotypes), ("y", normal((5000, 300)).round(4))):
        frame = pd.DataFrame(values).add_prefix("s").add_prefix(name, axis=0)
        frame.to_csv(tmp_path / f"{name}.tsv", sep="\t")
    theirs = script(
        tmp_path,
        "import pandas, pymatrixeqtl as m;"
        "x, y = (pandas.read_table(f'{k}.tsv', index_col=0).to_numpy(float) for k in 'xy');"
        "m.Matrix_eQTL_engine(m.SlicedData(x), m.SlicedData(y), pvOutputThreshold=1e-5)",
    )
    run = command(tmp_path, "scan", "x.tsv", "y.tsv", "--p-threshold", "1e-5", "-o", "out.tsv")
    job = "the scan command, 300 samples, 40,000 x 5,000"
    beside(race, ours, job, run, "a pymatrixeqtl script", theirs)
