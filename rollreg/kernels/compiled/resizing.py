"""The kernel behind `rollreg.kernels.resizing`.

Rows of the result are made a few at a time, in two sweeps that both vectorise: the source's rows
are blended into float32 lines, and then pixels are blended along those lines. A tap is one source
row or column that goes into a blend, with its weight. A box is (top, left, height, width).
"""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from rollreg.kernels.compiled import draws, numbers, vectors
from rollreg.kernels.compiled.draws import uniform
from rollreg.kernels.compiled.numbers import normalized, to_level
from rollreg.kernels.compiled.vectors import LANES, LINES, blend_pixels, prefetch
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
def _with_spare_end(values: int) -> int:
    """Return the length of a line that has room for `blend_pixels`, in whole cache lines."""
    return (values + LANES + 15) // 16 * 16


@register_jitable
def _blend_rows(source: Array, at: int, taps: Any, y: int, lines: Array, values: int) -> None:
    """Blend the first `values` of the rows from `source[at]` on, for row `y` of the result."""
    (starts, weights), line, count = taps, y % LINES, np.uint64(values)
    upper, lower = np.uint64(at + starts[y, 0]), np.uint64(at + starts[y, 1])
    upper_weight, lower_weight = weights[y, 0], weights[y, 1]
    for j in range(count):
        lines[line, j] = source[upper + j] * upper_weight + source[lower + j] * lower_weight
    for k in range(2, starts.shape[1]):
        row, weight = np.uint64(at + starts[y, k]), weights[y, k]
        if weight > _NEGLIGIBLE:
            for j in range(count):
                lines[line, j] += source[row + j] * weight


@register_jitable
def _blend_columns(
    lines: Array, taps: Any, channels: int, out: Array, result: Array, at: int
) -> None:
    """Blend pixels along `lines`, four channels at a time. The next pixel overwrites any excess.

    Meanwhile, fetch the memory from `result[at]` on, which these lines are about to fill.
    """
    starts, weights = taps
    columns, count = starts.shape
    if count == 2 and channels <= LANES:  # With a constant, the loop over the taps is unrolled.
        for x in range(columns):
            prefetch(result, at + x * channels * LINES)
            blend_pixels(out, x * channels, lines, 0, starts, weights, x * 2, 2)
    elif count == 3 and channels <= LANES:
        for x in range(columns):
            prefetch(result, at + x * channels * LINES)
            blend_pixels(out, x * channels, lines, 0, starts, weights, x * 3, 3)
    else:
        for x in range(columns):
            prefetch(result, at + x * channels * LINES)
            for c in range(0, channels, LANES):
                blend_pixels(out, x * channels + c, lines, c, starts, weights, x * count, count)


@register_jitable(error_model="numpy")
def _store(
    lines: Array, k: int, count: int, result: Array, at: int,
    scaling: Array | None, inverted: bool | None,
) -> None:  # fmt: skip
    """Write line `k` into the result. With `scaling`, round it to levels and normalise those."""
    for j in range(np.uint64(count)):
        if scaling is None:
            result[np.uint64(at) + j] = to_level(lines[k, j], result)
        else:
            level = np.floor(lines[k, j] + np.float32(0.5))
            result[np.uint64(at) + j] = normalized(level, scaling[0, j], scaling[1, j], inverted)


@kernel_using(draws, numbers, vectors)
def resize(
    data: Array, take: Rows, out: Array, put: Rows, keys: Keys,
    grid: Any, size: Any, antialias: bool, box: Any, placement: Any, ranges: Any,
    scaling: Array | None, inverted: bool | None,
) -> None:  # fmt: skip
    """Scale a box of each image to the box `placement` of a result that has `size` pixels.

    The arrays are (rows, values), and a row of `data` holds a `grid` of (images, H, W, C). What
    `placement` leaves uncovered is black. With keys, a box is drawn, and `box` is the last resort.
    `scaling` holds the mean and the std for each value in a row of the result's pixels, and
    `inverted` is as for `numbers.normalized`.
    """
    images, height, width, channels = grid
    top, left = max(placement[0], 0), max(placement[1], 0)
    rows, columns = min(placement[2], size[0]), min(placement[3], size[1])
    stride_in, stride_out = width * channels, size[1] * channels
    lines = np.zeros((LINES, _with_spare_end(stride_in)), np.float32)
    blended = np.zeros((LINES + 1, _with_spare_end(stride_out)), np.float32)
    black = np.intp(LINES)  # Nothing is written to this last line.
    for i in range(len(take)):
        source, result = data[take[i]], out[put[i]]
        part = _draw_box(keys[i], height, width, ranges, box) if len(keys) else box
        if i == 0 or len(keys):
            down = _taps(part[2], placement[2], top - placement[0], rows, stride_in, antialias)
            across = _taps(part[3], placement[3], left - placement[1], columns, channels, antialias)
        if rows < size[0] or columns < size[1]:
            for y in range(images * size[0]):
                _store(blended, black, stride_out, result, y * stride_out, scaling, inverted)
        for n in range(images):
            corner = (n * height + part[0]) * stride_in + part[1] * channels
            for first in range(0, rows, LINES):
                count = min(LINES, rows - first)
                at = (n * size[0] + top + first) * stride_out + left * channels
                for k in range(count):
                    _blend_rows(source, corner, down, first + k, lines, part[3] * channels)
                _blend_columns(lines, across, channels, blended, result, at)
                for k in range(count):
                    start = at + k * stride_out
                    _store(blended, k, columns * channels, result, start, scaling, inverted)


@kernel_using(draws)
def pick_pixels(
    data: Array, take: Rows, out: Array, put: Rows, keys: Keys,
    grid: Any, size: Any, box: Any, placement: Any, ranges: Any,
) -> None:  # fmt: skip
    """Scale a box of each image as the bilinear kernel does, but copy the nearest pixel's bytes."""
    images, height, width, pixel = grid
    top, left = max(placement[0], 0), max(placement[1], 0)
    rows, columns = min(placement[2], size[0]), min(placement[3], size[1])
    offsets = np.empty(columns * pixel, np.uint64)  # Where in a source row each byte comes from.
    for i in range(len(take)):
        source, result = data[take[i]], out[put[i]]
        part = _draw_box(keys[i], height, width, ranges, box) if len(keys) else box
        for x in range(columns):
            column = part[1] + (2 * (left - placement[1] + x) + 1) * part[3] // (2 * placement[3])
            for byte in range(pixel):
                offsets[x * pixel + byte] = column * pixel + byte
        if rows < size[0] or columns < size[1]:
            result[:] = 0
        for n in range(images):
            for y in range(rows):
                row = part[0] + (2 * (top - placement[0] + y) + 1) * part[2] // (2 * placement[2])
                start = np.uint64((n * height + row) * width * pixel)
                at = ((n * size[0] + top + y) * size[1] + left) * pixel
                for j in range(len(offsets)):
                    result[np.uint64(at + j)] = source[start + offsets[j]]
