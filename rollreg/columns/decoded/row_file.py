"""Sparse files with a place for each row of a column, in the layout of `kernels.row_files`.

They need no lock and no fsync. Writers of a row write the same bytes, and every read verifies the
row, so whatever a kill or damage leaves is merely missing. All but small rows are read by position
and not mapped, so that they do not count as the reader's memory.
"""

from __future__ import annotations

import os
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from rollreg.sources.cache.entries import CacheKey
from rollreg.sources.cache.eviction import reserve
from rollreg.sources.cache.holds import held

_SHARE_FOR_RETRIES = 0.02  # Of the time that passes, while the cache is full.
_MOST_IN_MEMORY = 512 << 20  # Bytes, in all the process's `MemoryFile`s.


class RowFile(ABC):
    """A place for rows."""

    _full_until = 0.0

    @abstractmethod
    def opened(self, *, to_write: bool = False) -> AbstractContextManager[int | None]:
        """Give a descriptor, or None if the file does not exist and is only to be read."""

    @abstractmethod
    def reserve(self, size: int) -> bool:
        """Count `size` more bytes against the limit, and return whether they fit."""

    @property
    def is_full(self) -> bool:
        """Whether it refused more rows so recently that it is not worth asking again."""
        return time.monotonic() < self._full_until

    def stop_writing(self, seconds: float) -> None:
        """Take it for full, for so long."""
        self._full_until = time.monotonic() + seconds


class CacheFile(RowFile):
    """A file of the disk cache, which any number of processes fill at once.

    No descriptor stays open, since a mixture may have thousands of these files.

    Args:
        key: Its entry of the cache.
        name: Tells it from the entry's other files.
        retry_seconds: How long to wait at least before asking a full cache again.
    """

    def __init__(self, key: CacheKey, name: str, retry_seconds: float) -> None:
        self._key, self._name, self._retry_seconds = key, name, retry_seconds
        self._entry: Path | None = None
        self._hold: Path | None = None

    @property
    def path(self) -> Path:
        """Where it is. That follows `ROLLREG_CACHE`."""
        if (entry := self._key.path()) is not self._entry:
            self._path, self._hold, self._entry = entry.with_suffix(f".{self._name}"), None, entry
        return self._path

    @contextmanager
    def opened(self, *, to_write: bool = False) -> Iterator[int | None]:
        path = self.path
        try:
            descriptor = os.open(path, os.O_WRONLY if to_write else os.O_RDONLY)
        except FileNotFoundError:
            descriptor, self._hold = None, None
        if descriptor is None and to_write:
            with self._key.updating(path):
                descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
        if descriptor is None:
            yield None
            return
        try:
            self._hold = self._hold or held(path)
            yield descriptor
        finally:
            os.close(descriptor)

    def reserve(self, size: int) -> bool:
        start = time.monotonic()
        if reserve(self.path.parent.parent, size):
            return True
        self.stop_writing(max((time.monotonic() - start) / _SHARE_FOR_RETRIES, self._retry_seconds))
        return False


class MemoryFile(RowFile):
    """A file in memory, for those rows of a shuffle buffer that the disk cache has no room for."""

    def __init__(self) -> None:
        self._size, self._descriptors = 0, list[int]()
        _in_memory.append(reference := weakref.ref(self))
        weakref.finalize(self, _release, reference, self._descriptors)

    @contextmanager
    def opened(self, *, to_write: bool = False) -> Iterator[int | None]:
        if to_write and not self._descriptors:  # If two threads both add one, the first is used.
            self._descriptors.append(os.memfd_create("rollreg"))
        yield self._descriptors[0] if self._descriptors else None

    def reserve(self, size: int) -> bool:
        used = sum(file._size for reference in list(_in_memory) if (file := reference()))
        if used + size > _MOST_IN_MEMORY or not hasattr(os, "memfd_create"):  # Only Linux has it.
            return False
        self._size += size
        return True


def _release(reference: weakref.ref[MemoryFile], descriptors: list[int]) -> None:
    _in_memory.remove(reference)
    for descriptor in descriptors:
        os.close(descriptor)


_in_memory: list[weakref.ref[MemoryFile]] = []
