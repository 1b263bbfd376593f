"""Protocol Buffers' wire format.

The protobuf library copies every image into a message and out again, under the GIL. These
functions work on views instead. They raise ValueError on bad input.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from rollreg.sources.files import Bytes
from rollreg.spec import Array

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
_MAX_VARINT = 10
_DECODED_AT_ONCE = 1 << 17  # Decoding takes about 50 times the memory of the bytes.


def varint(value: int) -> bytes:
    """Encode a number. A negative one takes ten bytes."""
    value &= (1 << 64) - 1
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def delimited(number: int, pieces: Sequence[Bytes]) -> list[Bytes]:
    """Return the pieces of field `number`, whose content is the joined `pieces`."""
    return [varint(number << 3 | DELIMITED) + varint(sum(map(len, pieces))), *pieces]


def read_varint(data: memoryview, at: int) -> tuple[int, int]:
    """Return the number at `at`, and the position after it."""
    if at < len(data) and data[at] < 0x80:
        return data[at], at + 1
    value = 0
    for count, byte in enumerate(data[at : at + _MAX_VARINT]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    raise ValueError("a number does not end")


def fields(message: memoryview) -> Iterator[tuple[int, int, memoryview]]:
    """Yield the number, wire type and undecoded content of each field."""
    at, end = 0, len(message)
    while at < end:
        tag, at = read_varint(message, at)
        kind = tag & 7
        if kind == DELIMITED:
            size, at = read_varint(message, at)
        elif kind == VARINT:
            size = read_varint(message, at)[1] - at
        elif kind in (FIXED32, FIXED64):
            size = 4 if kind == FIXED32 else 8
        else:
            raise ValueError(f"unknown wire type {kind}")
        if at + size > end:
            raise ValueError("a field is longer than its message")
        yield tag >> 3, kind, message[at : at + size]
        at += size


def repeated(message: memoryview, number: int, scalar: int | None = None) -> list[memoryview]:
    """Return the contents of a message that has only field `number`, any number of times.

    It is delimited or, where a list of numbers is not packed, has the wire type `scalar`.
    This loop runs for every image, and so reads short lengths itself.
    """
    contents, at, end, tag = [], 0, len(message), number << 3 | DELIMITED
    while at + 2 < end and message[at] == tag:
        size = message[at + 1]
        if size < 0x80:
            start = at + 2
        elif (high := message[at + 2]) < 0x80:
            size, start = size & 0x7F | high << 7, at + 3
        else:
            size, start = read_varint(message, at + 1)
        if start + size > end:
            break
        at = start + size
        contents.append(message[start:at])
    if at < end:
        for found, kind, content in fields(message[at:]):
            if found != number or kind not in (DELIMITED, scalar):
                raise ValueError(f"expected field {number}, found {found} of wire type {kind}")
            contents.append(content)
    return contents


def decode_varints(data: bytes) -> Array:
    """Decode numbers that follow one another, as int64."""
    raw = np.frombuffer(data, np.uint8)
    if data.isascii():
        return raw.astype(np.int64)
    runs, start = [], 0
    while start < len(data):
        stop = min(start + _DECODED_AT_ONCE, len(data))
        if stop < len(data):
            stop = read_varint(memoryview(data), stop - 1)[1]
        runs.append(_decode_run(raw[start:stop]))
        start = stop
    return runs[0] if len(runs) == 1 else np.concatenate(runs)


def _decode_run(raw: Array) -> Array:
    ends = np.flatnonzero(raw < 0x80) + 1
    sizes = np.diff(ends, prepend=0)
    if raw[-1] >= 0x80 or sizes.max() > _MAX_VARINT:
        raise ValueError("a number does not end")
    starts = ends - sizes
    shifts = 7 * (np.arange(len(raw)) - np.repeat(starts, sizes))
    digits = (raw & 0x7F).astype(np.uint64) << shifts.astype(np.uint64)
    values: Array = np.bitwise_or.reduceat(digits, starts).view(np.int64)
    return values


def encode_varints(values: Array) -> bytes:
    """Encode whole numbers one after another, as `decode_varints` reads them."""
    unsigned = values.astype(np.int64).reshape(-1, 1).view(np.uint64)
    width = max(1, -(-int(unsigned.max(initial=0)).bit_length() // 7))
    rests = unsigned >> np.arange(0, 7 * width, 7, dtype=np.uint64)
    digits = (rests.astype(np.uint8) & 0x7F) | (rests > 0x7F).astype(np.uint8) << 7
    needed = rests > 0
    needed[:, 0] = True
    return bytes(digits[needed].tobytes())
