"""Reading through one episode, and keeping the few numbers by which it compares with others."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field

import numpy as np

from rollreg.errors import DataError
from rollreg.inspection.statistics.roles import Roles, is_task
from rollreg.sources.blame import is_data_fault
from rollreg.spec import Array, Batch
from rollreg.steps.episodes import Episode

IDLE_CHANGE = 1e-4  # A state that changes by less, or an action that is smaller, does nothing.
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
        nonfinite: How many values are NaN or infinite.
        longest_still: The most steps in a row that are the same as the one before.
        black_steps: How many steps are black, if it is a camera.
    """

    def __init__(self, is_camera: bool) -> None:
        self.low = self.high = np.full(1, np.nan)
        self.jumps, self.jump_steps = np.zeros(1), np.zeros(1, np.int64)
        self.nonfinite = self.longest_still = self.black_steps = 0
        self._is_camera, self._steps, self._still = is_camera, 0, 0
        self._previous: Array | None = None

    def add(self, steps: Array) -> Array:
        """Take in the next steps, and return how much each differs from the one before, at most."""
        table = steps.reshape(len(steps), -1)
        if self._is_camera:
            table = table[:, :: max(1, table.shape[1] // _SAMPLED_VALUES) | 1]
        values = np.where(np.isfinite(table), table.astype(np.float64), np.nan)
        self.nonfinite += int(np.isnan(values).sum())
        self.low = np.fmin(self.low, np.fmin.reduce(values))
        self.high = np.fmax(self.high, np.fmax.reduce(values))
        earlier = values[:1] if self._previous is None else self._previous
        with np.errstate(over="ignore"):
            changes = np.nan_to_num(abs(np.diff(values, axis=0, prepend=earlier)))
        is_larger = changes.max(0) > self.jumps
        self.jump_steps = np.where(is_larger, self._steps + changes.argmax(0), self.jump_steps)
        self.jumps = np.maximum(self.jumps, changes.max(0))
        largest: Array = changes.max(1)
        if self._previous is None:
            largest[0] = np.inf  # The first step has none before it to be the same as.
        is_picture = self._is_camera and steps.dtype == np.uint8
        self._count_still((changes.mean(1) <= _STILL_CHANGE * is_picture) & (largest < np.inf))
        if self._is_camera:
            self.black_steps += int((~(abs(values) > _BLACK_LEVEL * is_picture).any(1)).sum())
        self._previous, self._steps = values[-1:], self._steps + len(values)
        return largest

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
        task: Its instruction, which may be empty; or None if the dataset has no such thing.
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


def profile(episode: Episode, roles: Roles, deep: bool) -> Profile:
    """Read an episode's numbers, and with `deep` its cameras. Damage is noted, and not raised."""
    found = Profile(episode.id)
    try:
        found.length = len(episode)
        found.task = _task(episode, roles)
        _read_through(episode, roles, roles.numbers + roles.cameras * deep, found)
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


def _task(episode: Episode, roles: Roles) -> str | None:
    said = [values.flat[0] for values in episode.read(roles.tasks, stop=1).values() if values.size]
    said += (text for key, text in episode.meta.items() if is_task(key) and isinstance(text, str))
    return next((text for text in said if text.strip()), "") if said else None


def _read_through(episode: Episode, roles: Roles, names: list[str], found: Profile) -> None:
    if not names or not len(episode):
        return
    found.traces = {name: Trace(name in roles.cameras) for name in names}
    hasher, idle_steps = hashlib.sha256(), 0
    for chunk in episode.chunks(names):
        changes = {name: found.traces[name].add(values) for name, values in chunk.items()}
        idle_steps += int(_is_idle(chunk, changes, roles).sum())
        for name in roles.measured:
            hasher.update(chunk[name].tobytes())
        for name in roles.clocks:
            if len(intervals := np.diff(chunk[name].reshape(-1).astype(np.float64))):
                usual, shortest = found.intervals.get(name, (float(np.median(intervals)), np.inf))
                found.intervals[name] = usual, min(shortest, float(intervals.min()))
    found.idle_steps = idle_steps if roles.states or roles.actions else None
    found.content = hasher.hexdigest()


def _is_idle(chunk: Batch, changes: Batch, roles: Roles) -> Array:
    """Return true for each step whose action is zero, or at which the robot has not moved."""
    idle = np.zeros(len(next(iter(chunk.values()))), bool)
    if watched := roles.states or roles.actions:
        idle |= np.all([changes[name] <= IDLE_CHANGE for name in watched], axis=0)
    if roles.actions:
        sizes = [
            abs(chunk[n].reshape(len(idle), -1).astype(np.float64)).max(1) for n in roles.actions
        ]
        idle |= np.max(sizes, axis=0) <= IDLE_CHANGE
    return idle
