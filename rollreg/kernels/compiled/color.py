"""The kernel behind `rollreg.kernels.color`.

It takes a block of pixels at a time, as float32 planes of red, green and blue. On those, each
adjustment is a plain loop that vectorises. Values are clipped after each, and rounded once.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from rollreg.kernels.compiled import draws, numbers
from rollreg.kernels.compiled.draws import uniform
from rollreg.kernels.compiled.numbers import to_level
from rollreg.kernels.compiler import kernel_using
from rollreg.spec import Array, Rows
from rollreg.support.randomness import Keys

BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)
_BLOCK = 512  # The pixels in a block, and so the distance between its planes.
_GREEN, _BLUE = _BLOCK, 2 * _BLOCK
_GRAY_STEPS = 1 << 22  # Gray is summed in whole steps, so that the order of the sum is free.
_SLACK = 0.01  # Rounding may have taken a float this far outside 0 to 1.
_ZERO, _ONE, _TWO, _THREE, _FOUR, _FIVE, _SIX = np.arange(7, dtype=np.float32)


@register_jitable
def _clipped(value: Any, highest: Any) -> Any:
    value = value if value > _ZERO else _ZERO
    return value if value < highest else highest


@register_jitable
def _gray(red: Any, green: Any, blue: Any) -> Any:
    return np.float32(0.2989) * red + np.float32(0.587) * green + np.float32(0.114) * blue


@register_jitable
def _dimming(angle: Any) -> Any:
    """Return the share of the chroma that a channel lacks, at an angle in sixths of a turn."""
    angle -= _SIX * np.floor(angle * np.float32(1 / 6))
    return _clipped(_TWO - abs(angle - _TWO), _ONE)


@register_jitable(error_model="numpy")
def _adjust(block: Array, channels: int, kind: int, amount: Any, mean: Any, white: Any) -> None:
    """Make one adjustment to a whole block."""
    if kind == SATURATION:
        for p in range(_BLOCK):
            red, green, blue = block[p], block[_GREEN + p], block[_BLUE + p]
            rest = _gray(red, green, blue) * (_ONE - amount)
            block[p] = _clipped(red * amount + rest, white)
            block[_GREEN + p] = _clipped(green * amount + rest, white)
            block[_BLUE + p] = _clipped(blue * amount + rest, white)
    elif kind == HUE:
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
        rest = mean * (_ONE - amount) if kind == CONTRAST else _ZERO
        for j in range(channels * _BLOCK):
            block[j] = _clipped(block[j] * amount + rest, white)


@register_jitable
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


@register_jitable
def _store(
    block: Array, start: int, count: int, grid: Any, interleaved: bool, image: Array
) -> None:
    """Copy `count` pixels from the planes of a block into an image."""
    if interleaved:
        pixels = image[3 * start :]
        for p in range(min(count, _BLOCK)):
            red, green, blue = block[p], block[_GREEN + p], block[_BLUE + p]
            pixels[3 * p] = to_level(red, image)
            pixels[3 * p + 1] = to_level(green, image)
            pixels[3 * p + 2] = to_level(blue, image)
    else:
        for c in range(grid[2]):
            pixels, plane = image[c * grid[1] + start :], block[c * _BLOCK :]
            for p in range(count):
                pixels[p] = to_level(plane[p], image)


@register_jitable(error_model="numpy")
def _sum_of_gray(block: Array, count: int, channels: int, white: Any) -> int:
    total, steps = 0, np.float32(_GRAY_STEPS) / white
    for p in range(count):
        gray = _gray(block[p], block[_GREEN + p], block[_BLUE + p]) if channels == 3 else block[p]
        total += int(np.int32(gray * steps))
    return total


@register_jitable
def _draw(key: Any, bounds: Array, order: Array, amounts: Array) -> None:
    """Draw the amount of each adjustment, and sort the four by another draw."""
    for kind in range(4):
        amounts[kind] = bounds[kind, 0] + (bounds[kind, 1] - bounds[kind, 0]) * uniform(key, kind)
        rank, own = 0, uniform(key, 4 + kind)
        for other in range(4):
            theirs = uniform(key, 4 + other)
            rank += theirs < own or (theirs == own and other < kind)
        order[rank] = kind


@kernel_using(draws, numbers)
def jitter(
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
            for sweep in range(0 if active[CONTRAST] else 1, 2):
                mean = np.float32(total / (pixels * _GRAY_STEPS) * white)
                for start in range(0, pixels, _BLOCK):
                    count = min(_BLOCK, pixels - start)
                    _load(image, start, count, grid, interleaved, block)
                    for kind in order:
                        if kind == CONTRAST and sweep == 0:
                            break
                        if active[kind]:
                            _adjust(block, channels, kind, amounts[kind], mean, white)
                    if sweep == 0:
                        total += _sum_of_gray(block, count, channels, white)
                    else:
                        _store(block, start, count, grid, interleaved, result)
    return True
