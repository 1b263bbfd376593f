"""Gymnasium's spaces, as Minari describes them in `metadata.json`."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import rollreg as rr
from rollreg.codecs import checked_shape

SPACES = {"observations": "observation_space", "actions": "action_space"}
TUPLE_ITEM = "_index_"
_MIN_IMAGE_SIDE = 32


class Leaf(NamedTuple):
    """A space that is no dict or tuple, and so is stored as one array.

    Attributes:
        description: As in `metadata.json`.
        shape: The shape of one value.
    """

    description: dict[str, Any]
    shape: tuple[int, ...]

    @property
    def may_be_image(self) -> bool:
        """Return whether its values may be stored as JPEG files."""
        is_bytes = (self.description["type"], self.description.get("dtype")) == ("Box", "uint8")
        return is_bytes and len(self.shape) in (2, 3)

    def holds(self, spec: rr.Spec) -> bool:
        """Return whether it can be the space of a field, going by shape and dtype."""
        kind = self.description["type"]
        if kind == "Box":
            return (self.shape, self.description.get("dtype")) == (spec.shape, spec.dtype.name)
        return self.shape == spec.shape and spec.dtype.kind in ("O" if kind == "Text" else "biu")


def leaves(meta: Mapping[str, Any], file: rr.Source | None) -> dict[str, Leaf]:
    """Return the observations' and actions' spaces by the path of their arrays in HDF5.

    Raises:
        DataError: A description is damaged. The error names `file`.
    """
    try:
        spaces = {path: json.loads(meta[key]) for path, key in SPACES.items() if key in meta}
        return {name: leaf for path, space in spaces.items() for name, leaf in _walk(space, path)}
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise rr.DataError(f"expected the description of a space ({error!r})", file) from error


def _walk(space: Any, path: str) -> Iterator[tuple[str, Leaf]]:
    if space["type"] == "Dict":
        for name, inner in space["subspaces"].items():
            yield from _walk(inner, f"{path}/{name}")
    elif space["type"] == "Tuple":
        for number, inner in enumerate(space["subspaces"]):
            yield from _walk(inner, f"{path}/{TUPLE_ITEM}{number}")
    else:
        yield path, Leaf(space, checked_shape(_shape(space)))


def _shape(space: Mapping[str, Any]) -> list[Any]:
    if space["type"] == "MultiBinary":
        return space["n"] if isinstance(space["n"], list) else [space["n"]]
    if space["type"] == "MultiDiscrete":
        shape, counts = [], space["nvec"]
        while isinstance(counts, list):
            shape.append(len(counts))
            counts = counts[0]
        return shape
    return list(space["shape"]) if space["type"] == "Box" else []


def nested(spaces: Mapping[str, dict[str, Any]], path: str) -> dict[str, Any]:
    """Return the description of the space at `path`, from those of the arrays at or below it."""
    if path in spaces:
        return spaces[path]
    below = (name.removeprefix(f"{path}/") for name in spaces if name.startswith(f"{path}/"))
    names = dict.fromkeys(name.partition("/")[0] for name in below)
    items = [f"{TUPLE_ITEM}{number}" for number in range(len(names))]
    if names.keys() == set(items):
        return {"type": "Tuple", "subspaces": [nested(spaces, f"{path}/{n}") for n in items]}
    return {"type": "Dict", "subspaces": {n: nested(spaces, f"{path}/{n}") for n in names}}


def is_image(spec: rr.Spec) -> bool:
    """Return whether Minari takes the space that `describe` gives a field for an image's."""
    is_large = len(spec.shape) in (2, 3) and min(spec.fixed_shape[:2]) >= _MIN_IMAGE_SIDE
    return is_large and spec.dtype == np.uint8


def needs_extent(spec: rr.Spec) -> bool:
    """Return whether a field's space is Discrete or Text, and so depends on its values."""
    return not spec.shape and spec.dtype.kind in "iuO"


def extent(arrays: Iterable[Any]) -> list[Any]:
    """Return the least and the greatest number in h5py's arrays, and the characters in them.

    For text, the numbers are its lengths.
    """
    ends, characters = [], set[str]()
    for array in arrays:
        if array.dtype.hasobject:
            texts = set(array.asstr()[:])
            characters.update(*texts)
            values = np.array(list(map(len, texts)))
        else:
            values = array[:]
        ends += [int(values.min()), int(values.max())]
    return [min(ends), max(ends), "".join(sorted(characters))]


def describe(spec: rr.Spec, extents: Sequence[Any]) -> dict[str, Any]:
    """Return the description of a space that holds a field.

    Args:
        spec: The field's. A Box is as wide as its dtype.
        extents: If the field `needs_extent`, the `extent` of each part of the data.
    """
    if needs_extent(spec):
        lows, highs, characters = zip(*extents, strict=True)
        low, high = min(0, *lows), max(highs)
        if spec.kind == "text":
            charset = "".join(sorted(set("".join(characters))))
            return {"type": "Text", "min_length": 0, "max_length": high, "charset": charset}
        if high - low < np.iinfo(np.int64).max:
            return {"type": "Discrete", "dtype": "int64", "start": low, "n": high - low + 1}
    if spec.dtype.kind in "iu":
        limits: Sequence[Any] = np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max
    else:
        limits = (0, 1) if spec.dtype.kind == "b" else (-np.inf, np.inf)
    low, high = (np.full(spec.fixed_shape, limit, spec.dtype).tolist() for limit in limits)
    return {"type": "Box", "dtype": spec.dtype.name, "shape": spec.shape, "low": low, "high": high}
