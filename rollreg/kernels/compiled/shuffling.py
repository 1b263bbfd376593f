"""The kernel behind `rollreg.kernels.shuffling`."""

import numpy as np

from rollreg.kernels.compiled import vectors
from rollreg.kernels.compiled.vectors import prefetch
from rollreg.kernels.compiler import kernel_using
from rollreg.spec import Array

_SWAPS_AHEAD = 32


@kernel_using(vectors)
def shuffle_end(order: Array, unsettled: int, words: Array) -> int:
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
        prefetch(order, partners[i + _SWAPS_AHEAD])
        place, other = np.uint64(unsettled - 1 - i), partners[i]
        order[place], order[other] = order[other], order[place]
    return last + 1
