"""Grouping a dataset's fields by how its episodes are compared in them."""

from __future__ import annotations

import math
from typing import NamedTuple

from rollreg.dataset.dataset import Dataset
from rollreg.roles.mapping import Roles
from rollreg.roles.vocabulary import PICTURES
from rollreg.spec import is_float

_MOST_VALUES = 4096  # A step with more is as costly to read as a picture.
_CLOCKS = ("time", "counter")


class FieldGroups(NamedTuple):
    """The names of a dataset's fields, by group. A field may be in several.

    Attributes:
        numbers: The arrays of real numbers that are cheap to read.
        cameras: The pictures, and the arrays that are as large.
        clocks: Those of `numbers` that are a time or a counter.
        measured: The others.
        states: Those that say where the robot is.
        actions: Those that say what it was told to do.
        motions: The actions for which zero may mean "stay". A target of zero is a position.
    """

    numbers: list[str]
    cameras: list[str]
    clocks: list[str]
    measured: list[str]
    states: list[str]
    actions: list[str]
    motions: list[str]


def group_fields(dataset: Dataset) -> FieldGroups:
    """Return the groups of a dataset's fields, from their roles and specs."""
    roles = dataset.roles
    real = {n: s for n, s in dataset.specs.items() if s.dtype.kind in "biu" or is_float(s.dtype)}
    sizes = {name: math.prod(size or 1 for size in spec.shape) for name, spec in real.items()}
    cameras = [
        name
        for name, spec in real.items()
        if roles.get(name) in PICTURES or spec.kind == "image" or sizes[name] > _MOST_VALUES
    ]
    numbers = [name for name in real if name not in cameras and 0 not in real[name].shape]
    # Only one field has the role "time", though a recording may have a clock for each sensor.
    clocks = [
        name
        for name in numbers
        if sizes[name] == 1 and (roles.get(name) in _CLOCKS or Roles.usual(name) in _CLOCKS)
    ]
    measured = [name for name in numbers if name not in clocks]
    observed = [name for name in roles.having("state") if name in measured]
    # The role "state" also covers forces and embeddings, which do not say whether the robot moves.
    short = Roles.short_names(observed)
    states = [name for name in observed if Roles.usual(short[name]) == "state"] or observed
    actions = [name for name in roles.actions if name in measured]
    motions = [name for name in actions if roles[name] != "action:target"]
    return FieldGroups(numbers, cameras, clocks, measured, states, actions, motions)
