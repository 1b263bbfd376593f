"""Decoding the values of one feature."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from zlib_ng import zlib_ng

import rollreg as rr
from rollreg import codecs
from rollreg.codecs import BLOCK_BYTES, decode_blocks
from rollreg_rlds.schema import TEXT, Leaf

Lookup = Callable[[str], codecs.Feature]
Shape = tuple[int, ...]

_LARGEST_ITEM = 1 << 31  # An Example cannot be larger.


class Values:
    """The values that one or more Examples hold for a feature.

    An Example stores a flat list of items, and for each sequence within `steps` the lengths that
    group them. A row is an element of the outermost sequence: for a field, a step. The rows count
    through all the Examples.

    Args:
        leaf: The feature.
        feature: Returns the lists that are stored under a key.
        file: What errors name.
    """

    def __init__(self, leaf: Leaf, feature: Lookup, file: str) -> None:
        self._leaf, self._file = leaf, file
        self._items = self._stored_items(feature(leaf.keys.items))
        self._shapes: rr.Array | None = None
        for key in leaf.keys.shapes:
            self._shapes = self._cut(feature(key).ints(), (len(leaf.shape),))
        if self._shapes is not None and len(self._shapes) != len(self._items):
            raise self._fault(f"has {len(self._shapes)} shapes for {len(self._items)} values")
        self._bounds: list[list[int]] = []
        self._count = len(self._items)
        for key in reversed(leaf.keys.lengths):
            lengths = feature(key).ints()
            if (lengths < 0).any() or sum(lengths.tolist()) != self._count:
                raise self._fault(f"its row lengths do not add up to its {self._count} values")
            self._bounds.insert(0, [0, *lengths.cumsum().tolist()])
            self._count = len(lengths)

    def __len__(self) -> int:
        return self._count

    def blocks(self, rows: rr.Rows, shape: Shape) -> Iterator[tuple[rr.Array, rr.Rows, rr.Rows]]:
        """Yield these rows as the `(data, take, put)` of blocks that fit in the CPU's cache."""
        leaf = self._leaf
        if leaf.encoding == "image" and leaf.dtype.kind != "f" and not self._bounds:
            images = [self._items[row] for row in rows.tolist()]
            yield from decode_blocks(images, shape, leaf.dtype, self._file)
            return
        for put in self._batches(len(rows), shape):
            yield self.rows(rows[put], shape), put - put[0], put

    def padded_blocks(
        self, rows: rr.Rows, shape: Shape, *, mask: bool
    ) -> Iterator[tuple[rr.Array, rr.Rows, rr.Rows]]:
        """Like `blocks`, yield the values that `padded` gives, or else their mask."""
        for put in self._batches(len(rows), shape):
            yield self.padded(rows[put], shape)[mask], put - put[0], put

    def _batches(self, count: int, shape: Shape) -> Iterator[rr.Rows]:
        size = max(1, BLOCK_BYTES // max(1, math.prod(shape) * self._leaf.dtype.itemsize))
        return (np.arange(first, min(first + size, count)) for first in range(0, count, size))

    def rows(self, rows: rr.Rows, shape: Shape) -> rr.Array:
        """Return these rows (rows, ...), each of which has to have `shape`."""
        if self._bounds or self._shapes is not None:
            values, mask = self.padded(rows, shape)
            if not mask.all():
                raise self._fault(f"expected steps of {shape}")
            return values
        if isinstance(self._items, np.ndarray):
            return self._items.take(rows, axis=0)
        return self._decode([self._items[row] for row in rows.tolist()], shape)

    def padded(self, rows: rr.Rows, shape: Shape) -> tuple[rr.Array, rr.Array]:
        """Return these rows filled up to `shape`, and a mask of their stored values."""
        dtype, masked = self._leaf.dtype, mask_rank(self._leaf)
        values = np.full((len(rows), *shape), "" if dtype == TEXT else 0, dtype)
        mask = np.zeros((len(rows), *shape[:masked]), bool)
        for position, row in enumerate(rows.tolist()):
            for place, index in self._members(row):
                item = self._item(index)
                where: Any = (position, *place, *map(slice, item.shape), ...)
                if any(np.greater((*(i + 1 for i in place), *item.shape), shape)):
                    raise self._fault(f"expected steps of at most {shape}")
                values[where], mask[where[: masked + 1]] = item, True
        return values, mask

    def encoded(self, rows: rr.Rows, shape: Shape) -> list[codecs.Bytes] | None:
        """Return these rows as image files, if they decode to `shape` as they are."""
        if self._leaf.encoding != "image" or self._bounds or self._leaf.dtype.kind == "f":
            return None
        images = [bytes(self._items[row]) for row in rows.tolist()]
        return list(images) if all(self._header(i) == shape for i in images) else None

    def extent(self) -> tuple[Shape, bool]:
        """Return the smallest shape that holds every row, and whether each row fills it.

        This decodes at least one item, or its header, so a wrong stated shape is refused.
        """
        leaf = self._leaf
        count = len(self._items) if None in leaf.shape else min(len(self._items), 1)
        found = [set(np.diff(bounds).tolist()) for bounds in self._bounds]
        shapes = {self._item_shape(index) for index in range(count)} or {_known(leaf.shape)}
        found += map(set, zip(*shapes, strict=True))
        return tuple(max(sizes, default=0) for sizes in found), all(len(s) < 2 for s in found)

    def first_bytes(self) -> bytes:
        """Return the first item as it is stored."""
        return bytes(self._items[0])

    def _members(self, row: int, level: int = 0) -> Iterator[tuple[Shape, int]]:
        """Yield the place of each item within a row, and its number."""
        if level == len(self._bounds):
            yield (), row
            return
        for position, inner in enumerate(range(*self._bounds[level][row : row + 2])):
            yield from (((position, *p), index) for p, index in self._members(inner, level + 1))

    def _stored_items(self, feature: codecs.Feature) -> Any:
        """Return an array of the items or, if they are encoded, a list of their bytes."""
        leaf = self._leaf
        if leaf.encoding != "none":
            return feature.strings()
        if leaf.dtype == TEXT:
            flat = np.array([str(s, "utf-8", "surrogateescape") for s in feature.strings()], TEXT)
        elif leaf.dtype.kind in "biu":
            flat = (wide := feature.ints()).astype(leaf.dtype, copy=False)
            if flat.itemsize < 8 and (flat != wide).any():
                raise self._fault(f"holds a number that is not a {leaf.dtype}")
        else:
            with np.errstate(all="ignore"):  # A signalling NaN is data like any other.
                flat = feature.floats().astype(leaf.dtype, copy=False)
        if None in leaf.shape and not leaf.depth:
            return self._shaped(flat, self._inferred(len(flat)))[None]
        if None in leaf.shape or 0 in leaf.shape:
            raise self._fault(f"items of {leaf.shape} cannot be told apart without an encoding")
        return self._cut(flat, _known(leaf.shape))

    def _item(self, index: int) -> rr.Array:
        leaf, stored = self._leaf, self._items[index : index + 1]
        if leaf.encoding == "none":
            return np.asarray(stored[0], leaf.dtype)
        if leaf.encoding == "image" or self._shapes is not None or None not in leaf.shape:
            return np.asarray(self._decode(stored, self._item_shape(index))[0])
        flat = self._numbers(self._raw(stored[0], _LARGEST_ITEM))
        return self._shaped(flat, self._inferred(len(flat)))

    def _item_shape(self, index: int) -> Shape:
        leaf = self._leaf
        if leaf.encoding == "image":
            height, width, channels = self._header(self._items[index])
            shape: Shape = (height, width, leaf.shape[2] or channels)
        elif leaf.encoding == "none" or (self._shapes is None and None in leaf.shape):
            return self._item(index).shape
        else:
            own = _known(leaf.shape) if self._shapes is None else self._shapes[index].tolist()
            shape = self._decode([self._items[index]], tuple(own)).shape[1:]
        if not rr.Spec(leaf.shape, leaf.dtype).admits(shape):
            raise self._fault(f"expected items of {leaf.shape}, found {shape}")
        return shape

    def _decode(self, items: Sequence[codecs.Bytes], shape: Shape) -> rr.Array:
        dtype = self._leaf.dtype
        if self._leaf.encoding == "image":
            if dtype.kind != "f":
                return codecs.decode_images(items, shape, dtype, self._file)
            # A float's four bytes are stored as the channels of an RGBA pixel.
            if any(self._header(item)[2] != 4 for item in items):
                raise self._fault("expected floats as PNG images with four channels")
            return codecs.decode_images(items, (*shape[:2], 4), "u1", self._file).view("<f4")
        if min(shape, default=0) < 0 or math.prod(n or 1 for n in shape) > _LARGEST_ITEM:
            raise self._fault(f"an item cannot have the shape {shape}")
        size = math.prod(shape) * dtype.itemsize
        raw = [self._raw(item, size) for item in items]
        if any(len(data) != size for data in raw):
            raise self._fault(f"expected {size} bytes in each item of {dtype} {shape}")
        return self._numbers(b"".join(raw)).reshape(len(items), *shape)

    def _raw(self, item: codecs.Bytes, limit: int) -> codecs.Bytes:
        if self._leaf.encoding == "bytes":
            return item
        stream = zlib_ng.decompressobj()
        try:
            data = stream.decompress(item, limit + 1)
        except zlib_ng.error as error:  # type: ignore[misc]
            raise self._fault(f"corrupt compressed data ({error})") from error
        if not stream.eof:
            raise self._fault(f"compressed data ends early, or holds over {limit} bytes")
        return data

    def _numbers(self, raw: codecs.Bytes) -> rr.Array:
        if len(raw) % self._leaf.dtype.itemsize:
            raise self._fault(f"{len(raw)} bytes are not a whole number of {self._leaf.dtype}")
        return np.frombuffer(raw, self._leaf.dtype)

    def _inferred(self, size: int) -> Shape:
        """Return the leaf's shape, with its one unknown dimension worked out from `size`."""
        rest = math.prod(n for n in self._leaf.shape if n is not None)
        return tuple(size // max(rest, 1) if n is None else n for n in self._leaf.shape)

    def _cut(self, flat: rr.Array, shape: Shape) -> rr.Array:
        return self._shaped(flat, (len(flat) // math.prod(shape), *shape))

    def _shaped(self, flat: rr.Array, shape: Shape) -> rr.Array:
        try:
            return flat.reshape(shape)
        except (ValueError, OverflowError):
            raise self._fault(f"{len(flat)} values do not make {self._leaf.shape} items") from None

    def _header(self, image: codecs.Bytes) -> Shape:
        return codecs.image_shape(image, self._file)

    def _fault(self, problem: str) -> rr.DataError:
        return rr.DataError(problem, self._file, field=self._leaf.name)


def mask_rank(leaf: Leaf) -> int:
    """Return how many of a row's dimensions its mask has: up to the last that is unknown."""
    return max((axis + 1 for axis, n in enumerate(leaf.row_shape) if n is None), default=0)


def _known(shape: Sequence[int | None]) -> Shape:
    return tuple(n or 0 for n in shape)
