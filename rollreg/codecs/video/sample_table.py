"""The table in an mp4's header that lists each packet of a track.

FFmpeg tells when a packet is shown only by reading it, so listing the packets of a file would cost
the whole file, which may be on a server. The header has the same facts in a few bytes a frame.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from rollreg.codecs.video.orientation import Orientation
from rollreg.sources.files import RangeReader
from rollreg.spec import Array, Rows

NORMAL_RATE = 1 << 16  # A playback rate of 1, in 16.16 fixed point.

_BOX = struct.Struct(">I4s")
_EDITS = [
    np.dtype([("duration", f">u{width}"), ("start", f">i{width}"), ("rate", ">i4")])
    for width in (4, 8)
]
_DISPLAY_BYTES = 44
_ENTRY_BYTES = 78  # The fixed fields of a video's sample entry, which its boxes follow.
_UNEXPECTED = (LookupError, ValueError, ZeroDivisionError, struct.error)


class Packets(NamedTuple):
    """A track's packets, in the order in which they are decoded.

    Attributes:
        offsets: Where each starts in the file.
        sizes: The bytes of each.
        ticks: When each is shown, in the track's own unit of time.
        keys: Whether decoding can start at each.
        shown: False for a packet that an edit hides, though other frames may refer to it.
    """

    offsets: Rows
    sizes: Rows
    ticks: Rows
    keys: Array
    shown: Array


class TrackDescription(NamedTuple):
    """What a new file has to repeat from the one that it takes packets from.

    Attributes:
        codec: The content of the box `stsd`, which has the codec and its parameters.
        display: The end of the box `tkhd`, which has the rotation and the size on screen.
    """

    codec: bytes
    display: bytes


class Track(NamedTuple):
    """What the header says of a track.

    Attributes:
        description: None if the header is unusual, or has several sets of the codec's parameters.
        packets: None if the table does not describe them all: the file is fragmented, its edits
            hide or repeat frames, or the table contradicts itself.
        header_changes: The codec's header, by each offset in the file from which another applies.
            None if there are several, and the table does not say where each applies.
    """

    description: TrackDescription | None
    packets: Packets | None
    header_changes: dict[int, bytes] | None


def read_track(reader: RangeReader, track: int) -> Track:
    """Describe a track and list its packets, from the header alone."""
    found = Track(None, None, {})
    with suppress(*_UNEXPECTED):
        movie = _movie_box(reader)
        trak = _track_boxes(movie, track)
        boxes, media = dict(_boxes(movie)), dict(_boxes(trak[b"mdia"]))
        table = dict(_boxes(dict(_boxes(media[b"minf"]))[b"stbl"]))
        is_fragmented = b"mvex" in boxes
        if struct.unpack_from(">I", table[b"stsd"], 4) == (1,):
            display = bytes(trak[b"tkhd"][-_DISPLAY_BYTES:])
            found = Track(TrackDescription(bytes(table[b"stsd"]), display), None, {})
        else:
            found = Track(None, None, None)  # This stands if the changes cannot be read.
            if not is_fragmented:
                found = Track(None, None, _header_changes(table))
        packets = _packets(table, reader.size)
        edits = dict(_boxes(trak.get(b"edts", memoryview(b"")))).get(b"elst")
        scale = _ticks_a_second(media[b"mdhd"]) / _ticks_a_second(boxes[b"mvhd"])
        if not is_fragmented and (edits is None or _shows_all(edits, packets.ticks, scale)):
            return found._replace(packets=packets)
    return found


def read_orientation(reader: RangeReader, track: int) -> Orientation:
    """Return how a track's frames are turned for display."""
    with suppress(*_UNEXPECTED):
        header = _track_boxes(_movie_box(reader), track)[b"tkhd"]
        return Orientation.of_matrix(bytes(header[-_DISPLAY_BYTES:]))
    return Orientation()


def _track_boxes(movie: memoryview, track: int) -> dict[bytes, memoryview]:
    return dict(_boxes([box for name, box in _boxes(movie) if name == b"trak"][track]))


def _header_changes(table: dict[bytes, memoryview]) -> dict[int, bytes]:
    """Return the header of H.264 or HEVC by the offset of each chunk that changes it."""
    entries = (dict(_boxes(entry[_ENTRY_BYTES:])) for _, entry in _boxes(table[b"stsd"][8:]))
    headers = [bytes(entry.get(b"avcC") or entry.get(b"hvcC") or b"") for entry in entries]
    first_chunks, _, numbers = _entries(table[b"stsc"], 3)
    changes = np.flatnonzero(np.diff(numbers, prepend=0))
    offsets = _chunk_offsets(table)[first_chunks[changes] - 1].tolist()
    return {at: headers[number - 1] for at, number in zip(offsets, numbers[changes], strict=True)}


def _box_header(data: bytes | memoryview, room: int) -> tuple[bytes, int, int]:
    """Return the name of the box that `data` starts with, and where its content starts and ends."""
    (size, name), start = _BOX.unpack_from(data), _BOX.size
    if size == 1:
        (size,), start = struct.unpack_from(">Q", data, start), start + 8
    if not start <= (size := size or room) <= room:
        raise ValueError("a box does not fit in the one around it")
    return name, start, size


def _movie_box(reader: RangeReader) -> memoryview:
    at = 0
    while True:
        room = reader.size - at
        name, start, stop = _box_header(reader.read(at, min(16, room)), room)
        if name == b"moov":
            return memoryview(reader.read(at + start, stop - start))
        at += stop


def _boxes(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """Yield the name and content of each box in `data`."""
    while len(data) >= _BOX.size:
        name, start, stop = _box_header(data, len(data))
        yield name, data[start:stop]
        data = data[stop:]


def _ticks_a_second(header: memoryview) -> int:
    return int(struct.unpack_from(">I", header, 20 if header[0] else 12)[0])


def _entries(box: memoryview, columns: int, dtype: str = ">u4", skip: int = 4) -> Rows:
    """Return a box's table as (columns, entries). Its count comes after `skip` bytes."""
    (count,) = struct.unpack_from(">I", box, skip)
    values = np.frombuffer(box, dtype, count * columns, skip + 4)
    return values.astype(np.int64).reshape(count, columns).T


def _expanded(box: memoryview, count: int) -> Rows:
    """Return a value for each packet, from a table of (how many packets, their value)."""
    repeats, values = _entries(box, 2, ">i4")
    if repeats.sum() != count:
        raise ValueError("the tables count different packets")
    return np.repeat(values, repeats)


def _packets(table: dict[bytes, memoryview], file_size: int) -> Packets:
    size, count = struct.unpack_from(">II", table[b"stsz"], 4)
    if size * count > file_size:
        raise ValueError("there are more packets than the file can hold")
    sizes = np.full(count, size) if size else _entries(table[b"stsz"], 1, skip=8)[0]
    durations = _expanded(table[b"stts"], count)
    ticks = durations.cumsum() - durations
    if b"ctts" in table:
        ticks += _expanded(table[b"ctts"], count)
    if sizes.min() == 0 or durations.min() < 0:
        raise ValueError("a packet is empty, or time runs backwards")
    keys = np.full(count, b"stss" not in table)
    if b"stss" in table:
        keys[_entries(table[b"stss"], 1)[0] - 1] = True
    return Packets(_offsets(table, sizes), sizes, ticks, keys, np.ones(count, bool))


def _chunk_offsets(table: dict[bytes, memoryview]) -> Rows:
    name, dtype = (b"co64", ">i8") if b"co64" in table else (b"stco", ">u4")
    return _entries(table[name], 1, dtype).ravel()


def _offsets(table: dict[bytes, memoryview], sizes: Rows) -> Rows:
    """Return where each packet starts. The file has chunks, in which packets lie end to end."""
    chunks = _chunk_offsets(table)
    firsts, counts, _ = _entries(table[b"stsc"], 3)
    in_chunk = counts[firsts.searchsorted(np.arange(len(chunks)) + 1, "right") - 1]
    if in_chunk.sum() != len(sizes):
        raise ValueError("the chunks do not hold the packets")
    before = sizes.cumsum() - sizes
    offsets: Rows = (chunks - before[in_chunk.cumsum() - in_chunk]).repeat(in_chunk) + before
    return offsets


def _shows_all(edit_list: memoryview, ticks: Rows, scale: float) -> bool:
    """Return whether the edits play every frame once. Their durations times `scale` are ticks."""
    (count,) = struct.unpack_from(">I", edit_list, 4)
    edits = np.frombuffer(edit_list, _EDITS[edit_list[0]], count, 8)
    ((duration, start, rate),) = edits[edits["start"] >= 0].tolist()  # The others are pauses.
    covered = start <= ticks.min() and ticks.max() < start + duration * scale
    return bool(covered and rate == NORMAL_RATE)
