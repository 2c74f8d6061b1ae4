"""Process-wide settings, and overrides that last for a ``with`` block."""

import numbers
import os
import sys
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from fastanova.runtime.extras import optional


class Settings(NamedTuple):
    chosen_threads: int | None
    memory: int
    progress: bool | None
    executor: Any
    device: str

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
    executor, device = None if executor is False else executor, chosen.get("device", "cpu")
    return Settings(threads, memory, chosen.get("progress"), executor, device)


def is_dask_client(value: Any) -> bool:
    return "distributed" in sys.modules and isinstance(value, sys.modules["distributed"].Client)


def _require_gpu() -> None:
    cuda = optional("cupy", 'the device "cuda"', "cuda").cuda
    try:
        cuda.runtime.getDeviceCount()  # which raises where there are none
    except RuntimeError as error:
        raise OSError(
            f'the device "cuda" needs an NVIDIA GPU and its driver, and CUDA reports: {error}'
        ) from error


def _checked(
    threads: int | None,
    memory: float | None,
    progress: bool | None,
    executor: Any,
    device: str | None,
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
    if device not in (None, "cpu", "cuda"):
        raise ValueError(
            f'device must be "cpu" or "cuda", not {device!r}. '
            "CUDA_VISIBLE_DEVICES chooses among several GPUs."
        )
    if device == "cuda":
        _require_gpu()
    given = {
        "threads": threads and int(threads),
        "memory": memory and int(memory),
        "progress": progress,
        "executor": executor,
        "device": device,
    }
    return {name: value for name, value in given.items() if value is not None}


def set_config(
    *,
    threads: int | None = None,
    memory: float | None = None,
    progress: bool | None = None,
    executor: Any = None,
    device: str | None = None,
) -> None:
    """Change settings for the whole process. The arguments are those of `config`.

    Examples
    --------
    >>> fa.set_config(progress=False)
    """
    _defaults.update(_checked(threads, memory, progress, executor, device))


@contextmanager
def config(
    *,
    threads: int | None = None,
    memory: float | None = None,
    progress: bool | None = None,
    executor: Any = None,
    device: str | None = None,
) -> Iterator[None]:
    """Change settings inside a ``with`` block, for this thread only.

    No setting affects results, except that ``device`` may change a scan's last digits.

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
    device
        ``"cuda"`` multiplies the blocks of scans and permutation tests on an NVIDIA GPU, and needs
        ``pip install 'fastanova[cuda]'``. The default is ``"cpu"``.

    Examples
    --------
    >>> with fa.config(threads=1):
    ...     fit = fa.ols([1, 2, 3, 4], [1.1, 1.9, 3.2, 3.8])
    """
    given = _checked(threads, memory, progress, executor, device)
    token = _overrides.set((_overrides.get() or {}) | given)
    try:
        yield
    finally:
        _overrides.reset(token)
