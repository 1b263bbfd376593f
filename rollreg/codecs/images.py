"""PNG and JPEG images."""

import io
from typing import Literal

import numpy as np

from rollreg.errors import DataError, UsageError
from rollreg.sources.files import Bytes
from rollreg.spec import Array

MAX_PIXELS = 1 << 26
_PNG_BIT_DEPTH, _PNG_COLOUR_TYPE = 24, 25
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


def image_format(data: Bytes) -> Literal["png", "jpeg"] | None:
    """What an encoded image is, by its first bytes."""
    if data[:8] == b"\x89PNG\r\n\x1a\n":
        return "png"
    return "jpeg" if data[:3] == b"\xff\xd8\xff" else None


def decode_image(data: Bytes, file: object, channels: int | None = None) -> Array:
    """Decode a PNG or JPEG to (H, W, C): uint8, or uint16 for a 16-bit grey PNG.

    JPEG pixels equal Pillow's, and TensorFlow's with `INTEGER_ACCURATE`.

    Args:
        data: The encoded image.
        file: What errors name.
        channels: Convert 8-bit images to this many channels. By default, keep what is stored.
    """
    kind = image_format(data)
    if kind is None:
        raise DataError("expected a PNG or JPEG image", file)
    try:
        return _decode_png(data, channels) if kind == "png" else _decode_jpeg(data, channels)
    except Exception as error:  # Pillow raises SyntaxError, among others.
        raise DataError(f"cannot decode a {kind.upper()} image: {error}", file) from error


def _decode_jpeg(data: Bytes, channels: int | None) -> Array:
    import simplejpeg

    height, width, stored, _ = simplejpeg.decode_jpeg_header(data)
    _refuse_huge(height, width)
    space = {1: "GRAY", 3: "RGB", 4: "RGBA"}[channels or (1 if stored == "Gray" else 3)]
    pixels: Array = simplejpeg.decode_jpeg(data, space, fastdct=False, fastupsample=False)
    return pixels


def _decode_png(data: Bytes, channels: int | None) -> Array:
    from PIL import PngImagePlugin

    deep = data[_PNG_BIT_DEPTH] == 16
    if deep and data[_PNG_COLOUR_TYPE] != 0:
        raise ValueError("16-bit colour would be cut to 8 bits")
    PngImagePlugin.PngImageFile(io.BytesIO(data)).verify()  # Decoding skips the pixels' CRCs.
    with PngImagePlugin.PngImageFile(io.BytesIO(data)) as image:
        _refuse_huge(image.height, image.width)
        if deep:
            return np.atleast_3d(np.asarray(image).astype(np.uint16))
        natural = {"1": "L", "P": "RGB"}.get(image.mode, image.mode)
        mode = _MODES[channels] if channels else natural
        return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def _refuse_huge(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise ValueError(f"{width} x {height} is over the limit of {MAX_PIXELS} pixels")


def encode_png(pixels: Array) -> bytes:
    """Encode uint8 (H, W) or (H, W, 1 to 4), or uint16 with one channel, without loss."""
    from PIL import Image

    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    grey = pixels.ndim == 2 and pixels.dtype in (np.uint8, np.uint16)
    colour = pixels.ndim == 3 and pixels.dtype == np.uint8 and pixels.shape[2] in _MODES
    if not (grey or colour):
        raise UsageError(f"a PNG cannot hold {pixels.dtype} {pixels.shape}")
    Image.fromarray(pixels).save(stream := io.BytesIO(), "PNG", compress_level=1)
    return stream.getvalue()
