"""Deciding which episodes' videos share each of the few large files that v3.0 has."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from typing_extensions import Self

import rollreg as rr
from rollreg.codecs import Clip, PacketIndex
from rollreg_lerobot.schema import timestamps

_TOLERANCE = 1e-4  # The seconds by which LeRobot lets a frame miss the time that it asked for.
_HEADER_BYTES, _HEADER_BYTES_A_FRAME = 2000, 24  # At most, as `write_clips` makes it.


class EpisodeVideo(NamedTuple):
    """An episode's frames of one camera.

    Attributes:
        clips: Where they are. All have the same settings.
        draft: The part's file that has just these frames, unless they are still in the source.
    """

    clips: list[Clip]
    draft: Path | None = None

    @classmethod
    def of_draft(cls, path: Path) -> Self:
        """Describe a video that a part has written."""
        return cls([Clip(PacketIndex(rr.locate(path)))], path)

    @property
    def length(self) -> int:
        """The number of its frames."""
        return sum(len(clip.frames) for clip in self.clips)


def joinable_runs(
    videos: Iterable[EpisodeVideo], fps: float, limit: int
) -> Iterator[list[EpisodeVideo]]:
    """Divide a camera's videos, in their order, into those of each file.

    A file ends before it would pass `limit` bytes, where the encoder's settings change, and where
    LeRobot would no longer find the frames.
    """
    run: list[EpisodeVideo] = []
    frames = size = 0
    for video in videos:
        own_size = sum(map(Clip.nbytes, video.clips)) + video.length * _HEADER_BYTES_A_FRAME
        if run and not (
            _HEADER_BYTES + size + own_size <= limit
            and video.clips[0].settings() == run[0].clips[0].settings()
            and _lerobot_finds(frames, video.length, fps)
        ):
            yield run
            run, frames, size = [], 0, 0
        run.append(video)
        frames, size = frames + video.length, size + own_size
    yield run


def _lerobot_finds(first: int, length: int, fps: float) -> bool:
    """Return whether LeRobot accepts each frame of an episode that starts at this one.

    It compares times as float32, whose steps are wider than its tolerance after 1,024 seconds.
    """
    steps = np.arange(length)
    asked = (first / fps + timestamps(steps, fps).astype(np.float64)).astype(np.float32)
    return bool(abs(asked - timestamps(first + steps, fps)).max() < _TOLERANCE)
