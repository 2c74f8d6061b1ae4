"""Piecewise polynomials whose pieces are the floats that share their leading bits.

Pieces then shrink in proportion towards zero, which suits power laws and tails.
"""

import numpy as np

from .jit import Floats, inlined
from .lanes import LANES, Lanes, fma, leading_bits, load_transposed, splat, trailing_bits

TERMS = 8
NODES = np.cos(np.pi * (np.arange(TERMS) + 0.5) / TERMS)  # Chebyshev's, in [-1, 1]
NODES_TO_POWERS = np.linalg.inv(np.vander(NODES, increasing=True))


@inlined
def locate_piece(value: Lanes, dropped: int) -> tuple[Lanes, Lanes]:
    """The leading bits of a positive value, and its position in their piece, in [-1, 1)."""
    return leading_bits(value, dropped), fma(2.0, trailing_bits(value, dropped), -3.0)


@inlined
def evaluate(powers: Floats, rows: Lanes, position: Lanes) -> Lanes:
    value = splat(0.0)
    for part in range(TERMS - LANES, -1, -LANES):
        coefficients = load_transposed(powers, rows, part)
        for k in range(LANES):
            value = fma(value, position, coefficients[LANES - 1 - k])
    return value
