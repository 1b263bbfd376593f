"""The table of kernels, and the arguments that each is tried with.

numba compiles a kernel anew for each dtype and channel count, so those are listed. Everything
else is drawn.
"""

import math
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

from rollreg.spec import as_dtype, is_float

SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 6e-8, -3e-6, 1e-39, -1e-45, 1, -1]
LAYOUTS = ["plain", "plain", "read-only", "fortran", "strided", "reversed", "unaligned", "swapped"]

rngs = st.integers(0, 2**32 - 1).map(np.random.default_rng)
# None is 0, since an empty array compares nothing. Another test empties each axis in turn.
counts = st.sampled_from([2, 3, 5, 8, 1])
widths = st.sampled_from([7, 8, 31, 33, 64, 67, 257, 1, 2])  # Around each vector size.
shapes = st.one_of(st.tuples(widths), st.tuples(counts, widths), st.just(()))


def laid_out(array, layout):
    """The same values, placed otherwise in memory."""
    if layout == "fortran":
        return np.array(array, order="F")
    if layout == "strided":
        return np.stack([array, array], -1)[..., 1]
    if layout == "reversed":
        return np.flip(np.flip(array).copy())
    if layout == "swapped" and array.dtype.kind in "iufc":
        return array.astype(array.dtype.newbyteorder())
    if layout == "unaligned" and not array.dtype.hasobject:
        return np.ndarray(array.shape, array.dtype, bytearray(1) + array.tobytes(), 1)
    array.flags.writeable = layout != "read-only"
    return array


@st.composite
def arrays(draw, dtype, shape, *, any_bits=True):
    rng, dtype = draw(rngs), np.dtype(dtype)
    if dtype.kind in "iu" or (is_float(dtype) and any_bits and draw(st.booleans())):
        array = rng.integers(0, 256, math.prod(shape) * dtype.itemsize, "u1").view(dtype)
    else:
        values = rng.normal(size=math.prod(shape))
        special = rng.random(len(values)) < draw(st.sampled_from([0, 0.05, 0.9]))
        values[special] = rng.choice(SPECIAL, special.sum())
        plain = {"b": values > 0, "O": values.astype(str)}.get(dtype.kind, values)
        array = plain.astype(dtype)
    return laid_out(array.reshape(shape), draw(st.sampled_from(LAYOUTS)))


@st.composite
def routes(draw, steps, shape, dtype, *, needs_take=False):
    """`take`, `out` and `put`, or some of them. Rows come in runs, repeats and any order."""
    rng, options = draw(rngs), {}
    if needs_take or draw(st.booleans()):
        moves = rng.choice([1, 1, 1, 0, -1, 3], draw(counts) * 2)
        options["take"] = moves.cumsum() % steps
    if draw(st.booleans()):
        taken = len(options.get("take", range(steps)))
        options["out"] = np.full((taken + 2, *shape), 7, dtype)
        orders = [None, np.arange(taken) + 1, rng.permutation(taken + 2)[:taken]]
        options["put"] = orders[draw(st.integers(0, 2))]
    return options


@st.composite
def terms(draw, shape, low, high):
    """One number, or one for each item of `shape`."""
    return draw(rngs).uniform(low, high, draw(st.sampled_from([(), shape])))


@st.composite
def gather(draw, dtype):
    data = draw(arrays(dtype, (draw(counts), *draw(shapes))))
    options = draw(routes(len(data), data.shape[1:], dtype, needs_take=True))
    if "out" not in options and draw(st.booleans()):
        options["take"] = options["take"].reshape(-1, 2)
    return [data], options


@st.composite
def pool(draw, dtype):
    steps, tokens, shape = draw(counts), draw(counts | st.just(19)), draw(shapes)
    options = draw(routes(steps, shape, "f4"))
    share = draw(st.sampled_from([None, 0, 0.3, 0.8, 1]))
    if share is not None:
        mask = draw(rngs).random((len(options.get("take", range(steps))), tokens)) < share
        options["mask"] = laid_out(mask, draw(st.sampled_from(LAYOUTS)))
    method = draw(st.sampled_from(["mean", "max", "mean", "max", "first", "last"]))
    return [draw(arrays(dtype, (steps, tokens, *shape))), method], options


@st.composite
def normalize_pixels(draw, channels, keyed, channels_first, dtype):
    steps, stack = draw(counts), draw(st.sampled_from([(), (), (2,), (2, 3)]))
    size, rng = (draw(counts), draw(widths)), draw(rngs)
    pixels = rng.integers(0, 256, (steps, *stack, *size, channels), "u1")
    options = {"channels_first": channels_first, "dtype": dtype}
    if keyed:
        key = options["key_color"] = rng.integers(0, 256, channels).tolist()
        pixels = np.where(rng.random(pixels.shape) < 0.8, np.array(key, "u1"), pixels)
    shape = (*stack, channels, *size) if channels_first else pixels.shape[1:]
    if channels == 1 and not stack and draw(st.booleans()):
        pixels, shape = pixels[..., 0], size
    usual = st.sampled_from([(0, 1), (0.5, 0.5)])
    mean, std = draw(usual | st.tuples(terms((channels,), 0, 1), terms((channels,), 1e-6, 2)))
    pixels = laid_out(pixels, draw(st.sampled_from(LAYOUTS)))
    return [pixels, mean, std], options | draw(routes(steps, shape, dtype))


@st.composite
def denormalize_pixels(draw, channels):
    before, after = draw(st.lists(counts, max_size=2)), draw(shapes)
    dtype = draw(st.sampled_from(["f4", "f4", "f2", as_dtype("bfloat16"), "f8"]))
    values = draw(arrays(dtype, (*before, channels, *after)))
    axis = draw(st.sampled_from([len(before), -1 - len(after)]))
    scaling = draw(terms((channels,), 0, 1)), draw(terms((channels,), 0.01, 1))
    return [values, *scaling], {"channel_axis": axis}


@st.composite
def denormalize(draw, dtype):
    data = draw(arrays(dtype, (draw(counts), *draw(shapes))))
    center, scale = draw(terms(data.shape[1:], -9, 9)), draw(terms(data.shape[1:][-1:], 1e-3, 9))
    return [data, center, scale], {}


@st.composite
def normalize(draw, reads, writes):
    (data, center, scale), _ = draw(denormalize(reads))
    options = {"dtype": writes, "limit": draw(st.just(np.inf) | terms(data.shape[1:], 0.1, 2))}
    return [data, center, scale], options | draw(routes(len(data), data.shape[1:], writes))


@st.composite
def moments(draw, dtype):
    shape = draw(counts | st.sampled_from([37, 300])), draw(widths | st.sampled_from([3, 256, 600]))
    return [draw(arrays(dtype, shape, any_bits=False))], {}


@st.composite
def count_digits(draw, dtype):
    keys = draw(arrays(dtype, (draw(st.integers(2, 40)), draw(counts))))
    bits = draw(st.sampled_from([1, 3, 8, 16][: 3 + (keys.itemsize > 1)]))
    shift = draw(st.integers(0, 8 * keys.itemsize - bits))
    chosen = keys[draw(rngs).integers(0, len(keys), draw(counts))].astype("u8")
    prefixes = chosen >> np.uint64(shift) >> np.uint64(bits)
    return [keys[draw(st.integers(0, 1)) :], prefixes, shift, bits], {}


@st.composite
def discounted_returns(draw, dtype):
    rewards = draw(arrays(dtype, (draw(widths), *draw(shapes)[:1]), any_bits=False))
    return [rewards, draw(st.sampled_from([0.99, 0.5, 1, 0]))], {}


class Kernel(NamedTuple):
    arguments: object
    variants: list
    tolerance: float = 0


def each(*values):
    return [(value,) for value in values]


F2, BF2, F4 = "float16", "bfloat16", "float32"

KERNELS = {
    "gather": Kernel(gather, each("bool", "uint8", "int64", F2, BF2, "complex64", "object")),
    "pool": Kernel(pool, each(F2, BF2, F4, "float64", "uint16", "int16")),
    "normalize_pixels": Kernel(
        normalize_pixels,
        [
            (3, True, True, F4),
            (3, False, True, F4),
            (3, True, False, F4),
            (4, False, True, F4),
            (1, True, True, F4),
            (1, False, False, F4),
            (11, True, True, F4),
            (3, True, True, F2),
            (2, False, False, F2),
            (3, False, True, BF2),
        ],
    ),
    "denormalize_pixels": Kernel(denormalize_pixels, each(1, 3, 11)),
    "normalize": Kernel(
        normalize,
        [
            *(
                (reads, F4)
                for reads in (F4, "float64", "uint8", "uint16", "int16", "int64", "bool")
            ),
            (F2, BF2),
            (BF2, F2),
        ],
    ),
    "denormalize": Kernel(denormalize, each(F4, F2, BF2)),
    "discounted_returns": Kernel(discounted_returns, each(F4, "float64", "int64", "bool")),
    # The order of its sums is its own.
    "moments": Kernel(moments, each(F4, "float64", F2, BF2, "uint8", "uint16", "bool"), 1e-11),
    "count_digits": Kernel(count_digits, each("uint8", "uint16", "uint32", "uint64")),
}
