"""The bounds, names and metadata of a dataset's episodes."""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rollreg.errors import DataError, Fault, UsageError
from rollreg.spec import Array, Rows
from rollreg.storage.ranges import Ranges


@dataclass(frozen=True, eq=False)
class EpisodeTable:
    """An array for each attribute, with an item for each episode.

    Attributes:
        starts: The row of its first step, in the dataset's columns.
        lengths: Its number of steps.
        ids: Its name.
        metas: Its metadata.
        faults: Why its length is unknown; empty for a readable episode.
        streams: Which recording it is from.
        stored_at: Where it starts in that recording. Episodes that overlap there share steps.
    """

    starts: Rows
    lengths: Rows
    ids: Array
    metas: Array
    faults: Array
    streams: Rows
    stored_at: Rows

    @classmethod
    def build(
        cls,
        lengths: Iterable[int | DataError],
        ids: Iterable[object] | None,
        metas: Iterable[Mapping[str, Any]] | None,
        stored_at: ArrayLike | None,
    ) -> EpisodeTable:
        """The table of episodes that lie end to end in their columns."""
        given = list(lengths)
        steps = np.array([0 if isinstance(n, DataError) else n for n in given], np.int64)
        starts = Ranges(steps).bounds[:-1]
        table = cls(
            starts,
            steps,
            _objects(map(str, range(len(given)) if ids is None else ids)),
            _objects(map(dict, [{}] * len(given) if metas is None else metas)),
            _objects(tuple(n.faults) if isinstance(n, DataError) else () for n in given),
            np.full(len(given), secrets.randbits(62)),
            starts if stored_at is None else np.asarray(stored_at, np.int64),
        )
        if (steps < 0).any() or any(len(column) != len(given) for column in table._columns()):
            raise UsageError(
                f"expected a length, id and metadata for each of {len(given)} episodes"
            )
        return table

    @classmethod
    def chain(cls, tables: Sequence[EpisodeTable], row_counts: Sequence[int]) -> EpisodeTable:
        """The episodes of several tables, whose columns have been laid end to end."""
        shifts = Ranges(row_counts).bounds
        moved = [replace(t, starts=t.starts + n) for t, n in zip(tables, shifts, strict=False)]
        return cls(*map(np.concatenate, zip(*(t._columns() for t in moved), strict=True)))

    def _columns(self) -> list[Array]:
        return [getattr(self, field.name) for field in fields(self)]

    def __len__(self) -> int:
        return len(self.lengths)

    def pick(self, positions: Rows) -> EpisodeTable:
        """These episodes, in this order."""
        return EpisodeTable(*(column[positions] for column in self._columns()))

    def trim(self, first: Rows, stop: Rows) -> EpisodeTable:
        """Steps `first` up to `stop` of each episode."""
        return replace(
            self, starts=self.starts + first, lengths=stop - first, stored_at=self.stored_at + first
        )

    def rows(self) -> Rows:
        """The rows of every step, in order."""
        ranges = Ranges(self.lengths)
        return np.arange(ranges.total) + np.repeat(self.starts - ranges.bounds[:-1], self.lengths)

    def on_one_line(self) -> Rows:
        """`stored_at`, with the recordings moved apart in the order in which they first occur."""
        placed, free = self.stored_at.copy(), 0
        for stream in dict.fromkeys(self.streams.tolist()):
            own = self.streams == stream
            placed[own] += free - placed[own].min()
            free = int((placed[own] + self.lengths[own]).max())
        return placed

    def require_readable(self, positions: Iterable[int]) -> None:
        """Raise the faults of those episodes whose length is unknown."""
        found: list[Fault] = []
        for i in positions:
            found += (replace(fault, episode=self.ids[i]) for fault in self.faults[i])
        if found:
            raise DataError.of(*found)


def _objects(items: Iterable[object]) -> Array:
    return np.fromiter(items, object)
