"""Give a sheet's columns their types, from their contents and from how the model uses them."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from fastanova.cli import cells
from fastanova.cli.cells import MISSING_NUMBER, MISSING_WORDS
from fastanova.cli.reading import InputError, arrow, listed, require_distinct
from fastanova.cli.sheets import Sheet
from fastanova.design.data.evaluate import FACTOR_FUNCTIONS
from fastanova.design.data.levels import level_label
from fastanova.design.formula.expansion import expand
from fastanova.design.formula.syntax import Node, names_in, parse_formula

_MOST_CODES = 12


class Uses(NamedTuple):
    """The columns that the command line names.

    ``factors`` come from --factor, ``keys`` group or block the rows, and ``others`` are weights.
    """

    formula: str
    factors: Sequence[str] = ()
    keys: Sequence[str] = ()
    others: Sequence[str] = ()

    @property
    def named(self) -> set[str]:
        sides = filter(None, parse_formula(self.formula))
        return {*self.factors, *self.keys, *self.others}.union(*map(names_in, sides)) - {"."}


def _as_values(node: Node) -> Iterator[str]:
    """Yield the columns in an expression, except those that it uses only as labels."""
    as_label = node.text in FACTOR_FUNCTIONS or any(part.kind == "string" for part in node.args)
    if node.kind == "name":
        yield node.text
    for part in node.args:
        if not (as_label and part.kind == "name"):
            yield from _as_values(part)


def _respelled(names: list[str], wanted: Collection[str]) -> list[str]:
    """Change each column's case to that of the name in the command, where that is unambiguous."""
    found, alike = list(names), [name.casefold() for name in names]
    for word in set(wanted).difference(names):
        if (
            alike.count(word.casefold()) == 1
            and names[k := alike.index(word.casefold())] not in wanted
        ):
            found[k] = word
    return found


def _in_order_of(values: Any, labels: Any) -> Any:
    """The labels as a factor whose levels are in the order of the values."""
    pa, pc = arrow(), arrow(".compute")
    levels = labels.take(pc.sort_indices(values)).unique().drop_null()
    return pa.DictionaryArray.from_arrays(pc.index_in(labels, levels).combine_chunks(), levels)


class _Typer:
    def __init__(self, sheet: Sheet, notes: list[str]) -> None:
        self.sheet, self.reading, self.notes = sheet, sheet.reading, notes
        self.missing = self.reading.missing_with(sheet.missing)
        self.decimal = sheet.decimal or (sheet.separator and cells.shown_decimal(sheet.columns))

    def note_codes_of_the_format(self, name: str, column: Any) -> None:
        codes = set(self.missing).difference(self.reading.na)
        if codes and cells.is_text(column.type):  # -9.0 is the code too
            numbers = cells.parsed_numbers(cells.without(column, ("", "NA")), self.decimal or ".")
            column = column if numbers is None else numbers
        for code in codes:
            if cells.without(column, [code]).null_count > column.null_count:
                self.notes.append(f"{code} in {name} is missing, as in PLINK; see --keep-na")

    def _numbers(self, texts: Any) -> Any:
        numbers = cells.parsed_numbers(texts, self.decimal or ".")
        return None if numbers is None else cells.without(numbers, self.missing)

    def _text(self, name: str, column: Any) -> Any:
        usual = ("",) if self.reading.keep_na else ("", "NA")
        texts = cells.without(column, (*usual, *self.missing))
        for word in set(texts.unique().to_pylist()).intersection(MISSING_WORDS):
            self.notes.append(f"{word!r} is a level of {name}; if it means missing, pass --na")
        return texts

    def labels(self, name: str, column: Any, declared: bool) -> Any:
        """Read labels as typed, so that 1.1 and 1.10 differ. Numeric ones sort as numbers."""
        if self.sheet.separator is None:
            column = cells.without(column, self.missing)
            is_factor = arrow().types.is_dictionary(column.type)
            return _in_order_of(column, column) if declared and not is_factor else column
        texts = self._text(name, column)
        if (numbers := self._numbers(texts)) is None:
            return _in_order_of(texts, texts) if declared else texts
        pc = arrow(".compute")
        texts = pc.if_else(numbers.is_valid(), texts, None)
        typed = texts.unique().drop_null().to_pylist()
        values = numbers.take(pc.index_in(arrow().array(typed, texts.type), texts)).to_pylist()
        if len(set(values)) < len(values):
            twins = [x for x, value in zip(typed, values, strict=True) if values.count(value) > 1]
            self.notes.append(f"{name} has the levels {listed(twins)}, which are kept apart")
        elif not declared and all(
            text.replace(",", ".").removesuffix(".0") == level_label(value)
            for text, value in zip(typed, values, strict=True)
        ):
            return numbers
        return _in_order_of(numbers, texts)

    def values(self, name: str, column: Any) -> Any:
        """Read a column as numbers or booleans if all its cells allow, and otherwise as text."""
        pc = arrow(".compute")
        if self.sheet.separator is None:
            return cells.without(column, self.missing)
        known = cells.without(column, (*MISSING_NUMBER, *self.missing))
        if self.sheet.decimal is None and cells.shown_decimal([known]) is None:
            cells.refuse_thousands(self.reading, self.sheet.separator, known, self.decimal)
        if (numbers := self._numbers(known)) is not None:
            return numbers
        if cells.all_match(known, "(?i)true|false"):
            return pc.equal(pc.utf8_lower(known), "true")
        if cells.all_match(known, cells.DATE):
            example = known.drop_null()[0].as_py()
            raise self.reading.refusal(
                f"the column {name!r} holds dates or times, such as {example!r}. "
                "Convert them to numbers; if they are labels, name the column with --factor."
            )
        return self._text(name, column)


def _missing_count(column: Any) -> int:
    pa, pc = arrow(), arrow(".compute")
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    return int(pc.sum(pc.is_null(column, nan_is_null=True)).as_py() or 0)


def _note_rows_left_out(table: Any, used: Collection[str], notes: list[str]) -> None:
    counts = {name: _missing_count(table[name]) for name in table.column_names if name in used}
    if parts := [f"{count:,} without {name}" for name, count in counts.items() if count]:
        notes.append(f"of {len(table):,} rows, leaving out {', and '.join(parts)}")


def _note_codes(table: Any, terms: Collection[str], notes: list[str]) -> None:
    types = arrow().types
    for name in (name for name in table.column_names if name in terms):
        if types.is_integer(table[name].type) or types.is_floating(table[name].type):
            values = table[name].drop_null().unique().to_pylist()
            if 2 < len(values) <= _MOST_CODES and all(float(x).is_integer() for x in values):
                notes.append(f"{name} is taken as a number; if it codes classes, pass --factor")


def as_table(sheet: Sheet, uses: Uses, samples: Any = None) -> tuple[Any, list[str]]:
    """Convert a sheet to a typed Arrow table, and return it with notes for the user.

    For a table of samples, ``samples`` are the rows to take, and the ids are dropped unless named.
    """
    path, named, notes = sheet.reading.path, uses.named, list[str]()
    hidden = {*sheet.annotations, *sheet.reading.ignored} - named
    found = [
        (name, column if samples is None else column.take(samples))
        for k, (name, column) in enumerate(
            zip(_respelled(sheet.names, named), sheet.columns, strict=True)
        )
        if name and name not in hidden and (samples is None or k != sheet.ids or name in named)
    ]
    require_distinct([name for name, _ in found], f"in {path}, a column's name")
    columns = dict(found)
    for name in {*uses.factors, *uses.keys, *uses.others}.difference(columns):
        raise InputError(f"{path} has no column {name!r}, only {listed(list(columns))}")
    if not columns:
        return None, notes
    apart = {*uses.keys, *uses.others}
    formula = expand(uses.formula, tuple(name for name in columns if name not in apart), True)
    nodes = [*formula.responses, *(formula.variables[k] for term in formula.terms for k in term)]
    slopes = [node for term in formula.random for node in expand(term.effects).variables]
    groups = [node for x in (*formula.absorbed, *(x.groups for x in formula.random)) for node in x]
    as_values = {*uses.others}.union(*map(_as_values, nodes + slopes))
    used = apart.union(*map(names_in, (*formula.responses, *formula.variables, *slopes, *groups)))
    typer = _Typer(sheet, notes)
    for name in (name for name in columns if name in used):
        typer.note_codes_of_the_format(name, columns[name])
        declared = name in uses.factors or name in sheet.categorical
        if name in as_values and not declared:
            columns[name] = typer.values(name, columns[name])
        else:
            columns[name] = typer.labels(name, columns[name], declared)
    table = arrow().table(columns)
    _note_rows_left_out(table, used, notes)
    if samples is not None:
        _note_codes(table, {node.text for node in nodes if node.kind == "name"}, notes)
    return table, notes
