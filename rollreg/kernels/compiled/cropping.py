"""The kernels behind `rollreg.kernels.cropping`.

The arrays are (rows, bytes), and a row holds a `grid` of (images, height, width, bytes of a pixel).
"""

from typing import Any

import numpy as np

from rollreg.kernels.compiled import draws, vectors
from rollreg.kernels.compiled.draws import uniform
from rollreg.kernels.compiled.vectors import copy_items
from rollreg.kernels.compiler import kernel_using
from rollreg.spec import Array, Rows
from rollreg.support.randomness import Keys


@kernel_using(draws, vectors)
def crop(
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
            top += int(uniform(keys[i], 0) * places[0])
            left += int(uniform(keys[i], 1) * places[1])
        first = min(max(-left, 0), size[1])  # The columns from here to `stop` are in the image.
        stop = min(max(width - left, first), size[1])
        for n in range(images):
            for y in range(size[0]):
                row = (n * height + min(max(top + y, 0), height - 1)) * width * pixel
                at = (n * size[0] + y) * size[1] * pixel
                for x in range(first):
                    copy_items(result, at + x * pixel, source, row, pixel)
                inside = row + (left + first) * pixel
                copy_items(result, at + first * pixel, source, inside, (stop - first) * pixel)
                for x in range(stop, size[1]):
                    copy_items(result, at + x * pixel, source, row + (width - 1) * pixel, pixel)


@kernel_using(vectors)
def flip(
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
                    copy_items(result, at, source, row, line)
