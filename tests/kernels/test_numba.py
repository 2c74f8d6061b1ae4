"""What the kernels assume of Numba. If a new version fails here, see ``numba_internals``."""

import gc
import os
import re
import shutil
import subprocess
import sys
import weakref
from pathlib import Path

import numba
import numpy as np
import pytest

import fastanova as fa
from fastanova.kernels.simd import numba_internals
from fastanova.kernels.simd.views import view_of

PACKAGE = Path(fa.__file__).parent


def double(x):
    return 2 * x


def test_the_undocumented_options_exist():
    options = numba_internals.OPTIONS
    inner = numba.njit(**options, **numba_internals.ONLY_FOR_KERNELS)(double)
    assert numba.njit(**options)(lambda x: inner(x))(2) == 4
    with pytest.raises(Exception, match="NRT"):
        numba.njit(**options)(lambda: np.empty(3))()


def test_constants_share_one_compiled_copy():
    inner = numba.njit(double)
    numba_internals.ignore_literals(inner)
    assert numba.njit(lambda: inner(1) + inner(2))() == 6
    assert inner.signatures == [(numba.int64,)]


def test_compiling_can_be_wrapped():
    dispatcher, seen = numba.njit(double), []
    numba_internals.wrap_compiling(dispatcher, lambda run, types: seen.append(types) or run(types))
    assert (dispatcher(2.0), seen) == (4.0, [(numba.float64,)])


def test_the_cache_can_load_without_the_compiler():
    assert callable(numba.njit(cache=True)(double)._cache._load_overload)


def test_the_processor_and_the_bounds_checks_are_known():
    assert re.fullmatch(r"([-+][\w.-]+,?)*", numba_internals.CPU_FEATURES)
    assert numba_internals.checks_bounds(numba.njit(double).targetctx) in (True, False)


def test_one_module_has_all_of_numbas_internals():
    users = [x.name for x in PACKAGE.rglob("*.py") if "numba.core" in x.read_text(encoding="utf-8")]
    assert users == ["numba_internals.py"]


def imported(code="", **settings):
    call = [sys.executable, "-c", code or "import fastanova"]
    return subprocess.run(call, env=os.environ | settings, capture_output=True, text=True)


def test_disabling_the_compiler_is_refused():
    assert "cannot run with NUMBA_DISABLE_JIT" in imported(NUMBA_DISABLE_JIT="1").stderr


def test_importing_changes_no_setting_of_the_process():
    code = """
import csv, ctypes, os, signal, sys, threading, warnings, numba.extending, numpy as np
def settings():
    return (dict(os.environ), list(warnings.filters), np.geterr(), csv.field_size_limit(),
            signal.getsignal(signal.SIGINT), sys.getrecursionlimit(), threading.active_count())
before, ctypes.CDLL = settings(), None  # so that any call of mallopt would fail
import fastanova
assert settings() == before
"""
    assert imported(code, MALLOC_TRIM_THRESHOLD_="65536").stderr == ""


def test_the_caches_name_covers_every_folder(tmp_path):
    copy = shutil.copytree(
        PACKAGE, tmp_path / "fastanova", ignore=shutil.ignore_patterns("__pycache__")
    )
    code = "from fastanova.kernels.fit import oneway; print(oneway.compare_groups.__qualname__)"
    names = []
    for _ in range(2):
        names.append(subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path))
        with (copy / "kernels" / "linalg" / "gram.py").open("a") as file:
            file.write("\n")
    assert names[0] != names[1]


def test_a_view_keeps_its_array_alive():
    array = np.ones(9)
    view, alive = view_of(array), weakref.ref(array)
    del array
    gc.collect()
    assert alive() is view.array
