"""A digest of all the values that a user's code gives for a part.

No hash of code can cover what the code imports and reads. So a part records this digest, and a
later run computes the values again before it trusts the part. The first run hashes them as the
writer reads them, so a costly function still runs only once.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from zlib_ng.zlib_ng import crc32

from rollreg.codecs.npy import array_bytes
from rollreg.columns.base import Access, ColumnGroup
from rollreg.columns.plan import ReadPlan
from rollreg.columns.sinks import Block, Buffer
from rollreg.dataset.dataset import Dataset
from rollreg.sources.files import Bytes
from rollreg.sources.source import Source
from rollreg.spec import Array, Rows
from rollreg.support.digest import digest


@dataclass
class _Checksum:
    """The running CRC of one field of one episode, which is the same however it is chunked."""

    start: int
    value: int = 0
    shape: tuple[int, ...] = ()

    def add(self, steps: Array) -> None:
        self.shape = steps.shape[1:]
        if steps.dtype.hasobject:
            self.value = crc32("".join(map(ascii, map(str, steps.flat))).encode(), self.value)
        else:
            self.value = crc32(array_bytes(steps), self.value)


class UserValues(ColumnGroup):
    """Stands in for some fields of a part, and hashes each episode that is read in order.

    Args:
        dataset: The part's episodes, in the context to read them in.
        fields: Those to hash, such as the ones that go through a user's code.
    """

    def __init__(self, dataset: Dataset, fields: Sequence[str]) -> None:
        self._dataset, self._columns = dataset, dataset.view.columns
        self.specs = {name: dataset.specs[name] for name in fields}
        table = dataset.view.table
        self._stops = dict(
            zip(table.starts.tolist(), (table.starts + table.lengths).tolist(), strict=True)
        )
        self._starts = np.sort(table.starts)
        self._running: dict[tuple[str, int], _Checksum] = {}  # By field and next row.
        self._whole: dict[tuple[str, int, int], _Checksum] = {}  # By field, start and stop.

    def watched(self) -> Dataset:
        """Return the dataset for the writer. Video that it may copy undecoded is left as it is."""
        view, first = self._dataset.view, self._dataset.episodes[0]
        fields = {
            name: replace(view.fields[name], column=column)
            for name, column in self.columns().items()
            if first.video_frames(name) is None
        }
        return self._dataset.with_view(replace(view, fields={**view.fields, **fields}))

    def digest(self) -> str:
        """Return the digest of all the values."""
        return digest(" ".join(self.checksums())) if self.specs else ""

    def checksums(self) -> Iterator[str]:
        """Yield a checksum of each episode's values, reading those that the writer has not."""
        table = self._dataset.view.table
        spans = zip(table.starts.tolist(), (table.starts + table.lengths).tolist(), strict=True)
        for position, (start, stop) in enumerate(spans):
            missing = {
                n: _Checksum(start) for n in self.specs if (n, start, stop) not in self._whole
            }
            for chunk in self._dataset.episodes[position].chunks(missing) if missing else ():
                for name, steps in chunk.items():
                    missing[name].add(steps)
            found = (missing.get(name) or self._whole[name, start, stop] for name in self.specs)
            yield " ".join(f"{each.shape} {each.value}" for each in found)

    def blocks(self, wanted: Mapping[str, Rows]) -> Iterator[tuple[str, Block]]:
        plan = ReadPlan(self._dataset.context)
        buffers = {name: Buffer(self.specs[name], len(rows)) for name, rows in wanted.items()}
        for name, rows in wanted.items():
            plan.request(self._columns[name], rows, buffers[name])
        plan.run()
        for name, rows in wanted.items():
            self._hash(name, rows, steps := buffers[name].result())
            yield name, Block(steps, np.arange(len(rows)), np.arange(len(rows)))

    def _hash(self, field: str, rows: Rows, steps: Array) -> None:
        """Add each run of consecutive rows that starts an episode, or continues one."""
        episodes = self._starts.searchsorted(rows, "right")
        breaks = np.flatnonzero((rows[1:] != rows[:-1] + 1) | (episodes[1:] != episodes[:-1])) + 1
        for first, end in pairwise([0, *breaks.tolist(), len(rows)]):
            row = int(rows[first])
            checksum = (
                _Checksum(row) if row in self._stops else self._running.pop((field, row), None)
            )
            if checksum is not None:
                checksum.add(steps[first:end])
                if (stop := row + end - first) == self._stops[checksum.start]:
                    self._whole[field, checksum.start, stop] = checksum
                else:
                    self._running[field, stop] = checksum

    def __len__(self) -> int:
        return self._dataset.view.row_count

    def access(self, field: str) -> Access:
        return self._columns[field].access

    def decoded_with(self, field: str, row: int) -> None:
        return None

    def files(self, field: str, rows: Rows) -> Iterable[Source]:
        return self._columns[field].files(rows)

    def encoded(self, field: str, rows: Rows) -> Sequence[Bytes] | None:
        return self._columns[field].encoded(rows)
