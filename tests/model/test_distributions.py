import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from twins import close

import fastanova as fa
from fastanova.model.inference.distributions import critical_f, upper_tail
from fastanova.model.inference.ftests import FTests
from fastanova.model.inference.multiplicity import stable_order


def one_tail(F, df1, df2):
    return upper_tail(
        np.array([[F * df1 / df2]]), np.array([[df1]]), np.array([df2]), as_log=True
    ).item()


@given(st.floats(-8, 6), st.integers(1, 60), st.floats(1, 2000))
def test_the_log_tail_equals_mpmath(log_f, df1, df2):
    with mpmath.workdps(40):
        ratio = mpmath.mpf(10**log_f) * df1 / df2
        if log_f > 0:
            expected = mpmath.log(
                mpmath.betainc(df2 / 2, df1 / 2, 0, 1 / (1 + ratio), regularized=True)
            )
        else:
            expected = mpmath.log1p(
                -mpmath.betainc(df1 / 2, df2 / 2, 0, ratio / (1 + ratio), regularized=True)
            )
    close(one_tail(10**log_f, df1, df2), float(expected), 1e-12, 1e-300)


@pytest.mark.parametrize("df1", [1, 2, 7, 40])
@pytest.mark.parametrize("df2", [1, 18, 5000, 10**9])
@pytest.mark.parametrize("as_log", [False, True])
def test_the_table_equals_the_plain_route(rng, df1, df2, as_log):
    F = np.concatenate(
        [
            [0, np.inf, np.nan, 5e-324, 1e300],
            np.exp(rng.uniform(-25, 25, 15_000)),
            rng.f(df1, df2, 15_000),
        ]
    )
    arguments = F[None] * df1 / df2, np.array([[df1]])
    plain = upper_tail(*arguments, np.array([float(df2)]), as_log)
    close(
        upper_tail(*arguments, np.array([df2]), as_log), plain, 1e-12 if as_log else 2e-12, 1e-300
    )
    close(plain[0, :3], [0, -np.inf, np.nan] if as_log else [1, 0, np.nan])


def test_each_response_may_have_its_own_df(rng):
    df2 = rng.integers(20, 30, 100_000)
    df1 = np.array([[1], [3], [0]]) + np.zeros_like(df2)
    df2[:3], df1[1, 2:6] = [0, 1, 500], 2
    ratio = rng.exponential(0.1, df1.shape)
    with np.errstate(all="ignore"):
        close(upper_tail(ratio, df1, df2), special.fdtrc(df1, df2, ratio * df2 / df1), 1e-11)


@pytest.mark.parametrize("alpha", [0.999999, 0.05, 1e-30])
@pytest.mark.parametrize(("df1", "df2"), [(1, 1), (3, 17), (2, 10**7)])
def test_the_critical_value_has_that_tail(alpha, df1, df2):
    close(
        one_tail(critical_f(alpha, np.array([df1]), np.array([df2])).item(), df1, df2),
        np.log(alpha),
        1e-9,
    )


@given(st.lists(st.floats(0, 1), min_size=1, max_size=30))
def test_adjustments_equal_their_definitions(p):
    p = np.array(p)
    for method in ("bh", "by"):
        close(
            fa.adjust(p, method),
            np.atleast_1d(stats.false_discovery_control(p, method=method)),
            1e-13,
            1e-300,
        )
    holm = [min(1, max((p >= q).sum() * q for q in p[p <= value])) for value in p]
    close(fa.adjust(np.append(p, np.nan), "holm"), [*holm, None])
    close(fa.adjust(p, "bonferroni"), np.minimum(p * p.size, 1))


@given(st.lists(st.integers(0, 40) | st.none(), max_size=300), st.sampled_from([0, 1e-300, 0.3]))
def test_values_that_differ_in_their_last_bits_are_ordered(steps, base):
    values = base + np.array(steps, dtype=float) * np.spacing(base)
    assert np.array_equal(stable_order(values), np.argsort(values, kind="stable"))


@pytest.mark.parametrize("count", [0, 3, 4000])
@pytest.mark.parametrize("by_response", [False, True])
def test_each_test_may_have_its_own_denominator_df(rng, count, by_response):
    df, df_resid = np.array([[1], [4]]), rng.uniform(2, 40, (2, count if by_response else 1))
    F = rng.chisquare(2, (2, count))
    tests = FTests(F * df / df_resid, df, df_resid)
    close(tests.F, F)
    close(tests.p, stats.f.sf(F, df, df_resid))
    close(tests.row(1).neg_log10_p[0], -np.log10(stats.f.sf(F[1], 4, df_resid[1])), atol=1e-13)
