"""Resizing images, or random parts of them, by blending pixels or by picking the nearest."""

import math
from typing import Any, Literal, TypeAlias

import numpy as np

from rollreg.errors import UsageError
from rollreg.kernels.arguments import frozen
from rollreg.kernels.compiler import compiled
from rollreg.kernels.cropping import centered
from rollreg.kernels.frames import Frames
from rollreg.kernels.pixels import inverted_if_exact
from rollreg.kernels.stages import Stage, through_float32
from rollreg.spec import Array, Rows
from rollreg.support.randomness import Keys

Fit: TypeAlias = Literal["stretch", "pad", "crop"]
Filter: TypeAlias = Literal["antialiased", "bilinear", "nearest"]
Box: TypeAlias = tuple[int, int, int, int]  # Top, left, height and width.

_BYTE, _FLOAT32 = np.dtype(np.uint8), np.dtype(np.float32)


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
    kernel, shape, is_random = compiled("resizing").resize, frames.shape_at(size), bool(ranges)
    boxes = box, placement, ranges or (0.0, 0.0, 0.0, 0.0)
    if method == "nearest":
        pick_pixels, grid = compiled("resizing").pick_pixels, frames.grid_of_bytes

        def pick(data: Array, take: Rows, out: Array, put: Rows, keys: Keys) -> None:
            source, result = frozen(data.view(_BYTE)), out.view(_BYTE)
            pick_pixels(source, take, result, put, keys, grid, size, *boxes)

        return Stage(pick, frames.dtype, frames.dtype, shape, is_random)
    arguments = frames.grid, size, method == "antialiased", *boxes

    def stage(reads: np.dtype[Any], writes: np.dtype[Any], scaling: Any = (None, None)) -> Stage:
        def run(data: Array, take: Rows, out: Array, put: Rows, keys: Keys) -> None:
            kernel(frozen(data), take, out, put, keys, *arguments, *scaling)

        return Stage(run, reads, writes, shape, is_random)

    def with_scaling(per_channel: Array) -> Stage:
        mean, std = per_channel
        std, inverted = inverted_if_exact(std)
        values = size[1] * frames.grid[3]  # In a line of the result.
        return stage(_BYTE, _FLOAT32, (np.tile([mean, std], values // len(mean)), inverted))

    if frames.dtype == _BYTE:
        return stage(_BYTE, _BYTE)._replace(with_scaling=with_scaling)
    return through_float32(stage(_FLOAT32, _FLOAT32), frames.dtype)
