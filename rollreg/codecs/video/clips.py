"""Copying runs of frames from videos into a new one, without decoding them."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np

from rollreg.codecs.video.mp4 import exact_rate
from rollreg.codecs.video.mp4_header import mp4_header
from rollreg.codecs.video.packet_index import PacketIndex
from rollreg.codecs.video.parameter_sets import IDR_TYPES, PARAMETER_TYPES, nal_units
from rollreg.spec import Rows

_COPIED_AT_ONCE = 4 << 20


class Clip:
    """Consecutive frames of a video.

    Args:
        index: The video.
        frames: Their numbers. By default, all.
    """

    def __init__(self, index: PacketIndex, frames: range | None = None) -> None:
        self.index, self.frames = index, frames or range(len(index))
        first = index.packet_of.item(self.frames.start)
        self.packets = range(first, first + len(self.frames))

    @classmethod
    def runs(cls, index: PacketIndex, frames: Rows) -> list[Clip]:
        """Divide some frames of a video, which keep their order, into as few clips as possible."""
        cuts = [0, *(np.flatnonzero(np.diff(frames) != 1) + 1).tolist(), len(frames)]
        return [cls(index, range(frames[a], frames[b - 1] + 1)) for a, b in pairwise(cuts)]

    def obstacle(self) -> str | None:
        """Say why its packets would not decode to the same frames elsewhere, if they would not."""
        resets = IDR_TYPES.get(self.index.format.codec)
        if not self.index.closed[self.packets.start] or (
            resets and resets.isdisjoint(kind for kind, _ in self._first_units)
        ):
            return "does not start on a key frame"
        if not np.array_equal(np.sort(self.order()), np.arange(len(self.frames))):
            return "ends on frames that refer to later ones"
        if self.index.description is None:
            return "is in a file whose encoder's settings change midway, or whose header is unusual"
        return None

    def settings(self) -> Hashable:
        """Return a value that is equal for clips that can follow one another in a file."""
        format = self.index.format
        kinds = PARAMETER_TYPES.get(format.codec, ())
        # Parameters within a packet replace the header's, also for the clips that follow.
        units = (unit for kind, unit in self._first_units if kind in kinds)
        return format, tuple(unit for unit in units if unit not in format.header)

    def nbytes(self) -> int:
        """Return the size of its packets."""
        return int(self.index.sizes[self.packets.start : self.packets.stop].sum())

    def order(self) -> Rows:
        """Return which of the clip's frames each of its packets is, counting from its first."""
        frames = self.index.frame_of[self.packets.start : self.packets.stop]
        return frames.astype(np.int64) - self.frames.start

    @cached_property
    def _first_units(self) -> list[tuple[int, bytes]]:
        """The type of each unit in the first packet, with its bytes if they are parameters."""
        codec, header = self.index.format.codec, self.index.format.header
        if codec not in IDR_TYPES:
            return []
        with self.index.file.reader() as reader:
            packet = self.index.read_data(reader, self.packets.start)
        units = nal_units(packet, codec, header)
        return [(kind, unit if kind in PARAMETER_TYPES[codec] else b"") for kind, unit in units]


def write_clips(path: Path, clips: Sequence[Clip], fps: float) -> None:
    """Write clips end to end as an mp4 file, whose frame n is at n / fps seconds.

    Args:
        path: The new file.
        clips: They have equal `settings`, and none has an `obstacle`.
        fps: The new file's frame rate, whatever the clips' files have.
    """
    description = clips[0].index.description
    assert description, "a clip without one has an obstacle"
    sizes, frames, keys, written = [], [], [], 0
    for clip in clips:
        order, packets = clip.order(), np.arange(clip.packets.start, clip.packets.stop)
        sizes.append(clip.index.sizes[packets])
        frames.append(written + order)
        keys.append(clip.index.start_of[clip.frames.start + order] == packets)
        written += len(order)
    table = np.concatenate(sizes), np.concatenate(frames), np.concatenate(keys)
    with path.open("wb") as file:
        file.write(mp4_header(description, *table, exact_rate(fps)))
        for clip in clips:
            with clip.index.file.reader() as reader:
                file.writelines(reader.read(*piece) for piece in _pieces(clip))


def _pieces(clip: Clip) -> Iterator[tuple[int, int]]:
    """Yield the (offset, size) of the runs of bytes that a clip's packets make up, in order."""
    packets = slice(clip.packets.start, clip.packets.stop)
    starts = clip.index.offsets[packets]
    stops = starts + clip.index.sizes[packets]
    gaps = np.flatnonzero(starts[1:] != stops[:-1])
    for start, stop in np.c_[starts[[0, *(gaps + 1)]], stops[[*gaps, -1]]].tolist():
        for at in range(start, stop, _COPIED_AT_ONCE):
            yield at, min(_COPIED_AT_ONCE, stop - at)
