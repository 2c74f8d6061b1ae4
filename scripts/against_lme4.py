"""Fit random mixed models beside R's lmerTest, and report how far the two differ.

python scripts/against_lme4.py [COUNT]
"""

import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import fastanova as fa

RANDOM = (
    "(1 | a)",
    "(1 + t | a)",
    "(1 + t || a)",
    "(1 | a/b)",
    "(1 | a) + (1 | c)",
    "(1 + t | a) + (1 | c)",
    "(1 + t + x | a)",
    "(1 + t | a) + (1 + x | c)",
    "(1 | a/b) + (1 | c)",
)
SCRIPT = """
suppressMessages(library(lmerTest))
control <- lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-12, maxfun = 2e4))
found <- lapply(split(d <- read.csv("rows.csv", stringsAsFactors = TRUE), d$case), function(d) {
  formula <- as.formula(as.character(d$formula[1]))
  fit <- suppressMessages(suppressWarnings(lmer(formula, d, weights = w, control = control)))
  found <- list(criterion = REMLcrit(fit), coef = fixef(fit), se = sqrt(diag(as.matrix(vcov(fit)))))
  tests <- function() list(df = summary(fit)$coefficients[, "df"], fitted = fitted(fit),
                           F = sapply(c(1, 3), function(type) anova(fit, type = type)$F))
  c(found, suppressMessages(suppressWarnings(tests())))
})
cat(jsonlite::toJSON(unname(found), digits = NA))
"""
TOLERANCES = {"coef": 1e-5, "se": 1e-5, "df": 1e-3, "F": 1e-4, "fitted": 1e-5}


def draw(case):
    """A formula, and unbalanced data with gaps. Variances run from 0 to 1e6 times the errors'."""
    rng, random = np.random.default_rng(case), RANDOM[case % len(RANDOM)]
    groups = rng.integers(7, 40)
    a = np.repeat(np.arange(groups), rng.integers(3, 14, groups) + 3 * ("x |" in random))
    n = a.size
    data = pd.DataFrame(
        {"a": a, "b": rng.integers(0, 3, n), "c": rng.integers(0, rng.integers(5, 15), n)}
    )
    data["t"], data["x"], data["g"] = (
        rng.uniform(-1, 3, n),
        rng.normal(size=n),
        np.array(list("uvw"))[a % 3],
    )
    sd = rng.choice([0, 0.3, 1, 3, 30, 1000], 5, p=[0.2, 0.25, 0.25, 0.15, 0.1, 0.05])
    effects = rng.normal(size=(5, 3 * groups)) * sd[:, None]
    y = data.t + effects[0, a] + effects[1, a] * data.t * ("t |" in random or "t +" in random)
    y += effects[2, 3 * a + data.b] * ("/" in random) + effects[3, data.c] * ("c)" in random)
    data["w"] = rng.uniform(0.3, 3, n) if case % 2 else 1.0
    y += effects[4, a] * data.x * ("x | a" in random) + rng.normal(size=n) / np.sqrt(data.w)
    # On this grid an offset of 1e9 changes no digit, so R can be given the data without it.
    data["y"] = np.where(
        rng.random(n) < 0.06 * (case % 3 == 0), np.nan, np.round(y * 2**20) / 2**20
    )
    return f"y ~ g * t + x + {random}", data


def from_r(cases, rscript="Rscript"):
    frames = [data.assign(case=k, formula=formula) for k, (formula, data) in enumerate(cases)]
    with tempfile.TemporaryDirectory() as folder:
        pd.concat(frames).dropna().to_csv(Path(folder) / "rows.csv", index=False)
        return json.loads(subprocess.check_output([rscript, "-e", SCRIPT], cwd=folder))


def differences(formula, data, theirs, offset=0.0):
    """Our criterion less R's, and for each result the largest relative difference."""
    with warnings.catch_warnings(action="ignore", category=fa.FitWarning):
        fit = fa.lm(formula, data.assign(y=data.y + offset), weights="w")
    se, coef = (
        np.array(theirs["se"]),
        fit.coef - offset * (np.array(fit.coef_names) == "(Intercept)"),
    )
    statistics = np.array([fit.anova(kind).F for kind in (1, 3)]).T
    kinds = slice(int(data.w.nunique() > 1), None)  # lmerTest's type I hypotheses ignore weights
    gaps = {
        "coef": (coef - theirs["coef"]) / (np.abs(theirs["coef"]) + se),
        "se": fit.se / se - 1,
        "df": fit.coef_df / theirs["df"] - 1,
        "F": ((statistics - theirs["F"]) / (1 + statistics))[:, kinds],
        "fitted": (fit.fitted()[data.y.notna()] - offset - theirs["fitted"]) / data.y.std(),
    }
    return -2 * fit.loglik - theirs["criterion"][0], {
        name: np.abs(x).max() for name, x in gaps.items()
    }


def main(count):
    cases = [draw(case) for case in range(count)]
    rows = []
    for case, theirs in enumerate(from_r(cases)):
        excess, gaps = differences(*cases[case], theirs, 1e9 * (case % 4 == 0))
        rows.append({"random": RANDOM[case % len(RANDOM)], "excess": excess} | gaps)
    table = pd.DataFrame(rows)
    worse, alike = ~(table.excess < 1e-6), table.excess.abs() < 1e-6
    apart = alike & ~(table[list(TOLERANCES)] < pd.Series(TOLERANCES)).all(axis=1)
    print(f"Of {count} models, {worse.sum()} have a worse criterion than lme4's and", end=" ")
    print(
        f"{(~worse & ~alike).sum()} a better one. Of the others, {apart.sum()} differ by over "
        f"{TOLERANCES}."
    )
    print(table[worse | apart].to_string())
    return int(worse.any())


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 500))
