"""Write a frame of results as CSV, TSV or Parquet."""

import csv
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastanova.cli.cells import NUMBER
from fastanova.cli.reading import InputError, arrow
from fastanova.runtime.files import replacing

if TYPE_CHECKING:
    import pandas as pd

_FORMATS = {
    ".csv": ",",
    ".tsv": "\t",
    ".txt": "\t",
    ".csv.gz": ",",
    ".tsv.gz": "\t",
    ".parquet": "",
}


def _ending(path: Path) -> str:
    for ending in _FORMATS:
        if path.name.lower().endswith(ending):
            return ending
    raise InputError(f"the output's name must end in one of {', '.join(_FORMATS)}, unlike {path}")


def require_writable(path: Path | None, inputs: Sequence[Path]) -> None:
    """Check the output path, so that a bad one fails before the work and not after it."""
    if path is None:
        return
    _ending(path)
    if path.is_dir() or not os.access(path.resolve().parent, os.W_OK):
        raise InputError(
            f"{path} cannot be written: it is a folder, or its own is absent or read-only"
        )
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise InputError(f"the output {path} is also an input")


def _as_text(texts: Any) -> Any:
    """Prefix an apostrophe to names that a spreadsheet would run as a formula."""
    pc = arrow(".compute")
    guarded = pc.replace_substring_regex(texts, r"^(\s*[-+=@]|[\t\r])", r"'\1")
    return pc.if_else(pc.match_substring_regex(texts, f"^{NUMBER}$"), texts, guarded)


def _write_text(table: Any, separator: str, sink: Any) -> None:
    pa, pc, module = arrow(), arrow(".compute"), arrow(".csv")
    header = io.StringIO()
    names = _as_text(pa.array(table.column_names)).to_pylist()
    csv.writer(header, delimiter=separator, lineterminator="\n").writerow(names)
    sink.write(header.getvalue().encode())
    columns, quoted = table.columns, False
    for k, column in enumerate(columns):
        if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
            columns[k] = _as_text(column.cast(pa.string()))
            quoted |= bool(pc.any(pc.match_substring_regex(columns[k], '[",;\t\r\n]')).as_py())
    options = module.WriteOptions(
        include_header=False, delimiter=separator, quoting_style="needed" if quoted else "none"
    )
    module.write_csv(pa.table(columns, names=table.column_names), sink, options)


def write_frame(frame: "pd.DataFrame", path: Path | None) -> None:
    """Write a frame in the format that ``path`` names, or as TSV to standard output if None."""
    pa = arrow()
    table = pa.table([pa.array(frame[name]) for name in frame], names=list(frame))
    if path is None:
        _write_text(table, "\t", sys.stdout.buffer)
        sys.stdout.buffer.flush()
        return
    ending = _ending(path)
    with replacing(path) as draft:
        if ending == ".parquet":
            arrow(".parquet").write_table(table, draft)
        else:
            with pa.output_stream(str(draft), "gzip" if ending.endswith(".gz") else None) as sink:
                _write_text(table, _FORMATS[ending], sink)
