"""Threads that last for one loop, so that a fork never inherits a pool."""

import math
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

THREAD_PREFIX = "rollreg"  # Names our threads in debuggers and profiles.
_CGROUP_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def usable_cpus() -> int:
    """Return how many CPUs this process may use, given its affinity and its container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(count or 1, _cpu_quota() or count or 1)


@cache
def _cpu_quota() -> int | None:
    with suppress(OSError, ValueError):  # No such file, or "max" for no quota.
        quota, period = map(int, _CGROUP_QUOTA.read_text().split())
        return math.ceil(quota / period)
    return None


def run_in_threads(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Call `function` on every item at once, and return the results or raise the first error.

    This is for work of a millisecond, which a pool would take as long to hand out.
    """
    results: dict[int, R] = {}
    errors: dict[int, BaseException] = {}

    def run(position: int) -> None:
        try:
            results[position] = function(items[position])
        except BaseException as error:
            errors[position] = error

    others = [
        threading.Thread(target=run, args=[position], name=f"{THREAD_PREFIX}_{position}")
        for position in range(1, len(items))
    ]
    for thread in others:
        thread.start()
    run(0)
    for thread in others:
        thread.join()
    if errors:
        raise errors[min(errors)]
    return [results[position] for position in range(len(items))]


def ordered_map(
    function: Callable[[T], R], items: Iterable[T], workers: int | None = None
) -> Generator[R, None, None]:
    """Yield `function(item)` for each item in order, computing ahead on threads.

    At most `workers + 1` results are under way or waiting.
    A worker's error is raised at its item's turn. Closing the generator ends the threads.

    Args:
        function: Called once for each item.
        items: Consumed only as fast as the results are.
        workers: The number of threads; 0 runs on the caller's. By default, one for each CPU.
    """
    if workers is None:
        workers = cpus if (cpus := usable_cpus()) > 1 else 0
    if workers == 0:
        for item in items:  # `map` would take a StopIteration from `function` for the end.
            yield function(item)
        return
    remaining = iter(items)
    pending: deque[Future[R]] = deque()
    worker_ids: set[int] = set()
    pool = ThreadPoolExecutor(workers, THREAD_PREFIX, lambda: worker_ids.add(threading.get_ident()))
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
            on_worker = threading.get_ident() in worker_ids
            pool.shutdown(wait=not on_worker, cancel_futures=True)


def _unlock_cached_properties() -> None:
    """Give each `cached_property` of rollreg and its plugins a new lock, in a forked child.

    Before Python 3.12 each has one lock for all instances, which a lost thread may have held.
    """
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("rollreg")]
    members = (member for module in modules for member in getattr(module, "__dict__", {}).values())
    for kind in {member for member in members if isinstance(member, type)}:
        for attribute in vars(kind).values():
            if type(attribute) is cached_property:
                vars(attribute)["lock"] = threading.RLock()


if sys.version_info < (3, 12):
    os.register_at_fork(after_in_child=_unlock_cached_properties)
