"""LeRobot's depth cameras: a TIFF file for each frame, or 12-bit codes in a video."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np

import rollreg as rr
from rollreg.codecs import blaming

DEPTH_PIXEL_FORMAT = "gray12le"
_CODE_COUNT, _MAX_MILLIMETRES = 1 << 12, 0xFFFF
_DEFAULTS = {"depth_min": 0.01, "depth_max": 10.0, "shift": 3.5, "use_log": True}


def depth_scale(details: Mapping[str, Any]) -> tuple[Any, ...]:
    """Return the lowest and highest depth, the shift, and whether the scale is logarithmic."""
    given = {key: details.get(f"video.{key}") for key in _DEFAULTS}
    return tuple(_DEFAULTS[key] if value is None else value for key, value in given.items())


def millimetres(details: Mapping[str, Any]) -> rr.Array:
    """Return the depth that each code stands for, as uint16, from a feature's `info`."""
    low, high, shift, logarithmic = depth_scale(details)
    if not 0 <= low < high or (logarithmic and low + shift <= 0):
        raise ValueError(f"depth cannot range from {low} to {high}, with a shift of {shift}")
    if logarithmic:
        metres = np.geomspace(low + shift, high + shift, _CODE_COUNT) - shift
    else:
        metres = np.linspace(low, high, _CODE_COUNT)
    depths: rr.Array = np.rint(metres * 1000).clip(0, _MAX_MILLIMETRES).astype(np.uint16)
    return depths


def is_tiff(data: bytes) -> bool:
    """Return whether an image is a TIFF, by its first bytes."""
    return data.startswith((b"II*\0", b"MM\0*"))


def decode_tiff(data: bytes, spec: rr.Spec, file: rr.Source) -> rr.Array:
    """Decode one frame, or raise a `DataError` if it is damaged or does not fit `spec`."""
    from PIL import Image

    with (
        blaming(file, "cannot decode a TIFF image"),
        Image.open(io.BytesIO(data), formats=["TIFF"]) as image,
    ):
        fits = (image.height, image.width) == spec.shape[:2]
        pixels = np.atleast_3d(np.asarray(image)) if fits else None
    if pixels is None or not spec.holds(pixels[None]):
        raise rr.DataError(f"expected {spec}, found a TIFF of {image.mode} {image.size}", file)
    return pixels.astype(spec.dtype, copy=False)


def encode_tiff(frame: rr.Array) -> bytes:
    """Return a TIFF file that holds a frame of uint16 or float32 (H, W, 1) without loss."""
    from PIL import Image

    stream = io.BytesIO()
    Image.fromarray(frame[..., 0]).save(stream, "TIFF", compression="tiff_adobe_deflate")
    return stream.getvalue()
