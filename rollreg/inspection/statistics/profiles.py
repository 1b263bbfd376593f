"""Reading through one episode, and keeping the few numbers by which it compares with others."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field

import numpy as np

from rollreg.errors import DataError
from rollreg.inspection.nonfinite import NonFinite, presence_flag
from rollreg.inspection.statistics.groups import FieldGroups
from rollreg.inspection.statistics.idleness import Idleness
from rollreg.sources.blame import is_data_fault
from rollreg.spec import Array
from rollreg.steps.episodes import Episode

_SAMPLED_VALUES = 4096  # Of each picture.
# In uint8 levels. A video codec leaves this much noise in a still picture, and in a black one.
_STILL_CHANGE, _BLACK_LEVEL = 0.05, 12


class Trace:
    """What one field does in an episode, gathered a chunk at a time. NaN is counted and left out.

    Attributes:
        low: The lowest value of each dimension, or NaN.
        high: The highest.
        jumps: The largest change of each dimension from one step to the next.
        jump_steps: The step that each of those changes leads to.
        nonfinite: Where values are NaN or infinite.
        longest_still: The most steps in a row that are the same as the one before.
        black_steps: How many steps are black, if it is a camera.
    """

    def __init__(self, is_camera: bool) -> None:
        self.low = self.high = np.full(1, np.nan)
        self.jumps, self.jump_steps = np.zeros(1), np.zeros(1, np.int64)
        self.nonfinite, self.longest_still, self.black_steps = NonFinite(), 0, 0
        self._is_camera, self._steps, self._still = is_camera, 0, 0
        self._previous: Array | None = None

    def add(self, steps: Array, is_present: Array | None) -> None:
        """Take in the next steps, of which only those that are present have to be finite."""
        self.nonfinite.add(steps, is_present)
        table = steps.reshape(len(steps), -1)
        if self._is_camera:
            table = table[:, :: max(1, table.shape[1] // _SAMPLED_VALUES) | 1]
        values = np.where(np.isfinite(table), table.astype(np.float64), np.nan)
        self.low = np.fmin(self.low, np.fmin.reduce(values))
        self.high = np.fmax(self.high, np.fmax.reduce(values))
        earlier = values[:1] if self._previous is None else self._previous
        with np.errstate(over="ignore"):
            changes = np.nan_to_num(abs(np.diff(values, axis=0, prepend=earlier)))
        is_larger = changes.max(0) > self.jumps
        self.jump_steps = np.where(is_larger, self._steps + changes.argmax(0), self.jump_steps)
        self.jumps = np.maximum(self.jumps, changes.max(0))
        is_picture = self._is_camera and steps.dtype == np.uint8
        is_still = changes.mean(1) <= _STILL_CHANGE * is_picture
        is_still[0] &= self._previous is not None  # The first step has no step before it.
        is_measured = ~np.isnan(values).all(1)
        self._count_still(is_still & is_measured)
        if self._is_camera:
            self.black_steps += int((~(abs(values) > _BLACK_LEVEL * is_picture).any(1)).sum())
        self._previous, self._steps = values[-1:], self._steps + len(values)

    def _count_still(self, is_still: Array) -> None:
        moves = np.concatenate([[-1 - self._still], np.flatnonzero(~is_still), [len(is_still)]])
        runs = np.diff(moves) - 1
        self.longest_still, self._still = max(self.longest_still, int(runs.max())), int(runs[-1])


@dataclass
class Profile:
    """What was found in one episode.

    Attributes:
        id: The episode's.
        length: Its number of steps, or None if that is unknown.
        fault: Why it cannot be read, if so.
        task: Its instruction, if it has one.
        traces: What each field did.
        intervals: For each clock, the usual time from one step to the next and the shortest.
        idle_steps: How many steps do nothing, or None if there is no state or action to tell by.
        content: A hash of its measured values, by which copies are found.
    """

    id: str
    length: int | None = None
    fault: str | None = None
    task: str | None = None
    traces: dict[str, Trace] = field(default_factory=dict)
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    idle_steps: int | None = None
    content: str = ""


def profile(episode: Episode, groups: FieldGroups, deep: bool) -> Profile:
    """Read an episode's numbers, and with `deep` its cameras. Damage is noted, and not raised."""
    found = Profile(episode.id)
    try:
        found.length = len(episode)
        found.task = (episode.instruction or "").strip() or None
        _read_through(episode, groups, groups.numbers + groups.cameras * deep, found)
    except DataError as error:
        if not is_data_fault(error):
            raise
        return Profile(episode.id, found.length, str(error), found.task)
    return found


def content_hash(episode: Episode, fields: list[str]) -> str:
    """Return a hash of the values of some fields of an episode."""
    hasher = hashlib.sha256()
    for chunk in episode.chunks(fields):
        for values in chunk.values():
            hasher.update(values.tobytes())
    return hasher.hexdigest()


def _read_through(episode: Episode, groups: FieldGroups, names: list[str], found: Profile) -> None:
    if not names or not len(episode):
        return
    found.traces = {name: Trace(name in groups.cameras) for name in names}
    flags = {name: flag for name in names if (flag := presence_flag(episode, name))}
    hasher, idleness = hashlib.sha256(), Idleness(groups)
    for chunk in episode.chunks(dict.fromkeys([*names, *flags.values()])):
        for name in names:
            found.traces[name].add(chunk[name], chunk[flags[name]] if name in flags else None)
        idleness.add(chunk)
        for name in groups.measured:
            hasher.update(chunk[name].tobytes())
        for name in groups.clocks:
            if len(intervals := np.diff(chunk[name].reshape(-1).astype(np.float64))):
                usual, shortest = found.intervals.get(name, (float(np.median(intervals)), np.inf))
                found.intervals[name] = usual, min(shortest, float(intervals.min()))
    found.idle_steps = idleness.count() if idleness.fields else None
    found.content = hasher.hexdigest()
