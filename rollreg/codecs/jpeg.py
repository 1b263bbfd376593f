"""JPEG through either of two libraries, which decode to the same pixels.

simplejpeg is the faster, and decodes in place without the GIL. Pillow serves where simplejpeg
has no wheel.
"""

import io
from functools import cache
from typing import Any

import numpy as np

from rollreg.errors import UsageError
from rollreg.sources.files import Bytes
from rollreg.spec import Array

LARGEST_SIDE = 65500
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_SPACES = _MODES | {1: "GRAY"}


def shape(data: Bytes) -> tuple[int, int, int]:
    """Return the (H, W, C) that the header states, or raise a ValueError if it is damaged."""
    if decoder := _simplejpeg():
        height, width, space, _ = decoder.decode_jpeg_header(data)
        return height, width, 1 if space == "Gray" else 3
    image = _opened(data)
    return image.height, image.width, 1 if image.mode == "L" else 3


def decode(data: Bytes, channels: int) -> Array:
    """Return the pixels as uint8 (H, W, channels)."""
    if decoder := _simplejpeg():
        return np.asarray(decoder.decode_jpeg(data, _SPACES[channels]))
    image = _opened(data)
    image.draft(_MODES[channels], None)  # Grey is then the stored luma, not made from the colours.
    return np.atleast_3d(np.asarray(image.convert(_MODES[channels])))


def decoded_in_place(data: Bytes, out: Array) -> bool:
    """Try to decode straight into `out` (H, W, C), and return whether the image filled it."""
    decoder = _simplejpeg()
    try:
        if not decoder or data[0] != 0xFF or out.itemsize != 1:
            return False
        return bool(decoder.decode_jpeg(data, _SPACES[out.shape[2]], buffer=out).shape == out.shape)
    except (ValueError, LookupError):
        return False


def encode_jpeg(pixels: Array, quality: int = 95) -> bytes:
    """Encode a colour frame, uint8 (H, W, 3), with its chroma halved as TensorFlow and Pillow do.

    Raises:
        UsageError: The frame has another dtype or shape.
    """
    colour = pixels.dtype == np.uint8 and pixels.shape[2:] == (3,)
    if not colour or not pixels.size or max(pixels.shape) > LARGEST_SIDE:
        raise UsageError(f"a colour JPEG cannot hold {pixels.dtype} {pixels.shape}")
    if encoder := _simplejpeg():
        return bytes(encoder.encode_jpeg(np.ascontiguousarray(pixels), quality, "RGB", "420"))
    from PIL import Image

    Image.fromarray(pixels).save(stream := io.BytesIO(), "JPEG", quality=quality, subsampling=2)
    return stream.getvalue()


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
