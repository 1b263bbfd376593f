"""The view of steps: named columns, and which of their rows make up each episode."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from rollreg.columns.base import Column
from rollreg.columns.joined import Joined
from rollreg.columns.mapped import mapped
from rollreg.errors import UsageError, WrongTypeError
from rollreg.roles.mapping import Roles
from rollreg.roles.vocabulary import Alignment, require_alignment
from rollreg.sources.source import Source
from rollreg.spec import Rows, Spec
from rollreg.steps import meaning
from rollreg.steps.fields import Field, Recipe
from rollreg.steps.gaps import Gaps, Use
from rollreg.steps.table import EpisodeTable
from rollreg.support.names import require_known_fields, unknown_name
from rollreg.transforms.base import Transform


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
        alignment: How a row is to be read.
        has_terminals: False if the source is known to have no terminal steps.
        gaps: What it lacks of its source.
    """

    fields: Mapping[str, Field]
    table: EpisodeTable
    meta: Mapping[str, Any]
    origin: Origin | None = None
    has_named_recording: bool = False
    alignment: Alignment = "action"
    has_terminals: bool = True
    gaps: Gaps = dataclasses.field(default_factory=Gaps)

    @property
    def specs(self) -> dict[str, Spec]:
        """The spec of a step of each field."""
        return {name: field.column.spec for name, field in self.fields.items()}

    @cached_property
    def roles(self) -> Roles:
        """The role of each field that has one."""
        return meaning.settled_roles(self.fields, meaning.names_in(self.meta))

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
        fields = meaning.projected(self.fields, sources, self.specs)
        return replace(self, fields=fields, meta=meaning.with_names_moved(self.meta, sources))

    def with_roles(self, roles: Mapping[str, str | None], alignment: Alignment | None) -> StepView:
        """Return a view in which these fields have these roles, and perhaps another alignment."""
        if alignment is not None:
            require_alignment(alignment)
        fields = meaning.with_declared(self.fields, self.specs, roles)
        return replace(self, fields=fields, alignment=alignment or self.alignment)

    def require_allowed(self, use: Use, to: str | None = None) -> None:
        """Raise a `UsageError` if the reader refuses this use, or converting to the format `to`."""
        self.gaps.require_allowed(use, self.fields.values(), to)

    def with_fields(self, fields: Mapping[str, Field]) -> StepView:
        """Return a view in which these fields are added, or replace those of the same name."""
        view = replace(self, fields={**self.fields, **fields})
        new = [name for name in fields if name not in self.fields]
        return replace(view, fields=meaning.with_guesses(view.fields, view.specs, new))

    def without_dimension_names(self, fields: Iterable[str]) -> StepView:
        """Return a view whose metadata no longer names the dimensions of these fields."""
        return replace(self, meta=meaning.with_names(self.meta, dict.fromkeys(fields)))

    def map(self, name: str, transform: Transform) -> StepView:
        """Return a view in which one field goes through a transform."""
        inputs = [name, *transform.reads]
        require_known_fields(inputs, self.fields)
        column, *others = (self.fields[field].column for field in inputs)
        result = mapped(name, column, transform, others)
        return self.with_fields(
            {
                name: replace(
                    self.fields[name],
                    column=result,
                    recipe=Recipe("map", transform, self._recipes(inputs)),
                )
            }
        )

    def join(self, names: Sequence[str], into: str) -> StepView:
        """Return a view in which one field has these side by side, in their place."""
        require_known_fields(names, self.fields)
        joined = Joined([self.fields[name].column for name in names])
        kept = {name: field for name, field in self.fields.items() if name not in names}
        if into in kept:
            raise UsageError(f"cannot join fields into {into!r}: that field exists")
        return replace(self, fields=kept).with_fields(
            {into: Field(joined, Recipe("join", None, self._recipes(names)))}
        )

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

    def _recipes(self, names: Iterable[str]) -> tuple[Recipe, ...]:
        return tuple(self.fields[name].recipe for name in names)
