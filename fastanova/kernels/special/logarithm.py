"""The logarithm and the exponential of each lane, which LLVM would take one lane at a time."""

import math

import numpy as np

from fastanova.kernels.simd.bits import (
    EXPONENT_BIAS,
    MANTISSA_BITS,
    from_leading_bits,
    leading_bits,
    trailing_bits,
)
from fastanova.kernels.simd.compiling import inlined
from fastanova.kernels.simd.lanes import Lanes, fma, splat, where

_ROOT_TWO, _LOG_TWO = math.sqrt(2.0), math.log(2.0)
_LOG_TWO_LOW = 2.3190468138462996e-17  # what float64 leaves of it
_ROUNDER = 1.5 * 2.0**MANTISSA_BITS
_EXP_SERIES = tuple(1.0 / math.factorial(k) for k in range(13, -1, -1))
EXP_FLOOR = -700.0
_SERIES = tuple(2.0 / k for k in range(21, 0, -2))


@inlined
def log(x: Lanes) -> Lanes:
    """With x = 2^k m, log m is 2 atanh((m - 1) / (m + 1)). NaN unless x is positive and finite."""
    mantissa, twos = trailing_bits(x, MANTISSA_BITS), leading_bits(x, MANTISSA_BITS) - EXPONENT_BIAS
    large = mantissa > _ROOT_TWO
    mantissa, twos = where(large, 0.5 * mantissa, mantissa), where(large, twos + 1.0, twos)
    ratio, total = (mantissa - 1.0) / (mantissa + 1.0), splat(0.0)
    for coefficient in _SERIES:
        total = fma(total, ratio * ratio, coefficient)
    return where((x > 0.0) & (x < np.inf), fma(twos, _LOG_TWO, total * ratio), np.nan)


@inlined
def log1p(x: Lanes) -> Lanes:
    rounded = 1.0 + x
    return log(rounded) + (x - (rounded - 1.0)) / rounded


@inlined
def exp(x: Lanes) -> Lanes:
    """exp for x in [EXP_FLOOR, -EXP_FLOOR]."""
    twos = fma(x, 1.0 / _LOG_TWO, _ROUNDER) - _ROUNDER
    rest = fma(twos, -_LOG_TWO_LOW, fma(twos, -_LOG_TWO, x))
    value = splat(0.0)
    for coefficient in _EXP_SERIES:
        value = fma(value, rest, coefficient)
    return value * from_leading_bits(twos + EXPONENT_BIAS, MANTISSA_BITS)
