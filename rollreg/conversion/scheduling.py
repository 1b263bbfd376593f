"""Writing parts on threads, so that the next part is encoded while the last is synced."""

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import islice
from typing import Any, TypeAlias

from rollreg.support.threads import THREAD_PREFIX, usable_cpus

Draft: TypeAlias = Callable[[int], Callable[[], None]]
"""Writes the part with a number, and returns the function that commits it to disk."""


def write_on_threads(
    draft: Draft, numbers: Iterable[int], workers: int | None
) -> Generator[int, None, None]:
    """Draft and commit the numbered parts, and yield each number once its part is committed.

    After an error or an interrupt, no more parts start, and those under way finish first.

    Args:
        draft: Needs a CPU. The function that it returns only waits for the disk.
        numbers: The parts to write.
        workers: The threads for each of the two; 0 runs both on the caller's thread.
    """
    if workers == 0:
        for number in numbers:
            draft(number)()
            yield number
        return
    count, remaining = workers or usable_cpus(), iter(numbers)
    running: dict[Future[Any], int] = {}
    commits: set[Future[Any]] = set()
    with (
        ThreadPoolExecutor(count, THREAD_PREFIX) as committing,
        ThreadPoolExecutor(count, THREAD_PREFIX) as drafting,
    ):
        try:
            while True:
                room = count + min(len(commits), count) - len(running)
                for number in islice(remaining, max(room, 0)):
                    running[drafting.submit(lambda n: committing.submit(draft(n)), number)] = number
                if not running:
                    return
                done = wait(running, return_when=FIRST_COMPLETED).done
                for future in sorted(done, key=running.__getitem__):
                    number = running.pop(future)
                    commits.discard(future)
                    if (commit := future.result()) is None:
                        yield number
                    else:
                        running[commit] = number
                        commits.add(commit)
        finally:
            for future in running.keys() - commits:
                future.cancel()
