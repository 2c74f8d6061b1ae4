"""The rows for tests and intervals that come from theory."""

import numpy as np
from rows import add, add_test, crossed, groups, misses, noisy, pure_interaction, with_gaps
from scipy import stats

import fastanova as fa

SCREEN = (0.05, 1e-4)
COUNT = 50_000
SMALL, LARGE = crossed(3, 6, 8, 4), crossed(25, 50, 70, 35)
X = np.exp(np.linspace(0, 2, 15))
THREE = {"g": groups(3, 5, 7), "x": X}


def two_way(data, kind, cov="classical", sd=1.0, gaps=0):
    """Factor a is null in the sense of the type, while b and the interaction are real."""
    a, b = data["a"], data["b"]
    mean = {
        1: 3 * (b - np.where(a, b[a].mean(), b[~a].mean())) + 6 * pure_interaction(data),
        2: 3 * b + 6 * pure_interaction(data) * (not gaps),
        3: 3 * b + 6 * (a - 0.5) * (b - 0.5),
    }[kind]

    def p_values(rng, count):
        Y = with_gaps(rng, noisy(rng, mean, count, sd), gaps)
        return fa.lm("~ a * b", data, y=Y, cov=cov).anova(kind)["a"].p

    return p_values


def three_groups(rng, count, **options):
    return fa.lm("~ g + x", THREE, y=noisy(rng, 2 * X, count), **options)


def skewed(rng, count):
    return fa.lm("~ g + x", THREE, y=2 * X[:, None] + rng.exponential(size=(15, count))).test("g").p


def weighted(rng, count):
    return fa.lm("~ g + x", THREE, y=noisy(rng, 2 * X, count, X), weights=X**-2).test("g").p


def prediction_misses(rng):
    _, low, high = three_groups(rng, COUNT).predict({"g": ["a"], "x": [9.0]}, "prediction")
    return misses(low[0], high[0], 18 + rng.normal(size=COUNT))


def any_pair(fit):
    return (fit.tukey("g").p_adjusted.to_numpy() <= 0.05).reshape(len(fit), -1).any(axis=1)


def lack_of_fit(rng, count):
    x = np.repeat([1.0, 2, 4, 8], [2, 4, 1, 3])
    return fa.ols(x, noisy(rng, 2 * x, count)).lack_of_fit().p


def diagnostic(name, rows):
    x = np.exp(np.linspace(0, 2, rows))
    return lambda rng, count: fa.ols(x, noisy(rng, 2 * x, count)).diagnostics()[name].to_numpy()


def study_of_a_null_ancova(rng):
    trial = {"arm": ["c", "t", "t"] * 8, "base": stats.norm()}
    scenario = fa.Scenario("~ arm + base", trial, beta={"base": 2})
    tests = fa.simulate(scenario, reps=COUNT, rng=rng).tests.set_index("term")
    return np.arange(COUNT) < round(tests.rejection_rate["arm"] * COUNT)


CELLS = "2 × 2 cells of 3 to 8 rows; the other factor and the interaction are real"
ANCOVA = "groups of 3, 5 and 7, confounded with a real covariate"
for kind, alphas in ((1, (0.05,)), (2, SCREEN), (3, (0.05,))):
    add_test("classical", f"`anova({kind})`", CELLS, two_way(SMALL, kind), alphas, "exact")
add_test(
    "classical",
    "`anova(2)`",
    "cells of 6 to 12 rows, 10% missing; the other factor is real",
    two_way(crossed(8, 6, 12, 9), 2, gaps=0.1),
    promise="exact",
)
for method, data, p_values in (
    ("`test(term)`", ANCOVA, lambda rng, count: three_groups(rng, count).test("g").p),
    ("`test(equation)`", ANCOVA, lambda rng, count: three_groups(rng, count).test("gb = gc").p),
    ("`test(term)`, `weights=`", "the same, with known variances from 1 to 55", weighted),
    ("`lack_of_fit`", "10 rows at 4 doses", lack_of_fit),
):
    add_test("classical", method, data, p_values, promise="exact")
add_test("classical", "`test(term)`", f"{ANCOVA}; exponential errors", skewed)
for method, measure, errors in (
    ("`confint`", "coverage", lambda rng: misses(*three_groups(rng, COUNT).confint(), 2)[3]),
    ("`predict`, a new row", "coverage", prediction_misses),
):
    add("classical", method, ANCOVA, errors, measure, promise="exact")
add("classical", "`tukey`", ANCOVA, lambda r: any_pair(three_groups(r, COUNT)), "family-wise error")
add("classical", "`simulate`", "a null ANCOVA of 24 rows", study_of_a_null_ancova, promise="exact")
for name in ("reset_p", "breusch_pagan_p", "jarque_bera_p"):
    add_test("classical", f"`diagnostics().{name}`", "a line through 20 rows", diagnostic(name, 20))


def welch(sizes, sds, equal_var=False):
    sd = np.repeat(sds, sizes)
    return lambda rng, count: fa.oneway(noisy(rng, 0 * sd, count, sd), groups(*sizes), equal_var).p


def robust_groups(sizes, sds):
    g, sd = groups(*sizes), np.repeat(sds, sizes)
    x = np.sin(np.arange(g.size)) + (g == "a")
    return lambda rng, n: fa.lm("~ g + x", {"g": g, "x": x}, y=noisy(rng, 2 * x, n, sd), cov="HC3")


def robust_slope(rng, count):
    x, z = np.linspace(0, 1, 50), np.sin(np.arange(50))
    return fa.ols(np.column_stack([x, z]), noisy(rng, 3 * z, count, np.exp(2 * x)), cov="HC3")


def of_groups(fit_to):
    return lambda rng, count: fit_to(rng, count).test("g").p


UNEVEN = np.where(LARGE["a"] == LARGE["b"], 3.0, 1.0)
for kind in (1, 2, 3):
    add_test(
        "unequal",
        f"HC3, `anova({kind})`",
        "2 × 2 cells of 25 to 70 rows, the smallest with 3 times the sd; the rest is real",
        two_way(LARGE, kind, "HC3", UNEVEN),
    )
FOUR, SLOPE = (
    robust_groups((25, 40, 60, 80), (4, 2, 1, 1)),
    "50 rows, whose sd grows 7-fold along x",
)
FOUR_TEXT = "groups of 25 to 80 with sd 4 to 1, and a real covariate"
add_test("unequal", "HC3, `test(term)`", FOUR_TEXT, of_groups(FOUR))
add("unequal", "HC3, `tukey`", FOUR_TEXT, lambda r: any_pair(FOUR(r, COUNT)), "family-wise error")
add(
    "unequal",
    "HC3, `confint`",
    SLOPE,
    lambda r: misses(*robust_slope(r, COUNT).confint(), 0)[1],
    "coverage",
)
for data, p_values, alphas in (
    ("groups of 6 and 24 with sd 4 and 1", welch((6, 24), (4, 1)), (0.05,)),
    ("groups of 5, 10 and 20 with sd 3, 2 and 1", welch((5, 10, 20), (3, 2, 1)), (0.05,)),
    ("groups of 5 and 5, one with no spread", welch((5, 5), (0, 1)), SCREEN),
    ("groups of 20 and 40 with sd 4 and 1", welch((20, 40), (4, 1)), SCREEN),
):
    add_test("unequal", "Welch", data, p_values, alphas)
add_test(
    "misuse",
    "classical `oneway`",
    "groups of 6 and 24 with sd 4 and 1",
    welch((6, 24), (4, 1), True),
)
add_test(
    "misuse", "HC3, `test(term)`", "10 groups of 5", of_groups(robust_groups([5] * 10, [1] * 10))
)
add_test(
    "misuse", "HC3, `test(term)`", "groups of 98 and 2", of_groups(robust_groups((98, 2), (1, 1)))
)
add_test(
    "misuse",
    "HC3, `test(term)`",
    "groups of 25 and 50 with sd 4 and 1",
    of_groups(robust_groups((25, 50), (4, 1))),
    (1e-4,),
)
add_test("misuse", "Welch", "groups of 6 and 24 with sd 4 and 1", welch((6, 24), (4, 1)), (1e-4,))

SAMPLES = {"g": groups(3, 5), "batch": np.resize(["u", "v"], 8)}


def moderated(trend=False, gaps=0.0):
    def p_values(rng, count):
        level, weights = (
            rng.uniform(0, 4, count),
            rng.uniform(0.2, 2, (8, count)) if trend else None,
        )
        sd = np.sqrt(5 / rng.chisquare(5, count)) * np.exp(-level / 3 * trend)
        errors = rng.normal(size=(8, count)) * sd / np.sqrt(weights if trend else 1)
        Y = 3 * level + (SAMPLES["batch"] == "v")[:, None] + errors
        Y[[0, 4, 5]] = with_gaps(rng, Y[[0, 4, 5]], gaps)
        return fa.moderate(fa.lm("~ batch + g", SAMPLES, y=Y, weights=weights), trend).test("g").p

    return p_values


def adjusted_screens(method):
    """2,000 screens of 500 correlated responses, of which 50 are real."""

    def errors(rng):
        g = np.arange(12) < 4
        Y = rng.normal(size=(12, 2000, 500)) + 0.5 * rng.normal(size=(12, 2000, 1))
        Y[g, :, :50] += 3
        p = fa.ols(g, Y.reshape(12, -1)).test("x1").p.reshape(2000, 500)
        found = fa.adjust(p, method, axis=1) <= 0.05
        false = found[:, 50:].sum(axis=1)
        return false / np.maximum(found.sum(axis=1), 1) if method == "bh" else false > 0

    return errors


def scanned(**options):
    def errors(rng):
        age = rng.normal(size=60)
        X = rng.binomial(2, 1 / (1 + np.exp(1 - age[:, None])), (60, 2000)).astype(float)
        Y = with_gaps(rng, noisy(rng, 2 * age, 2000), 0.02)
        hits = fa.scan(with_gaps(rng, X, 0.02), Y, {"age": age}, 1e-4, **options)
        return np.bincount(hits.to_frame().response, minlength=2000) * 2000 / hits.n_tests

    return errors


GENES = "3 against 5 samples in 2 batches; variances from a scaled inverse χ²"
add_test("screens", "`moderate`", GENES, moderated(), SCREEN)
add_test("screens", "`moderate`", "the same, with missing values", moderated(gaps=0.3), SCREEN)
add_test(
    "screens",
    "`moderate(trend=True)`",
    "the same, with a trend and cell weights",
    moderated(True),
    SCREEN,
)
CORRELATED = "500 correlated responses, 50 of them real"
add("screens", '`adjust(p, "bh")`', CORRELATED, adjusted_screens("bh"), "false discovery rate")
add("screens", '`adjust(p, "holm")`', CORRELATED, adjusted_screens("holm"), "family-wise error")
for method, options in (
    ("`scan`", {}),
    ("`scan(factor=True)`", {"factor": True}),
    ("`scan(interaction=)`", {"interaction": "age"}),
):
    data = "60 rows, 2% missing; genotypes confounded with a real covariate"
    add("screens", method, data, scanned(**options), alpha=1e-4, promise="exact")
