"""Time each contender on each job, then print every rival's time over fastanova's."""

import os
import platform
import shutil
import subprocess
import time
import tracemalloc
from collections import defaultdict
from importlib.metadata import version
from statistics import geometric_mean
from timeit import timeit

import numpy as np
import pytest

OURS = "fastanova"
SECONDS = defaultdict(dict)
MEGABYTES = {}


def working_megabytes(run):
    """The peak, less what the result keeps. Kernels allocate nothing, so NumPy sees it all."""
    tracemalloc.start()
    result = run()
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    del result
    return (peak - kept) / 1e6


@pytest.fixture
def race(benchmark):
    """``share`` is the part of the job that a slow rival is timed on. A job that times a part of
    itself gives that by ``seconds``. Without ``rounds``, they fill a quarter of a second."""

    def measure(job, contender, run, rounds=9, share=1.0, seconds=None):
        benchmark.group = job
        time.sleep(0.3)  # BLAS threads spin for a while after their last call
        run()
        if rounds is None:
            rounds = max(3, min(200, int(0.25 / timeit(run, number=1))))
        benchmark.pedantic(run, rounds=rounds)
        SECONDS[job][contender] = seconds() if seconds else benchmark.stats.stats.median / share
        if contender == OURS and not seconds:
            MEGABYTES[job] = working_megabytes(run)
        benchmark.extra_info.update(
            contender=contender, seconds=SECONDS[job][contender], megabytes=MEGABYTES.get(job)
        )

    return measure


@pytest.fixture
def live_r(tmp_path):
    """Load matrices in a live R, and return a function that has it evaluate a call."""
    sessions = []

    def start(package, call, **matrices):
        check = ["Rscript", "-e", f"library({package})"]
        if not shutil.which("Rscript") or subprocess.run(check, capture_output=True).returncode:
            pytest.skip(f"R with {package} is not installed")
        code = f"library({package}); input <- file('stdin', 'r');"
        for name, matrix in matrices.items():
            matrix.T.tofile(tmp_path / name)
            code += f"{name} <- matrix(readBin('{name}', 0, {matrix.size}), {len(matrix)});"
        code += f"while (length(readLines(input, 1))) {{ {call}; writeLines('done') }}"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        session = subprocess.Popen(["Rscript", "-e", code], cwd=tmp_path, text=True, **pipes)
        sessions.append(session)

        def run():
            print(file=session.stdin, flush=True)
            assert session.stdout.readline() == "done\n"

        return run

    yield start
    for session in sessions:
        session.communicate()


@pytest.fixture
def limma(live_r):
    return lambda X, Y: live_r("limma", "lmFit(Y, cbind(1, X))", X=X, Y=Y.T)


@pytest.fixture
def normal():
    return np.random.default_rng(0).standard_normal


def machine():
    packages = ("numpy", "scipy", "numba", "statsmodels", "scikit-learn", "polars-ds", "nilearn")
    versions = ", ".join(f"{name} {version(name)}" for name in packages)
    return f"{os.cpu_count()} cores, Python {platform.python_version()}, {versions}"


def pytest_benchmark_update_machine_info(machine_info):
    machine_info["described"] = f"{machine_info['cpu']['brand_raw']}, {machine()}"


def pytest_terminal_summary(terminalreporter):
    write = terminalreporter.write_line
    terminalreporter.section("median times, and each rival's over fastanova's")
    write(machine())
    main_ratios = []
    for job, seconds in SECONDS.items():
        ours = seconds.pop(OURS, None)
        if ours is None:
            continue
        memory = f", {MEGABYTES[job]:.0f} MB of working memory" if job in MEGABYTES else ""
        write(f"{job}: {ours * 1e3:.3g} ms{memory}")
        for rival, theirs in seconds.items():
            write(f"    {rival:<38}{theirs * 1e3:>12,.2f} ms{theirs / ours:>14,.2f}x")
        if job.startswith("table") and "expert NumPy" in seconds:
            main_ratios.append(seconds["expert NumPy"] / ours)
    if main_ratios:
        write(
            f"Tables against expert NumPy: {geometric_mean(main_ratios):.1f}x in the geometric "
            f"mean, {min(main_ratios):.1f}x at least"
        )
