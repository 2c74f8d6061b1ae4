"""Send pieces of a job, each a run of whole tiles, to the executor that the settings name.

A piece runs on one thread. Which tiles make a piece never changes a result.
"""

import itertools
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from fastanova.runtime import settings
from fastanova.runtime.cancelling import on_one_thread, within_a_tile
from fastanova.runtime.memory import keeping_freed_memory
from fastanova.runtime.progress import Progress

_PIECES_A_WORKER, _WAITING_A_WORKER = 16, 3
_WORKERS_IF_UNKNOWN = 8


def chosen() -> Any:
    """Return the configured executor; None inside a tile, whose worker must not wait for others."""
    return None if within_a_tile() else settings.current().executor


def _workers(executor: Any) -> int:
    if settings.is_dask_client(executor):
        return sum(executor.nthreads().values()) or _WORKERS_IF_UNKNOWN
    return getattr(executor, "_max_workers", _WORKERS_IF_UNKNOWN)


def _opened(value: Any) -> Any:
    return pickle.loads(value) if isinstance(value, bytes) else value


def run_piece(job: Any, piece: Any) -> Any:
    function, shared = _opened(job)
    with on_one_thread(), keeping_freed_memory():
        return function(shared, *_opened(piece))


def _submitter(executor: Any, job: tuple[Callable[..., Any], Any]) -> Callable[[Any], Any]:
    if isinstance(executor, ThreadPoolExecutor):
        return lambda piece: executor.submit(run_piece, job, piece)
    import cloudpickle  # users' scenarios and methods are often lambdas

    packed = cloudpickle.dumps(job)
    if not settings.is_dask_client(executor):
        return lambda piece: executor.submit(run_piece, packed, cloudpickle.dumps(piece))
    import dask

    def submit(*call: Any) -> Any:
        # Data goes in tasks, large as they are, since scattered data dies with its worker.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}):
            return executor.submit(*call, pure=False)

    held = submit(pickle.loads, packed)
    return lambda piece: submit(run_piece, held, cloudpickle.dumps(piece))


def spread[Result](
    function: Callable[..., Result], shared: Any, pieces: Iterable[tuple[Any, ...]], count: int
) -> Iterator[Result]:
    """Yield ``function(shared, *piece)`` for each of ``count`` pieces, in order and lazily."""
    executor, progress = chosen(), Progress(count)
    waiting: deque[Any] = deque()
    try:
        if executor is None:
            for done, piece in enumerate(pieces):
                progress.show(done)
                yield function(shared, *piece)
            return
        sent = map(_submitter(executor, (function, shared)), pieces)
        waiting.extend(itertools.islice(sent, _WAITING_A_WORKER * _workers(executor)))
        for done in range(count):
            progress.show(done)
            result = waiting[0].result()
            waiting.popleft()
            waiting.extend(itertools.islice(sent, 1))
            yield result
    finally:
        progress.close()
        for future in waiting:
            future.cancel()


def piece_bounds(count: int, size: int = 1, most: int | None = None) -> list[tuple[int, int]]:
    """Split ``count`` items into pieces of whole tiles of ``size``, up to about ``most`` each."""
    tiles, executor = max(1, count // size), chosen()
    each = tiles if executor is None else -(-tiles // (_PIECES_A_WORKER * _workers(executor)))
    each = each if most is None else min(each, max(1, most // size))
    return list(itertools.pairwise([*range(0, tiles * size, each * size), count]))
