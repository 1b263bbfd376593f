"""Recognising a recording that was split over files, where no `metadata.yaml` lists them.

Recorders number the parts as `run_0.mcap`, `run_1.mcap`. People number separate episodes in the
same way, so it takes the record times to tell the two apart.
"""

import re
from collections.abc import Iterable, Iterator
from typing import TypeAlias

import numpy as np

import rollreg as rr
from rollreg_rosbag.bag import IndexedBag, joined
from rollreg_rosbag.timing import SECOND

Named: TypeAlias = tuple[str, IndexedBag | rr.DataError]
"""An episode's id, and its bag or the reason why that cannot be read."""

_NUMBERED = re.compile(r"(.+)_([0-9]+)")
_PAUSE, _PERIODS_IN_A_PAUSE = SECOND // 4, 3
# ROS 2 names a recording's folder like its parts. That is evidence, and allows for a slow disk.
_PAUSE_IN_OWN_FOLDER = 5 * SECOND


def with_parts_joined(bags: Iterable[Named], *, always: bool) -> Iterator[Named]:
    """Yield the bags, with each run of parts as one bag.

    Args:
        bags: In natural order.
        always: Join files with consecutive numbers whatever their record times are.
    """
    run: list[tuple[str, IndexedBag]] = []
    for id, bag in bags:
        if run and (isinstance(bag, rr.DataError) or not _follows(run[-1], (id, bag), always)):
            yield _as_one(run)
            run = []
        if isinstance(bag, rr.DataError):
            yield id, bag
        else:
            run.append((id, bag))
    if run:
        yield _as_one(run)


def _as_one(run: list[tuple[str, IndexedBag]]) -> Named:
    if len(run) == 1:
        return run[0]
    return run[0][0], joined([bag for _, bag in run])


def _follows(previous: tuple[str, IndexedBag], part: tuple[str, IndexedBag], always: bool) -> bool:
    """Return whether a file is the next part of the recording that the previous one belongs to."""
    before, after = _NUMBERED.fullmatch(previous[0]), _NUMBERED.fullmatch(part[0])
    if not before or not after or (before[1], int(before[2]) + 1) != (after[1], int(after[2])):
        return False
    earlier, later = previous[1], part[1]
    if earlier.bag.source.is_dir() or later.bag.source.is_dir():
        return False
    if always:
        return True
    times, later_times = _record_times(earlier), _record_times(later)
    if not len(times) or not len(later_times):
        return False
    longest = max(_PAUSE, _PERIODS_IN_A_PAUSE * np.diff(times).max(initial=0).clip(max=SECOND))
    if later.bag.source.parent.name == after[1].rpartition("/")[2]:
        longest = _PAUSE_IN_OWN_FOLDER
    # Latched messages are repeated with their old times, so most of it has to be later, not all.
    rest = later_times[later_times >= times[-1]]
    is_later = 2 * len(rest) > len(later_times) and later_times[-1] > times[-1]
    return bool(is_later and rest[0] - times[-1] <= longest)


def _record_times(bag: IndexedBag) -> rr.Array:
    times = [topic.places["time"] for topic in bag.topics.values()]
    return np.sort(np.concatenate([np.empty(0, np.int64), *times]))
