"""One bag, which may be split over several files, and the index of its messages."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import rollreg as rr
from rollreg.codecs import blaming
from rollreg.columns import group_by
from rollreg_rosbag.finding import METADATA, METADATA_ROOT
from rollreg_rosbag.mcap import McapFile
from rollreg_rosbag.messages import MessageType
from rollreg_rosbag.ros1 import Ros1File
from rollreg_rosbag.sqlite import SqliteFile
from rollreg_rosbag.storage import BagFile, Connection, zstd

_FILE_KINDS: dict[str, type[BagFile]] = {".bag": Ros1File, ".mcap": McapFile, ".db3": SqliteFile}
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


class Topic(NamedTuple):
    """A topic's type, and the places of its messages in the order in which they were recorded."""

    type: MessageType
    places: rr.Array

    @property
    def is_timed(self) -> bool:
        """Whether it publishes at more than one instant."""
        return len(self.places) > 1 and bool(self.places["time"][0] < self.places["time"][-1])


@dataclass(frozen=True)
class Bag:
    """Reads the messages of one recording.

    Attributes:
        source: The file or folder that errors name.
        files: The files that hold its messages.
        has_compressed_messages: Whether ROS 2 compressed each message by itself.
    """

    source: rr.Source
    files: Sequence[BagFile]
    has_compressed_messages: bool = False

    def read(
        self, places: rr.Array, head_only: rr.Array | None = None
    ) -> Iterator[tuple[int, memoryview]]:
        """Yield (position in `places`, serialised message), in the order that the files have.

        `head_only` says for each place whether the start of its message is enough.
        """
        if head_only is None or self.has_compressed_messages:
            head_only = np.zeros(len(places), bool)
        for number, own in group_by(places["file"]):
            file = self.files[number]
            order = own[np.lexsort((places["start"][own], places["chunk"][own]))]
            messages = file.read(places[order], head_only[order])
            for message, position in zip(messages, order.tolist(), strict=True):
                if self.has_compressed_messages:
                    with blaming(file.version.file, "a message is damaged"):
                        message = memoryview(zstd().decompress(message))
                yield position, message

    def message(self, place: rr.Array) -> memoryview:
        """Return the serialised message at one place."""
        ((_, message),) = self.read(np.atleast_1d(place))
        return message


class IndexedBag(NamedTuple):
    """A bag with the places of all its messages, which are kept only while a source is opened."""

    bag: Bag
    topics: dict[str, Topic]


def index_bag(source: rr.Source) -> IndexedBag:
    """Read the index of a file, or those of a ROS 2 folder's files.

    Raises:
        DataError: A file is missing or damaged, or lacks messages that the metadata counts.
    """
    if not source.is_dir():
        file = _bag_file(source)
        topics = _topics([file.index()])
        return IndexedBag(Bag(source, [file], _has_compressed_messages(file, topics)), topics)
    counts: dict[str, int] = defaultdict(int)
    with blaming(source / METADATA, "expected the metadata of a ROS 2 bag"):
        metadata = _read_yaml(source / METADATA)[METADATA_ROOT]
        # Up to version 3, the paths start with the name that the folder had then.
        paths = [source / path.split("/")[-1] for path in metadata["relative_file_paths"]]
        for entry in metadata["topics_with_message_count"]:
            counts[entry["topic_metadata"]["name"]] += int(entry["message_count"])
        is_compressed = (metadata.get("compression_mode") or "").lower() == "message"
    files = [_bag_file(path) for path in paths]
    topics = _topics(file.index() for file in files)
    for name, count in counts.items():
        if (found := len(topics[name].places) if name in topics else 0) < count:
            problem = f"counts {count} messages on {name}, but the bag's files have {found}"
            raise rr.DataError(problem, source / METADATA)
    return IndexedBag(Bag(source, files, is_compressed), topics)


def joined(parts: Sequence[IndexedBag]) -> IndexedBag:
    """Return one bag from its parts, which have one file each."""
    first, files = parts[0].bag, [part.bag.files[0] for part in parts]
    topics = _topics([Connection(name, *t) for name, t in part.topics.items()] for part in parts)
    return IndexedBag(Bag(first.source, files, first.has_compressed_messages), topics)


def _bag_file(file: rr.Source) -> BagFile:
    for suffix, kind in _FILE_KINDS.items():
        if file.name.removesuffix(".zstd").endswith(suffix):
            return kind(file)
    raise rr.DataError("expected a .bag, .mcap or .db3 file", file)


def _read_yaml(file: rr.Source) -> Any:
    from ruamel.yaml import YAML

    return YAML(typ="safe").load(file.read_text())


def _has_compressed_messages(file: BagFile, topics: dict[str, Topic]) -> bool:
    """Look at a message of a file that has no metadata. CDR never starts as Zstandard does."""
    firsts = (t.places[:1] for t in topics.values() if t.type.serialization == "cdr")
    first = next((places for places in firsts if len(places)), None)
    messages = [] if first is None else list(file.read(first, head_only=np.ones(1, bool)))
    return any(message[: len(_ZSTD_MAGIC)] == _ZSTD_MAGIC for message in messages)


def _topics(by_file: Iterable[list[Connection]]) -> dict[str, Topic]:
    connections = defaultdict(list)
    for number, own in enumerate(by_file):
        for connection in own:
            connection.places["file"] = number
            connections[connection.topic].append(connection)
    return {name: _merged(own) for name, own in sorted(connections.items())}


def _merged(connections: list[Connection]) -> Topic:
    """Merge a topic's connections. Of messages with one time, the last recorded comes last."""
    places = np.concatenate([connection.places for connection in connections])
    places = places[np.lexsort([places[key] for key in ("start", "chunk", "file", "time")])]
    types = [c.type for c in connections if len(c.places)] or [connections[0].type]
    if len(names := sorted({type.name for type in types})) > 1:
        return Topic(MessageType(" and ".join(names), "several types"), places)
    return Topic(types[0], places)
