"""Resizing, cropping and flipping images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from rollreg.errors import UsageError
from rollreg.kernels import cropping, resizing
from rollreg.kernels.frames import Frames
from rollreg.kernels.resizing import Fit
from rollreg.kernels.stages import Stage
from rollreg.spec import Spec, is_float
from rollreg.support.names import unknown_name
from rollreg.support.values import whole_number
from rollreg.transforms.images import ImageTransform, Sides, Size, height_and_width, number_range
from rollreg.transforms.staged import RandomStagedTransform

_MOST_PADDING = 1 << 16


@dataclass(frozen=True, init=False)
class Resize(ImageTransform):
    """Resize images with a bilinear filter, to within a level of Pillow and torch.

    A step is (H, W), (..., H, W, C) or (..., C, H, W), and may differ in size between episodes.
    It keeps its dtype: a float, or an integer of 8 or 16 bits. The arithmetic is in float32.

    Args:
        size: The result's (height, width). One number gives a square.
        fit: "stretch" fills the result. "pad" keeps the proportions, and centres the image
            between zeros. "crop" keeps the proportions, and cuts off what sticks out.
        antialias: Whether shrinking averages over all the pixels, as Pillow and torchvision do.
            False blends only the nearest four, which is OpenCV's and TensorFlow's default.

    Example:
        >>> frames = np.zeros((5, 48, 64, 3), np.uint8)
        >>> rr.transforms.Resize(32, fit="pad")(frames).shape
        (5, 32, 32, 3)
    """

    size: tuple[int, int]
    fit: Fit
    antialias: bool

    def __init__(self, size: Size, *, fit: Fit = "stretch", antialias: bool = True) -> None:
        if fit not in get_args(Fit):
            raise unknown_name("fit", fit, get_args(Fit))
        vars(self).update(size=height_and_width(size), fit=fit, antialias=bool(antialias))

    def _result_size(self, step: Spec, sides: Sides, channels: int | None) -> Sides:
        _require_blendable(self, step)
        return self.size

    def _prepare(self, frames: Frames) -> Stage:
        return resizing.resize(frames, self.size, self.fit, self.antialias)


@dataclass(frozen=True, init=False)
class CenterCrop(ImageTransform):
    """Cut the middle out of images of any dtype, at the same place as torchvision does.

    Args:
        size: The result's (height, width), at most the image's. One number gives a square.
    """

    size: tuple[int, int]

    def __init__(self, size: Size) -> None:
        vars(self).update(size=height_and_width(size))

    def _result_size(self, step: Spec, sides: Sides, channels: int | None) -> Sides:
        _require_room(self.size, step, sides, 0)
        return self.size

    def _prepare(self, frames: Frames) -> Stage:
        return cropping.center_crop(frames, self.size)


@dataclass(frozen=True, init=False)
class RandomCrop(RandomStagedTransform, ImageTransform):
    """Cut a part out of images of any dtype, at a random place.

    It draws once for each sample, so the frames of a window move together.

    Args:
        size: The result's (height, width). One number gives a square.
        padding: First repeat the edge by this many pixels on every side. `RandomCrop(84,
            padding=4)` on 84 x 84 frames is the random shift of DrQ.
    """

    size: tuple[int, int]
    padding: int

    def __init__(self, size: Size, *, padding: int = 0) -> None:
        vars(self).update(size=height_and_width(size), padding=whole_number("padding", padding))
        if self.padding > _MOST_PADDING:
            raise UsageError(f"padding can be at most {_MOST_PADDING}, not {padding!r}")

    def _result_size(self, step: Spec, sides: Sides, channels: int | None) -> Sides:
        _require_room(self.size, step, sides, self.padding)
        return self.size

    def _prepare(self, frames: Frames) -> Stage:
        return cropping.random_crop(frames, self.size, self.padding)


@dataclass(frozen=True, init=False)
class RandomResizedCrop(RandomStagedTransform, ImageTransform):
    """Cut out a part of random area, proportions and place, and resize it as `Resize` does.

    The options mean what torchvision's do. It draws once for each sample, so the frames of a
    window move together. If ten draws do not fit the image, it takes the largest central part
    whose proportions are within `ratio`.

    Args:
        size: The result's (height, width). One number gives a square.
        scale: The least and greatest share of the image's area, drawn uniformly.
        ratio: The least and greatest width over height, drawn uniformly in its logarithm.
        antialias: Whether shrinking averages over all the pixels, as for `Resize`.
    """

    size: tuple[int, int]
    scale: tuple[float, float]
    ratio: tuple[float, float]
    antialias: bool

    def __init__(
        self,
        size: Size,
        *,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        antialias: bool = True,
    ) -> None:
        vars(self).update(
            size=height_and_width(size),
            scale=number_range("scale", scale, 0, math.inf),
            ratio=number_range("ratio", ratio, 1e-6, 1e6),
            antialias=bool(antialias),
        )
        if self.scale[0] > 1 or self.scale[1] == 0:
            raise UsageError(f"scale is a share of the area, such as (0.8, 1), not {scale!r}")

    def _result_size(self, step: Spec, sides: Sides, channels: int | None) -> Sides:
        _require_blendable(self, step)
        return self.size

    def _prepare(self, frames: Frames) -> Stage:
        options = self.size, self.scale, self.ratio, self.antialias
        return resizing.random_resized_crop(frames, *options)


@dataclass(frozen=True)
class Flip(ImageTransform):
    """Turn images that are stored upside down, or mirror them.

    Args:
        vertical: Reverse the rows, which puts frames that OpenGL rendered the right way up.
        horizontal: Reverse the columns. Both together turn an image by 180 degrees.
    """

    vertical: bool = True
    horizontal: bool = False

    def _result_size(self, step: Spec, sides: Sides, channels: int | None) -> Sides:
        return sides

    def _prepare(self, frames: Frames) -> Stage:
        return cropping.flip(frames, bool(self.vertical), bool(self.horizontal))


def _require_blendable(transform: ImageTransform, step: Spec) -> None:
    """Refuse masks, and integers that float32 would round."""
    if not is_float(step.dtype) and (step.dtype.kind == "b" or step.dtype.itemsize > 2):
        raise UsageError(
            f"{type(transform).__name__} blends pixels, so it needs floats or integers of 8 or 16 "
            f"bits, not {step}: Cast it first"
        )


def _require_room(size: tuple[int, int], step: Spec, sides: Sides, padding: int) -> None:
    for wanted, side in zip(size, sides, strict=True):
        if side is not None and wanted > side + 2 * padding:
            padded = f", with padding {padding}" if padding else ""
            raise UsageError(f"a crop of {size} is larger than the frames, {step}{padded}")
