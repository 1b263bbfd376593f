"""Turning 8-bit YUV 4:2:0 into RGB, in the fixed-point arithmetic that FFmpeg uses on x86.

A packed frame is flat uint8: the Y, U and V planes, and then the bytes of its `coefficients`.
"""

import numpy as np

from rollreg.errors import UsageError
from rollreg.kernels import intrinsics
from rollreg.kernels.arguments import read_only, route
from rollreg.kernels.compiler import lazy_kernel
from rollreg.kernels.intrinsics import YUV_COLUMNS
from rollreg.spec import Array, Rows

COEFFICIENT_BYTES = 12
_BYTE = np.dtype(np.uint8)
_ONE = 1 << 13  # In a coefficient. Levels get 3 more bits, and a product keeps its upper 16.


def coefficients(red: float, blue: float, *, full_range: bool) -> Array:
    """Return the bytes that end a packed frame, given the shares of red and blue in luma.

    They are int16: the level of black, and the factors of Y, of V for red, of U and V for green,
    and of U for blue.
    """
    black, luma, chroma = (0, 1, 1) if full_range else (16, 255 / 219, 255 / 224)
    to_red, to_blue, green = 2 * (1 - red) * chroma, 2 * (1 - blue) * chroma, 1 - red - blue
    factors = np.array([luma, to_red, -to_blue * blue / green, -to_red * red / green, to_blue])
    return np.rint([black * 8, *factors * _ONE]).astype(np.int16).view(np.uint8)


def is_packable(height: int, width: int) -> bool:
    """Return whether `yuv_to_rgb` takes frames of this size."""
    return width >= YUV_COLUMNS and not (height % 2 or width % 2)


def packed_size(height: int, width: int) -> int:
    """Return the bytes of a packed frame."""
    return height * width * 3 // 2 + COEFFICIENT_BYTES


def yuv_to_rgb(
    data: Array,
    size: tuple[int, int],
    take: Rows | None = None,
    out: Array | None = None,
    put: Rows | None = None,
) -> Array:
    """Convert the packed frames `data[take]` of a (height, width) into `out[put]`, and return it.

    Raises:
        UsageError: The frames do not have that size, or it is not `is_packable`.
    """
    if not is_packable(*size) or data.shape[1:] != (packed_size(*size),):
        raise UsageError(f"cannot unpack steps of {data.shape[1:]} as frames of {size}")
    data, take, out, put = route(data, take, out, put, reads=_BYTE, writes=_BYTE, shape=(*size, 3))
    _yuv_loop(read_only(data), take, out, put)
    return out


def yuv_to_rgb_in_numpy(data: Array, size: tuple[int, int]) -> Array:
    """Return what `yuv_to_rgb` does. This is the loop's twin, for tests."""
    (height, width), terms = size, data[:, -COEFFICIENT_BYTES:].copy().view(np.int16)
    black, luma, red, green_u, green_v, blue = terms.T.astype(np.int32)[..., None, None]
    levels = data[:, :-COEFFICIENT_BYTES].astype(np.int32) * 8
    y = (levels[:, : height * width].reshape(-1, height, width) - black) * luma >> 16
    chroma = levels[:, height * width :].reshape(-1, 2, height // 2, width // 2) - 128 * 8
    u, v = chroma.repeat(2, 2).repeat(2, 3).swapaxes(0, 1)
    added = v * red >> 16, (u * green_u >> 16) + (v * green_v >> 16), u * blue >> 16
    pixels: Array = np.stack([(y + each).clip(0, 255).astype(np.uint8) for each in added], -1)
    return pixels


@lazy_kernel
def _yuv_loop(data: Array, take: Rows, out: Array, put: Rows) -> None:
    _, height, width, _ = out.shape
    pixels = height * width
    for i in range(len(take)):
        terms = data[take[i], -COEFFICIENT_BYTES:].view(np.int16)
        own = terms[0], terms[1], terms[2], terms[3], terms[4], terms[5]
        source, target = take[i] * data.shape[1], put[i] * pixels
        for top in range(0, pixels, 2 * width):
            for column in range(0, width, YUV_COLUMNS):
                left = min(column, width - YUV_COLUMNS)  # The last two blocks may overlap.
                u_at = source + pixels + top // 4 + left // 2
                planes = source + top + left, u_at, u_at + pixels // 4
                intrinsics.yuv_block(out, (target + top + left) * 3, data, planes, width, own)
