"""Deciding which episodes' videos share each of the few large files that v3.0 has."""

from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from typing_extensions import Self

import rollreg as rr
from rollreg.codecs import Clip, PacketIndex
from rollreg_lerobot.timing import TOLERANCE, timestamps

_HEADER_BYTES, _HEADER_BYTES_A_FRAME = 2000, 24  # At most, as `write_clips` makes it.


class EpisodeVideo(NamedTuple):
    """An episode's frames of one camera.

    Attributes:
        clips: Where they are, perhaps with other frames before and after.
        lead: How many frames come before the episode's first.
        length: The episode's steps.
        draft: The part's file that has just these frames, if one does.
    """

    clips: list[Clip]
    lead: int
    length: int
    draft: Path | None = None

    @classmethod
    def of_draft(cls, path: Path) -> Self:
        """Describe a video that a part has written."""
        index = PacketIndex(rr.locate(path))
        return cls([Clip(index)], 0, len(index), path)

    def settings(self) -> Hashable:
        """Return a value that is equal for videos that can share a file."""
        return next(clip for clip in self.clips if not clip.is_patch).settings()


class JoinedVideo:
    """The videos of consecutive episodes, as one file.

    Attributes:
        clips: What the file is made of.
        starts: The frame at which each episode starts.
        draft: The part's file that is all of it already, if one is.
    """

    def __init__(self, first: EpisodeVideo) -> None:
        self.clips, self.starts, self.draft = list(first.clips), [first.lead], first.draft
        self._settings, self._end = first.settings(), first.lead + first.length
        self._frames = sum(len(clip.frames) for clip in first.clips)
        self._size = _HEADER_BYTES + sum(map(_size, first.clips))

    def try_to_add(self, video: EpisodeVideo, fps: float, limit: int) -> bool:
        """Add the next episode if the file can take it, and return whether it could."""
        shared = self._frames_shared_with(video)
        start = self._frames - shared + video.lead
        size = self._size + sum(map(_size, video.clips))
        if size > limit or video.settings() != self._settings:
            return False
        if not _lerobot_finds(start, video.length, fps):
            return False
        clips = list(video.clips)
        if shared:
            last = self.clips.pop()
            self._frames, self._size = self._frames - len(last.frames), self._size - _size(last)
            clips[0] = Clip(last.index, range(last.frames.start, clips[0].frames.stop))
        self.clips += clips
        self._frames += sum(len(clip.frames) for clip in clips)
        self._size += sum(map(_size, clips))
        self.starts.append(start)
        self.draft, self._end = None, start + video.length
        return True

    def _frames_shared_with(self, video: EpisodeVideo) -> int:
        """Return how many of its first frames the file ends with, as when an episode was cut."""
        last, own = self.clips[-1], video.clips[0]
        shared = last.frames.stop - own.frames.start
        continues = own.frames.start in last.frames and own.frames.stop >= last.frames.stop
        follows = self._frames - shared + video.lead >= self._end
        return shared if own.index.file == last.index.file and continues and follows else 0


def _size(clip: Clip) -> int:
    return clip.nbytes() + len(clip.frames) * _HEADER_BYTES_A_FRAME


def joined_videos(videos: Iterable[EpisodeVideo], fps: float, limit: int) -> Iterator[JoinedVideo]:
    """Divide a camera's videos, in their order, into files.

    A file ends before it would pass `limit` bytes, where the encoder's settings change, and where
    LeRobot would no longer find the frames.
    """
    file = None
    for video in videos:
        if not (file and file.try_to_add(video, fps, limit)):
            yield from filter(None, [file])
            file = JoinedVideo(video)
    yield from filter(None, [file])


def _lerobot_finds(first: int, length: int, fps: float) -> bool:
    """Return whether LeRobot accepts each frame of an episode that starts at this one.

    It compares times as float32, whose steps are wider than its tolerance after 1,024 seconds.
    """
    steps = np.arange(length)
    asked = (first / fps + timestamps(steps, fps).astype(np.float64)).astype(np.float32)
    return bool(abs(asked - timestamps(first + steps, fps)).max() < TOLERANCE)
