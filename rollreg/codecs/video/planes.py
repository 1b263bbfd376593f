"""Decoded frames as their own YUV 4:2:0 planes, which take half the bytes of RGB.

A packed frame is flat uint8: the three planes, and then a trailer with all that turning them into
RGB needs. The trailer is long enough for FFmpeg's vector instructions to read past the last plane.
"""

import threading
from typing import Any

import numpy as np

from rollreg.codecs.video.colour import RgbConverter
from rollreg.codecs.video.mp4 import VideoFormat, pyav
from rollreg.codecs.video.orientation import Orientation
from rollreg.spec import Array

PIXEL_FORMATS = ("yuv420p", "yuvj420p")
_TRAILER_BYTES = 64
_this_thread = threading.local()


def can_pack(format: VideoFormat) -> bool:
    """Return whether a video's frames are 8-bit 4:2:0, of a size that PyAV 15 takes as planes."""
    height, width = format.stored_size
    return format.pixel_format in PIXEL_FORMATS and not (height % 4 or width % 2)


def packed_size(height: int, width: int) -> int:
    """Return the bytes of a packed frame."""
    return height * width * 3 // 2 + _TRAILER_BYTES


def pack(frame: Any, orientation: Orientation) -> Array:
    """Return one of PyAV's frames as a packed frame."""
    packed, at = np.empty(packed_size(frame.height, frame.width), np.uint8), 0
    for plane in frame.planes:
        height, width = plane.height, plane.width
        rows = np.frombuffer(plane, np.uint8).reshape(height, plane.line_size)
        packed[at : at + height * width].reshape(height, width)[:] = rows[:, :width]
        at += height * width
    tags = PIXEL_FORMATS.index(frame.format.name), frame.colorspace, frame.color_range, *orientation
    packed[at:] = np.frombuffer(bytes(tags).ljust(_TRAILER_BYTES, b"\0"), np.uint8)
    return packed


def unpack(packed: Array, height: int, width: int) -> Array:
    """Return a packed frame as the RGB that `decode_frames` gives, which has this size."""
    layout, matrix, levels, *turns = packed[-_TRAILER_BYTES:][:6].tolist()
    orientation = Orientation(*turns)
    planes = packed[:-_TRAILER_BYTES].reshape(-1, orientation.size(height, width)[1])
    frame = pyav().VideoFrame.from_numpy_buffer(planes, PIXEL_FORMATS[layout])
    frame.colorspace, frame.color_range = matrix, levels
    if not hasattr(_this_thread, "rgb"):
        _this_thread.rgb = RgbConverter()
    return orientation.apply(_this_thread.rgb(frame))
