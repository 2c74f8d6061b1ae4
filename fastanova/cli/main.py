"""Parse the command line, run a command, and report any error in one line."""

import argparse
import codecs
import io
import math
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import fastanova as fa
from fastanova.cli import commands, demo
from fastanova.cli.reading import InputError
from fastanova.design.data.levels import composed
from fastanova.runtime.messages import Hint, Message

_EXAMPLES = {
    "table": [
        'fastanova table trial.csv "yield ~ dose + variety"',
        'fastanova table trial.xlsx "yield ~ dose * variety" --type 2 --by site -o tables.csv',
        'fastanova table visits.csv "score ~ arm * week + (1 + week | patient)"',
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
# How the commands spell the parts of the library's messages that name its arguments.
_HINTS = {
    Hint.BY: "--by",
    Hint.CATEGORICAL: "name it with --factor",
    Hint.CLASSES: "--classes",
    Hint.CONVERT: "See --decimal",
    Hint.INTERACTION: "--interaction",
    Hint.KEEP_FEWER: "Pass a small --p-threshold, or --top, to keep only the best.",
    Hint.MISSING: "--missing ",
    Hint.NO_CODE: "--missing nan",
    Hint.NO_SUCH_COLUMN: " If the file's names were misread, see --skip and --sep.",
    Hint.ONEWAY: "",
    Hint.P_THRESHOLD: "--p-threshold",
    Hint.REFERENCE: "--reference",
    Hint.RESPONSE_ONCE: "table takes a formula with a response, and screen one without",
    Hint.SEE_STATUS: "",
    Hint.SET_MISSING: "pass it with --na",
    Hint.SET_NAN: "pass them with --na",
    Hint.TYPE_TWO: "--type 2",
    Hint.CLUSTER: "--cluster",
    Hint.ROBUST: "--cov robust",
}
_MOST_PERMUTATIONS = 10**9


class _Terminated(KeyboardInterrupt):
    """SIGTERM stops the work as Ctrl-C does, so that a file half written is removed."""


def _terminate(*_: object) -> NoReturn:
    raise _Terminated


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"fastanova: error: {message}; see {self.prog} --help\n")


def _notify(message: object, kind: str = "") -> None:
    """Print a text, error or warning to stderr, with its hints worded for the command line."""
    parts: Sequence[object] = getattr(message, "args", ())
    said = parts[0] if len(parts) == 1 else message
    text = said.spelled(_HINTS) if isinstance(said, Message) else str(said)
    plain = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    print(f"fastanova: {kind}{plain}", file=sys.stderr)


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


def _count(text: str, least: int = 0, most: float = math.inf) -> int:
    if not (text.isdecimal() and least <= int(text) <= most):
        limit = f" to {most:,}" * (most < math.inf)
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least}{limit}")
    return int(text)


def _count_for_file(text: str) -> str:
    _count(text.rpartition("=")[2])
    return text


def _add_files(parser: argparse.ArgumentParser, matrices: bool) -> None:
    many: dict[str, Any] = {"action": "append", "default": []}
    parser.add_argument(
        "-o", "--output", type=Path, metavar="OUT", help="a .csv, .tsv (or .gz) or .parquet file"
    )
    add = parser.add_argument_group(
        "reading files (CSV, TSV, either gzipped, Parquet or xlsx)"
    ).add_argument
    add(
        "--factor",
        type=composed,
        metavar="COLUMN",
        help="a column that is a factor, whatever it holds",
        **many,
    )
    add("--na", metavar="TEXT", help="another spelling of a missing value", **many)
    add("--keep-na", action="store_true", help="NA is a label, and PLINK's -9 a number")
    add("--sep", type=_separator, help="the separator, if not a tab, semicolon, comma or space")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, . or ,")
    counted: dict[str, Any] = many | {"type": _count_for_file, "metavar": "[FILE=]N"}
    add("--skip", help="the lines above the header", **counted)
    add("--footer", help="the last rows, which are no data", **counted)
    add("--no-quotes", action="store_true", help="quotation marks are only text")
    add("--encoding", type=_encoding, default="utf-8", help="of text files (default: utf-8)")
    add("--sheet", help="the sheet of a workbook (default: the first)")
    if matrices:
        named: dict[str, Any] = many | {"metavar": "[FILE=]COLUMN"}
        add("--id", help="a matrix's column of ids (default: the first)", **named)
        add("--sample-id", metavar="COLUMN", help="the same, for the table of samples", **many)
        add("--ignore", help="a column to leave out", **named)
        add("--samples-in", choices=["rows", "columns"], help="where the ids cannot tell")
    else:
        parser.set_defaults(id=[], sample_id=[], ignore=[])
    add = parser.add_argument_group("resources").add_argument
    add("--threads", type=partial(_count, least=1), metavar="N", help="default: every core")
    add(
        "--memory",
        type=float,
        default=2**30,
        metavar="BYTES",
        help="past it, matrices go to a temporary file (default: 1 GiB)",
    )


def _add_model(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--reference",
        type=composed,
        action="append",
        default=[],
        metavar="FACTOR=LEVEL",
        help="a first level",
    )
    add("--weights", type=composed, metavar="COLUMN", help="precision weights")
    add(
        "--cluster",
        type=composed,
        metavar="COLUMN",
        help="rows with one label depend on each other",
    )
    add(
        "--cov",
        choices=["classical", "robust", "HC0", "HC1", "HC2", "HC3", "CR0", "CR1", "CR2", "CR3"],
        metavar="NAME",
        help="classical (default), robust (default with --cluster), HC0 to HC3 or CR0 to CR3",
    )
    add(
        "--variances",
        choices=["own", "shared"],
        default="own",
        help="of random effects, across responses",
    )
    add(
        "--subject",
        type=composed,
        metavar="COLUMN",
        help="a repeated-measures table of these subjects",
    )
    add(
        "--correction", choices=["GG", "HF", "none"], help="with --subject, of its df (default: GG)"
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
    table.add_argument("formula", type=composed, help='in R\'s syntax, such as "y ~ x + g"')
    table.add_argument(
        "--type",
        type=int,
        choices=[1, 2, 3],
        help="of sums of squares (default: 1, or 3 with --subject)",
    )
    table.add_argument("--layout", choices=["r", "textbook", "excel"], default="r")
    table.add_argument("--format", choices=["text", "markdown", "html", "latex"], default="text")
    table.add_argument(
        "--by",
        type=composed,
        action="append",
        default=[],
        metavar="KEY",
        help="fit each group of rows",
    )
    _add_model(table)
    _add_files(table, matrices=False)

    screen = command("screen", "test a term in each feature of a matrix")
    screen.add_argument("matrix", type=Path, help="features by samples, or samples by features")
    screen.add_argument("formula", type=composed, help='with no left side, such as "~ age + group"')
    screen.add_argument("--samples", type=Path, required=True, help="a table with a row a sample")
    screen.add_argument(
        "--term", type=composed, action="append", help="a term or hypothesis (default: each term)"
    )
    screen.add_argument("--moderate", action="store_true", help="empirical-Bayes variances")
    screen.add_argument("--trend", action="store_true", help="the same, following the mean")
    screen.add_argument(
        "--permutations",
        type=partial(_count, most=_MOST_PERMUTATIONS),
        metavar="N",
        help="add p-values by permuting the unmoderated F",
    )
    screen.add_argument(
        "--blocks", type=composed, metavar="COLUMN", help="groups of related samples"
    )
    screen.add_argument(
        "--kinship", type=Path, metavar="FILE", help="a matrix of samples by samples"
    )
    screen.add_argument("--seed", type=_count, default=0, help="of the permutations (default: 0)")
    _add_model(screen)
    _add_files(screen, matrices=True)

    scan = command("scan", "test each predictor against each response")
    scan.add_argument("predictors", type=Path, help="a matrix, either way round")
    scan.add_argument("responses", type=Path, help="likewise")
    scan.add_argument("--covariates", type=Path, metavar="FILE", help="a table, either way round")
    scan.add_argument("--p-threshold", type=float, metavar="P", help="keep p-values up to this")
    scan.add_argument(
        "--top",
        type=partial(_count, least=1),
        metavar="K",
        help="keep each response's best so many",
    )
    scan.add_argument("--missing", type=float, metavar="CODE", help="a predictor's missing value")
    scan.add_argument("--classes", action="store_true", help="test predictors as factors")
    scan.add_argument(
        "--interaction", type=composed, metavar="COVARIATE", help="test the interaction with it"
    )
    _add_files(scan, matrices=True)

    command("demo", "a table from real data, then a million fits")
    return top


def _run(arguments: argparse.Namespace) -> None:
    if arguments.command == "demo":
        demo.run()
        return
    with fa.config(threads=arguments.threads, memory=arguments.memory):
        getattr(commands, arguments.command)(arguments, _notify)


def main(words: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    arguments, warned = _parser().parse_args(words), set()

    def show(message: Any, *_: Any) -> None:
        if str(message) not in warned:
            warned.add(str(message))
            _notify(message, "warning: ")

    before = signal.signal(signal.SIGTERM, _terminate)
    try:
        with warnings.catch_warnings(action="always", category=fa.FitWarning):
            warnings.showwarning = show  # type: ignore[assignment]
            _run(arguments)
    except BrokenPipeError:  # as from `| head`; Python must not flush to the pipe at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt as stop:
        _notify("interrupted")
        return 128 + (signal.SIGTERM if isinstance(stop, _Terminated) else signal.SIGINT)
    except (
        InputError,
        ValueError,
        TypeError,
        KeyError,
        OSError,
        ImportError,
        MemoryError,
    ) as error:
        _notify(error, "error: ")
        return 1
    finally:
        signal.signal(signal.SIGTERM, before)
    return 0
