"""The wild cluster bootstrap of a hypothesis, with the null imposed and step-down maxima."""

from collections.abc import Iterator, Sequence

import numpy as np

from fastanova.kernels.inference.hypothesis import Hypotheses
from fastanova.kernels.resampling import cluster_signs
from fastanova.kernels.resampling.cluster_signs import NullFits
from fastanova.kernels.simd.arrays import Floats, Ints, padded
from fastanova.kernels.simd.lanes import LANES
from fastanova.model.fitting.subsamples import Part, parts_of
from fastanova.model.fitting.variances import FromRows
from fastanova.model.inference import clustered
from fastanova.model.inference.adjustment import by_cluster, run_bounds
from fastanova.model.inference.state import FitState
from fastanova.resampling.shuffling import null_shifts
from fastanova.runtime.progress import progress_over
from fastanova.runtime.seeds import Stream
from fastanova.runtime.tiles import Tiling, collect_tiles

_SIGNS_A_STREAM, _MOST_A_STREAM, _ROUND = 1 << 18, 512, 8
_MOST_RESPONSES = 256
_TIED_WITHIN = 1e-9


def _with_room(values: Floats, rows: int = 1) -> Floats:
    """Pad the last two axes with zeros: to a multiple of ``rows``, and of four clusters."""
    *first, count, clusters = values.shape
    out = np.zeros((*first, padded(count, rows), padded(clusters, 4)))
    out[..., :count, :clusters] = values
    return out


class _Block:
    """Some responses of one part, which are asked the same hypothesis."""

    def __init__(self, kind: FromRows, part: Part, hypotheses: Hypotheses) -> None:
        assert kind.sample.clusters is not None
        part, edges = clustered.in_cluster_order(part, kind)
        self.positions, self.codes = (
            part.positions,
            kind.sample.clusters.codes[part.rows[edges[:-1]]],
        )
        fitted, n, p = part.fitted(slice(None)), part.rows.size, part.width
        question = clustered.Question(hypotheses, 1, are_estimates=False)
        self.groups: list[tuple[Ints, NullFits]] = []
        for test, members, which, values in clustered.tests_in_own_bases(
            kind, question, part, fitted, edges
        ):
            basis, directions = fitted.bases.vectors[test.bases, :p, :n], test.rows[:, :, :p].copy()
            shifts = null_shifts(basis, directions @ basis) @ basis
            null = fitted.residuals[members, None, :n] + values[:, None] @ shifts[which]
            leaks = [by_cluster(basis * u[:, None], edges) for u in test.adjusted.swapaxes(0, 1)]
            moments = [by_cluster(basis[which, a] * null[:, 0], edges) for a in range(p)]
            found = NullFits(
                _with_room(np.stack(moments, axis=1), 8),
                _with_room(by_cluster(test.adjusted[which] * null, edges)),
                directions,
                _with_room(np.stack(leaks, axis=1)),
                which,
            )
            self.groups.append((members, found))

    def statistics(self, signs: Floats) -> Floats:
        """(responses, resamples), for signs (resamples, this block's clusters)."""
        lanes = _with_room(signs, LANES).reshape(-1, LANES, padded(self.codes.size, 4)).mT.copy()
        out = np.zeros((self.positions.size, len(lanes) * LANES))
        for members, fits in self.groups:
            found = np.empty((members.size, out.shape[1]))
            cluster_signs.fill_statistics(fits, lanes, cluster_signs.new_work(fits), found)
            out[members] = found
        return out[:, : len(signs)]

    def observed(self) -> Floats:
        return self.statistics(np.ones((1, self.codes.size)))[:, 0]


class WildClusters:
    """Response j is asked ``hypotheses[asked[j]]``. A cluster has one sign for all responses."""

    def __init__(
        self, fit: FitState, hypotheses: Sequence[Hypotheses], asked: Ints, most: int, key: bytes
    ) -> None:
        assert isinstance(fit.stats.variances, FromRows)
        assert fit.rows.sample.clusters is not None
        self._kind, self._hypotheses, self._asked = fit.stats.variances, hypotheses, asked
        self._parts, self._key, codes = (
            list(parts_of(fit.rows)),
            key,
            fit.rows.sample.clusters.codes,
        )
        self._codes = np.unique(np.concatenate([codes[:0], *(codes[x.rows] for x in self._parts)]))
        self.most_clusters = max((np.unique(codes[x.rows]).size for x in self._parts), default=0)
        self.exact = 2 ** min(self._codes.size, 62) <= most
        self.total: int = 2**self._codes.size if self.exact else most
        size = min(_MOST_A_STREAM, padded(1 + _SIGNS_A_STREAM // (1 + self._codes.size), _ROUND))
        self._streams = Tiling(self.total, size, 1)
        self._owners, self._places = np.empty((2, fit.count), dtype=np.int64)
        for k, part in enumerate(self._parts):
            self._owners[part.positions] = k
            self._places[part.positions] = np.arange(part.positions.size)

    def _blocks(self, order: Ints) -> Iterator[_Block]:
        runs = np.split(order, run_bounds(self._owners[order], self._asked[order])[1:-1])
        for run in progress_over(runs):
            part, hypotheses = (
                self._parts[self._owners[run[0]]],
                self._hypotheses[self._asked[run[0]]],
            )
            for some in np.array_split(run, -(-run.size // min(part.block_size, _MOST_RESPONSES))):
                yield _Block(self._kind, part.with_responses(self._places[some]), hypotheses)

    def _resampled(self, block: _Block, start: int, stop: int) -> Floats:
        if self.exact:
            bits = np.arange(start, stop)[:, None] >> np.arange(self._codes.size) & 1
        else:
            generator = Stream(self._key, start // self._streams.size).generator
            bits = generator.integers(0, 2, (stop - start, self._codes.size), dtype=np.int8)
        return block.statistics(1.0 - 2.0 * bits[:, np.searchsorted(self._codes, block.codes)])

    def _count(self, block: _Block, least: Floats, maxima: Floats) -> Floats:
        def count(start: int, stop: int, _: object) -> Floats:
            found = self._resampled(block, start, stop)
            own = np.count_nonzero(found >= least, axis=1)
            np.maximum(found[0], maxima[start:stop], out=found[0])
            maxima[start:stop] = np.maximum.accumulate(found, out=found)[-1]
            return np.array([own, np.count_nonzero(found >= least, axis=1)])

        return np.sum(collect_tiles(count, self._streams, tuple), axis=0)

    def shares_beating(self, tested: Ints) -> tuple[Ints, Floats]:
        """The tested responses from the weakest on, and their own and step-down p-values."""
        observed = np.empty(self._asked.size)
        for block in self._blocks(tested):
            observed[block.positions] = block.observed()
        order, maxima = tested[np.argsort(observed[tested], kind="stable")], np.zeros(self.total)
        least = observed[:, None] * (1 - _TIED_WITHIN)
        counts = np.hstack(
            [self._count(x, least[x.positions], maxima) for x in self._blocks(order)]
        )
        return order, counts / self.total if self.exact else (1 + counts) / (1 + self.total)

    def over_observed(self, position: int) -> Floats:
        """One response's statistic in each resample, over its observed one."""
        [block] = self._blocks(np.array([position]))
        found = collect_tiles(lambda a, b, _: self._resampled(block, a, b)[0], self._streams, tuple)
        return np.concatenate(found) / block.observed()[0]
