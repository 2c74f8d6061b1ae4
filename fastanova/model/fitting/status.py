"""How a degenerate response is marked, and the one warning that counts them."""

import enum
import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fastanova.kernels.fit import results
from fastanova.runtime.messages import Hint, Message

_PACKAGE = str(Path(__file__).parents[2])

_silent = ContextVar("fastanova_silent", default=False)


class Status(enum.IntFlag):
    """Bit flags that say how a response's fit is degenerate. 0 means that it is not.

    - ``CONSTANT``: the response varies only by rounding.
    - ``PERFECT_FIT``: its residuals are only rounding.
    - ``NON_FINITE``: it has an infinite value.
    - ``ALIASED``: some design columns add no rank on its rows.
    - ``NO_RESIDUAL_DF``: it has no more rows than the design's rank.
    - ``AT_BOUNDARY``: a mixed fit has a variance of exactly 0, or a correlation of 1 or -1. Its
      results stand, and it brings no warning.
    - ``NOT_CONVERGED``: a mixed fit's variances were not found, and its results are NaN.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore"):
    ...     fit = fa.ols([1, 2, 3], [[1, 5], [3, 5], [2, 5]])
    >>> (fit.status & fa.Status.CONSTANT) != 0
    array([False,  True])
    """

    CONSTANT = results.CONSTANT
    PERFECT_FIT = results.PERFECT_FIT
    NON_FINITE = results.NON_FINITE
    ALIASED = results.ALIASED
    NO_RESIDUAL_DF = results.NO_RESIDUAL_DF
    AT_BOUNDARY = results.AT_BOUNDARY
    NOT_CONVERGED = results.NOT_CONVERGED


class FitWarning(UserWarning):
    """Warns that some responses are degenerate, or that a test is unreliable for this sample.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore", category=fa.FitWarning):
    ...     fit = fa.ols([1, 2, 4], [5, 5, 5])
    >>> bool(fit.status & fa.Status.CONSTANT)
    True
    """


MEANINGS = {
    Status.CONSTANT: "constant",
    Status.PERFECT_FIT: "a perfect fit",
    Status.NON_FINITE: "not finite",
    Status.ALIASED: "aliased",
    Status.NO_RESIDUAL_DF: "without residual df",
    Status.AT_BOUNDARY: "fitted with a variance of 0 or a correlation of ±1",
    Status.NOT_CONVERGED: "without estimates of its variances",
}


def describe(status: NDArray[np.uint8]) -> str:
    """Describe in words how many responses have each flag; "" if none has any."""
    if not np.count_nonzero(status):
        return ""
    counts = {flag: np.count_nonzero(status & np.uint8(flag)) for flag in Status}
    if status.size == 1:
        return "the response is " + " and ".join(
            f"{MEANINGS[f]} ({f.name})" for f in Status if counts[f]
        )
    parts = [f"{count:,} {MEANINGS[flag]} ({flag.name})" for flag, count in counts.items() if count]
    return f"of {status.size:,} responses: {', '.join(parts)}"


@contextmanager
def silenced() -> Iterator[None]:
    """Suppress `warn` where degenerate responses are expected, as in a simulation."""
    token = _silent.set(True)
    try:
        yield
    finally:
        _silent.reset(token)


def warn(message: str) -> None:
    """Warn at the caller's line, however deep in the package this is."""
    if _silent.get():
        return
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, FitWarning, stacklevel=level)


def warn_of(status: NDArray[np.uint8], also: str = "") -> None:
    if np.count_nonzero(status) and (counts := describe(status & ~np.uint8(Status.AT_BOUNDARY))):
        warn(Message(f"{counts}. What is undefined is NaN", Hint.SEE_STATUS, f". {also}".rstrip()))
    elif also:
        warn(also)
