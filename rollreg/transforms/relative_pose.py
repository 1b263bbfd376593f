"""End-effector poses in the frame of the robot's current pose."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from rollreg.kernels.rotations import WIDTHS, compose_poses, convert_rotations
from rollreg.spec import Array
from rollreg.transforms.anchored import AnchoredTransform, partners_by_name
from rollreg.transforms.dimensions import Dim, as_dim, width_of
from rollreg.transforms.rotation import no_rotation, require_form, require_order, start_of
from rollreg.transforms.samples import Window


class _Places(NamedTuple):
    """Where the poses are.

    Attributes:
        start: The first dimension of the field's pose.
        anchor_dims: The dimensions of the reference's pose.
        may_be_padding: For each step of the field's window, whether it can be zero padding.
    """

    start: int
    anchor_dims: tuple[int, ...]
    may_be_padding: tuple[bool, ...]


class RelativePose(AnchoredTransform):
    """Express each pose in a field's window in the frame of another field's pose at the anchor.

    A pose is a position (x, y, z) followed by a rotation, and becomes inverse(anchor) times itself.
    Other dimensions stay, and so does zero padding. A relative quaternion has a real part of 0 or
    more. For two arms, use one transform for each.

    Args:
        field: The field to change, such as "action".
        to: The field with the reference pose, such as "state". If it has a window too, that has to
            include offset 0.
        rotation: The form of the rotations, as for `Rotation`.
        start: The pose's first dimension, by name or number.
        to_start: The same for `to`. By default, its pose is the dimensions with the same names or,
            if it has none of those, at the same position.
        to_rotation: The form of the rotation of `to`, if that differs.

    Example:
        >>> facing_left = [[1.0, 0.0, 0.0, 0.0, 0.0, np.pi / 2]]
        >>> ahead = [[1.0, 2.0, 0.0, 0.0, 0.0, np.pi / 2]]
        >>> steps = rr.from_episodes([{"state": facing_left, "action": ahead}])
        >>> relative = rr.transforms.RelativePose("action", to="state", rotation="rotvec")
        >>> abs(steps.map_samples(relative)[0]["action"]).round(6).tolist()
        [2.0, 0.0, 0.0, 0.0, 0.0, 0.0]
    """

    def __init__(
        self,
        field: str,
        to: str,
        rotation: str,
        start: Dim = 0,
        *,
        to_start: Dim | None = None,
        to_rotation: str | None = None,
    ) -> None:
        super().__init__(field, to)
        self.rotation, self.to_rotation = rotation, to_rotation or rotation
        require_form(self.rotation)
        require_form(self.to_rotation)
        self.start = as_dim("start", start)
        self.to_start = None if to_start is None else as_dim("to_start", to_start)

    def options(self) -> dict[str, Any]:
        """Return the keyword arguments that make this transform again."""
        names = "field", "to", "rotation", "start", "to_start", "to_rotation"
        return {name: getattr(self, name) for name in names}

    def _plan(self, field: Window, to: Window) -> _Places:
        dims = _pose_dims(field, self.start, self.rotation)
        names, others = field.meaning.names, to.meaning.names
        partners = None
        if self.to_start is None:
            # Rotations in different forms have different names, so the position finds those poses.
            shared = dims if self.to_rotation == self.rotation else dims[:3]
            partners = partners_by_name(shared, names, others, "pass to_start=")
        if partners and len(partners) == len(dims):
            anchor_dims = tuple(partners.values())
        else:
            start = partners[dims[0]] if partners else dims[0]
            chosen = start if self.to_start is None else self.to_start
            anchor_dims = _pose_dims(to, chosen, self.to_rotation)
        is_padded = [field.pad == "zero" and offset != 0 for offset in field.offsets or ()]
        return _Places(dims[0], anchor_dims, tuple(is_padded))

    def _compute(self, values: Array, anchors: Array, plan: _Places, *, undo: bool) -> Array:
        poses, forms = anchors[:, plan.anchor_dims], (self.rotation, self.to_rotation)
        result, is_valid = compose_poses(values, poses, *forms, plan.start, undo=undo)
        if is_valid.all():
            return result
        has_anchor = convert_rotations(poses, self.to_rotation, "quat_xyzw", 3)[1]
        if not has_anchor.all():
            problem = no_rotation(poses[has_anchor.argmin(), 3:], self.to_rotation)
            raise self._refusal(f"in {self.to!r}, {problem}")
        if values.shape[1] == len(plan.may_be_padding):
            is_valid |= np.array(plan.may_be_padding) & ~values.any(-1)
        if not is_valid.all():
            problem = no_rotation(values[~is_valid][0, plan.start + 3 :], self.rotation)
            raise self._refusal(f"in {self.field!r}, {problem}")
        return result


def _pose_dims(field: Window, start: Dim, form: str) -> tuple[int, ...]:
    """Return the dimensions of a pose, or raise `UsageError` if the field has none there."""
    width, names = 3 + WIDTHS[form], field.meaning.names
    first = start_of(start, f"position with a {form}", width, width_of(field.step), names)
    require_order(form, names and names[first + 3 :][:4])
    return tuple(range(first, first + width))
