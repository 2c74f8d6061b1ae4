"""Simulate the error rate of every default and every recommended method, on a fixed seed.

python scripts/levels            checks each rate, and fails if one is too high
python scripts/levels --write    also rewrites the tables in docs/levels.md
python scripts/levels Welch      runs only the rows that mention a word
"""

import argparse
import re
import sys
import warnings
import zlib
from pathlib import Path

import clustered_rows  # noqa: F401
import mixed_rows  # noqa: F401
import numpy as np
import resampling_rows  # noqa: F401 - importing adds the rows
import testing_rows  # noqa: F401
from rows import ROWS, SECTIONS

import fastanova as fa

PAGE = Path(__file__).parents[2] / "docs" / "levels.md"
HEADER = "| method | data | measure | nominal | found | ± |\n|---|---|---|--:|--:|--:|\n"
# Bradley's (1978) bound for an approximate method, as a multiple of the nominal error rate.
APPROXIMATE_WITHIN = 1.5


def holds(row, rate, error):
    if row.promise == "exact":
        return abs(rate - row.alpha) <= 4 * error
    return row.promise == "none" or rate - 2 * error <= APPROXIMATE_WITHIN * row.alpha


def line(row, rate, error):
    digits = 3 if row.alpha >= 0.01 else 1 - int(np.log10(row.alpha / 10.5))
    rates = (1 - row.alpha, 1 - rate) if row.measure == "coverage" else (row.alpha, rate)
    nominal = np.format_float_positional(rates[0], 8)
    cells = (
        row.method,
        row.data,
        row.measure,
        nominal,
        *(f"{x:.{digits}f}" for x in (rates[1], error)),
    )
    return f"| {' | '.join(cells)} |\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("word", nargs="?", default="")
    choice.add_argument("--write", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", fa.FitWarning)
    tables, failed = dict.fromkeys(SECTIONS, HEADER), 0
    for row in (row for row in ROWS if arguments.word in row.method + row.data):
        rng = np.random.default_rng([2027, zlib.crc32((row.method + row.data).encode())])
        errors = np.asarray(row.errors(rng), dtype=float)
        # The rows of a matrix are independent, though the entries of a row need not be.
        errors = errors.mean(axis=1) if errors.ndim == 2 else errors
        rate, error = errors.mean(), errors.std(ddof=1) / np.sqrt(errors.size)
        tables[row.section] += line(row, rate, error)
        failed += not holds(row, rate, error)
        print("ok    " if holds(row, rate, error) else "FAILS ", line(row, rate, error), end="")
    if arguments.write:
        text = PAGE.read_text(encoding="utf-8")
        for section, table in tables.items():
            pattern = rf"(<!-- {section} -->\n).*?(<!-- end -->)"
            text = re.sub(pattern, rf"\g<1>{table}\g<2>", text, count=1, flags=re.DOTALL)
        PAGE.write_text(text, encoding="utf-8")
    return f"{failed} error rate(s) are too high" if failed else 0


sys.exit(main())
