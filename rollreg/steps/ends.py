"""Where episodes end, by the flags of their steps, and the marks of their borders."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rollreg.columns.base import Column
from rollreg.columns.ranges import Ranges
from rollreg.columns.sinks import Block
from rollreg.roles.vocabulary import ENDS
from rollreg.spec import Rows, Spec
from rollreg.steps.fields import Field, Recipe
from rollreg.steps.view import StepView

_FLAGS_AT_ONCE = 1 << 20
NO_STEPS: Rows = np.empty(0, np.int64)


def raised_steps(view: StepView, field: str | None, *, if_zero: bool = False) -> Rows:
    """Return the steps at which a field is not zero, or with `if_zero` is. None gives none.

    Steps are numbered through all the episodes of the view.
    """
    if field is None:
        return NO_STEPS
    column, episodes, found = view.fields[field].column, Ranges(view.table.lengths), [NO_STEPS]
    for first in range(0, episodes.total, _FLAGS_AT_ONCE):
        steps = np.arange(first, min(first + _FLAGS_AT_ONCE, episodes.total))
        owners, inner = episodes.locate(steps)
        is_zero = column.read(view.table.starts[owners] + inner).reshape(-1) == 0
        found.append(steps[is_zero == if_zero])
    return np.concatenate(found)


def ends_and_terminals(view: StepView) -> tuple[Rows, Rows]:
    """Return the steps at which an episode ends, and those at which it ends in a terminal."""
    roles = view.roles
    terminals, timeouts, dones = (_raised_by_any(view, role) for role in ENDS)
    if not roles.one("terminal"):
        terminals = np.setdiff1d(dones, timeouts) if roles.one("done") else _zero_discounts(view)
    return np.unique(np.concatenate([terminals, timeouts, dones])), terminals


def _raised_by_any(view: StepView, role: str) -> Rows:
    """Return the steps at which an end is raised, also by fields that contend for its role."""
    raised = [raised_steps(view, field) for field in view.labels.claimants(role)]
    return np.unique(np.concatenate([NO_STEPS, *raised]))


def _zero_discounts(view: StepView) -> Rows:
    """Return the steps that a discount of 0 marks as terminal, as a flag would."""
    steps = raised_steps(view, view.roles.one("discount"), if_zero=True)
    bounds = Ranges(view.table.lengths).bounds
    if view.alignment == "arrival":  # The first row's discount is a dummy.
        return np.setdiff1d(steps, bounds)
    if view.alignment == "final-state":  # A discount goes with an action, but a flag with a state.
        return np.setdiff1d(steps + 1, bounds)
    return steps


def with_marked_borders(view: StepView) -> StepView:
    """Return the view with its `first` and `last` true at its episodes' present borders."""
    table, fields = view.table, {}
    has_steps = table.lengths > 0
    for role, rows in (("first", table.starts), ("last", table.starts + table.lengths - 1)):
        if name := view.roles.one(role):
            field = view.fields[name]
            marks = _Marks(field.column.spec, view.row_count, np.unique(rows[has_steps]))
            fields[name] = Field(marks, Recipe("adjusted", role, (field.recipe,)))
    return replace(view, fields={**view.fields, **fields})


class _Marks(Column):
    """A column of `count` flags, which are raised at the sorted rows `marked`."""

    def __init__(self, spec: Spec, count: int, marked: Rows) -> None:
        self.spec, self._count, self._marked = spec, count, np.append(marked, count)
        self._values = np.array([0, 1], spec.dtype).reshape(2, *spec.fixed_shape)

    def __len__(self) -> int:
        return self._count

    def blocks(self, rows: Rows) -> Iterator[Block]:
        is_marked = self._marked[self._marked.searchsorted(rows)] == rows
        yield Block(self._values, is_marked.astype(np.int64), np.arange(len(rows)))
