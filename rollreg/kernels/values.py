"""Padding, casting and clipping the values of each step."""

import math
from typing import Any

import numpy as np

from rollreg.errors import UsageError
from rollreg.kernels.arguments import frozen, is_half, kernel_dtype
from rollreg.kernels.compiler import compiled
from rollreg.kernels.stages import Stage
from rollreg.spec import Array, Rows
from rollreg.support.randomness import Keys

_FLOAT32 = np.dtype(np.float32)
_LONG_LOOP = 256  # A loop over this many values runs at the full speed of vector instructions.


def pad_to(shape: tuple[int, ...], dtype: np.dtype[Any], width: int) -> Stage:
    """Prepare to lengthen the last axis of each step to `width`, with zeros."""
    if shape[-1] > width:
        raise UsageError(f"cannot pad {shape[-1]} values to {width}")
    kernel, lines = compiled("values").pad, math.prod(shape[:-1])
    bits = np.dtype(f"u{math.gcd(dtype.itemsize, 8)}")  # One kernel serves all dtypes of a size.

    def run(data: Array, take: Rows, out: Array, put: Rows, keys: Keys) -> None:
        kernel(frozen(data.view(bits)), take, out.view(bits), put, lines)

    return Stage(run, dtype, dtype, (*shape[:-1], width))


def cast(shape: tuple[int, ...], dtype: np.dtype[Any], target: np.dtype[Any]) -> Stage:
    """Prepare to convert values as numpy's `astype` does, but for refusing to wrap integers."""
    reads = dtype
    if is_half(target) and dtype == np.float64:
        reads = target  # The kernel would round twice, by way of float32.
    elif is_half(dtype) and target.kind in "iu":
        reads = _FLOAT32
    kernel, limits = compiled("values").cast, _values_that_fit(reads, target)
    read_as, write_as = kernel_dtype(reads), kernel_dtype(target)
    halves = is_half(reads) or None, is_half(target) or None

    def run(data: Array, take: Rows, out: Array, put: Rows, keys: Keys) -> None:
        if not kernel(frozen(data.view(read_as)), take, out.view(write_as), put, limits, *halves):
            raise UsageError(f"Cast met NaN, or a value that {target} cannot hold: Clip it first")

    return Stage(run, reads, target, shape)


def clip(shape: tuple[int, ...], low: Array, high: Array) -> Stage:
    """Prepare to limit values. The bounds have the data's dtype, and broadcast against a step."""
    axes = max(low.ndim, high.ndim)
    while axes < len(shape) and math.prod(shape[len(shape) - axes :]) < _LONG_LOOP:
        axes += 1
    dtype, line = low.dtype, shape[len(shape) - axes :]
    kernel, stored_as, half = compiled("values").clip, kernel_dtype(dtype), is_half(dtype) or None
    bounds = np.array([np.broadcast_to(bound, line).ravel() for bound in (low, high)], dtype)
    bounds = bounds.view(stored_as)

    def run(data: Array, take: Rows, out: Array, put: Rows, keys: Keys) -> None:
        kernel(frozen(data.view(stored_as)), take, out.view(stored_as), put, bounds, half)

    return Stage(run, dtype, dtype, shape)


def _values_that_fit(source: np.dtype[Any], target: np.dtype[Any]) -> Array | None:
    """Return the least and greatest value of `source` that an integer `target` can take.

    Return None if there is nothing to check.
    """
    if target.kind not in "iu" or np.can_cast(source, target):
        return None
    room = np.iinfo(target)
    if source.kind in "iu":
        own = np.iinfo(source)
        return np.array([max(own.min, room.min), min(own.max, room.max)], source)
    # The fraction is cut off, so anything short of the next whole number fits.
    low, high = np.nextafter(np.array([room.min - 1, room.max + 1], source), source.type(0))
    return np.array([min(low, source.type(room.min)), high], source)
