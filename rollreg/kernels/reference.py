"""The kernels in plain numpy. These define the right values, and validate nothing."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from rollreg.kernels.summaries import Moments
from rollreg.spec import Array

__all__ = [
    "count_digits",
    "denormalize",
    "denormalize_pixels",
    "discounted_returns",
    "gather",
    "moments",
    "normalize",
    "normalize_pixels",
    "pool",
]


def _taken(data: Array, take: ArrayLike | None) -> Array:
    return data if take is None else data[np.asarray(take, np.int64)]


def _placed(result: Array, out: Array | None, put: ArrayLike | None) -> Array:
    if out is None:
        return np.ascontiguousarray(result)
    out[slice(len(result)) if put is None else np.asarray(put, np.int64)] = result
    return out


def gather(
    data: Array, take: ArrayLike, *, out: Array | None = None, put: ArrayLike | None = None
) -> Array:
    """Compute what `rollreg.kernels.gather` does, in numpy."""
    steps = _taken(data, take)
    return _placed(steps if steps.dtype.isnative else steps.astype(steps.dtype.name), out, put)


def pool(
    data: Array,
    method: str = "mean",
    mask: ArrayLike | None = None,
    *,
    take: ArrayLike | None = None,
    out: Array | None = None,
    put: ArrayLike | None = None,
) -> Array:
    """Compute what `rollreg.kernels.pool` does, in numpy."""
    tokens = _taken(data, take).astype(np.float32)
    real = np.ones(tokens.shape[:2], bool) if mask is None else np.asarray(mask, bool)
    result = np.zeros((len(tokens), *tokens.shape[2:]), np.float32)
    for step, (values, keep) in enumerate(zip(tokens, real, strict=True)):
        if not keep.any():
            continue
        kept = values[keep]
        if method == "mean":
            for token in kept:  # `mean` itself would add pairwise for some layouts.
                result[step] += token
            result[step] /= np.float32(len(kept))
        else:
            result[step] = (
                kept.max(0) if method == "max" else kept[{"first": 0, "last": -1}[method]]
            )
    return _placed(result, out, put)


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
    """Compute what `rollreg.kernels.normalize_pixels` does, in numpy."""
    pixels = _taken(data if data.ndim > 3 else data[..., None], take)
    result = (pixels.astype(np.float32) / 255 - np.asarray(mean, "f4")) / np.asarray(std, "f4")
    if key_color is not None:
        result[(pixels == np.asarray(key_color)).all(-1)] = 0
    if data.ndim == 3:
        result = result[..., 0]
    elif channels_first:
        result = np.moveaxis(result, -1, -3)
    return _placed(result.astype(dtype, copy=False), out, put)


def denormalize_pixels(
    values: Array, mean: ArrayLike, std: ArrayLike, *, channel_axis: int = -1
) -> Array:
    """Compute what `rollreg.kernels.denormalize_pixels` does, in numpy."""

    def along_channels(term: ArrayLike) -> Array:
        inner = len(values.shape[channel_axis:]) - 1
        return np.asarray(term, "f4").reshape((-1, *[1] * inner) if np.size(term) > 1 else ())

    scaled = values.astype(np.float32) * along_channels(std) + along_channels(mean)
    return np.asarray(np.rint(np.nan_to_num(scaled.clip(0, 1)) * np.float32(255)), np.uint8)


def normalize(
    data: Array,
    center: ArrayLike,
    scale: ArrayLike,
    *,
    limit: ArrayLike = np.inf,
    dtype: DTypeLike = np.float32,
    take: ArrayLike | None = None,
    out: Array | None = None,
    put: ArrayLike | None = None,
) -> Array:
    """Compute what `rollreg.kernels.normalize` does, in numpy."""
    result = (_taken(data, take).astype(np.float64) - np.asarray(center)) / np.asarray(scale)
    bound = np.asarray(limit)
    return _placed(result.clip(-bound, bound).astype(np.float32).astype(dtype), out, put)


def denormalize(values: Array, center: ArrayLike, scale: ArrayLike) -> Array:
    """Compute what `rollreg.kernels.denormalize` does, in numpy."""
    result = values.astype(np.float64) * np.asarray(scale) + np.asarray(center)
    return np.asarray(result, np.float32)


def discounted_returns(rewards: ArrayLike, discount: float) -> Array:
    """Compute what `rollreg.kernels.discounted_returns` does, in numpy."""
    values = np.asarray(rewards)
    result, total = np.empty(values.shape), 0.0
    for t in reversed(range(len(values))):
        total = result[t] = values[t].astype(np.float64) + discount * total
    return result if values.dtype.name == "float64" else result.astype(np.float32)


def moments(data: Array) -> Moments:
    """Compute what `rollreg.kernels.moments` does, in numpy."""
    values = data.astype(np.float64)
    finite = np.isfinite(values)
    count = finite.sum(0).astype(np.float64)
    mean = values.sum(0, where=finite) / np.maximum(count, 1)
    return Moments(
        count,
        mean,
        np.square(values - mean).sum(0, where=finite),
        values.min(0, where=finite, initial=np.inf),
        values.max(0, where=finite, initial=-np.inf),
    )


def count_digits(keys: Array, prefixes: Array, shift: int, bits: int) -> Array:
    """Compute what `rollreg.kernels.count_digits` does, in numpy."""
    upper = keys.astype(np.uint64) >> np.uint64(shift)
    digits = (upper & np.uint64((1 << bits) - 1)).astype(np.int64)
    counts = np.zeros((*prefixes.shape, 1 << bits), np.int64)
    for (target, dimension), prefix in np.ndenumerate(prefixes):
        chosen = upper[:, dimension] >> np.uint64(bits) == prefix
        counts[target, dimension] = np.bincount(digits[chosen, dimension], minlength=1 << bits)
    return counts
