"""Converting decoded frames to RGB, with the same pixels under every version of PyAV."""

from functools import cache
from typing import Any

from rollreg.codecs.video.mp4 import pyav
from rollreg.errors import MissingExtraError
from rollreg.spec import Array

_FULL_RANGE = 2  # FFmpeg's AVCOL_RANGE_JPEG.
_IDENTITY, _BT709, _BT470BG, _SMPTE170M = 0, 1, 5, 6  # Its numbers for some matrices.


class RgbConverter:
    """Converts frames by the colour matrix and the range that they are tagged with.

    It keeps FFmpeg's tables between frames, and so belongs to one thread at a time.
    """

    def __init__(self) -> None:
        self._reformatter = pyav().video.reformatter.VideoReformatter()
        # From version 17, PyAV starts threads for this, which a fork would lose.
        self._options = {"threads": 1} if _pyav_version() >= 17 else {}

    def __call__(self, frame: Any) -> Array:
        """Return one of PyAV's frames as uint8 (H, W, 3)."""
        layout = frame.format
        if _pyav_version() < 16:
            _require_no_chroma_interpolation(layout, frame.height)
        is_full = is_full_range(layout.name, frame.color_range)
        converted = self._reformatter.reformat(
            frame,
            format="rgb24",
            # These name one matrix. Given BT.470BG, PyAV 15 would keep the last frame's instead.
            src_colorspace=_SMPTE170M if frame.colorspace == _BT470BG else frame.colorspace,
            # RGB has no matrix. But PyAV 15 ignores the source's tags unless the target's differ.
            dst_colorspace=_IDENTITY if frame.colorspace else _BT709,
            src_color_range=_FULL_RANGE if is_full else frame.color_range,
            dst_color_range=_FULL_RANGE,
            **self._options,
        )
        pixels: Array = converted.to_ndarray()
        return pixels


def is_full_range(pixel_format: str, color_range: int) -> bool:
    """Return whether a frame's levels go from 0 to 255, rather than from 16 to 235."""
    return color_range == _FULL_RANGE or pixel_format.startswith(("yuvj", "gray"))


@cache
def _pyav_version() -> int:
    return int(pyav().__version__.partition(".")[0])


def _require_no_chroma_interpolation(layout: Any, height: int) -> None:
    """Refuse the frames whose chroma rows are interpolated, which FFmpeg 7 does in another way."""
    is_subsampled = layout.chroma_height(2) == 1
    if is_subsampled and (height % 2 or layout.components[0].bits > 8):
        raise MissingExtraError(
            f"PyAV {pyav().__version__} gives other pixels than its later versions for video of "
            f'{layout.name} with a height of {height}. Install a newer one: `pip install "av>=16"`'
        )
