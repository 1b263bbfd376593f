"""Decoding PNG and JPEG images, and encoding PNG."""

import io
import math
import struct
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from rollreg.codecs import jpeg
from rollreg.errors import DataError, UsageError, machine_failure
from rollreg.sources.blame import is_bug
from rollreg.sources.files import Bytes
from rollreg.spec import Array, Rows
from rollreg.support.recycling import Recycler
from rollreg.support.threads import usable_cpus

MAX_PIXELS = 1 << 26
# Large enough to outweigh the Python that handles a block, and small enough that the block is
# still in the CPU's last cache when a transform reads it.
BLOCK_BYTES = 3 << 20
# malloc would give a block's pages back to the system, and the next would wait for fresh ones.
_allocate_block = Recycler(spare=2 * usable_cpus() + 2, largest=BLOCK_BYTES)
_PNG_HEADER = struct.Struct(">12x4sIIBB")  # "IHDR", width, height, bit depth and colour type.
_PNG_CHANNELS = {0: 1, 2: 3, 3: 3, 4: 2, 6: 4}
_PNG_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


def image_format(data: Bytes) -> Literal["png", "jpeg"] | None:
    """Return "png" or "jpeg" by an image file's first bytes, or None if it is neither."""
    if data[:8] == b"\x89PNG\r\n\x1a\n":
        return "png"
    return "jpeg" if data[:3] == b"\xff\xd8\xff" else None


def image_shape(data: Bytes, file: object) -> tuple[int, int, int]:
    """Return the (H, W, C) that `decode_image` gives by default, reading only the header.

    Raises:
        DataError: The image is no PNG or JPEG, its header is damaged, or it has over 2**26
            pixels. The error names `file`.
    """
    kind = image_format(data)
    if kind is None:
        raise DataError("expected a PNG or JPEG image", file)
    try:
        if kind == "png":
            chunk, width, height, _, colour = _PNG_HEADER.unpack_from(data)
            if chunk != b"IHDR":
                raise ValueError("it does not come first")
            channels = _PNG_CHANNELS[colour]
        else:
            height, width, channels = jpeg.shape(data)
    except (ValueError, KeyError, struct.error) as error:
        raise DataError(
            f"the header of a {kind.upper()} image is damaged: {error}", file
        ) from error
    if height * width > MAX_PIXELS:
        raise DataError(f"an image of {width} x {height} is over {MAX_PIXELS} pixels", file)
    return height, width, channels


def decode_image(data: Bytes, file: object, channels: int | None = None) -> Array:
    """Decode a PNG or JPEG to (H, W, C): uint8, or uint16 for a 16-bit grey PNG.

    JPEG pixels equal Pillow's, and TensorFlow's with `INTEGER_ACCURATE`.

    Args:
        data: The encoded image.
        file: What errors name.
        channels: Convert 8-bit images to this many channels. By default, keep what is stored.

    Raises:
        DataError: The image is damaged, or is a 16-bit colour PNG.
    """
    stored, kind = image_shape(data, file)[2], str(image_format(data))
    try:
        return (_decode_png if kind == "png" else jpeg.decode)(data, channels or stored)
    except Exception as error:  # Pillow raises SyntaxError, among others.
        if machine_failure(error) or is_bug(error):
            raise
        raise DataError(f"cannot decode a {kind.upper()} image: {error}", file) from error


def decode_images(
    images: Sequence[Bytes], shape: Sequence[int], dtype: DTypeLike, file: object
) -> Array:
    """Decode PNG or JPEG images into one array (images, H, W, C), converting their channels.

    Args:
        images: The encoded images.
        shape: (H, W, C). An image of another size is refused before it is decoded.
        dtype: uint8, or uint16 for 16-bit grey PNGs. An image of the other is refused.
        file: What errors name.

    Raises:
        DataError: An image is damaged, or has another size or depth.
    """
    shape = tuple(shape)
    if images:  # A wrong shape must not be what sizes the array.
        _require_size(images[0], shape, file)
    out = np.empty((len(images), *shape), dtype)
    for first, stop in pairwise(_runs_of_equals(images)):
        _decode_into(images[first], out[first], file)
        if stop > first + 1:
            out[first + 1 : stop] = out[first]
    return out


def decode_blocks(
    images: Sequence[Bytes], shape: Sequence[int], dtype: DTypeLike, file: object
) -> Iterator[tuple[Array, Rows, Rows]]:
    """Decode images a few at a time, so that a transform finds them still in the CPU's cache.

    The arguments and errors are those of `decode_images`.

    Yields:
        The `(data, take, put)` of a `Block`: `data[take[i]]` has the pixels of `images[put[i]]`.
    """
    shape = tuple(shape)
    if not len(images):
        return
    _require_size(images[0], shape, file)
    bounds = _runs_of_equals(images)
    distinct = len(bounds) - 1
    per_block = max(1, BLOCK_BYTES // max(1, math.prod(shape) * np.dtype(dtype).itemsize))
    take, put = (np.arange(distinct) % per_block).repeat(np.diff(bounds)), np.arange(len(images))
    for first in range(0, distinct, per_block):
        stop = min(first + per_block, distinct)
        data = _allocate_block((stop - first, *shape), np.dtype(dtype))
        for position, pixels in zip(bounds[first:stop], data, strict=True):
            _decode_into(images[position], pixels, file)
        own = slice(bounds[first], bounds[stop])
        yield data, take[own], put[own]


def _runs_of_equals(images: Sequence[Bytes]) -> list[int]:
    """Return where each run of equal images starts, and where the last one ends.

    Datasets fill the place of a camera that they lack with one blank picture.
    """
    pairs = enumerate(pairwise(images), 1)  # Memoryviews compare slowly, byte by byte.
    changes = (n for n, (a, b) in pairs if a is not b and (a[-16:] != b[-16:] or a != b))
    return [0, *changes, len(images)] if len(images) else []


def _decode_into(data: Bytes, pixels: Array, file: object) -> None:
    if jpeg.decoded_in_place(data, pixels):
        return
    shape = pixels.shape
    _require_size(data, shape, file)
    found = decode_image(data, file, shape[2])
    if (found.dtype, found.shape) != (pixels.dtype, shape):
        problem = f"expected an image of {pixels.dtype} {shape}, found {found.dtype} {found.shape}"
        raise DataError(problem, file)
    pixels[:] = found


def _require_size(data: Bytes, shape: tuple[int, ...], file: object) -> None:
    if (found := image_shape(data, file))[:2] != shape[:2]:
        raise DataError(f"expected an image of {shape}, found {found}", file)


def _decode_png(data: Bytes, channels: int) -> Array:
    from PIL import PngImagePlugin

    *_, depth, colour = _PNG_HEADER.unpack_from(data)
    if depth == 16 and colour:
        raise ValueError("16-bit colour would be cut to 8 bits")
    PngImagePlugin.PngImageFile(io.BytesIO(data)).verify()  # Decoding skips the pixels' CRCs.
    with PngImagePlugin.PngImageFile(io.BytesIO(data)) as image:
        if depth == 16:
            return np.atleast_3d(np.asarray(image).astype(np.uint16))
        mode = _PNG_MODES[channels]
        return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def encode_png(pixels: Array) -> bytes:
    """Return a PNG file that holds a frame without loss.

    Args:
        pixels: uint8 (H, W) or (H, W, 1 to 4), or uint16 with one channel.

    Raises:
        UsageError: The frame has another dtype or shape.
    """
    from PIL import Image

    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    grey = pixels.ndim == 2 and pixels.dtype in (np.uint8, np.uint16)
    colour = pixels.ndim == 3 and pixels.dtype == np.uint8 and pixels.shape[2] in _PNG_MODES
    if not (grey or colour) or not pixels.size:
        raise UsageError(f"a PNG cannot hold {pixels.dtype} {pixels.shape}")
    Image.fromarray(pixels).save(stream := io.BytesIO(), "PNG", compress_level=1)
    return stream.getvalue()
