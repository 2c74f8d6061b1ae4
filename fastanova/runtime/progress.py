"""A progress bar for slow steps."""

import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

from fastanova.runtime import settings
from fastanova.runtime.cancelling import within_a_tile

_QUIET_SECONDS = 2.0


class Progress:
    """A bar that appears only once the job has proved slow."""

    def __init__(self, total: int) -> None:
        wanted = False if within_a_tile() or total < 2 else settings.current().progress
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self.due = time.monotonic() + _QUIET_SECONDS
        self.wanted = watched if wanted is None else wanted
        self.total = total
        self.bar: Any = None

    def show(self, done: int) -> None:
        if self.bar is not None:
            self.bar.update(done - self.bar.n)
        elif self.wanted and time.monotonic() > self.due:
            from tqdm.auto import tqdm

            self.bar = tqdm(total=self.total, initial=done, unit="tile", leave=False)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()


def progress_over[Step](steps: Sequence[Step]) -> Iterator[Step]:
    """Yield steps in order under one progress bar."""
    progress = Progress(len(steps))
    try:
        for done, step in enumerate(steps):
            progress.show(done)
            yield step
    finally:
        progress.close()
