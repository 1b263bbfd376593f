"""Joining episodes' videos: within a part, and then into the few large files that v3.0 has."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

import rollreg as rr
from rollreg.media.clips import Clip, write_clips
from rollreg.media.packet_index import PacketIndex
from rollreg_lerobot.schema import timestamps

_TOLERANCE = 1e-4  # The seconds by which LeRobot lets a frame miss the time that it asked for.
_HEADER_BYTES, _HEADER_BYTES_A_FRAME = 2000, 24  # At most, as `write_clips` makes it.


class DraftVideo(NamedTuple):
    """An episode's frames in one of a part's videos."""

    file: Path
    first: int
    length: int


class PartCopier:
    """Copies a camera's clips into a part's videos. Call `flush` after the last.

    Args:
        fps: The videos' frame rate.
        join: Whether episodes may share a video. Few files are far quicker to sync and delete.
    """

    def __init__(self, fps: float, join: bool) -> None:
        self._fps, self._join = fps, join
        self._clips: list[Clip] = []
        self._file, self._frames = Path(), 0

    def add(self, clips: list[Clip], new_file: Path) -> DraftVideo:
        """Add an episode's clips, to the last video if they fit there and else to `new_file`."""
        if not (self._join and self._clips and clips[0].settings() == self._clips[0].settings()):
            self.flush()
            self._file = new_file
        video = DraftVideo(self._file, self._frames, sum(len(clip.frames) for clip in clips))
        self._clips += clips
        self._frames += video.length
        return video

    def flush(self) -> None:
        """Write the last video."""
        if self._clips:
            write_clips(self._file, self._clips, self._fps)
        self._clips, self._frames = [], 0


def joinable_runs(videos: Iterable[DraftVideo], fps: float, limit: int) -> Iterator[list[Clip]]:
    """Divide a camera's videos, in their order, into the clips of each file.

    A file ends before it would pass `limit` bytes, where the encoder's settings change, and where
    LeRobot would no longer find the frames.
    """
    run: list[Clip] = []
    frames = size = 0
    index_of = lru_cache(1)(lambda path: PacketIndex(rr.locate(path)))
    for path, first, length in videos:
        clip = Clip(index_of(path), range(first, first + length))
        own_size = clip.nbytes() + length * _HEADER_BYTES_A_FRAME
        if run and not (
            _HEADER_BYTES + size + own_size <= limit
            and clip.settings() == run[0].settings()
            and _lerobot_finds(frames, length, fps)
        ):
            yield run
            run, frames, size = [], 0, 0
        run.append(clip)
        frames, size = frames + length, size + own_size
    yield run


def _lerobot_finds(first: int, length: int, fps: float) -> bool:
    """Return whether LeRobot accepts each frame of an episode that starts at this one.

    It compares times as float32, whose steps are wider than its tolerance after 1,024 seconds.
    """
    steps = np.arange(length)
    asked = (first / fps + timestamps(steps, fps).astype(np.float64)).astype(np.float32)
    return bool(abs(asked - timestamps(first + steps, fps)).max() < _TOLERANCE)
