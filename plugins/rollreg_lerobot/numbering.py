"""Turning a part's drafts into parquet tables, with LeRobot's counters."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

import rollreg as rr
from rollreg_lerobot.drafts import Draft, numbered_columns, read_drafts
from rollreg_lerobot.files import parquet, pyarrow
from rollreg_lerobot.info import COUNTERS, TIMESTAMP, Feature
from rollreg_lerobot.layouts import Layout, Written
from rollreg_lerobot.schema import Schema, timestamps
from rollreg_lerobot.statistics import EpisodeStatistics, Summary, merge_into
from rollreg_lerobot.table_files import NUMBER

# Reading a step decodes its whole row group, and each group adds to the file's footer.
_GROUP_BYTES, _GROUP_BATCHES = 1 << 20, 256


_ALL_COUNTERS = "counters"  # Their statistics are gathered as one vector's, which is quicker.


def counted_features(schema: Schema) -> dict[str, Feature]:
    """Return the features whose values the writer works out itself."""
    counters = dict.fromkeys([*COUNTERS, *schema.annotations], Feature("values", NUMBER))
    return {TIMESTAMP: Feature("values", rr.Spec((), np.float32)), **counters}


@dataclass(frozen=True)
class Numbering:
    """The numbering of one part. It keeps one row group in memory.

    Attributes:
        part: The part.
        number: Its place among the parts of its split.
        episode: The number of its first episode.
        step: The `index` of its first step.
        tasks: The number of each text.
        schema: What the split's fields become.
        layout: Where files go.
        listing: A new file, which gets a JSON line with each episode's `Written`.
    """

    part: rr.Part
    number: int
    episode: int
    step: int
    tasks: Mapping[str, int]
    schema: Schema
    layout: Layout
    listing: Path

    def run(self, root: Path) -> dict[str, Summary]:
        """Write the part's tables into the dataset's folder, and return each feature's summary."""
        totals: dict[str, Summary] = {}
        images = {self.schema.columns[n]: {"_type": "Image"} for n in self.schema.stored("image")}
        # Without this, LeRobot 0.3 does not decode the images.
        metadata = {"huggingface": json.dumps({"info": {"features": images}})}
        for name, batches in groupby(self._batches(totals), lambda pair: pair[0]):
            _write_table(root / name, (batch for _, batch in batches), metadata)
        return totals

    def _batches(self, totals: dict[str, Summary]) -> Iterator[tuple[str, Any]]:
        """Yield each record batch, after the name of its file. On the way, add to `totals`."""
        start, counters = self.step, list(counted_features(self.schema))
        with self.listing.open("w") as listing:
            for number, draft in enumerate(read_drafts(self.part), self.episode):
                tasks: dict[str, None] = {}
                counted = EpisodeStatistics(draft.length, self.layout.has_quantiles)
                for batch in self._numbered(draft, number, start, tasks, counted):
                    yield self.layout.table(self.number, number), batch
                summaries, entries = counted.by_element(_ALL_COUNTERS, counters)
                stats = draft.statistics | entries
                written = Written(number, self.number, start, draft.length, list(tasks), stats)
                listing.write(json.dumps(written) + "\n")
                merge_into(totals, draft.summaries | summaries)
                start += draft.length

    def _numbered(
        self,
        draft: Draft,
        number: int,
        start: int,
        tasks: dict[str, None],
        statistics: EpisodeStatistics,
    ) -> Iterator[Any]:
        """Yield an episode's batches. On the way, add to its `tasks` and `statistics`."""
        done = 0
        for batch in draft.batches:
            steps = np.arange(done, done + len(batch))
            counters = {
                TIMESTAMP: timestamps(steps, self.schema.fps),
                "frame_index": steps,
                "episode_index": np.full(len(steps), number),
                "index": start + steps,
            }
            for name in numbered_columns(self.schema):
                texts = batch[name].to_pylist()
                counters[name] = np.array([self.tasks[text] for text in texts], np.int64)
                tasks |= dict.fromkeys(texts)
            table = np.stack(list(counters.values()), axis=1, dtype=np.float64)
            statistics.add(_ALL_COUNTERS, table, Feature("values", rr.Spec(table.shape[1:], "f8")))
            columns = {name: batch[name] for name in batch.schema.names if name not in counters}
            yield pyarrow().RecordBatch.from_pydict(columns | counters)
            done += len(steps)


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
