"""Marking a file of the cache as in use, so that no process evicts it.

The mark is a shared `flock`. The system keeps it for as long as the descriptor or any map made
from it lives, also in forked children, and drops it when they end. So it costs no open file, and
a killed process leaves none behind.
"""

from __future__ import annotations

import fcntl
import os
import re
from contextlib import suppress
from pathlib import Path, PosixPath
from typing import Any

from rollreg.sources.mapping import map_file

ENTRY_NAME = re.compile(r"v1-[0-9a-f]{32}")
_CACHED_FILE = re.compile(rf"/{ENTRY_NAME.pattern}/[0-9a-f]+\.data$")


def is_cached_file(path: str) -> bool:
    """Return whether a path is that of a finished file in the cache."""
    return path.endswith(".data") and bool(_CACHED_FILE.search(path))


def note_use(path: str | Path) -> None:
    """Make a file's entry the most recently used. The file keeps its times, and so its stamp."""
    with suppress(OSError):  # It has just been evicted, or is another user's.
        os.utime(os.path.dirname(path))


def hold(descriptor: int) -> None:
    """Keep an open file in the cache until it is closed and its maps are gone."""
    with suppress(OSError):  # Without locks, only being recently used protects it.
        fcntl.flock(descriptor, fcntl.LOCK_SH)


def is_held(descriptor: int) -> bool:
    """Return whether an open file is in use. If not, nobody can hold it until it is closed."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


class HeldPath(PosixPath):
    """The path of a file that stays in the cache for as long as this object lives."""

    _map: memoryview

    def __reduce__(self) -> tuple[Any, ...]:
        return Path, (str(self),)


def held(path: str | Path) -> HeldPath | None:
    """Hold a file of the cache, and return its path. Return None if the cache lacks it."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return None
    try:
        hold(descriptor)
        if not os.fstat(descriptor).st_nlink:  # It was evicted while we waited for the lock.
            return None
        result = HeldPath(path)
        result._map = map_file(descriptor, 0, 1)
    finally:
        os.close(descriptor)
    note_use(path)
    return result
