"""Mixed models, beside the likelihood written with matrices of the rows' size."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats
from twins import close

import fastanova as fa
from fastanova.kernels.mixed import search
from fastanova.model.fitting import mixed_layout, random_structure

RANDOM = [
    "(1 | a)",
    "(1 + t | a)",
    "(1 + t || a)",
    "(0 + t | a)",
    "(1 | a/b)",
    "(1 | a) + (1 | c)",
    "(1 + t | c) + (1 | a:b)",
    "(1 + t + x | a) + (1 + x | c)",
]


def study(rng, count=1, gaps=0.0, groups=14):
    a = rng.permutation(np.repeat(np.arange(groups), rng.integers(5, 12, groups)))
    n = a.size
    data = pd.DataFrame({"a": a, "b": rng.integers(0, 3, n), "c": rng.integers(0, 7, n)})
    data["t"], data["x"], data["g"] = (
        rng.uniform(0, 3, n),
        rng.normal(size=n),
        np.array(list("uvw"))[a % 3],
    )
    effects = rng.normal(size=(4, 3 * groups, count))
    Y = rng.normal(size=(n, count)) + effects[0, a] + 0.5 * effects[1, a] * data[["t"]].to_numpy()
    Y += 0.7 * effects[2, 3 * a + data.b] + 0.7 * effects[3, data.c]
    Y[rng.random(Y.shape) < gaps] = np.nan
    return data, Y


class Dense:
    """One response's model, where V is a sum of known matrices times the rows of ``variances``."""

    def __init__(self, data, y, variances, weights=None, kinship=None):
        self.used = used = ~np.isnan(y)
        data, self.y, self.parts = data[used], y[used], []
        self.X = np.column_stack([used[used], data.g == "v", data.g == "w", data.t])
        columns = {"(Intercept)": np.ones(len(data)), "t": data.t, "x": data.x}
        for row in variances[:-1].itertuples():
            if row.group == "kinship":
                self.parts.append(kinship[used][:, used])
                continue
            codes = data.groupby(row.group.split(":")).ngroup().to_numpy()
            part = np.outer(
                columns[row.term], columns[row.term if pd.isna(row.other) else row.other]
            )
            self.parts.append(
                (codes == codes[:, None]) * (part if pd.isna(row.other) else part + part.T)
            )
        self.parts.append(np.diag(np.ones(len(data)) if weights is None else 1 / weights[used]))
        self.parts, self.at = np.array(self.parts), variances.variance.to_numpy()

    def solve(self, variances):
        inverse = np.linalg.inv(np.tensordot(variances, self.parts, 1))
        covariance = np.linalg.inv(self.X.T @ inverse @ self.X)
        gain = covariance @ self.X.T @ inverse
        return gain, covariance, inverse - inverse @ self.X @ gain, inverse

    def criterion(self, variances):
        _, covariance, P, inverse = self.solve(variances)
        logs = np.linalg.slogdet(inverse)[1] + np.linalg.slogdet(covariance)[1]
        return self.y @ P @ self.y - logs + (len(self.y) - 4) * np.log(2 * np.pi)

    def df(self, contrast):
        """Where no variance is at a boundary."""
        gain, covariance, P, _ = self.solve(self.at)
        turned, moved = P @ self.parts, self.parts @ P @ self.y
        information = moved @ P @ moved.T - np.einsum("kij,lji->kl", turned, turned) / 2
        slope = self.parts @ (contrast @ gain) @ (contrast @ gain)
        return (
            2
            * (contrast @ covariance @ contrast) ** 2
            / (slope @ np.linalg.solve(information, slope))
        )

    def check(self, fit):
        gain, covariance, P, _ = self.solve(self.at)
        close(-2 * fit.loglik, self.criterion(self.at), 1e-11)
        close(fit.coef, gain @ self.y, 1e-8, 1e-10)
        close(fit.se, np.sqrt(np.diag(covariance)), 1e-9)
        close(fit.residuals()[self.used], self.at[-1] * self.parts[-1] @ P @ self.y, 0, 1e-8)
        slopes = np.einsum("ij,kji->k", P, self.parts) - self.parts @ (P @ self.y) @ (P @ self.y)
        close(slopes @ self.at, 0, 0, 1e-6)
        if not fit.status:
            close(slopes * self.at, 0, 0, 1e-6)
            close(fit.coef_df, [self.df(row) for row in np.eye(4)], 1e-6)


@pytest.fixture(params=["lanes", "BLAS"])
def route(request, monkeypatch):
    if request.param == "BLAS":
        monkeypatch.setattr(mixed_layout, "_MOST_IN_LANES", 0)


@pytest.mark.parametrize("random", RANDOM)
@pytest.mark.parametrize(("gaps", "weighting"), [(0, 0), (0, 1), (0.08, 0), (0.08, 2)])
def test_the_dense_likelihood(rng, route, random, gaps, weighting):
    data, Y = study(rng, 3, gaps)
    weights = [None, rng.uniform(1, 9, len(Y)), rng.uniform(1, 9, Y.shape)][weighting]
    for j, fit in enumerate(fa.lm(f"~ g + t + {random}", data, y=Y, weights=weights)):
        own = weights[:, j] if weighting == 2 else weights
        Dense(data, Y[:, j], fit.variances(), own).check(fit)


@pytest.mark.parametrize("random", ["", " + (1 | c)"])
@pytest.mark.parametrize("gaps", [0, 0.01])
def test_a_kinship(rng, random, gaps):
    data, Y = study(rng, 9, gaps)
    markers, weights = rng.normal(size=(len(Y), 60)), rng.uniform(1, 3, len(Y))
    data.loc[4, "t"], Y[4] = np.nan, np.nan
    Y += 0.3 * markers @ rng.normal(size=(60, 9))
    kinship = markers @ markers.T
    batch = fa.lm(f"~ g + t{random}", data, y=Y, kinship=kinship, weights=weights)
    for j, fit in enumerate(batch):
        Dense(data, Y[:, j], fit.variances(), weights, kinship).check(fit)
    shuffled = (
        pd.DataFrame(kinship).sample(frac=1, random_state=1).sample(frac=1, axis=1, random_state=2)
    )
    close(fa.lm(f"~ g + t{random}", data, y=Y, kinship=shuffled, weights=weights).p, batch.p, 1e-7)


@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize(("random", "gaps"), [("", 0), ("", 0.05), (" + (1 | c)", 0)])
def test_a_kinship_that_leaves_nothing_to_the_errors(rng, centred, random, gaps):
    """The limit is generalised least squares under the random effects alone."""
    data, Y = study(rng, 16, gaps)
    markers = rng.normal(size=(len(Y), 200))
    markers -= centred * markers.mean(axis=0)
    kinship = markers @ markers.T / 200
    Y = 0 * Y + kinship @ rng.normal(size=Y.shape) + np.sin(data[["c"]].to_numpy()) * bool(random)
    batch = fa.lm(f"~ g + t{random}", data, y=Y, kinship=kinship)
    assert np.isfinite(batch.p).all()
    without_errors = [fit for fit in batch if fit.variances().share.iloc[-1] < 1e-5]
    assert len(without_errors) > 8
    for fit in without_errors:
        assert fit.status == fa.Status.AT_BOUNDARY
        used, found = ~np.isnan(fit.residuals()), fit.variances().set_index("group").variance
        V = found["kinship"] * kinship + found.get("c", 0) * np.equal.outer(
            *[data.c.to_numpy()] * 2
        )
        X = np.column_stack([np.ones(len(Y)), data.g == "v", data.g == "w", data.t])[used]
        whitened = np.linalg.solve(V[used][:, used] + 1, X)  # the intercept takes up a constant
        covariance = np.linalg.inv(X.T @ whitened)
        coef = covariance @ whitened.T @ (fit.fitted() + fit.residuals())[used]
        close(fit.coef[1:], coef[1:], 0, 1e-5 * fit.se[1:].max())
        close(fit.se[1:], np.sqrt(np.diag(covariance))[1:], 1e-5)
        if not random:
            close(fit.coef_df[1:], used.sum() - 4, 1e-4)


def test_a_kinship_of_families_is_a_random_intercept(rng):
    data, Y = study(rng, 20)
    related = fa.lm("~ g + t", data, y=Y, kinship=2.0 * np.equal.outer(*[data.a.to_numpy()] * 2))
    grouped = fa.lm("~ g + t + (1 | a)", data, y=Y)
    close(related.anova(2).p, grouped.anova(2).p, 1e-6)
    close(related.variances().share, grouped.variances().share, 1e-6)
    close(
        related.predict(data[["g", "t"]], "prediction"),
        grouped.predict(data[["g", "t"]], "prediction"),
        1e-6,
    )
    assert len(related[0].random_effects()) == len(data)


@settings(max_examples=16)
@given(
    st.integers(0, 2**31), st.sampled_from(RANDOM[:7]), st.sampled_from([0, 0.03]), st.booleans()
)
def test_a_batch_equals_its_single_fits(seed, random, gaps, weighted):
    rng = np.random.default_rng(seed)
    data, Y = study(rng, 43, gaps)
    Y[data.g == "w", 5] = np.nan
    weights = rng.uniform(1, 4, Y.shape) if weighted else None
    formula = f"~ g * t + {random}"
    with pytest.warns(fa.FitWarning, match="1 aliased"):
        batch = fa.lm(formula, data, y=Y, weights=weights)
    for j in (0, 5, 17, 42):
        alone = fa.lm(formula, data, y=Y[:, j], weights=weights[:, j] if weighted else None)
        close(batch.loglik[j], alone.loglik, 1e-10)
        for kind in (1, 2, 3):
            close(batch.anova(kind).F[:, j], alone.anova(kind).F, 1e-6, 1e-9)
            close(batch.anova(kind).df_resid[:, j], alone.anova(kind).df_resid, 1e-5)
        close(batch.test("t").se[j], alone.test("t").se, 1e-6)
        close(batch[j].variances().variance, alone.variances().variance, 1e-5, 1e-7)
    test = batch.test("t")
    close((test.estimate / test.se) ** 2, test.F, 1e-9)


@pytest.mark.parametrize("random", RANDOM[:2] + RANDOM[4:7])
@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_units_do_not_matter(rng, random, scale):
    data, Y = study(rng, 40, 0.01)
    Y, data["t"], weights = (
        np.round(Y * 4096) / 4096,
        np.round(data.t * 4096) / 4096,
        rng.uniform(1, 2, len(Y)),
    )
    formula = f"~ g + t + {random}"
    plain = fa.lm(formula, data, y=Y, weights=weights)
    moved = fa.lm(formula, data.assign(t=data.t + 1e9), y=Y + 1e9, weights=weights)
    scaled = fa.lm(
        formula, data.assign(t=data.t / scale), y=Y * scale, weights=weights * scale**0.5
    )
    for other in (moved, scaled):
        close(other.anova(2).p, plain.anova(2).p, 1e-5)
        assert (other.status == plain.status).all()
    close(scaled.residuals() / scale, plain.residuals(), 0, 1e-6)


@pytest.mark.parametrize("sd", [3, 1000])
def test_a_balanced_design_has_the_strata_of_aov(rng, sd):
    data = {"id": np.arange(48) // 4, "arm": np.arange(48) // 16, "time": np.arange(48) % 4}
    Y = rng.normal(size=(48, 50)) + sd * rng.normal(size=(12, 50))[data["id"]]
    terms = "~ factor(arm) * factor(time)"
    table = fa.lm(terms + " + (1 | id)", data, y=Y).anova()
    strata = fa.repeated(terms, data, subject="id", y=Y, correction=None)
    for name in ("F", "df", "df_resid", "p"):
        close(getattr(table, name), getattr(strata, name), 1e-7)


def test_a_variance_of_zero_is_exact_and_gives_least_squares(rng):
    data, _ = study(rng)
    Y = rng.normal(size=(len(data), 60))
    fit, plain = (fa.lm(f"~ g + t{random}", data, y=Y) for random in (" + (1 | a)", ""))
    zero = fit.variances().variance.to_numpy()[::2] == 0
    assert 15 < zero.sum() < 50
    assert (fit.status == fa.Status.AT_BOUNDARY * zero).all()
    close(fit.anova().p[:, zero], plain.anova().p[:, zero], 1e-9)
    assert not fit[zero].random_effects().estimate.any()


def test_the_higher_of_two_peaks_is_found(rng):
    a = np.repeat(np.arange(5), [1, 1, 2, 15, 15])
    Y = rng.standard_t(3, (a.size, 3000)) + 0.5 * rng.normal(size=(5, 3000))[a]
    values, axes = np.linalg.eigh(
        np.equal.outer(a, a)
        - np.equal.outer(a, a).mean(0)
        - np.equal.outer(a, a).mean(1)[:, None]
        + np.equal.outer(a, a).mean()
    )
    spread = 1 + np.append(0, np.geomspace(1e-3, 1e3, 300))[:, None] * values
    squares = np.square(axes.T @ (Y - Y.mean(0)))
    curves = np.log(spread).sum(1)[:, None] + (a.size - 1) * np.log((1 / spread) @ squares)
    rising = np.diff(curves, axis=0, prepend=np.inf) > 0
    assert ((rising[1:] & ~rising[:-1]).sum(0) > 1).sum() > 20
    gain = (
        2 * fa.lm("~ (1 | a)", {"a": a}, y=Y).loglik
        + (a.size - 1) * (1 + np.log(2 * np.pi * squares.sum(0) / (a.size - 1)))
        + np.log(a.size)
    )
    assert (gain > curves[0] - curves.min(0) - 1e-9).all()


def test_peaks_at_a_correlation_of_one_are_found(rng, monkeypatch):
    a = np.repeat(np.arange(7), [1, 2, 1, 25, 25, 2, 1])
    data = pd.DataFrame(
        {"a": a, "t": rng.uniform(0, 2, a.size), "g": rng.choice(list("uvw"), a.size)}
    )
    level, slope = (rng.standard_t(4, (2, 7, 3000)) * rng.choice([0, 0.3, 1], (2, 1, 3000)))[:, a]
    Y = rng.standard_t(4, level.shape) + level + slope * data[["t"]].to_numpy()
    found = fa.lm("~ g + t + (1 + t | a)", data, y=Y)
    monkeypatch.setattr(random_structure, "_FEW_LEVELS", 0)
    gain = found.loglik - fa.lm("~ g + t + (1 + t | a)", data, y=Y).loglik
    assert gain.min() > -1e-6
    assert gain.max() > 0.01
    best = found[int(gain.argmax())]
    dense = Dense(data.assign(x=0.0), Y[:, gain.argmax()], best.variances())
    close(dense.criterion(dense.at), -2 * best.loglik)


@pytest.mark.parametrize("random", ["(1 + t | a)", "(1 + t | a) + (1 | c)", "(1 + t + x | a)"])
def test_a_huge_variance_askew_to_the_columns(rng, random):
    """The same model, with the slope's columns chosen so that the variance lies along the first."""
    data, Y = study(rng, 6, groups=25)
    data = data[(data.a > 2) | ~data.a.duplicated()].assign(one=1.0)
    Y = Y[data.index] + 1000 * rng.normal(size=(25, 6))[data.a] * data[["t"]].to_numpy()
    askew, along = (
        fa.lm(f"~ g + t + {x}", data, y=Y) for x in (random, random.replace("1 + t", "0 + t + one"))
    )
    close(askew.loglik, along.loglik, 0, 1e-5)
    close(askew.se, along.se, 1e-5)
    close(askew.coef_df, along.coef_df, 1e-3)
    assert np.isfinite(askew.coef_df).all()


def test_no_optimiser_does_better_at_a_singular_covariance(rng):
    data, Y = study(rng, 12, groups=7)
    Y = rng.normal(size=Y.shape) + rng.normal(size=(7, 12))[data.a] * (data[["t"]].to_numpy() - 1)
    batch = fa.lm("~ g + t + (1 + t | a)", data, y=Y)
    assert batch.status.sum() >= 3 * fa.Status.AT_BOUNDARY
    for j in np.flatnonzero(batch.status)[:3]:
        dense = Dense(data, Y[:, j], batch[j].variances())
        close(dense.at[2] ** 2, dense.at[0] * dense.at[1], 1e-12)

        def criterion(x, dense=dense):
            return dense.criterion([x[0] ** 2, x[1] ** 2 + x[2] ** 2, x[0] * x[1], x[3] ** 2])

        assert -2 * batch.loglik[j] < optimize.minimize(criterion, [1, 0, 1, 1]).fun + 1e-8


def test_degenerate_responses(rng, route):
    data, Y = study(rng, 7)
    Y[:, 0], Y[:, 1], Y[0, 2], Y[:, 3], Y[:, 4] = 5, 2 * data.t, np.inf, np.nan, np.sin(data.a)
    Y[data.a.duplicated(), 5] = np.nan
    with pytest.warns(fa.FitWarning, match="2 without estimates of its variances"):
        fit = fa.lm("~ t + (1 | a)", data, y=Y)
    flags = fa.Status
    assert fit.status[[0, 1, 2, 4, 5, 6]].tolist() == [
        flags.CONSTANT,
        flags.PERFECT_FIT,
        flags.NON_FINITE,
        *[flags.NOT_CONVERGED] * 2,
        0,
    ]
    for values in (
        fit.p,
        fit.anova().p,
        fit.coef[:, 2:],
        fit.variances().share.to_numpy()[::2],
        fit.fitted()[:, 2:],
    ):
        assert np.isnan(values[..., :-1]).all()
        assert np.isfinite(values[..., -1]).all()
    close(fit.fitted()[:, :2], Y[:, :2], 0, 1e-12)
    for one in (fit, *fit):
        assert "t" in str(one.summary()) + str(one.anova()) + str(one)
    assert len(fit.glance()) == len(fit.random_effects()) / 14 == 7


def test_an_unfinished_search_is_not_reported(rng, monkeypatch):
    monkeypatch.setattr(mixed_layout, "_MOST_IN_LANES", 0)
    advance = search.advance

    def hurried(model, whole, final, state):
        state.progress[1] = max(state.progress[1], 10_000)
        return advance(model, whole, final, state)

    monkeypatch.setattr(search, "advance", hurried)
    data, Y = study(rng)
    with pytest.warns(fa.FitWarning, match="NOT_CONVERGED"):
        assert np.isnan(fa.lm("~ t + (1 + t | a)", data, y=Y).coef).all()


def test_shared_variances_are_generalised_least_squares(rng):
    data, _ = study(rng, groups=30)
    Y = rng.normal(size=(len(data), 2000)) + rng.normal(size=(30, 2000))[data.a]
    Y[:, :100] += 50 * rng.normal(size=(30, 100))[data.a]
    Y *= rng.lognormal(0, 0.3, 2000)
    fit = fa.lm("~ g + t + (1 | a)", data, y=Y, variances="shared")
    [share] = fit.variances().share[::2].round(12).unique()
    close(share, 0.5, 0.03)
    V = np.eye(len(data)) + share / (1 - share) * np.equal.outer(*[data.a.to_numpy()] * 2)
    whiten, X = np.linalg.inv(np.linalg.cholesky(V)), Dense(data, Y[:, 0], fit[0].variances()).X
    plain = fa.ols(whiten @ X, whiten @ Y, intercept=False)
    for ours, theirs in ((fit, plain), (fa.moderate(fit), fa.moderate(plain))):
        close(ours.p, theirs.p, 1e-7)
        close(ours.test("g").p, theirs.test(np.eye(4)[1:3]).p, 1e-7)


def test_predictions(rng):
    data, Y = study(rng, 40)
    fit = fa.lm("~ g + t + (1 + t | a) + (1 | a:b)", data, y=Y)
    close(fit.predict(data), fit.fitted(), 1e-9, 1e-9)
    new, X = {"g": ["v", "u"], "t": [0.5, 2]}, np.array([[1, 1, 0, 0.5], [1, 0, 0, 2]])
    close(fit.predict(new), X @ fit.coef, 1e-9)
    close(fit.predict(new | {"a": 99, "b": 0}), X @ fit.coef, 1e-9)
    one, test = fit[3], fit[3].test(X[1])
    close(np.array(one.predict(new, "confidence"))[1:, 1], test.confint(), 1e-9)
    variance = test.se**2 + one.variances().variance @ [1, 4, 4, 1, 1]
    mean, _, high = one.predict(new, "prediction")
    close(high[1] - mean[1], np.sqrt(variance) * stats.t.isf(0.025, test.df_resid), 1e-9)
    with pytest.raises(ValueError, match="intervals only for new levels"):
        fit.predict(data, "confidence")
    weights = 1.0 * (data.index > 0)
    fit = fa.lm("~ t + (1 + t | a)", data, y=Y, weights=weights)
    close(fit.fitted()[0], fit.predict(data[:1])[0], 1e-9)


def test_storage_threads_and_executors_change_nothing(rng, tmp_path):
    import h5py

    data, Y = study(rng, 3000, 0.002)
    formula = "~ g + t + (1 | a)"
    fit = fa.lm(formula, data, y=Y)
    with h5py.File(tmp_path / "y.h5", "w") as file, fa.config(memory=4e6):
        stored = fa.lm(formula, data, y=file.create_dataset("y", data=Y))
        close(stored[5:9].fitted(), fit.fitted()[:, 5:9], 1e-9)
    with ThreadPoolExecutor(2) as pool, fa.config(executor=pool, threads=1):
        spread = fa.lm(formula, data, y=Y)
    for other in (stored, spread):
        np.testing.assert_array_equal(other.anova(2).p, fit.anova(2).p)
    close(
        pickle.loads(pickle.dumps(fit[7])).random_effects().estimate,
        fit[7].random_effects().estimate,
    )
    assert fit[:0].anova().terms == ["g", "t"]
    Y[0, 0] += 1
    with pytest.raises(RuntimeError, match="overwritten"):
        fit.fitted()


def test_comparisons(rng):
    data, Y = study(rng, 3)
    plain, small, large, other = (
        fa.lm(f"~ g + t{x}", data, y=Y) for x in ("", " + (1 | a)", " + (1 + t | a)", " + (1 | c)")
    )
    steps = fa.compare(plain, small, large)
    dense = Dense(data, Y[:, 1], small[1].variances())

    def deviance(roots):
        _, _, P, inverse = dense.solve(roots**2)
        return dense.y @ P @ dense.y - np.linalg.slogdet(inverse / (2 * np.pi))[1]

    close(-2 * steps.loglik[1, 1], optimize.minimize(deviance, [1, 1]).fun, 1e-9)
    close(steps.p, stats.chi2.sf(steps.chi2, [[1], [2]]), 1e-9)
    assert "Pr(>Chisq)" in str(fa.compare(small[0], large[0]))
    assert "3 responses" in str(steps)
    with pytest.raises(ValueError, match="not nested"):
        fa.compare(other, large)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("~ t + (1 | one)", {}, "'one' has one level"),
        ("~ t + (1 | row)", {}, "one row for each level"),
        ("~ t + (1 + t + x | half)", {}, "random effects for"),
        ("~ t + (1 + one | a)", {}, "adds nothing"),
        ("~ t + (poly(t, 8) | c)", {}, "the limit is 8"),
        ("~ factor(a) + (1 | a)", {}, "cannot tell"),
        ("~ t + (1 | a/g)", {}, "cannot tell"),
        ("~ t + (1 | a + c)", {}, "one grouping"),
        ("~ t * (1 | a)", {}, "can only be added"),
        ("~ t - (1 | a)", {}, "can only be added"),
        ("~ I((1 | a))", {}, "cannot read"),
        ("~ t + (1 | a) | c", {}, "absorbed"),
        ("~ t + Error(a/t)", {}, "fastanova.repeated"),
        ("~ t + (1 | a)", {"by": "g"}, "by="),
        ("~ t + (1 | a)", {"cluster": "c"}, "clusters"),
        ("~ t + (1 | a)", {"cov": "HC3"}, "its own covariance"),
        ("~ t + (1 | a)", {"variances": "shared"}, "many responses"),
        ("~ t", {"variances": "shared"}, "random effects"),
        ("~ t", {"kinship": np.eye(3)}, "a row and a column for each"),
    ],
)
def test_refusals(rng, formula, options, message):
    data, Y = study(rng)
    data = data.assign(one=1, row=data.index, half=data.index // 2)
    with pytest.raises(ValueError, match=message):
        fa.lm(formula, data, y=Y, **options)


def test_labels_that_cannot_be_matched_are_not_ignored(rng):
    data, Y = study(rng)
    ids = [f"s{k}" for k in range(len(data))]
    kinship = pd.DataFrame(1.0 * np.equal.outer(*[data.a.to_numpy()] * 2), ids, ids)
    with pytest.raises(ValueError, match="no index to match"):
        fa.lm("~ t", data.to_dict("list"), y=Y, kinship=kinship)
    data = data.assign(outer=data.a // 3, inner=data.a % 3)
    fit = fa.lm("~ t + (1 | outer/inner)", data, y=Y)
    with pytest.raises(ValueError, match="have 'inner' but lack 'outer'"):
        fit.predict({"t": [1.0], "inner": [0]})
    close(
        fit.predict({"t": [1.0], "outer": [0]}), fit.predict({"t": [1.0], "outer": 0, "inner": 9})
    )
    fit = fa.lm("~ g + (1 | g:c)", data, y=Y)
    close(fit.predict({"g": ["u"]})[0], fit.coef[0])


def test_bad_kinships_and_too_many_crossed_levels(rng):
    data, Y = study(rng)
    noise = rng.normal(size=(len(Y),) * 2)
    for kinship, message in (
        (noise, "symmetric"),
        (noise + noise.T, "semidefinite"),
        (np.eye(len(Y)), "cannot tell"),
    ):
        with pytest.raises(ValueError, match=message):
            fa.lm("~ t", data, y=Y, kinship=kinship)
    rows = {
        "a": np.arange(40_000) // 4,
        "b": rng.integers(0, 6000, 40_000),
        "y": rng.normal(size=40_000),
    }
    with pytest.raises(ValueError, match="the limit is 5,000"):
        fa.lm("y ~ (1 | a) + (1 | b)", rows)


def test_what_has_no_meaning_raises(rng):
    data, Y = study(rng, 9)
    fit = fa.lm("~ . - b - c + (1 | a)", data, y=Y)
    assert fit.anova().terms == ["t", "x", "g"]
    for call in (
        *(
            lambda name=name: getattr(fit, name)
            for name in ("r2", "adj_r2", "ss_model", "ss_resid", "ss_total")
        ),
        fit.influence,
        fit.diagnostics,
        fit.lack_of_fit,
        fit[0].plot,
        lambda: fit.anova().partial_eta2,
        lambda: fit.anova().to_frame(residuals=True),
        lambda: fa.bootstrap(fit),
        lambda: fa.permutation_test(fit, "g"),
    ):
        with pytest.raises(ValueError, match="not defined for a mixed model"):
            call()
    with pytest.raises(ValueError, match='variances="shared"'):
        fa.moderate(fit)
    with pytest.raises(ValueError, match="needs a mixed model"):
        fa.lm("~ t", data, y=Y).variances()
    with pytest.raises(fa.FormulaError, match="only by lm"):
        fa.compare_models(["~ t + (1 | a)"], data, y=Y)


def test_the_picture_of_shares(rng):
    data, Y = study(rng, 30)
    fit = fa.lm("~ t + (1 + t | a) + (1 | c)", data, y=Y)
    close(fit.variances().groupby("response").share.sum(), 1)
    for one in (fit, fit[0]):
        assert [x.get_text() for x in one.plot("variances").get_xticklabels()] == [
            "a",
            "c",
            "Residual",
        ]


def test_the_commands(rng, run):
    data, Y = study(rng, 30)
    ids = [f"s{k}" for k in range(len(data))]
    data.assign(y=Y[:, 0]).set_axis(ids).to_csv("rows.csv", index_label="id")
    pd.DataFrame(Y, ids).add_prefix("gene").T.to_csv("genes.csv", index_label="gene")
    formula = "~ g + t + (1 + x | a)"
    assert (
        run("table", "rows.csv", "y" + formula)[0].strip()
        == str(fa.lm("y" + formula, data.assign(y=Y[:, 0])).anova()).strip()
    )
    run("table", "rows.csv", "y" + formula, "--type", 3, "-o", "out.csv")
    close(pd.read_csv("out.csv").p_value, fa.lm(formula, data, y=Y[:, 0]).anova(3).p, 1e-8)
    screen = "screen", "genes.csv", "--samples", "rows.csv", "--term", "g", "-o", "out.csv"
    run(*screen, formula, "--variances", "shared", "--moderate")
    close(
        pd.read_csv("out.csv").p_value,
        fa.moderate(fa.lm(formula, data, y=Y, variances="shared")).test("g").p,
        1e-7,
    )
    kinship = pd.DataFrame(0.5 ** np.abs(np.subtract.outer(*[data.a.to_numpy()] * 2)), ids, ids)
    kinship.sample(frac=1, random_state=1).to_csv("kin.csv", index_label="id")
    run(*screen, "~ g + t", "--kinship", "kin.csv")
    close(
        pd.read_csv("out.csv").p_value,
        fa.lm("~ g + t", data, y=Y, kinship=kinship.to_numpy()).test("g").p,
        1e-6,
    )
    assert "same sample ids" in run(*screen, "~ g", "--kinship", "genes.csv", status=1)[1]
