"""The rules by which an episode stands out from the others of its dataset.

Each rule yields (position, reason). What is usual comes from medians and quartiles over the
episodes, so that a few bad ones do not hide each other.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np

from rollreg.inspection.statistics.groups import FieldGroups
from rollreg.inspection.statistics.profiles import Profile
from rollreg.spec import Array

Marks: TypeAlias = Iterator[tuple[int, str]]

_FEWEST_TO_COMPARE = 4
_LENGTH_FACTOR, _LENGTH_DEVIATIONS = 2, 3.5
_SPIKE_FACTOR, _OUTSIDE_RANGES = 6, 3
_STUCK_SHARE, _STUCK_STEPS, _STUCK_FACTOR = 0.2, 5, 3
_LEEWAY_OF_OTHER_FIELDS = 4
_GAP_FACTOR = 1.75  # One dropped step doubles the interval.


def outliers(profiles: Sequence[Profile], groups: FieldGroups) -> Marks:
    """Yield every reason for which an episode stands out, apart from NaN and being a copy."""
    yield from ((i, f"unreadable: {p.fault}") for i, p in enumerate(profiles) if p.fault)
    yield from _odd_lengths(profiles)
    yield from _empty_instructions(profiles)
    for name in (*groups.numbers, *groups.cameras):
        own = {i: p for i, p in enumerate(profiles) if name in p.traces}
        if own and name in groups.clocks:
            yield from _gaps(own, name)
        elif own and name in groups.cameras:
            yield from _dead_cameras(own, name)
        elif own and name in groups.measured:
            # An object's pose or a velocity differs between good episodes, more than the robot's.
            is_robots = name in groups.states + groups.actions or not groups.states
            leeway = 1 if is_robots else _LEEWAY_OF_OTHER_FIELDS
            yield from _frozen_values(own, name, name in groups.states, leeway)
            yield from _wild_values(own, name, leeway)


def _odd_lengths(profiles: Sequence[Profile]) -> Marks:
    lengths = {i: p.length for i, p in enumerate(profiles) if p.length is not None}
    yield from ((i, "far shorter: it has no steps") for i, length in lengths.items() if not length)
    logs = {i: math.log(length) for i, length in lengths.items() if length}
    if len(logs) < _FEWEST_TO_COMPARE:
        return
    usual = float(np.median(list(logs.values())))
    deviation = 1.4826 * float(np.median([abs(log - usual) for log in logs.values()]))
    allowed = max(math.log(_LENGTH_FACTOR), _LENGTH_DEVIATIONS * deviation)
    for i, log in logs.items():
        if abs(log - usual) > allowed:
            way = "longer" if log > usual else "shorter"
            yield i, f"far {way}: {lengths[i]:,} steps, where {math.exp(usual):,.0f} are usual"


def _empty_instructions(profiles: Sequence[Profile]) -> Marks:
    """Mark them only among episodes that mostly have one: some datasets label just a part."""
    empty = [i for i, p in enumerate(profiles) if not p.task and p.length and not p.fault]
    if 3 * len(empty) <= sum(bool(profile.task) for profile in profiles):
        yield from ((i, "empty instruction") for i in empty)


def _gaps(own: dict[int, Profile], name: str) -> Marks:
    timed = {i: p for i, p in own.items() if p.intervals.get(name, (0, 0))[0] > 0}
    ratios = {i: p.traces[name].jumps[0] / p.intervals[name][0] for i, p in timed.items()}
    # If the clock jitters in every episode, a gap has to exceed that jitter.
    usual = float(np.median(list(ratios.values()))) if len(ratios) >= _FEWEST_TO_COMPARE else 1
    for i, profile in timed.items():
        trace, (interval, shortest) = profile.traces[name], profile.intervals[name]
        if shortest < 0:
            yield i, f"gap in time: {name} goes back by {-shortest:.4g}"
        elif ratios[i] > _GAP_FACTOR * max(usual, 1):
            jump = f"{trace.jumps[0]:.4g} at step {trace.jump_steps[0]}"
            yield i, f"gap in time: {name} moves by {jump}, where {interval:.4g} is usual"


def _unusually_many(own: dict[int, Profile], counts: dict[int, int], leeway: int = 1) -> list[int]:
    """Return the episodes in which a count of steps is a large share, and far above the usual."""
    shares = {i: count / (own[i].length or 1) for i, count in counts.items()}
    usual = float(np.quantile(list(shares.values()), 0.75, method="lower"))
    least = max(leeway * _STUCK_SHARE, _STUCK_FACTOR * usual)
    enough = {i: min(_STUCK_STEPS, max((own[i].length or 0) - 1, 2)) for i in counts}
    return [i for i, share in shares.items() if share >= least and counts[i] >= enough[i]]


def _frozen_values(own: dict[int, Profile], name: str, is_state: bool, leeway: int) -> Marks:
    """Mark a vector that stops changing. A single number, such as a reward, often does."""
    if is_state or any(len(profile.traces[name].low) > 1 for profile in own.values()):
        still = {i: profile.traces[name].longest_still for i, profile in own.items()}
        for i in _unusually_many(own, still, leeway):
            yield i, f"frozen: {name} stays the same for {still[i] + 1} of {own[i].length} steps"


def _dead_cameras(own: dict[int, Profile], name: str) -> Marks:
    black = {i: profile.traces[name].black_steps for i, profile in own.items()}
    still = {i: profile.traces[name].longest_still for i, profile in own.items()}
    dark = _unusually_many(own, black)
    for i in dark:
        yield i, f"black camera: {name} is black in {black[i]} of {own[i].length} steps"
    for i in _unusually_many(own, still):
        if i not in dark:
            steps = f"{still[i] + 1} of {own[i].length} steps"
            yield i, f"frozen camera: {name} shows one picture for {steps}"


def _wild_values(own: dict[int, Profile], name: str, leeway: int) -> Marks:
    """Mark spikes, and values that lie far outside those of the other episodes."""
    traces = [profile.traces[name] for profile in own.values()]
    if len(traces) < _FEWEST_TO_COMPARE or len({len(trace.low) for trace in traces}) > 1:
        return
    lows, highs, jumps = (
        np.array([getattr(trace, part) for trace in traces]) for part in ("low", "high", "jumps")
    )
    floor, ceiling = -_upper_quartile(-lows), _upper_quartile(highs)
    spans = np.fmax(ceiling - floor, 0)
    usual_jumps = _upper_quartile(jumps)
    if not usual_jumps.any() or not spans.any():  # Constant in each episode, like an embedding.
        return
    # A joint that most episodes hardly move is judged by how far the others move.
    spans = np.maximum(spans, np.median(spans[spans > 0]))
    spike_size = np.where(usual_jumps > 0, np.maximum(_SPIKE_FACTOR * usual_jumps, spans), np.inf)
    with np.errstate(over="ignore"):
        excess = np.nan_to_num(np.fmax(highs - ceiling, floor - lows) / spans) / leeway
        spikes = jumps / spike_size / leeway
    for row, i in enumerate(own):
        if spikes[row, d := spikes[row].argmax()] > 1:
            jump = f"{jumps[row, d]:.4g} at step {traces[row].jump_steps[d]}"
            yield i, f"spike: {name}[{d}] jumps by {jump}, where {usual_jumps[d]:.4g} is usual"
        elif excess[row, d := excess[row].argmax()] > _OUTSIDE_RANGES:
            found = f"{lows[row, d]:.4g} to {highs[row, d]:.4g}"
            usual = f"{floor[d]:.4g} to {ceiling[d]:.4g}"
            yield i, f"far outside: {name}[{d}] goes from {found}, where {usual} is usual"


def _upper_quartile(values: Array) -> Array:
    """Return the upper quartile of each column, as one of its values. NaN counts as the lowest."""
    lowest = np.finfo(np.float64).min / 4
    return np.asarray(np.quantile(np.fmax(values, lowest), 0.75, axis=0, method="lower"))
