"""Selecting, frames, comparing and printing."""

import pickle
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from twins import BATCH, close, same_fit

import fastanova as fa


@pytest.fixture
def data(rng):
    return pd.DataFrame(
        {"x": rng.normal(size=30), "g": np.tile(list("abc"), 10), "y": rng.normal(size=30)}
    )


@pytest.fixture
def Y(rng):
    values = rng.normal(size=(30, BATCH))
    values[:3, 1] = np.nan
    return pd.DataFrame(values, columns=[f"gene{j}" for j in range(BATCH)])


@pytest.fixture
def fit(data, Y):
    return fa.lm("~ x + g", data, y=Y)


def test_shapes(fit):
    for one, axis in ((fit, (BATCH,)), (fit[0], ()), (fit[:1], (1,)), (fit[:0], (0,))):
        table = one.anova(2)
        assert {np.shape(x) for x in (one.coef, one.se, one.t, one.p, *one.confint())} == {
            (4, *axis)
        }
        assert {
            np.shape(x)
            for x in (
                one.n,
                one.df_model,
                one.r2,
                one.bic,
                one.status,
                one.overall.df,
                table["g"].p,
            )
        } == {axis}
        assert {
            np.shape(x)
            for x in (table.df, table.ss, table.ms, table.F, table.neg_log10_p, table.critical())
        } == {(2, *axis)}
        assert one.residuals().shape == (30, *axis)
        assert len(one.tidy()) == 4 * len(one.glance()) == 4 * len(one)
        assert str(one)
        assert str(table)


def test_selecting(fit, data, Y):
    for selected in (
        fit[1],
        fit[-74],
        fit.sel("gene1"),
        fit[::-1][-2],
        fit[fit.n < 30][0],
        fit.sel(["gene4", "gene1"])[1],
        list(fit)[1],
    ):
        assert selected.responses == "gene1"
        same_fit(selected, fa.lm("~ x + g", data, y=Y.gene1))
        close(selected.residuals(), fit.residuals()[:, 1])
    unnamed = fa.lm("~ x", data, y=Y.to_numpy())[10:]
    assert unnamed.sel(12).r2 == unnamed[2].r2
    for key, error in (
        (BATCH, IndexError),
        ([True], IndexError),
        ("gene1", TypeError),
        (1.5, TypeError),
    ):
        with pytest.raises(error):
            fit[key]
    with pytest.raises(KeyError, match="Did you mean 'gene1'"):
        fit.sel("Gene1")
    with pytest.raises(KeyError, match="several responses"):
        fit[[1, 1]].sel("gene1")


def test_intervals_and_critical_values(fit):
    low, high = fit.confint(0.9)
    close((high - low) / 2, fit.se * stats.t.ppf(0.95, fit.df_resid))
    close(fit.test("g").critical(0.01), stats.f.isf(0.01, 2, fit.df_resid))


def test_frames(fit, Y):
    tidy = fit.tidy(level=0.95).set_index(["response", "term"])
    close(
        tidy.loc["gene1", "gb"],
        [x[2, 1] for x in (fit.coef, fit.se, fit.t, fit.p, -np.log10(fit.p), *fit.confint())],
    )
    close(fit.glance().r2, fit.r2)

    table = fit.anova()
    frame = table.to_frame("holm", residuals=True)
    assert list(frame.columns) == [
        "response",
        "term",
        "df",
        "sum_sq",
        "mean_sq",
        "statistic",
        "p_value",
        "neg_log10_p",
        "p_adjusted",
    ]
    assert list(frame.term[:4]) == ["x", "g", "Residuals", "Total"]
    assert list(frame.df[4:8]) == [1, 2, 23, 26]
    close(frame[frame.term == "g"].p_adjusted, fa.adjust(table.p[1], "holm"))
    close(frame[frame.term == "Total"].sum_sq, Y.var() * (Y.count() - 1))

    screen = fit.test("g").to_frame("bh")
    close(screen["mean"], Y.mean(), atol=1e-14)
    close(screen[["estimate_gb", "estimate_gc"]].T, fit.coef[2:])
    close(fit.anova(2)["x"].to_frame().estimate, fit.coef[1])
    pd.testing.assert_frame_equal(fit.test("g").top(5), screen.nsmallest(5, "p_value"))
    assert len(fit.overall.top(1000)) == BATCH


def test_results_cannot_be_corrupted(fit):
    before = fit.p.copy()
    with pytest.raises(ValueError, match="read-only"):
        fit.coef[0] = 0
    frame = fit.tidy()
    frame.iloc[:, 2:] = 0.0
    frame.loc[0, "response"] = "other"
    assert np.array_equal(fit.p, before)
    assert fit.responses[0] == "gene0"


def test_results_pickle(fit):
    for result in (fit, fit.anova(3), fit.test("g")):
        assert np.array_equal(pickle.loads(pickle.dumps(result)).p, result.p)
    close(pickle.loads(pickle.dumps(fit)).residuals(), fit.residuals())


@pytest.mark.parametrize("responses", [2, BATCH])
@pytest.mark.parametrize("changed", ["y", "weights", "stack"])
def test_overwritten_rows_are_noticed(rng, responses, changed):
    X, (Y, W) = rng.normal(size=(responses, 130, 2)), rng.uniform(1, 2, (2, 130, responses))
    fit = (
        fa.ols_stack(X, Y.T)
        if changed == "stack"
        else fa.ols(X[0], Y, weights=W if changed == "weights" else None)
    )
    residuals, F = fit.residuals(), fit.anova(2).F.copy()
    column = {"y": Y[:, 1], "weights": W[:, 1], "stack": X[1, :, 0]}[changed]
    column[[0, 64]] = column[[64, 0]]
    if changed != "stack":
        X[:] = 0  # a shared design is copied
    for ask in (fit.residuals, fit.fitted, fit[1].summary):
        with pytest.raises(RuntimeError, match="overwritten"):
            ask()
    assert np.array_equal(fit[0].residuals(), residuals[:, 0])
    assert np.array_equal(fit.anova(2).F, F)


def test_one_warning_counts_the_degenerate_responses(data, Y):
    with pytest.warns(fa.FitWarning) as caught:
        fa.lm("~ x", data, y=Y.assign(gene2=0.0, gene3=1.0, gene4=data.x))
    [warning] = caught
    assert "2 constant (CONSTANT), 1 a perfect fit" in str(warning.message)
    assert warning.filename == __file__


def test_compare(fit, data, Y):
    small = fa.lm("~ x", data, y=Y)
    close(fa.compare(small, fit).F[0], fit.test("g").F, atol=1e-11)
    close(fa.compare(fit[1], small[1]).p, [fit.test("g").p[1]])
    assert "75" in str(fa.compare(small, fit))
    assert fa.compare(fa.lm("y ~ 1", data), fa.lm("y ~ 0 + g", data)).df == [2]
    grouped = [fa.lm(formula, data, by="g") for formula in ("y ~ 1", "y ~ x")]
    close(fa.compare(*grouped).F[0], grouped[1].overall.F)
    X = np.random.default_rng(0).normal(size=(BATCH, 30, 2))
    stacks = [fa.ols_stack(x, Y.to_numpy().T) for x in (X[:, :, :1], X)]
    close(fa.compare(*stacks).F[0], stacks[1].test("x2").F, atol=1e-11)
    with pytest.raises(ValueError, match="not nested"):
        fa.compare(fa.ols_stack(X[::-1, :, :1], Y.to_numpy().T), stacks[1])


def test_compare_refuses_what_means_nothing(data):
    full = fa.lm("y ~ x + g", data)
    gaps = [fa.lm("y ~ x", data.assign(x=data.x.mask(data.index == k))) for k in (0, 1)]
    for message, fits in {
        "different rows": (gaps[0], full),
        "different rows or": gaps,
        "or weights": (fa.lm("y ~ x", data, weights=np.arange(1, 31)), full),
        "values differ": (fa.lm("-y ~ x", data), full),
        "not nested": (fa.lm("y ~ I(x^2)", data), full),
        "is not nested": (fa.lm("y ~ 1", data), fa.lm("y ~ 0 + x + I(x^2)", data)),
        "classical": (fa.lm("y ~ x", data, cov="HC3"), full),
    }.items():
        with pytest.raises(ValueError, match=message):
            fa.compare(*fits)


def test_rs_layout():
    fit = fa.lm("y ~ g", {"g": list("aaabbb"), "y": [2.2, 1.8, 2.6, 7.9, 7.5, 8.4]})
    assert str(fit.anova()).split("\n")[3:7] == [
        "Response: y",
        "          Df Sum Sq Mean Sq F value    Pr(>F)    ",
        "g          1 49.307  49.307  271.41 7.949e-05 ***",
        "Residuals  4  0.727   0.182                      ",
    ]
    assert str(fit.summary()).split("\n")[5].split() == list("123456")
    assert "Multiple R-squared:  0.9855,\tAdjusted R-squared:  0.9818 " in str(fit.summary())


@pytest.mark.parametrize("layout", ["r", "textbook", "excel"])
@pytest.mark.parametrize("to", ["text", "markdown", "html", "latex"])
def test_every_table_says_its_type_and_a_batch_is_short(fit, layout, to):
    for kind, name in ((1, "Type I "), (2, "Type II "), (3, "Type III ")):
        assert name in fit[0].anova(kind).format(layout, to)
        assert len(fit.anova(kind).format(layout, to).split("\n")) < 25
    assert "do not reject" in fit[0].anova().format("textbook", to, alpha=1e-9)


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_names_stay_text(data):
    name = r"[<script>a</script> | *b* $c_1$ \input{d} 50% & #~^"
    frame = data.rename(columns={"x": name, "y": name + "y"}).assign(g=data.g + "\n\x1b[2J")
    quoted = name.replace("\\", "\\\\")
    fit = fa.lm(f"`{quoted}y` ~ `{quoted}` + g", frame)
    for result in (fit.anova(), fit.summary()):
        page = Tags(result._repr_html_())
        assert page.tags <= {"div", "p", "br", "table", "thead", "tbody", "tr", "th", "td"}
        assert name in page.text
        latex, markdown = result.format(to="latex"), result.format(to="markdown")
        assert r"\textbackslash{}input\{d\} 50\% \& \#" in latex
        assert not re.search(r"\\input|(?<!\\)[$_#%]|[~^<>|]|^\[", latex, re.MULTILINE)
        assert "<" not in markdown
        assert r"\| \*b\* \$c\_1\$ \\input" in markdown
        assert (
            len(
                {
                    len(re.findall(r"(?<!\\)\|", line))
                    for line in markdown.split("\n")
                    if "Pr(" in line or line.startswith(("| g", "| \\["))
                }
            )
            == 1
        )
        assert "\x1b" not in str(result)


@pytest.mark.usefixtures("degenerate")
@pytest.mark.parametrize("cov", ["classical", "HC3"])
def test_degenerate_fits_print(data, cov):
    Y = np.column_stack(
        [
            np.ones(30),
            data.x,
            np.full(30, np.nan),
            np.full(30, np.inf),
            data.y.where(data.index < 4),
            data.y,
        ]
    )
    fit = fa.lm("~ x + g", data, y=Y, cov=cov)
    for one in (fit, *fit[:-1]):
        texts = [
            one,
            one.summary(),
            one.overall,
            *(one.anova(3).format(layout) for layout in ("r", "textbook", "excel")),
        ]
        assert all("Note: " in str(text) for text in texts)
    assert "Residuals 29" in str(fa.lm("y ~ 1", data).anova(3))


@pytest.mark.usefixtures("degenerate")
@pytest.mark.parametrize("method", [None, "bh", "by", "holm", "bonferroni"])
@pytest.mark.parametrize("k", [0, 2, 30, 1000])
def test_top_is_the_head_of_the_sorted_frame(rng, k, method):
    x, Y = rng.normal(size=300), rng.normal(size=(300, 200))
    Y[:, :4] += np.outer(x, [50, 400, 100, 200])  # their p-values all round to 0
    Y[:, 10], Y[:, 11], Y[:9, 12] = 1.0, Y[:, 20], np.nan
    test = fa.ols(x, Y).test("x1")
    frame = test.to_frame(method).dropna(subset="p_value")
    expected = frame.sort_values("neg_log10_p", ascending=False, kind="stable").head(k)
    pd.testing.assert_frame_equal(test.top(k, method), expected, rtol=1e-14, atol=0)
    assert "< 1e-323" in str(test)


@pytest.mark.usefixtures("degenerate")
def test_summaries_of_every_scale_in_one_batch():
    scales = np.resize([1, 1e-120, 1e-40, 1e40, 1e120, 0], BATCH)
    sums = {"x_mean": 2 * scales, "sxx": 4 * scales**2, "sxy": 4 * scales}
    fit, varies = fa.from_summary(n=10, y_mean=5, syy=9, **sums), scales > 0
    close(fit.overall.F, np.where(varies, 6.4, np.nan))
    close(fit.se[1] * scales, np.where(varies, np.sqrt(5 / 32), np.nan))
    close(fit.t[0, varies], 3 / np.sqrt(5 / 8 * 1.1))


def test_a_large_df_is_printed_whole():
    fit = fa.from_summary(n=999_997, x_mean=0, y_mean=0, sxx=1, syy=1, sxy=0.5)
    assert re.search(r"\nx +1 .*\nResiduals 999995 ", str(fit.anova()))


def test_latex_needs_no_other_font_encoding():
    table = fa.lm('y ~ I(g == "a")', {"g": list("aabb"), "y": [1, 2, 4, 7]}).anova()
    assert r"I(g == \texttt{\char34}a\texttt{\char34})" in table.format(to="latex")
