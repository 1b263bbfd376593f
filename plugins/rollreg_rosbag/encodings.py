"""The pixels of an `Image` message, in each of ROS's encodings."""

import re
from typing import Any

import numpy as np

import rollreg as rr

BAYER = re.compile(r"bayer_(rggb|bggr|gbrg|grbg)(8|16)")

_NAMED = re.compile(r"(mono|rgb|rgba|bgr|bgra)(8|16)")
_OPENCV = re.compile(r"(8|16|32|64)([USF])C([0-9]*)")
# The order of the four bytes that two neighbouring pixels have.
_PACKED_YUV = {"yuv422": "uyvy", "uyvy": "uyvy", "yuv422_yuy2": "yuyv", "yuyv": "yuyv"}
# The order of the chroma samples, whose plane follows that of luma.
_PLANAR_YUV = {"nv12": "uv", "nv21": "vu", "nv24": "uv"}


def raw_frame(message: Any) -> rr.Array:
    """Return an `Image` as (H, W, C) in native byte order, with red first. It may be a view.

    Raises:
        ValueError: Its encoding is unknown, or its data has another size.
    """
    encoding = message.encoding
    if order := _PACKED_YUV.get(encoding.lower()):
        from rollreg_rosbag.colour import yuv_to_rgb

        row = _samples(message, "uint8", 2).reshape(message.height, -1)
        y, u, v = (row[:, order.index(c) :: 2 if c == "y" else 4] for c in "yuv")
        return yuv_to_rgb(y, u, v)
    if encoding.lower() in _PLANAR_YUV:
        return _from_planar_yuv(message, encoding.lower())
    if bayer := BAYER.fullmatch(encoding):
        from rollreg_rosbag.colour import demosaic

        return demosaic(_samples(message, f"uint{bayer[2]}", 1)[..., 0], bayer[1])
    if named := _NAMED.fullmatch(encoding):
        pixels = _samples(message, f"uint{named[2]}", 1 if named[1] == "mono" else len(named[1]))
        return with_red_and_blue_swapped(pixels) if encoding.startswith("bgr") else pixels
    if opencv := _OPENCV.fullmatch(encoding):
        kind = {"U": "uint", "S": "int", "F": "float"}[opencv[2]]
        return _samples(message, f"{kind}{opencv[1]}", int(opencv[3] or 1))
    raise ValueError(f"its encoding {encoding!r} is not one that ROS defines")


def with_red_and_blue_swapped(pixels: rr.Array) -> rr.Array:
    """Return a copy of a frame, with its first and third channel exchanged."""
    swapped = pixels.copy()
    swapped[..., 0], swapped[..., 2] = pixels[..., 2], pixels[..., 0]
    return swapped


def _samples(message: Any, dtype_name: str, channels: int) -> rr.Array:
    """Return the stored samples as (H, W, C), without the padding of rows."""
    height, width, stride, data = message.height, message.width, message.step, message.data
    dtype = np.dtype(dtype_name)
    row_bytes = width * channels * dtype.itemsize
    if stride < row_bytes or len(data) != height * stride or not len(data) or not row_bytes:
        raise _wrong_size(message)
    rows = data.reshape(height, stride)[:, :row_bytes]
    stored = rows.view(dtype.newbyteorder(">" if message.is_bigendian else "<"))
    return np.require(stored.reshape(height, width, channels), dtype, ["C_CONTIGUOUS", "ALIGNED"])


def _from_planar_yuv(message: Any, encoding: str) -> rr.Array:
    from rollreg_rosbag.colour import yuv_to_rgb

    height, width, stride, data = message.height, message.width, message.step, message.data
    halves = 6 if encoding == "nv24" else 3  # Half bytes for each pixel.
    if len(data) == height * stride:
        # To keep to ROS's rule for the size, drivers count the chroma in the step or in the height.
        if 2 * stride == halves * width:
            stride = width
        else:
            height = 2 * height // halves
    if stride < width or 2 * len(data) != halves * height * stride or not height * width:
        raise _wrong_size(message)
    luma = data[: height * stride].reshape(height, stride)[:, :width]
    scale = 2 if encoding == "nv24" else 1
    chroma = data[height * stride :].reshape(-1, scale * stride)[:, : scale * width]
    u, v = (chroma[:, _PLANAR_YUV[encoding].index(c) :: 2] for c in "uv")
    return yuv_to_rgb(luma, u, v)


def _wrong_size(message: Any) -> ValueError:
    size = f"{message.width} x {message.height} {message.encoding}"
    rows = f"with rows of {message.step} bytes"
    return ValueError(f"an image of {size}, {rows}, cannot have {len(message.data)} bytes")
