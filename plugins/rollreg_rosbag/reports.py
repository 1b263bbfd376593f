"""What to tell the user about a bag's topics and their timing."""

from collections.abc import Mapping

import numpy as np

import rollreg as rr
from rollreg_rosbag import timing
from rollreg_rosbag.contents import Contents
from rollreg_rosbag.timing import SECOND

_LOST_IN_A_FAULT = 4
_TOPICS_NAMED = 20


def describe_topic(contents: Contents, name: str) -> str:
    """Return a topic's type, and the rate at which it was recorded."""
    topic, stream = contents.topics[name], contents.streams.get(name)
    period = timing.period((stream.busiest if stream else topic).places["time"])
    rate = "once" if len(topic.places) else "no messages"
    return f"{topic.type.name}, {f'{timing.nominal_rate(period):g} Hz' if period else rate}"


def describe_gaps(name: str, times: rr.Array, steps: rr.Array) -> str | None:
    """Say where a topic lost several messages in a row during the steps, or return None."""
    if (period := timing.period(times)) is None:
        return None
    intervals = np.diff(times)
    steps_within = np.diff(steps.searchsorted(times))
    gaps = np.flatnonzero(
        (timing.lost_messages(times, period) >= _LOST_IN_A_FAULT) & (steps_within > 2)
    )
    if not len(gaps):
        return None
    longest = gaps[intervals[gaps].argmax()]
    return (
        f"{name} has a gap of {intervals[longest] / SECOND:.3g} s from step "
        f"{steps.searchsorted(times[longest], 'right')} on, though it publishes at "
        f"{timing.nominal_rate(period):g} Hz. Those steps repeat its last message"
        + (f", as do those of {len(gaps) - 1} more gaps" if len(gaps) > 1 else "")
    )


def describe_cut(times: Mapping[str, rr.Array], steps: rr.Array, fps: float) -> str | None:
    """Say why the steps cover under a quarter of what one of these topics does, or return None."""
    spans = {name: int(own[-1] - own[0]) / SECOND for name, own in times.items()}
    if 4 * (len(steps) + 1) / fps >= max(spans.values()):
        return None
    return (
        f"its steps cover {len(steps) / fps:.3g} of {max(spans.values()):.3g} s, since "
        f"{min(spans, key=spans.__getitem__)} publishes only then. To do without it, name the "
        "others in topics="
    )


def list_spans(topics: Mapping[str, list[rr.Array]], listing: Mapping[str, str]) -> str:
    """Return a line for each topic, with its rate and the seconds in which it publishes."""
    spans = {n: (min(t[0] for t in own), max(t[-1] for t in own)) for n, own in topics.items()}
    origin, lines = min(first for first, _ in spans.values()), []
    for name, span in list(spans.items())[:_TOPICS_NAMED]:
        first, last = ((time - origin) / SECOND for time in span)
        lines.append(
            f"  {name}: {listing[name].rpartition(', ')[2]}, from {first:.3f} to {last:.3f} s"
        )
    more = len(topics) - len(lines)
    return "\n".join(lines + [f"  and {more} more"] * (more > 0))
