"""The passes that statistics are made of."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rollreg.errors import UsageError
from rollreg.kernels.arguments import flat, frozen, readable_dtype, require_numbers
from rollreg.kernels.compiler import compiled
from rollreg.spec import Array

_HUGE = 2.0**600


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
    values = frozen(flat(np.require(data, readable_dtype(data.dtype), ["C", "A"])))
    shift, finite, total, squares, low, high = compiled("summaries").shifted_sums(values)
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
    compiled("summaries").count_digits(
        frozen(np.require(keys, keys.dtype.newbyteorder("="), ["C", "A"])),
        np.require(prefixes, np.uint64, ["C", "A", "W"]),
        np.uint64(shift),
        np.uint64(bits),
        counts,
    )
    return counts
