"""Finding which fields of a dataset are its observations, actions, rewards and terminals."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from rollreg.errors import UsageError
from rollreg.spec import Array
from rollreg.steps.view import StepView
from rollreg.support.names import require_known_fields, unknown_name

FieldNames: TypeAlias = str | Sequence[str] | None

# What the built-in formats call each thing. An observation or an action may be a tree of fields.
_OBSERVATIONS = ("observation", "observations", "obs", "frames", "env_states")
_ACTIONS = ("action", "actions", "acts")
_REWARDS = ("reward", "rewards", "rews", "next.reward")
_TERMINALS = (
    "is_terminal",
    "terminal",
    "terminals",
    "terminations",
    "terminated",
    "dones",
    "done",
    "next.done",
)
_SEPARATORS = "/."
_FORMATS_WITHOUT_TERMINALS = ("pong", "atari-sequences", "aloha")
_FLAT_NPZ_LAYOUT = "flat_npz_layout"


class RlFields(NamedTuple):
    """What a dataset's fields mean for transitions.

    Attributes:
        observations: The source field of each observation, by the suffix of its name in a
            transition: "" for a single observation, or else "/<name>".
        next_observations: The stored field with the next observation, for those that have one.
        actions: The source field of each action, by suffix.
        reward: The source field of the rewards, if there are any.
        ends_in_terminal: For each episode, whether it ended in a terminal and not a time-out.
        ends_with_final_state: Whether each episode's last row is a state without an action.
    """

    observations: dict[str, str]
    next_observations: dict[str, str]
    actions: dict[str, str]
    reward: str | None
    ends_in_terminal: Array
    ends_with_final_state: bool


def find_rl_fields(
    view: StepView,
    observation: FieldNames,
    action: FieldNames,
    reward: str | Literal[False] | None,
    terminal: str | Literal[False] | None,
) -> RlFields:
    """Return the fields that the arguments name, and for those that are None the usual ones."""
    observations = _tree(view, "observation", observation, _OBSERVATIONS)
    stored_next = {suffix: f"next_{name}" for suffix, name in observations.items()}
    if any(meta.get(_FLAT_NPZ_LAYOUT) == "ogbench" for meta in view.table.metas):
        raise UsageError(
            "some of these episodes are OGBench's, which end in another way than the rest: make "
            "the transitions of each dataset, and mix those"
        )
    is_ogbench = view.meta.get(_FLAT_NPZ_LAYOUT) == "ogbench"
    flag = _scalar(view, "terminal", terminal, () if is_ogbench else _TERMINALS)
    return RlFields(
        observations,
        {suffix: name for suffix, name in stored_next.items() if name in view.fields},
        _tree(view, "action", action, _ACTIONS),
        _scalar(view, "reward", reward, _REWARDS),
        _last_flags(view, flag) if flag else _terminals_without_a_field(view, terminal),
        is_ogbench or _is_rlds(view),
    )


def _is_rlds(view: StepView) -> bool:
    """Return whether the steps follow RLDS, whose last step's action and reward are not valid."""
    if any("is_terminal" in (name, field.recipe.argument) for name, field in view.fields.items()):
        return True
    # Converting another format to RLDS adds `is_last`, and leaves the rows and their flags alone.
    if any(name in view.fields for name in _TERMINALS):
        return False
    return "is_last" in view.fields or (view.origin is not None and view.origin.format == "rlds")


def _tree(view: StepView, role: str, given: FieldNames, usual: Sequence[str]) -> dict[str, str]:
    """Return, by suffix, the one field that has a role, or the several that share it."""
    if given is not None and not isinstance(given, str):
        if not isinstance(given, Sequence) or not given:
            raise UsageError(f"{role} is the name of a field, or a list of names, not {given!r}")
        require_known_fields(given, view.fields)
        short = {f"/{_without_root(name, usual)}": name for name in given}
        return short if len(short) == len(given) else {f"/{name}": name for name in given}
    for root in usual if given is None else [given]:
        if root in view.fields:
            return {"": root}
        below = {name: _without_root(name, [root]) for name in view.fields}
        if found := {f"/{leaf}": name for name, leaf in below.items() if leaf != name}:
            return found
    if given is not None:
        raise unknown_name("field", given, view.fields)
    raise UsageError(f"cannot tell which of {', '.join(view.fields)} is the {role}: pass {role}=")


def _without_root(name: str, roots: Sequence[str]) -> str:
    prefixes = (root + separator for root in roots for separator in _SEPARATORS)
    return next((name[len(prefix) :] for prefix in prefixes if name.startswith(prefix)), name)


def _scalar(
    view: StepView, role: str, given: str | Literal[False] | None, usual: Sequence[str]
) -> str | None:
    """Return the field with one number a step that has a role, or None if there is none."""
    if given is False:
        return None
    name = next((name for name in usual if name in view.fields), None) if given is None else given
    if name is not None:
        require_known_fields([name], view.fields)
        spec = view.fields[name].column.spec
        if spec.kind == "text" or any(size != 1 for size in spec.shape):
            raise UsageError(f"the {role} needs one number for each step, but {name!r} is {spec}")
    return name


def _last_flags(view: StepView, field: str) -> Array:
    """Return whether a field is true at the last step of each episode."""
    table, flags = view.table, np.zeros(len(view.table), bool)
    last_rows = (table.starts + table.lengths - 1)[table.lengths > 0]
    flags[table.lengths > 0] = view.fields[field].column.read(last_rows).reshape(-1) != 0
    return flags


def _terminals_without_a_field(view: StepView, given: object) -> Array:
    """Return the episodes' own flags, or none at all if it is known that there are no terminals."""
    metas = view.table.metas
    if given is None and len(metas) and all("terminal" in meta for meta in metas):
        return np.asarray(view.table.has_its_end & [bool(meta["terminal"]) for meta in metas])
    has_none = _FLAT_NPZ_LAYOUT in view.meta or "is_last" in view.fields
    has_none |= view.origin is not None and view.origin.format in _FORMATS_WITHOUT_TERMINALS
    if given is None and not has_none:
        raise UsageError(
            f"cannot tell which of {', '.join(view.fields)} marks a terminal step: pass terminal=, "
            "or terminal=False if no episode ends in one"
        )
    return np.zeros(len(metas), bool)
