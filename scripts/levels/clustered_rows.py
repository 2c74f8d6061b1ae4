"""The rows for cov="robust" and for clustered fits."""

import numpy as np
from resampling_rows import add_family, add_interval, clustered
from rows import add, add_test, groups, misses, noisy, with_gaps

import fastanova as fa

COUNT = 20_000


def trial(count, ragged, arms=2):
    """The data, the formula and the draws of a trial that has no effect, and its description."""
    site = np.repeat(np.arange(count), np.resize([2, 20, 5, 9, 3], count) if ragged else 6)
    x = np.sin(3 * site) + np.cos(np.arange(site.size))
    data = {"site": site, "arm": np.array(list("abc"))[site % arms], "x": x}
    text = f"{count} {'ragged' if ragged else 'equal'} clusters in {arms} arms"
    return data, clustered(site, 2 * x), text


def fit_of(data, draw, gaps=0.0, **options):
    def fit(rng, count):
        return fa.lm("~ arm + x", data, y=with_gaps(rng, draw(rng, count), gaps), **options)

    return fit


def add_term(section, method, text, fit):
    add_test(section, method, text, lambda rng, _: fit(rng, COUNT).test("arm").p)


def add_pairs(section, method, text, fit):
    def errors(rng):
        return fit(rng, COUNT).tukey("arm").p_adjusted.to_numpy().reshape(COUNT, -1).min(1) <= 0.05

    add(section, method, text, errors, "family-wise error")


for count in (6, 10, 30):
    for ragged in (False, True):
        data, draw, text = trial(count, ragged)
        fit = fit_of(data, draw, cluster="site")
        add_term("clusters", "`test(term)`", text, fit)
        if ragged:
            add_interval("pairs, of a clustered fit", text, "~ arm + x", data, draw, fitted="site")
        if ragged and count > 6:
            method = "`permutation_test`, clustered"
            add_family(method, text, "~ arm + x", data, "arm", draw, cluster="site")
for count in (12, 30):
    data, draw, text = trial(count, True, 3)
    add_term("clusters", "`test(term)`", text, fit_of(data, draw, cluster="site"))
    add_pairs("clusters", "`tukey`", text, fit_of(data, draw, cluster="site"))

data, draw, text = trial(10, True)
TEN = fit_of(data, draw, cluster="site")
add_term(
    "clusters", "`test(term)`", f"{text}; 10% missing", fit_of(data, draw, 0.1, cluster="site")
)
add("clusters", "`confint`", text, lambda r: misses(*TEN(r, COUNT).confint(), 0)[1], "coverage")
add_term("misuse", "classical `test(term)`", text, fit_of(data, draw))
add_term("misuse", "CR1, `test(term)`", text, fit_of(data, draw, cluster="site", cov="CR1"))
for scheme, section in (("pairs", "bootstraps"), ("wild", "misuse")):
    options = {"fitted": "site", "scheme": scheme, "interval": "studentized", "section": section}
    add_interval(f"{scheme}, studentized, clustered", text, "~ arm + x", data, draw, **options)

site = np.repeat(np.arange(20), 5)
add_family(
    "`permutation_test`, clustered",
    "4 against 16 equal clusters, the 4 with 4 times the sd",
    "~ arm",
    {"site": site, "arm": site < 4},
    "arm",
    lambda rng, count: clustered(site, 0.0 * site)(rng, count) * np.where(site < 4, 4, 1)[:, None],
    cluster="site",
)


def robust_groups(sizes, sds):
    data, sd = {"arm": groups(*sizes), "x": np.cos(np.arange(sum(sizes)))}, np.repeat(sds, sizes)
    text = f"groups of {', '.join(map(str, sizes))} with sd {', '.join(map(str, sds))}"
    return text, fit_of(data, lambda rng, count: noisy(rng, 2 * data["x"], count, sd), cov="robust")


for sizes, sds in (
    ((3, 3), (1, 1)),
    ((2, 25), (1, 1)),
    ((2, 25), (4, 1)),
    ((6, 24), (4, 1)),
    ((25, 25), (4, 1)),
    ((5, 10, 20), (3, 2, 1)),
    ((5,) * 6, (1,) * 6),
):
    add_term("unequal", '"robust", `test(term)`', *robust_groups(sizes, sds))
add_pairs("unequal", '"robust", `tukey`', *robust_groups((5, 10, 20), (3, 2, 1)))

PANEL = {"id": np.arange(36) // 3, "year": np.arange(36) % 3, "x": np.cos(np.arange(36) ** 2)}
for method, options in (("absorbed", {}), ('absorbed, "robust"', {"cov": "robust"})):

    def p_values(rng, count, options=options):
        Y = noisy(rng, 9 * np.sin(PANEL["id"]) + PANEL["year"], count)
        return fa.lm("~ x | id + year", PANEL, y=Y, **options).test("x").p

    add_test("clusters", f"{method}, `test(term)`", "12 subjects by 3 years, both real", p_values)
