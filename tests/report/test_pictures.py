"""What the pictures of one fit draw."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from twins import close

import fastanova as fa
from fastanova.report import fit_plots

KINDS = ["fit", "decomposition", "variance", "observed", "residuals"]


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.fixture
def data(rng):
    x = rng.uniform(1, 5, 30)
    frame = pd.DataFrame(
        {"x": x, "z": rng.normal(size=30), "g": list("abc") * 10, "$k$": [0, 1] * 15}
    )
    return frame.assign(y=np.where(np.arange(30) == 4, np.nan, x + rng.normal(size=30)))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "right", ["x", "0 + x", "poly(x, 2) * g + z", "g", "g * factor(`$k$`)", "log(x):z"]
)
def test_every_kind_of_model_is_drawn(data, kind, right):
    axes = np.ravel(fa.lm(f"y ~ {right}", data, weights="x").plot(kind))
    axes[0].figure.canvas.draw()
    assert axes.size == {"variance": 3, "residuals": 4}.get(kind, 1)


def test_the_deviations_are_those_of_the_sums(data):
    fit, given = fa.lm("y ~ x", data), pyplot.subplots()[1]
    assert fit.plot("decomposition", ax=given) is given
    sums = [sum((b[1] - a[1]) ** 2 for a, b in lines.get_segments()) for lines in given.collections]
    close(sums, [fit.ss_total, fit.ss_model, fit.ss_resid])
    assert f"SSE = {fit.ss_resid:.4g}" in given.get_legend().texts[2].get_text()


def test_the_bands_are_the_predictions(data):
    fit = fa.lm("y ~ log(x) + g", data)
    ax = fit.plot("fit", level=0.8)
    points, (x, line) = ax.lines[2].get_ydata(), ax.lines[3].get_data()
    close(points, data.y[data.g == "b"].dropna())
    for band, interval in zip(ax.collections[2:4], ["prediction", "confidence"], strict=True):
        expected = fit.predict({"x": x, "g": "b"}, interval, 0.8)
        close(line, expected.fit)
        close(band.get_paths()[0].vertices[:, 1].max(), expected.high.max())


def test_the_slider_moves_r2(data, monkeypatch):
    assert not fit_plots.is_interactive()
    monkeypatch.setattr(fit_plots, "is_interactive", lambda: True)
    fit = fa.lm("y ~ x", data)
    ax = fit.plot("variance")
    assert ax.get_title().endswith(f"{fit.r2:.3f}")
    ax.figure.slider.set_val(2 * fit.sigma2)
    assert ax.get_title().endswith(f"{fit.ss_model / (fit.ss_model + 2 * fit.ss_resid):.3f}")


@pytest.mark.parametrize("kind", KINDS)
def test_one_of_a_batch(rng, data, kind):
    x, y = rng.normal(size=(2, 3, 20))
    for fit in (fa.lm("y ~ log(x)", data, by="g"), fa.ols(x[0], y.T), fa.ols_stack(x, y)):
        assert np.ravel(fit[1].plot(kind))[0].has_data()
        with pytest.raises(ValueError, match="Select one"):
            fit.plot(kind)
    close(np.sort(fit[1].plot().lines[0].get_xdata()), np.sort(x[1]))


def test_bad_calls(data):
    fit = fa.lm("y ~ x", data)
    with pytest.raises(ValueError, match="kind must"):
        fit.plot("qq")
    with pytest.raises(TypeError, match="takes no x="):
        fit.plot("observed", x="x")
    with pytest.raises(ValueError, match="name a predictor"):
        fit.plot(x="z")
    with pytest.raises(ValueError, match="needs 4 axes"):
        fit.plot("residuals", pyplot.subplots()[1])
