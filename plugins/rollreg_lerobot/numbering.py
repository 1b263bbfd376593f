"""Turning a part's drafts into parquet tables, with LeRobot's counters."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rollreg_lerobot.batching import locate_steps
from rollreg_lerobot.drafts import Draft, first_texts, read_drafts, statistics_type
from rollreg_lerobot.files import parquet, pyarrow
from rollreg_lerobot.info import TIMESTAMP
from rollreg_lerobot.layout import Layout, Listed
from rollreg_lerobot.schema import Schema
from rollreg_lerobot.statistics import Gatherer
from rollreg_lerobot.texts import SUBTASK_INDEX
from rollreg_lerobot.timing import timestamps

# Reading a step decodes its whole row group, and each group adds to the file's footer.
_GROUP_BYTES, _GROUP_BATCHES = 1 << 20, 256
_LISTED_BYTES = 4 << 20  # Of statistics, in one row group of the list of episodes.


class Numbered(NamedTuple):
    """What numbering a part gives.

    Attributes:
        lengths: The steps of each episode.
        tasks: The texts of each episode's tasks, in the order in which they first occur.
    """

    lengths: list[int]
    tasks: list[list[str]]


@dataclass(frozen=True)
class Numbering:
    """The numbering of one part. It keeps one row group in memory.

    Attributes:
        folder: The part's folder.
        part: Its place among the parts of its split.
        episode: The number of its first episode.
        step: The `index` of its first step.
        numbers: For each column that the drafts have as text, the number of each text.
        schema: What the split's fields become.
        layout: Where files go.
        statistics: A new file, which gets the record of each episode's statistics.
    """

    folder: Path
    part: int
    episode: int
    step: int
    numbers: Mapping[str, Mapping[str, int]]
    schema: Schema
    layout: Layout
    statistics: Path

    def run(self, root: Path) -> Numbered:
        """Write the part's tables into the dataset's folder."""
        result = Numbered([], [])
        images = {self.schema.columns[n]: {"_type": "Image"} for n in self.schema.stored("image")}
        # Without this, LeRobot 0.3 does not decode the images.
        metadata = {"huggingface": json.dumps({"info": {"features": images}})}
        for name, batches in groupby(self._batches(result), lambda pair: pair[0]):
            _write_table(root / name, (batch for _, batch in batches), metadata)
        return result

    def listed(self, result: Numbered) -> Iterator[Listed]:
        """Yield the part's episodes, some at a time, from what `run` returned."""
        kind, lengths = statistics_type(self.schema.written()), np.array(result.lengths)
        starts, count = self.step + lengths.cumsum() - lengths, -(-_LISTED_BYTES // kind.itemsize)
        with self.statistics.open("rb") as file:
            for first in range(0, len(lengths), count):
                own, records = slice(first, first + count), np.fromfile(file, kind, count)
                places = starts[own], lengths[own], result.tasks[own]
                yield Listed(self.episode + first, self.part, *places, records)

    def _batches(self, result: Numbered) -> Iterator[tuple[str, Any]]:
        """Yield each record batch, after the name of its file. On the way, add to `result`."""
        episode, step, kind = self.episode, self.step, statistics_type(self.schema.written())
        with self.statistics.open("wb") as file:
            for draft in read_drafts(self.folder, self.schema):
                tasks: list[dict[str, None]] = [{} for _ in draft.lengths]
                counted = {n: Gatherer(f, draft.lengths) for n, f in self.schema.counted.items()}
                for batch in self._numbered(draft, episode, step, tasks, counted):
                    yield from self.layout.tables(self.part, batch)
                records = np.zeros(len(tasks), kind)
                for name in kind.names or ():
                    is_counted = name in counted
                    records[name] = (
                        counted[name].records() if is_counted else draft.statistics[name]
                    )
                records.tofile(file)
                result.lengths.extend(draft.lengths.tolist())
                result.tasks.extend(map(list, tasks))
                episode, step = episode + len(tasks), step + int(draft.lengths.sum())

    def _numbered(
        self,
        draft: Draft,
        episode: int,
        step: int,
        tasks: list[dict[str, None]],
        statistics: Mapping[str, Gatherer],
    ) -> Iterator[Any]:
        """Yield a group's batches. On the way, add to its episodes' `tasks` and `statistics`."""
        done, time_type = 0, self.schema.counted[TIMESTAMP].spec.dtype
        for batch in draft.batches:
            owners, steps = locate_steps(draft.lengths, range(done, done + len(batch)))
            counters = {
                TIMESTAMP: timestamps(steps, self.schema.fps, time_type),
                "frame_index": steps,
                "episode_index": episode + owners,
                "index": step + done + np.arange(len(batch)),
            }
            for name, numbers in self.numbers.items():
                encoded = batch[name].dictionary_encode()
                texts, codes = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
                counters[name] = np.array([numbers[text] for text in texts], np.int64)[codes]
            for owner, column, text in first_texts(batch, self.schema, owners):
                if column != SUBTASK_INDEX:
                    tasks[owner][text] = None
            for name, values in counters.items():
                statistics[name].add(values)
            columns = {name: batch[name] for name in batch.schema.names if name not in counters}
            yield pyarrow().RecordBatch.from_pydict(columns | counters)
            done += len(batch)


def _write_table(path: Path, batches: Iterator[Any], metadata: Mapping[str, str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    pending = [next(batches)]
    schema, size = pending[0].schema.with_metadata(metadata), pending[0].nbytes
    # A dictionary would make one value of all the NaNs.
    options = {"compression": "zstd", "use_dictionary": False, "write_page_checksum": True}
    with parquet().ParquetWriter(path, schema, **options) as writer:

        def flush() -> None:
            table = pyarrow().Table.from_batches(pending, schema)
            groups = max(1, size // _GROUP_BYTES)
            writer.write_table(table, row_group_size=-(-len(table) // groups))

        for batch in batches:
            if size >= _GROUP_BYTES or len(pending) >= _GROUP_BATCHES:
                flush()
                pending, size = [], 0
            pending.append(batch)
            size += batch.nbytes
        flush()
