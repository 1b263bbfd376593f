"""A dataset's episodes, one by one."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, overload

import numpy as np

from rollreg.dataset.reading import Batch, read_samples
from rollreg.dataset.table import EpisodeTable
from rollreg.dataset.windows import Field
from rollreg.errors import DataError
from rollreg.sources.files import Bytes
from rollreg.spec import Array, Rows
from rollreg.support.names import unknown_name

_CHUNK_BYTES = 32 << 20


class Episode:
    """One episode. `episode[field]` reads all its steps, whatever windows the dataset has."""

    def __init__(self, fields: Mapping[str, Field], table: EpisodeTable, position: int) -> None:
        self._fields, self._table, self._position = fields, table, position

    @property
    def id(self) -> str:
        """Its name in the source."""
        return str(self._table.ids[self._position])

    @property
    def meta(self) -> Mapping[str, Any]:
        """What the source says about it as a whole."""
        return MappingProxyType(self._table.metas[self._position])

    @property
    def readable(self) -> bool:
        """False if it was too damaged to count its steps. Reading it then raises the cause."""
        return not self._table.faults[self._position]

    def __len__(self) -> int:
        self._table.require_readable([self._position])
        return int(self._table.lengths[self._position])

    def __getitem__(self, field: str) -> Array:
        return self.read([field])[field]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def keys(self) -> list[str]:
        """The names of its fields."""
        return list(self._fields)

    def read(
        self, fields: Iterable[str] | None = None, start: int = 0, stop: int | None = None
    ) -> Batch:
        """Read steps `start:stop` of some fields, opening each file once. By default, all."""
        steps = np.arange(*slice(start, stop).indices(len(self)))
        episodes = np.full(len(steps), self._position)
        return read_samples(self._chosen(fields), self._table, episodes, steps)

    def chunks(self, fields: Iterable[str] | None = None) -> Iterator[Batch]:
        """Read it in order, about 32 MB at a time, or whole if it can only be decoded whole."""
        chosen = self._chosen(fields)
        columns = [field.column for field in chosen.values()]
        step = max(1, _CHUNK_BYTES // max(1, sum(column.spec.nbytes for column in columns)))
        if any(column.access == "episode" for column in columns):
            step = max(1, len(self))
        for start in range(0, len(self), step):
            yield self.read(chosen, start, start + step)

    def encoded(
        self, field: str, start: int = 0, stop: int | None = None
    ) -> Sequence[Bytes] | None:
        """Steps `start:stop` as the PNG or JPEG files that they are stored as, else None."""
        try:
            return self._chosen([field])[field].column.encoded(self._rows()[start:stop])
        except DataError as error:
            error.locate(episode=self.id, field=field)
            raise

    def _rows(self) -> Rows:
        return np.arange(len(self)) + int(self._table.starts[self._position])

    def _chosen(self, names: Iterable[str] | None) -> dict[str, Field]:
        chosen = {}
        for name in self._fields if names is None else [names] if isinstance(names, str) else names:
            if name not in self._fields:
                raise unknown_name("field", name, self._fields)
            chosen[name] = Field(self._fields[name].column)
        return chosen

    def __repr__(self) -> str:
        return f"<Episode {self.id!r}: {f'{len(self)} steps' if self.readable else 'unreadable'}>"


class Episodes(Sequence[Episode]):
    """The episodes of a dataset, in order."""

    def __init__(self, fields: Mapping[str, Field], table: EpisodeTable) -> None:
        self._fields, self._table = fields, table

    def __len__(self) -> int:
        return len(self._table)

    @overload
    def __getitem__(self, position: int) -> Episode: ...

    @overload
    def __getitem__(self, position: slice) -> Episodes: ...

    def __getitem__(self, position: int | slice) -> Episode | Episodes:
        if isinstance(position, slice):
            return Episodes(self._fields, self._table.pick(np.arange(len(self))[position]))
        if not -len(self) <= operator.index(position) < len(self):
            raise IndexError(f"episode {position} is out of range for {len(self)} episodes")
        return Episode(self._fields, self._table, position % len(self))

    @property
    def stored_at(self) -> Rows:
        """Where each starts among the stored steps. Episodes that overlap here share steps."""
        return self._table.on_one_line()

    def __repr__(self) -> str:
        return f"<{len(self)} episodes>"
