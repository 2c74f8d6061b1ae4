"""The options for reading a file, and the errors that reading can raise."""

import csv
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastanova.runtime.extras import optional


class InputError(Exception):
    """A problem with the files or options that the user can fix."""


@dataclass(frozen=True)
class Reading:
    """One file and its reading options. An option that is None is inferred from the file."""

    path: Path
    separator: str | None
    decimal: str | None
    skip: int | None
    footer: int | None
    quotes: bool
    encoding: str
    na: tuple[str, ...]
    keep_na: bool
    sheet: str | None
    id_column: str | None
    ignored: tuple[str, ...]
    memory: float
    notify: Callable[[str], None]

    def refusal(self, why: str) -> InputError:
        return InputError(f"{self.path}: {why}")

    def note(self, text: str) -> None:
        self.notify(f"{self.path}: {text}")

    def missing_with(self, codes: tuple[str, ...]) -> tuple[str, ...]:
        """The spellings of a missing value, with the ``codes`` of the file's format."""
        return self.na if self.keep_na else self.na + codes

    def id_position(self, names: list[str], default: int) -> int:
        if self.id_column is None:
            return default
        if self.id_column not in names:
            raise InputError(f"{self.path} has no column {self.id_column!r}, only {listed(names)}")
        return names.index(self.id_column)


def arrow(module: str = "") -> Any:
    return optional("pyarrow" + module, "reading files", "files")


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn errors raised while reading ``path`` into an ``InputError`` that says what to do."""
    if not path.exists():
        raise InputError(f"there is no file {path}")
    try:
        yield
    except (UnicodeError, EOFError, OSError, csv.Error, arrow().ArrowException) as error:
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            raise InputError(
                f"{path} is not in the expected encoding. Name its own, as in --encoding cp1252 "
                "or --encoding utf-16."
            ) from error
        ragged = (
            " Every row needs all its cells: remove any notes below the table, and where spaces "
            "separate the cells write NA for an empty one."
        )
        why = f"{str(error)[:300]}.{ragged * ('columns, got' in str(error))}"
        raise InputError(f"{path} cannot be read: {why}") from error


def require_distinct(names: Sequence[str], what: str, hint: str = "") -> None:
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise InputError(f"{what} is repeated: {listed(repeated)}{hint}")


def listed(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(map(repr, names[:most])) + f" and {len(names) - most:,} more" * (
        len(names) > most
    )
