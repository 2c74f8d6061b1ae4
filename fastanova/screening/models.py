"""``compare_models`` and ``best_subsets``."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastanova.design.arguments import as_count
from fastanova.design.data import gate
from fastanova.design.data.model_matrix import require_room, term_columns
from fastanova.design.data.table import Table
from fastanova.design.data.table_rows import read_rows
from fastanova.design.formula.expansion import merge
from fastanova.design.formula.syntax import FormulaError, deparse
from fastanova.design.formula.terms import Design, Term, code_terms, right_side
from fastanova.kernels.fit.results import NON_FINITE
from fastanova.kernels.screening import subsets
from fastanova.kernels.screening.subsets import Search
from fastanova.kernels.simd.arrays import Flags
from fastanova.model.fitting.routes import fit_sample
from fastanova.model.fitting.stats import Stats
from fastanova.runtime.cancelling import raise_if_cancelled
from fastanova.runtime.memory import require_memory
from fastanova.runtime.tiles import by_cost, map_tiles
from fastanova.screening import scoring
from fastanova.screening.selection import Listing, Selection

# Up to this many free terms, and with more rows than columns, branch and bound ends in minutes.
_MOST_BOUNDED_TERMS = 64
_MOST_UNBOUNDED_WORK = 1e13
_WORK_A_CALL = 1e8


def _checked(request: gate.Request) -> gate.Request:
    if request.sample.cell_weights is not None:
        raise ValueError("weights must have one value a row here, not one a cell")
    if not request.sample.in_memory:
        require_memory(8 * request.sample.y.size, "these responses", "Take some at a time.")
    return request._replace(sample=request.sample.columns(slice(None)))


def compare_models(
    formulas: Sequence[str], data: Any, y: Any = None, *, weights: Any = None
) -> Selection:
    """Fit candidate models, nested or not, to each response, and return a `Selection`.

    Only the rows that are complete for every candidate are used.

    Parameters
    ----------
    formulas
        The candidates, all with one left side, or with none if ``y`` is given.
    data, y
        As in `lm`.
    weights
        A column's name, or one weight per row.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> data = {"a": rng.uniform(1, 9, 60), "b": rng.normal(size=60)}
    >>> Y = 3 * np.log(data["a"])[:, None] + rng.normal(0, 0.1, size=(60, 500))
    >>> fa.compare_models(["~ a", "~ a + b", "~ log(a)"], data, y=Y).best().terms.unique().tolist()
    ['log(a)']
    """
    if isinstance(formulas, str) or not isinstance(formulas, Iterable):
        raise TypeError("compare_models takes a list of formulas, as in ['y ~ a', 'y ~ a + b']")
    table = Table(data)
    candidates = [gate.read_formula(text, table, weights, ()) for text in formulas]
    if not candidates:
        raise ValueError("compare_models needs at least one formula")
    for candidate in candidates:
        if candidate.responses != candidates[0].responses:
            raise FormulaError(
                f"{candidate.text!r} and {candidates[0].text!r} have different responses, so "
                "their criteria cannot be compared"
            )
    union = merge(candidates)
    rows = read_rows(union, table, y, weights, {}, ())
    by_node = {union.variables[k]: variable for k, variable in rows.variables.items()}
    written = {variable: deparse(node) for node, variable in by_node.items()}
    places: dict[Term, int] = {}
    chosen = []
    for candidate in candidates:
        products = [tuple([by_node[candidate.variables[k]] for k in t]) for t in candidate.terms]
        terms = code_terms(products, candidate.intercept)
        chosen.append([places.setdefault(term, len(places)) for term in terms])
    members = np.zeros((len(candidates), len(places)), dtype=np.bool_)
    for row, terms_in in zip(members, chosen, strict=True):
        row[terms_in] = True
    terms, count = tuple(places), rows.used.size
    widths = np.array([term.width for term in terms], dtype=np.int64)
    widest = int(np.einsum("kt,t->k", members, widths).argmax())
    require_room(Design(tuple(terms[t] for t in chosen[widest]), True, ""), count)
    require_memory(
        16 * count * int(widths.sum()), "the candidates' columns", "Compare fewer at once."
    )

    request = _checked(gate.without_columns(rows))
    scoring.require_room(len(candidates), request.sample.count)
    blocks = [term_columns(term, rows.values) for term in terms]
    intercepts = np.array([candidate.intercept for candidate in candidates])
    scores = scoring.score_all(
        request.sample, scoring.models_of(blocks, count, members, intercepts)
    )
    texts = [":".join(written[variable] for variable in term.variables) for term in terms]
    listing = Listing(
        np.arange(len(candidates))[:, None],
        [
            right_side([texts[t] for t in own], has)
            for own, has in zip(chosen, intercepts, strict=True)
        ],
        members.sum(axis=1),
    )
    return Selection(request, scores, listing, None)


def _requirements(design: Design) -> Flags:
    """Return a matrix whose entry (t, u) says that term t may enter only with term u.

    A factor's contrasts within an interaction keep their meaning only beside its margin.
    """
    if not design.intercept and any(term.factors for term in design.terms):
        raise FormulaError("best_subsets needs an intercept in a model with factors")
    names = [{variable.name for variable in term.variables} for term in design.terms]
    requires = np.zeros((len(names), len(names)), dtype=np.bool_)
    for t, term in enumerate(design.terms):
        for variable, skip in zip(term.variables, term.skips, strict=True):
            if skip and (rest := names[t] - {variable.name}):
                if rest not in names:
                    raise FormulaError(
                        f"{term.name} would be coded differently in different subsets; add its "
                        f"margin {':'.join(sorted(rest))} to the formula"
                    )
                requires[t, names.index(rest)] = True
    return requires


def _forced(design: Design, force: str | Sequence[str], requires: Flags) -> Flags:
    forced = np.zeros(len(design.terms), dtype=np.bool_)
    forced[[design.find(name) for name in ([force] if isinstance(force, str) else force)]] = True
    for t in range(forced.size - 1, -1, -1):
        forced |= requires[t] & forced[t]
    return forced


def _require_feasible(terms: int, columns: int, most: int, spare_rows: bool) -> None:
    if terms <= _MOST_BOUNDED_TERMS and spare_rows:
        return
    nodes = 0
    for size in range(most):
        nodes += math.comb(terms, size)
        if nodes * columns * columns > _MOST_UNBOUNDED_WORK:
            raise ValueError(
                f"the subsets of up to {most} of {terms} free terms are too many to search"
                f"{'' if spare_rows else ', with more columns than rows'}. Lower max_size by "
                f"{most - size} or more, name some terms in force=, or keep only the "
                f"{_MOST_BOUNDED_TERMS} best by fastanova.scan."
            )


def _search(stats: Stats, search: Search) -> None:
    fits, terms = stats.for_kernels(), search.bounds.size - 1
    columns = int(search.bounds[-1] - search.bounds[0])
    nodes = max(1, int(_WORK_A_CALL / (100 + columns * columns)))

    def run(start: int, stop: int, work: subsets.Work) -> None:
        while start < stop:
            raise_if_cancelled()
            start = subsets.search_subsets(fits, search, start, stop, nodes, work)

    cost = 100 * columns * 1.2 ** min(terms, 100)
    map_tiles(run, by_cost(stats.count, cost), lambda: subsets.new_work(search))


def best_subsets(
    formula: str,
    data: Any,
    y: Any = None,
    max_size: int | None = None,
    n_best: int = 1,
    *,
    min_size: int = 1,
    force: str | Sequence[str] | None = None,
    weights: Any = None,
) -> Selection:
    """Find the models of each size with the least residual sum of squares; return a `Selection`.

    The search is exact, and each response has its own.

    Parameters
    ----------
    formula
        The full model. A term enters or leaves whole, and an interaction of factors only
        with its margins.
    data, y
        As in `lm`. Every subset is fitted on the rows that the full model has.
    max_size
        The most terms, forced ones included.
    min_size
        The fewest. 0 adds the model with none.
    n_best
        How many models of each size to keep.
    force
        Terms that every model has.
    weights
        A column's name, or one weight per row.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> data = {name: rng.normal(size=80) for name in "abcdefgh"}
    >>> data["y"] = data["c"] - data["f"] + rng.normal(size=80)
    >>> fa.best_subsets("y ~ .", data, max_size=3).best(by="bic").terms.tolist()
    ['c + f']
    """
    table, n_best = Table(data), as_count(n_best, "n_best")
    expanded = gate.read_formula(formula, table, weights, ())
    request = _checked(gate.from_table(expanded, table, y, weights, {}, ()))
    design, sample = request.design, request.sample
    requires = _requirements(design)
    forced = _forced(design, () if force is None else force, requires)
    free, held = np.flatnonzero(~forced & (np.diff(design.bounds) > 0)), int(forced.sum())
    most = min(
        held + free.size, forced.size if max_size is None else as_count(max_size, "max_size")
    )
    if min_size == 0 and not design.intercept:
        raise ValueError("min_size=0 needs an intercept, or that model would have no columns")
    least = max(held, min_size and as_count(min_size, "min_size"))
    if not free.size or least > most:
        raise ValueError(
            f"there is nothing to choose: {held} of {forced.size} terms are forced in, and the "
            f"sizes run from {least} to {most}"
        )

    edges = design.bounds - design.intercept
    blocks = np.split(sample.x[:, 0].T, edges[1:-1])
    widths = np.diff(edges)
    bounds = np.cumsum([design.intercept + widths[forced].sum(), *widths[free]])
    columns = int(widths[free].sum())
    _require_feasible(free.size, columns, most - held, len(sample.y) > design.width)
    scoring.require_room((most - held + 1) * n_best, sample.count, 3 * forced.size)
    ordered = np.concatenate([blocks[t] for t in np.argsort(~forced, kind="stable")])
    stats = fit_sample(replace(sample, x=ordered.T[:, None]), "classical")
    _require_feasible(free.size, columns, most - held, int(stats.n.max()) > design.width)
    shape = sample.count, most - held + 1, n_best
    search = Search(
        bounds,
        np.ascontiguousarray(requires[free][:, free])
        if requires.any()
        else requires[:0, :0].copy(),
        np.zeros((*shape, free.size), dtype=np.bool_),
        np.zeros(shape, dtype=np.bool_),
    )
    _search(stats, search)
    search.found[(stats.status & NON_FINITE != 0) | (stats.n == 0)] = False

    found = search.found[:, least - held :].reshape(sample.count, -1)
    if not found.any():
        raise ValueError("no response has finite values to fit")
    responses, slots = np.nonzero(found)
    picked = np.packbits(search.members[:, least - held :].reshape(*found.shape, -1)[found], axis=1)
    distinct, chosen = np.unique(picked.view(f"V{picked.shape[1]}").ravel(), return_inverse=True)
    members = np.tile(forced, (distinct.size, 1))
    packed = distinct.view(np.uint8).reshape(distinct.size, -1)
    members[:, free] = np.unpackbits(packed, axis=1, count=free.size)
    intercepts = np.full(distinct.size, design.intercept)
    models = scoring.models_of(blocks, len(sample.y), members, intercepts)
    scores = scoring.blank(scoring.new_scores(found.shape[1], sample.count))
    scoring.score_each(sample, models, chosen, slots, responses, scores)
    listed = np.full(found.shape[::-1], -1)
    listed[slots, responses] = chosen
    names = [deparse(node) for node in expanded.variables]
    texts = np.array([":".join(names[k] for k in term) for term in expanded.terms], dtype=object)
    labels = [right_side(texts[row], design.intercept) for row in members]
    return Selection(
        request, scores, Listing(listed, labels, members.sum(axis=1)), stats.residual_sd
    )
