"""The sums of squares of repeated measures, and their sphericity.

Each stratum is a between-subject fit of some orthonormal contrasts of each subject's cells. Its
sums of squares add over those contrasts, and its F is exact if their errors are independent and
alike.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanova.design.data.sample import Sample
from fastanova.design.data.subjects import Stratum, Subjects
from fastanova.design.formula.recoding import recode
from fastanova.kernels.fit import within
from fastanova.kernels.fit.results import ALIASED, CONSTANT, NO_RESIDUAL_DF, NON_FINITE, PERFECT_FIT
from fastanova.kernels.inference.hypothesis import ADJUSTED, LATER, Hypotheses
from fastanova.kernels.linalg.tolerances import EPSILON, EXACT_BELOW
from fastanova.kernels.simd.arrays import Floats, Ints, padded
from fastanova.kernels.simd.lanes import LANES
from fastanova.kernels.simd.views import view_of
from fastanova.model.fitting.factoring import Factored
from fastanova.model.fitting.residuals import Residuals, basis_of
from fastanova.model.fitting.routes import fit_sample
from fastanova.model.fitting.rows import Rows
from fastanova.model.inference import sums_of_squares
from fastanova.model.inference.covariance import CLASSICAL_COVARIANCE, Sums, relative_squares
from fastanova.model.inference.distributions import chi_square_tail
from fastanova.model.inference.ftests import quiet
from fastanova.runtime.tiles import Tiling, collect_tiles

_TILE_CELLS = 1 << 20


class Errors(NamedTuple):
    """One stratum's sums of squares, over the square of each response's ``size``.

    ``ss`` and ``df`` are (intercept and terms, m), and count one contrast, as does ``df_resid``.
    ``products`` (contrasts, contrasts, m) are the residuals' cross-products.
    """

    ss: Floats
    df: Ints
    df_resid: Ints
    products: Floats


class Summaries(NamedTuple):
    strata: list[Errors]
    size: Floats
    n: Ints
    mean: Floats
    status: NDArray[np.uint8]


def _intercept(rows: Rows, stratum: Stratum, kind: int) -> Sums:
    """The within factors' own effect: with type III over the between cells, else over subjects."""
    stats, design = rows.stats, stratum.design

    def ask(some: Any, coding: Floats, bounds: Ints) -> Sums:
        order = np.arange(bounds[-1])
        order = np.roll(order, -1) if kind == 3 else order
        owners = np.where(order == 0, 0, ADJUSTED if kind == 3 else LATER)
        return CLASSICAL_COVARIANCE.wald(
            some, Hypotheses(order[None], owners[None], coding), np.empty((1, some.count))
        )

    if kind != 3 or not design.terms:
        return ask(stats, np.zeros((0, 0)), design.bounds)
    found = ask(stats, *recode(design, {}, sum_to_zero=True))  # type: ignore[misc]
    found.values[:, stats.short_of_rank] = np.nan
    return found


class _Fitter:
    def __init__(self, stratum: Stratum, kind: int) -> None:
        self._stratum, self._kind, count = stratum, kind, len(stratum.x)
        self._sample = Sample(
            "shared",
            stratum.x,
            np.empty((count, 0)),
            True,
            np.ones(1),
            None,
            False,
            np.array([0, count]),
            count,
        )
        self._design = Factored(self._sample.pooled())
        self._basis = basis_of(self._design)

    def __call__(self, contrasts: Floats, size: Floats) -> tuple[Errors, Rows]:
        own, stratum = contrasts[:, self._stratum.contrasts], self._stratum
        subjects, d, m = own.shape
        sample = replace(self._sample, y=own.reshape(subjects, -1))
        stats = fit_sample(sample, "classical", design=self._design)
        rows = Rows(sample, stats, trusted=True, basis=[self._basis])
        terms = sums_of_squares.every_term(
            stats, stratum.design, None, self._kind, CLASSICAL_COVARIANCE
        )
        parts = _intercept(rows, stratum, self._kind), terms
        df = np.vstack([np.broadcast_to(x.df, x.values.shape)[:, :m] for x in parts])
        values, residual = relative_squares(stats, Sums(np.vstack([x.values for x in parts]), df))
        with quiet():
            units = np.square(stats.resid_norm.reshape(d, m) / size)
            ss = np.einsum("tdj,dj->tj", values.reshape(-1, d, m), units)
            products = (residual * units.ravel()).reshape(d, 1, m)
            if d > 1:
                errors, products = np.empty((d, m, padded(subjects, LANES))), np.empty((d, d, m))
                errors[:, :, subjects:] = 0.0
                Residuals(rows, design=self._design).fill_rows(errors.reshape(d * m, -1))
                within.fill_products(errors, size, products)
        return Errors(ss, df, np.broadcast_to(stats.df_resid, d * m)[:m], products), rows


def summarise(subjects: Subjects, y: Any, kind: int) -> Summaries:
    fitters, width = (
        [_Fitter(stratum, kind) for stratum in subjects.strata],
        len(subjects.cells.contrasts),
    )

    def tile(start: int, stop: int, work: within.Work) -> Summaries:
        block, m = y[:, start:stop], stop - start
        contrasts, size = (
            np.empty((subjects.complete, width, padded(m, LANES))),
            np.empty(padded(m, LANES)),
        )
        within.fill_contrasts(subjects.cells, view_of(block), m, work, contrasts, size)
        size[~(size > 0)] = 1.0
        strata, rows = zip(*(fit(contrasts, size) for fit in fitters), strict=True)
        means = rows[0].stats
        whole = Summaries(
            list(strata),
            size,
            np.broadcast_to(means.n, size.size),
            means.mean / width**0.5,
            means.status,
        )
        return _joined([whole], m)

    tiling = Tiling(y.shape[1], padded(max(1, _TILE_CELLS // len(y)), LANES), 1)
    found = _joined(
        collect_tiles(
            tile, tiling, lambda: within.new_work(subjects.cells, len(y)), 32 * _TILE_CELLS
        ),
        None,
    )
    return _without_rounding(found, subjects.complete * width)


def _joined(parts: list[Summaries], most: int | None) -> Summaries:
    def join(*arrays: NDArray[Any]) -> NDArray[Any]:
        return (np.concatenate(arrays, axis=-1) if len(arrays) > 1 else arrays[0])[..., :most]

    strata = [
        Errors(*map(join, *own, strict=True))
        for own in zip(*(part.strata for part in parts), strict=True)
    ]
    return Summaries(strata, *map(join, *(part[1:] for part in parts), strict=True))


def _without_rounding(found: Summaries, cells: int) -> Summaries:
    """A contrast has the rounding of the values behind it, which its own fit cannot know."""
    level, status = (
        cells * (EXACT_BELOW * EPSILON) ** 2,
        found.status & np.uint8(NON_FINITE | ALIASED | NO_RESIDUAL_DF),
    )
    constant = found.status & CONSTANT != 0
    for k, errors in enumerate(found.strata):
        exact = np.flatnonzero(np.trace(errors.products) <= level)
        errors.products[..., exact] = 0.0
        errors.ss[:, exact] *= errors.ss[:, exact] > level
        status[exact[(errors.df_resid[exact] > 0) & (status[exact] & NON_FINITE == 0)]] |= (
            PERFECT_FIT
        )
        if k and constant.any():
            constant &= (np.trace(errors.products) == 0) & ~errors.ss.any(axis=0)
    status[constant] = status[constant] & ~np.uint8(PERFECT_FIT) | CONSTANT
    return found._replace(status=status)


def greenhouse_geisser(errors: Errors) -> Floats:
    """Box's epsilon of the sample (Greenhouse and Geisser 1959, Psychometrika 24:95)."""
    with quiet():
        unit = errors.products / np.trace(errors.products)
        return np.nan_to_num(1 / (len(unit) * np.einsum("abj,abj->j", unit, unit)), nan=1.0)


def huynh_feldt(errors: Errors) -> Floats:
    """As corrected for several groups (Lecoutre 1991, Journal of Educational Statistics 16:371)."""
    d, df = len(errors.products), errors.df_resid
    rank = d * greenhouse_geisser(errors)
    with quiet():
        return np.where(
            df > rank + 1e-9,
            np.minimum(((df + 1) * rank - 2) / (d * (df - rank)), 1.0),
            np.where(df > 1, 1.0, 1 / d),
        )


def mauchly(errors: Errors, cells: int) -> tuple[Floats, Floats]:
    """W and its p-value, by Box's series as R's ``mauchly.test`` has it. NaN for one contrast."""
    d, df = len(errors.products), errors.df_resid
    with quiet():
        unit = (errors.products * (d / np.trace(errors.products))).T
        log_w = np.where((df >= d) & (d > 1), np.linalg.slogdet(unit)[1], np.nan)
        scaled = df - (2 * d * d + d + 2) / (6 * d)
        second = (
            (d + 2)
            * (d - 1)
            * (d - 2)
            * (2 * d**3 + 6 * d * d + 3 * cells + 2)
            / (288 * (d * scaled) ** 2)
        )
        p, further = (
            chi_square_tail(np.maximum(-scaled * log_w, 0), np.array([d * (d + 1) / 2 - 1 + k]))
            for k in (0, 4)
        )
        return np.exp(log_w), np.minimum(p + second * (further - p), 1.0)
