"""Resizing images, or random parts of them."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias, TypeVar, get_args

from rollreg.errors import UsageError
from rollreg.kernels import resizing
from rollreg.kernels.frames import Frames
from rollreg.kernels.resizing import Fit
from rollreg.kernels.stages import Stage
from rollreg.roles.vocabulary import Meaning
from rollreg.spec import Spec, is_float
from rollreg.support.names import unknown_name
from rollreg.transforms.base import Transform, changed
from rollreg.transforms.geometry import CenterCrop, RandomCropping
from rollreg.transforms.images import ImageTransform, Sides, Size, height_and_width, number_range
from rollreg.transforms.staged import has_channels_first

Interpolation: TypeAlias = Literal["bilinear", "nearest"]


@dataclass(frozen=True, init=False)
class Resize(ImageTransform):
    """Resize images, to within a level of Pillow and torch. They keep their dtype.

    A step is (H, W), (..., H, W, C) or (..., C, H, W), and may differ in size between episodes.

    Args:
        size: The result's (height, width). One number gives a square.
        fit: "stretch" fills the result. "pad" keeps the proportions, and centres the image
            between zeros. "crop" keeps the proportions, and cuts off what sticks out.
        antialias: Whether shrinking averages over all the pixels, as Pillow and torchvision do.
            False blends only the nearest four, which is OpenCV's and TensorFlow's default.
        interpolation: "bilinear" blends floats, or integers of 8 or 16 bits, in float32. "nearest"
            copies the nearest pixel, of any dtype. By default, a field with the role `depth` or
            `mask` gets "nearest", and any other "bilinear".

    Example:
        >>> frames = np.zeros((5, 48, 64, 3), np.uint8)
        >>> rr.transforms.Resize(32, fit="pad")(frames).shape
        (5, 32, 32, 3)
    """

    size: tuple[int, int]
    fit: Fit
    antialias: bool
    interpolation: Interpolation | None

    def __init__(
        self,
        size: Size,
        *,
        fit: Fit = "stretch",
        antialias: bool = True,
        interpolation: Interpolation | None = None,
    ) -> None:
        if fit not in get_args(Fit):
            raise unknown_name("fit", fit, get_args(Fit))
        vars(self).update(
            size=height_and_width(size),
            fit=fit,
            antialias=bool(antialias),
            interpolation=_checked_interpolation(interpolation),
        )

    def fitted_to(self, step: Spec, meaning: Meaning) -> Resize:
        """Return the transform to run on such a field: a depth or a mask is never blended."""
        return _for_role(self, meaning.role)

    def _result_size(self, step: Spec, sides: Sides, channels: int | None) -> Sides:
        _require_blendable(self, step)
        return self.size

    def _prepare(self, frames: Frames) -> Stage:
        return resizing.resize(frames, self.size, self.fit, _filter(self))


@dataclass(frozen=True, init=False)
class RandomResizedCrop(RandomCropping):
    """Cut out a part of random area, proportions and place, and resize it as `Resize` does.

    The options mean what torchvision's do. It draws once for each sample, so the frames of a
    window move together. If ten draws do not fit the image, it takes the largest central part
    whose proportions are within `ratio`.

    Args:
        size: The result's (height, width). One number gives a square.
        scale: The least and greatest share of the image's area, drawn uniformly.
        ratio: The least and greatest width over height, drawn uniformly in its logarithm.
        antialias: Whether shrinking averages over all the pixels, as for `Resize`.
        interpolation: "bilinear" or "nearest". By default it follows the role, as for `Resize`.
    """

    size: tuple[int, int]
    scale: tuple[float, float]
    ratio: tuple[float, float]
    antialias: bool
    interpolation: Interpolation | None

    def __init__(
        self,
        size: Size,
        *,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        antialias: bool = True,
        interpolation: Interpolation | None = None,
    ) -> None:
        vars(self).update(
            size=height_and_width(size),
            scale=number_range("scale", scale, 0, math.inf),
            ratio=number_range("ratio", ratio, 1e-6, 1e6),
            antialias=bool(antialias),
            interpolation=_checked_interpolation(interpolation),
        )
        if self.scale[0] > 1 or self.scale[1] == 0:
            raise UsageError(f"scale is a share of the area, such as (0.8, 1), not {scale!r}")

    @property
    def placement(self) -> Hashable:
        """The options that decide where it cuts."""
        return "resized crop", self.scale, self.ratio

    def without_randomness(self, step: Spec) -> list[Transform]:
        """Return a central crop of the middle scale and proportions, and the resizing.

        If that does not fit the image, the proportions change within `ratio`, and then the area.
        """
        frames = Frames.of(step.fixed_shape, step.dtype, has_channels_first(step))
        area = min(sum(self.scale) / 2, 1) * frames.height * frames.width
        aspect = math.sqrt(self.ratio[0] * self.ratio[1])
        aspect = min(max(aspect, area / frames.height**2), frames.width**2 / area)
        aspect = min(max(aspect, self.ratio[0]), self.ratio[1])
        area = min(area, frames.height**2 * aspect, frames.width**2 / aspect)
        sides = [max(1, round(math.sqrt(square))) for square in (area / aspect, area * aspect)]
        resize = Resize(self.size, antialias=self.antialias, interpolation=self.interpolation)
        return [CenterCrop(sides), resize]

    def fitted_to(self, step: Spec, meaning: Meaning) -> RandomResizedCrop:
        """Return the transform to run on such a field: a depth or a mask is never blended."""
        return _for_role(self, meaning.role)

    def _result_size(self, step: Spec, sides: Sides, channels: int | None) -> Sides:
        _require_blendable(self, step)
        return self.size

    def _prepare(self, frames: Frames) -> Stage:
        options = self.size, self.scale, self.ratio, _filter(self)
        return resizing.random_resized_crop(frames, *options)


Resizing = TypeVar("Resizing", Resize, RandomResizedCrop)


def _checked_interpolation(given: Interpolation | None) -> Interpolation | None:
    if given is not None and given not in get_args(Interpolation):
        raise unknown_name("interpolation", given, get_args(Interpolation))
    return given


def _for_role(transform: Resizing, role: str | None) -> Resizing:
    if transform.interpolation is None and role in ("depth", "mask"):
        return changed(transform, interpolation="nearest")
    return transform


def _filter(transform: Resizing) -> resizing.Filter:
    if transform.interpolation == "nearest":
        return "nearest"
    return "antialiased" if transform.antialias else "bilinear"


def _require_blendable(transform: Resizing, step: Spec) -> None:
    """Refuse to blend booleans, and integers that float32 would round."""
    is_blendable = is_float(step.dtype) or (step.dtype.kind != "b" and step.dtype.itemsize <= 2)
    if not is_blendable and transform.interpolation != "nearest":
        raise UsageError(
            f"{type(transform).__name__} blends pixels, so it needs floats or integers of 8 or 16 "
            f"bits, not {step}: Cast it first, or pass interpolation='nearest'"
        )
