"""File locks that end with their process.

These are not filelock's, which raises an error on a file system without locks, or falls back to a
marker file that can outlive a killed process. Some clusters have no locks, and work has to go on.
"""

import errno
import fcntl
import os
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rollreg.errors import RollregWarning

_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)

# POSIX locks work on NFS and are not passed to forked workers, but they do not keep the
# threads of one process apart. These do.
_thread_locks: dict[str, threading.Lock] = {}
os.register_at_fork(after_in_child=_thread_locks.clear)


class BusyError(Exception):
    """Another thread or process holds the lock."""


@contextmanager
def locked(path: Path, *, wait: bool) -> Iterator[None]:
    """Keep other threads and processes out of the `with` block.

    On a file system without locks it warns, and keeps out only this process's threads.

    Args:
        path: The lock file. It and its folder are made if need be, and the holder may delete it.
        wait: Whether to wait for another holder, instead of raising `BusyError`.
    """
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
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    except FileNotFoundError:
        path.parent.parent.mkdir(parents=True, exist_ok=True)
        try:
            path.parent.mkdir()
        except FileExistsError:  # Another process made it, and may have deleted it again.
            if path.is_symlink() or (path.parent.is_symlink() and not path.parent.exists()):
                raise
        return None
    try:
        _lock(descriptor, path, wait)
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(descriptor), os.stat(path)):
                return descriptor
    except BaseException:
        os.close(descriptor)
        raise
    os.close(descriptor)
    return None


def _lock(descriptor: int, path: Path, wait: bool) -> None:
    while True:
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            return
        except (BlockingIOError, PermissionError):
            raise BusyError from None
        except OSError as error:
            if error.errno in _UNSUPPORTED:
                message = f"{path.parent.parent} cannot lock files: run one process on it at a time"
                warnings.warn(message, RollregWarning, stacklevel=1)
                return
            # The kernel sees a deadlock when threads of two processes wait for each other's locks.
            if error.errno != errno.EDEADLK:
                raise
            time.sleep(0.01)
