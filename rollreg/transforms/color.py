"""Changing the colours of images at random."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np

from rollreg.errors import UsageError
from rollreg.kernels.color import NEEDS_UNIT_RANGE, color_jitter
from rollreg.kernels.frames import Frames
from rollreg.kernels.stages import Stage
from rollreg.roles.vocabulary import Meaning
from rollreg.spec import Spec, is_float
from rollreg.transforms.base import Transform
from rollreg.transforms.images import ImageTransform, Sides, number_range
from rollreg.transforms.pixels import NormalizePixels


@dataclass(frozen=True, init=False)
class ColorJitter(ImageTransform):
    """Change the brightness, contrast, saturation and hue of images at random, in a random order.

    The options mean what torchvision's do: each is a range (low, high), or a number that says how
    far to go either way. It draws once for each sample, so the frames of a window change together.
    Images are RGB or gray, and hold uint8 or floats from 0 to 1. Other floats raise `UsageError`.

    Args:
        brightness: Scales the values by a factor from `1 - brightness` to `1 + brightness`.
        contrast: Scales the distance from the image's mean gray, by such a factor.
        saturation: Scales the distance from each pixel's own gray, by such a factor.
        hue: Turns the hue by `-hue` to `hue` of a full circle. It is at most 0.5.
    """

    key_count = 1

    brightness: tuple[float, float]
    contrast: tuple[float, float]
    saturation: tuple[float, float]
    hue: tuple[float, float]

    def __init__(
        self,
        brightness: float | Sequence[float] = 0,
        contrast: float | Sequence[float] = 0,
        saturation: float | Sequence[float] = 0,
        hue: float | Sequence[float] = 0,
    ) -> None:
        vars(self).update(
            brightness=_range_around(1, "brightness", brightness, 0, math.inf),
            contrast=_range_around(1, "contrast", contrast, 0, math.inf),
            saturation=_range_around(1, "saturation", saturation, 0, math.inf),
            hue=_range_around(0, "hue", hue, -0.5, 0.5),
        )

    def fitted_to(self, step: Spec, meaning: Meaning) -> Transform:
        """Return itself, or raise `UsageError` for a depth or a mask, which has no colours."""
        if meaning.role in ("depth", "mask"):
            raise UsageError(
                f"ColorJitter would corrupt a {meaning.role}: give it only to cameras. If this is "
                "one, say so with with_roles"
            )
        return self

    def without_randomness(self, step: Spec) -> list[Transform]:
        """Return nothing, since a robot leaves the colours as they are."""
        return []

    def _result_size(self, step: Spec, sides: Sides, channels: int | None) -> Sides:
        if step.dtype != np.uint8 and not is_float(step.dtype):
            raise UsageError(f"ColorJitter needs uint8 images, or floats from 0 to 1, not {step}")
        if channels not in (1, 3, None):
            raise UsageError(f"ColorJitter needs 1 or 3 channels, but {step} has {channels}")
        return sides

    def _prepare(self, frames: Frames) -> Stage:
        return color_jitter(frames, [self.brightness, self.contrast, self.saturation, self.hue])


def require_unit_range(chain: Sequence[Transform]) -> None:
    """Refuse a chain that jitters colours right after normalising them to outside 0 to 1."""
    in_range = True
    for transform in chain:
        if isinstance(transform, ColorJitter) and not in_range:
            raise UsageError(NEEDS_UNIT_RANGE)
        if isinstance(transform, NormalizePixels):
            in_range = max(transform.mean) <= 0 and 1 - min(transform.mean) <= min(transform.std)
        elif not isinstance(transform, ImageTransform):
            in_range = True  # Only the values can tell, and the kernel looks at those.


def _range_around(
    neutral: float, name: str, given: object, lowest: float, highest: float
) -> tuple[float, float]:
    """Return the range that an option means. A number is the distance from `neutral`."""
    if not isinstance(given, Real):
        return number_range(name, (neutral, neutral) if given is None else given, lowest, highest)
    distance = float(given)
    if not 0 <= distance <= highest or math.isinf(distance):
        limits = "0 or more" if math.isinf(highest) else f"from 0 to {highest}"
        raise UsageError(f"{name} must be {limits}, not {given!r}")
    return max(lowest, neutral - distance), neutral + distance
