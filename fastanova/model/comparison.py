"""Compare nested models, as R's ``anova`` does when given several."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from ..design.sample import Sample
from ..kernels.jit import Floats
from ..kernels.results import NON_FINITE
from ..report import layouts
from ..report.document import Document
from ..report.frames import long_frame
from ..runtime.tiles import tile_size
from . import printing
from .factoring import Factored
from .fit import Fit
from .fitting import fit_sample
from .ftests import FTests, f_tests, quiet
from .squares import Sums
from .stats import pick
from .tables import FResults

if TYPE_CHECKING:
    import pandas as pd


def _require_same_data(first: Fit, second: Fit) -> None:
    a, b = first._rows, second._rows
    if len(first) != len(second) or a.sample.layout != b.sample.layout:
        raise ValueError("the fits must have the same responses, and be made in the same way")
    different_rows = ValueError(
        "the fits use different rows or weights, so their sums of squares cannot be compared. "
        "Drop the rows with a missing value in any variable first."
    )
    if a.sample.input_rows != b.sample.input_rows or (a.stats.n != b.stats.n).any():
        raise different_rows
    if a.sample.order is not None and not np.array_equal(a.input_rows(), b.input_rows()):
        raise different_rows
    if (
        a.sample.layout == "shared"
        and a.sample.cell_weights is None
        and b.sample.cell_weights is None
    ):
        if (a.sample.row_weights != b.sample.row_weights).any():
            raise different_rows
        if np.array_equal(a.stats.checksum, b.stats.checksum):
            return
    size = tile_size(a.sample.most_rows)
    for start in range(0, len(first), size):
        index = np.arange(start, min(start + size, len(first)))
        left, right = (rows.take(index) for rows in (a, b))
        weights = left.weights()
        if not np.array_equal(weights, right.weights()):
            raise different_rows
        if not np.array_equal(left.values()[weights > 0], right.values()[weights > 0]):
            raise ValueError("the fits must have the same responses, but their values differ")


def _has_the_columns(small: Fit, large: Fit) -> bool:
    """Whether each of the small design's columns is in the large one, under the same name."""
    inner, outer = small._rows.sample, large._rows.sample
    places = {name: k for k, name in enumerate(large.coef_names[outer.intercept :])}
    return inner.intercept <= outer.intercept and all(
        name in places and np.array_equal(x, outer.x[:, 0, places[name]], equal_nan=True)
        for name, x in zip(small.coef_names[inner.intercept :], inner.x[:, 0].T, strict=True)
    )


def _is_nested(small: Fit, large: Fit) -> bool:
    """Whether the small design's columns add no rank to the large one's."""

    def rank(sample: Sample, x: Any, intercept: bool) -> Any:
        joint = replace(sample, x=x, intercept=intercept)
        if sample.layout == "stacked":
            return fit_sample(joint, "classical").rank
        return Factored(joint.pooled()).estimable.sum()

    inner, outer = small._rows.sample, large._rows.sample
    if outer.layout != "stacked" and _has_the_columns(small, large):
        return True
    x = [outer.x, inner.x]
    if outer.layout == "stacked":
        x = [rows.sample.x[:, rows.sources] for rows in (large._rows, small._rows)]
        outer = replace(outer, y=outer.y[:, large._rows.sources], cell_weights=None)
    both = rank(outer, np.concatenate(x, axis=2), inner.intercept or outer.intercept)
    return bool((both <= rank(outer, x[0], outer.intercept)).all())


class Comparison(FResults):
    """Each model against the one before it. Arrays have a row for each such step.

    Examples
    --------
    >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.2, 3.9, 9.3, 15.8, 25.1, 36.2]}
    >>> steps = fa.compare(*(fa.lm(f"y ~ {x}", data) for x in ("1", "x", "poly(x, 2)")))
    >>> steps.p < 0.001
    array([ True,  True])
    """

    def __init__(self, fits: Sequence[Fit]) -> None:
        self.models = [printing.formula_of(fit) for fit in fits]
        self._axis = fits[0]._axis
        count = self._axis.count
        self._dfs = np.array([np.broadcast_to(fit._stats.df_resid, count) for fit in fits])
        self._rss = np.array([fit._stats.ss_resid for fit in fits])
        self._largest = largest = fits[int(np.argmin(self._dfs.sum(axis=1)))]._stats
        with quiet():
            relative = np.array([(fit._stats.unit / largest.unit) ** 2 for fit in fits])
        for row, fit in zip(relative, fits, strict=True):
            row[fit._stats.exact] = 0.0
        steps = -np.diff(self._dfs, axis=0)
        gains = np.maximum(-np.diff(relative, axis=0) * np.sign(steps), 0.0)
        gains[:, largest.having(NON_FINITE)] = np.nan
        with quiet():
            self._ss: Floats = gains * largest.unit * largest.unit
        self._signs = np.sign(steps)
        df = np.abs(steps)
        self._tests: FTests = f_tests(
            largest, Sums(gains, df[:, :1] if (df == df[:, :1]).all() else df), robust=False
        )

    @property
    def ss(self) -> Any:
        """The fall in the residual sum of squares from the smaller model to the larger."""
        return self._public(self._ss)

    @property
    def ss_resid(self) -> Any:
        """Each model's residual sum of squares: one row more than the tests have."""
        return self._public(self._rss)

    def to_frame(self, adjust: str | None = None) -> "pd.DataFrame":
        """A row for each response and model. The first model has no test.

        Examples
        --------
        >>> data = {"x": [1, 2, 3, 4, 5], "y": [1.1, 1.9, 3.2, 3.8, 5.3]}
        >>> steps = fa.compare(fa.lm("y ~ 1", data), fa.lm("y ~ x", data))
        >>> steps.to_frame()[["term", "df_resid", "statistic"]].round(1)
            term  df_resid  statistic
        0  y ~ 1         4        NaN
        1  y ~ x         3      195.3
        """
        tested = {"df": self._tests.df, "sum_sq": self._ss, **self._test_columns(adjust)}
        columns = {"df_resid": self._dfs, "ss_resid": self._rss}
        columns |= {
            name: np.insert(x.astype(np.float64), 0, np.nan, axis=0) for name, x in tested.items()
        }
        return long_frame(self._axis.labels, self.models, columns)

    def format(self, to: str = "text") -> str:
        """What R prints, as ``"text"``, ``"markdown"``, ``"html"`` or ``"latex"``.

        Examples
        --------
        >>> data = {"x": [1, 2, 3, 4, 5], "y": [1.1, 1.9, 3.2, 3.8, 5.3]}
        >>> steps = fa.compare(fa.lm("y ~ 1", data), fa.lm("y ~ x", data))
        >>> steps.format().splitlines()[2:4]
        ['Model 1: y ~ 1', 'Model 2: y ~ x']
        """
        return self._document().format(to)

    def _document(self) -> Document:
        if self._axis.count != 1:
            return printing.f_table(
                "Nested models",
                self.models[1:],
                self._tests,
                self._axis,
                self._largest.status,
                0.05,
            )

        def after_first(values: Any) -> Floats:
            return np.append(np.nan, pick(values, 0))

        columns = {
            "Res.Df": self._dfs[:, 0],
            "RSS": self._rss[:, 0],
            "Df": after_first(self._tests.df * self._signs),
            "Sum of Sq": after_first(self._ss * self._signs),
            "F": after_first(self._tests.F),
        }
        listed = [f"Model {k + 1}: {model}" for k, model in enumerate(self.models)]
        names = [str(k + 1) for k in range(len(listed))]
        return layouts.r_table(
            ["Analysis of Variance Table", "", *listed],
            names,
            columns,
            after_first(self._tests.p),
            [],
        )


def compare(*fits: Fit) -> Comparison:
    """Test each of some nested models against the one before it.

    As in R, every F has the largest model's residual mean square below it.

    Parameters
    ----------
    *fits
        Two or more classical fits of the same responses, rows and weights.

    Examples
    --------
    >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.2, 3.9, 9.3, 15.8, 25.1, 36.2]}
    >>> fa.compare(fa.lm("y ~ x", data), fa.lm("y ~ poly(x, 2)", data)).F.round()
    array([751.])
    """
    if len(fits) < 2 or not all(isinstance(fit, Fit) for fit in fits):
        raise TypeError("compare takes two or more fits, as in compare(small, large)")
    if any(fit._stats.robust for fit in fits):
        raise ValueError(
            "compare is a classical test; for a robust one use the larger fit's test(term)"
        )
    if any(fit._stats.moderation for fit in fits):
        raise ValueError("compare takes fits that are not moderated; use the larger one's test()")
    largest = max(fits, key=lambda fit: float(np.mean(fit._stats.rank)))
    for first, second in pairwise(fits):
        _require_same_data(first, second)
    for pair in dict.fromkeys(
        [*pairwise(fits), *((fit, largest) for fit in fits if fit is not largest)]
    ):
        small, large = sorted(pair, key=lambda fit: float(np.mean(fit._stats.rank)))
        if not _is_nested(small, large):
            raise ValueError(
                f"{printing.formula_of(small)!r} is not nested in {printing.formula_of(large)!r}, "
                "so no F test compares them. Compare their aic or bic instead."
            )
    return Comparison(fits)
