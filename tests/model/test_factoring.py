"""The double-double factor and its basis, against exact arithmetic."""

import mpmath
import numpy as np
import pytest
from twins import close

import fastanova as fa
from fastanova.design.data.gate import from_arrays
from fastanova.model.fitting.factoring import Factored

ROWS = 1100  # several chunks, and not whole vectors
DESIGNS = {
    "heavy tails": lambda rng: (rng.standard_cauchy((ROWS, 6)) ** 3, None),
    "weights that undo the sizes": lambda rng: (
        x := rng.normal(size=(ROWS, 5)) * np.exp(8 * rng.normal(size=(ROWS, 1))),
        1 / (x * x).sum(axis=1),
    ),
    "timestamps": lambda rng: (1.8e9 + rng.random((ROWS, 3)) * [1, 100, 1e4], rng.random(ROWS)),
    "powers": lambda rng: (np.linspace(3, 9, ROWS)[:, None] ** np.arange(1, 9), None),
    "sparse": lambda rng: (np.arange(ROWS)[:, None] // 100 == np.arange(1, 7), None),
}


@pytest.mark.parametrize("kind", DESIGNS)
def test_the_basis_is_right_to_its_last_bit(rng, kind):
    X, weights = DESIGNS[kind](rng)
    sample = from_arrays(X, np.zeros(ROWS), True, weights).sample
    design, roots = (
        Factored(sample.pooled()),
        np.sqrt(np.ones(ROWS) if weights is None else weights),
    )
    exact = np.vectorize(mpmath.mpf, otypes=[object])
    with mpmath.workdps(80):
        columns = exact(np.column_stack([np.ones(ROWS), X]))
        weighted = columns.T if weights is None else columns.T * exact(weights)
        lower = mpmath.cholesky(mpmath.matrix((weighted @ columns).tolist()))
        basis = (columns @ np.array((lower**-1).T.tolist())).astype(float).T
    found = design.orthonormal[0][: design.p, :ROWS]
    close(found * roots, basis * roots, 2.3e-16, atol=1e-18)
    close(design.saved.upper[0, :-1, :, 0].diagonal(), np.diag(np.array(lower.tolist())), 2.3e-16)


@pytest.mark.usefixtures("degenerate")
def test_aliasing_among_many_correlated_columns(rng):
    """The quick bound on a column's rounding level grows with each, until it must be solved for."""
    X = np.cumsum(rng.normal(size=(700, 300)), axis=1) + 1e4 * rng.normal(size=300)
    X[:, 140] = X[:, 130] - X[:, 129]
    X[:, 290] = X[:, :280] @ rng.normal(size=280)
    X[:, 295] = X[:, 3] + 1e-7 * rng.normal(size=700)
    assert np.flatnonzero(np.isnan(fa.ols(X, rng.normal(size=700)).coef[1:])).tolist() == [140, 290]
