"""The kernels behind `rollreg.kernels.normalize_pixels` and its inverse.

`mean`, `std` and `key` hold one value for each channel. The arithmetic keeps numpy's order:
folding it into one multiply-add would change the last bit of many values.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from rollreg.kernels.compiled import numbers
from rollreg.kernels.compiled.numbers import narrow, over_255
from rollreg.kernels.compiler import kernel, kernel_using
from rollreg.spec import Array, Rows


@register_jitable
def _mark_kept(image: Array, key: Any, kept: Array) -> None:
    """Set all bits for each pixel that is not of the key colour, and none for the others."""
    if key is not None:
        for p in range(len(kept)):
            difference = np.int32(0)
            for c in range(len(key)):
                difference = np.int32(difference | image[np.uint64(p * len(key) + c)] ^ key[c])
            kept[p] = -difference >> 31


@register_jitable(error_model="numpy")
def _scaled(pixel: Any, mean: Any, std: Any, key: Any, kept: Array, p: int) -> Any:
    value = (over_255(np.float32(pixel)) - mean) / std
    if key is None:
        return value
    # A branch here would become masked stores, which AMD's CPUs run slower than scalar code.
    return np.int32(np.float32(value).view(np.int32) & kept[p]).view(np.float32)


@register_jitable
def _to_byte(value: Any, mean: Any, std: Any) -> Any:
    unit = value * std + mean
    unit = unit if unit > 0 else np.float32(0)
    unit = unit if unit < 1 else np.float32(1)
    return np.uint8(np.int32(np.rint(unit * np.float32(255))))


@kernel_using(numbers)
def to_planes(
    data: Array, take: Rows, out: Array, put: Rows, mean: Any, std: Any, key: Any
) -> None:
    """Normalise (rows, images, pixels x channels) into (rows, images, channels x pixels)."""
    channels = len(mean)
    pixels = data.shape[2] // channels
    kept = np.empty(pixels, np.int32)
    for i in range(len(take)):
        for n in range(data.shape[1]):
            image, result = data[take[i], n], out[put[i], n]
            _mark_kept(image, key, kept)
            for c in range(channels):  # With all planes in one loop, LLVM fears that they overlap.
                shift, scale = mean[c], std[c]
                for p in range(pixels):
                    value = _scaled(image[np.uint64(p * channels + c)], shift, scale, key, kept, p)
                    result[np.uint64(c * pixels + p)] = narrow(value, result)


@kernel_using(numbers)
def to_interleaved(
    data: Array, take: Rows, out: Array, put: Rows, mean: Any, std: Any, key: Any
) -> None:
    """Normalise (rows, images, pixels x channels) into the same layout."""
    channels = len(mean)
    pixels = data.shape[2] // channels
    kept = np.empty(pixels, np.int32)
    for i in range(len(take)):
        for n in range(data.shape[1]):
            image, result = data[take[i], n], out[put[i], n]
            _mark_kept(image, key, kept)
            for p in range(pixels):
                for c in range(channels):
                    at = np.uint64(p * channels + c)
                    result[at] = narrow(_scaled(image[at], mean[c], std[c], key, kept, p), result)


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
