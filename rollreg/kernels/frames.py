"""Where the pixels lie in a step that holds one or more images."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Box: TypeAlias = tuple[int, int, int, int]  # Top, left, height and width.


class Frames(NamedTuple):
    """The shape and dtype of a step of images.

    Attributes:
        before: The axes before the height: any stack, and then the channels if they come first.
        height: The rows of each image.
        width: The columns of each image.
        after: The axis of the channels if they come last, and otherwise nothing.
        dtype: The dtype of the values.
    """

    before: tuple[int, ...]
    height: int
    width: int
    after: tuple[int, ...]
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, shape: Sequence[int], dtype: np.dtype[Any], channels_first: bool) -> Frames:
        """Describe a step that is (H, W), (..., H, W, C) or, if channels first, (..., C, H, W)."""
        row = row_axis(len(shape), channels_first)
        return cls(tuple(shape[:row]), shape[row], shape[row + 1], tuple(shape[row + 2 :]), dtype)

    @property
    def grid(self) -> tuple[int, int, int, int]:
        """Return the shape as (images, H, W, C). With channels first, each plane is an image."""
        return math.prod(self.before), self.height, self.width, math.prod(self.after)

    @property
    def grid_of_bytes(self) -> tuple[int, int, int, int]:
        """Return `grid` with a pixel's bytes as its channels, for kernels that only copy pixels."""
        images, height, width, channels = self.grid
        return images, height, width, channels * self.dtype.itemsize

    @property
    def channels(self) -> int:
        """Return the number of channels, wherever they are."""
        return (1, *self.before, *self.after)[-1]

    def shape_at(self, size: tuple[int, int]) -> tuple[int, ...]:
        """Return the shape of the step once each image has this height and width."""
        return (*self.before, *size, *self.after)


def row_axis(dimensions: int, channels_first: bool) -> int:
    """Return which axis of a step is the height. The width follows it."""
    return dimensions - (2 if channels_first or dimensions == 2 else 3)
