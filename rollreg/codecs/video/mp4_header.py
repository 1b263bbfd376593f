"""Making the header of an mp4 file whose packets are copied from other files.

FFmpeg's muxer takes a call from Python for each packet, which holds copying to a fraction of the
disk's speed. With the header made here from whole arrays, the packets are plain runs of bytes.
"""

import struct
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

from rollreg.codecs.video.sample_table import NORMAL_RATE, TrackDescription
from rollreg.spec import Array, Rows

_LEAST_TICKS_A_SECOND = 10_000  # As FFmpeg has it, so that tools which join files round alike.
_IDENTITY = struct.pack(">9i", 1 << 16, 0, 0, 0, 1 << 16, 0, 0, 0, 1 << 30)
_UNDETERMINED_LANGUAGE = 0x55C4
_FILE_TYPE = b"isom\0\0\2\0isomiso2mp41"


def mp4_header(
    description: TrackDescription, sizes: Rows, frames: Rows, keys: Array, rate: Fraction
) -> bytes:
    """Return all that comes before the packets, which follow end to end.

    Args:
        description: From a file that the packets come from.
        sizes: The bytes of each packet, in the order in which they are decoded.
        frames: The number of each packet's frame. Frame n is shown at n / rate seconds.
        keys: Whether each packet is a key frame.
        rate: Frames in a second.
    """
    ticks_a_second, period = rate.numerator, rate.denominator
    while ticks_a_second < _LEAST_TICKS_A_SECOND:
        ticks_a_second, period = 2 * ticks_a_second, 2 * period
    # No packet may be shown before it is decoded, so decoding runs some frames ahead.
    delays = (frames - np.arange(len(frames))) * period
    lead = -int(delays.min())
    tables = [
        _box(b"stsd", description.codec),
        _table(b"stts", [[len(sizes), period]]),
        _table(b"ctts", np.c_[np.ones_like(delays), delays + lead]) if lead else b"",
        _table(b"stss", np.flatnonzero(keys) + 1),
        _table(b"stsc", [[1, 1, 1]]),  # Each packet is a chunk of its own.
        _box(b"stsz", struct.pack(">8xI", len(sizes)), sizes.astype(">u4").tobytes()),
    ]

    def header(start: int) -> bytes:
        offsets = _table(b"co64", start + sizes.cumsum() - sizes, ">u8")
        timing = ticks_a_second, len(sizes) * period, lead
        movie = _movie(description, _box(b"stbl", *tables, offsets), *timing)
        return (
            _box(b"ftyp", _FILE_TYPE) + movie + struct.pack(">I4sQ", 1, b"mdat", 16 + sizes.sum())
        )

    return header(len(header(0)))


def _movie(
    description: TrackDescription, sample_table: bytes, ticks_a_second: int, ticks: int, lead: int
) -> bytes:
    """Return the box that describes a file of one video track. Its dates are left at zero."""
    timing = struct.pack(">B19xIQ", 1, ticks_a_second, ticks)  # Version 1 has 64-bit times.
    data_is_here = _box(b"dref", struct.pack(">4xI", 1), _box(b"url ", struct.pack(">I", 1)))
    media = _box(
        b"mdia",
        _box(b"mdhd", timing, struct.pack(">H2x", _UNDETERMINED_LANGUAGE)),
        _box(b"hdlr", struct.pack(">8x4s13x", b"vide")),
        _box(
            b"minf",
            _box(b"vmhd", struct.pack(">I8x", 1)),
            _box(b"dinf", data_is_here),
            sample_table,
        ),
    )
    enabled_track_1 = struct.pack(">B2xB16xI4xQ16x", 1, 3, 1, ticks)
    track = _box(
        b"trak",
        _box(b"tkhd", enabled_track_1, description.display),
        _box(b"edts", _box(b"elst", struct.pack(">B3xIQqi", 1, 1, ticks, lead, NORMAL_RATE))),
        media,
    )
    rate_and_volume = struct.pack(">iH10x", NORMAL_RATE, 1 << 8)
    next_track = struct.pack(">24xI", 2)
    return _box(b"moov", _box(b"mvhd", timing, rate_and_volume, _IDENTITY, next_track), track)


def _box(name: bytes, *content: bytes) -> bytes:
    return b"".join([struct.pack(">I4s", 8 + sum(map(len, content)), name), *content])


def _table(name: bytes, entries: ArrayLike, dtype: str = ">u4") -> bytes:
    values = np.asarray(entries).astype(dtype)
    return _box(name, struct.pack(">4xI", len(values)), values.tobytes())
