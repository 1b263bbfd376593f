"""Choosing dimensions of a step's last axis, by name or by number."""

import re
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from rollreg.errors import UsageError
from rollreg.spec import Spec
from rollreg.support.names import unknown_name
from rollreg.support.values import whole_number

Dim: TypeAlias = int | str
Dims: TypeAlias = Dim | Sequence[Dim]
Names: TypeAlias = tuple[str, ...] | None


def as_dims(option: str, given: Dims) -> tuple[Dim, ...]:
    """Return an option that is one dimension, several, or a mask, as names and numbers."""
    dims = np.ravel(np.array(given, object)).tolist()
    if len(dims) > 1 and all(isinstance(dim, bool | np.bool_) for dim in dims):
        dims = np.flatnonzero(dims).tolist()
    return tuple(as_dim(option, dim) for dim in dims)


def as_dim(option: str, given: Dim) -> Dim:
    """Return an option that is one dimension as a plain name or number."""
    if isinstance(given, str):
        return str(given)
    return whole_number(f"a dimension in {option}", given, None)


def positions(
    option: str, dims: Sequence[Dim], width: int, names: Names, field: str = ""
) -> tuple[int, ...]:
    """Return where the dimensions are on an axis of this width, counted from its start.

    Raises:
        UsageError: A number is out of range, or a name is unknown or belongs to several.
    """
    found = []
    for dim in dims:
        if not isinstance(dim, str):
            if not -width <= dim < width:
                owner = repr(field) if field else "the field"
                raise UsageError(f"{option}={list(dims)} does not fit {owner}, of width {width}")
            found.append(dim % width)
        elif names is None:
            raise UsageError(
                f"{option} has the name {dim!r}, but the dimensions have no names here: give its "
                "number, or name them with with_meta(names=)"
            )
        elif dim not in names:
            raise unknown_name("dimension", dim, names)
        elif names.count(dim) > 1:
            raise UsageError(f"several dimensions are named {dim!r}: give {option} a number")
        else:
            found.append(names.index(dim))
    return tuple(found)


def width_of(step: Spec) -> int:
    """Return the length of a step's last axis, which is 1 for a scalar and 0 if it varies."""
    return (1, *step.fixed_shape)[-1]


def padded_names(names: Sequence[str], width: int) -> tuple[str, ...]:
    """Return the names, followed by one for each dimension of padding up to `width`."""
    return (*names, *(f"pad_{position}" for position in range(len(names), width)))


def is_padding(name: str) -> bool:
    """Return whether `padded_names` made this name."""
    return re.fullmatch(r"pad_\d+", name) is not None
