"""File locks, through filelock, whose holder may delete the lock file."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from rollreg.errors import OutputError

_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_SECONDS_BETWEEN_TRIES = 0.01
_MARKER_TIMEOUT = 300  # Seconds. A marker that outlives its process would be waited for endlessly.


class BusyError(Exception):
    """Another thread or process holds the lock. The message says what the user can do."""


@contextmanager
def locked(path: Path, *, wait: bool) -> Iterator[None]:
    """Keep other threads and processes out of the `with` block.

    Some clusters have no locks. There the holder creates the file `marker_of(path)`, which a kill
    can leave behind. Nobody can tell that from another machine, so errors ask the user to.

    Args:
        path: The lock file. It and its folder are made if need be, and the holder may delete it.
        wait: Whether to wait for another holder, instead of raising `BusyError`.

    Raises:
        OutputError: It waited for a marker that stayed for five minutes.
    """
    while True:
        with ExitStack() as stack:
            if _acquire(path, wait, stack):
                yield
                return


def marker_of(path: Path) -> Path:
    """Return the file that stands for a held lock on a file system without locks."""
    return path.with_name(f"{path.name}.held")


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
        # Without this probe, some versions of filelock would make the lock file itself a marker.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        lock = filelock.FileLock(path, mode=0o600)
        return lock.acquire(-1 if wait else 0, _SECONDS_BETWEEN_TRIES)
    except filelock.Timeout:
        raise BusyError("wait for it") from None
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
    marker = marker_of(path)
    try:
        return filelock.SoftFileLock(marker).acquire(_MARKER_TIMEOUT if wait else 0)
    except filelock.Timeout:
        advice = (
            f"wait for it, or delete {marker} if it was killed, which a file system without locks "
            "cannot tell"
        )
        if wait:
            raise OutputError(f"another process is writing in {path.parent}: {advice}") from None
        raise BusyError(advice) from None
