"""What every transform provides."""

from __future__ import annotations

import copy
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from rollreg.errors import UsageError
from rollreg.roles.vocabulary import ACTIONS, Meaning
from rollreg.spec import Array, Rows, Spec
from rollreg.support.randomness import Keys, derive_keys, fresh_seed

T = TypeVar("T")


class Transform(ABC):
    """Map each step of a field to a new array, as `Dataset.map` reads it.

    To write one, subclass this and define `spec` and `apply`. It has to pickle, to allow calls
    from several threads at once, and to give the same result every time. A random one sets
    `key_count`, and draws from the keys that `apply` then gets. For a plain numpy function,
    `rollreg.transforms.Apply` is enough.
    """

    @property
    def reads(self) -> tuple[str, ...]:
        """Return the names of the other fields that `apply` needs, such as a mask."""
        return ()

    @property
    def key_count(self) -> int:
        """Return how many random keys `apply` needs for each step: 1 if it is random, or else 0.

        Keys follow from the loader's seed, and the steps of one sample get the same ones. Turn
        them into numbers with `rollreg.transforms.uniform`, or seed a generator with one.
        """
        return 0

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
            *others: An array for each field in `reads`, whose row i goes with `take[i]`. For a
                random transform, the keys come after those, as uint64 (len(take), key_count).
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
        result, rows = self.spec(Spec(data.shape[1:], data.dtype)), np.arange(len(data))
        out = np.empty((len(data), *result.fixed_shape), result.dtype)
        keys = [fresh_keys(len(data), self.key_count)] if self.key_count else []
        self.apply(data, rows, out, rows, *map(np.asarray, others), *keys)
        return out

    def without_randomness(self, step: Spec) -> Sequence[Transform]:
        """Return the transforms that a robot runs on such steps in place of this one.

        Raises:
            UsageError: It is random, and does not define this method.
        """
        if self.key_count:
            raise UsageError(
                f"{self!r} is random, and has no method without_randomness to say what a robot "
                "should do. Take the pipeline from the same view without it"
            )
        return [self]

    def undo(self, values: Array, step: Spec) -> Array:
        """Turn a policy's output back into what the field held, for `Pipeline.act`.

        Args:
            values: Steps of the result along the first axis, which must not be changed.
            step: The spec of a step that the transform is given.

        Raises:
            UsageError: It cannot be undone, which is the default.
        """
        raise UsageError(f"{type(self).__name__} cannot be undone: it has no method undo")

    def options(self) -> dict[str, Any]:
        """Return the keyword arguments that make this transform again, for a saved pipeline.

        They are numbers, text, None, dtypes, or lists or arrays of those. By default, they are the
        fields of a dataclass.

        Raises:
            UsageError: The class is no dataclass, and does not define this method.
        """
        return dataclass_options(self)


def dataclass_options(transform: object) -> dict[str, Any]:
    """Return the fields of a dataclass that its constructor takes."""
    if not dataclasses.is_dataclass(transform):
        raise UsageError(f"{type(transform).__name__} has to be a dataclass, or define options()")
    return {f.name: getattr(transform, f.name) for f in dataclasses.fields(transform) if f.init}


def fresh_keys(steps: int, key_count: int) -> Keys:
    """Return keys for one unseeded draw, which all the steps share."""
    return np.tile(derive_keys(fresh_seed(), np.arange(key_count)), (steps, 1))


def changed(transform: T, **attributes: Any) -> T:
    """Return a copy of a frozen transform, of the same class, with some other attributes."""
    result = copy.copy(transform)
    vars(result).update(attributes)
    return result


def shifted(meaning: Meaning) -> Meaning:
    """Return the meaning of values that no longer add up, which matters only for a delta action."""
    return meaning._replace(role="action") if meaning.role == "action:delta" else meaning
