"""Comparing arrays strictly, and a kernel with its numpy twin."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rollreg.spec import is_float


def assert_same(actual: Any, expected: Any, *, rtol: float = 0, atol: float = 0) -> None:
    """Assert equal dtypes, shapes and values, through any tuples, lists and dicts of arrays.

    Args:
        actual: The array, or the nest of arrays, to check.
        expected: What it should be. NaN equals NaN.
        rtol: The error that a float may have, as a share of its expected value.
        atol: The error that a float may have on top of that. Other dtypes must be exact.

    Raises:
        AssertionError: If they differ. The message names the key or position of the difference.
    """
    if isinstance(expected, Mapping):
        assert set(actual) == set(expected)
        pairs = [(key, actual[key], expected[key]) for key in expected]
    elif isinstance(expected, tuple | list):
        assert len(actual) == len(expected)
        pairs = [(key, actual[key], item) for key, item in enumerate(expected)]
    else:
        _assert_same_array(np.asarray(actual), np.asarray(expected), rtol, atol)
        return
    for key, actual_item, expected_item in pairs:
        try:
            assert_same(actual_item, expected_item, rtol=rtol, atol=atol)
        except AssertionError as error:
            raise AssertionError(f"at {key!r}: {error}") from None


def _assert_same_array(actual: Any, expected: Any, rtol: float, atol: float) -> None:
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if not is_float(expected.dtype):
        np.testing.assert_array_equal(actual, expected)
        return
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(actual.astype("f8"), expected.astype("f8"), rtol, atol)


def assert_parity(
    kernel: Callable[..., Any],
    twin: Callable[..., Any],
    *args: Any,
    rtol: float = 0,
    atol: float = 0,
    **kwargs: Any,
) -> None:
    """Assert that a kernel and its twin return the same, and leave their arguments the same.

    Args:
        kernel: The function to check. It gets the arguments themselves, with their strides.
        twin: The plain function that defines the right result. It gets copies of the arguments.
        *args: Passed to both.
        rtol: The relative error that floats may have, as in `assert_same`.
        atol: The absolute error that floats may have, as in `assert_same`.
        **kwargs: Passed to both.

    Raises:
        AssertionError: If the results differ, or what the two wrote into their arguments.
    """
    own_args, own_kwargs = copy.deepcopy((args, kwargs))
    with np.errstate(all="ignore"):
        expected, actual = twin(*own_args, **own_kwargs), kernel(*args, **kwargs)
    assert_same(actual, expected, rtol=rtol, atol=atol)
    assert_same((args, kwargs), (own_args, own_kwargs), rtol=rtol, atol=atol)
