"""Validation that the kernels share. numba checks nothing, so every index is checked here."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from rollreg.errors import UsageError
from rollreg.spec import Array, Rows, Spec, as_dtype, is_bfloat16

# numba has no 16-bit floats, so they are passed as these integers.
_HALVES_AS_INTEGERS = {"float16": np.dtype(np.uint16), "bfloat16": np.dtype(np.int16)}
_OUTPUT_DTYPES = (np.dtype(np.float32), np.dtype(np.float16))


class Routing(NamedTuple):
    """Contiguous arrays and checked indices: `out[put[i]]` comes from `data[take[i]]`."""

    data: Array
    take: Rows
    out: Array
    put: Rows


def indices(values: ArrayLike, limit: int) -> Rows:
    """Return `values` as a contiguous int64 vector, each from 0 and below `limit`."""
    array = np.asarray(values)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise IndexError(f"expected a list of whole numbers, not {array.dtype} {array.shape}")
    rows = np.ascontiguousarray(array, np.int64)
    if rows.size and _highest(rows.view(np.uint64)) >= limit:  # A negative index is huge.
        wrong = array[(rows < 0) | (rows >= limit)][0]
        raise IndexError(f"index {wrong} is out of range for {limit} items")
    return rows


def _highest(values: Array) -> Any:
    return values[values.argmax()]  # For a batch's few rows, `max` takes four times as long.


def route(
    data: Array,
    take: ArrayLike | None,
    out: Array | None,
    put: ArrayLike | None,
    *,
    reads: np.dtype[Any],
    writes: np.dtype[Any],
    shape: tuple[int, ...],
    unaligned: bool = False,
) -> Routing:
    """Check a kernel's arguments, and make those that were left out.

    Data that the kernel cannot read in place is copied, but only the rows that are taken.

    Args:
        data: The steps, along the first axis.
        take: The rows of `data`; all of them by default.
        out: Where to write; a new array by default.
        put: The rows of `out`; the first ones by default.
        reads: The dtype that the kernel reads.
        writes: The dtype that it writes.
        shape: The shape of one step of its output.
        unaligned: Whether it can read from any address.
    """
    if data.ndim == 0:
        raise UsageError("expected an array with steps along its first axis, not a scalar")
    taken = np.arange(len(data)) if take is None else indices(take, len(data))
    if data.dtype != reads or not data.flags.c_contiguous or not (unaligned or data.flags.aligned):
        data = np.ascontiguousarray(data[taken], reads)
        taken = np.arange(len(data))
    if out is None:
        if put is not None:
            raise UsageError("put needs out")
        return Routing(data, taken, np.empty((len(taken), *shape), writes), np.arange(len(taken)))
    if out.dtype != writes or out.ndim == 0 or out.shape[1:] != shape or not out.flags.carray:
        raise UsageError(f"out must be a writable, contiguous array of {writes} steps of {shape}")
    if np.may_share_memory(data, out):
        raise UsageError("out must not overlap the data")
    placed = indices(np.arange(len(taken)) if put is None else put, len(out))
    if len(placed) != len(taken):
        raise UsageError(f"take has {len(taken)} rows, but put has {len(placed)}")
    return Routing(data, taken, out, placed)


def require_numbers(data: Array | Spec) -> None:
    """Refuse text, complex numbers and opaque bytes."""
    if data.dtype.kind not in "biuf" and not is_bfloat16(data.dtype):
        raise UsageError(f"expected real numbers, not {data.dtype}")


def readable_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the dtype in which the float64 kernels take values of `dtype`."""
    if dtype in _OUTPUT_DTYPES or is_bfloat16(dtype) or dtype == np.uint8:
        return dtype
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def output_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """Return `dtype` as a numpy dtype, or raise `UsageError` if a normaliser cannot write it."""
    with suppress(TypeError):
        if (found := as_dtype(dtype)) in _OUTPUT_DTYPES or is_bfloat16(found):
            return found
    raise UsageError(f"dtype must be float32, float16 or bfloat16, not {dtype!r}")


def is_half(dtype: np.dtype[Any]) -> bool:
    """Return whether `dtype` is float16 or bfloat16."""
    return dtype.type.__name__ in _HALVES_AS_INTEGERS


def kernel_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the dtype as which numba sees an array: its own, unless it is a 16-bit float."""
    return _HALVES_AS_INTEGERS.get(dtype.type.__name__, dtype) if dtype.isnative else dtype


def flat(array: Array, *shape: int) -> Array:
    """View a contiguous array as numba takes it: (rows, values), or (rows, *shape)."""
    array = array.reshape(len(array), *(shape or (math.prod(array.shape[1:]),)))
    return array.view(kernel_dtype(array.dtype))


def read_only(array: Array) -> Array:
    """Return a read-only view, so that mapped and ordinary arrays share one compiled version."""
    view = array.view()
    view.setflags(write=False)
    return view
