import os
import shutil
import warnings
from pathlib import Path

import hypothesis
import matplotlib
import numpy as np
import pytest

import fastanova as fa
from fastanova.cli.main import main
from fastanova.kernels.simd.compiling import ENTRY_POINTS

matplotlib.use("agg")
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None
)
hypothesis.settings.load_profile("seeded")


def _absent(reason):
    """CI must run every test, so there a missing reference is a failure."""
    (pytest.fail if os.environ.get("FASTANOVA_NO_SKIPS") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def reference():
    default = Path(__file__).parents[2] / "shared" / "reference"
    folder = Path(os.environ.get("FASTANOVA_REFERENCE", default))
    if not folder.is_dir():
        _absent("the results from R and NIST are absent; set FASTANOVA_REFERENCE to their folder")
    return folder


@pytest.fixture(scope="session")
def rscript():
    return shutil.which("Rscript") or _absent("R is not installed")


@pytest.fixture
def rng():
    return np.random.default_rng(2027)


@pytest.fixture
def degenerate():
    """For tests whose responses may be degenerate, and that are not about the warning."""
    with warnings.catch_warnings(action="ignore", category=fa.FitWarning):
        yield


@pytest.fixture(scope="session", autouse=True)
def one_signature_for_each_kernel():
    """Two signatures, saved by two processes at once, can corrupt Numba's cache."""
    yield
    assert {
        kernel.__name__: kernel.signatures for kernel in ENTRY_POINTS if len(kernel.signatures) > 1
    } == {}


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Call the command in a folder of its own. Gives its output and its messages."""
    monkeypatch.chdir(tmp_path)

    def call(*words, status=0):
        try:
            code = main(list(map(str, words)))
        except SystemExit as stop:
            code = stop.code
        out, err = capsys.readouterr()
        assert status in (code, None), err
        return (out, err) if status is not None else (code, out, err)

    return call
