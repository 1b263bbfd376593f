"""Transforms of whole samples, for `Dataset.map_samples`."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rollreg.errors import UsageError
from rollreg.spec import Array, Spec, is_bfloat16
from rollreg.support.names import require_field_name
from rollreg.support.values import whole_number

Windows = Mapping[str, tuple[Spec, tuple[int | None, ...] | None]]
"""For each field, the spec of one step and the offsets of its window, if it has one."""


class SampleTransform(ABC):
    """A computation on whole samples that says which fields it reads and writes.

    A plain function works in `Dataset.map_samples` too, but then every field has to be read for
    it. With a `SampleTransform`, statistics of the actions decode no image.

    A subclass sets `reads` and `writes`, and defines `__call__`. It has to pickle, and is called
    from several threads at once. Where a written field is padded with zeros, those stay zeros.

    Attributes:
        reads: The names of the fields that it needs.
        writes: The names of the fields that it adds or replaces.

    Example:
        >>> class Speed(rr.transforms.SampleTransform):
        ...     reads, writes = ("x",), ("speed",)
        ...
        ...     def __call__(self, batch):
        ...         return {"speed": batch["x"][:, 1] - batch["x"][:, 0]}
        >>> pairs = rr.from_episodes([{"x": [1, 2, 4, 8]}]).windows({"x": [0, 1]})
        >>> pairs.map_samples(Speed())[:]["speed"].tolist()
        [1, 2, 4]
    """

    reads: Sequence[str]
    writes: Sequence[str]

    @abstractmethod
    def __call__(self, batch: Mapping[str, Array]) -> Mapping[str, ArrayLike]:
        """Return a dict that has the fields in `writes`, each an array (samples, ...).

        Args:
            batch: The fields in `reads`. Leave their arrays as they are. For random numbers, give
                this method a second parameter, which receives a `numpy.random.Generator`.
        """

    def _fitted(self, fields: Windows) -> SampleTransform:
        """Return the transform to run on samples with these fields, or raise `UsageError`."""
        return self


def fitted(transform: SampleTransform, fields: Windows) -> SampleTransform:
    """Return a transform prepared for samples with these fields, or raise `UsageError`."""
    return transform._fitted(fields)


class Relative(SampleTransform):
    """Subtract another field's value at the anchor from every step of a field's window.

    This turns absolute targets into offsets from where the robot is now. Zero padding stays zero.

    Args:
        field: The field to change, such as "action".
        to: The field to subtract, such as "state", whose steps have the same shape. If it has a
            window too, that has to include offset 0.
        skip: Positions on the last axis to leave as they are, such as `[-1]` for a gripper.

    Example:
        >>> steps = rr.from_episodes([{"state": [[1.0, 0.0]] * 2, "action": [[3.0, 1.0]] * 2}])
        >>> relative = rr.transforms.Relative("action", to="state", skip=[-1])
        >>> sample = steps.windows({"action": range(2)}).map_samples(relative)[0]
        >>> sample["action"].tolist()
        [[2.0, 1.0], [2.0, 1.0]]
        >>> relative.inverse(sample["action"], sample["state"]).tolist()
        [[3.0, 1.0], [3.0, 1.0]]
    """

    def __init__(self, field: str, to: str, skip: int | Sequence[int] = ()) -> None:
        require_field_name(field)
        require_field_name(to)
        self._field, self._to = field, to
        self._skip = [whole_number("a dimension to skip", n, None) for n in np.ravel(skip).tolist()]
        self._anchor: int | None = None  # Where offset 0 is in the window of `to`, if it has one.
        self._step_axes = 1  # How many axes one step has. A dataset sets both of these.
        self.reads, self.writes = tuple(dict.fromkeys([field, to])), (field,)

    def _fitted(self, fields: Windows) -> Relative:
        (step, _), (reference, offsets) = fields[self._field], fields[self._to]
        problem = f"cannot make {self._field!r} relative to {self._to!r}"
        if step.shape != reference.shape or "text" in (step.kind, reference.kind):
            raise UsageError(
                f"{problem}: they need numbers of one shape, not {step} and {reference}"
            )
        if offsets is not None and 0 not in offsets:
            raise UsageError(f"{problem}: the window of {self._to!r} lacks the anchor, or it moves")
        self._require_skip_fits(step.shape)
        result = copy.copy(self)
        result._step_axes = len(step.shape)
        result._anchor = None if offsets is None else offsets.index(0)
        return result

    def __call__(self, batch: Mapping[str, Array]) -> dict[str, Array]:
        """Return `{field: relative values}` for a batch, whose arrays are (samples, ...)."""
        reference = batch[self._to] if self._anchor is None else batch[self._to][:, self._anchor]
        values, reference = self._aligned(batch[self._field], reference)
        return {self._field: values - reference}

    def inverse(self, values: ArrayLike, reference: ArrayLike) -> Array:
        """Turn relative values, such as a policy's output, back into absolute ones.

        Args:
            values: (..., steps, width), or without the axis of steps.
            reference: The field `to` at the anchor, (..., width), with the same leading axes.

        Raises:
            UsageError: The shapes do not fit each other.
        """
        relative, anchor = self._aligned(np.asarray(values), np.asarray(reference))
        return np.asarray(relative + anchor)

    def _aligned(self, values: Array, reference: Array) -> tuple[Array, Array]:
        """Return both in one dtype, with the reference zero where skipped, ready to broadcast."""
        anchor = np.array(reference, _difference_dtype(values.dtype, reference.dtype))
        if self._skip:
            self._require_skip_fits(anchor.shape)
            anchor[..., self._skip] = 0
        if values.shape != anchor.shape:
            anchor = np.expand_dims(anchor, self._window_axis(values.shape, anchor.shape))
        return values.astype(anchor.dtype, copy=False), anchor

    def _window_axis(self, shape: tuple[int, ...], reference: tuple[int, ...]) -> int:
        """Return the axis that `shape` has beyond the reference's, trying the usual one first."""
        usual = max(0, len(reference) - self._step_axes)
        for axis in (usual, *range(len(shape))):
            if shape[:axis] + shape[axis + 1 :] == reference:
                return axis
        if len(reference) == 1 and shape[-1:] == reference:  # One reference for a whole batch.
            return 0
        raise UsageError(f"values of shape {shape} do not fit a reference of shape {reference}")

    def _require_skip_fits(self, shape: Sequence[int | None]) -> None:
        width = (shape[-1] or 0) if shape else 0
        if any(not -width <= position < width for position in self._skip):
            raise UsageError(f"skip={self._skip} does not fit {self._field!r}, of width {width}")

    def __repr__(self) -> str:
        return f"Relative({self._field!r}, to={self._to!r}, skip={self._skip})"


def _difference_dtype(a: np.dtype[Any], b: np.dtype[Any]) -> np.dtype[Any]:
    """Return a dtype in which a difference of the two neither wraps around nor is refused."""
    if a == b and is_bfloat16(a):
        return a
    common = np.result_type(*(np.float32 if is_bfloat16(dtype) else dtype for dtype in (a, b)))
    return np.result_type(common, np.int8) if common.kind in "ub" else common
