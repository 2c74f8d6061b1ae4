"""Turn each subject's rows into orthonormal contrasts of its cell means."""

from typing import NamedTuple

import numpy as np

from fastanova.kernels.simd.arrays import Floats, Ints, scratch
from fastanova.kernels.simd.compiling import kernel
from fastanova.kernels.simd.lanes import LANES, fma, lane_sum, load, present, splat, store, where
from fastanova.kernels.simd.views import ROWS_A_FETCH, View, look_ahead, pack


class Cells(NamedTuple):
    """Cell c of subject s has the rows ``order[bounds[k]:bounds[k + 1]]``, where k = s * cells + c.

    The first of the ``contrasts`` (cells, cells) is constant.
    """

    order: Ints
    bounds: Ints
    contrasts: Floats


class Work(NamedTuple):
    starts: Ints
    rows: Floats
    means: Floats


def new_work(cells: Cells, rows: int) -> Work:
    return Work(
        scratch(LANES, dtype=np.int64), scratch(rows, LANES), scratch(len(cells.contrasts), LANES)
    )


@kernel
def fill_contrasts(
    cells: Cells, y: View, count: int, work: Work, out: Floats, sizes: Floats
) -> None:
    """Fill ``out`` (subjects, cells, responses), and each response's largest size.

    A subject with an empty cell is NaN, and one with an infinite value is infinite.
    """
    width = cells.contrasts.shape[0]
    for j in range(0, count, LANES):
        for k in range(LANES):
            work.starts[k] = min(j + k, count - 1) * y.response_step
        rows, following = work.rows.shape[0], min(j + 4 * LANES, count - 1) * y.response_step
        ahead = look_ahead(y, following, LANES, rows, rows // ROWS_A_FETCH + 1)
        pack(y, work.starts, 0, rows, work.rows, 0, 1, ahead)
        size = splat(0.0)
        for s in range(out.shape[0]):
            for c in range(width):
                first, last = cells.bounds[s * width + c], cells.bounds[s * width + c + 1]
                total = seen = splat(0.0)
                for i in range(first, last):
                    value = load(work.rows, cells.order[i])
                    size = max(size, abs(value))
                    total = where(present(value), total + value, total)
                    seen = where(present(value), seen + 1.0, seen)
                store(
                    total / seen if last > first + 1 else load(work.rows, cells.order[first]),
                    work.means,
                    c,
                )
            origin = load(work.means, 0)  # subtracted first, so that no offset costs digits
            for a in range(width):
                total = splat(0.0) if a else origin / cells.contrasts[0, 0]
                for c in range(1, width):
                    total = fma(cells.contrasts[a, c], load(work.means, c) - origin, total)
                store(where(size < np.inf, total, np.inf), out, s, a, j)
        store(size, sizes, j)


@kernel
def fill_products(errors: Floats, sizes: Floats, out: Floats) -> None:
    """Fill ``out`` (contrasts, contrasts, responses) from the residuals over their ``sizes``.

    ``errors`` is (contrasts, responses, padded subjects), with NaN or 0 where there is none.
    """
    for j in range(sizes.size):
        scale = 1.0 / sizes[j]
        for a in range(errors.shape[0]):
            for b in range(a + 1):
                total = splat(0.0)
                for i in range(0, errors.shape[2], LANES):
                    product = (load(errors, a, j, i) * scale) * (load(errors, b, j, i) * scale)
                    total = where(present(product), total + product, total)
                out[a, b, j] = out[b, a, j] = lane_sum(total)
