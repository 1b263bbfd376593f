"""Decoded frames as their own YUV 4:2:0 planes, which take half the bytes of RGB.

`kernels.yuv` turns many such frames into RGB in one call, where FFmpeg takes Python's time for
each. FFmpeg rounds in another way on some CPUs, so frames are packed only where the two agree.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from rollreg.codecs.video.colour import RgbConverter, is_full_range
from rollreg.codecs.video.mp4 import COLOUR_TAGS, VideoFormat, pyav
from rollreg.kernels import yuv
from rollreg.spec import Array

_PIXEL_FORMATS = ("yuv420p", "yuvj420p")
# The shares of red and blue in luma, by FFmpeg's number for the matrix: BT.709 and BT.2020.
_LUMA_SHARES, _BT601 = {1: (0.2126, 0.0722), 9: (0.2627, 0.0593)}, (0.299, 0.114)
_PIXELS_COMPARED = 1 << 18


def can_pack(format: VideoFormat) -> bool:
    """Return whether a video's frames are upright, and `pack` takes them by the video's tags."""
    tags = dict(zip(COLOUR_TAGS, format.colour, strict=True))
    kind = format.pixel_format, tags["colorspace"], tags["color_range"]
    return not any(format.orientation) and _coefficients(*kind, *format.stored_size) is not None


def pack(frame: Any) -> Array | None:
    """Return one of PyAV's frames as a packed frame, unless that would give other pixels."""
    kind = frame.format.name, frame.colorspace, frame.color_range
    coefficients = _coefficients(*kind, frame.height, frame.width)
    return None if coefficients is None else _packed(frame, coefficients)


def _packed(frame: Any, coefficients: Array) -> Array:
    packed, at = np.empty(yuv.packed_size(frame.height, frame.width), np.uint8), 0
    for plane in frame.planes:
        height, width = plane.height, plane.width
        rows = np.frombuffer(plane, np.uint8).reshape(height, plane.line_size)
        packed[at : at + height * width].reshape(height, width)[:] = rows[:, :width]
        at += height * width
    packed[at:] = coefficients
    return packed


@lru_cache(maxsize=256)
def _coefficients(layout: str, matrix: int, levels: int, height: int, width: int) -> Array | None:
    """Return the coefficients for such frames, if the kernel then gives FFmpeg's very pixels."""
    if layout not in _PIXEL_FORMATS or not yuv.is_packable(height, width):
        return None
    full_range = is_full_range(layout, levels)
    coefficients = yuv.coefficients(*_LUMA_SHARES.get(matrix, _BT601), full_range=full_range)
    rng, to_rgb = np.random.default_rng(0), RgbConverter()
    for _ in range(0, _PIXELS_COMPARED, height * width):
        noise = pyav().VideoFrame(width, height, layout)
        noise.colorspace, noise.color_range = matrix, levels
        for plane in noise.planes:
            plane.update(rng.bytes(plane.buffer_size))
        ours = yuv.yuv_to_rgb(_packed(noise, coefficients)[None], (height, width))
        if not np.array_equal(ours[0], to_rgb(noise)):
            return None
    return coefficients
