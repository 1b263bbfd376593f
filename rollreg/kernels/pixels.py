"""Scaling, colour masking and transposing images in one pass, and the way back."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from rollreg.errors import UsageError
from rollreg.kernels.arguments import frozen, kernel_dtype, output_dtype, require_numbers
from rollreg.kernels.compiler import compiled
from rollreg.kernels.stages import Pipeline, Stage
from rollreg.spec import Array, Rows
from rollreg.support.randomness import Keys

_MAX_UNROLLED = 8
_FAR_FROM_OVERFLOW = 100  # An exponent of 2 whose reciprocal is an ordinary float32 too.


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
    stage = normalizing_pixels(data.shape[1:], mean, std, key_color, channels_first, dtype)
    return Pipeline(data.shape[1:], [stage])(data, take, out, put)


def normalizing_pixels(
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
    module, writes = compiled("pixels"), output_dtype(dtype)
    only_scales = key is None and not channels_first
    offered = np.array(scaling) if only_scales and writes == np.float32 else None
    if only_scales and all(len(set(terms)) == 1 for terms in scaling):
        scaling = (scaling[0][0],), (scaling[1][0],)  # As one channel, the loop is simpler.
    terms = scaling[0], *inverted_if_exact(scaling[1]), key
    kernel = module.to_planes if channels_first else module.to_interleaved
    images, write_as = (-1, math.prod(stack), height * width * channels), kernel_dtype(writes)

    def run(data: Array, take: Rows, out: Array, put: Rows, keys: Keys) -> None:
        result = out.reshape(images).view(write_as)
        kernel(frozen(data.reshape(images)), take, result, put, *terms)

    return Stage(run, np.dtype(np.uint8), writes, shape, scaling=offered)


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
        source = frozen(np.require(values, np.float32, ["C", "A"]).reshape(-1))
        module = compiled("pixels")
        if run_length == 1:
            module.from_interleaved(source, out.reshape(-1), *scaling)
        else:
            module.from_planes(
                source.reshape(-1, run_length), out.reshape(-1, run_length), *scaling
            )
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
