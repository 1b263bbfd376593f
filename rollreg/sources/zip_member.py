"""Reading members of a zip archive."""

from collections.abc import Collection

import deflate
from zlib_ng import zlib_ng

from rollreg.errors import DataError
from rollreg.sources.files import Bytes, RangeReader, ReadAhead
from rollreg.sources.inflate import CHUNK, MAX_RATIO, Inflater
from rollreg.sources.zip_directory import ZipEntry, data_offset

STORED, DEFLATED = 0, 8
_ENCRYPTED = 0x01
_WORTH_MAPPING = 1 << 18
_WORTH_SKIPPING = 1 << 15
_USUAL_HEADER = 128


class MemberStream:
    """A member's bytes, front to back. They can be trusted once `finish` has returned.

    Attributes:
        start: The offset of the member's data in the archive.
        remaining: How many bytes are still to be read.
    """

    def __init__(self, file: RangeReader, entry: ZipEntry) -> None:
        self._file, self._entry = file, entry
        _refuse_impossible(file, entry)
        self.start, self.remaining = data_offset(file, entry), entry.size
        self._crc = 0
        self._mapped: memoryview | None = None
        self._inflater = None
        if entry.method == DEFLATED:
            self._inflater = Inflater(file, self.start, entry.compressed_size)

    def read(self, size: int) -> Bytes:
        """Return exactly the next `size` bytes."""
        data = self._next(min(size, self.remaining))
        if len(data) < size:
            raise _corrupt(self._file, self._entry, "ends early")
        self.remaining -= size
        self._crc = zlib_ng.crc32(data, self._crc)
        return data

    def finish(self) -> None:
        """Read what is left, and check the size and the CRC."""
        while self.remaining:
            self.read(min(self.remaining, CHUNK))
        if self._inflater and self._inflater.read(1):
            raise _corrupt(
                self._file, self._entry, f"inflates past its declared {self._entry.size} bytes"
            )
        if self._crc != self._entry.crc:
            raise _corrupt(self._file, self._entry, "fails its CRC")

    def _next(self, size: int) -> Bytes:
        if self._inflater:
            return self._inflater.read(size)
        done = self._entry.size - self.remaining
        if self._mapped is None:
            if size < _WORTH_MAPPING:
                return self._file.read(self.start + done, size)
            self._mapped = self._file.map(self.start, self._entry.size)
        return self._mapped[done : done + size]


def read_member(file: RangeReader, entry: ZipEntry) -> Bytes:
    """A whole member, verified."""
    stream = MemberStream(file, entry)
    data = stream.read(entry.size)
    stream.finish()
    return data


def read_small_members(file: RangeReader, entries: Collection[ZipEntry]) -> list[Bytes]:
    """Like `read_member` for each, with the fewest calls into the system and into zlib.

    Each such call hands the GIL to another thread, which takes longer than a small read itself.
    """
    if not entries:
        return []
    start = min(entry.header_offset for entry in entries)
    stop = max(entry.header_offset + entry.compressed_size for entry in entries) + _USUAL_HEADER
    if stop - start <= sum(entry.compressed_size for entry in entries) + _WORTH_SKIPPING:
        file = ReadAhead(file, start, stop)
    return [_inflated_at_once(file, entry) or read_member(file, entry) for entry in entries]


def _inflated_at_once(file: RangeReader, entry: ZipEntry) -> Bytes | None:
    """A sound deflated member, or else None: the stream is what can say what is wrong."""
    if entry.method != DEFLATED or not 0 < entry.size <= 16 * CHUNK:
        return None
    _refuse_impossible(file, entry)
    compressed = file.read(data_offset(file, entry), entry.compressed_size)
    try:
        data: Bytes = deflate.deflate_decompress(compressed, entry.size)
    except deflate.DeflateError:
        return None
    return data if len(data) == entry.size and zlib_ng.crc32(data) == entry.crc else None


def _refuse_impossible(file: RangeReader, entry: ZipEntry) -> None:
    if entry.flags & _ENCRYPTED or entry.method not in (STORED, DEFLATED):
        raise DataError(
            f"member {entry.name!r} is encrypted or uses compression method {entry.method}; "
            "expected stored or deflated data",
            file.name,
        )
    if entry.size > entry.compressed_size * (MAX_RATIO if entry.method == DEFLATED else 1):
        problem = f"claims {entry.size} bytes, but has {entry.compressed_size} stored"
        raise _corrupt(file, entry, problem)


def _corrupt(file: RangeReader, entry: ZipEntry, problem: str) -> DataError:
    return DataError(f"corrupt: member {entry.name!r} {problem}", file.name)
