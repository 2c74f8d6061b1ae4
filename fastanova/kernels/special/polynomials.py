"""Piecewise polynomials whose pieces are the floats that share their leading bits.

Pieces then shrink in proportion towards zero, which suits power laws and tails.
"""

import numpy as np

from fastanova.kernels.simd.arrays import Floats, Ints
from fastanova.kernels.simd.bits import leading_bits, trailing_bits
from fastanova.kernels.simd.compiling import inlined
from fastanova.kernels.simd.lanes import LANES, Lanes, fma, load_transposed

TERMS = 8
NODES = np.cos(np.pi * (np.arange(TERMS) + 0.5) / TERMS)  # Chebyshev's, in [-1, 1]
NODES_TO_POWERS = np.linalg.inv(np.vander(NODES, increasing=True))


@inlined
def locate_piece(value: Lanes, dropped: int) -> tuple[Lanes, Lanes]:
    """The leading bits of a positive value, and its position in their piece, in [-1, 1)."""
    return leading_bits(value, dropped), fma(2.0, trailing_bits(value, dropped), -3.0)


@inlined
def evaluate(powers: Floats, rows: Ints, position: Lanes) -> Lanes:
    """Evaluate each lane's polynomial by Estrin's scheme, which has few dependent steps."""
    square = position * position
    low = load_transposed(powers, rows, 0)
    high = low if LANES == TERMS else load_transposed(powers, rows, LANES)
    first = fma(fma(low[3], position, low[2]), square, fma(low[1], position, low[0]))
    second = fma(fma(high[-1], position, high[-2]), square, fma(high[-3], position, high[-4]))
    return fma(second, square * square, first)
