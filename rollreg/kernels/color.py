"""Changing the brightness, contrast, saturation and hue of images at random."""

import math
from collections.abc import Sequence

import numpy as np

from rollreg.errors import UsageError
from rollreg.kernels.arguments import frozen
from rollreg.kernels.compiler import compiled
from rollreg.kernels.frames import Frames
from rollreg.kernels.stages import Stage, through_float32
from rollreg.spec import Array, Rows
from rollreg.support.randomness import Keys

NEUTRAL = (1.0, 1.0, 1.0, 0.0)  # The brightness, contrast, saturation and hue that change nothing.
NEEDS_UNIT_RANGE = (
    "ColorJitter needs uint8 images, or floats from 0 to 1: put it before normalising and casting"
)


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
    active = (bounds != np.array(NEUTRAL)[:, None]).any(1)
    active[2:] &= channels == 3
    if not active[1:].any():  # Brightness treats all channels alike, and one channel is faster.
        channels, pixels = 1, pixels * channels
    grid = math.prod(shape) // max(1, pixels * channels), pixels, channels
    dtype = frames.dtype if frames.dtype == np.uint8 else np.dtype(np.float32)
    white = np.float32(255 if dtype == np.uint8 else 1)
    kernel, interleaved = compiled("color").jitter, channels == 3 and bool(frames.after)

    def run(data: Array, take: Rows, out: Array, put: Rows, keys: Keys) -> None:
        source = frozen(data)
        if not kernel(source, take, out, put, keys, grid, interleaved, white, bounds, active):
            raise UsageError(NEEDS_UNIT_RANGE)

    return through_float32(Stage(run, dtype, dtype, shape, is_random=True), frames.dtype)
