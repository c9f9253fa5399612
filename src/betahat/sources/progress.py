"""A progress bar for long passes, on a terminal only."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from itertools import chain
from typing import TypeVar

Result = TypeVar("Result")

QUIET_SECONDS = 1.0


def with_progress(
    results: Iterator[tuple[int, Result]],
    share: Callable[[int], float | None],
    doing: str = "Reading",
    unit: str = "rows",
) -> Iterator[Result]:
    """Yield the results, each with its number of rows or other `unit`. `share` says how far a count is."""
    deadline, done = time.monotonic() + QUIET_SECONDS, 0
    for rows, result in results:
        if time.monotonic() >= deadline and _is_watched():
            yield from _with_bar(chain([(rows, result)], results), share, done, doing, unit)
            return
        done += rows
        yield result


def _is_watched() -> bool:
    return threading.current_thread() is threading.main_thread() and sys.stderr is not None and sys.stderr.isatty()


def _with_bar(
    results: Iterator[tuple[int, Result]], share: Callable[[int], float | None], done: int, doing: str, unit: str
) -> Iterator[Result]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

    columns = doing, BarColumn(), TaskProgressColumn(), "{task.fields[rows]:,} " + unit, TimeRemainingColumn()
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False, redirect_stderr=False) as bar:
        task = bar.add_task("", total=None if share(done) is None else 1, completed=share(done) or 0, rows=done)  # type: ignore[arg-type]
        for rows, result in results:
            done += rows
            bar.update(task, completed=share(done), rows=done)
            yield result
