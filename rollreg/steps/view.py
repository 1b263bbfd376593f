"""The view of steps: named columns, what they mean, and which rows make up each episode."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rollreg.columns.base import Column
from rollreg.columns.mapped import mapped
from rollreg.errors import UsageError, WrongTypeError
from rollreg.roles.dimensions import NAMES, take_names
from rollreg.roles.labels import Labels
from rollreg.roles.mapping import Roles
from rollreg.roles.vocabulary import Alignment, require_alignment
from rollreg.sources.source import Source
from rollreg.spec import Rows, Spec
from rollreg.steps.fields import Field, Recipe
from rollreg.steps.gaps import MIXED_ALIGNMENTS, Gaps, Use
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
        plain_meta: What is known of the whole, such as `fps`, apart from names of dimensions.
        labels: What each field means. For a dataset of windows or other samples, these are the
            samples' fields, of which `fields` has those that can be read by episode.
        alignment: How a row is to be read.
        has_terminals: False if the source is known to have no terminal steps.
        gaps: What it lacks of its source.
        origin: How it was opened, if it was.
        has_named_recording: Whether its format said which recording the table's `stored_at` counts
            in. If not, each way of opening a source is a recording of its own.
    """

    fields: Mapping[str, Field]
    table: EpisodeTable
    plain_meta: Mapping[str, Any]
    labels: Labels = dataclasses.field(default_factory=lambda: Labels({}))
    alignment: Alignment = "action"
    has_terminals: bool = True
    gaps: Gaps = dataclasses.field(default_factory=Gaps)
    origin: Origin | None = None
    has_named_recording: bool = False

    @property
    def specs(self) -> dict[str, Spec]:
        """The spec of a step of each field."""
        return {name: field.column.spec for name, field in self.fields.items()}

    @property
    def columns(self) -> dict[str, Column]:
        """The column of each field."""
        return {name: field.column for name, field in self.fields.items()}

    @property
    def roles(self) -> Roles:
        """The role of each field that has one."""
        return self.labels.roles

    @property
    def meta(self) -> Mapping[str, Any]:
        """What is known of the whole, with the names of dimensions."""
        if not self.labels.names:
            return self.plain_meta
        own = self.plain_meta.get(NAMES)
        others = own if isinstance(own, Mapping) else {}
        return {**self.plain_meta, NAMES: {**others, **self.labels.names}}

    @property
    def row_count(self) -> int:
        """The number of rows in the columns, of which the episodes may use only some."""
        in_use = int((self.table.starts + self.table.lengths).max(initial=0))
        return max([in_use, *(len(field.column) for field in self.fields.values())])

    def with_fields(self, fields: Mapping[str, Field]) -> StepView:
        """Return a view with these fields added or replaced. New ones get guessed roles."""
        view = replace(self, fields={**self.fields, **fields})
        new = [name for name in fields if name not in self.labels.by_field]
        return replace(view, labels=self.labels.with_guesses(new, view.specs)) if new else view

    def project(self, sources: Mapping[str, str]) -> StepView:
        """Return a view with the field `sources[name]` under each name, and with no others."""
        new_names = {old: new for new, old in sources.items()}
        fields = {}
        for name, source in sources.items():
            fields[name] = field = self.fields[source]
            if field.drawn_by in new_names:
                fields[name] = replace(field, drawn_by=new_names[field.drawn_by])
        return replace(self, fields=fields, labels=self.labels.projected(sources, self.specs))

    def map(self, name: str, transform: Transform, drawn_by: str | None = None) -> StepView:
        """Return a view in which one field goes through a transform. Its label stays as it is.

        Args:
            name: The field.
            transform: What to do to each of its steps, already fitted to it.
            drawn_by: Another field, whose random draws it is to share.
        """
        require_known_fields([name, *transform.reads], self.fields)
        field, *others = inputs = [self.fields[each] for each in (name, *transform.reads)]
        column = mapped(name, field.column, transform, [other.column for other in others])
        recipe = Recipe("map", transform, tuple(each.recipe for each in inputs))
        leader = field.drawn_by if drawn_by is None else self.fields[drawn_by].drawn_by or drawn_by
        return replace(self, fields={**self.fields, name: Field(column, recipe, leader)})

    def as_stored(self) -> StepView:
        """Return the view in which whatever a reader did to its fields counts as their storage."""
        fields = {
            name: replace(field, recipe=Recipe("stored", name, step=field.column.spec))
            for name, field in self.fields.items()
            if field.recipe.operation != "stored"
        }
        plain = {
            name: replace(self.labels[name], transforms=(), inherited=(), joins=())
            for name in fields
        }
        return replace(self, fields={**self.fields, **fields}, labels=self.labels.updated(plain))

    def pick(self, positions: Rows) -> StepView:
        """Return a view of these episodes, in this order."""
        return replace(self, table=self.table.pick(positions))

    def with_alignment(self, alignment: Alignment) -> StepView:
        """Return a view whose rows are read in another way."""
        require_alignment(alignment)
        refusals = tuple(each for each in self.gaps.refusals if each != MIXED_ALIGNMENTS)
        return replace(self, alignment=alignment, gaps=replace(self.gaps, refusals=refusals))

    def with_meta(
        self, values: Mapping[str, Any], specs: Mapping[str, Spec], *, strict: bool = True
    ) -> StepView:
        """Return a view with more metadata. `names` has to fit these specs of the fields."""
        rest, names = take_names(values, specs, strict=strict)
        if NAMES not in values:
            return replace(self, plain_meta={**self.plain_meta, **rest})
        kept = {key: value for key, value in self.plain_meta.items() if key != NAMES}
        return replace(self, plain_meta=kept | rest, labels=self.labels.with_names(names))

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
        labels = self.labels.with_names({}) if NAMES in keys else self.labels
        return replace(self, table=table, plain_meta=kept(self.plain_meta), labels=labels)

    def twins_agree(self, field: str, twin: str) -> bool:
        """Return whether a next observation has been changed in the same ways as its twin."""
        first, second = self.fields[field], self.fields[twin]
        same_shape = first.column.spec.shape == second.column.spec.shape
        return same_shape and first.recipe.changes() == second.recipe.changes()

    def require_allowed(self, use: Use, to: str | None = None) -> None:
        """Raise a `UsageError` if the reader refuses this use, or converting to the format `to`."""
        for refusal in self.gaps.refusals:
            applies = use in refusal.uses and to not in refusal.unless_to
            if applies and refusal.concerns(self.fields, self.roles):
                raise UsageError(refusal.reason)
