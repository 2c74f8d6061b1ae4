"""Fingerprint scenarios and methods by their output on fixed probe draws, not by their code."""

import hashlib
import inspect
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastanova.design.data.columns import Categories, Unusable, as_column, numbers_of
from fastanova.kernels.simd.arrays import Floats
from fastanova.model.fitting.status import silenced
from fastanova.model.results.fit import Fit
from fastanova.model.results.tables import AnovaTable, Test
from fastanova.runtime.seeds import OPAQUE, Stream, describe
from fastanova.simulation.methods import Method
from fastanova.simulation.population import ScenarioState
from fastanova.simulation.predictors import Columns

_SAME_WITHIN = 1e-9
_PROBE_CELLS = 20_000
_FEWEST_PROBES, _MOST_PROBES = 8, 256

# A fingerprint. Two agree if "text" is equal, "numbers" are equal to rounding, and the "constants"
# that both have are equal.
Identity = dict[str, Any]


def digest(text: str | bytes) -> str:
    return hashlib.sha256(text.encode() if isinstance(text, str) else text).hexdigest()[:32]


def agree(first: Identity, second: Identity) -> bool:
    a, b = first.get("constants", {}), second.get("constants", {})
    return (
        first["text"] == second["text"]
        and len(first["numbers"]) == len(second["numbers"])
        and np.allclose(first["numbers"], second["numbers"], _SAME_WITHIN, 0)
        and all(a[name] == b[name] for name in a.keys() & b.keys())
    )


def _sketch(values: Any) -> list[float]:
    """Reduce values to three numbers that reveal nearly any change larger than rounding."""
    flat = np.nan_to_num(np.ravel(values).astype(np.float64), nan=-2.0, posinf=3.0, neginf=-3.0)
    centred = flat - flat[0]
    return [
        float(flat[0]),
        float(np.abs(centred) @ np.cos(np.arange(flat.size)) ** 2),
        float(centred @ np.sqrt(np.arange(flat.size))),
    ]


def _constants(function: Any) -> dict[str, str]:
    """Collect the global and closure floats that a function uses.

    One may set a probability too small to affect the probe draws.
    """
    if not inspect.isfunction(function):
        return {}
    try:
        named = inspect.getclosurevars(function)
    except ValueError:  # it names a variable that has no value yet
        return {}
    found = {**named.globals, **named.nonlocals}
    return {name: f"{value:.9g}" for name, value in found.items() if isinstance(value, float)}


def of_scenario(scenario: ScenarioState) -> Identity:
    data, y = scenario.draw(max(2, _PROBE_CELLS // scenario.n), rng=0)
    texts = [scenario.model.design.formula, *scenario.model.design.coef_names]
    numbers = _sketch(y) + _sketch(y[:, 0] - y[:, 1])
    for name, values in sorted(data.items()):
        column = values if np.ndim(values) == 2 else as_column(values, name)
        if isinstance(column, Categories | Unusable):
            texts.append(describe([name, list(map(str, values))]))
        else:
            texts.append(name)
            numbers += _sketch(numbers_of(column, name))
    numbers += [] if scenario.beta is None else scenario.beta.tolist()
    constants = _constants(scenario.errors.function)
    return {"text": digest(describe(texts)), "numbers": numbers, "constants": constants}


def probe_draws(scenario: ScenarioState, reps: int) -> tuple[Columns, Floats, Floats]:
    """Draw the probe replicates: about a tenth of ``reps``, within limits, to keep it cheap."""
    count = min(max(_FEWEST_PROBES, reps // 10), _MOST_PROBES, reps, scenario.tile_reps)
    return scenario.draw_tile(Stream(b"probe", 0), count)


def _returned(result: Any) -> tuple[list[str], list[Any]]:
    """The names and the arrays in what a method returned."""
    if isinstance(result, Fit):
        return result.coef_names, [result.overall.p, result.coef, result.se, result.sigma2]
    if isinstance(result, AnovaTable):
        return result.terms, [result.p, result.ms]
    if isinstance(result, Test):
        return [result.term], [result.p]
    if isinstance(result, Mapping):
        return list(map(str, result)), [getattr(one, "p", one) for one in result.values()]
    return [], [result]


def of_function(method: Method, scenario: ScenarioState, reps: int) -> Identity:
    assert method.function is not None
    drawn, _, y = probe_draws(scenario, reps)
    with silenced():
        names, arrays = _returned(method.function(scenario.model.predictors.columns | drawn, y))
    numbers = [number for array in arrays if np.size(array) for number in _sketch(array)]
    constants = _constants(method.function)
    return {"text": digest(describe(names)), "numbers": numbers, "constants": constants}


def point_names(points: Sequence[dict[str, Any]], scenarios: Sequence[ScenarioState]) -> list[str]:
    """Name each grid point, for its seed and checkpoint, the same on any machine and Python.

    A value such as a function has no stable description, so the scenario's fingerprint is added.
    """
    names, seen = list(map(describe, points)), Counter[str]()
    for k, scenario in enumerate(scenarios):
        if OPAQUE in names[k]:
            found = of_scenario(scenario)
            rounded = [f"{number:.5e}" for number in found["numbers"]]
            name = names[k] + digest(describe([found["text"], rounded, found["constants"]]))
            seen[name] += 1
            names[k] = f"{name}#{seen[name]}"
    return names
