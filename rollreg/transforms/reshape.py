"""Giving each step another shape."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rollreg import kernels
from rollreg.errors import UsageError
from rollreg.roles.vocabulary import Meaning
from rollreg.spec import Array, Rows, Spec
from rollreg.support.values import whole_number
from rollreg.transforms.base import Transform


@dataclass(frozen=True, init=False)
class Reshape(Transform):
    """Give each step another shape, with its values in the same (C) order.

    Args:
        shape: The shape of one step of the result. One dimension may be -1, for the rest.
    """

    shape: tuple[int, ...]

    def __init__(self, shape: int | Sequence[int]) -> None:
        sizes = tuple(whole_number("a dimension", n, -1) for n in np.atleast_1d(shape).tolist())
        if sizes.count(-1) > 1:
            raise UsageError(f"only one dimension of {sizes} can be -1")
        object.__setattr__(self, "shape", sizes)

    def spec(self, step: Spec) -> Spec:
        """Describe the result for such a step, or raise `UsageError` if it does not fit."""
        if step.varies:
            return Spec([None if n == -1 else n for n in self.shape], step.dtype)
        size, known = math.prod(step.fixed_shape), abs(math.prod(self.shape))
        shape = [size // max(known, 1) if n == -1 else n for n in self.shape]
        if math.prod(shape) != size:
            raise UsageError(f"cannot reshape {step} to {self.shape}")
        return Spec(shape, step.dtype)

    def meaning(self, before: Meaning) -> Meaning:
        """Return what the field meant before. Its names stay if its last axis keeps its length."""
        return before

    def undo(self, values: Array, step: Spec) -> Array:
        """Give the steps their shape back."""
        return values.reshape(len(values), *step.fixed_shape)

    def apply(self, data: Array, take: Rows, out: Array, put: Rows, *others: Array) -> None:
        """Compute `out[put[i]]` from `data[take[i]]`."""
        kernels.gather(data, take, out=out.reshape(len(out), *data.shape[1:]), put=put)
