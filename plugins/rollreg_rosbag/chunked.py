"""Files whose messages lie in chunks: ROS 1 bags and MCAP.

rosbags gives such a file's messages only by walking from the start, which would make shuffled
training quadratic. So each message's place is noted once, and its record is then read directly.
"""

from abc import abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

import rollreg as rr
from rollreg.codecs import RangeReader, fetch_ranges
from rollreg.columns import PROCESS_CACHE
from rollreg_rosbag.storage import HEAD_BYTES, PLACE, BagFile, Connection

_CHUNKS_CACHED = 32


class Chunk(NamedTuple):
    """Where a chunk's stored bytes are, and how to decode them. 0 stands for unknown."""

    start: int
    size: int
    compression: str = ""
    decoded_size: int = 0
    crc: int = 0


class ChunkedFile(BagFile):
    """A file whose records lie in chunks, which may be compressed."""

    def __init__(self, file: rr.Source) -> None:
        super().__init__(file)
        self._chunks: list[Chunk] = []
        self._verified: set[int] = set()

    @abstractmethod
    def _decode(self, stored: bytes, chunk: Chunk) -> bytes:
        """Return a chunk's records, checked against its CRC if it has one."""

    @abstractmethod
    def _message(self, record: memoryview) -> tuple[int, int, int]:
        """Return the record time, offset and size of the message in the record that starts here."""

    def is_compressed(self, chunk: int) -> bool:
        return bool(self._chunks[chunk].compression)

    def _read(self, file: rr.Source, places: rr.Array, head_only: rr.Array) -> Iterator[memoryview]:
        sizes = np.where(head_only, places["size"].clip(max=HEAD_BYTES), places["size"])
        wanted = np.column_stack([places["chunk"], places["start"], sizes]).tolist()
        if file.is_remote:
            ranges = {self._stored_range(*place) for place in wanted}
            fetch_ranges([(file, [start for start, _ in ranges], [size for _, size in ranges])])
        with file.reader() as reader:
            for place, time, is_head in zip(
                wanted, places["time"].tolist(), head_only, strict=True
            ):
                record = self._record(reader, *place)
                found, start, size = self._message(record)
                if found != time:
                    raise ValueError(f"the index gives it the time {time}, but it has {found}")
                if start + size > len(record) and not is_head:
                    raise ValueError(f"it claims {size} bytes, but only {len(record)} are left")
                yield record[start : start + size]

    def _stored_range(self, number: int, start: int, size: int) -> tuple[int, int]:
        chunk = self._chunks[number]
        return chunk[:2] if chunk.compression or chunk.crc else (chunk.start + start, size)

    def _record(self, reader: RangeReader, number: int, start: int, size: int) -> memoryview:
        chunk = self._chunks[number]
        if chunk.compression:
            # Chunks share a few slots, so that a pass over a long bag does not fill the cache.
            cached, records = PROCESS_CACHE.find(self, number % _CHUNKS_CACHED) or (None, b"")
            if cached != number:
                records = self._decode(reader.read(chunk.start, chunk.size), chunk)
                PROCESS_CACHE.put(self, number % _CHUNKS_CACHED, (number, records))
            return memoryview(records)[start : start + size]
        if chunk.crc and number not in self._verified:
            self._decode(reader.read(chunk.start, chunk.size), chunk)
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
