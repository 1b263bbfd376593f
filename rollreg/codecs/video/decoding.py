"""Decoding any frames of a video, with decoders that stay open between reads.

A decoder is fed packets from a `PacketIndex`, and so belongs to no file and holds no descriptor.
One decoder for each thread serves a shuffled read of thousands of files.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from rollreg.codecs.video.colour import RgbConverter
from rollreg.codecs.video.mp4 import COLOUR_TAGS, blaming_the_video, pyav
from rollreg.codecs.video.packet_index import PacketIndex
from rollreg.errors import DataError
from rollreg.sources.files import RangeReader
from rollreg.spec import Array

MAX_IDLE_DECODERS, MAX_IDLE_BYTES = 64, 512 << 20
_BYTES_A_PIXEL = 16  # A decoder holds about ten frames, at a byte and a half for each pixel.
_MAX_AHEAD = 32  # Once so many later frames have come out, the wanted one never will.


def decode_frames(
    index: PacketIndex,
    frames: Iterable[int],
    camera: Hashable,
    convert: Callable[[Any], Any] | None = None,
) -> Iterator[Any]:
    """Yield some frames of a video, from one pass through it.

    Args:
        index: The video.
        frames: The frames' numbers, best in rising order and without repeats.
        camera: Names the series of videos that this one is of. Each series has its own decoders,
            so that reading several in turn does not make each seek again.
        convert: Makes the result from one of PyAV's frames. By default that is RGB as it is
            displayed, uint8 (H, W, 3).

    Raises:
        DataError: A frame is damaged, or lies past the end of the file.
    """
    with index.file.reader() as reader, blaming_the_video(index.file):
        decoder = _IDLE.take(camera, index) or _Decoder(camera, index)
        for number in frames:
            frame = decoder.frame(index, reader, number)
            yield convert(frame) if convert else index.format.orientation.apply(decoder.rgb(frame))
    _IDLE.put(decoder)  # After an error its state is unknown, so it is dropped.


def grey_samples(frame: Any) -> Array:
    """Return a frame of one deep channel as uint16 (H, W, 1). A scaler would stretch 12 bits."""
    plane = frame.planes[0]
    rows = np.frombuffer(plane, "<u2").reshape(frame.height, plane.line_size // 2)
    return rows[:, : frame.width, None]


class _Decoder:
    """A decoder for one format, which continues from its position unless seeking is shorter."""

    def __init__(self, camera: Hashable, index: PacketIndex) -> None:
        format = index.format
        self.camera, self.format, self.reorder_depth = camera, format, index.reorder_depth
        self.nbytes = format.height * format.width * _BYTES_A_PIXEL
        self.index: PacketIndex | None = None
        self._context = context = pyav().CodecContext.create(format.decoder, "r")
        context.extradata = format.header or None
        context.options = {"has_b_frames": str(self.reorder_depth)}
        context.height, context.width = format.stored_size
        for tag, value in zip(COLOUR_TAGS, format.colour, strict=True):
            setattr(context, tag, value)
        # The loader's threads share out the frames, and a fork would lose threads of FFmpeg's.
        context.thread_count = 1
        context.open()
        self.rgb = RgbConverter()
        self._first_packet = 0
        self._next_packet: int | None = None  # None once it is drained.
        self._last_frame = -1
        self._ahead: dict[int, Any] = {}

    def can_read(self, camera: Hashable, index: PacketIndex) -> bool:
        """Return whether it belongs to this camera, and is set up for this video's encoding."""
        same_encoding = self.format == index.format and self.reorder_depth >= index.reorder_depth
        return self.camera == camera and same_encoding

    def frame(self, index: PacketIndex, reader: RangeReader, number: int) -> Any:
        """Decode the frame that has this number."""
        start = index.start_of.item(number)
        if not self._is_on_the_way(index, number, start):
            start = index.decoding_start(reader, number)
            if not self._is_on_the_way(index, number, start):
                self._restart(index, start)
        frame = self._advance(index, reader, number)
        if frame is None and start:  # Some files mark frames as key frames that are none.
            self._restart(index, 0)
            frame = self._advance(index, reader, number)
        if frame is None or frame.is_corrupt:
            raise DataError(f"frame {number} is corrupt", index.file)
        if (size := (frame.height, frame.width)) != self.format.stored_size:
            raise DataError(f"frame {number} is {size}, unlike the video's first", index.file)
        self._last_frame = number
        return frame

    def _is_on_the_way(self, index: PacketIndex, number: int, start: int) -> bool:
        if index is not self.index or number <= self._last_frame:
            return False
        reached = self._next_packet is not None and start <= self._next_packet
        return reached or number in self._ahead

    def _restart(self, index: PacketIndex, packet: int) -> None:
        self._context.flush_buffers()
        self.index, self._ahead = index, {}
        self._first_packet = self._next_packet = packet

    def _advance(self, index: PacketIndex, reader: RangeReader, number: int) -> Any:
        """Feed packets until a frame comes out, and return it, or None if it does not come."""
        own = index.packet_of.item(number)
        ahead = self._ahead = {n: frame for n, frame in self._ahead.items() if n >= number}
        while number not in ahead and len(ahead) < _MAX_AHEAD:
            if (packet := self._next_packet) is None:
                break
            # Draining gives the frames that are held back, without decoding the next group.
            if packet == len(index.closed) or (packet > own and index.closed[packet]):
                frames, self._next_packet = self._context.decode(None), None
            else:
                frames = self._feed(index, reader, packet, number)
                self._next_packet = packet + 1
            ahead.update((f.pts, f) for f in frames if f.pts is not None and f.pts >= number)
        return ahead.pop(number, None)

    def _feed(self, index: PacketIndex, reader: RangeReader, number: int, wanted: int) -> Any:
        """Decode one packet on the way to the frame `wanted`, and return what comes out."""
        # A decoder keeps its parameter sets through a flush, and another file may have set them.
        is_start = number == self._first_packet or number in index.parameters
        packet = index.read_packet(reader, number, index.parameters_at(number) if is_start else b"")
        packet.pts = frame = index.frame_of.item(number)
        if self.format.codec == "h264":  # In HEVC, a higher layer may refer to such a frame.
            self._context.skip_frame = "NONREF" if frame < wanted else "DEFAULT"
        return self._context.decode(packet)


class _IdleDecoders:
    """The decoders that no read is using. Those unused for longest go when there are too many."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        """Forget them all, and the lock, which a thread that a fork left behind may hold."""
        self.decoders: list[_Decoder] = []
        self._lock = threading.Lock()

    def take(self, camera: Hashable, index: PacketIndex) -> _Decoder | None:
        """Hand out a decoder that can read this video, best one that read it last."""
        with self._lock:
            fitting = [decoder for decoder in self.decoders if decoder.can_read(camera, index)]
            if not fitting:
                return None
            chosen = max(reversed(fitting), key=lambda decoder: decoder.index is index)
            self.decoders.remove(chosen)
            return chosen

    def put(self, decoder: _Decoder) -> None:
        """Keep a decoder for a later read."""
        with self._lock:
            self.decoders.append(decoder)
            while (
                len(self.decoders) > MAX_IDLE_DECODERS
                or sum(idle.nbytes for idle in self.decoders) > MAX_IDLE_BYTES
            ):
                del self.decoders[0]


_IDLE = _IdleDecoders()
os.register_at_fork(after_in_child=_IDLE.clear)
