"""A progress bar on a terminal, and an occasional line in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

_LOG_EVERY_S = 30


@contextmanager
def progress(title: str, total: float, unit: str) -> Iterator[Callable[[float], None]]:
    """Yields the function that advances it."""
    console = Console(stderr=True, markup=False, highlight=False)
    columns = (TextColumn(f"{title:<14}", markup=False), BarColumn(), MofNCompleteColumn(), unit, TimeElapsedColumn())
    bar = Progress(*columns, TimeRemainingColumn(), console=console, disable=not console.is_terminal)
    task, last_logged = bar.add_task(title, total=total), -float("inf")

    def advance(amount: float) -> None:
        nonlocal last_logged
        bar.advance(task, min(amount, total - bar.tasks[0].completed))
        if not console.is_terminal and time.monotonic() - last_logged > _LOG_EVERY_S:
            last_logged = time.monotonic()
            console.print(f"{title}: {bar.tasks[0].completed:,.0f} of {total:,.0f} {unit}")

    advance(0)
    if console.is_terminal:
        bar.start()
    try:
        yield advance
        bar.update(task, completed=total)
    finally:
        if console.is_terminal:
            bar.stop()
