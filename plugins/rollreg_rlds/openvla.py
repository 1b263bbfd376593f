"""The rules of `profile="openvla"`: what the input pipeline of OpenVLA and Octo can load.

That pipeline reads through dlimp, which has TFDS skip the decoding of every step feature. So a
number that is stored as bytes reaches it as a string. It takes `action` and
`language_instruction` from the top of a step, and images and states from directly below
`observation`.
"""

import math
import re
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

import rollreg as rr
from rollreg.support import SPLIT_NAMES
from rollreg_rlds.schema import Leaf

_ACTION, _OBSERVATION = "action", "observation"
_ADDED_BY_DLIMP = ("traj_metadata", "_len", "_traj_index", "_frame_index")
ARRIVAL = (
    "OpenVLA pairs an observation with the action taken from it, but these rows hold the action "
    "that led to it: shift the actions with derive, and then set with_roles(alignment=)"
)


def field_names(data: rr.Dataset) -> dict[str, str]:
    """Return the name that the pipeline needs for each field. A tree that suits it is kept."""
    names = {name: name for name in data.specs}
    if not _has(names, _ACTION) and len(data.roles.actions) == 1:
        names[data.roles.actions[0]] = _ACTION
    if not any(name.startswith(f"{_OBSERVATION}/") for name in data.specs):
        for name, key in _observations(data).items():
            names[name] = f"{_OBSERVATION}/{re.sub(r'[./]', '_', key)}"
    for name, new in names.items():
        top, slash, rest = new.partition("/")
        if top in _ADDED_BY_DLIMP:
            names[name] = f"{top}_{slash}{rest}"
    return names


def _observations(data: rr.Dataset) -> dict[str, str]:
    """Return the fields that go below `observation`, each with its key there.

    If the source has no tree of observations, numbers without a role go there too.
    """
    roles, keys = data.roles, {}
    for name in roles.observations:
        if name in (
            "obs",
            _OBSERVATION,
            f"{_OBSERVATION}s",
        ):  # `observation/obs` would say nothing.
            keys[name] = "image" if data.specs[name].kind == "image" else "state"
        elif short := rr.Roles.short_names([name])[name]:
            keys[name] = short
    others = [n for n, spec in data.specs.items() if n not in roles and spec.kind != "text"]
    return {name: keys.get(name, name) for name in roles.observations + ([] if keys else others)}


def split_names(splits: Collection[str]) -> dict[str, str]:
    """Return each split's name, with the usual words for training and validation replaced."""
    names: dict[str, str] = {}
    for split in splits:
        new = SPLIT_NAMES.get(split, split)
        names[split] = split if new in splits or new in names.values() else new
    return names


def loadable_leaf(leaf: Leaf) -> Leaf | str:
    """Return the feature that the pipeline can load in place of this one, or why there is none."""
    if leaf.encoding == "image":
        return leaf
    if leaf.dtype.kind == "c" or not math.prod(size or 0 for size in leaf.shape):
        spec = rr.Spec(leaf.shape, leaf.dtype)
        return f"is {spec}, but OpenVLA's pipeline takes only real numbers of one shape, not empty"
    is_float = leaf.dtype.kind not in "biuO"  # numpy does not count bfloat16 as a float.
    return replace(leaf, dtype=np.dtype(np.float32) if is_float else leaf.dtype, encoding="none")


def refusals(fields: Collection[str], splits: Collection[str]) -> Iterator[str]:
    """Yield what the pipeline needs and would not find under these names, with the way out."""
    if not _has(fields, _ACTION):
        yield "OpenVLA needs a field named 'action': choose it with --rename FIELD=action"
    if not any(name.startswith(f"{_OBSERVATION}/") for name in fields):
        yield "OpenVLA needs an observation: choose one with --rename FIELD=observation/image"
    if "train" not in splits:
        yield (
            f"OpenVLA needs a split named 'train', not only {', '.join(map(repr, splits))}: "
            "convert one split alone, and leave out -w split="
        )


def _has(fields: Collection[str], top: str) -> bool:
    return any(name.partition("/")[0] == top for name in fields)
