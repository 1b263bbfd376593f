"""One bag, which may be split over several files."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import rollreg as rr
from rollreg.codecs import blaming
from rollreg.columns import group_by
from rollreg_rosbag.chunked import McapFile, Ros1File
from rollreg_rosbag.finding import METADATA, METADATA_ROOT
from rollreg_rosbag.messages import MessageType
from rollreg_rosbag.sqlite import SqliteFile
from rollreg_rosbag.storage import BagFile, Connection, zstd

_FILE_KINDS: dict[str, type[BagFile]] = {".bag": Ros1File, ".mcap": McapFile, ".db3": SqliteFile}


class Topic(NamedTuple):
    """Holds a topic's type, and the places of its messages in the order of their times."""

    type: MessageType
    places: rr.Array

    @property
    def times(self) -> rr.Array:
        """Return the record times of the messages, in nanoseconds."""
        return self.places["time"]

    @property
    def is_timed(self) -> bool:
        """Say whether it speaks at more than one instant."""
        return len(self.places) > 1 and bool(self.times[0] < self.times[-1])


class Bag:
    """Reads the messages of a file, or of a ROS 2 folder's files.

    Attributes:
        source: The file or folder.
        files: The files that hold messages.

    Raises:
        DataError: The folder's `metadata.yaml` is damaged, or names a file of an unknown kind.
    """

    def __init__(self, source: rr.Source) -> None:
        self.source, files = source, [source]
        self._counts: dict[str, int] = {}
        self._compressed_messages = False
        if source.is_dir():
            with blaming(source / METADATA, "expected the metadata of a ROS 2 bag"):
                metadata = _read_yaml(source / METADATA)[METADATA_ROOT]
                # Up to version 3, the paths start with the name that the folder had then.
                files = [source / path.split("/")[-1] for path in metadata["relative_file_paths"]]
                for entry in metadata["topics_with_message_count"]:
                    name = entry["topic_metadata"]["name"]
                    self._counts[name] = self._counts.get(name, 0) + int(entry["message_count"])
                mode = metadata.get("compression_mode") or ""
                self._compressed_messages = mode.lower() == "message"
        self.files = [_bag_file(file) for file in files]

    def topics(self) -> dict[str, Topic]:
        """Read the indexes, and return every topic.

        Raises:
            DataError: A file is missing or damaged, or messages that the metadata counts are.
        """
        connections: dict[str, list[Connection]] = defaultdict(list)
        for number, file in enumerate(self.files):
            for connection in file.index():
                connection.places["file"] = number
                connections[connection.topic].append(connection)
        topics = {name: _joined(own) for name, own in sorted(connections.items())}
        for name, count in self._counts.items():
            if (found := len(topics[name].places) if name in topics else 0) < count:
                problem = f"counts {count} messages on {name}, but the bag's files have {found}"
                raise rr.DataError(problem, self.source / METADATA)
        return topics

    def read(self, places: rr.Array) -> Iterator[tuple[int, memoryview]]:
        """Yield (position in `places`, serialised message), in the order that the files have."""
        for number, own in group_by(places["file"]):
            file = self.files[number]
            order = own[np.lexsort((places["start"][own], places["chunk"][own]))]
            for message, position in zip(file.read(places[order]), order.tolist(), strict=True):
                if self._compressed_messages:
                    with blaming(file.version.file, "a message is damaged"):
                        message = memoryview(zstd().decompress(message))
                yield position, message


def _bag_file(file: rr.Source) -> BagFile:
    for suffix, kind in _FILE_KINDS.items():
        if file.name.removesuffix(".zstd").endswith(suffix):
            return kind(file)
    raise rr.DataError("expected a .bag, .mcap or .db3 file", file)


def _read_yaml(file: rr.Source) -> Any:
    from ruamel.yaml import YAML

    return YAML(typ="safe").load(file.read_text())


def _joined(connections: list[Connection]) -> Topic:
    """Merge a topic's connections. Of messages with one time, the last recorded comes last."""
    places = np.concatenate([connection.places for connection in connections])
    places = places[np.lexsort([places[key] for key in ("start", "chunk", "file", "time")])]
    types = [c.type for c in connections if len(c.places)] or [connections[0].type]
    if len(names := sorted({type.name for type in types})) > 1:
        return Topic(MessageType(" and ".join(names), "several types"), places)
    return Topic(types[0], places)
