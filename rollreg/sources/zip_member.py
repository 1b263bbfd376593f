"""Reading one member of a zip archive."""

from zlib_ng import zlib_ng

from rollreg.errors import DataError
from rollreg.sources.files import Bytes, RangeReader
from rollreg.sources.inflate import CHUNK, MAX_RATIO, Inflater
from rollreg.sources.zip_directory import ZipEntry, data_offset

STORED, DEFLATED = 0, 8
_ENCRYPTED = 0x01
_WORTH_MAPPING = 1 << 18


class MemberStream:
    """A member's bytes, front to back. They can be trusted once `finish` has returned.

    Attributes:
        start: The offset of the member's data in the archive.
        remaining: How many bytes are still to be read.
    """

    def __init__(self, file: RangeReader, entry: ZipEntry) -> None:
        self._file, self._entry = file, entry
        self._refuse_impossible()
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
            raise self._fault("ends early")
        self.remaining -= size
        self._crc = zlib_ng.crc32(data, self._crc)
        return data

    def finish(self) -> None:
        """Read what is left, and check the size and the CRC."""
        while self.remaining:
            self.read(min(self.remaining, CHUNK))
        if self._inflater and self._inflater.read(1):
            raise self._fault(f"inflates past its declared {self._entry.size} bytes")
        if self._crc != self._entry.crc:
            raise self._fault("fails its CRC")

    def _next(self, size: int) -> Bytes:
        if self._inflater:
            return self._inflater.read(size)
        done = self._entry.size - self.remaining
        if self._mapped is None:
            if size < _WORTH_MAPPING:
                return self._file.read(self.start + done, size)
            self._mapped = self._file.map(self.start, self._entry.size)
        return self._mapped[done : done + size]

    def _refuse_impossible(self) -> None:
        entry = self._entry
        if entry.flags & _ENCRYPTED or entry.method not in (STORED, DEFLATED):
            raise DataError(
                f"member {entry.name!r} is encrypted or uses compression method {entry.method}; "
                "expected stored or deflated data",
                self._file.name,
            )
        if entry.size > entry.compressed_size * (MAX_RATIO if entry.method == DEFLATED else 1):
            raise self._fault(f"claims {entry.size} bytes, but has {entry.compressed_size} stored")

    def _fault(self, problem: str) -> DataError:
        return DataError(f"corrupt: member {self._entry.name!r} {problem}", self._file.name)


def read_member(file: RangeReader, entry: ZipEntry) -> Bytes:
    """A whole member, verified."""
    stream = MemberStream(file, entry)
    data = stream.read(entry.size)
    stream.finish()
    return data
