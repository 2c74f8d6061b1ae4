"""Gather the numbers that each printed result shows, for ``report`` to lay out."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastanova.design.arguments import require_choice
from fastanova.design.formula.terms import RESIDUALS, Design
from fastanova.kernels.simd.arrays import Floats
from fastanova.model.checks import random_effects
from fastanova.model.fitting.residuals import residuals_of
from fastanova.model.fitting.status import describe
from fastanova.model.fitting.variances import FromRows
from fastanova.model.inference import term_tests
from fastanova.model.inference.axis import Axis
from fastanova.model.inference.distributions import critical_f
from fastanova.model.inference.ftests import FTests, quiet
from fastanova.model.inference.state import FitState
from fastanova.model.inference.term_tests import TableState
from fastanova.report import layouts
from fastanova.report.document import Document

LAYOUTS = ("r", "textbook", "excel")
_TYPE_NAMES = {
    1: "Type I (sequential)",
    2: "Type II (each term after those that do not contain it)",
    3: "Type III (each term after all others)",
}
_MOST_NAMES = 6
_MOST_LISTED_DF = 5


def _one(values: Any) -> Any:
    """The only response's value, whether or not it has an axis."""
    return np.asarray(values).item()


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_MOST_NAMES]) + ", ..." * (len(names) > _MOST_NAMES)


def _kinds(design: Design) -> str:
    groups = {"factors": True, "numeric": False}
    named = {
        kind: [v.name for v in design.variables if v.is_factor == flag]
        for kind, flag in groups.items()
    }
    return "".join(f"; {kind}: {_listed(names)}" for kind, names in named.items() if names)


def formula_of(fit: FitState) -> str:
    text = fit.design.formula
    return f"{fit.axis.labels[0]} {text}" if text.startswith("~") and fit.axis.single else text


def status_note(status: NDArray[np.uint8]) -> list[str]:
    counts = describe(status)
    return [f"Note: {counts}."] if counts else []


def _robust_note(kind: FromRows) -> str:
    why = ", as the absorbed levels are too many for their leverages" * kind.is_fallback
    if (clusters := kind.sample.clusters) is None:
        method = "HC2, with effective df" if kind.small_sample else kind.name
        return f"Standard errors and F tests are robust ({method}{why})."
    method = "CR2, with effective df" if kind.small_sample else f"{kind.name}, with clusters - 1 df"
    return f"Standard errors and F tests are clustered by {clusters.name} ({method}{why})."


def _notes(fit: FitState) -> list[str]:
    notes = []
    if absorbed := fit.design.absorbed:
        notes.append(f"Adjusted for {_listed(absorbed)} (absorbed); R-squared is of what is left.")
    if isinstance(kind := fit.stats.variances, FromRows):
        notes.append(_robust_note(kind))
    elif fit.cov != "classical":
        notes.append(f"Standard errors and F tests are robust ({fit.cov}).")
    if (mixed := fit.stats.mixed) and mixed.shared:
        notes.append("The variance ratios are the batch's consensus, and count as known.")
    elif mixed:
        notes.append("The variances are fitted by REML, and the df are Satterthwaite's.")
    if fit.stats.moderation is not None:
        notes.append(
            f"Variances are moderated: the residual mean square and df include a prior "
            f"of {fit.stats.moderation.prior_df:.3g} df."
        )
    return notes + status_note(fit.stats.status)


def _baseline(fit: FitState) -> list[str]:
    if fit.design.intercept:
        return []
    about = (
        "about the mean, since the columns span a constant"
        if fit.stats.factorisation.kept[-1, 0]
        else "about zero"
    )
    return [f"There is no intercept: the total, R-squared and the overall F are {about}."]


def _call(fit: FitState) -> str:
    return f"lm(formula = {formula_of(fit)}{', weighted' * fit.weighted})"


def _residual_block(fit: FitState) -> tuple[layouts.Spread | None, int]:
    """Return the residuals' quartiles (all values if df are few) and the count of missing rows."""
    rows = fit.source
    if rows is None:
        return None, 0
    residuals = residuals_of(rows) * (np.sqrt(rows.weights()) if rows.sample.weighted else 1.0)
    shown = np.flatnonzero(~np.isnan(residuals))
    title = "Weighted Residuals:" if rows.sample.weighted else "Residuals:"
    missing = residuals.size - shown.size
    if _one(fit.df_error) > _MOST_LISTED_DF and shown.size:
        return layouts.Spread(
            title, None, np.quantile(residuals[shown], [0, 0.25, 0.5, 0.75, 1])
        ), missing
    return layouts.Spread(
        title, [str(row + 1) for row in rows.input_rows()[shown]], residuals[shown]
    ), missing


def _mixed_summary(fit: FitState) -> Document:
    found, sample, parts = fit.coefficients, fit.rows.sample, random_effects.variances(fit)
    rows = zip(parts.groups, parts.terms, parts.others, parts.values[:, 0], strict=True)
    weights, effects = fit.rows.weights(), random_effects.Predicted(fit, "summary").on_the_rows()
    with quiet():
        scaled = ((residuals_of(fit.rows) - effects[:, 0]) * np.sqrt(weights) / fit.sigma)[
            weights > 0
        ]
    levels = {term.group: np.unique(term.codes[weights > 0]).size for term in sample.random}
    return layouts.mixed_summary(
        formula_of(fit),
        -2 * _one(fit.loglik),
        layouts.Spread("Scaled residuals:", None, _quartiles(scaled, "linear")),
        list(rows),
        {"": _one(fit.stats.n)} | levels,
        fit.design.coef_names,
        [x[:, 0] for x in (found.estimate, found.se, found.t, found.tests.p, found.df)],
        _notes(fit),
    )


def summary(fit: FitState) -> Document:
    if fit.stats.mixed:
        return _mixed_summary(fit)
    found, overall = fit.coefficients, term_tests.overall(fit).tests
    residuals, missing = _residual_block(fit)
    own_df = [found.df] if found.df.ndim == 2 else []
    return layouts.r_summary(
        _call(fit),
        residuals,
        fit.design.coef_names[fit.design.shown],
        [
            values[fit.design.shown, 0]
            for values in (found.estimate, found.se, found.t, found.tests.p, *own_df)
        ],
        layouts.Goodness(
            fit.sigma[0],
            *map(
                _one,
                (
                    fit.r2,
                    fit.adj_r2,
                    overall.F,
                    overall.df,
                    fit.df_error,
                    overall.p,
                    overall.df_resid,
                ),
            ),
        ),
        missing,
        _baseline(fit) + _notes(fit),
    )


def coefficients(fit: FitState) -> Document:
    names, estimate = fit.design.coef_names, fit.coefficients.estimate[:, 0]
    return layouts.r_coefficients(
        _call(fit), names[fit.design.shown], estimate[fit.design.shown], _notes(fit)
    )


def _quartiles(values: Floats, method: Any = "nearest") -> Floats:
    defined = values[~np.isnan(values)]
    if not defined.size:
        return np.full(5, np.nan)
    return np.quantile(defined, [0, 0.25, 0.5, 0.75, 1], method=method)


def overview(fit: FitState) -> Document:
    step = -(-fit.count // 100_000) or 1
    shown = fit.select(slice(None, None, step))
    measures = {
        "n": np.broadcast_to(shown.stats.n, shown.count),
        **({} if fit.stats.mixed else {"R-squared": shown.r2}),
        "sigma^2": shown.sigma2,
    }
    if fit.stats.mixed:
        measures |= {
            f"share of {x}": share for x, share in random_effects.shares_by_group(shown).items()
        }
    first = slice(fit.design.shown.start, layouts.MOST_ROWS)
    measures |= dict(
        zip(fit.design.coef_names[first], shown.coefficients.estimate[first], strict=True)
    )
    heading = [f"{fit.count:,} fits of {formula_of(fit)}"]
    if step > 1:
        heading.append(f"Quartiles over one response in {step}:")
    spreads = {
        name: _quartiles(np.asarray(values, dtype=np.float64)) for name, values in measures.items()
    }
    footer = [
        *_notes(fit),
        "Select one with fit[j] or fit.sel(name); get all with tidy() or glance().",
    ]
    return layouts.quartile_table(heading, spreads, footer)


def _counts(names: Sequence[str], tests: FTests, alpha: float) -> list[layouts.Count]:
    counts = []
    for row, name in enumerate(names[: layouts.MOST_ROWS]):
        one = tests.row(row)
        p, df = one.p[0], one.df[0]
        tested = int(np.count_nonzero(~np.isnan(p)))
        span = (int(df.min()), int(np.ceil(df.max()))) if df.size else (0, 0)
        counts.append(
            layouts.Count(
                name,
                span,
                tested,
                int(np.count_nonzero(p <= alpha)),
                np.nanmin(p) if tested else np.nan,
            )
        )
    return counts


def f_table(
    title: str,
    names: Sequence[str],
    found: FTests,
    axis: Axis,
    status: NDArray[np.uint8],
    alpha: float,
    notes: Sequence[str] = (),
) -> Document:
    """Lay out F tests without sums of squares; for many responses, count the rejections."""
    if axis.count != 1:
        footer = [*notes, *status_note(status), "Get them all with to_frame()."]
        return layouts.count_table(
            [f"{title} of {axis.count:,} responses"],
            _counts(names, found, alpha),
            len(names),
            alpha,
            footer,
        )
    columns = {
        "Df": found.df[:, 0],
        "Res.Df": found.df_resid.repeat(len(names)),
        "F value": found.F[:, 0],
    }
    return layouts.r_table(
        [title, "", f"Response: {axis.labels[0]}"],
        names,
        columns,
        found.p[:, 0],
        [*notes, *status_note(status)],
    )


def anova(table: TableState, layout: str, alpha: float) -> Document:
    require_choice(layout, LAYOUTS, "layout")
    fit, found = table.fit, table.tested.tests
    kind = f"{_TYPE_NAMES[table.kind]} sums of squares{_kinds(fit.design)}"
    if fit.count != 1:
        heading = [f"Analysis of Variance of {fit.count:,} responses: {formula_of(fit)}", kind]
        footer = [*_notes(fit), "Print one with fit[j].anova(); get all with to_frame()."]
        return layouts.count_table(
            heading,
            _counts(fit.design.term_names, found, alpha),
            len(fit.design.term_names),
            alpha,
            footer,
        )
    response = f"Response: {fit.axis.labels[0]}"
    if layout == "r" and fit.stats.mixed:
        found_df = {
            "Num Df": found.df[:, 0],
            "Den Df": np.broadcast_to(found.df_resid, found.F.shape)[:, 0],
        }
        squares = {"Sum Sq": table.tested.ss[:, 0], "Mean Sq": table.mean_squares[:, 0]}
        heading = ["Analysis of Variance Table", kind, "", response]
        columns = squares | found_df | {"F value": found.F[:, 0]}
        return layouts.r_table(heading, fit.design.term_names, columns, found.p[:, 0], _notes(fit))
    if layout == "r":
        columns = {
            "Df": np.append(found.df[:, 0], fit.df_error),
            "Sum Sq": np.append(table.tested.ss, fit.stats.ss_resid),
            "Mean Sq": np.append(table.mean_squares, fit.sigma2),
        }
        if found.df_resid.ndim == 2:
            columns["Den Df"] = np.append(found.df_resid[:, 0], np.nan)
        columns["F value"] = np.append(found.F[:, 0], np.nan)
        heading = ["Analysis of Variance Table", kind, "", response]
        return layouts.r_table(
            heading,
            [*fit.design.term_names, RESIDUALS],
            columns,
            np.append(found.p[:, 0], np.nan),
            _notes(fit),
        )
    if fit.stats.moderation is not None:
        raise ValueError("a moderated fit's df do not add up to a total; use layout='r'")
    if found.df_resid.ndim == 2:
        raise ValueError("this fit's tests have df of their own, which only layout='r' shows")
    overall = term_tests.overall(fit).tests
    with quiet():
        ms_model = np.divide(fit.model.ss[0], fit.df_model)
    parts = (
        fit.df_model,
        fit.df_error,
        fit.model.ss[0],
        fit.stats.ss_resid,
        fit.ss_total,
        ms_model,
        fit.sigma2,
        overall.F,
        overall.p,
    )
    split = layouts.Decomposition(*map(_one, parts))
    heading = [
        f"{_TYPE_NAMES[table.kind].split(' (')[0]} table, with all terms tested together",
        "",
        response,
    ]
    footer = _baseline(fit) + _notes(fit)
    if layout == "excel":
        return layouts.excel_table(heading, split, footer)
    critical = _one(critical_f(alpha, overall.df, overall.df_resid))
    return layouts.textbook_table(heading, split, alpha, critical, footer)
