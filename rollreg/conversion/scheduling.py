"""Running parts on threads or on any executor."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from itertools import islice

from rollreg.support.threads import THREAD_PREFIX, usable_cpus

_SUBMITTED_AHEAD = 512  # Keeps a large cluster busy without flooding its scheduler.


def run_all(
    calls: Iterable[tuple[int, Callable[[], None]]], executor: Executor | None, workers: int | None
) -> Iterator[int]:
    """Run numbered calls, and yield each number as its call ends.

    After an error or an interrupt, no more calls start, and those under way finish first.
    """
    if executor is None and workers == 0:
        for number, call in calls:
            call()
            yield number
        return
    remaining = iter(calls)
    running: dict[Future[None], int] = {}
    with ExitStack() as stack:
        ahead = _SUBMITTED_AHEAD
        if executor is None:
            ahead = workers or usable_cpus()
            executor = stack.enter_context(ThreadPoolExecutor(ahead, THREAD_PREFIX))
        try:
            while True:
                for number, call in islice(remaining, ahead - len(running)):
                    running[executor.submit(call)] = number
                if not running:
                    return
                for future in sorted(
                    wait(running, return_when=FIRST_COMPLETED).done, key=running.__getitem__
                ):
                    number = running.pop(future)
                    future.result()
                    yield number
        finally:
            wait([future for future in running if not future.cancel()])
