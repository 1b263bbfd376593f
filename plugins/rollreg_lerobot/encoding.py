"""Encoding a camera's frames as video."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import rollreg as rr
from rollreg.support import require
from rollreg_lerobot.video import exact_rate

_KEYFRAME_INTERVAL = 2  # As in LeRobot's own videos, since training reads single frames.


class Codec(NamedTuple):
    """A way to encode video.

    Attributes:
        name: Of the codec, as `info.json` gives it.
        encoder: FFmpeg's name for the encoder.
        pixels: Its pixel format.
        options: Its options. Those with `crf` lose detail.
    """

    name: str
    encoder: str
    pixels: str
    options: Mapping[str, str]

    @property
    def is_lossy(self) -> bool:
        """Whether frames read back changed."""
        return "crf" in self.options

    def obstacle(self, spec: rr.Spec) -> str | None:
        """Why it cannot encode such frames, if it cannot."""
        height, width, _ = spec.fixed_shape
        if self.is_lossy and (height % 2 or width % 2):
            return "needs an even height and width"
        return "needs 64 x 64 pixels" if self.name == "av1" and min(height, width) < 64 else None

    def describe(self, spec: rr.Spec, fps: float) -> dict[str, Any]:
        """A feature's `info`."""
        height, width, channels = spec.shape
        return {
            "video.height": height,
            "video.width": width,
            "video.codec": self.name,
            "video.pix_fmt": "yuv420p" if self.is_lossy else "gbrp",
            "video.is_depth_map": False,
            "video.fps": fps,
            "video.channels": channels,
            "has_audio": False,
        }


CODECS = {
    "av1": Codec("av1", "libsvtav1", "yuv420p", {"crf": "30", "svtav1-params": "lp=1"}),
    "h264": Codec("h264", "libx264", "yuv420p", {"crf": "23"}),
    "lossless": Codec("h264", "libx264rgb", "rgb24", {"qp": "0"}),
}


class VideoEncoder:
    """Appends frames to an mp4 file. Make one with `encoding`."""

    def __init__(self, container: Any, codec: Codec, spec: rr.Spec, fps: float) -> None:
        options = {**codec.options, "g": str(_KEYFRAME_INTERVAL)}
        self._container, self._count = container, 0
        self._stream = container.add_stream(codec.encoder, exact_rate(fps), options)
        context = self._stream.codec_context
        context.height, context.width, _ = spec.shape
        context.pix_fmt = codec.pixels
        context.thread_count = 1  # The bytes would vary with the CPU count.

    def add(self, frames: rr.Array) -> None:
        """Encode uint8 (steps, H, W, 3)."""
        for pixels in frames:
            frame = require("av", "lerobot").VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts, self._count = self._count, self._count + 1
            self._container.mux(self._stream.encode(frame))

    def flush(self) -> None:
        """Write the frames that the encoder still holds."""
        self._container.mux(self._stream.encode(None))


@contextmanager
def encoding(path: Path, codec: Codec, spec: rr.Spec, fps: float) -> Iterator[VideoEncoder]:
    """Write a video, whose frame n is at n / fps seconds."""
    os.environ.setdefault("SVT_LOG", "1")  # Otherwise SVT-AV1 prints a page for every file.
    with require("av", "lerobot").open(str(path), "w", format="mp4") as container:
        encoder = VideoEncoder(container, codec, spec, fps)
        try:
            yield encoder
        finally:
            encoder.flush()
