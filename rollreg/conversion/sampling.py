"""Hashing the values of a few steps of each part, to notice that the view's code has changed.

No hash of code can cover all that the code imports and reads. So a part's record has digests of
some of its values, and a later run computes them again before it trusts the part.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

import numpy as np

from rollreg.columns.base import Column
from rollreg.columns.cache import DecodedCache
from rollreg.conversion.parts import Task, power_of_two_from
from rollreg.conversion.user_code import pieces_of, user_code
from rollreg.errors import FaultList
from rollreg.steps.deriving import DerivedColumn
from rollreg.support.digest import digest

_SHARE_OF_STEPS = 0.01
_ALWAYS_AFFORDABLE = 128 << 10  # Bytes that a sample may read, however small the dataset is.
_STEPS_OF_AN_EPISODE = 3


def fields_to_sample(tasks: Sequence[Task]) -> list[list[str]]:
    """Return the fields to sample in each part, so that sampling reads about 1% of the steps.

    A field that would cost more is sampled in every second part, or every fourth, and so on. If it
    goes through a user's code, the first part of each split has it whatever that costs.
    """
    chosen: list[list[str]] = [[] for _ in tasks]
    for _, group in groupby(tasks, lambda task: task.split):
        own = list(group)
        lengths = [task.dataset.view.table.lengths for task in own]
        steps = sum(int(each.sum()) for each in lengths)
        always = _ALWAYS_AFFORDABLE / max(own[0].dataset.samples.cost().bytes, 1)
        for name, column in own[0].dataset.view.columns.items():
            may_be_edited = runs_user_code(column)
            # A writer may copy encoded frames, which takes far less time than decoding a few.
            may_be_copied = column.access == "step" and not may_be_edited
            affordable = max(always, 0 if may_be_copied else steps * _SHARE_OF_STEPS)
            wanted = 2 * _STEPS_OF_AN_EPISODE * len(own)
            if _is_computed_whole(column):
                wanted = sum(int(each[-1]) for each in lengths)
            interval = power_of_two_from(math.ceil(wanted / max(affordable, 1)))
            for task in own[::interval] if may_be_edited or interval <= len(own) else ():
                chosen[task.number].append(name)
    return chosen


def runs_user_code(column: Column) -> bool:
    """Return whether reading a column runs a user's function, or a class of another package."""
    return bool(user_code(pieces_of([column])))


def _is_computed_whole(column: Column) -> bool:
    """Return whether one step of a column costs as much as its whole episode."""
    is_derived = any(isinstance(piece, DerivedColumn) for piece in pieces_of([column]))
    return is_derived or column.access == "episode"


def sample_digests(task: Task, kept: Sequence[int], fields: Iterable[str]) -> dict[str, str]:
    """Return a digest of a few steps of each of these fields of a part.

    The steps are from the part's last episode, and also from its first unless the field is computed
    an episode at a time. They are the first, middle and last where a user's code makes the field,
    and else three from the middle.

    Args:
        task: The part.
        kept: Which of its episodes were written.
        fields: The fields to sample.
    """
    view = task.dataset.view
    with_steps = [position for position in kept if view.table.lengths[position]]
    values: dict[str, list[object]] = {name: [] for name in fields if with_steps}
    by_step = [name for name in values if not _is_computed_whole(view.fields[name].column)]
    for position, names in zip(with_steps[:1] + with_steps[-1:], (by_step, values), strict=False):
        for name, steps in _read_sample(task, position, list(names)):
            values[name].append(steps)
    return {name: digest(steps) for name, steps in values.items()}


def _read_sample(task: Task, position: int, fields: list[str]) -> Iterator[tuple[str, object]]:
    if not fields:
        return
    # With a cache of its own, the read cannot be answered by what earlier code computed.
    episode = task.dataset.subset([position]).with_context(cpus=1, cache=DecodedCache(0))
    columns, count = episode.view.columns, _STEPS_OF_AN_EPISODE
    spread = np.linspace(0, len(episode) - 1, count, dtype=np.int64)
    # Spread steps look like shuffling, for which a format may start to fill a large cache.
    neighbours = np.arange(max(len(episode) - count, 0) // 2, len(episode))[:count]
    editable = [name for name in fields if runs_user_code(columns[name])]
    others = [name for name in fields if name not in editable]
    with (faults := FaultList()).catch():
        for names, steps in (editable, spread), (others, neighbours):
            yield from episode.select(*names).take(steps).items() if names else ()
    if faults:  # A writer that copies encoded frames does not meet their damage.
        yield from ((name, faults[0].message) for name in fields)
