"""Checking and showing numbers."""

import operator
from numbers import Real
from typing import Any

import numpy as np

from rollreg.errors import UsageError, WrongTypeError
from rollreg.spec import Rows


def whole_number(name: str, value: Any, minimum: int | None = 0) -> int:
    """Return an argument as an int. `1e4` is accepted; `1.5`, `True` and `"3"` are not.

    Args:
        name: What the error calls the argument.
        value: The argument.
        minimum: The lowest value that is allowed, or None for no bound.

    Raises:
        UsageError: It is not a whole number, or is below the minimum.
    """
    try:
        whole = not isinstance(value, bool) and int(value) == value
    except (TypeError, ValueError, OverflowError):
        whole = False
    if not whole or (minimum is not None and value < minimum):
        bound = "" if minimum is None else f" of at least {minimum}"
        raise UsageError(f"{name} must be a whole number{bound}, not {value!r}")
    return int(value)


def as_list(name: str, value: Any) -> list[Any]:
    """Return an argument that should have several items as a list."""
    try:
        items = iter(value)
    except TypeError:
        raise WrongTypeError(f"{name} must be a list, not {type(value).__name__}") from None
    return list(items)


def as_dict(name: str, value: Any) -> dict[Any, Any]:
    """Return an argument that should be a mapping as a new dict. None gives an empty one."""
    try:
        return dict(value or {})
    except (TypeError, ValueError):
        raise WrongTypeError(f"{name} must be a dict, not {type(value).__name__}") from None


def as_index(value: Any, advice: str) -> int:
    """Return a value that stands for one position as an int, or else raise with some advice."""
    try:
        return operator.index(value)
    except TypeError:
        raise WrongTypeError(f"{advice}. It got {type(value).__name__}") from None


def positions_in_slice(chosen: slice, count: int) -> Rows:
    """Return the positions that a slice chooses among `count` items."""
    try:
        return np.arange(*chosen.indices(count))
    except TypeError:
        raise WrongTypeError(f"a slice takes whole numbers, not {chosen}") from None
    except ValueError as error:
        raise UsageError(str(error)) from None


def checked_seed(name: str, value: object) -> int:
    """Return a seed or an epoch as an int, or raise `UsageError` unless it fits in 64 bits."""
    if (number := whole_number(name, value)) >= 1 << 64:
        raise UsageError(f"{name} must be below 2**64, not {number}")
    return number


def real_number(name: str, value: Any, lowest: float, highest: float) -> float:
    """Return an argument as a float, or raise `UsageError` unless it lies in the closed range."""
    is_number = isinstance(value, Real) or (isinstance(value, np.ndarray) and not value.ndim)
    if not is_number or not lowest <= float(value) <= highest:
        error = UsageError if is_number else WrongTypeError
        raise error(f"{name} must be a number from {lowest:g} to {highest:g}, not {value!r}")
    return float(value)


def size_text(count: float) -> str:
    """Return a number of bytes as people read it, such as `1.5 GB`."""
    for unit in ("B", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.{0 if unit == 'B' else 1}f} {unit}"
        count /= 1000
    return f"{count:.1f} TB"
