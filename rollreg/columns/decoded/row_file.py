"""One sparse file of the cache, with a place for each row of a column."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rollreg.kernels.row_files import TAG_BYTES
from rollreg.sources.cache.entries import CacheKey
from rollreg.sources.cache.eviction import reserve
from rollreg.sources.cache.holds import held

PAGE_BYTES = 4096
_SHARE_FOR_RETRIES = 0.02  # Of the time that passes, while the cache is full.


class RowFile:
    """A file in the layout of `kernels.row_files`, which any number of processes fill at once.

    It needs no lock and no fsync. Writers of a row write the same bytes, and every read verifies
    the row, so whatever a kill or damage leaves is merely missing. Rows are read by position and
    not mapped: a file that is cut short then cannot crash a reader, and takes none of its memory.

    Args:
        key: Its entry of the cache.
        name: Tells it from the entry's other files.
        count: The number of rows.

    Attributes:
        start: Where the first row is.
    """

    def __init__(self, key: CacheKey, name: str, count: int) -> None:
        self._key, self._name = key, name
        self.start = -(-count * TAG_BYTES // PAGE_BYTES) * PAGE_BYTES
        self._folder: Path | None = None
        self._hold: Path | None = None
        self._full_until = 0.0

    @property
    def path(self) -> Path:
        """Where it is. That follows `ROLLREG_CACHE`."""
        if (entry := self._key.path()) is not self._folder:
            self._path, self._hold, self._folder = entry.with_suffix(f".{self._name}"), None, entry
        return self._path

    @contextmanager
    def opened(self, *, to_write: bool = False) -> Iterator[int | None]:
        """Yield a descriptor, or None if the file does not exist and is only to be read.

        No descriptor stays open, since a mixture may have thousands of these files.
        """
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

    @property
    def is_full(self) -> bool:
        """Whether the cache refused more rows so recently that it is not worth asking again."""
        return time.monotonic() < self._full_until

    def reserve(self, size: int) -> bool:
        """Count `size` more bytes against the cache's limit, and return whether they fit."""
        start = time.monotonic()
        if reserve(self.path.parent.parent, size):
            return True
        self.stop_writing((time.monotonic() - start) / _SHARE_FOR_RETRIES)
        return False

    def stop_writing(self, seconds: float) -> None:
        """Take the cache for full, for so long."""
        self._full_until = time.monotonic() + seconds
