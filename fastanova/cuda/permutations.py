"""Settle most comparisons of a permutation test by float32 products.

The rule is that of ``kernels.resampling.permutations``, which makes the others in float64.
"""

import math
from collections.abc import Callable
from functools import cache

import cupy
import numpy as np
from cupyx import jit

from fastanova.cuda import products
from fastanova.cuda.card import Card, OnCard, as_kernel
from fastanova.kernels.resampling.permutations import Observed, TestedColumns
from fastanova.kernels.rows.orthonormal_fits import Fitted
from fastanova.kernels.simd.arrays import Floats, Ints, Slots


@cache
def _deciding(first: int, last: int, columns: int, width: int) -> Callable[..., None]:
    """The kernel for groups of ``width`` arrangements, where columns ``first:last`` are tested."""

    def decide(
        effects: OnCard, y: OnCard, origin: int, floors: OnCard, rest: float, out: OnCard
    ) -> None:
        responses = effects.shape[2]
        for item in range(jit.grid(1), out.shape[0] * responses, jit.gridsize(1)):
            group = item // responses
            t = item % responses
            share = y[0, origin + t]
            own = y[1, origin + t]
            reached = cupy.int64(0)
            unsure = cupy.int64(0)
            for k in range(width):
                b = group * width + k
                tested = cupy.float32(0.0)
                left = cupy.float32(1.0)
                for a in range(columns):
                    if first <= a and a < last:
                        tested += effects[a, b, t] * effects[a, b, t]
                    else:
                        left -= effects[a, b, t] * effects[a, b, t]
                slack = own * (2.0 * cupy.sqrt(tested) + own)
                high = tested + slack
                above = tested - slack > share * (left + rest)
                below = high < share * (left - rest)
                if not ((above or below) and high < floors[b] * (left - rest)):
                    unsure |= cupy.int64(1) << k
                elif above:
                    reached |= cupy.int64(1) << k
            out[group, origin + t, 0] = reached
            out[group, origin + t, 1] = unsure

    return as_kernel(decide)


class Judge:
    """A block of responses on the card. ``room`` is the bytes that products may take."""

    def __init__(
        self,
        card: Card,
        fitted: Fitted,
        question: TestedColumns,
        observed: Observed,
        rows: int,
        room: int,
    ) -> None:
        self._card, self._room, skipped = card, room, question.skipped
        self._tested = question.first - skipped, question.last - skipped
        # The second term is for the rule's own arithmetic, which is float32.
        error = products.single_error(rows) + (question.columns + 16) * products.SINGLE_UNIT
        own = error * math.sqrt(question.last - question.first) + observed.tolerances
        rest = error * math.sqrt(question.columns)
        self._rest = np.float32(rest * (2.0 + rest))
        self._y = card.upload(np.stack([observed.shares, own]), np.float32)
        self._residuals = card.upload(fitted.residuals[:, :rows], np.float32)
        basis = fitted.bases.vectors[0, skipped : question.columns, :rows]
        self._basis = card.upload(basis, np.float32)

    def decide(self, arrangements: Slots, flips: bool, floors: Floats) -> Ints:
        """For each group and response, the bits of the arrangements that surely reach its share,
        then of those that need float64. No share below its floor raises an arrangement's maximum.

        ``arrangements`` is (groups, width, rows), and ``floors`` (groups, width).
        """
        card, (groups, width, rows) = self._card, arrangements.shape
        count, columns, responses = groups * width, len(self._basis), len(self._residuals)
        decide = _deciding(*self._tested, columns, width)
        orders = card.upload(arrangements.reshape(count, rows))
        most = max(1, min(self._room // 8, products.MOST_PRODUCTS) // (columns * count))
        with card.computing():
            if flips:
                bases = self._basis[:, None] * orders.astype(np.float32)
            else:
                bases = self._basis.take(orders, axis=1)
            least = cupy.asarray(floors.astype(np.float32).ravel())
            out = cupy.empty((groups, responses, 2), np.int64)
            for first in range(0, responses, most):
                block = self._residuals[first : first + most]
                effects = cupy.empty((columns, count, len(block)), np.float32)
                flat = effects.reshape(-1, len(block))
                products.rough_products(card, bases.reshape(-1, rows), block, flat)
                decide(groups * len(block), effects, self._y, first, least, self._rest, out)
                del effects, flat  # before the next take as much memory
        return card.download(out)
