"""Checking and copying the steps that a recorder is given, in a few microseconds each."""

from __future__ import annotations

import struct
import sys
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

import numpy as np

from rollreg.errors import UsageError, WrongTypeError
from rollreg.recording.segment_writer import text_row
from rollreg.roles.guessing import usual_role
from rollreg.spec import Array, Spec, as_dtype, as_steps, is_bfloat16
from rollreg.support.recycling import Recycler

Row: TypeAlias = bytes | Array
"""A copy of one field of one step: its bytes, or an array if it is large or is to be encoded."""

_LARGE = 1 << 18
_LEAVES = frozenset([np.ndarray, float, int, bool, str, *np.sctypeDict.values()])
# Python's own numbers are packed faster than numpy makes arrays of them.
_PACKERS: dict[np.dtype[Any], tuple[type, Callable[[Any], bytes]]] = {
    np.dtype(float): (float, struct.Struct("d").pack),
    np.dtype(bool): (bool, struct.Struct("?").pack),
}
_NO_PACKER: tuple[None, Callable[[Any], bytes]] = None, bytes
_FRACTIONAL_ROLES = ("reward", "discount", "time")


def flattened(step: Any) -> dict[str, Any]:
    """Return a nested dict as a flat one, whose keys are joined by `/`."""
    if type(step) is not dict and not isinstance(step, Mapping):
        raise WrongTypeError(f"a step is a dict of values, not {type(step).__name__}")
    flat: dict[str, Any] = {}
    _add_leaves(flat, step, "")
    return flat


def _add_leaves(flat: dict[str, Any], tree: Mapping[Any, Any], prefix: str) -> None:
    for key, value in tree.items():
        name, kind = f"{prefix}{key}", type(value)
        if kind is dict or (kind not in _LEAVES and isinstance(value, Mapping)):
            _add_leaves(flat, value, f"{name}/")
        elif name in flat:
            raise UsageError(f"the step has {name!r} twice")
        else:
            flat[name] = value


def spec_of(name: str, value: Any) -> Spec:
    """Return the spec of a field, judging by its first step."""
    array = _as_array(name, value)
    may_get_fractions = type(value) is int and usual_role(name) in _FRACTIONAL_ROLES
    if may_get_fractions and abs(value) < 2**53:  # As in `reward = 0`, but not `time_ns()`.
        return Spec((), np.float64)
    return Spec.infer(array.shape, array.dtype)


class StepCopier:
    """Copies steps that have exactly these fields, and refuses others.

    Args:
        specs: The fields. No shape varies.
        as_arrays: The fields whose copies have to be arrays, whatever their size.
        spare: How many large buffers to keep for reuse.
    """

    def __init__(self, specs: Mapping[str, Spec], as_arrays: Collection[str], spare: int) -> None:
        self.specs, self._allocate = specs, Recycler(spare)
        self._copiers = {name: self._copier(name, name in as_arrays) for name in specs}

    def __call__(self, step: Any) -> list[Row]:
        """Return a copy of each field of a step, in the order of `specs`."""
        copiers = self._copiers
        if type(step) is not dict or step.keys() != copiers.keys():
            step = flattened(step)
            if step.keys() != copiers.keys():
                require_same_fields(step, copiers)
        return [copy(step[name]) for name, copy in copiers.items()]

    def copy_some(self, values: Mapping[str, Any]) -> dict[str, Row]:
        """Return a copy of some of the fields of a step."""
        require_same_fields(values, self.specs.keys() & values.keys())
        return {name: self._copiers[name](value) for name, value in values.items()}

    def _copier(self, name: str, as_array: bool) -> Callable[[Any], Row]:
        spec = self.specs[name]
        shape, dtype, allocate = spec.fixed_shape, spec.dtype, self._allocate

        def text(value: Any) -> Row:
            if type(value) is str and not shape:
                return text_row(value)
            return text_row(_fitted(name, value, spec)[()])

        python_type, pack = _PACKERS.get(dtype, _NO_PACKER) if not shape else _NO_PACKER

        def small(value: Any) -> Row:
            if type(value) is python_type:
                return pack(value)
            try:
                array = np.asarray(value)
                if array.dtype == dtype and array.shape == shape:
                    return array.tobytes()
            except (ValueError, TypeError, RuntimeError):
                pass  # It is ragged, or a tensor that needs converting.
            return _fitted(name, value, spec).tobytes()

        def large(value: Any) -> Row:
            np.copyto(copy := allocate(shape, dtype), _fitted(name, value, spec))
            return copy

        if spec.kind == "text":
            return text
        return large if as_array or spec.nbytes >= _LARGE else small


def require_same_fields(given: Collection[str], expected: Collection[str]) -> None:
    """Raise a `UsageError` that names a field which only one of the two has."""
    if unknown := [name for name in given if name not in expected]:
        raise UsageError(f"{unknown[0]!r} is in none of the recording's earlier steps")
    if missing := [name for name in expected if name not in given]:
        raise UsageError(f"the step lacks {missing[0]!r}, which the recording's earlier steps have")


def exactly_as(array: Array, dtype: np.dtype[Any]) -> Array | None:
    """Return numbers in another dtype, or None if that would change one."""
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
        back = (cast if array.dtype.kind == "c" else cast.real).astype(array.dtype)
    # The first comparison misses a rounded int64, and the second a sign that wrapped around.
    is_exact = all(np.array_equal(each, array, equal_nan=True) for each in (cast, back))
    return cast if is_exact else None


def _as_array(name: str, value: Any) -> Array:
    if isinstance(value, np.ndarray) and (value.dtype.kind in "biufc" or is_bfloat16(value.dtype)):
        return value
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        tensor = value.detach().cpu()
        if tensor.dtype == torch.bfloat16:
            return np.asarray(tensor.view(torch.int16)).view(as_dtype("bfloat16"))
        return np.asarray(tensor)
    try:
        return as_steps([value])[0, ...]
    except UsageError as error:
        raise UsageError(f"cannot record {name!r}, a {type(value).__name__}: {error}") from None


def _fitted(name: str, value: Any, spec: Spec) -> Array:
    """Return a value as an array of this spec, or raise a `UsageError` if that would change it."""
    array = _as_array(name, value)
    if array.shape == spec.shape and array.dtype.hasobject == spec.dtype.hasobject:
        if array.dtype == spec.dtype or spec.holds(array[None]):
            return array.astype(spec.dtype, copy=False)
        # A Python number has no dtype, so its value decides.
        if not hasattr(value, "dtype") and (cast := exactly_as(array, spec.dtype)) is not None:
            return cast
    found = Spec(array.shape, array.dtype)
    raise UsageError(f"{name!r} is {found}, but in the recording's earlier steps it is {spec}")
