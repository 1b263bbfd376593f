"""The bounds, names and metadata of a dataset's episodes."""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rollreg.columns.ranges import Ranges, group_by, rows_of_spans
from rollreg.errors import DataError, Fault, UsageError
from rollreg.spec import Array, Rows
from rollreg.support.digest import digest

ENDS_IN_TERMINAL = "terminal"
"""The key of an episode's metadata that says so, where no field does."""


@dataclass(frozen=True, eq=False)
class EpisodeTable:
    """The episodes of a view. Each attribute is an array with an item for each episode.

    Attributes:
        starts: The row of its first step, in the dataset's columns.
        lengths: Its number of steps.
        ids: Its name.
        metas: Its metadata.
        faults: Why its length is unknown; empty for a readable episode.
        streams: Which recording it is from.
        stored_at: Where it starts in that recording. Episodes that overlap there share steps.
        kept_steps: None if its steps are consecutive in the recording. Else, after `keep_steps`
            or `resample`, how far from `stored_at` each of them is.
        skips_steps: Whether `keep_steps` has left out steps between two of its own.
    """

    starts: Rows
    lengths: Rows
    ids: Array
    metas: Array
    faults: Array
    streams: Rows
    stored_at: Rows
    kept_steps: Array
    skips_steps: Array

    @classmethod
    def build(
        cls,
        lengths: Iterable[int | DataError],
        ids: Iterable[object] | None,
        metas: Iterable[Mapping[str, Any]] | None,
        stored_at: ArrayLike | None,
    ) -> EpisodeTable:
        """Return the table of episodes that lie end to end in their columns."""
        given = list(lengths)
        steps = np.array([0 if isinstance(n, DataError) else n for n in given], np.int64)
        starts = Ranges(steps).bounds[:-1]
        table = cls(
            starts,
            steps,
            _object_array(map(str, range(len(given)) if ids is None else ids)),
            _object_array(map(dict, [{}] * len(given) if metas is None else metas)),
            _object_array(tuple(n.faults) if isinstance(n, DataError) else () for n in given),
            np.full(len(given), secrets.randbits(62)),
            starts if stored_at is None else np.asarray(stored_at, np.int64),
            np.full(len(given), None),
            np.zeros(len(given), bool),
        )
        if (steps < 0).any() or any(len(column) != len(given) for column in table._columns()):
            raise UsageError(
                f"expected a length, id and metadata for each of {len(given)} episodes"
            )
        return table

    @classmethod
    def chain(cls, tables: Sequence[EpisodeTable], row_counts: Sequence[int]) -> EpisodeTable:
        """Return the episodes of several tables, whose columns have been laid end to end."""
        shifts = Ranges(row_counts).bounds
        moved = [replace(t, starts=t.starts + n) for t, n in zip(tables, shifts, strict=False)]
        return cls(*map(np.concatenate, zip(*(t._columns() for t in moved), strict=True)))

    def _columns(self) -> list[Array]:
        return [getattr(self, field.name) for field in fields(self)]

    def __len__(self) -> int:
        return len(self.lengths)

    def pick(self, positions: Rows) -> EpisodeTable:
        """Return these episodes, in this order."""
        return EpisodeTable(*(column[positions] for column in self._columns()))

    def trim(self, first: Rows, stop: Rows) -> EpisodeTable:
        """Return steps `first` up to `stop` of each episode."""
        skipped, kept_steps = first.copy(), self.kept_steps.copy()
        for i in self.thinned():
            own = kept_steps[i][first[i] : stop[i]]
            skipped[i] = own[0] if len(own) else 0
            kept_steps[i] = own - skipped[i] if len(own) else None
        return replace(
            self,
            starts=self.starts + first,
            lengths=stop - first,
            stored_at=self.stored_at + skipped,
            kept_steps=kept_steps,
        ).without_ends(stop < self.lengths)

    def keeping(self, chosen: Sequence[Rows]) -> tuple[EpisodeTable, Rows]:
        """Keep some steps of each episode, which may repeat but never go back.

        Returns:
            The table in which the kept steps lie end to end, and the present row of each of them.
        """
        lengths = np.array([len(steps) for steps in chosen], np.int64)
        stored = [
            steps if earlier is None else earlier[steps]
            for steps, earlier in zip(chosen, self.kept_steps, strict=True)
        ]
        skipped = np.array([steps[0] if len(steps) else 0 for steps in stored], np.int64)
        table = replace(
            self,
            starts=Ranges(lengths).bounds[:-1],
            lengths=lengths,
            stored_at=self.stored_at + skipped,
            kept_steps=_object_array(
                steps - steps[0] if (np.diff(steps) != 1).any() else None for steps in stored
            ),
        )
        return table, np.concatenate([lengths[:0], *chosen]) + self.starts.repeat(lengths)

    def without_ends(self, lost: Array) -> EpisodeTable:
        """Return the table once the episodes where `lost` is true have lost their last steps.

        Some formats say in an episode's metadata that it ended in a terminal. It no longer does.
        """
        metas = self.metas.copy()
        for i in np.flatnonzero(lost).tolist():
            if metas[i].get(ENDS_IN_TERMINAL):
                metas[i] = {**metas[i], ENDS_IN_TERMINAL: False}
        return replace(self, metas=metas)

    def in_recording(self, *identity: object) -> EpisodeTable:
        """Return the same episodes, as parts of the one recording that these values identify."""
        return replace(self, streams=np.full(len(self), int(digest(*identity)[:15], 16)))

    def with_metas(self, metas: Iterable[Mapping[str, Any]]) -> EpisodeTable:
        """Return the same episodes with other metadata."""
        return replace(self, metas=_object_array(metas))

    def with_ids(self, ids: Iterable[str]) -> EpisodeTable:
        """Return the same episodes under other names."""
        return replace(self, ids=_object_array(ids))

    @cached_property
    def positions_by_id(self) -> Mapping[str, list[int]]:
        """The positions that have each id. After `concat` of a list, there may be several."""
        by_id: dict[str, list[int]] = {}
        for position, name in enumerate(self.ids.tolist()):
            by_id.setdefault(name, []).append(position)
        return by_id

    def rows(self) -> Rows:
        """Return the rows of every step, in order."""
        return rows_of_spans(self.starts, self.lengths)

    def thinned(self) -> list[int]:
        """Return the positions of the episodes whose steps are not consecutive in the recording."""
        return [i for i, steps in enumerate(self.kept_steps) if steps is not None]

    def extents(self) -> Rows:
        """Return how many stored steps each episode reaches over, from its first to its last."""
        extents = self.lengths.copy()
        for i in self.thinned():
            extents[i] = self.kept_steps[i][-1] + 1
        return extents

    def on_one_line(self) -> Rows:
        """Return `stored_at`, with the recordings moved apart in the order in which they occur."""
        placed, extents, free = self.stored_at.copy(), self.extents(), 0
        for own in sorted((own for _, own in group_by(self.streams)), key=lambda own: own[0]):
            placed[own] += free - placed[own].min()
            free = int((placed[own] + extents[own]).max())
        return placed

    def require_readable(self, positions: Iterable[int]) -> None:
        """Raise a `DataError` if the length of any of these episodes is unknown."""
        found: list[Fault] = []
        for i in positions:
            found += (replace(fault, episode=self.ids[i]) for fault in self.faults[i])
        if found:
            raise DataError.of(*found)


def _object_array(items: Iterable[object]) -> Array:
    return np.fromiter(items, object)
