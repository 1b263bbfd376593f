"""A part's files: all the encoding is done, but nothing is numbered yet.

LeRobot's counters run through the whole dataset, so they depend on the parts before, and on
which episodes those left out. They are added when the parts are assembled.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import rollreg as rr
from rollreg.codecs import encode_png
from rollreg_lerobot.encoding import Codec, VideoEncoder, encoding
from rollreg_lerobot.files import pyarrow
from rollreg_lerobot.info import TASK
from rollreg_lerobot.schema import Schema
from rollreg_lerobot.statistics import Summary, merge_into
from rollreg_lerobot.values import as_stored, images_to_arrow, to_arrow

_STEPS, _EPISODES = "steps.part", "episodes.part"


class Draft(NamedTuple):
    """One episode of a part. Features have the names that they are written under.

    Attributes:
        length: Its steps.
        batches: Arrow's record batches, with the tables' columns and the text of `task`.
        summaries: Of each feature that is numbers.
        videos: Each camera's file.
    """

    length: int
    batches: Iterator[Any]
    summaries: dict[str, Summary]
    videos: dict[str, Path]


def write_drafts(part: rr.Part, schema: Schema, codec: Codec | None) -> list[str]:
    """Write a part's episodes a chunk of steps at a time, and return their tasks."""
    tasks: dict[str, None] = {}
    ipc, stream = pyarrow().ipc, None
    options = ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with ExitStack() as stack:
        notes = stack.enter_context((part.folder / _EPISODES).open("w"))
        file = stack.enter_context((part.folder / _STEPS).open("wb"))
        for number, episode in enumerate(part.dataset.episodes):
            videos = {name: f"{number}-{i}.part" for i, name in enumerate(schema.stored("video"))}
            summaries: dict[str, Summary] = {}
            count = 0
            with ExitStack() as open_videos:
                encoders = {
                    name: open_videos.enter_context(
                        encoding(part.folder / path, codec, schema.features[name].spec, schema.fps)
                    )
                    for name, path in videos.items()
                    if codec
                }
                for batch in _batches(episode, schema, encoders, summaries):
                    if stream is None:
                        stream = ipc.new_stream(file, batch.schema, options=options)
                        stack.enter_context(stream)
                    stream.write_batch(batch)
                    tasks |= dict.fromkeys(batch[TASK].to_pylist())
                    count += 1
            kept = {name: summary.to_json() for name, summary in summaries.items()}
            files = {schema.names[name]: path for name, path in videos.items()}
            notes.write(json.dumps([len(episode), count, kept, files]) + "\n")
    return list(tasks)


def _batches(
    episode: rr.Episode,
    schema: Schema,
    encoders: Mapping[str, VideoEncoder],
    summaries: dict[str, Summary],
) -> Iterator[Any]:
    """Yield the episode's record batches. On the way, feed the encoders and the summaries."""
    stop = 0
    for chunk in episode.chunks():
        start, stop = stop, stop + len(next(iter(chunk.values())))
        if schema.task_field:
            tasks = chunk[schema.task_field]
        else:
            tasks = np.full(stop - start, schema.episode_task(episode), object)
        columns = {TASK: _column(tasks, episode, schema.task_field)}
        for name, feature in schema.features.items():
            if not feature.spec.nbytes:
                continue
            written, stored = schema.names[name], as_stored(chunk[name])
            if feature.storage == "values":
                columns[written] = _column(stored, episode, name)
            elif feature.storage == "image":
                files = episode.encoded(name, start, stop) or list(map(encode_png, stored))
                columns[written] = images_to_arrow(files)
            else:
                encoders[name].add(stored)
            if feature.spec.kind != "text":
                merge_into(summaries, {written: Summary.of(stored, feature)})
        yield pyarrow().record_batch(columns)


def _column(stored: rr.Array, episode: rr.Episode, field: str | None) -> Any:
    try:
        return to_arrow(stored)
    except UnicodeError as error:
        problem = f"parquet holds only valid Unicode: {error}"
        raise rr.DataError(problem, episode=episode.id, field=field) from error


def read_drafts(part: rr.Part) -> Iterator[Draft]:
    """A part's episodes. Each one's batches have to be used up before the next is asked for."""
    ipc = pyarrow().ipc
    with (part.folder / _EPISODES).open() as notes, (part.folder / _STEPS).open("rb") as file:
        stream = ipc.open_stream(file, options=ipc.IpcReadOptions(use_threads=False))
        for length, count, summaries, videos in map(json.loads, notes):
            yield Draft(
                length,
                (stream.read_next_batch() for _ in range(count)),
                {name: Summary.from_json(data) for name, data in summaries.items()},
                {name: part.folder / path for name, path in videos.items()},
            )
