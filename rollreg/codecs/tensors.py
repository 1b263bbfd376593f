"""The bytes that `tf.io.serialize_tensor` makes of a numeric array."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rollreg.codecs import wire
from rollreg.errors import DataError, UsageError
from rollreg.sources.files import Bytes
from rollreg.spec import BFLOAT16, Array

_DTYPE, _SHAPE, _CONTENT = 1, 2, 4
_DIMENSION, _SIZE = 2, 1
_CODES: dict[np.dtype[Any], int] = {
    np.dtype(dtype): code
    for code, dtype in {
        1: "f4", 2: "f8", 3: "i4", 4: "u1", 5: "i2", 6: "i1", 9: "i8", 10: "?",
        14: BFLOAT16.name, 17: "u2", 19: "f2", 22: "u4", 23: "u8",
    }.items()
}  # fmt: skip
_DTYPES = {code: dtype for dtype, code in _CODES.items()}


def tensor_prefix(shape: Sequence[int], dtype: np.dtype[Any]) -> bytes:
    """What stands before the raw bytes of a tensor."""
    if dtype not in _CODES:
        raise UsageError(f"TensorFlow has no tensor of {dtype}")
    dimensions: list[Bytes] = []
    for size in shape:
        dimensions += wire.delimited(_DIMENSION, [b"\x08" + wire.varint(size) if size else b""])
    head = b"".join([b"\x08", wire.varint(_CODES[dtype]), *wire.delimited(_SHAPE, dimensions)])
    size = int(np.prod(shape, dtype=np.int64)) * dtype.itemsize
    return head + (b"\x22" + wire.varint(size) if size else b"")


def parse_tensor(data: Bytes, file: object) -> Array:
    """A serialised tensor, as a view of `data`. Errors name `file`."""
    try:
        parts = {number: content for number, _, content in wire.fields(memoryview(data))}
        dtype = _DTYPES[wire.read_varint(parts[_DTYPE], 0)[0]]
        shape = [_size(dimension) for _, _, dimension in wire.fields(parts[_SHAPE])]
        return np.frombuffer(parts.get(_CONTENT, b""), dtype).reshape(shape)
    except (ValueError, KeyError, OverflowError) as error:
        raise DataError(f"expected a serialised numeric tensor ({error!r})", file) from error


def _size(dimension: memoryview) -> int:
    sizes = [content for number, _, content in wire.fields(dimension) if number == _SIZE]
    return wire.read_varint(sizes[-1], 0)[0] if sizes else 0
