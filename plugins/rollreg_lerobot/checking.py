"""The faults that rollreg reads past, but that would make LeRobot fail or give wrong steps."""

from collections.abc import Iterator, Sequence

import numpy as np

import rollreg as rr
from rollreg.support import abridged
from rollreg_lerobot.contents import Contents
from rollreg_lerobot.files import lacks_footer, open_parquet
from rollreg_lerobot.index import Entry
from rollreg_lerobot.info import COUNTERS, TASK, TIMESTAMP
from rollreg_lerobot.reader import dataset_folder
from rollreg_lerobot.texts import TextList, tasks_file

_UNFINISHED = "was never finished, as when a recording is killed: what it holds cannot be read"


def check_lerobot(
    source: rr.Source, *, split: str | None = None, deep: bool = False
) -> Iterator[rr.Fault]:
    """Find wrong totals and numbers, and stray tables, rows and columns.

    Args:
        source: As for opening.
        split: Which split, if there are several.
        deep: Also read the columns that count and time the steps.
    """
    contents = Contents(dataset_folder(source, split))
    if contents.episodes.unfinished:
        yield rr.Fault(str(contents.episodes.unfinished), None, None, _UNFINISHED)
    yield from _info_faults(contents)
    yield from numbering_faults(contents.episodes.entries)
    yield from _table_faults(contents)
    if deep and {TIMESTAMP, *COUNTERS} <= contents.stored.features.keys():
        yield from _counter_faults(contents)


def _info_faults(contents: Contents) -> Iterator[rr.Fault]:
    info, entries = contents.info, contents.episodes.entries
    totals = {
        "total_episodes": len(entries),
        "total_frames": sum(entry.length for entry in entries),
        "total_tasks": len(TextList(tasks_file(info), TASK)),
    }
    for key, total in totals.items():
        if (stated := info.content.get(key)) != total:
            yield rr.Fault(str(info.file), None, None, f"{key} is {stated}, but there are {total}")
    for name in (TIMESTAMP, *COUNTERS):
        if name not in info.features:
            yield rr.Fault(str(info.file), None, name, "lacks a feature that LeRobot requires")
    for name in contents.stored.without_videos:
        yield rr.Fault(str(info.file), None, name, "declares a camera that has no videos")


def numbering_faults(entries: Sequence[Entry]) -> Iterator[rr.Fault]:
    """Yield the first episode whose number or range is wrong. All later ones are then wrong too."""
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


def _table_faults(contents: Contents) -> Iterator[rr.Fault]:
    info, listed = contents.info, dict[rr.Source, set[int]]()
    for entry in contents.episodes.entries:
        listed.setdefault(contents.finder.file_of(entry), set()).add(entry.number)
    for file in contents.finder.all_files():
        if file not in listed:
            stray = "stray: LeRobot would read it as more steps"
            yield rr.Fault(str(file), None, None, _UNFINISHED if lacks_footer(file) else stray)
    declared = {name for name, feature in info.features.items() if feature.storage != "video"}
    for file, numbers in listed.items():
        with rr.FaultList().catch(), open_parquet(file) as table:  # The columns report this fault.
            stored = set(table.schema_arrow.names)
            for name in sorted(declared - stored):
                yield rr.Fault(str(file), None, name, "expected this column, but the file lacks it")
            for name in sorted(stored - info.content["features"].keys()):
                yield rr.Fault(str(file), None, name, "info.json does not declare this column")
            held = contents.finder.table(file).runs or {}
            if held.keys() > numbers:
                extra = abridged(map(str, sorted(held.keys() - numbers)))
                problem = f"has rows that no listed episode uses, with episode_index {extra}"
                yield rr.Fault(str(file), None, None, problem)


def _counter_faults(contents: Contents) -> Iterator[rr.Fault]:
    start = 0
    episodes = contents.dataset(with_sidecar=False).episodes
    for entry, episode in zip(contents.episodes.entries, episodes, strict=True):
        with rr.FaultList().catch():
            stored = episode.read([TIMESTAMP, "frame_index", "index"])
            steps = np.arange(len(episode))
            # A trimmed episode may start later than its video.
            drift = abs((stored[TIMESTAMP] - stored[TIMESTAMP][:1]) * contents.info.fps - steps)
            tests = [
                ("frame_index", "count the episode's steps", stored["frame_index"] != steps),
                ("index", "count the dataset's steps", stored["index"] != start + steps),
                (TIMESTAMP, "advance by 1 / fps", ~(drift < 0.5)),
            ]
            for name, rule, wrong in tests:
                for step in np.flatnonzero(wrong)[:1]:
                    problem = f"does not {rule}: step {step} has {stored[name][step]}"
                    yield rr.Fault(str(contents.finder.file_of(entry)), episode.id, name, problem)
        start += entry.length if episode.readable else 0
