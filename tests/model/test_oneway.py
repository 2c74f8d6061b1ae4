import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from twins import close

import fastanova as fa
from fastanova import Status


@given(
    st.integers(0, 2**32 - 1),
    st.integers(2, 40),
    st.integers(1, 20),
    st.booleans(),
    st.sampled_from("CF"),
    st.integers(-200, 200),
)
def test_it_equals_scipy(seed, levels, responses, equal_var, order, power):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.repeat(np.arange(levels), rng.integers(10, 30, levels)))
    Y = np.round(
        rng.normal(size=(groups.size, responses)) * (1 + groups[:, None] % 3) * 1024, 0
    ).copy(order)
    Y[rng.random(Y.shape) < 0.1] = np.nan
    expected = stats.f_oneway(
        *(Y[groups == g] for g in range(levels)), equal_var=equal_var, nan_policy="omit"
    )
    for values in (Y, Y + 1e12, Y * 10.0**power):
        test = fa.oneway(values, groups, equal_var)
        close(test.F, expected.statistic)
        close(test.p, expected.pvalue, 1e-9)
    close(fa.oneway(Y, groups).to_frame()["mean"], np.nanmean(Y, axis=0), atol=1e-10)


def test_degenerate_responses_are_those_of_lm(rng, degenerate):
    groups, Y = np.repeat(list("abc"), 4), rng.normal(size=(12, 8))
    Y[:, 0], Y[:, 1], Y[0, 2] = [0.3, 0.1 + 0.2] * 6, np.repeat([0.1, 0.2, 0.7], 4), np.inf
    Y[:4, 3] = Y[4:, 4] = Y[:, 5] = Y[np.arange(12) % 4 > 0, 6] = np.nan
    test, fit = fa.oneway(Y, groups), fa.lm("~ g", {"g": groups}, y=Y)
    assert list(test.status) == list(fit.status)
    close(
        [test.F, test.p, test.df, test.df_resid],
        [fit.overall.F, fit.overall.p, fit.df_model, fit.df_resid],
    )


def test_welch_with_one_group_without_spread_is_the_limit(rng):
    y, groups = rng.normal(size=12), np.repeat([0, 1, 2], [3, 4, 5])
    for level in range(3):
        flat, nearly = (np.where(groups == level, 0.7 + size * y, y) for size in (0, 1e-7))
        test, limit = fa.oneway(flat, groups, False), fa.oneway(nearly, groups, False)
        close([test.F, test.df_resid, test.status], [limit.F, limit.df_resid, 0], 1e-5)
    marker = fa.oneway([0, 0, 0, 0, 2.0, 3, 4, 3], list("aaaabbbb"), equal_var=False)
    close(marker.p, stats.ttest_1samp([2, 3, 4, 3], 0).pvalue)


def test_welch_is_undefined_for_two_groups_without_spread_or_one_row(rng):
    Y = rng.normal(size=(12, 3))
    Y[:4, 0], Y[4:8, 0], Y[:3, 1] = 0.7, 0.2, np.nan
    with pytest.warns(fa.FitWarning):
        test = fa.oneway(Y, np.repeat([1, 2, 3], 4), equal_var=False)
    assert list(test.status) == [Status.PERFECT_FIT, Status.NO_RESIDUAL_DF, 0]
    assert list(np.isnan(test.p)) == [True, True, False]


def test_rows_without_a_group_are_left_out(rng):
    y, groups = rng.normal(size=9), ["a", "a", None, "b", "b", np.nan, "c", "c", "c"]
    close(fa.oneway(y, groups).F, stats.f_oneway(y[:2], y[3:5], y[6:]).statistic)
    assert "Pr(>F)" in str(fa.oneway(y, groups, equal_var=False))
    with pytest.raises(ValueError, match="two levels"):
        fa.oneway(y, [1] * 9)
