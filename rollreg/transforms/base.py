"""What every transform provides."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from rollreg.roles.vocabulary import ACTIONS, Meaning
from rollreg.spec import Array, Rows, Spec


class Transform(ABC):
    """Map each step of a field to a new array, as `Dataset.map` reads it.

    To write one, subclass this and define `spec` and `apply`. It has to pickle, to give the same
    result every time, and to allow calls from several threads at once. For a plain numpy function,
    `rollreg.transforms.Apply` is enough.
    """

    @property
    def reads(self) -> tuple[str, ...]:
        """Return the names of the other fields that `apply` needs, such as a mask."""
        return ()

    @abstractmethod
    def spec(self, step: Spec) -> Spec:
        """Describe the result for one step.

        Args:
            step: The shape, dtype and kind of a step of the field. A dimension that differs
                between episodes is None, and `spec` is then asked again for each shape that comes.

        Raises:
            UsageError: The transform cannot take such steps.
        """

    @abstractmethod
    def apply(self, data: Array, take: Rows, out: Array, put: Rows, *others: Array) -> None:
        """Compute `out[put[i]]` from `data[take[i]]`, for every i.

        Args:
            data: Stored steps along the first axis, which must not be changed.
            take: The rows of `data` to transform. They may repeat and come in any order.
            out: The array to write into, whose steps are as `spec` describes them.
            put: The row of `out` for each of `take`.
            *others: An array for each field in `reads`, whose row i goes with `take[i]`.
        """

    def fitted_to(self, step: Spec, meaning: Meaning) -> Transform:
        """Return the transform to run on a field with this role and these names of dimensions.

        This is where dimensions that were chosen by name become numbers. By default, it is itself.

        Raises:
            UsageError: The field lacks such a name.
        """
        return self

    def meaning(self, before: Meaning) -> Meaning:
        """Return what the result means. It is asked of the transform that `fitted_to` returned.

        By default the names of the dimensions are dropped, and an action is of unknown kind.
        """
        return Meaning("action" if before.role in ACTIONS else before.role)

    def __call__(self, steps: ArrayLike, *others: ArrayLike) -> Array:
        """Transform a plain array, and return the result as a new one.

        Args:
            steps: Steps along the first axis. For one image, pass `image[None]`.
            *others: An array of as many steps for each field in `reads`.
        """
        data = np.asarray(steps)
        return self._into_new_array(data, self.spec(Spec(data.shape[1:], data.dtype)), *others)

    def _into_new_array(self, data: Array, result: Spec, *others: ArrayLike) -> Array:
        out, rows = np.empty((len(data), *result.fixed_shape), result.dtype), np.arange(len(data))
        self.apply(data, rows, out, rows, *map(np.asarray, others))
        return out


def shifted(meaning: Meaning) -> Meaning:
    """Return the meaning of values that no longer add up, which matters only for a delta action."""
    return meaning._replace(role="action") if meaning.role == "action:delta" else meaning
