"""``bootstrap``: intervals for the coefficients, sigma² and R² of every response."""

from collections.abc import Iterable
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from fastanova.design.arguments import as_flag, require_choice, require_probability
from fastanova.kernels.fit.results import NO_RESIDUAL_DF, NON_FINITE
from fastanova.kernels.resampling.intervals import FAILED, HIGH, LOW, MEAN, SPREAD
from fastanova.kernels.resampling.refits import PAIRS, RESIDUAL, WILD
from fastanova.kernels.simd.arrays import Floats
from fastanova.model.fitting.status import silenced, warn
from fastanova.model.fitting.subsamples import Part, parts_of
from fastanova.model.fitting.variances import POWERS
from fastanova.model.inference.ftests import quiet
from fastanova.model.inference.state import FitState
from fastanova.model.results.fit import Fit
from fastanova.report import layouts, plots
from fastanova.report.document import Displayed, Document
from fastanova.report.frames import long_frame
from fastanova.resampling.inputs import in_input_order, read_fit, read_labels, read_resamples
from fastanova.resampling.refitting import STRETCHED, Options, Refitter, Summaries
from fastanova.runtime import executors
from fastanova.runtime.memory import require_memory
from fastanova.runtime.progress import progress_over
from fastanova.runtime.seeds import root_key
from fastanova.runtime.slabs import slab_width

if TYPE_CHECKING:
    import pandas as pd

SCHEMES = {"pairs": PAIRS, "residual": RESIDUAL, "wild": WILD}
INTERVALS = (STRETCHED, "percentile", "basic", "bca", "studentized")
_EXTRA_NAMES = ("sigma2", "r2")
BIAS = MEAN  # the summaries' row of means holds the bias once the estimate is subtracted


def _run_piece(shared: tuple[int, bool], refitter: Refitter, estimates: Floats) -> list[Summaries]:
    return refitter.run(shared[0], estimates, shared[1])


class Bootstrap(Displayed):
    """The result of `bootstrap`: standard errors, biases and confidence limits.

    Arrays are (names, responses).

    Attributes
    ----------
    names : list of str
        The coefficients, then ``"sigma2"`` and ``"r2"``.
    scheme, interval : str
    level : float
    n_resamples : int
        These four are as given to `bootstrap`.

    Examples
    --------
    >>> fit = fa.ols([1, 2, 3, 4, 5, 6, 7, 8], [1.1, 1.9, 3.2, 3.8, 5.3, 5.9, 7.4, 7.7])
    >>> result = fa.bootstrap(fit, "residual", rng=1)
    >>> result.names, result.low[1].round(1).item(), result.high[1].round(1).item()
    (['(Intercept)', 'x1', 'sigma2', 'r2'], 0.9, 1.1)
    """

    def __init__(self, fit: FitState, scheme: str, options: Options, keep: bool) -> None:
        self.names = [*fit.design.coef_names, *_EXTRA_NAMES]
        self.scheme, self.interval, self.level = scheme, options.interval, options.level
        self.n_resamples = options.resamples
        self._fit, self._axis, self._options = fit, fit.axis, options
        self._estimate = np.vstack([fit.coefficients.estimate, fit.sigma2, fit.model.explained])
        self._summaries = np.full((HIGH + 1, *self._estimate.shape), np.nan)
        self._summaries[FAILED] = 0
        shape = len(self.names), options.resamples, fit.axis.count
        self._draws = np.full(shape, np.nan) if keep else None
        self._unseen = np.zeros(self._estimate.shape, dtype=np.bool_)
        usable = fit.stats.status & (NON_FINITE | NO_RESIDUAL_DF) == 0
        for part in progress_over(list(parts_of(fit.rows))):
            if usable[part.positions].any():
                self._run(part.with_responses(usable[part.positions]))
        self._warn_of_unseen()

    def _run(self, part: Part) -> None:
        refitter = Refitter(part, self._options)
        size, count = refitter.block_size, part.positions.size

        keep, estimates = self._draws is not None, self._estimate[:, part.positions]
        if executors.chosen() is None or count <= size:  # a lone block is split by resample
            blocks: Iterable[Summaries] = refitter.run(size, estimates, keep)
        else:
            bounds = executors.piece_bounds(count, size, slab_width(part.rows.size))
            pieces = ((refitter.alone(slice(a, b)), estimates[:, a:b]) for a, b in bounds)
            blocks = chain.from_iterable(
                executors.spread(_run_piece, (size, keep), pieces, len(bounds))
            )
        for block in blocks:
            self._save(block)

    def _save(self, block: Summaries) -> None:
        positions, out, scales, unseen, stretch, draws = block
        names, estimate = len(self.names), self._estimate[:, positions]
        with quiet():
            scales = np.where(np.isnan(estimate), np.nan, scales)
            origins = estimate.copy()  # only the coefficients are drawn as offsets from these
            origins[-2:] = 0.0
            ends = origins + out[LOW:, :names] * scales
            failed = out[FAILED, :names]
            if self.interval == "basic":
                ends = 2 * estimate - ends[::-1]
            elif self.interval == STRETCHED:
                ends[:, :-2] = estimate[:-2] + (ends[:, :-2] - estimate[:-2]) * stretch
            elif self.interval == "studentized":
                own = self._options.plain_t
                se = stretch * abs(scales[:-2]) if own else self._fit.coefficients.se[:, positions]
                ends[:, :-2] = (
                    estimate[:-2]
                    - np.where(se == 0, 0.0, out[LOW:, names:][::-1] * se)
                    + 0 * scales[:-2]
                )
                ends[:, -2:] = np.nan
                failed[:-2] = np.where(se == 0, failed[:-2], out[FAILED, names:])
            self._summaries[FAILED][:, positions] = np.nan_to_num(failed + 0 * scales)
            self._summaries[BIAS][:, positions] = out[MEAN, :names] * scales + (origins - estimate)
            self._summaries[SPREAD][:, positions] = out[SPREAD, :names] * scales
            self._summaries[LOW:, :, positions] = ends
            self._unseen[:, positions] = unseen = unseen & ~np.isnan(estimate)
            known = self._summaries[SPREAD:, :, positions]
            self._summaries[SPREAD:, :, positions] = np.where(unseen, np.nan, known)
            if self._draws is not None:
                drawn = names - 2 * (self.scheme == "wild")
                found = draws[:, :drawn].transpose(1, 2, 0)
                values = origins[:drawn, None] + found * scales[:drawn, None]
                self._draws[:drawn, :, positions] = values

    def _warn_of_unseen(self) -> None:
        names = [name for name, row in zip(self.names, self._unseen, strict=True) if row.any()]
        if not names:
            return
        unit = "row" if self._options.cluster is None else "cluster"
        count = np.count_nonzero(self._unseen.any(axis=0))
        warn(
            f"the standard error and limits of {', '.join(names[:5])}{', ...' * (len(names) > 5)} "
            f"are NaN{f' for {count:,} response(s)' * (self._axis.count > 1)}. They rest on one "
            f"{unit} that the model fits exactly, such as a level's only {unit}"
            f"{f', or on a stratum of one {unit}' * (self._options.strata is not None)}, and "
            "resampling cannot show how that varies."
        )

    @property
    def responses(self) -> Any:
        """The responses' names or group keys, else their positions."""
        return self._axis.public(self._axis.labels)

    @property
    def estimate(self) -> Any:
        """The estimates from the original fit."""
        return self._axis.public(self._estimate)

    @property
    def se(self) -> Any:
        """The bootstrap standard errors: the standard deviation of the resampled values."""
        return self._axis.public(self._summaries[SPREAD])

    @property
    def bias(self) -> Any:
        """The mean of the resampled values minus `estimate`."""
        return self._axis.public(self._summaries[BIAS])

    @property
    def low(self) -> Any:
        """The lower confidence limits."""
        return self._axis.public(self._summaries[LOW])

    @property
    def high(self) -> Any:
        """The upper confidence limits."""
        return self._axis.public(self._summaries[HIGH])

    @property
    def failed(self) -> Any:
        """How many resamples could not estimate each statistic, and so were left out."""
        return self._axis.public(self._summaries[FAILED].astype(np.int64))

    @property
    def draws(self) -> Any:
        """With ``keep=True``, every resample's values: (names, resamples, responses)."""
        if self._draws is None:
            raise AttributeError("the draws were not kept; pass keep=True to bootstrap")
        return self._axis.public(self._draws)

    def _columns(self) -> dict[str, Any]:
        rows = {"bias": BIAS, "std_error": SPREAD, "conf_low": LOW, "conf_high": HIGH}
        columns = {name: self._summaries[row] for name, row in rows.items()}
        failed = self._summaries[FAILED].astype(np.int64)
        return {"estimate": self._estimate, **columns, "failed": failed}

    def to_frame(self) -> "pd.DataFrame":
        """Return a DataFrame with a row for each response and entry of ``names``.

        Examples
        --------
        >>> fit = fa.ols([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.8, 5.3])
        >>> fa.bootstrap(fit, "residual", rng=1).to_frame().term.tolist()
        ['(Intercept)', 'x1', 'sigma2', 'r2']
        """
        return long_frame(self._axis.labels, self.names, self._columns())

    def plot(self, name: str | None = None, response: Any = None, ax: Any = None) -> Any:
        """Draw the bootstrap distribution of one statistic, and return the axes.

        ``name`` is one of ``names``, by default the last coefficient. ``response`` is the label
        of the response to draw, if there are several.

        Examples
        --------
        >>> fit = fa.ols([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.8, 5.3])
        >>> fa.bootstrap(fit, "residual", rng=1).plot("r2").get_xlabel()
        'r2'
        """
        name, position = self.names[-3] if name is None else name, self._axis.only(response)
        if name not in self.names:
            raise KeyError(f"name must be one of {self.names}, not {name!r}")
        row, source = self.names.index(name), self
        if self._draws is None:  # recompute the draws from the same seed
            fit = self._fit if self._axis.single else self._fit.select(position)
            with silenced():
                source = Bootstrap(fit, self.scheme, self._options, True)
        draws = np.atleast_3d(source.draws)[row, :, position if source is self else 0]
        ends, note = self._summaries[LOW:, row, position], f"{100 * self.level:g}% {self.interval}"
        estimate = self._estimate[row, position]
        return plots.resampled(draws, name, estimate, note, ends, ax)

    def _document(self) -> Document:
        count, names = self._axis.count, len(self.names)
        heading = (
            f"{self.scheme.capitalize()} bootstrap of {count:,} response{'s' * (count != 1)}: "
            f"{self.n_resamples:,} resamples, {100 * self.level:g}% {self.interval} intervals"
        )
        columns = {"response": self._axis.labels.repeat(names)} if count != 1 else {}
        columns |= {"term": np.tile(np.array(self.names, dtype=object), count)}
        columns |= {name: values.ravel("F") for name, values in self._columns().items()}
        footer = ["Failed resamples are left out. strata= keeps every level in each."]
        return layouts.frame_table(heading, columns, footer[: int(columns["failed"].any())])


def _has_a_lone_row(fit: FitState) -> bool:
    """Whether a "robust" fit has a row of leverage 1, which leaves HC2 undefined in a resample."""
    with silenced():
        found = fit.coefficients
    return fit.cov == "robust" and bool((np.isnan(found.se) > np.isnan(found.estimate)).any())


def bootstrap(
    fit: Fit,
    scheme: str = "pairs",
    n_resamples: int = 9999,
    interval: str = STRETCHED,
    level: float = 0.95,
    rng: Any = None,
    *,
    strata: Any = None,
    cluster: Any = None,
    keep: bool = False,
) -> Bootstrap:
    """Bootstrap the coefficients, sigma² and R², and return a `Bootstrap`.

    All responses share each resample.

    Parameters
    ----------
    fit
        A fit of one response or many.
    scheme
        ``"pairs"`` draws rows. ``"residual"`` draws residuals, and ``"wild"`` flips their signs,
        both adjusted for leverage. The wild scheme says nothing of sigma² or R².
    n_resamples
        The number of resamples.
    interval
        ``"stretched"`` is BCa, widened for the coefficients so that it holds in small samples. The
        standard intervals are ``"percentile"``, ``"basic"``, ``"bca"`` and ``"studentized"``. The
        last is for the coefficients only, and uses the fit's ``cov``, or with clusters CR0.
    level
        The confidence level.
    rng
        A seed or generator.
    strata
        For pairs: a label for each row, or the name of a factor in the model. Each stratum
        keeps its size.
    cluster
        For pairs or wild: labels as for ``strata``. A cluster's rows are drawn or flipped together.
        The default for a clustered fit is its own clusters.
    keep
        Whether to keep every resample's values, as ``draws``.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> fit = fa.ols(rng.normal(size=60), rng.normal(size=(60, 500)))
    >>> fa.bootstrap(fit, "wild", n_resamples=999, rng=1).low.shape
    (4, 500)
    """
    state = read_fit(fit, "bootstrap")
    require_choice(scheme := str(scheme).lower(), SCHEMES, "scheme")
    require_choice(interval := str(interval).lower(), INTERVALS, "interval")
    if strata is not None and scheme != "pairs":
        raise ValueError("strata= is for the pairs scheme; the others keep every row in place")
    fitted_clusters = state.rows.sample.clusters
    if (cluster is not None or fitted_clusters) and scheme == "residual":
        raise ValueError("the residual scheme needs independent errors; with cluster= use 'wild'")
    for name in set(_EXTRA_NAMES).intersection(state.design.coef_names):
        raise ValueError(
            f"the name {name!r} is reserved for a row of the results; rename that column"
        )
    keep = as_flag(keep, "keep")
    clusters = read_labels(state, cluster, "cluster")
    if clusters is None and fitted_clusters:
        clusters = in_input_order(state.rows.sample, fitted_clusters.codes)
    if clusters is not None and np.unique(clusters[clusters >= 0]).size < 2:
        raise ValueError("the rows are all in one cluster, so there is nothing to resample")
    require_probability(level, "level")
    resamples, names = read_resamples(n_resamples), len(state.design.coef_names) + 2
    require_memory(
        8 * names * resamples * (3 + 2 * keep * state.count),
        f"{'keeping ' * keep}{resamples:,} draws of {names:,} statistics",
        "Ask for fewer resamples" + ", or use keep=False." if keep else "Ask for fewer resamples.",
    )
    plain_t = interval == "studentized" and (clusters is not None or _has_a_lone_row(state))
    options = Options(
        SCHEMES[scheme],
        "HC0" if plain_t else "HC2" if state.cov in POWERS else state.cov,
        state.stats.factorisation.estimable,
        resamples,
        interval,
        level,
        read_labels(state, strata, "strata"),
        clusters,
        root_key(rng),
        plain_t,
    )
    return Bootstrap(state, scheme, options, keep)
