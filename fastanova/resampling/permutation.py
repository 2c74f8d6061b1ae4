"""``permutation_test``: Freedman and Lane's (1983) test of a term, with step-down maxima."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fastanova.design.formula.terms import INTERCEPT, Design
from fastanova.kernels.inference.hypothesis import of_contrasts
from fastanova.kernels.resampling.arrangements import Arrangements
from fastanova.kernels.resampling.permutations import TestedColumns
from fastanova.kernels.simd.arrays import Floats, Ints, Slots
from fastanova.model.fitting.distributed import fit_anywhere
from fastanova.model.fitting.equal_rows import row_codes
from fastanova.model.fitting.routes import COVARIANCES
from fastanova.model.fitting.status import silenced, warn
from fastanova.model.fitting.subsamples import Part, parts_of
from fastanova.model.inference import contrasts, sums_of_squares, term_tests
from fastanova.model.inference.adjustment import run_bounds
from fastanova.model.inference.cautions import lone_row_note
from fastanova.model.inference.ftests import FTests, quiet
from fastanova.model.inference.state import FitState
from fastanova.model.results.fit import Fit
from fastanova.report import layouts, plots
from fastanova.report.document import Displayed, Document
from fastanova.report.frames import long_frame
from fastanova.resampling import exchange
from fastanova.resampling.exchange import Exchange
from fastanova.resampling.inputs import (
    codes_in,
    in_input_order,
    read_fit,
    read_labels,
    read_resamples,
)
from fastanova.resampling.shuffling import Shuffler
from fastanova.resampling.wild_clusters import WildClusters
from fastanova.runtime.memory import require_memory
from fastanova.runtime.progress import progress_over
from fastanova.runtime.seeds import root_key

if TYPE_CHECKING:
    import pandas as pd

_NO_SHARES = np.zeros(0)
_USUAL_LEVEL = 0.05


def _columns(design: Design, term: str) -> tuple[Ints, int, int]:
    """Order the columns as adjusted for, tested, ignored; also return the tested range."""
    roles = np.zeros(design.width, dtype=np.int64)
    if term == INTERCEPT:
        roles[0] = 1
    else:
        position = design.find(term)
        for other in [position, *design.containing(position)]:
            roles[slice(*design.bounds[other : other + 2])] = 1 if other == position else 2
    return np.argsort(roles, kind="stable"), int((roles < 1).sum()), int((roles < 2).sum())


def _blocks_in_the_model(fit: FitState, adjusted: Ints) -> Slots:
    """Label rows by cell of the finest factor term adjusted for; if none, each row is a block."""
    design, sample = fit.design, fit.rows.sample
    cells = [
        row_codes(np.column_stack([sample.codes[factor.name] for factor in term.factors]))
        for term, start in zip(design.terms, design.bounds, strict=False)
        if term.width and len(term.factors) == len(term.variables) and start in adjusted
    ]
    if not cells:
        return np.arange(sample.input_rows, dtype=np.int32)
    return in_input_order(sample, max(cells, key=np.max))


class PermutationTest(Displayed):
    """The result of `permutation_test`. Arrays have the response axis.

    Attributes
    ----------
    term : str
        The term that was tested.
    n_resamples : int
        The number of permutations or sign flips used.
    exact : bool
        Whether every distinct arrangement was used.

    Examples
    --------
    >>> fit = fa.lm("y ~ g", {"g": list("aaabbb"), "y": [2.2, 1.8, 2.6, 7.9, 7.5, 8.4]})
    >>> test = fa.permutation_test(fit, "g")
    >>> test.exact, test.n_resamples, float(test.p)
    (True, 20, 0.1)
    """

    def __init__(
        self, fit: FitState, term: str, most: int, blocks: Slots | None, key: bytes
    ) -> None:
        self._fit, self._axis, self._blocks, self._most = fit, fit.axis, blocks, most
        with silenced():  # the warning is of the F distribution, which is not relied on here
            test = None if term == INTERCEPT else term_tests.type_two(fit, fit.design.find(term))
        self.term = term if test is None else test.term
        self._tests: FTests = fit.coefficients.tests.row(0) if test is None else test.tests
        ratio, count = self._tests.ratio[0], self._axis.count
        df, df_resid = (np.full(count, x) for x in (self._tests.df[0], self._tests.df_resid))
        tested = ~np.isnan(ratio)
        with quiet():
            shares = 1 / (1 + 1 / ratio)
        columns, first, last = _columns(fit.design, self.term)
        extremes = int(df[tested].min(initial=last)), int(df_resid[tested].max(initial=1))
        question = TestedColumns(first, last, columns.size, 0, COVARIANCES[fit.cov], *extremes, 0.0)
        self._shuffler = Shuffler(columns, question, shares, df, df_resid, key)
        self._p, self._p_fwer = np.full((2, count), np.nan)
        self.n_resamples, self.exact, self._apart = most, False, False
        parts = [
            self._shuffler.prepared(part.with_responses(chosen))
            for part in parts_of(fit.rows)
            if (chosen := tested[part.positions]).any()
        ]
        self._exchange = self._choose_exchange(parts)
        if blocks is None and self._exchange.flips:
            self._blocks = _blocks_in_the_model(fit, columns[:first])
        if blocks is not None and not self._exchange.flips:
            parts = self._without_spoilt(parts)
        if parts:
            tested = np.sort(np.concatenate([part.positions for part in parts]))
            self._run(parts, tested[np.argsort(self._tests.neg_log10_p[0, tested], kind="stable")])
        least = (1 + self._exchange.flips) / self.n_resamples  # flipping every sign changes no F
        coupled = self._exchange.flips and self.n_resamples < 2 ** min(int(fit.stats.n.max()), 62)
        if (blocks is not None or coupled) and self.exact and least > _USUAL_LEVEL:
            warn(
                f"the blocks allow only {self.n_resamples} {self._exchange.value}, so no p-value "
                f"can be below {min(least, 1):.2g}"
                + ". If they are fixed batches, add them to the model."
                * (self._exchange is Exchange.BLOCK_SIGNS)
            )

    def _blocks_of(self, part: Part) -> Ints:
        return codes_in(part, self._blocks, "blocks")

    def _choose_exchange(self, parts: list[Part]) -> Exchange:
        question, df = self._shuffler.question, self._shuffler.df
        chosen = {
            exchange.choose(
                part,
                question,
                None if self._blocks is None else self._blocks_of(part),
                int(df[part.positions].max()),
                self.term,
            )
            for part in parts
        }
        if Exchange.BLOCKS in chosen and len(chosen) > 1:
            raise ValueError(
                f"{self.term!r} is constant within the blocks of only some of the fits; test those "
                "apart from the others"
            )
        return max(chosen, key=list(Exchange).index, default=Exchange.ROWS)  # the safest for all

    def _without_spoilt(self, parts: list[Part]) -> list[Part]:
        question, how = self._shuffler.question, self._exchange
        spoilt = [exchange.spoilt_by_gaps(x, question, self._blocks_of(x), how) for x in parts]
        kept = [x.with_responses(~some) for x, some in zip(parts, spoilt, strict=True)]
        kept = [part for part in kept if part.positions.size]
        if count := sum(map(np.count_nonzero, spoilt)):
            problem = (
                f"{count:,} response(s) lack part of a block, and {self.term!r} is constant within "
                "the blocks on their rows, so no shuffle tests it"
            )
            if not kept:
                raise ValueError(f"{problem}. {exchange.REMEDY}")
            warn(f"{problem}. Their p-values are NaN. {exchange.REMEDY}")
        return kept

    def _enumerated(self, part: Part, with_gaps: bool = True) -> tuple[Part, Arrangements] | None:
        blocks = self._blocks_of(part)
        return exchange.enumerated(part, blocks, self._exchange, self._most, with_gaps)

    def _drawn(self, part: Part) -> tuple[Part, Arrangements]:
        return exchange.drawn(part, self._blocks_of(part), self._exchange)

    def _shares_beating(self, plans: list[tuple[Part, Arrangements]], order: Ints) -> Floats:
        """Return the unadjusted and step-down p-values of ``order``: responses, weakest first."""
        total = plans[0][1].total
        owners, places = np.empty((2, self._axis.count), dtype=np.int64)
        for k, (part, _) in enumerate(plans):
            owners[part.positions], places[part.positions] = k, np.arange(part.positions.size)
        blocks = []
        for run in np.split(order, run_bounds(owners[order])[1:-1]):
            part, plan = plans[owners[run[0]]]
            pieces = np.array_split(places[run], -(-run.size // part.block_size))
            blocks += [(part, plan, members) for members in pieces]
        maxima = np.zeros((2, total or self._most))
        counts = np.hstack(
            [self._shuffler.count(*block, maxima, _NO_SHARES) for block in progress_over(blocks)]
        )
        return counts / total if total else (1 + counts) / (1 + self._most)

    def _run(self, parts: list[Part], order: Ints) -> None:
        whole = self._enumerated(parts[0]) if len(parts) == 1 else None
        if whole is not None:
            self.n_resamples, self.exact = whole[1].total, True
        plans = [whole] if whole else [self._drawn(part) for part in parts]
        self._p[order], family = self._shares_beating(plans, order)
        for part in [] if whole else parts:
            for alone in self._enumerated_apart(part):
                self._apart = True
                self._p[alone[0].positions] = self._shares_beating([alone], alone[0].positions)[0]
        self._step_down(order, family)

    def _step_down(self, order: Ints, family: Floats) -> None:
        family = np.maximum(family, self._p[order])
        self._p_fwer[order] = np.maximum.accumulate(family[::-1])[::-1]

    def _enumerated_apart(self, part: Part) -> list[tuple[Part, Arrangements]]:
        """Enumerate each pattern of missing values apart, if only their mixture made too many."""
        if self._enumerated(part, with_gaps=False) is None:
            return []
        return [plan for plan in map(self._enumerated, exchange.by_gaps(part)) if plan is not None]

    @property
    def responses(self) -> Any:
        """The responses' names or group keys, else their positions."""
        return self._axis.public(self._axis.labels)

    @property
    def F(self) -> Any:
        """The observed F statistics, as in ``fit.test(term)``."""
        return self._axis.public(self._tests.F[0])

    @property
    def p(self) -> Any:
        """The permutation p-values, not adjusted for multiple testing."""
        return self._axis.public(self._p)

    @property
    def p_fwer(self) -> Any:
        """The p-values adjusted for the family-wise error over all the responses."""
        return self._axis.public(self._p_fwer)

    def _frame_columns(self) -> dict[str, Any]:
        tests = self._tests
        columns = {"df": tests.df[0], "df_resid": tests.df_resid, "statistic": tests.F[0]}
        columns = {name: np.full(self._axis.count, values) for name, values in columns.items()}
        return columns | {"p_value": self._p, "p_fwer": self._p_fwer}

    def to_frame(self) -> "pd.DataFrame":
        """Return a DataFrame with a row for each response.

        Examples
        --------
        >>> fit = fa.lm("y ~ g", {"g": list("aabbcc"), "y": [1.0, 2.0, 4.0, 5.0, 7.0, 9.0]})
        >>> fa.permutation_test(fit, "g").to_frame()[["df", "p_value"]].round(3)
           df  p_value
        0   2    0.067
        """
        return long_frame(self._axis.labels, None, self._frame_columns())

    def _null_statistics(self, position: int) -> Floats:
        """Recompute one response's F under each arrangement."""
        part = next(part for part in parts_of(self._fit.rows) if position in part.positions)
        part = self._shuffler.prepared(part.with_responses(part.positions == position))
        part, plan = self._enumerated(part) or self._drawn(part)
        shares, first = np.empty(plan.total or self._most), np.zeros(1, dtype=np.int64)
        self._shuffler.count(part, plan, first, np.zeros((2, shares.size)), shares)
        with quiet():
            scale = self._shuffler.df_resid[position] / self._shuffler.df[position]
            return shares / (1 - shares) * scale

    def plot(self, response: Any = None, ax: Any = None) -> Any:
        """Draw one response's F against its permutation distribution, and return the axes.

        ``response`` is the label of the response to draw, if there are several.

        Examples
        --------
        >>> fit = fa.lm("y ~ g", {"g": list("aabbcc"), "y": [1.0, 2.0, 4.0, 5.0, 7.0, 9.0]})
        >>> fa.permutation_test(fit, "g").plot().get_xlabel()
        'F of g'
        """
        position = self._axis.only(response)
        if np.isnan(self._p[position]):
            raise ValueError("this response has no test, so there is nothing to draw")
        statistic, note = self._tests.F[0, position], f"p = {self._p[position]:.3g}"
        draws = self._null_statistics(position)
        return plots.resampled(draws, f"F of {self.term}", statistic, note, None, ax)

    def _document(self) -> Document:
        count = f"{'all ' * self.exact}{self.n_resamples:,} {self._exchange.value}"
        heading = f"Test of {self.term} by {count}{', or all where there are fewer' * self._apart}"
        order = np.lexsort((-self._tests.neg_log10_p[0], self._p_fwer))
        columns = {"response": self._axis.labels} | self._frame_columns()
        found = int(np.count_nonzero(self._p_fwer <= 0.05))
        footer = [f"{found:,} of {order.size:,} responses have p_fwer <= 0.05. See to_frame()."]
        shown = {name: values[order] for name, values in columns.items()}
        return layouts.frame_table(heading, shown, footer[: order.size - 1], most=10)


class _WildClusterTest(PermutationTest):
    """The test of a clustered fit, whose ``term`` may be any hypothesis."""

    def __init__(self, fit: FitState, term: Any, most: int, key: bytes) -> None:
        design, asked = fit.design, np.zeros(fit.count, dtype=np.int64)
        term = {INTERCEPT: 1} if isinstance(term, str) and term == INTERCEPT else term
        if contrasts.names_a_term(design, term):
            position = design.find(term)
            test = term_tests.type_two(fit, position)
            ask = partial(sums_of_squares.entering_last, [position], [design.containing(position)])
            hypotheses = [ask(*sums_of_squares.coding_for(design, 2))]
            for index, coding in sums_of_squares.lone_codings(fit.stats, design, fit.source, 2):
                if coding is not None:
                    asked[index] = len(hypotheses)
                    hypotheses.append(ask(*coding))
        else:
            test = contrasts.test_hypothesis(fit, term, 0.0)
            hypotheses = [of_contrasts(contrasts.read_hypothesis(fit, term, 0.0)[1])]
        self.term, self._tests, self._axis = test.term, test.tests, fit.axis
        self._wild = wild = WildClusters(fit, hypotheses, asked, most, key)
        self.n_resamples, self.exact = wild.total, wild.exact
        self._exchange, self._apart = Exchange.CLUSTER_SIGNS, False
        self._p, self._p_fwer = np.full((2, fit.count), np.nan)
        if (tested := np.flatnonzero(~np.isnan(test.tests.ratio[0]))).size:
            order, (self._p[order], family) = wild.shares_beating(tested)
            self._step_down(order, family)
        if tested.size and (least := 2.0 ** (1 - wild.most_clusters)) > _USUAL_LEVEL:
            warn(f"so few clusters allow no p-value below {min(least, 1):.2g}")

    def _null_statistics(self, position: int) -> Floats:
        return self._wild.over_observed(position) * self._tests.F[0, position]


def _as_textbook(fit: FitState) -> FitState:
    """Sign flips need no effective df, so a "robust" fit is tested by HC2's statistic.

    A row of leverage 1 would leave none of those defined, and then HC1's serves.
    """
    fit.rows.verified()
    for cov in ("HC2", "HC1"):
        stats, chosen = fit_anywhere(fit.rows.sample, cov), fit.rows.chosen
        stats = stats if chosen is None else stats.take(chosen)
        if not (note := lone_row_note(stats)):
            break
    if note:
        warn(note)
    return replace(fit, stats=stats, source=replace(fit.rows, stats=stats), cov=cov)


def permutation_test(
    fit: Fit, term: Any, n_resamples: int = 9999, blocks: Any = None, rng: Any = None
) -> PermutationTest:
    """Test a term by rearranging the null model's residuals, in the same way for every response.

    The statistic is that of ``fit.test(term)``. Residuals are permuted, but those of a robust or
    weighted fit keep their rows, and so their variances, and have their signs flipped. If there are
    no more than ``n_resamples`` distinct arrangements, all are used. Returns a `PermutationTest`.

    The test of a clustered fit is the wild cluster bootstrap: whole clusters' signs are flipped.

    Parameters
    ----------
    fit
        A fit of one response or many.
    term
        A term's name, or ``"(Intercept)"``, which is tested by flipping signs. A clustered fit
        also takes equations or a matrix, as `Fit.test` does.
    n_resamples
        How many permutations to draw.
    blocks
        A label for each row, or the name of a factor in the model. Rows move only within
        their block, or for a term that is constant within blocks, whole blocks change places.
        Signs flip a whole block at a time, unless it is large and has its own mean in the model.
    rng
        A seed or generator.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x, Y = rng.normal(size=40), rng.normal(size=(40, 1000))
    >>> Y[:, 3] += 1.5 * x
    >>> test = fa.permutation_test(fa.ols(x, Y), "x1", n_resamples=999, rng=1)
    >>> np.flatnonzero(test.p_fwer < 0.01)
    array([3])
    """
    state = read_fit(fit, "permutation_test")
    is_clustered, is_text = state.rows.sample.clusters is not None, isinstance(term, str)
    if not (is_text or is_clustered):
        raise TypeError(f"term must be a name, one of {list(state.design.term_names)}")
    if (
        is_text
        and term not in state.design.term_names
        and term.strip("()").lower() in ("intercept", "1")
    ):
        if not state.design.intercept:
            raise KeyError("the model has no intercept to test")
        term = INTERCEPT
    most = read_resamples(n_resamples)
    require_memory(16 * most, f"the maxima of {most:,} permutations", "Ask for fewer.")
    if is_clustered:
        if blocks is not None:
            raise ValueError(
                "a clustered fit flips the signs of its own clusters, and takes no blocks"
            )
        return _WildClusterTest(state, term, most, root_key(rng))
    state = _as_textbook(state) if state.cov == "robust" else state
    return PermutationTest(state, term, most, read_labels(state, blocks, "blocks"), root_key(rng))
