"""Telling a pickled list of episodes from a list of steps."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

import rollreg as rr

_ITEMS_SAMPLED, _VALUES_SAMPLED, _DEEPEST_KEY = 100, 200, 3
_ONE_NUMBER_A_STEP = ("reward", "terminal", "timeout", "done")


def has_fields(content: Mapping[Any, Any]) -> bool:
    """Say whether a dict has fields of its own, rather than a list of episodes somewhere in it."""
    return any(rr.Roles.usual(key) in ("action", "state", "reward") for key in content)


def lists_episodes(items: Sequence[Any]) -> bool:
    """Say whether a list has episodes, rather than steps or the numbers of one value."""
    sample = items[:_ITEMS_SAMPLED]
    if not all(isinstance(item, Mapping) for item in sample) or not sample:
        are_matrices = all(isinstance(item, np.ndarray) and item.ndim > 1 for item in sample)
        return any(map(_lists_dicts, sample)) or (are_matrices and len({*map(len, sample)}) > 1)
    dicts = [list(islice(_values(item), _VALUES_SAMPLED)) for item in sample]
    first = dicts[0]
    actions = [value for role, value in first if role == "action"]
    if not all(map(_length, actions)):
        return False
    if any(role in _ONE_NUMBER_A_STEP and _length(value) > 1 for role, value in first):
        return True
    if any(_lists_dicts(value) and (role or not actions) for role, value in first):
        return True
    # A step's values always have the same sizes, while episodes usually differ in length.
    known = [[_length(value) for role, value in own if role or not actions] for own in dicts]
    if len({min(filter(None, lengths), default=0) for lengths in known}) > 1:
        return True
    # Otherwise, an episode's arrays have a row for each action, or one more.
    lengths = list(filter(None, known[0]))
    has_rows = any(
        _length(action[0]) or isinstance(action[0], int | np.integer) for action in actions
    )
    is_matrix = [_length(value) > 0 and _length(value[0]) > 0 for _, value in first]
    has_rows = has_rows and any(is_matrix) if actions else sum(is_matrix) == len(lengths) > 1
    return (
        has_rows and max(lengths) - min(lengths) <= 1 and (bool(actions) or has_fields(sample[0]))
    )


def _length(value: Any) -> int:
    """Return the length of a list or an array, and 0 for anything else."""
    is_list = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)
    return len(value) if is_list else 0


def _lists_dicts(value: Any) -> bool:
    return _length(value) > 0 and isinstance(value[0], Mapping)


def _values(content: Mapping[Any, Any], depth: int = 1) -> Iterator[tuple[str | None, Any]]:
    """Yield the values in nested dicts, each with the role that its outermost key suggests."""
    for key, value in islice(content.items(), _VALUES_SAMPLED):
        role = rr.Roles.usual(key)
        if isinstance(value, Mapping) and depth < _DEEPEST_KEY:
            yield from ((role or own, inner) for own, inner in _values(value, depth + 1))
        else:
            yield role, value
