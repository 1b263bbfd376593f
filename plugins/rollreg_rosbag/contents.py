"""What one bag holds, topic by topic, before it is known which topics make the steps."""

from collections import defaultdict
from collections.abc import Callable, Collection
from functools import partial
from textwrap import shorten
from typing import Any, NamedTuple, TypeVar

import numpy as np

import rollreg as rr
from rollreg.codecs import blaming
from rollreg_rosbag.bag import IndexedBag, Topic
from rollreg_rosbag.cameras import CAMERA_TYPES, Camera, describe_camera
from rollreg_rosbag.conventions import NOT_STATE, field_name
from rollreg_rosbag.members import Form
from rollreg_rosbag.messages import Definitions
from rollreg_rosbag.metadata import as_metadata
from rollreg_rosbag.scanning import NO_STEP, Scan, scan

MAX_PUBLISHERS = 64

_LONGEST_REASON = 240  # rosbags quotes the whole of a definition that it cannot parse.

T = TypeVar("T")


class Publisher(NamedTuple):
    """The messages of a topic that name the same joints. Most topics have one publisher.

    Attributes:
        places: Where they are, in the order in which they were recorded.
        stamps: The stamp of each, or 0.
        form_numbers: The position of each one's form among the topic's.
    """

    places: rr.Array
    stamps: rr.Array
    form_numbers: rr.Array


class Stream(NamedTuple):
    """A topic that steps can be made of.

    Attributes:
        topic: Its messages, and the type that they decode as.
        camera: What its frames are, if it has frames.
        forms: The forms of its messages, if it has no frames.
        publishers: Its messages, by the joints that they name.
    """

    topic: Topic
    camera: Camera | None
    forms: list[Form]
    publishers: list[Publisher]

    @property
    def busiest(self) -> Publisher:
        """The publisher with the most messages."""
        return max(self.publishers, key=lambda publisher: len(publisher.places))


class Contents:
    """Scans a bag's topics.

    Args:
        indexed: The bag.
        definitions: The user's types.
        wanted: The topics that the user chose, without their leading slashes, or None for all.

    Attributes:
        bag: The bag.
        topics: Every topic, also those without messages.
        streams: The topics that steps can be made of.
        constants: The value of each topic that publishes at only one instant.
        unread: The reason for each wanted topic that has messages, but is in neither.

    Raises:
        DataError: A file is damaged.
    """

    def __init__(
        self, indexed: IndexedBag, definitions: Definitions, wanted: Collection[str] | None
    ) -> None:
        self.bag, self.topics = indexed
        self.constants: dict[str, Any] = {}
        self.unread: dict[str, str] = {}
        decodable, cameras = dict[str, Topic](), dict[str, Camera]()
        for name, listed in self.topics.items():
            is_wanted = wanted is None or field_name(name) in wanted
            if not len(listed.places) or (listed.is_timed and not is_wanted):
                continue
            if listed.is_timed and listed.type.name in NOT_STATE:
                self.unread[name] = "each of its messages is about something else"
            elif topic := self._with_working_type(name, listed, definitions):
                if not topic.is_timed:
                    self._keep(self.constants, name, partial(as_metadata, self.bag, topic))
                if is_wanted and topic.type.name in CAMERA_TYPES:
                    self._keep(cameras, name, partial(describe_camera, self.bag, topic))
                if is_wanted and (
                    name in cameras or topic.type.name not in (*CAMERA_TYPES, *NOT_STATE)
                ):
                    decodable[name] = topic
            if not is_wanted:
                self.unread.pop(name, None)
        self.streams: dict[str, Stream] = {}
        for name, found in scan(self.bag, decodable, cameras).items():
            self._add_stream(name, decodable[name], cameras.get(name), found)

    def _with_working_type(self, name: str, topic: Topic, given: Definitions) -> Topic | None:
        """Return the topic with a definition that decodes its first message, if one does."""
        first, faults = self.bag.message(topic.places[0]), rr.FaultList()
        for type in topic.type.candidates(given):
            with faults.catch(), blaming(self.bag.source, "it cannot be decoded"):
                type.decode(first)
                return topic._replace(type=type)
        self.unread[name] = shorten(faults[0].message, _LONGEST_REASON)
        return None

    def _keep(self, results: dict[str, T], name: str, compute: Callable[[], T]) -> None:
        """Add a result for a topic, or else the reason why its messages give none."""
        with (faults := rr.FaultList()).catch(), blaming(self.bag.source, "it cannot be read"):
            results[name] = compute()
        if faults:
            self.unread[name] = shorten(faults[0].message, _LONGEST_REASON)

    def _add_stream(self, name: str, topic: Topic, camera: Camera | None, found: Scan) -> None:
        by_joints = defaultdict(list)
        for number, form in enumerate(found.forms):
            by_joints[frozenset(form.joints)].append(number)
        if found.problem is not None:
            self.unread[name] = found.problem
        elif len(by_joints) > MAX_PUBLISHERS:
            self.unread[name] = f"its messages name over {MAX_PUBLISHERS} different sets of joints"
        else:
            numbers = found.form_numbers
            masks = [np.isin(numbers, own) for own in by_joints.values()] or [numbers != NO_STEP]
            publishers = [Publisher(topic.places[m], found.stamps[m], numbers[m]) for m in masks]
            self.streams[name] = Stream(topic, camera, found.forms, publishers)
