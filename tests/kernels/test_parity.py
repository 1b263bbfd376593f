"""Every kernel gives what its numpy twin gives."""

import numpy as np
import pytest
from hypothesis import given, settings

from rollreg import kernels
from rollreg.kernels import reference
from rollreg.spec import as_dtype
from rollreg.testing import assert_parity
from tests.kernels.cases import KERNELS

CASES = [
    pytest.param(name, variant, id="-".join(map(str, (name, *variant))))
    for name, kernel in KERNELS.items()
    for variant in kernel.variants
]
HALVES = pytest.mark.parametrize("dtype", [np.dtype("f2"), as_dtype("bfloat16")], ids=str)


def test_the_table_has_every_kernel():
    assert set(KERNELS) == set(reference.__all__) == set(kernels.__all__) - {"kernel", "Moments"}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "variant"), CASES)
def test_parity(name, variant):
    arguments, _, tolerance = KERNELS[name]
    pair = getattr(kernels, name), getattr(reference, name)

    @settings(max_examples=35)
    @given(arguments(*variant))
    def compare(call):
        assert call[0][0].size, "empty input has a test of its own"
        assert_parity(*pair, *call[0], rtol=tolerance, atol=tolerance, **call[1])

    compare()


EMPTY_CALLS = {
    "gather": (4, "f4", lambda data: [np.arange(len(data))]),
    "pool": (4, "f4", lambda data: ["max"]),
    "normalize_pixels": (5, "u1", lambda data: [0.5, 0.5]),
    "denormalize_pixels": (4, "f4", lambda data: [0.5, 0.5]),
    "normalize": (3, "f4", lambda data: [0.5, 2]),
    "denormalize": (3, "f4", lambda data: [0.5, 2]),
    "discounted_returns": (2, "f4", lambda data: [0.9]),
    "moments": (2, "f4", lambda data: []),
    "count_digits": (2, "u1", lambda data: [np.zeros((1, data.shape[1]), "u8"), 0, 8]),
}


@pytest.mark.parametrize("name", KERNELS)
def test_parity_with_each_axis_empty(name):
    dimensions, dtype, others = EMPTY_CALLS[name]
    for axis in range(dimensions):
        data = np.ones([0 if each == axis else 3 for each in range(dimensions)], dtype)
        assert_parity(getattr(kernels, name), getattr(reference, name), data, *others(data))


@pytest.mark.parametrize("name", ["gather", "pool", "normalize_pixels", "normalize"])
def test_parity_when_no_row_is_taken(name):
    dimensions, dtype, others = EMPTY_CALLS[name]
    data = np.ones([3] * dimensions, dtype)
    arguments = [] if name == "gather" else others(data)
    assert_parity(getattr(kernels, name), getattr(reference, name), data, *arguments, take=[])


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_max_pooling_keeps_nan_of_any_real_token(dtype):
    tokens = np.arange(3 * 3 * 40).reshape(3, 3, 40).astype(as_dtype(dtype))
    tokens[[0, 1, 2], [0, 1, 2]] = np.nan  # First, between larger values, and last.
    assert np.isnan(kernels.pool(tokens, "max")).all()
    assert not np.isnan(kernels.pool(tokens, "max", ~np.eye(3, dtype=bool))).any()


def every_value(dtype):
    return np.arange(1 << 16, dtype="u2").view(dtype)


def assert_same_bits(found, wanted):
    known = ~np.isnan(wanted)
    np.testing.assert_array_equal(np.isnan(found), ~known)
    assert found[known].tobytes() == wanted[known].tobytes()


@HALVES
@np.errstate(all="ignore")
def test_every_half_is_read_exactly(dtype):
    values = every_value(dtype)
    assert_same_bits(kernels.pool(values[None, None], "first")[0], values.astype("f4"))


@HALVES
@np.errstate(all="ignore")
def test_rounding_to_a_half_is_to_the_nearest_even(dtype):
    exact = every_value(dtype).astype("f8")
    beyond = exact[1:] + np.diff(exact) / 2  # Includes the tie above the largest value.
    values = np.concatenate([exact, beyond, (exact[:-1] + exact[1:]) / 2]).astype("f4")
    values = np.stack([values, *(np.nextafter(values, end) for end in (-np.inf, np.inf))])
    assert_same_bits(kernels.normalize(values, 0, 1, dtype=dtype), values.astype(dtype))


def test_every_pixel_level_keeps_numpys_order_of_operations():
    levels = np.arange(256, dtype="u1").reshape(1, 16, 16)
    scaled = kernels.normalize_pixels(levels, 0.5, 0.5)
    assert_same_bits(scaled, (levels.astype("f4") / 255 - 0.5) * 2)
    np.testing.assert_array_equal(kernels.denormalize_pixels(scaled, 0.5, 0.5), levels)


@pytest.mark.parametrize("std", [1, 0.25, (2, 0.5, 2**-20), (0.5, 0.5, 0.3), -0.5, 2**-127])
@pytest.mark.parametrize("channels_first", [True, False])
def test_frames_of_several_blocks_with_and_without_a_power_of_two(std, channels_first):
    pixels = np.random.default_rng(0).integers(0, 256, (2, 45, 47, 3), "u1")
    pixels[:, ::2, 1::3] = key = (9, 0, 255)
    arguments = pixels, (0, 0.485, 128 / 255), std
    options = {"key_color": key, "channels_first": channels_first}
    assert_same_bits(
        kernels.normalize_pixels(*arguments, **options),
        reference.normalize_pixels(*arguments, **options),
    )
