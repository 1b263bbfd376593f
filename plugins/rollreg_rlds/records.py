"""Reading records by their index, which saves parsing them."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import rollreg as rr
from rollreg import codecs
from rollreg_rlds.index import Record
from rollreg_rlds.values import Lookup

Entry = tuple[rr.Source, Record | rr.DataError]

_BUNCH_BYTES = 4 << 20
_WORTH_MAPPING = 1 << 19


class Records:
    """The records of a split's sound episodes.

    Args:
        entries: Each episode's shard and record.
        keys: Those that a record's `lists` are of.
    """

    def __init__(self, entries: Sequence[Entry], keys: Sequence[str]) -> None:
        self.files = [file for file, _ in entries]
        self._records = {
            episode: record._replace(meta={}, extents={})
            for episode, (_, record) in enumerate(entries)
            if isinstance(record, Record)
        }
        self._numbers = {key: number for number, key in enumerate(keys)}
        self._verified: set[int] = set()

    def bunches(self, episodes: list[int]) -> Iterator[list[int]]:
        """Runs of the episodes that are small enough to be read together."""
        first = total = 0
        for stop, episode in enumerate(episodes, 1):
            total += self._records[episode].size
            if total >= _BUNCH_BYTES or stop == len(episodes):
                yield episodes[first:stop]
                first, total = stop, 0

    def read(self, episodes: list[int]) -> Lookup:
        """The features of these episodes, each with their lists in a row."""
        records: list[memoryview] = []
        for source, own in groupby(episodes, self.files.__getitem__):
            with source.reader() as file:
                records += (self._read(file, episode) for episode in own)
        places = [self._records[episode].lists.tolist() for episode in episodes]

        def feature(key: str) -> codecs.Feature:
            number = self._numbers[key]
            spans = [own[number] for own in places]
            lists = [
                data[start:stop] for data, (_, start, stop) in zip(records, spans, strict=True)
            ]
            return codecs.Feature(key, max(spans)[0], lists, file.name)

        return feature

    def _read(self, file: codecs.RangeReader, episode: int) -> memoryview:
        """A large record is verified at its first read, so a few steps need not cost all of it."""
        offset, size, checksum, *_ = self._records[episode]
        trusted = episode in self._verified
        data = file.map(offset, size) if trusted else memoryview(file.read(offset, size))
        if data[-len(checksum) :] != checksum:
            problem = f"corrupt, or changed after it was opened: another CRC at offset {offset}"
            raise rr.DataError(problem, file.name)
        if not trusted:
            codecs.record_payload(data, offset, file.name)
            if size >= _WORTH_MAPPING:
                self._verified.add(episode)
        return data

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_verified": set()}
