"""The writer's options for cameras, and how they have each one stored."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

import rollreg as rr
from rollreg.codecs import CODECS, Codec, fits_jpeg, jpeg_quality, pyav, stored_formats
from rollreg.support import unknown_name, whole_number
from rollreg_lerobot.copying import plan_copy
from rollreg_lerobot.info import Feature

_VIDEO_CHOICES, _IMAGES_CHOICES = (*CODECS, "copy", "images"), ("keep", "jpeg")
_MAX_CRF = 51


class Camera(NamedTuple):
    """How one field of pictures is written.

    Attributes:
        feature: What it becomes.
        codec: What its video is encoded with. A video without one is copied.
        quality: If its frames become JPEG files, their quality.
        is_lossy: Whether its pixels read back changed.
        note: What the user should know of this choice.
        refusal: Why it cannot be written so, with the way out.
    """

    feature: Feature
    codec: Codec | None = None
    quality: int | None = None
    is_lossy: bool = False
    note: str | None = None
    refusal: str | None = None

    @property
    def is_copied(self) -> bool:
        """Whether its video is the source's, undecoded."""
        return self.feature.storage == "video" and self.codec is None


class CameraOptions:
    """The writer's `video`, `crf`, `images` and `quality`, checked.

    Attributes:
        codec: What colour cameras are encoded with, if they are to be.
        chosen: Whether the user said how cameras are to be stored.
    """

    def __init__(
        self, video: str | None, crf: int | None, images: str | None, quality: int | None
    ) -> None:
        if video and video not in _VIDEO_CHOICES:
            raise unknown_name("video", video, _VIDEO_CHOICES)
        if images and images not in _IMAGES_CHOICES:
            raise unknown_name("images", images, _IMAGES_CHOICES)
        self.codec, self.chosen = _codec(video, crf), bool(video or images)
        self._quality = jpeg_quality(images, quality)
        self._asked_to_copy = video == "copy"

    def camera(self, data: rr.Dataset, name: str, fps: float) -> Camera | None:
        """Decide how a field is written, or return None if it is no picture."""
        spec = data.specs[name]
        if spec.channel_axis != -1 or len(spec.shape) != 3 or spec.varies or not spec.nbytes:
            return None
        if self.codec and spec.dtype == np.uint8 and spec.shape[-1] == 3:
            return _encoded(name, spec, self.codec, fps)
        camera = self._in_tables(data, name)
        if self.chosen and not self._asked_to_copy:
            return camera
        details, obstacle = plan_copy(data, name)
        if details is not None:
            return Camera(Feature("video", spec, {**details, **_video_details(spec, fps)}))
        if obstacle or (self._asked_to_copy and camera.feature.storage == "image"):
            way = "as JPEG files" if camera.is_lossy else "without loss, a frame at a time"
            obstacle = obstacle or "it is not video in the source, or a transform has changed it"
            return camera._replace(note=f"{name!r} is not copied but written {way}: {obstacle}")
        return camera

    def _in_tables(self, data: rr.Dataset, name: str) -> Camera:
        spec = data.specs[name]
        # Older LeRobots misread a 16-bit PNG, and none has 6 channels, so those are arrays.
        if spec.dtype != np.uint8 or spec.shape[-1] not in (1, 3, 4):
            return Camera(Feature("values", spec))
        if self._quality is None or not fits_jpeg(spec):
            return Camera(Feature("image", spec))
        is_lossy = stored_formats([data], name) != {"jpeg"}
        return Camera(Feature("image", spec), quality=self._quality, is_lossy=is_lossy)


def _codec(video: str | None, crf: int | None) -> Codec | None:
    codec = CODECS.get(video or "")
    if codec:
        pyav()  # A missing extra is reported before anything is written.
    if crf is None:
        return codec
    if not codec or not codec.is_lossy or whole_number("crf", crf, 1) > _MAX_CRF:
        raise rr.UsageError(f"crf is from 1 to {_MAX_CRF}, and needs video='av1' or video='h264'")
    return codec._replace(options={**codec.options, "crf": str(int(crf))})


def _encoded(name: str, spec: rr.Spec, codec: Codec, fps: float) -> Camera:
    details = _video_details(spec, fps) | {
        "video.codec": codec.name,
        "video.pix_fmt": "yuv420p" if codec.is_lossy else "gbrp",
        "video.is_depth_map": False,
    }
    refusal = None
    if obstacle := codec.obstacle(spec):
        advice = "pass -w video=lossless, or leave it out with --fields"
        refusal = f"{name!r} is {spec}, but {codec.name} {obstacle}: {advice}"
    return Camera(Feature("video", spec, details), codec, is_lossy=codec.is_lossy, refusal=refusal)


def _video_details(spec: rr.Spec, fps: float) -> dict[str, Any]:
    height, width, channels = spec.shape
    return {
        "video.height": height,
        "video.width": width,
        "video.fps": fps,
        "video.channels": channels,
        "has_audio": False,
    }
