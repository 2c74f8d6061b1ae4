"""The decorators that compile every kernel, and the name of their cache.

No fastmath flag is ever set, since they erase compensated sums and NaN checks. Vectors and fused
multiply-adds are asked for by name instead (see ``lanes``).
"""

import contextlib
import hashlib
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any, cast

import numba
from llvmlite import binding

from fastanova.kernels.simd import numba_internals
from fastanova.kernels.simd.futures import settle, wait_for
from fastanova.kernels.simd.numba_internals import CPU_FEATURES, ONLY_FOR_KERNELS, OPTIONS

if numba.config.DISABLE_JIT:
    raise ImportError(
        "fastanova's kernels use vector instructions that exist only when they are compiled, so "
        "they cannot run with NUMBA_DISABLE_JIT set. Unset it."
    )


def _build_name() -> str:
    """A digest of all that the compiled code depends on, for the names of the cache's files.

    Numba numbers the files of one name in the order that they are saved. Without the digest,
    different machines that compile into one folder at once could load each other's code.
    """
    processor = binding.get_process_triple(), numba.config.CPU_NAME or binding.get_host_cpu_name()
    compiler = numba.__version__, bool(numba.config.BOUNDSCHECK)
    digest = hashlib.blake2b(repr([processor, CPU_FEATURES, compiler]).encode(), digest_size=8)
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


_BUILD = _build_name()

ENTRY_POINTS: list[Any] = []


def _compiled[Function: Callable[..., Any]](function: Function, **options: bool) -> Any:
    dispatcher = numba.njit(**OPTIONS, **options)(function)
    numba_internals.ignore_literals(dispatcher)
    return dispatcher


def helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only other kernels call."""
    return cast(Function, _compiled(function, **ONLY_FOR_KERNELS))


def apart[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a large helper that an `inlined` one calls, from which it would inherit inlining."""
    return cast(Function, _compiled(function, **ONLY_FOR_KERNELS, forceinline=False))


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a helper into its callers, so that its vectors stay in registers."""
    return cast(Function, _compiled(function, **ONLY_FOR_KERNELS, forceinline=True))


def _away_from_signals(compile_for: Callable[[Any], Any], signature: Any) -> Any:
    """Compile off the main thread, which is the only one that receives Ctrl-C.

    An interrupt in the middle of compiling would leave Numba's tables half filled for good.
    """
    if threading.current_thread() is not threading.main_thread():
        return compile_for(signature)
    outcome: Future[Any] = Future()
    threading.Thread(target=settle, args=(outcome, partial(compile_for, signature))).start()
    wait_for([outcome])
    return outcome.result()


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile, on first use, a function that Python calls without the GIL.

    Callers must always pass the same types (see ``pair``): two processes that save
    different signatures at once can corrupt Numba's cache.
    """
    # Numba notices edits only to the function's own file. The name is part of the
    # cache's key, so this makes an edit to any kernel invalidate them all.
    function.__qualname__ += f"_{_BUILD}"
    dispatcher = _compiled(function, nogil=True)
    with contextlib.suppress(RuntimeError):  # nowhere writable: compile in each process
        dispatcher.enable_caching()
        numba_internals.load_without_the_compiler(dispatcher)
    numba_internals.wrap_compiling(dispatcher, _away_from_signals)
    ENTRY_POINTS.append(dispatcher)
    return cast(Function, dispatcher)


def pair[Function: Callable[..., Any]](function: Function) -> tuple[Function, Function]:
    """Two kernels from one source, for a function that has two sets of argument types."""
    twin = FunctionType(function.__code__, function.__globals__)
    twin.__qualname__ += "_twin"
    return kernel(function), kernel(cast(Function, twin))
