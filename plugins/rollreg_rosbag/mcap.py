"""MCAP files. rosbags' reader takes only ROS 2's profile, and verifies only the chunks' CRCs."""

import struct
import sys
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TypeAlias

import numpy as np

import rollreg as rr
from rollreg.codecs import RangeReader
from rollreg_rosbag.chunked import Chunk, ChunkedFile
from rollreg_rosbag.messages import MessageType, full_type_name
from rollreg_rosbag.storage import PLACE, Connection

_Read: TypeAlias = Callable[[int, int], bytes]

_MAGIC = b"\x89MCAP0\r\n"
_RECORD = struct.Struct("<BQ")  # The opcode, and the length of the rest.
_MESSAGE = struct.Struct("<BQHIQQ")  # Then the channel, a counter, and the two times.
_FOOTER = struct.Struct("<BQQQI8s")  # Then the summary's two offsets, its CRC, and the magic.
_DATA_END = struct.Struct("<BQI")  # Then the CRC of all that comes before.
_CHUNK = struct.Struct("<BQQQQII")  # Then two times, the decoded size, the CRC, a name's length.
_MESSAGE_INDEX = struct.Struct("<BQHI")  # Then the channel, and the length of its entries.
_CHECKED_AT_ONCE = 4 << 20


class _Opcode(IntEnum):
    FOOTER = 2
    SCHEMA = 3
    CHANNEL = 4
    MESSAGE = 5
    CHUNK = 6
    CHUNK_INDEX = 8
    STATISTICS = 11
    DATA_END = 15


class _Cursor:
    """Parses the fields of one record, one after another."""

    def __init__(self, content: bytes) -> None:
        self._content, self._at = content, 0

    def numbers(self, format: str) -> tuple[int, ...]:
        values = struct.unpack_from(f"<{format}", self._content, self._at)
        self._at += struct.calcsize(f"<{format}")
        return values

    def sized(self) -> bytes:
        (size,) = self.numbers("I")
        self._at += size
        return self._content[self._at - size : self._at]

    def by_channel(self) -> dict[int, int]:
        return dict(struct.iter_unpack("<HQ", self.sized()))


@dataclass
class _Summary:
    """What a file's records say about its messages.

    Attributes:
        schemas: The name, encoding and text of each.
        channels: The topic, message encoding and schema of each.
        chunks: Where each chunk's record is, and where its message index for each channel is.
        counts: The number of messages on each channel, if the file has statistics.
    """

    schemas: dict[int, tuple[str, str, bytes]] = field(default_factory=dict)
    channels: dict[int, tuple[str, str, int]] = field(default_factory=dict)
    chunks: list[tuple[int, dict[int, int]]] = field(default_factory=list)
    counts: dict[int, int] = field(default_factory=dict)

    def add(self, read: _Read, opcode: int, position: int, size: int) -> None:
        """Take note of a record, if it is of a kind that describes messages."""
        if opcode not in (_Opcode.SCHEMA, _Opcode.CHANNEL, _Opcode.CHUNK_INDEX, _Opcode.STATISTICS):
            return
        record = _Cursor(read(position + _RECORD.size, size))
        if opcode == _Opcode.SCHEMA:
            (number,) = record.numbers("H")
            self.schemas[number] = record.sized().decode(), record.sized().decode(), record.sized()
        elif opcode == _Opcode.CHANNEL:
            number, schema = record.numbers("HH")
            self.channels[number] = record.sized().decode(), record.sized().decode(), schema
        elif opcode == _Opcode.CHUNK_INDEX:
            self.chunks.append((record.numbers("QQQQ")[2], record.by_channel()))
        else:
            record.numbers("QHIIIIQQ")
            self.counts = record.by_channel()

    def is_complete(self) -> bool:
        """Return whether it leads to every message, so that the data need not be walked."""
        indexed = {channel for _, indexes in self.chunks for channel in indexes}
        schemas = {schema for *_, schema in self.channels.values()} - {0}
        is_described = indexed <= self.channels.keys() and schemas <= self.schemas.keys()
        return bool(self.chunks) and all(indexes for _, indexes in self.chunks) and is_described

    def message_type(self, channel: int) -> MessageType:
        """Return the type of a channel's messages."""
        _, serialization, schema = self.channels[channel]
        name, encoding, text = self.schemas[schema] if schema else ("no schema", "", b"")
        is_idl = encoding in ("ros2idl", "omgidl")
        definition = text.decode() if is_idl or encoding in ("ros1msg", "ros2msg") else ""
        return MessageType(full_type_name(name), serialization, sys.intern(definition), is_idl)


class McapFile(ChunkedFile):
    """An `.mcap` file, with messages of ROS 1 or ROS 2."""

    def _index(self, file: rr.Source) -> list[Connection]:
        places: dict[int, list[rr.Array]] = defaultdict(list)
        with file.reader() as reader:
            summary, data_end = _read_summary(reader)
            if summary.is_complete():
                self._read_message_indexes(reader.read, summary, places)
            else:
                self._chunks = [Chunk(0, reader.size)]  # For the messages outside any chunk.
                self._walk(reader.read, range(len(_MAGIC), data_end), 0, summary, places)
        connections = []
        for channel in sorted({*summary.channels, *places}):
            own = np.concatenate([np.empty(0, PLACE), *places[channel]])
            topic = summary.channels[channel][0]
            if (count := summary.counts.get(channel, 0)) > len(own):
                raise ValueError(f"its index has {len(own)} of the {count} messages of {topic}")
            connections.append(Connection(topic, summary.message_type(channel), own))
        return self._with_sizes(connections)

    def _read_message_indexes(
        self, read: _Read, summary: _Summary, places: dict[int, list[rr.Array]]
    ) -> None:
        """Add each channel's places, from the indexes that follow each chunk."""
        self._chunks = []
        for position, indexes in summary.chunks:
            number = self._add_chunk(read, position)
            for channel, start in indexes.items():
                size = _MESSAGE_INDEX.unpack(read(start, _MESSAGE_INDEX.size))[-1]
                entries = np.frombuffer(read(start + _MESSAGE_INDEX.size, size), "<i8")
                own = np.zeros(len(entries) // 2, PLACE)
                own["time"], own["start"], own["chunk"] = entries[::2], entries[1::2], number
                places[channel].append(own)

    def _walk(
        self,
        read: _Read,
        extent: range,
        chunk_number: int,
        summary: _Summary,
        places: dict[int, list[rr.Array]],
    ) -> None:
        """Add the places of the messages in a range of records, for a file without indexes."""
        found = defaultdict(list)
        for opcode, position, size in _records(read, extent):
            if opcode == _Opcode.MESSAGE:
                *_, channel, _, time, _ = _MESSAGE.unpack(read(position, _MESSAGE.size))
                found[channel].append((time, 0, chunk_number, position, 0))
            elif opcode == _Opcode.CHUNK and not chunk_number:
                chunk = self._chunks[inner := self._add_chunk(read, position)]
                records = self._decode(read(chunk.start, chunk.size), chunk)
                self._walk(_reading(records), range(len(records)), inner, summary, places)
            else:
                summary.add(read, opcode, position, size)
        for channel, own in found.items():
            places[channel].append(np.array(own, PLACE))

    def _add_chunk(self, read: _Read, position: int) -> int:
        """Note the chunk whose record is at this position, and return its number."""
        *_, decoded_size, crc, name_size = _CHUNK.unpack(read(position, _CHUNK.size))
        rest = read(position + _CHUNK.size, name_size + 8)
        start, size = position + _CHUNK.size + len(rest), int.from_bytes(rest[-8:], "little")
        self._chunks.append(Chunk(start, size, rest[:-8].decode(), decoded_size, crc))
        return len(self._chunks) - 1

    def _decode(self, stored: bytes, chunk: Chunk) -> bytes:
        from rosbags.rosbag2.storage_mcap import decompress

        return decompress(stored, chunk.compression, chunk.decoded_size, chunk.crc)

    def _message(self, record: memoryview) -> tuple[int, int, int]:
        opcode, size, _, _, time, _ = _MESSAGE.unpack_from(record)
        if opcode != _Opcode.MESSAGE:
            raise ValueError("the index points at another kind of record")
        return time, _MESSAGE.size, _RECORD.size + size - _MESSAGE.size

    def _verify(self, file: rr.Source) -> None:
        with file.reader() as reader:
            position = _read_summary(reader)[1] - _DATA_END.size
            opcode, size, crc = _DATA_END.unpack(reader.read(position, _DATA_END.size))
            if (opcode, size) == (_Opcode.DATA_END, 4):
                _require_crc(reader, range(position), crc, "data section")


def _read_summary(reader: RangeReader) -> tuple[_Summary, int]:
    """Return the file's summary, which may be empty, and where its data section ends."""
    if reader.read(0, len(_MAGIC)) != _MAGIC:
        raise ValueError("it does not start as an MCAP file does")
    footer = reader.size - _FOOTER.size
    opcode, _, start, _, crc, magic = _FOOTER.unpack(reader.read(footer, _FOOTER.size))
    if (opcode, magic) != (_Opcode.FOOTER, _MAGIC):
        raise ValueError("it has no footer. If its recorder was killed, run `mcap recover`")
    start = start or footer
    _require_crc(reader, range(start, reader.size - len(_MAGIC) - 4), crc, "summary")
    summary, read = _Summary(), _reading(reader.read(start, footer - start))
    for record in _records(read, range(footer - start)):
        summary.add(read, *record)
    return summary, start


def _records(read: _Read, extent: range) -> Iterator[tuple[int, int, int]]:
    """Yield the opcode, position and content's size of each record in a range of bytes."""
    position = extent.start
    while position < extent.stop:
        opcode, size = _RECORD.unpack(read(position, _RECORD.size))
        if position + _RECORD.size + size > extent.stop:
            raise ValueError(f"a record claims {size} bytes, which is more than are left")
        yield opcode, position, size
        position += _RECORD.size + size


def _require_crc(reader: RangeReader, extent: range, expected: int, section: str) -> None:
    """Raise a ValueError if a range of the file has another CRC. 0 means that none was stored."""
    crc = 0
    for start in extent[::_CHECKED_AT_ONCE] if expected else ():
        crc = zlib.crc32(reader.read(start, min(_CHECKED_AT_ONCE, extent.stop - start)), crc)
    if crc != expected:
        raise ValueError(f"the checksum of its {section} is wrong")


def _reading(data: bytes) -> _Read:
    return lambda start, size: data[start : start + size]
