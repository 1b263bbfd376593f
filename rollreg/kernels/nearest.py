"""Resizing by the nearest pixel, which invents no label or depth between two others."""

from typing import Any

import numpy as np

from rollreg.kernels import intrinsics
from rollreg.kernels.arguments import read_only
from rollreg.kernels.compiler import lazy_kernel
from rollreg.kernels.frames import Box, Frames
from rollreg.kernels.stages import Stage
from rollreg.spec import Array, Rows
from rollreg.support.randomness import Keys


def nearest(
    frames: Frames,
    size: tuple[int, int],
    box: Box,
    placement: Box,
    ranges: tuple[float, float, float, float] | None,
) -> Stage:
    """Prepare to scale a box of each image to `placement`. With `ranges`, the box is drawn."""
    arguments = frames.grid_of_bytes, size, box, placement, ranges or (0.0, 0.0, 0.0, 0.0)

    def run(data: Array, take: Rows, out: Array, put: Rows, keys: Keys) -> None:
        _nearest_loop(
            read_only(data.view(np.uint8)), take, out.view(np.uint8), put, keys, *arguments
        )

    return Stage(run, frames.dtype, frames.dtype, frames.shape_at(size), ranges is not None)


@lazy_kernel
def _nearest_loop(
    data: Array, take: Rows, out: Array, put: Rows, keys: Keys,
    grid: Any, size: Any, box: Any, placement: Any, ranges: Any,
) -> None:  # fmt: skip
    """Scale a box of each image as the bilinear kernel does, but copy the nearest pixel's bytes."""
    images, height, width, pixel = grid
    top, left = max(placement[0], 0), max(placement[1], 0)
    rows, columns = min(placement[2], size[0]), min(placement[3], size[1])
    offsets = np.empty(columns * pixel, np.uint64)  # Where in a source row each byte comes from.
    for i in range(len(take)):
        source, result = data[take[i]], out[put[i]]
        part = intrinsics.random_box(keys[i], height, width, ranges, box) if len(keys) else box
        for x in range(columns):
            column = part[1] + (2 * (left - placement[1] + x) + 1) * part[3] // (2 * placement[3])
            for byte in range(pixel):
                offsets[x * pixel + byte] = column * pixel + byte
        if rows < size[0] or columns < size[1]:
            result[:] = 0
        for n in range(images):
            for y in range(rows):
                row = part[0] + (2 * (top - placement[0] + y) + 1) * part[2] // (2 * placement[2])
                start = np.uint64((n * height + row) * width * pixel)
                at = ((n * size[0] + top + y) * size[1] + left) * pixel
                for j in range(len(offsets)):
                    result[np.uint64(at + j)] = source[start + offsets[j]]
