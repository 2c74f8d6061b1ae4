"""What each command does, given its parsed arguments."""

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import fastanova as fa

from . import matching
from .layout import InputError, Reading
from .reading import Matrix, read_matrix, read_sheet
from .writing import require_writable, write_frame

if TYPE_CHECKING:
    import pandas as pd

_MOST_CODES = 12


def _model_options(arguments: Namespace) -> dict[str, Any]:
    reference = {}
    for given in arguments.reference:
        name, equals, level = given.partition("=")
        if not equals:
            raise InputError(f"--reference takes FACTOR=LEVEL, not {given!r}")
        reference[name.strip()] = level.strip()
    return {"reference": reference, "weights": arguments.weights, "cov": arguments.cov}


def _matrices(paths: list[Path], arguments: Namespace, reading: Reading) -> list[Matrix]:
    found = [
        read_matrix(x, reading, arguments.id, arguments.ignore, arguments.memory) for x in paths
    ]
    for name in set(arguments.ignore).difference(*(matrix.ignored for matrix in found)):
        raise InputError(f"--ignore names {name!r}, which is no column of a matrix")
    return found


def _named(frame: "pd.DataFrame", column: str, names: list[str]) -> None:
    frame[column] = np.array(names, dtype=object)[frame[column].to_numpy()]


def table(arguments: Namespace, reading: Reading) -> None:
    require_writable(arguments.output, [arguments.data])
    named = [arguments.formula, arguments.weights, *arguments.factor, *(arguments.by or ())]
    sheet = matching.respelled(read_sheet(arguments.data, reading), named)
    data = matching.as_table(sheet, reading, arguments.factor, None, arguments.by or ())
    fit = fa.lm(arguments.formula, data, by=arguments.by or None, **_model_options(arguments))
    if arguments.output is not None:
        frame = fit.anova(arguments.type).to_frame(residuals=True)
        frame["response"] = [
            ", ".join(map(str, x)) if isinstance(x, tuple) else x for x in frame.response
        ]
        write_frame(frame, arguments.output)
        return
    fit.anova(arguments.type)  # what is refused is refused before anything is printed
    for place, one in enumerate(fit):
        print(
            "\n" * (place > 0)
            + one.anova(arguments.type).format(arguments.layout, arguments.format)
        )


def screen(arguments: Namespace, reading: Reading) -> None:
    import pandas as pd

    require_writable(arguments.output, [arguments.matrix, arguments.samples])
    sheet = read_sheet(arguments.samples, reading, arguments.sample_id)
    named = [arguments.formula, arguments.weights, arguments.blocks, *arguments.factor]
    data = matching.as_table(matching.respelled(sheet, named), reading, arguments.factor, sheet.ids)
    if arguments.blocks not in (None, *data.column_names):
        raise InputError(f"--blocks names {arguments.blocks!r}, which {sheet.path} has not")
    ids, whole = (
        matching.sheet_sides(sheet)[1]["rows"],
        _matrices([arguments.matrix], arguments, reading)[0],
    )
    side, _ = matching.choose_sides(
        matching.sides_of(whole, arguments.samples_in), (sheet.path, {"rows": ids})
    )
    matrix = matching.oriented(whole, side, reading.notify)
    rows, places = matching.common_samples(
        [(matrix.path, matrix.samples), (sheet.path, ids)], reading.notify
    )
    y = matching.rows_of(matrix, rows)
    fit = fa.lm(arguments.formula, data.take(places), y=y, **_model_options(arguments))
    tested = fa.moderate(fit, arguments.trend) if arguments.moderate or arguments.trend else fit
    outline = fit[:0].anova()
    terms, frames = arguments.term or sorted(outline.terms), []
    for term, kind in zip(outline.terms, outline.kinds, strict=True):
        if kind == "numeric" and term in data.column_names:
            values = data[term].drop_null().unique().to_numpy()
            if 2 < values.size <= _MOST_CODES and not (values % 1).any():
                reading.notify(f"{term} is taken as a number; if it codes classes, pass --factor")
    if not terms:
        raise InputError("the formula has no term to test")
    for term in terms:
        test = tested.test(term)
        if test.contrast is not None:
            reading.notify(f"{test.term}: estimates are of {test.contrast}; see --reference")
        frame = test.to_frame(adjust="bh")
        _named(frame, "response", matrix.features)
        if len(terms) > 1:
            frame.insert(1, "term", term)
        if arguments.permutations:
            found = fa.permutation_test(
                fit,
                term,
                arguments.permutations,
                arguments.blocks and data.take(places)[arguments.blocks],
                arguments.seed,
            )
            frame["p_permutation"], frame["p_fwer"] = found.p, found.p_fwer
        frames.append(frame)
    write_frame(pd.concat(frames, ignore_index=True), arguments.output)


def scan(arguments: Namespace, reading: Reading) -> None:
    paths = [arguments.predictors, arguments.responses]
    require_writable(arguments.output, [*paths, *filter(None, [arguments.covariates])])
    sheet = arguments.covariates and read_sheet(arguments.covariates, reading, arguments.sample_id)
    wholes = _matrices(paths, arguments, reading)
    sides = matching.choose_sides(
        *(matching.sides_of(whole, arguments.samples_in) for whole in wholes)
    )
    x, y = (matching.oriented(*pair, reading.notify) for pair in zip(wholes, sides, strict=True))
    files, covariates = [(x.path, x.samples), (y.path, y.samples)], None
    if sheet:
        if not matching.folded(matching.sheet_sides(sheet)[1]["rows"]) & matching.folded(x.samples):
            matching.choose_sides(matching.sheet_sides(sheet), (x.path, {"rows": x.samples}))
            sheet = matching.transposed(sheet)
        files.append((sheet.path, matching.sheet_sides(sheet)[1]["rows"]))
        covariates = matching.as_table(sheet, reading, arguments.factor, sheet.ids)
    rows = matching.common_samples(files, reading.notify)
    found = fa.scan(
        matching.rows_of(x, rows[0]),
        matching.rows_of(y, rows[1]),
        None if covariates is None or not covariates.num_columns else covariates.take(rows[2]),
        arguments.p_threshold,
        arguments.top,
        missing=arguments.missing,
        factor=arguments.classes,
        interaction=arguments.interaction,
    )
    frame = found.to_frame()
    _named(frame, "predictor", x.features)
    _named(frame, "response", y.features)
    write_frame(frame, arguments.output)
    reading.notify(
        f"kept {len(found):,} of {found.n_tests:,} pairs; {found.left_out.size:,} predictors add "
        "nothing to the covariates"
    )
