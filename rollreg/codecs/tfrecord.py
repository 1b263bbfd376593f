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

_HEAD = struct.Struct("<QI")
_TAIL = struct.Struct("<I")
_WORTH_RELEASING = 1 << 20
_MAX_PIECES = 1024  # What one `writev` call takes.


def _masked(crc: int) -> int:
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def _payload_size(file: RangeReader, offset: int) -> int:
    head = file.read(offset, _HEAD.size)
    size, checksum = _HEAD.unpack(head)
    if checksum != _masked(crc32c(head[:8])):
        raise DataError(f"corrupt: the record length at offset {offset} fails its CRC", file.name)
    file.require(offset + _HEAD.size, size + _TAIL.size)
    return int(size)


def walk_records(file: RangeReader) -> Iterator[tuple[int, int]]:
    """Yield the offset and size of each whole record, up to any damage. Only lengths are read."""
    offset = 0
    while offset < file.size:
        size = _HEAD.size + _payload_size(file, offset) + _TAIL.size
        yield offset, size
        offset += size


def record_offsets(file: RangeReader) -> Rows:
    """Where each record starts."""
    return np.fromiter((offset for offset, _ in walk_records(file)), np.int64)


def read_record(file: RangeReader, offset: int) -> memoryview:
    """The verified payload of the record at `offset`."""
    size = _HEAD.size + _payload_size(file, offset) + _TAIL.size
    return record_payload(file.read(offset, size), offset, file.name)


def record_payload(record: Bytes, offset: int, file: object) -> memoryview:
    """The verified payload of a whole record, as a view. Errors name `offset` and `file`."""
    payload = memoryview(record)[_HEAD.size : -_TAIL.size]
    if record[-_TAIL.size :] != _TAIL.pack(_masked(crc32c(payload))):
        raise DataError(f"corrupt: the record at offset {offset} fails its CRC", file)
    return payload


def frame_record(payload: Sequence[Bytes]) -> list[Bytes]:
    """The pieces of the record that holds the joined pieces of `payload`. None is copied."""
    checksum = 0
    for piece in payload:
        # Taking the GIL back from another thread lasts longer than the CRC of a small piece.
        checksum = crc32c(piece, checksum, len(piece) > _WORTH_RELEASING)
    size = sum(map(len, payload))
    head = _HEAD.pack(size, _masked(crc32c(size.to_bytes(8, "little"))))
    return [head, *payload, _TAIL.pack(_masked(checksum))]


def write_pieces(file: BinaryIO, pieces: Sequence[Bytes]) -> None:
    """Write pieces one after another, straight from where they are."""
    file.flush()
    for start in range(0, len(pieces), _MAX_PIECES):
        batch = pieces[start : start + _MAX_PIECES]
        written = os.writev(file.fileno(), batch)
        if written < sum(map(len, batch)):  # Writing the rest raises the cause, if there is one.
            for piece in batch:
                file.write(memoryview(piece)[written:])
                written = max(0, written - len(piece))
            file.flush()
