"""Telling which fields are the observations, actions, rewards and flags, for the writers."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import rollreg as rr
from rollreg.support import unknown_name

_OBSERVATIONS = ("observations", "observation", "obs")
_ACTIONS = ("actions", "action", "acts")
_REWARDS = ("rewards", "reward", "rews", "next.reward")
_TERMINALS = ("terminations", "terminated", "terminals", "terminal", "is_terminal")
_DONES = ("dones", "done", "next.done")
_TIMEOUTS = ("truncations", "truncated", "timeouts", "timeout")
# What sources record for each step that a policy does not see.
_BOOKKEEPING = (
    *("infos", "info", "env_states", "success", "fail", "discount", "is_first", "is_last"),
    *("timestamp", "index", "frame_index", "episode_index", "task_index", "episode_starts"),
)


class Roles(NamedTuple):
    """The fields that play each part in a step. A part that the source lacks is empty or None.

    Attributes:
        observations: Each field with its key among the observations, which is "" for a lone one.
        actions: Likewise.
        reward: The field of rewards.
        terminal: The field that says whether the episode ended in a terminal state.
        timeout: The field that says whether the episode was cut off.
        guessed: Whether no field was named like an observation, so all others were taken.
    """

    observations: dict[str, str]
    actions: dict[str, str]
    reward: str | None
    terminal: str | None
    timeout: str | None
    guessed: bool


def find_roles(
    specs: Mapping[str, rr.Spec],
    *,
    observation: Sequence[str] | None,
    action: Sequence[str] | None,
    reward: str | None,
    terminal: str | None,
    not_observed: Collection[str] = (),
) -> Roles:
    """Return the roles, from the options that are given and else from the fields' names.

    Args:
        specs: The source's fields.
        observation: Fields, or folders of them such as `obs`.
        action: Likewise.
        reward: A field.
        terminal: A field.
        not_observed: More names that are never guessed to be observations.

    Raises:
        UsageError: An option names no field.
    """
    actions = _chosen(specs, action) if action else _first_family(specs, _ACTIONS)
    reward = _one(specs, reward, _REWARDS)
    # Without rewards, `terminals` is OGBench's, which marks a final state and no terminal.
    flags = [name for name in (*_TERMINALS, *_DONES) if reward or name != "terminals"]
    terminal, timeout = _one(specs, terminal, flags), _one(specs, None, _TIMEOUTS)
    observations = (
        _chosen(specs, observation) if observation else _first_family(specs, _OBSERVATIONS)
    )
    if guessed := not observations:
        known = (*_ACTIONS, *_REWARDS, *_TERMINALS, *_DONES, *_BOOKKEEPING, *not_observed)
        taken = {
            *actions,
            reward,
            terminal,
            timeout,
            *(f for n in known for f in _family(specs, n)),
        }
        observations = {
            name: name
            for name, spec in specs.items()
            if name not in taken and spec.kind != "text" and not name.startswith(("next_", "next."))
        }
    return Roles(observations, actions, reward, terminal, timeout, guessed)


def _family(specs: Mapping[str, rr.Spec], root: str) -> dict[str, str]:
    """Return the field `root`, or else those below it, each with the rest of its name."""
    if root in specs:
        return {root: ""}
    return {n: n[len(root) + 1 :] for n in specs if n.startswith((f"{root}/", f"{root}."))}


def _first_family(specs: Mapping[str, rr.Spec], roots: Iterable[str]) -> dict[str, str]:
    return next(filter(None, (_family(specs, root) for root in roots)), {})


def _chosen(specs: Mapping[str, rr.Spec], names: Sequence[str]) -> dict[str, str]:
    """Return the fields that an option names, each with its name less a prefix like `obs/`."""
    for name in names:
        if not _family(specs, name):
            raise unknown_name("field", name, specs)
    if len(names) == 1:
        return _family(specs, names[0])
    short = _first_family(specs, _OBSERVATIONS) | _first_family(specs, _ACTIONS)
    return {field: short.get(field) or field for name in names for field in _family(specs, name)}


def _one(specs: Mapping[str, rr.Spec], chosen: str | None, usual: Iterable[str]) -> str | None:
    if chosen is not None and chosen not in specs:
        raise unknown_name("field", chosen, specs)
    return chosen or next((name for name in usual if name in specs), None)
