"""The NAL units of H.264 and HEVC: their parameter sets, and which packets are intra frames.

A decoder needs the parameter sets before any frame. An mp4 file keeps them in its header, and
packets may carry more. A packet is a series of NAL units, each of which follows its length.
"""

import struct
from collections.abc import Iterator

# The types of NAL unit that hold parameter sets, and those of an IDR frame. An IDR frame makes a
# decoder forget all earlier frames, which other key frames do not.
PARAMETER_TYPES = {"h264": {7, 8}, "hevc": {32, 33, 34}}
IDR_TYPES = {"h264": {5}, "hevc": {19, 20}}

_H264_NON_IDR_SLICE, _H264_INTRA_SLICE_TYPES = 1, (2, 4, 7, 9)
_HEVC_INTER_TYPES = range(10)


def nal_units(packet: bytes, codec: str, header: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the type and the bytes of each NAL unit in a packet of a stream with this header."""
    width, at = length_width(codec, header), 0
    while at + width < len(packet):
        start = at + width
        at = start + int.from_bytes(packet[at:start], "big")
        kind = packet[start] & 31 if codec == "h264" else packet[start] >> 1 & 63
        yield kind, packet[start:at]


def is_predicted(packet: bytes, codec: str, header: bytes) -> bool:
    """Return whether a packet's frame refers to other frames.

    An encoder that uses intra refresh marks such frames as key frames. Decoding from one gives
    wrong pixels for a while, and no error.
    """
    if codec not in IDR_TYPES or header[:1] == b"\0":
        return False
    units = nal_units(packet, codec, header)
    if codec == "hevc":
        return any(kind in _HEVC_INTER_TYPES for kind, _ in units)
    slices = (unit for kind, unit in units if kind == _H264_NON_IDR_SLICE)
    return any(_slice_type(unit) not in _H264_INTRA_SLICE_TYPES for unit in slices)


def _slice_type(unit: bytes) -> int:
    """Return the second of the Exp-Golomb numbers that an H.264 slice header starts with."""
    bits = "".join(f"{byte:08b}" for byte in unit[1:9]) + "1"
    bits = bits[2 * bits.index("1") + 1 :] + "1"
    return int(bits[: 2 * bits.index("1") + 1], 2) - 1


def parameter_sets(codec: str, header: bytes) -> bytes:
    """Return a header's parameter sets as NAL units, to put in front of a packet.

    Raises:
        ValueError: The header is cut short.
    """
    if header[:1] == b"\0":  # It has start codes, as its packets do, and so is NAL units already.
        return header
    width = length_width(codec, header)
    try:
        units = list(_header_units(codec, header))
        return b"".join(len(unit).to_bytes(width, "big") + unit for unit in units)
    except (struct.error, OverflowError) as error:
        raise ValueError("the codec's header is damaged") from error


def length_width(codec: str, header: bytes) -> int:
    """Return the bytes that the length of a NAL unit takes in a packet."""
    at = 4 if codec == "h264" else 21
    return (int.from_bytes(header[at : at + 1], "big") & 3) + 1


def _header_units(codec: str, header: bytes) -> Iterator[bytes]:
    """Yield the units of an `avcC` or `hvcC` record, which has a counted list for each type."""
    if not header:
        return
    lists, at = (2, 5) if codec == "h264" else (struct.unpack_from("B", header, 22)[0], 23)
    count_format = ">B" if codec == "h264" else ">xH"
    for number in range(lists):
        (count,) = struct.unpack_from(count_format, header, at)
        at += struct.calcsize(count_format)
        if codec == "h264" and number == 0:
            count &= 31  # The upper bits are reserved.
        for _ in range(count):
            (size,) = struct.unpack_from(">H", header, at)
            yield struct.unpack_from(f"{size}s", header, at + 2)[0]
            at += 2 + size
