"""Topics whose messages are frames: raw, as image files, or as packets of video."""

import struct
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

import rollreg as rr
from rollreg.codecs import decode_image, decode_images, image_format
from rollreg_rosbag import video
from rollreg_rosbag.bag import Bag, Topic
from rollreg_rosbag.encodings import BAYER, raw_frame, with_red_and_blue_swapped
from rollreg_rosbag.messages import COMPRESSED_IMAGE, COMPRESSED_VIDEO, IMAGE

CAMERA_TYPES = (IMAGE, COMPRESSED_IMAGE, COMPRESSED_VIDEO)

# What compressed_depth_image_transport puts before its PNG: a code, and two parameters.
_DEPTH_HEADER = struct.Struct("<iff")
_DEPTH_ENCODINGS = ("16UC1", "32FC1")


class Camera(NamedTuple):
    """The frames of one topic in one bag.

    Attributes:
        spec: Their shape and dtype.
        codec: "h264" or "hevc" if the messages are packets of video.
        alpha: The one value of an alpha channel that carries nothing, and so is dropped.
        is_depth: Whether the encoding is one that ROS uses for distances.
    """

    spec: rr.Spec
    codec: str | None = None
    alpha: int | None = None
    is_depth: bool = False

    def frame(self, message: Any, file: rr.Source) -> rr.Array:
        """Return the frame in an `Image` or a `CompressedImage`, as (1, H, W, C).

        Raises:
            ValueError: It is damaged, or unlike the topic's first.
        """
        if (stored := self.image_file(message)) is not None:
            return decode_images([stored], self.spec.fixed_shape, self.spec.dtype, file)
        pixels = _pixels(message, file)
        if self.alpha is not None and pixels.shape[2] == 4:
            if _constant_alpha([pixels]) != self.alpha:
                raise ValueError(f"its alpha is not {self.alpha}, as that of other frames is")
            pixels = _without_alpha(pixels)
        if (pixels.shape, pixels.dtype) != (self.spec.shape, self.spec.dtype):
            raise ValueError(f"expected {self.spec}, found {pixels.dtype} {pixels.shape}")
        return pixels[None]

    def image_file(self, message: Any) -> memoryview | None:
        """Return the JPEG or PNG in a message, if it has one that decodes to exactly the frame."""
        if message.__msgtype__ == IMAGE or self.alpha is not None:
            return None
        format = message.format
        is_encoded_again = _is_swapped(format) or BAYER.match(format) or _is_inverse_depth(format)
        return None if is_encoded_again else _image_file(message)


def describe_camera(bag: Bag, topic: Topic) -> Camera:
    """Look at a few of a topic's frames.

    Raises:
        ValueError: They are in an encoding that cannot be read. rosbags raises other errors too.
    """
    positions = sorted({0, len(topic.places) // 2, len(topic.places) - 1})
    first, *others = (topic.type.decode(bag.message(topic.places[p])) for p in positions)
    encoding = first.encoding if topic.type.name == IMAGE else first.format
    if topic.type.name != IMAGE and (codec := video.codec_named(encoding)):
        return Camera(video.frame_spec(bag, topic, codec), codec)
    pixels, alpha = _pixels(first, bag.source), None
    if pixels.shape[2] == 4 and pixels.dtype.kind == "u":
        alpha = _constant_alpha([pixels, *(_pixels(message, bag.source) for message in others)])
    shape = pixels.shape if alpha is None else (*pixels.shape[:2], 3)
    is_depth = encoding.startswith(_DEPTH_ENCODINGS) or "compressedDepth" in encoding
    return Camera(rr.Spec(shape, pixels.dtype, "image"), None, alpha, is_depth)


def _pixels(message: Any, file: rr.Source) -> rr.Array:
    if message.__msgtype__ == IMAGE:
        return raw_frame(message)
    pixels, format = decode_image(_image_file(message), file), message.format
    if _is_inverse_depth(format):
        _, scale, offset = _DEPTH_HEADER.unpack_from(message.data)
        inverse = np.where(pixels == 0, np.nan, pixels).astype(np.float32)
        metres: rr.Array = np.float32(scale) / (inverse - np.float32(offset))
        return metres
    if (bayer := BAYER.match(format)) and pixels.shape[2] == 1:
        from rollreg_rosbag.colour import demosaic

        return demosaic(pixels[..., 0], bayer[1])
    is_swapped = _is_swapped(format) and pixels.shape[2] >= 3
    return with_red_and_blue_swapped(pixels) if is_swapped else pixels


def _image_file(message: Any) -> memoryview:
    data: memoryview = message.data.data
    if "compressedDepth" in message.format and image_format(data) is None:
        data = data[_DEPTH_HEADER.size :]
    if image_format(data) is None:
        raise ValueError(f"expected JPEG, PNG, H.264 or HEVC, but its format is {message.format!r}")
    return data


def _is_swapped(format: str) -> bool:
    """Return whether the format says that OpenCV's encoder, which expects BGR, was given RGB."""
    return "compressed rgb" in format


def _is_inverse_depth(format: str) -> bool:
    """Return whether the PNG holds quantised inverse distances, as it does for float depth."""
    return format.startswith("32FC1") and "compressedDepth" in format


def _constant_alpha(frames: Iterable[rr.Array]) -> int | None:
    values = {
        int(bound) for frame in frames for bound in (frame[..., 3].min(), frame[..., 3].max())
    }
    return values.pop() if len(values) == 1 else None


def _without_alpha(pixels: rr.Array) -> rr.Array:
    rgb = np.empty((*pixels.shape[:2], 3), pixels.dtype)
    for channel in range(3):  # numpy copies whole planes several times faster than triples.
        rgb[..., channel] = pixels[..., channel]
    return rgb
