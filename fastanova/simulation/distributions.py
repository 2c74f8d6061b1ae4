"""Draw from SciPy's distributions, quickly where they are continuous."""

from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from fastanova.kernels.simd.arrays import Floats, scratch
from fastanova.kernels.special import draws
from fastanova.kernels.special.polynomials import NODES, NODES_TO_POWERS, TERMS
from fastanova.runtime.seeds import Stream, is_scipy_family

_TOLERANCE = 1e-9  # for a piece's error, relative to the interquartile range or the value
_SINGULAR_BELOW = 1e-13
_Quantile = Callable[[Floats], Any]


class QuantileTable:
    """Piecewise polynomial approximations to the quantile functions of both tails.

    Draws beyond the pieces, or in one that failed its check, use the functions themselves.
    """

    def __init__(self, lower: _Quantile, upper: _Quantile) -> None:
        self.tails = lower, upper
        steps = 1 << draws.PIECE_BITS
        octave, step = np.divmod(np.arange(draws.PIECES), steps)
        width = 2.0 ** (octave - draws.OCTAVES - 1) / steps
        points = ((steps + step)[:, None] + np.append((1 + NODES) / 2, [0, 1])) * width[:, None]
        with np.errstate(all="ignore"):
            values = np.vstack([tail(points) for tail in self.tails])
            low, high = values[:, TERMS:].T
            powers = np.einsum("kn,pn->pk", NODES_TO_POWERS, values[:, :TERMS] - low[:, None])
            powers[:, 0] += low
            error = np.maximum(
                abs(powers.sum(axis=1) - high),
                abs((powers * (-1) ** np.arange(TERMS)).sum(axis=1) - low),
            )
            size = np.maximum(
                abs(high[-1 - steps] - high[draws.PIECES - 1 - steps]), abs(low - high[-1])
            )
        powers[~(error <= _TOLERANCE * size)] = np.nan
        self._missed_share = np.tile(width, 2)[np.isnan(powers[:, 0])].sum() + 2.0**-draws.OCTAVES
        self.powers = scratch(len(powers) + 1, TERMS)
        self.powers[:-1], self.powers[-1] = powers, np.nan

    def fill(
        self,
        stream: Stream,
        centres: Floats,
        spreads: Floats,
        count: int,
        onto: Floats | None = None,
    ) -> Floats:
        """Return ``count`` draws per centre and spread, added in place to ``onto`` if given."""
        out = np.empty((centres.size, count)) if onto is None else onto
        # The chance of more misses than this is under 1e-50.
        missed = np.empty((int(2 * self._missed_share * out.size) + 200, 2))
        misses = draws.fill_draws(
            stream.state,
            self.powers,
            centres,
            spreads,
            onto is not None,
            scratch(2, draws.RUN),
            scratch(draws.RUN, dtype=np.int64),
            out,
            missed,
        )
        if misses:
            places, tails = missed[:misses, 0].astype(np.int64), missed[:misses, 1]
            exact = np.where(tails < 0, self.tails[0](abs(tails)), self.tails[1](abs(tails)))
            out.reshape(-1)[places] += spreads[places // count] * exact
        return out


@lru_cache(maxsize=1)
def normal_table() -> QuantileTable:
    from scipy.special import ndtri

    return QuantileTable(ndtri, lambda p: -ndtri(p))


@lru_cache(maxsize=64)
def gamma_table(shape: float) -> QuantileTable:
    from scipy.special import gammainccinv, gammaincinv

    return QuantileTable(partial(gammaincinv, shape), partial(gammainccinv, shape))


def placed(values: Floats, centres: Floats, spreads: Floats, onto: Floats | None) -> Floats:
    return np.ascontiguousarray(
        centres[:, None] + spreads[:, None] * values + (0.0 if onto is None else onto)
    )


def is_distribution(value: Any) -> bool:
    return hasattr(value, "rvs")


class Univariate:
    """A frozen SciPy distribution of one variable, with its moments and a fast sampler."""

    def __init__(self, frozen: Any) -> None:
        self.frozen = frozen
        self.mean, self.variance = map(float, frozen.stats("mv"))
        self.median = float(frozen.median())
        # SciPy's formulas can give a finite, even negative, variance where there is none. With a
        # true variance, the mean lies within one standard deviation of the median.
        if (self.mean - self.median) ** 2 > self.variance * (1 + _TOLERANCE) + _TOLERANCE**2:
            self.variance = np.inf
        self.is_normal = is_scipy_family(frozen) and frozen.dist.name == "norm"
        if hasattr(frozen.dist, "pmf") and not hasattr(frozen.dist, "xk") and self.median % 1 > 0:
            raise ValueError(
                "SciPy's draws from a discrete distribution drop the fraction of its loc"
            )

    @cached_property
    def _table(self) -> QuantileTable | None:
        from scipy.stats import rv_continuous

        family = self.frozen.dist
        # SciPy's fallback finds each quantile by root finding, which is too slow to tabulate.
        has_own = type(family)._ppf is not rv_continuous._ppf  # noqa: SLF001 (what subclasses define)
        if isinstance(family, rv_continuous) and has_own:
            return QuantileTable(self.frozen.ppf, self.frozen.isf)
        return None

    def fill(
        self,
        stream: Stream,
        centres: Floats,
        spreads: Floats,
        count: int,
        onto: Floats | None = None,
    ) -> Floats:
        """As ``QuantileTable.fill``."""
        if self.is_normal:
            return normal_table().fill(
                stream, centres + spreads * self.mean, spreads * self.variance**0.5, count, onto
            )
        if self._table is not None:
            return self._table.fill(stream, centres, spreads, count, onto)
        values = self.frozen.rvs(size=(centres.size, count), random_state=stream.generator)
        return placed(values, centres, spreads, onto)

    @cached_property
    def standard(self) -> tuple[float, float]:
        """The centre and scale: the mean and sd, or the median and 1 if there is no finite sd."""
        if self.variance == 0:
            raise ValueError("the errors' distribution has no spread")
        return (self.mean, self.variance**0.5) if np.isfinite(self.variance) else (self.median, 1.0)


class _Frozen:
    """A frozen distribution that equals any other of its family and parameters."""

    def __init__(self, frozen: Any) -> None:
        self.frozen = self.key = frozen
        if is_scipy_family(frozen):  # the family's own object is copied on freezing
            self.key = type(frozen.dist), frozen.args, *sorted(frozen.kwds.items())

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Frozen) and self.key == other.key


@lru_cache(maxsize=64)
def _univariate(frozen: _Frozen) -> Univariate:
    return Univariate(frozen.frozen)


def univariate(frozen: Any, what: str) -> Univariate:
    if not hasattr(frozen, "dist"):
        raise TypeError(
            f"{what} must be a frozen SciPy distribution of one variable, "
            "such as stats.t(5), or stats.norm() with its parentheses"
        )
    if any(np.ndim(value) for value in (*frozen.args, *frozen.kwds.values())):
        raise ValueError(f"the parameters of {what} must be single numbers")
    found = _univariate(_Frozen(frozen))
    if np.isnan(found.mean) and np.isnan(frozen.support()[0]):
        raise ValueError(f"the parameters of {what} are not valid for its distribution")
    return found


def _resampled(pool: Floats, rng: np.random.Generator, shape: tuple[int, int]) -> Floats:
    return pool[rng.integers(pool.size, size=shape)]


def resampler(residuals: Floats) -> Callable[[np.random.Generator, tuple[int, int]], Floats]:
    """A function that draws from the residuals, standardised, with replacement."""
    pool = residuals[~np.isnan(residuals)].astype(np.float64)
    if residuals.ndim != 1 or not np.isfinite(pool).all() or np.unique(pool).size < 2:
        raise ValueError("errors must be one column of finite residuals that are not all equal")
    return partial(_resampled, (pool - pool.mean()) / pool.std())


def _root(covariance: Floats) -> Floats:
    """Return a root of a covariance: the sds times the symmetric root of the correlations.

    Eigenvectors differ between BLAS kernels, in sign or more, but this root does not.
    """
    spreads = np.sqrt(np.diag(covariance))
    units = np.where(spreads > 0, spreads, 1.0)
    variances, axes = np.linalg.eigh(covariance / np.outer(units, units))
    roots = np.sqrt(np.where(variances > _SINGULAR_BELOW, variances, 0.0))
    return spreads[:, None] * np.einsum("ak,k,bk->ab", axes, roots, axes)


class Drawn:
    """Columns that are drawn together. ``covariance`` is NaN where it is unknown."""

    def __init__(self, names: tuple[str, ...], frozen: Any) -> None:
        self.names, self.frozen, size = names, frozen, len(names)
        self.single = univariate(frozen, f"column {names[0]!r}") if size == 1 else None
        self.is_normal = type(frozen).__name__ == "multivariate_normal_frozen"
        self.covariance = np.full((size, size), self.single.variance if self.single else np.nan)
        shape = (size,) if self.single else np.shape(frozen.rvs(size=2, random_state=0))[1:]
        if shape != (size,):
            raise ValueError(
                f"{names} names {size} columns, "
                f"but its distribution draws {np.prod(shape, dtype=int)}"
            )
        self.is_t = type(frozen).__name__ == "multivariate_t_frozen"
        if self.is_normal:
            self.covariance = np.asarray(frozen.cov, dtype=np.float64)
        if self.is_normal or self.is_t:
            self.root = _root(frozen.shape if self.is_t else self.covariance)

    def draw(self, stream: Stream, rows: int, reps: int) -> list[Floats]:
        """Each column, as (rows, reps)."""
        size = len(self.names)
        if self.single:
            return [self.single.fill(stream, np.zeros(rows), np.ones(rows), reps)]
        if self.is_normal or self.is_t:
            normals = normal_table().fill(stream, np.zeros(size), np.ones(size), rows * reps)
            values = np.einsum("ab,bk->ak", self.root, normals)
            if self.is_t:
                df = self.frozen.df
                values /= np.sqrt(stream.generator.chisquare(df, rows * reps) / df)
            values += (self.frozen.loc if self.is_t else self.frozen.mean)[:, None]
        else:
            values = np.array(
                self.frozen.rvs(size=rows * reps, random_state=stream.generator), dtype=np.float64
            ).T
        return list(values.reshape(size, rows, reps))
