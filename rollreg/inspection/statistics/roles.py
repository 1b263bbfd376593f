"""Telling from names and specs what a dataset's fields are for, to describe its episodes."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from rollreg.spec import Spec, is_float

_MOST_VALUES = 4096  # A step with more is as costly to read as a picture.
_TASK = re.compile(r"(^|[./_])(instruction|task|prompt)$")
_CLOCK = re.compile(r"(^|[./_])(timestamps?|time|frame_index)$")
_COUNTER = re.compile(r"(^|[./_])(index|id|step)$")
_STATE = re.compile(r"(^|[./_])(states?|qpos|proprio|robot_obs|observations?|obs|pos)$")
_ACTION = re.compile(r"(^|[./_])(actions?|acts)($|/)")


class Roles(NamedTuple):
    """The names of a dataset's fields, by what they are for. A field may have several roles.

    Attributes:
        numbers: The arrays of real numbers that are cheap to read.
        cameras: The images, and the arrays that are as large.
        measured: Those of `numbers` that are no clock or counter.
        clocks: Those with one number for each step that tells its time.
        states: Those that say where the robot is.
        actions: Those that say what it was told to do.
        tasks: The texts that say what the episode is about.
    """

    numbers: list[str]
    cameras: list[str]
    measured: list[str]
    clocks: list[str]
    states: list[str]
    actions: list[str]
    tasks: list[str]


def find_roles(specs: Mapping[str, Spec]) -> Roles:
    """Return the roles of a dataset's fields."""
    real = {n: s for n, s in specs.items() if s.dtype.kind in "biu" or is_float(s.dtype)}
    sizes = {name: math.prod(size or 1 for size in spec.shape) for name, spec in real.items()}
    cameras = [n for n, spec in real.items() if spec.kind == "image" or sizes[n] > _MOST_VALUES]
    numbers = [name for name in real if name not in cameras and 0 not in real[name].shape]
    clocks = [name for name in numbers if sizes[name] == 1 and _CLOCK.search(name)]
    counters = [name for name in numbers if sizes[name] == 1 and _COUNTER.search(name)]
    measured = [name for name in numbers if name not in clocks + counters]
    return Roles(
        numbers,
        cameras,
        measured,
        clocks,
        states=[name for name in measured if _STATE.search(name) and not name.startswith("next")],
        actions=[name for name in measured if _ACTION.search(name)],
        tasks=[name for name, spec in specs.items() if spec.kind == "text" and is_task(name)],
    )


def is_task(name: object) -> bool:
    """Return whether a field or a key of metadata is named as if it held an instruction."""
    return _TASK.search(str(name)) is not None
