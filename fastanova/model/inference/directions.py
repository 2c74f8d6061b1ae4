"""The directions of hypotheses and estimates on the factor that a batch shares."""

import numpy as np

from fastanova.kernels.inference import hypothesis
from fastanova.kernels.inference.hypothesis import ADJUSTED, Directions, Hypotheses
from fastanova.kernels.linalg.factorise import Factors
from fastanova.kernels.simd.arrays import Flags, Floats
from fastanova.runtime.background import interruptibly


def shared_coefficient_directions(factors: Factors) -> hypothesis.Directions:
    p = factors.upper.shape[2]
    rows = hypothesis.new_directions(p, p)
    work = hypothesis.new_work(p, 1)
    interruptibly(lambda: hypothesis.coefficient_directions(factors, 0, work, rows), 0.1 * p**3)
    return rows


def estimable(factors: Factors, contrasts: Floats) -> tuple[hypothesis.Directions, Flags]:
    """The contrasts' rows on the shared factor, and which of them it can estimate."""
    p = factors.upper.shape[2]
    rows = hypothesis.new_directions(p, len(contrasts))
    work, cost = hypothesis.new_work(p, 1), (30 + 0.2 * p * p) * len(contrasts)
    interruptibly(lambda: hypothesis.contrast_directions(factors, 0, contrasts, work, rows), cost)
    return rows, ~np.isnan(rows.sizes)


def of_estimates(factors: Factors, hypotheses: Hypotheses) -> hypothesis.Directions:
    if hypotheses.contrasts.size:
        return estimable(factors, hypotheses.contrasts)[0]
    if not hypotheses.order.size:
        return shared_coefficient_directions(factors)
    p, size = factors.upper.shape[2], hypotheses.order.size
    rows, work = hypothesis.new_directions(p, size), hypothesis.new_work(p, size)
    count = interruptibly(
        lambda: hypothesis.estimate_directions(factors, 0, hypotheses, work, rows), p**3
    )
    return rows._replace(owners=rows.owners[:count])


def of_terms(factors: Factors, hypotheses: Hypotheses) -> Directions:
    """Orthonormal directions for what each term adds."""
    p = factors.upper.shape[2]
    most = int(np.count_nonzero(hypotheses.owners != ADJUSTED))
    found = hypothesis.new_directions(p, most)
    work = hypothesis.new_work(p, hypotheses.order.shape[1])
    count = interruptibly(
        lambda: hypothesis.term_directions(factors, 0, hypotheses, work, found),
        0.5 * p * p * (most if factors.kept[0, :p].all() else hypotheses.order.size),
    )
    return found._replace(owners=found.owners[:count])
