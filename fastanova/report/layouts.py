"""Lay out tables in the styles of R, textbooks and Excel, and overviews of many responses."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fastanova.report import numbers
from fastanova.report.document import Block, Document, Grid, Verbatim

MOST_ROWS = 20
_TABLE_DIGITS, _SUMMARY_DIGITS = 5, 4
_LINE_WIDTH = 80
_QUARTILES = ("Min", "1Q", "Median", "3Q", "Max")

Values = Any


def _with_p_values(
    names: Sequence[str],
    cells: dict[str, list[str]],
    title: str,
    p: Values,
    digits: int,
    missing: str,
) -> list[Block]:
    header = ["", *cells, title]
    columns = [names, *cells.values(), numbers.p_values(p, digits - 1, missing)]
    if not any(value < 0.1 for value in p):
        return [Grid(header, list(zip(*columns, strict=True)))]
    rows = list(zip(*columns, map(numbers.stars, p), strict=True))
    return [Grid([*header, ""], rows, marks=True), "---", numbers.STAR_LEGEND]


def _keeping_small(texts: list[str], values: Values, digits: int) -> list[str]:
    """Reformat the nonzero values that the column's shared format would show as zero."""
    lost = [
        k
        for k, value in enumerate(values)
        if math.isfinite(value) and value != 0 and float(texts[k]) == 0
    ]
    for k, text in zip(lost, numbers.column((values[k] for k in lost), digits - 1), strict=True):
        texts[k] = text
    return texts


def r_table(
    heading: Sequence[str],
    names: Sequence[str],
    columns: Mapping[str, Values],
    p: Values,
    footer: Sequence[str],
    p_title: str = "Pr(>F)",
) -> Document:
    """What R's ``anova`` prints. The last of ``columns`` is F."""
    cells = {}
    for title, values in columns.items():
        if title.startswith(("Sum ", "Mean ")):
            values = numbers.without_dust(values, _TABLE_DIGITS)
        elif title.startswith("F"):
            values = numbers.rounded(values, _TABLE_DIGITS - 1)
        counts = title.endswith("Df") and not any(value % 1 > 0 for value in values)
        # R would write 999,995 df as 1e+06.
        cells[title] = numbers.whole(values) if counts else numbers.column(values, _TABLE_DIGITS)
    return Document(*heading, *_with_p_values(names, cells, p_title, p, _TABLE_DIGITS, ""), *footer)


class Spread(NamedTuple):
    """Residuals with their row numbers, or without ``names`` their five quartiles."""

    title: str
    names: Sequence[str] | None
    values: Values


class Goodness(NamedTuple):
    sigma: float
    r2: float
    adj_r2: float
    F: float
    df_model: int
    df_resid: int
    p: float
    df_of_f: float


def _named_vector(names: Sequence[str], texts: Sequence[str], gap: int = 0) -> list[Block]:
    width = max(map(len, [*names, *texts]), default=0) + gap
    step = max(1, _LINE_WIDTH // (width + 1))
    lines = [["", *(cell.rjust(width) for cell in cells)] for cells in (names, texts)]
    return [
        Grid(["", *lines[0][k : k + step]], [["", *lines[1][k : k + step]]])
        for k in range(1, len(names) + 1, step)
    ]


def _residual_lines(residuals: Spread, df_resid: int) -> list[Block]:
    if df_resid == 0:
        return [
            residuals.title,
            f"ALL {len(residuals.values)} residuals are 0: no residual degrees of freedom!",
            "",
        ]
    values = residuals.values
    if residuals.names is None:
        values = numbers.without_dust(values, _SUMMARY_DIGITS + 1)
    names = _QUARTILES if residuals.names is None else residuals.names
    return [residuals.title, *_named_vector(names, numbers.column(values, _SUMMARY_DIGITS)), ""]


def _coefficient_lines(names: Sequence[str], columns: Sequence[Values]) -> list[Block]:
    estimate, se, t, p, *own_df = columns
    both, digits = [*estimate, *se], _SUMMARY_DIGITS
    smallest = min(
        (abs(value) for value in both if math.isfinite(value) and value != 0), default=1.0
    )
    decimals = max(1, digits - 1 - math.floor(math.log10(smallest)))
    texts = _keeping_small(
        numbers.column(numbers.rounded(both, decimals), digits, "NA"), both, digits
    )
    cells = {
        "Estimate": texts[: len(names)],
        "Std. Error": texts[len(names) :],
        **({"df": numbers.column(numbers.rounded(own_df[0], 2), digits, "NA")} if own_df else {}),
        "t value": numbers.column(numbers.rounded(t, digits - 1), digits, "NA"),
    }
    aliased = sum(map(math.isnan, estimate))
    title = "Coefficients:" + (
        f" ({aliased} not defined because of singularities)" if aliased else ""
    )
    return [title, *_with_p_values(names, cells, "Pr(>|t|)", p, digits, "NA")]


def _short(value: float) -> str:
    return f"{value:5.{_SUMMARY_DIGITS}g}".replace("nan", "NaN").replace("inf", "Inf")


def r_summary(
    call: str,
    residuals: Spread | None,
    names: Sequence[str],
    columns: Sequence[Values],
    fit: Goodness,
    missing: int,
    notes: Sequence[str],
) -> Document:
    """What R's ``summary`` prints. ``columns`` are the estimates, their errors, t and p."""
    [sigma] = numbers.column([float(f"{fit.sigma:.{_SUMMARY_DIGITS}g}")], 7, "NaN")
    df_resid = round(fit.df_resid, 2)  # a moderated fit's is not whole
    footer = [f"Residual standard error: {sigma} on {df_resid} degrees of freedom"]
    if missing:
        footer.append(f"  ({missing} observation{'s' * (missing > 1)} deleted due to missingness)")
    if fit.df_model:
        [p] = numbers.p_values([fit.p], _SUMMARY_DIGITS, "NA")
        footer.append(
            Verbatim(
                f"Multiple R-squared:  {_short(fit.r2)},\t"
                f"Adjusted R-squared:  {_short(fit.adj_r2)} "
            )
        )
        footer.append(
            f"F-statistic: {_short(fit.F)} on {fit.df_model} and {round(fit.df_of_f, 2)} DF,  "
            f"p-value: {p}"
        )
    spread = _residual_lines(residuals, fit.df_resid) if residuals else []
    return Document(
        "", "Call:", call, "", *spread, *_coefficient_lines(names, columns), "", *footer, *notes, ""
    )


def _random_effect_lines(entries: Sequence[tuple[str, str, str | None, float]]) -> Grid:
    """Each entry is a group, a term, None or another term, and their variance or covariance."""
    own = {(group, term): value for group, term, other, value in entries if other is None}
    correlations: dict[tuple[str, str], list[str]] = {key: [] for key in own}
    for group, term, other, value in entries:
        if other is not None:
            size = math.sqrt(own[group, term]) * math.sqrt(own[group, other])
            correlations[group, other].append(f"{value / size:.2f}" if size > 0 else "NaN")
    groups = [group for group, _ in own]
    columns = {
        "Groups": [
            x if x != before else "" for x, before in zip(groups, ["", *groups], strict=False)
        ],
        "Name": [term for _, term in own],
        "Variance": numbers.column(own.values(), _SUMMARY_DIGITS, "NaN"),
        "Std.Dev.": numbers.column(map(math.sqrt, own.values()), _SUMMARY_DIGITS, "NaN"),
    }
    if any(correlations.values()):
        columns["Corr"] = [" ".join(texts) for texts in correlations.values()]
    return Grid(list(columns), list(zip(*columns.values(), strict=True)))


def mixed_summary(
    formula: str,
    criterion: float,
    residuals: Spread,
    variances: Sequence[tuple[str, str, str | None, float]],
    counts: Mapping[str, int],
    names: Sequence[str],
    columns: Sequence[Values],
    notes: Sequence[str],
) -> Document:
    """What lmerTest's ``summary`` prints. ``counts`` has the rows, and then each group's levels."""
    rows, *groups = counts.items()
    sizes = "; ".join(f"{name}, {count}" for name, count in groups)
    title, *fixed = _coefficient_lines(names, columns)
    return Document(
        "Linear mixed model fit by REML",
        f"Formula: {formula}",
        "",
        f"REML criterion at convergence: {criterion:.1f}",
        "",
        *_residual_lines(residuals, 1),
        "Random effects:",
        _random_effect_lines(variances),
        f"Number of obs: {rows[1]}" + f", groups: {sizes}" * bool(groups),
        "",
        str(title).replace("Coefficients", "Fixed effects"),
        *fixed,
        *notes,
    )


def r_coefficients(
    call: str, names: Sequence[str], values: Values, notes: Sequence[str]
) -> Document:
    texts = numbers.column(values, _SUMMARY_DIGITS, "NA")
    return Document("Call:", call, "", "Coefficients:", *_named_vector(names, texts, gap=1), *notes)


class Decomposition(NamedTuple):
    df_model: int
    df_resid: int
    ss_model: float
    ss_resid: float
    ss_total: float
    ms_model: float
    ms_resid: float
    F: float
    p: float


def _three_rows(split: Decomposition, error: str, write: Any, tests: list[str]) -> list[list[str]]:
    blanks = [""] * len(tests)
    return [
        ["Regression", str(split.df_model), write(split.ss_model), write(split.ms_model), *tests],
        [error, str(split.df_resid), write(split.ss_resid), write(split.ms_resid), *blanks],
        ["Total", str(split.df_model + split.df_resid), write(split.ss_total), "", *blanks],
    ]


def _roomy(header: list[str], rows: list[list[str]]) -> Grid:
    header, *rows = ([row[0], *(" " + cell for cell in row[1:])] for row in [header, *rows])
    return Grid(header, rows)


def textbook_table(
    heading: Sequence[str],
    split: Decomposition,
    alpha: float,
    critical: float,
    notes: Sequence[str],
) -> Document:
    statistic, limit = numbers.by_hand(split.F, 3), numbers.by_hand(critical, 3)
    rows = _three_rows(split, "Error", lambda value: numbers.by_hand(value, 4), [statistic])
    if math.isnan(split.F):
        lines = ["Decision: none, since F* is undefined."]
    else:
        relation, verdict = (">", "reject") if critical < split.F else ("<=", "do not reject")
        lines = [
            f"Critical value: F({1 - alpha:.15g}; {split.df_model}, {split.df_resid}) = {limit}",
            f"Decision: F* = {statistic} {relation} {limit}, "
            f"so {verdict} H0 (no regression relation) at alpha = {alpha:g}.",
        ]
    return Document(
        "Analysis of Variance Table",
        *heading,
        _roomy(["Source", "df", "SS", "MS", "F*"], rows),
        "",
        *lines,
        *notes,
    )


def excel_table(heading: Sequence[str], split: Decomposition, notes: Sequence[str]) -> Document:
    write = numbers.as_in_a_spreadsheet
    rows = _three_rows(split, "Residual", write, [write(split.F), write(split.p)])
    return Document(
        "ANOVA", *heading, _roomy(["", "df", "SS", "MS", "F", "Significance F"], rows), *notes
    )


def quartile_table(
    heading: Sequence[str], spreads: Mapping[str, Values], footer: Sequence[str]
) -> Document:
    rows = [
        [name, *(numbers.column([value], 4, "NA")[0] for value in values)]
        for name, values in spreads.items()
    ]
    return Document(*heading, "", _roomy(["", *_QUARTILES], rows), "", *footer)


class Count(NamedTuple):
    name: str
    df: tuple[int, int]
    tested: int
    significant: int
    least_p: float


def _least(p: float) -> str:
    return "" if math.isnan(p) else f"{p:.3g}" if p > 0 else "< 1e-323"


def count_table(
    heading: Sequence[str], counts: Sequence[Count], total: int, alpha: float, footer: Sequence[str]
) -> Document:
    rows = [
        [
            count.name,
            " to ".join(map(str, dict.fromkeys(count.df))),
            f"{count.tested:,}",
            f"{count.significant:,}",
            f"{count.significant / count.tested:.1%}" if count.tested else "",
            _least(count.least_p),
        ]
        for count in counts
    ]
    more = [f"... and {total - len(counts):,} more terms"] * (total > len(counts))
    grid = _roomy(["", "Df", "Tested", f"p <= {alpha:g}", "Share", "Least p"], rows)
    return Document(*heading, "", grid, *more, "", *footer)


def frame_table(
    heading: str, columns: Mapping[str, Values], footer: Sequence[str], most: int = MOST_ROWS
) -> Document:
    """The first rows of a frame."""

    def write(value: Any) -> str:
        return numbers.column([value], 4)[0] if isinstance(value, float) else str(value)

    rows = [
        list(map(write, row)) for row in zip(*(x[:most] for x in columns.values()), strict=True)
    ]
    left_out = len(next(iter(columns.values()))) - len(rows)
    more = [f"... and {left_out:,} more rows"] * (left_out > 0)
    return Document(heading, "", _roomy(list(columns), rows), *more, "", *footer)
