"""The command line, and how whatever goes wrong becomes one line."""

import argparse
import codecs
import os
import re
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import fastanova as fa

from . import commands, demo
from .layout import InputError, Reading

_EXAMPLES = {
    "table": [
        'fastanova table trial.csv "yield ~ dose + variety"',
        'fastanova table trial.xlsx "yield ~ dose * variety" --type 2 --by site -o tables.csv',
    ],
    "screen": [
        'fastanova screen genes.tsv.gz --samples samples.csv "~ age + group" --term group \\\n'
        "      --reference group=control --moderate -o results.tsv",
    ],
    "scan": [
        "fastanova scan snps.tsv genes.tsv --covariates samples.csv --p-threshold 1e-5 -o hits.csv"
    ],
    "demo": ["fastanova demo"],
}
# The API's remedies, as they are given here.
_REMEDIES: dict[str, Any] = {
    r"\b(p_threshold|top|reference|interaction|missing|type)=": lambda m: (
        f"--{m[1].replace('_', '-')} "
    ),
    r"make the column categorical": "name it with --factor",
    r"(has no column '.*There are: .*)": r"\1 If those are not its names, see --skip and --sep.",
    r"give the response once.*": "table takes a formula with a response, and screen one without",
    r"Convert them": "See --decimal",
    r"set it to missing": "pass it with --na",
    r"factor=True": "--classes",
    r";? see \.status": "",
    r" ([,.])(?= |$)|  +": lambda m: m[1] or " ",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"fastanova: error: {message}; see {self.prog} --help\n")


def _notify(message: object) -> None:
    text = str(message)
    for pattern, replacement in _REMEDIES.items():
        text = re.sub(pattern, replacement, text)
    plain = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    print(f"fastanova: {plain}", file=sys.stderr)


def _separator(text: str) -> str:
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if len(separator) != 1 or not separator.isascii():
        raise argparse.ArgumentTypeError("it must be one character, 'tab' or 'space'")
    return separator


def _encoding(text: str) -> str:
    try:
        return codecs.lookup(text).name
    except LookupError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def _count(text: str) -> int:
    if not text.isdigit():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def _skip(text: str) -> tuple[str, int]:
    name, _, lines = text.rpartition("=")
    return Path(name).name, _count(lines)


def _add_files(parser: argparse.ArgumentParser, matrices: bool) -> None:
    many: dict[str, Any] = {"action": "append", "default": []}
    parser.add_argument(
        "-o", "--output", type=Path, metavar="OUT", help="a .csv, .tsv (or .gz) or .parquet file"
    )
    add = parser.add_argument_group(
        "reading files (CSV, TSV, either gzipped, Parquet or xlsx)"
    ).add_argument
    add("--factor", metavar="COLUMN", help="a column that is a factor, whatever it holds", **many)
    add("--na", metavar="TEXT", help="another spelling of a missing value", **many)
    add("--sep", type=_separator, help="the separator, if not a tab, semicolon, comma or space")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, . or ,")
    add("--skip", type=_skip, metavar="[FILE=]N", help="the lines above the header", **many)
    add("--no-quotes", action="store_true", help="quotation marks are only text")
    add("--encoding", type=_encoding, default="utf-8", help="of text files (default: utf-8)")
    add("--sheet", help="the sheet of a workbook (default: the first)")
    if matrices:
        add("--id", metavar="COLUMN", help="a matrix's column of ids (default: the first)")
        add("--sample-id", metavar="COLUMN", help="the same, for the table of samples")
        add("--ignore", metavar="COLUMN", help="a column of a matrix to leave out", **many)
        add("--samples-in", choices=["rows", "columns"], help="where the ids cannot tell")
    add = parser.add_argument_group("resources").add_argument
    add("--threads", type=_count, metavar="N", help="default: every core")
    add(
        "--memory",
        type=float,
        default=2**30,
        metavar="BYTES",
        help="past it, matrices go to a temporary file (default: 1e9)",
    )


def _add_model(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--reference", action="append", default=[], metavar="FACTOR=LEVEL", help="a first level")
    add("--weights", metavar="COLUMN", help="precision weights")
    add(
        "--cov",
        default="classical",
        choices=["classical", "HC0", "HC1", "HC2", "HC3"],
        help="the covariance",
    )


def _examples(names: Sequence[str]) -> dict[str, Any]:
    lines = "".join(f"\n  {line}" for name in names for line in _EXAMPLES[name])
    return {"epilog": f"examples:{lines}", "formatter_class": argparse.RawDescriptionHelpFormatter}


def _parser() -> argparse.ArgumentParser:
    top = _Parser(
        "fastanova", description=fa.__doc__.replace("``", ""), **_examples(list(_EXAMPLES))
    )
    top.add_argument("--version", action="version", version=fa.__version__)
    choices = top.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> Any:
        return choices.add_parser(name, help=summary, description=summary, **_examples([name]))

    table = command("table", "print a model's analysis of variance")
    table.add_argument("data", type=Path, help="a table with a row for each observation")
    table.add_argument("formula", help='in R\'s syntax, such as "y ~ x + g"')
    table.add_argument("--type", type=int, choices=[1, 2, 3], default=1, help="of sums of squares")
    table.add_argument("--layout", choices=["r", "textbook", "excel"], default="r")
    table.add_argument("--format", choices=["text", "markdown", "html", "latex"], default="text")
    table.add_argument("--by", action="append", metavar="KEY", help="fit each group of rows")
    _add_model(table)
    _add_files(table, matrices=False)

    screen = command("screen", "test a term in each feature of a matrix")
    screen.add_argument("matrix", type=Path, help="features by samples, or samples by features")
    screen.add_argument("formula", help='with no left side, such as "~ age + group"')
    screen.add_argument("--samples", type=Path, required=True, help="a table with a row a sample")
    screen.add_argument("--term", action="append", help="a term or hypothesis (default: each term)")
    screen.add_argument("--moderate", action="store_true", help="empirical-Bayes variances")
    screen.add_argument("--trend", action="store_true", help="the same, following the mean")
    screen.add_argument(
        "--permutations",
        type=_count,
        metavar="N",
        help="add p-values by permuting the unmoderated F",
    )
    screen.add_argument("--blocks", metavar="COLUMN", help="permute only within these")
    screen.add_argument("--seed", type=_count, default=0, help="of the permutations (default: 0)")
    _add_model(screen)
    _add_files(screen, matrices=True)

    scan = command("scan", "test each predictor against each response")
    scan.add_argument("predictors", type=Path, help="a matrix, either way round")
    scan.add_argument("responses", type=Path, help="likewise")
    scan.add_argument("--covariates", type=Path, metavar="FILE", help="a table, either way round")
    scan.add_argument("--p-threshold", type=float, metavar="P", help="keep p-values up to this")
    scan.add_argument("--top", type=_count, metavar="K", help="keep each response's best so many")
    scan.add_argument("--missing", type=float, metavar="CODE", help="a predictor's missing value")
    scan.add_argument("--classes", action="store_true", help="test predictors as factors")
    scan.add_argument("--interaction", metavar="COVARIATE", help="test the interaction with it")
    _add_files(scan, matrices=True)

    command("demo", "a table from real data, then a million fits")
    return top


def _run(arguments: argparse.Namespace) -> None:
    if arguments.command == "demo":
        demo.run()
        return
    given = arguments.sep, arguments.decimal, dict(arguments.skip), not arguments.no_quotes
    reading = Reading(*given, arguments.encoding, tuple(arguments.na), arguments.sheet, _notify)
    with fa.config(threads=arguments.threads, memory=arguments.memory):
        getattr(commands, arguments.command)(arguments, reading)


def main(words: Sequence[str] | None = None) -> int:
    arguments, warned = _parser().parse_args(words), set()

    def show(message: Any, *_: Any) -> None:
        if str(message) not in warned:
            warned.add(str(message))
            _notify(f"warning: {message}")

    try:
        with warnings.catch_warnings(action="always", category=fa.FitWarning):
            warnings.showwarning = show  # type: ignore[assignment]
            _run(arguments)
    except BrokenPipeError:  # the reader has seen enough, and Python must not flush again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        _notify("interrupted")
        return 130
    except (
        InputError,
        ValueError,
        TypeError,
        KeyError,
        OSError,
        ImportError,
        MemoryError,
    ) as error:
        _notify(f"error: {error.args[0] if isinstance(error, KeyError) else error}")
        return 1
    return 0
