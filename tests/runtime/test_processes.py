"""Starting up, and being called from other threads and processes."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import fastanova as fa

SLOPE = "import fastanova as fa; print(round(fa.ols([1, 2, 3], [1, 3, 7]).coef[1], 9))"
CALLERS = """
import multiprocessing, sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
import numpy as np
import fastanova as fa

def everything(_=None):
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(40, 2)), rng.normal(size=(40, 100_000))
    Y[0, ::50] = np.nan
    with fa.config(threads=2):
        few = fa.ols(X, Y[:, :300])
        truth = fa.Scenario("~ x", {"x": X[:, 0]}, beta=[0, 1], sigma2=1)
        results = [
            fa.ols(X, Y).anova().p,
            fa.scan(Y[:, :2000], Y[:, 2000:2300], X, p_threshold=1e-3).to_frame().p_value,
            fa.bootstrap(few, n_resamples=200, rng=1).to_frame().select_dtypes("number"),
            fa.permutation_test(few, "x1", 200, rng=1).p_fwer,
            fa.simulate(truth, reps=100_000, rng=1).tests.rejection_rate,
        ]
    return [np.asarray(result, float).tobytes() for result in results]

def pool_of(kind):
    if kind == "threads":
        return ThreadPoolExecutor(3)
    if kind != "dask":
        return ProcessPoolExecutor(2, multiprocessing.get_context(kind))
    from distributed import Client
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    return Client(n_workers=1, threads_per_worker=3, **local)

if __name__ == "__main__":
    expected = everything()
    with pool_of(sys.argv[1]) as pool:
        calls = [pool.submit(everything, k) for k in range(3)]
        print(all(call.result() == expected for call in calls))
"""
IMPATIENT = """
import signal
from numba.core import event
import fastanova as fa

class CtrlC(event.Listener):
    left = 3

    def on_start(self, _):
        if self.left:
            self.left -= 1
            signal.raise_signal(signal.SIGINT)

    def on_end(self, _):
        pass

signal.signal(signal.SIGINT, signal.default_int_handler)
compiling = event.RecordingListener()
event.register("numba:compile", compiling)
event.register("numba:run_pass", CtrlC())
heard = 0
while True:
    try:
        slope = fa.ols([1, 2, 3], [1, 3, 7]).coef[1]
        break
    except KeyboardInterrupt:
        heard += 1
begun = [(id(x.data["dispatcher"]), x.data["args"]) for _, x in compiling.buffer if x.is_start]
print(round(slope, 9), heard > 0, len(begun) == len(set(begun)))
"""


def python(*words, cwd=None, **environment):
    inherited = {key: value for key, value in os.environ.items() if key not in environment}
    done = subprocess.run(
        [sys.executable, *words],
        cwd=cwd,
        env=inherited | {key: str(value) for key, value in environment.items() if value},
        capture_output=True,
        text=True,
        check=False,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.parametrize("kind", ["threads", "fork", "spawn", "dask"])
def test_any_caller_gets_the_same_bits(tmp_path, kind):
    (tmp_path / "callers.py").write_text(CALLERS)
    assert python(tmp_path / "callers.py", kind) == ["True"]


def test_a_table_from_arrays_needs_no_heavy_import():
    code = "import sys, fastanova as fa; str(fa.ols([1, 2, 4], [1, 3, 4]).anova())"
    loaded = python("-c", code + "; print(*sys.modules)")
    assert not {"pandas", "scipy.stats", "narwhals", "tqdm"} & set(loaded)


@pytest.fixture
def installed(tmp_path):
    """A copy of the package without compiled kernels, in the folder where Python will start."""
    ignore = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(Path(fa.__file__).parent, tmp_path / "fastanova", ignore=ignore)


def test_an_empty_cache_is_shared_and_an_upgrade_outdates_it(installed):
    def start(code):
        return python("-c", code, cwd=installed.parent, NUMBA_CACHE_DIR=None)

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(start, [SLOPE] * 2)) == [["3.0"]] * 2
    compiled = f"""{SLOPE}
from fastanova.kernels.simd.compiling import ENTRY_POINTS
print(any(kernel.stats.cache_misses for kernel in ENTRY_POINTS))
print(any(kernel.stats.cache_hits for kernel in ENTRY_POINTS))"""
    assert start(compiled) == ["3.0", "False", "True"]
    with open(installed / "kernels" / "simd" / "lanes.py", "a") as helpers:  # no kernel's own file
        helpers.write("\n")
    assert start(compiled) == ["3.0", "True", "False"]


def test_ctrl_c_never_leaves_a_kernel_half_compiled(tmp_path):
    """One that was cut short would be begun again."""
    assert python("-c", IMPATIENT, NUMBA_CACHE_DIR=tmp_path) == ["3.0", "True", "True"]


def test_nowhere_to_write_a_cache(installed):
    for package in list((installed / "kernels").rglob("__init__.py")):
        blocked = package.with_name("__pycache__")
        blocked.touch()  # unlike permissions, a file in the way stops the superuser too
    places = {"NUMBA_CACHE_DIR": blocked, "XDG_CACHE_HOME": blocked, "HOME": blocked}
    assert python("-c", SLOPE, cwd=installed.parent, **places) == ["3.0"]
    assert not list(installed.parent.rglob("*.nbi"))


def test_the_cache_is_named_for_the_processor():
    def name(**settings):
        code = (
            "from fastanova.kernels.inference import wald; print(wald.answer.py_func.__qualname__)"
        )
        return subprocess.check_output([sys.executable, "-c", code], env=os.environ | settings)

    unlike = {}, {"NUMBA_CPU_NAME": "generic"}, {"NUMBA_CPU_FEATURES": "+sse2"}
    assert len({name(**settings) for settings in unlike}) == 3
    assert name() == name()


@pytest.mark.parametrize(
    "change", ["resize(4000, 1)", "resize(4000)", "__setattr__('dtype', 'f4')"]
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_fit_has_its_own_view_of_the_data(rng, change):
    Y, weights = rng.normal(size=(40, 100)), rng.random((40, 100))
    fit = fa.ols(range(40), Y, weights=weights)
    expected = fit.influence().studentized
    for array in (Y, weights):
        eval(f"array.{change}", {"array": array})
    assert (fit.influence().studentized == expected).all()
