"""Actions as offsets from where the robot is."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from rollreg.errors import UsageError
from rollreg.spec import Array, is_bfloat16, is_float
from rollreg.support.names import abridged
from rollreg.transforms.anchored import AnchoredTransform
from rollreg.transforms.dimensions import Dims, Names, as_dims, is_padding, positions, width_of
from rollreg.transforms.samples import Window


class _Pairs(NamedTuple):
    """For each dimension of the field, its partner in the reference (-1 for none), and its kind."""

    partners: tuple[int, ...]
    is_angle: tuple[bool, ...]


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
        wrap: The dimensions that are angles in radians. Their differences lie within ±π, and so do
            the angles that `inverse` gives.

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

    def _plan(self, field: Window, to: Window) -> _Pairs:
        width, names = width_of(field.step), field.meaning.names
        skipped = positions("skip", self.skip, width, names, self.field)
        angles = positions("wrap", self.wrap, width, names, self.field)
        if angles and not is_float(_difference_dtype(field.step.dtype, to.step.dtype)):
            raise UsageError(f"wrap needs floats, not {field.step}: Cast it first")
        changed = [dim for dim in range(width) if dim not in skipped]
        partners = _partners_by_name(changed, names, to.meaning.names)
        if partners is None:
            if width != width_of(to.step):
                raise UsageError(
                    f"they need numbers of one shape, not {field.step} and {to.step}, or names in "
                    "common. Set those with with_meta(names=), or use select_dims"
                )
            partners = {dim: dim for dim in changed}
        return _Pairs(
            tuple(partners.get(dim, -1) for dim in range(width)),
            tuple(dim in angles and dim in partners for dim in range(width)),
        )

    def _compute(self, values: Array, anchors: Array, plan: _Pairs, *, undo: bool) -> Array:
        dtype = _difference_dtype(values.dtype, anchors.dtype)
        partners, angles = np.array(plan.partners), np.array(plan.is_angle)
        offsets = np.where(partners < 0, 0, anchors[:, partners]).astype(dtype)[:, None]
        result = values.astype(dtype) + offsets if undo else values.astype(dtype) - offsets
        result[..., angles] = (result[..., angles] + np.pi) % (2 * np.pi) - np.pi
        return result

    def __repr__(self) -> str:
        wrap = f", wrap={list(self.wrap)}" if self.wrap else ""
        return f"Relative({self.field!r}, to={self.to!r}, skip={list(self.skip)}{wrap})"


def _partners_by_name(dims: list[int], names: Names, others: Names) -> dict[int, int] | None:
    """Return the position in `others` of each dimension's name, or None to pair by position."""
    if names is None or others is None or names == others:
        return None
    wanted = {dim: names[dim] for dim in dims if not is_padding(names[dim])}
    missing = [name for name in wanted.values() if name not in others]
    if wanted and len(missing) == len(wanted):
        return None
    if missing:
        raise UsageError(
            f"the reference has some of the names, but not {abridged(missing)}: skip those, or "
            "set the names with with_meta(names=)"
        )
    if repeated := [n for n in wanted.values() if names.count(n) > 1 or others.count(n) > 1]:
        raise UsageError(
            f"several dimensions are named {repeated[0]!r}: set the names with with_meta(names=)"
        )
    return {dim: others.index(name) for dim, name in wanted.items()}


def _difference_dtype(a: np.dtype[Any], b: np.dtype[Any]) -> np.dtype[Any]:
    """Return a dtype in which a difference of the two neither wraps around nor is refused."""
    if a == b and is_bfloat16(a):
        return a
    common = np.result_type(*(np.float32 if is_bfloat16(dtype) else dtype for dtype in (a, b)))
    return np.result_type(common, np.int8) if common.kind in "ub" else common
