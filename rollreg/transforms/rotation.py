"""Rewriting rotations in another form."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

import numpy as np
from numpy.typing import ArrayLike

from rollreg.errors import UsageError
from rollreg.kernels.arguments import require_numbers
from rollreg.kernels.rotations import WIDTHS, convert_rotations, result_dtype
from rollreg.roles.vocabulary import Meaning
from rollreg.spec import Array, Rows, Spec
from rollreg.support.names import unknown_name
from rollreg.transforms.base import Transform, shifted
from rollreg.transforms.dimensions import Dim, Names, as_dim, positions, width_of

_NAMES = {
    "quat_xyzw": "qx qy qz qw",
    "quat_wxyz": "qw qx qy qz",
    "euler_xyz": "roll pitch yaw",
    "rotvec": "rx ry rz",
    "matrix": "r00 r01 r02 r10 r11 r12 r20 r21 r22",
    "rot6d_rows": "r00 r01 r02 r10 r11 r12",
    "rot6d_columns": "r00 r10 r20 r01 r11 r21",
}


@dataclass(frozen=True)
class Rotation(Transform):
    """Rewrite the rotation within each step in another form. The other dimensions stay.

    - "quat_xyzw" and "quat_wxyz": a quaternion, with its real part last or first.
    - "euler_xyz": angles in radians about the fixed x, y and z axes, as scipy's "xyz".
    - "rotvec": the axis, times the angle in radians.
    - "matrix": the matrix's nine values, row by row.
    - "rot6d_rows" and "rot6d_columns": its first two rows or columns, one after the other.

    Quaternions are normalised and 6D forms orthogonalised, so a policy's output is accepted. Values
    that are no rotation, such as a quaternion of zeros or NaN, raise `UsageError` when they are
    read. The result is float64 if the field is, and otherwise float32.

    Args:
        source: The form that the field has.
        target: The form to give it.
        start: The rotation's first dimension, by name or number.

    Example:
        >>> to_6d = rr.transforms.Rotation("euler_xyz", "rot6d_rows", start=1)
        >>> to_6d([[7.0, 0.0, 0.0, 0.0]]).tolist()
        [[7.0, 1.0, 0.0, 0.0, 0.0, 1.0, 0.0]]
    """

    source: str
    target: str
    start: Dim = field(default=0, kw_only=True)

    def __post_init__(self) -> None:
        require_form(self.source)
        require_form(self.target)
        vars(self).update(start=as_dim("start", self.start))

    def fitted_to(self, step: Spec, meaning: Meaning) -> Rotation:
        """Return the transform with `start` as a number, or raise `UsageError`."""
        start = self._start(step, meaning.names)
        require_order(self.source, meaning.names and meaning.names[start:][:4])
        return self if start == self.start else replace(self, start=start)

    def meaning(self, before: Meaning) -> Meaning:
        """Return what the result means. New dimensions are named like `left_qx` or `left_r00`."""
        if before.names is None or isinstance(self.start, str):
            return shifted(Meaning(before.role))
        stop = self.start + WIDTHS[self.source]
        front, own, back = (
            before.names[: self.start],
            before.names[self.start : stop],
            before.names[stop:],
        )
        shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*own, strict=False))
        prefix = re.sub(r"[^\W_]+$", "", "".join(letters[0] for letters in shared))
        new = [prefix + name for name in _NAMES[self.target].split()]
        if not set(new).isdisjoint(front + back):
            new = [f"{name}_{self.start}" for name in new]
        return shifted(Meaning(before.role, (*front, *new, *back)))

    def spec(self, step: Spec) -> Spec:
        """Describe the result for such a step, or raise `UsageError` if it does not fit."""
        self._start(step, None)
        width = width_of(step) - WIDTHS[self.source] + WIDTHS[self.target]
        return Spec((*step.shape[:-1], width), result_dtype(step))

    def apply(self, data: Array, take: Rows, out: Array, put: Rows, *others: Array) -> None:
        """Compute `out[put[i]]` from `data[take[i]]`."""
        out[put] = self._converted(data.take(take, 0), self.source, self.target)

    def __call__(self, steps: ArrayLike, *others: ArrayLike) -> Array:
        """Return the new form of one step, or of steps under any leading axes."""
        return self._converted(np.asarray(steps), self.source, self.target)

    def inverse(self, values: ArrayLike) -> Array:
        """Turn values in the target's form, under any leading axes, back into the source's."""
        return self._converted(np.asarray(values), self.target, self.source)

    def undo(self, values: Array, step: Spec) -> Array:
        """Turn steps of the result back into such steps."""
        return self.inverse(values)

    def _start(self, step: Spec, names: Names) -> int:
        require_numbers(step)
        if self.source == "matrix" and step.shape[-2:] == (3, 3):
            raise UsageError(f"a matrix has to lie along the last axis: Reshape {step} to 9 first")
        return start_of(self.start, self.source, WIDTHS[self.source], width_of(step), names)

    def _converted(self, values: Array, source: str, target: str) -> Array:
        width = (1, *values.shape)[-1]
        stored = Spec([width - WIDTHS[source] + WIDTHS[self.source]], values.dtype)
        start, rows = self._start(stored, None), values.reshape(-1, width)
        result, is_valid = convert_rotations(rows, source, target, start)
        if not is_valid.all():
            raise UsageError(no_rotation(rows[is_valid.argmin(), start:], source))
        return result.reshape(*values.shape[:-1], result.shape[1])


def require_form(form: str) -> None:
    """Raise a `UsageError` unless rotations have such a form."""
    if form in ("rot6d", "quat"):
        choices = " or ".join(repr(name) for name in WIDTHS if name.startswith(form))
        raise UsageError(f"{form!r} has two conventions, and both are in use: pass {choices}")
    if not isinstance(form, str) or form not in WIDTHS:
        raise unknown_name("form of rotation", form, list(WIDTHS))


def require_order(form: str, names: Sequence[str] | None) -> None:
    """Refuse one order of a quaternion if its dimensions' names show the other."""
    shown = "quat_" + "".join(name[-1:].lower() for name in names or ())
    if form.startswith("quat") and shown in WIDTHS and shown != form:
        raise UsageError(f"the dimensions {list(names or ())} are a {shown}, not a {form}")


def start_of(start: Dim, what: str, needed: int, width: int, names: Names) -> int:
    """Return where some consecutive dimensions begin, or raise `UsageError` if they do not fit."""
    (first,) = positions("start", [start], width, names)
    if first + needed > width:
        raise UsageError(
            f"a {what} takes {needed} dimensions from {start!r} on, but the last axis has {width}"
        )
    return first


def no_rotation(values: Array, form: str) -> str:
    """Return the complaint about a rotation at the start of some values."""
    return f"{values[: WIDTHS[form]].tolist()} is no rotation in the form {form}"
