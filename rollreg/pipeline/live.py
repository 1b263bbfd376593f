"""Checking what a robot and a policy hand to a pipeline."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rollreg.errors import UsageError, WrongTypeError
from rollreg.spec import Array, Spec, as_steps, is_float


def flat_step(step: object) -> dict[str, object]:
    """Return a step's values by name. Those of a nested dict are named like `obs/image`."""
    if not isinstance(step, Mapping):
        raise WrongTypeError(f"a step is a dict of values by name, not {type(step).__name__}")
    flat: dict[str, object] = {}
    for name, value in step.items():
        if isinstance(value, Mapping):
            flat |= {f"{name}/{key}": item for key, item in flat_step(value).items()}
        else:
            flat[name] = value
    return flat


def checked_value(name: str, value: object, wanted: Spec) -> Array:
    """Return an input as an array, or raise `UsageError` unless it is as in training.

    Python's own numbers and lists have no dtype, so they get the input's if it holds them.
    """
    try:
        array = as_steps([value])[0, ...] if isinstance(value, str) else as_steps(_as_numpy(value))
    except UsageError as error:
        raise UsageError(f"the input {name!r} is unusable: {error}") from error
    if not hasattr(value, "dtype") and array.dtype.kind in "biuf" and wanted.kind != "text":
        with np.errstate(all="ignore"):
            converted = array.astype(wanted.dtype)
        if is_float(wanted.dtype) or np.array_equal(converted, array):
            array = converted
    found = Spec(array.shape, array.dtype)
    if found.dtype != wanted.dtype or not wanted.admits(array.shape) or _lacks_text(array):
        raise UsageError(f"the input {name!r} was {wanted} in training, but is {found}")
    return array.astype(wanted.dtype, copy=False)


def policy_output(values: object) -> Array:
    """Return numpy's or torch's values as a new array, with 16-bit floats as float32."""
    array = np.array(_as_numpy(values))
    if not (array.dtype.kind in "biu" or is_float(array.dtype)):
        raise WrongTypeError(f"a policy's output is an array of numbers, not of {array.dtype}")
    is_narrow = is_float(array.dtype) and array.dtype.itemsize < 4
    return array.astype(np.float32) if is_narrow else array


def _as_numpy(value: Any) -> Any:
    """Return a torch tensor, on any device, as an array. Anything else stays as it is."""
    if not hasattr(value, "detach"):
        return value
    tensor = value.detach().cpu()
    return (tensor.float() if str(tensor.dtype) == "torch.bfloat16" else tensor).numpy()


def _lacks_text(array: Array) -> bool:
    """Return whether an array of objects holds anything but text, such as None."""
    return array.dtype.kind in "OS" and not all(isinstance(item, str) for item in array.flat)
