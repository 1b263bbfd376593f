"""What the files of a bag have in common: where each message lies, and reading it from there."""

import shutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import rollreg as rr
from rollreg.codecs import FileVersion, blaming, cached_file
from rollreg.support import require
from rollreg_rosbag.messages import MessageType, full_type_name

PLACE = np.dtype([(name, np.int64) for name in ("time", "file", "chunk", "start", "size")])
"""Where a message is: its record time in nanoseconds, its file within the bag, its chunk within
the file, and a range of the decoded chunk that starts with its record. In SQLite, `start` is the
row's id."""

HEAD_BYTES = 1 << 14
"""How much of a record is read where only the start of its message is needed."""

_UNREADABLE = "truncated, damaged or not a bag"


class Connection(NamedTuple):
    """Holds the messages that one publisher sent on one topic, as an array of `PLACE`."""

    topic: str
    type: MessageType
    places: rr.Array


def zstd() -> Any:
    """Return the module for Zstandard, which Python has from 3.14 on."""
    return require(
        "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd", "rosbag"
    )


class BagFile(ABC):
    """One file of messages. It keeps no descriptor open, and pickles as its path and chunks."""

    def __init__(self, file: rr.Source) -> None:
        self.version = FileVersion(file)

    def index(self) -> list[Connection]:
        """Return the file's connections, without reading a message if it has an index."""
        with blaming(self.version.file, _UNREADABLE):
            return self._index(self._plain_file())

    def read(self, places: rr.Array, head_only: rr.Array) -> Iterator[memoryview]:
        """Yield the serialised messages at these places. In the file's order, that is fastest.

        Args:
            places: An array of `PLACE`.
            head_only: For each, whether the start of the message is enough.
        """
        self.version.require_unchanged()
        with blaming(self.version.file, "a message is damaged"):
            yield from self._read(self._plain_file(), places, head_only)

    def is_compressed(self, chunk: int) -> bool:
        """Return whether reading a message of a chunk costs decompressing all of the chunk."""
        return False

    def verify(self) -> None:
        """Raise a `DataError` if a checksum is wrong that reading messages does not verify."""
        with blaming(self.version.file, "damaged"):
            self._verify(self._plain_file())

    @abstractmethod
    def _index(self, file: rr.Source) -> list[Connection]: ...

    @abstractmethod
    def _read(
        self, file: rr.Source, places: rr.Array, head_only: rr.Array
    ) -> Iterator[memoryview]: ...

    def _verify(self, file: rr.Source) -> None:
        return  # Only MCAP has such checksums.

    def _plain_file(self) -> rr.Source:
        """Return the file, or its copy in the cache if ROS 2 compressed it whole."""
        file = self.version.file

        def decompress(draft: Path) -> None:
            with file.open("rb") as stored, zstd().open(stored) as plain, draft.open("wb") as out:
                shutil.copyfileobj(plain, out)

        if file.suffix != ".zstd":
            return file
        return rr.locate(cached_file(file, "decompressed bag", decompress))


def as_connection(listed: Any, places: rr.Array, serialization: str) -> Connection:
    """Return a connection as rosbags lists it, with the places of its messages."""
    definition = listed.msgdef
    is_idl = definition.format.name == "IDL"
    type = MessageType(
        full_type_name(listed.msgtype), serialization, sys.intern(definition.data), is_idl
    )
    return Connection(listed.topic, type, places)
