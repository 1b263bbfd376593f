"""Samples for temporal-difference learning: an observation, an action, and what followed."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rollreg.columns.arrays import ArrayColumn
from rollreg.columns.base import Column
from rollreg.columns.mapped import changes_of
from rollreg.columns.rearranged import Chained
from rollreg.errors import UsageError
from rollreg.samples.anchored import AnchoredSamples, Anchors, Chosen, Located, Selector
from rollreg.samples.rl_fields import RlFields
from rollreg.samples.windows import AtOffsets
from rollreg.spec import Array, Rows, Spec, common_spec
from rollreg.steps.deriving import DerivedColumn
from rollreg.steps.episodes import Episode
from rollreg.steps.fields import Field
from rollreg.steps.view import StepView

_LONGER_THAN_ANY_EPISODE = 1 << 62


@dataclass(frozen=True, eq=False)
class _Horizon:
    """How far each transition reaches: n steps, or to the end of its episode.

    Attributes:
        n: The most steps that a transition spans.
        unused_rows: For each episode, 1 if its last row starts no transition, and else 0.
        ends_in_terminal: For each episode, whether its last transition ends in a terminal.
    """

    n: int
    unused_rows: Rows
    ends_in_terminal: Array

    def left(self, at: Located) -> Rows:
        """Return how many transitions each anchor's episode has left, counting its own."""
        return at.remaining + 1 - self.unused_rows.take(at.episodes)

    def spans(self, at: Located) -> Rows:
        """Return how many steps each transition spans."""
        return np.minimum(self.left(at), self.n) if self.n > 1 else np.ones_like(at.steps)

    def is_terminal(self, at: Located) -> Array:
        """Return whether each transition ends its episode in a terminal."""
        return np.asarray(at.remaining < self._terminal_steps.take(at.episodes))

    @cached_property
    def _terminal_steps(self) -> Rows:
        """For each episode, how many of its last steps are too near a terminal end to miss it."""
        reach = min(self.n, _LONGER_THAN_ANY_EPISODE)
        return np.where(self.ends_in_terminal, self.unused_rows + reach, 0)


def transitions(
    view: StepView, found: RlFields, n: int, discount: float, stack: int | None
) -> AnchoredSamples:
    """Return the samples of `rollreg.transitions`."""
    has_next = len(found.next_observations) == len(found.observations)
    if has_next or found.ends_with_final_state:
        unused_rows = np.full(len(view.table), int(not has_next))
    else:
        unused_rows = np.where(found.ends_in_terminal, 0, 1)
    horizon = _Horizon(n, unused_rows, found.ends_in_terminal)
    columns: dict[str, Column] = {}
    selectors: dict[str, Selector] = {}
    for suffix, name in found.observations.items():
        columns[f"observation{suffix}"] = view.fields[name].column
        if stack:
            selectors[f"observation{suffix}"] = AtOffsets(range(1 - stack, 1), "zero")
    columns |= {
        f"action{suffix}": view.fields[name].column for suffix, name in found.actions.items()
    }
    if found.reward:
        columns["reward"] = _rewards(view, found.reward, horizon, discount)
    for suffix, name in found.observations.items():
        stored = found.next_observations.get(suffix)
        field = f"next_observation{suffix}"
        columns[field], selectors[field] = _next_observations(view, name, stored, horizon, stack)
    longest = min(n, int(view.table.lengths.max(initial=1)))
    discounts = np.append(0, discount ** np.arange(1, longest + 1)).astype(np.float32)
    columns |= {"terminal": ArrayColumn([False, True]), "discount": ArrayColumn(discounts)}
    selectors |= {"terminal": _Terminal(horizon), "discount": _Discount(horizon, discount)}
    fields = {name: Field(column) for name, column in columns.items()}
    return AnchoredSamples(replace(view, fields=fields), Anchors(after=unused_rows), selectors)


def _rewards(view: StepView, field: str, horizon: _Horizon, discount: float) -> Column:
    """Return the column of each transition's reward, as float32."""
    stored = view.fields[field].column
    if horizon.n == 1 and stored.spec == Spec((), np.float32):
        return stored
    # Where a last row starts no transition, its reward belongs to none.
    metas = ({"unused_rows": count} for count in horizon.unused_rows.tolist())
    marked = replace(view, table=view.table.with_metas(metas))
    if not marked.table.lengths.any():
        return ArrayColumn(np.empty(0, np.float32))
    return DerivedColumn(marked, "reward", _SummedRewards(field, horizon.n, discount))


@dataclass(frozen=True)
class _SummedRewards:
    """Gives, for each step of an episode, the discounted sum of the next n rewards."""

    field: str
    n: int
    discount: float

    def __call__(self, episode: Episode) -> Array:
        usable = len(episode) - episode.meta["unused_rows"]
        rewards = episode[self.field].reshape(-1)[:usable].astype(np.float64)
        sums = np.zeros(len(episode))
        for ahead in range(min(self.n, usable)):
            sums[: usable - ahead] += self.discount**ahead * rewards[ahead:]
        return sums.astype(np.float32)


def _next_observations(
    view: StepView, name: str, stored: str | None, horizon: _Horizon, stack: int | None
) -> tuple[Column, Selector]:
    """Return the column that next observations come from, and what chooses their rows."""
    observations = view.fields[name].column
    if stored is None:
        return observations, _NextObservation(horizon, stack, None)
    following = view.fields[stored].column
    spec = common_spec([observations.spec, following.spec])
    alike = changes_of(observations) == changes_of(following)
    if spec is None or spec.shape != observations.spec.shape or not alike:
        raise UsageError(
            f"{name!r} ({observations.spec}) and {stored!r} ({following.spec}) differ in their "
            "steps or their transforms: map both alike, or leave the second out"
        )
    if not stack:
        return following, _NextObservation(horizon, None, 0)
    both = Chained(spec, [observations, following])
    return both, _NextObservation(horizon, stack, len(observations))


class _NextObservation(Selector):
    """Chooses the observation, or the stack of them, in which each transition ends.

    Args:
        horizon: How far the transitions reach.
        stack: How many frames to choose, the newest last. None gives one, without an axis.
        stored_from: The row of the column at which the stored next observations start, or None if
            there are none. Only the newest frame of a stack is taken from those.
    """

    rows_are_steps = False

    def __init__(self, horizon: _Horizon, stack: int | None, stored_from: int | None) -> None:
        self._horizon, self._stored_from = horizon, stored_from
        if stack:
            self.offsets, self.pad = tuple(range(1 - stack, 1)), "zero"

    def choose(self, at: Located) -> Chosen:
        ahead = self._horizon.spans(at)
        if self._stored_from is None:
            ahead = np.minimum(ahead, at.remaining)  # A terminal's own observation is its next.
            newest = at.rows + ahead
        else:
            newest = at.rows + ahead + (self._stored_from - 1)
        if self.offsets is None:
            return Chosen(newest)
        offsets = ahead[:, None] + np.array(self.offsets)
        within = np.maximum(offsets, -at.steps[:, None])
        rows = at.rows[:, None] + within
        rows[:, -1] = newest
        return Chosen(rows, within == offsets)

    def describe(self) -> object:
        return ["next", self._horizon.n]


class _Terminal(Selector):
    """Looks up, in a column of only False and True, whether each transition is terminal."""

    rows_are_steps = False

    def __init__(self, horizon: _Horizon) -> None:
        self._horizon = horizon

    def choose(self, at: Located) -> Chosen:
        return Chosen(self._horizon.is_terminal(at).astype(np.int64))


class _Discount(Selector):
    """Looks up each transition's discount: row 0 for a terminal, and else the row of its span."""

    rows_are_steps = False

    def __init__(self, horizon: _Horizon, discount: float) -> None:
        self._horizon, self._discount = horizon, discount

    def choose(self, at: Located) -> Chosen:
        return Chosen(self._horizon.spans(at) * ~self._horizon.is_terminal(at))

    def describe(self) -> object:
        return ["discount", self._horizon.n, self._discount]
