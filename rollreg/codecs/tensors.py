"""The bytes that `tf.io.serialize_tensor` makes of a numeric array."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rollreg.codecs import wire
from rollreg.errors import DataError, UsageError
from rollreg.sources.files import Bytes
from rollreg.spec import Array, as_dtype

_DTYPE, _SHAPE, _CONTENT = 1, 2, 4
_DIMENSION, _SIZE = 2, 1
_DTYPES = {
    1: "float32", 2: "float64", 3: "int32", 4: "uint8", 5: "int16", 6: "int8", 9: "int64",
    10: "bool", 14: "bfloat16", 17: "uint16", 19: "float16", 22: "uint32", 23: "uint64",
}  # fmt: skip
_CODES = {name: code for code, name in _DTYPES.items()}


def tensor_prefix(shape: Sequence[int], dtype: np.dtype[Any]) -> bytes:
    """Return what `tf.io.serialize_tensor` puts before the raw bytes of such an array.

    Raises:
        UsageError: TensorFlow lacks the dtype, or it is not in this machine's byte order.
    """
    if dtype.name not in _CODES or not dtype.isnative:
        raise UsageError(f"TensorFlow has no tensor of {dtype}")
    dimensions: list[Bytes] = []
    for size in shape:
        dimensions += wire.delimited(_DIMENSION, [b"\x08" + wire.varint(size) if size else b""])
    head = b"".join([b"\x08", wire.varint(_CODES[dtype.name]), *wire.delimited(_SHAPE, dimensions)])
    size = int(np.prod(shape, dtype=np.int64)) * dtype.itemsize
    return head + (b"\x22" + wire.varint(size) if size else b"")


def parse_tensor(data: Bytes, file: object) -> Array:
    """Return the array that `tf.io.serialize_tensor` made `data` of, as a view of it.

    Raises:
        DataError: It is no numeric tensor, or is cut short. The error names `file`.
    """
    try:
        parts = {number: content for number, _, content in wire.fields(memoryview(data))}
        dtype = as_dtype(_DTYPES[wire.read_varint(parts[_DTYPE], 0)[0]])
        shape = [_size(dimension) for _, _, dimension in wire.fields(parts[_SHAPE])]
        return np.frombuffer(parts.get(_CONTENT, b""), dtype).reshape(shape)
    except (ValueError, KeyError, OverflowError) as error:
        raise DataError(f"expected a serialised numeric tensor ({error!r})", file) from error


def _size(dimension: memoryview) -> int:
    sizes = [content for number, _, content in wire.fields(dimension) if number == _SIZE]
    return wire.read_varint(sizes[-1], 0)[0] if sizes else 0
