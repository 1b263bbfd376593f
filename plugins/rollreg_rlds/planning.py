"""Choosing the feature that holds each field, and each key of metadata, without loss."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

import rollreg as rr
from rollreg.support import unknown_name
from rollreg_rlds.index import PLAIN_DTYPES
from rollreg_rlds.schema import METADATA, NUMBERS, STEPS, TEXT, Encoding, Leaf

FLAGS = ("is_first", "is_last")
INSTRUCTION = "language_instruction"
_ONLY_AS_LISTS = (TEXT, np.dtype(np.uint32))  # TensorFlow cannot make these of raw bytes.
_WORTH_PACKING = 256  # More integers than this are too slow and large as an int64_list.


class Task(NamedTuple):
    """Where the source has the instruction: in a field, or under a key of the episodes' metadata.

    With neither, it is whatever each episode gives as its `instruction`.
    """

    field: str | None = None
    key: str | None = None

    def __str__(self) -> str:
        if self.field is not None:
            return f"a copy of the field {self.field!r}"
        if self.key is not None:
            return f"the episodes' metadata {self.key!r}"
        return "the instruction in each episode's metadata, or else empty"

    def text_of(self, episode: rr.Episode) -> str:
        """Return an episode's instruction, where that is in its metadata."""
        text = episode.instruction if self.key is None else episode.meta.get(self.key)
        return as_utf8(text) if isinstance(text, str) else ""


def find_task(splits: rr.Splits, chosen: str | None) -> Task:
    """Return the text with the name `chosen`, or else the one that has the role `instruction`.

    Raises:
        UsageError: There is no text of that name, or several fields contend for the role.
    """
    first = next(iter(splits.values()))
    fields = [name for name, spec in first.specs.items() if spec == rr.Spec((), TEXT)]
    if chosen is None:
        chosen = INSTRUCTION if INSTRUCTION in fields else first.roles.one("instruction")
    if chosen is None:
        rivals = [name for name in fields if rr.Roles.usual(name) == "instruction"]
        if len(rivals) > 1:
            raise rr.UsageError(
                f"any of {', '.join(rivals)} may be the instruction: choose one with -w task=NAME"
            )
        return Task()
    if chosen in fields:
        return Task(field=chosen)
    keys = dict.fromkeys(
        key
        for data in splits.values()
        for episode in data.episodes
        for key, value in episode.meta.items()
        if isinstance(key, str) and isinstance(value, str)
    )
    if chosen not in keys:
        raise unknown_name("text for the task", chosen, [*fields, *keys])
    return Task(key=chosen)


def field_names(
    specs: Mapping[str, rr.Spec], wanted: Mapping[str, str] | None = None
) -> dict[str, str]:
    """Return the name under which each field is written: its own, or the one that is `wanted`.

    A `/` nests features, so a name that begins another gets a `_` at its end.
    """
    tidy = {name: _tidy((wanted or {}).get(name, name)) for name in specs}
    paths = [*tidy.values()]
    own_flags = {name for name in FLAGS if specs.get(name) == rr.Spec((), bool)}
    taken = set(FLAGS) - own_flags
    names = {}
    for name in sorted(specs, key=lambda name: tidy[name] != name):
        new = tidy[name]
        if new.partition("/")[0] in FLAGS:
            new = new.replace("/", "_")
        while name not in own_flags and (new in taken or _encloses(new, paths)):
            new += "_"
            taken.update({new} & specs.keys())
        names[name] = new
        taken.add(new)
    return {name: names[name] for name in specs}


def _tidy(name: str) -> str:
    return "/".join(part for part in as_utf8(name).split("/") if part) or "_"


def _encloses(name: str, others: Iterable[str]) -> bool:
    return any(other.startswith(f"{name}/") for other in others)


def field_leaf(name: str, specs: Iterable[rr.Spec]) -> Leaf | str:
    """Return the feature for a field that has these specs in the splits, or why there is none."""
    spec, *others = specs
    for other in others:
        wider = spec.widen(other)
        if wider is None or other.dtype != spec.dtype:
            return f"is {spec} in one split and {other} in another"
        spec = wider
    if spec.dtype.name not in (*NUMBERS, TEXT.name):
        return f"is {spec.dtype}, which TensorFlow lacks"
    if spec.dtype in _ONLY_AS_LISTS and 0 in spec.fixed_shape:
        return f"is {spec}, which TFDS reads only with one shape that is not empty"
    return Leaf(STEPS + name, spec.dtype, spec.shape, _encoding(spec), depth=1)


def _encoding(spec: rr.Spec) -> Encoding:
    if spec.kind == "image" and not spec.channels_first and len(spec.shape) == 3:
        channels = {"uint8": (1, 3, 4), "uint16": (1,)}.get(spec.dtype.name, ())
        if spec.shape[2] in channels and 0 not in spec.shape:
            return "image"
    if spec.dtype in _ONLY_AS_LISTS:
        return "none"
    if spec.kind == "image":
        return "zlib"
    # A list has to have items of one size, and holds only float32 and int64 exactly.
    size = math.prod(spec.fixed_shape)
    whole = spec.dtype.kind in "biu" and spec.dtype != np.uint64 and size <= _WORTH_PACKING
    return "none" if size and (whole or spec.dtype == np.float32) else "bytes"


def source_paths(stated: Any) -> dict[str, tuple[str, ...]]:
    """Return the place of each feature that an RLDS source had in an unusual one, by its key.

    Args:
        stated: The source's metadata `feature_paths`, of which only sound entries count.
    """
    return {
        key: tuple(path)
        for key, path in (stated.items() if isinstance(stated, Mapping) else ())
        if isinstance(path, list)
        and all(isinstance(name, str) for name in path)
        and "/".join(path) == key
        and f"{key}/" not in (STEPS, METADATA)
        and key.startswith(STEPS) == (path[0] == "steps")
    }


def metadata_leaves(splits: rr.Splits, paths: Mapping[str, tuple[str, ...]]) -> dict[str, Leaf]:
    """Return the features for the keys that every episode has, as numbers or text of one kind.

    They go below `episode_metadata`, but for those that `paths` has elsewhere.
    """
    common: dict[str, rr.Spec | None] | None = None
    for data in splits.values():
        for episode in (episode for episode in data.episodes if episode.readable):
            own = {key: _metadata_spec(value) for key, value in episode.meta.items()}
            common = own if common is None else {k: s for k, s in common.items() if own.get(k) == s}
    specs = {
        key: spec
        for key, spec in (common or {}).items()
        if spec and isinstance(key, str) and key == _tidy(key)
    }
    specs = {key: spec for key, spec in specs.items() if not _encloses(key, specs)}
    outside = {key for key in specs if key in paths and not key.startswith((STEPS, METADATA))}
    leaves = {}
    for name, spec in specs.items():
        # The reader keeps the prefix only where a feature outside has the same name.
        is_whole_key = name in outside or (
            name.startswith(METADATA) and name.removeprefix(METADATA) in outside
        )
        if is_whole_key or not name.startswith((STEPS, METADATA)):
            key = name if is_whole_key else METADATA + name
            leaves[name] = Leaf(
                key, spec.dtype, spec.shape, _encoding(spec), path=paths.get(key, ())
            )
    return leaves


def _metadata_spec(value: Any) -> rr.Spec | None:
    if isinstance(value, str):
        return rr.Spec((), TEXT) if value == as_utf8(value) else None
    if type(value) in PLAIN_DTYPES:
        fits = not isinstance(value, int) or -(1 << 63) <= value < 1 << 63
        return rr.Spec((), PLAIN_DTYPES[type(value)]) if fits else None
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.hasobject or not value.size:
        return None
    return rr.Spec(value.shape, value.dtype) if value.dtype.name in (*NUMBERS, TEXT.name) else None


def as_utf8(text: str) -> str:
    """Return text with `?` for each character that UTF-8, and so a protobuf string, cannot hold."""
    return text.encode(errors="replace").decode()
