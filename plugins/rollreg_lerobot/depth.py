"""LeRobot's depth cameras: a TIFF file for each frame, or 12-bit codes in a video."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np

import rollreg as rr

CODES = "gray12le"  # The pixel format of such a video.
_CODE_COUNT, _MAX_MILLIMETRES = 1 << 12, 0xFFFF
_DEFAULTS = {"depth_min": 0.01, "depth_max": 10.0, "shift": 3.5, "use_log": True}


def millimetres(details: Mapping[str, Any]) -> rr.Array:
    """The depth that each code stands for, as uint16, from a feature's `info`."""
    given = {key: details.get(f"video.{key}") for key in _DEFAULTS}
    low, high, shift, logarithmic = (_DEFAULTS[k] if v is None else v for k, v in given.items())
    if not 0 <= low < high or (logarithmic and low + shift <= 0):
        raise ValueError(f"depth cannot range from {low} to {high}, with a shift of {shift}")
    if logarithmic:
        metres = np.geomspace(low + shift, high + shift, _CODE_COUNT) - shift
    else:
        metres = np.linspace(low, high, _CODE_COUNT)
    depths: rr.Array = np.rint(metres * 1000).clip(0, _MAX_MILLIMETRES).astype(np.uint16)
    return depths


def frame_codes(frame: Any) -> rr.Array:
    """A decoded frame's codes (H, W, 1). A scaler would stretch them to 16 bits."""
    plane = frame.planes[0]
    rows = np.frombuffer(plane, "<u2").reshape(frame.height, plane.line_size // 2)
    return rows[:, : frame.width, None]


def is_tiff(data: bytes) -> bool:
    """Whether an image is a TIFF, by its first bytes."""
    return data.startswith((b"II*\0", b"MM\0*"))


def decode_tiff(data: bytes, spec: rr.Spec, file: rr.Source) -> rr.Array:
    """One frame, which has to fit `spec`."""
    from PIL import Image

    try:
        with Image.open(io.BytesIO(data), formats=["TIFF"]) as image:
            fits = (image.height, image.width) == spec.shape[:2]
            pixels = np.atleast_3d(np.asarray(image)) if fits else None
    except Exception as error:  # Pillow raises SyntaxError, among others.
        raise rr.DataError(f"cannot decode a TIFF image: {error}", file) from error
    if pixels is None or not spec.holds(pixels[None]):
        raise rr.DataError(f"expected {spec}, found a TIFF of {image.mode} {image.size}", file)
    return pixels.astype(spec.dtype, copy=False)
