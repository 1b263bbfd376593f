"""The cached rows of one column, in one form."""

from __future__ import annotations

import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from rollreg.columns.base import Column
from rollreg.columns.chains import Chain
from rollreg.columns.decoded.disk_speed import DiskSpeed
from rollreg.columns.decoded.keys import RowKeys
from rollreg.columns.decoded.lifetime import Lifetime
from rollreg.columns.decoded.provenance import Provenance
from rollreg.columns.decoded.row_bytes import as_bytes, as_steps, row_size
from rollreg.columns.decoded.row_file import CacheFile, MemoryFile, RowFile
from rollreg.columns.decoded.row_map import RowMap
from rollreg.columns.sinks import Block, PendingTransform, Sink
from rollreg.kernels.row_files import (
    PAGE_BYTES,
    TAG_BYTES,
    load_kernels,
    read_rows,
    write_rows,
    write_tags,
)
from rollreg.sources.cache.entries import CacheKey
from rollreg.spec import Rows
from rollreg.support.digest import digest
from rollreg.support.randomness import Keys
from rollreg.support.recycling import Recycler

_LAYOUT_VERSION = 1
_SECONDS_WHILE_FULL = 2
# Each block makes a thread wait for the GIL twice, so rows are read in large ones. Rows that are
# computed or expanded go in smaller blocks, which stay in the CPU's cache.
_LARGE_BLOCK, _SMALL_BLOCK = 8 << 20, 2 << 20
_SMALL_ROW = 512
_BYTES = np.dtype(np.uint8)
_allocate = Recycler(spare=16, largest=_LARGE_BLOCK)


class Store:
    """The rows of a column as the cache keeps them, which is in their smallest exact form.

    Args:
        column: A stored column.
        provenance: Its provenance.
        keys: The keys of its rows.
        unit_rows: How many rows a typical unit has.
        front: The transforms that the rows go through before they are kept, if any.

    Attributes:
        keys: As given.
        unit_rows: As given.
        front: As given.
        compact: A column with the same rows in a smaller form, which is kept instead.
        back: What turns the steps of `compact` into those of the column.
        row_bytes: The size of a kept row.
        has_small_rows: Whether a row is copied in less time than Python spends on it.
        file: Where the rows are kept for good, or for as long as their dataset exists.
        start: Where the first row is in a file.
        first_claim: The number of row 0, in the range that all claims in the cache share.
        speed: Whether the disk is worth using.
    """

    def __init__(
        self,
        column: Column,
        provenance: Provenance,
        keys: RowKeys,
        unit_rows: int,
        front: Chain | None,
    ) -> None:
        load_kernels()
        self.keys, self.unit_rows, self.front, self.speed = keys, unit_rows, front, DiskSpeed()
        self._spec, self._count = front.result if front else column.spec, len(column)
        self.compact, self.back = None, None
        if front is None and (compact := column.compact()):
            self.compact, self._spec = compact[0], compact[0].spec
            self.back = Chain(provenance.name, self._spec, [compact[1]])
        self.row_bytes = row_size(self._spec)
        self.has_small_rows = self.row_bytes <= _SMALL_ROW
        stored = keys.shared_as or provenance.lifetime.key(), provenance.name, self._count
        form = repr(column.spec), front and front.value, repr(self._spec)
        self._name = digest(_LAYOUT_VERSION, stored, form)
        self._salt = np.uint64(int(self._name[:16], 16))
        if keys.shared_as and provenance.opening:
            purpose = f"decoded rows of {provenance.name} as {self._spec} ({self._name[:12]})"
            entry = CacheKey(str(provenance.opening.source), "", purpose)
        else:
            entry = provenance.lifetime.key()
        self.file = CacheFile(entry, self._name, _SECONDS_WHILE_FULL)
        self.start = -(-self._count * TAG_BYTES // PAGE_BYTES) * PAGE_BYTES
        self.first_claim = int(self._name[:7], 16) << 34
        self._map = RowMap(self.start + self.full_size)
        self._temporary = weakref.WeakKeyDictionary[Lifetime, list[RowFile]]()

    @property
    def full_size(self) -> int:
        """The bytes that all the rows would take."""
        return self._count * self.row_bytes

    def files_for(self, group: Lifetime) -> list[RowFile]:
        """Return the files for rows that only a group of episodes needs, the preferred first."""
        if (files := self._temporary.get(group)) is None:
            on_disk = CacheFile(group.key(), self._name, 0)  # Room comes as each group ends.
            files = self._temporary.setdefault(group, [on_disk, MemoryFile()])
        return files

    def row_keys(self, rows: Rows) -> Keys:
        """Return the keys under which these rows are valid."""
        return self.keys.of(rows) + self._salt

    def read(self, file: RowFile, descriptor: int, rows: Rows) -> Iterator[Block]:
        """Yield blocks of the rows that an open file has. They all share one buffer."""
        keys = self.row_keys(rows)
        read = self._map.read_rows if self.has_small_rows and file is self.file else read_rows
        size = max(1, (_SMALL_BLOCK if self.back else _LARGE_BLOCK) // self.row_bytes)
        buffer = _allocate((min(size, len(rows)), self.row_bytes), _BYTES)
        for first in range(0, len(rows), size):
            own, start = rows[first : first + size], time.monotonic()
            out = buffer[: len(own)]
            valid = read(descriptor, self.start, own, keys[first : first + size], out)
            if len(found := np.flatnonzero(valid)):
                self.speed.note_transfer(time.monotonic() - start, len(found), self.row_bytes)
                yield Block(as_steps(out, self._spec, valid), found, first + found)

    @contextmanager
    def writing(self, file: RowFile, rows: Rows) -> Iterator[RowWriter]:
        """Yield the writer for these rows."""
        with file.opened(to_write=True) as descriptor:
            assert descriptor is not None
            yield RowWriter(self, descriptor, rows)

    def pieces(self, block: Block, pending: PendingTransform | None) -> Iterator[Block]:
        """Yield a block as rows of bytes, computing any pending transform a piece at a time."""
        data, take, put = block
        if pending is None and data.flags.c_contiguous and not data.dtype.hasobject:
            yield Block(as_bytes(data), take, put)
            return
        size, spec = max(1, _SMALL_BLOCK // self.row_bytes), self._spec
        for first in range(0, len(take), size):
            own = take[first : first + size]
            places = np.arange(len(own))
            if pending is None:
                steps = data[own]
            else:
                steps = _allocate((len(own), *spec.fixed_shape), spec.dtype)
                pending.write(Block(data, own, places), steps)
            yield Block(as_bytes(steps), places, put[first : first + size])


class RowWriter:
    """Writes rows as they are decoded. They stay invalid until `commit`.

    A decoder may find out only at the end of a unit that it was damaged.

    Attributes:
        rows: The rows to be written.
        sink: Receives those rows from their column.
        seconds: The time that writing has taken.
    """

    def __init__(self, store: Store, descriptor: int, rows: Rows) -> None:
        self._store, self._descriptor = store, descriptor
        self.rows, self.seconds = rows, 0.0
        self._keys, self._checksums = store.row_keys(rows), np.zeros(len(rows), np.uint64)
        self._fits = True

    @property
    def sink(self) -> Sink:
        front = self._store.front
        return front.leading_to(self._write) if front else self._write

    def _write(self, block: Block, pending: PendingTransform | None) -> None:
        try:
            for data, take, put in self._store.pieces(block, pending):
                start = time.monotonic()
                sums = write_rows(self._descriptor, self._store.start, self.rows[put], data, take)
                self._checksums[put] = sums
                self.seconds += time.monotonic() - start
        except OverflowError:  # The fields that are decoded with this one can still be kept.
            self._fits = False

    def commit(self) -> None:
        """Make the rows valid."""
        if self._fits:
            write_tags(self._descriptor, self.rows, self._checksums, self._keys)
        else:
            self._store.keys.exclude(self.rows)
        self._store.speed.note_transfer(self.seconds, len(self.rows), self._store.row_bytes)


def store_of(column: Column, front: Chain | None) -> Store | None:
    """Return the store for a column's rows after some transforms, or None if they are not kept."""
    if (provenance := column.provenance) is None:
        return None
    known, form = provenance.state, front and front.value
    if form not in known:
        store = None
        if row_size(front.result if front else column.spec) and (unit_rows := _unit_rows(column)):
            keys = known.get("keys") or known.setdefault("keys", RowKeys(column, provenance))
            store = Store(column, provenance, keys, unit_rows, front)
        known.setdefault(form, store)
    found: Store | None = known[form]
    return found


def _unit_rows(column: Column) -> int:
    """Return the length of a column's units, judging by a few rows, or 0 if it wants none kept."""
    units = map(column.decoded_with, (len(column) // 2, 0, len(column) - 1))
    try:
        length = next((len(unit) for unit in units if unit is not None), 0)
    except Exception:  # Only some episodes may be damaged.
        return len(column)
    return len(column) if length and column.access == "episode" else length
