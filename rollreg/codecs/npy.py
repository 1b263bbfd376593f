"""numpy's `.npy` files."""

from __future__ import annotations

import io
import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from rollreg.errors import DataError
from rollreg.sources.files import Bytes
from rollreg.sources.source import Source
from rollreg.spec import Array, is_bfloat16

_MAGIC = b"\x93NUMPY"
_MAX_HEADER = 10_000  # numpy's own limit.
MAX_EXTENT, MAX_RANK = 1 << 48, 30  # The most bytes and dimensions that a file may claim.
OPAQUE_HALF = np.dtype("V2")  # What numpy writes for bfloat16.


class NpyHeader(NamedTuple):
    """What an npy file holds. `offset` is where its data starts."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fortran_order: bool
    offset: int

    @property
    def nbytes(self) -> int:
        """The size of the data."""
        return math.prod(self.shape) * self.dtype.itemsize

    def view(self, data: Bytes) -> Array:
        """The array over `data`, which starts after the header. Nothing is copied."""
        return np.ndarray(self.shape, self.dtype, data, order="F" if self.fortran_order else "C")

    def require_plain(self, file: object, size: int | None) -> None:
        """Refuse pickled objects, and a file whose `size` is not what this header needs."""
        if self.dtype.hasobject:
            raise DataError("holds pickled Python objects; expected a plain array", file)
        if size is not None and size != self.offset + self.nbytes:
            raise DataError(
                f"truncated or corrupt: {self.dtype} {self.shape} needs {self.nbytes} bytes, "
                f"but {size - self.offset} follow the header",
                file,
            )


def parse_header(read: Callable[[int], Bytes], file: object) -> NpyHeader:
    """Parse the header at the start of a stream. `read(n)` gives its next n bytes."""
    head = bytes(read(12))
    if len(head) < 12 or head[:6] != _MAGIC or head[6] not in (1, 2, 3):
        raise DataError("truncated, or not an npy array of version 1, 2 or 3", file)
    prefix = 10 if head[6] == 1 else 12
    size = int.from_bytes(head[8:prefix], "little")
    if not 2 <= size <= _MAX_HEADER:
        raise DataError(f"corrupt: the npy header claims to be {size} bytes long", file)
    text = head + read(prefix + size - len(head))
    try:
        return _interpret(text)
    except Exception as error:  # numpy's parser raises many kinds, down to tokenizer errors.
        raise DataError(f"corrupt npy header: {error}", file) from error


@lru_cache(maxsize=256)
def _interpret(text: bytes) -> NpyHeader:
    """numpy's parser is slow beside a small read, and the files of a dataset share headers."""
    formats = np.lib.format
    parse = formats.read_array_header_1_0 if text[6] == 1 else formats.read_array_header_2_0
    shape, fortran_order, dtype = parse(io.BytesIO(text[8:]))
    extent = math.prod(max(n, 1) for n in shape) * max(dtype.itemsize, 1)
    if min(shape, default=0) < 0 or extent > MAX_EXTENT or len(shape) > MAX_RANK or dtype.subdtype:
        raise ValueError(f"impossible shape {shape}")
    return NpyHeader(tuple(map(int, shape)), dtype, fortran_order and len(shape) > 1, len(text))


def read_npy_header(source: Source) -> NpyHeader:
    """Read only a file's header, and check it against the file's size."""
    with source.reader() as file:
        start = file.read(0, min(file.size, _MAX_HEADER + 12))
    header = parse_header(io.BytesIO(start).read, source)
    header.require_plain(source, file.size)
    return header


def map_npy(source: Source) -> Array:
    """A file's array, read-only and mapped, in the order and byte order that it is stored in."""
    data = source.map()
    header = header_of(data, source)
    return header.view(data[header.offset :])


def header_of(npy: memoryview, file: object) -> NpyHeader:
    """The header of a whole file in memory, checked against its size."""
    header = parse_header(io.BytesIO(npy[: _MAX_HEADER + 12]).read, file)
    header.require_plain(file, len(npy))
    return header


def npy_header(shape: Sequence[int], dtype: np.dtype[Any]) -> bytes:
    """The header to write before the `array_bytes` of an array."""
    descr = np.lib.format.dtype_to_descr(OPAQUE_HALF if is_bfloat16(dtype) else dtype)
    fields = {"descr": descr, "fortran_order": False, "shape": tuple(map(int, shape))}
    np.lib.format.write_array_header_1_0(stream := io.BytesIO(), fields)
    return stream.getvalue()


def array_bytes(array: Array) -> memoryview:
    """An array's bytes in C order, without a copy if it is contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
