"""numpy's `.npy` files."""

from __future__ import annotations

import io
import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from rollreg.errors import DataError
from rollreg.sources.blame import is_bug
from rollreg.sources.files import Bytes
from rollreg.sources.source import Source
from rollreg.spec import Array, is_bfloat16
from rollreg.support.values import whole_number

_MAGIC = b"\x93NUMPY"
_MAX_HEADER = 10_000  # numpy's own limit.
MAX_EXTENT, MAX_RANK = 1 << 48, 30  # The most bytes and dimensions that a file may claim.
OPAQUE_HALF = np.dtype("V2")  # What numpy writes for bfloat16.


class NpyHeader(NamedTuple):
    """What an npy file's header says.

    Attributes:
        shape: The array's shape.
        dtype: Its dtype, in the stored byte order.
        fortran_order: Whether its first axis varies fastest.
        offset: Where its data starts in the file.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fortran_order: bool
    offset: int

    @property
    def nbytes(self) -> int:
        """The number of bytes that the array's data takes."""
        return math.prod(self.shape) * self.dtype.itemsize

    def view(self, data: Bytes) -> Array:
        """Return the array as a view of `data`, the bytes that follow the header."""
        return np.ndarray(self.shape, self.dtype, data, order="F" if self.fortran_order else "C")

    def require_plain(self, file: object, size: int | None) -> None:
        """Raise a `DataError` unless the file holds a whole array of plain values.

        Args:
            file: What the error names.
            size: The file's length, which has to be what this header needs. None skips that check.
        """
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
    if len(head) < 12 or head[:6] != _MAGIC or head[6] not in (1, 2, 3) or head[7]:
        raise DataError("truncated, or not an npy array of version 1, 2 or 3", file)
    prefix = 10 if head[6] == 1 else 12
    size = int.from_bytes(head[8:prefix], "little")
    if not 2 <= size <= _MAX_HEADER:
        raise DataError(f"corrupt: the npy header claims to be {size} bytes long", file)
    text = head + read(prefix + size - len(head))
    try:
        return _interpret(text)
    except Exception as error:  # numpy's parser raises many kinds, down to tokenizer errors.
        if is_bug(error):
            raise
        raise DataError(f"corrupt npy header: {error}", file) from error


@lru_cache(maxsize=256)
def _interpret(text: bytes) -> NpyHeader:
    """Parse a header once: numpy's parser is slow, and the files of a dataset share headers."""
    formats = np.lib.format
    parse = formats.read_array_header_1_0 if text[6] == 1 else formats.read_array_header_2_0
    shape, fortran_order, dtype = parse(io.BytesIO(text[8:]))
    extent = math.prod(max(n, 1) for n in shape) * max(dtype.itemsize, 1)
    if min(shape, default=0) < 0 or extent > MAX_EXTENT or len(shape) > MAX_RANK or dtype.subdtype:
        raise ValueError(f"impossible shape {shape}")
    return NpyHeader(tuple(map(int, shape)), dtype, fortran_order and len(shape) > 1, len(text))


def read_npy_header(source: Source) -> NpyHeader:
    """Read an npy file's header, and nothing of its data.

    Raises:
        DataError: The header is damaged, the file holds pickled objects, or its size is not what
            the header needs.
    """
    with source.reader() as file:
        start = file.read(0, min(file.size, _MAX_HEADER + 12))
    header = parse_header(io.BytesIO(start).read, source)
    header.require_plain(source, file.size)
    return header


def map_npy(source: Source) -> Array:
    """Map an npy file, and return its array, read-only and in the stored order and byte order.

    The errors are those of `read_npy_header`.
    """
    data = source.map()
    header = header_of(data, source)
    return header.view(data[header.offset :])


def header_of(npy: memoryview, file: object) -> NpyHeader:
    """Return the header of a whole file in memory, checked against its size."""
    header = parse_header(io.BytesIO(npy[: _MAX_HEADER + 12]).read, file)
    header.require_plain(file, len(npy))
    return header


def npy_header(shape: Sequence[int], dtype: np.dtype[Any]) -> bytes:
    """Return the header of an npy file. Write the array's `array_bytes` after it."""
    descr = np.lib.format.dtype_to_descr(OPAQUE_HALF if is_bfloat16(dtype) else dtype)
    fields = {"descr": descr, "fortran_order": False, "shape": tuple(map(int, shape))}
    np.lib.format.write_array_header_1_0(stream := io.BytesIO(), fields)
    return stream.getvalue()


def array_bytes(array: Array) -> memoryview:
    """Return an array's bytes in C order, without a copy if it is contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def checked_shape(sizes: Iterable[Any]) -> tuple[int, ...]:
    """Return a shape that a file states, or raise a ValueError if no array could have it."""
    shape = tuple(whole_number("a size", size) for size in sizes)
    if len(shape) > MAX_RANK or math.prod(size or 1 for size in shape) > MAX_EXTENT:
        raise ValueError(f"no array can have the shape {shape}")
    return shape
