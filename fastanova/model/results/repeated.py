"""``repeated``: the analysis of variance of repeated measures and split plots."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from fastanova.design.arguments import require_choice, require_probability
from fastanova.design.data import gate
from fastanova.design.data.subjects import Subjects, read_subjects
from fastanova.design.data.table import Table
from fastanova.design.data.table_rows import design_of, read_rows
from fastanova.design.formula.terms import Design
from fastanova.kernels.fit.results import CONSTANT, NO_RESIDUAL_DF, NON_FINITE
from fastanova.kernels.simd.arrays import Floats
from fastanova.model.fitting.status import warn_of
from fastanova.model.inference import strata, sums_of_squares
from fastanova.model.inference.axis import Axis
from fastanova.model.inference.ftests import FTests, quiet
from fastanova.model.inference.term_tests import TestState
from fastanova.model.results import printing
from fastanova.model.results.tables import AnovaTable, Test
from fastanova.report import layouts
from fastanova.report.document import Document
from fastanova.report.frames import long_frame

if TYPE_CHECKING:
    import pandas as pd

_CORRECTIONS = {"GG": strata.greenhouse_geisser, "HF": strata.huynh_feldt}
_NAMES = {"GG": "Greenhouse-Geisser", "HF": "Huynh-Feldt"}


class RepeatedTable(AnovaTable):
    """The `AnovaTable` of `repeated`, in which each term has the error of its own stratum.

    ``df`` and ``df_resid`` are after the correction.

    Attributes
    ----------
    within : list of str
        The factors that vary within subjects.

    Examples
    --------
    >>> data = {"id": [1, 1, 2, 2, 3, 3], "time": list("ababab"), "y": [1, 3, 2, 5, 4, 6]}
    >>> table = fa.repeated("y ~ time", data, subject="id")
    >>> table.within, table.F.round(1)
    (['time'], array([49.]))
    """

    def __init__(
        self,
        design: Design,
        subjects: Subjects,
        found: strata.Summaries,
        axis: Axis,
        kind: int,
        correction: str | None,
        subject: str,
    ) -> None:
        self._design, self._subjects, self._found, self._axis = design, subjects, found, axis
        self.type, self.within, self._correction, self._subject = (
            kind,
            subjects.within,
            correction,
            subject,
        )
        places = {
            term: (k, row)
            for k, x in enumerate(subjects.strata)
            for row, term in enumerate(x.terms)
        }
        self._places = [places[term] for term in range(len(design.terms))]
        self._ss, df = (
            self._own(lambda errors, row, name=x: getattr(errors, name)[row]) for x in ("ss", "df")
        )
        self._ss_resid = self._by_stratum(lambda errors: np.trace(errors.products))
        self._epsilon = self._by_stratum(_CORRECTIONS.get(correction or "", lambda _: 1.0))
        self._contrasts = np.array(
            [len(found.strata[k].products) for k, _ in self._places]
        ).reshape(-1, 1)
        share, df_resid = (
            self._contrasts * self._epsilon,
            self._by_stratum(lambda errors: errors.df_resid),
        )
        with quiet():
            ratio = self._ss / self._ss_resid
        ratio[
            (df == 0)
            | (df_resid == 0)
            | (found.status & (CONSTANT | NON_FINITE | NO_RESIDUAL_DF) != 0)
        ] = np.nan
        self._tests = FTests(ratio, df * share, df_resid * share)

    def _own(self, read: Any) -> Floats:
        out = np.empty((len(self._places), self._axis.count))
        for values, (k, row) in zip(out, self._places, strict=True):
            values[:] = read(self._found.strata[k], row)
        return out

    def _by_stratum(self, read: Any) -> Floats:
        found = {id(errors): read(errors) for errors in self._found.strata}
        return self._own(lambda errors, _: found[id(errors)])

    def _in_units(self, squares: Floats) -> Floats:
        with quiet():
            return squares * self._found.size * self._found.size

    @cached_property
    def _columns(self) -> dict[str, Floats]:
        every_error, tests = sum(np.trace(x.products) for x in self._found.strata), self._tests
        with quiet():
            return {
                "df": tests.df,
                "sum_sq": self._in_units(self._ss),
                "mean_sq": self._in_units(self._ss / tests.df),
                "df_resid": tests.df_resid,
                "ss_resid": self._in_units(self._ss_resid),
                "partial_eta2": self._ss / (self._ss + self._ss_resid),
                "generalized_eta2": self._ss / (self._ss + every_error),
                "epsilon": self._epsilon,
            }

    @property
    def terms(self) -> list[str]:
        """The terms' names."""
        return list(self._design.term_names)

    @property
    def kinds(self) -> list[str]:
        """Whether each term is ``"numeric"``, a ``"factor"`` or an ``"interaction"``."""
        return [term.kind for term in self._design.terms]

    @property
    def ss(self) -> Any:
        """The sums of squares, of the subjects' cell means."""
        return self._public(self._columns["sum_sq"])

    @property
    def ms(self) -> Any:
        """The mean squares."""
        return self._public(self._columns["mean_sq"])

    @property
    def partial_eta2(self) -> Any:
        """Partial eta squared: SS / (SS + the residual SS of its stratum)."""
        return self._public(self._columns["partial_eta2"])

    @property
    def generalized_eta2(self) -> Any:
        """SS / (SS + the residual SS of every stratum), for factors that were all assigned."""
        return self._public(self._columns["generalized_eta2"])

    @property
    def n(self) -> Any:
        """The number of subjects used."""
        return self._public(self._found.n)

    @property
    def status(self) -> Any:
        """The `Status` flags of each response; 0 means that none is set."""
        return self._public(self._found.status)

    def __getitem__(self, term: str) -> Test:
        position, found = self._design.find(term), self._found
        return Test(
            TestState(
                self.terms[position],
                self._tests.row(position),
                self._axis,
                found.mean,
                found.status,
            )
        )

    def sphericity(self) -> "pd.DataFrame":
        """Return a DataFrame of Mauchly's test and both epsilons, for each term that needs them.

        Examples
        --------
        >>> data = {"id": np.arange(12) // 3, "time": list("abc") * 4}
        >>> y = [1, 3, 4, 2, 5, 9, 4, 6, 6, 3, 4, 8]
        >>> fa.repeated("~ time", data, subject="id", y=y).sphericity().epsilon_gg.round(2).tolist()
        [0.61]
        """
        cells, needed = len(self._subjects.cells.contrasts), self._contrasts[:, 0] > 1
        columns = {
            "mauchly_w": lambda errors: strata.mauchly(errors, cells)[0],
            "p_value": lambda errors: strata.mauchly(errors, cells)[1],
            "epsilon_gg": strata.greenhouse_geisser,
            "epsilon_hf": strata.huynh_feldt,
        }
        terms = [term for term, wanted in zip(self.terms, needed, strict=True) if wanted]
        return long_frame(
            self._axis.labels,
            terms,
            {x: self._by_stratum(read)[needed] for x, read in columns.items()},
        )

    def to_frame(self, adjust: str | None = None, residuals: bool = False) -> "pd.DataFrame":
        """Return a DataFrame with a row for each response and term, and its stratum's errors.

        ``adjust`` names a method of `fastanova.adjust`, applied across the responses within each
        term. ``residuals`` adds nothing here.

        Examples
        --------
        >>> data = {"id": [1, 1, 2, 2, 3, 3], "time": list("ababab"), "y": [1, 3, 2, 5, 4, 6]}
        >>> fa.repeated("y ~ time", data, subject="id").to_frame()[["term", "df", "df_resid"]]
           term   df  df_resid
        0  time  1.0       2.0
        """
        columns = {"n": self._found.n} | self._columns | self._test_columns(adjust)
        return long_frame(self._axis.labels, self.terms, columns)

    @property
    def notes(self) -> list[str]:
        """What was corrected, averaged or left out, as printed under the table."""
        subjects, notes = self._subjects, []
        if self._correction and (self._contrasts > 1).any():
            notes.append(f"The df have the {_NAMES[self._correction]} correction.")
        if subjects.averaged:
            notes.append(f"{subjects.averaged:,} cell(s) have several rows, which are averaged.")
        if lacking := subjects.complete + subjects.left_out - int(self._found.n.min()):
            notes.append(
                f"{'Up to ' * (self._axis.count > 1)}{lacking:,} subject(s) have an empty cell, "
                "and are left out."
            )
        if subjects.averaged or lacking:
            notes.append(f"A mixed model, with (1 | {self._subject}), would use each row.")
        return notes

    def format(self, layout: str = "r", to: str = "text", alpha: float = 0.05) -> str:
        """Return the table as a string, as `AnovaTable.format` does. The only layout is ``"r"``.

        Examples
        --------
        >>> data = {"id": [1, 1, 2, 2, 3, 3], "time": list("ababab"), "y": [1, 3, 2, 5, 4, 6]}
        >>> "Den Df" in fa.repeated("y ~ time", data, subject="id").format(to="markdown")
        True
        """
        require_choice(layout, ["r"], "layout")
        require_probability(alpha, "alpha")
        return self._document(alpha).format(to)

    def _document(self, alpha: float = 0.05) -> Document:
        title, tests, status = (
            "Repeated-measures Analysis of Variance",
            self._tests,
            self._found.status,
        )
        if self._axis.count != 1:
            return printing.f_table(title, self.terms, tests, self._axis, status, alpha, self.notes)
        own = {name: values[:, 0] for name, values in self._columns.items()}
        columns = {
            "Sum Sq": own["sum_sq"],
            "Num Df": own["df"],
            "Error SS": own["ss_resid"],
            "Den Df": own["df_resid"],
            "ges": own["generalized_eta2"].round(4),
            "F value": tests.F[:, 0],
        }
        kind = f"Type {'I' * self.type} sums of squares; {self._found.n[0]:,} subjects"
        heading = [title, kind, self._subjects.described, "", f"Response: {self._axis.labels[0]}"]
        return layouts.r_table(
            heading,
            self.terms,
            columns,
            tests.p[:, 0],
            self.notes + printing.status_note(status),
        )


def repeated(
    formula: str,
    data: Any,
    *,
    subject: str,
    y: Any = None,
    type: int | str = 3,
    correction: str | None = "GG",
) -> RepeatedTable:
    """Test each term against the errors of its own stratum, and return a `RepeatedTable`.

    A factor is a within factor if it varies within any subject. Several rows in a cell are
    averaged, and a subject with an empty cell is left out. To use every row, fit a mixed model with
    `lm`.

    Parameters
    ----------
    formula
        The fixed terms, such as ``"y ~ arm * time"``. A numeric one must be constant in a subject.
    data
        A table with a row for each measurement, as in `lm`.
    subject
        The column that names each subject, or each whole plot. No two may share a name.
    y
        The responses, if the formula has none, as in `lm`.
    type
        1, 2 or 3, as in `Fit.anova`. They differ where the between groups differ in size.
    correction
        Of the df, for errors that are not spherical: ``"GG"`` is Greenhouse and Geisser's, ``"HF"``
        Huynh and Feldt's, and None makes none.

    Examples
    --------
    >>> data = {"id": np.arange(12) // 3, "arm": list("aaaaaabbbbbb"), "time": list("xyz") * 4}
    >>> y = [1, 3, 4, 2, 5, 9, 4, 6, 6, 3, 4, 8]
    >>> table = fa.repeated("~ arm * time", data, subject="id", y=y)
    >>> table.terms, table.within
    (['arm', 'time', 'arm:time'], ['time'])
    """
    kind = sums_of_squares.of_type(type)
    if correction is not None:
        require_choice(correction, list(_CORRECTIONS), "correction, unless it is None,")
    if not isinstance(subject, str):
        raise TypeError("subject= takes the name of one column of the data")
    table = Table(data)
    read = gate.read_formula(formula, table, None, [subject])
    rows = read_rows(read, table, y, None, {}, (), subject)
    design, responses = design_of(read, rows.variables, table), rows.responses
    subjects = read_subjects(design, rows)
    found = strata.summarise(subjects, responses.values, kind)
    warn_of(found.status)
    axis = Axis(found.size.size, responses.names, responses.single)
    return RepeatedTable(design, subjects, found, axis, kind, correction, subject)
