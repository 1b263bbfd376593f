"""The columns of a recording.

They read only the rows that were committed when it was opened. Those never change, though the
files that hold them may grow.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from zlib_ng.zlib_ng import crc32

from rollreg.codecs.images import decode_blocks
from rollreg.codecs.npy import array_bytes
from rollreg.columns.base import Column
from rollreg.columns.memory import MemoryBacked, Piece
from rollreg.columns.ranges import Ranges
from rollreg.columns.rearranged import Renumbered
from rollreg.columns.sinks import Block
from rollreg.errors import ChangedFileError, DataError
from rollreg.recording.layout import CHECKSUM_DIGITS
from rollreg.sources.blame import blaming
from rollreg.sources.changes import FileVersion
from rollreg.sources.files import Bytes
from rollreg.sources.source import Source, status_of
from rollreg.spec import Array, Rows, Spec

INDEX_ROW = Spec((2,), "<i8")
"""Where an encoded row ends in the file of values, and its CRC-32."""

_WORTH_MAPPING = 1 << 14  # A process has only so many maps, and a recording may have many files.
_TEXTS_DECODED_TOGETHER = 1024


class Checksums(NamedTuple):
    """The checksums of the episodes in one of a segment's files.

    Attributes:
        starts: The first row of each episode, rising.
        lengths: The rows of each.
        digits: Each one's `LogEntry.checksums`.
        slot: Which of those checksums is this file's.
    """

    starts: Rows
    lengths: Rows
    digits: Sequence[str]
    slot: int

    def covering(self, rows: Rows) -> Iterator[tuple[int, int, int]]:
        """Yield the start, stop and checksum of each episode that has some of these rows."""
        for at in np.unique(self.starts.searchsorted(rows, "right") - 1).tolist():
            if at >= 0:
                start, first_digit = int(self.starts[at]), self.slot * CHECKSUM_DIGITS
                digits = self.digits[at][first_digit : first_digit + CHECKSUM_DIGITS]
                yield start, start + int(self.lengths[at]), int(digits or "0", 16)


class MappedRows:
    """The first `count` rows of a file, mapped when they are first needed.

    Args:
        file: It may have more rows, and may be growing.
        spec: One row.
        count: How many rows to map.
        segment: The segment's description, which changes only if the segment is replaced.
    """

    def __init__(self, file: Source, spec: Spec, count: int, segment: FileVersion) -> None:
        self.file, self.count, self.segment, self._spec = file, count, segment, spec

    @cached_property
    def _mapped(self) -> Array:
        data = memoryview(b"")
        if size := self.count * self._spec.nbytes:
            with self.file.reader() as reader:
                data = (
                    reader.map(0, size)
                    if size > _WORTH_MAPPING
                    else memoryview(reader.read(0, size))
                )
            self.segment.require_unchanged(now=True)
        return np.frombuffer(data, self._spec.dtype).reshape(self.count, *self._spec.fixed_shape)

    def array(self) -> Array:
        """Return the rows, unless the file has been cut short, when reading them would crash."""
        array = self._mapped
        is_mapped = array.nbytes > _WORTH_MAPPING
        if is_mapped and (status := status_of(self.file)) and status.size < array.nbytes:
            raise ChangedFileError("was cut short after it was opened", self.file)
        return array

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_mapped"}


class _SegmentColumn(Column):
    """One field of one segment, which `rows` has or indexes."""

    def __init__(self, spec: Spec, rows: MappedRows, checksums: Checksums) -> None:
        self.spec, self._rows, self._checksums = spec, rows, checksums

    def __len__(self) -> int:
        return self._rows.count

    def files(self, rows: Rows) -> Iterable[Source]:
        # The stamps of the other files change as they grow, so `fingerprint` stands in for them.
        return [self._rows.segment.file]

    def fingerprint(self, rows: Rows) -> object:
        return self._rows.file.name, self.spec, rows, list(self._checksums.covering(rows))


class RawColumn(MemoryBacked, _SegmentColumn):
    """Steps that lie end to end as they are in memory."""

    def blocks(self, rows: Rows) -> Iterator[Block]:
        yield Block(self._rows.array(), rows, np.arange(len(rows)))

    def _find_pieces(self) -> list[Piece] | None:
        return [Piece(len(self), self._rows.array)] if self.spec.nbytes else None

    def check(self, rows: Rows, *, deep: bool) -> None:
        self._rows.array()
        if deep:
            self.verify_checksums(rows)

    def verify_checksums(self, rows: Rows) -> None:
        for start, stop, checksum in self._checksums.covering(rows):
            if crc32(array_bytes(self._rows.array()[start:stop])) != checksum:
                raise DataError(f"corrupt: rows {start} to {stop} fail their CRC", self._rows.file)


class _IndexedColumn(_SegmentColumn):
    """Steps of any size in the file `values`, each of which is verified when it is read."""

    access = "step"

    def __init__(self, spec: Spec, index: MappedRows, values: Source, checksums: Checksums) -> None:
        super().__init__(spec, index, checksums)
        self._values = values

    def _verified_rows(self, rows: Rows) -> list[memoryview]:
        index = self._rows.array()
        starts, (stops, checksums) = np.where(rows > 0, index[rows - 1, 0], 0), index[rows].T
        data = self._values.read_ranges(starts, stops - starts).data
        ends = np.cumsum(stops - starts).tolist()
        stored = [data[start:end] for start, end in zip([0, *ends], ends, strict=False)]
        wrong = rows[np.fromiter(map(crc32, stored), np.int64, len(rows)) != checksums]
        if len(wrong):
            self._rows.segment.require_unchanged(now=True)
            raise DataError(f"corrupt: row {wrong[0]} fails its CRC", self._values)
        return stored


class ImageColumn(_IndexedColumn):
    """Frames that are stored as JPEG or PNG files."""

    def encoded(self, rows: Rows) -> Sequence[Bytes]:
        return list(map(bytes, self._verified_rows(rows)))

    def blocks(self, rows: Rows) -> Iterator[Block]:
        images, spec = self._verified_rows(rows), self.spec
        return map(Block._make, decode_blocks(images, spec.fixed_shape, spec.dtype, self._values))


class TextColumn(_IndexedColumn):
    """Texts as UTF-8, or arrays of texts as JSON lists."""

    def decoded_with(self, row: int) -> range:
        first = row - row % _TEXTS_DECODED_TOGETHER
        return range(first, min(first + _TEXTS_DECODED_TOGETHER, len(self)))

    def blocks(self, rows: Rows) -> Iterator[Block]:
        with blaming(self._values, "corrupt text"):
            texts = [str(row, "utf-8", "surrogatepass") for row in self._verified_rows(rows)]
            steps = np.array(list(map(json.loads, texts)) if self.spec.shape else texts, object)
            steps = steps.reshape(len(rows), *self.spec.fixed_shape)
        yield Block(steps, np.arange(len(rows)), np.arange(len(rows)))


class NextObservations(Renumbered):
    """Each step's next observation, which is stored only once.

    Args:
        stored: The observations of all steps, followed by the final ones.
        spans: Which rows make up each episode.
        shifts: For each episode, how far from a step's row its next observation is in `stored`.
        last_rows: For each episode, the row in `stored` that follows its last step.
    """

    def __init__(self, stored: Column, spans: Ranges, shifts: Rows, last_rows: Rows) -> None:
        super().__init__(stored)
        self._spans, self._shifts, self._last_rows = spans, shifts, last_rows

    def __len__(self) -> int:
        return self._spans.total

    def _inner_rows(self, rows: Rows) -> Rows:
        spans, _ = self._spans.locate(rows)
        is_last = rows + 1 == self._spans.bounds[spans + 1]
        return np.where(is_last, self._last_rows[spans], rows + self._shifts[spans])
