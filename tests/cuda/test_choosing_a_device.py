import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import pytest

import fastanova as fa
from fastanova.runtime import settings


def test_without_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ImportError, match=r"needs cupy: pip install 'fastanova\[cuda\]'"):
        fa.set_config(device="cuda")
    assert settings.current().device == "cpu"


def test_without_a_gpu(cuda, monkeypatch):
    def fail():
        raise RuntimeError("cudaErrorNoDevice")

    monkeypatch.setattr(sys.modules["cupy"].cuda.runtime, "getDeviceCount", fail)
    with pytest.raises(OSError, match=r"needs an NVIDIA GPU.*cudaErrorNoDevice"):
        fa.set_config(device="cuda")


@pytest.mark.parametrize("device", ["gpu", "cuda:1", 0])
def test_an_unknown_device(device):
    with pytest.raises(ValueError, match='"cpu" or "cuda"'):
        fa.set_config(device=device)


def test_the_cpu_never_imports_cupy():
    code = "import fastanova as fa, sys; fa.scan, fa.permutation_test; print('cupy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_the_card_comes_before_an_executor(cuda, rng):
    X, Y = rng.normal(size=(30, 900)), rng.normal(size=(30, 100))
    expected = fa.scan(X, Y, p_threshold=1e-3).to_frame()
    with ProcessPoolExecutor(1) as executor:
        pass
    with fa.config(device="cuda", executor=executor):  # which would now refuse any work
        np.testing.assert_allclose(fa.scan(X, Y, p_threshold=1e-3).to_frame(), expected, 1e-10)


def test_the_command(cuda, rng, run, monkeypatch):
    for name, count in (("x", 300), ("y", 80)):
        frame = pd.DataFrame(rng.normal(size=(30, count))).add_prefix(name).add_prefix("s", axis=0)
        frame.to_csv(f"{name}.csv", index_label="id")
    words = "scan", "x.csv", "y.csv", "--p-threshold", 1e-3
    run(*words, "-o", "cpu.csv")
    run(*words, "-o", "card.csv", "--device", "cuda")
    pd.testing.assert_frame_equal(pd.read_csv("card.csv"), pd.read_csv("cpu.csv"), rtol=1e-10)
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert "fastanova[cuda]" in run(*words, "--device", "cuda", status=1)[1]


def test_a_real_card_was_used(has_gpu):
    if not has_gpu:
        pytest.skip("no GPU, so the tests of tests/cuda ran only on the twin of CuPy")
    with fa.config(device="cuda"):
        assert sys.modules["cupy"].cuda.runtime.memGetInfo()[1] > 0
