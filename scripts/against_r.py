"""Random formulas on random data, beside a live R with car.

``python scripts/against_r.py [models] [seed]`` lists every disagreement, and fails if there is one.
Where a design is so ill-conditioned that R's sums differ, 60-digit arithmetic decides.
"""

import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import mpmath
import numpy as np
import pandas as pd

import fastanova as fa

SCRIPT = """
Sys.setlocale("LC_COLLATE", "C"); options(useFancyQuotes = FALSE, width = 250)
folder <- commandArgs(TRUE)[1]
one <- function(case) {
  d <<- read.csv(file.path(folder, case$file), stringsAsFactors = TRUE)
  f <- as.formula(case$formula)
  fit <- function() if (case$weighted) lm(f, d, weights = w) else lm(f, d)
  m <- fit()
  table <- function(a) list(terms = rownames(a), df = a$Df, ss = a$`Sum Sq`)
  out <- list(names = names(coef(m)), coef = unname(coef(m)), terms = attr(terms(m), "term.labels"),
    type1 = table(anova(m)), printed = capture.output(print(summary(m)), print(anova(m))))
  # Type II by its definition: car's shortcut miscounts the df of collinear terms.
  X <- model.matrix(m); has <- attr(terms(m), "factors") > 0
  w <- if (case$weighted) weights(m) else rep(1, nrow(X))
  without <- function(dropped) {
    r <- lm.wfit(X[, !attr(X, "assign") %in% dropped, drop = FALSE], model.response(m$model), w)
    c(sum(w * r$residuals^2), -r$rank)
  }
  gains <- vapply(seq_along(out$terms), function(k) {
    containing <- which(apply(has >= has[, k], 2, all))
    without(containing) - without(setdiff(containing, k))
  }, c(0, 0))
  out$type2 <- list(terms = out$terms, df = gains[2, ], ss = gains[1, ])
  if (length(out$terms) && !anyNA(coef(m))) {
    old <- options(contrasts = c("contr.sum", "contr.poly")); on.exit(options(old))
    out$type3 <- tryCatch(table(car::Anova(fit(), type = 3)), error = function(e) NULL)
    if (!is.null(out$type3)) {  # car's sums come through the covariance, and lose digits
      X <- model.matrix(fit())
      sums <- vapply(seq_along(out$terms), function(k) (without(k) - without(-1))[1], 0)
      stopifnot(abs(sums - out$type3$ss[match(out$terms, out$type3$terms)]) <= 1e-4 * sum(sums))
      out$type3$ss[match(out$terms, out$type3$terms)] <- sums
      if (kappa(scale(X, FALSE)) > 1e6) out$type3$rows <- list(  # R's QR keeps under 10 digits
        values = sprintf("%a", t(sqrt(w) * cbind(X, model.response(m$model)))),
        owners = c("", out$terms)[attr(X, "assign") + 1])
    }
  }
  out
}
results <- lapply(jsonlite::read_json(file.path(folder, "cases.json")), one)
jsonlite::write_json(results, file.path(folder, "results.json"), digits = NA, na = "null")
"""
ATOMS = [
    "a",
    "b",
    "flag",
    "x",
    "z",
    "factor(k)",
    "log(u)",
    "I(x^2)",
    "poly(u, 2)",
    "sqrt(u + 1e5)",
    "I((x-z)/-2*u)",
    "I(z > 0)",
    "scale(u)",
]


def random_right(rng, depth):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice(ATOMS[:5] if rng.random() < 0.7 else ATOMS)
    operator = rng.choice(["+", "+", "+", "*", "*", ":", "/", "%in%", "^"])
    left, right = random_right(rng, depth - 1), random_right(rng, depth - 1)
    if operator == "^":
        return f"({left} + {right})^2"
    return f"{left} {operator} {right}" if rng.random() < 0.6 else f"({left}) {operator} ({right})"


def random_frame(rng):
    rows = int(rng.integers(60, 150))
    frame = pd.DataFrame(
        rng.normal(size=(rows, 3)) * 10.0 ** rng.integers(-2, 4, 3), columns=["x", "z", "y"]
    )
    frame = frame.assign(
        a=rng.choice(list("pqr"), rows), b=rng.choice(["U", "v"], rows, p=[0.3, 0.7])
    )
    frame = frame.assign(flag=rng.random(rows) < 0.5, k=rng.choice([2, 10, 33.5], rows))
    frame = frame.assign(u=rng.uniform(1, 1e5, rows), w=rng.uniform(0.5, 2, rows))
    frame["y"] += (
        frame.y.std() * rng.choice([0, 1, 30]) * (frame.x / frame.x.std() + (frame.a == "q"))
    )
    for name in ("x", "y", "a"):
        frame.loc[rng.random(rows) < 0.01, name] = np.nan
    return frame


def spoiled(rng, frame):
    """Unbalanced, with empty cells, aliased columns and odd units, each now and then."""
    if rng.random() < 0.3:
        frame = frame[~((frame.a == "r") & (frame.b == "U"))]
    if rng.random() < 0.3:
        frame = frame[(frame.a != "p") | (rng.random(len(frame)) < 0.3)]
    if rng.random() < 0.15:
        frame = frame.assign(z=-4 * frame.x)
    if rng.random() < 0.15:
        frame = frame.assign(flag=frame.b == "v")
    units = 2.0 ** rng.integers(-30, 30, 2) if rng.random() < 0.4 else [1, 1]
    return frame.assign(y=frame.y * units[0], x=frame.x * units[1], z=frame.z * units[1])


def fitted_in_r(count, seed, folder, rscript="Rscript", spoil=False):
    """Each model's description, its data and what R found."""
    rng, cases, frames = np.random.default_rng(seed), [], []
    for k in range(count):
        ending = rng.choice(["", "", "", "", " - 1", " + 0", " - a:b", " - x"])
        formula = f"y ~ {random_right(rng, 2)}{ending}"
        cases.append({"formula": formula, "weighted": k % 4 == 0, "file": f"{k}.csv"})
        frames.append(spoiled(rng, random_frame(rng)) if spoil else random_frame(rng))
        written = frames[-1].assign(flag=frames[-1].flag.map({True: "TRUE", False: "FALSE"}))
        written.to_csv(folder / f"{k}.csv", index=False, na_rep="NA")
    (folder / "cases.json").write_text(json.dumps(cases))
    (folder / "run.R").write_text(SCRIPT)
    subprocess.run([rscript, folder / "run.R", folder], check=True, capture_output=True)
    return list(zip(cases, frames, json.loads((folder / "results.json").read_text()), strict=True))


@mpmath.workdps(60)
def exact_last_sum(term, values, owners):
    """A term's type III sum on R's own model matrix, without R's rounding."""
    table = np.reshape([float.fromhex(value) for value in values], (-1, len(owners) + 1))
    X, y = table[:, :-1], table[:, -1].tolist()
    without, whole = (
        mpmath.qr_solve(part.tolist(), y)[1] for part in (X[:, np.array(owners) != term], X)
    )
    return float(without**2 - whole**2)


def check_numbers(fit, expected):
    assert fit.coef_names == expected["names"]
    assert fit.anova().terms == expected["terms"]
    theirs = np.array(expected["coef"], dtype=float)
    assert np.array_equal(np.isnan(fit.coef), np.isnan(theirs)), "other columns are aliased"
    assert not (np.abs(fit.coef - theirs) > 1e-7 * np.abs(theirs) + 1e-9 * fit.se).any(), "coef"
    for kind in (1, 2, 3):
        if not (theirs := expected.get(f"type{kind}")):
            continue
        try:
            table = fit.anova(kind)
        except ValueError as error:
            assert "changes with the coding" in str(error)  # noqa: PT017
            continue
        rows = dict(zip(theirs["terms"], zip(theirs["df"], theirs["ss"], strict=True), strict=True))
        for term, df, ss in zip(table.terms, table.df, table.ss, strict=True):
            their_df, their_ss = rows.get(term, [0, 0])
            assert df == their_df, f"type {kind} df of {term}"
            tolerance = 1e-8 * ss + 1e-12 * fit.ss_total
            if abs(ss - their_ss) > tolerance and "rows" in theirs:
                their_ss = exact_last_sum(term, **theirs["rows"])
            assert abs(ss - their_ss) <= tolerance, f"type {kind} of {term}"


def check(case, frame, expected, printing=True):
    """The lone fit, and the same response in a batch, which takes other routes."""
    weights = "w" if case["weighted"] else None
    fit = fa.lm(case["formula"], frame, weights=weights)
    check_numbers(fit, expected)
    copies = np.tile(frame[["y"]].to_numpy(), 40)
    check_numbers(fa.lm(case["formula"][1:], frame, y=copies, weights=weights)[-1], expected)
    if printing and fit.coef_names[0] == "(Intercept)" and not fit.status:
        lines = f"{fit.summary()}\n{fit.anova()}".split("\n")
        ours = [line for line in lines if not line.startswith("Type I")]
        first = "Weighted Residuals:" if case["weighted"] else "Residuals:"
        assert ours[ours.index(first) :] == expected["printed"][expected["printed"].index(first) :]


def main(count=2000, seed=1):
    warnings.simplefilter("ignore", fa.FitWarning)
    with tempfile.TemporaryDirectory() as folder:
        models, faults = fitted_in_r(count, seed, Path(folder), spoil=True), 0
    for k, (case, frame, expected) in enumerate(models):
        try:
            check(case, frame, expected, printing=False)
        except AssertionError as error:
            faults += 1
            print(f"model {k}, {case['formula']}: {error}")
    print(f"{faults} of {count:,} models disagree with R")
    return faults > 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
