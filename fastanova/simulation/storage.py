"""The files of a checkpoint: one Parquet file of tallies for each finished scenario.

The format is described in docs/scale.md. Format 1 has no checksum, no ``expected`` column, and
its grid values only as text.
"""

import ast
import contextlib
import hashlib
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastanova.kernels.simulation.tally import COVERED, MEAN_SQUARE, REJECTED
from fastanova.runtime.extras import optional
from fastanova.runtime.files import replacing
from fastanova.simulation.identity import digest
from fastanova.simulation.measures import Outcome
from fastanova.simulation.methods import SIGMA2, Method, Tallies
from fastanova.simulation.study import Study

FORMAT_VERSION = 2
STUDY_KEYS = ("seed", "reps", "alpha")
_KEY = b"fastanova"
_MOMENTS = ("count", "mean", "sum_of_squares")
_BLANK_CHECKSUM = "sha256:" + "0" * 64
_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|.""", re.DOTALL)


class Saved(NamedTuple):
    """One scenario's file: its header, and each method's name and outcome."""

    path: Path
    header: dict[str, Any]
    methods: list[str]
    outcomes: list[Outcome]


def arrow(module: str = "") -> Any:
    return optional("pyarrow" + module, "a checkpoint", "files")


def _checksum(content: bytes) -> str:
    return "sha256:" + hashlib.sha256(content).hexdigest()


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.number | np.bool_) else str(value)


def write(
    folder: Path, header: dict[str, Any], methods: Sequence[Method], outcomes: Sequence[Outcome]
) -> None:
    rows = []
    for position, (method, outcome) in enumerate(zip(methods, outcomes, strict=True)):
        found = outcome.tallies
        expected = {("estimate", SIGMA2, 0): outcome.expected_mse}
        for term, power, square in zip(
            found.terms, outcome.power, outcome.mean_square, strict=True
        ):
            expected |= {("test", term, REJECTED): power, ("test", term, MEAN_SQUARE): square}
        rows += [
            {"method": str(method.name), "method_position": position, "kind": kind}
            | {"name": str(name), "measure": measure}
            | dict(zip(_MOMENTS, moments.tolist(), strict=True))
            | {"truth": float(found.truth[k]) if kind == "estimate" else np.nan}
            | {"expected": float(expected.get((kind, name, measure), np.nan))}
            for kind, names, values in (
                ("test", found.terms, found.tests),
                ("estimate", found.parameters, found.estimates),
            )
            for k, name in enumerate(names)
            for measure, moments in enumerate(values[k])
        ]
    header = {"format_version": FORMAT_VERSION, "checksum": _BLANK_CHECKSUM, **header}
    table, sink = arrow().Table.from_pylist(rows), arrow().BufferOutputStream()
    with arrow(".parquet").ParquetWriter(sink, table.schema, store_schema=False) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({_KEY: json.dumps(header, default=_plain)})
    content = sink.getvalue().to_pybytes()
    with replacing(folder / f"scenario-{digest(header['point'])}.parquet") as draft:
        draft.write_bytes(content.replace(_BLANK_CHECKSUM.encode(), _checksum(content).encode()))


def _outcome(columns: dict[str, Any], own: Any) -> Outcome:
    parts: list[Any] = []
    for kind, measures in (("test", MEAN_SQUARE + 1), ("estimate", COVERED + 1)):
        rows = own & (columns["kind"] == kind)
        names = tuple(columns["name"][rows][::measures])
        moments = np.column_stack([columns[name][rows] for name in _MOMENTS])
        expected = columns["expected"][rows].reshape(len(names), measures)
        parts.append((names, moments.reshape(len(names), measures, 3), expected))
    (terms, tests, theory), (parameters, estimates, expected) = parts
    tallies = Tallies(terms, tests, parameters, estimates, columns["truth"][rows][::measures])
    mse = expected[parameters.index(SIGMA2), 0] if SIGMA2 in parameters else np.nan
    return Outcome(tallies, theory[:, REJECTED], theory[:, MEAN_SQUARE], mse, None)


def _parse(path: Path, content: bytes) -> Saved | int:
    """The file's contents, or the version of a format that is too new."""
    file = arrow(".parquet").ParquetFile(arrow().BufferReader(content))
    header = json.loads(file.metadata.metadata[_KEY])
    if header["format_version"] > FORMAT_VERSION:
        return int(header["format_version"])
    if header["format_version"] != 1:
        blanked = content.replace(header["checksum"].encode(), _BLANK_CHECKSUM.encode())
        if _checksum(blanked) != header["checksum"]:
            raise ValueError("its checksum is wrong")
    if not header.keys() >= {"point", "methods", "scenario", *STUDY_KEYS}:
        raise ValueError("its header is incomplete")
    table = file.read()
    columns = {"expected": np.full(len(table), np.nan)}
    columns |= {name: table[name].to_numpy() for name in table.column_names}
    owners = [columns["method_position"] == k for k in np.unique(columns["method_position"])]
    methods = [columns["method"][own][0] for own in owners]
    return Saved(path, header, methods, [_outcome(columns, own) for own in owners])


def _read(path: Path) -> Saved:
    content, errors = (
        path.read_bytes(),
        (ValueError, LookupError, TypeError, AttributeError, OSError),
    )
    try:
        saved = _parse(path, content)
    except (*errors, arrow().ArrowException) as error:
        raise ValueError(
            f"the checkpoint file {str(path)!r} is damaged, or is not fastanova's. Remove it: the "
            "other files can then be read, and simulate runs its scenario again."
        ) from error
    if isinstance(saved, int):
        raise ValueError(f"{str(path)!r} has format version {saved}, from a newer fastanova")
    return saved


def read_folder(folder: Path) -> list[Saved]:
    return [_read(path) for path in sorted(folder.glob("scenario-*.parquet"))]


def _value_of(text: str) -> Any:
    with contextlib.suppress(ValueError, SyntaxError):
        return ast.literal_eval(text)
    return float(text) if text in ("nan", "inf", "-inf") else text


def _values_in(point: str) -> dict[str, Any]:
    """Read format 1's ``{'name':value,...}``. A value that is no literal stays text."""
    items, depth = [[""]], 0
    for token in _TOKEN.findall(point[1:-1]):
        depth += (token in "([{") - (token in ")]}")
        if token == "," and not depth:
            items.append([""])
        elif token == ":" and len(items[-1]) == 1:
            items[-1].append("")
        else:
            items[-1][-1] += token
    return {_value_of(item[0]): _value_of(item[-1]) for item in items if len(item) == 2}


def _grid(files: list[Saved]) -> list[dict[str, Any]]:
    points = [
        x.header["grid"] if "grid" in x.header else _values_in(x.header["point"]) for x in files
    ]
    names = list(dict.fromkeys(name for point in points for name in point))
    points = [{name: point.get(name) for name in names} for point in points]
    old = [point for point, x in zip(points, files, strict=True) if "grid" not in x.header]
    for name in names:  # format 1 wrote whole numbers as floats
        if all(isinstance(point[name], float) and point[name].is_integer() for point in old):
            for point in old:
                point[name] = int(point[name])
    return points


def read_study(folder: str | os.PathLike[str]) -> Study:
    """Return a `Study` of the finished scenarios in a checkpoint, without running anything.

    The checkpoint may be from this or any earlier version. The study has its ``grid``, ``tests``,
    ``estimates`` and plots, but no ``scenarios``.

    Parameters
    ----------
    folder
        What `simulate` was given as ``checkpoint``.

    Examples
    --------
    >>> import tempfile
    >>> scenario = fa.Scenario("~ x", {"x": np.arange(10)}, beta=[0, 0.2])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     study = fa.simulate(scenario, reps=1000, rng=1, checkpoint=folder)
    ...     fa.read_study(folder).tests.equals(study.tests)
    True
    """
    if not (files := read_folder(Path(folder))):
        raise FileNotFoundError(f"{str(folder)!r} is no folder with a checkpoint's files")
    first = files[0]
    for other in files:
        if other.methods != first.methods or any(
            other.header[key] != first.header[key] for key in STUDY_KEYS
        ):
            raise ValueError(
                f"{first.path.name} and {other.path.name} in {str(folder)!r} are of different "
                "studies; give each study a folder of its own"
            )
    points, positions = _grid(files), [x.header.get("position", 0) for x in files]

    def place(k: int) -> tuple[Any, ...]:
        """The grid's order, or if the files are from several grids, that of their values."""
        values = ((0, x) if isinstance(x, int | float) else (1, str(x)) for x in points[k].values())
        return positions[k] if len(set(positions)) == len(files) else 0, *values

    order = sorted(range(len(files)), key=place)
    kinds = first.header.get("types", [0] * len(first.methods))
    methods = [
        Method(name, kind)
        for name, kind in zip(first.header.get("names", first.methods), kinds, strict=True)
    ]
    outcomes, header = [files[k].outcomes for k in order], first.header
    return Study([points[k] for k in order], [], methods, outcomes, header["reps"], header["alpha"])
