"""Entries of the disk cache that are deleted with the object that they belong to."""

from __future__ import annotations

import multiprocessing
import os
import secrets
import weakref
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rollreg.errors import OutputError
from rollreg.sources.cache.entries import CacheKey
from rollreg.sources.cache.eviction import remove_entry


@dataclass
class _Entry:
    key: CacheKey
    owner: int  # The process that deletes it.
    may_exist: bool = False


class Lifetime:
    """Names an entry of the cache that lasts as long as this object.

    The owner's worker processes share it. A copy in any other process gets an entry of its own.
    The name is random, so what a killed process leaves is never read, and is evicted in time.
    """

    def __init__(self) -> None:
        key = CacheKey(f"temporary {secrets.token_hex(16)}", "", "decoded rows")
        self._entry = _Entry(key, os.getpid())
        weakref.finalize(self, _delete, self._entry)
        _alive.add(self)

    def key(self) -> CacheKey:
        """Return the key of the entry."""
        self._entry.may_exist = True
        return self._entry.key

    def __getstate__(self) -> tuple[CacheKey, int]:
        return self.key(), self._entry.owner

    def __setstate__(self, state: Any) -> None:
        key, owner = state
        if owner == getattr(multiprocessing.parent_process(), "pid", None) or _is_starting():
            self._entry = _Entry(key, owner)
        else:
            Lifetime.__init__(self)


def _is_starting() -> bool:
    """Return whether this is a spawned process that is unpickling its arguments."""
    return getattr(multiprocessing.current_process(), "_inheriting", False)


def _delete(entry: _Entry) -> None:
    if entry.may_exist and entry.owner == os.getpid():
        with suppress(OSError, OutputError):
            if (folder := entry.key.path().parent).exists():
                remove_entry(folder, even_in_use=True)


def _before_fork() -> None:
    for lifetime in list(_alive):
        lifetime.key()  # The child may make the entry.


_alive: weakref.WeakSet[Lifetime] = weakref.WeakSet()
os.register_at_fork(before=_before_fork)
