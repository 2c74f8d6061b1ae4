"""``scan``: each predictor against each response."""

import numbers
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fastanova.design.arguments import as_count, as_flag
from fastanova.design.data import gate
from fastanova.design.data.labels import labels_of, places_of, require_same_rows
from fastanova.design.data.matrices import as_numbers
from fastanova.design.data.responses import Responses, read_responses
from fastanova.kernels.fit.results import ALIASED
from fastanova.kernels.simd.arrays import Floats, Ints
from fastanova.model.fitting.status import describe, warn
from fastanova.model.inference.multiplicity import adjust_among
from fastanova.model.results import discoveries
from fastanova.report import layouts
from fastanova.report.document import Displayed, Document
from fastanova.runtime.memory import require_memory
from fastanova.runtime.messages import Hint, Message
from fastanova.runtime.slabs import map_slabs
from fastanova.screening.covariates import Covariates, read_covariates
from fastanova.screening.hits import Hits, best_of_each, by_significance
from fastanova.screening.missing import read_code
from fastanova.screening.sweep import Findings, PredictorError, ScanOptions, Sweep, merged

if TYPE_CHECKING:
    import pandas as pd

_RESPONSE_CELLS = 1 << 24
_BYTES_A_HIT = 200  # including its row in the DataFrame


class Scan(Displayed):
    """The result of `scan`: the predictor-response pairs that it kept. ``len`` counts them.

    Attributes
    ----------
    n_tests : int
        The number of pairs tested, whether kept or not.
    n_untested : int
        The number of pairs whose test is undefined.
    left_out : ndarray
        The predictors that add nothing to the covariates.
    status : ndarray
        The `Status` flags of each response, fitted on the covariates alone.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> found = fa.scan(rng.normal(size=(30, 200)), rng.normal(size=(30, 5)), top=2)
    >>> len(found), found.n_tests
    (10, 1000)
    """

    def __init__(
        self,
        found: Findings,
        question: ScanOptions,
        pairs: tuple[int, int],
        names: tuple[NDArray[Any] | None, NDArray[Any] | None],
        status: NDArray[np.uint8],
    ) -> None:
        hits = best_of_each(found.hits, question.top) if question.top else found.hits
        self._p = hits.tests().p[0]
        if question.p_threshold < 1:
            kept = self._p <= question.p_threshold
            hits, self._p = hits.take(kept), self._p[kept]
        self._hits: Hits = hits
        self._names, self.status = names, status
        self._one_df = not question.as_factor and (
            question.partners is None or len(question.partners) == 1
        )
        self._ranked = not question.top
        self.n_tests = pairs[1] - found.untested
        self.n_untested = pairs[0] - self.n_tests
        self.left_out = _labelled(found.left_out, names[0])

    def __len__(self) -> int:
        return self._p.size

    @cached_property
    def _columns(self) -> dict[str, NDArray[Any]]:
        strength = self._hits.tests().neg_log10_p[0]
        order = by_significance(self._hits, strength)
        hits, p = self._hits.take(order), self._p[order]
        columns = {
            "predictor": _labelled(hits.predictor, self._names[0]),
            "response": _labelled(hits.response, self._names[1]),
            "n": hits.n.astype(np.int64),
            "estimate": hits.estimate,
            "std_error": hits.std_error,
        }
        if not self._one_df:
            columns["estimate"] = columns["std_error"] = np.full(p.size, np.nan)
            columns["df"] = hits.df.astype(np.int64)
        return columns | {
            "statistic": hits.tests().F[0],
            "p_value": p,
            "neg_log10_p": strength[order],
            "p_adjusted": adjust_among(p, "bh", self.n_tests),
        }

    def to_frame(self) -> "pd.DataFrame":
        """Return a DataFrame with a row for each kept pair, the most significant first.

        ``p_adjusted`` is Benjamini-Hochberg over all the tests made. Where pairs were
        discarded it is an upper bound.

        Examples
        --------
        >>> x, y = [[1, 5], [2, 3], [4, 6], [8, 4], [9, 5]], [1.1, 1.9, 4.2, 7.8, 9.1]
        >>> fa.scan(x, y).to_frame()[["predictor", "estimate"]].round(2)
           predictor  estimate
        0          0      0.99
        1          1      0.43
        """
        import pandas as pd

        return pd.DataFrame(self._columns)

    def plot(self, kind: str = "qq", ax: Any = None) -> Any:
        """Draw the p-values as `Test.plot` does, and return the axes.

        ``"histogram"`` needs a scan that kept every pair, and ``"qq"`` one that ``top`` did not
        cut.

        Examples
        --------
        >>> x, y = [[1, 5], [2, 3], [4, 6], [8, 4], [9, 5]], [1.1, 1.9, 4.2, 7.8, 9.1]
        >>> fa.scan(x, y).plot("histogram").get_xlabel()
        'p-value'
        """
        complete = len(self) == self.n_tests
        if (kind == "histogram" and not complete) or (
            kind == "qq" and not (complete or self._ranked)
        ):
            raise ValueError(
                f"this scan discarded pairs that the {kind!r} plot needs; scan again without "
                + ("top=" if kind == "qq" else "p_threshold= or top=")
            )
        columns = self._columns
        estimate = columns["estimate"] if self._one_df else None
        return discoveries.plot(kind, columns["neg_log10_p"], estimate, self.n_tests, ax)

    def _document(self) -> Document:
        notes = [f"{self.left_out.size:,} predictors add nothing to the covariates."]
        return layouts.frame_table(
            f"Scan of {self.n_tests:,} pairs, of which {len(self):,} were kept",
            {name: x for name, x in self._columns.items() if name != "neg_log10_p"},
            [*notes[: self.left_out.size], "Get them all with to_frame()."],
            most=10,
        )


def _labelled(positions: NDArray[Any], names: NDArray[Any] | None) -> NDArray[Any]:
    return positions.astype(np.int64) if names is None else names[positions]


def _read_windows(windows: Any, predictors: int, y: Responses) -> tuple[Ints, Ints]:
    responses, names = y.values.shape[1], None if y.single else y.names
    if windows is None:
        windows = 0, predictors
    if not isinstance(windows, tuple | list) or len(windows) != 2:
        raise TypeError("windows must be a pair (start, stop), each with an entry a response")
    require_same_rows(start=windows[0], stop=windows[1])
    starts, stops = (
        as_numbers(edge, "windows")[0][..., places_of(names, "Y", labels_of(edge), "windows")]
        if np.ndim(edge)
        else as_numbers(edge, "windows")[0]
        for edge in windows
    )
    for edge in (starts, stops):
        if edge.shape not in ((), (responses,)) or (edge != np.floor(edge)).any():
            raise ValueError(
                f"each of windows must be a whole number for each of the {responses:,} responses"
            )
    if not ((starts >= 0) & (starts <= stops) & (stops <= predictors)).all():
        raise ValueError(f"windows must have 0 <= start <= stop <= {predictors:,}, X's columns")
    starts, stops = (np.broadcast_to(edge, responses).astype(np.int64) for edge in (starts, stops))
    return starts, stops


def _partners(request: gate.Request, covariates: Covariates, interaction: Any) -> Floats | None:
    """Return the columns of the covariate that interacts with each predictor, centred.

    Centring changes neither the test nor its estimate, and keeps the product accurate.
    """
    if interaction is None or interaction is False:
        return None
    design = request.design
    if str(interaction) in design.term_names:
        term = design.term_names.index(str(interaction))
    elif str(interaction).isdigit() and int(interaction) < len(design.terms):
        term = int(interaction)
    else:
        raise ValueError(
            Message(
                Hint.INTERACTION,
                f" must be the name or position of one of the covariates "
                f"{list(design.term_names)[:10]}, not {interaction!r}",
            )
        )
    first, last = design.bounds[term : term + 2] - 1
    if first == last:
        raise ValueError(f"the covariate {interaction!r} has one level, so nothing can interact")
    columns = covariates.columns[:, first:last].T.astype(np.float64)
    used = covariates.used[: covariates.rows] > 0
    return np.where(used, columns - np.median(columns[:, used], axis=1, keepdims=True), 0.0)


def _require_room(sizes: Ints, p_threshold: float, top: int) -> None:
    expected = sizes * p_threshold
    hits = float((np.minimum(expected, top) if top else expected).sum())
    require_memory(
        hits * _BYTES_A_HIT,
        f"keeping about {hits:,.0f} pairs",
        Message(Hint.KEEP_FEWER),
    )


def _sweep_all(
    question: ScanOptions, x: Any, y: Any, starts: Ints, stops: Ints
) -> tuple[Findings, int, NDArray[np.uint8]]:
    """Scan every pair. Return the findings, the count of pairs not left out, and the status."""
    order = np.argsort(starts, kind="stable")  # so that a block's windows overlap
    in_order = bool((np.diff(starts) >= 0).all())
    blocks = -(-y.size // _RESPONSE_CELLS)
    parts, pairs, status = [], 0, np.empty(order.size, dtype=np.uint8)
    for members in np.array_split(order, min(blocks, order.size)):
        block = y[:, members[0] : members[-1] + 1] if in_order else y[:, members]
        low, high = starts[members], stops[members]
        sweep = Sweep(question, np.asarray(block), low, high)
        span = int(low.min()), int(high.max())
        found = merged(list(map_slabs(Sweep.run, sweep, [x], sweep.tile, span)))
        found.hits.response[:] = members[found.hits.response]
        before = [np.searchsorted(np.sort(found.left_out), edge) for edge in (low, high)]
        pairs += int((high - low - before[1] + before[0])[~sweep.left_out].sum())
        status[members] = sweep.status
        parts.append(found)
        del sweep  # before the next one takes as much memory
    found = merged(parts)
    return found._replace(left_out=np.unique(found.left_out)), pairs, status


def scan(
    X: Any,
    Y: Any,
    covariates: Any = None,
    p_threshold: float | None = None,
    top: int | None = None,
    windows: Any = None,
    missing: float | None = None,
    *,
    factor: bool = False,
    interaction: str | int | None = None,
) -> Scan:
    """Test each column of ``X`` against each column of ``Y``, on the rows that both have.

    Each pair gets the test of ``x`` in ``lm("y ~ covariates + x")``. Returns a `Scan`.

    Parameters
    ----------
    X
        (rows, predictors): a frame, or an array of any real type, which may be on disk.
    Y
        (rows,) or (rows, responses).
    covariates
        An array, or a frame, whose text and categorical columns are factors. There is always
        an intercept.
    p_threshold
        Keep the pairs whose p-value is at most this.
    top
        Keep this many best pairs for each response. By default every pair is kept.
    windows
        ``(start, stop)``: response j is tested only against ``X[:, start[j]:stop[j]]``.
    missing
        A number that stands for a missing value in ``X``, such as -1 in int8 genotypes.
        Genotypes with such a code are refused unless it is named here; NaN says that there is none.
    factor
        Whether to treat each predictor as a factor, with its distinct values as levels.
    interaction
        A covariate's name or position. Its interaction with each predictor is then what is tested,
        adjusted for both main effects.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X, Y = rng.integers(0, 3, (100, 5000), dtype=np.int8), rng.normal(size=(100, 200))
    >>> Y[:, 7] += X[:, 42]
    >>> fa.scan(X, Y, p_threshold=1e-8).to_frame()[["predictor", "response", "n"]]
       predictor  response    n
    0         42         7  100
    """
    if p_threshold is not None and not (
        isinstance(p_threshold, numbers.Real) and 0 < p_threshold <= 1
    ):
        raise ValueError(
            Message(Hint.P_THRESHOLD, f" must be above 0 and at most 1, not {p_threshold!r}")
        )
    factor = as_flag(factor, "factor")
    x = read_responses(X, None, "X")
    rows, predictors = x.values.shape
    y = read_responses(Y, rows, "Y")
    require_same_rows(X=X, Y=Y, covariates=covariates)
    request = read_covariates(covariates, y.values[:, 0] if y.single else y.values, rows)
    starts, stops = _read_windows(windows, predictors, y)
    threshold = 1.0 if p_threshold is None else float(p_threshold)
    wanted = 0 if top is None else min(as_count(top, "top"), predictors)
    _require_room(stops - starts, threshold, wanted)

    adjusted_for = Covariates(request.sample)
    partners = _partners(request, adjusted_for, interaction)
    question = ScanOptions(
        adjusted_for,
        code := read_code(missing, X, x.values),
        missing is None or not np.isnan(code),
        bool(factor),
        partners,
        threshold,
        wanted,
        partners is None and (bool(factor) or x.values.dtype.itemsize == 1),
    )
    x_names = x.names if not x.single or getattr(X, "name", None) else None
    try:
        found, pairs, status = _sweep_all(question, x.values, y.values, starts, stops)
    except PredictorError as error:
        [name] = _labelled(np.array(error.args[:1]), x_names).tolist()
        raise ValueError(Message(f"the predictor {name!r} ", error.args[1])) from error
    if degenerate := describe(status & ~np.uint8(ALIASED)):
        warn(
            Message(
                f"on the covariates alone, {degenerate}. Those have no tests", Hint.SEE_STATUS, "."
            )
        )
    return Scan(found, question, (int((stops - starts).sum()), pairs), (x_names, y.names), status)
