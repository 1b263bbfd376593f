"""A camera whose frames are in mp4 files, and which of them each step shows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

import rollreg as rr
from rollreg.columns import Block
from rollreg.media.packet_index import PacketIndex
from rollreg.media.video_decoding import decode_frames
from rollreg.storage.cache import PROCESS_CACHE
from rollreg.storage.ranges import Ranges, group_by
from rollreg.storage.stored_media import StoredVideo
from rollreg_lerobot.depth import DEPTH_PIXEL_FORMAT, millimetres
from rollreg_lerobot.index import Entry
from rollreg_lerobot.info import Feature, Info
from rollreg_lerobot.stated_statistics import StatedStatistics

_ROUNDING = 1.001  # Timestamps are float32, so one at just half a period may seem further.


class StoredFrames(NamedTuple):
    """Some steps of one episode, as frames of a video.

    Attributes:
        video: The video's index.
        frames: The frame that each step shows.
        camera: The column that they are from.
        whole_episode: The episode's number, if these are all its steps in order.
    """

    video: PacketIndex
    frames: rr.Rows
    camera: VideoColumn
    whole_episode: int | None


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
        statistics: What the dataset states of the camera in each episode.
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
        self.statistics = StatedStatistics(info, self._lists, name, self.spec.fixed_shape[-1])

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
                wanted = dict(group_by(frames))
                decoded = decode_frames(index, wanted, self._name, grey16=self._depths is not None)
                for pixels, own in zip(decoded, wanted.values(), strict=True):
                    if self._depths is not None:
                        pixels = self._depths.take(pixels, mode="clip")
                    yield Block(pixels[None], np.zeros_like(own), positions[own])

    def check(self, rows: rr.Rows, *, deep: bool) -> None:
        for episode, steps, _ in self._episodes.partition(rows):
            with self._naming_the_camera():
                index, frames = self._frames(episode, steps)
                index.require_stored(frames)

    def video_frames(self, rows: rr.Rows) -> list[StoredFrames]:
        episodes, steps = self._episodes.locate(rows)
        cuts, runs = np.flatnonzero(np.diff(episodes)) + 1, []
        for episode, own in zip(episodes[[0, *cuts]].tolist(), np.split(steps, cuts), strict=True):
            entry = self._entries[episode]
            whole = entry.number if np.array_equal(own, np.arange(entry.length)) else None
            with self._naming_the_camera():
                runs.append(StoredFrames(*self._frames(episode, own), self, whole))
        return runs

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
        # The stamp is taken anew, since an index of another version would give wrong packets.
        index = PROCESS_CACHE.get(self, (file, file.stamp()), lambda: self._new_index(file))
        self._version.require_unchanged()
        return index

    def _new_index(self, file: rr.Source) -> PacketIndex:
        self._version.require_unchanged(now=True)
        index = PacketIndex(file)
        if (size := (index.format.height, index.format.width)) != self.spec.shape[:2]:
            raise rr.DataError(f"expected {self.spec}, found frames of {size}", file)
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
