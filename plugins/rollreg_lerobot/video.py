"""A camera whose frames are in mp4 files, and which of them each step shows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

import rollreg as rr
from rollreg.codecs import PacketIndex
from rollreg.columns import PROCESS_CACHE, Block, StoredFrames, VideoColumn
from rollreg_lerobot.depth import DEPTH_PIXEL_FORMAT, millimetres
from rollreg_lerobot.index import Entry
from rollreg_lerobot.info import Feature, Info
from rollreg_lerobot.stated_statistics import StatedStatistics

_ROUNDING = 1.001  # Timestamps are float32, so one at just half a period may seem further.


class CameraVideo(VideoColumn):
    """A camera in video.

    An episode's clip is its share of a video. If the clip has a frame for each step, step i shows
    its frame i, as in GR00T. Otherwise a step shows the frame at its time, as in LeRobot.

    Args:
        name: The camera's name.
        feature: What its frames are.
        info: The dataset's `info.json`.
        entries: The dataset's episodes.
        timestamps: Each step's seconds since its clip began, if the tables say.

    Attributes:
        feature: What its frames are.
    """

    def __init__(
        self,
        name: str,
        feature: Feature,
        info: Info,
        entries: Sequence[Entry],
        timestamps: rr.Column | None,
    ) -> None:
        super().__init__(feature.spec, [entry.length for entry in entries])
        self.feature = feature
        self._name, self._fps, self._version = name, info.fps, info.version
        self._entries, self._timestamps = entries, timestamps
        self._lists = list(dict.fromkeys(entry.listed_in for entry in entries))
        self._statistics = StatedStatistics(info, self._lists, name, self.spec.fixed_shape[-1])

    def files(self, rows: rr.Rows) -> Iterable[rr.Source]:
        entries = (self._entries[episode] for episode, _, _ in self.episodes.partition(rows))
        videos = [span.file for entry in entries if (span := entry.videos.get(self._name))]
        tables = self._timestamps.files(rows) if self._timestamps is not None else ()
        return [*dict.fromkeys(videos), *tables, *self._lists, self._version.file]

    def blocks(self, rows: rr.Rows) -> Iterator[Block]:
        with self._naming_the_camera():
            yield from super().blocks(rows)

    def check(self, rows: rr.Rows, *, deep: bool) -> None:
        with self._naming_the_camera():
            super().check(rows, deep=deep)

    def video_frames(self, rows: rr.Rows) -> list[StoredFrames]:
        with self._naming_the_camera():
            return super().video_frames(rows)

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

    def frames(self, episode: int, steps: rr.Rows) -> tuple[PacketIndex, rr.Rows]:
        entry = self._entries[episode]
        if (span := entry.videos.get(self._name)) is None:
            raise rr.DataError(f"gives episode {entry.number} no video", entry.listed_in)
        self._version.require_unchanged(now=True)
        index = self.index(span.file)
        period = index.period or 1 / self._fps
        stop = span.start + entry.length * period if span.stop is None else span.stop
        clip = range(*index.times.searchsorted([span.start - period / 2, stop - period / 2]))
        if len(clip) == entry.length:
            return index, clip.start + steps

        def by_time() -> rr.Rows:
            return _frames_at(span.start + self._seconds(episode), index, clip, period)

        return index, PROCESS_CACHE.get(index, episode, by_time)[steps]

    def _seconds(self, episode: int) -> rr.Array:
        rows = np.arange(*self.episodes.bounds[episode : episode + 2])
        if self._timestamps is None:
            return np.arange(len(rows)) / self._fps
        return np.asarray(self._timestamps.read(rows), np.float64)


class DepthVideo(CameraVideo):
    """A depth camera in video, whose 12-bit codes are read as millimetres."""

    @cached_property
    def _depths(self) -> rr.Array:
        return millimetres(self.feature.details or {})

    def index(self, file: rr.Source) -> PacketIndex:
        index = super().index(file)
        if index.format.pixel_format != DEPTH_PIXEL_FORMAT:
            problem = f"expected depth as {DEPTH_PIXEL_FORMAT}, found {index.format.pixel_format}"
            raise rr.DataError(problem, file)
        return index

    def pixels(self, video: PacketIndex, frames: Iterable[int]) -> Iterator[rr.Array]:
        return (self._depths.take(codes, mode="clip") for codes in super().pixels(video, frames))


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
