"""A dataset's episodes, one by one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, overload

import numpy as np

from rollreg.columns.base import Column
from rollreg.columns.composed import random_stages
from rollreg.columns.context import ReadContext
from rollreg.columns.stored_media import video_frames_of
from rollreg.columns.video_column import StoredFrames
from rollreg.errors import (
    DataError,
    FaultList,
    OutOfRangeError,
    UnknownNameError,
    UsageError,
    WrongTypeError,
)
from rollreg.roles.mapping import Roles
from rollreg.sources.files import Bytes
from rollreg.sources.source import Source
from rollreg.spec import Array, Batch, Rows
from rollreg.steps.display import html_filmstrip, html_table, is_plain_picture
from rollreg.steps.overlaps import stored_starts
from rollreg.steps.reading import FieldRows, read_fields
from rollreg.steps.view import StepView
from rollreg.support.names import abridged, require_known_fields, suggestion
from rollreg.support.randomness import derive_keys
from rollreg.support.values import as_index, positions_in_slice

_FRAMES_SHOWN, _IDS_COMPARED = 6, 10_000
_CHUNK_BYTES = 32 << 20
_MAX_CHUNK_STEPS = 1 << 16  # Their row numbers would otherwise outweigh narrow fields.


class Episode:
    """One episode of a dataset. Get one from `Dataset.episodes`.

    `episode[field]` reads all the steps of a field, whatever windows the dataset has.
    `len(episode)` is the number of steps, and iterating gives the names of the fields.

    Example:
        >>> episode = rr.from_episodes([{"x": [5, 6, 7], "success": True}]).episodes[0]
        >>> len(episode), episode["x"].tolist(), episode.meta["success"]
        (3, [5, 6, 7], True)
    """

    def __init__(self, view: StepView, position: int, context: ReadContext) -> None:
        self._view, self._position, self._context = view, position, context

    @property
    def id(self) -> str:
        """The episode's name in the source."""
        return str(self._view.table.ids[self._position])

    @property
    def meta(self) -> Mapping[str, Any]:
        """What the source says about the episode as a whole, such as whether it succeeded."""
        return MappingProxyType(self._view.table.metas[self._position])

    @property
    def instruction(self) -> str | None:
        """The task in words: the first text of the instruction field, or else of the metadata."""
        field = self._view.roles.one("instruction")
        texts = self[field].ravel().tolist() if field and field in self._view.fields else []
        named = (value for key, value in self.meta.items() if Roles.usual(key) == "instruction")
        for value in (*texts, *named):
            text = value[0] if isinstance(value, list | tuple) and value else value
            if isinstance(text, str) and text:
                return text
        return None

    @property
    def readable(self) -> bool:
        """False if it was too damaged to count its steps. Reading it then raises the cause."""
        return not self._view.table.faults[self._position]

    def __len__(self) -> int:
        self._view.table.require_readable([self._position])
        return int(self._view.table.lengths[self._position])

    def __getitem__(self, field: str) -> Array:
        if not isinstance(field, str):
            raise UnknownNameError(
                f"an episode takes the name of a field, not {field!r}. For some steps, use "
                "episode.read(start=, stop=), or index the array: episode[field][steps]"
            )
        return self.read([field])[field]

    def __iter__(self) -> Iterator[str]:
        return iter(self._view.fields)

    def keys(self) -> list[str]:
        """Return the names of the episode's fields."""
        return list(self._view.fields)

    def read(
        self, fields: Iterable[str] | None = None, start: int = 0, stop: int | None = None
    ) -> Batch:
        """Read some steps of several fields, opening each file once.

        Args:
            fields: Their names. By default, all of them.
            start: The first step. As in a slice, a negative number counts from the end.
            stop: The step after the last. By default, the end of the episode.

        Returns:
            A new array (steps, ...) for each field.

        Raises:
            DataError: The stored data is damaged. The error names the file.
        """
        rows, columns, wanted = self.rows(start, stop), self._columns(fields), {}
        draws = any(map(random_stages, columns.values()))
        read_key = self._context.sample_keys(1) if draws else 0
        for name, column in columns.items():
            wanted[name] = FieldRows(column, rows)
            if random_stages(column):  # A step draws by its row, however the episode is divided.
                drawn_by = self._view.fields[name].drawn_by or name
                keys = derive_keys(derive_keys(read_key, drawn_by), rows)
                wanted[name] = FieldRows(column, rows, keys=keys)
        episodes = np.full(len(rows), self._position)
        return read_fields(wanted, self._view.table, episodes, self._context)

    def chunks(self, fields: Iterable[str] | None = None) -> Iterator[Batch]:
        """Read the episode in order, up to 32 MB at a time, so that a long one fits in memory.

        Args:
            fields: Their names. By default, all of them.

        Yields:
            What `read` returns for each run of steps. An episode that can only be decoded whole
            comes as one chunk.
        """
        columns = self._columns(fields)
        step_bytes = sum(column.spec.nbytes for column in columns.values())
        step = min(max(1, _CHUNK_BYTES // max(1, step_bytes)), _MAX_CHUNK_STEPS)
        if any(column.access == "episode" for column in columns.values()):
            step = max(1, len(self))
        for start in range(0, len(self), step):
            yield self.read(columns, start, start + step)

    def encoded(
        self, field: str, start: int = 0, stop: int | None = None
    ) -> Sequence[Bytes] | None:
        """Return steps `start:stop` of a field as the PNG or JPEG files that they are stored as.

        Returns:
            The bytes of each file, or None if the field is not stored so, or is transformed.
        """
        try:
            return self.column(field).encoded(self.rows(start, stop))
        except DataError as error:
            error.locate(episode=self.id, field=field)
            raise

    def files(self, field: str) -> list[Source]:
        """Return the files in which the episode's steps of a field are stored."""
        return list(dict.fromkeys(self.column(field).files(self.rows())))

    def video_frames(self, field: str) -> list[StoredFrames] | None:
        """Return where a field's steps lie in video files, so that a writer can copy them.

        Returns:
            Runs of stored frames, or None if the field is not stored as video, or is transformed.
        """
        return video_frames_of(self.column(field), self.rows())

    def rows(self, start: int = 0, stop: int | None = None) -> Rows:
        """Return the rows that steps `start:stop` have in the columns.

        :meta private:
        """
        first_row = int(self._view.table.starts[self._position])
        return positions_in_slice(slice(start, stop), len(self)) + first_row

    def column(self, field: str) -> Column:
        """Return the column that holds a field.

        :meta private:
        """
        return self._columns([field])[field]

    def _columns(self, names: Iterable[str] | None) -> dict[str, Column]:
        fields = self._view.fields
        if names is not None and not isinstance(names, Iterable):
            raise WrongTypeError(f"expected a list of fields, not {names!r}")
        chosen = list(fields if names is None else [names] if isinstance(names, str) else names)
        require_known_fields(chosen, fields)
        return {name: fields[name].column for name in chosen}

    def __repr__(self) -> str:
        return f"<Episode {self.id!r}: {f'{len(self)} steps' if self.readable else 'unreadable'}>"

    def _repr_html_(self) -> str:
        """Return the episode's fields and metadata, and a few frames of each camera."""
        specs = {name: field.column.spec for name, field in self._view.fields.items()}
        rows: list[tuple[object, object]] = [*specs.items(), *self.meta.items()]
        strips = []
        with (faults := FaultList()).catch():
            shown = np.unique(np.linspace(0, len(self) - 1, min(len(self), _FRAMES_SHOWN)).round())
            for name in (name for name, spec in specs.items() if is_plain_picture(spec)):
                frames = self.column(name).read(self.rows()[shown.astype(np.int64)])
                strips += [html_filmstrip(name, frames)] if frames.size else []
        rows += (("cannot be read", fault) for fault in faults)
        return html_table(repr(self)[1:-1], rows, "".join(strips))


class Episodes(Sequence[Episode]):
    """The episodes of a dataset, in order. Index it by position or by id, or slice it."""

    def __init__(self, view: StepView, context: ReadContext) -> None:
        self._view, self._context = view, context

    def __len__(self) -> int:
        return len(self._view.table)

    @overload
    def __getitem__(self, position: int | str) -> Episode: ...

    @overload
    def __getitem__(self, position: slice) -> Episodes: ...

    def __getitem__(self, position: int | str | slice) -> Episode | Episodes:
        if isinstance(position, slice):
            return Episodes(self._view.pick(positions_in_slice(position, len(self))), self._context)
        if isinstance(position, str):
            return Episode(self._view, self._position_of(position), self._context)
        number = as_index(position, "episodes takes a position or an id; for several, use subset")
        if not -len(self) <= number < len(self):
            raise OutOfRangeError(f"episode {number} is out of range for {len(self)} episodes")
        return Episode(self._view, number % len(self), self._context)

    def _position_of(self, wanted: str) -> int:
        positions = self._view.table.positions_by_id.get(wanted, [])
        if not positions:
            ids = self._view.table.ids.tolist()
            raise UnknownNameError(
                f"there is no episode {wanted!r}.{suggestion(wanted, ids[:_IDS_COMPARED])} "
                f"The ids are {abridged(map(repr, ids)) or 'none'}"
            )
        if len(positions) > 1:
            raise UsageError(f"the episodes at {abridged(positions)} all have the id {wanted!r}")
        return positions[0]

    def __contains__(self, wanted: object) -> bool:
        return isinstance(wanted, str) and wanted in self._view.table.positions_by_id

    @property
    def stored_at(self) -> Rows:
        """Where each episode starts among the stored steps. Those that overlap here share steps."""
        return stored_starts(self._view.table)

    def __repr__(self) -> str:
        return f"<{len(self)} episodes>"
