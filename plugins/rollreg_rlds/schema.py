"""Reading and writing `features.json`, whose tree of features becomes a flat list of leaves."""

import json
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

import rollreg as rr
from rollreg.codecs import read_json
from rollreg.support import whole_number

FILE = "features.json"
STEPS, METADATA = "steps/", "episode_metadata/"
TEXT = np.dtype(object)
NUMBERS = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("bfloat16", "float16", "float32", "float64", "complex64", "complex128"),
)

Encoding = Literal["none", "bytes", "zlib", "image"]
Shape = tuple[int | None, ...]

_PACKAGE = "tensorflow_datasets.core.features"
_KINDS = ("featuresDict", "sequence", "tensor", "image", "video", "text", "classLabel")
_OLD_KINDS = {kind[0].upper() + kind[1:]: kind for kind in _KINDS}
_OLD_KINDS |= {"Dataset": "sequence", "Scalar": "tensor"}
_MAX_RANK = 30


class Keys(NamedTuple):
    """The keys of a leaf's items, of the lengths of each inner sequence, and of any shapes."""

    items: str
    lengths: list[str]
    shapes: list[str]

    @property
    def all(self) -> list[str]:
        """Every one of the keys."""
        return [self.items, *self.lengths, *self.shapes]


@dataclass(frozen=True)
class Leaf:
    """A feature that holds values.

    Attributes:
        key: Its key in an Example, which is its path in the tree joined with `/`.
        dtype: The dtype of one item.
        shape: The shape of one item. An unknown dimension is None.
        encoding: How an item is stored.
        depth: How many sequences enclose it. `steps` is one.
        image_format: "png" or "jpeg", if all its images are that. Readers go by the bytes.
        optional: Whether an episode may lack it.
        description: What its authors say of it.
        path: The names that lead to it in the tree, if those are not its key split at each `/`.
    """

    key: str
    dtype: np.dtype[Any]
    shape: Shape = ()
    encoding: Encoding = "none"
    depth: int = 0
    image_format: str = ""
    optional: bool = False
    description: str = ""
    path: tuple[str, ...] = ()

    @property
    def in_steps(self) -> bool:
        """Whether it is a field, rather than an episode's metadata."""
        return self.key.startswith(STEPS)

    @property
    def name(self) -> str:
        """The name of its field, or its key among an episode's metadata."""
        return self.key.removeprefix(STEPS if self.in_steps else METADATA)

    @property
    def row_shape(self) -> Shape:
        """The shape of one step: a dimension for each sequence within `steps`, then the item's."""
        return (None,) * (self.depth - 1) + self.shape

    @property
    def stores_shapes(self) -> bool:
        """Whether each item's shape is stored beside it, since its size would not tell."""
        return self.encoding != "image" and self.shape.count(None) > 1

    @property
    def has_step_strings(self) -> bool:
        """Whether it is stored as one list with a string for each step, as images are."""
        is_strings = self.encoding != "none" or (self.dtype == TEXT and not self.shape)
        return is_strings and self.depth == 1 and not self.stores_shapes

    @cached_property
    def keys(self) -> Keys:
        """The keys under which an Example has its parts."""
        flat = "/ragged_flat_values" if self.depth > 1 else ""
        base = f"{self.key}/value" if self.stores_shapes else self.key
        lengths = [f"{base}/ragged_row_lengths_{level}" for level in range(self.depth - 1)]
        return Keys(base + flat, lengths, [f"{self.key}/shape{flat}"] * self.stores_shapes)


def read_schema(file: rr.Source, ignore: Collection[str]) -> list[Leaf]:
    """Return the leaves in the order of their keys, without any at or below a name in `ignore`."""
    tree, unused = read_json(file), set(ignore)

    def walk(node: Any, path: tuple[str, ...], depth: int) -> Iterator[Leaf]:
        key = "/".join(path)
        if names := {key, key.removeprefix(STEPS), key.removeprefix(METADATA)} & set(ignore):
            unused.difference_update(names)
            return
        kind, content = _dispatch(node)
        if kind == "featuresDict":
            for name, child in content.items():
                yield from walk(child, (*path, name), depth)
        elif kind == "sequence":
            yield from walk(content["feature"], path, depth + 1)
        elif kind:
            leaf = _leaf(kind, content, key, depth)
            unusual = path if any("/" in name for name in path) else ()
            yield replace(leaf, description=str(node.get("description", "")), path=unusual)
        else:
            problem = f"rollreg cannot read this kind of feature: leave it out with ignore={key!r}"
            raise rr.DataError(problem, file, field=key)

    try:
        leaves = sorted(walk(tree, (), 0), key=lambda leaf: leaf.key)
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise rr.DataError(f"expected a tree of TFDS features ({error!r})", file) from error
    for name in sorted(unused):
        raise rr.support.unknown_name("feature", name, (leaf.name for leaf in leaves))
    fields = [leaf for leaf in leaves if leaf.in_steps]
    if not fields or not all(leaf.depth for leaf in fields):
        raise rr.DataError("not RLDS: expected a sequence of features named 'steps'", file)
    return leaves


def _dispatch(node: Any) -> tuple[str | None, Any]:
    """Return a node's kind and content. The class that it names is never imported."""
    if "type" in node:
        name, content, is_proto = node["type"], node["content"], "proto_cls" in node
    elif "jsonFeature" in node:
        name, content, is_proto = node["pythonClassName"], node["jsonFeature"]["json"], False
    else:
        kind = next((kind for kind in _KINDS if kind in node), None)
        return kind, node[kind].get("features", {}) if kind == "featuresDict" else node.get(kind)
    kind = _OLD_KINDS.get(name.rpartition(".")[2])
    content = json.loads(content) if isinstance(content, str) else content
    return _dispatch({kind: content}) if is_proto else (kind, content)


def _dtype(name: str) -> np.dtype[Any]:
    if name != "string" and name not in NUMBERS:
        raise ValueError(f"unknown dtype {name!r}")
    return TEXT if name == "string" else rr.Spec((), name).dtype


def _leaf(kind: str, content: Any, key: str, depth: int) -> Leaf:
    if kind in ("text", "classLabel"):
        dtype = _dtype("string" if kind == "text" else "int64")
        return Leaf(key, dtype, depth=depth, optional=bool(content.get("optional")))
    shape = _shape(content.get("shape", []))
    if kind == "video":
        shape, depth = shape[1:], depth + 1
    if len(shape) + depth > _MAX_RANK:
        raise ValueError(f"{key} has too many dimensions")
    if kind == "tensor":
        dtype = _dtype(content["dtype"])
        encoding: Any = (content.get("encoding") or "none").lower()
        if encoding not in ("none", *(() if dtype == TEXT else ("bytes", "zlib"))):
            raise ValueError(f"{key} has the encoding {encoding!r}")
        return Leaf(key, dtype, shape, encoding, depth, optional=bool(content.get("optional")))
    dtype = _dtype(content.get("dtype", "uint8"))
    channels = {"uint8": (None, 1, 2, 3, 4), "uint16": (None, 1, 2, 3, 4), "float32": (1,)}
    if len(shape) != 3 or shape[2] not in channels.get(dtype.name, ()):
        raise ValueError(f"{key} is an image of {dtype} {shape}")
    return Leaf(key, dtype, shape, "image", depth)


def _shape(stated: Any) -> Shape:
    dimensions = stated.get("dimensions", []) if isinstance(stated, dict) else stated
    numbers = (int(n) if isinstance(n, str) else n for n in dimensions)
    return tuple(None if n in (None, -1) else whole_number("a dimension", n) for n in numbers)


def schema_json(leaves: Iterable[Leaf]) -> dict[str, Any]:
    """Return the tree for `features.json`. No sequence but `steps` may enclose a leaf."""
    root = _dictionary()
    for leaf in leaves:
        *folders, name = leaf.path or leaf.key.split("/")
        node = root
        for folder in folders:
            node = node["featuresDict"]["features"].setdefault(folder, _dictionary())
        node["featuresDict"]["features"][name] = _node(leaf)
    top = root["featuresDict"]["features"]
    steps = {"feature": top["steps"], "length": "-1"}
    top["steps"] = {"pythonClassName": f"{_PACKAGE}.dataset_feature.Dataset", "sequence": steps}
    return root


def _dictionary() -> dict[str, Any]:
    name = f"{_PACKAGE}.features_dict.FeaturesDict"
    return {"pythonClassName": name, "featuresDict": {"features": {}}}


def _node(leaf: Leaf) -> dict[str, Any]:
    content: dict[str, Any] = {
        "dtype": "string" if leaf.dtype == TEXT else leaf.dtype.name,
        "shape": {"dimensions": [str(-1 if n is None else n) for n in leaf.shape]},
    }
    if leaf.encoding == "image":
        kind = "image"
        content |= {"encodingFormat": leaf.image_format} if leaf.image_format else {}
    elif leaf.dtype == TEXT and not leaf.shape:
        kind, content = "text", {}
    else:
        kind, content["encoding"] = "tensor", leaf.encoding
    node = {"pythonClassName": f"{_PACKAGE}.{kind}_feature.{kind.title()}", kind: content}
    return node | ({"description": leaf.description} if leaf.description else {})
