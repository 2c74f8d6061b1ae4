"""Keep each finished scenario of a study as a Parquet file, and take it up again."""

import hashlib
import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..design.inputs import Categories, Unusable, as_column, numbers_of
from ..kernels.tally import COVERED, MEAN_SQUARE
from ..runtime.extras import optional
from ..runtime.files import replacing
from ..runtime.seeds import describe
from .methods import Method, Tallies
from .scenario import Scenario

FORMAT_VERSION = 1
_KEY = b"fastanova"
_MOMENTS = ("count", "mean", "sum_of_squares")
_SAME_DRAWS_WITHIN = 1e-9
_PURPOSE = "a checkpoint", "files"


def _digest(text: str | bytes) -> str:
    return hashlib.sha256(text.encode() if isinstance(text, str) else text).hexdigest()[:32]


def _code(code: Any) -> list[Any]:
    inner = [_code(constant) for constant in code.co_consts if hasattr(constant, "co_code")]
    return [code.co_code.hex(), describe(list(code.co_names)), inner]


def _function(function: Any, depth: int = 0) -> str:
    """Its code, and the numbers, text and functions that it is closed over or names."""
    if isinstance(function, partial):
        return _function(function.func, depth) + describe(function)
    if not hasattr(function, "__code__"):
        return describe(function)
    named = [function.__globals__.get(name) for name in function.__code__.co_names]
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    values = [
        *(function.__defaults__ or ()),
        *(function.__kwdefaults__ or {}).values(),
        *cells,
        *named,
    ]
    plain = [x for x in values if isinstance(x, str | int | float | tuple | np.number | np.ndarray)]
    helpers = [x for x in values if hasattr(x, "__code__") and x.__module__ == function.__module__]
    deeper = [_function(helper, depth + 1) for helper in helpers if depth < 3]
    return describe([function, _code(function.__code__), plain, deeper])


def _sketch(values: Any) -> list[float]:
    """Two sums that nearly any change would move, and another machine's rounding would not."""
    flat = np.nan_to_num(np.ravel(values).astype(np.float64))
    centred = flat - flat[0]
    return [
        float(flat[0]),
        float(np.abs(centred) @ np.cos(np.arange(flat.size)) ** 2),
        float(centred @ np.sqrt(np.arange(flat.size))),
    ]


def _identity(scenario: Scenario) -> dict[str, Any]:
    """A scenario is known by its formula and by what it draws from a fixed seed."""
    data, y = scenario.draw(2, rng=0)
    texts, numbers = (
        [scenario.formula, *scenario.coef_names],
        _sketch(y) + _sketch(y[:, 0] - y[:, 1]),
    )
    for name, values in sorted(data.items()):
        column = values if np.ndim(values) == 2 else as_column(values, name)
        if isinstance(column, Categories | Unusable):
            texts.append(describe([name, list(map(str, values))]))
        else:
            texts.append(name)
            numbers += _sketch(numbers_of(column, name))
    beta = [] if scenario.beta is None else scenario.beta.tolist()
    return {"text": _digest(describe(texts)), "numbers": numbers + beta}


class Checkpoint:
    def __init__(
        self, folder: Any, root: bytes, reps: int, alpha: float, methods: Sequence[Method]
    ) -> None:
        self._arrow, self._parquet = (
            optional("pyarrow", *_PURPOSE),
            optional("pyarrow.parquet", *_PURPOSE),
        )
        self.folder, self._methods = Path(folder), methods
        described = [
            [
                m.name,
                m.kind,
                m.formula,
                m.cov,
                describe(np.asarray(m.weights)),
                _function(m.function),
            ]
            for m in methods
        ]
        self._study = {
            "seed": _digest(root),
            "reps": reps,
            "alpha": alpha,
            "methods": _digest(describe(described)),
        }
        self.folder.mkdir(parents=True, exist_ok=True)
        self._saved = {
            path: self._read_header(path) for path in self.folder.glob("scenario-*.parquet")
        }
        self._identities: dict[Path, dict[str, Any]] = {}

    def _refusal(self, why: str) -> ValueError:
        return ValueError(
            f"the checkpoint in {str(self.folder)!r} {why}. Use another folder, or empty it."
        )

    def _read_header(self, path: Path) -> dict[str, Any]:
        try:
            header: dict[str, Any] = json.loads(self._parquet.read_schema(path).metadata[_KEY])
        except (ValueError, KeyError, TypeError) as error:
            raise self._refusal(
                f"has a file that is damaged or not its own, {path.name}"
            ) from error
        if header["format_version"] != FORMAT_VERSION:
            raise self._refusal(
                f"has format version {header['format_version']}, from a newer fastanova"
            )
        for name, value in self._study.items():
            if header[name] != value:
                raise self._refusal(
                    f"is of a study with different {'rng' if name == 'seed' else name}"
                )
        return header

    def _path(self, point: dict[str, Any]) -> Path:
        return self.folder / f"scenario-{_digest(describe(point))}.parquet"

    def load(self, point: dict[str, Any], scenario: Scenario) -> list[Tallies] | None:
        """Each method's tallies, if the scenario has been finished."""
        path, identity = self._path(point), _identity(scenario)
        saved = self._identities.setdefault(
            path, self._saved.get(path, {}).get("scenario", identity)
        )
        if not (
            saved["text"] == identity["text"]
            and len(saved["numbers"]) == len(identity["numbers"])
            and np.allclose(saved["numbers"], identity["numbers"], _SAME_DRAWS_WITHIN, 0)
        ):
            raise self._refusal(f"has a different scenario for {point or 'this study'}")
        if path not in self._saved:
            return None
        table = self._parquet.ParquetFile(path).read()
        columns = {name: table[name].to_numpy() for name in table.column_names}
        found = []
        for position in range(len(self._methods)):
            parts: list[Any] = []
            for kind, measures in (("test", MEAN_SQUARE + 1), ("estimate", COVERED + 1)):
                rows = (columns["method_position"] == position) & (columns["kind"] == kind)
                firsts = rows & (columns["measure"] == 0)
                moments = np.column_stack([columns[name][rows] for name in _MOMENTS])
                parts += [tuple(columns["name"][firsts]), moments.reshape(-1, measures, 3)]
            found.append(Tallies(parts[0], parts[1], parts[2], parts[3], columns["truth"][firsts]))
        return found

    def save(self, point: dict[str, Any], found: Sequence[Tallies]) -> None:
        rows = [
            {
                "method": str(method.name),
                "method_position": position,
                "kind": kind,
                "name": name,
                "measure": measure,
            }
            | dict(zip(_MOMENTS, moments.tolist(), strict=True))
            | {"truth": float(tallies.truth[k]) if kind == "estimate" else np.nan}
            for position, (method, tallies) in enumerate(zip(self._methods, found, strict=True))
            for kind, names, values in (
                ("test", tallies.terms, tallies.tests),
                ("estimate", tallies.parameters, tallies.estimates),
            )
            for k, name in enumerate(names)
            for measure, moments in enumerate(values[k])
        ]
        path = self._path(point)
        header = {"format_version": FORMAT_VERSION, "point": describe(point), **self._study}
        metadata = {_KEY: json.dumps(header | {"scenario": self._identities[path]})}
        with replacing(path) as draft:
            self._parquet.write_table(self._arrow.Table.from_pylist(rows, metadata=metadata), draft)
