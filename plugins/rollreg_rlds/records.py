"""Reading the wanted steps of records by their index, which saves reading and parsing the rest."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby, starmap
from typing import NamedTuple

import numpy as np
from crc32c import crc32c

import rollreg as rr
from rollreg import codecs
from rollreg.columns import PROCESS_CACHE
from rollreg_rlds.index import NO_TABLE, READ_WHOLE, Record, StoredList
from rollreg_rlds.shards import ShardFile, whole_record

Entry = tuple[ShardFile, Record | rr.DataError]

# Local records are decoded while they are in the CPU's cache. Remote ones share a round trip.
_LOCAL_BYTES_AT_ONCE, _REMOTE_BYTES_AT_ONCE = 4 << 20, 64 << 20
_WORTH_MAPPING = 1 << 19
_WORTH_SKIPPING = 8 << 10  # Reading through a smaller gap is quicker than reading twice.
_TABLE_ROW = 8


class _Part(NamedTuple):
    """The bytes of a large record that hold a span, and the running CRC before and after them."""

    span: int
    episode: int
    start: int
    stop: int
    checksum_before: int
    checksum_after: int


def _coalesced(
    places: Sequence[tuple[int, int]], positions: Iterable[int]
) -> Iterator[tuple[int, int, list[int]]]:
    """Yield (start, stop, positions) for each group of nearby (start, size) ranges: one read."""
    low, high, members = 0, 0, list[int]()
    for position in positions:
        start, size = places[position]
        if members and not low <= start <= high + _WORTH_SKIPPING:
            yield low, high, members
            members = []
        low, high = (low, max(high, start + size)) if members else (start, start + size)
        members.append(position)
    yield low, high, members


def _read_scattered(wanted: Sequence[tuple[rr.Source, int, int]]) -> list[memoryview]:
    """Return the bytes of each (file, start, size). Remote files share one round trip."""
    positions: dict[rr.Source, list[int]] = {}
    for position, (file, _, _) in enumerate(wanted):
        positions.setdefault(file, []).append(position)
    starts, sizes = np.array([item[1:] for item in wanted], np.int64).reshape(-1, 2).T
    if len(positions) > 1:
        codecs.fetch_ranges((file, starts[own], sizes[own]) for file, own in positions.items())
    pieces = {}
    for file, own in positions.items():
        data, start = file.read_ranges(starts[own], sizes[own]).data, 0
        for position in own:
            pieces[position] = data[start : (start := start + wanted[position][2])]
    return [pieces[position] for position in range(len(wanted))]


class Records:
    """The records of a split's undamaged episodes.

    Args:
        entries: Each episode's shard and record.
        keys: How many lists each record has.

    Attributes:
        files: Each episode's shard.
        steps: Each episode's length, or 0 if it is damaged.
        has_table: bool (episodes, keys): whether a list can be read a few steps at a time.
    """

    def __init__(self, entries: Sequence[Entry], keys: int) -> None:
        self._shards = [shard for shard, _ in entries]
        self.files = [shard.file for shard in self._shards]
        sound = {i: record for i, (_, record) in enumerate(entries) if isinstance(record, Record)}
        self._places = {i: (r.offset, r.size, r.checksum) for i, r in sound.items()}
        self.steps, self._sizes = np.zeros((2, len(entries)), np.int64)
        self._lists = np.tile(np.array(StoredList(), np.int64), (len(entries), keys, 1))
        for i, record in sound.items():
            self.steps[i], self._sizes[i], self._lists[i] = record.steps, record.size, record.lists
        _, starts, stops, _, tables_at, _ = np.moveaxis(self._lists, 2, 0)
        self.has_table = tables_at != NO_TABLE
        self._tabled_sizes = ((stops - starts) * self.has_table).sum(axis=1)
        self._verified_lists: set[tuple[int, int]] = set()
        self._checked: set[int] = set()

    def groups(self, episodes: rr.Rows, counts: rr.Rows) -> Iterator[rr.Rows]:
        """Yield runs of the episodes that can be read at once, given the steps wanted of each."""
        unread = 1 - np.minimum(counts / self.steps[episodes], 1)
        sizes = self._sizes[episodes] - self._tabled_sizes[episodes] * unread
        limit = _REMOTE_BYTES_AT_ONCE if self.files[0].is_remote else _LOCAL_BYTES_AT_ONCE
        numbers = (sizes.cumsum() - sizes) // limit
        yield from np.split(episodes, np.flatnonzero(np.diff(numbers)) + 1)

    def place(self, episode: int) -> tuple[int, int, bytes] | None:
        """Return the offset, size and CRC of an episode's record, unless it is damaged."""
        return self._places.get(episode)

    def kind(self, episodes: rr.Rows, key: int) -> int:
        """Return the kind of list that these episodes have for a key. An empty one has none."""
        return int(self._lists[episodes, key, 0].max())

    def read(self, spans: rr.Rows) -> list[memoryview]:
        """Return the verified content of some spans, from one round of reads.

        Args:
            spans: A column for each: its episode, the number of one of its lists, and the first
                step and the stop. Unless the list has a table, those have to cover all its steps.
        """
        episodes, keys = spans[:2]
        is_large = self._sizes[episodes] >= READ_WHOLE
        small = np.unique(episodes[~is_large]).tolist()
        found, parts = self._locate_parts(spans, np.flatnonzero(is_large))
        ranges = [(episode, 0, self._places[episode][1]) for episode in small]
        fetched = self._read_ranges(ranges + [(p.episode, p.start, p.stop) for p in parts])
        records = dict(zip(small, map(self._verified_record, small, fetched), strict=True))
        for part, data in zip(parts, fetched[len(small) :], strict=True):
            if crc32c(data, part.checksum_before) != part.checksum_after:
                raise self._corrupt(part.episode)
            found[part.span] = data
        starts, stops = self._lists[episodes, keys, 1:3].T.tolist()
        return [
            found[span] if span in found else records[episode][starts[span] : stops[span]]
            for span, episode in enumerate(episodes.tolist())
        ]

    def _locate_parts(
        self, spans: rr.Rows, chosen: rr.Rows
    ) -> tuple[dict[int, memoryview], list[_Part]]:
        """Map the chosen spans that are long lists, and return the ranges of the others."""
        mapped: dict[int, memoryview] = {}
        parts: list[_Part] = []
        if not len(chosen):
            return mapped, parts
        wanted = spans[:, chosen]
        lists = starmap(StoredList, self._lists[wanted[0], wanted[1]].tolist())
        tabled = wanted[:2, self.has_table[wanted[0], wanted[1]]].tolist()
        tables = self._tables(set(zip(*tabled, strict=True)))
        for span, (episode, key, first, stop), own in zip(
            chosen.tolist(), wanted.T.tolist(), lists, strict=True
        ):
            if own.table_at != NO_TABLE:
                table = tables[episode, key]
                (low, before), (high, after) = table[first].tolist(), table[stop].tolist()
                parts.append(_Part(span, episode, own.start + low, own.start + high, before, after))
            elif own.stop - own.start < _WORTH_MAPPING:
                parts.append(_Part(span, episode, own.start, own.stop, 0, own.checksum))
            else:
                mapped[span] = self._mapped_list(episode, key)
        return mapped, parts

    def check(self, episode: int, *, deep: bool) -> None:
        """Verify a whole record against its CRC, if opening did not.

        A remote record is fetched for that only with `deep`.
        """
        shard, (offset, size, _) = self._shards[episode], self._places[episode]
        if episode not in self._checked and (deep or not (shard.scanned or shard.file.is_remote)):
            with shard.content().reader() as file:
                file.name = str(shard.file)
                record = self._verified_record(episode, whole_record(file, offset, size))
            if record[:12] != codecs.frame_record([record[12:-4]])[0]:
                raise self._corrupt(episode)
            self._checked.add(episode)

    def _read_ranges(self, ranges: list[tuple[int, int, int]]) -> list[memoryview]:
        """Return the bytes of each (episode, start, stop), which count from its record's start."""
        shards = [self._shards[episode] for episode, _, _ in ranges]
        places = [
            (self._places[episode][0] + start, stop - start) for episode, start, stop in ranges
        ]
        if self.files[0].is_remote:
            contents = {shard: shard.content() for shard in set(shards)}
            return _read_scattered(
                [(contents[s], *at) for s, at in zip(shards, places, strict=True)]
            )
        # A local shard has only a few ranges, so plain reads are the quickest.
        found = [memoryview(b"")] * len(ranges)
        by_episode = sorted(range(len(ranges)), key=ranges.__getitem__)
        for shard, own in groupby(by_episode, shards.__getitem__):
            with shard.content().reader() as file:
                for low, high, members in _coalesced(places, own):
                    data = memoryview(file.read(low, high - low))
                    for position in members:
                        start, size = places[position]
                        found[position] = data[start - low : start - low + size]
        return found

    def _verified_record(self, episode: int, record: memoryview) -> memoryview:
        offset, _, checksum = self._places[episode]
        if record[-len(checksum) :] != checksum:
            raise self._corrupt(episode)
        codecs.record_payload(record, offset, self.files[episode])
        return record

    def _mapped_list(self, episode: int, key: int) -> memoryview:
        """Map a long list. Only its first read verifies it, so a few steps cost little."""
        offset, size, checksum = self._places[episode]
        stored = StoredList(*self._lists[episode, key].tolist())
        with self._shards[episode].content().reader() as file:
            if file.read(offset + size - len(checksum), len(checksum)) != checksum:
                raise self._corrupt(episode)
            data = file.map(offset + stored.start, stored.stop - stored.start)
        if (episode, key) not in self._verified_lists:
            if crc32c(data) != stored.checksum:
                raise self._corrupt(episode)
            self._verified_lists.add((episode, key))
        return data

    def _tables(self, wanted: set[tuple[int, int]]) -> dict[tuple[int, int], rr.Array]:
        """Return the table of items of each (episode, key).

        A table that the index file lacks, as after the cache was cleared, is rebuilt.
        """
        tables = {place: PROCESS_CACHE.find(self, place) for place in wanted}
        missing = [place for place, table in tables.items() if table is None]
        if not missing:
            return tables
        ranges = {}
        for episode, key in missing:
            shard, stored = self._shards[episode], StoredList(*self._lists[episode, key].tolist())
            if shard.index:
                size = (int(self.steps[episode]) + 1) * _TABLE_ROW
                ranges[episode, key] = shard.index, shard.tables_at + stored.table_at, size
        fetched = {}
        with suppress(rr.DataError):
            fetched = dict(zip(ranges, _read_scattered(list(ranges.values())), strict=True))
        for place in missing:
            data, stored = fetched.get(place), StoredList(*self._lists[place].tolist())
            if data is not None and crc32c(data) == stored.table_checksum:
                tables[place] = np.frombuffer(bytes(data), "<u4").reshape(-1, 2)
            else:
                strings = codecs.Feature("", stored.kind, [self._mapped_list(*place)], None)
                tables[place] = strings.string_table()
            if tables[place] is None:
                raise self._corrupt(place[0])
            PROCESS_CACHE.put(self, place, tables[place])
        return tables

    def _corrupt(self, episode: int) -> rr.DataError:
        offset = self._places[episode][0]
        problem = f"corrupt, or changed after it was opened: the record at offset {offset}"
        return rr.DataError(f"{problem} fails its CRC", self.files[episode])

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_verified_lists": set(), "_checked": set()}
