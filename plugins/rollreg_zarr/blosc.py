"""Decoding a part of a Blosc chunk.

A chunk of Push-T's frames is 18 MB, of which a training sample needs 0.2 MB. Blosc compresses a
chunk as independent blocks, but numcodecs decodes only whole chunks. So the blocks that are wanted
get a header of their own, and numcodecs decodes that as a small chunk.
"""

import struct
from functools import cache
from typing import Any, NamedTuple

import rollreg as rr
from rollreg.codecs import Bytes

HEADER_SIZE = 16
_HEADER = struct.Struct("<4B3I")
_UNCOMPRESSED = 0x02
_OFFSET_SIZE = 4


class BloscHeader(NamedTuple):
    """Holds the first 16 bytes of a chunk. The sizes are in bytes."""

    version: int
    codec_version: int
    flags: int
    item_size: int
    decoded_size: int
    block_size: int
    stored_size: int


def read_header(start: Bytes, size: int, decoded_size: int | None, file: object) -> BloscHeader:
    """Parse and check a chunk's header. numcodecs trusts it, and would read past a cut file.

    Args:
        start: The chunk's first bytes.
        size: The length of the whole chunk.
        decoded_size: The length that it has to decode to, if that is known.
        file: What errors name.
    """
    if len(start) < HEADER_SIZE:
        raise rr.DataError(f"truncated: the chunk has only {size} bytes", file)
    header = BloscHeader(*_HEADER.unpack_from(start))
    if header.stored_size != size:
        problem = f"truncated or corrupt: the chunk has {size} bytes, not {header.stored_size}"
        raise rr.DataError(problem, file)
    if decoded_size not in (None, header.decoded_size) or not header.block_size:
        problem = f"corrupt: the chunk decodes to {header.decoded_size} bytes, not {decoded_size}"
        raise rr.DataError(problem, file)
    return header


def decode_range(chunk: memoryview, header: BloscHeader, start: int, stop: int) -> memoryview:
    """Return the bytes `start:stop` of the decoded chunk, decoding only the blocks that hold them.

    Raises:
        ValueError, RuntimeError: The chunk is damaged.
    """
    if header.flags & _UNCOMPRESSED:
        return chunk[HEADER_SIZE + start : HEADER_SIZE + stop]
    size = header.block_size
    count = -(-header.decoded_size // size)
    # Blosc refuses a chunk that is shorter than a block, so the short last one never goes alone.
    first = min(start // size, max(0, header.decoded_size // size - 1))
    last = -(-stop // size)
    if last - first < count:
        chunk = _chunk_of_blocks(chunk, header, first, last, count)
    return memoryview(_blosc().decompress(chunk))[start - first * size : stop - first * size]


@cache
def _blosc() -> Any:
    from numcodecs import blosc

    return blosc


def _chunk_of_blocks(
    chunk: memoryview, header: BloscHeader, first: int, last: int, count: int
) -> memoryview:
    """Return a valid chunk that holds only the blocks `first:last` of the `count` in `chunk`."""
    if HEADER_SIZE + _OFFSET_SIZE * count > len(chunk):
        raise ValueError("the table of blocks lies outside the chunk")
    offsets = struct.unpack_from(f"<{count}I", chunk, HEADER_SIZE)
    own = offsets[first:last]
    # Several threads leave the blocks in any order, so the next in the file is not the next one.
    low, final = min(own), max(own)
    high = min([offset for offset in offsets if offset > final], default=len(chunk))
    if high > len(chunk) or low >= high:
        raise ValueError("a block lies outside the chunk")
    lead = HEADER_SIZE + _OFFSET_SIZE * len(own)
    decoded_size = min(last * header.block_size, header.decoded_size) - first * header.block_size
    small = _HEADER.pack(*header[:4], decoded_size, header.block_size, lead + high - low)
    table = struct.pack(f"<{len(own)}I", *[offset - low + lead for offset in own])
    return memoryview(b"".join([small, table, chunk[low:high]]))
