"""ROS 1's `.bag` files, whose index rosbags reads."""

import io
import struct
from typing import Any, cast

import numpy as np

import rollreg as rr
from rollreg_rosbag.chunked import Chunk, ChunkedFile
from rollreg_rosbag.storage import PLACE, Connection, as_connection

_MAGIC = b"#ROSBAG V"
_CONNECTION_RECORD = b"\x07"
_SIZE, _TIME = struct.Struct("<I"), struct.Struct("<II")


class Ros1File(ChunkedFile):
    """A ROS 1 `.bag`."""

    def _index(self, file: rr.Source) -> list[Connection]:
        from rosbags.rosbag1.reader import Reader, decompressors

        with file.reader() as start:
            if start.read(0, len(_MAGIC)) != _MAGIC:
                raise rr.DataError("expected a ROS 1 bag, which starts with '#ROSBAG'", file)
        names = {function: name for name, function in decompressors.items() if name != "none"}
        with Reader(cast("Any", _RosbagsPath(file))) as reader:
            self._chunks = [
                Chunk(chunk.datapos, chunk.datasize, names.get(chunk.decompressor, ""))
                for chunk in reader.chunks.values()
            ]
            numbers = {position: number for number, position in enumerate(reader.chunks)}
            connections = []
            for connection in reader.connections:
                entries = reader.indexes[connection.id]
                rows = ((time, 0, numbers[chunk], start, 0) for time, chunk, start in entries)
                connections.append(as_connection(connection, np.fromiter(rows, PLACE), "ros1"))
        return self._with_sizes(connections)

    def _decode(self, stored: bytes, chunk: Chunk) -> bytes:
        from rosbags.rosbag1.reader import decompressors

        return decompressors[chunk.compression](stored)

    def _message(self, record: memoryview) -> tuple[int, int, int]:
        start = 0
        while True:  # An index may point at the connection's record that comes before a message.
            header, start = _record_header(record, start)
            (size,) = _SIZE.unpack_from(record, start)
            start += _SIZE.size
            if header[b"op"] != _CONNECTION_RECORD:
                seconds, nanoseconds = _TIME.unpack(header[b"time"])
                return seconds * 10**9 + nanoseconds, start, size
            start += size


def _record_header(record: memoryview, start: int) -> tuple[dict[bytes, bytes], int]:
    """Return the `name=value` entries of the header at `start`, and the offset after it."""
    entries, at = {}, start + _SIZE.size
    stop = at + _SIZE.unpack_from(record, start)[0]
    while at < stop:
        end = at + _SIZE.size + _SIZE.unpack_from(record, at)[0]
        name, value = bytes(record[at + _SIZE.size : end]).split(b"=", 1)
        entries[name], at = value, end
    return entries, stop


class _BoundedStream(io.BufferedReader):
    """A file that never allocates more than its size, whatever length a damaged record claims."""

    def __init__(self, file: rr.Source) -> None:
        stream: Any = file.open("rb")
        super().__init__(stream.detach())
        self._size = file.size

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(size and min(size, self._size))


class _RosbagsPath:
    """What rosbags needs of a path, so that it reads from zips and URLs too."""

    def __init__(self, file: rr.Source) -> None:
        self._file = file

    def exists(self) -> bool:
        return True  # Opening the file gives the better error.

    def open(self, mode: str) -> _BoundedStream:
        return _BoundedStream(self._file)

    def __str__(self) -> str:
        return str(self._file)
