"""Seeded studies against theory, against each other, and against plain fits of the same draws."""

import json
import pickle
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import stats
from twins import close

import fastanova as fa
from fastanova.kernels.special import draws
from fastanova.runtime.seeds import Stream
from fastanova.simulation.distributions import QuantileTable

X = np.linspace(0, 1, 50)
RARELY = 1e-4  # the chance that a correct distribution fails one of these seeded checks
WITH_ROWS = {"classical": {}, "rows": lambda data, Y: np.ones(Y.shape[1])}


def line(n=50, sigma2=1.0, slope=0.5, **options):
    return fa.Scenario(
        "~ x", {"x": np.linspace(0, 1, n)}, beta=[1, slope], sigma2=sigma2, **options
    )


def test_residuals_are_standardised_and_drawn_from():
    scenario = line(sigma2=4.0, slope=0, errors=pd.Series([100, np.nan, 100, 100, 100, 600]))
    errors = scenario.draw(2000, rng=1)[1] - 1
    close(np.unique(errors.round(9)), [-1, 4])
    assert stats.binomtest(int((errors > 0).sum()), errors.size, 0.2).pvalue > RARELY
    assert 4.0 in fa.simulate(scenario, reps=100, rng=1).estimates.truth.to_list()


def unbalanced(**options):
    rng = np.random.default_rng(3)
    data = {
        "x": rng.normal(size=40),
        "a": rng.choice(list("pqr"), 40),
        "b": rng.choice(list("uv"), 40),
    }
    return fa.Scenario(
        "~ x + a * b", data, **{"beta": {"x": 0.3, "aq": 0.8, "ar:bv": -1}} | options
    )


def within_error(frame, value, expected, mcse):
    gaps = ((frame[value] - frame[expected]) / frame[mcse]).to_numpy()
    assert len(gaps)
    assert (np.abs(gaps) < 4.5).all()


@pytest.mark.parametrize(
    "distribution",
    [stats.norm(), stats.t(3), stats.lognorm(1), stats.cauchy(), stats.triang(0.3), stats.chi2(1)],
)
def test_the_kernel_gives_the_quantiles_of_numpys_sfc64(distribution):
    stream, count = Stream(b"test", 0), 150_000 * draws.GENERATORS
    bits = np.empty((count // draws.GENERATORS, draws.GENERATORS), dtype=np.uint64)
    for k in range(draws.GENERATORS):
        generator = np.random.SFC64()
        generator.state = generator.state | {"state": {"state": stream.state.view(np.uint64)[:, k]}}
        bits[:, k] = generator.random_raw(len(bits))
    tails = (bits.view(np.int64).ravel() >> 10 | 1) * 2.0**-54
    expected = np.where(tails < 0, distribution.ppf(abs(tails)), distribution.isf(abs(tails)))
    table = QuantileTable(distribution.ppf, distribution.isf)
    assert np.isnan(table.powers[:, 0]).sum() < 4
    table.powers[draws.PIECES + 60] = np.nan  # as if a piece had failed
    close(
        table.fill(stream, np.array([1.0]), np.array([2.0]), count - 3)[0],
        1 + 2 * expected[:-3],
        1e-9,
        1e-9,
    )


@pytest.mark.parametrize("reps", [20_000, 200_000])
@pytest.mark.parametrize("methods", [None, WITH_ROWS])
def test_the_null_distributions(methods, reps):
    fit = fa.simulate(line(12, 4.0, 0), reps=reps, rng=1, keep=True, methods=methods).replicates(0)
    for values, law in (
        (fit.ss_model / 4, stats.chi2(1)),
        (fit.ss_resid / 4, stats.chi2(10)),
        (fit.overall.F, stats.f(1, 10)),
        (fit.anova().p[0], stats.uniform()),
        (fit.overall.to_frame()["mean"], stats.norm(1, 2 / 12**0.5)),
    ):
        assert stats.kstest(values, law.cdf).pvalue > RARELY
    deciles = [pd.qcut(values, 10) for values in (fit.ss_model, fit.ss_resid)]
    assert stats.chi2_contingency(pd.crosstab(*deciles)).pvalue > RARELY
    assert np.unique(fit.ss_resid).size == reps, "no tile may repeat another's stream"


def test_means_and_power_agree_with_theory():
    study = fa.simulate(
        line, {"n": [8, 50], "sigma2": [0.25, 4], "slope": [0, 1]}, reps=50_000, rng=1, alpha=0.1
    )
    tests, estimates = study.tests, study.estimates
    within_error(tests, "rejection_rate", "exact_power", "rejection_mcse")
    within_error(tests, "mean_sq", "expected_mean_sq", "mean_sq_mcse")
    sxx = tests.n.map(lambda n: np.linspace(0, 1, n).var() * n)
    close(tests.expected_mean_sq, tests.sigma2 + tests.slope**2 * sxx)
    close(tests.exact_power[tests.slope == 0], 0.1)
    within_error(estimates[estimates.parameter != "r2"], "mean", "truth", "mean_mcse")
    slopes, shares = (estimates[estimates.parameter == name] for name in ("x", "r2"))
    within_error(slopes.assign(level=0.9), "coverage", "level", "coverage_mcse")
    signal = shares.slope**2 * shares.n.map(lambda n: np.linspace(0, 1, n).var())
    close(shares.truth, signal / (signal + shares.sigma2))


@pytest.mark.parametrize("kind", [1, 2, 3])
def test_every_type_agrees_with_theory(kind):
    tests = fa.simulate(unbalanced(), reps=50_000, rng=2, type=kind).tests
    within_error(tests, "rejection_rate", "exact_power", "rejection_mcse")
    close(tests.exact_power, [fa.power(unbalanced(), term, type=kind) for term in tests.term])
    hard = unbalanced(
        mean=lambda d: d["x"] ** 2, sigma2=lambda d: np.exp(d["x"]), errors=stats.gamma(2)
    )
    study = fa.simulate(hard, reps=50_000, rng=2, type=kind)
    within_error(study.tests, "mean_sq", "expected_mean_sq", "mean_sq_mcse")
    within_error(study.estimates.query("parameter == 'sigma2'"), "mean", "expected", "mean_mcse")
    assert study.tests.exact_power.isna().all()


@pytest.mark.parametrize("formula", ["~ x + g", "~ 0 + g + x", "~ 0 + x", "~ x + I(2 * x)"])
def test_the_two_routes_agree_in_distribution(formula):
    scenario = fa.Scenario(
        formula, {"x": X, "g": ["a", "b"] * 25}, mean=3 + np.sin(6 * X), sigma2=0.5
    )
    fits = [
        fa.simulate(scenario, reps=30_000, rng=1, keep=True, methods=m).replicates(0)
        for m in (None, WITH_ROWS)
    ]
    assert not np.array_equal(fits[0].r2, fits[1].r2)
    for measure in (
        lambda f: f.coef[0],
        lambda f: f.ss_resid,
        lambda f: f.r2,
        lambda f: f.anova().F[0],
    ):
        assert stats.ks_2samp(*map(measure, fits)).pvalue > RARELY


@pytest.mark.parametrize("reps", [5, 45_001])
def test_the_row_route_fits_the_rows_of_draw(reps):
    scenario = line(errors=stats.t(5))
    data, Y = scenario.draw(reps, rng=4)
    methods = {
        "plain": {},
        "hc": {"cov": "HC1"},
        "wls": {"weights": 1 + X},
        "own": lambda d, Y: fa.ols(d["x"], Y),
    }
    study = fa.simulate(scenario, reps=reps, rng=4, keep=True, methods=methods)
    for name, options in (methods | {"own": {}}).items():
        kept, fit = study.replicates(0, name), fa.ols(data["x"], Y, **options)
        close([kept.coef, kept.se], [fit.coef, fit.se], atol=1e-13)
    with pytest.raises(ValueError, match=r"scenario\.draw"):
        study.replicates(0).residuals()


def test_drawn_designs_fit_the_rows_of_draw():
    data = {
        "x": stats.expon(),
        "k": stats.binom(2, 0.3),
        "g": ["a", "b"] * 10,
        "unused": stats.uniform(),
    }
    scenario = fa.Scenario(
        "~ poly(x, 2) + factor(k) + g:scale(x)", data, mean=lambda d: d["x"] * (d["g"] == "a")
    )
    data, Y = scenario.draw(40_000, rng=5)
    study = fa.simulate(scenario, reps=40_000, rng=5, keep=True, type=2)
    lacking = np.array([(data["k"] != level).all(axis=0) for level in range(3)])
    assert study.estimates.set_index("parameter").failed["(Intercept)"] >= lacking[0].sum()
    assert study.estimates.set_index("parameter").failed["factor(k)2"] >= lacking[2].sum() > 0
    for j in (0, np.flatnonzero(lacking[2])[-1], 39_999):
        with pytest.warns(fa.FitWarning):
            lone = fa.lm(
                scenario.formula,
                {"x": data["x"][:, j], "k": data["k"][:, j], "g": data["g"]},
                y=Y[:, j],
            )
        close(study.replicates(0)[j].anova(2).F, lone.anova(2).F, 1e-8)
        close(study.replicates(0).coef[1:3, j], lone.coef[1:3], 1e-8)


@pytest.mark.parametrize("options", [{}, {"errors": stats.expon()}])
@pytest.mark.parametrize("reps", [7, 1001, 70_003])
def test_the_measures_are_those_of_the_kept_replicates(options, reps):
    def run(keep):
        return fa.simulate(
            lambda slope: line(slope=slope, **options),
            {"slope": [0, 1]},
            reps=reps,
            rng=6,
            keep=keep,
        )

    study, fit = run(True), run(True).replicates(1)
    pd.testing.assert_frame_equal(study.estimates, run(False).estimates, check_exact=True)
    test, row = study.tests.iloc[2], study.estimates.iloc[5]
    rate, b, v, (low, high) = (
        (fit.anova().p < 0.05).mean(),
        fit.coef[1],
        fit.se[1] ** 2,
        fit.confint(),
    )
    close(
        [test.rejection_rate, test.rejection_mcse, test.mean_sq],
        [rate, (rate * (1 - rate) / reps) ** 0.5, fit.anova().ms.mean()],
    )
    cover, spread = ((low[1] <= 1) & (high[1] >= 1)).mean(), b.std(ddof=1)
    expected = {
        "mean": (b.mean(), spread / reps**0.5),
        "bias": (b.mean() - 1, spread / reps**0.5),
        "empirical_se": (spread, spread / (2 * (reps - 1)) ** 0.5),
        "model_se": (v.mean() ** 0.5, (v.var(ddof=1) / (4 * reps * v.mean())) ** 0.5),
        "mse": (((b - 1) ** 2).mean(), stats.sem((b - 1) ** 2)),
        "coverage": (cover, (cover * (1 - cover) / reps) ** 0.5),
    }
    for name, values in expected.items():
        close([row[name], row[f"{name}_mcse"]], values, 1e-9)
    close(study.estimates["mean"].iloc[6:], [fit.sigma2.mean(), fit.r2.mean()])


def test_unequal_variances_spoil_the_classical_test_but_not_hc3():
    methods = {"classical": {}, "hc3": {"cov": "HC3"}}
    tests = fa.simulate(
        line(sigma2=np.exp(4 * X), slope=0), reps=100_000, rng=7, methods=methods
    ).tests
    level = tests[tests.term == "x"].set_index("method").rejection_rate
    assert level["classical"] > 0.09
    assert level["hc3"] < 0.06


def test_an_omitted_predictor_shows_its_bias():
    data = {("x", "z"): stats.multivariate_normal([0, 2], [[1, 0.6], [0.6, 1]])}
    omitting = fa.Scenario(
        "~ x", data, n=40, beta=[1, 0.5], mean=lambda d: 1 + 0.5 * d["x"] + 2 * d["z"]
    )
    study = fa.simulate(
        omitting, reps=50_000, rng=8, methods={"short": {}, "full": {"formula": "~ x + z"}}
    )
    within_error(
        study.estimates.query("parameter == 'x'").assign(known=[1.2, 0]),
        "bias",
        "known",
        "bias_mcse",
    )
    assert study.tests.expected_mean_sq.isna().all()
    truth = fa.simulate(fa.Scenario("~ x + z", data, n=9, beta=[1, 1, 2]), reps=9).estimates.truth
    close(truth, [1, 1, 2, 1, 7.4 / 8.4])


@pytest.mark.parametrize(
    ("errors", "law"),
    [
        (stats.lognorm(0.5, scale=9), stats.lognorm(0.5)),
        (stats.norm(5, 3), stats.norm()),
        (stats.exponnorm(2), stats.exponnorm(2)),
        (stats.cauchy(7), stats.cauchy()),
        (lambda rng, shape: rng.uniform(size=shape), stats.uniform()),
    ],
)
def test_errors_are_standardised(errors, law):
    values = (line(2, 4.0, 0, errors=errors).draw(20_000, rng=9)[1].ravel() - 1) / 2
    if hasattr(errors, "rvs") and np.isfinite(law.var()):
        values = values * law.std() + law.mean()
    assert stats.kstest(values, law.cdf).pvalue > RARELY


@pytest.mark.parametrize(
    ("formula", "beta", "other", "truth"),
    [
        ("~ g", [1, 1, 2], "~ 0 + g", [1, 2, 3]),
        ("~ 0 + g", [1, 2, 3], "~ g", [1, 1, 2]),
        ("~ x", [1, 1], "~ I(x - 0.5)", [1.5, 1]),
        ("~ g:x", [0, 1, 2, 3], "~ g * x", [0, 0, 0, 1, 1, 2]),
        ("~ x + g", [1, 2, 3, 4], "~ x", [1, 2]),
        ("~ x", pd.Series({"x": 2, "(Intercept)": 5}), "~ g + x", [5, 0, 0, 2]),
        ("~ x + I(2 * x)", [1, 1, 1], "~ x + I(2 * x)", [1, 3, None]),
        ("~ x + I(x^2)", [0, 0, 1], "~ x", [-5 / 33, 1]),
        ("~ x * g", [0, 1, 0, 0, 2, 0], "~ g", [3 / 22, 30 / 22, 16 / 22]),
        ("~ x * g", [1, 2, 3, 4, 0, 0], "~ x + g", [1, 2, 3, 4]),
    ],
)
def test_the_truth_follows_what_a_coefficient_means(formula, beta, other, truth):
    scenario = fa.Scenario(
        formula, {"x": np.linspace(0, 1, 12), "g": np.repeat(list("abc"), 4)}, beta=beta
    )
    methods = {"dict": {"formula": other}, "function": lambda data, Y: fa.lm(other, data, y=Y)}
    truths = (
        fa.simulate(scenario, reps=9, methods=methods).estimates.truth.to_numpy().reshape(2, -1)
    )
    close(truths[:, :-2], [truth, truth if other == formula else [None] * len(truth)], atol=1e-14)


def test_weighted_least_squares_is_unbiased():
    scenario = fa.Scenario("~ x", {"x": X, "w": 1 / (1 + 9 * X)}, mean=1 + X, sigma2=1 + 9 * X)
    estimates = fa.simulate(
        scenario, reps=20_000, rng=1, methods={"wls": {"weights": "w"}}
    ).estimates
    close(estimates.truth, [1, 1, 1, None])
    within_error(estimates[:3], "mean", "truth", "mean_mcse")


@pytest.mark.parametrize(
    "g", [pd.Categorical([1, 2, 3] * 4), pd.Categorical(list("abc") * 4, list("cba"))]
)
def test_a_function_sees_the_scenarios_factors(g):
    methods = {"dict": {}, "function": lambda data, Y: fa.lm("~ g", data, y=Y)}
    study = fa.simulate(fa.Scenario("~ g", {"g": g}, beta=[0, 3, 0]), reps=99, methods=methods)
    for name in ("truth", "mean"):
        close(*study.estimates[name].to_numpy().reshape(2, -1))


def test_failed_replicates_are_counted():
    scenario = fa.Scenario("~ x", {"x": stats.bernoulli(0.5)}, n=4, beta=[0, 0])
    constant = np.ptp(scenario.draw(4000, rng=10)[0]["x"], axis=0) == 0
    tests = fa.simulate(scenario, reps=4000, rng=10).tests
    assert list(tests.failed) == [constant.sum()] * 2
    within_error(tests.assign(level=0.05), "rejection_rate", "level", "rejection_mcse")
    assert fa.simulate(line(2), reps=50).tests.rejection_rate.isna().all()


def test_a_method_may_be_any_function():
    groups = np.repeat(list("abc"), [5, 10, 15])
    methods = {
        "lm": {},
        "table": lambda data, Y: fa.lm("~ g", data, y=Y).anova(),
        "test": lambda data, Y: fa.oneway(Y, data["g"]),
        "p": lambda data, Y: {"g": stats.f_oneway(Y[:5], Y[5:15], Y[15:]).pvalue},
        "welch": lambda data, Y: fa.oneway(Y, data["g"], equal_var=False),
    }
    scenario = fa.Scenario("~ g", {"g": groups}, mean=0, sigma2=np.where(groups == "a", 9, 1))
    rates = (
        fa.simulate(scenario, reps=20_000, rng=11, methods=methods)
        .tests.groupby("method")
        .rejection_rate.first()
    )
    assert rates["lm"] == rates["table"] == rates["test"] == rates["p"] > 0.15
    assert rates["welch"] < 0.07


@pytest.mark.parametrize("reps", [20, 500, 70_000])
@pytest.mark.parametrize("errors", ["normal", stats.t(4)])
def test_a_seed_fixes_every_bit_whatever_the_threads_or_the_grid(reps, errors):
    def run(threads, **grid):
        with fa.config(threads=threads):
            study = fa.simulate(line, grid | {"errors": [errors]}, reps=reps, rng=12)
        return [
            frame.query("n == 20 and slope == 1").reset_index(drop=True)
            for frame in (study.tests, study.estimates)
        ]

    slopes = np.arange(40 if reps < 1000 else 3)
    for alone, among in zip(
        run(1, n=[20], slope=[1.0]), run(3, slope=slopes, n=[9, 20]), strict=True
    ):
        pd.testing.assert_frame_equal(
            alone, among, check_exact=True, check_dtype=False, check_like=True
        )
    assert (
        fa.simulate(line(), rng=1).estimates["mean"][0]
        != fa.simulate(line(), rng=2).estimates["mean"][0]
    )


def test_memory_does_not_grow_with_reps():
    peaks = []
    for reps in (300_000, 300_000, 6_000_000):
        tracemalloc.start()
        with fa.config(threads=1):
            fa.simulate(line(), reps=reps)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 1e6


def test_a_grid_may_list_its_scenarios():
    points = [{"n": 10, "errors": stats.t(5)}, {"n": 20, "errors": "normal"}]
    for grid in (points, pd.DataFrame(points)):
        study = fa.simulate(line, grid, reps=100, rng=1)
        assert list(study.grid.errors) == ["t(5)", "normal"]
        assert "t(5)" in str(study)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(study)).tests, study.tests)


def test_power_equals_r(reference):
    extras = json.loads((reference / "r" / "extras.json").read_text())

    def groups(n, groups, between_var, within_var, **_):
        means = np.arange(groups) * (between_var / np.arange(groups).var(ddof=1)) ** 0.5
        return fa.Scenario(
            "~ factor(g)",
            {"g": np.arange(groups).repeat(n)},
            mean=means.repeat(n),
            sigma2=within_var,
        )

    def regression(v, u, f2, **_):
        x = np.random.default_rng(0).normal(size=(u + v + 1, u))
        return fa.Scenario(
            "~ .", pd.DataFrame(x).add_prefix("x"), mean=stats.zscore(x[:, 0]) * f2**0.5
        )

    for make, cases in ((groups, extras["power_anova_test"]), (regression, extras["pwr_f2_test"])):
        for case in cases:
            given = case["given"] | {case["solve_for"]: case["value_tight"]}
            if case["solve_for"] in ("n", "v"):
                found = fa.sample_size(
                    partial(make, **case["given"]),
                    "overall",
                    given["power"],
                    given["sig_level"],
                )
                assert found == np.ceil(case["value_tight"])
            else:
                close(fa.power(make(**given), "overall", given["sig_level"]), given["power"], 1e-8)
                tests = fa.simulate(
                    make(**given), reps=50_000, rng=1, alpha=given["sig_level"]
                ).tests.tail(1)
                within_error(
                    tests.assign(r=given["power"]), "rejection_rate", "r", "rejection_mcse"
                )


def test_power_and_sample_size():
    critical, shift = stats.t.isf(0.025, 48), 0.5 * (X.var() * 50) ** 0.5
    close(
        fa.power(line(), "x"),
        stats.nct.sf(critical, 48, shift) + stats.nct.cdf(-critical, 48, shift),
        1e-9,
    )
    close([fa.power(line(slope=slope), "x") for slope in (0, 1e-9, 22, 1e12)], [0.05, 0.05, 1, 1])
    n = fa.sample_size(line, "x", power=0.9, alpha=0.01)
    assert fa.power(line(n - 1), "x", 0.01) < 0.9 <= fa.power(line(n), "x", 0.01)


REFUSED = {
    "errors are not normal. Use fastanova.simulate": lambda: fa.power(line(errors=stats.t(5)), "x"),
    "no single positive error variance": lambda: fa.sample_size(
        lambda n: line(n, np.arange(1, n + 1)), "x"
    ),
    "does not contain its true mean": lambda: fa.power(line(mean=X**2), "x"),
    "drawn afresh": lambda: fa.power(
        fa.Scenario("~ x", {"x": stats.norm()}, n=9, beta=[0, 1]), "x"
    ),
    "has no effect": lambda: fa.sample_size(lambda n: line(n, slope=0), "x"),
    "no residual df": lambda: fa.power(line(2), "x"),
    r"2 finite numbers, for \(Intercept\), x": lambda: fa.Scenario("~ x", {"x": X}, beta=[1]),
    "no coefficient. Did you mean 'x'": lambda: fa.Scenario("~ x", {"x": X}, beta={"X": 1}),
    "as beta=": lambda: fa.Scenario("~ x", {"x": X}),
    "give n": lambda: fa.Scenario("~ x", {"x": stats.norm()}, mean=0),
    "has 50 rows, but the scenario has 9": lambda: fa.Scenario("~ x", {"x": X}, mean=0, n=9),
    "must be complete": lambda: fa.Scenario("~ x", {"x": [1, 2, None]}, mean=0),
    "draws 3": lambda: fa.Scenario(
        "~ x", {("x", "z"): stats.multivariate_normal([0, 0, 0])}, mean=0, n=9
    ),
    "not negative": lambda: line(sigma2=-1),
    "one for each of 50 rows": lambda: line(sigma2=[1, 2]),
    "errors must be 'normal'": lambda: line(errors="t"),
    "not all equal": lambda: line(errors=[1, 1, np.nan]),
    "There are: .*'x:z'": lambda: fa.Scenario("~ x * z", {"x": X, "z": X**2}, beta={"z:x": 1}),
    "must be a frozen": lambda: line(errors=stats.norm),
    "not valid": lambda: line(errors=stats.t(-1)),
    "return the shape": lambda: line(errors=lambda rng, shape: rng.normal(size=shape[0])).draw(3),
    "reps must be": lambda: fa.simulate(line(), reps=0),
    "a grid needs a function": lambda: fa.simulate(line(), {"n": [5]}),
    "not empty": lambda: fa.simulate(line, {"n": []}),
    "'mean' is reserved": lambda: fa.simulate(line, {"mean": [0]}),
    "'r2' is reserved": lambda: fa.simulate(fa.Scenario("~ r2", {"r2": X}, mean=0)),
    "unknown option 'covv'": lambda: fa.simulate(line(), methods={"a": {"covv": "HC3"}}),
    "returned 1 results for 99": lambda: fa.simulate(
        line(), reps=99, methods={"a": lambda d, Y: [0.5]}
    ),
    "not decisions": lambda: fa.simulate(line(), methods={"a": lambda d, Y: Y[0] > 0}),
    "drop the fraction": lambda: line(errors=stats.binom(5, 0.5, loc=0.5)),
    r"\(n or 1, reps or 1\)": lambda: fa.Scenario(
        "~ x", {"x": stats.norm()}, n=5, mean=lambda d: d["x"].mean(axis=0)
    ).draw(5),
    "read-only": lambda: fa.simulate(line(), methods={"a": lambda d, Y: Y.fill(0)}),
    "keep=True": lambda: fa.simulate(line(), reps=9).replicates(0),
    "Use keep=False": lambda: fa.simulate(line(), reps=1e11, keep=True),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_bad_call_names_its_cause(message):
    with pytest.raises((ValueError, TypeError, MemoryError), match=message):
        REFUSED[message]()


def test_plots():

    from matplotlib import pyplot

    study = fa.simulate(
        line, {"n": [10, 20, 40], "sigma2": [0.5, 2]}, reps=20_000, rng=1, keep=True
    )
    ax = study.plot("power")
    assert (ax.get_xlabel(), len(ax.containers)) == ("n", 2)
    exact = study.tests.query("term == 'x' and sigma2 == 2").exact_power
    assert any(np.array_equal(drawn.get_ydata(), exact) for drawn in ax.lines)
    assert [len(ax.containers) for ax in study.plot("variance")] == [3, 3]
    for ax in study.plot("distributions", scenario=5):
        heights, edges, _ = ax.patches[0].get_data()
        density = np.interp((edges[1:] + edges[:-1]) / 2, *ax.lines[0].get_data())
        assert np.abs(heights - density)[1:].mean() < 0.02 * density.max()
    odd = {
        "n": [5, 6, 7, 8],
        "key": [None, "a"],
        "options": [{"x": 1}],
        "f": [lambda: 1, lambda: 2],
    }
    assert len(fa.simulate(lambda n, **_: line(n), odd, reps=9).plot().containers) == 4
    pyplot.close("all")


def test_a_term_is_tested_after_the_others_by_default():
    def design(n):
        x = np.linspace(0, 1, n)
        return fa.Scenario("~ x + z", {"x": x, "z": x + np.sin(40 * x) / 3}, beta=[0, 0.5, 2])

    study = fa.simulate(design(40), reps=99, rng=1)
    assert (
        study.tests.exact_power[0] == fa.power(design(40), "x") == fa.power(design(40), "x", type=2)
    )
    assert fa.power(design(40), "x") < 0.2 < 0.9 < fa.power(design(40), "x", type=1)
    assert fa.sample_size(design, "x") == fa.sample_size(design, "x", type=2) > 500


def test_a_dropped_interaction_of_a_drawn_column_has_no_truth():
    data = {"arm": ["c", "t"] * 10, "x": stats.norm(2, 1)}
    scenario = fa.Scenario("~ x * arm", data, beta=[0, 1, 0.5, 1])
    methods = {"plain": {"formula": "~ arm"}, "additive": {"formula": "~ x + arm"}}
    rows = fa.simulate(scenario, reps=99, methods=methods).estimates.query("parameter == 'armt'")
    assert rows[["truth", "bias", "mse", "coverage"]].isna().all(axis=None)


@pytest.mark.parametrize(
    ("change", "known"),
    [
        (lambda x, Y: (x, Y.copy()), True),
        (lambda x, Y: (x, np.where(Y > 3, np.nan, Y)), True),
        (lambda x, Y: (x, np.exp(Y)), False),
        (lambda x, Y: (x - 1, Y), False),
        (lambda x, Y: (x, Y if Y.shape[1] < 65_000 else 2 * Y), False),
    ],
)
def test_a_function_has_truths_only_for_the_data_as_drawn(change, known):
    def method(data, Y):
        x, y = change(data["x"], Y)
        return fa.lm("~ x", {"x": x}, y=y)

    scenario = fa.Scenario("~ x", {"x": np.linspace(0, 1, 9)}, beta=[1, 0.5])
    slope = fa.simulate(scenario, reps=130_000, rng=1, methods={"m": method}).estimates.iloc[1]
    assert list(slope[["truth", "mse", "coverage"]].notna()) == [known] * 3


@pytest.mark.parametrize("kind", [np.float64, np.float32])
def test_a_p_value_of_alpha_rejects(kind):
    methods = {"m": lambda _, Y: np.full(Y.shape[1], 0.05, kind)}
    study = fa.simulate(fa.Scenario("~ x", {"x": X}, beta=[0, 0]), reps=9, methods=methods)
    assert study.tests.rejection_rate.item() == 1


def test_a_plot_draws_only_the_term_that_it_names():
    methods = {"fit": {}, "bare": lambda _, Y: np.zeros(Y.shape[1])}
    scenario = fa.Scenario("~ x + z", {"x": X, "z": X**2}, beta=[0, 0, 0])
    study = fa.simulate(lambda k: scenario, {"k": [1, 2]}, reps=9, methods=methods)
    for term, drawn in (("z", 1), ("overall", 2)):
        assert len(study.plot(term=term).containers) == drawn
    pyplot.close("all")


@pytest.mark.parametrize("name", ["bernoulli", "norm"])
def test_a_table_is_not_known_by_its_name(name):
    for p in (0.5, 0.1):
        coin = stats.rv_discrete(name=name, values=([0, 1], [1 - p, p]))()
        x = fa.Scenario("~ x", {"x": coin}, beta=[0, 0], n=100).draw(200, 1)[0]["x"]
        close(np.mean(x == 1), p, atol=0.02)


def test_a_variance_that_scipy_gets_wrong_is_unknown():
    law = stats.invweibull(1.5)
    scenario = fa.Scenario("~ x", {"x": X}, beta=[0, 0], errors=law)
    assert stats.kstest(scenario.draw(500, 1)[1].ravel() + law.median(), law.cdf).pvalue > RARELY
    assert np.isnan(fa.simulate(scenario, reps=99, rng=1).estimates.truth[2])


@pytest.mark.parametrize("family", [stats.multivariate_normal, stats.multivariate_t])
@pytest.mark.parametrize("correlation", [0.5, 1.0])
def test_joint_draws_do_not_depend_on_the_eigenvectors(monkeypatch, family, correlation):
    shape = (correlation + (1 - correlation) * np.eye(3)) * np.outer([1, 2, 30], [1, 2, 30])
    law = family(
        [1, 2, 3], shape, allow_singular=True, **{"df": 9} if "_t_" in repr(family) else {}
    )

    def draw():
        data = fa.Scenario("~ a", {("a", "b", "c"): law}, beta=[0, 0], n=100).draw(999, 1)[0]
        return np.array([data[name].ravel() for name in "abc"])

    def other_vectors(matrix, eigh=np.linalg.eigh):
        values, vectors = eigh(matrix)
        return values, vectors @ [[0.6, 0.8, 0], [-0.8, 0.6, 0], [0, 0, -1]]

    expected = draw()
    monkeypatch.setattr(np.linalg, "eigh", other_vectors)
    close(draw(), expected, 0, 1e-11)
    close(np.cov(expected), shape * (9 / 7 if hasattr(law, "df") else 1), 0.04)


def test_a_function_in_the_grid_goes_by_what_it_does():
    def means(*sizes):
        def scenario(size):
            return fa.Scenario("~ x", {"x": np.arange(size())}, beta=[0, 0])

        return fa.simulate(scenario, {"size": sizes}, reps=99, rng=1).estimates["mean"].to_numpy()

    def four():
        return len("four")

    close(means(lambda: 3, lambda: 4)[4:], means(four), 0)


def test_large_integers_in_a_grid_have_their_own_draws():
    study = fa.simulate(lambda seed: line(), {"seed": [2**60, 2**60 + 1]}, reps=100, rng=1)
    assert study.estimates.query("parameter == 'x'")["mean"].nunique() == 2
