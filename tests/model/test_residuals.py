"""What goes back to the rows, in the shared basis and for many new rows, against lone fits."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats
from twins import BATCH, close

import fastanova as fa
from fastanova.model.fitting.equal_rows import row_codes

pytestmark = pytest.mark.usefixtures("degenerate")

LAYOUTS = {
    "C": lambda Y: Y,
    "F": np.asfortranarray,
    "float32": lambda Y: Y.astype("f4"),
    "reversed": lambda Y: Y[::-1, ::-1].copy()[::-1, ::-1],
}
WEIGHTS = {
    "none": lambda rng, Y: None,
    "by row": lambda rng, Y: rng.uniform(0.1, 9, len(Y)),
    "with a zero": lambda rng, Y: 1.0 * (np.arange(len(Y)) != 2),
    "by cell": lambda rng, Y: rng.uniform(0.1, 9, Y.shape) * (rng.random(Y.shape) > 0.03),
}


@pytest.mark.parametrize("weighting", WEIGHTS)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("rows", [7, 45, 301])
def test_a_batch_has_the_rows_of_its_lone_fits(rng, rows, layout, weighting):
    x = 1.8e9 + np.arange(rows) % 5.0
    x[-1] = np.nan
    Y = rng.normal(size=(rows, BATCH)) + 1e3
    Y[1, ::3], Y[:, 4], Y[:, 5], Y[0, 7] = np.nan, 3.0, x - 1.8e9, np.inf
    Y, weights = LAYOUTS[layout](Y), WEIGHTS[weighting](rng, Y)
    fit = fa.ols(x, Y, weights=weights)
    found = fit.residuals(), fit.fitted(), *fit.influence()
    for j in (0, 1, 4, 5, 7, BATCH - 1):
        own = weights[:, j] if weighting == "by cell" else weights
        lone = fa.ols(x, Y[:, j : j + 1], weights=own)
        expected = lone.residuals(), lone.fitted(), *lone.influence()
        for values, right in zip(found, expected, strict=True):
            close(values[:, j], right[:, 0], 1e-9, atol=1e-12)
        if rows > 7:
            close(fit.lack_of_fit().F[j], lone.lack_of_fit().F[0], 1e-10)


@pytest.mark.parametrize("curvature", [0, 1e-6, 1e6])
def test_lack_of_fit_whichever_part_is_tiny(rng, curvature):
    x, noise = np.arange(40.0) % 4, np.repeat(rng.integers(-9, 9, 5), 8) * np.repeat([1, -1] * 5, 4)
    y = noise + 2.0 ** np.round(np.log2(curvature or 1)) * (curvature > 0) * (x - 1.5) ** 2
    lack = 40 * (y[1] - y[0]) ** 2 / 4
    for Y in (y[:, None], np.tile(y[:, None], BATCH)):
        close(fa.ols(x, Y).lack_of_fit().F[0], lack / 2 / (noise @ noise / 36), 1e-8, atol=1e-25)


@given(arrays(float, (40, 2), elements=st.sampled_from([0.0, -0.0, 1.0, 1 + 2e-16, -1.0, 1e300])))
def test_equal_rows_get_one_code(values):
    codes = row_codes(values, np.array([0, 25, 40]))
    for part in (slice(25), slice(25, 40)):
        assert codes[part].tolist() == pd.factorize(pd.Series(map(tuple, values[part])))[0].tolist()


@pytest.mark.parametrize("cov", ["classical", "HC3"])
@pytest.mark.parametrize(
    "formula", ["t + poly(x, 3) + g", "0 + x + t", "0 + g + x", "x + I(2 * x)"]
)
@pytest.mark.parametrize("responses", [1, 5, BATCH])
def test_many_new_rows_are_predicted_as_each_is_alone(rng, responses, formula, cov):
    def table(rows):
        columns = {"x": rng.normal(size=rows), "t": 1.8e9 + 100 * rng.random(rows)}
        return pd.DataFrame(columns | {"g": np.resize(list("abc"), rows)})

    data, new, Y = table(60), table(3000), 50 + rng.normal(size=(60, responses))
    Y[:9, 1::2], new.loc[1, "x"] = np.nan, np.nan
    fit = fa.lm(f"~ {formula}", data, y=Y, cov=cov)
    means, found = fit.predict(new), fit.predict(new, "prediction")
    for row in (0, 1, 1500, 2999):
        alone = fit.predict(new[row : row + 1], "prediction")
        close(np.array(found)[:, row], np.array(alone)[:, 0], 1e-12)
        close(means[row], alone.fit[0], 1e-12)


def test_a_robust_prediction_interval(rng):
    x = rng.normal(size=50)
    fit = fa.ols(x, x * rng.normal(size=50), cov="HC1")
    half = stats.t.isf(0.025, 48) * np.sqrt(fit.se[0] ** 2 + fit.sigma2 / 4)
    close(fit.predict([0], "prediction", weights=4).high, [fit.coef[0] + half])


@pytest.mark.parametrize("rows", [2, 200])
@pytest.mark.parametrize("interval", [None, "confidence"])
@pytest.mark.parametrize("kind", ["shared", "only its own rows", "stacked"])
def test_new_rows_need_not_add_up_to_the_constant(kind, interval, rows):
    X, y = np.array([[1, 0], [1, 0], [0, 1], [0, 1], [1, 1]]), np.array([1, 2, 5, 6, np.nan])
    fit = {
        "shared": lambda: fa.ols(X[:4], y[:4, None], False),
        "only its own rows": lambda: fa.ols(X, np.column_stack([y, np.arange(5)]), False),
        "stacked": lambda: fa.ols_stack(X[None], y[None], False),
    }[kind]()
    found = fit.predict(np.resize([[1, 1], [0, 0]], (rows, 2)), interval)
    close((found.fit if interval else found)[:, 0], np.resize([7, 0], rows), atol=1e-14)


def test_an_infinite_response_keeps_the_df_of_its_rows():
    x, Y = np.arange(6), np.column_stack([[1, 2, 4, 3, 7, np.inf], np.arange(6) ** 2])
    test = fa.ols(x // 2, Y).lack_of_fit()
    assert (test.df.tolist(), test.df_resid.tolist()) == ([1, 1], [3, 3])
    with pytest.raises(ValueError, match="no two rows"):
        fa.ols(x, Y).lack_of_fit()


@pytest.mark.parametrize(("scale", "weight"), [(1e-309, 1), (1e300, 1), (1, 1e-300)])
def test_rows_at_the_ends_of_float64(scale, weight):
    x, y = np.arange(6) // 2, np.array([1, 2, 4, 3, 7, 5])
    usual, fit = fa.ols(x, y), fa.ols(x, y * scale, weights=np.full(6, weight))
    close(fit.influence(), usual.influence(), 1e-11)
    close(fit.lack_of_fit().F, usual.lack_of_fit().F, 1e-11)
    expected = usual.predict([1e6], "prediction" if weight == 1 else "confidence")
    close(fit.predict([1e6], "prediction", weights=1), np.multiply(expected, scale), 1e-11)


def test_one_residual_df_leaves_none_to_studentize_by(rng):
    assert np.isnan(fa.ols([1, 2, 4], rng.normal(size=(3, 20))).influence().studentized).all()
