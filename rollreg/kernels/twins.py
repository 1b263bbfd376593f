"""The kernels behind the transforms, in plain numpy. These define the right values.

They are the private counterpart of `rollreg.kernels.reference`, and validate nothing. `images` is
always (steps, images in a step, H, W, C), and a random twin draws for each step from its key.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from rollreg.spec import Array, is_float
from rollreg.support.randomness import Keys, uniform

Pair = tuple[int, int]
Range = tuple[float, float]


def center_crop(images: Array, size: Pair) -> Array:
    """Cut the middle out of each image."""
    top, left = (round((side - n) / 2) for side, n in zip(images.shape[2:4], size, strict=True))
    return images[:, :, top : top + size[0], left : left + size[1]].copy()


def random_crop(images: Array, keys: Keys, size: Pair, padding: int) -> Array:
    """Repeat the edge of each image, and cut a part out of it at a random place."""
    padded = np.pad(
        images, [(0, 0), (0, 0), (padding, padding), (padding, padding), (0, 0)], "edge"
    )
    tops = (uniform(keys, 0) * (padded.shape[2] - size[0] + 1)).astype(int)
    lefts = (uniform(keys, 1) * (padded.shape[3] - size[1] + 1)).astype(int)
    result = np.empty((*images.shape[:2], *size, images.shape[4]), images.dtype)
    for step, (top, left) in enumerate(zip(tops, lefts, strict=True)):
        result[step] = padded[step, :, top : top + size[0], left : left + size[1]]
    return result


def flip(images: Array, vertical: bool, horizontal: bool) -> Array:
    """Reverse the rows of each image, its columns, or both."""
    return images[:, :, :: -1 if vertical else 1, :: -1 if horizontal else 1].copy()


def resize(images: Array, size: Pair, fit: str, method: str) -> Array:
    """Resize each image with a filter: first its height, then its width."""
    (height, width), scaled = images.shape[2:4], size
    if fit != "stretch":
        choices = (height * size[1] // width, size[1]), (size[0], width * size[0] // height)
        scaled = (min if fit == "pad" else max)(choices, key=sum)
    values = _resample(
        _resample(images, 2, max(scaled[0], 1), method), 3, max(scaled[1], 1), method
    )
    values = values if method == "nearest" else _rounded(values, images.dtype)
    if fit != "pad":
        return center_crop(values, size)
    spare = (n - side for n, side in zip(size, values.shape[2:4], strict=True))
    return np.pad(values, [(0, 0), (0, 0), *((n // 2, n - n // 2) for n in spare), (0, 0)])


def _resample(images: Array, axis: int, scaled: int, method: str) -> Array:
    """Scale one axis. Each pixel of the result is a mean of those near it, weighted by a tent."""
    length = images.shape[axis]
    if method == "nearest":
        return np.asarray(images.take((2 * np.arange(scaled) + 1) * length // (2 * scaled), axis))
    radius = max(length / scaled, 1) if method == "antialiased" else 1
    centers = (np.arange(scaled) + 0.5) * (length / scaled) - 0.5
    sources = np.floor(centers - radius).astype(int) + 1 + np.arange(math.ceil(2 * radius))[:, None]
    weights = radius - abs(sources - centers)
    weights *= (weights > 1e-9) & (sources >= 0) & (sources < length)
    weights = (weights / weights.sum(0)).astype(np.float32)
    total: Array = np.zeros((), np.float32)
    for source, weight in zip(sources, weights.reshape(-1, scaled, *[1] * (4 - axis)), strict=True):
        pixels = images.take(source, axis, mode="clip").astype(np.float32)
        total = total + np.where(weight > 0, pixels * weight, np.float32(0))
    return total


def _rounded(values: Array, dtype: DTypeLike) -> Array:
    if dtype == np.uint8:
        return (values + np.float32(0.5)).astype(np.uint8)
    return (np.rint(values) if np.dtype(dtype).kind in "iu" else values).astype(dtype)


def random_box(key: Keys, height: int, width: int, scale: Range, ratio: Range) -> list[int]:
    """Return the top, left, height and width of the part that `random_resized_crop` takes."""
    draws, (least, most) = uniform(key, np.arange(22)), map(math.log, ratio)
    for share, slant in draws[2:].reshape(10, 2):
        area = (scale[0] + (scale[1] - scale[0]) * share) * (height * width)
        aspect = math.exp(least + (most - least) * slant)
        rows, columns = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if 0 < rows <= height and 0 < columns <= width:
            top, left = int(draws[0] * (height - rows + 1)), int(draws[1] * (width - columns + 1))
            return [top, left, rows, columns]
    rows, columns = height, width
    if width / height < ratio[0]:
        rows = max(round(width / ratio[0]), 1)
    elif width / height > ratio[1]:
        columns = max(round(height * ratio[1]), 1)
    return [(height - rows) // 2, (width - columns) // 2, rows, columns]


def random_resized_crop(
    images: Array, keys: Keys, size: Pair, scale: Range, ratio: Range, method: str
) -> Array:
    """Cut a random part out of each image, and resize it."""
    result = np.empty((*images.shape[:2], *size, images.shape[4]), images.dtype)
    for step, key in enumerate(keys):
        top, left, rows, columns = random_box(key, images.shape[2], images.shape[3], scale, ratio)
        part = images[step : step + 1, :, top : top + rows, left : left + columns]
        result[step] = resize(part, size, "stretch", method)[0]
    return result


def jitter_draws(key: Keys, ranges: Sequence[Range]) -> list[tuple[int, float]]:
    """Return the adjustments in their order, each as its position in `ranges` and its amount."""
    draws = uniform(key, np.arange(8))
    amounts = [low + (high - low) * draw for (low, high), draw in zip(ranges, draws, strict=False)]
    return [(kind, amounts[kind]) for kind in np.argsort(draws[4:], kind="stable")]


def color_jitter(images: Array, keys: Keys, ranges: Sequence[Range]) -> Array:
    """Change the brightness, contrast, saturation and hue of each image, in a random order."""
    white, result = 255 if images.dtype == np.uint8 else 1, images.astype(np.float32)
    for step, key in enumerate(keys):
        for kind, amount in jitter_draws(key, ranges):
            if amount != (0 if kind == 3 else 1) and (kind < 2 or images.shape[4] == 3):
                result[step] = _adjusted(result[step], kind, np.float32(amount)).clip(0, white)
    return _rounded(result, images.dtype)


def _adjusted(images: Array, kind: int, amount: np.float32) -> Array:
    if kind == 0:
        return images * amount
    if kind == 3:
        return _with_hue_turned(images, amount)
    gray = images if images.shape[3] == 1 else images @ np.array([[0.2989], [0.587], [0.114]], "f4")
    toward = gray.mean((1, 2), np.float64, keepdims=True).astype("f4") if kind == 1 else gray
    return np.asarray(images * amount + toward * (1 - amount))


def _with_hue_turned(images: Array, turn: np.float32) -> Array:
    red, green, blue = np.moveaxis(images, -1, 0)
    high = np.maximum(np.maximum(red, green), blue)
    chroma = high - np.minimum(np.minimum(red, green), blue)
    divisor = np.where(chroma > 0, chroma, np.float32(1))
    sixths = np.select(
        [high == red, high == green],
        [(green - blue) / divisor, 2 + (blue - red) / divisor],
        4 + (red - green) / divisor,
    )
    angles = ((sixths + 6 * turn)[..., None] + np.array([5, 3, 1], "f4")) % 6
    return np.asarray(
        high[..., None] - chroma[..., None] * np.minimum(angles, 4 - angles).clip(0, 1)
    )


def pad_to(steps: Array, width: int) -> Array:
    """Lengthen the last axis with zeros."""
    result = np.zeros((*steps.shape[:-1], width), steps.dtype)
    result[..., : steps.shape[-1]] = steps
    return result


def cast(steps: Array, dtype: DTypeLike) -> Array:
    """Convert each value."""
    return steps.astype(dtype)


def clip(steps: Array, low: Array, high: Array) -> Array:
    """Limit each value. The bounds have the dtype of the steps."""
    return np.asarray(np.clip(steps, low, high), steps.dtype)


def binarize(steps: Array, dims: Sequence[int], threshold: float) -> Array:
    """Set some positions of the last axis to 1 above the threshold, and else to 0."""
    result, chosen = steps.copy(), steps[..., list(dims)]
    bound = np.array(threshold).astype(steps.dtype if is_float(steps.dtype) else float)
    result[..., list(dims)] = np.where(
        chosen == chosen, (chosen > bound).astype(steps.dtype), chosen
    )
    return result


def offset_by(values: Array, anchors: Array, angles: Sequence[int], *, undo: bool) -> Array:
    """Subtract or add each sample's anchor, and bring the angles within ±π."""
    result: Array = values + anchors[:, None] if undo else values - anchors[:, None]
    for dim in angles:
        angle, limit = result[..., dim].astype(np.float64), float(np.float32(np.pi))
        stays = (abs(angle) <= limit) | (undo & (abs(anchors[:, None, dim]) > limit))
        result[..., dim] = np.where(stays, angle, (angle + np.pi) % (2 * np.pi) - np.pi)
    return result
