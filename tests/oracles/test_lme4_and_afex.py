"""Mixed models beside lmerTest, and repeated measures beside afex."""

import json
import subprocess

import against_lme4
import numpy as np
import pandas as pd
import pytest
from twins import close

import fastanova as fa

MODELS = {
    "sleepstudy": [
        "Reaction ~ Days + (Days | Subject)",
        "Reaction ~ Days + (Days || Subject)",
        "Reaction ~ Days + (1 | Subject)",
    ],
    "Orthodont": ["distance ~ age * Sex + (age | Subject)"],
    "Dyestuff": ["Yield ~ 1 + (1 | Batch)"],
    "Dyestuff2": ["Yield ~ 1 + (1 | Batch)"],
    "Pastes": ["strength ~ 1 + (1 | batch/cask)"],
    "Penicillin": ["diameter ~ 1 + (1 | plate) + (1 | sample)"],
    "cake": ["angle ~ recipe * factor(temp) + (1 | recipe:replicate)"],
    "Machines": ["score ~ Machine + (0 + Machine | Worker)"],
    "ham": ["Informed.liking ~ factor(Product) + Age + (1 | Consumer) + (1 | Consumer:Product)"],
    "InstEval": ["y ~ service + (1 | s) + (1 | d)"],
}
KNOWN = """
suppressMessages({library(lmerTest); library(emmeans)})
data(Orthodont, Machines, package = "nlme")
InstEval <- droplevels(InstEval[as.integer(InstEval$s) <= 150, ])
control <- lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-12))
models <- jsonlite::fromJSON("models.json")
found <- list()
for (name in names(models)) for (text in models[[name]]) {
  write.csv(get(name), paste0(name, ".csv"), row.names = FALSE)
  fit <- suppressMessages(lmer(as.formula(text), get(name), control = control))
  table <- summary(fit)$coefficients
  found[[paste(name, text)]] <- list(
    loglik = c(logLik(fit)), aic = AIC(fit), bic = BIC(fit), se = abs(table[, 2]), df = table[, 3],
    F = anova(fit, type = 3)$F, den = anova(fit, type = 3)$DenDF, fitted = fitted(fit),
    variances = sort(as.data.frame(VarCorr(fit))$vcov), singular = isSingular(fit),
    effects = sort(as.data.frame(ranef(fit))$condval))
}
fits <- lapply(models$sleepstudy[3:1], function(text) lmer(as.formula(text), sleepstudy))
found$compare <- suppressMessages(anova(fits[[1]], fits[[2]], fits[[3]]))
fit <- lmer(angle ~ recipe + temp + (1 | recipe:replicate), cake[-(1:9), ], control = control)
found$tukey <- as.data.frame(summary(pairs(emmeans(fit, ~ recipe, lmer.df = "satterthwaite"),
                                           reverse = TRUE), infer = TRUE))
cat(jsonlite::toJSON(found, digits = NA))
"""
AFEX = """
suppressMessages(library(afex))
data(obk.long)
write.csv(obk.long, "obk.csv", row.names = FALSE)
found <- list()
for (type in 2:3) {
  fit <- suppressMessages(aov_ez("id", "value", obk.long, c("treatment", "gender"),
                                 c("phase", "hour"), type = type))
  for (correction in c("GG", "HF", "none")) found[[paste(type, correction)]] <-
    suppressWarnings(as.data.frame(anova(fit, correction = correction)))
}
tests <- suppressWarnings(summary(fit))$sphericity.tests
found$mauchly <- data.frame(w = tests[, 1], p = tests[, 2])
fit <- suppressWarnings(suppressMessages(aov_ez("id", "value", obk.long[-(1:5), ], "age", "phase",
  factorize = FALSE, fun_aggregate = mean, anova_table = list(es = "pes"))))
found$covariate <- as.data.frame(fit$anova_table)
cat(jsonlite::toJSON(found, digits = NA))
"""


def in_r(rscript, folder, script):
    return json.loads(subprocess.check_output([rscript, "-e", script], cwd=folder))


@pytest.fixture(scope="module")
def known(rscript, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lme4")
    (folder / "models.json").write_text(json.dumps(MODELS))
    return folder, in_r(rscript, folder, KNOWN)


@pytest.mark.parametrize(("name", "formula"), [(x, f) for x in MODELS for f in MODELS[x]])
def test_lme4_s_own_data(known, name, formula):
    theirs, data = known[1][f"{name} {formula}"], pd.read_csv(known[0] / f"{name}.csv")
    fit = fa.lm(formula, data, reference={"Sex": "Male"} if "Sex" in formula else None)
    close(
        [fit.loglik, fit.aic, fit.bic],
        np.ravel([theirs[x] for x in ("loglik", "aic", "bic")]),
        1e-9,
    )
    close(fit.se, theirs["se"], 1e-5)
    close(fit.coef_df, theirs["df"], 1e-3)
    close(fit.anova(3).F, theirs["F"], 1e-5)
    close(np.broadcast_to(fit.anova(3).df_resid, len(theirs["den"])), theirs["den"], 1e-3)
    close(fit.fitted(), theirs["fitted"], 1e-6)
    close(np.sort(fit.variances().variance), theirs["variances"], 1e-4, 1e-12)
    close(np.sort(fit.random_effects().estimate), theirs["effects"], 1e-4, 1e-5)
    assert [fit.status == fa.Status.AT_BOUNDARY] == theirs["singular"]


def test_likelihood_ratios(known):
    data, theirs = pd.read_csv(known[0] / "sleepstudy.csv"), pd.DataFrame(known[1]["compare"])
    ours = fa.compare(*(fa.lm(text, data) for text in MODELS["sleepstudy"][::-1])).to_frame()
    close(
        ours[["parameters", "aic", "bic", "loglik"]], theirs[["npar", "AIC", "BIC", "logLik"]], 1e-7
    )
    close(ours[["statistic", "df", "p_value"]], theirs[["Chisq", "Df", "Pr(>Chisq)"]], 1e-3)


def test_tukey_s_pairs(known):
    data, theirs = pd.read_csv(known[0] / "cake.csv")[9:], pd.DataFrame(known[1]["tukey"])
    ours = fa.lm("angle ~ recipe + temp + (1 | recipe:replicate)", data).tukey("recipe")
    columns = ["estimate", "std_error", "df", "conf_low", "conf_high", "p_adjusted"]
    close(ours[columns], theirs[["estimate", "SE", "df", "lower.CL", "upper.CL", "p.value"]], 1e-4)


def test_random_models(rscript):
    cases = [against_lme4.draw(case) for case in range(27)]
    alike = 0
    for case, theirs in enumerate(against_lme4.from_r(cases, rscript)):
        excess, gaps = against_lme4.differences(*cases[case], theirs, 1e9 * (case % 2))
        assert excess < 1e-6
        alike += all(gaps[name] < most for name, most in against_lme4.TOLERANCES.items())
    assert alike >= 20  # in the others lme4 stops short of the optimum


@pytest.fixture(scope="module")
def afex(rscript, tmp_path_factory):
    folder = tmp_path_factory.mktemp("afex")
    found = in_r(rscript, folder, AFEX)
    return pd.read_csv(folder / "obk.csv"), {
        x: pd.DataFrame(found[x]).set_index("_row") for x in found
    }


@pytest.mark.parametrize("kind", [2, 3])
@pytest.mark.parametrize("correction", ["GG", "HF", None])
def test_repeated_measures(afex, kind, correction):
    data, theirs = afex[0].astype({"hour": str}), afex[1][f"{kind} {correction or 'none'}"]
    table = fa.repeated(
        "value ~ treatment * gender * phase * hour",
        data,
        subject="id",
        type=kind,
        correction=correction,
    )
    ours = table.to_frame().set_index("term").loc[theirs.index]
    columns = ["df", "df_resid", "statistic", "generalized_eta2", "p_value"]
    close(ours[columns], theirs[["num Df", "den Df", "F", "ges", "Pr(>F)"]], 1e-8)
    theirs = afex[1]["mauchly"]
    close(
        table.sphericity().set_index("term").loc[theirs.index, ["mauchly_w", "p_value"]],
        theirs,
        1e-8,
    )


def test_a_covariate_averaged_cells_and_a_subject_left_out(afex):
    table = fa.repeated("value ~ age * phase", afex[0][5:], subject="id")
    columns = ["df", "df_resid", "statistic", "partial_eta2", "p_value"]
    close(
        table.to_frame()[columns],
        afex[1]["covariate"][["num Df", "den Df", "F", "pes", "Pr(>F)"]],
        1e-8,
    )
    assert "45 cell(s) have several rows" in str(table)
    assert "1 subject(s) have an empty cell" in str(table)
