"""Finding each episode's rows among the parquet files.

Like LeRobot, this takes the rows' own `episode_index` as the truth, and the file that the list of
episodes names as a hint. A file is looked into only when one of its episodes is first needed.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

import rollreg as rr
from rollreg.columns import Ranges, group_by
from rollreg_lerobot.index import Entry, usual_files
from rollreg_lerobot.info import Info
from rollreg_lerobot.table_files import Run, TableFile

_UNPLACED = -1


class TableFinder:
    """Tells which table has an episode's rows, and remembers what it has learned of each file."""

    def __init__(self, info: Info) -> None:
        self._folder, self._is_v3 = info.root / "data", info.is_v3
        self._row_bytes = sum(
            f.spec.nbytes for f in info.features.values() if f.storage == "values"
        )
        self._tables: dict[rr.Source, TableFile] = {}
        self._holders: dict[int, list[TableFile]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tables": {}, "_holders": None}

    def table(self, file: rr.Source) -> TableFile:
        """Return what a parquet file holds, or raise a `DataError` if it cannot be read."""
        if file not in self._tables:
            self._tables.setdefault(file, TableFile(file, self._row_bytes))
        return self._tables[file]

    def all_files(self) -> list[rr.Source]:
        """List the parquet files that LeRobot would read."""
        return self._folder.glob("**/*.parquet") or list(usual_files(self._folder))

    def file_of(self, entry: Entry) -> rr.Source:
        """Return the file that has an episode, or else the one that the list names."""
        if self._is_v3:
            with rr.FaultList().catch():
                return self.find(entry)[0].file
        return entry.table

    def find(self, entry: Entry) -> tuple[TableFile, int]:
        """Return the table that has an episode, and the row at which it starts there.

        Raises:
            DataError: No table has the episode at the length that the list gives it.
        """
        faults = rr.FaultList()
        with faults.catch():
            return (hinted := self.table(entry.table)), _first_row(hinted, entry)
        holders = self._holders_of(entry.number) if self._is_v3 else []
        if len(holders) != 1:
            raise rr.DataError.of(*faults)
        return holders[0], _first_row(holders[0], entry)

    def _holders_of(self, number: int) -> list[TableFile]:
        if self._holders is None:
            holders: dict[int, list[TableFile]] = {}
            for file in self.all_files():
                with rr.FaultList().catch():  # The episodes that the list puts there report it.
                    for held in (table := self.table(file)).runs or ():
                        holders.setdefault(held, []).append(table)
            self._holders = holders
        return self._holders.get(number, [])


def _first_row(table: TableFile, entry: Entry) -> int:
    whole = Run(0, table.chunks.total)
    if table.runs is None and entry.rows is not None:
        raise rr.DataError("lacks the column episode_index, which tells episodes apart", table.file)
    run = whole if table.runs is None else table.runs.get(entry.number)
    if run and run.length == entry.length:
        return run.start
    if run and run.length < 0:
        problem = f"has the rows of episode {entry.number} in several places"
    elif run and run != whole:
        problem = f"has {run.length} rows of episode {entry.number}, not the {entry.length} listed"
    elif len(table.runs or ()) <= 1 and whole.length != entry.length:
        problem = f"has {whole.length} rows, but the list of episodes gives it {entry.length}"
    else:
        other = next(iter(table.runs or ()))
        problem = f"has episode {other} where the list of episodes puts {entry.number}"
    raise rr.DataError(problem, table.file)


class Chunk(NamedTuple):
    """Rows of a table that are decoded at once."""

    table: TableFile
    number: int


class RowPlaces:
    """Tells where the dataset's rows are in its tables. Any thread may ask.

    Args:
        finder: Finds an episode's table.
        entries: The episodes, whose steps laid end to end are the dataset's rows.
    """

    def __init__(self, finder: TableFinder, entries: Sequence[Entry]) -> None:
        self._finder, self._entries = finder, entries
        self._lengths = np.array([entry.length for entry in entries], np.int64)
        self._episodes = Ranges(self._lengths)
        self._positions = {entry.number: position for position, entry in enumerate(entries)}
        lists: dict[rr.Source, int] = {}
        self._list_of = np.array([lists.setdefault(e.listed_in, len(lists)) for e in entries])
        self._lists = list(lists)
        # For each episode: the first episode of its table, and the row at which it starts there.
        self._leader = np.full(len(entries), _UNPLACED)
        self._first_row = np.zeros(len(entries), np.int64)
        self._tables: dict[int, TableFile] = {}  # By their first episodes.
        self._members: dict[TableFile, rr.Rows] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return RowPlaces, (self._finder, self._entries)

    def __len__(self) -> int:
        return self._episodes.total

    def files(self, rows: rr.Rows) -> list[rr.Source]:
        """Return the tables that have these rows, or should have, and the lists that say so."""
        episodes = np.unique(self._episodes.locate(rows)[0])
        placed = self._leader[episodes] != _UNPLACED
        _, firsts = np.unique(np.where(placed, self._leader[episodes], episodes), return_index=True)
        tables = [
            self._finder.file_of(self._entries[n]) for n in episodes[np.sort(firsts)].tolist()
        ]
        lists = [self._lists[n] for n in np.unique(self._list_of[episodes]).tolist()]
        return list(dict.fromkeys(tables + lists))

    def require_found(self, rows: rr.Rows) -> None:
        """Raise a `DataError` unless the tables have the episodes of these rows."""
        self._place(self._episodes.locate(rows)[0])

    def chunks_of(self, rows: rr.Rows) -> Iterator[tuple[Chunk, rr.Rows, rr.Rows]]:
        """Yield (chunk, places in it, positions in `rows`) for each chunk that is touched."""
        episodes, steps = self._episodes.locate(rows)
        self._place(episodes)
        in_table = self._first_row[episodes] + steps
        for leader, own in group_by(self._leader[episodes]):
            table = self._tables[leader]
            for number, take, put in table.chunks.partition(in_table[own]):
                yield Chunk(table, number), take, own[put]

    def decoded_with(self, rows: rr.Rows) -> rr.Rows:
        """Return all the dataset's rows that are in the same chunks as these."""
        spans = [np.empty(0, np.int64)]
        for (table, number), _, _ in self.chunks_of(rows):
            members = self._members[table]
            bounds = table.chunks.bounds[number : number + 2, None] - self._first_row[members]
            starts, stops = bounds.clip(0, self._lengths[members]) + self._episodes.bounds[members]
            spans += map(np.arange, starts[starts < stops], stops[starts < stops])
        return np.concatenate(spans)

    def run_decoded_with(self, row: int) -> range:
        """Return the consecutive rows around this one that are in its chunk."""
        rows = np.sort(self.decoded_with(np.array([row])))
        run = rows[rows - np.arange(len(rows)) == row - rows.searchsorted(row)]
        return range(run.item(0), run.item(-1) + 1)

    def _place(self, episodes: rr.Rows) -> None:
        """Find these episodes, and with each all the others of its table."""
        while len(episodes := episodes[self._leader[episodes] == _UNPLACED]):
            table, first = self._finder.find(self._entries[episodes[0]])
            firsts = {int(episodes[0]): first}
            for number in (table.runs or {}).keys() & self._positions.keys():
                with rr.FaultList().catch():  # Reading that episode reports it.
                    holder, first = self._finder.find(self._entries[self._positions[number]])
                    if holder is table:
                        firsts[self._positions[number]] = first
            members = np.array(list(firsts))
            self._tables[min(firsts)], self._members[table] = table, members
            self._first_row[members] = list(firsts.values())
            self._leader[members] = min(
                firsts
            )  # Last: it tells other threads that the rest is set.
