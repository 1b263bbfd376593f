"""Running many tasks that share one large value, on threads or on any executor.

A dataset's index grows with its episodes, and so does the number of tasks. Sending the index with
each task would cost the square, so each worker process gets it once and keeps it. An executor's
initialiser cannot do that here, since the user has made the executor before the value exists.
"""

from __future__ import annotations

import hashlib
import io
import os
import pickle
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Generic, TypeVar

from rollreg.errors import OutputError, UsageError
from rollreg.support.portable import Secret
from rollreg.support.threads import ordered_map

T = TypeVar("T")
Item = TypeVar("Item")
R = TypeVar("R")

_SUBMITTED_AHEAD = 512  # Keeps a large cluster busy without flooding its scheduler.
MAX_TASKS = 1024

# The values that this process was sent last, each with its key.
_received: deque[tuple[str, Any]] = deque(maxlen=2)


class Shared(Generic[T]):
    """A value for `map_tasks` that is sent once to each worker, and not with every task.

    Args:
        value: What all the tasks need. It may hold lambdas, and what a notebook defines.
        file: Where to save the value for workers that share the file system. Without it, the
            value goes through the executor, once for each worker that lacks it. Any `Secret`
            in the value is left out of the file, and goes with the tasks.
    """

    def __init__(self, value: T, file: Path | None = None) -> None:
        self._value: T | None = value
        self._file, self._key = file, os.urandom(16).hex()
        self._secrets: list[Secret] = []

    def _find(self, sent: bytes | None) -> T | None:
        """Return the value, or None in a worker process that has no way to get it."""
        if self._value is not None:
            return self._value
        value: T | None = dict(_received.copy()).get(self._key)
        if value is None and (data := self._load(self._file) if self._file else sent):
            unpickler = _Unpickler(io.BytesIO(data))
            unpickler.secrets = self._secrets
            _received.append((self._key, value := unpickler.load()))
        return value

    @cached_property
    def _pickled(self) -> bytes:
        import cloudpickle

        secrets = self._secrets

        class Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
            def persistent_id(self, value: object) -> int | None:
                if type(value) is not Secret or not value:
                    return None
                if value not in secrets:
                    secrets.append(value)
                return secrets.index(value)

        Pickler(buffer := io.BytesIO()).dump(self._value)
        return buffer.getvalue()

    @cached_property
    def _checksum(self) -> str | None:
        """Save the value to its file, if it has one, and return the checksum of that."""
        if self._file is None:
            return None
        self._file.write_bytes(self._pickled)
        return hashlib.sha256(self._pickled).hexdigest()

    def _load(self, file: Path) -> bytes:
        try:
            data = file.read_bytes()
        except FileNotFoundError:
            raise OutputError(
                f"a worker cannot see {file.parent}: workers need to share a file system and its "
                "paths"
            ) from None
        # Unpickling runs code, and others may be able to write to the folder.
        if hashlib.sha256(data).hexdigest() != self._checksum:
            raise OutputError(f"{file} was changed while workers needed it")
        return data

    def __getstate__(self) -> dict[str, Any]:
        checksum = self._checksum  # Saving the value also collects its secrets.
        sent = {"_file": self._file, "_key": self._key, "_secrets": self._secrets}
        return sent | {"_value": None, "_checksum": checksum}


class _Unpickler(pickle.Unpickler):
    secrets: list[Secret]

    def persistent_load(self, number: int) -> Secret:
        return self.secrets[number]


@dataclass(frozen=True)
class _ValueMissing:
    """What a task returns when its worker has not been sent the shared value."""

    worker: tuple[str, int]


def require_executor(executor: object) -> None:
    """Raise `UsageError` unless the argument `executor` is None or can take tasks."""
    if hasattr(executor, "get_executor"):
        raise UsageError("a Dask client is no executor: pass client.get_executor(pure=False)")
    if executor is not None and not hasattr(executor, "submit"):
        raise UsageError(f"executor must be a concurrent.futures.Executor, not {executor!r}")


def takes_tasks(executor: Executor) -> bool:
    """Return whether an executor still takes tasks, or has been shut down."""
    try:
        executor.submit(int).cancel()
    except Exception:  # Each kind of executor has an error of its own for this.
        return False
    return True


def task_spans(count: int, most: int = MAX_TASKS) -> list[range]:
    """Divide `range(count)` into at most `most` consecutive spans, to make a task of each."""
    size = max(1, -(-count // most))
    return [range(start, min(start + size, count)) for start in range(0, count, size)]


def map_tasks(
    function: Callable[[T, Item], R],
    shared: Shared[T],
    items: Sequence[Item],
    executor: Executor | None,
) -> Generator[R, None, None]:
    """Yield `function(value, item)` for each item, in order.

    A task's error is raised at its item's turn. Closing the generator cancels the tasks that have
    not begun, and waits for the others.

    Args:
        function: It has to pickle. A cluster may call it twice for an item.
        shared: Holds the value that every call gets.
        items: Small values, since each is sent with its task.
        executor: Runs the calls. None runs them on a thread for each CPU.
    """
    if executor is None:
        yield from ordered_map(partial(_run_task, function, shared), items)
        return
    running: dict[Future[Any], int] = {}
    finished: dict[int, Future[Any]] = {}
    # A worker that lacks the value fails every task at once. One of those is sent again with the
    # value, and the others are held back until it has arrived.
    deliveries: dict[Future[Any], tuple[str, int]] = {}
    held_back: list[int] = []

    def submit(number: int, sent: bytes | None = None) -> Future[Any]:
        task = partial(_run_task, function, shared, items[number], sent)
        # The random argument keeps Dask from answering a second attempt with the first's result.
        running[future := executor.submit(rollreg_task, task, os.urandom(8))] = number
        return future

    def settle(future: Future[Any]) -> None:
        number = running.pop(future)
        result = None if future.cancelled() or future.exception() else future.result()
        if not isinstance(result, _ValueMissing):
            finished[number] = future
        elif result.worker in deliveries.values():
            held_back.append(number)
        else:
            deliveries[submit(number, shared._pickled)] = result.worker
        if deliveries.pop(future, None):
            while held_back:
                submit(held_back.pop(0))

    try:
        for number in range(min(_SUBMITTED_AHEAD, len(items))):
            submit(number)
        for turn in range(len(items)):
            while turn not in finished:
                done = wait(running, return_when=FIRST_COMPLETED).done
                for future in sorted(done, key=lambda f: (f in deliveries, running[f])):
                    settle(future)
            yield finished.pop(turn).result()
            if turn + _SUBMITTED_AHEAD < len(items):
                submit(turn + _SUBMITTED_AHEAD)
    finally:
        wait([future for future in running if not future.cancel()])


def rollreg_task(task: Callable[[], R], attempt: bytes) -> R:
    """Run a task on a worker. This function's name is what a cluster's dashboard shows."""
    return task()


def _run_task(
    function: Callable[[T, Item], R], shared: Shared[T], item: Item, sent: bytes | None = None
) -> Any:
    if (value := shared._find(sent)) is None:
        return _ValueMissing((os.uname().nodename, os.getpid()))
    return function(value, item)
