"""Changing the brightness, contrast, saturation and hue of images at random.

The loop takes a block of pixels at a time, as float32 planes of red, green and blue. On those, each
adjustment is a plain loop that vectorises. Values are clipped after each, and rounded once.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rollreg.errors import UsageError
from rollreg.kernels import intrinsics
from rollreg.kernels.arguments import read_only
from rollreg.kernels.compiler import helper, lazy_kernel
from rollreg.kernels.frames import Frames
from rollreg.kernels.stages import Stage, through_float32
from rollreg.spec import Array, Rows
from rollreg.support.randomness import Keys

_NEUTRAL = (1.0, 1.0, 1.0, 0.0)  # The brightness, contrast, saturation and hue that change nothing.
NEEDS_UNIT_RANGE = (
    "ColorJitter needs uint8 images, or floats from 0 to 1: put it before normalising and casting"
)

_BRIGHTNESS, _CONTRAST, _SATURATION, _HUE = range(4)
_BLOCK = 512  # The pixels in a block, and so the distance between its planes.
_GREEN, _BLUE = _BLOCK, 2 * _BLOCK
_GRAY_STEPS = 1 << 22  # Gray is summed in fixed point, so that the sum can be vectorised.
_SLACK = 0.01  # Rounding may have taken a float this far outside 0 to 1.
_ZERO, _ONE, _TWO, _THREE, _FOUR, _FIVE, _SIX = np.arange(7, dtype=np.float32)


def color_jitter(frames: Frames, ranges: Sequence[tuple[float, float]]) -> Stage:
    """Prepare to adjust the colours of images, which are uint8 or floats from 0 to 1.

    Args:
        frames: Images with 1 or 3 channels.
        ranges: The lowest and highest factor of brightness, contrast and saturation, and shift
            of hue. The four are applied in a random order.
    """
    channels, pixels = frames.channels, frames.height * frames.width
    if channels not in (1, 3):
        raise UsageError(f"expected images with 1 or 3 channels, not {channels}")
    shape = frames.shape_at((frames.height, frames.width))
    bounds = np.array(ranges, np.float64).reshape(4, 2)
    active = (bounds != np.array(_NEUTRAL)[:, None]).any(1)
    active[2:] &= channels == 3
    if not active[1:].any():  # Brightness treats all channels alike, and one channel is faster.
        channels, pixels = 1, pixels * channels
    grid = math.prod(shape) // max(1, pixels * channels), pixels, channels
    dtype = frames.dtype if frames.dtype == np.uint8 else np.dtype(np.float32)
    white = np.float32(255 if dtype == np.uint8 else 1)
    interleaved = channels == 3 and bool(frames.after)

    def run(data: Array, take: Rows, out: Array, put: Rows, keys: Keys) -> None:
        options = grid, interleaved, white, bounds, active
        if not _jitter_loop(read_only(data), take, out, put, keys, *options):
            raise UsageError(NEEDS_UNIT_RANGE)

    return through_float32(Stage(run, dtype, dtype, shape, is_random=True), frames.dtype)


@helper
def _clipped(value: Any, highest: Any) -> Any:
    value = value if value > _ZERO else _ZERO
    return value if value < highest else highest


@helper
def _gray(red: Any, green: Any, blue: Any) -> Any:
    return np.float32(0.2989) * red + np.float32(0.587) * green + np.float32(0.114) * blue


@helper
def _dimming(angle: Any) -> Any:
    """Return the share of the chroma that a channel lacks, at an angle in sixths of a turn."""
    angle -= _SIX * np.floor(angle * np.float32(1 / 6))
    return _clipped(_TWO - abs(angle - _TWO), _ONE)


@helper
def _adjust(block: Array, channels: int, kind: Any, amount: Any, mean: Any, white: Any) -> None:
    """Make one adjustment to a whole block."""
    if kind == _SATURATION:
        for p in range(_BLOCK):
            red, green, blue = block[p], block[_GREEN + p], block[_BLUE + p]
            rest = _gray(red, green, blue) * (_ONE - amount)
            block[p] = _clipped(red * amount + rest, white)
            block[_GREEN + p] = _clipped(green * amount + rest, white)
            block[_BLUE + p] = _clipped(blue * amount + rest, white)
    elif kind == _HUE:
        for p in range(_BLOCK):
            red, green, blue = block[p], block[_GREEN + p], block[_BLUE + p]
            high, low = (red, green) if red > green else (green, red)
            high, low = blue if blue > high else high, blue if blue < low else low
            chroma = high - low
            base, lean = (_TWO, blue - red) if high == green else (_FOUR, red - green)
            base, lean = (_ZERO, green - blue) if high == red else (base, lean)
            hue = base + lean / (chroma if chroma > _ZERO else _ONE) + _SIX * amount
            block[p] = high - chroma * _dimming(hue + _FIVE)
            block[_GREEN + p] = high - chroma * _dimming(hue + _THREE)
            block[_BLUE + p] = high - chroma * _dimming(hue + _ONE)
    else:
        rest = mean * (_ONE - amount) if kind == _CONTRAST else _ZERO
        for j in range(channels * _BLOCK):
            block[j] = _clipped(block[j] * amount + rest, white)


@helper
def _load(image: Array, start: int, count: int, grid: Any, interleaved: bool, block: Array) -> None:
    """Copy `count` pixels of an image into the planes of a block."""
    if interleaved:
        pixels = image[3 * start :]
        for p in range(min(count, _BLOCK)):
            red, green, blue = pixels[3 * p], pixels[3 * p + 1], pixels[3 * p + 2]
            block[p], block[_GREEN + p], block[_BLUE + p] = red, green, blue
    else:
        for c in range(grid[2]):
            pixels, plane = image[c * grid[1] + start :], block[c * _BLOCK :]
            for p in range(count):
                plane[p] = pixels[p]


@helper
def _store(
    block: Array, start: int, count: int, grid: Any, interleaved: bool, image: Array
) -> None:
    """Copy `count` pixels from the planes of a block into an image."""
    if interleaved:
        pixels = image[3 * start :]
        for p in range(min(count, _BLOCK)):
            red, green, blue = block[p], block[_GREEN + p], block[_BLUE + p]
            pixels[3 * p] = intrinsics.to_level(red, image)
            pixels[3 * p + 1] = intrinsics.to_level(green, image)
            pixels[3 * p + 2] = intrinsics.to_level(blue, image)
    else:
        for c in range(grid[2]):
            pixels, plane = image[c * grid[1] + start :], block[c * _BLOCK :]
            for p in range(count):
                pixels[p] = intrinsics.to_level(plane[p], image)


@helper
def _sum_of_gray(block: Array, count: int, channels: int, white: Any) -> int:
    total, steps = 0, np.float32(_GRAY_STEPS) / white
    for p in range(count):
        gray = _gray(block[p], block[_GREEN + p], block[_BLUE + p]) if channels == 3 else block[p]
        total += int(np.int32(gray * steps))
    return total


@helper
def _draw(key: Any, bounds: Array, order: Array, amounts: Array) -> None:
    """Draw the amount of each adjustment, and sort the four by another draw."""
    for kind in range(4):
        amounts[kind] = bounds[kind, 0] + (bounds[kind, 1] - bounds[kind, 0]) * intrinsics.uniform(
            key, kind
        )
        rank, own = 0, intrinsics.uniform(key, 4 + kind)
        for other in range(4):
            theirs = intrinsics.uniform(key, 4 + other)
            rank += theirs < own or (theirs == own and other < kind)
        order[rank] = kind


@lazy_kernel
def _jitter_loop(
    data: Array, take: Rows, out: Array, put: Rows, keys: Keys,
    grid: Any, interleaved: bool, white: Any, bounds: Array, active: Array,
) -> bool:  # fmt: skip
    """Make the `active` adjustments, each by an amount within its `bounds`.

    The arrays are (rows, values), and a row holds a `grid` of (images, pixels, channels). Contrast
    needs the mean of the image as it is by then, which takes a first sweep that stores nothing.
    Return False if `white` is 1 and a value is outside 0 to 1.
    """
    images, pixels, channels = grid
    block, amounts = np.empty(3 * _BLOCK, np.float32), np.empty(4, np.float32)
    block[:], order = 0, np.empty(4, np.intp)
    for i in range(len(take)):
        if white == 1:
            source, in_range = data[take[i]], True
            for j in range(len(source)):
                in_range &= abs(source[j] - np.float32(0.5)) <= np.float32(0.5 + _SLACK)
            if not in_range:
                return False
        _draw(keys[i], bounds, order, amounts)
        for n in range(images):
            image = data[take[i]][n * pixels * channels :]
            result, total = out[put[i]][n * pixels * channels :], 0
            for sweep in range(0 if active[_CONTRAST] else 1, 2):
                mean = np.float32(total / (pixels * _GRAY_STEPS) * white)
                for start in range(0, pixels, _BLOCK):
                    count = min(_BLOCK, pixels - start)
                    _load(image, start, count, grid, interleaved, block)
                    for kind in order:
                        if kind == _CONTRAST and sweep == 0:
                            break
                        if active[kind]:
                            _adjust(block, channels, kind, amounts[kind], mean, white)
                    if sweep == 0:
                        total += _sum_of_gray(block, count, channels, white)
                    else:
                        _store(block, start, count, grid, interleaved, result)
    return True
