"""Choosing the fields that transitions are made of, and cutting episodes at their ends."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from rollreg.columns.ranges import Ranges
from rollreg.errors import UsageError
from rollreg.roles.guessing import SEPARATORS
from rollreg.roles.mapping import Roles
from rollreg.roles.vocabulary import require_role
from rollreg.spec import Array
from rollreg.steps.cutting import cut_after
from rollreg.steps.ends import ends_and_terminals, raised_steps, steps_before_firsts
from rollreg.steps.table import ENDS_IN_TERMINAL
from rollreg.steps.view import StepView
from rollreg.support.names import require_known_fields, unknown_name

FieldNames: TypeAlias = str | Sequence[str] | None
Choice: TypeAlias = str | Literal[False] | None


class TransitionFields(NamedTuple):
    """The fields of a dataset that its transitions are made of.

    Attributes:
        observations: The field of each observation, by the suffix of its name in a transition:
            "" for a single observation, or else "/<name>".
        actions: The field of each action, by suffix.
        reward: The field of the rewards, if there are any.
    """

    observations: dict[str, str]
    actions: dict[str, str]
    reward: str | None


def choose_fields(
    view: StepView, observation: FieldNames, action: FieldNames, reward: Choice
) -> TransitionFields:
    """Return the fields that the arguments name, and for those that are None go by the roles."""
    if isinstance(reward, str):
        require_known_fields([reward], view.fields)
        require_role(reward, "reward", view.specs[reward])
    return TransitionFields(
        _by_suffix(view, "observation", observation, view.roles.observations),
        _by_suffix(view, "action", action, view.roles.actions),
        view.roles.one("reward") if reward is None else reward or None,
    )


def _by_suffix(view: StepView, what: str, given: FieldNames, usual: list[str]) -> dict[str, str]:
    """Return the one field that is the observation or the action, or the several that are."""
    if isinstance(given, str):
        if given in view.fields:
            return {"": given}
        below = [
            name for name in view.fields if name.startswith((*(given + s for s in SEPARATORS),))
        ]
        if not below:
            raise unknown_name("field", given, view.fields)
        return {f"/{name[len(given) + 1 :]}": name for name in below}
    if given is not None:
        if not isinstance(given, Sequence) or not given:
            raise UsageError(f"{what} is the name of a field, or a list of names, not {given!r}")
        require_known_fields(given, view.fields)
        return {f"/{key or name}": name for name, key in Roles.short_names(given).items()}
    if not usual:
        raise UsageError(
            f"cannot tell which of {', '.join(view.fields)} is the {what}: pass {what}=, or give "
            "it a role with with_roles"
        )
    return {key and f"/{key}": name for name, key in Roles.short_names(usual).items()}


def cut_at_ends(view: StepView, terminal: Choice) -> tuple[StepView, Array]:
    """Cut after each end and before each `first`. Return the view, and which end in a terminal."""
    cuts = [steps_before_firsts(view)]
    if isinstance(terminal, str):
        # A `done` no longer says which ends are terminals, but it still marks the timeouts.
        cuts += [raised_steps(view, name) for name in view.labels.claimants("done")]
        view = _with_terminal(view, terminal)
    ends, terminals = ends_and_terminals(view)
    view = cut_after(view, np.concatenate([ends, *cuts]))
    table = view.table
    is_terminal = np.isin(Ranges(table.lengths).bounds[1:] - 1, terminals) & (table.lengths > 0)
    if terminal is False:
        return view, np.zeros(len(table), bool)
    if view.roles.having("terminal", "done"):
        return view, is_terminal
    return view, is_terminal | _terminals_without_a_flag(view)


def _with_terminal(view: StepView, field: str) -> StepView:
    """Return the view in which only this field says whether an end is a terminal."""
    require_known_fields([field], view.fields)
    role = view.roles.get(field)
    claims = (view.labels.claimants(each) for each in ("terminal", "done", "discount"))
    rivals = {name: None for names in claims for name in names}
    roles = rivals | {field: role if role in ("done", "success") else "terminal"}
    return replace(view, labels=view.labels.with_roles(roles, view.specs))


def _terminals_without_a_flag(view: StepView) -> Array:
    """Return whether each episode ends in a terminal, if no field is a `terminal` or `done`."""
    table, roles = view.table, view.roles
    flags, has_steps = np.zeros(len(table), bool), table.lengths > 0
    if len(table) and all(ENDS_IN_TERMINAL in meta for meta in table.metas):
        flags[:] = [bool(meta[ENDS_IN_TERMINAL]) for meta in table.metas]
        return flags & has_steps
    if rivals := view.labels.claimants("terminal") or view.labels.claimants("done"):
        raise UsageError(
            f"cannot tell which of {', '.join(rivals)} marks a terminal step: pass terminal="
        )
    if success := roles.one("success"):
        last_rows = (table.starts + table.lengths - 1)[has_steps]
        flags[has_steps] = view.fields[success].column.read(last_rows).reshape(-1) != 0
    elif view.has_terminals and not roles.one("discount"):
        raise UsageError(
            f"cannot tell which of {', '.join(view.fields)} marks a terminal step: pass terminal=, "
            "or terminal=False if no episode ends in one"
        )
    return flags
