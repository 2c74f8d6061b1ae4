"""The compiler options of every kernel, and the array types that kernels take.

No fastmath flag is ever set: they erase compensated sums and NaN checks. Vectors and
fused multiply-adds are asked for by name instead (see ``lanes``).
"""

import contextlib
import ctypes
import hashlib
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import binding
from numba.core.codegen import get_host_cpu_features
from numba.extending import register_jitable
from numpy.typing import NDArray

from .outcomes import settle, wait_for

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Slots = NDArray[np.int32]
Flags = NDArray[np.bool_]

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Without Numba's runtime there is no reference counting, which would otherwise cost
# more than the arithmetic in a small helper.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
LINE, _PAGE = 64, 4096

CPU_FEATURES: str = (
    get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
)


def _build_name() -> str:
    """A digest of all that the compiled code depends on, for the names of the cache's files.

    Numba numbers the files of one name in the order that they are saved. So unlike machines that
    share a folder, and compile at once, would each load the other's code.
    """
    processor = binding.get_process_triple(), numba.config.CPU_NAME or binding.get_host_cpu_name()
    compiler = numba.__version__, bool(numba.config.BOUNDSCHECK)
    digest = hashlib.blake2b(repr([processor, CPU_FEATURES, compiler]).encode(), digest_size=8)
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


_BUILD = _build_name()

ENTRY_POINTS: list[Any] = []


def _compiled(function: _Function, **options: bool) -> Any:
    dispatcher = numba.njit(**_OPTIONS, **options)(function)
    resolve = dispatcher.get_call_template
    # Otherwise each constant that a caller passes gets a compiled copy of its own.
    dispatcher.get_call_template = lambda types, named: resolve(
        tuple(map(numba.types.unliteral, types)), named
    )
    return dispatcher


def helper(function: _Function) -> _Function:
    """Compile a function that only other kernels call."""
    return cast(_Function, _compiled(function, no_cpython_wrapper=True))


def inlined(function: _Function) -> _Function:
    """Compile a helper into its callers, so that its vectors stay in registers."""
    return cast(_Function, _compiled(function, no_cpython_wrapper=True, forceinline=True))


def _away_from_signals(compile_for: Callable[[Any], Any], signature: Any) -> Any:
    """Ctrl-C in the middle of compiling would leave Numba's tables half filled for good. Only
    the main thread gets it, so that one merely waits, and the compiling runs to its end."""
    if threading.current_thread() is not threading.main_thread():
        return compile_for(signature)
    outcome: Future[Any] = Future()
    threading.Thread(target=settle, args=(outcome, partial(compile_for, signature))).start()
    wait_for([outcome])
    return outcome.result()


def kernel(function: _Function) -> _Function:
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
        # Before it loads cached code Numba imports its whole compiler, and SciPy's BLAS,
        # which would double the time to start. Code without its runtime needs neither.
        cache = dispatcher._cache
        cache.load_overload = getattr(cache, "_load_overload", cache.load_overload)
    dispatcher.compile = partial(_away_from_signals, dispatcher.compile)
    ENTRY_POINTS.append(dispatcher)
    return cast(_Function, dispatcher)


def pair(function: _Function) -> tuple[_Function, _Function]:
    """Two kernels from one source, for a function that has two sets of argument types."""
    twin = FunctionType(function.__code__, function.__globals__)
    twin.__qualname__ += "_twin"
    return kernel(function), kernel(cast(_Function, twin))


@register_jitable(**_OPTIONS)
def padded(count: int, multiple: int) -> int:
    return (count + multiple - 1) // multiple * multiple


def scratch(*shape: int, dtype: type = np.float64) -> NDArray[Any]:
    """Zeros that start on a cache line, a page away from anything else.

    Processors fetch ahead of what they read, and a line taken from another thread's
    scratch can halve the speed of both.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    block = np.zeros(size + 2 * _PAGE + LINE, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(block.data))
    return np.ndarray(shape, dtype, block, _PAGE + -address % LINE)
