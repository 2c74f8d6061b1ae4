"""Rewrite the performance page's marked paragraphs, and its chart, from benchmark results.

``scripts/bench --benchmark-json run.json``, then ``python scripts/performance.py run.json``.
With several files, a later one's jobs replace an earlier one's.
"""

import json
import re
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from matplotlib import pyplot

DOCS = Path(__file__).parents[1] / "docs"
OURS = "fastanova"
# These do less than the job: they show a limit, and are left out of the chart.
YARDSTICKS = re.compile("reading|the fit|threads|without")


def read(paths):
    """Each benchmark file's jobs, with what was noted of each contender."""
    files = defaultdict(lambda: defaultdict(dict))
    for path in paths:
        for entry in json.loads(Path(path).read_text())["benchmarks"]:
            name, noted = re.search(r"test_(\w+)\.py", entry["fullname"])[1], entry["extra_info"]
            files[name][entry["group"]][noted["contender"]] = noted
    return files


def rounded(value, digits):
    return f"{float(f'{value:.{digits}g}'):,g}" if value < 1e5 else f"{round(value, -4):,.0f}"


def ratios(contenders):
    ours = contenders[OURS]["seconds"]
    return {name: noted["seconds"] / ours for name, noted in contenders.items() if name != OURS}


def table(jobs):
    lines = ["| job | ms | MB | each rival's time over ours |", "|---|--:|--:|---|"]
    for job, contenders in jobs.items():
        ours = contenders[OURS]
        megabytes = "" if ours["megabytes"] is None else f"{ours['megabytes']:,.0f}"
        rivals = "; ".join(f"{name} {rounded(x, 2)}×" for name, x in ratios(contenders).items())
        lines.append(f"| {job} | {milliseconds(contenders)} | {megabytes} | {rivals} |")
    return "\n".join(lines)


def grid(jobs, cell):
    """Jobs named "row: column". ``cell`` takes one's contenders, and those of its row's first."""
    rows = defaultdict(dict)
    for job, contenders in jobs.items():
        row, column = job.split(": ")
        rows[row][column] = contenders
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    lines = [f"| | {' | '.join(columns)} |", "|---" + "|--:" * len(columns) + "|"]
    for name, row in rows.items():
        cells = (cell(row[column], row[columns[0]]) if column in row else "" for column in columns)
        lines.append(f"| {name} | {' | '.join(cells)} |")
    return "\n".join(lines)


def milliseconds(contenders):
    return rounded(1e3 * contenders[OURS]["seconds"], 3)


def against_the_rival(contenders, _):
    return f"{milliseconds(contenders)} ms, {rounded(min(ratios(contenders).values()), 2)}×"


def against_the_first(contenders, first):
    growth = contenders[OURS]["seconds"] / first[OURS]["seconds"]
    time = f"{milliseconds(first)} ms" if contenders is first else f"{rounded(growth, 2)}×"
    return f"{time}, {contenders[OURS]['megabytes']:,.0f} MB"


GRIDS = {"every_function": against_the_rival, "growth": against_the_first}


def chart(files):
    figure, axes = pyplot.subplots(figsize=(8, 5.5), layout="constrained")
    labels = []
    for name, jobs in files.items():
        rivals = (
            [x for rival, x in ratios(contenders).items() if not YARDSTICKS.search(rival)]
            for contenders in jobs.values()
        )
        if (least := np.array([min(found) for found in rivals if found])).size:
            places = len(labels) + np.linspace(-0.2, 0.2, least.size)
            axes.scatter(least, places, s=18, c=np.where(least < 1, "tab:red", "tab:blue"))
            labels.append(name.replace("_", " "))
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", xlabel="the fastest rival's time over fastanova's: a dot for each job")
    axes.xaxis.set_major_formatter(lambda x, _: f"{rounded(x, 1)}×")
    axes.set_yticks(range(len(labels)), labels)
    axes.grid(axis="x", alpha=0.3)
    axes.invert_yaxis()
    figure.savefig(DOCS / "figures" / "performance.png", dpi=90)


def main(paths):
    files, page = read(paths), (DOCS / "performance.md").read_text()
    files = {name: files[name] for name in re.findall(r"<!-- (\w+) -->", page) if name in files}
    blocks = {
        name: grid(jobs, GRIDS[name]) if name in GRIDS else table(jobs)
        for name, jobs in files.items()
    }
    blocks["machine"] = json.loads(Path(paths[-1]).read_text())["machine_info"]["described"] + "."
    for name, block in blocks.items():
        marker = f"<!-- {name} -->\n"
        before, after = page.split(marker)
        page = f"{before}{marker}\n{block}\n" + re.sub(r"\A\n(.+\n)+", "", after)
    (DOCS / "performance.md").write_text(page)
    chart(files)


if __name__ == "__main__":
    main(sys.argv[1:])
