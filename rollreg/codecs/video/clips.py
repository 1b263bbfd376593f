"""Copying runs of frames from videos into a new one, without decoding them."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from rollreg.codecs.video.mp4 import exact_rate
from rollreg.codecs.video.mp4_header import mp4_header
from rollreg.codecs.video.packet_index import PacketIndex
from rollreg.codecs.video.parameter_sets import IDR_TYPES, PARAMETER_TYPES, nal_units
from rollreg.spec import Rows

_COPIED_AT_ONCE = 4 << 20


class Clip:
    """Consecutive frames of a video, which `write_clips` can copy if they decode by themselves.

    Args:
        index: The video.
        frames: Their numbers. By default, all.
        is_patch: Whether its key frames carry their own parameters, so that it can lie between
            the clips of another video.
    """

    def __init__(
        self, index: PacketIndex, frames: range | None = None, *, is_patch: bool = False
    ) -> None:
        self.index, self.frames, self.is_patch = index, frames or range(len(index)), is_patch
        first = index.packet_of.item(self.frames.start)
        self.packets = range(first, first + len(self.frames))

    def copyable(self, before: int = 0, after: int = 0) -> Clip | None:
        """Return the nearest clip that starts on a key frame and refers to no frame outside it.

        Args:
            before: How many frames earlier it may start. If that is not enough, it starts later.
            after: How many frames later it may end. If that is not enough, it ends earlier.

        Returns:
            None if no such clip has any of these frames.
        """
        index, start, stop = self.index, self.frames.start, self.frames.stop
        if index.description is None:
            return None
        earliest = max(0, start - before)
        keys = earliest + np.flatnonzero(index.closed[index.packet_of[earliest:stop]])
        nearest_first = np.r_[keys[keys <= start][::-1], keys[keys > start]].tolist()
        clips = (Clip(index, range(key, min(stop + after, len(index)))) for key in nearest_first)
        if (clip := next((clip for clip in clips if clip._resets_decoder()), None)) is None:
            return None
        order = clip.order()
        is_whole = np.maximum.accumulate(order) == np.arange(len(order))
        ends = (
            clip.frames.start + 1 + np.flatnonzero(is_whole & (np.minimum.accumulate(order) >= 0))
        )
        end = ends.item(min(int(ends.searchsorted(stop)), len(ends) - 1))
        return Clip(index, range(clip.frames.start, end)) if end > start else None

    def _resets_decoder(self) -> bool:
        """Return whether its first frame, a key frame, makes a decoder forget all earlier ones."""
        resets = IDR_TYPES.get(self.index.format.codec)
        return not resets or any(kind in resets for kind, _ in self._first_units)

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
        clips: Each decodes by itself, as the result of `Clip.copyable` does. All but the patches
            have equal `settings`.
        fps: The new file's frame rate, whatever the clips' files have.
    """
    description = next(clip for clip in clips if not clip.is_patch).index.description
    assert description, "a clip without one is not copyable"
    sizes, frames, keys, written = [], [], [], 0
    for clip in clips:
        order, packets = clip.order(), np.arange(clip.packets.start, clip.packets.stop)
        sizes.append(clip.index.sizes[packets].astype(np.int64))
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
