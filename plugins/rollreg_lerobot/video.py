"""A camera whose frames are in mp4 files."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

import numpy as np

import rollreg as rr
from rollreg.columns import Block
from rollreg.support import require
from rollreg_lerobot.depth import CODES, frame_codes
from rollreg_lerobot.index import Entry
from rollreg_lerobot.info import Info
from rollreg_lerobot.tables import partition

_TOLERANCE = 0.25  # How far a frame may lie from its place, in frames.


def exact_rate(fps: float) -> Fraction:
    """A frame rate as the fraction that it stands for, such as 30000/1001."""
    return Fraction(fps).limit_denominator(100_000)


class VideoColumn(rr.Column):
    """A step shows frame `clip.first + frame_index`. No file stays open between reads.

    Args:
        name: The camera's.
        info: The dataset's.
        entries: Its episodes.
        frame_index: That column.
    """

    access = "step"

    def __init__(
        self, name: str, info: Info, entries: Sequence[Entry], frame_index: rr.Column
    ) -> None:
        _, self.spec, self._depths = info.features[name]
        self._name, self._rate, self._frame_index = name, exact_rate(info.fps), frame_index
        self._edition = info.edition
        self._starts = np.cumsum([0, *(entry.length for entry in entries)])
        self._lists = list(dict.fromkeys(entry.listed_in for entry in entries))
        clips = [entry.clips[name] for entry in entries]
        files: dict[rr.Source, int] = {}
        self._file_of = np.array([files.setdefault(clip.file, len(files)) for clip in clips])
        self._files, self._firsts = list(files), np.array([clip.first for clip in clips])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def _episodes(self, rows: rr.Rows) -> rr.Rows:
        return self._starts.searchsorted(rows, "right") - 1

    def files(self, rows: rr.Rows) -> Iterable[rr.Source]:
        videos = np.unique(self._file_of[self._episodes(rows)])
        return [
            *(self._files[file] for file in videos),
            *self._frame_index.files(rows),
            *self._lists,
        ]

    def _by_file(self, rows: rr.Rows) -> Iterator[tuple[rr.Source, rr.Rows, rr.Rows]]:
        """Yield each file, the numbers of the frames in it, and their positions in `rows`."""
        episodes = self._episodes(rows)
        frames = self._firsts[episodes] + self._frame_index.read(rows).astype(np.int64)
        for file, put in partition(np.arange(len(self._files)), self._file_of[episodes]):
            yield self._files[file], frames[put], put

    def blocks(self, rows: rr.Rows) -> Iterator[Block]:
        reformatter = require("av.video.reformatter", "lerobot").VideoReformatter()
        for file, frames, positions in self._by_file(rows):
            with self._open(file) as video:
                for number in np.unique(frames).tolist():
                    frame = video.frame(number)
                    self._require_fit(frame, file)
                    if self._depths is None:
                        pixels = reformatter.reformat(frame, format="rgb24").to_ndarray()
                    else:
                        pixels = self._depths.take(frame_codes(frame), mode="clip")
                    put = positions[frames == number]
                    yield Block(pixels[None], np.zeros_like(put), put)

    def check(self, rows: rr.Rows, *, deep: bool) -> None:
        for file, frames, _ in self._by_file(rows):
            with self._open(file) as video:
                self._require_fit(video.frame(int(frames.max())), file)

    def _require_fit(self, frame: Any, file: rr.Source) -> None:
        if (frame.height, frame.width) != self.spec.shape[:2]:
            problem = f"expected {self.spec}, found frames of {(frame.height, frame.width)}"
            raise rr.DataError(problem, file)
        if self._depths is not None and frame.format.name != CODES:
            raise rr.DataError(f"expected depth as {CODES}, found {frame.format.name}", file)

    @contextmanager
    def _open(self, file: rr.Source) -> Iterator[_Video]:
        av = require("av", "lerobot")
        self._edition.require_unchanged()
        try:
            # Left to guess the format, FFmpeg could take the file for a list of URLs to fetch.
            with file.open("rb") as stream, av.open(stream, format="mp4") as container:
                yield _Video(container, self._rate, file)
        except rr.DataError as error:
            error.locate(field=self._name)
            raise
        except (av.FFmpegError, OSError) as error:
            problem = f"truncated, corrupt or not an mp4 video: {error.strerror or error}"
            raise rr.DataError(problem, file, field=self._name) from error


class _Video:
    """An open video, whose frames are asked for in rising order."""

    def __init__(self, container: Any, rate: Fraction, file: rr.Source) -> None:
        if not container.streams.video:
            raise rr.DataError("has no video stream", file)
        self._container, self._stream, self._file = container, container.streams.video[0], file
        if self._stream.codec_context is None:
            raise rr.DataError("has a video stream that FFmpeg has no decoder for", file)
        self._stream.codec_context.thread_count = 1  # The loader's threads share out the frames.
        self._ticks = 1 / (rate * self._stream.time_base)
        self._origin = self._stream.start_time or 0
        self._frames: Iterator[Any] = iter(())
        self._position: int | None = None
        self._run_up = 1

    def frame(self, number: int) -> Any:
        """Decode the frame that has this number."""
        # Decoding on is cheaper than seeking, unless the gap is longer than a seek's run-up.
        near = self._position is not None and number - self._position <= self._run_up
        found = self._advance(number) if near else None
        # In a stream that reorders its frames, a seek can land just past the one that is wanted.
        for start in (number, max(0, number - 2 * self._run_up - 16), 0):
            if found is None:
                self._container.seek(self._origin + round(start * self._ticks), stream=self._stream)
                self._frames, self._position = self._container.decode(self._stream), None
                found = self._advance(number)
        if found is None:
            rate = float(self._stream.average_rate or 0)
            problem = f"lacks frame {number}: it lists {self._stream.frames} at {rate:g} fps"
            raise rr.DataError(problem, self._file)
        self._position = number
        return found

    def _advance(self, number: int) -> Any:
        for count, frame in enumerate(self._frames, 1):
            place = (frame.pts - self._origin) / self._ticks
            if frame.is_corrupt:
                raise rr.DataError(f"frame {round(place)} is corrupt", self._file)
            if place >= number - _TOLERANCE:
                self._run_up = max(self._run_up, count)
                return frame if place <= number + _TOLERANCE else None
        return None
