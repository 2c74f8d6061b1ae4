"""What the text of a cell means: a number, a missing value, a date or a summary's label."""

import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any

from fastanova.cli.reading import Reading, arrow

NUMBER = r"[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|[Ii]nf(inity)?)"
# These mean missing only in numeric columns. In text, "null" may be a genotype and "-" a strand.
MISSING_WORDS = ("N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
MISSING_NUMBER = (
    *("", "NA", *MISSING_WORDS),
    *("na", "Na", "N/a", "NAN", "None", "none", "Null", ".", "-", "?"),
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d"
    rf"|\d\d?\.?[- ]?{_MONTH}[- ]?\d\d(\d\d)?|{_MONTH} \d\d?,? \d{{4}}"
)
_TIME = r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[ap]m|Z|[-+]\d\d:?\d\d)?"
DATE = rf"(?i)({_DAY})([ T]{_TIME})?|(\d+ days?, )?\d\d?:\d\d:\d\d(\.\d+)?"
_TOTALS = ("total", "totals", "grand total", "sum", "mean", "average")
_OTHER_SUMMARIES = (
    r"s\.?d\.?|s\.?e\.?m?\.?|st(d|andard)\.? ?(dev(iation)?|err(or)?)?|stdev|variance|median|avg"
)
_LAST_ROWS = 12


def is_text(kind: Any) -> bool:
    types = arrow().types
    return types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind)


def matching(texts: Any, pattern: str) -> Any:
    return arrow(".compute").match_substring_regex(texts, f"^(?:{pattern})$")


def all_match(texts: Any, pattern: str) -> bool:
    """Whether at least one text is present, and all that are present match."""
    return bool(arrow(".compute").all(matching(texts, pattern)).as_py())


def first_match(texts: Any, pattern: str) -> str | None:
    return next(iter(texts.filter(matching(texts, pattern))[:1].to_pylist()), None)


def number_pattern(decimal: str) -> str:
    return NUMBER.replace(r"\.", re.escape(decimal)).replace("[-+]?(", "[-+−]?(", 1)


def missing_codes(spellings: Sequence[str]) -> list[float]:
    plain = (text.replace(",", ".") for text in spellings)
    return [float(text) for text in plain if re.fullmatch(NUMBER, text)]


def without(column: Any, spellings: Sequence[str]) -> Any:
    """Replace these spellings of a missing value by null, in a column of any type."""
    pa, pc = arrow(), arrow(".compute")
    kind = column.type
    if pa.types.is_dictionary(kind):  # a null entry makes its rows missing
        chunks = [(x.indices, without(x.dictionary, spellings)) for x in column.chunks]
        arrays = [pa.DictionaryArray.from_arrays(*chunk) for chunk in chunks]
        return pa.chunked_array(arrays) if arrays else column
    if is_text(kind):
        column = column.cast(pa.string())
        return pc.if_else(pc.is_in(column, pa.array(spellings, pa.string())), None, column)
    numeric = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    if numeric and (codes := missing_codes(spellings)):
        column = column if pa.types.is_integer(kind) else column.cast(pa.float64())
        codes += pa.array(codes).cast(pa.float32()).to_pylist() if kind == pa.float32() else []
        coded = pc.is_in(column.cast(pa.float64(), safe=False), pa.array(codes))
        return pc.if_else(coded, None, column)
    return column


def as_ids(column: Any) -> list[str]:
    pa = arrow()
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    return [(text or "").strip() for text in column.cast(pa.string()).to_pylist()]


def parsed_numbers(texts: Any, decimal: str) -> Any:
    """A column of text as numbers, or None unless all that are not missing are numbers."""
    pa, pc = arrow(), arrow(".compute")
    if not all_match(texts, number_pattern(decimal)):
        return None
    plain = pc.replace_substring(
        pc.replace_substring(pc.utf8_ltrim(texts, "+"), "−", "-"), ",", "."
    )
    return plain.cast(pa.int64() if all_match(plain, r"-?\d{1,18}") else pa.float64())


def _grouped(mark: str) -> str:
    return rf"-?[1-9]\d{{0,2}}{re.escape(mark)}\d{{3}}"


def shown_decimal(columns: Sequence[Any]) -> str | None:
    """Infer the decimal mark from numbers where it cannot mark thousands; None if none do."""
    pc, counts = arrow(".compute"), {}
    for mark in ",.":
        marked = (x.filter(pc.match_substring(x, mark)) for x in columns)
        counts[mark] = sum(
            pc.sum(
                pc.and_not(matching(x, number_pattern(mark)), matching(x, _grouped(mark)))
            ).as_py()
            or 0
            for x in marked
        )
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def refuse_thousands(
    reading: Reading, separator: str, cells: Any, elsewhere: str | None = None
) -> None:
    """Raise if a mark in cells such as ``1,234`` could mean decimals or thousands.

    ``elsewhere`` is the decimal mark that other columns show. A mark is ambiguous beside plain
    three-digit numbers. With no other evidence a comma always is, and so is a point in a file
    separated by semicolons, whose decimals usually have commas.
    """
    hundreds = first_match(cells, r"-?[1-9]\d\d") is not None
    doubts = {
        ",": hundreds or not elsewhere,
        ".": (hundreds and separator != ",") or (separator == ";" and not elsewhere),
    }
    for mark, name in itertools.compress(((",", "comma"), (".", "point")), doubts.values()):
        if cell := first_match(cells, _grouped(mark)):
            raise reading.refusal(
                f"the {name} in {cell!r} may mark decimals or thousands. If decimals, pass "
                f"--decimal '{mark}'; if thousands, save the file without those marks."
            )


def rows_of_data(
    reading: Reading, count: int, label_of: Callable[[int], str], is_unique: Callable[[str], bool]
) -> int:
    """Count the rows before any final totals. Raise if another row looks like a summary."""
    if reading.footer is not None:
        if reading.footer >= count:
            raise reading.refusal(f"--footer leaves none of its {count:,} rows")
        return count - reading.footer
    labels = {row: label_of(row) for row in range(max(0, count - _LAST_ROWS), count)}
    words = {row: label.rstrip(":").casefold() for row, label in labels.items()}
    totals = {row for row in labels if words[row] in _TOTALS and is_unique(labels[row])}
    rows = count
    while rows - 1 in totals:
        rows -= 1
    doubtful = [row for row in totals if row < rows]
    if re.fullmatch(_OTHER_SUMMARIES, words.get(rows - 1, "")) and is_unique(labels[rows - 1]):
        doubtful.append(rows - 1)
    if doubtful:
        raise reading.refusal(
            f"the row {labels[min(doubtful)]!r} may begin a summary. To leave out the last rows "
            f"from there, pass --footer {count - min(doubtful)}; if all are data, pass --footer 0."
        )
    for row in range(rows, count):
        reading.note(f"leaving out the row {labels[row]!r}; if it is data, pass --footer 0")
    return rows


def refuse_subtotals(reading: Reading, labels: Any) -> None:
    """Raise on likely subtotal rows. A ``Total`` that recurs as other labels do is a level."""
    pc = arrow(".compute")
    flagged = matching(labels, rf"(?i)(.+ )?(sub)?({'|'.join(_TOTALS)})( \(.*\))?:?")
    if not len(found := labels.filter(flagged)):
        return
    summaries = pc.or_(flagged, matching(labels, f"(?i){_OTHER_SUMMARIES}"))
    others = labels.filter(pc.invert(summaries))
    with_spread = len(others) + len(found) < len(labels)
    if with_spread or any(len(x.unique()) == len(x) for x in (found, others)):
        raise reading.refusal(
            f"the row {found[0].as_py()!r} may be a summary. Remove such rows; or if all are data, "
            "pass --footer 0."
        )
