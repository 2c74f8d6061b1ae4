"""Take blocks of predictors past one block of responses, by the fastest route that is accurate.

1. For a few responses, the one-pass fit of the predictors on them (see ``swapping``).
2. Rough products, then float64 fits of the pairs that they cannot rule out.
3. A whole fit of each pair that float64 cannot settle.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanova.kernels.fit.results import NON_FINITE
from fastanova.kernels.linalg.tolerances import ALIASED_BELOW, EXACT_BELOW
from fastanova.kernels.screening import pairs
from fastanova.kernels.screening.unit_vectors import DOUBTFUL, LEFT_OUT, number_classes
from fastanova.kernels.simd.arrays import Floats, Ints
from fastanova.kernels.simd.products import ROUGH_WIDE, TALL, rough_error
from fastanova.model.fitting.routes import fit_sample
from fastanova.model.fitting.transposing import as_rows
from fastanova.model.inference.coefficients import Coefficients
from fastanova.model.inference.covariance import CLASSICAL_COVARIANCE
from fastanova.model.inference.distributions import critical_f
from fastanova.model.inference.ftests import quiet
from fastanova.model.inference.sums_of_squares import in_order
from fastanova.runtime.cancelling import raise_if_cancelled
from fastanova.runtime.messages import Hint, Message
from fastanova.runtime.tiles import Tiling, collect_tiles
from fastanova.screening import swapping
from fastanova.screening.covariates import Covariates, with_gaps
from fastanova.screening.hits import Hits, as_hits, joined
from fastanova.screening.missing import holds_genotypes, undeclared_code

MOST_CLASSES = 64
_BLOCK_CELLS, _STRIP_CELLS, IN_PLACE_CELLS = 1 << 19, 1 << 18, 1 << 23
_PANELS = 3
_MOST_PREDICTORS = 1 << 16
_BYTES_A_CELL = 64
_SMALLEST_THRESHOLD = 1e-250  # below it SciPy's quantiles fail


@dataclass(frozen=True)
class ScanOptions:
    """``partners`` (q, rows) are the centred columns that a predictor is to interact with."""

    covariates: Covariates
    missing: float
    refuses_other_codes: bool
    as_factor: bool
    partners: Floats | None
    p_threshold: float
    top: int
    discrete: bool

    def columns(self, values: Floats, classes: int) -> tuple[Floats, int]:
        """The (count, d, rows) columns of some predictors, and how many of the d are tested."""
        columns = values[:, None]
        with quiet():
            if self.as_factor:
                columns = (columns == np.arange(1, max(classes, 2))[:, None]) + 0.0 * columns
                columns[np.isinf(values).any(axis=1)] = values[np.isinf(values).any(axis=1), None]
            if self.partners is None:
                return columns, columns.shape[1]
            crossed = (columns[:, :, None] * self.partners).reshape(
                len(values), -1, values.shape[1]
            )
        return np.concatenate([columns, crossed], axis=1), crossed.shape[1]


class Findings(NamedTuple):
    """``untested`` counts the pairs without a test, apart from those of what is left out."""

    hits: Hits
    untested: int
    left_out: Ints


def merged(parts: list[Findings]) -> Findings:
    return Findings(
        joined([part.hits for part in parts]),
        sum(part.untested for part in parts),
        np.concatenate([np.zeros(0, dtype=np.int64), *(part.left_out for part in parts)]),
    )


class PredictorError(ValueError):
    """Its arguments are the predictor's position, and what is wrong with it."""


class Sweep:
    """One block of responses, where response j meets predictors ``starts[j]:stops[j]``."""

    def __init__(self, question: ScanOptions, y: NDArray[Any], starts: Ints, stops: Ints) -> None:
        self.question, self.y, self.starts, self.stops = question, y, starts, stops
        self.covariates = covariates = question.covariates
        self.count = count = y.shape[1]
        side = covariates.new_directions(count, 1, TALL)
        parts = collect_tiles(
            lambda start, stop, _: covariates.adjust(
                y[:, start:stop].T[:, None], 1, EXACT_BELOW, True, start, side
            ),
            Tiling(count, self._count_for(_BLOCK_CELLS)),
            tuple,
        )
        gaps, counts, self.status = map(np.concatenate, zip(*parts, strict=True))
        self.responses = with_gaps(side, gaps, counts)
        self.left_out = self.responses.states == LEFT_OUT
        lost = counts - self.responses.lost_rank
        most_df = np.maximum(covariates.n - covariates.p - 1 - lost, 1)
        self.floors = np.zeros(count)
        if question.p_threshold < 1:
            alpha = max(question.p_threshold, _SMALLEST_THRESHOLD)
            critical = critical_f(alpha, np.ones(1), most_df)
            self.floors = np.minimum(critical / most_df * (1 - 1e-9), 1e30)
        alike = (
            not (question.as_factor or question.partners is not None)
            and (self.responses.states != DOUBTFUL).all()
            and not self.left_out.all()
            and starts.min() == starts.max()
            and stops.min() == stops.max()
        )
        self.swap = swapping.plan(covariates, y, self.left_out, gaps.size > 0) if alike else None

    def __reduce__(self) -> tuple[Any, ...]:
        """The responses are smaller than what is made of them."""
        return Sweep, (self.question, self.y, self.starts, self.stops)

    @property
    def tile(self) -> int:
        in_place = self.swap is not None and np.isnan(self.question.missing)
        return self._count_for(IN_PLACE_CELLS) if in_place else self.block

    @property
    def block(self) -> int:
        """Long predictors still come several panels at a time, to repay factoring again."""
        return max(
            self._count_for(_BLOCK_CELLS),
            min(_PANELS * ROUGH_WIDE, self._count_for(4 * _BLOCK_CELLS)),
        )

    def _count_for(self, cells: int) -> int:
        count = min(cells // self.covariates.rows, _MOST_PREDICTORS)
        return max(1, count // ROUGH_WIDE) * ROUGH_WIDE

    def run(self, first: int, x: NDArray[Any]) -> Findings:
        """Scan columns whose first is predictor ``first``. Responses are numbered in the block."""

        edges = np.sort(self.starts), np.sort(self.stops)
        coded = self.question.refuses_other_codes and holds_genotypes(x)

        def tile(start: int, stop: int, best: Floats) -> Findings:
            low, high = first + start, first + stop
            positions = np.arange(low, high)
            opened, closed = (np.searchsorted(edge, positions, "right") for edge in edges)
            wanted = opened > closed
            if not wanted.any():
                return merged([])
            block = x[:, start:stop]
            if not wanted.all():
                block, positions = block[:, wanted], positions[wanted]
            if coded and (odd := undeclared_code(block, self.question.missing)):
                raise PredictorError(positions[odd[0]], odd[1])
            parts = []
            if self.swap is not None:
                missing, top = self.question.missing, self.question.top
                values = block if np.isnan(missing) else as_rows(block, missing).T
                hits, rest = self.swap.run(values, positions, self.floors, top)
                parts.append(Findings(hits, 0, positions[:0]))
                block, positions = block[:, rest], positions[rest]
            size = self.block
            for k in range(0, positions.size, 2 * size):
                part = slice(k, k + 2 * size)
                parts += self._multiply(block[:, part], positions[part], best)
            return self._pruned(merged(parts))

        room = _BYTES_A_CELL * self.covariates.rows * self.block
        heaps = partial(np.zeros, (self.count, self.question.top))
        return self._pruned(merged(collect_tiles(tile, Tiling(x.shape[1], self.tile), heaps, room)))

    def _pruned(self, found: Findings) -> Findings:
        """Threads race to raise the floors, but any value that one wrote is a true floor."""
        if not self.question.top:
            return found
        alive = found.hits.ratio >= self.floors[found.hits.response]
        return found._replace(hits=found.hits.take(alive))

    def _multiply(self, block: NDArray[Any], positions: Ints, best: Floats) -> list[Findings]:
        question, classes = self.question, 0
        plain = np.isnan(question.missing) and not question.as_factor and question.partners is None
        values = block.T if plain else as_rows(block, question.missing)
        if self.question.as_factor:
            classes = number_classes(values, self.covariates.used, np.empty(MOST_CLASSES))
            if classes < 0:
                raise PredictorError(
                    positions[-1 - classes],
                    Message(
                        f"has over {MOST_CLASSES} distinct values, too many for ", Hint.CLASSES
                    ),
                )
        width = self.question.columns(values[:1], classes)[0].shape[1]
        size = self._count_for(4 * _BLOCK_CELLS // width)
        return [
            self._multiply_columns(
                *self.question.columns(values[k : k + size], classes),
                positions[k : k + size],
                best,
            )
            for k in range(0, len(values), size)
        ]

    def _multiply_columns(
        self, columns: Floats, tested: int, positions: Ints, best: Floats
    ) -> Findings:
        covariates, y = self.covariates, self.responses
        x = covariates.new_directions(len(columns), columns.shape[1], ROUGH_WIDE)
        *gaps, status = covariates.adjust(columns, tested, ALIASED_BELOW, y.gaps.size > 0, 0, x)
        x = with_gaps(x, *gaps)
        if (infinite := np.flatnonzero(status & NON_FINITE)).size:
            raise PredictorError(
                positions[infinite[0]],
                Message(
                    "is infinite. Correct those values, or ", Hint.SET_NAN, " to drop the rows"
                ),
            )
        plan = pairs.Plan(
            covariates.basis,
            covariates.p,
            covariates.n,
            tested,
            self.question.discrete,
            rough_error(covariates.rows),
            *(np.searchsorted(positions, edge) for edge in (self.starts, self.stops)),
        )
        layers = columns.shape[1] + (x.gaps.size > 0) + (y.gaps.size > 0)
        strip = min(self._count_for(_STRIP_CELLS // layers), 1024)
        most_gaps = max(int(np.diff(side.gap_bounds).max()) for side in (x, y))
        work = pairs.new_work(self.floors, best, covariates.p, columns.shape[1], strip, most_gaps)
        parts, untested = [], 0
        for start in range(0, len(columns), strip):
            group, stop = 0, min(start + strip, len(columns))
            while group * TALL < self.count:
                raise_if_cancelled()
                group, count = pairs.scan_strip(plan, x, start, stop, y, group, work)
                hits = as_hits(*work.found[:, :count])
                if count and hits.df.min() <= 0:
                    self._settle(hits, columns, tested)
                    untested += int(np.count_nonzero(np.isnan(hits.ratio) | (hits.df == 0)))
                    hits = hits.take((hits.df > 0) & (hits.ratio >= self.floors[hits.response]))
                hits.predictor[:] = positions[hits.predictor]
                parts.append(hits)
        return Findings(joined(parts), untested, positions[x.states == LEFT_OUT])

    def _settle(self, hits: Hits, columns: Floats, tested: int) -> None:
        """Fit whole the pairs that are in doubt."""
        doubtful = np.flatnonzero(hits.df < 0)
        width = self.covariates.columns.shape[1] + 1 + columns.shape[1]
        size = max(2, 4 * _BLOCK_CELLS // (width * self.covariates.rows))
        for k in range(0, doubtful.size, size):
            raise_if_cancelled()
            index = doubtful[k : k + size]
            x, y = columns[hits.predictor[index]], self.y[:, hits.response[index]]
            stats = fit_sample(self.covariates.sample(y, x.transpose(2, 0, 1)), "classical")
            sums = in_order(stats, np.array([width - tested, width]), True, CLASSICAL_COVARIANCE)
            found = Coefficients(stats)
            hits.n[index], hits.df_resid[index] = stats.n, stats.df_resid
            hits.df[index], hits.ratio[index] = (
                sums.df[0],
                CLASSICAL_COVARIANCE.tests(stats, sums).ratio[0],
            )
            hits.estimate[index], hits.std_error[index] = found.estimate[-1], found.se[-1]
