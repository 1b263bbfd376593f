"""Padding, casting, clipping and binarising the values of each step.

The loops take (rows, values). An argument that ends in `half` is True for 16-bit floats, and
otherwise None, for which numba compiles a version without the other branch.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rollreg.errors import UsageError
from rollreg.kernels import intrinsics
from rollreg.kernels.arguments import is_half, kernel_dtype, read_only
from rollreg.kernels.compiler import helper, lazy_kernel
from rollreg.kernels.stages import Stage
from rollreg.spec import Array, Rows, is_float
from rollreg.support.randomness import Keys

_FLOAT32 = np.dtype(np.float32)
_LONG_LOOP = 256  # A loop over this many values runs at the full speed of vector instructions.


def pad_to(shape: tuple[int, ...], dtype: np.dtype[Any], width: int) -> Stage:
    """Prepare to lengthen the last axis of each step to `width`, with zeros."""
    if shape[-1] > width:
        raise UsageError(f"cannot pad {shape[-1]} values to {width}")
    lines = math.prod(shape[:-1])
    bits = np.dtype(f"u{math.gcd(dtype.itemsize, 8)}")  # One kernel serves all dtypes of a size.

    def run(data: Array, take: Rows, out: Array, put: Rows, keys: Keys) -> None:
        _pad_loop(read_only(data.view(bits)), take, out.view(bits), put, lines)

    return Stage(run, dtype, dtype, (*shape[:-1], width))


def cast(shape: tuple[int, ...], dtype: np.dtype[Any], target: np.dtype[Any]) -> Stage:
    """Prepare to convert values as numpy's `astype` does, but refuse integer overflow."""
    reads = dtype
    if is_half(target) and dtype == np.float64:
        reads = target  # The kernel would round twice, by way of float32.
    elif is_half(dtype) and target.kind in "iu":
        reads = _FLOAT32
    limits = _values_that_fit(reads, target)
    read_as, write_as = kernel_dtype(reads), kernel_dtype(target)
    halves = is_half(reads) or None, is_half(target) or None

    def run(data: Array, take: Rows, out: Array, put: Rows, keys: Keys) -> None:
        source, result = read_only(data.view(read_as)), out.view(write_as)
        if not _cast_loop(source, take, result, put, limits, *halves):
            raise UsageError(f"Cast met NaN, or a value that {target} cannot hold: Clip it first")

    return Stage(run, reads, target, shape)


def clip(shape: tuple[int, ...], low: Array, high: Array) -> Stage:
    """Prepare to limit values. The bounds have the data's dtype, and broadcast against a step."""
    axes = max(low.ndim, high.ndim)
    while axes < len(shape) and math.prod(shape[len(shape) - axes :]) < _LONG_LOOP:
        axes += 1
    dtype, line = low.dtype, shape[len(shape) - axes :]
    stored_as, half = kernel_dtype(dtype), is_half(dtype) or None
    bounds = np.array([np.broadcast_to(bound, line).ravel() for bound in (low, high)], dtype)
    bounds = bounds.view(stored_as)

    def run(data: Array, take: Rows, out: Array, put: Rows, keys: Keys) -> None:
        _clip_loop(read_only(data.view(stored_as)), take, out.view(stored_as), put, bounds, half)

    return Stage(run, dtype, dtype, shape)


def binarize(
    shape: tuple[int, ...], dtype: np.dtype[Any], dims: Sequence[int], threshold: float
) -> Stage:
    """Prepare to set some positions of the last axis to 1 above a threshold, and else to 0."""
    width = (1, *shape)[-1]
    if not all(0 <= dim < width for dim in dims):
        raise UsageError(f"the dimensions {dims} do not fit steps of {shape}")
    places = (np.arange(0, math.prod(shape), width)[:, None] + np.array(dims, np.int64)).ravel()
    stored_as, half = kernel_dtype(dtype), is_half(dtype) or None
    levels = np.array([0, 1], dtype).view(stored_as)
    bound = float(np.array(threshold).astype(dtype)) if is_float(dtype) else threshold

    def run(data: Array, take: Rows, out: Array, put: Rows, keys: Keys) -> None:
        source, result = read_only(data.view(stored_as)), out.view(stored_as)
        _binarize_loop(source, take, result, put, places, bound, levels, half)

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


@helper
def _number(item: Any, half: bool | None) -> Any:
    if half is None:
        return item
    return intrinsics.widen(item)


@lazy_kernel
def _pad_loop(data: Array, take: Rows, out: Array, put: Rows, lines: int) -> None:
    """Copy each of a row's `lines` to the start of a longer line of zeros."""
    narrower, wider = data.shape[1] // lines, out.shape[1] // lines
    for i in range(len(take)):
        source, result = data[take[i]], out[put[i]]
        for j in range(len(result)):
            result[j] = 0
        for line in range(lines):
            for j in range(narrower):
                result[np.uint64(line * wider + j)] = source[np.uint64(line * narrower + j)]


@lazy_kernel
def _cast_loop(
    data: Array, take: Rows, out: Array, put: Rows,
    limits: Array | None, from_half: bool | None, to_half: bool | None,
) -> bool:  # fmt: skip
    """Convert each value to the dtype of `out`. Return whether all were within `limits`."""
    fits = True
    for i in range(len(take)):
        source, result = data[take[i]], out[put[i]]
        if limits is not None:
            low, high = limits[0], limits[1]
            for j in range(len(source)):
                fits &= (source[j] >= low) & (source[j] <= high)
        for j in range(len(source)):
            if to_half is None:
                result[j] = _number(source[j], from_half)
            else:
                result[j] = intrinsics.narrow(np.float32(_number(source[j], from_half)), result)
    return fits


@lazy_kernel
def _clip_loop(
    data: Array, take: Rows, out: Array, put: Rows, bounds: Array, half: bool | None
) -> None:
    """Limit each value to `bounds`, whose two lines repeat along a row. NaN stays NaN."""
    lows, highs = bounds[0], bounds[1]
    for i in range(len(take)):
        source, result = data[take[i]], out[put[i]]
        for line in range(len(source) // len(lows)):
            for j in range(len(lows)):
                at = np.uint64(line * len(lows) + j)
                item, low, high = source[at], lows[j], highs[j]
                item = low if _number(item, half) < _number(low, half) else item
                result[at] = high if _number(item, half) > _number(high, half) else item


@lazy_kernel
def _binarize_loop(
    data: Array, take: Rows, out: Array, put: Rows,
    places: Rows, threshold: float, levels: Array, half: bool | None,
) -> None:  # fmt: skip
    """Copy rows, with one of the two `levels` at each of `places`. NaN stays NaN."""
    for i in range(len(take)):
        source, result = data[take[i]], out[put[i]]
        for j in range(len(source)):
            result[j] = source[j]
        for j in places:
            value = _number(source[j], half)
            if value == value:
                result[j] = levels[int(value > threshold)]
