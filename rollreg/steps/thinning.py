"""A view that keeps only some steps of each episode."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rollreg.columns.context import ReadContext
from rollreg.columns.rearranged import ChosenRows
from rollreg.errors import UsageError
from rollreg.spec import Rows
from rollreg.steps.ends import NO_STEPS, with_marked_borders
from rollreg.steps.episodes import Episode
from rollreg.steps.view import StepView


def keep_steps(view: StepView, choose: Callable[[Episode], Any], context: ReadContext) -> StepView:
    """Return a view of the steps that `choose` picks in each episode, and drop empty episodes."""
    episodes = (Episode(view, i, context) for i in range(len(view.table)))
    chosen = [_as_steps(choose(e), e) if e.readable and len(e) else NO_STEPS for e in episodes]
    last_kept = np.array([steps[-1] if len(steps) else -1 for steps in chosen], np.int64)
    skips = np.array([(np.diff(steps) > 1).any() for steps in chosen], bool)
    table = view.table.without_ends(last_kept < view.table.lengths - 1)
    table = replace(table, skips_steps=table.skips_steps | skips)
    thinned = at_steps(replace(view, table=table), chosen)
    # An unreadable episode stays, so that using it still raises its error.
    unreadable = np.array([bool(faults) for faults in table.faults], bool)
    return thinned.pick(np.flatnonzero((thinned.table.lengths > 0) | unreadable))


def at_steps(view: StepView, chosen: Sequence[Rows]) -> StepView:
    """Return a view of these steps of each episode, which may repeat but never go back."""
    table, row_map = view.table.keeping(chosen)
    fields = {
        name: replace(field, column=ChosenRows(field.column, row_map))
        for name, field in view.fields.items()
    }
    return with_marked_borders(replace(view, fields=fields, table=table))


def _as_steps(choice: Any, episode: Episode) -> Rows:
    """Return the steps that a mask, a slice or a list of indices stands for."""
    length = len(episode)
    array = np.arange(length)[choice] if isinstance(choice, slice) else np.asarray(choice)
    if array.dtype == bool and array.shape == (length,):
        return np.flatnonzero(array)
    if array.ndim == 1 and (array.dtype.kind in "iu" or (not array.size and array.dtype != bool)):
        steps = array.astype(np.int64)
        steps[(steps < 0) & (steps >= -length)] += length
        if (np.diff(steps) > 0).all() and (steps >= 0).all() and (steps < length).all():
            return steps
        found = f"the indices {np.array2string(array, threshold=8)}"
    else:
        found = repr(choice) if array.ndim == 0 else f"{array.dtype} {array.shape}"
    raise UsageError(
        f"keep_steps needs a mask of length {length}, a slice or rising indices below {length} for "
        f"episode {episode.id!r}, but the function gave {found}"
    )
