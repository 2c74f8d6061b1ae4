"""Small inputs on which other tools go wrong. Expected values are from exact arithmetic."""

import numpy as np
import pandas as pd
import pytest
from twins import BATCH, close

import fastanova as fa
from fastanova import Status

NAN = np.nan


@pytest.fixture(params=["lone", "in a batch"])
def lm(request, rng):
    """Fit ``y``, alone or among ordinary responses that take the vector routes."""

    def fit(right, data, **options):
        y = np.asarray(data["y"])
        if request.param == "lone":
            return fa.lm(f"y ~ {right}", data, **options)
        Y = rng.normal(size=(len(y), BATCH)).astype(y.dtype)
        Y[:, 40] = y
        return fa.lm(f"~ {right}", data, y=Y, **options)[40]

    return fit


def check(table, term, df, ss, F, p):
    row = table.terms.index(term)
    close([table.df[row], table.ss[row], table.F[row], table.p[row]], [df, ss, F, p])


def test_constant_response(lm):
    with pytest.warns(fa.FitWarning, match="constant"):
        fit = lm("x", {"x": [0.4, 1.9, 2.3, 3.8, 5.1, 6.6, 7.2], "y": [0.7] * 7})
    assert fit.status == Status.CONSTANT
    assert list(fit.coef) == [0.7, 0]
    assert (fit.ss_model, fit.ss_resid, fit.ss_total, fit.df_resid) == (0, 0, 0, 5)
    check(fit.anova(), "x", 1, 0, NAN, NAN)
    assert np.isnan([*fit.t, *fit.p, fit.r2, fit.adj_r2, fit.overall.F]).all()


@pytest.mark.parametrize("right", ["x", "0 + g + x"])
def test_rounding_noise_on_a_constant_is_constant(lm, right):
    data = {"x": np.arange(8), "g": list("aabbaabb"), "y": [0.3, 0.1 + 0.2] * 4}
    with pytest.warns(fa.FitWarning, match="constant"):
        fit = lm(right, data)
    assert fit.status == Status.CONSTANT
    assert np.isnan([*fit.anova().F, *fit.anova(2).F, fit.overall.F]).all()


def test_constant_predictor(lm):
    with pytest.warns(fa.FitWarning, match="aliased"):
        fit = lm("x", {"y": [2.1, 3.4, 1.9, 5.6, 4.4, 6.1, 5.2], "x": [0.7] * 7})
    close(fit.coef, [4.1, NAN])
    check(fit.anova(), "x", 0, 0, NAN, NAN)
    close([fit.df_resid, fit.ss_resid, fit.r2], [6, 16.88, 0])


def test_perfect_fit(lm):
    data = {
        "x": [1, 2, 4, 5, 7, 8, 11],
        "z": [3, 1, 4, 1, 5, 9, 2],
        "y": [0.4, 0.7, 1.3, 1.6, 2.2, 2.5, 3.4],
    }
    with pytest.warns(fa.FitWarning, match="perfect"):
        fit, simple = lm("x + z", data), lm("x", data)
    assert fit.status == Status.PERFECT_FIT
    close(fit.coef, [0.1, 0.3, 0])
    close(fit.p, [0, 0, NAN])
    assert (fit.r2, fit.ss_resid) == (1, 0)
    assert not fit.residuals().any()
    check(fit.anova(2), "x", 1, 5.9327245508982036, np.inf, 0)
    check(fit.anova(2), "z", 1, 0, NAN, NAN)
    assert (simple.overall.F, simple.overall.p) == (np.inf, 0)


@pytest.mark.parametrize("origin", [1_800_000_000, 1_800_000_000_000, -1_800_000_000])
def test_timestamps(lm, origin):
    t = origin + np.array([0, 3, 7, 12, 14, 19])
    fit = lm("t", {"t": t, "y": [1.2, 1.9, 2.4, 3.9, 4.1, 5.6]})
    check(fit.anova(), "t", 1, 13.208372574667539, 293.58339390415274, 6.8059721968110195e-5)
    close(
        [fit.coef[1], fit.se[1], fit.r2],
        [0.2276651406147809, 0.013287118079793601, 0.98655838974237809],
    )
    close((fit.residuals() ** 2).sum(), 0.17996075866579464)


def test_a_duration_is_aliased_with_its_start_and_end(lm, rng):
    start, duration = 1.8e9 + rng.uniform(0, 1e3, 20), rng.uniform(1, 9, 20)
    data = {"start": start, "end": start + duration, "duration": duration, "y": rng.normal(size=20)}
    with pytest.warns(fa.FitWarning, match="aliased"):
        assert list(lm("start + end + duration", data).anova().df) == [1, 1, 0]


def test_float32_with_a_large_mean(lm):
    y = np.float32([4096.25, 4096.5, 4096.0, 4096.75, 4097.25, 4097.5, 4097.0, 4098.0])
    fit = lm("g", {"y": y, "g": list("aaaabbbb")})
    check(fit.anova(), "g", 1, 2.2578125, 15.763636363636364, 0.0073640592242113281)
    close([fit.ss_resid, fit.r2], [0.859375, 0.72431077694235589])


def test_missing_values_in_some_responses():
    data = {
        "x": [0, 1, 2, 0, 1, 2, 1, 0],
        "y1": [1.0, 2.2, 2.9, 1.4, 1.7, 3.6, 2.5, 0.6],
        "y2": [0.8, 2.0, NAN, 1.1, 2.4, 3.3, NAN, 1.3],
    }
    fit = fa.lm("cbind(y1, y2) ~ x", data)
    assert list(fit.n) == [8, 6]
    check(
        fit.sel("y1").anova(),
        "x",
        1,
        6.1769551282051282,
        41.558582518688902,
        0.00065965690662478302,
    )
    check(
        fit.sel("y2").anova(),
        "x",
        1,
        4.1813333333333333,
        80.798711755233494,
        0.00084787611007615471,
    )
    close(fit.se[1], [0.17461017600826317, 0.12459935794377112])


@pytest.mark.usefixtures("degenerate")
def test_empty_cell_and_nested_labels(lm):
    data = {
        "a": list("ppppppqqqq"),
        "b": list("uuvvwwuuvv"),
        "y": [3.1, 3.7, 5.2, 4.6, 9.4, 8.8, 4.4, 5.0, 7.9, 7.1],
    }
    fit = lm("a * b", data)
    check(fit.anova(1), "a", 1, 0.216, 1.0384615384615385, 0.35492750519777523)
    check(fit.anova(2), "a", 1, 7.605, 36.5625, 0.0017831410082153988)
    for kind in (1, 2):
        check(fit.anova(kind), "b", 2, 41.915, 100.75721153846154, 9.1211382793335045e-5)
        check(fit.anova(kind), "a:b", 1, 0.845, 4.0625, 0.099934176237732209)
    with pytest.raises(ValueError, match=r"cell \(a=q, b=w\) is empty"):
        fit.anova(3)
    data["n"] = [a + b for a, b in zip(data["a"], data["b"], strict=True)]
    check(lm("a + a:n", data).anova(), "a:n", 3, 42.76, 68.525641025641026, 0.00017547380291044731)


def test_integer_labels(lm):
    data = {"g": [1, 1, 1, 2, 2, 2, 3, 3, 3], "y": [2.0, 2.6, 2.3, 6.1, 5.5, 6.4, 2.4, 2.9, 2.2]}
    factor, number = lm("factor(g)", data).anova(), lm("g", data).anova()
    check(factor, "factor(g)", 2, 25.98, 90.627906976744186, 3.2896357996529304e-5)
    check(number, "g", 1, 0.06, 0.015683345780433159, 0.90385969667337587)
    assert (factor.kinds, number.kinds) == (["factor"], ["numeric"])
    assert "numeric: g" in str(number)
    close(fa.oneway(data["y"], data["g"]).F, 90.627906976744186)


@pytest.mark.parametrize("reference", [None, {"a": "q"}, {"a": "q", "b": "v"}])
def test_type_three_ignores_the_coding(lm, reference):
    y = [4.2, 5.1, 4.7, 5.0, 5.9, 4.9, 4.3, 8.8, 9.6, 8.1, 9.0]
    table = lm(
        "a * b", {"a": list("pppppqqqqqq"), "b": list("uuuvvuuvvvv"), "y": y}, reference=reference
    ).anova(type=3)
    check(table, "a", 1, 7.1232017543859649, 23.309269472864085, 0.001903915025658427)
    check(table, "b", 1, 16.160043859649123, 52.880548664219958, 0.00016674681418805026)
    check(table, "a:b", 1, 7.7000438596491228, 25.196871219732229, 0.0015310575898003156)


def test_type_one_keeps_the_written_order(lm):
    data = {
        "x": [1.0, 2.0, 2.5, 3.5, 5.0, 6.0, 6.5, 8.0],
        "g": list("aaaabbbb"),
        "y": [1.4, 2.1, 3.0, 3.4, 5.3, 5.8, 6.9, 7.9],
    }
    table = lm("x + g", data).anova()
    check(table, "x", 1, 38.052155621742368, 517.3838406896077, 3.0536545126975099e-6)
    check(table, "g", 1, 0.055108157785191222, 0.74928922849090361, 0.42627594444372676)


def test_baseline_without_an_intercept(lm):
    data = {"g": list("aaabbb"), "x": [1, 2, 3, 4, 5, 6], "y": [10.2, 9.7, 10.4, 10.1, 10.6, 9.9]}
    line, means = lm("0 + x", data), lm("0 + g", data)
    check(line.anova(), "x", 1, 501.37318681318681, 21.37198672289046, 0.0057199445024350724)
    close(
        [line.coef[0], line.se[0], line.r2],
        [2.3472527472527473, 0.50773535805296428, 0.81040487952088644],
    )
    assert "about zero" in str(line.summary())
    check(means.anova(), "g", 2, 618.15, 2377.5, 7.0646162030240001e-7)
    close(
        [means.df_model, means.ss_model, means.overall.F, means.r2],
        [1, 0.015, 0.11538461538461538, 0.028037383177570093],
    )
    assert "about the mean" in str(means.summary())


def test_p_underflows_but_its_log_does_not():
    x = np.arange(200)
    test = fa.ols(x, x[:, None] + ((7 * x) % 5 - 2)[:, None] / np.array([4, 8])).overall
    close(test.F, [5281452.2673467857, 21124224.74262996])
    close(test.neg_log10_p, [439.43127338159598, 499.03078518389942])
    assert list(test.p) == [0, 0]
    assert list(test.top(2).response) == [1, 0]


def test_labels_in_a_different_order():
    g = pd.Series({"s1": 0, "s2": 0, "s3": 0, "s4": 1, "s5": 1, "s6": 1})
    y = pd.Series({"s4": 7.9, "s1": 2.2, "s6": 8.4, "s2": 1.8, "s5": 7.5, "s3": 2.6})
    frame = g.to_frame("g")
    for call in (
        lambda: fa.lm("y ~ g", {"y": y, "g": g}),
        lambda: fa.lm("~ g", frame, y=y),
        lambda: fa.lm("~ g", {"g": g}, y=y.to_frame()),
        lambda: fa.lm("~ g", frame, y={"y": y}),
        lambda: fa.lm("~ g", frame, y=y.to_numpy(), weights=y),
        lambda: fa.ols(g, y),
        lambda: fa.oneway(y, g),
    ):
        with pytest.raises(ValueError, match="different pandas indexes"):
            call()
    close(fa.ols(g, y.loc[g.index]).coef[1], 5.7333333333333333)


@pytest.mark.parametrize("dtype", ["Int64", "Float64", "int64[pyarrow]", "object"])
def test_nullable_types(lm, dtype):
    x = pd.Series([3, 5, None, 8, 9, 12, 14], dtype=dtype)
    fit = lm("x", pd.DataFrame({"x": x, "y": [1.1, 2.3, 2.0, 3.1, 4.2, 4.9, 6.3]}))
    assert fit.n == 6
    check(fit.anova(), "x", 1, 17.111842105263158, 169.77806788511749, 0.00020022774752688701)


def test_awkward_names():
    data = {
        "IL-6": [2.3, 2.9, 4.1, 3.6, 5.2, 6.0, 7.7],
        "C": list("aabbaab"),
        "donor's site": list("nnnnsss"),
    }
    fit = fa.lm("`IL-6` ~ C + `donor's site`", data)
    assert fit.responses == "IL-6"
    check(fit.anova(2), "C", 1, 4.2135, 18.439824945295405, 0.012704196971771086)
    check(
        fit.anova(2),
        "donor's site",
        1,
        18.592666666666667,
        81.368344274252371,
        0.00083650753924139193,
    )
    assert fit.test("`donor's site`").F == fit.test("donor's site").F


def test_no_residual_df(lm):
    with pytest.warns(fa.FitWarning, match="without residual df"):
        fit = lm(
            "a * b", {"a": list("pppqqq"), "b": list("uvwuvw"), "y": [2.4, 3.9, 3.1, 5.0, 6.8, 5.3]}
        )
    assert (fit.status, fit.df_resid, fit.ss_resid) == (Status.NO_RESIDUAL_DF, 0, 0)
    close(fit.anova().ss, [9.8816666666666667, 2.8633333333333333, 0.12333333333333333])
    assert np.isnan([*fit.anova().F, *fit.anova().p, *fit.se, fit.sigma2, fit.adj_r2]).all()


def test_a_degenerate_group_stops_nothing():
    data = {
        "k": [0, 0, 0, 0, 1, 1, 1],
        "x": [1, 2, 3, 4, 0, 0, 0],
        "y": [1.2, 1.9, 3.4, 3.9, 1, 2, 4],
    }
    with pytest.warns(fa.FitWarning, match="1 aliased"):
        fit = fa.lm("y ~ x", data, by="k")
    close(fit.coef, [[0.2, 7 / 3], [0.96, NAN]])


def test_a_dead_column_is_not_counted():
    data = {
        "x": [0, 0, 0, 0, 1, 1, 1, 1],
        "y1": [1.2, 0.4, 1.9, 0.8, 2.6, 1.5, 3.1, 2.2],
        "y2": [0.5, 1.7, 0.9, 1.4, 1.0, 0.3, 1.6, 1.2],
        "y3": [0.7] * 8,
    }
    with pytest.warns(fa.FitWarning):
        frame = fa.lm("cbind(y1, y2, y3) ~ x", data).test("x").to_frame("bonferroni")
    close(frame.statistic, [7.5101058710298364, 0.069164265129682997, NAN])
    close(frame.p_adjusted, [2 * frame.p_value[0], 1, NAN])
    close(fa.adjust([0.004, NAN, 0.03, 0.2]), [0.012, NAN, 0.045, 0.2])


def test_the_textbook_summary():
    fit = fa.from_summary(n=19, x_mean=15.719, y_mean=75.211, sxx=40.805, syy=556.078, sxy=120.001)
    assert (round(fit.coef[1], 3), round(fit.se[1], 4)) == (2.941, 0.5412)
    assert round(fit.overall.critical(0.05), 2) == 4.45
    assert fit.anova().format("textbook").split("\n")[-7:] == [
        "Source      df      SS      MS     F*",
        "Regression   1  352.90  352.90  29.53",
        "Error       17  203.17   11.95       ",
        "Total       18  556.08               ",
        "",
        "Critical value: F(0.95; 1, 17) = 4.45",
        "Decision: F* = 29.53 > 4.45, so reject H0 (no regression relation) at alpha = 0.05.",
    ]
