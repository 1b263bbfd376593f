"""The writer's options for cameras, and how each one is stored."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import rollreg as rr
from rollreg.codecs import VideoCodec, fits_jpeg, jpeg_quality, stored_formats
from rollreg.support import unknown_name
from rollreg_lerobot.copying import plan_copy
from rollreg_lerobot.info import CODEC, PIXEL_FORMAT, Feature

_CODECS = ("av1", "h264", "lossless")
_VIDEO_CHOICES, _IMAGES_CHOICES = (*_CODECS, "copy", "images"), ("keep", "jpeg")
_CHANNELS = (1, 3, 4)


class Camera(NamedTuple):
    """How one field of pictures is written.

    Attributes:
        feature: What it becomes.
        codec: What its video is encoded with. A video without one is copied.
        quality: If its frames become JPEG files, their quality.
        is_lossy: Whether its pixels read back changed.
        is_enlarged: Whether some of its video cannot be copied, and so takes more room.
        note: What the user should know of this choice.
        refusal: Why it cannot be written so, with the way out.
    """

    feature: Feature
    codec: VideoCodec | None = None
    quality: int | None = None
    is_lossy: bool = False
    is_enlarged: bool = False
    note: str | None = None
    refusal: str | None = None

    @property
    def is_copied(self) -> bool:
        """Whether its video is made of the source's packets, as far as they can be copied."""
        return self.feature.storage == "video" and self.codec is None


class Target(NamedTuple):
    """What, apart from the options, decides how one camera is written.

    Attributes:
        fps: The dataset's rate.
        is_v3: Whether the layout is v3.0, which has depth cameras and clips within longer videos.
        original: The feature of that name in the LeRobot dataset that it is read from.
        existing: The feature in the dataset that it is appended to.
    """

    fps: float
    is_v3: bool
    original: Feature | None
    existing: Feature | None


class CameraOptions:
    """The writer's `video`, `crf`, `images` and `quality`, checked.

    Attributes:
        codec: What colour cameras are encoded with, if they are to be.
        chosen: Whether the user said how cameras are to be stored.
    """

    def __init__(
        self,
        video: str | None = None,
        crf: int | None = None,
        images: str | None = None,
        quality: int | None = None,
    ) -> None:
        if video and video not in _VIDEO_CHOICES:
            raise unknown_name("video", video, _VIDEO_CHOICES)
        if images and images not in _IMAGES_CHOICES:
            raise unknown_name("images", images, _IMAGES_CHOICES)
        if crf is not None and video not in _CODECS:
            raise rr.UsageError("crf needs video='av1' or video='h264'")
        self.codec = VideoCodec.named(video, crf) if video and video in _CODECS else None
        self.chosen, self._asked_to_copy = bool(video or images), video == "copy"
        self._quality = jpeg_quality(images, quality)

    def camera(self, data: rr.Dataset, name: str, target: Target) -> Camera | None:
        """Decide how a field is written, or return None if it is no picture."""
        spec, existing = data.specs[name], target.existing
        if spec.channel_axis != -1 or len(spec.shape) != 3 or spec.varies or not spec.nbytes:
            return None
        is_colour = spec.dtype == np.uint8 and spec.shape[-1] == 3
        if self.codec and is_colour:
            return _encoded(name, spec, self.codec, target.fps)
        in_tables = self._in_tables(data, name, target)
        if (self.chosen and not self._asked_to_copy) or (existing and existing.storage != "video"):
            return in_tables
        details, obstacle, encoded = plan_copy(
            data, name, target.is_v3, existing and existing.details
        )
        if details is not None:
            feature = Feature("video", spec, {**details, **_video_details(spec, target.fps)})
            note = (
                f"{encoded:,} frames of {name!r} are not copied but encoded without loss, since "
                "they depend on frames that are left out, or have another codec"
            )
            return Camera(feature, is_enlarged=bool(encoded), note=note if encoded else None)
        if is_colour and existing and (codec := _codec_of(existing)):
            return _encoded(name, spec, codec, target.fps)
        if is_colour and obstacle:
            camera = _encoded(name, spec, VideoCodec.named("lossless"), target.fps)
            note = f"{name!r} is not copied but written as lossless video: {obstacle}"
            return camera._replace(is_enlarged=True, note=note)
        if obstacle or (self._asked_to_copy and in_tables.feature.storage == "image"):
            way = "as JPEG files" if in_tables.is_lossy else "without loss, a frame at a time"
            note = f"{name!r} is not copied but written {way}: {obstacle or 'it is not video'}"
            return in_tables._replace(note=note)
        return in_tables

    def _in_tables(self, data: rr.Dataset, name: str, target: Target) -> Camera:
        spec, known = data.specs[name], target.existing or target.original
        unit = {"uint16": "mm", "float32": "m"}.get(spec.dtype.name)
        if target.is_v3 and known and known.is_depth and unit and spec.shape[-1] == 1:
            return Camera(Feature("image", spec, {"is_depth_map": True, "depth_unit": unit}))
        # Older LeRobots misread 16-bit images, and none has 6 channels, so those are arrays.
        if spec.dtype != np.uint8 or spec.shape[-1] not in _CHANNELS:
            return Camera(Feature("values", spec))
        if self._quality is None or not fits_jpeg(spec):
            return Camera(Feature("image", spec))
        is_lossy = stored_formats([data], name) != {"jpeg"}
        return Camera(Feature("image", spec), quality=self._quality, is_lossy=is_lossy)


def _codec_of(feature: Feature) -> VideoCodec | None:
    """Return the codec that writes videos like those that a feature has, if there is one."""
    stated = [(feature.details or {}).get(key) for key in (CODEC, PIXEL_FORMAT)]
    codecs = map(VideoCodec.named, _CODECS)
    return next((codec for codec in codecs if [codec.name, codec.pixel_format] == stated), None)


def _encoded(name: str, spec: rr.Spec, codec: VideoCodec, fps: float) -> Camera:
    encoding = {CODEC: codec.name, PIXEL_FORMAT: codec.pixel_format, "video.is_depth_map": False}
    feature, refusal = Feature("video", spec, _video_details(spec, fps) | encoding), None
    if obstacle := codec.obstacle(*spec.fixed_shape[:2]):
        advice = "pass -w video=lossless, or leave it out with --fields"
        refusal = f"{name!r} is {spec}, but {codec.name} {obstacle}: {advice}"
    return Camera(feature, codec, is_lossy=codec.is_lossy, refusal=refusal)


def _video_details(spec: rr.Spec, fps: float) -> dict[str, Any]:
    height, width, channels = spec.shape
    return {
        "video.height": height,
        "video.width": width,
        "video.fps": fps,
        "video.channels": channels,
        "has_audio": False,
    }


def channels_first_cameras(data: rr.Dataset) -> list[str]:
    """Return the cameras whose frames are uint8 (C, H, W), which LeRobot stores as (H, W, C)."""
    roles = data.roles
    cameras = {
        name for camera in roles.having("camera") for name in (camera, roles.next_of(camera))
    }
    return [
        name
        for name, spec in data.specs.items()
        if name in cameras and spec.dtype == np.uint8 and len(spec.shape) == 3 and not spec.varies
        if spec.shape[0] in _CHANNELS and (spec.channels_first or spec.shape[2] not in _CHANNELS)
    ]


def with_channels_last(data: rr.Dataset) -> rr.Dataset:
    """Return the dataset with each camera's frames as (H, W, C)."""
    moved = channels_first_cameras(data)
    return data.map(dict.fromkeys(moved, _ChannelsLast())) if moved else data


@dataclass(frozen=True)
class _ChannelsLast(rr.transforms.Transform):
    """Turn frames of (C, H, W) into (H, W, C)."""

    def spec(self, step: rr.Spec) -> rr.Spec:
        return rr.Spec((*step.shape[1:], step.shape[0]), step.dtype, "image")

    def apply(
        self, data: rr.Array, take: rr.Rows, out: rr.Array, put: rr.Rows, *others: rr.Array
    ) -> None:
        out[put] = np.moveaxis(data[take], 1, -1)
