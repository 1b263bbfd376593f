"""Shuffling that gives the same order on every machine and in every release."""

import numpy as np

from rollreg.errors import UsageError
from rollreg.spec import Rows


def permutation(count: int, seed: int, epoch: int = 0) -> Rows:
    """A shuffle of `range(count)`.

    numpy freezes the stream of `RandomState`, but not that of `Generator`. A saved loader state
    has to outlive an upgrade of numpy.
    """
    if max(seed, epoch) >= 1 << 64:
        raise UsageError(f"a seed or an epoch must be below 2**64, not {max(seed, epoch)}")
    words = [*divmod(seed, 1 << 32), *divmod(epoch, 1 << 32)]
    return np.random.RandomState(words).permutation(count)
