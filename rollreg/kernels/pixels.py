"""Scaling, colour masking and transposing images in one pass, and the way back.

In the loops, `mean`, `std` and `key` hold one value for each channel. The arithmetic rounds where
numpy's does: one multiply-add would change the last bit of many values. `inverted` is as for
`numbers.normalized`. `streams` says whether to write the result with non-temporal stores, and is
None for the types that never are.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from rollreg.errors import UsageError
from rollreg.kernels import intrinsics
from rollreg.kernels.arguments import kernel_dtype, output_dtype, read_only, require_numbers
from rollreg.kernels.compiler import helper, lazy_kernel
from rollreg.kernels.intrinsics import CACHE_LINE, STREAMED_PIXELS
from rollreg.kernels.stages import Stage, StageRunner
from rollreg.spec import Array, Rows
from rollreg.support.randomness import Keys

_MAX_UNROLLED = 8
_FAR_FROM_OVERFLOW = 100  # An exponent of 2 whose reciprocal is an ordinary float32 too.

_BLOCK = 768  # The pixels that are normalised at a time, so that their planes stay in the cache.
# A larger result outgrows the CPU's cache. Non-temporal stores then fill it in half the time,
# since they do not first read it.
_STREAMED_BYTES = 8 << 20


def normalize_pixels(
    data: Array,
    mean: ArrayLike,
    std: ArrayLike,
    *,
    key_color: ArrayLike | None = None,
    channels_first: bool = False,
    dtype: DTypeLike = np.float32,
    take: ArrayLike | None = None,
    out: Array | None = None,
    put: ArrayLike | None = None,
) -> Array:
    """Compute `(x / 255 - mean) / std` in float32, in that order.

    Args:
        data: uint8 (steps, ..., H, W, C), or (steps, H, W) for one channel.
        mean: What to subtract: one number, or one for each channel.
        std: What to divide by: one number, or one for each channel.
        key_color: Pixels that equal it in every channel become 0.
        channels_first: Give (steps, ..., C, H, W). Images without a channel axis keep their shape.
        dtype: The dtype of the result: float32, float16 or bfloat16.
        take: The rows of `data` to compute. By default, all of them in order.
        out: A contiguous array to write into. By default, a new one.
        put: The row of `out` for each of `take`. By default, its first rows.

    Returns:
        `out`, or the new array.

    Raises:
        UsageError: A shape or a dtype does not fit.
        IndexError: A row is out of range.
    """
    if data.dtype != np.uint8 or data.ndim < 3:
        raise UsageError(f"expected uint8 images (steps, H, W, C), not {data.dtype} {data.shape}")
    stage = pixels_stage(data.shape[1:], mean, std, key_color, channels_first, dtype)
    return StageRunner(data.shape[1:], [stage])(data, take, out, put)


def pixels_stage(
    shape: tuple[int, ...],
    mean: ArrayLike,
    std: ArrayLike,
    key_color: ArrayLike | None,
    channels_first: bool,
    dtype: DTypeLike,
) -> Stage:
    """Prepare to do what `normalize_pixels` does, for steps of this shape."""
    *stack, height, width, channels = shape if len(shape) > 2 else (*shape, 1)
    if channels_first and len(shape) > 2:
        shape = (*stack, channels, height, width)
    scaling = _per_channel("mean", mean, channels), _per_channel("std", std, channels)
    key = None if key_color is None else _per_channel("key_color", key_color, channels, np.uint8)
    writes = output_dtype(dtype)
    only_scales = key is None and not channels_first
    offered = np.array(scaling) if only_scales and writes == np.float32 else None
    if only_scales and all(len(set(terms)) == 1 for terms in scaling):
        scaling = (scaling[0][0],), (scaling[1][0],)  # As one channel, the loop is simpler.
    terms = scaling[0], *inverted_if_exact(scaling[1]), key
    kernel = _to_planes_loop if channels_first else _to_interleaved_loop
    images, write_as = (-1, math.prod(stack), height * width * channels), kernel_dtype(writes)
    can_stream = key is None and writes == np.float32 and channels <= _MAX_UNROLLED

    def run(data: Array, take: Rows, out: Array, put: Rows, keys: Keys) -> None:
        result = out.reshape(images).view(write_as)
        streams = _is_worth_streaming(out, height * width) if can_stream else None
        kernel(read_only(data.reshape(images)), take, result, put, streams, *terms)

    return Stage(run, np.dtype(np.uint8), writes, shape, scaling=offered)


def _is_worth_streaming(out: Array, pixels: int) -> bool:
    """Return whether a result is large, and its images of so many pixels are whole cache lines."""
    is_large = out.nbytes >= _STREAMED_BYTES
    return is_large and not pixels % STREAMED_PIXELS and not out.ctypes.data % CACHE_LINE


def planar_pixels_stage(
    shape: tuple[int, ...],
    mean: ArrayLike,
    std: ArrayLike,
    key_color: ArrayLike | None,
    dtype: DTypeLike,
) -> Stage:
    """Prepare to normalise steps that are (..., C, H, W), and stay so."""
    if key_color is None and np.size(mean) == np.size(std) == 1:
        return pixels_stage((*shape, 1), mean, std, None, False, dtype)._replace(shape=shape)
    stage = pixels_stage((*shape[:-3], *shape[-2:], shape[-3]), mean, std, key_color, True, dtype)

    def run(data: Array, take: Rows, out: Array, put: Rows, keys: Keys) -> None:
        for i, row in enumerate(take):  # The loop reads interleaved pixels.
            pixels = np.ascontiguousarray(np.moveaxis(data[row].reshape(shape), -3, -1))
            stage.run(pixels.reshape(1, -1), np.zeros(1, np.int64), out, put[i : i + 1], keys)

    return stage._replace(run=run)


def inverted_if_exact(std: Any) -> tuple[Any, bool | None]:
    """Return the reciprocals and True if multiplying by them is exact, or else `std` and None."""
    fractions, exponents = np.frexp(std)
    if (fractions == 0.5).all() and (abs(exponents) < _FAR_FROM_OVERFLOW).all():
        return _per_channel("std", np.reciprocal(std), len(std)), True
    return std, None


def denormalize_pixels(
    values: Array, mean: ArrayLike, std: ArrayLike, *, channel_axis: int = -1
) -> Array:
    """Compute `clip(y * std + mean, 0, 1) * 255` in float32, and round half to even.

    Args:
        values: Floats of any shape. NaN becomes 0.
        mean: What to add: one number, or one for each channel.
        std: What to multiply by: one number, or one for each channel.
        channel_axis: Where the channels are, if `mean` or `std` has several.

    Returns:
        A uint8 array of the same shape.
    """
    require_numbers(values)
    channels, run_length = 1, values.size
    if np.size(mean) > 1 or np.size(std) > 1:
        if not -values.ndim <= channel_axis < values.ndim:
            raise UsageError(f"an array of shape {values.shape} has no axis {channel_axis}")
        channels, *inner = values.shape[channel_axis:]
        run_length = math.prod(inner)
    scaling = _per_channel("mean", mean, channels), _per_channel("std", std, channels)
    out = np.empty(values.shape, np.uint8)
    if out.size:
        source = read_only(np.require(values, np.float32, ["C", "A"]).reshape(-1))
        if run_length == 1:
            _from_interleaved_loop(source, out.reshape(-1), *scaling)
        else:
            _from_planes_loop(source.reshape(-1, run_length), out.reshape(-1, run_length), *scaling)
    return out


def _per_channel(name: str, values: ArrayLike, channels: int, dtype: Any = np.float32) -> Any:
    """Return a value for each channel, as a tuple unless there are many.

    A tuple's length is part of its type, so numba unrolls the channels and vectorises the pixels.
    """
    vector = np.asarray(values, dtype).reshape(-1)
    if len(vector) not in (1, channels):
        raise UsageError(
            f"{name} has {len(vector)} values, but the images have {channels} channels"
        )
    vector = np.resize(vector, channels)
    return tuple(vector) if channels <= _MAX_UNROLLED else vector


@helper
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


@helper
def _fetch(array: Array, start: int, count: int) -> None:
    """Start to bring the next block's values into the cache, so that it does not wait for them."""
    for at in range(start, start + count, CACHE_LINE // array.itemsize):
        intrinsics.prefetch(array, at)


@helper
def _fetch_to_write(array: Array, start: int, count: int) -> None:
    """Do `_fetch` for values that will be overwritten, on the CPUs that gain from it."""
    if (
        not intrinsics.IS_ZEN
    ):  # AMD's Zen prefetches a run of writes by itself, and hints slow it down.
        _fetch(array, start, count)


@helper
def _scaled(level: Any, mean: Any, std: Any, inverted: bool | None, key: Any, kept: Any) -> Any:
    value = intrinsics.normalized(np.float32(level), mean, std, inverted)
    if key is None:
        return value
    # A branch here would become masked stores, which AMD's CPUs run slower than scalar code.
    return np.int32(np.float32(value).view(np.int32) & np.int32(kept)).view(np.float32)


@helper
def _to_byte(value: Any, mean: Any, std: Any) -> Any:
    unit = value * std + mean
    unit = unit if unit > 0 else np.float32(0)
    unit = unit if unit < 1 else np.float32(1)
    return np.uint8(np.int32(np.rint(unit * np.float32(255))))


@helper
def _stream_images(
    data: Array, take: Rows, out: Array, put: Rows,
    mean: Any, std: Any, inverted: bool | None, to_planes: bool | None,
) -> None:  # fmt: skip
    """Do what the two loops below do, with non-temporal stores. `to_planes` is True or None."""
    _, images, values = data.shape
    channels, pixels = len(mean), values // len(mean)
    for i in range(len(take)):
        for n in range(images):
            source, target = (take[i] * images + n) * values, (put[i] * images + n) * values
            for p in range(0, pixels, STREAMED_PIXELS):
                start = source + p * channels
                if to_planes is None:
                    at = target + p * channels
                    intrinsics.stream_pixels(out, at, None, data, start, mean, std, inverted)
                else:
                    at = target + p
                    intrinsics.stream_pixels(out, at, pixels, data, start, mean, std, inverted)
    intrinsics.fence()


@lazy_kernel
def _to_planes_loop(
    data: Array, take: Rows, out: Array, put: Rows, streams: bool | None,
    mean: Any, std: Any, inverted: bool | None, key: Any,
) -> None:  # fmt: skip
    """Normalise (rows, images, pixels x channels) into (rows, images, channels x pixels)."""
    if streams is not None and streams:
        _stream_images(data, take, out, put, mean, std, inverted, True)
        return
    channels, pixels = len(mean), data.shape[2] // len(mean)
    planes, kept = np.empty((channels, _BLOCK), np.uint8), np.empty(_BLOCK, np.int8)
    data, out = intrinsics.uncounted(data), intrinsics.uncounted(out)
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
                        result[np.uint64(start + p)] = intrinsics.narrow(value, result)


@lazy_kernel
def _to_interleaved_loop(
    data: Array, take: Rows, out: Array, put: Rows, streams: bool | None,
    mean: Any, std: Any, inverted: bool | None, key: Any,
) -> None:  # fmt: skip
    """Normalise (rows, images, pixels x channels) into the same layout."""
    if streams is not None and streams:
        _stream_images(data, take, out, put, mean, std, inverted, None)
        return
    channels, values = len(mean), data.shape[2]
    planes, kept = np.empty((channels, _BLOCK), np.uint8), np.empty(_BLOCK, np.int8)
    data, out = intrinsics.uncounted(data), intrinsics.uncounted(out)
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
                        result[at] = intrinsics.narrow(value, result)


@lazy_kernel
def _from_planes_loop(values: Array, out: Array, mean: Any, std: Any) -> None:
    """Restore the levels of (planes, pixels), where the planes cycle through the channels."""
    for plane in range(len(values)):
        source, result = values[plane], out[plane]
        shift, scale = mean[plane % len(mean)], std[plane % len(mean)]
        for p in range(len(source)):
            result[p] = _to_byte(source[p], shift, scale)


@lazy_kernel
def _from_interleaved_loop(values: Array, out: Array, mean: Any, std: Any) -> None:
    """Restore the levels of one run of pixels, whose channels come last."""
    channels = len(mean)
    for p in range(len(values) // channels):
        for c in range(channels):
            at = np.uint64(p * channels + c)
            out[at] = _to_byte(values[at], mean[c], std[c])
