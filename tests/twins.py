"""Slow, obvious versions of what the kernels do, and ways to compare fits."""

from fractions import Fraction

import numpy as np

BATCH = 75  # enough responses for the vector routes, and not a multiple of a block


def close(actual, expected, rtol=1e-10, atol=0.0):
    """Like assert_allclose, with None for NaN and no broadcasting of a wrong shape."""
    expected = np.array(expected, dtype=float)
    assert expected.ndim == 0 or np.shape(actual) == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol)


def numpy_fit(X, y, weights=None, cov="classical", intercept=True):
    """One full-rank regression on the rows that are complete, with a term for each column."""
    weights = np.ones(len(y)) if weights is None else weights
    X = np.column_stack([np.ones(len(y)), X]) if intercept else X
    used = ~np.isnan(y) & (weights > 0) & ~np.isnan(X).any(axis=1)
    root = np.sqrt(weights[used])
    X, y = X[used] * root[:, None], y[used] * root
    n, p = X.shape
    Q, R = np.linalg.qr(X)
    effects, inverse = Q.T @ y, np.linalg.inv(R)
    residuals, leverage = y - Q @ effects, (Q * Q).sum(axis=1)
    rss = residuals @ residuals
    variances = {
        "classical": np.full(n, rss / (n - p)),
        "HC0": residuals**2,
        "HC1": residuals**2 * n / (n - p),
        "HC2": residuals**2 / (1 - leverage),
        "HC3": residuals**2 / (1 - leverage) ** 2,
    }[cov]
    coef, V = inverse @ effects, inverse @ (Q.T * variances) @ Q @ inverse.T
    first = int(intercept)
    wald = coef[first:] @ np.linalg.solve(V[first:, first:], coef[first:])
    return {
        "n": n,
        "coef": coef,
        "se": np.sqrt(np.diag(V)),
        "ss_resid": rss,
        "ss": effects[first:] ** 2,
        "F1": (effects**2 / (variances @ Q**2))[first:],
        "F2": (coef**2 / np.diag(V))[first:],
        "overall": wald / (p - first),
        "loglik": np.log(root).sum() - n / 2 * (np.log(2 * np.pi * rss / n) + 1),
    }


def equals_numpy_fit(fit, X, y, weights=None, cov="classical", intercept=True):
    twin = numpy_fit(X, y, weights, cov, intercept)
    assert fit.n == twin["n"]
    close(fit.coef, twin["coef"], atol=1e-11 * twin["se"].min())
    close(fit.se, twin["se"])
    close(fit.ss_resid, twin["ss_resid"])
    close(fit.loglik, twin["loglik"])
    close(fit.anova(1).ss, twin["ss"], atol=1e-12 * twin["ss_resid"])
    close(fit.anova(1).F, twin["F1"], atol=1e-10 * max(1, twin["overall"]))
    close(fit.anova(2).F, twin["F2"], atol=1e-11)
    close(fit.overall.F, twin["overall"], atol=1e-11)


def exact_fit(X, y, weights=None):
    """In fractions: the coefficients, every column's type I sum, and the residual sum."""
    used = ~np.isnan(y)
    weights = np.ones(len(y)) if weights is None else weights
    exact = np.vectorize(Fraction, otypes=[object])
    Z = exact(np.column_stack([np.ones(len(y)), X, y])[used])
    A, sums = (Z.T * exact(weights[used])) @ Z, []
    for k in range(len(A) - 1):
        sums.append(A[k, -1] ** 2 / A[k, k])
        A[k] /= A[k, k]
        for row in set(range(len(A))) - {k}:
            A[row] -= A[row, k] * A[k]
    return A[:-1, -1].astype(float), np.array(sums, dtype=float), float(A[-1, -1])


def same_tests(fit, lone, types=(1, 2, 3), rtol=1e-9):
    """The tests, but not the coefficients, which a lone fit may code differently."""
    for name in ("n", "df_model", "df_resid"):
        assert getattr(fit, name) == getattr(lone, name)
    for name in ("ss_resid", "ss_total", "r2", "adj_r2", "aic"):
        close(getattr(fit, name), getattr(lone, name), rtol, atol=1e-12)
    close(fit.overall.F, lone.overall.F, rtol, atol=1e-10)
    for kind in types:
        table = fit.anova(kind)
        try:
            expected = lone.anova(kind)
        except ValueError:
            assert np.isnan(table.F).all()
            continue
        assert list(table.df) == list(expected.df)
        close(table.F, expected.F, rtol, atol=1e-10)
        close(table.p, expected.p, 10 * rtol, atol=1e-300)
        close(table.ss, expected.ss, rtol, atol=1e-11 * lone.ss_total)


def same_fit(fit, lone, rtol=1e-9):
    same_tests(fit, lone, rtol=rtol)
    assert fit.status == lone.status
    close(fit.se, lone.se, rtol)
    close(fit.t, lone.t, rtol, atol=1e-9)
