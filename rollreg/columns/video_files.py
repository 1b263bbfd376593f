"""Cameras whose frames are in mp4 files."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from rollreg.codecs.video.decoding import decode_frames
from rollreg.codecs.video.mp4 import pyav, read_format
from rollreg.codecs.video.packet_index import PacketIndex
from rollreg.columns.base import Block, Column
from rollreg.columns.cache import PROCESS_CACHE
from rollreg.columns.ranges import Ranges, group_by
from rollreg.errors import DataError, FaultList, UsageError
from rollreg.sources.changes import FileVersion
from rollreg.sources.locating import locate
from rollreg.sources.source import Source
from rollreg.spec import Array, Rows, Spec
from rollreg.support.threads import ordered_map
from rollreg.support.values import whole_number


class StoredFrames(NamedTuple):
    """Some steps of one episode, as frames of a video. `video_frames` returns a list of these.

    Attributes:
        video: The video's index.
        frames: The frame that each step shows.
        column: The column that they are from.
        episode: The episode's position in that column.
        steps: Which of its steps they are.
    """

    video: PacketIndex
    frames: Rows
    column: Column
    episode: int
    steps: Rows


class CameraVideos:
    """The videos of one camera, each indexed when it is first needed.

    Args:
        spec: What their frames have to be.
    """

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._versions: dict[Source, FileVersion] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_versions": dict(self._versions)}  # Another thread may add to it.

    def index(self, file: Source) -> PacketIndex:
        """Return a video's index.

        Raises:
            DataError: It is missing or damaged, has frames of another size, or has changed.
        """
        version = self._versions.get(file) or FileVersion(file)
        version.require_unchanged(now=True)
        index = PROCESS_CACHE.get(self, (file, version.stamp), lambda: PacketIndex(file))
        self._versions[file] = version
        if (size := (index.format.height, index.format.width)) != self._spec.shape[:2]:
            raise DataError(f"expected {self._spec}, found frames of {size}", file)
        return index


def frame_blocks(
    video: PacketIndex, frames: Rows, positions: Rows, camera: Hashable, *, grey16: bool = False
) -> Iterator[Block]:
    """Yield a block for each distinct frame, for the rows at these positions of a read.

    `camera` and `grey16` are as for `decode_frames`.
    """
    wanted = dict(group_by(frames))
    decoded = decode_frames(video, wanted, camera, grey16=grey16)
    for pixels, own in zip(decoded, wanted.values(), strict=True):
        yield Block(pixels[None], np.zeros_like(own), positions[own])


def episode_runs(episodes: Ranges, rows: Rows) -> Iterator[tuple[int, Rows]]:
    """Yield (episode, steps) for each run of rows within one episode, keeping their order."""
    owners, steps = episodes.locate(rows)
    starts = np.flatnonzero(np.diff(owners, prepend=-1))
    return zip(owners[starts].tolist(), np.split(steps, starts[1:]), strict=False)


class VideoColumn(Column):
    """A base for cameras whose steps are frames of videos. A subclass defines `frames` and `files`.

    It decodes any frames without playing the file, and lets writers copy them undecoded.

    Args:
        spec: What the frames have to be.
        lengths: The number of steps in each episode.

    Attributes:
        episodes: The rows of each episode.
    """

    access = "step"

    def __init__(self, spec: Spec, lengths: Sequence[int]) -> None:
        self.spec, self.episodes, self._videos = spec, Ranges(lengths), CameraVideos(spec)

    @abstractmethod
    def frames(self, episode: int, steps: Rows) -> tuple[PacketIndex, Rows]:
        """Return the `index` of an episode's video, and the frame that each of these steps shows.

        Raises:
            DataError: The video is damaged, or lacks a frame.
        """

    def index(self, file: Source) -> PacketIndex:
        """Return a video's index, which is made when it is first needed.

        Raises:
            DataError: It is missing or damaged, has frames of another size, or has changed.
        """
        return self._videos.index(file)

    def pixels(self, video: PacketIndex, frames: Iterable[int]) -> Iterator[Array]:
        """Yield these frames, which rise and do not repeat, as steps. By default they are RGB."""
        return decode_frames(video, frames, id(self))

    def __len__(self) -> int:
        return self.episodes.total

    def blocks(self, rows: Rows) -> Iterator[Block]:
        for episode, steps, positions in self.episodes.partition(rows):
            video, frames = self.frames(episode, steps)
            wanted = dict(group_by(frames))
            for pixels, own in zip(self.pixels(video, wanted), wanted.values(), strict=True):
                yield Block(pixels[None], np.zeros_like(own), positions[own])

    def decoded_with(self, row: int) -> range:
        """Return the rows of the row's episode whose decoding starts at the same key frame."""
        episode, rows = self.episodes.range_of(row)
        video, frames = self.frames(episode, np.arange(len(rows)))
        starts, step = video.start_of[frames], row - rows.start
        others = np.flatnonzero(starts != starts[step])
        first = others[others < step].max(initial=-1) + 1
        return rows[first : others[others > step].min(initial=len(rows))]

    def decoder_version(self) -> str:
        """Return the versions of FFmpeg's libraries."""
        return str(sorted(pyav().library_versions.items()))

    def check(self, rows: Rows, *, deep: bool) -> None:
        for episode, steps, _ in self.episodes.partition(rows):
            video, frames = self.frames(episode, steps)
            video.require_stored(frames)

    def video_frames(self, rows: Rows) -> list[StoredFrames]:
        """Return where these rows are stored, in their order."""
        return [
            StoredFrames(*self.frames(episode, steps), self, episode, steps)
            for episode, steps in episode_runs(self.episodes, rows)
        ]


class VideoFiles(VideoColumn):
    """A colour camera with an mp4 file for each episode, in which step i shows frame i.

    Steps are uint8 (H, W, 3), at the size of the first video. Any frames can be read without
    playing the file, and converting to LeRobot copies the video undecoded. A video that is missing,
    damaged or of another size is an error in its own episode only. This needs the `lerobot` extra.

    Args:
        files: Each episode's video.
        lengths: Each episode's steps, if something else says, such as a table of actions. A video
            with another number of frames is then an error in its episode. By default the frames
            are counted, which reads the header of every file.

    Attributes:
        lengths: What `Dataset` takes as its `lengths`.

    Raises:
        DataError: None of the videos can be read.
        UsageError: There are no files, or not one length for each.
    """

    def __init__(
        self,
        files: Iterable[Source | str | os.PathLike[str]],
        lengths: Iterable[int | DataError] | None = None,
    ) -> None:
        self._files = [file if isinstance(file, Source) else locate(file) for file in files]
        super().__init__(_spec_of_first(self._files), [])  # Counting the frames needs `index`.
        self.lengths = [
            length if isinstance(length, DataError) else whole_number("a length", length)
            for length in (ordered_map(self._count, self._files) if lengths is None else lengths)
        ]
        if len(self.lengths) != len(self._files):
            raise UsageError(f"got {len(self.lengths)} lengths for {len(self._files)} videos")
        self.episodes = Ranges([0 if isinstance(n, DataError) else n for n in self.lengths])

    def _count(self, file: Source) -> int | DataError:
        with (faults := FaultList()).catch():
            return len(self.index(file))
        return DataError.of(*faults)

    def frames(self, episode: int, steps: Rows) -> tuple[PacketIndex, Rows]:
        video, length = self.index(self._files[episode]), self.lengths[episode]
        if len(video) != length:
            raise DataError(f"has {len(video)} frames for {length} steps", video.file)
        return video, steps

    def files(self, rows: Rows) -> Iterable[Source]:
        return [self._files[episode] for episode, _, _ in self.episodes.partition(rows)]

    def fingerprint(self, rows: Rows) -> object:
        # Row numbers shift when an earlier video is repaired, but the other videos' frames stay.
        return type(self), self.episodes.locate(rows)


def _spec_of_first(files: list[Source]) -> Spec:
    """Return the spec of the frames in the first video that can be read."""
    if not files:
        raise UsageError("VideoFiles needs at least one file")
    faults = FaultList()
    for file in files:
        with faults.catch():
            format = read_format(file)
            return Spec((format.height, format.width, 3), np.uint8, "image")
    raise DataError.of(*faults)
