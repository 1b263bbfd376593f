"""One parquet file of steps: which episodes it has, and reading it a chunk at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import rollreg as rr
from rollreg.codecs import FileVersion
from rollreg.columns import PROCESS_CACHE, Ranges
from rollreg_lerobot.files import open_parquet
from rollreg_lerobot.info import NUMBER
from rollreg_lerobot.values import from_arrow

_EPISODE = "episode_index"
_CHUNK_BYTES = 1 << 20  # Small row groups are decoded together, up to this size.
_FOOTER_GROWTH = 10  # About how much larger a footer is in memory than in its file.


@dataclass(frozen=True)
class _Footer:
    metadata: Any
    nbytes: int


class Run(NamedTuple):
    """The rows of a table that have one `episode_index`.

    Attributes:
        start: The first one's place in the table.
        length: How many follow one another from there. It is -1 if more come later in the table.
    """

    start: int
    length: int


class TableFile:
    """A parquet file's episodes, and its chunks: the row groups that are decoded at once.

    Args:
        file: The parquet file.
        row_bytes: About what a row takes once it is decoded.

    Attributes:
        file: The parquet file.
        chunks: The rows of each chunk.
        runs: The rows of each episode, by its number. It is None without an `episode_index`.
    """

    def __init__(self, file: rr.Source, row_bytes: int) -> None:
        self.file, self._version = file, FileVersion(file)
        with open_parquet(file) as table:
            self._first_groups, sizes = _merged_groups(table.metadata, row_bytes)
            self.chunks = Ranges(sizes)
            self.runs = self._episode_runs(table) if _EPISODE in table.schema_arrow.names else None
            self._keep_footer(table.metadata)

    def _episode_runs(self, table: Any) -> dict[int, Run]:
        runs: dict[int, Run] = {}
        for chunk, offset in enumerate(self.chunks.bounds[:-1].tolist()):
            numbers = self.convert(self._read(table, chunk, [_EPISODE]), _EPISODE, NUMBER)
            starts = np.flatnonzero(np.diff(numbers, prepend=numbers[0] - 1))
            lengths = np.diff(starts, append=len(numbers))
            for number, start, length in np.c_[numbers[starts], offset + starts, lengths].tolist():
                first, before = runs.get(number, (start, 0))
                runs[number] = Run(first, before + length if first + before == start else -1)
        return runs

    def _keep_footer(self, metadata: Any) -> None:
        """Keep the footer if more reads will come: parsing it costs time for each row group."""
        if len(self.chunks.bounds) > 2:
            size = metadata.serialized_size * _FOOTER_GROWTH
            PROCESS_CACHE.put(self, "footer", _Footer(metadata, size))

    def _open(self) -> AbstractContextManager[Any]:
        self._version.require_unchanged(now=True)
        footer = PROCESS_CACHE.find(self, "footer")
        return open_parquet(self.file, footer and footer.metadata)

    def read(self, chunk: int, columns: Sequence[str]) -> Any:
        """Decode some columns of a chunk, as an Arrow table."""
        with self._open() as table:
            self._keep_footer(table.metadata)
            return self._read(table, chunk, columns)

    def _read(self, table: Any, chunk: int, columns: Sequence[str]) -> Any:
        groups = range(*self._first_groups[chunk : chunk + 2])
        rows = table.read_row_groups(groups, columns, use_threads=False)
        for name in sorted(set(columns) - set(rows.column_names)):
            raise rr.DataError("expected this column, but the file lacks it", self.file, field=name)
        if len(rows) != (stated := self.chunks.bounds[chunk + 1] - self.chunks.bounds[chunk]):
            raise rr.DataError(f"has {len(rows)} rows where its footer says {stated}", self.file)
        return rows

    def convert(self, rows: Any, column: str, spec: rr.Spec) -> rr.Array:
        """Return a column of what `read` gave as steps of `spec`, or raise a `DataError`."""
        with self.blaming_column(column):
            return from_arrow(rows[column], spec)

    @contextmanager
    def blaming_column(self, column: str) -> Iterator[None]:
        """Turn a ValueError about a column's values into a `DataError` that names it."""
        try:
            yield
        except ValueError as error:
            raise rr.DataError(str(error), self.file, field=column) from error


def _merged_groups(metadata: Any, row_bytes: int) -> tuple[list[int], list[int]]:
    """Return each chunk's first row group, with the end of the last, and each chunk's rows.

    LeRobot records a row group for each episode. Read one by one, they cost far more.
    """
    firsts: list[int] = []
    sizes: list[int] = []
    room = 0
    for number in range(metadata.num_row_groups):
        group = metadata.row_group(number)
        if not 0 <= group.num_rows <= metadata.num_rows:
            raise ValueError(f"a row group has {group.num_rows} of {metadata.num_rows} rows")
        if group.num_rows:
            cost = max(group.total_byte_size, group.num_rows * row_bytes, 1)
            if cost > room:
                firsts.append(number)
                sizes.append(0)
                room = _CHUNK_BYTES
            sizes[-1] += group.num_rows
            room -= cost
    return [*firsts, metadata.num_row_groups], sizes
