"""Encoding frames as video."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from fractions import Fraction
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rollreg.codecs.video.mp4 import COLOUR_TAGS, VideoFormat, exact_rate, pyav
from rollreg.codecs.video.parameter_sets import length_width
from rollreg.errors import UsageError
from rollreg.support.names import unknown_name
from rollreg.support.values import whole_number

_MAX_CRF = 51
_SMALLEST_SIDE = 64  # For the encoders of AV1 and HEVC.
# FFmpeg sets up for lossless or for lossy H.264 only when its decoder restarts, and is silently
# wrong on the other kind. So lossless frames differ from lossy ones in two harmless ways: another
# pixel aspect ratio restarts the decoder, and another code for the same colour matrix restarts its
# other threads. Only BT.601, which is also the default, has several codes.
_NEARLY_SQUARE = Fraction(4096, 4095)
_SAME_MATRIX = {2: 6, 5: 6, 6: 5}
_SHORT_GROUPS = {"g": "2"}  # Training reads single frames, and each costs all since its key frame.


class VideoCodec(NamedTuple):
    """A way to encode video. Get one from `VideoCodec.named`.

    Attributes:
        name: The codec's usual name.
        pixel_format: FFmpeg's name for the layout that its frames decode to.
        encoder: FFmpeg's name for the encoder.
        options: The encoder's options. Those with `crf` lose detail.
        colour: The colour tags to write, as a `VideoFormat` has them. By default there are none.

    Example:
        >>> from pathlib import Path
        >>> with VideoCodec.named("lossless").writing(Path("a.mp4"), (8, 8), fps=30) as add:
        ...     add(np.zeros((5, 8, 8, 3), np.uint8))
        >>> len(rr.codecs.PacketIndex(rr.locate("a.mp4")))
        5
    """

    name: str
    pixel_format: str
    encoder: str
    options: Mapping[str, str]
    colour: tuple[int, ...] = ()

    @staticmethod
    def named(name: str, crf: int | None = None) -> VideoCodec:
        """Return a codec for RGB frames.

        Args:
            name: "av1" and "h264" lose some detail, and "lossless" none.
            crf: How much a lossy one loses, from 1 to 51. By default, 30 for AV1 and 23 for H.264.

        Raises:
            UsageError: The name is unknown, or `crf` does not suit it.
            MissingExtraError: PyAV is not installed.
        """
        if name not in _NAMED:
            raise unknown_name("codec", name, _NAMED)
        pyav()
        codec = _NAMED[name]
        if crf is None:
            return codec
        if not codec.is_lossy or whole_number("crf", crf, 1) > _MAX_CRF:
            raise UsageError(f"crf is from 1 to {_MAX_CRF}, and needs video='av1' or video='h264'")
        return codec._replace(options={**codec.options, "crf": str(int(crf))})

    @property
    def is_lossy(self) -> bool:
        """Whether frames read back changed."""
        return "crf" in self.options

    def obstacle(self, height: int, width: int) -> str | None:
        """Say why it cannot encode frames of this size, if it cannot."""
        if self.pixel_format.startswith("yuv") and (height % 2 or width % 2):
            return "needs an even height and width"
        is_small = self.name != "h264" and min(height, width) < _SMALLEST_SIDE
        return "needs 64 x 64 pixels" if is_small else None

    @contextmanager
    def writing(
        self, path: Path, size: tuple[int, int], fps: float
    ) -> Iterator[Callable[[Iterable[Any]], None]]:
        """Write an mp4 file whose frame n is at n / fps seconds.

        Args:
            path: The new file, which is finished when the block ends.
            size: The (height, width) of a frame.
            fps: Frames in a second.

        Yields:
            A function that appends frames: RGB arrays, uint8 (H, W, 3), or PyAV's own.
        """
        os.environ.setdefault("SVT_LOG", "1")  # Otherwise SVT-AV1 prints a page for every file.
        av, numbers, rate = pyav(), count(), exact_rate(fps)
        with av.open(str(path), "w", format="mp4") as container:
            stream = container.add_stream(self.encoder, rate, dict(self.options))
            context = stream.codec_context
            context.height, context.width = size
            context.pix_fmt = "rgb24" if self.encoder == "libx264rgb" else self.pixel_format
            context.thread_count = 1  # The bytes would vary with the CPU count.
            for tag, value in zip(COLOUR_TAGS, self.colour, strict=False):
                setattr(context, tag, value)
            if self.encoder == "libx264" and not self.is_lossy:
                context.sample_aspect_ratio = _NEARLY_SQUARE
            with keeping_scheduling():
                container.start_encoding()

            def add(frames: Iterable[Any]) -> None:
                for given in frames:
                    is_array = isinstance(given, np.ndarray)
                    frame = av.VideoFrame.from_ndarray(given, "rgb24") if is_array else given
                    frame.pts, frame.time_base, frame.pict_type = next(numbers), 1 / rate, 0
                    container.mux(stream.encode(frame))

            try:
                yield add
            finally:
                container.mux(stream.encode(None))


_NAMED = {
    "av1": VideoCodec(
        "av1", "yuv420p", "libsvtav1", {"crf": "30", "svtav1-params": "lp=1", **_SHORT_GROUPS}
    ),
    "h264": VideoCodec("h264", "yuv420p", "libx264", {"crf": "23", **_SHORT_GROUPS}),
    "lossless": VideoCodec("h264", "gbrp", "libx264rgb", {"qp": "0", **_SHORT_GROUPS}),
}

# Each key frame repeats its parameter sets, under an id that no ordinary video uses. So these
# frames can lie between copied ones in one file.
_SELF_CONTAINED_H264 = {"qp": "0", "x264-params": "repeat-headers=1:sps-id=31"}
# In AV1 and HEVC every frame is a key frame: PyAV 15's encoders keep only those exactly.
_LOSSLESS_AV1 = {"g": "1", "preset": "10", "svtav1-params": "lp=1:lossless=1"}
_LOSSLESS_X265 = "lossless=1:bframes=0:open-gop=0:pools=none:frame-threads=1:log-level=none"
# For each codec: the pixel formats that it keeps exactly, its encoder, and the options for that.
_LOSSLESS = {
    "h264": (
        {f"yuv{levels}{chroma}p" for levels in ("", "j") for chroma in (420, 422, 444)} | {"gbrp"},
        "libx264",
        _SELF_CONTAINED_H264,
    ),
    "av1": ({"yuv420p"}, "libsvtav1", _LOSSLESS_AV1),
    "hevc": (
        {"yuv420p", "yuv444p", "gray12le"},
        "libx265",
        {"g": "1", "preset": "veryfast", "x265-params": _LOSSLESS_X265},
    ),
}


def lossless_codec(format: VideoFormat, name: str) -> VideoCodec | None:
    """Return the codec of this name that keeps a video's decoded planes exactly, if one does."""
    pixel_formats, encoder, options = _LOSSLESS.get(name, (set(), "", {}))
    if format.pixel_format not in pixel_formats or any(format.orientation):
        return None
    encoder = "libx264rgb" if format.pixel_format == "gbrp" else encoder
    levels, matrix, *others = format.colour
    colour = levels, _SAME_MATRIX.get(matrix, matrix) if name == "h264" else matrix, *others
    codec = VideoCodec(name, format.pixel_format, encoder, {"g": "30"} | options, colour)
    return None if codec.obstacle(format.height, format.width) else codec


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


def takes_patches(format: VideoFormat) -> bool:
    """Return whether frames of its `lossless_codec` can lie among a video's own, in one file."""
    if format.codec != "h264":
        return format.codec == "av1"  # In HEVC, the two encoders' parameter sets would clash.
    restarts = format.colour[1] in _SAME_MATRIX or format.pixel_format == "gbrp"
    return restarts and length_width(format.codec, format.header) == 4
