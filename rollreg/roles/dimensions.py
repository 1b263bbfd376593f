"""The names of a field's dimensions: reading them from metadata, and matching them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from rollreg.errors import UsageError
from rollreg.roles.labels import names_fit
from rollreg.spec import Spec

NAMES = "names"
"""The key of the metadata that has, for some fields, the names of their dimensions."""


def names_in(meta: Mapping[str, Any]) -> Mapping[str, Sequence[str]]:
    """Return the names of the dimensions of each field that has any, from a dataset's metadata."""
    names = meta.get(NAMES)
    return names if isinstance(names, Mapping) else {}


def take_names(
    meta: Mapping[str, Any], specs: Mapping[str, Spec], *, strict: bool
) -> tuple[dict[str, Any], dict[str, tuple[str, ...]]]:
    """Separate the names of these fields' dimensions from the rest of the metadata.

    Args:
        meta: Metadata, in which `names` may also be a user's own key.
        specs: A step of each field.
        strict: Refuse names that do not fit their field. Otherwise they are left out, as are the
            names of a camera's axes that files state in the same place.
    """
    stated, rest = meta.get(NAMES), dict(meta)
    if not isinstance(stated, Mapping) or stated.keys().isdisjoint(specs):
        return rest, {}
    names = {}
    for field in stated.keys() & specs.keys():
        flat = tuple(map(str, _flattened(stated[field])))
        if names_fit(flat, specs[field]):
            names[field] = flat
        elif strict and flat:
            raise UsageError(
                f"{field!r} is {specs[field]}, so it cannot have {len(flat)} names: give one for "
                "each dimension along the last axis of an array"
            )
    rest[NAMES] = {key: value for key, value in stated.items() if key not in specs}
    if not rest[NAMES]:
        del rest[NAMES]
    return rest, names


def _flattened(names: Any) -> list[object]:
    """Return names as one list. Some files nest them, as in `{"motors": ["pan", "lift"]}`."""
    if isinstance(names, Mapping):
        is_index = all(isinstance(position, Integral) for position in names.values())
        return sorted(names, key=names.__getitem__) if is_index else _flattened([*names.values()])
    if isinstance(names, list | tuple | np.ndarray):
        return [name for item in names for name in _flattened(item)]
    return [] if names is None else [names]


def reordering(names: Sequence[str], wanted: Sequence[str]) -> list[int] | None:
    """Return the position in `names` of each wanted name, or None unless they are the same names.

    Names that repeat only match the very same list.
    """
    if tuple(names) == tuple(wanted):
        return list(range(len(names)))
    if len(set(names)) < len(names) or sorted(names) != sorted(wanted):
        return None
    return [names.index(name) for name in wanted]
