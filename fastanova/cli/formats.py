"""Genomics file formats, and where each has its table, its ids and its annotations."""

import re
from collections.abc import Callable
from typing import NamedTuple


def _itself(name: str) -> list[str]:
    return [name]


def _file_or_stem(name: str) -> list[str]:
    """List a sample's possible names, since featureCounts uses the path of its alignments."""
    file = re.split(r"[/\\]", name)[-1]
    return [name, file, re.sub(r"\.(bam|sam|cram)$", "", file), file.partition(".")[0]]


def _without_family(name: str) -> list[str]:
    """List a sample's possible names. PLINK writes family_sample, and both may contain "_"."""
    return [name, *(name[found.end() :] for found in re.finditer("_", name))]


class Format(NamedTuple):
    """A file format, recognised by its ``opening`` lines or the ``leading`` names in its header.

    ``opening`` matches the lines above the header. It may give the number of ``rows``, and how many
    ``extra_columns`` follow the ids and ``extra_rows`` the header. ``leading`` matches the names of
    the first columns, each ended by a tab. Those are annotations, except the group ``id``.
    A sample goes by the first of its ``aliases`` that another file has. A file with the ``suffix``
    may have no header, and then has these ``names``, the last of them numbered.
    """

    name: str
    opening: str = ""
    leading: str = ""
    closing: str = ""
    missing: tuple[str, ...] = ()
    aliases: Callable[[str], list[str]] = _itself
    suffix: str = ""
    names: tuple[str, ...] = ()


_CHROMOSOME = r"#?\s*chr(om|omosome)?\t(chrom)?start\t(chrom)?end\t"
PLAIN = Format("table")
FORMATS = (
    Format(
        "GCT 1.2",
        opening=r"#1\.2\s+(?P<rows>\d+)[ \t]+\d+[ \t]*\r?\n",
        leading=r"(?P<id>[^\t]*)\t[^\t]*\t",
    ),
    Format(
        "GCT 1.3",
        opening=r"#1\.3\s+(?P<rows>\d+)\t\d+\t(?P<extra_columns>\d+)\t(?P<extra_rows>\d+)\t*\r?\n",
    ),
    Format(
        "GEO series matrix",
        opening=r"(?=!)(?s:.*?)(?m:^)!series_matrix_table_begin[ \t]*\r?\n",
        closing="!series_matrix_table_end",
    ),
    Format(
        "featureCounts",
        leading=r"(?P<id>Geneid)\tChr\tStart\tEnd\tStrand\tLength\t",
        aliases=_file_or_stem,
    ),
    Format("BED phenotypes", leading=_CHROMOSOME + r"(?P<id>[^\t]+)\t(([^\t]+\t)?strand\t)?"),
    Format(
        "PLINK .traw",
        leading=r"#?CHR\t(?P<id>SNP)\t\(C\)M\tPOS\tCOUNTED\tALT\t",
        aliases=_without_family,
    ),
    Format("PLINK .raw", leading=r"(#?FID\t)?(?P<id>#?IID)\t(SID\t)?PAT\tMAT\tSEX\tPHENOTYPE\t"),
    Format(
        "PLINK covariates, phenotypes or .eigenvec",
        leading=r"(#?FID\t|(?=#))(?P<id>#?IID)\t(SID\t)?(PAT\tMAT\t)?",
        missing=("-9",),
        suffix=".eigenvec",
        names=("FID", "IID", "PC"),
    ),
)


def leading_columns(kind: Format, names: list[str]) -> tuple[int, int] | None:
    """Return the id column's position and the number of non-data columns; None if no match."""
    header = "".join(f"{name}\t" for name in names[:8])
    if not (kind.leading and (found := re.match(kind.leading, header, re.IGNORECASE))):
        return None
    return header.count("\t", 0, found.start("id")), found[0].count("\t")


def of_header(names: list[str]) -> tuple[Format, int, int] | None:
    """The format that a header alone shows, and its `leading_columns`."""
    for kind in FORMATS:
        if not kind.opening and (found := leading_columns(kind, names)):
            return kind, *found
    return None
