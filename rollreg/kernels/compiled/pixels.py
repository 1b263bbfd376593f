"""The kernels behind `rollreg.kernels.normalize_pixels` and its inverse.

`mean`, `std` and `key` hold one value for each channel. The arithmetic rounds where numpy's does:
folding it all into one multiply-add would change the last bit of many values. `inverted` is as for
`numbers.normalized`.
"""

from typing import Any

import numpy as np
from numba.core.registry import cpu_target
from numba.extending import register_jitable

from rollreg.kernels.compiled import numbers, vectors
from rollreg.kernels.compiled.numbers import narrow, normalized, uncounted
from rollreg.kernels.compiled.vectors import prefetch
from rollreg.kernels.compiler import kernel, kernel_using
from rollreg.spec import Array, Rows

_BLOCK = 768  # The pixels that are normalised at a time, so that their planes stay in the cache.
_CACHE_LINE = 64
# AMD's Zen CPUs fetch ahead of a run of writes by themselves, and being asked to slows them down.
_IS_ZEN = cpu_target.target_context.codegen().magic_tuple()[1].startswith("znver")


@register_jitable
def _split(pixels: Array, count: int, mean: Any, key: Any, planes: Array, kept: Array) -> None:
    """Copy pixels to a plane for each channel. `kept` gets 0 for the key colour, and else -1."""
    for p in range(count):
        difference = np.uint8(0)
        for c in range(len(mean)):
            planes[c, p] = level = pixels[np.uint64(p * len(mean) + c)]
            if key is not None:
                difference = np.uint8(difference | level ^ key[c])
        if key is not None:
            kept[p] = -np.int8(difference != 0)


@register_jitable
def _fetch(array: Array, start: int, count: int) -> None:
    """Start to bring the next block's values into the cache, so that it does not wait for them."""
    for at in range(start, start + count, _CACHE_LINE // array.itemsize):
        prefetch(array, at)


@register_jitable
def _fetch_to_write(array: Array, start: int, count: int) -> None:
    """Do `_fetch` for values that will be overwritten, on the CPUs that gain from it."""
    if not _IS_ZEN:
        _fetch(array, start, count)


@register_jitable(error_model="numpy")
def _scaled(level: Any, mean: Any, std: Any, inverted: bool | None, key: Any, kept: Any) -> Any:
    value = normalized(np.float32(level), mean, std, inverted)
    if key is None:
        return value
    # A branch here would become masked stores, which AMD's CPUs run slower than scalar code.
    return np.int32(np.float32(value).view(np.int32) & np.int32(kept)).view(np.float32)


@register_jitable
def _to_byte(value: Any, mean: Any, std: Any) -> Any:
    unit = value * std + mean
    unit = unit if unit > 0 else np.float32(0)
    unit = unit if unit < 1 else np.float32(1)
    return np.uint8(np.int32(np.rint(unit * np.float32(255))))


@kernel_using(numbers, vectors)
def to_planes(
    data: Array, take: Rows, out: Array, put: Rows,
    mean: Any, std: Any, inverted: bool | None, key: Any,
) -> None:  # fmt: skip
    """Normalise (rows, images, pixels x channels) into (rows, images, channels x pixels)."""
    channels, pixels = len(mean), data.shape[2] // len(mean)
    planes, kept = np.empty((channels, _BLOCK), np.uint8), np.empty(_BLOCK, np.int8)
    data, out = uncounted(data), uncounted(out)
    for i in range(len(take)):
        for n in range(data.shape[1]):
            image, result = data[take[i], n], out[put[i], n]
            for first in range(0, pixels, _BLOCK):
                count = min(_BLOCK, pixels - first)
                _fetch(image, (first + count) * channels, count * channels)
                _split(image[first * channels :], count, mean, key, planes, kept)
                for c in range(channels):
                    shift, scale, start = mean[c], std[c], c * pixels + first
                    _fetch_to_write(result, start + count, count)
                    for p in range(count):
                        value = _scaled(planes[c, p], shift, scale, inverted, key, kept[p])
                        result[np.uint64(start + p)] = narrow(value, result)


@kernel_using(numbers, vectors)
def to_interleaved(
    data: Array, take: Rows, out: Array, put: Rows,
    mean: Any, std: Any, inverted: bool | None, key: Any,
) -> None:  # fmt: skip
    """Normalise (rows, images, pixels x channels) into the same layout."""
    channels, values = len(mean), data.shape[2]
    planes, kept = np.empty((channels, _BLOCK), np.uint8), np.empty(_BLOCK, np.int8)
    data, out = uncounted(data), uncounted(out)
    for i in range(len(take)):
        for n in range(data.shape[1]):
            for start in range(0, values, _BLOCK * channels):
                source, result = data[take[i], n, start:], out[put[i], n, start:]
                count = min(_BLOCK, len(source) // channels)
                if key is not None:
                    _split(source, count, mean, key, planes, kept)
                _fetch_to_write(result, count * channels, count * channels)
                for p in range(count):
                    for c in range(channels):
                        at = np.uint64(p * channels + c)
                        value = _scaled(source[at], mean[c], std[c], inverted, key, kept[p])
                        result[at] = narrow(value, result)


@kernel
def from_planes(values: Array, out: Array, mean: Any, std: Any) -> None:
    """Restore the levels of (planes, pixels), where the planes cycle through the channels."""
    for plane in range(len(values)):
        source, result = values[plane], out[plane]
        shift, scale = mean[plane % len(mean)], std[plane % len(mean)]
        for p in range(len(source)):
            result[p] = _to_byte(source[p], shift, scale)


@kernel
def from_interleaved(values: Array, out: Array, mean: Any, std: Any) -> None:
    """Restore the levels of one run of pixels, whose channels come last."""
    channels = len(mean)
    for p in range(len(values) // channels):
        for c in range(channels):
            at = np.uint64(p * channels + c)
            out[at] = _to_byte(values[at], mean[c], std[c])
