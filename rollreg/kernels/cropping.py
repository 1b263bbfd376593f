"""Cropping and flipping images, which moves pixels and computes nothing.

The loops take (rows, bytes), where a row holds a `grid` of (images, H, W, bytes of a pixel).
"""

from typing import Any

import numpy as np

from rollreg.errors import UsageError
from rollreg.kernels import intrinsics
from rollreg.kernels.arguments import read_only
from rollreg.kernels.compiler import lazy_kernel
from rollreg.kernels.frames import Frames
from rollreg.kernels.stages import Stage
from rollreg.spec import Array, Rows
from rollreg.support.randomness import Keys

_BYTE = np.dtype(np.uint8)


def center_crop(frames: Frames, size: tuple[int, int], padding: int = 0) -> Stage:
    """Prepare to cut the middle out of each image, with its edge repeated `padding` times."""
    corner = centered(frames.height - size[0]), centered(frames.width - size[1])
    return _crop(frames, size, padding, corner, is_random=False)


def random_crop(frames: Frames, size: tuple[int, int], padding: int) -> Stage:
    """Prepare to crop each image at a random place, with its edge repeated `padding` times."""
    return _crop(frames, size, padding, (-padding, -padding), is_random=True)


def flip(frames: Frames, vertical: bool, horizontal: bool) -> Stage:
    """Prepare to reverse the rows of each image, its columns, or both."""
    grid = frames.grid_of_bytes

    def run(data: Array, take: Rows, out: Array, put: Rows, keys: Keys) -> None:
        _flip_loop(
            read_only(data.view(_BYTE)), take, out.view(_BYTE), put, grid, vertical, horizontal
        )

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
    grid = frames.grid_of_bytes

    def run(data: Array, take: Rows, out: Array, put: Rows, keys: Keys) -> None:
        source, result = read_only(data.view(_BYTE)), out.view(_BYTE)
        _crop_loop(source, take, result, put, keys, grid, size, corner, places)

    return Stage(run, frames.dtype, frames.dtype, frames.shape_at(size), is_random)


@lazy_kernel
def _crop_loop(
    data: Array, take: Rows, out: Array, put: Rows, keys: Keys,
    grid: Any, size: Any, corner: Any, places: Any,
) -> None:  # fmt: skip
    """Copy `size` pixels from `corner` on. Outside the image, its edge is repeated.

    With keys, the corner moves down and right by a random distance below `places`.
    """
    images, height, width, pixel = grid
    for i in range(len(take)):
        source, result = data[take[i]], out[put[i]]
        top, left = corner
        if len(keys):
            top += int(intrinsics.uniform(keys[i], 0) * places[0])
            left += int(intrinsics.uniform(keys[i], 1) * places[1])
        first = min(max(-left, 0), size[1])  # The columns from here to `stop` are in the image.
        stop = min(max(width - left, first), size[1])
        for n in range(images):
            for y in range(size[0]):
                row = (n * height + min(max(top + y, 0), height - 1)) * width * pixel
                at = (n * size[0] + y) * size[1] * pixel
                for x in range(first):
                    intrinsics.copy_items(result, at + x * pixel, source, row, pixel)
                inside = row + (left + first) * pixel
                intrinsics.copy_items(
                    result, at + first * pixel, source, inside, (stop - first) * pixel
                )
                for x in range(stop, size[1]):
                    intrinsics.copy_items(
                        result, at + x * pixel, source, row + (width - 1) * pixel, pixel
                    )


@lazy_kernel
def _flip_loop(
    data: Array, take: Rows, out: Array, put: Rows, grid: Any, vertical: bool, horizontal: bool
) -> None:
    """Reverse the rows of each image, its columns, or both."""
    images, height, width, pixel = grid
    line = width * pixel
    mirrored = np.empty(line, np.uint32)  # Where each byte of a reversed line comes from.
    for x in range(width):
        for byte in range(pixel):
            mirrored[x * pixel + byte] = (width - 1 - x) * pixel + byte
    for i in range(len(take)):
        source, result = data[take[i]], out[put[i]]
        for n in range(images):
            for y in range(height):
                row = (n * height + (height - 1 - y if vertical else y)) * line
                at = (n * height + y) * line
                if horizontal:
                    for j in range(line):
                        result[np.uint64(at + j)] = source[np.uint64(row) + mirrored[j]]
                else:
                    intrinsics.copy_items(result, at, source, row, line)
