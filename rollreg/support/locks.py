"""File locks, through filelock, whose holder may delete the lock file."""

import errno
import fcntl
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from rollreg.errors import RollregWarning

_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_SECONDS_BETWEEN_TRIES = 0.01
_thread_locks: dict[Path, threading.Lock] = {}
os.register_at_fork(after_in_child=_thread_locks.clear)


class BusyError(Exception):
    """Another thread or process holds the lock."""


@contextmanager
def locked(path: Path, *, wait: bool) -> Iterator[None]:
    """Keep other threads and processes out of the `with` block.

    Some clusters have no locks. There it warns, and keeps out only this process's threads.

    Args:
        path: The lock file. It and its folder are made if need be, and the holder may delete it.
        wait: Whether to wait for another holder, instead of raising `BusyError`.
    """
    while True:
        with ExitStack() as stack:
            if _acquire(path, wait, stack):
                yield
                return


def _acquire(path: Path, wait: bool, stack: ExitStack) -> bool:
    """Lock until `stack` ends. Return False if the last holder has just deleted the file."""
    try:
        if not os.path.lexists(path.parent):
            with suppress(FileExistsError):
                path.parent.mkdir(parents=True)
        descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o600)
        stack.callback(os.close, descriptor)
        stack.enter_context(_file_lock(path, descriptor, wait))
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        if not all(map(os.path.exists, filter(os.path.islink, (path, *path.parents)))):
            raise  # A dangling link, which no retry mends.
        return False


def _file_lock(path: Path, descriptor: int, wait: bool) -> AbstractContextManager[object]:
    import filelock

    try:
        # Without this probe, filelock would fall back on a marker file, which outlives a kill.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        lock = filelock.FileLock(path, mode=0o600)
        return lock.acquire(-1 if wait else 0, _SECONDS_BETWEEN_TRIES)
    except filelock.Timeout:
        raise BusyError from None
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
    message = f"{path.parent.parent} cannot lock files: run one process on it at a time"
    warnings.warn(message, RollregWarning, stacklevel=1)
    among_threads = _thread_locks.setdefault(path, threading.Lock())
    if not wait and among_threads.locked():
        raise BusyError
    return among_threads
