"""A camera whose frames are in mp4 files, and which of them each step shows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

import rollreg as rr
from rollreg.codecs import PacketIndex
from rollreg.columns import (
    PROCESS_CACHE,
    Block,
    CameraVideos,
    Ranges,
    StoredFrames,
    StoredVideo,
    episode_runs,
    frame_blocks,
)
from rollreg_lerobot.depth import DEPTH_PIXEL_FORMAT, millimetres
from rollreg_lerobot.index import Entry
from rollreg_lerobot.info import Feature, Info
from rollreg_lerobot.stated_statistics import StatedStatistics

_ROUNDING = 1.001  # Timestamps are float32, so one at just half a period may seem further.


class VideoColumn(rr.Column, StoredVideo):
    """A camera in video.

    An episode's clip is its share of a video. If the clip has a frame for each step, step i shows
    its frame i, as in GR00T. Otherwise a step shows the frame at its time, as in LeRobot.

    Args:
        name: The camera's.
        feature: What its frames are.
        info: The dataset's `info.json`.
        entries: The dataset's episodes.
        timestamps: Each step's seconds since its clip began, if the tables say.

    Attributes:
        feature: As given.
    """

    access = "step"

    def __init__(
        self,
        name: str,
        feature: Feature,
        info: Info,
        entries: Sequence[Entry],
        timestamps: rr.Column | None,
    ) -> None:
        self.feature, self.spec = feature, feature.spec
        self._name, self._fps, self._version = name, info.fps, info.version
        self._depths = millimetres(feature.details or {}) if feature.is_depth_video else None
        self._entries, self._timestamps = entries, timestamps
        self._episodes = Ranges([entry.length for entry in entries])
        self._lists = list(dict.fromkeys(entry.listed_in for entry in entries))
        self._videos = CameraVideos(self.spec)
        self._statistics = StatedStatistics(info, self._lists, name, self.spec.fixed_shape[-1])

    def __len__(self) -> int:
        return self._episodes.total

    def files(self, rows: rr.Rows) -> Iterable[rr.Source]:
        entries = (self._entries[episode] for episode, _, _ in self._episodes.partition(rows))
        videos = [span.file for entry in entries if (span := entry.videos.get(self._name))]
        tables = self._timestamps.files(rows) if self._timestamps is not None else ()
        return [*dict.fromkeys(videos), *tables, *self._lists]

    def blocks(self, rows: rr.Rows) -> Iterator[Block]:
        for episode, steps, positions in self._episodes.partition(rows):
            with self._naming_the_camera():
                index, frames = self._frames(episode, steps)
                is_depth = self._depths is not None
                for block in frame_blocks(index, frames, positions, self._name, grey16=is_depth):
                    if self._depths is not None:
                        block = block._replace(data=self._depths.take(block.data, mode="clip"))
                    yield block

    def check(self, rows: rr.Rows, *, deep: bool) -> None:
        for episode, steps, _ in self._episodes.partition(rows):
            with self._naming_the_camera():
                index, frames = self._frames(episode, steps)
                index.require_stored(frames)

    def video_frames(self, rows: rr.Rows) -> list[StoredFrames]:
        with self._naming_the_camera():
            return [
                StoredFrames(*self._frames(episode, steps), self, episode, steps)
                for episode, steps in episode_runs(self._episodes, rows)
            ]

    def stated_statistics(self, run: StoredFrames) -> dict[str, Any] | None:
        """Return the statistics that the dataset states for a run, if it is a whole episode."""
        entry = self._entries[run.episode]
        whole = np.array_equal(run.steps, np.arange(entry.length))
        return self._statistics.of(entry.number) if whole else None

    @contextmanager
    def _naming_the_camera(self) -> Iterator[None]:
        try:
            yield
        except rr.DataError as error:
            error.locate(field=self._name)
            raise

    def _frames(self, episode: int, steps: rr.Rows) -> tuple[PacketIndex, rr.Rows]:
        """Return an episode's video, and the frame in it that each of these steps shows."""
        entry = self._entries[episode]
        if (span := entry.videos.get(self._name)) is None:
            raise rr.DataError(f"gives episode {entry.number} no video", entry.listed_in)
        index = self._index(span.file)
        period = index.period or 1 / self._fps
        stop = span.start + entry.length * period if span.stop is None else span.stop
        clip = range(*index.times.searchsorted([span.start - period / 2, stop - period / 2]))
        if len(clip) == entry.length:
            return index, clip.start + steps

        def by_time() -> rr.Rows:
            return _frames_at(span.start + self._seconds(episode), index, clip, period)

        return index, PROCESS_CACHE.get(index, episode, by_time)[steps]

    def _seconds(self, episode: int) -> rr.Array:
        rows = np.arange(*self._episodes.bounds[episode : episode + 2])
        if self._timestamps is None:
            return np.arange(len(rows)) / self._fps
        return np.asarray(self._timestamps.read(rows), np.float64)

    def _index(self, file: rr.Source) -> PacketIndex:
        self._version.require_unchanged(now=True)
        index = self._videos.index(file)
        if self._depths is not None and index.format.pixel_format != DEPTH_PIXEL_FORMAT:
            problem = f"expected depth as {DEPTH_PIXEL_FORMAT}, found {index.format.pixel_format}"
            raise rr.DataError(problem, file)
        return index


def _frames_at(times: rr.Array, index: PacketIndex, clip: range, period: float) -> rr.Rows:
    """Return the clip's frame that is within half a period of each time.

    Raises:
        DataError: Some time has none. The frames before it may be out of step too, since nothing
            says where one was dropped.
    """
    shown = index.times[clip.start : clip.stop]
    nearest = ((shown[:-1] + shown[1:]) / 2).searchsorted(times)
    distance = abs(shown[nearest] - times) if clip else np.full(len(times), np.inf)
    for step in np.flatnonzero(~(distance <= period / 2 * _ROUNDING))[:1]:
        problem = (
            f"lacks frame {step} of the episode: its clip has {len(clip)} frames for "
            f"{len(times)} steps, and none at {times[step]:.3f} s"
        )
        raise rr.DataError(problem, index.file)
    return np.asarray(clip.start + nearest, np.int64)
