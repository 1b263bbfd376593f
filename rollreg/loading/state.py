"""Telling whether a saved loader state belongs to a loader."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from rollreg.columns.context import ReadContext
from rollreg.errors import UsageError
from rollreg.samples.base import Samples
from rollreg.spec import Array

# Version 2 added `steps` and `weights`. Version 3 added `shuffle_buffer`, and what a `Position`
# has beyond its epoch and batch. A missing key has its default, so one reader serves them all.
STATE_VERSION = 3
_WORDS = {"steps": "number of steps", "weights": "set of weights", "drop_last": "drop last"}


def require_settings(state: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
    """Raise a `UsageError` unless this is a loader state of a known version with these settings."""
    version = state.get("version") if isinstance(state, Mapping) else type(state).__name__
    if version not in range(1, STATE_VERSION + 1):
        raise UsageError(
            f"expected a loader state of version 1 to {STATE_VERSION}, found {version}"
        )
    for name, own in settings.items():
        if state.get(name) != own:
            shown = "" if name in ("dataset", "weights") else f" ({state.get(name)}, not {own})"
            raise UsageError(f"this loader state is for another {_WORDS.get(name, name)}{shown}")


def samples_key(samples: Samples) -> str:
    """Return a hash of the samples' structure, their windows, and the values of three of them.

    It has no path in it, so the data may move or be packed. Saved states hold it: to change what
    is hashed is to change their version.
    """
    total, fixed_seed = len(samples), ReadContext(seed=0)
    chosen = [0, total // 2, total - 1] if total else []
    probes = [samples.read(np.array([index]), fixed_seed) for index in chosen]
    fields = {
        name: [field.offsets, field.pad, [_content(probe[name]) for probe in probes]]
        for name, field in samples.fields.items()
    }
    text = json.dumps([*samples.structure(), fields], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _content(array: Array) -> object:
    if array.dtype.hasobject:
        return array.tolist()
    return array.dtype.name, array.shape, hashlib.sha256(array.tobytes()).hexdigest()
