"""Keep each finished scenario of a study as a Parquet file, and take it up again."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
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
_PROBE_CELLS, _DEEPEST = 20_000, 12
_LIBRARIES = ("numpy", "scipy", "fastanova", "logging", "tqdm")
_PURPOSE = "a checkpoint", "files"


def _digest(text: str | bytes) -> str:
    return hashlib.sha256(text.encode() if isinstance(text, str) else text).hexdigest()[:32]


def _names(code: Any) -> list[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*code.co_names, *(name for one in inner for name in _names(one))]


def _fingerprint(value: Any, home: str | None = None, depth: int = 0) -> str:
    """What a function does: its bytecode, and every value that it is closed over or names.

    Functions from other modules than the first's, and modules themselves, go by their names.
    """

    def each(values: Iterable[Any]) -> list[str]:
        return [_fingerprint(one, home, depth + 1) for one in values]

    if isinstance(value, FunctionType):
        home = home or value.__module__
    if depth > _DEEPEST or isinstance(value, ModuleType):
        return getattr(value, "__name__", type(value).__name__)
    if isinstance(value, FunctionType) and value.__module__ == home:
        named = [value.__globals__.get(name) for name in _names(value.__code__)]
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        parts = each([value.__code__, value.__defaults__, value.__kwdefaults__, *cells, *named])
    elif isinstance(value, FunctionType | type):
        parts = [value.__module__, value.__qualname__]
    elif isinstance(value, CodeType):
        parts = [value.co_code.hex(), *value.co_names, *each(value.co_consts)]
    elif isinstance(value, partial):
        parts = each([value.func, value.args, value.keywords])
    elif isinstance(value, MethodType):
        parts = each([value.__func__, value.__self__])
    elif isinstance(value, Mapping | set | frozenset):
        parts = sorted(each(value.items() if isinstance(value, Mapping) else value))
    elif isinstance(value, list | tuple):
        parts = each(value)
    elif hasattr(value, "__array__") and np.ndim(value):
        array = np.asarray(value)
        parts = [describe(array) if array.dtype == object else _digest(array.tobytes())]
    elif hasattr(value, "__dict__") and not type(value).__module__.startswith(_LIBRARIES):
        parts = each([vars(value), getattr(type(value), "__call__", None)])  # noqa: B004
    else:
        parts = [describe(value)]
    return _digest(repr(parts))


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
    data, y = scenario.draw(max(2, _PROBE_CELLS // scenario.n), rng=0)
    texts, numbers = (
        [scenario.formula, *scenario.coef_names],
        _sketch(y) + _sketch(y[:, 0] - y[:, 1]),
    )
    functions = scenario._function, scenario._mean, scenario._sigma2
    texts += [_fingerprint(function) for function in functions if callable(function)]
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
                _fingerprint([m.weights, m.function]),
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
