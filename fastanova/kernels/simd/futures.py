"""Hand a task's result from one thread to another, for compiling and for ``runtime``."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress

_SECONDS_A_WAIT = 0.05


def settle[Result](outcome: "Future[Result]", task: Callable[[], Result]) -> None:
    try:
        outcome.set_result(task())
    except BaseException as error:
        outcome.set_exception(error)


def wait_for[Result](outcomes: Sequence[Future[Result]]) -> None:
    """Wait for futures in short spells, since a signal just before a wait would not wake it."""
    for outcome in outcomes:
        while not outcome.done():
            with suppress(TimeoutError):
                outcome.exception(_SECONDS_A_WAIT)
