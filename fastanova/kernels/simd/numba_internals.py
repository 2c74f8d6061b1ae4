"""Every use of a part of Numba that it does not document.

``tests/kernels/test_numba.py`` checks each one, so that a new Numba fails there by name. The
intrinsics elsewhere use only ``numba.extending``, and the ``cgutils`` that its manual uses.
"""

from collections.abc import Callable
from typing import Any

import numba
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features

__all__ = ["cgutils"]

# Without Numba's runtime (_nrt) there is no reference counting, which would otherwise cost more
# than the arithmetic in a small helper. Kernels then cannot allocate.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
ONLY_FOR_KERNELS = {"no_cpython_wrapper": True}

CPU_FEATURES: str = (
    get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
)


def ignore_literals(dispatcher: Any) -> None:
    """Stop Numba from compiling a separate copy for each constant that a caller passes."""
    resolve = dispatcher.get_call_template
    dispatcher.get_call_template = lambda types, named: resolve(
        tuple(map(numba.types.unliteral, types)), named
    )


def load_without_the_compiler(dispatcher: Any) -> None:
    """Load cached code without importing Numba's whole compiler and SciPy's BLAS.

    Those imports would double the start-up time, and code without Numba's runtime needs neither.
    """
    cache = dispatcher._cache
    cache.load_overload = getattr(cache, "_load_overload", cache.load_overload)


def wrap_compiling(dispatcher: Any, wrapper: Callable[[Callable[[Any], Any], Any], Any]) -> None:
    """Have ``wrapper(compile, signature)`` called whenever the dispatcher would compile."""
    compile_for = dispatcher.compile
    dispatcher.compile = lambda signature: wrapper(compile_for, signature)


def checks_bounds(context: Any) -> bool:
    return bool(context.enable_boundscheck)
