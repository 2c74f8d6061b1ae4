"""Threads, settings and memory."""

import gc
import signal
import threading
import time
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastanova as fa
from fastanova.kernels.simd.views import view_of
from fastanova.runtime import progress, settings, tiles
from fastanova.runtime.tiles import Tiling


def test_settings_never_change_a_bit(rng):
    X, Y = rng.normal(size=(60, 3)), rng.normal(size=(60, 120_000))
    Y[:, ::3][rng.random((60, 40_000)) < 0.02] = np.nan

    def results(options):
        with fa.config(**options):
            fit = fa.ols(X, Y)
            return np.vstack([fit.anova().p, fit.anova(2).neg_log10_p, fit.se])

    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(
            results, [{"threads": 1}, {"threads": 4}, {"threads": 2, "memory": 1}]
        )
    assert all(np.array_equal(first, other) for other in others)


def test_settings_nest_and_follow_the_environment(monkeypatch):
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "1,4")
    monkeypatch.setattr(settings, "_defaults", {})
    assert settings.current().threads == 1
    fa.set_config(threads=5)
    with fa.config(threads=3), fa.config(memory=2e9):
        assert (settings.current().threads, settings.current().memory) == (3, 2_000_000_000)
    assert settings.current().threads == 5


def test_memory_limits_the_threads():
    used = set()
    with fa.config(threads=4, memory=1000):
        tiles.map_tiles(
            lambda *_: used.add(threading.get_ident()), Tiling(10_000, 1), lambda: np.zeros(100)
        )
    assert used == {threading.get_ident()}


def test_an_interrupt_stops_every_thread():
    done, main = [], threading.get_ident()

    def task(start, stop):
        if threading.get_ident() == main:
            raise KeyboardInterrupt
        done.append(threading.Event().wait(0.001))

    with fa.config(threads=2), pytest.raises(KeyboardInterrupt):
        tiles.map_ranges(task, Tiling(10_000, 1))
    stopped_at = len(done)
    time.sleep(0.02)
    assert len(done) == stopped_at < 5_000


@pytest.mark.parametrize("count", [1, 100])
def test_an_interrupt_does_not_wait_for_a_long_tile(request, count):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    started, released, finished = [], threading.Event(), []
    arrays, freed = [], threading.Event()

    def caller():
        addressed = np.zeros(3)
        arrays.append(weakref.ref(addressed, lambda _: freed.set()))
        tiles.map_tiles(partial(task, view_of(addressed)), tiles.by_cost(count, 1e10), tuple)

    def task(view, start, stop, work):
        started.append(start)
        if start == 0:
            signal.raise_signal(signal.SIGINT)  # on this thread, so it wakes no other
        finished.append(released.wait(30))
        released.set()

    with fa.config(threads=2), pytest.raises(KeyboardInterrupt):
        caller()
    gc.collect()
    assert not finished
    assert arrays[0]() is not None
    released.set()
    assert any(gc.collect() >= 0 and freed.wait(0.1) for _ in range(300))
    assert len(started) <= 2


def test_a_slow_step_shows_progress(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", -1.0)
    for wanted in (True, False):
        with fa.config(threads=1, progress=wanted):
            tiles.map_ranges(lambda start, stop: None, Tiling(10, 1))
        assert ("tile" in capsys.readouterr().err) == wanted


@pytest.mark.parametrize(("order", "dtype"), [("C", "f8"), ("F", "f4"), ("C", "i2")])
def test_y_is_not_copied(rng, order, dtype):
    X, Y = (
        rng.normal(size=(1000, 2)),
        rng.integers(0, 1000, (1000, 10_000)).astype(dtype, order=order),
    )
    fa.ols(X, Y).anova().p.sum()  # compiling allocates
    tracemalloc.start()
    with fa.config(threads=2):
        fa.ols(X, Y).anova().p.sum()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < Y.nbytes / 8


@given(st.integers(1, 10**5), st.floats(0.01, 1e7), st.sampled_from([1, 8, 256]))
def test_tiles_cover_the_job_and_none_is_too_short(total, cost, multiple):
    tiling = tiles.by_cost(total, cost, multiple)
    starts, stops = np.array([tiling.bounds(tile) for tile in range(tiling.tiles)]).T
    assert [*starts, total] == [0, *stops]
    assert (stops - starts >= min(multiple, total)).all()
    assert not (starts % multiple).any()


@pytest.mark.parametrize("count", [1, 50])
def test_other_threads_have_the_callers_settings(count):
    seen = set()
    with fa.config(threads=3, memory=12345):
        tiles.map_ranges(lambda *_: seen.add(settings.current().memory), tiles.by_cost(count, 1e10))
    assert seen == {12345}
