"""The rows for permutation tests and bootstraps."""

import numpy as np
from rows import add, crossed, groups, misses, noisy, pure_interaction, with_gaps

import fastanova as fa

FAMILIES, RESPONSES, PERMUTATIONS = 1500, 50, 99


def add_family(method, text, formula, data, term, draw, blocks=None, **options):
    """``draw(rng, count)`` gives responses for which the term is null."""

    def errors(rng):
        fit = fa.lm(formula, data, y=draw(rng, FAMILIES * RESPONSES), **options)
        return [
            fa.permutation_test(
                fit[k : k + RESPONSES], term, PERMUTATIONS, blocks, rng
            ).p_fwer.min()
            <= 0.05
            for k in range(0, len(fit), RESPONSES)
        ]

    add("permutations", method, text, errors, "family-wise error")


def normal(mean, sd=1.0):
    return lambda rng, count: noisy(rng, mean, count, sd)


def clustered(clusters, mean, sd=1.0):
    """Half of the variance is shared within a cluster."""

    def draw(rng, count):
        return noisy(rng, mean, count, sd) + rng.normal(size=(clusters.max() + 1, count))[clusters]

    return draw


X = np.exp(np.linspace(0, 2, 20))
THREE, CELLS = {"g": groups(4, 6, 10), "x": X}, crossed(6, 12, 16, 8)
SMALL = {"g": groups(6, 24), "x": np.sin(np.arange(30))}
NOISY = np.where(SMALL["g"] == "a", 4.0, 1.0)
PAIRS = {"id": np.repeat(np.arange(10), 2), "time": np.tile(["pre", "post"], 10)}
VISITS = {"id": np.repeat(np.arange(14), 3), "time": np.tile([0, 1, 2], 14), "g": groups(15, 27)}
SITES = {"id": np.repeat(np.arange(12), [3, 4, 6, 9] * 3), "g": np.resize(["a", "b", "b"], 66)}
PLAIN, ROBUST = "`permutation_test`", "`permutation_test`, HC3"
INTERACTING = 3 * CELLS["b"] + 8 * pure_interaction(CELLS)

add_family(
    PLAIN,
    "groups of 4, 6 and 10, confounded with a real covariate; exponential errors, 5% missing",
    "~ x + g",
    THREE,
    "g",
    lambda rng, count: with_gaps(rng, 2 * X[:, None] + rng.exponential(size=(20, count)), 0.05),
)
add_family(
    PLAIN, "2 × 2 cells of 6 to 16; the rest is real", "~ a * b", CELLS, "a", normal(INTERACTING)
)
add_family(
    f"{PLAIN}, `weights=`",
    "groups of 6 and 24 with known sd 4 and 1",
    "~ x + g",
    SMALL,
    "g",
    normal(2 * SMALL["x"], NOISY),
    weights=NOISY**-2,
)
add_family(
    f"{PLAIN} of the intercept",
    "12 differences with t errors on 3 df",
    "~ 1",
    {"x": np.zeros(12)},
    "(Intercept)",
    lambda rng, count: rng.standard_t(3, (12, count)),
)
paired = clustered(PAIRS["id"], np.zeros(20))
add_family(PLAIN, "10 pairs, in the model", "~ factor(id) + time", PAIRS, "time", paired)
add_family(
    f"{PLAIN}, `blocks=`",
    "12 sites of 3 to 9 rows; the term varies within them",
    "~ g",
    SITES,
    "g",
    clustered(SITES["id"], np.zeros(66)),
    SITES["id"],
)
add_family(
    f"{PLAIN}, `blocks=`",
    "5 against 9 subjects of 3 visits; time is real",
    "~ time + g",
    VISITS,
    "g",
    clustered(VISITS["id"], 2 * VISITS["time"]),
    VISITS["id"],
)
for text, formula, data, term, draw, blocks in (
    (
        "groups of 6 and 24 with sd 4 and 1; a real covariate",
        "~ x + g",
        SMALL,
        "g",
        normal(2 * SMALL["x"], NOISY),
        None,
    ),
    (
        "groups of 4, 6 and 10 with sd 3, 2 and 1",
        "~ g",
        THREE,
        "g",
        normal(0 * X, np.repeat([3, 2, 1], [4, 6, 10])),
        None,
    ),
    ("20 rows, whose sd grows 7-fold with x", "~ x", THREE, "x", normal(0 * X, X), None),
    (
        "2 × 2 cells of 6 to 16, the smallest with 3 times the sd; the rest is real",
        "~ a * b",
        CELLS,
        "a",
        normal(INTERACTING, 1 + 2 * (CELLS["a"] == CELLS["b"])),
        None,
    ),
    ("10 pairs, in the model", "~ factor(id) + time", PAIRS, "time", paired, None),
    (
        "`blocks=` of 12 sites of 3 to 9 rows",
        "~ g",
        SITES,
        "g",
        clustered(SITES["id"], np.zeros(66), 1 + 2 * (SITES["g"] == "a")),
        SITES["id"],
    ),
):
    add_family(ROBUST, text, formula, data, term, draw, blocks, cov="HC3")


def add_interval(
    method,
    text,
    formula,
    data,
    draw,
    row=1,
    truth=0.0,
    section="bootstraps",
    cov=None,
    fitted=None,
    **options,
):
    """All the responses of a batch share its resamples, so the batches are what is independent."""

    def errors(rng):
        fits = (fa.lm(formula, data, y=draw(rng, 200), cov=cov, cluster=fitted) for _ in range(20))
        found = (fa.bootstrap(fit, n_resamples=999, rng=rng, **options) for fit in fits)
        return [misses(result.low[row], result.high[row], truth) for result in found]

    add(section, method, text, errors, "coverage")


def two_groups(*sizes):
    return "~ g", {"g": groups(*sizes)}, normal(np.zeros(sum(sizes)))


def sites(count):
    ids = np.repeat(np.arange(count), np.resize([3, 5, 9], count))
    return "~ g", {"g": ids % 2}, clustered(ids, np.zeros(ids.size)), ids


def skewed(rows):
    return lambda rng, count: rng.exponential(size=(rows, count))


UNEVEN_TEXT = "groups of 6 and 24 with sd 4 and 1; a real covariate"
UNEVEN = "~ g + x", SMALL, normal(2 * SMALL["x"], NOISY)
for sizes in ((3, 3), (28, 2), (10, 20)):
    add_interval("pairs", "groups of {} and {}".format(*sizes), *two_groups(*sizes))
add_interval("pairs", UNEVEN_TEXT, *UNEVEN)
add_interval("pairs", "a slope from 20 rows, whose sd grows 7-fold", "~ x", THREE, normal(0 * X, X))
add_interval("pairs", "the mean of 20 exponential values", "~ 1", THREE, skewed(20), 0, 1.0)
add_interval("pairs, `strata=`", "groups of 3 and 5", *two_groups(3, 5), strata="g")
add_interval("residual", "groups of 3 and 5", *two_groups(3, 5), scheme="residual")
add_interval(
    "residual",
    "a slope from 20 rows; exponential errors",
    "~ x",
    THREE,
    skewed(20),
    scheme="residual",
)
add_interval("wild", UNEVEN_TEXT, *UNEVEN, scheme="wild")
for scheme in ("pairs", "wild"):
    add_interval(
        f"{scheme}, studentized, HC3",
        UNEVEN_TEXT,
        *UNEVEN,
        cov="HC3",
        scheme=scheme,
        interval="studentized",
    )
    for count in (10, 30):
        *study, ids = sites(count)
        add_interval(
            f"{scheme}, `cluster=`",
            f"{count} sites of 3 to 9 rows, half in each arm",
            *study,
            scheme=scheme,
            cluster=ids,
        )
LINE = np.linspace(-1, 1, 100)
add_interval("pairs, for σ²", "a line through 100 rows", "~ x", {"x": LINE}, normal(LINE), 2, 1.0)
add_interval(
    "residual, for σ²",
    "a line through 100 rows",
    "~ x",
    {"x": LINE},
    normal(LINE),
    2,
    1.0,
    scheme="residual",
)
add_interval("bootstrap of σ²", "a line through 20 rows", "~ x", THREE, normal(X), 2, 1.0, "misuse")
add_interval(
    'bootstrap, `interval="bca"`',
    "groups of 28 and 2",
    *two_groups(28, 2),
    section="misuse",
    interval="bca",
)
