"""What each command does, given its parsed arguments."""

from argparse import Namespace
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import fastanova as fa
from fastanova.cli import matching
from fastanova.cli.matrices import NO_IDS, Matrix, read_matrix
from fastanova.cli.reading import InputError, Reading, arrow
from fastanova.cli.sheets import read_sheet
from fastanova.cli.variables import Uses, as_table
from fastanova.cli.writing import require_writable, write_frame
from fastanova.design.data.levels import composed
from fastanova.runtime.messages import Message
from fastanova.screening.sweep import PredictorError

if TYPE_CHECKING:
    import pandas as pd

Notify = Callable[[str], None]


def _for_file(path: Path, given: Iterable[str], paths: Sequence[Path]) -> list[tuple[bool, str]]:
    """Select the ``[FILE=]VALUE`` options for a file, as (names the file, value), named last."""
    found = []
    for text in given:
        name, _, value = text.partition("=")
        named = [x for x in paths if x == Path(name)] or [
            x for x in paths if x.name == Path(name).name
        ]
        if not (named and value):
            found.append((False, composed(text)))
        elif path in named:
            found.append((True, composed(value)))
    return sorted(found, key=lambda pair: pair[0])


def _readings(
    arguments: Namespace, notify: Notify, *matrices: Path, sheet: Path | None
) -> list[Reading]:
    """Return the reading options of each matrix, and then of the sheet."""
    paths = [*matrices, *filter(None, [sheet])]
    require_writable(arguments.output, paths)

    def count(path: Path, given: list[str]) -> int | None:
        numbers = [int(text) for _, text in _for_file(path, given, paths) if text.isdecimal()]
        return numbers[-1] if numbers else None

    def reading(place: int, path: Path) -> Reading:
        ids = _for_file(path, arguments.id, paths)
        if place == len(matrices):  # an --id that names no file applies only to the matrices
            ids = [*_for_file(path, arguments.sample_id, paths), *(x for x in ids if x[0])]
        return Reading(
            path,
            arguments.sep,
            arguments.decimal,
            count(path, arguments.skip),
            count(path, arguments.footer),
            not arguments.no_quotes,
            arguments.encoding,
            tuple(arguments.na),
            arguments.keep_na,
            arguments.sheet,
            ids[-1][1] if ids else None,
            tuple(name for _, name in _for_file(path, arguments.ignore, paths)),
            arguments.memory,
            notify,
        )

    return [reading(*pair) for pair in enumerate(paths)]


def _model_options(arguments: Namespace, data: Any) -> dict[str, Any]:
    reference = {}
    for given in arguments.reference:
        name, equals, level = (text.strip() for text in given.partition("="))
        if not equals:
            raise InputError(f"--reference takes FACTOR=LEVEL, not {given!r}")
        is_flag = name in data.column_names and data[name].type == arrow().bool_()
        reference[name] = level.upper() if is_flag else level
    given = {name: getattr(arguments, name) for name in ("weights", "cluster", "cov", "variances")}
    return {"reference": reference, **given}


def _is_repeated(arguments: Namespace) -> bool:
    if arguments.subject is None:
        if arguments.correction:
            raise InputError("--correction goes with --subject")
        return False
    others = (
        "by",
        "weights",
        "cluster",
        "cov",
        "reference",
        "moderate",
        "trend",
        "permutations",
        "kinship",
    )
    given = [name for name in others if getattr(arguments, name, None)]
    if given or arguments.variances != "own":
        raise InputError(f"--{given[0] if given else 'variances'} cannot go with --subject")
    return True


def _repeated(arguments: Namespace, data: Any, y: Any = None) -> fa.RepeatedTable:
    correction = None if arguments.correction == "none" else arguments.correction or "GG"
    kind = getattr(arguments, "type", None) or 3
    return fa.repeated(
        arguments.formula, data, subject=arguments.subject, y=y, type=kind, correction=correction
    )


def _uses(arguments: Namespace, keys: Sequence[str | None]) -> Uses:
    keys = [*keys, arguments.cluster, arguments.subject]
    keys, others = (list(filter(None, names)) for names in (keys, [arguments.weights]))
    return Uses(arguments.formula, arguments.factor, keys, others)


def _read_matrices(
    readings: Sequence[Reading], sheet_names: Sequence[str], samples: Sequence[str]
) -> list[Matrix]:
    """Read the matrices. ``samples`` are the sheet's row and column ids, to match against."""
    found = [read_matrix(reading) for reading in readings]
    present = {*sheet_names}.union(*(matrix.names for matrix in found))
    for name in {name for reading in readings for name in reading.ignored} - present:
        raise InputError(f"--ignore names {name!r}, which is no column")
    for k, reading in enumerate(readings):
        sides = [ids for x in found[:k] + found[k + 1 :] for ids in (x.row_ids, x.column_ids)]
        others = matching.folded(samples).union(*map(matching.folded, sides))
        found[k] = matrix = matching.by_known_names(found[k], others)
        is_a_sample = matching.folded([matrix.id_name]) & others and not reading.id_column
        if is_a_sample and matching.folded(matrix.column_ids) & others:
            reading.note(f"its first column is the sample {matrix.id_name!r}, so rows go by number")
            found[k] = matching.by_known_names(read_matrix(reading, NO_IDS), others)
    return found


def _named(frame: "pd.DataFrame", column: str, names: list[str]) -> None:
    frame[column] = np.array(names, dtype=object)[frame[column].to_numpy()]


def _tell(reading: Reading, notes: list[str]) -> None:
    for note in notes:
        reading.note(note)


def table(arguments: Namespace, notify: Notify) -> None:
    [reading], uses = (
        _readings(arguments, notify, sheet=arguments.data),
        _uses(arguments, arguments.by),
    )
    data, notes = as_table(read_sheet(reading, uses.named), uses)
    if data is None:
        raise reading.refusal("it has no named column")
    tables: Iterable[fa.AnovaTable]
    if _is_repeated(arguments):
        tables = [whole := _repeated(arguments, data)]
        frame = whole.to_frame()
        notes += whole.notes * (arguments.output is not None)
    else:
        fit = fa.lm(
            arguments.formula, data, by=arguments.by or None, **_model_options(arguments, data)
        )
        tables = (one.anova(arguments.type or 1) for one in fit)
        # Any error is raised before anything is printed.
        frame = fit.anova(arguments.type or 1).to_frame(residuals=fit.state.stats.mixed is None)
    if arguments.output is not None:
        frame["response"] = [
            ", ".join(map(str, x)) if isinstance(x, tuple) else x for x in frame.response
        ]
        write_frame(frame, arguments.output)
    else:
        for place, one in enumerate(tables):
            print("\n" * (place > 0) + one.format(arguments.layout, arguments.format))
    _tell(reading, notes)


def _read_kinship(reading: Reading) -> tuple[list[str], Any]:
    """Its samples, and the matrix with its columns in the order of its rows."""
    matrix = read_matrix(reading)
    if matching.folded(matrix.row_ids) != matching.folded(matrix.column_ids) or len(
        matrix.row_ids
    ) != len(matrix.column_ids):
        raise reading.refusal("a kinship needs the same sample ids on its rows and its columns")
    sides = [(reading.path, ids) for ids in (matrix.row_ids, matrix.column_ids)]
    rows, columns = matching.common_samples(sides, reading.note)
    return [matrix.row_ids[k] for k in rows], matrix.values[np.ix_(rows, columns)]


def screen(arguments: Namespace, notify: Notify) -> None:
    import pandas as pd

    paths = filter(None, [arguments.matrix, arguments.kinship])
    *readings, samples = _readings(arguments, notify, *paths, sheet=arguments.samples)
    uses = _uses(arguments, [arguments.blocks])
    sheet = read_sheet(samples, uses.named)
    [whole] = _read_matrices(readings[:1], sheet.names, [*sheet.row_ids, *sheet.column_ids])
    path, sides = matching.sides_of(whole, arguments.samples_in)
    sheet = matching.with_samples_in_rows(sheet, path, [x for ids in sides.values() for x in ids])
    side, _ = matching.choose_sides((path, sides), (samples.path, {"rows": sheet.row_ids}))
    remarks: list[str] = []
    matrix = matching.oriented(whole, side, remarks.append)
    files = [(path, matrix.samples), (samples.path, sheet.row_ids)]
    related = [_read_kinship(reading) for reading in readings[1:]]
    files += [(arguments.kinship, ids) for ids, _ in related]
    rows, places, *kin = matching.common_samples(files, notify)
    data, notes = as_table(sheet, uses, places)
    if data is None:
        data = arrow().table({"": places})
    y = matching.rows_of(matrix, rows)
    test_of: Callable[[str], fa.Test]
    if _is_repeated(arguments):
        strata = _repeated(arguments, data, y)
        test_of, every_term, remarks = strata.__getitem__, strata.terms, remarks + strata.notes
    else:
        kinship = related[0][1][np.ix_(*kin, *kin)] if related else None
        fit = fa.lm(
            arguments.formula, data, y=y, kinship=kinship, **_model_options(arguments, data)
        )
        tested = fa.moderate(fit, arguments.trend) if arguments.moderate or arguments.trend else fit
        test_of, every_term = tested.test, fit[:0].anova().terms
    terms, frames = arguments.term or sorted(every_term), []
    if not terms:
        raise InputError("the formula has no term to test")
    for term in terms:
        test = test_of(term)
        if test.contrast is not None:
            remarks.append(f"{test.term}: estimates are of {test.contrast}; see --reference")
        frame = test.to_frame(adjust="bh")
        _named(frame, "response", matrix.features)
        if len(terms) > 1:
            frame.insert(1, "term", term)
        if arguments.permutations:
            blocks = arguments.blocks and data[arguments.blocks]
            found = fa.permutation_test(fit, term, arguments.permutations, blocks, arguments.seed)
            frame["p_permutation"], frame["p_fwer"] = found.p, found.p_fwer
        frames.append(frame)
    _tell(samples, notes)
    for remark in remarks:
        notify(remark)
    frame = pd.concat(frames, ignore_index=True)
    write_frame(frame[sorted(frame, key="contrast".__eq__)], arguments.output)


def scan(arguments: Namespace, notify: Notify) -> None:
    paths = arguments.predictors, arguments.responses
    readings = _readings(arguments, notify, *paths, sheet=arguments.covariates)
    sheet = read_sheet(readings[2]) if arguments.covariates else None
    known = (sheet.names, [*sheet.row_ids, *sheet.column_ids]) if sheet else ((), ())
    wholes = _read_matrices(readings[:2], *known)
    sides = matching.choose_sides(*(matching.sides_of(x, arguments.samples_in) for x in wholes))
    x, y = (matching.oriented(*pair, notify) for pair in zip(wholes, sides, strict=True))
    files, covariates = [(x.path, x.samples), (y.path, y.samples)], None
    if sheet:
        sheet = matching.with_samples_in_rows(sheet, x.path, x.samples)
        files.append((sheet.reading.path, sheet.row_ids))
    rows = matching.common_samples(files, notify)
    if sheet:
        covariates, notes = as_table(sheet, Uses("~ .", arguments.factor), rows[2])
        _tell(sheet.reading, notes)
    given = matching.rows_of(x, rows[0]), matching.rows_of(y, rows[1]), covariates
    options = {"factor": arguments.classes, "interaction": arguments.interaction}
    try:
        found = fa.scan(
            *given, arguments.p_threshold, arguments.top, None, arguments.missing, **options
        )
    except ValueError as error:
        if not isinstance(error.__cause__, PredictorError):
            raise
        position, problem = error.__cause__.args
        raise InputError(Message(f"{x.path}: {x.features[position]!r} ", problem)) from error
    frame = found.to_frame()
    _named(frame, "predictor", x.features)
    _named(frame, "response", y.features)
    write_frame(frame, arguments.output)
    notify(
        f"kept {len(found):,} of {found.n_tests:,} pairs; {found.left_out.size:,} predictors add "
        "nothing to the covariates"
    )
