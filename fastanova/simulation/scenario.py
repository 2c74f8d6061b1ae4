"""``Scenario``: a model to fit, and the truth that its responses are drawn from."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastanova.design.arguments import as_count, suggestion
from fastanova.design.data.labels import labels_of, require_same_rows
from fastanova.design.data.matrices import as_numbers
from fastanova.kernels.simd.arrays import Floats
from fastanova.simulation.distributions import (
    is_distribution,
    resampler,
    univariate,
)
from fastanova.simulation.population import ByRow, ErrorLaw, ScenarioState, checked, linear_mean
from fastanova.simulation.predictors import Predictors, read_predictors


def _read_beta(beta: Any, names: list[str]) -> Floats:
    if (labels := labels_of(beta)) is not None and list(labels) != list(range(len(labels))):
        beta = dict(zip(labels, np.asarray(beta), strict=True))
    if isinstance(beta, Mapping):
        for name in beta.keys() - names:
            # The name nearest to an interaction's is often another level's or term's.
            hint = suggestion("" if ":" in str(name) else name, names)
            raise ValueError(f"beta names {name!r}, which is no coefficient. {hint}")
        beta = [beta.get(name, 0.0) for name in names]
    values = np.array(as_numbers(beta, "beta")[0], dtype=np.float64, ndmin=1)
    if values.shape != (len(names),) or not np.isfinite(values).all():
        raise ValueError(f"beta must be {len(names)} finite numbers, for {', '.join(names)}")
    return values


def _read_by_row(values: Any, what: str, predictors: Predictors) -> ByRow:
    """Evaluate to a number per row, except that a function stays one if any column is drawn."""
    if callable(values) and predictors.drawn:
        return values
    given = values(dict(predictors.arrays)) if callable(values) else values
    return checked(given, what, predictors.rows)


def _read_errors(errors: Any) -> ErrorLaw:
    if is_distribution(errors):
        family = univariate(errors, "errors")
        return ErrorLaw(family, None, bool(np.isfinite(family.variance)))
    if np.ndim(errors) > 0:
        return ErrorLaw(None, resampler(as_numbers(errors, "errors")[0]), True)
    if not (callable(errors) or errors == "normal"):
        raise ValueError(
            "errors must be 'normal', a frozen SciPy distribution, residuals or a function, "
            f"not {errors!r}"
        )
    return ErrorLaw(None, errors if callable(errors) else None, not callable(errors))


class Scenario:
    """One setting of a simulation study: a model to fit, and the truth to draw responses from.

    Parameters
    ----------
    formula
        The model that is fitted, such as ``"~ x + g"``.
    data
        A table or dict of predictors. A column that is a frozen SciPy distribution is drawn
        afresh for each replicate; ``{("x", "z"): multivariate_normal(...)}`` draws several.
    beta
        The true coefficients, in order or as a dict by name. Those that a dict omits are 0.
    mean
        The true mean of each row, or a function of the data. By default, the design times ``beta``.
    sigma2
        The error variance: a number, one number per row, or a function of the data.
    errors
        ``"normal"``; a frozen SciPy distribution, or residuals to draw from, which are
        standardised; or a function of ``(rng, (n, reps))``, whose draws are taken as they are.
        Each is scaled by the root of ``sigma2``.
    n
        The number of rows, if no column is fixed.

    Examples
    --------
    >>> scenario = fa.Scenario("~ x", {"x": np.linspace(0, 1, 20)}, beta=[1, 0.5], sigma2=0.25)
    >>> data, Y = scenario.draw(reps=5, rng=1)
    >>> Y.shape
    (20, 5)
    """

    def __init__(
        self,
        formula: str,
        data: Any,
        *,
        beta: Any = None,
        mean: Any = None,
        sigma2: Any = 1.0,
        errors: Any = "normal",
        n: int | None = None,
    ) -> None:
        predictors = read_predictors(data, n)
        row_labels = require_same_rows(data=data, mean=mean, sigma2=sigma2)
        model = predictors.model(formula)
        self.formula, self.n = model.design.formula, predictors.rows
        if beta is None and mean is None:
            raise ValueError("give the true coefficients as beta=, or the true mean as mean=")
        self.beta = None if beta is None else _read_beta(beta, list(model.design.coef_names))
        means = None if mean is None else _read_by_row(mean, "mean", predictors)
        if self.beta is not None and mean is None and model.fixed:
            means = linear_mean(model, self.beta, model.sample.x)[:, 0]
        variances = _read_by_row(sigma2, "sigma2", predictors)
        given = self.beta, means, mean is not None, variances, _read_errors(errors), row_labels
        self.state = ScenarioState(model, *given)

    @property
    def coef_names(self) -> list[str]:
        """The names of the coefficients, in the order of ``beta``."""
        return list(self.state.model.design.coef_names)

    def draw(self, reps: int = 1, rng: Any = None) -> tuple[dict[str, Any], Floats]:
        """Draw replicates, and return ``(data, Y)``: a dict of columns, and responses (n, reps).

        Drawn columns are (n, reps) too. With the same ``rng`` and ``reps``, these are the rows
        that `simulate` fits, unless it draws sufficient statistics instead.

        Examples
        --------
        >>> scenario = fa.Scenario("~ x", {"x": np.arange(10)}, beta=[0, 0.2])
        >>> data, Y = scenario.draw(reps=3, rng=1)
        >>> fa.lm("~ x", data, y=Y).coef.shape
        (2, 3)
        """
        return self.state.draw(as_count(reps, "reps"), rng)

    def __repr__(self) -> str:
        drawn = self.state.model.predictors.drawn_names
        return f"Scenario({self.formula!r}, n={self.n}{f', drawing {drawn}' if drawn else ''})"
