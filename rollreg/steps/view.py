"""The view of steps: named columns, and which of their rows make up each episode."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from rollreg.columns.base import Column
from rollreg.columns.joined import Joined
from rollreg.columns.mapped import mapped
from rollreg.errors import UsageError, WrongTypeError
from rollreg.sources.source import Source
from rollreg.spec import Rows
from rollreg.steps.table import EpisodeTable
from rollreg.support.names import require_known_fields, unknown_name
from rollreg.transforms.base import Transform

NAMES = "names"
"""The key of the metadata that has, for some fields, the names of their dimensions."""


@dataclass(frozen=True)
class Origin:
    """How a dataset was opened.

    Attributes:
        source: The folder or file.
        format: The name of the format that read it.
        options: The reader's options that differ from their defaults, and the split.
    """

    source: Source
    format: str
    options: Mapping[str, Any]


class Field(NamedTuple):
    """A field of a view.

    Attributes:
        column: Its steps.
        lineage: The names of the stored fields that it is made of, whatever it is called now. A
            conversion needs them, since two columns of one class and one file look alike.
    """

    column: Column
    lineage: object = None


@dataclass(frozen=True, eq=False)
class StepView:
    """Episodes of steps. It never changes: each method returns a new view, and reads nothing.

    Attributes:
        fields: The fields by name. A row means the same step in each of their columns.
        table: Which rows make up each episode.
        meta: What is known of the whole, such as `fps`.
        origin: How it was opened, if it was.
        has_named_recording: Whether its format said which recording the table's `stored_at` counts
            in. If not, each way of opening a source is a recording of its own.
    """

    fields: Mapping[str, Field]
    table: EpisodeTable
    meta: Mapping[str, Any]
    origin: Origin | None = None
    has_named_recording: bool = False

    @property
    def columns(self) -> dict[str, Column]:
        """The column of each field."""
        return {name: field.column for name, field in self.fields.items()}

    @property
    def row_count(self) -> int:
        """The number of rows in the columns, of which the episodes may use only some."""
        in_use = int((self.table.starts + self.table.lengths).max(initial=0))
        return max([in_use, *(len(field.column) for field in self.fields.values())])

    def project(self, sources: Mapping[str, str]) -> StepView:
        """Return a view with the field `sources[name]` under each name, and with no others."""
        fields = {name: self.fields[source] for name, source in sources.items()}
        return replace(self, fields=fields, meta=with_names_moved(self.meta, sources))

    def with_fields(self, fields: Mapping[str, Field]) -> StepView:
        """Return a view in which these fields are added, or replace those of the same name."""
        return replace(self, fields={**self.fields, **fields})

    def without_dimension_names(self, fields: Iterable[str]) -> StepView:
        """Return a view whose metadata no longer names the dimensions of these fields."""
        names = self.meta.get(NAMES)
        if not isinstance(names, Mapping) or not (stale := names.keys() & set(fields)):
            return self
        kept = {name: labels for name, labels in names.items() if name not in stale}
        return replace(self, meta={**self.meta, NAMES: kept})

    def map(self, name: str, transform: Transform) -> StepView:
        """Return a view in which one field goes through a transform."""
        inputs = [name, *transform.reads]
        require_known_fields(inputs, self.fields)
        column, *others = (self.fields[field].column for field in inputs)
        result = mapped(name, column, transform, others)
        return self.with_fields({name: Field(result, self._lineage(inputs))})

    def join(self, names: Sequence[str], into: str) -> StepView:
        """Return a view in which one field has these side by side, in their place."""
        require_known_fields(names, self.fields)
        joined = Joined([self.fields[name].column for name in names])
        kept = {name: field for name, field in self.fields.items() if name not in names}
        if into in kept:
            raise UsageError(f"cannot join fields into {into!r}: that field exists")
        return replace(self, fields=kept | {into: Field(joined, self._lineage(names))})

    def pick(self, positions: Rows) -> StepView:
        """Return a view of these episodes, in this order."""
        return replace(self, table=self.table.pick(positions))

    def drop_meta(self, keys: Sequence[Any]) -> StepView:
        """Return a view without these keys in its metadata, or in that of any episode."""
        known = dict.fromkeys(key for meta in (self.meta, *self.table.metas) for key in meta)
        for key in keys:
            if not isinstance(key, Hashable):
                raise WrongTypeError(f"drop_meta takes each key as an argument, not {key!r}")
            if key not in known:
                raise unknown_name("key of metadata", key, map(str, known))

        def kept(meta: Mapping[str, Any]) -> dict[str, Any]:
            return {key: value for key, value in meta.items() if key not in keys}

        table = self.table.with_metas(map(kept, self.table.metas))
        return replace(self, table=table, meta=kept(self.meta))

    def _lineage(self, names: Iterable[str]) -> object:
        return [self.fields[name].lineage for name in names]


def with_names_moved(meta: Mapping[str, Any], sources: Mapping[str, str]) -> Mapping[str, Any]:
    """Return metadata in which the names of dimensions follow their fields to their new names."""
    names, renamed = meta.get(NAMES), {new: old for new, old in sources.items() if new != old}
    if not renamed or not isinstance(names, Mapping):
        return meta
    affected = {*renamed, *renamed.values()}
    kept = {name: labels for name, labels in names.items() if name not in affected}
    moved = {name: names[source] for name, source in renamed.items() if source in names}
    return {**meta, NAMES: kept | moved}
