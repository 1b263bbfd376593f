"""Putting topics that have rates of their own onto one grid of steps. Times are nanoseconds."""

import math
from collections.abc import Mapping

import numpy as np

import rollreg as rr

SECOND = 1_000_000_000
MAX_STEPS, MAX_STEPS_FOR_A_MESSAGE = 10_000_000, 1000

_PERIODS_IN_A_GAP, _STEPS_IN_A_GAP = 4, 2
_TOPICS_NAMED = 20


def period(times: rr.Array) -> float:
    """Return the mean time between a topic's instants, leaving out its gaps. It needs two."""
    intervals = np.diff(times)
    intervals = intervals[intervals > 0]
    # A driver that delivers in bursts has a tiny median, so the usual long interval sets the limit.
    usual = np.quantile(intervals, 0.9, method="lower")
    return float(intervals[intervals <= _PERIODS_IN_A_GAP * usual].mean())


def nominal_rate(period: float) -> float:
    """Return the rate that a measured period stands for, such as 30 for 33.4 ms."""
    rate = SECOND / period
    return round(rate) if abs(round(rate) - rate) <= 0.03 * rate else float(f"{rate:.3g}")


def grid(topics: Mapping[str, rr.Array], fps: float, bag: rr.Source) -> rr.Array:
    """Return the steps' times: from when every topic has spoken to when the first falls silent.

    Args:
        topics: The rising times of each topic's messages.
        fps: The number of steps in a second.
        bag: What errors name.

    Raises:
        DataError: The topics do not overlap, or the steps would be too many.
    """
    last_to_start = max(topics, key=lambda name: topics[name][0])
    first_to_end = min(topics, key=lambda name: topics[name][-1])
    start, end = int(topics[last_to_start][0]), int(topics[first_to_end][-1])
    if end < start:
        raise rr.DataError(
            f"{first_to_end} falls silent before {last_to_start} begins, so no step has both. "
            f"Choose topics that overlap with topics=, or -o topics=/a,/b:\n{_spans(topics)}",
            bag,
        )
    estimate = math.floor((end - start) * fps / SECOND)
    if estimate > min(MAX_STEPS, MAX_STEPS_FOR_A_MESSAGE * max(map(len, topics.values()))):
        raise rr.DataError(
            f"{(end - start) / SECOND:,.1f} s at {fps:g} fps are {estimate:,} steps. The limits "
            f"are {MAX_STEPS:,} for a bag, and {MAX_STEPS_FOR_A_MESSAGE:,} for each message of its "
            "busiest topic. Did its clock jump?",
            bag,
        )
    offsets = np.round(np.arange(estimate + 2) * (SECOND / fps)).astype(np.int64)
    times: rr.Array = start + offsets[offsets <= end - start]
    return times


def latest(times: rr.Array, steps: rr.Array) -> rr.Rows:
    """Return the position of the last message at or before each step. A policy saw no later one."""
    return times.searchsorted(steps, "right") - 1


def describe_gaps(name: str, times: rr.Array, steps: rr.Array, fps: float) -> str | None:
    """Say where a topic fell silent during the steps, or return None if it never did.

    A gap is longer than four of the topic's own periods, and than two steps.
    """
    if times[0] == times[-1]:
        return None
    usual, intervals = period(times), np.diff(times)
    is_long = intervals > max(_PERIODS_IN_A_GAP * usual, _STEPS_IN_A_GAP * SECOND / fps)
    gaps = np.flatnonzero(is_long & (times[1:] > steps[0]) & (times[:-1] < steps[-1]))
    if not len(gaps):
        return None
    longest = gaps[intervals[gaps].argmax()]
    step = min(int(steps.searchsorted(times[longest], "right")), len(steps) - 1)
    return (
        f"{name} has a gap of {intervals[longest] / SECOND:.3g} s from step {step} on, though it "
        f"speaks at {nominal_rate(usual):g} Hz. Those steps repeat its last message"
        + (f", as do those of {len(gaps) - 1} more gaps" if len(gaps) > 1 else "")
    )


def _spans(topics: Mapping[str, rr.Array]) -> str:
    """Return a line for each topic, with its rate and the seconds in which it speaks."""
    origin = min(int(times[0]) for times in topics.values())
    lines = []
    for name, times in list(topics.items())[:_TOPICS_NAMED]:
        first, last = ((int(time) - origin) / SECOND for time in (times[0], times[-1]))
        rate = f"{nominal_rate(period(times)):g} Hz" if first < last else "once"
        lines.append(f"  {name}: {rate}, from {first:.3f} to {last:.3f} s")
    return "\n".join(
        lines + [f"  and {len(topics) - len(lines)} more"] * (len(topics) > len(lines))
    )
