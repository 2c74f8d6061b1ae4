"""The analyses that a study compares, and the tallies of what each finds."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanova.design.arguments import suggestion
from fastanova.design.formula.terms import Design
from fastanova.kernels.simd.arrays import Floats, Ints, padded
from fastanova.kernels.simd.lanes import LANES
from fastanova.kernels.simulation import tally
from fastanova.model.fitting.routes import require_cov
from fastanova.model.fitting.stats import Stats
from fastanova.model.inference import sums_of_squares
from fastanova.model.inference.distributions import critical_f
from fastanova.model.inference.ftests import FTests, quiet
from fastanova.model.inference.state import FitState
from fastanova.model.inference.term_tests import TableState
from fastanova.model.results.fit import Fit
from fastanova.model.results.repeated import RepeatedTable
from fastanova.model.results.tables import AnovaTable, Test
from fastanova.runtime.memory import output
from fastanova.simulation.predictors import Model
from fastanova.simulation.theory import terms_and_overall

OVERALL, SIGMA2, R2 = "overall", "sigma2", "r2"
_OPTIONS = ("formula", "cov", "type", "weights")
_UNKNOWN = np.full((1, 1), np.nan)


class Method(NamedTuple):
    name: str
    kind: int
    formula: str | None = None
    cov: str = "classical"
    weights: Any = None
    function: Callable[[dict[str, Any], Floats], Any] | None = None


def read_methods(methods: Mapping[str, Any] | None, kind: int | str) -> list[Method]:
    methods = {"classical": {}} if methods is None else methods
    if not isinstance(methods, Mapping) or not methods:
        raise TypeError(
            "methods must map names to options or functions, as in {'hc3': {'cov': 'HC3'}}"
        )
    found = []
    for name, given in methods.items():
        if callable(given):
            found.append(Method(name, sums_of_squares.of_type(kind), function=given))
            continue
        if not isinstance(given, Mapping):
            raise TypeError(
                f"method {name!r} must be a dict of options, or a function of (data, Y)"
            )
        for option in given.keys() - _OPTIONS:
            raise ValueError(
                f"method {name!r} has the unknown option {option!r}. "
                f"{suggestion(option, list(_OPTIONS))}"
            )
        require_cov(cov := given.get("cov", "classical"))
        found.append(
            Method(
                name,
                sums_of_squares.of_type(given.get("type", kind)),
                given.get("formula"),
                cov,
                given.get("weights"),
            )
        )
    return found


class Tallies(NamedTuple):
    """Arrays of (segments, names, measures, 3), laid out as in ``kernels.simulation.tally``, and
    the (segments, parameters) truths that the estimates were judged by."""

    terms: tuple[str, ...]
    tests: Floats
    parameters: tuple[str, ...]
    estimates: Floats
    truth: Floats


def require_own_names(design: Design) -> None:
    for name in {OVERALL}.intersection(design.term_names) | {SIGMA2, R2}.intersection(
        design.coef_names
    ):
        raise ValueError(
            f"the name {name!r} is reserved for a row of a study's results; rename that column"
        )


@lru_cache(maxsize=4096)
def _one_critical(alpha: float, df: int, df_resid: int) -> float:
    return critical_f(alpha, np.array(df), np.array(df_resid)).item()


def _critical(alpha: float, df: NDArray[Any], df_resid: NDArray[Any]) -> Floats:
    """For df (k, m or 1). Most replicates share theirs."""
    if df.shape[1] == 1 == df_resid.size == df_resid.ndim:
        return np.array([_one_critical(alpha, one, df_resid.item()) for one in df[:, 0].tolist()])[
            :, None
        ]
    return critical_f(alpha, df, df_resid)


def _tally_tests(statistic: Floats, critical: Floats, mean_square: Floats, bounds: Ints) -> Floats:
    out = np.empty((bounds.size - 1, len(statistic), 2, 3))
    tally.tally_tests(statistic, critical, mean_square, bounds, np.empty(LANES), out)
    return out


def _tally_f(tests: FTests, mean_square: Floats, alpha: float, bounds: Ints) -> Floats:
    with quiet():
        critical = _critical(alpha, tests.df, tests.df_resid) * tests.df / tests.df_resid
    return _tally_tests(tests.ratio, critical, mean_square, bounds)


def _tally_estimates(
    estimate: Floats, se: Floats, critical: Floats, truth: Floats, bounds: Ints
) -> Floats:
    out = np.empty((bounds.size - 1, len(estimate), 4, 3))
    tally.tally_estimates(estimate, se, critical, truth.copy(), bounds, np.empty(LANES), out)
    return out


def _of_design(design: Design, tests: Floats, estimates: Floats, truth: Floats) -> Tallies:
    return Tallies(
        (*design.term_names, OVERALL), tests, (*design.coef_names, SIGMA2, R2), estimates, truth
    )


def tally_fit(fit: FitState, kind: int, alpha: float, truth: Floats, bounds: Ints) -> Tallies:
    """``truth`` is (segments, parameters)."""
    design, table, whole = fit.design, TableState(fit, kind, fit.terms(kind)), fit.model
    found, p = fit.coefficients, design.width
    with quiet():
        tests = [
            _tally_f(table.tested.tests, table.mean_squares, alpha, bounds),
            _tally_f(whole.tests, whole.ss / whole.tests.df, alpha, bounds),
        ]
    critical = np.sqrt(_critical(alpha, np.ones((1, 1), dtype=np.int64), found.df))
    estimates = [
        _tally_estimates(found.estimate, found.se, critical, truth[:, :p], bounds),
        _tally_estimates(fit.sigma2[None], _UNKNOWN, _UNKNOWN, truth[:, p : p + 1], bounds),
        _tally_estimates(whole.explained, _UNKNOWN, _UNKNOWN, truth[:, p + 1 :], bounds),
    ]
    return _of_design(design, np.hstack(tests), np.hstack(estimates), truth)


def tally_ordinary(
    stats: Stats, model: Model, kind: int, alpha: float, truth: Floats, bounds: Ints
) -> Tallies:
    """``tally_fit`` in fewer passes, for classical fits on one factor, none degenerate."""
    parts, design, size = (
        terms_and_overall(stats, model, kind),
        model.design,
        padded(stats.count, LANES),
    )
    ratio, df = np.vstack([part.values for part in parts]), np.vstack([part.df for part in parts])
    ratio[df[:, 0] == 0] = np.nan
    derived = output(len(df) + 2 * (design.width + 2), size)
    mean_square, (estimate, se) = derived[: len(df)], derived[len(df) :].reshape(2, -1, size)
    tally.derive(
        stats.effects,
        stats.mean,
        stats.resid_norm,
        ratio,
        df[:, 0].astype(np.float64),
        model.df_resid,
        model.coefficient_directions,
        np.empty(LANES),
        mean_square,
        estimate,
        se,
    )
    if df[-1, 0] == 0:
        estimate[-1] = 0.0
    critical = _critical(alpha, np.append(df, 1)[:, None], stats.df_resid)
    tests = _tally_tests(ratio, critical[:-1] * df / model.df_resid, mean_square, bounds)
    estimates = _tally_estimates(estimate, se, np.sqrt(critical[-1:]), truth, bounds)
    return _of_design(design, tests, estimates, truth)


def tally_result(
    result: Any, method: Method, alpha: float, truth_for: Callable[[FitState], Floats], reps: int
) -> Tallies:
    """Tally what a user's function returned: a fit, a table, tests or p-values."""
    bounds = np.array([0, reps])

    def require_count(count: int) -> None:
        if count != reps:
            raise ValueError(
                f"method {method.name!r} returned {count} results for {reps} replicates"
            )

    if isinstance(result, Fit):
        require_count(len(result))
        require_own_names(result.state.design)
        if result.state.stats.mixed:
            raise ValueError("a method cannot return a mixed fit; return its .anova() or .test()")
        return tally_fit(
            result.state.with_dummies("a study's tally of a whole Fit"),
            method.kind,
            alpha,
            truth_for(result.state)[None],
            bounds,
        )
    if isinstance(result, RepeatedTable):
        result = {term: result[term] for term in result}
    if isinstance(result, AnovaTable):
        require_count(result.state.fit.count)
        terms, tests = (
            result.terms,
            [_tally_f(result.state.tested.tests, result.state.mean_squares, alpha, bounds)],
        )
    else:
        named = (
            result
            if isinstance(result, Mapping)
            else {result.term if isinstance(result, Test) else OVERALL: result}
        )
        terms, tests = list(named), []
        for one in named.values():
            p = one.p if isinstance(one, Test) else one
            if np.asarray(p).dtype.kind != "f" or not np.all(
                (np.less_equal(p, 1) & np.greater_equal(p, 0)) | np.isnan(p)
            ):
                raise ValueError(
                    f"method {method.name!r} must return a Fit, a table, a Test or p-values, "
                    "not decisions or statistics"
                )
            level = float(np.asarray(p).dtype.type(alpha))  # 0.05 is larger in float32
            p = np.array(p, dtype=np.float64)
            require_count(p.size)
            tests.append(
                _tally_tests(
                    -p.reshape(1, -1), np.full((1, 1), -level), np.full((1, reps), np.nan), bounds
                )
            )
    return Tallies(tuple(terms), np.hstack(tests), (), np.empty((1, 0, 4, 3)), np.empty((1, 0)))
