"""Sandwiches that are found from the rows when a test asks: "robust", and CR0 to CR3.

Kernels take the responses of a shared design. The rest, and any that the kernels doubt, are fitted
again in extra precision, each in an orthonormal basis of its own.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from fastanova.kernels.fit.results import ALIASED, NON_FINITE
from fastanova.kernels.inference import clusters as kernels
from fastanova.kernels.inference import hypothesis
from fastanova.kernels.inference.clusters import Answers, Asked, Clustering
from fastanova.kernels.inference.hypothesis import Directions, Hypotheses
from fastanova.kernels.linalg.tolerances import (
    EPSILON,
    EXACT_BELOW,
    LOST_PIVOT,
    UNIT_LEVERAGE_SLACK,
)
from fastanova.kernels.rows.orthonormal_fits import Fitted
from fastanova.kernels.simd.arrays import Flags, Floats, Ints
from fastanova.kernels.simd.views import view_of
from fastanova.model.fitting.absorbing import basis_of_dummies
from fastanova.model.fitting.factoring import Factored
from fastanova.model.fitting.residuals import Residuals
from fastanova.model.fitting.rows import Rows
from fastanova.model.fitting.stats import Stats
from fastanova.model.fitting.status import warn
from fastanova.model.fitting.subsamples import Part, parts_of
from fastanova.model.fitting.variances import FromRows
from fastanova.model.inference.adjustment import adjust, by_cluster, effective_df, run_bounds
from fastanova.model.inference.ftests import quiet
from fastanova.runtime.tiles import Tiling, map_ranges

# Past these, the lanes' own bases would not stay in the cache.
_MOST_OWN_CELLS, _MOST_LEAKS = 1 << 19, 256


class Question(NamedTuple):
    """The ``size`` tests, or estimates, that some hypotheses ask for."""

    hypotheses: Hypotheses
    size: int
    are_estimates: bool


class Adjusted(NamedTuple):
    """One test's directions in some bases. ``adjusted`` is NaN where the test is undefined.

    ``rows`` are (bases, q, p + 2) as in `Directions`, with length 1, and ``adjusted`` is
    (bases, q, rows). ``lengths`` turn an estimate's spread into its own scale.
    """

    test: int
    bases: Ints
    rows: Floats
    lengths: Floats
    adjusted: Floats
    df: Floats


def _kind(stats: Stats) -> FromRows:
    assert isinstance(stats.variances, FromRows)
    return stats.variances


class _Hat:
    """The hat matrices of some bases (bases, p, rows), with those absorbed factors that count.

    They are on the sample's rows ``order``, whose weights have the ``roots`` (bases, rows).
    """

    def __init__(
        self,
        kind: FromRows,
        basis: Floats,
        one_minus_leverage: Floats,
        edges: Ints,
        order: Ints,
        roots: Floats,
    ) -> None:
        self.model_basis, self.edges, self._large = basis, edges, []
        if kind.dummies:
            dummies = basis_of_dummies(kind, order, roots)
            basis = np.concatenate([basis, dummies], axis=1)
            left = one_minus_leverage - np.square(dummies).sum(axis=1)
            one_minus_leverage = left * (left > LOST_PIVOT)
        self._basis, self._one_minus_leverage = basis, one_minus_leverage
        if kind.large:
            from fastanova.model.inference.large_factor import LargeFactor  # SciPy loads slowly

            [codes] = (x.codes[order] for x in kind.sample.absorbed if x.name == kind.large)
            self._large = [  # the levels span the intercept, which is the first vector
                LargeFactor(own[1:], codes, weighting, edges)
                for own, weighting in zip(basis, roots, strict=True)
            ]

    def adjust(self, directions: Floats, power: float) -> tuple[Floats, Flags]:
        if not self._large:
            return adjust(self._basis, self._one_minus_leverage, directions, self.edges, power)
        found = [x.adjust(own, power) for x, own in zip(self._large, directions, strict=True)]
        return np.array([x[0] for x in found]), np.array([x[1] for x in found])

    def effective_df(self, bases: Ints, adjusted: Floats) -> Floats:
        if not self._large:
            basis = self._basis if bases.size == len(self._basis) else self._basis[bases]
            return effective_df(basis, adjusted, self.edges)
        return np.array(
            [self._large[k].effective_df(x) for k, x in zip(bases, adjusted, strict=True)]
        )


def _adjusted_tests(kind: FromRows, hat: _Hat, rows: Floats, owners: Ints) -> Iterator[Adjusted]:
    """``rows`` (bases, directions, p + 2) count for the tests ``owners``."""
    basis, edges, p = hat.model_basis, hat.edges, hat.model_basis.shape[1]
    with quiet():
        lengths = np.linalg.norm(rows[:, :, :p], axis=2)
        rows = rows / np.where(lengths > 0, lengths, 1.0)[:, :, None]
    directions = np.nan_to_num(rows[:, :, :p]) @ basis
    if kind.large:  # each direction takes long, and the intercept is never shown
        directions[(owners < 0) | (np.square(rows[:, :, 0]) > LOST_PIVOT)] = 0.0
    clusters = np.count_nonzero(by_cluster(np.any(basis, axis=1), edges), axis=1)
    adjusted, unseen = hat.adjust(directions, kind.power)
    for test in np.unique(owners[owners >= 0]):
        counts = np.count_nonzero(owners == test, axis=1)
        for q in np.unique(counts[counts > 0]):
            bases = np.flatnonzero(counts == q)
            own = bases[:, None], np.nonzero(owners[bases] == test)[1].reshape(-1, q)
            found, df = adjusted[own], clusters[bases] - 1.0
            undefined = unseen[own].any(axis=1) | (df < q)
            if kind.small_sample and not undefined.all():
                df = hat.effective_df(bases, found)
                undefined |= df <= q - 1
            found[undefined] = df[undefined] = np.nan
            yield Adjusted(test, bases, rows[own], lengths[own][:, 0], found, df)


def _owners(question: Question, owners: Ints) -> Ints:
    """Each estimate is a test of its own."""
    if not question.are_estimates:
        return owners
    places = np.arange(owners.shape[-1])
    return np.broadcast_to(np.where(places < question.size, places, -1), owners.shape)


def in_cluster_order(part: Part, kind: FromRows) -> tuple[Part, Ints]:
    """The part with its rows sorted by cluster, and the clusters' edges."""
    if kind.sample.clusters is None:
        return part, np.arange(part.rows.size + 1)
    codes = kind.sample.clusters.codes[part.rows]
    order = np.argsort(codes, kind="stable")
    return part.with_rows(order), run_bounds(codes[order])


def tests_in_own_bases(
    kind: FromRows, question: Question, part: Part, fitted: Fitted, edges: Ints
) -> Iterator[tuple[Adjusted, Ints, Ints, Floats]]:
    """Each test, the responses that have its bases, which base each has, and their values."""
    bases, hypotheses, results = fitted.bases, question.hypotheses, fitted.results
    (count, p), rows = bases.kept.shape, edges[-1]
    most = max(p, hypotheses.order.size, question.size)
    found = Directions._make(
        np.repeat(x[None], count, 0) for x in hypothesis.new_directions(p, most)
    )
    work = hypothesis.new_work(p, max(1, hypotheses.order.shape[1]))
    hypothesis.on_every_factor(bases.factors, hypotheses, question.are_estimates, work, found)
    owners = _owners(question, found.owners)
    asked = slice(1 + np.flatnonzero((owners >= 0).any(axis=0)).max(initial=-1))
    given = bases.vectors[:, :p, :rows], bases.one_minus_leverage[:, :rows], edges
    hat = _Hat(kind, *given, part.rows, bases.roots[:, :rows])
    for test in _adjusted_tests(kind, hat, found.values[:, asked], owners[:, asked]):
        members = np.flatnonzero(np.isin(fitted.slots, test.bases))
        which = np.searchsorted(test.bases, fitted.slots[members])
        if question.are_estimates:
            test = test._replace(lengths=test.lengths * abs(found.sizes[test.bases, test.test]))
        parts = [results.effects[:, members], results.mean[members], -np.ones(members.size)]
        with quiet():
            values = np.einsum("jqa,aj->jq", test.rows[which], np.vstack(parts))
            values /= results.resid_norm[members, None]
        yield test, members, which, values


def _answer_precisely(kind: FromRows, question: Question, rows: Rows) -> Floats:
    """The values and the df of `answer`, stacked."""
    out = np.full((2, question.size, rows.stats.count), np.nan)

    def answer(part: Part, edges: Ints, start: int, stop: int) -> None:
        fitted, n = part.fitted(slice(start, stop)), part.rows.size
        for test, members, which, values in tests_in_own_bases(kind, question, part, fitted, edges):
            adjusted = np.nan_to_num(test.adjusted)[which]
            scores = by_cluster(adjusted * fitted.residuals[members, None, :n], edges)
            axes, roots, _ = np.linalg.svd(scores, full_matrices=False)
            noise = EXACT_BELOW * (fitted.levels[members] + EPSILON) / np.sqrt(n)
            singular = roots[:, -1] <= noise * np.linalg.norm(adjusted, axis=(1, 2))
            with quiet():
                if question.are_estimates:
                    found = np.where(singular, 0.0, roots[:, 0]) * test.lengths[which]
                else:
                    whitened = (values[:, None] @ axes)[:, 0] / roots
                    found = np.where(singular, np.nan, np.square(whitened).sum(axis=1))
            df = test.df[which]
            out[:, test.test, part.positions[start + members]] = found + 0 * df, df

    for part in parts_of(rows):
        part, edges = in_cluster_order(part, kind)
        size = max(1, min(part.block_size, 8 * _MOST_OWN_CELLS // (part.rows.size * part.width)))
        map_ranges(partial(answer, part, edges), Tiling(part.positions.size, size, 1))
    return out


class SharedDesign:
    """What the kernels need to answer one question on a shared design."""

    def __init__(
        self, kind: FromRows, design: Factored, question: Question, shared: Directions
    ) -> None:
        sample, self.design = kind.sample, design
        (vectors, one_minus_leverage), p = design.orthonormal, design.p
        order = np.flatnonzero(design.factor.weights > 0)
        edges = np.arange(order.size + 1)
        if sample.clusters is not None:
            order = order[np.argsort(sample.clusters.codes[order], kind="stable")]
            edges = run_bounds(sample.clusters.codes[order])
        basis, roots = np.zeros((order.size, p + 2)), np.sqrt(design.factor.weights[order])
        basis[:, :p] = vectors[:p, order].T
        self.clustering = Clustering(order, edges, basis, kind.power, kind.small_sample)
        left = one_minus_leverage[order]
        given = (basis[:, :p].T * roots)[None], (left * (left > UNIT_LEVERAGE_SLACK))[None], edges
        owners = _owners(question, shared.owners)
        hat = _Hat(kind, *given, order, roots[None])
        tests = list(_adjusted_tests(kind, hat, shared.values[None, : owners.size], owners[None]))
        self.tests = np.array([test.test for test in tests], dtype=np.int64)
        self.df = np.array([test.df for test in tests]).reshape(-1, 1)
        places = np.flatnonzero(owners >= 0)
        self.asked = Asked(
            shared,
            places[np.argsort(owners[places], kind="stable")],
            np.cumsum([0, *(test.rows.shape[1] for test in tests)]),
            np.vstack([*(test.adjusted[0] * roots for test in tests), np.zeros((3, order.size))]),
            question.are_estimates,
        )

    @property
    def suits_own_bases(self) -> bool:
        (rows, p), sizes = self.clustering.basis.shape, np.diff(self.asked.bounds)
        cells = p * (rows + self.asked.places.size * self.clustering.edges.size)
        return bool(cells <= _MOST_OWN_CELLS and p * sizes.max() <= _MOST_LEAKS)

    def answer(self, rows: Rows) -> Answers:
        """For responses in memory. ``df`` has one column if they all have the shared basis."""
        stats, clustering, asked = rows.stats, self.clustering, self.asked
        parts, n = stats.factorisation, len(rows.sample.y)
        updated = parts.updates.holders
        own = bool(updated.size) and self.suits_own_bases
        doubtful = parts.factor_of > 0 if parts.has_own else np.zeros(stats.count, dtype=np.bool_)
        doubtful[updated] = not own
        df = self.df.repeat(stats.count if updated.size or parts.has_own else 1, axis=1)
        out = Answers(np.full((self.tests.size, stats.count), np.nan), df, doubtful)
        residuals, fits = Residuals(rows, design=self.design), stats.for_kernels()
        weights, count = residuals.problems.weights, asked.places.size
        chosen = [kernels.answer_complete, kernels.answer_own][: 1 + own]

        def fill(start: int, stop: int, values: Floats, work: kernels.Work) -> None:
            view = view_of(values.reshape(stop - start, n).T)
            tile = kernels.Tile(fits, view, weights, residuals.sources, n, start, stop)
            for kernel in chosen:
                kernel(tile, clustering, asked, work, out)

        cost = count * (0.1 + own * self.design.p * 0.5)
        residuals.run(
            None, fill, cost, lambda: (kernels.new_work(fits, clustering, asked, n, own),)
        )
        return out


def _warn_of_undefined(kind: FromRows, question: Question, stats: Stats, unseen: Flags) -> None:
    unseen[stats.flagged[stats.status[stats.flagged] & ~np.uint8(ALIASED) != 0]] = False
    if count := np.count_nonzero(unseen):
        unit = "row" if kind.sample.clusters is None else "cluster"
        warn(
            f"some robust {'estimates have no test' if question.are_estimates else 'tests are NaN'}"
            f"{f' for {count:,} of {stats.count:,} responses' * (stats.count > 1)}. No residuals "
            f"show their variance: they rest on a level's only {unit}, or on rows that the model "
            f"fits exactly{f', or need more {unit}s for their df' * (not question.are_estimates)}."
        )


def answer(
    stats: Stats, question: Question, directions: Directions, values: Floats, asked: Flags
) -> Floats:
    """Fill the Wald statistics, or the estimates' spreads over the residual norm.

    Returns the df of each one's covariance, as (size, m or 1). ``directions`` are those on the
    shared factor. ``asked`` marks the results that a classical fit would have.
    """
    kind, count = _kind(stats), stats.count
    rows, df = Rows(kind.sample, stats, kind.chosen), np.full((question.size, 1), np.nan)
    doubtful = np.arange(count)
    values.fill(np.nan)
    if kind.sample.layout == "shared" and count:
        shared = SharedDesign(kind, Factored(kind.sample.pooled()), question, directions)
        found = [shared.answer(part) for part in rows.in_slabs()] if shared.tests.size else []
        if found:
            doubtful = np.flatnonzero(np.concatenate([part.doubtful for part in found]))
            values[shared.tests] = np.hstack([part.values for part in found])
            df[shared.tests] = shared.df
        if any(part.df.shape == part.values.shape for part in found):
            df = df.repeat(count, axis=1)
            df[shared.tests] = np.hstack([np.broadcast_to(x.df, x.values.shape) for x in found])
    elif count != 1:
        df = df.repeat(count, axis=1)
    doubtful = np.setdiff1d(doubtful, stats.having(NON_FINITE), assume_unique=True)
    if doubtful.size:
        values[:, doubtful], own_df = _answer_precisely(kind, question, rows.take(doubtful))
        if df.shape[1] == count:
            df[:, doubtful] = own_df
    if kind.sample.absorbed and question.hypotheses is hypothesis.COEFFICIENTS:
        asked = asked & (np.arange(question.size) > 0)[:, None]  # the intercept is not shown
    with quiet():
        defined = values > 0 if question.are_estimates else values + df >= 0
    _warn_of_undefined(kind, question, stats, np.count_nonzero(asked & ~defined, axis=0) > 0)
    if kind.name in ("HC1", "CR1"):
        with quiet():
            multiple = (df + 1) / df * (stats.n - 1) / stats.df_resid
        values *= np.sqrt(multiple) if question.are_estimates else 1 / multiple
    return 0 * df + stats.df_resid if kind.name.startswith("HC") else df
