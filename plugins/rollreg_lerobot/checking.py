"""The faults that rollreg reads past, but that would make LeRobot fail or give wrong steps."""

from collections.abc import Iterator, Sequence

import numpy as np

import rollreg as rr
from rollreg_lerobot.files import open_parquet
from rollreg_lerobot.index import Entry, Tasks, read_episodes
from rollreg_lerobot.info import COUNTERS, TIMESTAMP, Info
from rollreg_lerobot.reader import dataset_folder, open_lerobot


def check_lerobot(
    source: rr.Source, *, split: str | None = None, deep: bool = False
) -> Iterator[rr.Fault]:
    """Wrong totals and numbers, stray tables and columns; with `deep`, wrong step counters."""
    info = Info(dataset_folder(source, split))
    entries = read_episodes(info)
    yield from _info_faults(info, entries)
    yield from _numbering_faults(entries)
    yield from _table_faults(info, entries)
    if deep and {TIMESTAMP, *COUNTERS} <= info.features.keys():
        yield from _counter_faults(info, entries)


def _info_faults(info: Info, entries: Sequence[Entry]) -> Iterator[rr.Fault]:
    totals = {
        "total_episodes": len(entries),
        "total_frames": sum(entry.length for entry in entries),
        "total_tasks": len(Tasks(info)),
    }
    for key, total in totals.items():
        if (stated := info.content.get(key)) != total:
            yield rr.Fault(str(info.file), None, None, f"{key} is {stated}, but there are {total}")
    for name in (TIMESTAMP, *COUNTERS):
        if name not in info.features:
            yield rr.Fault(str(info.file), None, name, "lacks a feature that LeRobot requires")


def _numbering_faults(entries: Sequence[Entry]) -> Iterator[rr.Fault]:
    """Only the first, since all the episodes after it are out of place too."""
    start = 0
    for position, entry in enumerate(entries):
        rows, problem = range(start, start + entry.length), None
        if entry.number != position:
            problem = f"episodes must be numbered from 0 without gaps, but {position} is missing"
        elif entry.rows is not None and entry.rows != rows:
            problem = (
                f"dataset_from_index and dataset_to_index are {entry.rows.start} and "
                f"{entry.rows.stop}, but the lengths give {rows.start} and {rows.stop}"
            )
        if problem:
            yield rr.Fault(str(entry.listed_in), str(entry.number), None, problem)
            return
        start = rows.stop


def _table_faults(info: Info, entries: Sequence[Entry]) -> Iterator[rr.Fault]:
    listed = dict.fromkeys(entry.table for entry in entries)
    for file in info.root.glob("data/**/*.parquet"):
        if file not in listed:
            yield rr.Fault(str(file), None, None, "stray: LeRobot would read it as more steps")
    declared = {name for name, feature in info.features.items() if feature.storage != "video"}
    for file in listed:
        with rr.FaultList().catch(), open_parquet(file) as table:  # The columns report this fault.
            stored = set(table.schema_arrow.names)
            for name in sorted(declared - stored):
                yield rr.Fault(str(file), None, name, "expected this column, but the file lacks it")
            for name in sorted(stored - info.content["features"].keys()):
                yield rr.Fault(str(file), None, name, "info.json does not declare this column")


def _counter_faults(info: Info, entries: Sequence[Entry]) -> Iterator[rr.Fault]:
    start = 0
    for entry, episode in zip(entries, open_lerobot(info.root).episodes, strict=True):
        steps = np.arange(entry.length)
        with rr.FaultList().catch():
            found = episode.read([TIMESTAMP, "frame_index", "index"])
            drift = abs(found[TIMESTAMP] * info.fps - found["frame_index"])
            tests = [
                ("frame_index", "count the episode's steps", found["frame_index"] != steps),
                ("index", "count the dataset's steps", found["index"] != start + steps),
                (TIMESTAMP, "match frame_index / fps", ~(drift < 0.5)),
            ]
            for name, rule, wrong in tests:
                for step in np.flatnonzero(wrong)[:1]:
                    problem = f"does not {rule}: step {step} has {found[name][step]}"
                    yield rr.Fault(str(entry.table), episode.id, name, problem)
        start += entry.length
