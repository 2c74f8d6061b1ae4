"""Read the code for a missing predictor value, and detect undeclared codes in genotypes."""

import math
import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastanova.design.data.libraries import is_pandas
from fastanova.kernels.simd.arrays import Flags
from fastanova.runtime.messages import Hint, Message

_SAMPLED_CELLS = 1 << 14


def _can_hold(kind: np.dtype[Any], code: float) -> bool:
    if kind.kind == "f":
        return math.isinf(code) or abs(code) <= float(np.finfo(kind).max)
    least, most = (0, 1) if kind.kind == "b" else (np.iinfo(kind).min, np.iinfo(kind).max)
    return float(least) <= code <= float(most) and code.is_integer()


def read_code(missing: Any, X: Any, x: Any) -> float:
    """Return the missing-value code as stored in ``x``, the array read from ``X``; NaN if none."""
    if not isinstance(missing, numbers.Real | None):
        raise TypeError(f"missing= is the number that stands for a missing value, not {missing!r}")
    if missing is None or math.isnan(code := float(missing)):
        return np.nan
    halved = getattr(X, "dtype", None) == np.float16
    if not _can_hold(kind := np.dtype(np.float16) if halved else x.dtype, code):
        raise ValueError(
            Message(f"X has type {kind}, which cannot hold ", Hint.MISSING, f"{missing}")
        )
    if is_pandas(X, "DataFrame") and _can_hold(np.dtype(np.float16), code):
        for k in np.flatnonzero([kind == "float16" for kind in X.dtypes]):  # x is then a copy
            x[x[:, k] == np.float16(code), k] = np.nan
    return float(np.float16(code)) if halved else code


def _is_code(values: NDArray[Any]) -> Flags:
    """Mark likely missing-value codes, such as -9 or 255. 3 or 10 may be a real count or dose."""
    return (values == np.floor(values)) & ((values < 0) | (values == 9) | (values >= 99))


def _are_genotypes(columns: NDArray[Any]) -> Flags:
    """Whether each column holds allele counts or dosages, apart from missing-value codes."""
    usual = ((columns >= 0) & (columns <= 2)) | np.isnan(columns)
    return np.asarray((usual | _is_code(columns)).all(axis=0) & usual.any(axis=0))


def holds_genotypes(x: NDArray[Any]) -> bool:
    """Guess from its first columns whether ``x`` holds genotypes from 0 to 2.

    A matrix of -1, 0 and 1 does not count: it is centred, and -1 is not a code.
    """
    sample = np.asarray(x[:, : max(1, _SAMPLED_CELLS // len(x))], dtype=np.float64)
    alike = _are_genotypes(sample)
    values = sample[:, alike]
    centred = (values == -1).any() and not ((values > 1) & (values <= 2)).any()
    return bool(
        2 * alike.sum() >= alike.size and ((values > 0) & (values <= 2)).any() and not centred
    )


def undeclared_code(block: NDArray[Any], declared: float) -> tuple[int, Message] | None:
    """Find the first genotype column with an undeclared code; return its index and a message."""
    # NumPy's fmin, which only floats need, has no vector loop for integers.
    extremes = (np.fmin, np.fmax) if block.dtype.kind == "f" else (np.minimum, np.maximum)
    ends = np.array([extreme.reduce(block) for extreme in extremes], dtype=np.float64)
    odd = _is_code(ends) & np.isfinite(ends) & ~np.isclose(ends, declared, rtol=1e-3, atol=0)
    suspects = np.flatnonzero(odd.any(axis=0))
    for k in suspects[_are_genotypes(block[:, suspects].astype(np.float64))][:1]:
        code = f"{ends[odd[:, k], k][0]:.0f}"
        found = f"has the value {code} among genotypes from 0 to 2. If that means a missing value, "
        real = "; if it is a real one, pass "
        return int(k), Message(found, "pass ", Hint.MISSING, code, real, Hint.NO_CODE)
    return None
