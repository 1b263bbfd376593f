"""Encoding colour frames as video."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from rollreg.codecs.video.mp4 import exact_rate, pyav
from rollreg.spec import Array, Spec

_KEYFRAME_INTERVAL = 2  # Training reads single frames, and each costs all since its key frame.


class Codec(NamedTuple):
    """A way to encode video.

    Attributes:
        name: The codec's usual name.
        encoder: FFmpeg's name for the encoder.
        pixel_format: The one that the encoder takes.
        options: The encoder's options. Those with `crf` lose detail.
    """

    name: str
    encoder: str
    pixel_format: str
    options: Mapping[str, str]

    @property
    def is_lossy(self) -> bool:
        """Whether frames read back changed."""
        return "crf" in self.options

    def obstacle(self, spec: Spec) -> str | None:
        """Say why it cannot encode such frames, if it cannot."""
        height, width, _ = spec.fixed_shape
        if self.is_lossy and (height % 2 or width % 2):
            return "needs an even height and width"
        return "needs 64 x 64 pixels" if self.name == "av1" and min(height, width) < 64 else None


CODECS = {
    "av1": Codec("av1", "libsvtav1", "yuv420p", {"crf": "30", "svtav1-params": "lp=1"}),
    "h264": Codec("h264", "libx264", "yuv420p", {"crf": "23"}),
    "lossless": Codec("h264", "libx264rgb", "rgb24", {"qp": "0"}),
}


@contextmanager
def keeping_scheduling() -> Iterator[None]:
    """Restore the calling thread's scheduling policy after the block.

    Under root, as in most containers, SVT-AV1 gives the thread that opens it real-time priority for
    good. Its later threads and processes inherit that, and starve everything else on the machine.
    """
    if not hasattr(os, "sched_getscheduler"):
        yield
        return
    before = os.sched_getscheduler(0), os.sched_getparam(0)
    try:
        yield
    finally:
        if (os.sched_getscheduler(0), os.sched_getparam(0)) != before:
            os.sched_setscheduler(0, *before)


class VideoEncoder:
    """Appends frames to an mp4 file. Make one with `new_video`."""

    def __init__(self, container: Any, codec: Codec, spec: Spec, fps: float) -> None:
        options = {**codec.options, "g": str(_KEYFRAME_INTERVAL)}
        self._container, self._count = container, 0
        self._stream = container.add_stream(codec.encoder, exact_rate(fps), options)
        context = self._stream.codec_context
        context.height, context.width, _ = spec.shape
        context.pix_fmt = codec.pixel_format
        context.thread_count = 1  # The bytes would vary with the CPU count.
        with keeping_scheduling():
            container.start_encoding()

    def add(self, frames: Array) -> None:
        """Encode uint8 (steps, H, W, 3)."""
        for pixels in frames:
            frame = pyav().VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts, self._count = self._count, self._count + 1
            self._container.mux(self._stream.encode(frame))

    def flush(self) -> None:
        """Write the frames that the encoder still holds."""
        self._container.mux(self._stream.encode(None))


@contextmanager
def new_video(path: Path, codec: Codec, spec: Spec, fps: float) -> Iterator[VideoEncoder]:
    """Yield an encoder for an mp4 file whose frame n is at n / fps seconds, and finish the file."""
    os.environ.setdefault("SVT_LOG", "1")  # Otherwise SVT-AV1 prints a page for every file.
    with pyav().open(str(path), "w", format="mp4") as container:
        encoder = VideoEncoder(container, codec, spec, fps)
        try:
            yield encoder
        finally:
            encoder.flush()
