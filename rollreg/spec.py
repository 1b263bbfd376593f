"""The description of one field."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rollreg.errors import UsageError, WrongTypeError

Array: TypeAlias = NDArray[Any]
Rows: TypeAlias = NDArray[np.int64]
Batch: TypeAlias = dict[str, Array]
Kind: TypeAlias = Literal["array", "image", "text"]


def as_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """Return `np.dtype(dtype)`, also for "bfloat16". Only that imports ml_dtypes, which is slow."""
    if isinstance(dtype, str) and dtype == "bfloat16":
        import ml_dtypes

        dtype = ml_dtypes.bfloat16
    try:
        return np.dtype(dtype)
    except TypeError as error:
        raise WrongTypeError(f"expected a dtype, such as 'float32': {error}") from None


def is_bfloat16(dtype: np.dtype[Any]) -> bool:
    """Return whether `dtype` is bfloat16."""
    return dtype.type.__name__ == "bfloat16"


def is_float(dtype: np.dtype[Any]) -> bool:
    """Return whether `dtype` is a floating-point type, counting bfloat16 as numpy does not."""
    return dtype.kind == "f" or is_bfloat16(dtype)


@dataclass(frozen=True, init=False)
class Spec:
    """The shape, dtype and kind of one sample of a field.

    Attributes:
        shape: A dimension that differs between episodes is None.
        dtype: Always in native byte order. Text has dtype `object`, and holds `str`.
        kind: "array", "image" or "text". An image is (H, W) or (..., H, W, C).
        channels_first: Whether an image is (..., C, H, W) instead.

    Example:
        >>> print(rr.Spec((None, 84, 3), "uint8", "image"))
        uint8 (?, 84, 3) image
    """

    shape: tuple[int | None, ...]
    dtype: np.dtype[Any]
    kind: Kind
    channels_first: bool

    def __init__(
        self,
        shape: Sequence[int | None],
        dtype: DTypeLike,
        kind: Kind = "array",
        channels_first: bool = False,
    ) -> None:
        if kind not in ("array", "image", "text"):
            raise UsageError(f"a field's kind is 'array', 'image' or 'text', not {kind!r}")
        dtype = as_dtype(dtype)
        if kind == "text" or dtype.kind in "OUST":
            dtype, kind = np.dtype(object), "text"
        elif not dtype.isnative:
            dtype = dtype.newbyteorder("=")
        try:
            sizes = tuple(None if n is None else int(n) for n in shape)
        except (TypeError, ValueError):
            raise WrongTypeError(f"a shape is a tuple such as (7,) or (), not {shape!r}") from None
        object.__setattr__(self, "shape", sizes)
        object.__setattr__(self, "dtype", dtype)
        object.__setattr__(self, "kind", kind)
        object.__setattr__(self, "channels_first", channels_first)

    @classmethod
    def infer(cls, shape: Sequence[int], dtype: DTypeLike) -> Spec:
        """Return the spec of a step of unknown kind.

        uint8 (H, W, 1, 3 or 4) is an image. So is (1 or 3, H, W), if H and W are at least 8.
        """
        if as_dtype(dtype) != np.uint8 or len(shape) != 3:
            return cls(shape, dtype)
        if shape[2] in (1, 3, 4):
            return cls(shape, dtype, "image")
        is_planar = shape[0] in (1, 3) and min(size or 0 for size in shape[1:]) >= 8
        return cls(shape, dtype, "image" if is_planar else "array", is_planar)

    @property
    def varies(self) -> bool:
        """Whether the shape differs between episodes."""
        return None in self.shape

    @property
    def fixed_shape(self) -> tuple[int, ...]:
        """The shape, with 0 for each dimension that varies."""
        return tuple(n or 0 for n in self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes of one sample, counting a dimension that varies as 1."""
        return math.prod(1 if n is None else n for n in self.shape) * self.dtype.itemsize

    @property
    def channel_axis(self) -> int | None:
        """The axis of an image's channels, counted from the end, or None if it has no such axis."""
        if self.kind != "image" or len(self.shape) < 3:
            return None
        return -3 if self.channels_first else -1

    def admits(self, shape: Sequence[int]) -> bool:
        """Return whether a sample may have this shape."""
        return shape == self.shape or (
            len(shape) == len(self.shape)
            and all(want in (None, got) for want, got in zip(self.shape, shape, strict=True))
        )

    def holds(self, steps: Array) -> bool:
        """Return whether an array (steps, ...) has this shape, and fits this dtype without loss."""
        stored = Spec((), steps.dtype).dtype
        return self.admits(steps.shape[1:]) and _holds(self.dtype, stored)

    def widen(self, other: Spec) -> Spec | None:
        """Return the spec that holds samples of both without loss, or None if there is none."""
        if self == other:
            return self
        dtype = _common_dtype(self.dtype, other.dtype)
        if dtype is None or len(self.shape) != len(other.shape):
            return None
        shape = tuple(a if a == b else None for a, b in zip(self.shape, other.shape, strict=True))
        if (self.kind, self.channels_first) != (other.kind, other.channels_first):
            return Spec(shape, dtype)
        return replace(self, shape=shape, dtype=dtype)

    def __str__(self) -> str:
        shape = str(self.shape).replace("None", "?")
        if self.kind == "text":
            return f"text {shape}" if self.shape else "text"
        return f"{self.dtype.name} {shape}" + (" image" if self.kind == "image" else "")


def with_leading_axis(spec: Spec, size: int) -> Spec:
    """Return the spec of `size` steps of `spec` in one array, such as a window."""
    return Spec((size, *spec.shape), spec.dtype, spec.kind, spec.channels_first)


def padding_value(dtype: np.dtype[Any]) -> object:
    """Return what stands for a missing step: zero, or empty text."""
    return "" if dtype.hasobject else 0


def _common_dtype(a: np.dtype[Any], b: np.dtype[Any]) -> np.dtype[Any] | None:
    if a == b:
        return a
    if a.hasobject or b.hasobject:
        return None
    common = np.result_type(*(np.float32 if is_bfloat16(dtype) else dtype for dtype in (a, b)))
    rounds = common.kind in "fc" and any(d.kind in "iu" and d.itemsize == 8 for d in (a, b))
    return None if rounds else common


def _holds(wide: np.dtype[Any], narrow: np.dtype[Any]) -> bool:
    common = _common_dtype(wide, narrow)
    return common is not None and common == wide


def common_spec(specs: Iterable[Spec]) -> Spec | None:
    """Return the spec that holds samples of all the specs without loss, or None if none does."""
    common, *others = specs
    for other in others:
        if (wider := common.widen(other)) is None:
            return None
        common = wider
    return common


def as_steps(values: Any) -> Array:
    """Return a user's values as an array of numbers, or of `str` objects. Arrays are not copied."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise UsageError(f"expected steps that all have one shape: {error}") from error
    if array.ndim == 0 or array.dtype.kind in "biufc" or is_bfloat16(array.dtype):
        return array
    # Going by numpy's fixed-width text would drop trailing NULs, and turn numbers into text.
    objects = np.asarray(values, object)
    if not all(isinstance(item, str) for item in objects.flat):
        raise UsageError(f"expected an array of numbers or of str, not of {array.dtype}")
    return objects
