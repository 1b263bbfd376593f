"""Cropping and flipping images."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass

from rollreg.errors import UsageError
from rollreg.kernels import cropping
from rollreg.kernels.frames import Frames
from rollreg.kernels.stages import Stage
from rollreg.spec import Spec
from rollreg.support.values import whole_number
from rollreg.transforms.base import Transform, changed
from rollreg.transforms.images import ImageTransform, Sides, Size, height_and_width

_MOST_PADDING = 1 << 16


class RandomCropping(ImageTransform):
    """A crop at a random place, which several fields can share.

    Attributes:
        label: What its key is derived by, if not by its place among the field's random transforms.
            Crops that share their draws have one label, whatever else is random in their fields.
    """

    key_count = 1
    label: int | None = None

    @property
    @abstractmethod
    def placement(self) -> Hashable:
        """The options that decide where it cuts."""

    def labelled(self, label: int) -> RandomCropping:
        """Return the same crop with this label."""
        return changed(self, label=label)


@dataclass(frozen=True, init=False)
class CenterCrop(ImageTransform):
    """Cut the middle out of images of any dtype, at the same place as torchvision does.

    Args:
        size: The result's (height, width), at most the image's. One number gives a square.
        padding: First repeat the edge by this many pixels on every side.
    """

    size: tuple[int, int]
    padding: int

    def __init__(self, size: Size, *, padding: int = 0) -> None:
        vars(self).update(size=height_and_width(size), padding=_checked_padding(padding))

    def _result_size(self, step: Spec, sides: Sides, channels: int | None) -> Sides:
        _require_room(self.size, step, sides, self.padding)
        return self.size

    def _prepare(self, frames: Frames) -> Stage:
        return cropping.center_crop(frames, self.size, self.padding)


@dataclass(frozen=True, init=False)
class RandomCrop(RandomCropping):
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
        vars(self).update(size=height_and_width(size), padding=_checked_padding(padding))

    @property
    def placement(self) -> Hashable:
        """The options that decide where it cuts."""
        return "crop", self.size, self.padding

    def without_randomness(self, step: Spec) -> list[Transform]:
        """Return the central crop."""
        return [CenterCrop(self.size, padding=self.padding)]

    def _result_size(self, step: Spec, sides: Sides, channels: int | None) -> Sides:
        _require_room(self.size, step, sides, self.padding)
        return self.size

    def _prepare(self, frames: Frames) -> Stage:
        return cropping.random_crop(frames, self.size, self.padding)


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


def _checked_padding(given: int) -> int:
    if (padding := whole_number("padding", given)) > _MOST_PADDING:
        raise UsageError(f"padding can be at most {_MOST_PADDING}, not {given!r}")
    return padding


def _require_room(size: tuple[int, int], step: Spec, sides: Sides, padding: int) -> None:
    for wanted, side in zip(size, sides, strict=True):
        if side is not None and wanted > side + 2 * padding:
            padded = f", with padding {padding}" if padding else ""
            raise UsageError(f"a crop of {size} is larger than the frames, {step}{padded}")
