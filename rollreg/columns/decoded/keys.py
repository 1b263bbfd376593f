"""The key of each row of a column, which changes with anything that its value depends on."""

from __future__ import annotations

import time
import weakref
from collections.abc import Iterable

import numpy as np

from rollreg.columns.base import Column, ComputedColumn
from rollreg.columns.decoded.provenance import Provenance
from rollreg.columns.decoded.versions import code_version
from rollreg.sources.cache.entries import CacheKey
from rollreg.sources.source import Source
from rollreg.spec import Array, Rows
from rollreg.support.digest import digest
from rollreg.support.randomness import Keys

_UNKNOWN, _EXCLUDED = 0, 1  # The values of a segment's key that are none.
_ROWS_PROBED, _ROWS_RECHECKED = 256, 32
_LOCAL_FILES_A_SEGMENT, _REMOTE_FILES_A_SEGMENT = 16, 2
_SHARE_FOR_RECHECKS = 0.02  # Of the time that passes, for all the columns together.
_ROW_STEP = np.uint64(0x9E3779B97F4A7C15)


class RowKeys:
    """Works out keys for segments of consecutive rows, each when it is first read.

    So no read waits for the stamps of all the files. A segment whose files have changed since its
    dataset was made is excluded from the cache: its column then answers for it, or refuses.

    It keeps no reference to the column, which would delay the deletion of temporary entries.

    Attributes:
        shared_as: A hash of the format, its options and the code, or None if the rows are valid
            only for this dataset.
        is_remote: Whether the column's files are on a server.
    """

    def __init__(self, column: Column, provenance: Provenance) -> None:
        first_rows = np.arange(min(len(column), _ROWS_PROBED))
        try:
            files = _files(column, first_rows)
            further_files = len(files) - len(_files(column, first_rows[:1]))
        except Exception:  # Reading will meet it too, and report it.
            files, further_files = [], 0
        self.is_remote = any(file.is_remote for file in files)
        wanted = _REMOTE_FILES_A_SEGMENT if self.is_remote else _LOCAL_FILES_A_SEGMENT
        self._length = _ROWS_PROBED * wanted // (further_files + 1)
        self._keys = np.zeros(-(-len(column) // self._length), np.uint64)
        self.shared_as = _shared_identity(column, provenance) if files else None
        self._next_recheck, self._rechecks = 0.0, 0
        _alive.add(self)

    def usable(self, column: Column, rows: Rows) -> Array:
        """Return whether each of these rows may be cached, making the keys that are missing."""
        segments = rows // self._length
        keys = self._keys.take(segments)
        if not keys.all():
            for segment in np.unique(segments[keys == _UNKNOWN]).tolist():
                self._keys[segment] = self._segment_key(column, segment)
            keys = self._keys[segments]
        is_usable: Array = keys != _EXCLUDED
        return is_usable

    def of(self, rows: Rows) -> Keys:
        """Return the keys of rows that were found `usable`."""
        keys: Keys = self._keys.take(rows // self._length) + rows.astype(np.uint64) * _ROW_STEP
        return keys

    def exclude(self, rows: Rows) -> None:
        """Keep the segments that hold these rows out of the cache."""
        self._keys[rows // self._length] = _EXCLUDED

    def recheck(self, column: Column, rows: Rows) -> bool:
        """Return whether the files of these rows are unchanged, and exclude the rows if not."""
        try:
            unchanged = _are_unchanged(column, _files(column, rows))
        except Exception:
            unchanged = False
        if not unchanged:
            self.exclude(rows)
        return unchanged

    def recheck_at_times(self, column: Column, rows: Rows) -> None:
        """Do a `recheck` of a few of the rows, unless rechecks have taken their share of the time.

        Cached rows are right for the source as it was opened. This only lets a column notice a
        change about as soon as it would without the cache.
        """
        if (start := time.monotonic()) >= self._next_recheck and not self.is_remote:
            stride, self._rechecks = -(-len(rows) // _ROWS_RECHECKED), self._rechecks + 1
            self.recheck(column, rows[self._rechecks % stride :: stride])
            pause = (time.monotonic() - start) * len(_alive) / _SHARE_FOR_RECHECKS
            self._next_recheck = max(self._next_recheck, start - 1) + pause

    def _segment_key(self, column: Column, segment: int) -> int:
        first = segment * self._length
        rows = np.arange(first, min(first + self._length, len(column)))
        try:
            files = _files(column, rows)
            stamps = [CacheKey.of(file, "") for file in files] if self.shared_as else []
            if (self.shared_as and not files) or not _are_unchanged(column, files):
                return _EXCLUDED
            values = (stamps, column.fingerprint(rows)) if self.shared_as else None
        except Exception:  # Reading will meet it too, and report it.
            return _EXCLUDED
        return int(digest(first, len(rows), values)[:16], 16) | 2


def _files(column: Column, rows: Rows) -> list[Source]:
    # A derived field's results stand for as long as its dataset does, as they do in memory.
    return [] if isinstance(column, ComputedColumn) else list(dict.fromkeys(column.files(rows)))


def _are_unchanged(column: Column, files: Iterable[Source]) -> bool:
    return column.provenance is not None and column.provenance.still_has(files)


def _shared_identity(column: Column, provenance: Provenance) -> str | None:
    if provenance.opening is None:
        return None
    kind = type(column._reader()[0])
    packages = provenance.opening.package, kind.__module__.partition(".")[0]
    versions = [code_version(package, provenance.opening.time_ns) for package in packages]
    if None in versions:
        return None
    return digest(provenance.opening.settings, kind, versions, column.decoder_version())


_alive: weakref.WeakSet[RowKeys] = weakref.WeakSet()
