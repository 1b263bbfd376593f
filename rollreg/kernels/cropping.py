"""Cropping and flipping images, which moves pixels and computes nothing."""

import numpy as np

from rollreg.errors import UsageError
from rollreg.kernels.arguments import frozen
from rollreg.kernels.compiler import compiled
from rollreg.kernels.frames import Frames
from rollreg.kernels.stages import Stage
from rollreg.spec import Array, Rows
from rollreg.support.randomness import Keys

_BYTE = np.dtype(np.uint8)


def center_crop(frames: Frames, size: tuple[int, int]) -> Stage:
    """Prepare to cut the middle out of each image."""
    corner = centered(frames.height - size[0]), centered(frames.width - size[1])
    return _crop(frames, size, 0, corner, is_random=False)


def random_crop(frames: Frames, size: tuple[int, int], padding: int) -> Stage:
    """Prepare to crop each image at a random place, with its edge repeated `padding` times."""
    return _crop(frames, size, padding, (-padding, -padding), is_random=True)


def flip(frames: Frames, vertical: bool, horizontal: bool) -> Stage:
    """Prepare to reverse the rows of each image, its columns, or both."""
    kernel, grid = compiled("cropping").flip, frames.grid_of_bytes

    def run(data: Array, take: Rows, out: Array, put: Rows, keys: Keys) -> None:
        kernel(frozen(data.view(_BYTE)), take, out.view(_BYTE), put, grid, vertical, horizontal)

    return Stage(run, frames.dtype, frames.dtype, frames.shape_at((frames.height, frames.width)))


def centered(spare: int) -> int:
    """Return how many of the spare pixels go before a centred crop, as torchvision rounds it."""
    return round(spare / 2)


def _crop(
    frames: Frames, size: tuple[int, int], padding: int, corner: tuple[int, int], *, is_random: bool
) -> Stage:
    """Prepare a crop at `corner` or, if it is random, at any place from there on."""
    places = frames.height + 2 * padding - size[0] + 1, frames.width + 2 * padding - size[1] + 1
    if min(*places, frames.height, frames.width) < 1:
        raise UsageError(f"cannot crop {size} out of ({frames.height}, {frames.width})")
    kernel, grid = compiled("cropping").crop, frames.grid_of_bytes

    def run(data: Array, take: Rows, out: Array, put: Rows, keys: Keys) -> None:
        source, result = frozen(data.view(_BYTE)), out.view(_BYTE)
        kernel(source, take, result, put, keys, grid, size, corner, places)

    return Stage(run, frames.dtype, frames.dtype, frames.shape_at(size), is_random)
