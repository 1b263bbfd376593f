"""Shuffling the samples of an epoch, which every first batch has to wait for."""

import numpy as np

from rollreg.kernels.compiler import compiled
from rollreg.spec import Array
from rollreg.support.randomness import permutation, shuffling_stream

_WORTH_A_KERNEL = 1 << 17  # numpy shuffles fewer in 2 ms, and spares loading numba.
_WORDS_AT_ONCE = 1 << 14
_WORD_LIMIT = 1 << 32


def shuffled(count: int, seed: int, epoch: int) -> Array:
    """Return the values of `permutation(count, seed, epoch)`, in half its time and memory."""
    if not _WORTH_A_KERNEL <= count < _WORD_LIMIT:
        return permutation(count, seed, epoch)
    stream, shuffle_end = shuffling_stream(seed, epoch), compiled("shuffling").shuffle_end
    order, unsettled = np.arange(count, dtype=np.uint32), count
    while unsettled > 1:
        words = stream.randint(_WORD_LIMIT, size=_WORDS_AT_ONCE, dtype=np.uint32)
        unsettled = shuffle_end(order, unsettled, words)
    return order
