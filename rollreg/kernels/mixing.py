"""The arithmetic that says which sample of which part each sample of a mixture is."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rollreg.kernels import intrinsics
from rollreg.kernels.compiler import helper, lazy_kernel
from rollreg.spec import Array, Rows
from rollreg.support.randomness import Keys

MAX_SIZE = 1 << 32  # The product of two counts has to fit in 64 bits.

_ROUNDS = 4


def place_in_parts(
    indices: Rows, passes: Keys, counts: Rows, sizes: Rows, keys: Keys
) -> Iterator[tuple[int, Rows, Rows]]:
    """Yield (part, places among the indices, samples of the part) for each part that gives some.

    The parts are interleaved evenly: the indices are split between the two halves of the parts in
    proportion, then between their halves, and so on. A part's draws are numbered through all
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
    _place_in_parts_loop(
        np.require(indices, np.int64, ["C", "W"]),
        own_passes,
        bounds,
        own_sizes,
        own_bits,
        own_keys,
        out,
    )
    grouped, ends = np.empty_like(out), np.zeros(len(counts), np.int64)
    _group_by_part_loop(out, grouped, ends)
    starts = np.append(0, ends[:-1])
    for part in np.flatnonzero(ends > starts).tolist():
        yield part, grouped[0, starts[part] : ends[part]], grouped[1, starts[part] : ends[part]]


@helper
def _shuffled(place: Any, size: Any, bits: Any, key: Any) -> Any:
    """Permute numbers of `bits` bits with a Feistel network, until one is below `size` again."""
    low_bits = bits >> np.uint64(1)
    low_mask = (np.uint64(1) << low_bits) - np.uint64(1)
    high_mask = (np.uint64(1) << (bits - low_bits)) - np.uint64(1)
    while True:
        high, low = place >> low_bits, place & low_mask
        for step in range(0, _ROUNDS, 2):
            high ^= intrinsics.scramble(key + np.uint64(step) + (low << np.uint64(8))) & high_mask
            low ^= (
                intrinsics.scramble(key + np.uint64(step + 1) + (high << np.uint64(8))) & low_mask
            )
        place = high << low_bits | low
        if place < size:
            return place


@lazy_kernel
def _place_in_parts_loop(
    indices: Rows, passes: Array, bounds: Rows, sizes: Array, bits: Array, keys: Array, out: Rows
) -> None:
    """Write each index's part to `out[0]`, and its sample of that part to `out[1]`."""
    for i in range(len(indices)):
        index, first, stop = np.uint64(indices[i]), 0, len(sizes)
        while stop - first > 1:
            middle = (first + stop) >> 1
            front = np.uint64(bounds[middle] - bounds[first])
            both = np.uint64(bounds[stop] - bounds[first])
            earlier = index * front // both
            is_front = index * front - earlier * both + front >= both
            index = earlier if is_front else index - earlier
            first, stop = (first, middle) if is_front else (middle, stop)
        if bits[first]:
            drawn = passes[i] * np.uint64(bounds[stop] - bounds[first]) + index
            cycle = drawn // sizes[first]
            key = intrinsics.scramble(keys[first] + cycle)
            index = _shuffled(drawn - cycle * sizes[first], sizes[first], bits[first], key)
        elif index >= sizes[first]:
            index %= sizes[first]
        out[0, i], out[1, i] = first, index


@lazy_kernel
def _group_by_part_loop(placed: Rows, grouped: Rows, ends: Rows) -> None:
    """Sort the columns of `placed` by part, as (place, sample), and note where each part ends."""
    for part in placed[0]:
        ends[part] += 1
    ends[:] = ends.cumsum() - ends
    for place, part in enumerate(placed[0]):
        grouped[0, ends[part]], grouped[1, ends[part]] = place, placed[1, place]
        ends[part] += 1
