"""Choosing the feature that holds each field, and each key of metadata, without loss."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

import rollreg as rr
from rollreg_rlds.index import PLAIN_DTYPES
from rollreg_rlds.schema import METADATA, NUMBERS, STEPS, TEXT, Encoding, Leaf

FLAGS = ("is_first", "is_last")
_ONLY_AS_LISTS = (TEXT, np.dtype(np.uint32))  # TensorFlow cannot make these of raw bytes.
_WORTH_PACKING = 256  # More whole numbers than this are too slow and large as an int64_list.


def field_names(specs: Mapping[str, rr.Spec]) -> dict[str, str]:
    """The name under which each field is written. A `/` nests, so no name may begin another."""
    tidy = {name: _tidy(name) for name in specs}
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
    """The feature for a field that has these specs in the splits, or why there is none."""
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


def metadata_leaves(splits: rr.Splits) -> dict[str, Leaf]:
    """The features for those keys that every episode has, as numbers or text of one kind."""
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
    return {
        key: Leaf(METADATA + key, spec.dtype, spec.shape, _encoding(spec))
        for key, spec in specs.items()
        if not _encloses(key, specs) and not key.startswith((STEPS, METADATA))
    }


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
    """Text with `?` for each character that UTF-8, and so a protobuf string, cannot hold."""
    return text.encode(errors="replace").decode()
