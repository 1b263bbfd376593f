"""What every transform provides."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from rollreg.spec import Array, Rows, Spec


class Transform(ABC):
    """A picklable value that maps each step of a field to a new array.

    It must give the same result every time, and is called from several threads at once.
    """

    @property
    def reads(self) -> tuple[str, ...]:
        """The other fields that it needs, such as a mask."""
        return ()

    @abstractmethod
    def spec(self, step: Spec) -> Spec:
        """Describe the result for such a step, or raise `UsageError` if it does not fit."""

    @abstractmethod
    def apply(self, data: Array, take: Rows, out: Array, put: Rows, *others: Array) -> None:
        """Compute `out[put[i]]` from `data[take[i]]`, and from row i of each of `reads`."""

    def __call__(self, steps: ArrayLike, *others: ArrayLike) -> Array:
        """Transform an array with steps along its first axis. `others` are those of `reads`."""
        data = np.asarray(steps)
        result = self.spec(Spec(data.shape[1:], data.dtype))
        out, rows = np.empty((len(data), *result.fixed_shape), result.dtype), np.arange(len(data))
        self.apply(data, rows, out, rows, *map(np.asarray, others))
        return out
