"""Telling whether a saved loader state belongs to some samples."""

import hashlib
import json

import numpy as np

from rollreg.columns.context import ReadContext
from rollreg.samples.base import Samples
from rollreg.spec import Array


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
