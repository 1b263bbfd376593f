"""The frames in `Image` and `CompressedImage` messages."""

import re
from typing import Any

import numpy as np

import rollreg as rr
from rollreg.codecs import decode_image, image_format

_NAMED = re.compile(r"(mono|rgb|rgba|bgr|bgra)(8|16)")
_OPENCV = re.compile(r"(8|16|32|64)([USF])C([0-9]*)")
_DEPTH_HEADER = 12  # What compressed_depth_image_transport puts before its PNG.


def raw_frame(message: Any) -> rr.Array:
    """Return an `Image` as (H, W, C) in native byte order, with red first.

    Raises:
        ValueError: Its encoding is not one of plain pixels, or its data has another size.
    """
    dtype, channels = _pixel_layout(message.encoding)
    height, width, stride, data = message.height, message.width, message.step, message.data
    row_bytes = width * channels * dtype.itemsize
    if stride < row_bytes or len(data) != height * stride or not len(data):
        size = f"{width} x {height} {message.encoding}, with rows of {stride} bytes"
        raise ValueError(f"an image of {size}, cannot have {len(data)} bytes")
    rows = data.reshape(height, stride)[:, :row_bytes]
    stored = rows.view(dtype.newbyteorder(">" if message.is_bigendian else "<"))
    pixels: rr.Array = stored.reshape(height, width, channels)
    if not message.encoding.startswith("bgr"):
        return np.require(pixels, dtype, ["C_CONTIGUOUS", "ALIGNED"])
    swapped = pixels.astype(dtype)
    swapped[..., 0], swapped[..., 2] = pixels[..., 2], pixels[..., 0]
    return swapped


def image_file(message: Any) -> memoryview:
    """Return the JPEG or PNG file in a `CompressedImage`, or raise a ValueError if it has none."""
    data: memoryview = message.data.data
    if "compressedDepth" in message.format and message.format.startswith(("16UC1", "mono16")):
        data = data[_DEPTH_HEADER:]
    if image_format(data) is None:
        raise ValueError(f"expected JPEG or PNG, in an image of the format {message.format!r}")
    return data


def compressed_frame(message: Any, file: object) -> rr.Array:
    """Return the pixels of a `CompressedImage` as (H, W, C)."""
    return decode_image(image_file(message), file)


def _pixel_layout(encoding: str) -> tuple[np.dtype[Any], int]:
    """Return the dtype and the number of channels that an encoding stands for."""
    if named := _NAMED.fullmatch(encoding):
        return np.dtype(f"uint{named[2]}"), 1 if named[1] == "mono" else len(named[1])
    if opencv := _OPENCV.fullmatch(encoding):
        kind = {"U": "uint", "S": "int", "F": "float"}[opencv[2]]
        return np.dtype(f"{kind}{opencv[1]}"), int(opencv[3] or 1)
    raise ValueError(f"its encoding {encoding!r} is not one of grey, colour or depth pixels")
