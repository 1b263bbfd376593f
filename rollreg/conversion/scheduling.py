"""Running parts on threads or on any executor."""

from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from itertools import islice
from typing import Any, TypeAlias

from rollreg.support.threads import THREAD_PREFIX, usable_cpus

Call: TypeAlias = Callable[[], Callable[[], None]]
"""Does the work that needs a CPU, and returns the rest, which waits for the disk."""

_SUBMITTED_AHEAD = 512  # Keeps a large cluster busy without flooding its scheduler.


def run_all(
    calls: Iterable[tuple[int, Call]], executor: Executor | None, workers: int | None
) -> Generator[int, None, None]:
    """Run numbered calls, and yield each number as its call ends.

    After an error or an interrupt, no more calls start, and those under way finish first.
    """
    if executor is not None:
        yield from _run(calls, lambda call: executor.submit(write_part, call), _SUBMITTED_AHEAD)
    elif workers == 0:
        for number, call in calls:
            write_part(call)
            yield number
    else:
        count = workers or usable_cpus()
        with (
            ThreadPoolExecutor(count, THREAD_PREFIX) as waiting,
            ThreadPoolExecutor(count, THREAD_PREFIX) as working,
        ):
            yield from _run(calls, lambda c: working.submit(lambda: waiting.submit(c())), count)


def write_part(call: Call) -> None:
    """Do both halves of a call. Its name is what a cluster's dashboard shows."""
    call()()


def _run(
    calls: Iterable[tuple[int, Call]], submit: Callable[[Call], Future[Any]], ahead: int
) -> Iterator[int]:
    """A future may give another for its second half. Up to `ahead` of each kind are under way."""
    remaining = iter(calls)
    running: dict[Future[Any], int] = {}
    second_halves: set[Future[Any]] = set()
    try:
        while True:
            room = ahead + min(len(second_halves), ahead) - len(running)
            for number, call in islice(remaining, max(room, 0)):
                running[submit(call)] = number
            if not running:
                return
            done = wait(running, return_when=FIRST_COMPLETED).done
            for future in sorted(done, key=running.__getitem__):
                number = running.pop(future)
                second_halves.discard(future)
                if (rest := future.result()) is None:
                    yield number
                else:
                    running[rest] = number
                    second_halves.add(rest)
    finally:
        wait([future for future in running if future in second_halves or not future.cancel()])
