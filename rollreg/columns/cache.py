"""The cache in memory, for indexes and chunks that later reads need again."""

from __future__ import annotations

import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

from rollreg.support.threads import usable_cpus

T = TypeVar("T")

_ENTRY_OVERHEAD = 512  # About what Python spends on an entry's key and its small objects.


class MemoryCache:
    """Keeps recently used values up to a number of bytes. Any thread may use it.

    Values are shared between readers, so nobody may change one. A copy that is pickled for
    another process starts empty.

    Args:
        limit: The bytes above which the least recently used values are dropped. The newest few,
            one for each CPU, are kept whatever their size: threads are probably reading them.
    """

    def __init__(self, limit: int) -> None:
        self.limit, self._always_kept = limit, usable_cpus()
        self._reset()
        _caches.add(self)

    def _reset(self) -> None:
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._size, self._lock = 0, threading.Lock()

    def get(self, owner: object, key: Hashable, decode: Callable[[], T]) -> T:
        """Return the value that `owner` keeps under `key`, calling `decode` if it is not here.

        Args:
            owner: The column or file that the value belongs to. The cache does not keep it alive.
            key: Tells the owner's values apart, such as the number of a chunk.
            decode: Returns an array, bytes, or a tuple, list or dict of those.
        """
        value: T | None = self.find(owner, key)
        if value is None:
            self.put(owner, key, value := decode())
        return value

    def find(self, owner: object, key: Hashable) -> Any:
        """Return the value that `owner` keeps under `key`, or None."""
        entry = weakref.ref(owner), key
        with self._lock:
            if entry not in self._entries:
                return None
            self._entries.move_to_end(entry)
            return self._entries[entry][0]

    def put(self, owner: object, key: Hashable, value: object) -> None:
        """Keep a value for `owner` under `key`, and drop old ones to make room."""
        entry, size = (weakref.ref(owner), key), _size_of(value) + _ENTRY_OVERHEAD
        with self._lock:
            self._size += size - self._entries.pop(entry, (None, 0))[1]
            self._entries[entry] = value, size
            while self._size > self.limit and len(self._entries) > self._always_kept:
                self._size -= self._entries.popitem(last=False)[1][1]

    def __reduce__(self) -> str | tuple[Any, ...]:
        return "PROCESS_CACHE" if self is PROCESS_CACHE else (MemoryCache, (self.limit,))


def _size_of(value: Any) -> int:
    if isinstance(value, Mapping):
        return sum(map(_size_of, value.values()))
    if isinstance(value, tuple | list):
        return sum(map(_size_of, value))
    return len(value) if isinstance(value, bytes | bytearray) else getattr(value, "nbytes", 0)


def _empty_after_fork() -> None:
    """Start afresh, since a thread that the child lacks may have been in the middle of a change."""
    for cache in _caches:
        cache._reset()


_caches: weakref.WeakSet[MemoryCache] = weakref.WeakSet()
os.register_at_fork(after_in_child=_empty_after_fork)

PROCESS_CACHE = MemoryCache(768 << 20)
"""The process's `MemoryCache`, for what a column needs again soon, such as a file's index."""
