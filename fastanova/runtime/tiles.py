"""Run a task over tiles of a range, on threads that last for the one call.

A pool that outlived the call would hang after a fork, and Numba's own parallel layers
abort under concurrent callers or a fork. Tiles depend only on the size of the job, so the
settings never change a result, and are short, so that Ctrl-C is soon heard.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from traceback import walk_stack
from typing import Any, TypeVar

from . import settings

Work = TypeVar("Work")
Result = TypeVar("Result")

_TILE_NANOSECONDS = 400_000
_LONGEST_UNHEARD = 1e8
_QUIET_SECONDS = 2.0
_cancelled: ContextVar[threading.Event | None] = ContextVar("fastanova_cancelled", default=None)


class _Cancelled(Exception):
    """Another thread of this job has failed, or been interrupted."""


def within_a_tile() -> bool:
    return _cancelled.get() is not None


@contextmanager
def on_one_thread(cancelled: threading.Event | None = None) -> Iterator[None]:
    token = _cancelled.set(cancelled or threading.Event())
    try:
        yield
    finally:
        _cancelled.reset(token)


def raise_if_cancelled() -> None:
    """For a tile that cannot be short, between its steps."""
    cancelled = _cancelled.get()
    if cancelled is not None and cancelled.is_set():
        raise _Cancelled


def tile_size(nanoseconds_each: float, multiple: int = 1) -> int:
    """How many items make a tile, given a rough cost for one."""
    return max(1, round(_TILE_NANOSECONDS / nanoseconds_each / multiple)) * multiple


def _bytes_in(work: Any) -> int:
    return sum(map(_bytes_in, work)) if isinstance(work, tuple) else getattr(work, "nbytes", 0)


class Progress:
    """A bar that appears only once the job has proved slow."""

    def __init__(self, total: int) -> None:
        wanted = False if within_a_tile() or total < 2 else settings.current().progress
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self.due = time.monotonic() + _QUIET_SECONDS
        self.wanted = watched if wanted is None else wanted
        self.total = total
        self.bar: Any = None

    def show(self, done: int) -> None:
        if self.bar is not None:
            self.bar.update(done - self.bar.n)
        elif self.wanted and time.monotonic() > self.due:
            from tqdm.auto import tqdm

            self.bar = tqdm(total=self.total, initial=done, unit="tile", leave=False)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()


def map_tiles(
    task: Callable[[int, int, Work], object],
    count: int,
    size: int,
    new_work: Callable[[], Work],
    room: int = 0,
    longest: float = 0.0,
) -> None:
    """Call ``task(start, stop, work)`` for each tile. Each thread has its own ``work``.

    The last tile takes the remainder, so no tile of several is shorter than ``size``.
    ``room`` is about the bytes that a tile allocates for itself. Where even the smallest
    tile can be slow, ``longest`` is about its nanoseconds.
    """
    if count == 0:
        return
    work = new_work()
    tiles = count // size
    if tiles < 2:
        interruptibly(lambda: task(0, count, work), longest)
        return
    if within_a_tile():  # the threads are already busy
        for tile in range(tiles):
            raise_if_cancelled()
            task(tile * size, count if tile == tiles - 1 else (tile + 1) * size, work)
        return
    chosen = settings.current()
    threads = min(chosen.threads, tiles, max(1, chosen.memory // max(1, room + _bytes_in(work))))
    waiting, lock, cancelled = iter(range(tiles)), threading.Lock(), threading.Event()
    progress = Progress(tiles)

    def drain(work: Work, report: bool) -> None:
        try:
            with on_one_thread(cancelled):
                while not cancelled.is_set():
                    with lock:
                        tile = next(waiting, None)
                    if tile is None:
                        return
                    task(tile * size, count if tile == tiles - 1 else (tile + 1) * size, work)
                    if report:
                        progress.show(tile + 1)
        except _Cancelled:
            pass
        except BaseException:
            cancelled.set()  # an error or an interrupt stops the other threads too
            raise

    def drain_on_all_threads() -> None:
        with ThreadPoolExecutor(threads) as pool:
            helpers = [pool.submit(lambda: drain(new_work(), False)) for _ in range(threads - 1)]
            try:
                drain(work, True)
                for helper in helpers:
                    helper.result()
            finally:
                cancelled.set()
                progress.close()

    try:
        interruptibly(drain_on_all_threads, longest)
    finally:
        cancelled.set()


def collect_tiles(
    task: Callable[[int, int, Work], Result],
    count: int,
    size: int,
    new_work: Callable[[], Work],
    room: int = 0,
) -> list[Result]:
    """``map_tiles``, with what the tiles return, in their order."""
    results: dict[int, Result] = {}

    def keep(start: int, stop: int, work: Work) -> None:
        results[start] = task(start, stop, work)

    map_tiles(keep, count, size, new_work, room)
    return [results[start] for start in sorted(results)]


def interruptibly(task: Callable[[], Result], nanoseconds: float) -> Result:
    """Run a long step that cannot be split. After Ctrl-C it ends by itself, unheeded."""
    if nanoseconds < _LONGEST_UNHEARD:
        return task()
    outcome: Future[Result] = Future()
    held: list[dict[str, Any]] = []

    def run() -> None:
        try:
            outcome.set_result(task())
        except BaseException as error:
            outcome.set_exception(error)
        held.clear()

    try:
        threading.Thread(target=run, daemon=True).start()
        return outcome.result()
    finally:
        if not outcome.done():  # it goes on using the callers' arrays, by their bare addresses
            held.extend(dict(frame.f_locals) for frame, _ in walk_stack(sys._getframe(1)))


def progress_over(steps: Sequence[Result]) -> Iterator[Result]:
    """Steps that must go in order, each with tiles of its own, under one bar."""
    progress = Progress(len(steps))
    try:
        for done, step in enumerate(steps):
            progress.show(done)
            yield step
    finally:
        progress.close()


def map_ranges(task: Callable[[int, int], object], count: int, size: int) -> None:
    """``map_tiles`` for a task that needs no scratch space."""
    map_tiles(lambda start, stop, _: task(start, stop), count, size, tuple)
