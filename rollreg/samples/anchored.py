"""Samples that each belong to one step of an episode, their anchor, and take steps around it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rollreg.columns.base import Column
from rollreg.columns.composed import (
    costliest,
    is_remote,
    random_stages,
    row_cost,
    runs_slow_transforms,
)
from rollreg.columns.context import ReadContext
from rollreg.columns.ranges import Ranges
from rollreg.samples.base import Cost, Pad, SampleField, Samples
from rollreg.spec import Array, Batch, Rows
from rollreg.steps.reading import Destination, FieldRows, read_fields
from rollreg.steps.view import StepView
from rollreg.support.randomness import Keys, derive_keys
from rollreg.transforms.base import Transform


class Anchors(NamedTuple):
    """Which steps of an episode have a sample: every `stride`-th, leaving out a margin at each end.

    Attributes:
        before: The steps at the start that have none.
        after: The steps at the end that have none, perhaps a number for each episode.
        stride: The distance from one anchor to the next.
    """

    before: int = 0
    after: int | Array = 0
    stride: int = 1

    def counts(self, lengths: Rows) -> Rows:
        """Return how many anchors episodes of these lengths have."""
        return np.maximum(0, -(-(lengths - self.before - self.after) // self.stride))


class Located(NamedTuple):
    """The anchors of the samples of one read. Each attribute has an item for each sample.

    Attributes:
        episodes: The position of its episode.
        steps: The anchor, counted from the start of the episode.
        rows: The anchor's row in the view's columns.
        remaining: How many steps of the episode follow the anchor. It is empty if no field has a
            selector.
        keys: The key for its random draws. It is empty if nothing draws.
    """

    episodes: Rows
    steps: Rows
    rows: Rows
    remaining: Rows
    keys: Keys


class Chosen(NamedTuple):
    """The rows that a selector chose, (samples,) or (samples, steps), and which are not padding."""

    rows: Rows
    real: Array | None = None


class Selector(ABC):
    """Chooses the rows of a field for each sample, before anything is read.

    Attributes:
        offsets: The steps that it chooses, counted from the anchor, if they make a window axis.
        pad: What stands in for a step outside the episode.
        draws: Whether its choice is random.
        rows_are_steps: False if the field's column is a table of its own to look values up in,
            rather than having a row for each step of the view.
    """

    offsets: tuple[int, ...] | None = None
    pad: Pad = "drop"
    draws = False
    rows_are_steps = True

    @abstractmethod
    def choose(self, at: Located) -> Chosen:
        """Return the rows for the samples at these anchors."""

    def describe(self) -> object:
        """Return JSON data with the settings that `offsets` and `pad` do not show, if any."""
        return None

    def by_step(self, column: Column, view: StepView) -> Column | None:
        """Return what an episode gives for the field at each step, or None if it has no such."""
        return column if self.rows_are_steps else None


class AnchoredSamples(Samples):
    """The samples of a view of steps. A field without a selector gives the anchor's own step.

    Args:
        view: The episodes, and a column for each field.
        anchors: Which steps have a sample. None means all of them, as plain steps.
        selectors: How some of the fields choose their rows.

    Attributes:
        view: As given.
        anchors: As given.
        selectors: As given.
    """

    def __init__(
        self,
        view: StepView,
        anchors: Anchors | None = None,
        selectors: Mapping[str, Selector] | None = None,
    ) -> None:
        self.view, self.anchors, self.selectors = view, anchors, dict(selectors or {})
        self._columns = view.columns
        self.fields = {name: self._describe(name) for name in self._columns}
        self._drawn_by = {
            name: field.drawn_by or name
            for name, field in view.fields.items()
            if random_stages(field.column)
        }
        self._draws = bool(self._drawn_by) or any(s.draws for s in self.selectors.values())
        self._episodes = Ranges((anchors or Anchors()).counts(view.table.lengths))
        empty = np.flatnonzero(view.table.lengths == 0).tolist()
        self._unreadable = [episode for episode in empty if view.table.faults[episode]]

    def _describe(self, name: str) -> SampleField:
        column, selector = self._columns[name], self.selectors.get(name)
        offsets, pad = (selector.offsets, selector.pad) if selector else (None, Selector.pad)
        return SampleField(column.spec, offsets, pad, random_stages(column))

    def __len__(self) -> int:
        """Raise the fault of an unreadable episode, so that none is lost silently."""
        self.view.table.require_readable(self._unreadable)
        return self._episodes.total

    def read(self, indices: Rows, context: ReadContext) -> Batch:
        return self.read_into(indices, context, None)

    def read_into(self, indices: Rows, context: ReadContext, into: Destination | None) -> Batch:
        at, wanted = self._locate(indices, context), {}
        for name, column in self._columns.items():
            selector = self.selectors.get(name)
            rows, real = selector.choose(at) if selector else (at.rows, None)
            zero_where = real if selector and selector.pad == "zero" else None
            keys = derive_keys(at.keys, self._drawn_by[name]) if name in self._drawn_by else None
            wanted[name] = FieldRows(column, rows, zero_where, keys)
        return read_fields(wanted, self.view.table, at.episodes, context, into)

    def _locate(self, indices: Rows, context: ReadContext) -> Located:
        table, (episodes, steps) = self.view.table, self._episodes.locate(indices)
        if self.anchors and (self.anchors.before or self.anchors.stride > 1):
            steps = self.anchors.before + steps * self.anchors.stride
        keys = context.sample_keys(len(indices)) if self._draws else np.empty(0, np.uint64)
        remaining = table.lengths.take(episodes) - 1 - steps if self.selectors else steps[:0]
        return Located(episodes, steps, table.starts.take(episodes) + steps, remaining, keys)

    def real_steps(
        self, name: str, indices: Rows, context: ReadContext, zeros_only: bool = False
    ) -> Array | None:
        selector = self.selectors.get(name)
        if selector is None or selector.pad == "drop" or (zeros_only and selector.pad != "zero"):
            return None
        return selector.choose(self._locate(indices, context)).real

    def structure(self) -> list[object]:
        table = self.view.table
        anchors = self.anchors and [np.asarray(number).tolist() for number in self.anchors]
        settings = {n: s.describe() for n, s in self.selectors.items() if s.describe() is not None}
        return [
            table.ids.tolist(),
            table.lengths.tolist(),
            anchors,
            *([settings] if settings else []),
        ]

    def cost(self) -> Cost:
        columns = self._columns
        steps = {name: len(field.offsets or [0]) for name, field in self.fields.items()}
        access = costliest(column.access for column in columns.values())
        plain = not any(runs_slow_transforms(c) or c.spec.varies for c in columns.values())
        size = sum(row_cost(column) * steps[name] for name, column in columns.items())
        return Cost(size, access, plain, any(map(is_remote, columns.values())))

    def episode_bounds(self) -> Rows:
        return self._episodes.bounds

    def views(self) -> Sequence[StepView]:
        return [self.view]

    def episode_view(self) -> StepView:
        fields = {}
        for name, field in self.view.fields.items():
            selector = self.selectors.get(name)
            column = selector.by_step(field.column, self.view) if selector else field.column
            if column is not None:
                fields[name] = replace(field, column=column)
        return replace(self.view, fields=fields)

    def _has_steps(self, name: str) -> bool:
        return name not in self.selectors or self.selectors[name].rows_are_steps

    def project(self, sources: Mapping[str, str]) -> AnchoredSamples:
        selectors = {n: self.selectors[s] for n, s in sources.items() if s in self.selectors}
        return AnchoredSamples(self.view.project(sources), self.anchors, selectors)

    def map_steps(
        self, name: str, transform: Transform, drawn_by: str | None
    ) -> AnchoredSamples | None:
        inputs = [name, *transform.reads]
        if transform.reads and not all(map(self._has_steps, inputs)):
            return None  # The other fields would be read at rows that mean something else in them.
        return AnchoredSamples(
            self.view.map(name, transform, drawn_by), self.anchors, self.selectors
        )
