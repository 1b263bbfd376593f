"""The kernels behind the transforms give what their numpy twins give."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rollreg.kernels import color, cropping, resizing, twins, values
from rollreg.kernels.frames import Frames
from rollreg.kernels.stages import StageRunner
from rollreg.spec import as_dtype
from rollreg.testing import assert_same
from tests.kernels.cases import BF2, F2, F4, LAYOUTS, arrays, counts, laid_out, rngs, routes, shapes

sides = st.sampled_from([1, 2, 3, 5, 8, 13, 24, 37])
sizes = st.tuples(sides, sides)
examples = settings(max_examples=40)


def check(draw, stage, steps, twin, tolerance=0):
    """Compare on some route. `twin(steps, keys)` gets the steps that are taken."""
    route = draw(routes(len(steps), stage.shape, stage.writes))
    taken = steps[route.get("take", slice(None))]
    taken = taken.astype(taken.dtype.newbyteorder("=")) if not taken.dtype.isnative else taken
    keys = draw(rngs).integers(0, 2**64, len(taken), "u8")
    with np.errstate(all="ignore"):
        wanted = twin(taken, keys)
        if "out" in route:
            whole = route["out"].copy()
            whole[slice(len(taken)) if route["put"] is None else route["put"]] = wanted
            wanted = whole
        found = StageRunner(steps.shape[1:], [stage])(steps, **route, keys=keys[:, None])
    if tolerance and wanted.dtype.kind in "iu":
        # The order of a sum can move a value that is within rounding of a half, and only that.
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
        error = abs(found.astype(int) - wanted)
        assert error.max(initial=0) <= 1
        assert error.sum() <= 3 + 0.02 * error.size
    else:
        assert_same(found, wanted, rtol=tolerance, atol=tolerance)


def draw_images(draw, dtype, channels=(1, 2, 3, 3, 4, 9), unit=False):
    """Return steps of images in some layout, their `Frames`, and a way to run a twin on them."""
    stack, (height, width) = draw(st.sampled_from([(), (), (2,)])), draw(sizes)
    count, first = draw(st.sampled_from(channels)), draw(st.booleans())
    shape = (*stack, count, height, width) if first else (*stack, height, width, count)
    if count == 1 and not stack and draw(st.booleans()):
        shape = (height, width)
    if unit and dtype != "uint8":
        levels = draw(rngs).integers(0, draw(st.sampled_from([3, 256])), (draw(counts), *shape))
        steps = (levels / max(levels.max(initial=1), 1)).astype(as_dtype(dtype))
        steps = laid_out(steps, draw(st.sampled_from(LAYOUTS)))
    else:
        steps = draw(arrays(as_dtype(dtype), (draw(counts), *shape), any_bits=False))
    frames = Frames.of(shape, as_dtype(dtype), first)

    def in_that_layout(twin):
        def run(taken, keys):
            lead = len(taken), math.prod(stack)
            if first:
                result = twin(np.moveaxis(taken.reshape(*lead, count, height, width), 2, 4), keys)
                return np.moveaxis(result, 4, 2).reshape(
                    lead[0], *frames.shape_at(result.shape[2:4])
                )
            result = twin(taken.reshape(*lead, height, width, count), keys)
            return result.reshape(lead[0], *frames.shape_at(result.shape[2:4]))

        return run

    return steps, frames, in_that_layout


def size_within(draw, frames, padding=0):
    return tuple(draw(st.integers(1, n + 2 * padding)) for n in (frames.height, frames.width))


MOVED = pytest.mark.parametrize("dtype", ["uint8", F2, "float64"])
BLENDED = pytest.mark.parametrize(
    ("dtype", "tolerance"), [("uint8", 1), ("uint16", 1), (F4, 1e-6), (F2, 1e-3), (BF2, 1e-2)]
)


@MOVED
@examples
@given(st.data())
def test_center_crop(dtype, data):
    steps, frames, wrap = draw_images(data.draw, dtype)
    size = size_within(data.draw, frames)
    twin = wrap(lambda images, keys: twins.center_crop(images, size))
    check(data.draw, cropping.center_crop(frames, size), steps, twin)


@MOVED
@examples
@given(st.data(), st.sampled_from([0, 1, 4, 20]))
def test_random_crop(dtype, data, padding):
    steps, frames, wrap = draw_images(data.draw, dtype)
    size = size_within(data.draw, frames, padding)
    twin = wrap(lambda images, keys: twins.random_crop(images, keys, size, padding))
    check(data.draw, cropping.random_crop(frames, size, padding), steps, twin)


@MOVED
@examples
@given(st.data(), st.tuples(st.booleans(), st.booleans()))
def test_flip(dtype, data, ways):
    steps, frames, wrap = draw_images(data.draw, dtype)
    twin = wrap(lambda images, keys: twins.flip(images, *ways))
    check(data.draw, cropping.flip(frames, *ways), steps, twin)


fits = st.sampled_from(["stretch", "pad", "crop"])
blends = st.sampled_from(["antialiased", "bilinear"])


@BLENDED
@examples
@given(st.data(), st.tuples(sizes, fits, blends))
def test_resize(dtype, tolerance, data, options):
    steps, frames, wrap = draw_images(data.draw, dtype)
    twin = wrap(lambda images, keys: twins.resize(images, *options))
    check(data.draw, resizing.resize(frames, *options), steps, twin, tolerance)


scales = st.sampled_from([(0.08, 1), (0.8, 1), (1, 1), (0.01, 0.1)])
ratios = st.sampled_from([(3 / 4, 4 / 3), (1, 1), (2, 5), (0.1, 0.2)])


@pytest.mark.parametrize(("dtype", "tolerance"), [("uint8", 1), (F4, 1e-6)])
@examples
@given(st.data(), st.tuples(sizes, scales, ratios, blends))
def test_random_resized_crop(dtype, tolerance, data, options):
    steps, frames, wrap = draw_images(data.draw, dtype)
    twin = wrap(lambda images, keys: twins.random_resized_crop(images, keys, *options))
    check(data.draw, resizing.random_resized_crop(frames, *options), steps, twin, tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["bool", "uint16", "float64"])
@examples
@given(st.data(), sizes, fits, scales, ratios)
def test_nearest(dtype, data, size, fit, scale, ratio):
    steps, frames, wrap = draw_images(data.draw, dtype)
    twin = wrap(lambda images, keys: twins.resize(images, size, fit, "nearest"))
    check(data.draw, resizing.resize(frames, size, fit, "nearest"), steps, twin)
    options = size, scale, ratio, "nearest"
    twin = wrap(lambda images, keys: twins.random_resized_crop(images, keys, *options))
    check(data.draw, resizing.random_resized_crop(frames, *options), steps, twin)


factors = st.sampled_from([(0.6, 1.4), (1, 1), (0, 3)])
turns = st.sampled_from([(-0.5, 0.5), (0, 0), (-0.05, 0.05)])


@pytest.mark.parametrize(("dtype", "tolerance"), [("uint8", 1), (F4, 2e-5), (F2, 1e-3)])
@examples
@given(st.data(), st.tuples(factors, factors, factors, turns))
def test_color_jitter(dtype, tolerance, data, ranges):
    steps, frames, wrap = draw_images(data.draw, dtype, (3, 3, 3, 1), unit=True)
    twin = wrap(lambda images, keys: twins.color_jitter(images, keys, ranges))
    check(data.draw, color.color_jitter(frames, ranges), steps, twin, tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["bool", BF2, F4, "int64"])
@examples
@given(st.data(), shapes.filter(bool), st.sampled_from([0, 1, 25]))
def test_pad_to(dtype, data, shape, more):
    steps, width = data.draw(arrays(as_dtype(dtype), (data.draw(counts), *shape))), shape[-1] + more
    stage = values.pad_to(shape, as_dtype(dtype), width)
    check(data.draw, stage, steps, lambda taken, keys: twins.pad_to(taken, width))


CASTS = [
    ("uint8", F4), ("uint16", F2), ("int16", BF2), ("int64", F4), ("float64", F4), ("float64", F2),
    (F4, F2), (F4, BF2), (F2, "float64"), (BF2, F2), (F4, "bool"), ("bool", "int64"),
]  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize(("source", "target"), CASTS)
@settings(max_examples=15)
@given(st.data(), shapes)
def test_cast(source, target, data, shape):
    source, target = as_dtype(source), as_dtype(target)
    steps = data.draw(arrays(source, (data.draw(counts), *shape)))
    stage = values.cast(shape, source, target)
    check(data.draw, stage, steps, lambda taken, keys: twins.cast(taken, target))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["uint16", "int64", F4, F2, BF2])
@settings(max_examples=25)
@given(st.data(), shapes)
def test_clip(dtype, data, shape):
    dtype, own = as_dtype(dtype), shape[data.draw(st.integers(0, len(shape))) :]
    steps = data.draw(arrays(dtype, (data.draw(counts), *shape)))
    spread = {"uint16": (0, 60_000), "int64": (-(2.0**62), 2.0**62)}.get(dtype.name, (-1, 1))
    low, high = map(
        np.asarray, np.sort(data.draw(rngs).uniform(*spread, (2, *own)), 0).astype(dtype)
    )
    check(data.draw, values.clip(shape, low, high), steps, lambda x, keys: twins.clip(x, low, high))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["uint8", F4, F2, BF2])
@settings(max_examples=15)
@given(st.data(), shapes.filter(lambda shape: shape and shape[-1]), st.sampled_from([0, 0.1, 100]))
def test_binarize(dtype, data, shape, threshold):
    steps = data.draw(arrays(as_dtype(dtype), (data.draw(counts), *shape)))
    dims = data.draw(st.lists(st.integers(0, shape[-1] - 1), max_size=3))
    stage = values.binarize(shape, as_dtype(dtype), dims, threshold)
    check(data.draw, stage, steps, lambda taken, keys: twins.binarize(taken, dims, threshold))
