"""Stored results from R, car, limma, NIST and mpmath."""

import re

import numpy as np
import pandas as pd
import pytest
from stored import CASES, ROUTES, data_of, fit_by, load, read
from twins import close

import fastanova as fa
from fastanova.model.inference import distributions

pytestmark = pytest.mark.usefixtures("degenerate")

NIST = [
    *["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley", "SiRstv", "AtmWtAg"],
    *(f"Wampler{k}" for k in range(1, 6)),
    *(f"SmLs0{k}" for k in range(1, 10)),
]


@pytest.fixture(params=CASES)
def case(request, reference):
    cases = load(reference / "r" / "cases.json")
    assert len(cases) == len(CASES)
    return cases[request.param]


def check_table(table, expected, scale, left_out=()):
    for row, term in enumerate(table.terms):
        if term in left_out:
            continue
        if term not in expected["terms"]:  # R omits a term that adds no rank
            assert table.df[row] == 0
            continue
        k = expected["terms"].index(term)
        assert table.df[row] == expected["df"][k]
        close(table.F[row], expected["F"][k], 1e-9, 1e-12)
        close(table.p[row], expected["p"][k], 1e-9)
        if "sum_sq" in expected and table.df[row]:
            close(table.ss[row], expected["sum_sq"][k], 1e-9, 1e-13 * scale)


@pytest.mark.parametrize("route", ROUTES)
def test_models_equal_r(reference, case, route):
    if route == "groups" and "poly" in case["formula"]:
        route = "batch"  # poly() is fixed once a call, on all the groups' rows
    fit = fit_by(route, case["formula"], data_of(reference, case), weights=case["weights"])
    coefficients = case["coefficients"]
    assert fit.coef_names == coefficients["names"]
    assert fit.anova().terms == case["term_labels"]
    assert (fit.n, fit.df_resid) == (case["n"], case["df_resid"])
    for ours, theirs in {"coef": "estimate", "se": "se", "t": "t", "p": "p"}.items():
        close(getattr(fit, ours), coefficients[theirs], 1e-9, 0 if ours == "p" else 1e-12)
    close(fit.confint(), [case["confint"]["lower"], case["confint"]["upper"]], 1e-9)
    close(
        [fit.sigma2**0.5, fit.loglik, fit.aic, fit.bic],
        [case[k] for k in ("sigma", "loglik", "aic", "bic")],
        1e-9,
    )

    # R takes the total about zero even where the columns span a constant.
    if case["id"] not in ("no_intercept_toothgrowth", "nested_slopes_whiteside"):
        close([fit.r2, fit.adj_r2], [case["r2"], case["adj_r2"]], 1e-9)
        overall = fit.overall
        close(
            [overall.F, overall.df, overall.df_resid, overall.p],
            list(case["overall"].values()),
            1e-9,
        )

    for kind in (1, 2, 3):
        if case[f"anova{kind}"] is None:
            with pytest.raises(ValueError, match="type III"):
                fit.anova(kind)
        else:
            check_table(fit.anova(kind), case[f"anova{kind}"], fit.ss_total)
    for row, term in enumerate(case["term_labels"]):
        close(fit.test(term).F, fit.anova(2).F[row], 1e-13)
    rows = case["rows"]
    close(fit.fitted()[rows["index"]], rows["fitted"], 1e-9)
    close(fit.residuals()[rows["index"]], rows["residual"], 1e-9, 1e-13 * fit.ss_total**0.5)


@pytest.mark.parametrize("route", ROUTES)
def test_robust_errors_and_tests_equal_sandwich_and_car(reference, case, route):
    if route == "groups" and "poly" in case["formula"]:
        route = "batch"
    data = data_of(reference, case)
    for cov, expected in case["hc_se"].items():
        fit = fit_by(route, case["formula"], data, weights=case["weights"], cov=cov)
        unseen = np.isnan(fit.se) & (case["hc_se"]["HC3"] is None)  # a row has leverage 1
        close(fit.se, np.where(unseen, np.nan, np.array(expected, dtype=float)), 1e-9)
    if case["anova2_hc3"] is not None:  # car tests another hypothesis for a term within another
        parts = {term: set(term.split(":")) for term in fit.anova().terms}
        inner = [a for a in parts if any(parts[a] < other for other in parts.values())]
        check_table(fit.anova(2), case["anova2_hc3"], fit.ss_total, inner)
    elif "aliased" not in case["notes"]["anova2_hc3"]:
        assert np.isnan(fit.anova(2).F).any()


def comparable(text):
    """The lines, without the call and our line on the type."""
    text = re.sub(r"Call:\n.*?\n\n", "", text, flags=re.DOTALL)
    return [
        line
        for line in text.strip("\n").split("\n")
        if not line.startswith(("Type I", "There is no intercept"))
    ]


def printed(fit):
    return f"{fit.summary()}\n{fit.anova()}\n"


@pytest.mark.parametrize(
    ("name", "formulas"),
    [
        ("pisa", ["MathMean ~ ReadingMean"]),
        ("assumptions", [f"y{k} ~ x{k}" for k in range(1, 10)]),
        ("linear_343567", ["y ~ x"]),
        ("nonlinear_123456", ["y ~ x"]),
        ("HousePrices", ["price ~ lotsize + bedrooms"]),
    ],
)
def test_textbook_output_is_rs_line_for_line(reference, name, formulas):
    data = read(reference / "textbook" / f"{name}.csv")
    fits = [fa.lm(formula, data) for formula in formulas]
    ours = "".join(map(printed, fits))
    if name == "HousePrices":
        ours += f"\n{fa.compare(fa.lm('price ~ 1', data), fits[0])}"
    assert comparable(ours) == comparable((reference / "textbook" / f"{name}.txt").read_text())


# Our total is about the mean; or the last bit decides an exact zero, or a tie such as 33.135.
UNCOMPARABLE_LINES = {
    "nested_slopes_whiteside": ("Multiple R", "F-stat"),
    "no_intercept_toothgrowth": ("Multiple R", "F-stat", "supp "),
    "nested_coop": ("LabL5:BatB3",),
    "threeway_npk": ("N:K ",),
}


def test_other_output_is_rs_line_for_line(reference, case):
    fit = fa.lm(case["formula"], data_of(reference, case), weights=case["weights"])
    ours = comparable(printed(fit))
    theirs = comparable((reference / "r" / "printed" / f"{case['id']}.txt").read_text())
    if fit.status:  # we keep a term that adds no rank, and say why
        ours, theirs = (
            ours[: ours.index("Analysis of Variance Table") - 2],
            theirs[: theirs.index("Analysis of Variance Table") - 1],
        )
    skipped = UNCOMPARABLE_LINES.get(case["id"], ())
    ours, theirs = ([x for x in lines if not x.startswith(skipped)] for lines in (ours, theirs))
    if case["id"] == "threeway_salaries":  # R wraps its coefficients at 80 columns
        ours, theirs = ours[-14:], theirs[-14:]
    assert ours == theirs


def test_textbook_figures(reference):
    pisa = fa.lm("MathMean ~ ReadingMean", read(reference / "textbook" / "pisa.csv"))
    assert (round(pisa.ss_model), round(pisa.ss_resid)) == (181525, 15569)
    assert (round(pisa.overall.F, 2), round(pisa.r2, 3)) == (734.53, 0.921)

    houses = fa.lm("price ~ lotsize + bedrooms", read(reference / "textbook" / "HousePrices.csv"))
    header, regression, residual, total = (
        line.split() for line in houses.anova().format("excel").split("\n")[-4:]
    )
    assert header == ["df", "SS", "MS", "F", "Significance", "F"]
    assert [regression[:2], residual[:2], total[:2]] == [
        ["Regression", "2"],
        ["Residual", "543"],
        ["Total", "545"],
    ]
    close(
        [float(x) for x in regression[2:5] + residual[2:] + total[2:]],
        [1.4389e11, 7.1944e10, 159.64, 2.4472e11, 4.5067e8, 3.8860e11],
        1e-4,
    )
    close(float(regression[5]), houses.overall.p, 1e-6)

    for k in (6, 7):
        fit = fa.lm(f"y{k} ~ x{k}", read(reference / "textbook" / "assumptions.csv"))
        close(fit.p[1], fit.anova().p[0], 1e-12)


def test_nested_models_equal_r(reference):
    for case in load(reference / "r" / "extras.json")["nested_anova"]:
        result = fa.compare(
            *(fa.lm(formula, data_of(reference, case)) for formula in case["formulas"])
        )
        close(result.ss_resid, case["rss"], 1e-9)
        for ours, theirs in {"df": "df", "ss": "sum_sq", "F": "F", "p": "p"}.items():
            close(getattr(result, ours), case[theirs][1:], 1e-9)
        assert list(result.to_frame().df_resid) == case["df_resid"]


def test_adjustments_equal_r(reference):
    for case in load(reference / "r" / "extras.json")["p_adjust"]:
        for method in ("holm", "bonferroni", "BH", "BY"):
            close(fa.adjust(case["p"], method), case[method], 1e-12)


def test_welch_equals_r(reference):
    for case in load(reference / "r" / "extras.json")["welch"]:
        data, (y, groups) = data_of(reference, case), case["formula"].split(" ~ ")
        test = fa.oneway(data[y], data[groups], equal_var=False)
        close(
            [test.F, test.df, test.df_resid, test.p],
            [case[k] for k in ("F", "df1", "df2", "p")],
            1e-9,
        )


@pytest.mark.parametrize("variant", ["complete", "missing"])
def test_expression_matrix_gives_rs_tables(reference, variant):
    folder = reference / "omics"
    model = load(folder / "model.json")
    expression = read(folder / "expression.csv.gz").drop(columns="sample")
    if variant == "missing":
        values, holes = expression.to_numpy(copy=True), read(folder / "missing_positions.csv.gz")
        values[holes.row, holes.col] = np.nan
        expression = pd.DataFrame(values, columns=expression.columns)
    fit = fa.lm(
        model["formula"], read(folder / "phenotype.csv.gz", model["factor_levels"]), y=expression
    )
    assert fit.state.stats.refined.entries.size == 0, "every probe should take a vector route"

    table, expected = fit.anova(), read(folder / f"{variant}_anova.csv.gz")
    assert list(fit.responses) == list(expected.probe)
    close([fit.n, fit.df_resid, fit.ss_resid], expected[["n", "df_resid", "rss"]].T, 1e-9)
    for name in ("df", "F", "p"):
        close(
            getattr(table, name),
            [expected[f"{name}_{term}"] for term in table.terms],
            1e-9,
            1e-13 * (name == "F"),
        )
    limma = read(folder / f"{variant}_lmfit.csv.gz")
    assert fit.coef_names == model["coefficient_names"]
    close(fit.coef, limma.filter(like="coef_").T, 1e-9, 1e-13)
    close(fit.se, limma.filter(like="stdev_unscaled_").T * limma.sigma, 1e-9)
    close(fit.test("subtype").to_frame().p_value, expected.p_subtype, 1e-9)

    for name, trend in (("ebayes", False), ("ebayes_trend", True)):
        moderated, expected = fa.moderate(fit, trend), read(folder / f"{variant}_{name}.csv.gz")
        close(moderated.df_prior, model[variant][name]["df_prior"], 1e-9)
        close(np.broadcast_to(moderated.s2_prior, len(fit)), expected.s2_prior, 1e-9)
        close([moderated.sigma2, moderated.df_resid], expected[["s2_post", "df_total"]].T, 1e-9)
        close(moderated.t, expected.filter(regex=r"^t_\d").T, 1e-9, 1e-11)
        close(moderated.p, expected.filter(regex=r"^p_\d").T, 1e-7)
        test = moderated.test("subtype")
        close([test.F, test.p], expected[["F_exact", "F_exact_p"]].T, 1e-8)


def digits(values, certified):
    certified = np.array(certified, dtype=float)
    error = np.abs(values - certified) / np.where(certified == 0, 1, np.abs(certified))
    return -np.log10(np.maximum(error, 1e-15)).max()


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", NIST)
def test_nist_digits(reference, name, route):
    case = load(reference / "nist" / "certified.json")[name]
    data, certified = read(reference / "nist" / case["csv"]), case["certified"]
    fit = fit_by(route, case["formula"], data)
    found = {
        "coef": fit.coef,
        "se": fit.se,
        "F": fit.overall.F,
        "r2": fit.r2,
        "resid_sd": fit.sigma2**0.5,
    }
    if certified["F"] == "Infinity":
        assert found.pop("F") == np.inf
    for measure in found.keys() & certified.keys():
        assert digits(found[measure], certified[measure]) >= min(
            12, case["ceiling"][measure] - 1
        ), measure
    if "group" in data:
        assert digits(fa.oneway(data.y, data.group).F, certified["F"]) >= min(
            12, case["ceiling"]["F"] - 1
        )


@pytest.mark.parametrize("route", ["plain", "table"])
def test_log_tails_equal_mpmath(reference, route):
    records = pd.DataFrame(load(reference / "tails.json"))
    for (df1, df2), group in records.groupby(["df1", "df2"]):
        ratio, expected = np.array(group.F * df1 / df2), group.log_sf.astype(float).to_numpy()
        if route == "plain":
            found = distributions.upper_tail(
                ratio[None], np.array([[df1]]), np.array([df2]), as_log=True
            )[0]
        else:
            found, tails = np.empty(ratio.size), distributions.tails
            table = tails.new_table(float(df1), df2, 1, True)
            tails.tail_from_table(ratio, np.array([df2]), table, tails.new_work(), found)
            assert not np.isnan(table.powers).all()
        close(found, expected, 1e-10, 1e-300)
