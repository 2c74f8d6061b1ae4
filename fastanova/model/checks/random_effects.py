"""A mixed fit's variances, and the predictions of its random effects.

The best linear unbiased predictions (Henderson 1975, Biometrics 31:423) are u = Sv, where
(I + SZ'WZS) v = SZ'W(y - Xb). Conjugate gradients solve that for many responses at once.
"""

from collections.abc import Iterator
from functools import reduce
from operator import matmul
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastanova.design.data import evaluate
from fastanova.design.data.columns import as_categories
from fastanova.design.data.groups import crossed
from fastanova.design.data.levels import level_label
from fastanova.design.data.new_rows import refill
from fastanova.design.data.random_terms import RandomEffects
from fastanova.design.data.table import Table
from fastanova.design.formula.syntax import names_in
from fastanova.kernels.simd.arrays import Floats, Ints
from fastanova.model.fitting.components import Components
from fastanova.model.fitting.random_structure import Block, Structure
from fastanova.model.fitting.residuals import residuals_of
from fastanova.model.fitting.rows import Rows
from fastanova.model.inference.ftests import quiet
from fastanova.model.inference.state import FitState
from fastanova.report.frames import long_frame, text_column
from fastanova.runtime.cancelling import raise_if_cancelled
from fastanova.runtime.memory import require_memory
from fastanova.runtime.tiles import Tiling, map_ranges

if TYPE_CHECKING:
    import pandas as pd

RESIDUAL = "Residual"
_TILE_CELLS = 1 << 16
_MOST_STEPS, _SOLVED_SHARE = 20_000, 1e-28


class Variances(NamedTuple):
    """A name for each row, and (rows, responses) values. A covariance has an ``other`` name."""

    groups: list[str]
    terms: list[str]
    others: list[str | None]
    values: Floats
    shares: Floats


def _in_the_formula_s_order(found: Components) -> list[int]:
    return sorted(range(len(found.blocks)), key=lambda k: found.blocks[k].term)


def variances(fit: FitState) -> Variances:
    """A share is of the variance of a row, averaged over the rows."""
    found, names, values, parts = fit.components("variances"), [], [], []
    ratios = found.ratios()
    for k in _in_the_formula_s_order(found):
        block, squares = found.blocks[k], found.blocks[k].upper.T @ found.blocks[k].upper
        for u, v in [
            *zip(*[range(block.size)] * 2, strict=True),
            *zip(*np.triu_indices(block.size, 1), strict=True),
        ]:
            names.append((block.group, block.names[u], None if u == v else block.names[v]))
            values.append(ratios[k][:, u, v])
            parts.append(values[-1] * found.mean_weight * squares[u, v] * (1 + (u != v)))
    groups, terms, others = map(list, zip(*names, (RESIDUAL, "", None), strict=True))
    total, ones = (
        1 + sum(np.square(x).sum(axis=(1, 2)) for x in found.root_matrices()),
        np.ones(fit.count),
    )
    with quiet():
        return Variances(
            groups,
            terms,
            others,
            np.array([*values, ones]) * fit.sigma2,
            np.array([*parts, ones]) / total,
        )


def shares_by_group(fit: FitState) -> dict[str, Floats]:
    found = variances(fit)
    return {
        x: found.shares[np.equal(found.groups, x)].sum(axis=0) for x in dict.fromkeys(found.groups)
    }


def variances_frame(fit: FitState) -> "pd.DataFrame":
    found = variances(fit)
    frame = long_frame(
        fit.axis.labels,
        [*found.terms[:-1], None],
        {"variance": found.values, "share": found.shares},
    )
    frame.insert(1, "group", text_column(found.groups, fit.count))
    frame.insert(3, "other", text_column(found.others, fit.count))
    return frame


class Predicted:
    """A fit's random effects. ``effects[f]`` is (levels, columns, responses), for factor f's
    orthonormal columns."""

    def __init__(self, fit: FitState, what: str) -> None:
        self._found, self._sample, self._count = fit.components(what), fit.rows.sample, fit.count
        self._structure = structure = Structure(self._sample)
        nodes = fit.design.recipe.nodes.values() if fit.design.recipe else ()
        self._predictors = set[str]().union(*map(names_in, nodes))
        self._z = [factor.matrix() for factor in structure.factors]
        cells = sum(factor.effects for factor in structure.factors) * fit.count
        require_memory(
            100 * cells,
            f"{cells:,} random effects",
            "Select some responses first, as in fit[:1000].",
        )
        self.effects = [np.empty((x.present.size, x.size, fit.count)) for x in structure.factors]
        map_ranges(
            lambda start, stop: self._solve(
                fit.rows.take(np.arange(start, stop)), slice(start, stop)
            ),
            Tiling(fit.count, max(16, _TILE_CELLS // structure.rows.size), 1),
        )

    def _solve(self, rows: Rows, part: slice) -> None:
        structure, found, m = self._structure, rows.stats.mixed, rows.stats.count
        assert found is not None
        weights, residuals = (
            x.reshape(m, -1).T[structure.rows] for x in (rows.weights(), residuals_of(rows))
        )
        known, scale = ~np.isnan(found.roots).any(axis=0), rows.stats.resid_norm
        with quiet():
            weights = np.where(known, weights / found.mean_weight, 0.0)
            residuals = np.where(weights > 0, residuals / scale * np.sqrt(found.mean_weight), 0.0)
        roots = [np.zeros((x.size, x.size, m)) for x in structure.factors]
        for block, root in zip(found.blocks, found.root_matrices(), strict=True):
            own = slice(block.first, block.first + block.size)
            roots[block.factor][own, own] = np.nan_to_num(root).T
        edges = np.cumsum([factor.effects for factor in structure.factors])[:-1]

        def times_roots(parts: list[Floats], power: int = 1) -> list[Floats]:
            return [
                np.einsum("uvj,lvj->luj", s**power, x.reshape(-1, *s.shape[1:])).reshape(-1, m)
                for s, x in zip(roots, parts, strict=True)
            ]

        def gathered(values: Floats) -> Floats:
            return np.vstack(times_roots([z.T @ (weights * values) for z in self._z]))

        rest, diagonal = (
            gathered(residuals),
            1 + np.vstack(times_roots([(z * z).T @ weights for z in self._z], 2)),
        )
        solution, direction = np.zeros_like(rest), rest / diagonal
        error = np.einsum("aj,aj->j", rest, direction)
        enough = _SOLVED_SHARE * error
        for _ in range(_MOST_STEPS):
            if not (going := error > enough).any():
                break
            raise_if_cancelled()
            effects = times_roots(np.split(direction, edges))
            product = direction + gathered(
                reduce(np.add, map(matmul, self._z, effects, strict=True))
            )
            with quiet():
                step = np.where(going, error / np.einsum("aj,aj->j", direction, product), 0.0)
                solution += step * direction
                rest -= step * product
                before, error = error, np.einsum("aj,aj->j", rest, rest / diagonal)
                direction = rest / diagonal + np.where(going, error / before, 0.0) * direction
        with quiet():
            units = np.where(known, scale / np.sqrt(found.mean_weight), 0.0 * scale) * np.where(
                error > enough, np.nan, 1.0
            )
        for out, values in zip(self.effects, times_roots(np.split(solution, edges)), strict=True):
            out[:, :, part] = values.reshape(len(out), -1, m) * units

    def _blocks(self) -> Iterator[tuple[Block, RandomEffects | None, Floats]]:
        """Each block, its term or None for the kinship, and the effects of its own columns."""
        for k in _in_the_formula_s_order(self._found):
            block = self._found.blocks[k]
            effects = self.effects[block.factor][:, block.first : block.first + block.size]
            if block.term == len(self._sample.random):
                yield block, None, (self._z[-1] @ effects[:, 0])[:, None]
            else:
                yield block, self._sample.random[block.term], np.linalg.inv(block.upper) @ effects

    def frame(self, responses: Any) -> "pd.DataFrame":
        groups, levels, terms, values = [], [], list[str](), []
        for block, term, effects in self._blocks():
            names = (
                self._structure.rows
                if self._sample.index is None
                else np.asarray(self._sample.index)[self._structure.rows]
            )
            if term is not None:
                names = term.levels[self._structure.factors[block.factor].present]
            groups += [block.group] * (len(effects) * block.size)
            levels += [_level_name(name) for name in names for _ in block.names]
            terms += block.names * len(names)
            values.append(effects.reshape(len(names) * block.size, self._count))
        frame = long_frame(responses, terms, {"estimate": np.vstack(values)})
        frame.insert(1, "group", text_column(groups, self._count))
        frame.insert(2, "level", text_column(levels, self._count))
        return frame

    def on_the_rows(self) -> Floats:
        """Zu as (rows, responses). A level that has only rows of weight 0 has the effect 0."""
        structure, out = self._structure, np.zeros((len(self._sample.y), self._count))
        for z, effects in zip(self._z, self.effects, strict=True):
            out[structure.rows] += z @ effects.reshape(z.shape[1], self._count)
        unused = np.setdiff1d(np.arange(len(out)), structure.rows)
        for block, term, effects in self._blocks() if unused.size else ():
            if term is None:
                out[unused] = np.nan
                continue
            places = _places(structure.factors[block.factor].present, term.codes[unused])
            out[unused] += _effects_at(places, term.columns[block.columns, unused], effects)
        return out

    def on_new_rows(self, table: Table, rows: int) -> tuple[Floats, Floats, bool]:
        """Zu, the variance over σ² that the effects of new levels add, and whether any is known."""
        means, spreads, any_known = (
            np.zeros((rows, self._count)),
            np.zeros((rows, self._count)),
            False,
        )
        ratios = dict(zip((x[:4] for x in self._found.blocks), self._found.ratios(), strict=True))
        for block, term, effects in self._blocks():
            columns, places = np.ones((1, rows)) * block.upper[0, 0], np.full(rows, -1)
            if term is not None:
                columns = np.vstack(
                    [
                        np.ones((int(term.design.intercept), rows)),
                        *([refill(term.design, table)] if term.design.terms else []),
                    ]
                )[block.columns]
                places = self._new_places(block, term, table, rows)
            means += _effects_at(places, columns, effects)
            fresh = columns * (places < 0)
            spreads += np.einsum("ui,juv,vi->ij", fresh, ratios[block[:4]], fresh)
            any_known |= bool((places >= 0).any())
        return means, spreads, any_known

    def _complete_groupings(self, table: Table) -> set[str]:
        """The columns that the new rows must have anyway, or that make up a whole grouping."""
        each = (term.grouped_by() for term in self._sample.random)
        return self._predictors.union(*(names for names in each if names <= set(table.keys)))

    def _new_places(self, block: Block, term: RandomEffects, table: Table, rows: int) -> Ints:
        names = term.grouped_by()
        if lacking := sorted(names - set(table.keys)):
            # An outer grouping alone is a level of its own term; an inner one alone is nobody's.
            if (given := names - set(lacking)) and not given <= self._complete_groupings(table):
                raise ValueError(
                    f"the new rows have {min(given)!r} but lack {lacking[0]!r}, which the grouping "
                    f"{block.group!r} needs too"
                )
            return np.full(rows, -1)
        new = crossed([as_categories(evaluate.variable(node, table)) for node in term.nodes])
        known = term.levels[self._structure.factors[block.factor].present]
        place = {_level_parts(level): k for k, level in enumerate(known)}
        return np.array([*(place.get(_level_parts(level), -1) for level in new.levels), -1])[
            new.codes
        ]


def _level_parts(level: Any) -> tuple[str, ...]:
    return tuple(map(level_label, level if isinstance(level, tuple) else [level]))


def _level_name(level: Any) -> str:
    return ":".join(_level_parts(level))


def _places(present: Ints, codes: Any) -> Ints:
    places = np.minimum(np.searchsorted(present, codes), present.size - 1)
    return np.where(present[places] == codes, places, -1)


def _effects_at(places: Ints, columns: Floats, effects: Floats) -> Floats:
    """Of the levels at ``places``, where -1 is a level without any."""
    return np.einsum("ui,iuj->ij", columns * (places >= 0), effects[places])
