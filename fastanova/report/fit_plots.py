"""Draw one fitted model from plain arrays."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastanova.report.plots import axes_for, load_pyplot, plain

_MOST_DEVIATIONS = 40
_MOST_VECTOR_POINTS = 5000
_LABELLED = 3
_TOTAL, _REGRESSION, _ERROR = "0.45", "C0", "C3"


class Band(NamedTuple):
    """Points, and a curve with the half-widths of its two intervals."""

    label: str
    x: Any
    y: Any
    grid: Any
    line: Any
    confidence: Any
    prediction: Any


class Parts(NamedTuple):
    x: Any
    fitted: Any
    residuals: Any
    baseline: float
    ss_model: float
    ss_resid: float
    x_name: str
    y_name: str

    def scaled(self, variance_ratio: float) -> "Parts":
        residuals = self.residuals * np.sqrt(variance_ratio)
        return self._replace(residuals=residuals, ss_resid=self.ss_resid * variance_ratio)


class Residuals(NamedTuple):
    fitted: Any
    raw: Any
    standardized: Any
    normal_scores: Any
    leverage: Any
    cooks_distance: Any
    rows: Any


def _points(ax: Any, x: Any, y: Any, **style: Any) -> None:
    many = len(x) > _MOST_VECTOR_POINTS
    size = 1.5 if many else 3 if len(x) > 100 else 4
    ax.plot(x, y, "o", **{"markersize": size, "alpha": 0.7, "rasterized": many} | style)


def bands(
    curves: Sequence[Band], x: str, levels: Sequence[str] | None, y: str, level: float, ax: Any
) -> Any:
    [ax] = axes_for(ax, 1)
    handles = []
    for k, curve in enumerate(curves):
        colour = f"C{k}"
        shift = 0 if levels is None else 0.5 * (k - (len(curves) - 1) / 2) / len(curves)
        grid, line = curve.grid + shift, curve.line
        for half, alpha in ((curve.prediction, 0.12), (curve.confidence, 0.35)):
            style = {"color": colour, "alpha": alpha, "linewidth": 0 if levels is None else 9}
            (ax.fill_between if levels is None else ax.vlines)(
                grid, line - half, line + half, **style
            )
        _points(ax, curve.x + shift, curve.y, color=colour, markeredgewidth=0)
        handles += ax.plot(grid, line, "-" if levels is None else "_", color=colour, markersize=16)
    if levels is not None:
        ax.set_xticks(range(len(levels)), list(map(plain, levels)))
        ax.set_xlim(-0.5, len(levels) - 0.5)
    if len(curves) > 1:
        ax.legend(handles, [plain(curve.label) for curve in curves], frameon=False)
    ax.set(xlabel=plain(x), ylabel=plain(y))
    ax.set_title(f"{100 * level:g}% confidence (dark) and prediction (light)", fontsize="medium")
    return ax


def decomposition(parts: Parts, ax: Any, heading: str = "") -> Any:
    [ax] = axes_for(ax, 1)
    order = np.argsort(parts.x, kind="stable")
    x, fitted = parts.x[order], parts.fitted[order]
    y, total = fitted + parts.residuals[order], parts.ss_model + parts.ss_resid
    shown = np.unique(np.linspace(0, x.size - 1, min(x.size, _MOST_DEVIATIONS)).round().astype(int))
    gap, base = 0.005 * np.ptp(x), np.full(x.size, parts.baseline)
    for shift, low, high, colour, label in (
        (-gap, base, y, _TOTAL, f"total: SST = {total:.4g}"),
        (0, base, fitted, _REGRESSION, f"regression: SSR = {parts.ss_model:.4g}"),
        (gap, fitted, y, _ERROR, f"error: SSE = {parts.ss_resid:.4g}"),
    ):
        ax.vlines(x[shown] + shift, low[shown], high[shown], colour, linewidth=1.3, label=label)
    ax.axhline(parts.baseline, color=_TOTAL, linestyle="--", linewidth=1)
    ax.plot(x, fitted, color=_REGRESSION)
    _points(ax, x, y, color="black")
    ax.set(xlabel=plain(parts.x_name), ylabel=plain(parts.y_name))
    r2 = parts.ss_model / total if total else np.nan
    ax.set_title(f"{heading}R² = SSR / SST = {r2:.3f}", fontsize="medium")
    ax.legend(
        frameon=False,
        fontsize="small",
        loc="upper left" if fitted[-1] >= fitted[0] else "upper right",
    )
    return ax


def variance_panels(parts: Parts, estimate: float, variances: Sequence[float], ax: Any) -> Any:
    axes = axes_for(ax, len(variances))
    for one, variance in zip(axes, variances, strict=True):
        decomposition(parts.scaled(variance / estimate), one, f"σ² = {variance:.3g}:  ")
    limits = np.array([one.get_ylim() for one in axes])
    for one in axes:
        one.set_ylim(limits.min(), limits.max())
    return axes


def is_interactive() -> bool:
    """Whether figures get a window or a live widget, and not just a file or an image."""
    pyplot = load_pyplot()
    figure = pyplot.figure()
    canvas = type(figure.canvas)
    pyplot.close(figure)
    return bool(canvas.required_interactive_framework) or "WebAgg" in str(canvas.__mro__)


def variance_slider(parts: Parts, estimate: float) -> Any:
    """Draw the decomposition with a slider for σ², kept alive as ``figure.slider``."""
    from matplotlib.widgets import Slider

    figure, (ax, below) = load_pyplot().subplots(2, 1, height_ratios=[14, 1], layout="constrained")
    limits = decomposition(parts.scaled(4.0), ax).get_ylim()

    def show(variance: float) -> None:
        ax.clear()
        decomposition(parts.scaled(variance / estimate), ax, f"σ² = {variance:.3g}:  ").set_ylim(
            limits
        )

    figure.slider = Slider(below, "σ²", 0.0, 4 * estimate, valinit=estimate, valfmt="%.3g")
    figure.slider.on_changed(show)
    show(estimate)
    return ax


def observed(fitted: Any, y: Any, name: str, r2: float, ax: Any) -> Any:
    [ax] = axes_for(ax, 1)
    _points(ax, fitted, y)
    ax.axline((fitted[0], fitted[0]), slope=1, color="black", linewidth=1)
    ax.set(xlabel="fitted value", ylabel=plain(name))
    ax.set_title(f"R² = {r2:.3f}", fontsize="medium")
    return ax


def _trend(ax: Any, x: Any, y: Any) -> None:
    """A running mean with normal weights, over at most a few thousand of the points."""
    known = np.flatnonzero(~np.isnan(y))
    x, y = (values[known[:: 1 + known.size // _MOST_VECTOR_POINTS]] for values in (x, y))
    if x.size and np.ptp(x) > 0:
        grid = np.unique(np.quantile(x, np.linspace(0, 1, 50), method="nearest"))
        width = np.ptp(x) * 0.2 * x.size**-0.2
        weights = np.exp(-0.5 * ((grid[:, None] - x) / width) ** 2)
        ax.plot(grid, weights @ y / weights.sum(axis=1), color=_ERROR, linewidth=1.2)


def residuals(rows: Residuals, rank: int, ax: Any) -> Any:
    if ax is None:
        ax = load_pyplot().subplots(2, 2, figsize=(8.4, 6.4), layout="constrained")[1]
    axes, z = axes_for(ax, 4), rows.standardized
    panels = (
        ("Residuals against fitted", "fitted value", rows.fitted, "residual", rows.raw),
        ("Normal Q-Q", "normal quantile", rows.normal_scores, "standardized residual", z),
        (
            "Scale-location",
            "fitted value",
            rows.fitted,
            "√|standardized residual|",
            np.sqrt(abs(z)),
        ),
        ("Residuals against leverage", "leverage", rows.leverage, "standardized residual", z),
    )
    for one, (title, x_name, x, y_name, y) in zip(axes, panels, strict=True):
        _points(one, x, y)
        one.set(xlabel=x_name, ylabel=y_name)
        one.set_title(title, fontsize="medium")
        extremes = np.nan_to_num(rows.cooks_distance if one is axes[3] else abs(z))
        for k in np.argsort(-extremes)[:_LABELLED]:
            offset = {"xytext": (3, 3), "textcoords": "offset points", "fontsize": "x-small"}
            one.annotate(str(rows.rows[k]), (x[k], y[k]), **offset)
    for one, panel in zip(axes[::2], panels[::2], strict=True):
        _trend(one, panel[2], panel[4])
    for one in axes[::3]:
        one.axhline(0, color="0.6", linewidth=0.8, zorder=0)
    axes[1].axline((0, 0), slope=1, color="0.6", linewidth=0.8, zorder=0)
    leverage = np.linspace(1e-3, 1, 200) * np.clip(1.05 * rows.leverage.max(), 1e-9, 1.0)
    contour = np.sqrt(0.5 * rank * (1 - leverage) / leverage)
    axes[3].set_ylim(axes[3].get_ylim())
    lines = axes[3].plot(
        leverage, np.column_stack([contour, -contour]), "--", color=_ERROR, linewidth=0.8
    )
    if contour.min() < np.abs(axes[3].get_ylim()).max():
        axes[3].legend(lines[:1], ["Cook's distance 0.5"], frameon=False, fontsize="small")
    return axes


def variance_shares(shares: Mapping[str, Any], ax: Any) -> Any:
    """A box for each source's shares across the responses, or a bar if there is one response."""
    [ax] = axes_for(ax, 1)
    names, values = list(map(plain, shares)), [x[~np.isnan(x)] for x in shares.values()]
    if all(x.size == 1 for x in values):
        ax.bar(names, np.concatenate(values), width=0.5)
    else:
        ax.boxplot(values, tick_labels=names, whis=(1, 99), showfliers=False, widths=0.5)
    ax.set(ylabel="share of the variance", ylim=(-0.02, 1.02))
    return ax
