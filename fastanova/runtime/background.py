"""Threads that last for one step.

A pool that outlived the call would hang after a fork, and Numba's own parallel layers
abort under concurrent callers or a fork.
"""

import _thread
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextvars import copy_context

from fastanova.kernels.simd.futures import settle, wait_for

_LONGEST_UNHEARD = 1e8
_SECONDS_OF_GRACE = 0.3


def alongside[Result](
    own: Callable[[], object], others: Sequence[Callable[[], Result]]
) -> list[Result]:
    """Run one task here, and the others on threads that have the caller's settings.

    After Ctrl-C, the other threads are left to finish and their results are discarded.
    """
    outcomes: list[Future[Result]] = [Future() for _ in others]
    for outcome, task in zip(outcomes, others, strict=True):
        # Unlike threading.Thread, this does not wait until the thread has woken.
        _thread.start_new_thread(copy_context().run, (settle, outcome, task))
    try:
        own()
    except KeyboardInterrupt:
        wait(outcomes, _SECONDS_OF_GRACE)  # one may be compiling
        raise
    except BaseException:
        wait_for(outcomes)
        raise
    wait_for(outcomes)
    return [outcome.result() for outcome in outcomes]


def interruptibly[Result](task: Callable[[], Result], nanoseconds: float) -> Result:
    """Run a step that cannot be split, on another thread if it is long, so that Ctrl-C works."""
    return task() if nanoseconds < _LONGEST_UNHEARD else alongside(tuple, [task])[0]
