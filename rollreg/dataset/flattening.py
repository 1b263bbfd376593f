"""Turning an episode as a user collects it into one array for each field."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from rollreg.columns.loaded import Load
from rollreg.roles.guessing import ACTION_ROOTS, OBSERVATION_ROOTS, root_of, usual_role
from rollreg.support.portable import Portable

_ROOTS = (*OBSERVATION_ROOTS, *ACTION_ROOTS)


class FlatLoad:
    """A user's function that loads an episode, followed by `flat_episode`."""

    def __init__(self, load: Load) -> None:
        self._load = Portable(load)

    def __call__(self, key: Any) -> Any:
        return flat_episode(self._load(key))


def flat_episode(episode: Any) -> Any:
    """Return an episode with nested dicts of steps flattened, and final observations split off.

    Anything but a dict is returned as it is, for the caller to refuse.
    """
    if not isinstance(episode, Mapping):
        return episode
    leaves = dict(_leaves(episode))
    actions = (_rows(value) for name, value in leaves.items() if usual_role(name) == "action")
    steps = next(filter(None, actions), None)
    any_rows = steps or next(filter(None, map(_rows, episode.values())), None)
    flat: dict[Any, Any] = {}
    for name, value in episode.items():
        is_tree = isinstance(value, Mapping) and _holds_steps(name, value, any_rows)
        flat |= _leaves({name: value}) if is_tree else {name: value}
    return flat if steps is None else dict(_with_next_observations(flat, steps))


def _leaves(tree: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[Any, Any]]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{key}/")
        else:
            yield f"{prefix}{key}", value


def _rows(value: Any) -> int | None:
    """Return the length of an array or a list, or None for a single value."""
    has_rows = isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
    return len(value) if has_rows else None


def _holds_steps(name: Any, tree: Mapping[Any, Any], steps: int | None) -> bool:
    """Return whether a nested dict is made of steps, and is not metadata such as settings."""
    leaves = [value for _, value in _leaves(tree)]
    if root_of(str(name).removeprefix("next_"), _ROOTS):
        return any(_rows(value) is not None for value in leaves)
    counts = {_rows(value) if hasattr(value, "shape") else None for value in leaves}
    fitting = counts if steps is None else {steps, steps + 1}
    return bool(counts) and None not in counts and counts <= fitting


def _with_next_observations(flat: Mapping[Any, Any], steps: int) -> Iterator[tuple[Any, Any]]:
    for name, value in flat.items():
        may_be_observed = usual_role(name) in (None, "state", "time") and f"next_{name}" not in flat
        if _rows(value) == steps + 1 and may_be_observed:
            yield name, value[:-1]
            yield f"next_{name}", value[1:]
        else:
            yield name, value
