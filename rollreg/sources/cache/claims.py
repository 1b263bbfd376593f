"""Claims on the blocks that are being fetched or decoded, so that nobody else repeats the work.

Every block of every download has a number in one shared range. Between processes, a claim is a
lock on those bytes of one empty file, which ends with its process. Such locks do not keep the
threads of a process apart, so each process lists its claims as well. A claim only saves work:
writing the same block twice does no harm.
"""

from __future__ import annotations

import bisect
import fcntl
import os
import threading
import weakref
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

_SECONDS_BETWEEN_TRIES = 0.02


class Claims:
    """This process's claims in one cache. Get it from `claims_in`."""

    def __init__(self, cache: Path) -> None:
        # Closing any descriptor of the file would end all of the process's locks on it.
        self._descriptor = os.open(cache / "claims", os.O_RDWR | os.O_CREAT, 0o600)
        weakref.finalize(self, os.close, self._descriptor)
        self._taken: list[tuple[int, int]] = []
        self._changed = threading.Condition()

    def take(self, first: int, stop: int) -> bool:
        """Claim the blocks `first:stop`. Return False if any is claimed already."""
        with self._changed:
            at = bisect.bisect_left(self._taken, (stop, 0))
            if at and self._taken[at - 1][1] > first:
                return False
            self._taken.insert(at, (first, stop))
        try:
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, stop - first, first)
        except (BlockingIOError, PermissionError):
            with self._changed:
                self._taken.remove((first, stop))
            return False
        except OSError:  # The file system has no locks.
            pass
        return True

    def release(self, taken: list[tuple[int, int]]) -> None:
        """End claims that `take` granted."""
        for first, stop in taken:
            with suppress(OSError):
                fcntl.lockf(self._descriptor, fcntl.LOCK_UN, stop - first, first)
        with self._changed:
            for claim in taken:
                del self._taken[bisect.bisect_left(self._taken, claim)]
            self._changed.notify_all()

    def wait(self) -> None:
        """Pause until it is worth trying to take a claim again."""
        with self._changed:
            self._changed.wait(_SECONDS_BETWEEN_TRIES)


def claims_in(cache: Path) -> Claims:
    """Return the one `Claims` that this process's threads share."""
    with _opening:
        return _open(cache)


def _reset_after_fork() -> None:
    global _opening
    _opening = threading.Lock()
    _open.cache_clear()


_open = lru_cache(maxsize=1)(Claims)
_opening = threading.Lock()
os.register_at_fork(after_in_child=_reset_after_fork)  # A child inherits no locks, and no threads.
