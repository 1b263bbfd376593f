"""Samples for temporal-difference learning: an observation, an action, and what followed."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rollreg.columns.arrays import ArrayColumn
from rollreg.columns.base import Column
from rollreg.columns.rearranged import Chained
from rollreg.errors import UsageError
from rollreg.roles.labels import Label, Labels
from rollreg.roles.vocabulary import ACTIONS, NEXT, OBSERVATIONS
from rollreg.samples.anchored import AnchoredSamples, Anchors, Chosen, Located, Selector
from rollreg.samples.returns import SummedRewards
from rollreg.samples.transition_fields import TransitionFields
from rollreg.samples.windows import AtOffsets
from rollreg.spec import Array, Rows, Spec, common_spec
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
    unused_rows: Array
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
        return np.where(self.ends_in_terminal, self.unused_rows.astype(np.int64) + reach, 0)


def transitions(
    view: StepView,
    chosen: TransitionFields,
    ends_in_terminal: Array,
    n: int,
    discount: float,
    stack: int | None,
) -> AnchoredSamples:
    """Return the samples of `rollreg.transitions`, for a view that is cut at its ends."""
    twins = {name: view.roles.next_of(name) for name in chosen.observations.values()}
    _require_no_gaps(view, is_harmless=n == 1 and not stack and all(twins.values()))
    unused_rows = np.ones(len(view.table), np.int8)
    if view.alignment == "action":
        unused_rows[ends_in_terminal | all(twins.values())] = 0
    horizon = _Horizon(n, unused_rows, ends_in_terminal)
    delay = int(view.alignment == "arrival")  # Such an action and reward are in the next row.
    made: dict[str, tuple[Field, Selector | None, Label]] = {}
    for suffix, name in chosen.observations.items():
        frames = AtOffsets(range(1 - stack, 1), "zero") if stack else None
        made[f"observation{suffix}"] = (
            view.fields[name],
            frames,
            _label(view, name, OBSERVATIONS, "state"),
        )
    for suffix, name in chosen.actions.items():
        later = _InNextRow() if delay else None
        made[f"action{suffix}"] = view.fields[name], later, _label(view, name, ACTIONS, "action")
    if chosen.reward:
        rewards = _rewards(view, chosen.reward, horizon, discount, delay)
        at_anchor = _AtAnchor() if isinstance(rewards, SummedRewards) else None
        made["reward"] = Field(rewards), at_anchor, Label("reward", True)
    for suffix, name in chosen.observations.items():
        column, selector = _next_observations(view, name, twins[name], horizon, stack)
        label = replace(made[f"observation{suffix}"][2], role=f"{NEXT}observation{suffix}")
        if twin := twins[name]:
            label = replace(label, inherited_as_stored=view.labels[twin].inherited)
        made[f"next_observation{suffix}"] = Field(column), selector, label
    longest = min(n, int(view.table.lengths.max(initial=1)))
    discounts = np.append(0, discount ** np.arange(1, longest + 1)).astype(np.float32)
    made["terminal"] = (
        Field(ArrayColumn([False, True])),
        _Terminal(horizon),
        Label("terminal", True),
    )
    made["discount"] = (
        Field(ArrayColumn(discounts)),
        _Discount(horizon, discount),
        Label("discount", True),
    )
    fields = _with_shared_draws({name: field for name, (field, _, _) in made.items()}, view, chosen)
    labels = Labels({name: label for name, (_, _, label) in made.items()})
    selectors = {name: selector for name, (_, selector, _) in made.items() if selector}
    view = replace(view, fields=fields, labels=labels)
    return AnchoredSamples(view, Anchors(after=unused_rows), selectors)


def _label(view: StepView, field: str, family: tuple[str, ...], default: str) -> Label:
    """Return a field's label as an observation or an action, whatever role it had."""
    label, role = view.labels[field], view.roles.get(field)
    return Label(
        role if role in family else default, True, label.names, transforms=label.transforms
    )


def _with_shared_draws(
    fields: dict[str, Field], view: StepView, chosen: TransitionFields
) -> dict[str, Field]:
    """Return the fields, of which those that were cropped together still are, as are their next."""
    suffixes = {name: suffix for suffix, name in chosen.observations.items()}
    for name, suffix in suffixes.items():
        if leader := view.fields[name].drawn_by:
            for root in ("observation", "next_observation"):
                drawn_by = root + suffixes.get(leader, f"/{leader}")
                fields[root + suffix] = replace(fields[root + suffix], drawn_by=drawn_by)
    return fields


def _require_no_gaps(view: StepView, *, is_harmless: bool) -> None:
    skipping = np.flatnonzero(view.table.skips_steps)
    if len(skipping) and not (is_harmless and view.alignment == "action"):
        raise UsageError(
            f"keep_steps has left out steps within episode {view.table.ids[skipping[0]]!r}, and a "
            "transition would jump over them. That takes stored next observations, n=1 and no "
            "stack. Or call cut_episodes at each gap, before keep_steps"
        )


def _rewards(view: StepView, field: str, horizon: _Horizon, discount: float, delay: int) -> Column:
    """Return the column of each transition's reward, as float32."""
    stored = view.fields[field].column
    if horizon.n == 1 and not delay and stored.spec == Spec((), np.float32):
        return stored
    counts = view.table.lengths - horizon.unused_rows
    stops = (view.table.starts + counts)[counts > 0]
    return SummedRewards(stored, stops, horizon.n, discount, delay)


def _next_observations(
    view: StepView, name: str, twin: str | None, horizon: _Horizon, stack: int | None
) -> tuple[Column, Selector]:
    """Return the column that next observations come from, and what chooses their rows."""
    observations = view.fields[name].column
    if twin is None:
        return observations, _NextObservation(horizon, stack, None)
    following = view.fields[twin].column
    spec = common_spec([observations.spec, following.spec])
    if spec is None or not view.twins_agree(name, twin):
        raise UsageError(
            f"{name!r} ({observations.spec}) and {twin!r} ({following.spec}) differ in their "
            "steps, or in how they were changed: derive both alike, or leave the second out"
        )
    if not stack:
        return following, _NextObservation(horizon, None, 0)
    both = Chained(spec, [observations, following])
    return both, _NextObservation(horizon, stack, len(observations))


class _AtAnchor(Selector):
    """Chooses the anchor's row, of a column that has values only where a transition starts."""

    rows_are_steps = False

    def choose(self, at: Located) -> Chosen:
        return Chosen(at.rows)


class _InNextRow(AtOffsets):
    """Chooses the action that was taken from the anchor, where it is stored with its outcome."""

    def __init__(self) -> None:
        super().__init__(1, "drop")

    def by_step(self, column: Column, view: StepView) -> None:
        return None  # The stored rows would pair it with other observations than the samples do.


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
