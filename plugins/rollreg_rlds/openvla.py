"""The rules of `profile="openvla"`: what the input pipeline of OpenVLA and Octo can load.

That pipeline reads through dlimp, which has TFDS skip the decoding of every step feature. So a
number that is stored as bytes reaches it as a string. It takes `action` and
`language_instruction` from the top of a step, and images and states from directly below
`observation`.
"""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np

import rollreg as rr
from rollreg_rlds.schema import Leaf

_ACTION, _OBSERVATION = "action", "observation"
_USUAL_ACTIONS = ("actions", "acts")
_USUAL_OBSERVATION = re.compile(r"(?:obs|observations?)(?:[./](.+))?", re.DOTALL)
_NEVER_OBSERVED = re.compile(
    r"(^|[._/])(act(s|ions?)?|rew(s|ards?)|discounts?|dones?|terminals?|termina(ted|tions)"
    r"|truncat(ed|ions)|timeouts|is_first|is_last|next)($|[._/])"
)
_ADDED_BY_DLIMP = ("traj_metadata", "_len", "_traj_index", "_frame_index")
_USUAL_SPLITS = {"training": "train", "validation": "val", "valid": "val"}


def field_names(specs: Mapping[str, rr.Spec]) -> dict[str, str]:
    """Return the name that the pipeline needs for each field. A tree that suits it is kept."""
    names = {name: name for name in specs}
    if not _has(names, _ACTION) and (found := [n for n in _USUAL_ACTIONS if n in specs]):
        names[found[0]] = _ACTION
    if not any(name.startswith(f"{_OBSERVATION}/") for name in specs):
        for name, key in _observations(specs).items():
            names[name] = f"{_OBSERVATION}/{re.sub(r'[./]', '_', key)}"
    for name in specs:
        top, slash, rest = names[name].partition("/")
        if top in _ADDED_BY_DLIMP:
            names[name] = f"{top}_{slash}{rest}"
    return names


def _observations(specs: Mapping[str, rr.Spec]) -> dict[str, str]:
    """Return the fields that are observations, each with its name among them.

    Where no name says so, that is all but text, actions, rewards and flags.
    """
    named = {
        name: match[1] or ("image" if spec.kind == "image" else "state")
        for name, spec in specs.items()
        if (match := _USUAL_OBSERVATION.fullmatch(name))
    }
    return named or {
        name: name
        for name, spec in specs.items()
        if spec.kind != "text" and not _NEVER_OBSERVED.search(name)
    }


def split_names(splits: Collection[str]) -> dict[str, str]:
    """Return each split's name, with the usual words for training and validation replaced."""
    names: dict[str, str] = {}
    for split in splits:
        new = _USUAL_SPLITS.get(split, split)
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
