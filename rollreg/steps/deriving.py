"""Fields that a user's function computes from a whole episode."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rollreg.columns.base import ComputedColumn
from rollreg.columns.cache import PROCESS_CACHE
from rollreg.columns.context import ONE_THREAD, ReadContext
from rollreg.columns.ranges import Ranges, group_by
from rollreg.columns.sinks import Block
from rollreg.errors import DataError, UsageError
from rollreg.roles.vocabulary import after_users_code
from rollreg.sources.source import Source
from rollreg.spec import Array, Rows, Spec, as_steps
from rollreg.steps.episodes import Episode
from rollreg.steps.fields import Field, Recipe
from rollreg.steps.view import StepView
from rollreg.support.digest import digest
from rollreg.support.names import require_field_name
from rollreg.support.portable import Portable

_PAGE_BYTES = 4 << 20


def derive(view: StepView, functions: Mapping[str, Callable[[Episode], Any]]) -> StepView:
    """Return a view with a field for each function. Every function sees the view as it is now."""
    fields = {}
    for name, function in functions.items():
        require_field_name(name)
        if not callable(function):
            raise UsageError(f"cannot derive {name!r}: expected a function, not {function!r}")
        column = DerivedColumn(view, name, function)
        fields[name] = Field(column, Recipe("derived", name, step=column.spec))
    result = view.with_fields(fields)
    labels = result.labels
    for name in fields.keys() & view.fields.keys():
        role = labels.meaning(name).role
        labels = labels.after(name, after_users_code(role), result.specs[name])
    return replace(result, labels=labels)


class _Page(NamedTuple):
    """The values of some consecutive episodes, which are filled in as they are first needed."""

    values: Array
    is_filled: Array


class DerivedColumn(ComputedColumn):
    """The results of a function of each episode of a view, under the rows of those episodes.

    Results are cached in pages of many episodes, so that a shuffled batch of small rows is
    gathered from a few arrays, and not episode by episode.
    """

    def __init__(self, view: StepView, name: str, function: Callable[[Episode], Any]) -> None:
        super().__init__()
        self._name, self._function, self._row_count = name, Portable(function), view.row_count
        # An episode that a subset repeats has the same rows each time, so it is computed once.
        with_steps = np.flatnonzero(view.table.lengths)
        self._starts, firsts = np.unique(view.table.starts[with_steps], return_index=True)
        self._view = view.pick(with_steps[firsts])
        self.spec = self._learn_spec(view)
        lengths = self._view.table.lengths
        self._episode_bounds = Ranges(lengths).bounds
        page_numbers = self._episode_bounds[:-1] * self.spec.nbytes // _PAGE_BYTES
        _, self._page_starts, self._page_of = np.unique(
            page_numbers, return_index=True, return_inverse=True
        )
        if lengths.sum() * self.spec.nbytes > PROCESS_CACHE.limit // 2:
            self.access = "episode"  # It does not stay cached, so a shuffled read computes anew.

    def __len__(self) -> int:
        return self._row_count

    def decoded_with(self, row: int) -> range:
        episode = int(self._starts.searchsorted(row, "right")) - 1
        start = int(self._starts[episode])
        return range(start, start + int(self._view.table.lengths[episode]))

    def blocks(self, rows: Rows, context: ReadContext = ONE_THREAD) -> Iterator[Block]:
        episodes = self._episodes_of(rows)
        places = self._episode_bounds[episodes] + (rows - self._starts[episodes])
        for number, positions in group_by(self._page_of[episodes]):
            first = self._page_starts[number]
            page = context.cache.get(self, number, partial(self._new_page, number))
            wanted, first_place = episodes[positions], self._episode_bounds[first]
            for episode in np.unique(wanted[~page.is_filled[wanted - first]]).tolist():
                start, stop = self._episode_bounds[episode : episode + 2] - first_place
                page.values[start:stop] = self._values(episode, context)
                page.is_filled[episode - first] = True
            yield Block(page.values, places[positions] - first_place, positions)

    def _episodes_of(self, rows: Rows) -> Rows:
        return self._starts.searchsorted(rows, "right") - 1

    def _inputs(self, rows: Rows) -> StepView:
        """Return the whole episodes that hold these rows: the function may read any of that."""
        return self._view.pick(np.unique(self._episodes_of(rows)))

    def files(self, rows: Rows) -> Iterable[Source]:
        inputs = self._inputs(rows)
        whole = inputs.table.rows()
        return {file: None for column in inputs.columns.values() for file in column.files(whole)}

    def verify_checksums(self, rows: Rows) -> None:
        inputs = self._inputs(rows)
        for column in inputs.columns.values():
            column.verify_checksums(inputs.table.rows())

    def fingerprint(self, rows: Rows) -> object:
        inputs = self._inputs(rows)
        table, whole = inputs.table, inputs.table.rows()
        fields = [
            (n, f.recipe.outline(), f.column.fingerprint(whole)) for n, f in inputs.fields.items()
        ]
        steps = rows - self._starts[self._episodes_of(rows)]
        return self._function, steps, digest(table.ids, table.metas, fields)

    def _new_page(self, number: int) -> _Page:
        first, stop = np.append(self._page_starts, len(self._starts))[number : number + 2]
        steps = self._episode_bounds[stop] - self._episode_bounds[first]
        values = np.empty((steps, *self.spec.fixed_shape), self.spec.dtype)
        return _Page(values, np.zeros(stop - first, bool))

    def _learn_spec(self, view: StepView) -> Spec:
        """Return the spec of the function's result for the first episode that is not damaged."""
        errors = []
        for position in np.flatnonzero(view.table.lengths).tolist():
            try:
                values = self._call(Episode(view, position, ReadContext(seed=0)))
            except DataError as error:
                errors.append(error)
                continue
            replaced = view.fields.get(self._name)
            if replaced and replaced.column.spec.shape == values.shape[1:]:
                like = replaced.column.spec
                if like.kind == "image" and not values.dtype.hasobject:
                    return replace(like, dtype=values.dtype)
            return Spec.infer(values.shape[1:], values.dtype)
        if errors:
            raise errors[0]
        raise UsageError(
            f"cannot derive {self._name!r}: there is no episode with steps to try it on"
        )

    def _values(self, position: int, context: ReadContext) -> Array:
        """Compute an episode. With a fixed seed, a random field gives the same every time."""
        episode = Episode(self._view, position, ReadContext(seed=0, cpus=1, cache=context.cache))
        values = self._call(episode)
        if not self.spec.holds(values) and not _converts_exactly(values, self.spec):
            raise UsageError(
                f"cannot derive {self._name!r}: the function gave {self.spec} for each step of the "
                f"first episode, but {Spec(values.shape[1:], values.dtype)} for {episode.id!r}"
            )
        return values

    def _call(self, episode: Episode) -> Array:
        """Return the function's result, with a row for each step."""
        result = self._function(episode)
        problem = f"cannot derive {self._name!r} for episode {episode.id!r}"
        try:
            is_single = np.isscalar(result) or getattr(result, "ndim", None) == 0
            values = as_steps([np.asarray(result)[()]] if is_single else result)
        except UsageError as error:
            raise UsageError(f"{problem}: {error}") from error
        if is_single:
            return np.broadcast_to(values, len(episode))
        if values.shape[:1] != (len(episode),):
            found = f"an array of shape {values.shape}" if values.ndim else repr(result)
            raise UsageError(
                f"{problem}: expected one value, or a row for each of its {len(episode)} steps, "
                f"but the function gave {found}"
            )
        return values


def _converts_exactly(values: Array, spec: Spec) -> bool:
    """Return whether numbers keep their values in the spec's dtype, as 0 does in a float."""
    if not spec.admits(values.shape[1:]) or values.dtype.hasobject or spec.dtype.hasobject:
        return False
    with np.errstate(all="ignore"):
        return np.array_equal(values.astype(spec.dtype), values, equal_nan=True)
