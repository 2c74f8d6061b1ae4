"""Draw plain arrays with matplotlib."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastanova.runtime.extras import optional

_Z_95 = 1.96


class Curve(NamedTuple):
    label: str
    x: Any
    y: Any
    mcse: Any
    exact: Any


class Histogram(NamedTuple):
    name: str
    edges: Any
    heights: Any
    points: Any
    density: Any


def plain(text: object) -> str:
    """Escape dollar signs, between which Matplotlib would read mathematics."""
    return str(text).replace("$", r"\$")


def load_pyplot() -> Any:
    return optional("matplotlib.pyplot", "plotting", "plot")


def axes_for(ax: Any, count: int) -> Any:
    if ax is not None:
        if np.size(ax) != count:
            raise ValueError(f"this plot needs {count} axes, not {np.size(ax)}")
        return np.ravel(ax)
    size = (6.4, 4.2) if count == 1 else (3.8 * count, 3.4)
    return np.ravel(
        np.array(load_pyplot().subplots(1, count, figsize=size, layout="constrained")[1])
    )


def _draw_curves(ax: Any, curves: Sequence[Curve], x: str, y: str, legend: bool = True) -> None:
    handles = []
    for curve in curves:
        named = curve.x.dtype.kind not in "fiu"
        places = list(map(plain, curve.x)) if named else curve.x
        style = "o:" if np.isnan(curve.exact).all() and not named else "o"
        handles.append(
            ax.errorbar(places, curve.y, _Z_95 * curve.mcse, fmt=style, markersize=4, capsize=2)
        )
        ax.plot(
            places,
            curve.exact,
            "_" if named else "-",
            color=handles[-1][0].get_color(),
            markersize=20,
            linewidth=1.2,
            zorder=1,
        )
    ax.set(xlabel=plain(x), ylabel=plain(y))
    if legend and any(curve.label for curve in curves):
        ax.legend(
            handles, [plain(curve.label) for curve in curves], fontsize="small", frameon=False
        )


def power(curves: Sequence[Curve], x: str, term: str, alpha: float, ax: Any) -> Any:
    [ax] = axes_for(ax, 1)
    _draw_curves(ax, curves, x, f"rejection rate of {term}")
    ax.axhline(alpha, color="grey", linewidth=0.8, linestyle="--", zorder=0)
    ax.set_title("Simulated, with 95% error bars; solid lines are exact", fontsize="medium")
    ax.set_ylim(bottom=0)
    return ax


def variance(shares: Sequence[Curve], variances: Sequence[Curve], ax: Any) -> Any:
    axes = axes_for(ax, 2)
    _draw_curves(axes[0], shares, "σ²", "mean R² (lines: the population's)")
    _draw_curves(axes[1], variances, "σ²", "mean estimate of σ² (lines: exact)", legend=False)
    return axes


def histograms(panels: Sequence[Histogram], ax: Any) -> Any:
    axes = axes_for(ax, len(panels))
    for one, panel in zip(axes, panels, strict=True):
        one.stairs(panel.heights, panel.edges, fill=True, alpha=0.45, label="simulated")
        if panel.density is not None:
            one.plot(panel.points, panel.density, color="black", linewidth=1.2, label="exact")
        one.set_xlabel(panel.name)
    axes[0].set_ylabel("density")
    axes[0].legend(frameon=False)
    return axes


def p_histogram(counts: Any, edges: Any, ax: Any) -> Any:
    [ax] = axes_for(ax, 1)
    ax.stairs(counts, edges, fill=True, alpha=0.6)
    ax.axhline(counts.mean(), color="black", linewidth=1, linestyle="--", label="if all were null")
    ax.set(xlabel="p-value", ylabel="tests", xlim=(0, 1))
    ax.legend(frameon=False)
    return ax


def _within_view(strength: Any) -> Any:
    """Cap -log10 p, so that a p-value of exactly 0 is drawn just above the others."""
    return np.minimum(strength, 1.1 * strength[np.isfinite(strength)].max(initial=1.0))


def p_quantiles(expected: Any, observed: Any, band: Sequence[Any], ax: Any) -> Any:
    [ax] = axes_for(ax, 1)
    ax.fill_between(expected, *band, color="0.85", label="95% of independent nulls")
    ax.plot(expected, expected, color="black", linewidth=1)
    ax.plot(expected, _within_view(observed), ".", markersize=4, rasterized=True)
    ax.set(xlabel="expected −log10 p", ylabel="observed −log10 p")
    ax.legend(frameon=False, loc="upper left")
    return ax


def volcano(estimate: Any, name: str, strength: Any, found: Any, rate: float, ax: Any) -> Any:
    [ax] = axes_for(ax, 1)
    height, label = (
        _within_view(strength),
        f"{found.sum():,} at a false discovery rate of {rate:.0%}",
    )
    style = {"markersize": 3, "rasterized": True}
    ax.plot(estimate[~found], height[~found], ".", color="0.65", **style)
    ax.plot(estimate[found], height[found], ".", color="C3", label=label, **style)
    ax.set(xlabel=plain(name), ylabel="−log10 p")
    ax.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), markerscale=3)
    return ax


def resampled(draws: Any, name: str, observed: float, note: str, ends: Any, ax: Any) -> Any:
    """Draw a histogram of draws. ``note`` labels the interval's ``ends``, or else ``observed``."""
    finite = draws[np.isfinite(draws)]
    if not finite.size:
        raise ValueError(f"{name} has no resampled values to draw")
    [ax] = axes_for(ax, 1)
    ax.hist(finite, bins=min(60, 1 + int(2 * finite.size**0.5)), alpha=0.6, density=True)
    ax.axvline(
        observed, color="black", label="estimate" if ends is not None else f"observed, {note}"
    )
    if ends is not None and np.isfinite(ends).all():
        ax.axvspan(*ends, color="0.85", zorder=0, label=f"{note} interval")
    ax.set(xlabel=plain(name), ylabel="density")
    ax.legend(frameon=False)
    return ax
