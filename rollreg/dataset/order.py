"""Shuffling that gives the same order on every machine and in every release."""

import numpy as np

from rollreg.errors import UsageError
from rollreg.spec import Rows
from rollreg.support.values import whole_number


def checked_seed(name: str, value: object) -> int:
    """Return a seed or an epoch as `permutation` takes it."""
    if (number := whole_number(name, value)) >= 1 << 64:
        raise UsageError(f"{name} must be below 2**64, not {number}")
    return number


def permutation(count: int, seed: int, epoch: int = 0) -> Rows:
    """A shuffle of `range(count)`.

    numpy freezes the stream of `RandomState`, but not that of `Generator`. A saved loader state
    has to outlive an upgrade of numpy.
    """
    words = [*divmod(seed, 1 << 32), *divmod(epoch, 1 << 32)]
    return np.random.RandomState(words).permutation(count)
