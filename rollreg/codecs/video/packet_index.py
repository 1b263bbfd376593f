"""Where each frame of a video is in its file, when it is shown, and where decoding it starts."""

from __future__ import annotations

from array import array
from collections.abc import Mapping
from typing import Any

import numpy as np

from rollreg.codecs.video.index_memory import ARRAYS_IN_MEMORY
from rollreg.codecs.video.mp4 import open_video, pyav, stream_format
from rollreg.codecs.video.parameter_sets import PARAMETER_TYPES, is_predicted, parameter_sets
from rollreg.codecs.video.sample_table import Packets, read_track
from rollreg.errors import DataError
from rollreg.sources.blame import blaming
from rollreg.sources.files import RangeReader
from rollreg.sources.source import Source
from rollreg.spec import Array, Rows

HIDDEN = -1

_ARRAYS = ("times", "offsets", "sizes", "packet_of", "frame_of", "start_of", "closed")


class PacketIndex:
    """The packets of an mp4 file's video. Making one decodes nothing, and leaves no file open.

    Packets are numbered in the order in which they are decoded, and frames in the order in which
    they are shown. The two differ in a video with B-frames.

    Args:
        file: The mp4 file.

    Attributes:
        file: The mp4 file.
        format: How the video is encoded.
        description: What a file with copies of its packets has to say, or None if none can.
        parameters: The parameter sets of H.264 or HEVC, by the first packet that they apply to.
        reorder_depth: How many frames a decoder has to hold back to give them in order.
        times: When each frame is shown, in seconds after the first.
        period: The usual time between frames, or None if there is only one.
        offsets: Where each packet starts in the file.
        sizes: The bytes of each packet.
        packet_of: Each frame's packet.
        frame_of: Each packet's frame, or `HIDDEN` if the file's edits hide it.
        start_of: For each frame, the key packet that the file says its decoding starts at.
        closed: Whether each packet is a key frame that is shown before all later packets.
        nbytes: Roughly the memory that the index takes.

    Raises:
        DataError: The file is missing, damaged, or has no frames.
    """

    def __init__(self, file: Source) -> None:
        self.file = file
        with open_video(file) as stream, file.reader() as reader:
            self.format = stream_format(stream, file)
            track = read_track(reader, stream.index)
            self.offsets, sizes, ticks, keys, shown = track.packets or _demux(stream)
            tick = float(stream.time_base)
        self.description = track.description
        if not shown.any():
            raise DataError("has a video stream without frames", file)
        in_order = np.flatnonzero(shown)[ticks[shown].argsort(kind="stable")]
        self.sizes = sizes.astype(np.uint32)
        self.packet_of = in_order.astype(np.int32)
        self.frame_of = np.full(len(ticks), HIDDEN, np.int32)
        self.frame_of[in_order] = np.arange(len(in_order))
        self.times: Array = (ticks[in_order] - ticks[in_order[0]]) * tick
        self.period = float(np.median(np.diff(self.times))) if len(in_order) > 1 else None
        self.start_of = _decoding_starts(ticks, keys)[in_order].astype(np.int32)
        self.closed: Array = keys & (ticks == np.minimum.accumulate(ticks[::-1])[::-1])
        self.reorder_depth = int((ticks.argsort(kind="stable") - np.arange(len(ticks))).max())
        self.parameters = self._parameter_sets(track.header_changes)
        arrays, self.nbytes = ARRAYS_IN_MEMORY.hold(file, [vars(self)[name] for name in _ARRAYS])
        vars(self).update(zip(_ARRAYS, arrays, strict=True))

    def _parameter_sets(self, header_changes: Mapping[int, bytes] | None) -> dict[int, bytes]:
        codec, headers = self.format.codec, {0: self.format.header}
        if codec not in PARAMETER_TYPES:  # The packets of other codecs repeat their parameters.
            return {0: b""}
        if header_changes is None:
            raise DataError("changes its encoder's settings at an unknown frame", self.file)
        for offset, header in header_changes.items():
            if (packet := int(self.offsets.searchsorted(offset))) < len(self.offsets):
                headers[packet] = header
        with blaming(self.file, "cannot be decoded"):
            return {packet: parameter_sets(codec, header) for packet, header in headers.items()}

    def parameters_at(self, packet: int) -> bytes:
        """Return the parameter sets that apply to a packet, as bytes to put in front of it."""
        return self.parameters[max(first for first in self.parameters if first <= packet)]

    def __len__(self) -> int:
        """Return the number of frames."""
        return len(self.times)

    def decoding_start(self, reader: RangeReader, frame: int) -> int:
        """Return the packet that a frame's decoding has to start at, passing false key frames."""
        start, codec, header = self.start_of.item(frame), self.format.codec, self.format.header
        while start and codec in PARAMETER_TYPES:
            if not is_predicted(self.read_data(reader, start), codec, header):
                break
            earlier = self.frame_of.item(start) - 1
            start = min(self.start_of.item(earlier), start - 1) if earlier >= 0 else 0
        return start

    def read_data(self, reader: RangeReader, packet: int) -> bytes:
        """Return a packet's bytes, from the open file."""
        return reader.read(self.offsets.item(packet), self.sizes.item(packet))

    def read_packet(self, reader: RangeReader, packet: int, prefix: bytes = b"") -> Any:
        """Return a packet as PyAV's object, with the padding that FFmpeg may read into."""
        data = prefix + self.read_data(reader, packet)
        padded = pyav().Packet(len(data))
        padded.update(data)
        return padded

    def require_stored(self, frames: Rows) -> None:
        """Raise a `DataError` if the file ends before the packets of these frames do."""
        packets = self.packet_of[frames]
        if (end := (self.offsets[packets] + self.sizes[packets]).max()) > self.file.size:
            problem = f"truncated: its frames need {end} bytes, but it has {self.file.size}"
            raise DataError(problem, self.file)


def _demux(stream: Any) -> Packets:
    """List a stream's packets by reading them all."""
    facts = array("q")
    for packet in stream.container.demux(stream):
        if packet.size and None not in (packet.pts, packet.pos) and not packet.is_corrupt:
            shown = not packet.is_discard
            facts.extend((packet.pos, packet.size, packet.pts, packet.is_keyframe, shown))
    offsets, sizes, ticks, keys, shown_flags = np.array(facts, np.int64).reshape(-1, 5).T
    return Packets(offsets.copy(), sizes.copy(), ticks, keys > 0, shown_flags > 0)


def _decoding_starts(ticks: Rows, keys: Array) -> Rows:
    """Return the key packet from which each packet can be decoded."""
    numbers = np.arange(len(keys))
    latest = np.maximum.accumulate(np.where(keys, numbers, 0))
    # A frame that is shown before its key frame refers to the group before that one too.
    return np.where(ticks < ticks[latest], latest[np.maximum(latest - 1, 0)], latest)
