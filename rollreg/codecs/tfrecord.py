"""TFRecord files: each record is a length, its checksum, a payload and its checksum."""

import os
import struct
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import numpy as np
from crc32c import crc32c

from rollreg.errors import DataError
from rollreg.sources.files import Bytes, RangeReader
from rollreg.spec import Rows

GZIP_MARK = b"\x1f\x8b\x08"
_ZLIB_MARKS = (b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda")
_HEAD = struct.Struct("<QI")
_TAIL = struct.Struct("<I")
_WORTH_RELEASING = 1 << 20
_MAX_PIECES = 1024  # What one `writev` call takes.


def _masked(crc: int) -> int:
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def is_record_head(head: bytes) -> bool:
    """Return whether twelve bytes are a record's length and the checksum of that length."""
    return bool(_HEAD.unpack(head)[1] == _masked(crc32c(head[:8])))


def _payload_size(file: RangeReader, offset: int) -> int:
    head = file.read(offset, _HEAD.size)
    size = _HEAD.unpack(head)[0]
    if not is_record_head(head):
        if offset == 0 and head.startswith(GZIP_MARK):
            raise DataError("is gzipped: inflate it to read its records", file.name)
        if offset == 0 and head.startswith(_ZLIB_MARKS) and any(head[4:8]):
            raise DataError("is compressed with zlib: write it plain, or with gzip", file.name)
        raise DataError(f"corrupt: the record length at offset {offset} fails its CRC", file.name)
    file.require(offset + _HEAD.size, size + _TAIL.size)
    return int(size)


def walk_records(file: RangeReader) -> Iterator[tuple[int, int]]:
    """Yield the offset and size of each record, with its framing. Only the lengths are read.

    Raises:
        DataError: After the sound records, at a length that fails its CRC or runs past the end
            of the file. A compressed file is refused as such: pass it through `gunzipped` first.
    """
    offset = 0
    while offset < file.size:
        size = _HEAD.size + _payload_size(file, offset) + _TAIL.size
        yield offset, size
        offset += size


def record_offsets(file: RangeReader) -> Rows:
    """Return the offset at which each record starts. The errors are those of `walk_records`."""
    return np.fromiter((offset for offset, _ in walk_records(file)), np.int64)


def read_record(file: RangeReader, offset: int) -> memoryview:
    """Read the record that starts at `offset`, and return its payload.

    Raises:
        DataError: The record is cut short, or its length or payload fails its CRC.
    """
    size = _HEAD.size + _payload_size(file, offset) + _TAIL.size
    return record_payload(file.read(offset, size), offset, file.name)


def record_payload(record: Bytes, offset: int, file: object) -> memoryview:
    """Return a view of the payload in a whole record's bytes.

    Raises:
        DataError: The payload fails its CRC. The error names `offset` and `file`.
    """
    payload = memoryview(record)[_HEAD.size : -_TAIL.size]
    if record[-_TAIL.size :] != _TAIL.pack(_masked(crc32c(payload))):
        raise DataError(f"corrupt: the record at offset {offset} fails its CRC", file)
    return payload


def frame_record(payload: Sequence[Bytes]) -> list[Bytes]:
    """Return a record as pieces for `write_pieces`: its header, the payload, and its CRC."""
    checksum = 0
    for piece in payload:
        # Reacquiring the GIL takes longer than the CRC of a small piece.
        checksum = crc32c(piece, checksum, len(piece) > _WORTH_RELEASING)
    size = sum(map(len, payload))
    head = _HEAD.pack(size, _masked(crc32c(size.to_bytes(8, "little"))))
    return [head, *payload, _TAIL.pack(_masked(checksum))]


def write_pieces(file: BinaryIO, pieces: Sequence[Bytes]) -> None:
    """Write pieces of bytes to an open file one after another, without joining or copying them."""
    file.flush()
    for start in range(0, len(pieces), _MAX_PIECES):
        batch = pieces[start : start + _MAX_PIECES]
        written = os.writev(file.fileno(), batch)
        if written < sum(map(len, batch)):  # Writing the rest raises the cause, if there is one.
            for piece in batch:
                file.write(memoryview(piece)[written:])
                written = max(0, written - len(piece))
            file.flush()
