"""Telling NaN and infinity that are faults from those that only mark a lack of values."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from rollreg.dataset.dataset import Dataset
from rollreg.roles.dimensions import names_in
from rollreg.roles.vocabulary import ACTIONS, SCALARS
from rollreg.spec import Array, is_float
from rollreg.steps.episodes import Episode
from rollreg.support.names import abridged


@dataclass
class Tally:
    """How many values are not finite, in how many steps, and the first of those steps."""

    values: int = 0
    steps: int = 0
    first: int = 0

    def add(self, is_bad: Array, start: int) -> None:
        """Count the true values of (steps, dimensions), whose first step is `start`."""
        steps = np.flatnonzero(is_bad.any(1))
        if len(steps) and not self.steps:
            self.first = start + int(steps[0])
        self.values += int(is_bad.sum())
        self.steps += len(steps)


class NonFinite:
    """The NaN and infinities in one field of one episode, gathered a chunk at a time.

    Attributes:
        always_nan: The dimensions that are NaN in every step. A step that is no vector counts as
            one dimension. None before the first step.
    """

    def __init__(self) -> None:
        self.always_nan: frozenset[int] | None = None
        self._all, self._others, self._steps = Tally(), Tally(), 0

    def add(self, values: Array, is_real: Array | None = None) -> None:
        """Take in the next steps. Steps or tokens whose `is_real` is false may hold anything."""
        start, self._steps = self._steps, self._steps + len(values)
        if not is_float(values.dtype) or (is_finite := np.isfinite(values)).all():
            self._narrow(frozenset())
            return
        if is_real is not None:
            is_for_steps = is_real.size == len(values)
            if is_for_steps or is_real.shape == values.shape[:2]:
                is_finite[(is_real.ravel() if is_for_steps else is_real) == 0] = True
        is_bad = ~is_finite.reshape(len(values), -1)
        is_nan = (np.isnan(values).reshape(is_bad.shape) & is_bad).all(0)
        is_vector = values.ndim == 2
        self._narrow(frozenset(np.flatnonzero(is_nan if is_vector else is_nan.all()).tolist()))
        self._all.add(is_bad, start)
        if self.always_nan:
            is_bad[:, sorted(self.always_nan) if is_vector else slice(None)] = False
        self._others.add(is_bad, start)

    def _narrow(self, dimensions: frozenset[int]) -> None:
        if self.always_nan is not None and not self.always_nan <= dimensions:
            self._others = replace(self._all)  # What was put aside counts after all.
        self.always_nan = dimensions if self.always_nan is None else self.always_nan & dimensions

    def beyond(self, unmeasured: frozenset[int]) -> Tally:
        """Return the faults, given the dimensions that are NaN in every step of every episode."""
        return self._others if unmeasured == self.always_nan else self._all


def unmeasured(
    dataset: Dataset, field: str, episodes: Collection[NonFinite]
) -> tuple[frozenset[int], str]:
    """Return the dimensions of a sensor that are NaN throughout, and a note that says so.

    Robots report NaN for what they cannot measure. An action or a reward has no such excuse.
    """
    each = [found.always_nan for found in episodes if found.always_nan is not None]
    if not each or not all(each) or dataset.roles.get(field) in (*ACTIONS, *SCALARS):
        return frozenset(), ""
    dimensions, shape = frozenset.intersection(*each), dataset.specs[field].shape
    where = ""
    if len(shape) == 1 and len(dimensions) != shape[0]:
        names = names_in(dataset.meta).get(field)
        where = f" in {abridged(names[d] if names else f'[{d}]' for d in sorted(dimensions))}"
    note = (
        f"{field!r} is NaN throughout{where}, like a sensor that is not there: do not train on it"
    )
    return dimensions, note if dimensions else ""


def presence_flag(episode: Episode, field: str) -> str | None:
    """Return the field that says which steps or tokens of a field are real, if there is one.

    That is `<field>_mask` for tokens, or else `_present` after the field's name or its parent's.
    """
    fields, spec = set(episode), episode.column(field).spec
    if not is_float(spec.dtype):
        return None
    if (mask := f"{field}_mask") in fields and len(spec.shape) == 2:
        flags = episode.column(mask).spec
        if flags.shape == spec.shape[:1] and flags.kind != "text":
            return mask
    parents = [field[: match.start()] for match in re.finditer("[/.]", field)]
    for flag in (f"{name}_present" for name in (field, *reversed(parents))):
        if flag in fields and episode.column(flag).spec.dtype == bool:
            shape = episode.column(flag).spec.shape
            if shape in ((), (1,), spec.shape[:1]):
                return flag
    return None
