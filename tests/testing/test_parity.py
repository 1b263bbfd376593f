"""The kernel decorator and the parity helper, as a plugin's author uses them."""

import ml_dtypes
import numpy as np
import pytest

from rollreg.kernels import kernel
from rollreg.testing import assert_parity, assert_same

VALUES = np.array([1, -2, np.nan, np.inf], np.float32)


@kernel
def doubled(values, out):
    for i in range(len(values)):
        out[i] = values[i] + values[i]


def doubled_plainly(values, out):
    out[:] = 2 * values


def test_a_kernel_equals_its_twin():
    out = np.zeros(4, np.float32)
    assert_parity(doubled, doubled_plainly, VALUES[::-1], out=out)
    assert_same(out, 2 * VALUES[::-1])


def spoils_its_input(values, out):
    doubled_plainly(values, out)
    values[0] = 0


@pytest.mark.parametrize(
    "wrong",
    [
        lambda values, out: doubled(values[:-1], out),
        lambda values, out: doubled(values, out) or 1,
        spoils_its_input,
    ],
)
def test_a_kernel_that_differs_fails(wrong):
    with pytest.raises(AssertionError):
        assert_parity(wrong, doubled_plainly, VALUES.copy(), np.zeros(4, np.float32))


def test_tolerances_are_for_floats_only():
    assert_parity(lambda x: x + 0.01, np.copy, np.ones(2), atol=0.02)
    assert_parity(lambda x: x * 1.01, np.copy, np.ones(2), rtol=0.02)
    for values in (np.ones(2), np.ones(2, int)):
        with pytest.raises(AssertionError):
            assert_parity(lambda x: x + 1, np.copy, values, atol=2 if values.dtype == int else 0.5)


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (VALUES.astype(np.float64), VALUES),
        (VALUES[None], VALUES),
        (np.nextafter(VALUES, 9), VALUES),
        (np.nan_to_num(VALUES, posinf=np.inf), VALUES),
        (np.int64(2**62), np.int64(2**62 + 1)),
        (np.ones(1, ml_dtypes.bfloat16), np.zeros(1, ml_dtypes.bfloat16)),
        (np.array(["a"], object), np.array(["b"], object)),
        ({"a": VALUES, "b": VALUES}, {"a": VALUES}),
        ([VALUES, VALUES], [VALUES]),
    ],
)
def test_what_is_not_the_same(actual, expected):
    assert_same(expected, expected)
    with pytest.raises(AssertionError):
        assert_same(actual, expected)


def test_a_difference_is_located():
    with pytest.raises(AssertionError, match="at 1: at 'state': "):
        assert_same([{}, {"state": VALUES}], [{}, {"state": -VALUES}])
