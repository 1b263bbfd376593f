"""One bag as an episode: when its steps are, and which messages each of them shows."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

import rollreg as rr
from rollreg_rosbag import reports, timing
from rollreg_rosbag.bag import Topic
from rollreg_rosbag.cameras import Camera
from rollreg_rosbag.choosing import Selection
from rollreg_rosbag.contents import Contents, Publisher, Stream
from rollreg_rosbag.conventions import LOGS, is_command, is_task
from rollreg_rosbag.members import Form
from rollreg_rosbag.messages import MessageType
from rollreg_rosbag.timing import SECOND

_Times: TypeAlias = Mapping[str, list[rr.Array]]
"""For each topic, the times of each publisher's messages."""

_RATE_TOLERANCE = 0.15


class Shown(NamedTuple):
    """The messages of one publisher that some step shows.

    Attributes:
        first_steps: The step from which each is shown.
        numbers: The position of each among all of the publisher's messages.
        places: Where each is.
        times: The time of each.
        forms: The forms that they have.
    """

    first_steps: rr.Array
    numbers: rr.Array
    places: rr.Array
    times: rr.Array
    forms: list[Form]

    def at(self, steps: rr.Rows) -> rr.Rows:
        """Return which of these messages each step shows, or -1 for none."""
        return self.first_steps.searchsorted(steps, "right") - 1


class Track(NamedTuple):
    """One topic in one episode.

    Attributes:
        type: The type of its messages.
        camera: What its frames are, if it has frames.
        video: All of its messages and their codec, if they are packets of video.
        forms: The forms of all its messages, in the order in which they first came.
        publishers: What the steps show of each publisher.
        present_from: The first step by which every joint, or else the topic, has a message.
        is_timed: Whether it publishes at more than one instant.
    """

    type: MessageType
    camera: Camera | None
    video: tuple[Topic, str] | None
    forms: list[Form]
    publishers: list[Shown]
    present_from: int
    is_timed: bool


class BagEpisode:
    """The steps of one bag. It keeps the places of only those messages that a step shows.

    Attributes:
        bag: The bag.
        length: The number of steps.
        start_time: The time of the first.
        tracks: The topics that give fields, or may.
        constants: The value of each topic that publishes at only one instant.
        unread: The reason for each topic that is in neither.
        listing: Each topic's type and the rate at which it was recorded, in words.
        gaps: For each camera or joint state that stops for a while, what to tell the user.
        cut_short: Why the steps cover under a quarter of what some camera or joint state does.

    Raises:
        DataError: The bag lacks a camera or the joint states, or they do not overlap.
    """

    def __init__(self, contents: Contents, selection: Selection) -> None:
        self.bag, self._selection = contents.bag, selection
        self.constants, self.unread = contents.constants, dict(contents.unread)
        self.listing = {name: reports.describe_topic(contents, name) for name in contents.topics}
        streams = self._usable_streams(contents)
        leader = streams[selection.leader].busiest
        clock = timing.Clock(leader.places["time"], leader.stamps)
        times = {
            name: [clock.times(own.places["time"], own.stamps) for own in stream.publishers]
            for name, stream in streams.items()
        }
        steps, messages = self._steps(
            clock.times(leader.places["time"], leader.stamps), streams, times
        )
        self.length, self.start_time = len(steps), int(steps[0])
        self.tracks = {}
        for name, stream in streams.items():
            shown = [
                messages if publisher is leader else timing.latest(own, steps)
                for publisher, own in zip(stream.publishers, times[name], strict=True)
            ]
            self.tracks[name] = self._track(name, stream, times[name], shown)
        essential = {name: np.sort(np.concatenate(times[name])) for name in selection.essential}
        self.gaps = {n: reports.describe_gaps(n, max(times[n], key=len), steps) for n in essential}
        self.cut_short = reports.describe_cut(essential, steps, selection.fps)

    def _usable_streams(self, contents: Contents) -> dict[str, Stream]:
        for name in self._selection.essential:
            if name not in contents.streams:
                reason = contents.unread.get(name, "it has no messages")
                remedy = "To do without it, name the others in topics="
                raise rr.DataError(f"cannot give {name}: {reason}. {remedy}", self.bag.source)
        streams = {}
        for name, stream in contents.streams.items():
            if stream.topic.type.name in LOGS and not self._selection.reads_logs:
                reason = "a log is read only if topics= names it"
            elif stream.camera and name not in self._selection.essential:
                reason = "most bags lack this camera. To use it, name it in topics="
            else:
                streams[name] = stream
                continue
            if stream.topic.is_timed:
                self.unread[name] = reason
        return streams

    def _steps(
        self, leading: rr.Array, streams: Mapping[str, Stream], times: _Times
    ) -> tuple[rr.Array, rr.Rows]:
        """Return the time of each step, and which of the leader's messages it shows."""
        selection, source = self._selection, self.bag.source
        start, end = self._extent(int(leading[-1]), streams, times)
        if selection.is_grid:
            inside = leading[(start <= leading) & (leading <= end)]
            steps = timing.grid(
                leading, int(inside[0]) if len(inside) else start, end, selection.fps, source
            )
            return steps, timing.latest(leading, steps)
        period = timing.period(leading) or SECOND / selection.fps
        if abs(SECOND / period - selection.fps) > _RATE_TOLERANCE * selection.fps:
            raise rr.DataError(
                f"{selection.leader} publishes at {timing.nominal_rate(period):g} Hz, but at "
                f"{selection.fps:g} Hz in other bags. To put all on one grid, pass fps=",
                source,
            )
        steps, messages = timing.steps_of_messages(leading, period, source)
        if not (inside := (start <= steps) & (steps <= end)).any():
            problem = f"{selection.leader} has no message while the other topics publish"
            raise rr.DataError(f"{problem}. Choose others with topics=", source)
        return steps[inside], messages[inside]

    def _extent(
        self, leader_end: int, streams: Mapping[str, Stream], times: _Times
    ) -> tuple[int, int]:
        """Return from when to when all cameras and joint states publish."""
        selection, starts, ends = self._selection, {}, {}
        for name in selection.essential:
            firsts = [int(own[0]) for own in times[name]]
            # A publisher that joins much later, such as a gripper's, is like a side topic.
            starts[name] = max(first for first in firsts if first <= min(firsts) + SECOND)
            last = max(int(own[-1]) for own in times[name])
            period = timing.period(max(times[name], key=len)) or 0
            has_stopped = (
                last + 0.99 * period < leader_end
            )  # Else its next message was not yet due.
            ends[name] = last if has_stopped else leader_end
        for name in times if selection.missing == "trim" else ():
            if is_command(name) or name in selection.named:
                starts[name] = _first_with_every_joint(
                    streams[name], [own[0] for own in times[name]]
                )
        late, early = max(starts, key=starts.__getitem__), min(ends, key=ends.__getitem__)
        if ends[early] < starts[late]:
            raise rr.DataError(
                f"{early} stops publishing before {late} begins, so no step has both. Choose "
                "topics that overlap with topics=, or -o topics=/a,/b:\n"
                + reports.list_spans({name: times[name] for name in sorted(starts)}, self.listing),
                self.bag.source,
            )
        return starts[late], ends[early]

    def _track(
        self, name: str, stream: Stream, times: list[rr.Array], shown: list[rr.Rows]
    ) -> Track:
        present_from = _first_with_every_joint(stream, [int((own < 0).sum()) for own in shown])
        if present_from and is_task(name) and self._never_changes(stream.topic):
            shown, present_from = [own.clip(0) for own in shown], 0  # It is the episode's task.
        elif self._selection.missing == "first":
            shown = [own.clip(0) for own in shown]
        topic, camera = stream.topic, stream.camera
        publishers = [
            _compacted(*each, stream.forms)
            for each in zip(stream.publishers, times, shown, strict=True)
        ]
        video = (topic, camera.codec) if camera and camera.codec else None
        return Track(
            topic.type, camera, video, stream.forms, publishers, present_from, topic.is_timed
        )

    def _never_changes(self, topic: Topic) -> bool:
        return len({bytes(message) for _, message in self.bag.read(topic.places)}) == 1


def _first_with_every_joint(stream: Stream, firsts: list[int]) -> int:
    """Return from when on each joint has a value, given when each publisher starts."""
    by_joint: dict[str, int] = {}
    for publisher, first in zip(stream.publishers, firsts, strict=True):
        for joint in stream.forms[publisher.form_numbers[0]].joints if stream.forms else ():
            by_joint[joint] = min(first, by_joint.get(joint, first))
    return int(max(by_joint.values(), default=min(firsts)))


def _compacted(publisher: Publisher, times: rr.Array, shown: rr.Rows, forms: list[Form]) -> Shown:
    first_steps = np.flatnonzero(np.diff(shown, prepend=-1))
    numbers = shown[first_steps]
    own_forms = [forms[n] for n in np.unique(publisher.form_numbers[numbers])] if forms else []
    return Shown(first_steps, numbers, publisher.places[numbers], times[numbers], own_forms)
