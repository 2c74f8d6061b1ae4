"""Process-wide settings, and overrides that last for a ``with`` block."""

import numbers
import os
import sys
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple


class Settings(NamedTuple):
    chosen_threads: int | None
    memory: int
    progress: bool | None
    executor: Any

    @property
    def threads(self) -> int:
        return self.chosen_threads or _default_threads()


_defaults: dict[str, Any] = {}
_overrides: ContextVar[dict[str, Any] | None] = ContextVar("fastanova_settings", default=None)
_DEFAULT_MEMORY = 1 << 30


def _default_threads() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    for name in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS"):
        outermost = os.environ.get(name, "").split(",")[0].strip()
        if outermost.isdigit() and int(outermost) > 0:
            return min(int(outermost), cores)
    return cores


def current() -> Settings:
    chosen = _defaults | (_overrides.get() or {})
    threads, executor = chosen.get("threads"), chosen.get("executor", False)
    memory = chosen.get("memory", _DEFAULT_MEMORY)
    return Settings(
        threads, memory, chosen.get("progress"), None if executor is False else executor
    )


def is_dask_client(value: Any) -> bool:
    return "distributed" in sys.modules and isinstance(value, sys.modules["distributed"].Client)


def _checked(
    threads: int | None, memory: float | None, progress: bool | None, executor: Any
) -> dict[str, Any]:
    if threads is not None and not (isinstance(threads, numbers.Integral) and threads >= 1):
        raise ValueError(f"threads must be a whole number of at least 1, not {threads!r}")
    if memory is not None and not (isinstance(memory, numbers.Real) and 1 <= memory < 2**63):
        raise ValueError(f"memory must be a positive number of bytes, such as 2e9, not {memory!r}")
    if progress not in (None, True, False):
        raise ValueError(f"progress must be True or False, not {progress!r}")
    if not (
        executor is None
        or executor is False
        or isinstance(executor, Executor)
        or is_dask_client(executor)
    ):
        raise TypeError(
            "executor must be a Dask Client, a concurrent.futures.Executor or False, not "
            + type(executor).__name__
        )
    given = {
        "threads": threads and int(threads),
        "memory": memory and int(memory),
        "progress": progress,
        "executor": executor,
    }
    return {name: value for name, value in given.items() if value is not None}


def set_config(
    *,
    threads: int | None = None,
    memory: float | None = None,
    progress: bool | None = None,
    executor: Any = None,
) -> None:
    """Change settings for the whole process. The arguments are those of `config`.

    Examples
    --------
    >>> fa.set_config(progress=False)
    """
    _defaults.update(_checked(threads, memory, progress, executor))


@contextmanager
def config(
    *,
    threads: int | None = None,
    memory: float | None = None,
    progress: bool | None = None,
    executor: Any = None,
) -> Iterator[None]:
    """Change settings inside a ``with`` block, for this thread only. No setting affects results.

    Parameters
    ----------
    threads
        The most threads to use. By default, the cores that the process may use, or fewer if
        ``NUMBA_NUM_THREADS`` or ``OMP_NUM_THREADS`` says so.
    memory
        Bytes of scratch space for all threads together, 1 GiB by default. Fewer threads run if
        they would exceed it. A matrix on disk is read in slabs of at most an eighth of this size.
    progress
        Whether a step that lasts over two seconds shows a bar. By default it does in a
        terminal or a notebook.
    executor
        A Dask ``Client`` or a ``concurrent.futures.Executor``, to which fits, studies, scans
        and resampling then send their work. False runs the work in this process again.

    Examples
    --------
    >>> with fa.config(threads=1):
    ...     fit = fa.ols([1, 2, 3, 4], [1.1, 1.9, 3.2, 3.8])
    """
    token = _overrides.set((_overrides.get() or {}) | _checked(threads, memory, progress, executor))
    try:
        yield
    finally:
        _overrides.reset(token)
