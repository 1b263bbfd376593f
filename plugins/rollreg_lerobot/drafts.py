"""A part's files: all the encoding is done, but nothing is numbered yet.

LeRobot's counters run through the whole dataset, so they depend on the parts before, and on
which episodes those left out. They are added when the parts are assembled.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from itertools import repeat
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import rollreg as rr
from rollreg.codecs import Bytes, encode_jpeg, encode_png, image_format, write_clips
from rollreg_lerobot.batching import Group, groups, locate_steps
from rollreg_lerobot.copying import copied_statistics, video_edit
from rollreg_lerobot.depth import encode_tiff
from rollreg_lerobot.files import pyarrow
from rollreg_lerobot.info import LANGUAGE_PERSISTENT, TASK, TIMESTAMP, Feature
from rollreg_lerobot.language import language_to_arrow, retimed
from rollreg_lerobot.schema import Schema
from rollreg_lerobot.statistics import Gatherer, record_type, statistics_shape
from rollreg_lerobot.texts import SUBTASK, SUBTASK_INDEX
from rollreg_lerobot.timing import timestamps
from rollreg_lerobot.values import as_stored, images_to_arrow, to_arrow

_STEPS, _GROUPS, _STATISTICS = "steps.part", "groups.part", "statistics.part"


class Draft(NamedTuple):
    """A group of a part's episodes. Features have the names that LeRobot will know them by.

    Attributes:
        lengths: The steps of each episode.
        batches: Arrow's record batches, with the tables' columns. `task_index` and the schema's
            `numbered` columns still hold text.
        statistics: A record for each episode, with a member for each feature of numbers.
    """

    lengths: rr.Rows
    batches: Iterator[Any]
    statistics: rr.Array


def statistics_type(features: Mapping[str, Feature]) -> np.dtype[Any]:
    """Return the dtype of an episode's statistics of those features that are numbers."""
    numeric = {name: f for name, f in features.items() if f.spec.kind != "text" and f.spec.nbytes}
    return np.dtype([(name, record_type(statistics_shape(f))) for name, f in numeric.items()])


def _drafted_type(schema: Schema) -> np.dtype[Any]:
    return statistics_type({schema.columns[name]: f for name, f in schema.features.items()})


def video_file(folder: Path, schema: Schema, episode: int, camera: str) -> Path:
    """Return a part's file for an episode's video. The names of its patches start with this."""
    return folder / f"{episode}-{schema.stored('video').index(camera)}.part"


def write_drafts(data: rr.Dataset, folder: Path, schema: Schema) -> dict[str, list[str]]:
    """Write a part's episodes a batch at a time, and return its tasks and its subtasks."""
    texts: dict[str, dict[str, None]] = {TASK: {}, SUBTASK: {}}
    ipc, stream = pyarrow().ipc, None
    options = ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    copied = [name for name, camera in schema.cameras.items() if camera.is_copied]
    needed = [*schema.features, *schema.numbered.values(), *filter(None, [schema.task_field])]
    fields = [name for name in dict.fromkeys(needed) if name not in copied]
    with ExitStack() as stack:
        listing, steps, statistics = (
            stack.enter_context((folder / name).open("wb"))
            for name in (_GROUPS, _STEPS, _STATISTICS)
        )
        for group in groups(data, fields):
            count = 0
            with _GroupDrafter(data, group, folder, schema) as drafter:
                for values, positions in group.batches(data, fields):
                    batch = drafter.batch(values, positions)
                    if stream is None:
                        stream = ipc.new_stream(steps, batch.schema, options=options)
                        stack.enter_context(stream)
                    stream.write_batch(batch)
                    owners, _ = locate_steps(group.lengths, positions)
                    for _, column, text in first_texts(batch, schema, owners):
                        texts[SUBTASK if column == SUBTASK_INDEX else TASK][text] = None
                    count += 1
                statistics.write(drafter.finish().tobytes())
            listing.write(json.dumps([group.lengths.tolist(), count]).encode() + b"\n")
    return {kind: list(seen) for kind, seen in texts.items()}


def first_texts(batch: Any, schema: Schema, episodes: rr.Rows) -> list[tuple[int, str, str]]:
    """Return (episode, column, text) wherever a text begins in a draft's batch, by episode.

    Args:
        batch: The record batch.
        schema: Says which columns are text that will be numbered.
        episodes: The episode of each step.
    """
    found = list[tuple[int, str, str]]()
    for column in ("task_index", *schema.numbered):
        codes = batch[column].dictionary_encode().indices.to_numpy()
        steps = np.flatnonzero(np.diff(codes, prepend=-1) | np.diff(episodes, prepend=-1))
        texts = batch[column].take(steps).to_pylist()
        found += zip(episodes[steps].tolist(), repeat(column), texts)
    return sorted(found, key=itemgetter(0))


class _GroupDrafter(ExitStack):
    """Turns a group of episodes into record batches and videos, and gathers their statistics.

    Leaving it as a context manager closes any video that an error left unfinished.
    """

    def __init__(self, data: rr.Dataset, group: Group, folder: Path, schema: Schema) -> None:
        super().__init__()
        self._episodes, self._group, self._folder, self._schema = (
            data.episodes,
            group,
            folder,
            schema,
        )
        self._gatherers: dict[str, Gatherer] = {}
        self._videos: dict[str, tuple[ExitStack, Callable[[Iterable[Any]], None]]] = {}

    def batch(self, values: dict[str, rr.Array], steps: range) -> Any:
        """Return the record batch for some of the group's steps, and encode their frames."""
        schema, group = self._schema, self._group
        if schema.task_field:
            tasks = values[schema.task_field]
        else:
            own = [schema.episode_task(self._episodes[at]) for at in group.episodes]
            tasks = np.array(own, object)[locate_steps(group.lengths, steps)[0]]
        columns = {"task_index": self._column(tasks, schema.task_field, steps)}
        columns |= {c: self._column(values[n], n, steps) for c, n in schema.numbered.items()}
        for name, feature in schema.features.items():
            if name not in values or not feature.spec.nbytes:
                continue
            column, stored = schema.columns[name], as_stored(values[name])
            if feature.storage == "video":
                self._encode(name, stored, steps)
            elif feature.storage == "image":
                columns[column] = images_to_arrow(list(self._image_files(name, stored, steps)))
            else:
                columns[column] = self._column(stored, name, steps)
            if feature.spec.kind != "text":
                self._gatherers.setdefault(column, Gatherer(feature, group.lengths)).add(stored)
        return pyarrow().RecordBatch.from_pydict(columns)

    def _column(self, stored: rr.Array, field: str | None, steps: range) -> Any:
        """Return a column, or raise a `DataError` that names the episode with bad text."""
        try:
            if field is None or field not in self._schema.stored("language"):
                return to_arrow(stored)
            if field == LANGUAGE_PERSISTENT and self._schema.is_retimed:
                language_to_arrow(stored, field)  # This checks the text.
                pieces = self._group.pieces(steps)
                stored = np.concatenate([self._retimed(at, stored[rows]) for at, _, rows in pieces])
            return language_to_arrow(stored, field)
        except ValueError as error:
            is_unicode = isinstance(error, UnicodeError)
            problem = f"parquet holds only valid Unicode: {error}" if is_unicode else str(error)
            episode = self._episodes[self._first_with_bad_text(stored, steps)].id
            raise rr.DataError(problem, episode=episode, field=field) from error

    def _first_with_bad_text(self, texts: rr.Array, steps: range) -> int:
        for position, _, rows in self._group.pieces(steps):
            try:
                to_arrow(texts[rows])
            except UnicodeError:
                return position
        return self._group.episodes.start

    def _retimed(self, position: int, texts: rr.Array) -> rr.Array:
        old = self._episodes[position][TIMESTAMP]
        return retimed(texts, old, timestamps(np.arange(len(old)), self._schema.fps))

    def _encode(self, name: str, frames: rr.Array, steps: range) -> None:
        schema = self._schema
        codec = schema.cameras[name].codec
        assert codec, "a copied camera is not read"
        for position, own, rows in self._group.pieces(steps):
            if not own.start:
                stack, path = self.enter_context(ExitStack()), self._video_file(position, name)
                writing = codec.writing(path, (frames.shape[1], frames.shape[2]), schema.fps)
                self._videos[name] = stack, stack.enter_context(writing)
            stack, add = self._videos[name]
            add(frames[rows])
            if own.stop == len(self._episodes[position]):
                stack.close()

    def _video_file(self, position: int, camera: str) -> Path:
        return video_file(self._folder, self._schema, position, camera)

    def _image_files(self, name: str, frames: rr.Array, steps: range) -> Iterator[Bytes]:
        """Yield a file for each frame, which is the source's own wherever that will do."""
        camera = self._schema.cameras[name]
        if camera.feature.is_depth:
            yield from map(encode_tiff, frames)
            return
        for position, own, rows in self._group.pieces(steps):
            files = self._episodes[position].encoded(name, own.start, own.stop)
            for number, frame in enumerate(frames[rows]):
                if files and (camera.quality is None or image_format(files[number]) == "jpeg"):
                    yield files[number]
                else:
                    yield (
                        encode_jpeg(frame, camera.quality) if camera.quality else encode_png(frame)
                    )

    def finish(self) -> rr.Array:
        """Copy the cameras that are copied, and return the `statistics` of the group's `Draft`."""
        schema, episodes = self._schema, self._group.episodes
        records = np.zeros(len(episodes), _drafted_type(schema))
        for column, gatherer in self._gatherers.items():
            records[column] = gatherer.records()
        for name, camera in schema.cameras.items():
            if camera.is_copied:
                copies = [self._copy(position, name) for position in episodes]
                records[schema.columns[name]] = np.concatenate(copies)
        return records

    def _copy(self, position: int, name: str) -> rr.Array:
        schema, episode = self._schema, self._episodes[position]
        path, feature = self._video_file(position, name), schema.features[name]
        edit = video_edit(episode, name, feature, schema.is_v3)
        patches = edit.encode(path, schema.fps)
        if not schema.is_v3:  # Else the clips go straight into the file that they share.
            write_clips(path, edit.clips(path), schema.fps)
            for patch in patches:
                patch.unlink()
        return copied_statistics(episode, name, feature, schema.is_v3)


def read_drafts(folder: Path, schema: Schema) -> Iterator[Draft]:
    """Yield a part's groups of episodes. Use up each one's batches before asking for the next."""
    ipc, kind = pyarrow().ipc, _drafted_type(schema)
    with ExitStack() as stack:
        listing, steps, statistics = (
            stack.enter_context((folder / name).open("rb"))
            for name in (_GROUPS, _STEPS, _STATISTICS)
        )
        stream = ipc.open_stream(steps, options=ipc.IpcReadOptions(use_threads=False))
        for lengths, count in map(json.loads, listing):
            records = np.ndarray(len(lengths), kind, statistics.read(len(lengths) * kind.itemsize))
            yield Draft(
                np.array(lengths), (stream.read_next_batch() for _ in range(count)), records
            )
