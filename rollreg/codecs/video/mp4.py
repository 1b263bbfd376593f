"""Opening an mp4 file with FFmpeg, and learning how its video is encoded."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import Any, NamedTuple

from rollreg.codecs.images import MAX_PIXELS
from rollreg.codecs.video.orientation import Orientation
from rollreg.codecs.video.sample_table import read_orientation
from rollreg.errors import DataError
from rollreg.sources.source import Source
from rollreg.support.extras import require

COLOUR_TAGS = ("color_range", "colorspace", "color_primaries", "color_trc")


class VideoFormat(NamedTuple):
    """All that a decoder has to be told before it gets a video's packets.

    Attributes:
        codec: The codec's usual name, such as "av1" or "h264".
        decoder: FFmpeg's name for its decoder, such as "libdav1d".
        header: The codec's parameters, which FFmpeg calls extradata.
        height: The height of a frame as it is displayed, in pixels.
        width: Its width.
        pixel_format: FFmpeg's name for it, such as "yuv420p".
        colour: The value of each of `COLOUR_TAGS`. They decide how pixels become RGB.
        orientation: How a stored frame is turned for display.
    """

    codec: str
    decoder: str
    header: bytes
    height: int
    width: int
    pixel_format: str | None
    colour: tuple[int, ...]
    orientation: Orientation

    @property
    def stored_size(self) -> tuple[int, int]:
        """The (height, width) of a frame before it is turned."""
        return self.orientation.size(self.height, self.width)


def pyav() -> Any:
    """Import PyAV, or raise an error that names the extra that installs it."""
    return require("av", "lerobot")


def exact_rate(fps: float) -> Fraction:
    """Return a frame rate as the fraction that it stands for, such as 30000/1001."""
    return Fraction(fps).limit_denominator(100_000)


@contextmanager
def blaming_the_video(file: Source) -> Iterator[None]:
    """Turn FFmpeg's complaints about a file into a `DataError`.

    FFmpeg gets its bytes from Python, so a failure of the disk or the network is never its own.
    """
    try:
        yield
    except MemoryError:
        raise
    except pyav().FFmpegError as error:
        problem = f"truncated, corrupt or not an mp4 video: {error.strerror or error}"
        raise DataError(problem, file) from error


@contextmanager
def open_video(file: Source) -> Iterator[Any]:
    """Open an mp4 file, and yield PyAV's object for its first video stream."""
    if not file.size:  # FFmpeg would seek to before its start.
        raise DataError("truncated, corrupt or not an mp4 video: the file is empty", file)
    with (
        file.open("rb") as stream,
        blaming_the_video(file),
        # Left to guess the format, FFmpeg could take the file for a list of URLs to fetch.
        pyav().open(stream, format="mp4", metadata_errors="replace") as container,
    ):
        if not container.streams.video:
            raise DataError("has no video stream", file)
        yield container.streams.video[0]


def stream_format(stream: Any, file: Source) -> VideoFormat:
    """Describe a stream from `open_video`, or raise a `DataError` if it cannot be decoded."""
    context = stream.codec_context
    if context is None:
        raise DataError("has a video stream that FFmpeg has no decoder for", file)
    if not 0 < context.height * context.width <= MAX_PIXELS:
        size = f"{context.width} x {context.height}"
        raise DataError(f"has frames of {size}; expected 1 to {MAX_PIXELS} pixels", file)
    with file.reader() as reader:
        orientation = read_orientation(reader, stream.index)
    return VideoFormat(
        context.codec.canonical_name,
        context.name,
        context.extradata or b"",
        *orientation.size(context.height, context.width),
        context.pix_fmt,
        tuple(getattr(context, tag) for tag in COLOUR_TAGS),
        orientation,
    )


def read_format(file: Source) -> VideoFormat:
    """Return how an mp4 file's video is encoded. This reads its header and its first frames.

    Raises:
        DataError: The file is missing or damaged, or FFmpeg cannot decode it.
    """
    with open_video(file) as stream:
        return stream_format(stream, file)
