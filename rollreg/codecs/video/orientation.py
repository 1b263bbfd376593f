"""How a stored frame is turned for display, as a phone held upright asks in its files."""

import struct
from typing import NamedTuple

import numpy as np
from typing_extensions import Self

from rollreg.spec import Array


class Orientation(NamedTuple):
    """A rotation by right angles, perhaps with a mirroring, as three steps in this order.

    Attributes:
        transposed: Whether rows and columns change places.
        flipped_vertically: Whether the rows are then reversed.
        flipped_horizontally: Whether the columns are then reversed.
    """

    transposed: bool = False
    flipped_vertically: bool = False
    flipped_horizontally: bool = False

    @classmethod
    def of_matrix(cls, matrix: bytes) -> Self:
        """Return the one that is nearest to an mp4 track's display matrix."""
        # The matrix takes the point (x, y) to (a x + c y, b x + d y).
        a, b, c, d = struct.unpack_from(">2i4x2i", matrix)
        return cls(True, b < 0, c < 0) if abs(b) > abs(a) else cls(False, d < 0, a < 0)

    def size(self, height: int, width: int) -> tuple[int, int]:
        """Return the displayed (height, width) for the stored one, or the reverse."""
        return (width, height) if self.transposed else (height, width)

    def apply(self, pixels: Array) -> Array:
        """Return a stored frame (H, W, C) as it is displayed."""
        if not any(self):
            return pixels
        turned = pixels.swapaxes(0, 1) if self.transposed else pixels
        axes = tuple(axis for axis, is_flipped in enumerate(self[1:]) if is_flipped)
        return np.ascontiguousarray(np.flip(turned, axes))
