"""The rows for mixed models and repeated measures."""

import itertools

import numpy as np
from rows import add, add_test, misses, noisy, with_gaps

import fastanova as fa

COUNT = 10_000
INTERCEPT, SLOPE = " + (1 | site)", " + (1 + time | site)"


def grouped(count, ragged, arms=2):
    sizes = np.resize([2, 12, 5, 9, 3], count) if ragged else np.full(count, 6)
    site = np.repeat(np.arange(count), sizes)
    time = np.concatenate([np.arange(size) for size in sizes]) / 3
    x = np.sin(3 * site) + np.cos(np.arange(site.size))
    data = {"site": site, "arm": np.array(list("abc"))[site % arms], "time": time, "x": x}
    return data, f"{count} {'ragged' if ragged else 'equal'} groups"


def fit_of(data, random, sd=1.0, slope=0.0, gaps=0.0, **options):
    def fit(rng, count=3000 if random == SLOPE else COUNT):  # slopes take far longer
        site = data["site"]
        levels, slopes = rng.normal(size=(2, site.max() + 1, count))[:, site]
        Y = noisy(rng, 2 * data["x"], count) + sd * levels + slope * slopes * data["time"][:, None]
        return fa.lm(f"~ x + arm + time{random}", data, y=with_gaps(rng, Y, gaps), **options)

    return fit


def add_term(method, text, fit, term, section="mixed"):
    add_test(section, f"{method}, `test({term!r})`", text, lambda rng, _: fit(rng).test(term).p)


for count in (6, 12, 50):
    for ragged in (False, True):
        data, text = grouped(count, ragged)
        add_term("intercepts", text, fit_of(data, INTERCEPT), "arm")
    add_term("intercepts", f"{text}; a small variance", fit_of(data, INTERCEPT, 0.3), "arm")
    for ragged, term in itertools.product((False, True), ("time", "arm")):
        data, text = grouped(count, ragged)
        few = count < 50 and (ragged or term == "arm")
        add_term("slopes", text, fit_of(data, SLOPE, slope=0.7), term, "misuse" if few else "mixed")

data, text = grouped(12, True)
add_term("intercepts", f"{text}; no variance", fit_of(data, INTERCEPT, 0), "arm")
add_term("intercepts", f"{text}; 10% missing", fit_of(data, INTERCEPT, gaps=0.1), "time")
add_term(
    "intercepts alone",
    f"{text} whose slopes vary",
    fit_of(data, INTERCEPT, slope=0.7),
    "time",
    "misuse",
)
TWELVE, SHARED = fit_of(data, INTERCEPT), fit_of(data, INTERCEPT, variances="shared")
add(
    "mixed", "intercepts, `confint`", text, lambda r: misses(*TWELVE(r).confint(), 0)[2], "coverage"
)
add_term("shared variances, moderated", text, lambda rng: fa.moderate(SHARED(rng)), "arm")
MIXTURE = fit_of(data, INTERCEPT, np.where(np.arange(COUNT) % 5, 0.3, 2), variances="shared")
add_term(
    "shared variances",
    f"{text}; a fifth of the responses have a far larger one",
    MIXTURE,
    "arm",
    "misuse",
)


def likelihood_ratio(rng, _, data=data):
    Y = noisy(rng, data["x"], COUNT) + rng.normal(size=(12, COUNT))[data["site"]]
    return fa.compare(*(fa.lm(f"~ x{arm}{INTERCEPT}", data, y=Y) for arm in ("", " + arm"))).p[0]


add_test("misuse", "`compare` of mixed models, for a term between groups", text, likelihood_ratio)

data, text = grouped(12, True, 3)
THREE = fit_of(data, INTERCEPT)
add_term("intercepts", f"{text} in 3 arms", THREE, "arm")
add(
    "mixed",
    "intercepts, `tukey`",
    f"{text} in 3 arms",
    lambda rng: THREE(rng).tukey("arm").p_adjusted.to_numpy().reshape(COUNT, -1).min(1) <= 0.05,
    "family-wise error",
)


def crossed_p(rng, _):
    subject, item = np.divmod(np.arange(120), 10)
    Y = (
        noisy(rng, 0.0 * item, 4000)
        + rng.normal(size=(12, 4000))[subject]
        + rng.normal(size=(10, 4000))[item]
    )
    data = {"subject": subject, "item": item, "kind": item % 2}
    return fa.lm("~ kind + (1 | subject) + (1 | item)", data, y=Y).test("kind").p


def related_p(rng, _):
    family = np.arange(60) // 5
    kinship, x = (
        (np.eye(60) + np.equal.outer(family, family)) / 2,
        np.sin(family) + np.arange(60) % 2,
    )
    Y = noisy(rng, 0 * x, COUNT) + np.linalg.cholesky(kinship) @ rng.normal(size=(60, COUNT))
    return fa.lm("~ x", {"x": x}, y=Y, kinship=kinship).test("x").p


add_test("mixed", "crossed intercepts", "12 subjects by 10 items; a term of the items", crossed_p)
add_test("mixed", "`kinship`", "12 families of 5", related_p)


def repeated_p(sizes, term, correction):
    def p(rng, _):
        subject, time = np.divmod(np.arange(5 * sum(sizes)), 5)
        arm = np.repeat([0, 1], sizes)[subject]
        walks = rng.normal(size=(sum(sizes), 5, 2 * COUNT)).cumsum(axis=1).reshape(time.size, -1)
        Y = walks + (3.0 * arm + time * (term != "time"))[:, None]
        data = {"id": subject, "arm": arm.astype(str), "time": time.astype(str)}
        return fa.repeated("~ arm * time", data, subject="id", y=Y, correction=correction)[term].p

    return p


for sizes in ((3, 3), (5, 15), (25, 25)):
    text = f"arms of {sizes[0]} and {sizes[1]}; a random walk over 5 times"
    for term in ("time", "arm:time"):
        add_test("mixed", f"`repeated`, {term}", text, repeated_p(sizes, term, "GG"))
add_test("mixed", '`repeated`, time, "HF"', text, repeated_p(sizes, "time", "HF"))
add_test("misuse", "`repeated` without a correction", text, repeated_p(sizes, "time", None))
