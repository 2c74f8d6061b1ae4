"""Resampling a clustered fit, beside refits of every resample."""

import itertools

import numpy as np
import pytest
from matplotlib import pyplot
from twins import close

import fastanova as fa

SITE = np.array([0, 1, 2, 3, 4, 5, 6] * 3 + [0, 0, 3, 6, 6])
DATA = {"site": SITE, "arm": 1.0 * (SITE % 2), "x": np.cos(np.arange(SITE.size))}
SIGNS = np.array(list(itertools.product([1, -1], repeat=7))).T[SITE]


def refitted(y, cov, null):
    """The F of arm = null under every choice of signs, the observed first."""
    keep = ~np.isnan(y)
    y, others = (y - null * DATA["arm"])[keep], np.column_stack([SITE * 0 + 1, DATA["x"]])[keep]
    arm = DATA["arm"][keep]
    direction = arm - others @ np.linalg.lstsq(others, arm)[0]
    # The null model's errors are taken to vary in proportion to their leverage on the term.
    errors = direction**3 * (direction @ y) / (direction**4).sum()
    full = np.column_stack([others, arm])
    residuals = y + full @ np.linalg.lstsq(full, errors - y)[0]
    data = {name: column[keep] for name, column in DATA.items()}
    Y = residuals[:, None] * SIGNS[keep]
    return fa.lm("~ x + arm", data, y=Y, cluster="site", cov=cov).test("arm").F


@pytest.mark.parametrize("cov", ["robust", "CR1"])
@pytest.mark.parametrize(("term", "null"), [("arm", 0), ("arm = 0.5", 0.5)])
def test_every_choice_of_signs(rng, cov, term, null):
    Y = rng.normal(size=(SITE.size, 5)) + np.outer(DATA["arm"], [0, 1, 2, 3, 0.5])
    Y[[2, 11], 1] = np.nan if cov == "robust" else 0.0
    test = fa.permutation_test(fa.lm("~ x + arm", DATA, y=Y, cluster="site", cov=cov), term)
    F = np.array([refitted(y, cov, null) for y in Y.T])
    least, order = F[:, :1] * (1 - 1e-9), np.argsort(-F[:, 0])
    assert (test.exact, test.n_resamples) == (True, 128)
    close(test.F, F[:, 0])
    close(test.p, (least <= F).mean(axis=1))
    steps = [(F[order[k:]].max(axis=0) >= least[j]).mean() for k, j in enumerate(order)]
    close(test.p_fwer[order], np.maximum.accumulate(steps))
    assert test.plot(0).get_xlabel() == f"F of {term}"
    pyplot.close("all")


def test_drawn_signs_depend_only_on_the_seed(rng):
    site = np.arange(120) % 30
    data, Y = {"site": site, "g": np.array(list("abc"))[site % 3]}, rng.normal(size=(120, 300))
    fit = fa.lm("~ g", data, y=Y, cluster="site")
    found = []
    for threads in (1, 2):
        with fa.config(threads=threads):
            found.append(fa.permutation_test(fit, "g", 1999, rng=1))
    assert (found[0].p_fwer == found[1].p_fwer).all()
    assert fa.permutation_test(fit[7], "g", 1999, rng=1).p == found[0].p[7]
    close(found[0].p, fit.test("g").p, 0, 0.06)
    with pytest.raises(ValueError, match="takes no blocks"):
        fa.permutation_test(fit, "g", blocks=site)


def test_a_robust_fit_is_resampled_as_hc2(rng):
    X, Y = rng.normal(size=(150, 2)), rng.normal(size=(150, 9))
    fits = [fa.ols(X, Y, cov=cov)[2:5] for cov in ("robust", "HC2")]
    close(*(fa.permutation_test(fit, "x1", 99, rng=1).p for fit in fits))
    close(*(fa.bootstrap(fit, "wild", 99, "studentized", rng=1).low for fit in fits))


@pytest.mark.parametrize("scheme", ["pairs", "wild"])
def test_a_bootstrap_takes_the_fits_clusters_and_their_standard_error(rng, scheme):
    """Copies of a row that share its cluster add nothing."""
    x, y = rng.normal(size=(2, 40))
    data = {"x": x.repeat(3), "y": y.repeat(3), "id": np.arange(40).repeat(3)}
    fit, options = fa.lm("y ~ x", data, cluster="id"), {"interval": "studentized", "rng": 1}
    found = fa.bootstrap(fit, scheme, 999, **options)
    expected = fa.bootstrap(fa.ols(x, y, cov="HC0"), scheme, 999, **options)
    # The wild scheme adjusts residuals for the leverage of rows, which copies lower.
    close(found.low[:2], expected.low[:2], 1e-9, 0.02 * (scheme == "wild"))
    close(
        found.high,
        fa.bootstrap(fa.lm("y ~ x", data), scheme, 999, cluster=data["id"], **options).high,
    )


def test_a_lone_row_spoils_only_what_rests_on_it(rng):
    data = {"x": rng.normal(size=60), "y": rng.normal(size=60), "g": ["lone"] + ["a"] * 59}
    fit = fa.lm("y ~ x + g", data, cov="robust")
    with pytest.warns(fa.FitWarning, match="leverage 1"):
        close(fa.permutation_test(fit, "x", rng=1).p, fit.test("x").p, 0, 0.06)
    with pytest.warns(fa.FitWarning, match="glone"):
        low = fa.bootstrap(fit, "wild", 999, "studentized", rng=1).low
    assert np.isnan(low[:3]).tolist() == [False, False, True]
