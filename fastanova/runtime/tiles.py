"""Run a task over tiles of a range, on threads.

A tile is a run of consecutive items. Tiles depend only on the size of the job, so no setting
affects results. They are short, so that Ctrl-C takes effect quickly.
"""

import threading
from collections.abc import Callable
from contextlib import closing
from typing import Any, NamedTuple

from fastanova.runtime import settings
from fastanova.runtime.background import alongside, interruptibly
from fastanova.runtime.cancelling import Cancelled, on_one_thread, raise_if_cancelled, within_a_tile
from fastanova.runtime.progress import Progress

# Bounds on a tile's duration in nanoseconds. The shortest just repays starting a thread.
_SHORTEST, _LONGEST = 60_000, 400_000
_TILES_A_SHORT_JOB = 8


class Tiling(NamedTuple):
    """``total`` items in tiles of ``size``, each taking about ``nanoseconds``, if that is known.

    A remainder joins the last tile, unless it has at least ``least`` items.
    """

    total: int
    size: int
    least: int | None = None
    nanoseconds: float = 0.0

    @property
    def tiles(self) -> int:
        return max(1, (self.total - (self.least or self.size)) // self.size + 1)

    def bounds(self, tile: int) -> tuple[int, int]:
        start = tile * self.size
        return start, start + self.size if tile + 1 < self.tiles else self.total


def tile_size(nanoseconds_each: float, multiple: int = 1, nanoseconds: float = _LONGEST) -> int:
    """How many items make a tile, given a rough cost for one."""
    return max(1, round(nanoseconds / nanoseconds_each / multiple)) * multiple


def by_cost(total: int, nanoseconds_each: float, multiple: int = 1) -> Tiling:
    """Tile a job by its cost per item, in multiples of ``multiple``. Short jobs get short tiles."""
    whole = total * nanoseconds_each
    if whole < 2 * _SHORTEST:
        return Tiling(total, total + 1)
    wanted = min(_LONGEST, max(_SHORTEST, whole / _TILES_A_SHORT_JOB))
    size = tile_size(nanoseconds_each, multiple, wanted)
    return Tiling(total, size, multiple, min(total, size) * nanoseconds_each)


def _bytes_in(work: Any) -> int:
    return sum(map(_bytes_in, work)) if isinstance(work, tuple) else getattr(work, "nbytes", 0)


def map_tiles[Work](
    task: Callable[[int, int, Work], object],
    tiling: Tiling,
    new_work: Callable[[], Work],
    room: int = 0,
) -> None:
    """Call ``task(start, stop, work)`` for each tile. Each thread has its own ``work``.

    ``room`` is about the bytes that a tile allocates for itself.
    """
    if tiling.total == 0:
        return
    work, tiles = new_work(), tiling.tiles
    if tiles == 1:
        interruptibly(lambda: task(0, tiling.total, work), tiling.nanoseconds)
        return
    if within_a_tile():  # the threads are already busy
        for tile in range(tiles):
            raise_if_cancelled()
            task(*tiling.bounds(tile), work)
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
                    task(*tiling.bounds(tile), work)
                    if report:
                        progress.show(tile + 1)
        except Cancelled:
            pass
        except BaseException:
            cancelled.set()  # an error or an interrupt stops the other threads too
            raise

    def drain_on_all_threads() -> None:
        with closing(progress):
            alongside(lambda: drain(work, True), [lambda: drain(new_work(), False)] * (threads - 1))

    try:
        interruptibly(drain_on_all_threads, tiling.nanoseconds)
    finally:
        cancelled.set()


def collect_tiles[Work, Result](
    task: Callable[[int, int, Work], Result],
    tiling: Tiling,
    new_work: Callable[[], Work],
    room: int = 0,
) -> list[Result]:
    """Run ``map_tiles``, and return the tiles' results in order."""
    results: dict[int, Result] = {}

    def keep(start: int, stop: int, work: Work) -> None:
        results[start] = task(start, stop, work)

    map_tiles(keep, tiling, new_work, room)
    return [results[start] for start in sorted(results)]


def map_ranges(task: Callable[[int, int], object], tiling: Tiling) -> None:
    """``map_tiles`` for a task that needs no scratch space."""
    if tiling.total and tiling.size > tiling.total and not tiling.nanoseconds:
        task(0, tiling.total)
    else:
        map_tiles(lambda start, stop, _: task(start, stop), tiling, tuple)
