"""Threads that last for one loop, so that a fork never inherits a pool."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

THREAD_PREFIX = "rollreg"
_CGROUP_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def usable_cpus() -> int:
    """How many CPUs this process may use, given its affinity and its container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with suppress(OSError, ValueError):  # No such file, or "max" for no quota.
        quota, period = map(int, _CGROUP_QUOTA.read_text().split())
        return min(count or 1, math.ceil(quota / period))
    return count or 1


def spare_cpus() -> int:
    """How many threads to start from here: a worker's siblings already use the other CPUs."""
    return 1 if threading.current_thread().name.startswith(THREAD_PREFIX) else usable_cpus()


def ordered_map(
    function: Callable[[T], R], items: Iterable[T], workers: int | None = None
) -> Generator[R, None, None]:
    """Like `map`, on threads, with at most `workers + 1` results under way or waiting.

    A worker's error is raised at its item's turn. Closing the generator ends the threads.

    Args:
        function: Called once for each item.
        items: Consumed only as fast as the results are.
        workers: The number of threads; 0 runs on the caller's. By default, one for each CPU.
    """
    if workers is None:
        workers = cpus if (cpus := spare_cpus()) > 1 else 0
    if workers == 0:
        yield from map(function, items)
        return
    remaining = iter(items)
    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(workers, THREAD_PREFIX)
    owner = os.getpid()
    try:
        while True:
            room = workers + 1 - len(pending)
            pending.extend(pool.submit(function, item) for item in islice(remaining, room))
            if not pending:
                return
            yield pending.popleft().result()
    finally:
        if os.getpid() == owner:  # A forked child has the generator, but not its threads.
            # The garbage collector can close the generator on one of its own workers.
            on_worker = threading.current_thread() in pool._threads
            pool.shutdown(wait=not on_worker, cancel_futures=True)
