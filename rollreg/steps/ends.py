"""Where episodes end, by the flags of their steps, and the marks of their borders."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rollreg.columns.base import Column
from rollreg.columns.ranges import Ranges
from rollreg.roles.vocabulary import ENDS
from rollreg.spec import Array, Rows
from rollreg.steps.covering import Cover, Covering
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
    """Return the steps at which an end or `last` is raised, and those that are terminals."""
    roles = view.roles
    terminals, timeouts, dones, lasts = (_raised_by_any(view, role) for role in (*ENDS, "last"))
    ends = np.unique(np.concatenate([terminals, timeouts, dones, lasts]))
    if not roles.one("terminal"):
        has_done = roles.one("done")
        terminals = np.setdiff1d(dones, timeouts) if has_done else _zero_discounts(view, ends)
    return np.union1d(ends, terminals), terminals


def steps_before_firsts(view: StepView) -> Rows:
    """Return the steps that end an episode because `first` is raised at the next."""
    return _raised_by_any(view, "first") - 1


def _raised_by_any(view: StepView, role: str) -> Rows:
    """Return the steps at which a flag is raised, also by fields that contend for its role."""
    raised = [raised_steps(view, field) for field in view.labels.claimants(role)]
    return np.unique(np.concatenate([NO_STEPS, *raised]))


def _zero_discounts(view: StepView, ends: Rows) -> Rows:
    """Return the steps that a discount of 0 marks as terminal, given the other flags' `ends`."""
    steps = raised_steps(view, view.roles.one("discount"), if_zero=True)
    if view.alignment == "action" or not len(steps):
        return steps
    if view.alignment == "final-state":  # A discount goes with an action, but a flag with a state.
        steps = steps + 1
    # No transition arrives at an episode's first row, so such a discount is a dummy.
    firsts = [Ranges(view.table.lengths).bounds, ends + 1, steps_before_firsts(view) + 1]
    return np.setdiff1d(steps, np.concatenate(firsts))


def with_marked_borders(view: StepView) -> StepView:
    """Return the view with its `first` and `last` also raised at its episodes' present borders.

    A flag within an episode stays raised, since it marks a reset.
    """
    table, fields = view.table, {}
    has_steps = table.lengths > 0
    for role, rows in (("first", table.starts), ("last", table.starts + table.lengths - 1)):
        for name in view.labels.claimants(role):
            field = view.fields[name]
            marks = _Marks(field.column, np.unique(rows[has_steps]))
            fields[name] = Field(marks, Recipe("adjusted", role, (field.recipe,)))
    return replace(view, fields={**view.fields, **fields})


class _Marks(Covering):
    """A column of flags that is also raised at the sorted rows `marked`."""

    def __init__(self, flags: Column, marked: Rows) -> None:
        super().__init__(flags.spec, [flags])
        self._marked = np.append(marked, len(flags))

    def _is_marked(self, rows: Rows) -> Array:
        return np.asarray(self._marked[self._marked.searchsorted(rows)] == rows)

    def _runs(self, rows: Rows) -> Cover:
        return Cover(rows, np.ones_like(rows))

    def _combine(self, rows: Rows, stored: Array, counts: Rows) -> Array:
        stored[self._is_marked(rows)] = 1
        return stored

    def fingerprint(self, rows: Rows) -> object:
        return self._is_marked(rows), super().fingerprint(rows)
