"""ROS 1 bags and MCAP files, whose messages lie in chunks.

rosbags opens such a file and reads its index, but gives messages only by walking from the start.
Shuffled training would be quadratic that way. So each message's place is noted once, and its
record is then cut out of the file directly.
"""

import io
import struct
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

import rollreg as rr
from rollreg.codecs import Bytes, RangeReader, fetch_ranges
from rollreg.columns import PROCESS_CACHE
from rollreg_rosbag.storage import PLACE, BagFile, Connection, as_connection, opened

_CHUNKS_KEPT = 32


class _Chunk(NamedTuple):
    """Says where a chunk's stored bytes are, and how to decode them. 0 stands for unknown."""

    start: int
    size: int
    compression: str = ""
    decoded_size: int = 0
    crc: int = 0


class _ChunkedFile(BagFile):
    """A file whose records lie in chunks, which may be compressed."""

    def __init__(self, file: rr.Source) -> None:
        super().__init__(file)
        self._chunks: list[_Chunk] = []
        self._verified: set[int] = set()

    @abstractmethod
    def _decode(self, stored: bytes, chunk: _Chunk) -> bytes:
        """Return a chunk's records, checked against its CRC if it has one."""

    @abstractmethod
    def _message(self, record: memoryview) -> tuple[int, memoryview]:
        """Return the time and the message of the record at the start of these bytes."""

    def _read(self, file: rr.Source, places: rr.Array) -> Iterator[memoryview]:
        wanted = places[["time", "chunk", "start", "size"]].tolist()
        if file.is_remote:
            ranges = {self._stored_range(*place[1:]) for place in wanted}
            fetch_ranges([(file, [start for start, _ in ranges], [size for _, size in ranges])])
        with file.reader() as reader:
            for time, number, start, size in wanted:
                found, message = self._message(self._record(reader, number, start, size))
                if found != time:
                    raise ValueError(f"the index gives it the time {time}, but it has {found}")
                yield message

    def _stored_range(self, number: int, start: int, size: int) -> tuple[int, int]:
        chunk = self._chunks[number]
        return chunk[:2] if chunk.compression or chunk.crc else (chunk.start + start, size)

    def _record(self, reader: RangeReader, number: int, start: int, size: int) -> memoryview:
        chunk = self._chunks[number]

        def decode() -> bytes:
            return self._decode(reader.read(chunk.start, chunk.size), chunk)

        if chunk.compression:
            # Chunks share a few slots, so that going through a long bag does not fill the cache.
            kept, records = PROCESS_CACHE.find(self, number % _CHUNKS_KEPT) or (None, b"")
            if kept != number:
                PROCESS_CACHE.put(self, number % _CHUNKS_KEPT, (number, records := decode()))
            return memoryview(records)[start : start + size]
        if chunk.crc and number not in self._verified:
            decode()
            self._verified.add(number)
        return memoryview(reader.read(chunk.start + start, size))

    def _with_sizes(self, connections: list[Connection]) -> list[Connection]:
        """Fill in the sizes that indexes lack: a record ends before the next, or with its chunk."""
        places = np.concatenate([np.empty(0, PLACE), *(c.places for c in connections)])
        order = np.lexsort((places["start"], places["chunk"]))
        chunks, starts = places["chunk"][order], places["start"][order]
        # ROS 1 does not say how large a decoded chunk is, and a slice may reach past its end.
        limits = [c.decoded_size or 1 << 32 if c.compression else c.size for c in self._chunks]
        stops = np.array(limits, np.int64)[chunks]
        same_chunk = np.flatnonzero(chunks[1:] == chunks[:-1])
        stops[same_chunk] = starts[same_chunk + 1]
        places["size"][order] = stops - starts
        cuts = np.cumsum([len(connection.places) for connection in connections])
        pieces = np.split(places, cuts)
        return [c._replace(places=own) for c, own in zip(connections, pieces, strict=False)]


class Ros1File(_ChunkedFile):
    """A ROS 1 `.bag`."""

    _MAGIC = b"#ROSBAG V"
    _CONNECTION_RECORD = 7

    def _index(self, file: rr.Source) -> list[Connection]:
        from rosbags.rosbag1.reader import Reader, decompressors

        with file.reader() as start:
            if start.read(0, len(self._MAGIC)) != self._MAGIC:
                raise rr.DataError("expected a ROS 1 bag, which starts with '#ROSBAG'", file)
        names = {function: name for name, function in decompressors.items() if name != "none"}
        with Reader(cast("Any", _RosbagsPath(file))) as reader:
            self._chunks = [
                _Chunk(chunk.datapos, chunk.datasize, names.get(chunk.decompressor, ""))
                for chunk in reader.chunks.values()
            ]
            numbers = {position: number for number, position in enumerate(reader.chunks)}
            connections = []
            for connection in reader.connections:
                entries = reader.indexes[connection.id]
                rows = ((time, 0, numbers[chunk], start, 0) for time, chunk, start in entries)
                connections.append(as_connection(connection, np.fromiter(rows, PLACE), "ros1"))
        return self._with_sizes(connections)

    def _decode(self, stored: bytes, chunk: _Chunk) -> bytes:
        from rosbags.rosbag1.reader import decompressors

        return decompressors[chunk.compression](stored)

    def _message(self, record: memoryview) -> tuple[int, memoryview]:
        from rosbags.rosbag1.reader import Header

        while True:  # An index may point at the connection's record that comes before a message.
            (header_size,) = struct.unpack_from("<I", record)
            (size,) = struct.unpack_from("<I", record, 4 + header_size)
            header = Header.read(io.BytesIO(record[: 4 + header_size]))
            record = record[8 + header_size :]
            if header.get_uint8("op") != self._CONNECTION_RECORD:
                return header.get_time("time"), _exactly(record, size)
            record = record[size:]


class McapFile(_ChunkedFile):
    """A ROS 2 `.mcap`."""

    _MESSAGE_RECORD, _CHUNK_RECORD = 5, 6
    _RECORD = struct.Struct("<BQ")  # Its kind, and the length of the rest.
    _MESSAGE = struct.Struct("<BQHIQQ")  # Then the channel, a count, and the two times.
    _CHUNK = struct.Struct("<BQQQQII")  # Then two times, the decoded size, the CRC, a name's size.
    _INDEX = struct.Struct("<BQHI")  # Then the channel, and the size of its (time, start) pairs.

    def _index(self, file: rr.Source) -> list[Connection]:
        from rosbags.rosbag2.storage_mcap import McapReader

        with opened(McapReader(cast("Any", _RosbagsPath(file)))) as mcap, file.reader() as reader:
            if mcap.chunks and all(chunk.message_index_offsets for chunk in mcap.chunks):
                places = self._read_indexes(reader, mcap.chunks)
            else:
                self._chunks = [_Chunk(0, reader.size)]  # For the messages outside any chunk.
                places = defaultdict(list)
                self._scan(reader.read, range(mcap.data_start, mcap.data_end), 0, places)
            connections = [
                as_connection(c, np.array(places[c.id], PLACE), c.ext.serialization_format)
                for c in mcap.connections
            ]
            for listed, found in zip(mcap.connections, connections, strict=True):
                if listed.msgcount > len(found.places):
                    count = f"{len(found.places)} of the {listed.msgcount} messages"
                    raise ValueError(f"its index has {count} of {listed.topic}")
        return self._with_sizes(connections)

    def _read_indexes(self, reader: RangeReader, chunks: list[Any]) -> dict[int, list[Any]]:
        """Return each channel's places, from the index that follows each chunk."""
        places: dict[int, list[Any]] = defaultdict(list)
        for listed in chunks:
            number = self._add_chunk(reader.read, listed.chunk_start_offset)
            for channel, start in listed.message_index_offsets.items():
                size = self._INDEX.unpack(reader.read(start, self._INDEX.size))[-1]
                pairs = struct.iter_unpack("<qq", reader.read(start + self._INDEX.size, size))
                places[channel] += ((time, 0, number, offset, 0) for time, offset in pairs)
        return places

    def _scan(
        self,
        read: Callable[[int, int], Bytes],
        extent: range,
        number: int,
        places: dict[int, list[Any]],
    ) -> None:
        """Add the place of each message in a range of records, for a file without indexes."""
        position = extent.start
        while position < extent.stop:
            kind, size = self._RECORD.unpack(read(position, self._RECORD.size))
            if kind == self._MESSAGE_RECORD:
                *_, channel, _, time, _ = self._MESSAGE.unpack(read(position, self._MESSAGE.size))
                places[channel].append((time, 0, number, position, 0))
            elif kind == self._CHUNK_RECORD and not number:
                chunk = self._chunks[inner := self._add_chunk(read, position)]
                records = self._decode(bytes(read(chunk.start, chunk.size)), chunk)
                self._scan(partial(_cut, records), range(len(records)), inner, places)
            position += self._RECORD.size + size

    def _add_chunk(self, read: Callable[[int, int], Bytes], position: int) -> int:
        """Note the chunk whose record is at this position, and return its number."""
        *_, decoded_size, crc, name_size = self._CHUNK.unpack(read(position, self._CHUNK.size))
        rest = bytes(read(position + self._CHUNK.size, name_size + 8))
        start, size = position + self._CHUNK.size + len(rest), int.from_bytes(rest[-8:], "little")
        self._chunks.append(_Chunk(start, size, rest[:-8].decode(), decoded_size, crc))
        return len(self._chunks) - 1

    def _decode(self, stored: bytes, chunk: _Chunk) -> bytes:
        from rosbags.rosbag2.storage_mcap import decompress

        return decompress(stored, chunk.compression, chunk.decoded_size, chunk.crc)

    def _message(self, record: memoryview) -> tuple[int, memoryview]:
        _, size, _, _, time, _ = self._MESSAGE.unpack_from(record)
        return time, _exactly(record, self._RECORD.size + size)[self._MESSAGE.size :]


def _cut(data: bytes, start: int, size: int) -> bytes:
    return data[start : start + size]


def _exactly(data: memoryview, size: int) -> memoryview:
    if size > len(data):
        raise ValueError(f"it claims {size} bytes, but only {len(data)} are left for it")
    return data[:size]


class _BoundedStream(io.BufferedReader):
    """A file that never allocates more than its size, whatever length a damaged record claims."""

    def __init__(self, file: rr.Source) -> None:
        stream: Any = file.open("rb")
        super().__init__(stream.detach())
        self._size = file.size

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(size and min(size, self._size))


class _RosbagsPath:
    """Offers what rosbags needs of a path, so that it reads from zips and URLs too."""

    def __init__(self, file: rr.Source) -> None:
        self._file = file

    def exists(self) -> bool:
        return True  # Opening the file gives the better error.

    def open(self, mode: str) -> _BoundedStream:
        return _BoundedStream(self._file)

    def __str__(self) -> str:
        return str(self._file)
