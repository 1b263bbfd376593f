"""Choosing the topics, fields and rate of a dataset from its first few bags."""

import statistics
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import rollreg as rr
from rollreg.support import abridged, unknown_name
from rollreg_rosbag.bag import Bag, Topic
from rollreg_rosbag.fields import TopicFields, field_name, find_fields
from rollreg_rosbag.messages import Definitions
from rollreg_rosbag.timing import nominal_rate, period

# One such message says nothing of what another held, so the latest is not the state of anything.
_NOT_STATE = (
    "diagnostic_msgs/msg/DiagnosticArray",
    "rcl_interfaces/msg/ParameterEvent",
    "tf/msg/tfMessage",
    "tf2_msgs/msg/TFMessage",
)
_LOGS = ("rcl_interfaces/msg/Log", "rosgraph_msgs/msg/Log")


class IndexedBag:
    """A bag with the places of all its messages, which are kept only while a source is opened."""

    def __init__(self, source: rr.Source, definitions: Definitions) -> None:
        self.bag, self.definitions = Bag(source), definitions
        self.topics = self.bag.topics()
        self._fields: dict[str, TopicFields | str] = {}

    def fields(self, name: str) -> TopicFields | str:
        """Return the fields of a topic, or the reason why it has none."""
        topic = self.topics.get(name)
        if topic is None or not len(topic.places):
            return "it has no messages"
        if topic.type.name in _NOT_STATE:
            return "each of its messages is about something else"
        if name not in self._fields:
            self._fields[name] = find_fields(self.bag, name, topic, self.definitions)
        return self._fields[name]


@dataclass(frozen=True)
class Selection:
    """Holds what every episode is to have.

    Attributes:
        fps: The number of steps in a second.
        topics: The fields of each topic that the steps are made of, as most bags have them.
        constants: The topics that speak at one instant in most bags.
        listing: Each topic's type and rate, in words.
    """

    fps: float
    topics: dict[str, TopicFields]
    constants: frozenset[str]
    listing: dict[str, str]

    def meta(self) -> dict[str, Any]:
        """Return the dataset's metadata: `fps`, `topics`, and the `names` of fields' values."""
        names = {}
        for fields in self.topics.values():
            for field in fields.specs:
                member = fields.members.get(field)
                labels = (
                    fields.joints if fields.is_by_joint(field) else member and member.components
                )
                if labels and len(fields.specs[field].shape) == 1:
                    names[field] = list(labels)
        return {"fps": self.fps, "topics": self.listing} | ({"names": names} if names else {})


def choose(
    bags: Sequence[IndexedBag], wanted: Sequence[str] | None, fps: float | None
) -> Selection:
    """Decide by these bags what all episodes will have.

    Args:
        bags: Some readable bags of the source.
        wanted: The topics that the user named, or None for all that can be read.
        fps: The user's rate, or None for that of the slowest camera, or else of the slowest topic.

    Raises:
        UsageError: A named topic is in none of these bags.
        DataError: A named topic cannot be read, or no topic gives a field.
    """
    found: dict[str, list[Topic]] = {}
    for bag in bags:
        for name, topic in bag.topics.items():
            found.setdefault(name, []).append(topic)
    timed = {name: [t for t in topics if t.is_timed] for name, topics in found.items()}
    constants = frozenset(
        name
        for name, topics in found.items()
        if 2 * len(timed[name]) < sum(len(topic.places) > 0 for topic in topics)
    )
    periods = {
        name: statistics.median(period(topic.times) for topic in topics)
        for name, topics in timed.items()
        if topics and name not in constants
    }
    if wanted is None:
        outcomes = _every_topic(bags, {name: timed[name] for name in periods})
    else:
        names = [_full_name(name, list(found)) for name in wanted]
        outcomes = {name: _usual_fields(bags, name) for name in names if name not in constants}
    topics = {name: fields for name, fields in outcomes.items() if isinstance(fields, TopicFields)}
    reasons = {name: reason for name, reason in outcomes.items() if isinstance(reason, str)}
    listing = {
        name: _describe(found[name][0], periods.get(name), name in constants, reasons.get(name))
        for name in sorted(found)
    }
    _report_omissions(bags[0].bag.source, topics, reasons, found, named=wanted is not None)
    _require_distinct_names(bags[0].bag.source, topics)
    if fps is None:
        cameras = [name for name, fields in topics.items() if fields.is_camera]
        fps = nominal_rate(max(periods[name] for name in cameras or topics))
    return Selection(fps, topics, constants, listing)


def _every_topic(
    bags: Sequence[IndexedBag], timed: dict[str, list[Topic]]
) -> dict[str, TopicFields | str]:
    """Return the fields of each topic that speaks over time, or the reason to leave it out."""
    outcomes = {
        name: _usual_fields(bags, name) if 2 * len(topics) >= len(bags) else "most bags lack it"
        for name, topics in timed.items()
    }
    # A log speaks whenever it likes, and would cut a robot's episode to the time between its lines.
    logs = [name for name, topics in timed.items() if topics[0].type.name in _LOGS]
    others = [f for name, f in outcomes.items() if name not in logs and not isinstance(f, str)]
    if any(spec.kind != "text" for fields in others for spec in fields.specs.values()):
        outcomes |= dict.fromkeys(logs, "a log is read only if topics= names it")
    return outcomes


def _usual_fields(bags: Sequence[IndexedBag], name: str) -> TopicFields | str:
    """Return a topic's fields as the first bag has them that agrees with most others."""
    faults, outcomes = rr.FaultList(), []
    for bag in bags:
        with faults.catch():
            outcomes.append(bag.fields(name))
    if readable := [fields for fields in outcomes if isinstance(fields, TopicFields)]:
        keys = [(tuple(fields.specs.items()), frozenset(fields.joints)) for fields in readable]
        return readable[keys.index(Counter(keys).most_common(1)[0][0])]
    faults.raise_if_any()
    return outcomes[0]


def _full_name(name: str, known: list[str]) -> str:
    """Return the topic that the user means, with or without its leading slash."""
    for topic in sorted(known, key=name.__ne__):
        if field_name(topic) == field_name(name):
            return topic
    raise unknown_name("topic", name, known)


def _describe(topic: Topic, period: float | None, is_constant: bool, reason: str | None) -> str:
    rate = f"{nominal_rate(period):g} Hz" if period else "once" if is_constant else "no messages"
    left_out = f", left out: {' '.join(reason.split())}" if reason else ""
    return f"{topic.type.name}, {rate}{left_out}"


def _report_omissions(
    bag: rr.Source,
    topics: dict[str, TopicFields],
    reasons: dict[str, str],
    found: dict[str, list[Topic]],
    *,
    named: bool,
) -> None:
    """Raise if a named topic or every topic is left out, and else warn of what a user may miss."""
    if not topics or (named and reasons):
        causes = "".join(f"\n  {name}: {reason}" for name, reason in reasons.items())
        problem = "cannot make steps of these topics:" if causes else "no topic speaks over time"
        raise rr.DataError(problem + causes, bag)
    missed = [
        f"{name} ({reason})"
        for name, reason in reasons.items()
        if found[name][0].type.name not in (*_NOT_STATE, *_LOGS)
    ]
    missed += [f"{name} (its shape changes)" for f in topics.values() for name in f.varying]
    if missed:
        warnings.warn(f"{bag}: left out {abridged(missed)}", rr.RollregWarning, stacklevel=2)


def _require_distinct_names(bag: rr.Source, topics: dict[str, TopicFields]) -> None:
    owners: dict[str, str] = {}
    for topic, fields in topics.items():
        for field in fields.specs:
            if (rival := owners.setdefault(field, topic)) != topic:
                problem = f"both {rival} and {topic} give the field {field!r}: choose with topics="
                raise rr.DataError(problem, bag)
