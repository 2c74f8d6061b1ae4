"""Store and rank the predictor-response pairs that a scan has found."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastanova.kernels.simd.arrays import Floats, Ints, Slots
from fastanova.model.inference.ftests import FTests
from fastanova.model.inference.multiplicity import stable_order


class Hits(NamedTuple):
    """Predictor-response pairs, with fields ordered as ``kernels.screening.pairs.Work.found``."""

    predictor: Slots
    response: Slots
    n: Slots
    df: Slots
    df_resid: Slots
    ratio: Floats
    estimate: Floats
    std_error: Floats

    def take(self, index: Any) -> "Hits":
        return Hits(*(values[index] for values in self))

    def tests(self) -> FTests:
        df, df_resid = (
            x[:1] if x.size and x.min() == x.max() else x for x in (self.df, self.df_resid)
        )
        return FTests(self.ratio[None], df[None], df_resid)


_TYPES = [np.int32] * 5 + [np.float64] * 3


def as_hits(*fields: Any) -> Hits:
    """Copy fields that broadcast against each other."""
    arrays = np.broadcast_arrays(*fields)
    return Hits._make(x.astype(kind) for x, kind in zip(arrays, _TYPES, strict=True))


def joined(parts: Sequence[Hits]) -> Hits:
    if len(parts) == 1:
        return parts[0]
    return Hits(*map(np.concatenate, zip(as_hits(*np.empty((8, 0))), *parts, strict=True)))


def by_significance(hits: Hits, strength: Floats) -> Ints:
    """Order hits by falling ``strength`` (-log10 p), breaking ties by response, then predictor."""
    order = stable_order(strength)[::-1].copy()
    ranked = strength[order]
    tied = np.flatnonzero(ranked[1:] == ranked[:-1])
    places = np.union1d(tied, tied + 1)
    members = order[places]
    keys = hits.predictor[members], hits.response[members], -strength[members]
    order[places] = members[np.lexsort(keys)]
    return order


def best_of_each(hits: Hits, top: int) -> Hits:
    """Keep each response's ``top`` pairs. The choice does not depend on how hits were batched."""
    tests = hits.tests()
    one_by_one = FTests(tests.ratio, tests.df, hits.df_resid.astype(np.float64))
    order = by_significance(hits, one_by_one.neg_log10_p[0])
    order = order[np.argsort(hits.response[order], kind="stable")]
    responses = hits.response[order]
    return hits.take(order[np.arange(order.size) - np.searchsorted(responses, responses) < top])
