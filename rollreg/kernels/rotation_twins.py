"""The kernels of `rollreg.kernels.rotations` in plain numpy, by way of matrices.

They validate nothing, and may give the other sign of a quaternion.
"""

import numpy as np

from rollreg.kernels.rotations import WIDTHS
from rollreg.spec import Array


def convert_rotations(values: Array, source: str, target: str, start: int) -> Array:
    """Rewrite the rotation that begins at `start` on the last axis."""
    before, rotation, after = np.split(values, [start, start + WIDTHS[source]], -1)
    converted = from_matrices(to_matrices(rotation, source), target)
    return np.concatenate([before, converted.astype(values.dtype), after], -1)


def compose_poses(
    values: Array, anchors: Array, form: str, anchor_form: str, start: int, *, undo: bool
) -> Array:
    """Replace each pose by inverse(anchor) times it or, to undo that, by anchor times it."""
    position, rotation = slice(start, start + 3), slice(start + 3, start + 3 + WIDTHS[form])
    origins, turns = anchors[:, None, :3], to_matrices(anchors[:, None, 3:], anchor_form)
    turns, result = turns if undo else turns.swapaxes(-1, -2), values.copy()
    points = values[..., position].astype(np.float64) - (0 if undo else origins)
    result[..., position] = (turns @ points[..., None])[..., 0] + (origins if undo else 0)
    result[..., rotation] = from_matrices(turns @ to_matrices(values[..., rotation], form), form)
    return result


def to_matrices(values: Array, form: str) -> Array:
    """Return (..., 3, 3) for rotations along the last axis."""
    values = values.astype(np.float64)
    if form == "matrix":
        return values.reshape(*values.shape[:-1], 3, 3)
    if form.startswith("rot6d"):
        first = _unit(values[..., :3])
        second = _unit(values[..., 3:] - first * (first * values[..., 3:]).sum(-1, keepdims=True))
        return np.stack([first, second, np.cross(first, second)], -2 if "rows" in form else -1)
    if form == "euler_xyz":
        x, y, z = (to_matrices(values * axis, "rotvec") for axis in np.eye(3))
        return np.asarray(z @ y @ x)
    if form == "rotvec":
        half = np.linalg.norm(values, axis=-1, keepdims=True) / 2
        values = np.concatenate([values * np.sinc(half / np.pi) / 2, np.cos(half)], -1)
    quaternions = _unit(np.roll(values, -1, -1) if form == "quat_wxyz" else values)
    skew = np.cross(np.eye(3), quaternions[..., None, :3])
    return np.asarray(np.eye(3) + 2 * quaternions[..., 3, None, None] * skew + 2 * skew @ skew)


def from_matrices(matrices: Array, form: str) -> Array:
    """Return rotations along the last axis for (..., 3, 3)."""
    if form in ("matrix", "rot6d_rows", "rot6d_columns"):
        vectors = matrices.swapaxes(-1, -2) if form == "rot6d_columns" else matrices
        return vectors.reshape(*matrices.shape[:-2], 9)[..., : WIDTHS[form]]
    if form == "euler_xyz":
        (a, _, _), (b, _, _), (c, d, e) = np.moveaxis(matrices, (-2, -1), (0, 1))
        return np.stack([np.arctan2(d, e), np.arctan2(-c, np.hypot(a, b)), np.arctan2(b, a)], -1)
    quaternions = _quaternions(matrices)
    if form == "rotvec":
        half = np.arctan2(np.linalg.norm(quaternions[..., :3], axis=-1), quaternions[..., 3])
        return np.asarray(2 * quaternions[..., :3] / np.sinc(half / np.pi)[..., None])
    return np.roll(quaternions, 1, -1) if form == "quat_wxyz" else quaternions


def _quaternions(matrices: Array) -> Array:
    """Return (x, y, z, w) with w >= 0, as the largest row of four times its outer product."""
    transposed, trace = matrices.swapaxes(-1, -2), np.trace(matrices, axis1=-2, axis2=-1)
    outer = np.empty((*trace.shape, 4, 4))
    outer[..., :3, :3] = matrices + transposed + (1 - trace)[..., None, None] * np.eye(3)
    outer[..., 3, :3] = outer[..., :3, 3] = (matrices - transposed)[..., [2, 0, 1], [1, 2, 0]]
    outer[..., 3, 3] = 1 + trace
    largest = outer.diagonal(axis1=-2, axis2=-1).argmax(-1)
    rows = _unit(np.take_along_axis(outer, largest[..., None, None], -2)[..., 0, :])
    return np.where(rows[..., 3:] < 0, -rows, rows)


def _unit(vectors: Array) -> Array:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))
