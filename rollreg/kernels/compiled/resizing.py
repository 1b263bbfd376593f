"""The kernel behind `rollreg.kernels.resizing`.

Each row of the result takes two sweeps, which both vectorise: the source's rows are blended into
one float32 line, and then pixels are blended along that line. A tap is one source row or column
that goes into the blend, with its weight. A box is (top, left, height, width).
"""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from rollreg.kernels.compiled import draws, numbers, vectors
from rollreg.kernels.compiled.draws import uniform
from rollreg.kernels.compiled.numbers import to_level
from rollreg.kernels.compiled.vectors import LANES, blend_pixels
from rollreg.kernels.compiler import kernel_using
from rollreg.spec import Array, Rows
from rollreg.support.randomness import Keys

_ATTEMPTS = 10
_ROUNDING = 1e-9  # A pixel this close to the end of the filter is outside it.
# The weight of a tap that only fills up a table. With 0, an infinite depth would become NaN.
_NEGLIGIBLE = 2.0**-60


@register_jitable(error_model="numpy")
def _draw_box(key: Any, height: int, width: int, ranges: Any, otherwise: Any) -> Any:
    """Draw a box within the image. `ranges` bound its share of the area, and its log aspect."""
    for attempt in range(_ATTEMPTS):
        share = ranges[0] + (ranges[1] - ranges[0]) * uniform(key, 2 + 2 * attempt)
        aspect = math.exp(ranges[2] + (ranges[3] - ranges[2]) * uniform(key, 3 + 2 * attempt))
        area = share * (height * width)
        rows, columns = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if 0 < rows <= height and 0 < columns <= width:
            top = int(uniform(key, 0) * (height - rows + 1))
            return top, int(uniform(key, 1) * (width - columns + 1)), rows, columns
    return otherwise


@register_jitable(error_model="numpy")
def _taps(length: int, scaled: int, first: int, count: int, stride: int, antialias: bool) -> Any:
    """Return the starts and weights (count, taps) that scale an axis from `length` to `scaled`.

    They are for the positions of the result from `first` on. Source pixels are `stride` apart.
    """
    scale = length / scaled
    radius = scale if antialias and scale > 1 else 1.0
    taps = math.ceil(2 * radius)
    starts, weights = np.empty((count, taps), np.intp), np.empty((count, taps), np.float32)
    for x in range(count):
        center = (first + x + 0.5) * scale - 0.5
        low = max(math.floor(center - radius + _ROUNDING) + 1, 0)
        high = min(math.ceil(center + radius - _ROUNDING) - 1, length - 1, low + taps - 1)
        total = 0.0
        for source in range(low, high + 1):
            total += radius - abs(source - center)
        for k in range(taps):
            starts[x, k] = min(low + k, high) * stride
            weight = (radius - abs(low + k - center)) / total
            weights[x, k] = weight if low + k <= high else _NEGLIGIBLE
    return starts, weights


@register_jitable
def _blend_rows(source: Array, at: int, starts: Array, weights: Array, line: Array) -> None:
    """Set `line`, but for its spare end, to the weighted sum of the rows at `at + starts`."""
    count = np.uint64(len(line) - LANES)
    upper, lower = np.uint64(at + starts[0]), np.uint64(at + starts[1])
    upper_weight, lower_weight = weights[0], weights[1]
    for j in range(count):
        line[j] = source[upper + j] * upper_weight + source[lower + j] * lower_weight
    for k in range(2, len(starts)):
        row, weight = np.uint64(at + starts[k]), weights[k]
        if weight > _NEGLIGIBLE:
            for j in range(count):
                line[j] += source[row + j] * weight


@register_jitable
def _blend_columns(line: Array, starts: Array, weights: Array, channels: int, row: Array) -> None:
    """Blend pixels along `line`, four channels at a time. The next pixel overwrites any excess."""
    count, taps = starts.shape
    if channels > LANES:
        for x in range(count):
            for c in range(0, channels, LANES):
                blend_pixels(row, x * channels + c, line[c:], starts, weights, x * taps, taps)
    elif taps == 2:  # With a constant, the loop over the taps is unrolled.
        for x in range(count):
            blend_pixels(row, x * channels, line, starts, weights, x * 2, 2)
    elif taps == 3:
        for x in range(count):
            blend_pixels(row, x * channels, line, starts, weights, x * 3, 3)
    else:
        for x in range(count):
            blend_pixels(row, x * channels, line, starts, weights, x * taps, taps)


@kernel_using(draws, numbers, vectors)
def resize(
    data: Array, take: Rows, out: Array, put: Rows, keys: Keys,
    grid: Any, size: Any, antialias: bool, box: Any, placement: Any, ranges: Any,
) -> None:  # fmt: skip
    """Scale a box of each image to the box `placement` of a result that has `size` pixels.

    The arrays are (rows, values), and a row of `data` holds a `grid` of (images, H, W, C). What
    `placement` leaves uncovered is 0. With keys, the box is drawn, and `box` is the last resort.
    """
    images, height, width, channels = grid
    top, left = max(placement[0], 0), max(placement[1], 0)
    rows, columns = min(placement[2], size[0]), min(placement[3], size[1])
    blended = np.empty(columns * channels + LANES, np.float32)
    for i in range(len(take)):
        source, result = data[take[i]], out[put[i]]
        part = _draw_box(keys[i], height, width, ranges, box) if len(keys) else box
        if i == 0 or len(keys):
            down = _taps(
                part[2], placement[2], top - placement[0], rows, width * channels, antialias
            )
            across = _taps(part[3], placement[3], left - placement[1], columns, channels, antialias)
            line = np.empty(part[3] * channels + LANES, np.float32)
            line[:] = 0
        if rows < size[0] or columns < size[1]:
            result[:] = 0
        for n in range(images):
            corner = ((n * height + part[0]) * width + part[1]) * channels
            for y in range(rows):
                _blend_rows(source, corner, down[0][y], down[1][y], line)
                _blend_columns(line, across[0], across[1], channels, blended)
                at = np.uint64(((n * size[0] + top + y) * size[1] + left) * channels)
                for j in range(np.uint64(columns * channels)):
                    result[at + j] = to_level(blended[j], result)
