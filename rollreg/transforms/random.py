"""What a transform provides if it draws random numbers."""

from abc import abstractmethod

import numpy as np

from rollreg.spec import Array, Rows
from rollreg.support.randomness import Keys, derive_keys, fresh_seed
from rollreg.transforms.base import Transform


class RandomTransform(Transform):
    """A transform whose random draws follow from keys that the read hands to it.

    The steps of one sample get the same keys, so the frames of a window move together.
    """

    @property
    def _key_count(self) -> int:
        """The keys that it needs for each step: one for each random stage that is fused in it."""
        return 1

    @abstractmethod
    def _apply_with_keys(self, data: Array, take: Rows, out: Array, put: Rows, keys: Keys) -> None:
        """Do what `apply` does, drawing for `data[take[i]]` from `keys[i]`, a row of keys."""

    def apply(self, data: Array, take: Rows, out: Array, put: Rows, *others: Array) -> None:
        """Transform the steps as one sample, with a fresh draw that they all share."""
        keys = derive_keys(fresh_seed(), np.arange(self._key_count))
        self._apply_with_keys(data, take, out, put, np.tile(keys, (len(take), 1)))


def key_count(transform: Transform) -> int:
    """Return how many keys a transform needs for each step, which is 0 unless it is random."""
    return transform._key_count if isinstance(transform, RandomTransform) else 0


def apply_with_keys(
    transform: RandomTransform, data: Array, take: Rows, out: Array, put: Rows, keys: Keys
) -> None:
    """Run a random transform with keys (len(take), key_count(transform)) that fix its draws."""
    if type(transform).apply is not RandomTransform.apply:  # A user's subclass draws for itself.
        transform.apply(data, take, out, put)
    else:
        transform._apply_with_keys(data, take, out, put, keys)
