"""The pieces of a sandwich (White 1980; MacKinnon and White 1985).

Directions D, one a column, have the values v = D'y and the robust covariance
V = D' diag(c e²) D, where e are the residuals and c is their ``inflation``. ``gram.add_gram``
sums V, and their Wald statistic is v' V⁻¹ v.
"""

from fastanova.kernels.linalg.cholesky import factor_full_rank
from fastanova.kernels.linalg.gram import dot
from fastanova.kernels.linalg.tolerances import MEAT_LOSS_LIMIT
from fastanova.kernels.simd.arrays import Flags, Floats, Ints
from fastanova.kernels.simd.compiling import inlined
from fastanova.kernels.simd.lanes import Lanes, fma, set_bits, splat


@inlined
def inflation(cov: int, one_minus_leverage: Lanes, n: Lanes, rank: int) -> Lanes:
    """What HC``cov`` multiplies a squared residual by, given one minus its leverage."""
    if cov == 0:
        return splat(1.0)
    if cov == 1:
        return n / (n - rank)
    return 1.0 / (one_minus_leverage if cov == 2 else one_minus_leverage * one_minus_leverage)


@inlined
def wald_statistic(
    covariance: Floats, values: Floats, count: int, sizes: Floats, inverse: Floats
) -> tuple[Lanes, Lanes]:
    """Returns the statistic, and how far errors grow in it, as `factor_full_rank` does."""
    growth, total = factor_full_rank(covariance, count, sizes, inverse), splat(0.0)
    for a in range(count):
        whitened = dot(inverse[a], values, a + 1)
        total = fma(whitened, whitened, total)
    return total, growth


@inlined
def mark_doubtful(growth: Lanes, members: Ints, doubtful: Flags) -> None:
    """Mark the lanes' responses whose errors grow too far for float64."""
    sound = set_bits(growth < MEAT_LOSS_LIMIT)
    for k in range(members.size):
        doubtful[members[k]] |= not sound >> k & 1
