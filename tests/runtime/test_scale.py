"""Matrices on disk, executors and checkpoints give what a plain call gives."""

import multiprocessing
import os
import pickle
import signal
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from distributed import Client, LocalCluster
from scipy import stats
from twins import close

import fastanova as fa
from fastanova.screening import sweep

pytestmark = [
    pytest.mark.usefixtures("degenerate"),
    pytest.mark.filterwarnings("ignore::ResourceWarning"),  # a killed worker leaves sockets open
]
ROWS = 60


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def processes():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield pool


class Counting(ThreadPoolExecutor):
    calls = 0

    def submit(self, *arguments):
        self.calls += 1
        return super().submit(*arguments)


@pytest.fixture
def threads():
    with Counting(3) as pool:
        yield pool


@pytest.fixture
def data(rng):
    return {"x": rng.normal(size=ROWS), "g": np.resize(list("abc"), ROWS)}


@pytest.fixture
def Y(rng, data):
    """Responses for every route."""
    Y = rng.normal(size=(ROWS, 2500))
    Y[:, 5:1200:7] = np.where(rng.random((ROWS, 171)) < 0.1, np.nan, Y[:, 5:1200:7])
    Y[:, 1500], Y[:, 2400], Y[data["g"] == "a", 30] = 0.7, 3 * data["x"] + 1e-9 * Y[:, 0], np.nan
    Y[17] = np.nan
    return Y


def scenario(sigma2, heavy=False):
    errors = stats.t(5) if heavy else "normal"
    return fa.Scenario(
        "~ x", {"x": np.arange(20.0)}, mean=lambda d: d["x"] / 9, sigma2=sigma2, errors=errors
    )


def frames_of(result):
    if isinstance(result, fa.Fit):
        return [result.tidy(), result.anova(2).to_frame(), result.glance()]
    return [result.tests, result.estimates] if isinstance(result, fa.Study) else [result.to_frame()]


def same(result, expected, exact=True):
    for frame, other in zip(frames_of(result), frames_of(expected), strict=True):
        pd.testing.assert_frame_equal(frame, other, check_exact=exact, rtol=1e-12, atol=1e-12)


def jobs(rng, data, Y):
    X, weights = rng.integers(-1, 3, (ROWS, 30_000), dtype=np.int8), rng.uniform(1, 2, Y.shape)
    long = {name: rng.normal(size=3000) for name in "xy"} | {"key": rng.integers(0, 400, 3000)}
    stack, fit = rng.normal(size=(2, 2100, 12)), fa.lm("~ x + g", data, y=Y[:, :500])
    methods = {"plain": {}, "own": lambda data, Y: fa.ols(data["x"], Y, cov="HC1")}
    grid = {"sigma2": [1, 4], "heavy": [False, True]}
    return {
        "lm": lambda: fa.lm("~ x + g", data, y=Y),
        "robust": lambda: fa.lm("~ x + g", data, y=Y, cov="HC3"),
        "cell weights": lambda: fa.lm("~ x + g", data, y=Y, weights=weights),
        "stack": lambda: fa.ols_stack(*stack),
        "groups": lambda: fa.lm("y ~ x", long, by="key"),
        "oneway": lambda: fa.oneway(np.tile(Y, 8), data["g"]),
        "simulate": lambda: fa.simulate(scenario, grid, reps=150_000, rng=1),
        "methods": lambda: fa.simulate(scenario, grid, reps=3000, rng=1, methods=methods),
        "scan": lambda: fa.scan(X, Y[:, :40], data, p_threshold=1e-3, missing=-1),
        "top": lambda: fa.scan(X, Y[:, :3], data, top=5, missing=-1),
        "bootstrap": lambda: fa.bootstrap(fit, "residual", 199, rng=1),
        "one bootstrap": lambda: fa.bootstrap(fit[5], "pairs", 2999, "studentized", rng=1),
        "permutations": lambda: fa.permutation_test(fit, "g", 999, rng=1),
        "enumeration": lambda: fa.permutation_test(fa.ols(np.arange(6), Y[:6, :5]), "x1"),
    }


@pytest.mark.parametrize("kind", ["client", "processes", "threads"])
def test_an_executor_changes_no_bit(request, rng, data, Y, kind):
    executor = request.getfixturevalue(kind)
    for name, job in jobs(rng, data, Y).items():
        before = getattr(executor, "calls", None)
        with fa.config(executor=executor):
            result = job()
        same(result, job())
        assert before is None or executor.calls >= before + 2, name


def test_every_result_pickles(rng, data, Y):
    fit, formulas = fa.lm("~ x + g", data, y=Y[:, :50]), ["~ x", "~ g"]
    others = [fit.anova(3), fit.test("gb = gc"), fa.moderate(fit), fit[3:9]]
    others += [
        fa.compare_models(formulas, data, y=Y),
        fa.compare(fa.lm("~ x", data, y=Y[:, :50]), fit),
    ]
    for result in [*others, *(job() for job in jobs(rng, data, Y).values())]:
        same(pickle.loads(pickle.dumps(result)), result)
    chosen = fa.lm("~ x + g", data, y=Y)[[7, 5]]
    close(pickle.loads(pickle.dumps(chosen)).residuals(), chosen.residuals(), 0)
    assert len(pickle.dumps(chosen)) < Y.nbytes / 5


def test_errors_come_back_from_workers(client, data, Y):
    with fa.config(executor=client), pytest.raises(ValueError, match="the predictor 1 is infinite"):
        fa.scan(np.column_stack([data["x"], np.full(ROWS, np.inf)]), Y[:, :9])
    with pytest.raises(TypeError, match="executor must"), fa.config(executor=4):
        pass


def test_a_worker_is_killed_midway(client, tmp_path):
    def method(data, Y):
        marks = tmp_path / "calls"
        if multiprocessing.parent_process():
            with marks.open("a") as file:
                file.write(".")
            if marks.stat().st_size >= 4 and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
        return fa.ols(data["x"], Y)

    def study():
        return fa.simulate(
            scenario, {"sigma2": range(1, 13)}, reps=2000, rng=1, methods={"m": method}
        )

    with fa.config(executor=client):
        result = study()
    assert (tmp_path / "killed").exists()
    same(result, study())
    client.wait_for_workers(2, timeout=120)


@pytest.mark.parametrize("chunks", [(ROWS, 700), (25, 300), (ROWS, 11)])
def test_a_dask_array_is_fitted_where_it_lives(client, data, Y, chunks, monkeypatch):
    Y = Y[:, : 40 * chunks[1]]
    lazy, gathered = client.persist(da.from_array(Y, chunks)), []
    compute = da.Array.compute
    monkeypatch.setattr(
        da.Array, "compute", lambda x, **k: gathered.append(x.size) or compute(x, **k)
    )
    with fa.config(executor=client):
        fit = fa.lm("~ x + g", data, y=lazy)
        found = fa.scan(lazy, data["x"], top=3)
        assert max(gathered) <= max(Y.shape)
        close(fit[5].residuals(), fa.lm("~ x + g", data, y=Y[:, 5]).residuals(), 1e-12, 1e-12)
    keep = np.arange(Y.shape[1]) != 2400  # its residuals are a billionth of it
    same(fit[keep], fa.lm("~ x + g", data, y=Y)[keep], exact=False)
    same(found, fa.scan(Y, data["x"], top=3), exact=False)


@pytest.fixture(params=["memmap", "hdf5", "zarr", "big-endian memmap", "dask"])
def on_disk(request, tmp_path):
    files = []

    def store(values):
        path = tmp_path / f"{len(os.listdir(tmp_path))}.npy"
        if "memmap" in request.param:
            np.save(
                path,
                values.astype(values.dtype.newbyteorder(">" if "big" in request.param else "=")),
            )
            return np.load(path, mmap_mode="r")
        if request.param == "hdf5":
            files.append(h5py.File(path, "w"))
            return files[-1].create_dataset("y", data=values, chunks=(16, 128))
        stored = zarr.create_array(str(path), data=values, chunks=(32, 500))
        return stored if request.param == "zarr" else da.from_zarr(stored)

    yield store
    for file in files:
        file.close()


def test_a_matrix_on_disk(rng, data, Y, on_disk, monkeypatch):
    monkeypatch.setattr(sweep, "_BLOCK_CELLS", 1 << 15)
    data["x"], weights = data["x"].round(), rng.uniform(1, 2, Y.shape)
    stored, stored_weights = on_disk(Y), on_disk(weights)
    with fa.config(memory=2e6):
        fit, expected = fa.lm("~ x * g", data, y=stored), fa.lm("~ x * g", data, y=Y)
        same(fit, expected)
        same(fit.anova(3), expected.anova(3))
        same(fit.lack_of_fit(), expected.lack_of_fit())
        same(
            fa.ols(data["x"], stored, weights=stored_weights), fa.ols(data["x"], Y, weights=weights)
        )
        same(fa.oneway(stored, data["g"]), fa.oneway(Y, data["g"]))
        same(
            fa.scan(stored, stored, top=1, windows=(0, 900)), fa.scan(Y, Y, top=1, windows=(0, 900))
        )
        same(
            fa.permutation_test(fit, "g", 99, rng=1), fa.permutation_test(expected, "g", 99, rng=1)
        )
        same(
            fa.bootstrap(fit[::9], "wild", 99, rng=1),
            fa.bootstrap(expected[::9], "wild", 99, rng=1),
        )
        same(
            fa.compare_models(["~ x", "~ g"], data, y=stored),
            fa.compare_models(["~ x", "~ g"], data, y=Y),
        )
        close(fa.f_regression(stored, data["x"]), fa.f_regression(Y, data["x"]), 0)
        close(fit.diagnostics(), expected.diagnostics(), 0)
        close(fit[[900, 5]].influence(), expected[[900, 5]].influence(), 0)
        assert repr(fit[5].summary()) == repr(expected[5].summary())

    thawed = pickle.loads(pickle.dumps(fit))
    same(thawed[:9], expected[:9])
    with pytest.raises(ValueError, match="pickled without"):
        thawed[0].residuals()
    close(pickle.loads(pickle.dumps(fit[:9])).fitted(), expected[:9].fitted(), 0)


def test_a_matrix_on_disk_is_read_within_the_memory_setting(rng, tmp_path):
    with h5py.File(tmp_path / "y.h5", "w") as file:
        y = file.create_dataset("y", data=rng.normal(size=(1000, 10_000)))
        x = rng.normal(size=1000)
        fa.ols(x, y[:, :100])
        tracemalloc.start()
        with fa.config(memory=8e6):
            fit = fa.ols(x, y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 8e6
        y[3, 4] = 0.0
        with pytest.raises(RuntimeError, match="overwritten"):
            fit[4].residuals()
