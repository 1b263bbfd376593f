"""Finding the steps at which a robot does nothing, and cutting them off an episode's ends."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from rollreg.dataset.dataset import Dataset
from rollreg.errors import DataError, UsageError
from rollreg.inspection.statistics.groups import FieldGroups, group_fields
from rollreg.roles.dimensions import names_in
from rollreg.roles.vocabulary import ENDS, Alignment
from rollreg.sources.blame import is_data_fault
from rollreg.spec import Array, Batch
from rollreg.steps.episodes import Episode

_IDLE_CHANGE = 1e-4  # A state that changes by less, or an action that is smaller, does nothing.
# How the last step that is kept takes in the values of the idle steps after it.
_FOLDS: dict[str, Callable[..., Any]] = {
    "reward": np.sum,
    "discount": np.min,
    **dict.fromkeys((*ENDS, "success"), np.max),
}


class Idleness:
    """Which steps of an episode are idle, gathered a chunk at a time.

    A step is idle if its state is that of the step before, or if its action is zero. Without a
    state, an action that does not change counts.

    Attributes:
        fields: The fields that it needs. With none, it cannot tell.
    """

    def __init__(self, groups: FieldGroups) -> None:
        self._watched = groups.states or groups.actions
        self._motions = groups.motions if groups.motions == groups.actions else []
        self.fields = list(dict.fromkeys(self._watched + self._motions))
        self._previous: Array | None = None
        self._is_still: list[Array] = []
        self._is_zero: list[Array] = []

    def add(self, chunk: Batch) -> None:
        """Take in the next steps."""
        if not self.fields:
            return
        tables = {n: chunk[n].reshape(len(chunk[n]), -1).astype(np.float64) for n in self.fields}
        watched = np.hstack([tables[name] for name in self._watched])
        earlier = watched[:1] if self._previous is None else self._previous
        with np.errstate(over="ignore", invalid="ignore"):
            changes = np.diff(watched, axis=0, prepend=earlier)
        is_still = np.asarray(~(abs(changes) > _IDLE_CHANGE).any(1) & ~np.isnan(watched).all(1))
        is_still[0] &= self._previous is not None
        is_zero = np.full(len(watched), bool(self._motions))
        for name in self._motions:
            is_zero &= (abs(tables[name]) <= _IDLE_CHANGE).all(1)
        self._previous = watched[-1:]
        self._is_still.append(is_still)
        self._is_zero.append(is_zero)

    def count(self) -> int:
        """Return the number of idle steps."""
        return int((np.concatenate(self._is_still) | np.concatenate(self._is_zero)).sum())

    def active_steps(self, alignment: Alignment) -> slice:
        """Return the steps without the idle ones at each end, or all of them if all are idle.

        The last step at rest stays, since the first motion starts from it.
        """
        is_still, is_zero = np.concatenate(self._is_still), np.concatenate(self._is_zero)
        leads_nowhere = is_still[1:] | (is_zero[1:] if alignment == "arrival" else is_zero[:-1])
        moves = np.flatnonzero(~leads_nowhere)
        if not len(moves):
            return slice(0, len(is_still))
        # The step that the last motion leads to stays too, unless it is idle and nothing needs it.
        arrival = int(moves[-1]) + 1
        is_needless = alignment == "action" and is_zero[arrival]
        return slice(int(moves[0]), arrival + (not is_needless))


def trim_idle(data: Dataset) -> Dataset:
    """Return a view without the idle steps at each end of each episode.

    An episode keeps its return and its end: its new last step takes the rewards and the flags of
    the steps that are cut after it.

    Raises:
        UsageError: No field is a state or an action.
    """
    groups = group_fields(data)
    if not Idleness(groups).fields:
        raise UsageError(
            "cannot tell which steps are idle, since no field is a state or an action: "
            "name one with --role FIELD=state"
        )
    active = partial(_active_steps, groups, data.alignment)
    # RLDS and OGBench leave the final state's reward undefined, so it must not be moved.
    folded = {
        name: role
        for name, role in data.roles.items()
        if role in _FOLDS and not (role == "reward" and data.alignment == "final-state")
    }
    if folded:
        functions = {name: partial(_folded, active, name, role) for name, role in folded.items()}
        names = names_in(data.meta)  # `derive` drops those of the fields that it replaces.
        data = data.derive(functions).with_roles(folded)
        data = data.with_meta(names=names) if names else data
    return data.keep_steps(active)


def _active_steps(groups: FieldGroups, alignment: Alignment, episode: Episode) -> slice:
    idleness = Idleness(groups)
    try:
        for chunk in episode.chunks(idleness.fields):
            idleness.add(chunk)
    except DataError as error:
        if not is_data_fault(error):
            raise
        return slice(0, len(episode))  # The conversion reports the episode, or skips it.
    return idleness.active_steps(alignment)


def _folded(active: partial[slice], field: str, role: str, episode: Episode) -> Array:
    values, last = episode[field], active(episode).stop - 1
    values[last] = _FOLDS[role](values[last:], axis=0)
    return values
