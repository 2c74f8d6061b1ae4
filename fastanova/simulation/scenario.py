"""``Scenario``: a model to fit, and the truth that its responses are drawn from."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..design.arguments import as_count, suggestion
from ..design.labels import labels_of, require_same_rows
from ..design.matrices import as_numbers
from ..kernels.complete import BLOCK
from ..kernels.draws import fill_linear
from ..kernels.jit import Floats
from ..kernels.views import view_of
from ..runtime.memory import output, require_memory
from ..runtime.seeds import Stream, describe, root_key
from ..runtime.tiles import Tiling, map_ranges
from .distributions import is_distribution, normal_table, placed, resampler, univariate
from .predictors import Columns, read_predictors

_TILE_CELLS, _MOST_TILE_REPS = 1 << 21, 60_000

Values = Floats | Callable[[Any], Any]


class Scenario:
    """One setting of a simulation study.

    Parameters
    ----------
    formula
        The model that is fitted, such as ``"~ x + g"``.
    data
        A table or dict of predictors. A column that is a frozen SciPy distribution is drawn
        afresh for each replicate; ``{("x", "z"): multivariate_normal(...)}`` draws several.
    beta
        The true coefficients: in order, or a dict by name whose other names are 0.
    mean
        The true mean of each row, or a function of the data. By default, the design times ``beta``.
    sigma2
        The error variance: one, one a row, or a function of the data.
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
        self._predictors = read_predictors(data, n)
        self._row_labels = require_same_rows(data=data, mean=mean, sigma2=sigma2)
        self._model = self._predictors.model(formula)
        self.formula, self.n = self._model.design.formula, self._predictors.rows
        if beta is None and mean is None:
            raise ValueError("give the true coefficients as beta=, or the true mean as mean=")
        self.beta = None if beta is None else self._read_beta(beta)
        self._mean_is_given = mean is not None
        self._mean = None if mean is None else self._read(mean, "mean")
        if mean is None and self._model.fixed:
            self._mean = self._linear(self._model.sample.x)[:, 0]
        self._sigma2 = self._read(sigma2, "sigma2")
        self._family = univariate(errors, "errors") if is_distribution(errors) else None
        self._function = errors if callable(errors) and self._family is None else None
        self._variance_is_known = self._function is None and (
            self._family is None or bool(np.isfinite(self._family.variance))
        )
        if np.ndim(errors) > 0:
            self._function = resampler(as_numbers(errors, "errors")[0])
        elif not (self._family or self._function or errors == "normal"):
            raise ValueError(
                f"errors must be 'normal', a frozen SciPy distribution, residuals or a function, "
                f"not {errors!r}"
            )
        self._normal = self._function is None and (self._family is None or self._family.is_normal)

    @property
    def coef_names(self) -> list[str]:
        """The names of the coefficients, in the order of ``beta``."""
        return list(self._model.design.coef_names)

    def _read_beta(self, beta: Any) -> Floats:
        names = self.coef_names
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

    def _checked(self, values: Any, what: str, *shape: int) -> Floats:
        array = as_numbers(values, what)[0]
        fits = all(size in (1, full) for size, full in zip(array.shape, shape, strict=False))
        if array.ndim not in (0, len(shape)) or not fits:
            wanted = f"one for each of {self.n} rows" if len(shape) == 1 else "(n or 1, reps or 1)"
            raise ValueError(f"{what} must be one number or {wanted}, but has shape {array.shape}")
        if not np.isfinite(array).all() or (what == "sigma2" and (array < 0).any()):
            raise ValueError(f"{what} must be finite{' and not negative' * (what == 'sigma2')}")
        return np.full(shape, array, np.float64)

    def _read(self, values: Any, what: str) -> Values:
        if callable(values) and self._predictors.drawn:
            return values
        return self._checked(
            values(dict(self._predictors.arrays)) if callable(values) else values, what, self.n
        )

    def _linear(self, x: Floats) -> Floats:
        assert self.beta is not None
        intercept = int(self._model.design.intercept)
        mean = np.empty(x.shape[:2])
        fill_linear(view_of(x), self.beta[0] * intercept, self.beta[intercept:], mean)
        return mean

    def _evaluated(self, values: Values, what: str, drawn: Columns, reps: int) -> Floats:
        if not callable(values):
            return values
        data = {name: column[:, None] for name, column in self._predictors.arrays.items()} | drawn
        return self._checked(values(data), what, self.n, reps)

    def _errors(
        self, stream: Stream, centres: Floats, spreads: Floats, reps: int, onto: Floats | None
    ) -> Floats:
        if self._function is not None:
            errors = as_numbers(self._function(stream.generator, (self.n, reps)), "the errors")[0]
            if errors.shape != (self.n, reps):
                raise ValueError(
                    f"the errors' function must return the shape it is given, "
                    f"{(self.n, reps)}, not {errors.shape}"
                )
            return placed(errors, centres, spreads, onto)
        if self._normal or self._family is None:
            return normal_table().fill(stream, centres, spreads, reps, onto)
        centre, spread = self._family.standard
        return self._family.fill(
            stream, centres - spreads * (centre / spread), spreads / spread, reps, onto
        )

    def _draw(self, stream: Stream, reps: int) -> tuple[Columns, Floats, Floats]:
        """A tile's drawn columns, its design as ``Model.columns`` gives it, and its responses."""
        drawn = self._predictors.draw(stream, reps)
        x = self._model.columns(drawn, reps)
        mean = (
            self._linear(x)
            if self._mean is None
            else self._evaluated(self._mean, "mean", drawn, reps)
        )
        spread = np.sqrt(self._evaluated(self._sigma2, "sigma2", drawn, reps))
        zeros = np.zeros(self.n)
        if spread.ndim == 2:
            y = self._errors(stream, zeros, np.ones(self.n), reps, None) * spread + mean.reshape(
                self.n, -1
            )
        elif mean.ndim == 2:
            y = self._errors(stream, zeros, spread, reps, mean)
        else:
            y = self._errors(stream, mean, spread, reps, None)
        return drawn, x, y

    @property
    def _tile_reps(self) -> int:
        """It depends on the scenario alone, since it fixes which draws a stream gives."""
        cells = self.n * (1 + len(self._predictors.drawn_names))
        reps = min(_TILE_CELLS // cells, _MOST_TILE_REPS)
        # An odd number of blocks keeps the rows of a tile in different cache sets.
        return (reps // BLOCK | 1) * BLOCK if reps >= BLOCK else max(reps, 1)

    def draw(self, reps: int = 1, rng: Any = None) -> tuple[dict[str, Any], Floats]:
        """The data and the responses, (n, reps). Drawn columns are (n, reps) too.

        With the same ``rng`` and ``reps``, these are the rows that `simulate` fits,
        unless it draws sufficient statistics instead.

        Examples
        --------
        >>> scenario = fa.Scenario("~ x", {"x": np.arange(10)}, beta=[0, 0.2])
        >>> data, Y = scenario.draw(reps=3, rng=1)
        >>> fa.lm("~ x", data, y=Y).coef.shape
        (2, 3)
        """
        reps, key = as_count(reps, "reps"), root_key(rng) + describe({}).encode()
        names = self._predictors.drawn_names
        require_memory(
            8 * self.n * reps * (1 + len(names)),
            f"{reps:,} replicates",
            "Draw fewer, or use simulate.",
        )
        columns, y = {name: output(self.n, reps) for name in names}, output(self.n, reps)
        tiling = Tiling(reps, self._tile_reps)

        def fill(start: int, stop: int) -> None:
            drawn, _, y[:, start:stop] = self._draw(Stream(key, start // tiling.size), stop - start)
            for name, values in drawn.items():
                columns[name][:, start:stop] = values

        map_ranges(fill, tiling)
        return self._predictors.columns | columns, y

    def __repr__(self) -> str:
        drawn = self._predictors.drawn_names
        return f"Scenario({self.formula!r}, n={self.n}{f', drawing {drawn}' if drawn else ''})"
