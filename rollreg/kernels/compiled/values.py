"""The kernels behind `rollreg.kernels.values`. The arrays are (rows, values).

An argument that ends in `half` is True if the array holds 16-bit floats, and otherwise None, for
which numba compiles a version without the other branch.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from rollreg.kernels.compiled import numbers
from rollreg.kernels.compiled.numbers import narrow, widen
from rollreg.kernels.compiler import kernel, kernel_using
from rollreg.spec import Array, Rows


@register_jitable
def _number(item: Any, half: bool | None) -> Any:
    if half is None:
        return item
    return widen(item)


@kernel
def pad(data: Array, take: Rows, out: Array, put: Rows, lines: int) -> None:
    """Copy each of a row's `lines` to the start of a longer line of zeros."""
    narrower, wider = data.shape[1] // lines, out.shape[1] // lines
    for i in range(len(take)):
        source, result = data[take[i]], out[put[i]]
        for j in range(len(result)):
            result[j] = 0
        for line in range(lines):
            for j in range(narrower):
                result[np.uint64(line * wider + j)] = source[np.uint64(line * narrower + j)]


@kernel_using(numbers)
def cast(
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
                result[j] = narrow(np.float32(_number(source[j], from_half)), result)
    return fits


@kernel_using(numbers)
def clip(data: Array, take: Rows, out: Array, put: Rows, bounds: Array, half: bool | None) -> None:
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
