"""Inflating many small arrays in one call, so that the GIL is released once for them all.

The kernel calls the libdeflate that the `deflate` package is built with.
"""

import ctypes
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import deflate
import numpy as np

from rollreg.kernels.compiler import lazy_kernel
from rollreg.spec import Array, Rows

_WORTH_A_KERNEL = 8  # A program that reads only single frames need not import numba.


def inflate_rows(compressed: Array, members: Rows, prefix: bytes, size: int) -> tuple[Array, Array]:
    """Inflate raw deflate streams that each hold `prefix` and then a row of `size` bytes.

    Args:
        compressed: uint8, which holds the streams.
        members: int64 (rows, 3): each stream's start, its stop, and the CRC-32 of its content.
        prefix: What each content starts with, such as an npy header.
        size: The bytes of a row.

    Returns:
        The rows as uint8 (rows, size), and whether each is sound. The others hold anything.
    """
    starts, stops, _ = members.T
    if ((starts < 0) | (stops < starts) | (stops > len(compressed))).any():
        raise IndexError("a stream lies outside the compressed bytes")
    if len(members) < _WORTH_A_KERNEL or not (functions := _libdeflate()):
        return inflate_rows_singly(compressed, members, prefix, size)
    out, sound = np.empty(len(prefix) + len(members) * size, np.uint8), np.zeros(len(members), bool)
    data, expected = np.ascontiguousarray(compressed, np.uint8), np.frombuffer(prefix, np.uint8)
    _inflate_loop(data, np.ascontiguousarray(members), expected, size, out, sound, *functions)
    return out[len(prefix) :].reshape(len(members), size), sound


def inflate_rows_singly(
    compressed: Array, members: Rows, prefix: bytes, size: int
) -> tuple[Array, Array]:
    """Do what `inflate_rows` does, with calls from Python for each row."""
    rows, sound = np.empty((len(members), size), np.uint8), np.zeros(len(members), bool)
    view, total = compressed.data, len(prefix) + size
    for i, (start, stop, crc) in enumerate(members.tolist()):
        with suppress(deflate.DeflateError):
            content = deflate.deflate_decompress(view[start:stop], total)
            if len(content) == total and content.startswith(prefix):
                rows[i] = np.frombuffer(content, np.uint8)[len(prefix) :]
                sound[i] = deflate.crc32(content) == crc
    return rows, sound


@cache
def _libdeflate() -> tuple[Callable[..., int], ...]:
    """Return libdeflate's functions, or none if this build of `deflate` does not export them."""
    library = ctypes.CDLL(sys.modules[deflate.crc32.__module__].__file__)
    word = ctypes.c_size_t  # Also for pointers, which the kernel has as integers.
    signatures = {
        "alloc_decompressor": ctypes.CFUNCTYPE(word),
        "deflate_decompress": ctypes.CFUNCTYPE(ctypes.c_int, *[word] * 6),
        "crc32": ctypes.CFUNCTYPE(ctypes.c_uint32, ctypes.c_uint32, word, word),
        "free_decompressor": ctypes.CFUNCTYPE(None, word),
    }
    with suppress(AttributeError):
        return tuple(typed((f"libdeflate_{name}", library)) for name, typed in signatures.items())
    return ()


@lazy_kernel
def _inflate_loop(
    data: Array, members: Rows, prefix: Array, size: int, out: Array, sound: Array,
    allocate: Any, inflate: Any, crc32: Any, free: Any,
) -> None:  # fmt: skip
    """Inflate the last row first: each prefix then lands where a later step writes a row."""
    decompressor, total = allocate(), len(prefix) + size
    if not decompressor:
        raise MemoryError
    for i in range(len(members) - 1, -1, -1):
        source, target = data[members[i, 0] : members[i, 1]], out[i * size : i * size + total]
        address = target.ctypes.data
        if not inflate(decompressor, source.ctypes.data, len(source), address, total, 0):
            has_prefix = (target[: len(prefix)] == prefix).all()
            sound[i] = has_prefix and crc32(0, address, total) == members[i, 2]
    free(decompressor)
