"""Cameras that publish H.264 or HEVC, with one frame's packet in each message.

A topic's packets are copied into an mp4 file in the cache. From there they are read like any other
video: in any order, and undecoded by a conversion.
"""

import io
import re
from collections.abc import Iterator
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

import rollreg as rr
from rollreg.codecs import MAX_PIXELS, blaming, cached_file, pyav
from rollreg_rosbag.bag import Bag, Topic

_CODECS = {"h264": re.compile(r"\b(h\.?264|avc)\b"), "hevc": re.compile(r"\b(h\.?265|hevc)\b")}
_START_CODE = b"\0\0\1"
_PACKETS_PROBED = 12
_READ_AT_ONCE = 64
_TICK = Fraction(1, 30)  # Steps name their frames by number, so the file's rate means nothing.


class _UnitTypes(NamedTuple):
    """The types of a codec's NAL units that hold pictures, key frames and parameter sets."""

    pictures: range
    keys: range
    parameters: range


_UNIT_TYPES = {
    "h264": _UnitTypes(range(1, 6), range(5, 6), range(7, 9)),
    "hevc": _UnitTypes(range(22), range(16, 22), range(32, 35)),
}


def codec_named(format: str) -> str | None:
    """Return "h264" or "hevc" if a message's `format` names that codec."""
    return next((codec for codec, name in _CODECS.items() if name.search(format.lower())), None)


class PictureFinder:
    """Tells which of a stream's packets can be shown. A recording may start between key frames.

    Attributes:
        parameters: The latest parameter set of each type, with its start code.
        is_key: Whether the last packet was a key frame.
        has_parameters: Whether the last packet had every parameter set.
    """

    def __init__(self, codec: str) -> None:
        self.parameters: dict[int, bytes] = {}
        self.is_key = self.has_parameters = self._has_started = False
        self._codec = codec

    def __call__(self, packet: rr.Array) -> bool:
        """Take the next packet, and return whether it is a picture that can be decoded."""
        types, found = _UNIT_TYPES[self._codec], set()
        for unit in filter(None, packet.tobytes().split(_START_CODE)[1:]):
            found.add(type := unit[0] & 31 if self._codec == "h264" else unit[0] >> 1 & 63)
            if type in types.parameters:
                self.parameters[type] = b"\0" + _START_CODE + unit.rstrip(b"\0")
        self.is_key = not found.isdisjoint(types.keys)
        self.has_parameters = found.issuperset(types.parameters)
        self._has_started |= self.is_key and len(self.parameters) == len(types.parameters)
        return self._has_started and not found.isdisjoint(types.pictures)


def frame_spec(bag: Bag, topic: Topic, codec: str) -> rr.Spec:
    """Decode a topic's first few frames, and return their spec.

    Raises:
        ValueError: It has no key frame, or has B-frames.
    """
    av, frames = pyav(), []
    decoder = av.CodecContext.create(codec, "r")
    decoder.thread_count, decoder.options = 1, {"max_pixels": str(MAX_PIXELS)}
    for number, (data, _) in enumerate(islice(_packets(bag, topic, codec), _PACKETS_PROBED)):
        packet = av.Packet(len(data))  # This has the padding that FFmpeg may read into.
        packet.update(data)
        packet.pts = number
        frames += [(frame.pts, frame.height, frame.width) for frame in decoder.decode(packet)]
    frames += [(frame.pts, frame.height, frame.width) for frame in decoder.decode(None)]
    if not frames:
        raise ValueError(f"its {codec} stream has no key frame with parameter sets, in Annex B")
    if frames != sorted(frames):
        raise ValueError("its video has B-frames, so its messages are not in the order of time")
    return rr.Spec((*frames[0][1:], 3), np.uint8, "image")


def as_mp4(bag: Bag, name: str, topic: Topic, codec: str) -> rr.Source:
    """Return an mp4 file in the cache, whose frame n is the topic's nth decodable picture."""

    def write(path: Path) -> None:
        with blaming(bag.source, f"the video on {name} is damaged"):
            _write_mp4(path, codec, _packets(bag, topic, codec))

    for file in bag.files:
        file.version.require_unchanged()
    later_stamps = "".join(f" {file.version.stamp}" for file in bag.files[1:])
    purpose = f"video v1 of {name}{later_stamps}"
    return rr.locate(cached_file(bag.files[0].version.file, purpose, write))


def _packets(bag: Bag, topic: Topic, codec: str) -> Iterator[tuple[bytes, bool]]:
    """Yield each decodable picture, and whether it is a key frame. Those have the parameters."""
    finder = PictureFinder(codec)
    for start in range(0, len(topic.places), _READ_AT_ONCE):
        batch = bag.read(topic.places[start : start + _READ_AT_ONCE])
        for _, message in sorted(batch, key=lambda pair: pair[0]):
            if finder(data := topic.type.decode(message).data):
                lacks_parameters = finder.is_key and not finder.has_parameters
                prefix = b"".join(unit for _, unit in sorted(finder.parameters.items()))
                yield (prefix if lacks_parameters else b"") + data.tobytes(), finder.is_key


def _write_mp4(path: Path, codec: str, packets: Iterator[tuple[bytes, bool]]) -> None:
    av = pyav()
    with av.open(str(path), "w", format="mp4") as container:
        for number, (data, is_key) in enumerate(packets):
            if not number:
                with av.open(io.BytesIO(data), format=codec) as first:
                    stream = container.add_stream_from_template(first.streams.video[0], opaque=True)
            packet = av.Packet(len(data))
            packet.update(data)
            packet.stream, packet.time_base, packet.is_keyframe = stream, _TICK, is_key
            packet.pts, packet.dts, packet.duration = number, number, 1
            container.mux(packet)
