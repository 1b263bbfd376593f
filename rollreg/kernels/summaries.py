"""The passes that statistics are made of."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from rollreg.errors import UsageError
from rollreg.kernels import intrinsics
from rollreg.kernels.arguments import flat, read_only, readable_dtype, require_numbers
from rollreg.kernels.compiler import helper, lazy_kernel
from rollreg.spec import Array

_HUGE = 2.0**600

# Sums are kept in lanes that the CPU updates side by side. They share one array, at fixed
# distances, so that the compiler can see that they do not overlap.
_LANES = 256
_SHIFT, _COUNT, _TOTAL, _SQUARES, _LOW, _HIGH = range(0, 6 * _LANES, _LANES)


class Moments(NamedTuple):
    """Hold a summary of each dimension's finite values. Every attribute is float64 (dimensions,).

    Attributes:
        finite: How many finite values there are.
        mean: Their mean, or 0 if there are none.
        squares: The sum of their squared distances from the mean; infinity if beyond float64.
        min: The least of them, or infinity if there are none.
        max: The greatest of them, or minus infinity if there are none.
    """

    finite: Array
    mean: Array
    squares: Array
    min: Array
    max: Array

    def merge(self, other: Moments) -> Moments:
        """Return the summary of this one's values and the other's together, by Chan's formula."""
        finite = self.finite + other.finite
        share = other.finite / np.maximum(finite, 1)
        half_gap = other.mean / 2 - self.mean / 2  # The whole gap may be beyond float64.
        move = half_gap * share
        with np.errstate(over="ignore"):
            between = 4 * (half_gap * (self.finite > 0) * move) * self.finite
            squares = self.squares + other.squares + between
        low, high = np.minimum(self.min, other.min), np.maximum(self.max, other.max)
        return Moments(finite, 2 * (self.mean / 2 + move), squares, low, high)


def moments(data: Array) -> Moments:
    """Count, average and bound each dimension's values in one pass, leaving out NaN and infinity.

    Args:
        data: Real numbers, shaped (steps, dimensions).

    Returns:
        The summary, which `Moments.merge` can combine with that of other steps.
    """
    require_numbers(data)
    if data.ndim != 2:
        raise UsageError(f"expected (steps, dimensions), not {data.shape}")
    values = read_only(flat(np.require(data, readable_dtype(data.dtype), ["C", "A"])))
    shift, finite, total, squares, low, high = _shifted_sums_loop(values)
    offset = total / np.maximum(finite, 1)
    with np.errstate(over="ignore", invalid="ignore"):
        mean, spread = shift + offset, np.maximum(squares - total * offset, 0)
        if (huge := np.isinf(squares)).any():  # Scaling by a power of two is exact.
            scaled = moments(values[:, huge] / _HUGE)
            mean[huge], spread[huge] = scaled.mean * _HUGE, scaled.squares * _HUGE * _HUGE
    return Moments(finite, mean, spread, low, high)


def count_digits(keys: Array, prefixes: Array, shift: int, bits: int) -> Array:
    """Count how often each value of one digit occurs, among the keys that have a given prefix.

    This is one pass of a radix selection, which finds exact quantiles without sorting.

    Args:
        keys: Unsigned integers, shaped (steps, dimensions).
        prefixes: (targets, dimensions). A key counts for a target if its bits above the digit
            equal that prefix.
        shift: The number of bits below the digit.
        bits: The number of bits in it, up to 16.

    Returns:
        The counts, as int64 (targets, dimensions, 2 ** bits).
    """
    if keys.dtype.kind != "u" or keys.ndim != 2 or prefixes.shape[1:] != keys.shape[1:]:
        raise UsageError("expected unsigned keys (steps, dims) and prefixes (targets, dims)")
    if not (1 <= bits <= 16 and 0 <= shift <= 64 - bits):
        raise UsageError(f"there is no digit of {bits} bits above bit {shift}")
    counts = np.zeros((*prefixes.shape, 1 << bits), np.int64)
    _count_digits_loop(
        read_only(np.require(keys, keys.dtype.newbyteorder("="), ["C", "A"])),
        np.require(prefixes, np.uint64, ["C", "A", "W"]),
        np.uint64(shift),
        np.uint64(bits),
        counts,
    )
    return counts


@helper
def _accumulate(values: Array, lanes: Array) -> None:
    for j in range(min(len(values), _LANES)):
        value = np.float64(intrinsics.widen(values[j]))
        finite = abs(value) < np.inf
        shift, low, high = lanes[_SHIFT + j], lanes[_LOW + j], lanes[_HIGH + j]
        gap = value - shift if finite else 0.0
        lanes[_COUNT + j] += 1.0 if finite else 0.0
        lanes[_TOTAL + j] += gap
        lanes[_SQUARES + j] += gap * gap
        lanes[_LOW + j] = value if finite & (value < low) else low
        lanes[_HIGH + j] = value if finite & (value > high) else high


@helper
def _first_finite(values: Array) -> Any:
    for i in range(len(values)):
        value = np.float64(intrinsics.widen(values[i]))
        if abs(value) < np.inf:
            return value
    return 0.0


@lazy_kernel
def _shifted_sums_loop(data: Array) -> Array:
    """Return each column's shift, and its finite values' count, sum, squares, min and max.

    The sums are of distances from the shift, which is one of the values. That avoids the
    cancellation that plain sums of squares suffer far from zero.
    """
    rows, width = data.shape
    result = np.zeros((6, width))
    result[4], result[5] = np.inf, -np.inf
    values, lanes = data.reshape(-1), np.empty(6 * _LANES)
    for first in range(0, width, _LANES):
        columns = min(_LANES, width - first)
        folded = _LANES // width if width < _LANES else 1  # Narrow rows share the lanes.
        for j in range(columns):
            result[0, first + j] = _first_finite(data[:, first + j])
        lanes[_COUNT:_LOW], lanes[_LOW:_HIGH], lanes[_HIGH:] = 0.0, np.inf, -np.inf
        for j in range(columns * folded):
            lanes[_SHIFT + j] = result[0, first + j % columns]
        for row in range(0, rows, folded):
            start = row * width + first
            _accumulate(values[start : start + columns * folded], lanes)
        for j in range(columns * folded):
            column = first + j % columns
            result[1, column] += lanes[_COUNT + j]
            result[2, column] += lanes[_TOTAL + j]
            result[3, column] += lanes[_SQUARES + j]
            result[4, column] = min(result[4, column], lanes[_LOW + j])
            result[5, column] = max(result[5, column], lanes[_HIGH + j])
    return result


@lazy_kernel
def _count_digits_loop(keys: Array, prefixes: Array, shift: Any, bits: Any, counts: Array) -> None:
    """Add to `counts` (targets, columns, digits). `shift` and `bits` are uint64."""
    last_digit = np.uint64(counts.shape[2] - 1)
    for target in range(len(prefixes)):
        for row in range(len(keys)):
            for column in range(keys.shape[1]):
                upper = np.uint64(keys[row, column]) >> shift
                if upper >> bits == prefixes[target, column]:
                    counts[target, column, upper & last_digit] += 1
