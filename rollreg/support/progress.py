"""Progress bars, on stderr."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

ProgressOption: TypeAlias = bool | Callable[[int, int], object] | None

_ON_SCREEN = threading.Lock()


@contextmanager
def progress_bar(
    label: str, total: int, show: ProgressOption = None
) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a bar by some amount.

    Args:
        label: Shown as it is, never as markup.
        total: The amount at which the work is done.
        show: Whether to draw; by default, if stderr is a terminal. A function is called with
            (done, total) instead.
    """
    if callable(show):
        yield _counter(show, total)
        return
    wanted = bool(sys.stderr and sys.stderr.isatty()) if show is None else show
    if not wanted or not _ON_SCREEN.acquire(blocking=False):  # Inner work leaves the outer bar up.
        yield lambda amount: None
        return
    try:
        from rich import console, progress

        with progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
            console=console.Console(stderr=True),
            transient=show is None,
            redirect_stdout=False,
        ) as bar:
            task = bar.add_task(label, total=total)
            yield lambda amount: bar.advance(task, amount)
    finally:
        _ON_SCREEN.release()


def _counter(report: Callable[[int, int], object], total: int) -> Callable[[int], None]:
    done = 0

    def advance(amount: int) -> None:
        nonlocal done
        done += amount
        report(done, total)

    return advance
