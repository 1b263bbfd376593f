"""The arithmetic that says which sample of which part each sample of a mixture is."""

from collections.abc import Iterator

import numpy as np

from rollreg.kernels.compiler import compiled
from rollreg.spec import Rows
from rollreg.support.randomness import Keys

MAX_SIZE = 1 << 32  # The product of two counts has to fit in 64 bits.


def place_in_parts(
    indices: Rows, passes: Keys, counts: Rows, sizes: Rows, keys: Keys
) -> Iterator[tuple[int, Rows, Rows]]:
    """Yield (part, places among the indices, samples of the part) for each part that gives some.

    The parts take turns evenly: the indices are dealt out to the two halves of the parts in
    proportion, then to the halves of those, and so on. A part's draws are numbered through all
    passes, and each run of `size` draws is another shuffle of it. A part that a pass goes through
    a whole number of times needs no shuffle, and keeps its order. Saved loader states rely on all
    of this, so it may not change.

    Args:
        indices: Samples of the mixture, each from 0 and below the sum of `counts`.
        passes: For each of them, how many passes came before.
        counts: How many samples of a pass each part gives. Their sum is at most `MAX_SIZE`.
        sizes: How many samples each part has, which is at least 1 if it gives any.
        keys: Decides each part's shuffles.
    """
    bounds = np.append(0, np.cumsum(counts, dtype=np.int64))
    in_range = not len(indices) or 0 <= indices.min() <= indices.max() < bounds[-1] <= MAX_SIZE
    if not in_range or len(passes) != len(indices) or not len(counts) == len(sizes) == len(keys):
        raise IndexError("the indices, passes, counts, sizes and keys of a mixture do not fit")
    sizes = np.maximum(sizes, 1)
    bits = np.where(counts % sizes, np.maximum(np.frexp(sizes - 1)[1], 2), 0)
    out = np.empty((2, len(indices)), np.int64)
    unsigned = (np.require(array, np.uint64, ["C", "W"]) for array in (passes, sizes, bits, keys))
    own_passes, own_sizes, own_bits, own_keys = unsigned
    compiled("mixing").place_in_parts(
        np.require(indices, np.int64, ["C", "W"]),
        own_passes,
        bounds,
        own_sizes,
        own_bits,
        own_keys,
        out,
    )
    grouped, ends = np.empty_like(out), np.zeros(len(counts), np.int64)
    compiled("mixing").group_by_part(out, grouped, ends)
    starts = np.append(0, ends[:-1])
    for part in np.flatnonzero(ends > starts).tolist():
        yield part, grouped[0, starts[part] : ends[part]], grouped[1, starts[part] : ends[part]]
