"""What follows a fit, beside the cost of the fit itself, and loops of other libraries."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from statsmodels.stats import diagnostic, stattools

import fastanova as fa

STEPS = {
    "test": lambda fit: fit.test("gb = gc = gd").p,
    "diagnostics": lambda fit: fit.diagnostics(),
    "tukey": lambda fit: fit.tukey("g"),
}


def by_statsmodels(step, X, groups, y):
    if step == "tukey":
        return stats.tukey_hsd(*(y[groups == level] for level in "abcd")).confidence_interval()
    fit = sm.OLS(y, X).fit()
    if step == "test":
        return fit.f_test([[0, 0, 1, -1, 0], [0, 0, 0, 1, -1]])
    checks = stattools.jarque_bera(fit.resid), stattools.durbin_watson(fit.resid)
    return (
        checks,
        diagnostic.het_breuschpagan(fit.resid, X),
        diagnostic.linear_reset(fit, use_f=True),
    )


@pytest.mark.parametrize("contender", ["fastanova", "the fit itself", "statsmodels or SciPy loop"])
@pytest.mark.parametrize("step", list(STEPS))
def test_after_the_fit(race, normal, step, contender):
    data, Y = {"x": normal(200), "g": np.resize(list("abcd"), 200)}, normal((200, 100_000))
    fit, job = fa.lm("~ x + g", data, y=Y), f"{step}, 200 x 5 for 100,000"
    X = np.column_stack([np.ones(200), data["x"], data["g"][:, None] == list("bcd")])
    if contender == "fastanova":
        race(job, contender, lambda: STEPS[step](fit), rounds=15)
    elif contender == "the fit itself":
        race(job, contender, lambda: fa.lm("~ x + g", data, y=Y), rounds=15)
    else:
        race(job, contender, lambda: by_statsmodels(step, X, data["g"], Y[:, 0]), 3, 1e-5)
