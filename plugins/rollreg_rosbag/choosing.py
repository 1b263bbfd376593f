"""Choosing from the first few bags which topics decide the steps, and at what rate."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import rollreg as rr
from rollreg.support import unknown_name
from rollreg_rosbag import timing
from rollreg_rosbag.contents import Contents, Stream
from rollreg_rosbag.conventions import (
    CLOCK,
    JOINT_STATE,
    LOGS,
    field_name,
    is_command,
    is_named_joint_states,
)
from rollreg_rosbag.members import members

Missing: TypeAlias = Literal["nan", "zeros", "first", "trim"]


@dataclass(frozen=True)
class Selection:
    """What the steps of every episode follow.

    Attributes:
        leader: The topic whose messages are the steps.
        essential: The cameras and joint states, or else the leader. Every bag needs them.
        fps: The rate of the steps.
        is_grid: Whether the user gave that rate, so that the steps lie on an even grid.
        named: The topics that the user named, if any.
        reads_logs: Whether logs give fields.
        missing: What steps hold before a topic's first message.
    """

    leader: str
    essential: tuple[str, ...]
    fps: float
    is_grid: bool
    named: tuple[str, ...]
    reads_logs: bool
    missing: Missing


def choose(
    bags: Sequence[Contents], wanted: Sequence[str] | None, fps: float | None, missing: Missing
) -> Selection:
    """Decide by these bags what the steps of all episodes follow.

    Args:
        bags: Some readable bags of the source.
        wanted: The topics that the user named, or None for all that can be read.
        fps: The user's rate, or None for that of the leading topic.
        missing: The user's option.

    Raises:
        UsageError: A named topic is in none of these bags.
        DataError: A named topic cannot be read, or no topic can lead.
    """
    known = list(dict.fromkeys(name for bag in bags for name in bag.topics))
    named = tuple(_full_name(name, known) for name in wanted or ())
    timed: dict[str, list[Stream]] = defaultdict(list)
    for bag in bags:
        for name, stream in bag.streams.items():
            if stream.topic.is_timed and (stream.camera or members(stream.topic.type)):
                timed[name].append(stream)
    readable = {name for bag in bags for name in (*bag.streams, *bag.constants)}
    if unreadable := [name for name in named if name not in readable]:
        raise _no_steps(bags, unreadable)
    common = {name: own for name, own in timed.items() if 2 * len(own) >= len(bags) or named}
    periods = {name: period for name, own in common.items() if (period := _period(own))}
    if not periods:
        raise _no_steps(bags, dict.fromkeys(name for bag in bags for name in bag.unread))
    common = {name: common[name] for name in periods}

    others = [n for n, own in common.items() if own[0].topic.type.name not in (*LOGS, CLOCK)]
    cameras = [name for name, own in common.items() if own[0].camera]
    joints = _joint_states(common)
    if cameras:
        slowest = max(periods[name] for name in cameras)
        leader = next(name for name in cameras if periods[name] > 0.97 * slowest)
    else:
        counts = {
            n: sum(len(s.busiest.places) for s in common[n]) for n in joints or others or common
        }
        leader = max(counts, key=lambda name: (field_name(name) == "joint_states", counts[name]))
    has_numbers = any(m.dtype != "O" for n in others for m in members(common[n][0].topic.type))
    return Selection(
        leader=leader,
        essential=tuple(dict.fromkeys([leader, *cameras, *joints])),
        fps=fps or timing.nominal_rate(periods[leader]),
        is_grid=fps is not None,
        named=named,
        reads_logs=bool(named) or not has_numbers,
        missing=missing,
    )


def _own_period(stream: Stream) -> float | None:
    """Return the time between the messages of a topic's busiest publisher, by its own clock."""
    recorded, stamps = stream.busiest.places["time"], stream.busiest.stamps
    return timing.period(timing.Clock(recorded, stamps).times(recorded, stamps))


def _period(streams: Iterable[Stream]) -> float | None:
    periods = [period for stream in streams if (period := _own_period(stream))]
    return statistics.median_low(periods) if periods else None


def _joint_states(topics: dict[str, list[Stream]]) -> list[str]:
    """Return the topics on which the robot's joints are published throughout the recordings."""
    typed = [n for n, own in topics.items() if own[0].topic.type.name == JOINT_STATE]
    measured = [name for name in typed if not is_command(name)]
    names = [name for name in measured if is_named_joint_states(name)] or measured
    spans = {name: statistics.median(map(_span, topics[name])) for name in names}
    return [name for name in names if 2 * spans[name] >= max(spans.values())]


def _span(stream: Stream) -> int:
    return int(stream.topic.places["time"][-1] - stream.topic.places["time"][0])


def _full_name(name: str, known: list[str]) -> str:
    """Return the topic that the user means, with or without its leading slash."""
    for topic in sorted(known, key=name.__ne__):
        if field_name(topic) == field_name(name):
            return topic
    raise unknown_name("topic", name, known)


def _no_steps(bags: Sequence[Contents], topics: Iterable[str]) -> rr.DataError:
    reasons = {name: reason for bag in reversed(bags) for name, reason in bag.unread.items()}
    causes = "".join(f"\n  {name}: {reasons.get(name, 'it has no messages')}" for name in topics)
    if causes:
        return rr.DataError(f"cannot make steps of these topics:{causes}", bags[0].bag.source)
    where = " in most of the first bags. Name one in topics=" if len(bags) > 1 else ""
    return rr.DataError(f"no topic publishes over time{where}", bags[0].bag.source)
