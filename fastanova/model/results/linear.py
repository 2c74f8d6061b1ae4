"""The ways to fit a linear model, and to moderate a fit."""

from collections.abc import Mapping, Sequence
from typing import Any

from fastanova.design.arguments import as_flag, require_choice
from fastanova.design.data import gate
from fastanova.model.fitting.absorbing import fit_absorbed
from fastanova.model.fitting.distributed import fit_anywhere
from fastanova.model.fitting.mixed import fit_mixed
from fastanova.model.fitting.rows import Rows
from fastanova.model.fitting.status import warn_of
from fastanova.model.fitting.variances import FromRows
from fastanova.model.inference.axis import Axis
from fastanova.model.inference.cautions import lone_row_note
from fastanova.model.inference.moderation import moderated
from fastanova.model.inference.state import FitState
from fastanova.model.results.fit import Fit, state_of


def _fit(request: gate.Request, cov: str, shared: bool = False) -> Fit:
    if request.sample.random or request.sample.kinship is not None:
        if cov != "classical":
            raise ValueError(
                f"a mixed model has its own covariance, and takes none such as {cov!r}"
            )
        rows = Rows(request.sample, fit_mixed(request.sample, shared))
    elif shared:
        raise ValueError("shared variances are those of random effects, such as (1 | subject)")
    elif request.sample.absorbed:
        rows = fit_absorbed(request.sample, cov)
    else:
        rows = Rows(request.sample, fit_anywhere(request.sample, cov))
    stats = rows.stats
    cov = stats.variances.name if isinstance(stats.variances, FromRows) else cov
    warn_of(stats.status, lone_row_note(stats))
    axis = Axis(stats.count, request.labels, request.single)
    return Fit(FitState(request.design, stats, axis, rows, cov))


def lm(
    formula: str,
    data: Any,
    *,
    y: Any = None,
    weights: Any = None,
    reference: Mapping[str, Any] | None = None,
    by: str | Sequence[str] | None = None,
    cluster: str | None = None,
    cov: str | None = None,
    kinship: Any = None,
    variances: str = "own",
) -> Fit:
    """Fit a formula to one response or many, as R's ``lm`` does, and return a `Fit`.

    Parameters
    ----------
    formula
        R's syntax, such as ``"y ~ x + g"``, ``"cbind(a, b) ~ x"``, or ``"~ x + g"`` with ``y``.
        Factors after ``|``, as in ``"y ~ x | subject + year"``, are absorbed: the model is adjusted
        for them, at no cost for their levels, and has no coefficients or tests of them. Terms
        such as ``(1 + time | subject)`` are random effects, as in lme4, and are fitted by REML.
    data
        A pandas, Polars or Arrow table, or a dict of columns.
    y
        The responses, if the formula has none: an array (rows,) or (rows, responses), or a
        frame. An array is read in place. Each response uses its own observed rows.
    weights
        A column's name, or an array with a weight per row or per cell of ``y``. Zero drops the row.
    reference
        The reference level of each factor named, as in ``{"group": "control"}``.
    by
        A column's name, or several, to group the rows by. Each group is fitted separately, and
        the groups lie along the result's response axis.
    cluster
        A column's name. Rows with one label in it may depend on each other, in any way.
    cov
        ``"classical"`` is the default without clusters. ``"robust"`` allows unequal variances and
        holds in small samples: it is HC2, or with clusters CR2, with effective df for each test. It
        is the default with clusters. The textbook's are ``"HC0"`` to ``"HC3"``, with the residual
        df, and ``"CR0"`` to ``"CR3"``, with the number of clusters less one.
    kinship
        A known (rows, rows) covariance matrix, of a random effect that each row has.
    variances
        ``"shared"`` gives all the responses of a mixed model one set of variance ratios, a robust
        consensus of their own. `moderate` takes such a fit.

    Examples
    --------
    >>> data = {"x": [1, 2, 3, 4, 5, 6], "g": list("ababab"), "y": [1.1, 3.2, 2.8, 5.1, 5.2, 6.9]}
    >>> fit = fa.lm("y ~ x + g", data)
    >>> dict(zip(fit.coef_names, fit.coef.round(2).tolist()))
    {'(Intercept)': 0.11, 'x': 0.98, 'gb': 1.06}
    """
    require_choice(variances, ("own", "shared"), "variances")
    request = gate.from_formula(formula, data, y, weights, reference, by, cluster, kinship)
    cov = ("classical" if cluster is None else "robust") if cov is None else cov
    return _fit(request, cov, variances == "shared")


def ols(
    X: Any, Y: Any, intercept: bool = True, *, weights: Any = None, cov: str = "classical"
) -> Fit:
    """Regress one response or many on the columns of ``X``, and return a `Fit`.

    Parameters
    ----------
    X
        (rows,) or (rows, columns). Each column is a term, named x1, x2, ... or as in a frame.
    Y
        (rows,) or (rows, responses), in any memory order and real type. It is read in place.
    intercept
        Whether to add a column of ones.
    weights
        As in `lm`.
    cov
        As in `lm`.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> fit = fa.ols(rng.normal(size=(50, 2)), rng.normal(size=(50, 10_000)))
    >>> fit.anova().p.shape
    (2, 10000)
    """
    return _fit(gate.from_arrays(X, Y, intercept, weights), cov)


def ols_stack(
    X: Any, y: Any, intercept: bool = True, *, weights: Any = None, cov: str = "classical"
) -> Fit:
    """Fit a different design to each replicate, and return a `Fit` with a response for each.

    Replicates are on the first axis of the inputs, as in NumPy's stacks of matrices, and on the
    last axis of the results.

    Parameters
    ----------
    X
        (replicates, rows, columns), or (replicates, rows) for one predictor.
    y
        (replicates, rows).
    intercept
        Whether to add a column of ones.
    weights
        One weight per row, or one per cell of ``y``.
    cov
        As in `lm`.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> fa.ols_stack(rng.normal(size=(1000, 30, 2)), rng.normal(size=(1000, 30))).coef.shape
    (3, 1000)
    """
    return _fit(gate.from_stack(X, y, intercept, weights), cov)


def moderate(fit: Fit, trend: bool = False) -> Fit:
    """Shrink the responses' variances towards a common prior, as limma's ``eBayes`` does.

    Returns a new `Fit` whose ``sigma2`` is the posterior variance and whose ``df_resid`` includes
    the prior's df. Its standard errors and tests use both. The prior is in ``df_prior`` and
    ``s2_prior``.

    Parameters
    ----------
    fit
        A classical fit of many responses that are on one scale, such as log intensities.
    trend
        Whether the prior variance is a smooth function of each response's unweighted mean.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> Y = rng.normal(size=(6, 50_000)) / np.sqrt(rng.chisquare(8, 50_000) / 8)
    >>> fit = fa.moderate(fa.lm("~ g", {"g": list("aaabbb")}, y=Y))
    >>> round(fit.df_prior), round(fit.df_resid[0])
    (8, 12)
    """
    state = state_of(fit, "moderate")
    return Fit(moderated(state, as_flag(trend, "trend")))
