"""Predictions at new rows, and their intervals."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..design import gate
from ..design.columns import require_finite
from ..design.inputs import Table, as_numbers, is_pandas, numbers_of, require_same_index
from ..design.responses import read_weights
from ..design.terms import Design, numbered
from ..kernels.jit import Floats
from ..runtime.memory import require_memory
from ..runtime.tiles import Tiling, map_ranges, tile_size
from .coefficients import fill_estimates
from .distributions import critical_t
from .ftests import quiet

if TYPE_CHECKING:
    from .fit import Fit

INTERVALS = ("confidence", "prediction")


class Prediction(NamedTuple):
    """What `Fit.predict` gives with an interval. Each is (rows,) or (rows, responses).

    Examples
    --------
    >>> fit, low, high = fa.ols([1, 2, 3, 4], [1.1, 1.9, 3.2, 3.8]).predict([5], "prediction")
    >>> np.round([fit, low, high], 2).ravel()
    array([4.85, 3.47, 6.23])
    """

    fit: Floats
    low: Floats
    high: Floats


def _is_table(design: Design, new: Any) -> bool:
    """A frame for a fit of unnamed arrays goes by position, unless it has their names."""
    if design.recipe is not None or isinstance(new, Mapping):
        return True
    names = list(getattr(new, "column_names", getattr(new, "columns", ())))
    unnamed = design.term_names == numbered(len(design.terms))
    return bool(names) and (not unnamed or set(design.term_names) <= set(names))


def _as_table(design: Design, new: Any) -> Table:
    learned = design.recipe.learned if design.recipe else {}
    if not isinstance(new, Mapping):
        return Table(new, learned=learned)
    single = {name for name, x in new.items() if not isinstance(x, list | tuple) and not np.ndim(x)}
    rows = max((len(x) for name, x in new.items() if name not in single), default=1)
    columns = {k: [np.asarray(x)[()]] * rows if k in single else x for k, x in new.items()}
    table = Table(columns, learned=learned)
    table.rows = None if design.variables else rows
    return table


def _new_rows(design: Design, new: Any) -> tuple[Floats, Table | None]:
    columns, table = design.width - design.intercept, None
    if is_pandas(new, "Series") and new.index.inferred_type == "string":
        named = design.recipe is not None or set(design.term_names) <= set(new.index)
        new = new.to_dict() if named else new
    if _is_table(design, new):
        table = _as_table(design, new)
        x = gate.refill(design, table).T
        require_same_index(**table.labelled)
    else:
        x = as_numbers(new, "new")[0]
        x = x.reshape((-1, 1) if columns == 1 else (1, -1)) if x.ndim < 2 else x
        if x.ndim != 2 or x.shape[1] != columns:
            raise ValueError(f"new must have {columns} column(s), like X, but has shape {x.shape}")
    require_finite("a new predictor", x.T, np.ones(len(x), dtype=np.bool_))
    rows = np.ones((len(x), design.width))
    rows[:, design.intercept :] = x
    return rows, table


def _new_weights(fit: "Fit", weights: Any, table: Table | None, rows: int) -> Floats:
    recipe = fit._design.recipe
    if (
        weights is None
        and table is not None
        and recipe is not None
        and recipe.weights in table.keys
    ):
        weights = recipe.weights
    if weights is None and fit._source is not None and fit._source.sample.weighted:
        raise ValueError(
            "a new observation's variance depends on its weight: pass weights=, such as weights=1"
        )
    if isinstance(weights, str) and table is not None:
        weights = numbers_of(table[weights], f"the weights {weights!r}")
    values = as_numbers(1.0 if weights is None else weights, "weights")[0]
    checked = read_weights(np.full(rows, values) if values.ndim == 0 else values, (rows, 1)).by_row
    assert checked is not None
    return np.where(checked > 0, checked, np.nan)


def at_rows(fit: "Fit", rows: Floats, with_errors: bool) -> tuple[Floats, Floats]:
    """The means at rows of the design, and if asked for their standard errors."""
    stats, (count, p) = fit._stats, rows.shape
    require_memory(
        8 * count * stats.count * (1 + 4 * with_errors),
        f"{count:,} predictions of each of {stats.count:,} responses",
        "Select some responses first, as in fit[:1000].",
    )
    means, errors = np.empty((count, stats.count)), np.empty((count * with_errors, stats.count))

    def fill(start: int, stop: int) -> None:
        fill_estimates(stats, rows[start:stop], means[start:stop], errors[start:stop])

    map_ranges(fill, Tiling(count, max(256, tile_size(30 + 3 * p * p))))
    errors *= stats.error_scale
    return means, errors


def predict(fit: "Fit", new: Any, interval: str | None, level: float, weights: Any) -> Any:
    if interval is not None and interval not in INTERVALS:
        raise ValueError(f"interval must be 'confidence', 'prediction' or None, not {interval!r}")
    rows, table = _new_rows(fit._design, new)
    means, errors = at_rows(fit, rows, interval is not None)
    pick = 0 if fit._axis.single else slice(None)
    if interval is None:
        return means[:, pick]
    if interval == "prediction":
        roots = np.sqrt(_new_weights(fit, weights, table, len(rows)))
        errors = np.hypot(errors, fit._stats.sigma / roots[:, None])
    with quiet():
        half = errors * critical_t(level, fit._stats.df_error)
    return Prediction(means[:, pick], (means - half)[:, pick], (means + half)[:, pick])
