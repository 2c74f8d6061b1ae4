"""Robust fits of wide designs, which keep their responses in place of their covariances."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from twins import BATCH, close, equals_numpy_fit

import fastanova as fa
from fastanova.model.inference import sandwich as answering

pytestmark = pytest.mark.filterwarnings("ignore::fastanova.FitWarning")

ROWS = 150
WIDE = "a * b + a * x"  # 20 columns


def deferred(fit):
    return fit.state.stats.meat.roots.slots < 0


@pytest.fixture
def data(rng):
    place = np.arange(ROWS)
    return pd.DataFrame(
        {
            "a": np.array(list("ABCDE"))[place % 5],
            "b": np.array(list("uvw"))[place // 5 % 3],
            "x": rng.normal(size=ROWS),
        }
    )


@pytest.fixture
def Y(rng, data):
    """Responses 1 to 7 are each awkward in a way of its own."""
    Y = rng.normal(size=(ROWS, BATCH)) * rng.uniform(0.5, 2, (ROWS, 1))
    Y[::7, 1], Y[data.a == "B", 2], Y[:, 3] = np.nan, np.nan, 4.0
    Y[:, 4] += 1e3 * data.x
    Y[data.a <= "C", 5] *= 1e-6
    Y[data.a <= "B", 6] = 0.1
    Y[:, 7] += 1e9
    return Y


@given(
    st.integers(0, 2**32 - 1),
    st.integers(24, 36),
    st.integers(100, 300),
    st.booleans(),
    st.sampled_from(["HC0", "HC1", "HC2", "HC3"]),
)
def test_each_response_equals_numpy(seed, columns, rows, intercept, cov):
    rng = np.random.default_rng(seed)
    X, Y = rng.normal(size=(rows, columns)), rng.normal(size=(rows, BATCH))
    weights = rng.uniform(0.2, 3, rows) * (rng.random(rows) > 0.03)
    X[5, 0] = Y[5] = np.nan
    fit = fa.ols(X, Y, intercept, weights=weights, cov=cov)
    assert deferred(fit).all()
    for j in (0, BATCH - 1):
        equals_numpy_fit(fit[j], X, Y[:, j], weights, cov, intercept)
        close(fit.se[:, j], fit[j].se, 0)
        close(fit.anova().F[:, j], fit[j].anova().F, 0)


@pytest.mark.parametrize("right", [WIDE, f"0 + {WIDE}", f"{WIDE} + I(2 * x)"])
def test_a_batch_equals_its_lone_fits(data, Y, right):
    fit = fa.lm(f"~ {right}", data, y=Y, cov="HC3")
    assert list(np.flatnonzero(~deferred(fit))) == [1, 2, 3, 4]
    new = pd.concat([data] * 2)  # more rows than one pass takes
    kinds = (1, 2) if "I(" in right else (1, 2, 3)

    def results(fit):
        tests = [fit.overall, fit.test("bv = 1, bv - bw = 0"), *map(fit.anova, kinds)]
        return [fit.se, fit.predict(new, "confidence").low, *(test.F for test in tests)]

    together = results(fit)
    for j in (0, 1, 3, 4, 5, 6, 7, BATCH - 1):
        lone = fa.lm(f"~ {right}", data, y=Y[:, j], cov="HC3")
        for found, expected in zip(together, results(lone), strict=True):
            close(found[..., j], expected, 1e-9, 1e-15)
    assert np.isnan(fit.overall.F[6]), "two constant groups make the covariance singular"


def test_the_fit_outlives_its_data_and_a_selection_pickles_only_its_own(data, Y):
    expected = fa.lm(f"~ {WIDE}", data, y=Y.copy(), cov="HC1")
    fit = fa.lm(f"~ {WIDE}", data, y=Y, cov="HC1")
    saved, other = pickle.dumps(fit[[5, 9]]), Y[0, 8].tobytes()
    Y[:] = 0
    close(fit.se, expected.se, 0)
    close(pickle.loads(saved).anova(2).F, expected.anova(2).F[:, [5, 9]], 0)
    assert other not in saved


def test_pieces_change_no_bit(data, Y):
    Y = np.tile(Y, 40)
    whole = fa.lm(f"~ {WIDE}", data, y=Y, cov="HC2")
    with ThreadPoolExecutor(2) as pool, fa.config(executor=pool):
        joined = fa.lm(f"~ {WIDE}", data, y=Y, cov="HC2")
    close(joined.se, whole.se, 0)
    close(joined.anova(2).F, whole.anova(2).F, 0)


@pytest.mark.parametrize("widths", [(10, 65), (65, 10), (3, 33, 4, 35)])
def test_chunks_too_narrow_to_defer_keep_their_places(data, Y, widths):
    whole = fa.lm(f"~ {WIDE}", data, y=Y, cov="HC3")
    joined = fa.lm(f"~ {WIDE}", data, y=da.from_array(Y, chunks=(ROWS, widths)), cov="HC3")
    close(joined.se, whole.se, 1e-9)
    close(joined[[-1, 20, 5, 1, 20]].test("a").F, whole.test("a").F[[-1, 20, 5, 1, 20]], 1e-9)


def test_kept_replicates_may_have_their_rows_in_any_order(data):
    found = []

    def shuffling(frame, Y):
        order = np.random.default_rng(int(abs(Y[0, 0]) * 1e6)).permutation(ROWS)
        Y = Y.copy()
        Y[0, ::50] = np.nan
        found.append(fa.lm("~ g", {"g": frame["g"][order]}, y=Y, cov="HC3"))
        return found[-1]

    groups = {"g": np.array([f"g{k % 25:02}" for k in range(ROWS)])}
    scenario = fa.Scenario("~ g", groups, beta=np.zeros(25))
    with fa.config(threads=1):
        study = fa.simulate(scenario, reps=40_000, rng=1, keep=True, methods={"own": shuffling})
    kept = study.replicates(0, "own").se
    assert len(found[-1]) < 40_000
    close(kept, np.hstack([fit.se for fit in found])[:, -40_000:])


def test_no_response_is_fitted_again_twice(data, Y, monkeypatch):
    counts, fit_sample = [], answering.fit_sample

    def counting(sample, *given, **options):
        counts.append(sample.count)
        return fit_sample(sample, *given, **options)

    monkeypatch.setattr(answering, "fit_sample", counting)
    fit = fa.lm(f"~ {WIDE}", data, y=Y, cov="HC3")
    fit.tidy(), fit.glance(), fit.anova(3).F, fit.predict(pd.concat([data] * 60), "confidence")
    assert sum(counts) == 2


def test_responses_that_keep_a_covariance_are_not_copied(data, Y):
    Y[np.arange(BATCH), np.arange(BATCH)] = np.nan
    assert fa.lm(f"~ {WIDE}", data, y=Y, cov="HC3").state.stats.meat.deferred is None


def test_memory_does_not_grow_with_the_covariances(rng):
    X, Y = rng.normal(size=(300, 120)), rng.normal(size=(300, 4000))
    fa.ols(X, Y[:, :BATCH], cov="HC3").se  # noqa: B018 - compiling allocates too
    tracemalloc.start()
    se = fa.ols(X, Y, cov="HC3").se
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < se.nbytes * len(se) / 8, "a quarter of what the triangles would take"


@pytest.mark.parametrize("columns", [2, 17])
@pytest.mark.parametrize(("weight", "scale"), [(1e-160, 1), (1e-120, 1e-40), (1e200, 1e-20)])
def test_the_units_of_weights_change_nothing(rng, columns, weight, scale):
    X, Y, weights = rng.normal(size=(60, columns)), rng.normal(size=(60, BATCH)), rng.random(60)
    Y[3, ::2] = np.nan
    fit = fa.ols(X, Y * scale, weights=weights * weight, cov="HC3")
    expected = fa.ols(X, Y, weights=weights, cov="HC3")
    close(fit.t, expected.t)
    close(fit.diagnostics().reset, expected.diagnostics().reset)
