"""Telling whether a loader state belongs to a dataset."""

from __future__ import annotations

import hashlib
import json
from typing import TYPE_CHECKING

from rollreg.spec import Array

if TYPE_CHECKING:
    from rollreg.dataset.dataset import Dataset


def identity(dataset: Dataset) -> str:
    """A hash of the episodes' ids and lengths, the windows, and three samples.

    It has no path in it, so the data may move or be packed. Saved states hold it: to change what
    is hashed is to change their version.
    """
    total = len(dataset)
    probes = [dataset.take([i]) for i in (0, total // 2, total - 1) if total]
    fields = {
        name: [
            None if field.offsets is None else field.offsets.tolist(),
            field.pad,
            [_content(probe[name]) for probe in probes],
        ]
        for name, field in dataset._fields.items()
    }
    parts = [dataset._table.ids.tolist(), dataset._table.lengths.tolist(), dataset._anchors, fields]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def _content(array: Array) -> object:
    if array.dtype.hasobject:
        return array.tolist()
    return array.dtype.name, array.shape, hashlib.sha256(array.tobytes()).hexdigest()
