"""The times of messages, and of the steps that they make. Times are nanoseconds."""

import math

import numpy as np

import rollreg as rr

SECOND = 1_000_000_000
MAX_STEPS, MAX_STEPS_FOR_A_MESSAGE = 10_000_000, 1000

_SAME_CLOCK = SECOND // 5  # Topics whose offsets differ by less differ only in their latency.
_PERIODS_IN_A_GAP = 2.05  # Over two, with room for the rounding of stamps.
_CATCH_UP = 4  # For each period of a gap, so many of the next messages may make up for it.
_PERIODS_BETWEEN_BURSTS = 4


class Clock:
    """Puts the messages of all topics on the timeline of the leading one.

    Args:
        recorded: When the leading topic's messages were recorded.
        stamps: Their stamps.
    """

    def __init__(self, recorded: rr.Array, stamps: rr.Array) -> None:
        self._offset = 0
        self._drift: tuple[rr.Array, rr.Array] | None = None
        if _are_usable(stamps) and abs(offset := _median(recorded - stamps)) > SECOND:
            self._offset = offset
            first, *_, last = np.array_split(recorded - stamps, 4)
            # A simulator may run slower than the recorder's clock, or faster.
            if len(last) and abs(_median(last) - _median(first)) > _SAME_CLOCK:
                self._drift = recorded, stamps + offset - recorded

    def times(self, recorded: rr.Array, stamps: rr.Array) -> rr.Array:
        """Return the times of one publisher's messages: by their stamps, if those are usable."""
        if not _are_usable(stamps):
            return self._without_drift(recorded)
        if self._offset:
            offset = _median(self._without_drift(recorded) - stamps)
            if abs(offset - self._offset) <= _SAME_CLOCK:
                return stamps + self._offset
        offset = _median(recorded - stamps)
        return self._without_drift(stamps + offset if abs(offset) > SECOND else stamps)

    def _without_drift(self, times: rr.Array) -> rr.Array:
        """Return rising times of the recorder's clock as times of the leading topic's."""
        if self._drift is None:
            return times
        known, corrections = self._drift
        drift = np.interp(times - known[0], known - known[0], corrections)
        return np.maximum.accumulate(times + drift.round().astype(np.int64))


def _are_usable(stamps: rr.Array) -> bool:
    """Return whether stamps are set, never go back, and mostly advance."""
    intervals = np.diff(stamps)
    # A simulator's clock starts at 0, which is also the stamp of a header that nobody has set.
    are_set = stamps[0] > 0 or (len(stamps) > 1 and 0 < stamps[1] < 60 * SECOND)
    advance = 2 * np.count_nonzero(intervals) >= len(intervals)
    return bool(are_set and advance and (intervals >= 0).all())


def _median(values: rr.Array) -> int:
    """Return the middle value. `np.median` would round nanoseconds through floats."""
    return int(np.partition(values, len(values) // 2)[len(values) // 2])


def period(times: rr.Array) -> float | None:
    """Return the time between a topic's steps, or None if it publishes at only one instant."""
    intervals = np.diff(times)
    if not intervals.any():
        return None
    usual = float(np.median(intervals))
    pauses = np.flatnonzero(intervals > _PERIODS_BETWEEN_BURSTS * usual)
    if 2 * usual < intervals.mean() and len(pauses) >= max(3, len(times) / 50):
        return float(np.median(np.diff(times[pauses]) / np.diff(pauses)))  # It arrives in bursts.
    usual = usual or float(np.median(intervals[intervals > 0]))
    span, steps = int(times[-1] - times[0]), len(intervals) + lost_messages(times, usual).sum()
    # A regular topic that drops a single message now and then still has its nominal rate.
    is_regular = np.median(abs(intervals - usual)) < usual / 10
    nominal_steps = np.round(intervals / usual).sum()
    return float(
        span / (nominal_steps if is_regular and steps < nominal_steps < 1.1 * steps else steps)
    )


def nominal_rate(period: float) -> float:
    """Return the rate that a measured period stands for, such as 30 for 33.4 ms."""
    rate = SECOND / period
    if abs(round(2 * rate) - 2 * rate) < 0.01 and round(2 * rate) % 2:
        return round(2 * rate) / 2
    return round(rate) if abs(round(rate) - rate) <= 0.03 * rate else float(f"{rate:.3g}")


def lost_messages(times: rr.Array, period: float) -> rr.Array:
    """Return for each interval how many messages a gap in it lacks.

    A gap is longer than two periods. Messages that were only late, and came in a burst after it,
    are not lost.
    """
    intervals = np.diff(times) / period
    lost = np.zeros(len(intervals), np.int64)
    for gap in np.flatnonzero(intervals > _PERIODS_IN_A_GAP).tolist():
        following = intervals[gap : gap + _CATCH_UP * math.ceil(intervals[gap])]
        ends_in_a_burst = len(intervals) - gap > 1 and following[1:].sum() < len(following[1:]) / 2
        if not (ends_in_a_burst and gap + len(following) == len(intervals)):
            lost[gap] = max(round((following - 1).cumsum().min()), 0)
    return lost


def steps_of_messages(times: rr.Array, period: float, bag: rr.Source) -> tuple[rr.Array, rr.Rows]:
    """Return the time and the message of each step: one for each message, and more in gaps."""
    repeats = np.append(lost_messages(times, period), 0) + 1
    _require_few_enough(int(repeats.sum()), times, bag)
    messages = np.repeat(np.arange(len(times)), repeats)
    within_gap = np.arange(len(messages)) - (repeats.cumsum() - repeats)[messages]
    spacing = np.append(np.diff(times), 0) / repeats
    # Times are rounded up, so that a step sees the messages that are stamped with its instant.
    offsets = np.ceil(within_gap * spacing[messages]).astype(np.int64) + (within_gap > 0)
    return times[messages] + offsets, messages


def grid(times: rr.Array, start: int, end: int, fps: float, bag: rr.Source) -> rr.Array:
    """Return even times from `start` to `end`, for a leading topic with messages at `times`."""
    count = math.floor((end - start + 1) * fps / SECOND) + 1
    _require_few_enough(count, times, bag)
    return start + np.ceil(np.arange(count) * SECOND / fps).astype(np.int64)


def latest(times: rr.Array, steps: rr.Array) -> rr.Rows:
    """Return the position of the last message at or before each step, or -1 if there is none."""
    return times.searchsorted(steps, "right") - 1


def _require_few_enough(count: int, times: rr.Array, bag: rr.Source) -> None:
    if count > min(MAX_STEPS, MAX_STEPS_FOR_A_MESSAGE * len(times)):
        raise rr.DataError(
            f"its {(times[-1] - times[0]) / SECOND:,.1f} s would be {count:,} steps. The limits "
            f"are {MAX_STEPS:,} for a bag, and {MAX_STEPS_FOR_A_MESSAGE:,} for each message of "
            "its leading topic. Did its clock jump?",
            bag,
        )
