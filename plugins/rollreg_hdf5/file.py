"""An HDF5 file at any `Source`, shared by threads and across a fork.

h5py reads through a file object of rollreg's, which reads by position, so no offset or file lock
is shared with another process. h5py's own lock serialises threads, and is held over a fork.
Uncompressed rows are read at their offsets instead, and need neither h5py nor its lock.
"""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np

import rollreg as rr
from rollreg.codecs import Bytes, FileVersion
from rollreg.columns import PROCESS_CACHE, Block, group_by
from rollreg_hdf5.global_heap import HeapCheckingStream
from rollreg_hdf5.library import blaming, import_h5py, load_filters, without_garbage_collection
from rollreg_hdf5.listing import TEXT, Group, StoredArray, cached_listing, python_value

# A dataset may have more files than a process can have descriptors, or even memory maps.
_MAX_OPEN_FILES, _MAX_MAPPED_FILES = 16, 8192
_MIN_READ_BYTES = 1 << 16  # Fewer bytes are not worth a call to h5py, or a map of their own.
_LONG_RUN_BYTES = 1 << 20  # A pass over a long episode reads more than this at a time.
_LONGEST_LIKELY_WINDOW = 4
_MAX_CACHED_ARRAY_BYTES = 1 << 20


class _Handle:
    """h5py's open file, which is closed when the last reference to this object goes."""

    def __init__(self, source: rr.Source) -> None:
        with ExitStack() as stack:
            stream = HeapCheckingStream(stack.enter_context(source.open("rb")), source)
            self.root = stack.enter_context(import_h5py().File(stream, "r"))
            # The library must not call a file object of Python's after the interpreter has ended.
            weakref.finalize(self, stack.pop_all().close)


class Hdf5File:
    """One version of an HDF5 file. It is opened when first read, and pickles as its path.

    Every read raises a `DataError` if the file is damaged, or has changed since this was made.

    Attributes:
        source: The file.
    """

    def __init__(self, source: rr.Source) -> None:
        self.source, self._version = source, FileVersion(source)
        self._forget_state()

    def _forget_state(self) -> None:
        self._handle: _Handle | None = None
        self._map: memoryview | None = None
        self._chunk_offsets: dict[str, rr.Rows | None] = {}

    def listing(self) -> Group:
        """Return all that the file holds, short of the arrays' values."""
        if self.source.is_dir():
            raise rr.DataError("expected an HDF5 file, or a folder with just one", self.source)
        listing = cached_listing(self.source, self.opened)
        self._handle = None
        return listing

    def is_mapped(self, array: StoredArray) -> bool:
        """Return whether reading rows is only a copy from memory that the file is mapped to."""
        return array.is_plain and not self.source.is_remote

    def read(self, array: StoredArray, start: int = 0, stop: int | None = None) -> rr.Array:
        """Read rows `start:stop` into a new array. Text comes as `str`."""
        rows = range(array.rows)[start:stop]
        if array.offset is not None and len(rows):
            starts = [array.offset + start * array.row_bytes]
            data = self._read_ranges(starts, len(rows) * array.row_bytes)
            return _as_rows(data, array)
        return _decoded(self._read_with_h5py(array, start, stop), array)

    def blocks(self, array: StoredArray, rows: rr.Rows) -> Iterator[Block]:
        """Yield blocks that together hold each of these rows once, as `Column.blocks` does."""
        for data, take, put in self._stored_blocks(array, rows):
            yield Block(_decoded(data, array), take, put)

    def image_files(self, array: StoredArray, rows: rr.Rows) -> list[Bytes]:
        """Return rows that are JPEG or PNG files, without the zeros that pad them to one length."""
        images: list[Bytes] = [b""] * len(rows)
        for data, take, put in self._stored_blocks(array, rows):
            for row, position in zip(take.tolist(), put.tolist(), strict=True):
                images[position] = memoryview(data[row]).tobytes().rstrip(b"\0")
        return images

    @contextmanager
    def opened(self) -> Iterator[Any]:
        """Yield h5py's root group, and turn its errors into those that name the file."""
        if handle := self._handle:
            self._version.require_not_rewritten()
        else:
            self._version.require_unchanged(now=True)
        try:
            guard = without_garbage_collection if self.source.is_remote else nullcontext
            with guard(), blaming(self.source):
                if handle is None:
                    handle = self._handle = _Handle(self.source)
                    if oldest := _make_room(_open_files, _MAX_OPEN_FILES, self):
                        oldest._handle = None
                yield handle.root
        except rr.DataError:
            self._version.require_unchanged(now=True)  # A changed file is not a damaged one.
            raise

    def require_unchanged(self) -> None:
        """Raise a `DataError` if the file is no longer the version that was listed."""
        self._version.require_unchanged()

    def _stored_blocks(self, array: StoredArray, rows: rr.Rows) -> Iterator[Block]:
        """Like `blocks`, with text still as bytes."""
        positions = np.arange(len(rows))
        if array.offset is not None:
            yield from self._blocks_at(array, array.offset + rows * array.row_bytes)
        elif array.has_plain_chunks and (offsets := self._offsets_of_chunks(array)) is not None:
            chunks, inner = np.divmod(rows, array.chunk_rows)
            yield from self._blocks_at(array, offsets[chunks] + inner * array.row_bytes)
        elif _is_worth_caching(array, rows):
            self._version.require_not_rewritten()
            whole = PROCESS_CACHE.get(self, array.path, lambda: self._read_with_h5py(array))
            yield Block(whole, rows, positions)
        elif (np.diff(rows) == 1).all():
            yield Block(self._read_with_h5py(array, rows[0], rows[-1] + 1), positions, positions)
        else:
            ordered = np.sort(rows)
            gap = 1 + _MIN_READ_BYTES // max(array.row_bytes, 1)
            firsts = ordered[np.append(True, np.diff(ordered) > gap)]
            for run, own in group_by(firsts.searchsorted(rows, "right") - 1):
                data = self._read_with_h5py(array, firsts[run], rows[own].max() + 1)
                yield Block(data, rows[own] - firsts[run], own)

    def _blocks_at(self, array: StoredArray, starts: rr.Rows) -> Iterator[Block]:
        """Yield the rows that start at these bytes of the file."""
        size = array.row_bytes
        if self.source.is_remote:
            distinct, take = np.unique(starts, return_inverse=True)
            data = _as_rows(self._read_ranges(distinct, size), array)
            yield Block(data, take, np.arange(len(starts)))
            return
        first, stop = int(starts.min()), int(starts.max()) + size
        is_whole = len(starts) >= array.rows - 1 and len(starts) * size >= _MIN_READ_BYTES
        is_long_run = _LONG_RUN_BYTES <= stop - first <= 2 * len(starts) * size
        if is_whole or (is_long_run and len(starts) > _LONGEST_LIKELY_WINDOW):
            span = self._map_for_one_read(first, stop)
        else:
            span = self._lasting_map()[first:stop]
        if len(span) < stop - first:
            raise rr.DataError(f"truncated or corrupt: {array.path} ends beyond it", self.source)
        if not array.has_plain_chunks:
            yield Block(_as_rows(span, array), (starts - first) // size, np.arange(len(starts)))
            return
        # Other things lie between chunks. Rows that are a multiple of `size` apart share a view.
        take, shifts = np.divmod(starts - first, size)
        for shift, own in group_by(shifts):
            yield Block(_as_rows(span[shift:], array), take[own], own)

    def _map_for_one_read(self, first: int, stop: int) -> memoryview:
        """Map a range on its own, since a pass would leave all of the lasting map resident."""
        with self.source.reader() as file:
            self._version.require_unchanged(now=True)
            return file.map(first, stop - first)

    def _lasting_map(self) -> memoryview:
        if (mapped := self._map) is not None:
            self._version.require_not_rewritten()
            return mapped
        mapped = self.source.map()
        self._version.require_unchanged(now=True)
        self._map = mapped
        if oldest := _make_room(_mapped_files, _MAX_MAPPED_FILES, self):
            oldest._map = None
        return mapped

    def _read_ranges(self, starts: Any, size: int) -> rr.Array:
        self._version.require_unchanged()
        return self.source.read_ranges(starts, size)

    def _read_with_h5py(
        self, array: StoredArray, start: int = 0, stop: int | None = None
    ) -> rr.Array:
        load_filters(array.filters, self.source)
        with self.opened() as root:
            values: rr.Array = root[array.path][start:stop]
        return values

    def _offsets_of_chunks(self, array: StoredArray) -> rr.Rows | None:
        """Return where each chunk starts, or None if they are not just as the listing expects."""
        if array.path not in self._chunk_offsets:
            chunks: list[Any] = []
            with self.opened() as root:
                if not root.userblock_size:  # Versions of HDF5 differ on whether offsets count it.
                    root[array.path].id.chunk_iter(chunks.append)
                file_size = self.source.size
            chunks.sort(key=lambda chunk: chunk.chunk_offset)
            size = array.chunk_rows * array.row_bytes
            expected = [(row, size) for row in range(0, array.rows, array.chunk_rows)]
            fit = expected == [
                (chunk.chunk_offset[0], chunk.size)
                for chunk in chunks
                if chunk.byte_offset + size <= file_size
            ]
            offsets = np.array([chunk.byte_offset for chunk in chunks], np.int64) if fit else None
            self._chunk_offsets[array.path] = offsets
        return self._chunk_offsets[array.path]

    def __getstate__(self) -> dict[str, Any]:
        return {"source": self.source, "_version": self._version}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._forget_state()


_open_files: deque[weakref.ref[Hdf5File]] = deque()
_mapped_files: deque[weakref.ref[Hdf5File]] = deque()


def _make_room(queue: deque[weakref.ref[Hdf5File]], limit: int, new: Hdf5File) -> Hdf5File | None:
    """Add a file to a queue. Past the limit, return the oldest, which has to be released."""
    queue.append(weakref.ref(new))
    return queue.popleft()() if len(queue) > limit else None


def _is_worth_caching(array: StoredArray, rows: rr.Rows) -> bool:
    """Return whether these are a few rows of a small array, to which more reads will come."""
    is_small = array.is_numeric and array.rows * array.row_bytes <= _MAX_CACHED_ARRAY_BYTES
    return is_small and len(rows) < array.rows - 1


def _as_rows(data: Any, array: StoredArray) -> rr.Array:
    """View bytes as rows of an array, as many as they hold."""
    return np.ndarray((len(data) // array.row_bytes, *array.shape[1:]), array.dtype, data)


def _decoded(values: rr.Array, array: StoredArray) -> rr.Array:
    return np.asarray(python_value(values)) if array.dtype == TEXT else values
