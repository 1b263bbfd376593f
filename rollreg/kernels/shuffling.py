"""Shuffling the samples of an epoch, which every first batch has to wait for."""

import numpy as np

from rollreg.kernels import intrinsics
from rollreg.kernels.compiler import lazy_kernel
from rollreg.spec import Array
from rollreg.support.randomness import permutation, shuffling_stream

_WORTH_A_KERNEL = 1 << 17  # numpy shuffles fewer in 2 ms, without loading numba.
_WORDS_AT_ONCE = 1 << 14
_WORD_LIMIT = 1 << 32

_SWAPS_AHEAD = 32


def shuffled(count: int, seed: int, epoch: int) -> Array:
    """Return the values of `permutation(count, seed, epoch)`, in half its time and memory."""
    if not _WORTH_A_KERNEL <= count < _WORD_LIMIT:
        return permutation(count, seed, epoch)
    stream = shuffling_stream(seed, epoch)
    order, unsettled = np.arange(count, dtype=np.uint32), count
    while unsettled > 1:
        words = stream.randint(_WORD_LIMIT, size=_WORDS_AT_ONCE, dtype=np.uint32)
        unsettled = _shuffle_end_loop(order, unsettled, words)
    return order


@lazy_kernel
def _shuffle_end_loop(order: Array, unsettled: int, words: Array) -> int:
    """Go on with a Fisher-Yates shuffle until `words` are used up. Return how many places are left.

    As in numpy's `RandomState`, the last unsettled place swaps with one that is drawn by masking
    random words until one is small enough. Drawing comes first, so the swaps can be prefetched.
    """
    partners, swaps, used = np.zeros(len(words) + _SWAPS_AHEAD, np.uint32), 0, 0
    last, mask = unsettled - 1, (1 << 32) - 1
    while last and used < len(words):
        while mask >> 1 >= last:
            mask >>= 1
        while last > mask >> 1 and used < len(words):
            partner = words[np.uint64(used)] & mask
            partners[np.uint64(swaps)], fits = partner, partner <= last
            swaps, last, used = swaps + fits, last - fits, used + 1
    for i in range(swaps):
        intrinsics.prefetch(order, partners[i + _SWAPS_AHEAD])
        place, other = np.uint64(unsettled - 1 - i), partners[i]
        order[place], order[other] = order[other], order[place]
    return last + 1
