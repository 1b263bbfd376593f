"""Views that keep only some steps of each episode."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from rollreg.columns.context import ReadContext
from rollreg.columns.rearranged import ChosenRows
from rollreg.errors import UsageError
from rollreg.spec import Rows
from rollreg.steps.episodes import Episode
from rollreg.steps.view import StepView

_MAX_REPEATS = 1000  # Resampling to a rate so many times the stored one is surely a slip.


def keep_steps(view: StepView, choose: Callable[[Episode], Any], context: ReadContext) -> StepView:
    """Return a view of the steps that `choose` picks in each episode, and drop empty episodes."""
    episodes = (Episode(view, i, context) for i in range(len(view.table)))
    none: Rows = np.empty(0, np.int64)
    chosen = [_as_steps(choose(e), e) if e.readable and len(e) else none for e in episodes]
    thinned = _keeping(view, chosen)
    # An unreadable episode stays, so that it still raises and is not lost without a word.
    unreadable = np.array([bool(faults) for faults in view.table.faults], bool)
    return thinned.pick(np.flatnonzero((thinned.table.lengths > 0) | unreadable))


def resample(view: StepView, fps: Any) -> StepView:
    """Return a view at another rate, in which each step is the stored step nearest in time."""
    if not _is_rate(fps):
        raise UsageError(f"fps must be a number above 0, not {fps!r}")
    # The parts of a concatenation leave their rates with their episodes, if those differ.
    rates = [view.meta.get("fps") or meta.get("fps") for meta in view.table.metas]
    if not all(map(_is_rate, rates or [view.meta.get("fps", fps)])):
        raise UsageError(
            "cannot resample a dataset that does not say its rate: call with_meta(fps=...) first"
        )
    if rates and fps > _MAX_REPEATS * min(rates):
        raise UsageError(f"cannot resample from {min(rates)} to {fps} steps a second: too many")
    lengths = view.table.lengths.tolist()
    if any(rate != fps for rate in rates):
        view = _keeping(
            view, [_nearest(n, rate, fps) for n, rate in zip(lengths, rates, strict=True)]
        )
    metas = (meta | {"fps": fps} if "fps" in meta else meta for meta in view.table.metas)
    return replace(view, table=view.table.with_metas(metas), meta={**view.meta, "fps": fps})


def _is_rate(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < math.inf


def _nearest(length: int, stored_fps: float, fps: float) -> Rows:
    """Return the stored step for each step at the new rate, for as long as there is one."""
    enough = np.arange(math.ceil(length * float(fps) / float(stored_fps)) + 1)
    steps = np.floor(enough * float(stored_fps) / float(fps) + 0.5)
    return steps[steps < length].astype(np.int64)


def _keeping(view: StepView, chosen: Sequence[Rows]) -> StepView:
    table, row_map = view.table.keeping(chosen)
    fields = {
        name: replace(field, column=ChosenRows(field.column, row_map))
        for name, field in view.fields.items()
    }
    return replace(view, fields=fields, table=table)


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
