"""Save each scenario as it finishes, and reuse it only for a verifiably identical study."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fastanova.model.fitting.status import warn
from fastanova.runtime.seeds import OPAQUE, describe
from fastanova.simulation import identity, storage
from fastanova.simulation.cohort import Cohort
from fastanova.simulation.identity import agree, digest
from fastanova.simulation.measures import Outcome
from fastanova.simulation.methods import Method, Tallies
from fastanova.simulation.storage import Saved


def _format_1_digest(value: Any) -> str:
    """Hash a method's weights as checkpoint format 1 did."""
    if isinstance(value, list | tuple):
        return digest(repr(list(map(_format_1_digest, value))))
    is_array = hasattr(value, "__array__") and np.ndim(value)
    return digest(repr([digest(np.asarray(value).tobytes()) if is_array else describe(value)]))


def _methods_digest(methods: Sequence[Method], version: int) -> str:
    def rest(m: Method) -> Any:
        if version == 1:
            return _format_1_digest([m.weights, m.function])
        named = m.weights is None or isinstance(m.weights, str)
        return [m.weights if named else np.asarray(m.weights), m.function is None]

    return digest(describe([[m.name, m.kind, m.formula, m.cov, rest(m)] for m in methods]))


def _why_outdated(saved: Saved, cohort: Cohort, member: int) -> str | None:
    """Say why the same call would no longer give a format 1 file's results; None if it would."""
    drawn, _, y = identity.probe_draws(cohort.scenarios[member], cohort.reps)
    for k, (method, model) in enumerate(zip(cohort.methods, cohort.models, strict=True)):
        truth, terms = saved.outcomes[k].tallies.truth, range(len(model.design.terms))
        if not np.allclose(truth, cohort.truths[k][member], 1e-9, 1e-12, equal_nan=True):
            return f"its method {method.name!r} was scored against other truths"
        if method.cov == "classical":
            continue
        has_later = len(terms) > 1 if method.kind == 1 else any(map(model.design.containing, terms))
        fit = model.fit(model.columns(drawn, y.shape[1]), y, method.cov, cohort.weights[k])
        if (has_later and method.kind != 3) or (
            fit.factorisation.lone.size and method.cov in ("HC0", "HC1")
        ):
            return f"its method {method.name!r} used robust tests that have since been corrected"
    return None


class Checkpoint:
    def __init__(
        self, folder: Any, root: bytes, reps: int, alpha: float, methods: Sequence[Method]
    ) -> None:
        storage.arrow(".parquet")  # fail on a missing library before the work, not after it
        self.folder, self._methods, self._reps = Path(folder), methods, reps
        self._study = {"seed": digest(root), "reps": reps, "alpha": alpha}
        self.folder.mkdir(parents=True, exist_ok=True)
        self._saved = {x.header["point"]: x for x in storage.read_folder(self.folder)}
        self._repeatable: bool | None = None
        self._identities: dict[str, identity.Identity] = {}
        for saved in self._saved.values():
            self._require_same_study(saved.header)

    def _refusal(self, why: str) -> ValueError:
        return ValueError(
            f"the checkpoint in {str(self.folder)!r} {why}. fastanova.read_study opens it as it "
            "is; to run this study, use another folder."
        )

    def _require_same_study(self, header: dict[str, Any]) -> None:
        for name, value in self._study.items():
            if header[name] != value:
                shown = "rng" if name == "seed" else name
                raise self._refusal(f"is of a study with different {shown}")
        version = header["format_version"]
        if header["methods"] == _methods_digest(self._methods, version):
            return
        if version > 1:
            raise self._refusal("is of a study with different methods or type")
        if any(method.function for method in self._methods):
            raise self._refusal("has format 1, which cannot confirm that a function is the same")
        raise self._refusal(
            "is of a study with different methods or type (if it was run with the default type "
            "of its version, pass type=1)"
        )

    def _functions(self, cohort: Cohort, member: int) -> list[identity.Identity]:
        scenario = cohort.scenarios[member]
        return [identity.of_function(m, scenario, self._reps) for m in self._methods if m.function]

    def load(self, point: str, cohort: Cohort, member: int) -> list[Tallies] | None:
        """Return each method's saved tallies, or None if the scenario is not finished."""
        if OPAQUE in point and any(x.header["format_version"] == 1 for x in self._saved.values()):
            raise self._refusal(
                "has format 1, which cannot confirm a grid value such as a function"
            )
        saved, own = self._saved.get(point), identity.of_scenario(cohort.scenarios[member])
        known = self._identities.setdefault(point, saved.header["scenario"] if saved else own)
        old = saved is not None and saved.header["format_version"] == 1
        if not agree(known, own):
            doubt = ", or one that its format 1 cannot confirm" * old
            raise self._refusal(f"has a different scenario for the grid values {point}{doubt}")
        if saved is None:
            return None
        if old and (why := _why_outdated(saved, cohort, member)):
            raise self._refusal(f"has format 1, and {why}")
        if not all(
            map(
                agree,
                saved.header.get("functions", ()),
                self._functions(cohort, member),
                strict=False,
            )
        ):
            raise self._refusal(
                "is of a study with different methods: a function returns other results for the "
                "same draws, so it has changed, or it is random and has no seed"
            )
        return [outcome.tallies for outcome in saved.outcomes]

    def save(
        self,
        point: str,
        shown: dict[str, Any],
        position: int,
        cohort: Cohort,
        member: int,
        outcomes: Sequence[Outcome],
    ) -> None:
        """Write one scenario's file. ``shown`` is its row of the grid, at ``position``."""
        functions = self._functions(cohort, member)
        if self._repeatable is None:
            self._repeatable = all(
                map(agree, functions, self._functions(cohort, member), strict=False)
            )
            if not self._repeatable:
                warn(
                    "a method returns other results each time for the same draws, so this "
                    "checkpoint can be read but not resumed. Give the method a fixed seed."
                )
        header = self._study | {
            "point": point,
            "grid": shown,
            "position": position,
            "names": [method.name for method in self._methods],
            "types": [method.kind for method in self._methods],
            "methods": _methods_digest(self._methods, storage.FORMAT_VERSION),
            "scenario": self._identities[point],
            "functions": functions,
        }
        storage.write(self.folder, header, self._methods, outcomes)
