"""Steps as Arrow columns that LeRobot loads, and back again without loss."""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import rollreg as rr
from rollreg.codecs import Bytes
from rollreg_lerobot.files import pyarrow

_MAX_DIMENSIONS = 5  # LeRobot has no column type for more.


def stored_spec(spec: rr.Spec) -> rr.Spec:
    """Return the spec that a step has in its column.

    One value is a scalar, bfloat16 is float32, a complex number is two floats, several texts are
    one in JSON, and an array of too many dimensions is flat.
    """
    if spec.kind == "text":
        return rr.Spec((), object)
    shape, dtype = spec.fixed_shape, spec.dtype
    if dtype.name == "bfloat16":
        dtype = np.dtype(np.float32)
    elif dtype.kind == "c":
        shape, dtype = (*shape, 2), np.finfo(dtype).dtype
    if len(shape) > _MAX_DIMENSIONS:
        shape = (math.prod(shape),)
    return rr.Spec(() if shape == (1,) else shape, dtype)


def as_stored(steps: rr.Array) -> rr.Array:
    """Convert steps to the form that `stored_spec` describes."""
    shape, stored = steps.shape[1:], stored_spec(rr.Spec(steps.shape[1:], steps.dtype))
    if stored.kind == "text" and math.prod(shape) > 1:
        return np.array([json.dumps(step.tolist()) for step in steps], object)
    if steps.dtype.name == "bfloat16":  # A cast would not keep the bits of a NaN.
        steps = steps.view(np.uint16).astype(np.uint32) << 16
    return np.ascontiguousarray(steps).view(stored.dtype).reshape(len(steps), *stored.fixed_shape)


def to_arrow(stored: rr.Array) -> Any:
    """Return the Arrow column for steps that `as_stored` has converted."""
    pa = pyarrow()
    column = pa.array(stored.reshape(-1), pa.string() if stored.dtype.hasobject else None)
    for size in reversed(stored.shape[1:]):
        column = pa.FixedSizeListArray.from_arrays(column, size)
    return column


def from_arrow(column: Any, spec: rr.Spec) -> rr.Array:
    """Return a chunked column as steps of `spec`. Raise a ValueError if it holds anything else."""
    parts = [unnested(chunk) for chunk in column.chunks if len(chunk)]
    steps = parts[0] if len(parts) == 1 else np.concatenate(parts)
    if spec.kind == "text" and steps.ndim == 1 and math.prod(spec.fixed_shape) > 1:
        steps = np.array([json.loads(text) for text in steps], object)
    expected = spec if spec.kind == "text" else stored_spec(spec)
    found = rr.Spec(steps.shape[1:], steps.dtype)
    fits = _squeezed(found) == _squeezed(expected) or found.shape == spec.shape
    if not fits or not rr.Spec((), expected.dtype).holds(steps.reshape(-1)):
        raise ValueError(f"expected steps of {expected}, found {found}")
    steps = np.ascontiguousarray(steps, expected.dtype)
    if spec.dtype.name == "bfloat16":
        steps = (steps.view(np.uint32) >> 16).astype(np.uint16)
    return steps.view(spec.dtype).reshape(len(steps), *spec.fixed_shape)


def _squeezed(spec: rr.Spec) -> list[int]:
    return [size for size in spec.fixed_shape if size != 1]


def unnested(array: Any) -> rr.Array:
    """Return an Arrow array of nested lists as numpy's. Raise a ValueError if it is ragged."""
    pa, shape = pyarrow(), [len(array)]
    while True:
        if array.null_count:
            raise ValueError("some values are missing (null)")
        if isinstance(array, pa.ExtensionArray):
            array = array.storage
        elif isinstance(array, pa.DictionaryArray):
            array = array.dictionary_decode()
        elif isinstance(array, pa.FixedSizeListArray):
            shape.append(array.type.list_size)
            array = array.flatten()
        elif isinstance(array, pa.ListArray | pa.LargeListArray):
            sizes = np.diff(array.offsets.to_numpy())
            if sizes.min() != sizes.max():
                raise ValueError(f"lists have from {sizes.min()} to {sizes.max()} values")
            shape.append(int(sizes[0]))
            array = array.flatten()
        elif leaf_dtype(array.type) is None:
            raise ValueError(f"expected numbers or text, found {array.type}")
        else:
            values: rr.Array = array.to_numpy(zero_copy_only=False)
            return values.reshape(shape)


def leaf_dtype(kind: Any) -> np.dtype[Any] | None:
    """Return the dtype of the values within an Arrow type, if they are numbers or text."""
    types = pyarrow().types
    while inner := getattr(kind, "storage_type", None) or getattr(kind, "value_type", None):
        kind = inner
    if types.is_string(kind) or types.is_large_string(kind):
        return np.dtype(object)
    if types.is_boolean(kind):
        return np.dtype(bool)
    tests = {"i": types.is_signed_integer, "u": types.is_unsigned_integer, "f": types.is_floating}
    return next(
        (np.dtype(f"{c}{kind.bit_width // 8}") for c, fits in tests.items() if fits(kind)), None
    )


def images_to_arrow(images: Sequence[Bytes]) -> Any:
    """Return the Arrow column that holds some PNG or JPEG files."""
    pa = pyarrow()
    members = [pa.array(list(map(bytes, images)), pa.binary()), pa.nulls(len(images), pa.string())]
    return pa.StructArray.from_arrays(members, ["bytes", "path"])


def images_from_arrow(column: Any, root: rr.Source) -> rr.Array:
    """Return each step's image file: its bytes, or its `Source` if the table has only a path."""
    if not pyarrow().types.is_struct(column.type):
        raise ValueError(f"expected images, found {column.type}")
    images = np.empty(len(column), object)
    for row, image in enumerate(column.to_pylist()):
        if not image or not (image.get("bytes") or image.get("path")):
            raise ValueError("some images are missing (null)")
        images[row] = image.get("bytes") or root / image["path"]
    return images


def image_bytes(image: bytes | rr.Source) -> bytes:
    """Return the content of an entry from `images_from_arrow`."""
    return image if isinstance(image, bytes) else image.read_bytes()
