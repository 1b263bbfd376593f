"""Padding, casting, clipping and binarising values."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from rollreg.errors import UsageError
from rollreg.kernels.stages import Stage
from rollreg.kernels.values import binarize, cast, clip, pad_to
from rollreg.roles.vocabulary import Meaning
from rollreg.spec import Array, Spec, as_dtype, is_float
from rollreg.support.values import real_number, whole_number
from rollreg.transforms.base import shifted
from rollreg.transforms.dimensions import Dim, Dims, as_dims, padded_names, positions, width_of
from rollreg.transforms.staged import StagedTransform


@dataclass(frozen=True, init=False)
class PadTo(StagedTransform):
    """Lengthen the last axis of each step with zeros, so that different robots share one shape.

    Args:
        width: The length of the result's last axis. A step that is longer raises `UsageError`.

    Example:
        >>> rr.transforms.PadTo(4)([[1, 2]]).tolist()
        [[1, 2, 0, 0]]
    """

    width: int

    def __init__(self, width: int) -> None:
        vars(self).update(width=whole_number("width", width, 1))

    def spec(self, step: Spec) -> Spec:
        """Describe the result for such a step, or raise `UsageError` if it does not fit."""
        _require_numbers(self, step)
        if not step.shape:
            raise UsageError(f"PadTo needs an axis to pad, not {step}: put Reshape(1) before it")
        if (step.shape[-1] or 0) > self.width:
            raise UsageError(f"{step} is already wider than PadTo({self.width})")
        return replace(step, shape=(*step.shape[:-1], self.width))

    def meaning(self, before: Meaning) -> Meaning:
        """Return what the result means. The new dimensions are named `pad_<position>`."""
        return before._replace(names=before.names and padded_names(before.names, self.width))

    def undo(self, values: Array, step: Spec) -> Array:
        """Cut the padding off."""
        return values[..., : step.shape[-1]]

    def _stage(self, step: Spec, channels_first: bool) -> Stage:
        return pad_to(step.fixed_shape, step.dtype, self.width)


@dataclass(frozen=True, init=False)
class Cast(StagedTransform):
    """Convert each value to another dtype, as numpy's `astype` does. Nothing is scaled.

    A float loses its fraction on the way to an integer. Where numpy would wrap around, because an
    integer dtype cannot hold a value or the value is NaN, reading raises `UsageError`.

    Args:
        dtype: A bool, integer or float dtype, or its name. "bfloat16" is one too.
    """

    dtype: np.dtype[Any]

    def __init__(self, dtype: DTypeLike) -> None:
        try:
            target = Spec((), as_dtype(dtype)).dtype
        except (TypeError, ValueError):
            target = np.dtype(object)
        if dtype is None or not _is_number(target):
            raise UsageError(f"dtype must be of numbers, such as 'float32', not {dtype!r}")
        vars(self).update(dtype=target)

    def spec(self, step: Spec) -> Spec:
        """Describe the result for such a step, or raise `UsageError` if it does not fit."""
        _require_numbers(self, step)
        return replace(step, dtype=self.dtype)

    def undo(self, values: Array, step: Spec) -> Array:
        """Return the values as they are."""
        return values

    def _stage(self, step: Spec, channels_first: bool) -> Stage:
        return cast(step.fixed_shape, step.dtype, self.dtype)


@dataclass(frozen=True, init=False)
class Clip(StagedTransform):
    """Limit each value to a range. The dtype stays as it is, and NaN stays NaN.

    Args:
        low: The least value: a number, or an array that broadcasts against the last axes of a
            step. None sets no limit. For integers, it is rounded up.
        high: The greatest value, in the same way. For integers, it is rounded down.

    Example:
        >>> rr.transforms.Clip(-1, [1, 5])([[-3.0, 3.0]]).tolist()
        [[-1.0, 3.0]]
    """

    low: Any
    high: Any

    def __init__(self, low: ArrayLike | None = None, high: ArrayLike | None = None) -> None:
        if low is None and high is None:
            raise UsageError("Clip needs low, high or both")
        given = -np.inf if low is None else low, np.inf if high is None else high
        try:
            bounds = [np.asarray(bound) for bound in given]
            in_order = all(_is_number(b.dtype) for b in bounds) and (bounds[0] <= bounds[1]).all()
        except ValueError:  # One is ragged, or their shapes do not broadcast.
            in_order = False
        if not in_order:
            raise UsageError(f"Clip needs numbers with low <= high, not {low!r} and {high!r}")
        vars(self).update(low=_as_tuples(bounds[0]), high=_as_tuples(bounds[1]))

    def spec(self, step: Spec) -> Spec:
        """Describe the result for such a step, or raise `UsageError` if it does not fit."""
        _require_numbers(self, step)
        low, high = self._bounds(step.dtype)
        own = np.broadcast_shapes(low.shape, high.shape)
        ends = zip(reversed(own), reversed(step.shape), strict=False)
        if len(own) > len(step.shape) or any(n != 1 and size not in (n, None) for n, size in ends):
            raise UsageError(f"the bounds of Clip have the shape {own}, which does not fit {step}")
        return step

    def undo(self, values: Array, step: Spec) -> Array:
        """Return the values as they are."""
        return values

    def _stage(self, step: Spec, channels_first: bool) -> Stage:
        return clip(step.fixed_shape, *self._bounds(step.dtype))

    def _bounds(self, dtype: np.dtype[Any]) -> tuple[Array, Array]:
        """Return the bounds as arrays of the data's dtype."""
        if is_float(dtype):
            with np.errstate(over="ignore"):
                low, high = (np.array(b, float).astype(dtype) for b in (self.low, self.high))
            return low, high
        least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        # These stay Python's own numbers, which are exact beyond 2**53.
        round_up = np.vectorize(lambda x: math.ceil(min(max(x, least), most + 1)), [object])
        round_down = np.vectorize(lambda x: math.floor(max(min(x, most), least - 1)), [object])
        low, high = round_up(np.array(self.low, object)), round_down(np.array(self.high, object))
        if np.any(low > high):
            raise UsageError(f"{dtype} has no value within {self}: Cast it first")
        return np.array(low, dtype), np.array(high, dtype)


@dataclass(frozen=True, init=False)
class Binarize(StagedTransform):
    """Set some dimensions, such as a gripper's, to 1 above a threshold and otherwise to 0.

    The dtype stays as it is, and NaN stays NaN.

    Args:
        dims: The dimensions of the last axis, by name or number.
        threshold: The greatest value that gives 0.

    Example:
        >>> rr.transforms.Binarize(-1)([[0.7, 0.7], [0.2, 0.2]]).tolist()
        [[0.7, 1.0], [0.2, 0.0]]
    """

    dims: tuple[Dim, ...]
    threshold: float

    def __init__(self, dims: Dims, threshold: float = 0.5) -> None:
        bound = real_number("threshold", threshold, -math.inf, math.inf)
        vars(self).update(dims=as_dims("dims", dims), threshold=bound)

    def fitted_to(self, step: Spec, meaning: Meaning) -> "Binarize":
        """Return the transform with its dimensions as numbers, or raise `UsageError`."""
        dims = positions("dims", self.dims, width_of(step), meaning.names)
        return self if dims == self.dims else replace(self, dims=dims)

    def meaning(self, before: Meaning) -> Meaning:
        """Return what the result means. A delta action no longer adds up."""
        return shifted(before)

    def spec(self, step: Spec) -> Spec:
        """Describe the result for such a step, or raise `UsageError` if it does not fit."""
        _require_numbers(self, step)
        positions("dims", self.dims, width_of(step), None)
        return step

    def undo(self, values: Array, step: Spec) -> Array:
        """Return the values as they are."""
        return values

    def _stage(self, step: Spec, channels_first: bool) -> Stage:
        dims = positions("dims", self.dims, width_of(step), None)
        return binarize(step.fixed_shape, step.dtype, dims, self.threshold)


def _as_tuples(array: Array) -> Any:
    """Return an array as a number or as nested tuples, which compare and hash by value."""
    return tuple(map(_as_tuples, array)) if array.ndim else array.item()


def _is_number(dtype: np.dtype[Any]) -> bool:
    return (dtype.kind in "biu" or is_float(dtype)) and dtype.itemsize <= 8


def _require_numbers(transform: StagedTransform, step: Spec) -> None:
    if not _is_number(step.dtype):
        raise UsageError(f"{type(transform).__name__} needs real numbers, not {step}")
