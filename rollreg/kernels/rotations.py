"""Converting rotations between their forms, and composing poses.

Every form goes by way of a unit quaternion, a tuple (x, y, z, w) of float64. Signs and ranges are
scipy's. What is no rotation, such as zeros or NaN, is read as a quaternion of NaN.
"""

import math
from typing import Any

import numpy as np

from rollreg.errors import UsageError
from rollreg.kernels.arguments import read_only
from rollreg.kernels.compiler import helper, lazy_kernel
from rollreg.spec import Array

WIDTHS = {
    "quat_xyzw": 4,
    "quat_wxyz": 4,
    "euler_xyz": 3,
    "rotvec": 3,
    "matrix": 9,
    "rot6d_rows": 6,
    "rot6d_columns": 6,
}
"""How many values each form of a rotation has."""

_XYZW, _WXYZ, _EULER, _ROTVEC, _MATRIX, _ROWS, _COLUMNS = range(len(WIDTHS))
_NO_ROTATION = (math.nan, math.nan, math.nan, math.nan)
_GIMBAL_LOCK = 1e-7  # Within this angle of it, the yaw is taken to be 0.
_PARALLEL = 1e-12  # The squared sine of an angle at which two vectors no longer span a plane.


def convert_rotations(values: Array, source: str, target: str, start: int) -> tuple[Array, Array]:
    """Rewrite the rotation that begins at `start` in each row of (rows, width).

    Returns:
        The new rows, and whether each held a rotation. One that did not is all zeros.
    """
    if values.ndim != 2 or not 0 <= start <= values.shape[1] - WIDTHS[source]:
        raise UsageError(f"rows of {values.shape[1:]} have no {source} at {start}")
    width = values.shape[1] - WIDTHS[source] + WIDTHS[target]
    out, is_valid = (
        np.zeros((len(values), width), result_dtype(values)),
        np.empty(len(values), bool),
    )
    forms = list(WIDTHS).index(source), list(WIDTHS).index(target)
    _convert_loop(_readable(values, out.dtype), out, is_valid, *forms, start, WIDTHS[source])
    return out, is_valid


def compose_poses(
    values: Array, anchors: Array, form: str, anchor_form: str, start: int, *, undo: bool
) -> tuple[Array, Array]:
    """Replace each pose by inverse(anchor) times it or, to undo that, by anchor times it.

    Args:
        values: (samples, steps, width), with a position and a rotation from `start` on.
        anchors: (samples, 3 + the width of `anchor_form`): a position and a rotation.
        form: The form of the rotations in `values`, and in the result.
        anchor_form: The form of the anchors' rotations.
        start: Where the pose begins.
        undo: Whether to go back from the anchor's frame.

    Returns:
        The new values, and whether each step and its anchor held rotations. If not, it is zeros.
    """
    has_pose = values.ndim == 3 and 0 <= start <= values.shape[2] - 3 - WIDTHS[form]
    if not has_pose or anchors.shape != (len(values), 3 + WIDTHS[anchor_form]):
        raise UsageError(f"{values.shape} and {anchors.shape} are not poses and their anchors")
    out, is_valid = np.zeros(values.shape, result_dtype(values)), np.empty(values.shape[:2], bool)
    forms = list(WIDTHS).index(form), list(WIDTHS).index(anchor_form)
    arrays = _readable(values, out.dtype), _readable(anchors, np.dtype(np.float64))
    _compose_loop(*arrays, out, is_valid, *forms, start, undo)
    return out, is_valid


def result_dtype(values: Any) -> np.dtype[Any]:
    """Return the dtype of rotations that are made from an array or a spec: float64 or float32."""
    return np.dtype(np.float64 if values.dtype.name == "float64" else np.float32)


def _readable(values: Array, dtype: np.dtype[Any]) -> Array:
    return read_only(np.require(values, dtype, ["C", "A"]))


@helper
def _unit(x: float, y: float, z: float, w: float) -> Any:
    norm = math.sqrt(x * x + y * y + z * z + w * w)
    return (x / norm, y / norm, z / norm, w / norm) if 0 < norm < math.inf else _NO_ROTATION


@helper
def _inverse(q: Any) -> Any:
    return -q[0], -q[1], -q[2], q[3]


@helper
def _product(p: Any, q: Any) -> Any:
    x, y, z = _cross(p, q)
    return (
        p[3] * q[0] + q[3] * p[0] + x,
        p[3] * q[1] + q[3] * p[1] + y,
        p[3] * q[2] + q[3] * p[2] + z,
        p[3] * q[3] - _dot(p, q),
    )


@helper
def _dot(a: Any, b: Any) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@helper
def _cross(a: Any, b: Any) -> Any:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@helper
def _scaled(a: Any, factor: float) -> Any:
    return a[0] * factor, a[1] * factor, a[2] * factor


@helper
def _vector(row: Array, at: int) -> Any:
    return np.float64(row[at]), np.float64(row[at + 1]), np.float64(row[at + 2])


@helper
def _matrix_rows(q: Any) -> Any:
    x, y, z, w = q
    return (
        (1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w)),
        (2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w)),
        (2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y)),
    )


@helper
def _from_matrix_rows(a: Any, b: Any, c: Any) -> Any:
    """Build the quaternion around its largest component, which is accurate at any angle."""
    trace = a[0] + b[1] + c[2]
    if not _dot(_cross(a, b), c) > 0:
        return _NO_ROTATION
    if a[0] >= max(b[1], c[2], trace):
        return _unit(1 - trace + 2 * a[0], b[0] + a[1], c[0] + a[2], c[1] - b[2])
    if b[1] >= max(c[2], trace):
        return _unit(b[0] + a[1], 1 - trace + 2 * b[1], c[1] + b[2], a[2] - c[0])
    if c[2] >= trace:
        return _unit(c[0] + a[2], c[1] + b[2], 1 - trace + 2 * c[2], b[0] - a[1])
    return _unit(c[1] - b[2], a[2] - c[0], b[0] - a[1], 1 + trace)


@helper
def _from_two_vectors(first: Any, second: Any, are_columns: bool) -> Any:
    """Complete two vectors to an orthonormal basis, as Gram-Schmidt does."""
    normal = _cross(first, second)
    if not _dot(normal, normal) > _PARALLEL * _dot(first, first) * _dot(second, second):
        return _NO_ROTATION
    a = _scaled(first, 1 / math.sqrt(_dot(first, first)))
    c = _scaled(normal, 1 / math.sqrt(_dot(normal, normal)))
    b = _cross(c, a)
    if are_columns:
        a, b, c = (a[0], b[0], c[0]), (a[1], b[1], c[1]), (a[2], b[2], c[2])
    return _from_matrix_rows(a, b, c)


@helper
def _read(row: Array, at: int, form: int) -> Any:
    v = _vector(row, at)
    if form == _XYZW:
        return _unit(v[0], v[1], v[2], np.float64(row[at + 3]))
    if form == _WXYZ:
        return _unit(v[1], v[2], np.float64(row[at + 3]), v[0])
    if form == _EULER:
        roll = math.sin(v[0] / 2), 0.0, 0.0, math.cos(v[0] / 2)
        pitch = 0.0, math.sin(v[1] / 2), 0.0, math.cos(v[1] / 2)
        return _product((0.0, 0.0, math.sin(v[2] / 2), math.cos(v[2] / 2)), _product(pitch, roll))
    if form == _ROTVEC:
        angle = math.sqrt(_dot(v, v))
        x, y, z = _scaled(v, math.sin(angle / 2) / angle if angle else 0.5)
        return x, y, z, math.cos(angle / 2)
    if form == _MATRIX:
        return _from_matrix_rows(v, _vector(row, at + 3), _vector(row, at + 6))
    return _from_two_vectors(v, _vector(row, at + 3), form == _COLUMNS)


@helper
def _within_half_turn(angle: float) -> float:
    return angle - 2 * math.pi * (int(angle > math.pi) - int(angle < -math.pi))


@helper
def _euler_angles(q: Any) -> Any:
    """Find the angles from their half sum and half difference (Bernardes and Viollet, 2022)."""
    x, y, z, w = q
    tilt = 2 * math.atan2(math.hypot(w + y, z - x), math.hypot(w - y, x + z))
    half_sum, half_difference = math.atan2(x + z, w - y), math.atan2(z - x, w + y)
    roll, yaw = half_sum - half_difference, half_sum + half_difference
    if tilt <= _GIMBAL_LOCK:
        roll, yaw = 2 * half_sum, 0.0
    elif tilt >= math.pi - _GIMBAL_LOCK:
        roll, yaw = -2 * half_difference, 0.0
    return _within_half_turn(roll), tilt - math.pi / 2, _within_half_turn(yaw)


@helper
def _write(q: Any, row: Array, at: int, form: int) -> None:
    if form == _XYZW:
        row[at], row[at + 1], row[at + 2], row[at + 3] = q
    elif form == _WXYZ:
        row[at + 1], row[at + 2], row[at + 3], row[at] = q
    elif form == _EULER:
        row[at], row[at + 1], row[at + 2] = _euler_angles(q)
    elif form == _ROTVEC:
        sine = math.sqrt(_dot(q, q))
        length = 2 * math.atan2(sine, abs(q[3])) / sine if sine else 2.0
        row[at], row[at + 1], row[at + 2] = _scaled(q, -length if q[3] < 0 else length)
    else:
        vectors = _matrix_rows(_inverse(q) if form == _COLUMNS else q)
        for n in range(3 if form == _MATRIX else 2):
            row[at + 3 * n], row[at + 3 * n + 1], row[at + 3 * n + 2] = vectors[n]


@lazy_kernel
def _convert_loop(
    values: Array, out: Array, is_valid: Array, source: int, target: int, start: int, width: int
) -> None:
    for i in range(len(values)):
        row, result = values[i], out[i]
        q = _read(row, start, source)
        is_valid[i] = not math.isnan(q[3])
        if is_valid[i]:
            for j in range(start):
                result[j] = row[j]
            _write(q, result, start, target)
            for j in range(1, len(row) - start - width + 1):
                result[-j] = row[-j]


@lazy_kernel
def _compose_loop(
    values: Array, anchors: Array, out: Array, is_valid: Array,
    form: int, anchor_form: int, start: int, undo: bool,
) -> None:  # fmt: skip
    for i in range(len(values)):
        origin, turn = _vector(anchors[i], 0), _read(anchors[i], 3, anchor_form)
        turn = turn if undo else _inverse(turn)
        axes = _matrix_rows(turn)
        for t in range(values.shape[1]):
            row, result = values[i, t], out[i, t]
            q, p = _product(turn, _read(row, start + 3, form)), _vector(row, start)
            is_valid[i, t] = not math.isnan(q[3])
            if not is_valid[i, t]:
                continue
            if not undo:
                p = p[0] - origin[0], p[1] - origin[1], p[2] - origin[2]
                # q and -q are one rotation, which has to be one training target.
                q = (-q[0], -q[1], -q[2], -q[3]) if q[3] < 0 else q
            for j in range(len(row)):
                result[j] = row[j]
            for j in range(3):
                result[start + j] = _dot(axes[j], p) + (origin[j] if undo else 0.0)
            _write(q, result, start + 3, form)
