"""Actions as offsets from where the robot is."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from rollreg.errors import UsageError
from rollreg.kernels.offsets import offset_by
from rollreg.spec import Array, is_bfloat16, is_float
from rollreg.transforms.anchored import AnchoredTransform, partners_by_name
from rollreg.transforms.dimensions import Dims, as_dims, positions, width_of
from rollreg.transforms.samples import Window


class _Pairs(NamedTuple):
    """The field's dimensions that change, their partners in the reference, and the angles."""

    dims: tuple[int, ...]
    partners: tuple[int, ...]
    angles: tuple[int, ...]


class Relative(AnchoredTransform):
    """Subtract another field's value at the anchor from every step of a field's window.

    This turns absolute targets into offsets from where the robot is now. Zero padding stays zero.

    If `to` has each of the field's names that is not skipped, dimensions are paired by name, and
    the widths may differ. If it has none of them, they are paired by position. Anything between
    raises `UsageError`.

    Args:
        field: The field to change, such as "action".
        to: The field to subtract, such as "state". If it has a window too, that has to include
            offset 0.
        skip: The dimensions to leave as they are, by name or number, such as a gripper.
        wrap: The dimensions that are angles in radians. Their differences lie within ±π. So does
            an angle that `inverse` gives, if its anchor does.

    Example:
        >>> steps = rr.from_episodes([{"state": [[1.0, 0.0]] * 2, "action": [[3.0, 1.0]] * 2}])
        >>> relative = rr.transforms.Relative("action", to="state", skip=[-1])
        >>> sample = steps.windows({"action": range(2)}).map_samples(relative)[0]
        >>> sample["action"].tolist()
        [[2.0, 1.0], [2.0, 1.0]]
        >>> relative.inverse(sample["action"], sample["state"]).tolist()
        [[3.0, 1.0], [3.0, 1.0]]
    """

    def __init__(self, field: str, to: str, skip: Dims = (), *, wrap: Dims = ()) -> None:
        super().__init__(field, to)
        self.skip, self.wrap = as_dims("skip", skip), as_dims("wrap", wrap)

    def options(self) -> dict[str, Any]:
        """Return the keyword arguments that make this transform again."""
        return {"field": self.field, "to": self.to, "skip": self.skip, "wrap": self.wrap}

    def _plan(self, field: Window, to: Window) -> _Pairs:
        width, names = width_of(field.step), field.meaning.names
        skipped = positions("skip", self.skip, width, names, self.field)
        angles = positions("wrap", self.wrap, width, names, self.field)
        if angles and not is_float(_difference_dtype(field.step.dtype, to.step.dtype)):
            raise UsageError(f"wrap needs floats, not {field.step}: Cast it first")
        changed = [dim for dim in range(width) if dim not in skipped]
        partners = partners_by_name(changed, names, to.meaning.names, "pass them to skip=")
        if partners is None:
            if width != width_of(to.step):
                raise UsageError(
                    f"they need numbers of one shape, not {field.step} and {to.step}, or names in "
                    "common. Set those with with_meta(names=), or use select_dims"
                )
            partners = {dim: dim for dim in changed}
        wrapped = tuple(dim for dim in partners if dim in angles)
        return _Pairs(tuple(partners), tuple(partners.values()), wrapped)

    def _compute(self, values: Array, anchors: Array, plan: _Pairs, *, undo: bool) -> Array:
        dtype = _difference_dtype(values.dtype, anchors.dtype)
        offsets = np.zeros(values.shape[::2], dtype)
        offsets[:, plan.dims] = anchors[:, plan.partners]
        return offset_by(values.astype(dtype, copy=False), offsets, plan.angles, undo=undo)


def _difference_dtype(a: np.dtype[Any], b: np.dtype[Any]) -> np.dtype[Any]:
    """Return a dtype in which a difference of the two neither wraps around nor is refused."""
    if a == b and is_bfloat16(a):
        return a
    common = np.result_type(*(np.float32 if is_bfloat16(dtype) else dtype for dtype in (a, b)))
    return np.result_type(common, np.int8) if common.kind in "ub" else common
