"""Reading the same members from many small archives that differ only in their values.

Parsing a directory takes as long as inflating one of CALVIN's frames, and holds the GIL. So one
archive is parsed, and of the others it is only checked that their directories are the same.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence

import deflate

from rollreg.sources.files import Bytes, RangeReader
from rollreg.sources.zip.directory import (
    data_offset,
    entry_at,
    find_directory,
    record_offsets,
)
from rollreg.sources.zip.member import DEFLATED

_PLACE = struct.Struct("<16xII18xI")  # A directory record's CRC, compressed size and offset.
_VARYING = (slice(12, 24), slice(42, 46))  # Those, and the date.
_DIRECTORY_OFFSET = slice(-6, -2)  # In the record that ends an archive.
_LARGEST_ARCHIVE = 1 << 20
_GZIP_HEADER = b"\x1f\x8b\x08" + bytes(7)  # Deflate, with no flags, date or system.
_GZIP_TRAILER = struct.Struct("<II")  # The CRC and the size.


class Lookalikes:
    """Reads some deflated members from archives that are laid out like one that was parsed.

    Args:
        tail: The parsed archive, from its directory to its end.
        mask: For each byte of that, 255 if another archive must have the same, and else 0.
        members: For each member, the offset of its record in `tail`, the size of its local
            header, and its inflated size.
    """

    def __init__(self, tail: bytes, mask: bytes, members: list[tuple[int, int, int]]) -> None:
        self._size, self._mask, self._members = len(tail), int.from_bytes(mask, "big"), members
        self._expected = int.from_bytes(tail, "big") & self._mask

    @classmethod
    def of(cls, file: RangeReader, names: Sequence[str]) -> Lookalikes | None:
        """Learn from an archive whose members `names` have been read, unless it is unusual."""
        if file.sequential or file.size > _LARGEST_ARCHIVE:
            return None
        directory = find_directory(file)
        tail = file.read(directory.offset, file.size - directory.offset)
        mask, members = bytearray(b"\xff" * len(tail)), {}
        mask[_DIRECTORY_OFFSET] = bytes(4)
        for at in record_offsets(tail[: directory.size], directory.members, file.name):
            for part in _VARYING:
                mask[at + part.start : at + part.stop] = bytes(part.stop - part.start)
            entry = entry_at(tail, at, file.name)
            if entry.name in names and entry.method == DEFLATED:
                header_size = data_offset(file, entry) - entry.header_offset
                members[entry.name] = at, header_size, entry.size
        if directory.comment or len(members) < len(names):
            return None
        return cls(tail, bytes(mask), [members[name] for name in names])

    def read(self, file: RangeReader) -> list[Bytes] | None:
        """Return the members, verified, or None if the archive is unlike the first or damaged."""
        if file.size < self._size:
            return None
        tail = file.read(file.size - self._size, self._size)
        if int.from_bytes(tail, "big") & self._mask != self._expected:
            return None
        wanted, low, high = [], file.size, 0
        for at, header_size, size in self._members:
            crc, compressed_size, start = _PLACE.unpack_from(tail, at)
            start += header_size
            wanted.append((start, start + compressed_size, size, crc))
            low, high = min(low, start), max(high, start + compressed_size)
        if high > file.size:
            return None
        body = memoryview(file.read(low, high - low))
        try:
            return [
                _inflate(body[start - low : stop - low], size, crc)
                for start, stop, size, crc in wanted
            ]
        except deflate.DeflateError:
            return None


def _inflate(compressed: memoryview, size: int, crc: int) -> Bytes:
    """Inflate a member, and raise a `DeflateError` unless it has this size and CRC.

    Wrapped as gzip, it is checked in the same call. That releases the GIL once and not twice,
    and reacquiring it from another thread takes longer than inflating a small member.
    """
    gzipped = b"".join((_GZIP_HEADER, compressed, _GZIP_TRAILER.pack(crc, size)))
    data: Bytes = deflate.gzip_decompress(gzipped, size)
    if len(data) != size:
        raise deflate.DeflateError("the member is too short")
    return data
