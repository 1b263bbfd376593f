"""File locks that end with their process."""

import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# POSIX locks work on NFS and are not passed to forked workers, but they do not keep the
# threads of one process apart. These do.
_thread_locks: dict[str, threading.Lock] = {}
os.register_at_fork(after_in_child=_thread_locks.clear)


class BusyError(Exception):
    """Another thread or process holds the lock."""


@contextmanager
def locked(path: Path, *, wait: bool) -> Iterator[None]:
    """Hold the lock file `path`, making it and its folder if need be. The holder may delete it."""
    among_threads = _thread_locks.setdefault(os.path.realpath(path), threading.Lock())
    if not among_threads.acquire(blocking=wait):
        raise BusyError
    try:
        while (descriptor := _acquire(path, wait)) is None:
            pass
        try:
            yield
        finally:
            os.close(descriptor)
    finally:
        among_threads.release()


def _acquire(path: Path, wait: bool) -> int | None:
    """Return the locked descriptor, or None if the last holder deleted the file meanwhile."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    except FileNotFoundError:
        return None
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(descriptor), os.stat(path)):
                return descriptor
    except BaseException as error:
        os.close(descriptor)
        if isinstance(error, BlockingIOError | PermissionError):
            raise BusyError from None
        raise
    os.close(descriptor)
    return None
