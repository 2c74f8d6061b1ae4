"""Let running code ask whether it is inside a tile, and whether its job has been cancelled."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_cancelled: ContextVar[threading.Event | None] = ContextVar("fastanova_cancelled", default=None)


class Cancelled(Exception):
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
    """Raise `Cancelled` if the job has been. Long tiles call this between their steps."""
    cancelled = _cancelled.get()
    if cancelled is not None and cancelled.is_set():
        raise Cancelled
