"""Transforms that need no kernel of their own."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from rollreg import kernels
from rollreg.errors import UsageError
from rollreg.spec import Array, Rows, Spec
from rollreg.support.values import whole_number
from rollreg.transforms.base import Transform


@dataclass(frozen=True, init=False)
class Reshape(Transform):
    """Give each step another shape, in C order. One dimension may be -1."""

    shape: tuple[int, ...]

    def __init__(self, shape: int | Sequence[int]) -> None:
        sizes = tuple(whole_number("a dimension", n, -1) for n in np.atleast_1d(shape))
        if sizes.count(-1) > 1:
            raise UsageError(f"only one dimension of {sizes} can be -1")
        object.__setattr__(self, "shape", sizes)

    def spec(self, step: Spec) -> Spec:
        if step.varies:
            return Spec([None if n == -1 else n for n in self.shape], step.dtype)
        size, known = math.prod(step.fixed_shape), abs(math.prod(self.shape))
        shape = [size // max(known, 1) if n == -1 else n for n in self.shape]
        if math.prod(shape) != size:
            raise UsageError(f"cannot reshape {step} to {self.shape}")
        return Spec(shape, step.dtype)

    def apply(self, data: Array, take: Rows, out: Array, put: Rows, *others: Array) -> None:
        kernels.gather(data, take, out=out.reshape(len(out), *data.shape[1:]), put=put)


@dataclass(frozen=True)
class Apply(Transform):
    """Run a numpy function that maps (steps, ...) to (steps, ...), each step on its own.

    It is called once on zeros, to learn the shape and dtype of its result. For worker processes,
    it has to be picklable.
    """

    function: Callable[[Array], Array]

    def spec(self, step: Spec) -> Spec:
        if step.varies:
            raise UsageError(f"Apply needs steps of one shape, not {step}: subclass Transform")
        blank = np.full((1, *step.fixed_shape), "" if step.kind == "text" else 0, step.dtype)
        with np.errstate(all="ignore"):
            result = self._run(blank)
        if result.shape[1:] == step.shape and step.kind == "image":
            return Spec(step.shape, result.dtype, "image", step.channels_first)
        return Spec.infer(result.shape[1:], result.dtype)

    def apply(self, data: Array, take: Rows, out: Array, put: Rows, *others: Array) -> None:
        result = self._run(kernels.gather(data, take))
        found, declared = Spec(result.shape[1:], result.dtype), Spec(out.shape[1:], out.dtype)
        if found != declared:
            raise UsageError(f"{self.function!r} gave {declared} for zeros, but now {found}")
        out[put] = result

    def _run(self, steps: Array) -> Array:
        result = np.asarray(self.function(steps))
        if result.shape[:1] != steps.shape[:1]:
            raise UsageError(f"{self.function!r} turned {len(steps)} steps into {result.shape}")
        return result
