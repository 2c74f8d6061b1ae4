"""``simulate``: run a grid of scenarios, tile by tile."""

import bisect
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from fastanova.design.arguments import as_count, require_probability
from fastanova.design.data.libraries import is_pandas
from fastanova.kernels.simulation import tally
from fastanova.model.fitting.stats import Stats
from fastanova.model.fitting.status import silenced
from fastanova.model.inference.sandwich import concatenate_alike
from fastanova.model.inference.state import FitState
from fastanova.runtime import executors
from fastanova.runtime.memory import require_memory
from fastanova.runtime.seeds import root_key
from fastanova.runtime.tiles import Tiling, map_tiles
from fastanova.simulation import sufficient
from fastanova.simulation.checkpoints import Checkpoint
from fastanova.simulation.cohort import Cohort, Task
from fastanova.simulation.identity import point_names
from fastanova.simulation.measures import RESERVED, Outcome
from fastanova.simulation.methods import Method, Tallies, read_methods
from fastanova.simulation.scenario import Scenario
from fastanova.simulation.study import Study, shown_points

_MOST_REPLICATES = 1e12
_MOST_TILES_A_PIECE = 256
_TILE_BYTES = 1 << 26  # about the most that a tile of rows and its fits take


def _grid_points(grid: Any) -> list[dict[str, Any]]:
    if is_pandas(grid, "DataFrame"):
        points = grid.to_dict("records")
    elif hasattr(grid, "to_dicts") or hasattr(grid, "to_pylist"):
        points = grid.to_dicts() if hasattr(grid, "to_dicts") else grid.to_pylist()
    elif isinstance(grid, Mapping):
        choices = [
            list(v) if isinstance(v, Iterable) and not isinstance(v, str) else [v]
            for v in grid.values()
        ]
        points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*choices)]
    else:
        points = list(grid) if isinstance(grid, Iterable) else []
    if not points or not all(
        isinstance(point, Mapping) and point.keys() == points[0].keys() for point in points
    ):
        raise ValueError(
            "the grid must be a dict of lists to cross, or a frame or list of dicts, and not empty"
        )
    for name in RESERVED.intersection(points[0]):
        raise ValueError(
            f"the name {name!r} is reserved for a column of the results; rename that argument"
        )
    return [dict(point) for point in points]


def _scenarios(scenario: Any, grid: Any) -> tuple[list[dict[str, Any]], list[Scenario]]:
    if isinstance(scenario, Scenario) and grid is not None:
        raise TypeError(
            "a grid needs a function that makes a Scenario from its values, not a Scenario"
        )
    if not (isinstance(scenario, Scenario) or callable(scenario)):
        raise TypeError(
            f"simulate takes a Scenario or a function that makes one, not {type(scenario).__name__}"
        )
    points, scenarios = [{}] if grid is None else _grid_points(grid), []
    for point in points:
        try:
            scenarios.append(scenario if isinstance(scenario, Scenario) else scenario(**point))
        except Exception as error:
            error.add_note(f"while making the scenario for {point}")
            raise
        if not isinstance(scenarios[-1], Scenario):
            raise TypeError(
                f"the function must return a Scenario, not {type(scenarios[-1]).__name__}"
            )
    return points, scenarios


Found = list[tuple[Tallies, FitState | None]]


def _run_tiles(keep: bool, *tiles: tuple[Task, int]) -> list[Found]:
    with silenced():
        results = (task.cohort.run(task, tile) for task, tile in tiles)
        return [[(tallies, fit if keep else None) for tallies, fit in found] for found in results]


class _Collector:
    """Runs tiles and merges them in tile order, so that sums do not depend on the scheduling."""

    def __init__(self, tasks: list[Task], keep: bool, finished: Callable[[Task], None]) -> None:
        self.tasks, self.keep, self._finished = tasks, keep, finished
        self.tallies: dict[tuple[Cohort, int, int], Tallies] = {}
        self.kept: dict[tuple[Cohort, int, int], list[FitState]] = {}
        self._waiting: dict[int, Found] = {}
        self._next, self._lock = 0, threading.Lock()
        self._firsts = list(itertools.accumulate((task.tiling.tiles for task in tasks), initial=0))

    def _locate(self, position: int) -> tuple[Task, int]:
        k = bisect.bisect_right(self._firsts, position) - 1
        return self.tasks[k], position - self._firsts[k]

    def _add(self, start: int, results: list[Found]) -> None:
        with self._lock:
            self._waiting.update(enumerate(results, start))
            while self._next in self._waiting:
                task, tile = self._locate(self._next)
                self._merge(task, self._waiting.pop(self._next))
                self._next += 1
                if tile + 1 == task.tiling.tiles:
                    self._finished(task)

    def run(self) -> None:
        def run_here(start: int, stop: int, _: object) -> None:
            self._add(start, _run_tiles(self.keep, *map(self._locate, range(start, stop))))

        tiles = self._firsts[-1]
        if executors.chosen() is None or not tiles:
            map_tiles(run_here, Tiling(tiles, 1), tuple, _TILE_BYTES)
            return
        bounds = executors.piece_bounds(tiles, 1, _MOST_TILES_A_PIECE)
        pieces = (tuple(map(self._locate, range(*bound))) for bound in bounds)
        found = executors.spread(_run_tiles, self.keep, pieces, len(bounds))
        for (start, _), results in zip(bounds, found, strict=True):
            self._add(start, results)

    def _merge(self, task: Task, results: Found) -> None:
        for method, (tallies, fit) in enumerate(results):
            for segment, member in enumerate(task.members):
                key = task.cohort, member, method
                part = Tallies(
                    tallies.terms,
                    tallies.tests[segment],
                    tallies.parameters,
                    tallies.estimates[segment],
                    tallies.truth[segment].copy(),
                )
                total = self.tallies.setdefault(key, part)
                if (total.terms, total.parameters) != (part.terms, part.parameters):
                    raise ValueError(
                        f"method {task.cohort.methods[method].name!r} "
                        "must name the same results every time"
                    )
                if total is not part:
                    if task.cohort.methods[method].function:  # every tile must know a truth
                        total.truth[np.isnan(part.truth)] = np.nan
                    tally.merge(total.tests.reshape(-1, 3), part.tests.reshape(-1, 3))
                    tally.merge(total.estimates.reshape(-1, 3), part.estimates.reshape(-1, 3))
                if fit is not None:
                    stats: Stats = fit.stats
                    if len(task.members) > 1:
                        stats = stats.take(
                            np.arange(task.tiling.total) + segment * task.tiling.total
                        )
                    stats = stats if task.from_rows else sufficient.about_own_means(stats)
                    self.kept.setdefault(key, []).append(
                        FitState.without_rows(fit.design, stats, fit.cov)
                    )

    def outcome(self, cohort: Cohort, member: int, method: int) -> Outcome:
        tallies, exact = self.tallies[cohort, member, method], cohort.exact[method]
        unknown = np.full(len(tallies.terms), np.nan)
        power, mean_square = (
            (unknown, unknown) if exact is None else (values[:, member] for values in exact)
        )
        mse = np.nan if exact is None else cohort.theories[method].expected_mse[member]
        parts, fit = self.kept.pop((cohort, member, method), None), None
        if parts and all(_same_design(part, parts[0]) for part in parts):
            fit = FitState.without_rows(
                parts[0].design, concatenate_alike([part.stats for part in parts]), parts[0].cov
            )
        return Outcome(tallies, power, mean_square, mse, fit)


def _same_design(a: FitState, b: FitState) -> bool:
    return a.design == b.design and np.array_equal(
        a.stats.factorisation.factors.upper[0], b.stats.factorisation.factors.upper[0]
    )


def _require_room(cohorts: Iterable[Cohort], reps: int) -> None:
    values = 0
    for cohort in cohorts:
        for method, model in zip(cohort.methods, cohort.models, strict=True):
            if method.cov == "robust":
                raise ValueError(
                    f"the fits of the method {method.name!r} cannot be kept, as their tests need "
                    "the rows. Use keep=False, or fit the result of scenario.draw."
                )
            p = model.design.width
            triangles = (not model.fixed) + (method.cov != "classical")
            values += len(cohort.scenarios) * (p + 4 + triangles * p * (p + 1) // 2)
    require_memory(
        16 * values * reps,
        f"keeping {reps:,} replicates of each scenario",
        "Use keep=False, or fewer.",
    )


def _open_checkpoint(folder: Any, rng: Any, keep: bool, *study: Any) -> Checkpoint | None:
    if folder is None:
        return None
    if rng is None:
        raise ValueError("a checkpoint needs a seed, such as rng=1, or the study could not resume")
    if keep:
        raise ValueError("a checkpoint holds summaries, not replicates, so it needs keep=False")
    return Checkpoint(folder, *study)


def simulate(
    scenario: Scenario | Callable[..., Scenario],
    grid: Any = None,
    *,
    reps: int = 10_000,
    rng: Any = None,
    alpha: float = 0.05,
    type: int | str = 2,
    keep: bool = False,
    methods: Mapping[str, Any] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Study:
    """Draw and analyse many replicates of each scenario, and return a `Study`.

    Unless ``keep`` is set, memory does not grow with the number of replicates.

    Parameters
    ----------
    scenario
        A `Scenario`, or a function that makes one from the grid's values as keywords.
    grid
        A dict of lists, which are crossed; or a frame or list of dicts, with one row per scenario.
    reps
        The number of replicates of each scenario.
    rng
        A seed or generator. A scenario's draws depend only on it and on its own grid values.
    alpha
        The level of the tests. Intervals have level ``1 - alpha``.
    type
        The type of the sums of squares. By default a term is tested after the others, as in
        `Fit.test`.
    keep
        Whether to keep the replicates' fits, for `Study.replicates`.
    methods
        Analyses of the same draws, by name. Each is a dict with any of ``formula``, ``cov``,
        ``type`` and ``weights``, or a function of ``(data, Y)`` that returns a `Fit`, an
        `AnovaTable`, a `Test`, p-values, or a dict of tests or p-values.
    checkpoint
        A folder, in which each scenario is saved as it finishes. A later call with the same
        arguments loads those, and runs only the rest. `read_study` opens it.

    Examples
    --------
    >>> def scenario(n, slope):
    ...     return fa.Scenario("~ x", {"x": np.linspace(0, 1, n)}, beta=[1, slope])
    >>> study = fa.simulate(scenario, {"n": [20, 50], "slope": [0, 1]}, reps=100_000, rng=1)
    >>> study.tests.query("term == 'x'").exact_power.round(3).tolist()
    [0.05, 0.251, 0.05, 0.532]
    """
    reps, root = as_count(reps, "reps"), root_key(rng)
    require_probability(alpha, "alpha")
    chosen: list[Method] = read_methods(methods, type)
    points, scenarios = _scenarios(scenario, grid)
    states = [one.state for one in scenarios]
    if reps * len(scenarios) > _MOST_REPLICATES:
        raise ValueError(
            f"a study may have {_MOST_REPLICATES:.0e} replicates in all; ask for fewer"
        )
    names, alike = point_names(points, states), dict[int, list[int]]()
    for position, one in enumerate(states):
        alike.setdefault(id(one.model), []).append(position)
    places: dict[int, tuple[Cohort, int]] = {}
    cohorts = []
    for positions in alike.values():
        keys = [root + names[k].encode() for k in positions]
        cohorts.append(Cohort([states[k] for k in positions], keys, chosen, reps, alpha))
        places |= {position: (cohorts[-1], member) for member, position in enumerate(positions)}
    if keep:
        _require_room(cohorts, reps)
    saved = _open_checkpoint(checkpoint, rng, keep, root, reps, alpha, chosen)
    done = {
        places[k]: tallies
        for k in range(len(points))
        if saved and (tallies := saved.load(names[k], *places[k]))
    }
    position_of = {place: k for k, place in places.items()}
    shown = shown_points(points) if saved else []

    def finished(task: Task) -> None:
        for member in task.members if saved else ():
            assert saved is not None
            found = [collector.outcome(task.cohort, member, k) for k in range(len(chosen))]
            k = position_of[task.cohort, member]
            saved.save(names[k], shown[k], k, task.cohort, member, found)

    collector = _Collector(
        [task for cohort in cohorts for task in cohort.tasks(done)], keep, finished
    )
    for place, tallies in done.items():
        collector.tallies |= {(*place, method): one for method, one in enumerate(tallies)}
    collector.run()
    outcomes = [
        [collector.outcome(*places[k], method) for method in range(len(chosen))]
        for k in range(len(points))
    ]
    return Study(points, scenarios, chosen, outcomes, reps, alpha)
