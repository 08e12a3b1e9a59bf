"""Progress on stderr: a bar on a terminal or in a notebook, a line now and then in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_LINE_EVERY_S = 5.0

# Told how many are done, and of how many.
Report = Callable[[int, int], None]


@contextmanager
def progress_of(what: str, shown: bool) -> Iterator[Report]:
    if not shown:
        yield lambda done, total: None
    elif sys.stderr.isatty() or "ipykernel" in sys.modules:
        from rich import progress
        from rich.console import Console

        columns = (*progress.Progress.get_default_columns(), progress.MofNCompleteColumn())
        with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            line = bar.add_task(what, total=None)
            yield lambda done, total: bar.update(line, completed=done, total=total)
    else:
        began_s = last_s = time.monotonic()

        def report(done: int, total: int) -> None:
            nonlocal last_s
            if time.monotonic() - last_s >= max(_LINE_EVERY_S, (last_s - began_s) / 4):
                last_s = time.monotonic()
                print(f"{done:,} of {total:,} {what}", file=sys.stderr, flush=True)

        yield report
