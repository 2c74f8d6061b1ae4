"""``Study``: the results of ``simulate``."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from fastanova.design.arguments import suggestion
from fastanova.model.results.fit import Fit
from fastanova.report.document import Displayed, Document
from fastanova.report.layouts import frame_table
from fastanova.simulation import figures, measures
from fastanova.simulation.measures import Outcome
from fastanova.simulation.methods import Method
from fastanova.simulation.scenario import Scenario

if TYPE_CHECKING:
    import pandas as pd

_SHOWN = ("method", "term", "rejection_rate", "rejection_mcse", "exact_power", "failed")


def _shown(value: Any) -> Any:
    """Make a grid value fit to group by: distributions and functions become their names."""
    if hasattr(value, "dist") and hasattr(value, "kwds"):
        parameters = [
            *map(str, value.args),
            *(f"{name}={item}" for name, item in value.kwds.items()),
        ]
        return f"{value.dist.name}({', '.join(parameters)})"
    if callable(value) or hasattr(value, "rvs"):
        return getattr(value, "__name__", type(value).__name__)
    if isinstance(value, Mapping):
        return str(dict(value))
    return (
        tuple(map(_shown, value))
        if isinstance(value, list | tuple | np.ndarray) and np.iterable(value)
        else value
    )


def _column(values: list[Any]) -> list[Any]:
    """Number the functions and distributions that would otherwise share a name."""
    shown = list(map(_shown, values))
    alike: dict[str, list[int]] = {}
    for value, text in zip(values, shown, strict=True):
        if callable(value) or hasattr(value, "rvs"):
            alike[text] = list(dict.fromkeys([*alike.get(text, []), id(value)]))
    for k, (value, text) in enumerate(zip(values, shown, strict=True)):
        if (
            isinstance(text, str)
            and len(alike.get(text, ())) > 1
            and not getattr(value, "args", None)
            and id(value) in alike[text]
        ):
            shown[k] = f"{text} {alike[text].index(id(value)) + 1}"
    return shown


def shown_points(points: list[dict[str, Any]]) -> list[dict[str, Any]]:
    columns = {name: _column([point[name] for point in points]) for name in points[0]}
    return [{name: values[k] for name, values in columns.items()} for k in range(len(points))]


class Study(Displayed):
    """The result of `simulate`: simulated measures, their Monte Carlo errors, and exact values.

    Examples
    --------
    >>> scenario = fa.Scenario("~ x", {"x": np.arange(10)}, beta=[0, 0.2])
    >>> study = fa.simulate(scenario, reps=1000, rng=1, keep=True)
    >>> study.estimates.parameter.tolist(), study.replicates(0).coef.shape
    (['(Intercept)', 'x', 'sigma2', 'r2'], (2, 1000))
    """

    def __init__(
        self,
        points: list[dict[str, Any]],
        scenarios: list[Scenario],
        methods: list[Method],
        outcomes: list[list[Outcome]],
        reps: int,
        alpha: float,
    ) -> None:
        self.scenarios, self.reps, self.alpha = scenarios, reps, alpha
        self.methods = [method.name for method in methods]
        self._points, self._outcomes = points, outcomes
        self._kinds = [method.kind for method in methods]

    def __getstate__(self) -> bytes:
        import cloudpickle  # scenarios and grids often hold lambdas

        return cloudpickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))

    @cached_property
    def grid(self) -> "pd.DataFrame":
        """The grid values: a DataFrame whose row ``i`` is scenario ``i`` of `replicates`."""
        import pandas as pd

        return pd.DataFrame(shown_points(self._points), index=range(len(self._points)))

    def _frame(
        self,
        title: str,
        names_of: Callable[[Outcome], Sequence[str]],
        columns: Callable[[Sequence[Outcome], int], dict[str, Any]],
    ) -> "pd.DataFrame":
        import pandas as pd

        outcomes = [outcome for row in self._outcomes for outcome in row]
        names = [names_of(outcome) for outcome in outcomes]
        scenario, method = np.divmod(
            np.repeat(np.arange(len(names)), list(map(len, names))), len(self.methods)
        )
        labels = {
            "method": [self.methods[k] for k in method],
            title: [name for row in names for name in row],
        }
        grid = {name: values.array.take(scenario) for name, values in self.grid.items()}
        return pd.DataFrame(grid | labels | columns(outcomes, self.reps))

    @cached_property
    def tests(self) -> "pd.DataFrame":
        """Rejection rates and mean squares, as a DataFrame.

        It has a row for each scenario, method and term, and for the ``"overall"`` test.
        """
        return self._frame("term", lambda outcome: outcome.tallies.terms, measures.test_columns)

    @cached_property
    def estimates(self) -> "pd.DataFrame":
        """The estimates' bias, standard errors, MSE and coverage, as a DataFrame.

        It has a row for each scenario, method and coefficient, and for ``"sigma2"`` and ``"r2"``.
        """
        return self._frame(
            "parameter", lambda outcome: outcome.tallies.parameters, measures.estimate_columns
        )

    @property
    def _results(self) -> figures.Results:
        return figures.Results(self.grid, self.tests, self.estimates, self.alpha)

    def _method(self, name: str | None) -> int:
        if name is not None and name not in self.methods:
            raise KeyError(f"the study has no method {name!r}. {suggestion(name, self.methods)}")
        return 0 if name is None else self.methods.index(name)

    def replicates(self, i: int = 0, method: str | None = None) -> Fit:
        """Return a `Fit` whose responses are the replicates of scenario ``i``.

        This needs ``simulate(..., keep=True)``. ``method`` is a name; by default the first is used.

        Examples
        --------
        >>> scenario = fa.Scenario("~ x", {"x": np.arange(10)}, beta=[0, 0.2])
        >>> fa.simulate(scenario, reps=100, rng=1, keep=True).replicates().r2.shape
        (100,)
        """
        if not -len(self._points) <= i < len(self._points):
            raise IndexError(f"there is no scenario {i}: the study has {len(self._points)}")
        fit = self._outcomes[i][self._method(method)].fit
        if fit is None:
            raise ValueError(
                "replicates need simulate(..., keep=True), and a method that fits one model"
            )
        return Fit(fit)

    def plot(
        self,
        kind: str = "power",
        *,
        x: str | None = None,
        term: str | None = None,
        scenario: int = 0,
        method: str | None = None,
        ax: Any = None,
    ) -> Any:
        """Draw the study with matplotlib, and return the axes.

        Parameters
        ----------
        kind
            ``"power"``: rejection rates with 95% error bars, over the exact curves.
            ``"variance"``: the mean R² and estimate of σ², against σ², on two axes.
            ``"distributions"``: one scenario's F, SSE and R² over their exact densities,
            on three axes. This needs ``keep=True``.
        x
            The grid's name for the horizontal axis of a power plot; by default the one
            with most values. The others each get a curve.
        term
            The test of a power plot; by default the first term.
        scenario, method
            The scenario's position and the method's name for ``"distributions"``. In the other
            kinds, ``method`` limits the plot to that method.
        ax
            The axes to draw on.

        Examples
        --------
        >>> scenario = fa.Scenario("~ x", {"x": np.arange(10)}, beta=[0, 0.2])
        >>> fa.simulate(scenario, reps=100, rng=1).plot().get_ylabel()
        'rejection rate of x'
        """
        position = self._method(method)
        if kind == "power":
            return figures.power(self._results, x, term, method, ax)
        if kind == "variance":
            return figures.variance(self._results, method, ax)
        if kind == "distributions":
            return figures.distributions(
                self.replicates(scenario, method), self._outcomes[scenario][position], ax
            )
        raise ValueError(f"kind must be 'power', 'variance' or 'distributions', not {kind!r}")

    def _document(self) -> Document:
        count = len(self._points)
        kinds = ", ".join(dict.fromkeys("I" * kind for kind in self._kinds))
        size = f"{count:,} scenario{'s' * (count > 1)} of {self.reps:,} replicates"
        heading = f"{size}; {kinds and f'type {kinds} '}tests at alpha = {self.alpha:g}"
        shown = {name: self.tests[name].to_numpy() for name in (*self._points[0], *_SHOWN)}
        return frame_table(heading, shown, ["See .tests and .estimates."])
