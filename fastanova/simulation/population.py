"""``ScenarioState``: a scenario's true model, and how to draw replicates from it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastanova.design.data.matrices import as_numbers
from fastanova.kernels.fit.shared_design import BLOCK
from fastanova.kernels.simd.arrays import Floats
from fastanova.kernels.simd.views import view_of
from fastanova.kernels.special.draws import fill_linear
from fastanova.runtime.memory import output, require_memory
from fastanova.runtime.seeds import Stream, describe, root_key
from fastanova.runtime.tiles import Tiling, map_ranges
from fastanova.simulation.distributions import Univariate, normal_table, placed
from fastanova.simulation.predictors import Columns, Model

_TILE_CELLS, _MOST_TILE_REPS = 1 << 21, 60_000
ByRow = Floats | Callable[[Any], Any]


def checked(values: Any, what: str, *shape: int) -> Floats:
    """Validate a mean or variance, and broadcast it to (rows,) or (rows, replicates)."""
    array = as_numbers(values, what)[0]
    fits = all(size in (1, full) for size, full in zip(array.shape, shape, strict=False))
    if array.ndim not in (0, len(shape)) or not fits:
        wanted = f"one for each of {shape[0]} rows" if len(shape) == 1 else "(n or 1, reps or 1)"
        raise ValueError(f"{what} must be one number or {wanted}, but has shape {array.shape}")
    if not np.isfinite(array).all() or (what == "sigma2" and (array < 0).any()):
        raise ValueError(f"{what} must be finite{' and not negative' * (what == 'sigma2')}")
    return np.full(shape, array, np.float64)


def linear_mean(model: Model, beta: Floats | None, x: Floats) -> Floats:
    """The design times ``beta``, for columns as ``Model.columns`` gives them."""
    assert beta is not None
    intercept, mean = int(model.design.intercept), np.empty(x.shape[:2])
    fill_linear(view_of(x), beta[0] * intercept, beta[intercept:], mean)
    return mean


class ErrorLaw(NamedTuple):
    """The errors are drawn from a SciPy ``family`` or by a ``function``, or else are normal."""

    family: Univariate | None
    function: Callable[..., Any] | None
    variance_is_known: bool

    @property
    def normal(self) -> bool:
        return self.function is None and (self.family is None or self.family.is_normal)


@dataclass(frozen=True, eq=False)
class ScenarioState:
    """The data behind a `Scenario`. ``mean`` is None if it is a drawn design times ``beta``."""

    model: Model
    beta: Floats | None
    mean: ByRow | None
    mean_is_given: bool
    sigma2: ByRow
    errors: ErrorLaw
    row_labels: Any

    @property
    def n(self) -> int:
        return self.model.rows

    def _evaluated(self, values: ByRow, what: str, drawn: Columns, reps: int) -> Floats:
        if not callable(values):
            return values
        data = {
            name: column[:, None] for name, column in self.model.predictors.arrays.items()
        } | drawn
        return checked(values(data), what, self.n, reps)

    def _errors(
        self, stream: Stream, centres: Floats, spreads: Floats, reps: int, onto: Floats | None
    ) -> Floats:
        if self.errors.function is not None:
            errors = as_numbers(
                self.errors.function(stream.generator, (self.n, reps)), "the errors"
            )[0]
            if errors.shape != (self.n, reps):
                raise ValueError(
                    f"the errors' function must return the shape it is given, "
                    f"{(self.n, reps)}, not {errors.shape}"
                )
            return placed(errors, centres, spreads, onto)
        if self.errors.normal or self.errors.family is None:
            return normal_table().fill(stream, centres, spreads, reps, onto)
        centre, spread = self.errors.family.standard
        return self.errors.family.fill(
            stream, centres - spreads * (centre / spread), spreads / spread, reps, onto
        )

    def draw_tile(self, stream: Stream, reps: int) -> tuple[Columns, Floats, Floats]:
        """A tile's drawn columns, its design as ``Model.columns`` gives it, and its responses."""
        drawn = self.model.predictors.draw(stream, reps)
        x = self.model.columns(drawn, reps)
        mean = (
            linear_mean(self.model, self.beta, x)
            if self.mean is None
            else self._evaluated(self.mean, "mean", drawn, reps)
        )
        spread = np.sqrt(self._evaluated(self.sigma2, "sigma2", drawn, reps))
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
    def tile_reps(self) -> int:
        """Replicates per tile. It determines the draws, so it must depend only on the scenario."""
        cells = self.n * (1 + len(self.model.predictors.drawn_names))
        reps = min(_TILE_CELLS // cells, _MOST_TILE_REPS)
        # An odd number of blocks keeps the rows of a tile in different cache sets.
        return (reps // BLOCK | 1) * BLOCK if reps >= BLOCK else max(reps, 1)

    def draw(self, reps: int, rng: Any) -> tuple[dict[str, Any], Floats]:
        key = root_key(rng) + describe({}).encode()
        names = self.model.predictors.drawn_names
        require_memory(
            8 * self.n * reps * (1 + len(names)),
            f"{reps:,} replicates",
            "Draw fewer, or use simulate.",
        )
        columns, y = {name: output(self.n, reps) for name in names}, output(self.n, reps)
        tiling = Tiling(reps, self.tile_reps)

        def fill(start: int, stop: int) -> None:
            drawn, _, y[:, start:stop] = self.draw_tile(
                Stream(key, start // tiling.size), stop - start
            )
            for name, values in drawn.items():
                columns[name][:, start:stop] = values

        map_ranges(fill, tiling)
        return self.model.predictors.columns | columns, y
