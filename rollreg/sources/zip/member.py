"""Reading members of a zip archive."""

import deflate
from zlib_ng import zlib_ng

from rollreg.errors import DataError
from rollreg.sources.files import Bytes, RangeReader
from rollreg.sources.inflate import CHUNK, MAX_RATIO, Inflater
from rollreg.sources.zip.directory import ZipEntry, data_offset

STORED, DEFLATED = 0, 8
_ENCRYPTED = 0x01
_WORTH_MAPPING = 1 << 18
_LARGEST_WHOLE = 16 << 20


class MemberStream:
    """Reads a member's bytes from front to back. They can be trusted once `finish` has returned.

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
    """Return a whole member, once its size and CRC have been checked."""
    if data := _inflated_at_once(file, entry):
        return data
    stream = MemberStream(file, entry)
    data = stream.read(entry.size)
    stream.finish()
    return data


def is_quicker_whole(entry: ZipEntry) -> bool:
    """Return whether to inflate a member in one call of libdeflate, which cannot stream.

    It is the faster, except on data with long runs, where zlib-ng beats it.
    """
    return entry.method == DEFLATED and 0 < entry.size <= min(
        _LARGEST_WHOLE, 8 * entry.compressed_size
    )


def _inflated_at_once(file: RangeReader, entry: ZipEntry) -> Bytes | None:
    """Inflate a member with libdeflate. If that fails, return None: only a stream can say why."""
    if not is_quicker_whole(entry):
        return None
    _refuse_impossible(file, entry)
    fetch = file.read if entry.compressed_size < _WORTH_MAPPING else file.map
    try:
        compressed = fetch(data_offset(file, entry), entry.compressed_size)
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
