"""What the transforms of images share: which steps they take, and checking their options."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from rollreg.errors import UsageError
from rollreg.kernels.frames import Frames, row_axis
from rollreg.kernels.stages import Stage
from rollreg.spec import Array, Spec, is_float
from rollreg.support.values import whole_number
from rollreg.transforms.staged import StagedTransform, has_channels_first

Size: TypeAlias = int | Sequence[int] | str
Sides: TypeAlias = tuple[int | None, int | None]  # A height and a width. None varies by episode.

_LONGEST_SIDE = 1 << 16


class ImageTransform(StagedTransform):
    """A transform of steps that are (H, W), (..., H, W, C) or (..., C, H, W)."""

    @abstractmethod
    def _result_size(self, step: Spec, sides: Sides, channels: int | None) -> Sides:
        """Return the height and width of the result, or raise `UsageError` if it cannot be made."""

    @abstractmethod
    def _prepare(self, frames: Frames) -> Stage:
        """Prepare the kernel for these frames."""

    def spec(self, step: Spec) -> Spec:
        """Describe the result for such a step, or raise `UsageError` if it does not fit."""
        return self._spec(step, has_channels_first(step))

    def __call__(self, steps: ArrayLike, *others: ArrayLike) -> Array:
        """Transform images that lie along the first axis. For one image, pass `image[None]`."""
        data = np.asarray(steps)
        if is_one_image(data):
            raise UsageError(f"expected steps, but {data.shape} is one image: pass image[None]")
        return super().__call__(data)

    def _spec(self, step: Spec, channels_first: bool) -> Spec:
        if len(step.shape) < 2 or not (step.dtype.kind in "biu" or is_float(step.dtype)):
            raise UsageError(f"{type(self).__name__} needs images, (H, W, C) or (H, W), not {step}")
        row = row_axis(len(step.shape), channels_first)
        before, (height, width), after = (
            step.shape[:row],
            step.shape[row:][:2],
            step.shape[row + 2 :],
        )
        if 0 in (height, width):
            raise UsageError(f"{type(self).__name__} needs images that have pixels, not {step}")
        size = self._result_size(step, (height, width), (1, *before, *after)[-1])
        return replace(step, shape=(*before, *size, *after))

    def _stage(self, step: Spec, channels_first: bool) -> Stage:
        self._spec(step, channels_first)  # A caller of `apply` may not have asked for the spec.
        return self._prepare(Frames.of(step.fixed_shape, step.dtype, channels_first))


def is_one_image(array: Array) -> bool:
    """Return whether an array is (H, W, C), and not steps of gray images a few pixels wide."""
    if array.ndim != 3:
        return False
    _, width, channels = array.shape
    return channels == 3 or (channels in (1, 4) and width > 4)


def height_and_width(size: Size) -> tuple[int, int]:
    """Return a size that is given as one number, as (H, W), or as text such as "96x128"."""
    sides: list[Any] = list(size) if isinstance(size, Sequence | np.ndarray) else [size]
    if isinstance(size, str):
        sides = [int(side) if side.isdecimal() else size for side in size.split("x")]
    if len(sides) not in (1, 2):
        raise UsageError(f"size is one number, or (height, width), not {size!r}")
    height, width = (whole_number("size", side, 1) for side in (sides[0], sides[-1]))
    if max(height, width) > _LONGEST_SIDE:
        raise UsageError(f"size can be at most {_LONGEST_SIDE}, not {size!r}")
    return height, width


def number_range(name: str, given: Any, lowest: float, highest: float) -> tuple[float, float]:
    """Return an option that has to be (low, high), both finite and within the given limits."""
    try:
        low, high = map(float, () if isinstance(given, str) else given)
    except (TypeError, ValueError):
        low = high = math.nan
    if not lowest <= low <= high <= highest or math.isinf(high):
        limits = f"from {lowest:g} up" if math.isinf(highest) else f"from {lowest:g} to {highest:g}"
        raise UsageError(f"{name} must be a range (low, high) of numbers {limits}, not {given!r}")
    return low, high
