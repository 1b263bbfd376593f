"""A part's files: all the encoding is done, but nothing is numbered yet.

LeRobot's counters run through the whole dataset, so they depend on the parts before, and on
which episodes those left out. They are added when the parts are assembled.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import rollreg as rr
from rollreg.codecs import (
    Bytes,
    Clip,
    VideoEncoder,
    encode_jpeg,
    encode_png,
    image_format,
    new_video,
    write_clips,
)
from rollreg_lerobot.copying import clips_to_copy, copied_statistics
from rollreg_lerobot.files import pyarrow
from rollreg_lerobot.layouts import Layout
from rollreg_lerobot.schema import Schema
from rollreg_lerobot.statistics import EpisodeStatistics, Summary
from rollreg_lerobot.values import as_stored, images_to_arrow, to_arrow

_STEPS, _EPISODES = "steps.part", "episodes.part"
_BATCH_STEPS = 1 << 16  # Small steps cost far more as Python's and Arrow's objects than as values.


class Draft(NamedTuple):
    """One episode of a part. Features have the names that LeRobot will know them by.

    Attributes:
        length: Its steps.
        batches: Arrow's record batches, with the tables' columns. Those that `numbered_columns`
            names still hold text.
        summaries: For each feature that is numbers, what the dataset's statistics are made from.
        statistics: For each feature, the episode's own.
    """

    length: int
    batches: Iterator[Any]
    summaries: dict[str, Summary]
    statistics: dict[str, dict[str, Any]]


def numbered_columns(schema: Schema) -> list[str]:
    """Return the columns that are numbers into the list of tasks."""
    return ["task_index", *schema.annotations]


def write_drafts(part: rr.Part, schema: Schema, layout: type[Layout]) -> list[str]:
    """Write a part's episodes a chunk of steps at a time, and return their tasks.

    Args:
        part: The episodes, and the folder for their files.
        schema: What their fields become.
        layout: The version that they are for.
    """
    tasks: dict[str, None] = {}
    ipc, stream = pyarrow().ipc, None
    options = ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with ExitStack() as stack:
        notes = stack.enter_context((part.folder / _EPISODES).open("w"))
        file = stack.enter_context((part.folder / _STEPS).open("wb"))
        for number, episode in enumerate(part.dataset.episodes):
            drafter, count = _EpisodeDrafter(episode, schema, layout), 0
            with ExitStack() as open_videos:
                drafter.begin_videos(partial(_video_file, part, number), open_videos)
                for batch in drafter.batches():
                    if stream is None:
                        stream = ipc.new_stream(file, batch.schema, options=options)
                        stack.enter_context(stream)
                    stream.write_batch(batch)
                    for column in numbered_columns(schema):
                        tasks |= dict.fromkeys(batch[column].unique().to_pylist())
                    count += 1
            notes.write(json.dumps([len(episode), count, *drafter.statistics()]) + "\n")
    return list(tasks)


def _video_file(part: rr.Part, episode: int, camera: int) -> Path:
    return part.folder / f"{episode}-{camera}.part"


def part_videos(
    part: rr.Part, schema: Schema, layout: Layout, camera: str
) -> Iterator[Path | list[Clip]]:
    """Yield each episode's video of a camera: the part's file, or else the source's clips."""
    position = schema.stored("video").index(camera)
    for number, episode in enumerate(part.dataset.episodes):
        if layout.joins_videos and schema.cameras[camera].is_copied:
            yield clips_to_copy(episode, camera)
        else:
            yield _video_file(part, number, position)


class _EpisodeDrafter:
    """Turns one episode into record batches and videos, and gathers its statistics on the way."""

    def __init__(self, episode: rr.Episode, schema: Schema, layout: type[Layout]) -> None:
        self._episode, self._schema, self._layout = episode, schema, layout
        self._statistics = EpisodeStatistics(len(episode), layout.has_quantiles)
        self._encoders: dict[str, VideoEncoder] = {}
        self._copied: dict[str, dict[str, Any]] = {}  # The statistics of each copied camera.

    def begin_videos(self, file_of: Callable[[int], Path], stack: ExitStack) -> None:
        """Copy the cameras that are copied, and open the others' files until `stack` closes."""
        episode, schema, quantiles = self._episode, self._schema, self._layout.has_quantiles
        for number, name in enumerate(schema.stored("video")):
            feature, codec = schema.features[name], schema.cameras[name].codec
            if codec:
                encoder = new_video(file_of(number), codec, feature.spec, schema.fps)
                self._encoders[name] = stack.enter_context(encoder)
                continue
            clips = clips_to_copy(episode, name)
            if not self._layout.joins_videos:  # Else they go straight into their joined file.
                write_clips(file_of(number), clips, schema.fps)
            self._copied[name] = copied_statistics(episode, name, feature, quantiles)

    def batches(self) -> Iterator[Any]:
        """Yield the episode's record batches, and feed the encoders."""
        fields = [name for name in self._episode if name not in self._copied]
        done = 0
        for chunk in self._episode.chunks(fields) if fields else [{}]:
            length = len(chunk[fields[0]]) if fields else len(self._episode)
            for start in range(0, length, _BATCH_STEPS):
                steps = range(done + start, done + min(start + _BATCH_STEPS, length))
                own = {name: values[start : start + len(steps)] for name, values in chunk.items()}
                yield pyarrow().RecordBatch.from_pydict(
                    self._text_columns(own, steps) | self._columns(own, steps)
                )
            done += length

    def _text_columns(self, chunk: Mapping[str, rr.Array], steps: range) -> dict[str, Any]:
        schema = self._schema
        if schema.task_field:
            tasks = chunk[schema.task_field]
        else:
            tasks = np.full(len(steps), schema.episode_task(self._episode), object)
        annotations = {c: self._column(chunk[name], name) for c, name in schema.annotations.items()}
        return {"task_index": self._column(tasks, schema.task_field), **annotations}

    def _columns(self, chunk: Mapping[str, rr.Array], steps: range) -> dict[str, Any]:
        columns = {}
        for name, feature in self._schema.features.items():
            if not feature.spec.nbytes or name in self._copied:
                continue
            column, stored = self._schema.columns[name], as_stored(chunk[name])
            if feature.storage == "values":
                columns[column] = self._column(stored, name)
            elif feature.storage == "image":
                columns[column] = images_to_arrow(self._image_files(name, stored, steps))
            else:
                self._encoders[name].add(stored)
            if feature.spec.kind != "text":
                self._statistics.add(column, stored, feature)
        return columns

    def _column(self, stored: rr.Array, field: str | None) -> Any:
        try:
            return to_arrow(stored)
        except UnicodeError as error:
            problem = f"parquet holds only valid Unicode: {error}"
            raise rr.DataError(problem, episode=self._episode.id, field=field) from error

    def _image_files(self, name: str, frames: rr.Array, steps: range) -> list[Bytes]:
        """Return a file for each frame, which is the source's own wherever that will do."""
        quality = self._schema.cameras[name].quality
        files = self._episode.encoded(name, steps.start, steps.stop)
        if quality is None:
            return list(files or map(encode_png, frames))
        return [
            files[n] if files and image_format(files[n]) == "jpeg" else encode_jpeg(frame, quality)
            for n, frame in enumerate(frames)
        ]

    def statistics(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the `summaries` and `statistics` of its `Draft`, as JSON data."""
        copied = {self._schema.columns[name]: entry for name, entry in self._copied.items()}
        summaries = self._statistics.summaries | {
            column: Summary.from_entry(entry, len(self._episode))
            for column, entry in copied.items()
        }
        as_json = {column: summary.to_json() for column, summary in summaries.items()}
        return as_json, self._statistics.entries() | copied


def read_drafts(part: rr.Part) -> Iterator[Draft]:
    """Yield a part's episodes. Use up each one's batches before asking for the next."""
    ipc = pyarrow().ipc
    with (part.folder / _EPISODES).open() as notes, (part.folder / _STEPS).open("rb") as file:
        stream = ipc.open_stream(file, options=ipc.IpcReadOptions(use_threads=False))
        for length, count, summaries, statistics in map(json.loads, notes):
            yield Draft(
                length,
                (stream.read_next_batch() for _ in range(count)),
                {name: Summary.from_json(data) for name, data in summaries.items()},
                statistics,
            )
