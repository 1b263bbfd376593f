"""The kernels behind `rollreg.kernels.moments` and `rollreg.kernels.count_digits`."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from rollreg.kernels.compiled import numbers
from rollreg.kernels.compiled.numbers import widen
from rollreg.kernels.compiler import kernel, kernel_using
from rollreg.spec import Array

# Sums are kept in lanes that the CPU updates side by side. They share one array, at fixed
# distances, so that the compiler can see that they do not overlap.
LANES = 256
SHIFT, COUNT, TOTAL, SQUARES, LOW, HIGH = range(0, 6 * LANES, LANES)


@register_jitable
def _accumulate(values: Array, lanes: Array) -> None:
    for j in range(min(len(values), LANES)):
        value = np.float64(widen(values[j]))
        finite = abs(value) < np.inf
        shift, low, high = lanes[SHIFT + j], lanes[LOW + j], lanes[HIGH + j]
        gap = value - shift if finite else 0.0
        lanes[COUNT + j] += 1.0 if finite else 0.0
        lanes[TOTAL + j] += gap
        lanes[SQUARES + j] += gap * gap
        lanes[LOW + j] = value if finite & (value < low) else low
        lanes[HIGH + j] = value if finite & (value > high) else high


@register_jitable
def _first_finite(values: Array) -> Any:
    for i in range(len(values)):
        value = np.float64(widen(values[i]))
        if abs(value) < np.inf:
            return value
    return 0.0


@kernel_using(numbers)
def shifted_sums(data: Array) -> Array:
    """Return each column's shift, and its finite values' count, sum, squares, min and max.

    The sums are of distances from the shift, which is one of the values. That avoids the
    cancellation that plain sums of squares suffer far from zero.
    """
    rows, width = data.shape
    result = np.zeros((6, width))
    result[4], result[5] = np.inf, -np.inf
    values, lanes = data.reshape(-1), np.empty(6 * LANES)
    for first in range(0, width, LANES):
        columns = min(LANES, width - first)
        folded = LANES // width if width < LANES else 1  # Narrow rows share the lanes.
        for j in range(columns):
            result[0, first + j] = _first_finite(data[:, first + j])
        lanes[COUNT:LOW], lanes[LOW:HIGH], lanes[HIGH:] = 0.0, np.inf, -np.inf
        for j in range(columns * folded):
            lanes[SHIFT + j] = result[0, first + j % columns]
        for row in range(0, rows, folded):
            start = row * width + first
            _accumulate(values[start : start + columns * folded], lanes)
        for j in range(columns * folded):
            column = first + j % columns
            result[1, column] += lanes[COUNT + j]
            result[2, column] += lanes[TOTAL + j]
            result[3, column] += lanes[SQUARES + j]
            result[4, column] = min(result[4, column], lanes[LOW + j])
            result[5, column] = max(result[5, column], lanes[HIGH + j])
    return result


@kernel
def count_digits(keys: Array, prefixes: Array, shift: Any, bits: Any, counts: Array) -> None:
    """Add to `counts` (targets, columns, digits). `shift` and `bits` are uint64."""
    last_digit = np.uint64(counts.shape[2] - 1)
    for target in range(len(prefixes)):
        for row in range(len(keys)):
            for column in range(keys.shape[1]):
                upper = np.uint64(keys[row, column]) >> shift
                if upper >> bits == prefixes[target, column]:
                    counts[target, column, upper & last_digit] += 1
