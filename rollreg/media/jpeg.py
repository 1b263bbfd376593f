"""JPEG's two decoders, which give the same pixels.

simplejpeg is the faster, and decodes in place. Pillow serves where that has no wheel.
"""

import io
from functools import cache
from typing import Any

import numpy as np

from rollreg.sources.files import Bytes
from rollreg.spec import Array

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_SPACES = _MODES | {1: "GRAY"}


def shape(data: Bytes) -> tuple[int, int, int]:
    """The (H, W, C) in the header. Damage is a ValueError."""
    if decoder := _simplejpeg():
        height, width, space, _ = decoder.decode_jpeg_header(data)
        return height, width, 1 if space == "Gray" else 3
    image = _opened(data)
    return image.height, image.width, 1 if image.mode == "L" else 3


def decode(data: Bytes, channels: int) -> Array:
    """The pixels, as uint8 (H, W, channels)."""
    if decoder := _simplejpeg():
        return np.asarray(decoder.decode_jpeg(data, _SPACES[channels]))
    image = _opened(data)
    image.draft(_MODES[channels], None)  # Grey is then the stored luma, not made from the colours.
    return np.atleast_3d(np.asarray(image.convert(_MODES[channels])))


def decoded_in_place(data: Bytes, out: Array) -> bool:
    """Try to fill `out` (H, W, C), with no copy and no look at the header."""
    decoder = _simplejpeg()
    try:
        if not decoder or data[0] != 0xFF or out.itemsize != 1:
            return False
        return bool(decoder.decode_jpeg(data, _SPACES[out.shape[2]], buffer=out).shape == out.shape)
    except (ValueError, LookupError):
        return False


@cache
def _simplejpeg() -> Any:
    try:
        import simplejpeg
    except ModuleNotFoundError:
        return None
    return simplejpeg


def _opened(data: Bytes) -> Any:
    from PIL.JpegImagePlugin import JpegImageFile

    try:
        return JpegImageFile(io.BytesIO(data))
    except (OSError, SyntaxError) as error:
        raise ValueError(error) from error
