"""Kernels that turn a sensor's pixels into RGB, and their numpy twins. This imports numba."""

import numpy as np

import rollreg as rr
from rollreg.kernels import kernel

# BT.601 with the limited range, which ROS's YUV encodings have, in units of 2**-16.
_LUMA, _V_IN_RED, _U_IN_GREEN, _V_IN_GREEN, _U_IN_BLUE = 76309, 104597, -25675, -53279, 132201
_BITS, _HALF = 16, 1 << 15


def yuv_to_rgb(y: rr.Array, u: rr.Array, v: rr.Array) -> rr.Array:
    """Return uint8 (H, W, 3) from three planes. Chroma may have half the rows, or the columns."""
    row_shift, column_shift = _subsampling(y, u, v)
    out = np.empty((*y.shape, 3), np.uint8)
    _yuv_to_rgb(y, u, v, row_shift, column_shift, out)
    return out


@kernel
def _yuv_to_rgb(
    y: rr.Array, u: rr.Array, v: rr.Array, row_shift: int, column_shift: int, out: rr.Array
) -> None:
    for row in range(y.shape[0]):
        for column in range(y.shape[1]):
            luma = _LUMA * (np.int32(y[row, column]) - 16) + _HALF
            blue = np.int32(u[row >> row_shift, column >> column_shift]) - 128
            red = np.int32(v[row >> row_shift, column >> column_shift]) - 128
            green = _U_IN_GREEN * blue + _V_IN_GREEN * red
            out[row, column, 0] = min(max((luma + _V_IN_RED * red) >> _BITS, 0), 255)
            out[row, column, 1] = min(max((luma + green) >> _BITS, 0), 255)
            out[row, column, 2] = min(max((luma + _U_IN_BLUE * blue) >> _BITS, 0), 255)


def yuv_to_rgb_in_numpy(y: rr.Array, u: rr.Array, v: rr.Array) -> rr.Array:
    """Return what `yuv_to_rgb` does."""
    row_shift, column_shift = _subsampling(y, u, v)
    blue, red = (
        (plane.astype(np.int32) - 128).repeat(1 << row_shift, 0).repeat(1 << column_shift, 1)
        for plane in (u, v)
    )
    luma = _LUMA * (y.astype(np.int32) - 16) + _HALF
    chroma = np.dstack([_V_IN_RED * red, _U_IN_GREEN * blue + _V_IN_GREEN * red, _U_IN_BLUE * blue])
    rgb: rr.Array = ((luma[..., None] + chroma) >> _BITS).clip(0, 255).astype(np.uint8)
    return rgb


def _subsampling(y: rr.Array, u: rr.Array, v: rr.Array) -> tuple[int, int]:
    """Return for rows and for columns whether chroma has half as many, as 0 or 1."""
    rows, columns = (int(full != own) for full, own in zip(y.shape, u.shape, strict=True))
    if u.shape != v.shape or y.shape != (u.shape[0] << rows, u.shape[1] << columns):
        raise ValueError(f"YUV of {y.shape[1]} x {y.shape[0]} pixels cannot share its chroma")
    return rows, columns


def demosaic(mosaic: rr.Array, pattern: str) -> rr.Array:
    """Return (H, W, 3) from a Bayer mosaic (H, W), by bilinear interpolation.

    `pattern` names the colours of the top left 2 x 2 pixels, such as "rggb".
    """
    out = np.empty((*mosaic.shape, 3), mosaic.dtype)
    _demosaic(_mirrored(mosaic), *divmod(pattern.index("r"), 2), out)
    return out


@kernel
def _demosaic(padded: rr.Array, red_row: int, red_column: int, out: rr.Array) -> None:
    for row in range(out.shape[0]):
        above, level, below = padded[row], padded[row + 1], padded[row + 2]
        own = 0 if row % 2 == red_row else 2  # The colour that alternates with green in this row.
        own_column = red_column if own == 0 else 1 - red_column
        for x in range(out.shape[1]):
            sideways = np.uint32(level[x]) + level[x + 2]
            upright = np.uint32(above[x + 1]) + below[x + 1]
            if x % 2 == own_column:
                corners = np.uint32(above[x]) + above[x + 2] + below[x] + below[x + 2]
                out[row, x, own] = level[x + 1]
                out[row, x, 1] = np.uint32(sideways + upright + 2) >> 2
                out[row, x, 2 - own] = np.uint32(corners + 2) >> 2
            else:
                out[row, x, own] = np.uint32(sideways + 1) >> 1
                out[row, x, 1] = level[x + 1]
                out[row, x, 2 - own] = np.uint32(upright + 1) >> 1


def demosaic_in_numpy(mosaic: rr.Array, pattern: str) -> rr.Array:
    """Return what `demosaic` does."""
    (height, width), padded = mosaic.shape, _mirrored(mosaic).astype(np.int32)
    cell = np.array(list(pattern)).reshape(2, 2)
    colours = cell[np.ix_(np.arange(-1, height + 1) % 2, np.arange(-1, width + 1) % 2)]
    channels = []
    for colour in "rgb":
        samples = np.where(colours == colour, padded, 0)
        weights = (
            [[0, 1, 0], [1, 4, 1], [0, 1, 0]] if colour == "g" else np.outer([1, 2, 1], [1, 2, 1])
        )
        terms = (
            w * samples[i : i + height, j : j + width] for (i, j), w in np.ndenumerate(weights)
        )
        channels.append((sum(terms) + 2) >> 2)
    return np.dstack(channels).astype(mosaic.dtype)


def _mirrored(mosaic: rr.Array) -> rr.Array:
    """Return the mosaic with a border of one pixel, which continues its pattern."""
    if min(mosaic.shape) < 2:
        raise ValueError("a Bayer image needs at least 2 x 2 pixels")
    return np.pad(mosaic, 1, "reflect")
