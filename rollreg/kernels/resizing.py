"""Resizing images, or random parts of them, by blending pixels or by picking the nearest.

Rows of the result are made a few at a time, in two sweeps that both vectorise: the source's rows
are blended into float32 lines, and then pixels are blended along those lines. A tap is one source
row or column that goes into a blend, with its weight. A box is (top, left, height, width).
"""

import math
from typing import Any, Literal, TypeAlias

import numpy as np

from rollreg.errors import UsageError
from rollreg.kernels import intrinsics
from rollreg.kernels.arguments import read_only
from rollreg.kernels.compiler import helper, lazy_kernel
from rollreg.kernels.cropping import centered
from rollreg.kernels.frames import Box, Frames
from rollreg.kernels.intrinsics import LANES, LINES
from rollreg.kernels.nearest import nearest
from rollreg.kernels.pixels import inverted_if_exact
from rollreg.kernels.stages import Stage, through_float32
from rollreg.spec import Array, Rows
from rollreg.support.randomness import Keys

Fit: TypeAlias = Literal["stretch", "pad", "crop"]
Filter: TypeAlias = Literal["antialiased", "bilinear", "nearest"]

_BYTE, _FLOAT32 = np.dtype(np.uint8), np.dtype(np.float32)

_ROUNDING = 1e-9  # A pixel this close to the end of the filter is outside it.
# The weight of a tap that only fills up a table. With 0, an infinite depth would become NaN.
_NEGLIGIBLE = 2.0**-60


def resize(frames: Frames, size: tuple[int, int], fit: Fit, method: Filter) -> Stage:
    """Prepare to resize each image. "pad" and "crop" keep its proportions."""
    _require_pixels(frames)
    whole = (0, 0, frames.height, frames.width)
    return _resize(frames, size, method, whole, _placement(frames, size, fit), None)


def random_resized_crop(
    frames: Frames,
    size: tuple[int, int],
    scale: tuple[float, float],
    ratio: tuple[float, float],
    method: Filter,
) -> Stage:
    """Prepare to resize a random part of each image.

    Its share of the area is drawn from `scale`, and its width over its height from `ratio`. If ten
    draws do not fit, it is the largest central part whose proportions are within `ratio`.
    """
    _require_pixels(frames)
    height = max(1, min(frames.height, round(frames.width / ratio[0])))
    width = max(1, min(frames.width, round(frames.height * ratio[1])))
    central = ((frames.height - height) // 2, (frames.width - width) // 2, height, width)
    ranges = (float(scale[0]), float(scale[1]), math.log(ratio[0]), math.log(ratio[1]))
    return _resize(frames, size, method, central, (0, 0, *size), ranges)


def _require_pixels(frames: Frames) -> None:
    if not frames.height or not frames.width:
        raise UsageError(f"cannot resize an image of ({frames.height}, {frames.width})")


def _placement(frames: Frames, size: tuple[int, int], fit: Fit) -> Box:
    """Return the box of the output that the image is scaled to. With "crop", it sticks out."""
    height, width = size
    if fit == "stretch":
        return 0, 0, height, width
    is_wider = frames.width * height > frames.height * width
    if is_wider == (fit == "pad"):
        height = max(1, frames.height * width // frames.width)
    else:
        width = max(1, frames.width * height // frames.height)
    if fit == "pad":
        return (size[0] - height) // 2, (size[1] - width) // 2, height, width
    return -centered(height - size[0]), -centered(width - size[1]), height, width


def _resize(
    frames: Frames,
    size: tuple[int, int],
    method: Filter,
    box: Box,
    placement: Box,
    ranges: tuple[float, float, float, float] | None,
) -> Stage:
    """Prepare to scale a box of each image to `placement`. With `ranges`, the box is drawn."""
    if method == "nearest":
        return nearest(frames, size, box, placement, ranges)
    shape, is_random = frames.shape_at(size), ranges is not None
    antialias = method == "antialiased"
    arguments = frames.grid, size, antialias, box, placement, ranges or (0.0, 0.0, 0.0, 0.0)

    def stage(reads: np.dtype[Any], writes: np.dtype[Any], scaling: Any = (None, None)) -> Stage:
        def run(data: Array, take: Rows, out: Array, put: Rows, keys: Keys) -> None:
            _resize_loop(read_only(data), take, out, put, keys, *arguments, *scaling)

        return Stage(run, reads, writes, shape, is_random)

    def with_scaling(per_channel: Array) -> Stage:
        mean, std = per_channel
        std, inverted = inverted_if_exact(std)
        values = size[1] * frames.grid[3]  # In a line of the result.
        return stage(_BYTE, _FLOAT32, (np.tile([mean, std], values // len(mean)), inverted))

    if frames.dtype == _BYTE:
        return stage(_BYTE, _BYTE)._replace(with_scaling=with_scaling)
    return through_float32(stage(_FLOAT32, _FLOAT32), frames.dtype)


@helper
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


@helper
def _with_spare_end(values: int) -> int:
    """Return the length of a line that has room for `blend_pixels`, in whole cache lines."""
    return (values + LANES + 15) // 16 * 16


@helper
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


@helper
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
            intrinsics.prefetch(result, at + x * channels * LINES)
            intrinsics.blend_pixels(out, x * channels, lines, 0, starts, weights, x * 2, 2)
    elif count == 3 and channels <= LANES:
        for x in range(columns):
            intrinsics.prefetch(result, at + x * channels * LINES)
            intrinsics.blend_pixels(out, x * channels, lines, 0, starts, weights, x * 3, 3)
    else:
        for x in range(columns):
            intrinsics.prefetch(result, at + x * channels * LINES)
            for c in range(0, channels, LANES):
                intrinsics.blend_pixels(
                    out, x * channels + c, lines, c, starts, weights, x * count, count
                )


@helper
def _store(
    lines: Array, k: Any, count: int, result: Array, at: int,
    scaling: Array | None, inverted: bool | None,
) -> None:  # fmt: skip
    """Write line `k` into the result. With `scaling`, round it to levels and normalise those."""
    for j in range(np.uint64(count)):
        if scaling is None:
            result[np.uint64(at) + j] = intrinsics.to_level(lines[k, j], result)
        else:
            level = np.floor(lines[k, j] + np.float32(0.5))
            result[np.uint64(at) + j] = intrinsics.normalized(
                level, scaling[0, j], scaling[1, j], inverted
            )


@lazy_kernel
def _resize_loop(
    data: Array, take: Rows, out: Array, put: Rows, keys: Keys,
    grid: Any, size: Any, antialias: bool, box: Any, placement: Any, ranges: Any,
    scaling: Array | None, inverted: bool | None,
) -> None:  # fmt: skip
    """Scale a box of each image to the box `placement` of a result that has `size` pixels.

    The arrays are (rows, values), and a row of `data` holds a `grid` of (images, H, W, C). What
    `placement` leaves uncovered is black. With keys, a box is drawn, and `box` is the fallback.
    `scaling` holds the mean and the std for each value in a row of the result's pixels, and
    `inverted` is as for `intrinsics.normalized`.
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
        part = intrinsics.random_box(keys[i], height, width, ranges, box) if len(keys) else box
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
