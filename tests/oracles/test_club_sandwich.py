"""Robust and clustered tests of random models, beside R's clubSandwich."""

import json
import subprocess

import numpy as np
import pandas as pd
import pytest
from twins import close

import fastanova as fa

SCRIPT = """
suppressMessages(library(clubSandwich))
found <- lapply(split(d <- read.csv("rows.csv", stringsAsFactors = TRUE), d$case), function(d) {
  d <- d[!is.na(d$y), ]
  X <- model.matrix(~ x + z + g, d) * sqrt(d$w)
  fit <- lm(y ~ 0 + ., data.frame(y = d$y * sqrt(d$w), X))
  cluster <- if (d$clustered[1] == 1) d$site else seq_len(nrow(d))
  V <- vcovCR(fit, cluster, "CR2")
  t <- coef_test(fit, V)
  F <- Wald_test(fit, constrain_zero(4:5), V, test = "HTZ")
  textbook <- sapply(c("CR0", "CR1S", "CR3"), function(x) sqrt(diag(vcovCR(fit, cluster, x))))
  F <- c(F$Fstat, F$df_denom, F$p_val)
  list(se = t$SE, df = t$df_Satt, p = t$p_Satt, F = F, CR = t(textbook))
})
cat(jsonlite::toJSON(unname(found), digits = NA))
"""
CASES, BATCH = 24, 40


def draw(case):
    rng = np.random.default_rng(case)
    sizes = rng.integers(1, 4 + 3 * (case % 5), rng.integers(12, 30))
    site = rng.permutation(np.repeat(np.arange(sizes.size), sizes))
    n, by_site = site.size, rng.normal(size=sizes.size)
    g = site % 3 if case % 2 else rng.permutation(n) % 3
    data = pd.DataFrame({"site": site, "x": rng.normal(size=n) + 50, "z": by_site[site]})
    data["g"] = np.array(list("abc"))[g]
    Y = rng.normal(size=(n, BATCH)) * (1 + g[:, None]) + rng.normal(size=(sizes.size, BATCH))[site]
    weights = [None, rng.uniform(0.2, 5, n), rng.uniform(0.2, 5, Y.shape)][case % 3]
    if case % 8 >= 4:
        Y[rng.random(Y.shape) < 0.08] = np.nan
    return data, Y, weights, case % 7 > 0


@pytest.fixture(scope="module")
def expected(rscript, tmp_path_factory):
    folder, frames = tmp_path_factory.mktemp("club"), []
    for case in range(CASES):
        data, Y, weights, clustered = draw(case)
        w = 1.0 if weights is None else weights.reshape(len(Y), -1)[:, -1]
        frames.append(data.assign(y=Y[:, -1], w=w, case=case, clustered=int(clustered)))
    pd.concat(frames).to_csv(folder / "rows.csv")
    return json.loads(subprocess.check_output([rscript, "-e", SCRIPT], cwd=folder))


@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize("case", range(CASES))
def test_a_model(expected, case, alone):
    data, Y, weights, clustered = draw(case)
    if alone:
        Y, weights = Y[:, -1:], weights[:, -1] if np.ndim(weights) == 2 else weights
    given, wanted = (
        {"y": Y, "weights": weights, "cluster": (clustered and "site") or None},
        expected[case],
    )
    fit = fa.lm("~ x + z + g", data, cov="robust", **given)
    close(
        [fit.se[:, -1], fit.coef_df[:, -1], fit.p[:, -1]],
        [wanted[k] for k in ("se", "df", "p")],
        1e-8,
    )
    for test in fit.test("g"), fit.anova(1)["g"], fit.anova(3)["g"], fit.test("gb = 0, gc = 0"):
        close([test.F[-1], test.df_resid[-1], test.p[-1]], wanted["F"], 1e-8)
    for cov, se in zip(["CR0", "CR1", "CR3"], wanted["CR"] * clustered, strict=False):
        fit = fa.lm("~ x + z + g", data, cov=cov, **given)
        close(fit.se[:, -1], se, 1e-8)
        close(fit.coef_df[:, -1], data.site[~np.isnan(Y[:, -1])].nunique() - 1)
