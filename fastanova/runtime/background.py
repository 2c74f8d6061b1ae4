"""Threads that last for one step.

A pool that outlived the call would hang after a fork, and Numba's own parallel layers
abort under concurrent callers or a fork.
"""

import _thread
import sys
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from traceback import walk_stack
from typing import TypeVar

Result = TypeVar("Result")

_LONGEST_UNHEARD = 1e8


def in_background(task: Callable[[], Result]) -> "Future[Result]":
    """Start a task with the caller's settings."""
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(task())
        except BaseException as error:
            outcome.set_exception(error)

    # Unlike threading.Thread, this does not wait until the thread has woken.
    _thread.start_new_thread(copy_context().run, (run,))
    return outcome


def result_of(outcome: "Future[Result]") -> Result:
    """Wait for a task. After Ctrl-C it ends by itself, unheeded."""
    try:
        return outcome.result()
    finally:
        if not outcome.done():  # it goes on using the callers' arrays, by their bare addresses
            held = [dict(frame.f_locals) for frame, _ in walk_stack(sys._getframe(1))]
            outcome.add_done_callback(lambda _: held.clear())


def interruptibly(task: Callable[[], Result], nanoseconds: float) -> Result:
    """Run a step that cannot be split, so that Ctrl-C is heard however long it takes."""
    return task() if nanoseconds < _LONGEST_UNHEARD else result_of(in_background(task))
