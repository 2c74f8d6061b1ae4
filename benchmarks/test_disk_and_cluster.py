"""A memory map of 10 GB, a Dask cluster, and the command line."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from scipy import stats

import fastanova as fa


@pytest.fixture(scope="module")
def large_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / "y"
    block = np.random.default_rng(0).standard_normal(12_500_003)
    with path.open("wb") as file:
        for _ in range(100):
            block.tofile(file)
    yield path
    path.unlink()


@pytest.mark.parametrize("contender", ["fastanova", "reading it", "reading it on two threads"])
@pytest.mark.parametrize("order", "CF")
def test_a_memory_map(race, normal, large_file, order, contender):
    X, job = normal((1000, 3)), f"a memory map of 10 GB, 1,000 x 4 for 1,250,000, order {order}"

    def mapped():
        return np.memmap(large_file, np.float64, "r", shape=(1000, 1_250_000), order=order)

    def read(threads):
        with ThreadPoolExecutor(threads) as pool:
            return list(
                pool.map(np.max, np.array_split(mapped().ravel("K").view(np.int64), threads))
            )

    if contender == "fastanova":
        race(job, contender, lambda: (table := fa.ols(X, mapped()).anova(), table.p), rounds=3)
    else:
        race(job, contender, lambda: read(1 + ("two" in contender)), rounds=3)


@pytest.mark.parametrize("contender", ["fastanova", "two threads"])
def test_dask_workers(race, contender):
    def scenario(sigma2):
        data = {"x": np.linspace(0, 1, 50)}
        return fa.Scenario("~ x", data, beta=[1, 1], sigma2=sigma2, errors=stats.t(5))

    def study():
        return fa.simulate(scenario, {"sigma2": range(1, 11)}, reps=15_000_000, rng=1).tests

    job = "a study of 150,000,000 replicates, on two Dask workers"
    if contender != "fastanova":
        race(job, contender, study, rounds=2)
        return
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(n_workers=2, **options) as cluster,
        Client(cluster) as client,
        fa.config(executor=client),
    ):
        race(job, contender, study, rounds=2)


READERS = {
    "starting and reading it with Arrow": "from pyarrow import csv; "
    "csv.read_csv('m.tsv', parse_options=csv.ParseOptions(delimiter='\\t'))",
    "starting and reading it with pandas": "pandas.read_csv('m.tsv', sep='\\t')",
}


@pytest.mark.parametrize("contender", ["fastanova", *READERS])
@pytest.mark.parametrize("samples_in", ["columns", "rows"])
def test_the_screen_command(race, normal, tmp_path, samples_in, contender):
    ids = [f"s{k}" for k in range(500)]
    matrix = pd.DataFrame(normal((20_000, 500)).round(5), columns=ids)
    matrix = matrix.set_axis([f"g{k}" for k in range(20_000)])
    (matrix if samples_in == "columns" else matrix.T).to_csv(tmp_path / "m.tsv", sep="\t")
    pd.DataFrame({"age": normal(500), "group": list("ab") * 250}, ids).to_csv(tmp_path / "s.csv")
    words = [sys.executable, "-c", f"import fastanova, pandas; {READERS.get(contender)}"]
    if contender == "fastanova":
        words = [Path(sys.executable).with_name("fastanova"), "screen", "m.tsv", "~ age + group"]
        words += ["--samples", "s.csv", "--term", "group", "-o", "out.tsv"]
    job = f"the screen command, 20,000 x 500 TSV, samples in {samples_in}"
    race(job, contender, lambda: subprocess.run(words, cwd=tmp_path, check=True), rounds=5)
