"""The kernels behind `rollreg.kernels.normalize_pixels` and its inverse.

`mean`, `std` and `key` hold one value for each channel. The arithmetic keeps numpy's order:
folding it into one multiply-add would change the last bit of many values.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from rollreg.kernels.compiled import numbers
from rollreg.kernels.compiled.numbers import narrow
from rollreg.kernels.compiler import kernel, kernel_using
from rollreg.spec import Array, Rows


@register_jitable(error_model="numpy")
def _scaled(pixel: Any, mean: Any, std: Any, keyed: bool) -> Any:
    value = (np.float32(pixel) / np.float32(255) - mean) / std
    return np.float32(0) if keyed else value


@register_jitable
def _is_key(image: Array, start: int, key: Any) -> bool:
    if key is None:
        return False
    same = True
    for c in range(len(key)):
        same &= image[np.uint64(start + c)] == key[c]
    return same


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
    """From (rows, images, pixels x channels) to (rows, images, channels x pixels)."""
    channels = len(mean)
    pixels = data.shape[2] // channels
    for i in range(len(take)):
        for n in range(data.shape[1]):
            image, result = data[take[i], n], out[put[i], n]
            for p in range(pixels):
                keyed = _is_key(image, p * channels, key)
                for c in range(channels):
                    value = _scaled(image[np.uint64(p * channels + c)], mean[c], std[c], keyed)
                    result[np.uint64(c * pixels + p)] = narrow(value, result)


@kernel_using(numbers)
def to_interleaved(
    data: Array, take: Rows, out: Array, put: Rows, mean: Any, std: Any, key: Any
) -> None:
    """From (rows, images, pixels x channels) to the same layout."""
    channels = len(mean)
    for i in range(len(take)):
        for n in range(data.shape[1]):
            image, result = data[take[i], n], out[put[i], n]
            for p in range(data.shape[2] // channels):
                keyed = _is_key(image, p * channels, key)
                for c in range(channels):
                    at = np.uint64(p * channels + c)
                    result[at] = narrow(_scaled(image[at], mean[c], std[c], keyed), result)


@kernel
def from_planes(values: Array, out: Array, mean: Any, std: Any) -> None:
    """Over (planes, pixels), where the planes cycle through the channels."""
    for plane in range(len(values)):
        source, result = values[plane], out[plane]
        shift, scale = mean[plane % len(mean)], std[plane % len(mean)]
        for p in range(len(source)):
            result[p] = _to_byte(source[p], shift, scale)


@kernel
def from_interleaved(values: Array, out: Array, mean: Any, std: Any) -> None:
    """Over (pixels x channels,)."""
    channels = len(mean)
    for p in range(len(values) // channels):
        for c in range(channels):
            at = np.uint64(p * channels + c)
            out[at] = _to_byte(values[at], mean[c], std[c])
