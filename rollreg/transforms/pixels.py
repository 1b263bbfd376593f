"""Normalising images."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from rollreg import kernels
from rollreg.errors import UsageError, WrongTypeError
from rollreg.kernels.arguments import output_dtype
from rollreg.kernels.pixels import pixels_stage, planar_pixels_stage
from rollreg.kernels.stages import Stage
from rollreg.roles.vocabulary import Meaning
from rollreg.spec import Array, Spec
from rollreg.support.values import real_number
from rollreg.transforms.images import is_one_image
from rollreg.transforms.staged import StagedTransform, has_channels_first


@dataclass(frozen=True, init=False)
class NormalizePixels(StagedTransform):
    """Turn uint8 images into `(x / 255 - mean) / (std + eps)`, computed in float32.

    A step is (..., H, W, C), (..., C, H, W), or (H, W) for one channel.
    `inverse` turns the result back.

    Args:
        mean: What to subtract, on the scale from 0 to 1: one number, or one for each channel.
        std: What to divide by, on the same scale: one number, or one for each channel.
        eps: A small number to add to `std`.
        key_color: A background colour, in levels from 0 to 255. Pixels of exactly this colour
            become 0.
        channels_first: Whether to give (..., C, H, W). Otherwise a step keeps its layout, as
            (H, W) always does.
        dtype: The dtype of the result: float32, float16 or bfloat16.

    Example:
        >>> rr.transforms.NormalizePixels(0.5, 0.5)(np.array([[[0, 255]]], np.uint8)).tolist()
        [[[-1.0, 1.0]]]
    """

    mean: tuple[float, ...]
    std: tuple[float, ...]
    eps: float
    key_color: tuple[int, ...] | None
    channels_first: bool
    dtype: np.dtype[Any]

    def __init__(
        self,
        mean: ArrayLike,
        std: ArrayLike,
        eps: float = 0,
        key_color: ArrayLike | None = None,
        channels_first: bool = False,
        dtype: DTypeLike = np.float32,
    ) -> None:
        key = None if key_color is None else _numbers("key_color", key_color)
        if key is not None and not all(level in range(256) for level in key):
            raise UsageError(f"key_color must be whole numbers from 0 to 255, not {key_color!r}")
        vars(self).update(
            mean=_numbers("mean", mean),
            std=_numbers("std", std),
            eps=real_number("eps", eps, -math.inf, math.inf),
            key_color=None if key is None else tuple(map(int, key)),
            channels_first=bool(channels_first),
            dtype=output_dtype(dtype),
        )
        if not (np.isfinite([*self.mean, *self._divisor]).all() and self._divisor.all()):
            raise UsageError("mean and std must be finite, and std + eps must not be 0")

    @property
    def _divisor(self) -> Array:
        return np.array(self.std, np.float32) + np.float32(self.eps)

    def spec(self, step: Spec) -> Spec:
        """Describe the result for such a step, or raise `UsageError` if it does not fit."""
        return self._spec(step, has_channels_first(step))

    def __call__(self, steps: ArrayLike, *others: ArrayLike) -> Array:
        """Normalise images that lie along the first axis, or one image (H, W, C)."""
        data = np.asarray(steps)
        return super().__call__(data[None])[0] if is_one_image(data) else super().__call__(data)

    def _spec(self, step: Spec, channels_first: bool) -> Spec:
        if step.dtype != np.uint8 or len(step.shape) < 2:
            raise UsageError(f"NormalizePixels needs uint8 (H, W, C) or (H, W), not {step}")
        *stack, height, width, channels = step.shape if len(step.shape) > 2 else (*step.shape, 1)
        if channels_first:
            channels, height, width = height, width, channels
        for name in ("mean", "std", "key_color"):
            count = len(getattr(self, name) or (0,))
            if channels is not None and count not in (1, channels):
                raise UsageError(f"{name} has {count} values, but {step} has {channels} channels")
        if channels_first or (self.channels_first and len(step.shape) > 2):
            return Spec((*stack, channels, height, width), self.dtype, "image", channels_first=True)
        return Spec(step.shape, self.dtype, "image")

    def meaning(self, before: Meaning) -> Meaning:
        """Return what the result means. Channels that move to the front lose their names."""
        return Meaning(before.role) if self.channels_first else before

    def _stage(self, step: Spec, channels_first: bool) -> Stage:
        if channels_first:
            terms = self.mean, self._divisor, self.key_color
            return planar_pixels_stage(step.fixed_shape, *terms, self.dtype)
        options = self.key_color, self.channels_first, self.dtype
        return pixels_stage(step.fixed_shape, self.mean, self._divisor, *options)

    def inverse(self, values: ArrayLike, *, has_channels: bool = True) -> Array:
        """Turn normalised images, under any leading axes, back into uint8 (..., H, W, C).

        Values are clipped to the range. Pixels of the key colour come back as the mean.

        Args:
            values: Floats, laid out as this transform gives them.
            has_channels: Whether the steps had an axis of channels. Pass False for (H, W).
        """
        array = np.asarray(values)
        planar = self.channels_first and has_channels and array.ndim >= 3
        axis = -3 if planar else -1
        pixels = kernels.denormalize_pixels(array, self.mean, self._divisor, channel_axis=axis)
        return np.ascontiguousarray(np.moveaxis(pixels, -3, -1)) if planar else pixels


def _numbers(name: str, values: ArrayLike) -> tuple[float, ...]:
    try:
        return tuple(map(float, np.asarray(values).reshape(-1)))
    except (TypeError, ValueError):
        raise WrongTypeError(
            f"{name} is a number, or one for each channel, not {values!r}"
        ) from None
