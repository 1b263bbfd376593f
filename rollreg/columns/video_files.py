"""A camera with an mp4 file for each episode."""

from __future__ import annotations

import os
from collections.abc import Iterable

import numpy as np

from rollreg.codecs.video.mp4 import read_format
from rollreg.codecs.video.packet_index import PacketIndex
from rollreg.columns.ranges import Ranges
from rollreg.columns.video_column import VideoColumn
from rollreg.errors import DataError, FaultList, UsageError
from rollreg.sources.locating import locate
from rollreg.sources.source import Source
from rollreg.spec import Rows, Spec
from rollreg.support.threads import ordered_map
from rollreg.support.values import whole_number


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
