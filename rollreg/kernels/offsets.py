"""Subtracting each sample's anchor from all its steps, and adding it back."""

import math
from collections.abc import Sequence

import numpy as np

from rollreg.errors import UsageError
from rollreg.kernels.arguments import is_half, read_only
from rollreg.kernels.compiler import lazy_kernel
from rollreg.spec import Array


def offset_by(values: Array, anchors: Array, angles: Sequence[int], *, undo: bool) -> Array:
    """Return `values - anchors[:, None]` or, to undo that, their sum.

    Args:
        values: (samples, steps, width).
        anchors: (samples, width), in the same dtype.
        angles: The dimensions whose results are brought within ±π. A sum is only if its anchor is.
        undo: Whether to add.
    """
    if values.ndim != 3 or (anchors.shape, anchors.dtype) != (values.shape[::2], values.dtype):
        raise UsageError(f"{anchors.shape} are not the anchors of {values.shape}")
    if not all(0 <= dim < values.shape[2] for dim in angles):
        raise IndexError(f"the angles {angles} do not fit a width of {values.shape[2]}")
    dtype = np.dtype(np.float32) if is_half(values.dtype) else values.dtype
    source, origins = (read_only(np.require(a, dtype, ["C", "A"])) for a in (values, anchors))
    out = np.empty(values.shape, dtype)
    _offset_loop(source, origins, out, undo)
    if angles:
        _wrap_loop(out, origins, np.array(angles, np.int64), undo)
    return out.astype(values.dtype, copy=False)


@lazy_kernel
def _offset_loop(values: Array, anchors: Array, out: Array, undo: bool) -> None:
    for i in range(len(values)):
        for t in range(values.shape[1]):
            for j in range(values.shape[2]):
                value, anchor = values[i, t, j], anchors[i, j]
                out[i, t, j] = value + anchor if undo else value - anchor


@lazy_kernel
def _wrap_loop(out: Array, anchors: Array, angles: Array, undo: bool) -> None:
    for i in range(len(out)):
        for j in angles:
            if undo and abs(anchors[i, j]) > np.float32(math.pi):  # This joint counts its turns.
                continue
            for t in range(out.shape[1]):
                angle = np.float64(out[i, t, j])
                if abs(angle) > np.float32(math.pi):
                    out[i, t, j] = angle - 2 * math.pi * np.rint(angle / (2 * math.pi))
