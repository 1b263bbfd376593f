"""The kernel behind `rollreg.kernels.mixing`."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from rollreg.kernels.compiled import draws
from rollreg.kernels.compiled.draws import scramble
from rollreg.kernels.compiler import kernel, kernel_using
from rollreg.spec import Array, Rows

_ROUNDS = 4


@register_jitable
def _shuffled(place: Any, size: Any, bits: Any, key: Any) -> Any:
    """Permute numbers of `bits` bits with a Feistel network, until one is below `size` again."""
    low_bits = bits >> np.uint64(1)
    low_mask = (np.uint64(1) << low_bits) - np.uint64(1)
    high_mask = (np.uint64(1) << (bits - low_bits)) - np.uint64(1)
    while True:
        high, low = place >> low_bits, place & low_mask
        for step in range(0, _ROUNDS, 2):
            high ^= scramble(key + np.uint64(step) + (low << np.uint64(8))) & high_mask
            low ^= scramble(key + np.uint64(step + 1) + (high << np.uint64(8))) & low_mask
        place = high << low_bits | low
        if place < size:
            return place


@kernel_using(draws)
def place_in_parts(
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
            key = scramble(keys[first] + cycle)
            index = _shuffled(drawn - cycle * sizes[first], sizes[first], bits[first], key)
        elif index >= sizes[first]:
            index %= sizes[first]
        out[0, i], out[1, i] = first, index


@kernel
def group_by_part(placed: Rows, grouped: Rows, ends: Rows) -> None:
    """Sort the columns of `placed` by part, as (place, sample), and note where each part ends."""
    for part in placed[0]:
        ends[part] += 1
    ends[:] = ends.cumsum() - ends
    for place, part in enumerate(placed[0]):
        grouped[0, ends[part]], grouped[1, ends[part]] = place, placed[1, place]
        ends[part] += 1
