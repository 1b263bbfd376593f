"""Reading output back and comparing it with its source."""

from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rollreg.codecs.npy import array_bytes
from rollreg.conversion.planning import expected_copy
from rollreg.dataset.dataset import Dataset
from rollreg.errors import DataError
from rollreg.formats.writer import Plan
from rollreg.roles.dimensions import names_in
from rollreg.roles.vocabulary import NEXT, twin_of
from rollreg.sources.blame import is_data_fault
from rollreg.spec import Array
from rollreg.steps.episodes import Episode
from rollreg.support.progress import ProgressOption, progress_bar
from rollreg.support.tasks import Shared, map_tasks, task_spans

_HELD_WHOLE = 64 << 20  # Bytes of an episode, above which it is compared a block at a time.


class BadOutputError(DataError):
    """The output is damaged or differs from its source, so writing it was of no use.

    Any other error in verifying, such as a source that is gone, says nothing about the output.
    """


@contextmanager
def reading_output() -> Iterator[None]:
    """Raise a fault of the data in the block as a `BadOutputError`."""
    try:
        yield
    except DataError as error:
        if not is_data_fault(error):
            raise
        raise BadOutputError.of(*error.faults) from error


@dataclass(frozen=True)
class _Comparison:
    """Two datasets whose episodes pair up, and the name in the copy of each field to compare."""

    source: Dataset
    copy: Dataset
    names: Mapping[str, str]
    lossy: frozenset[str]


class _Run(NamedTuple):
    """Some steps of one field, as the source and the copy have them."""

    field: str
    first: int
    last: int
    expected: Array
    actual: Array


def require_equal(
    source: Dataset,
    copy: Dataset,
    plan: Plan,
    *,
    executor: Executor | None,
    shared_file: Path,
    progress: ProgressOption,
) -> None:
    """Raise `BadOutputError` at the first field that does not read back bit for bit.

    Args:
        source: The episodes that were written.
        copy: What the output opens as.
        plan: Says what the fields are called in the copy, and which of them may differ.
        executor: Runs the comparisons. None runs them on threads.
        shared_file: Where the executor's workers find the two datasets.
        progress: Whether to draw a bar. A function is not called, since it follows the writing.
    """
    place, count = copy.origin and copy.origin.source, len(source.episodes)
    source, names = expected_copy(source, plan)
    if len(copy.episodes) != count:
        raise BadOutputError(f"has {len(copy.episodes)} of {count} episodes", place)
    if missing := [name for name in names.values() if name not in copy.specs]:
        raise BadOutputError("lacks a field that was written", place, field=missing[0])
    ids, by_id = source.view.table.ids, {id: i for i, id in enumerate(copy.view.table.ids)}
    if plan.any_order and len(by_id) == count and by_id.keys() == set(ids):
        copy = copy.subset([by_id[id] for id in ids])
    source, copy = source.with_context(cpus=1), copy.with_context(cpus=1)
    shared = Shared(_Comparison(source, copy, names, frozenset(plan.lossy)), shared_file)
    with (
        progress_bar("Verifying", count, None if callable(progress) else progress) as advance,
        closing(map_tasks(_compare_episodes, shared, task_spans(count), executor)) as compared,
    ):
        for episodes in compared:
            advance(episodes)


def require_same_meaning(
    source: Dataset, copy: Dataset, plan: Plan, *, is_strict: bool = False
) -> None:
    """Raise `BadOutputError` if the copy has another alignment, role or names of dimensions.

    Unless `is_strict`, a format that stores no roles is only held to its alignment, and to the
    names that it has.
    """
    source, names = expected_copy(source, plan)
    place = copy.origin and copy.origin.source
    if copy.alignment != source.alignment:
        problem = f"reads back with the alignment {copy.alignment!r}, not {source.alignment!r}"
        raise BadOutputError(problem, place)
    for field, written in names.items():
        is_kept = is_strict or copy.view.labels[written].is_declared
        role = source.roles.get(field)
        if (twin := twin_of(role)) is not None:
            role = NEXT + names[twin] if twin in names else None
        if is_kept and role and (found := copy.roles.get(written)) != role:
            raise BadOutputError(
                f"reads back with the role {found!r}, not {role!r}", place, field=field
            )
        expected, actual = names_in(source.meta).get(field), names_in(copy.meta).get(written)
        if expected and (actual or is_kept) and list(actual or ()) != list(expected):
            problem = f"reads back with the dimensions {actual}, not {expected}"
            raise BadOutputError(problem, place, field=field)


def _compare_episodes(comparison: _Comparison, positions: range) -> int:
    """Raise `BadOutputError` if one of these episodes differs, and else return their number."""
    place = comparison.copy.origin and comparison.copy.origin.source
    for position in positions:
        source, copy = comparison.source.episodes[position], comparison.copy.episodes[position]
        for field, problem in _differences(source, copy, comparison):
            raise BadOutputError(f"reads back {problem}", place, episode=source.id, field=field)
    return len(positions)


def _differences(
    source: Episode, copy: Episode, comparison: _Comparison
) -> Iterator[tuple[str | None, str]]:
    with reading_output():
        length = len(copy)
    if length != len(source):
        yield None, f"with {length} steps instead of {len(source)}"
    for field, first, last, expected, actual in _runs(source, copy, comparison.names):
        is_exact = field not in comparison.lossy
        if actual.shape != expected.shape or (is_exact and actual.dtype != expected.dtype):
            yield field, f"as {actual.dtype} {actual.shape}, not {expected.dtype} {expected.shape}"
        elif is_exact and not same_bits(actual, expected):
            yield field, f"with other values in steps {first} to {last}"


def _runs(source: Episode, copy: Episode, names: Mapping[str, str]) -> Iterator[_Run]:
    """Yield all of an episode's steps in runs, decoding each once and holding few at a time."""
    columns = [source.column(name) for name in names]
    chunks = source.chunks(names)
    # A copy that is decoded from the episode's start would be decoded again for each chunk.
    if len(source) and any(copy.column(name).access == "episode" for name in names.values()):
        is_large = len(source) * sum(column.spec.nbytes for column in columns) > _HELD_WHOLE
        if is_large and all(column.access != "episode" for column in columns):
            yield from _runs_by_block(source, copy, names)
            return
        chunks = iter([source.read(names)])
    start = 0
    for chunk in chunks:
        stop = start + len(next(iter(chunk.values())))
        with reading_output():
            written = copy.read(names.values(), start, stop)
        for name, expected in chunk.items():
            yield _Run(name, start, stop - 1, expected, written[names[name]])
        start = stop


def _runs_by_block(source: Episode, copy: Episode, names: Mapping[str, str]) -> Iterator[_Run]:
    """Follow the copy's decoder, and read the source's steps for each block that it gives."""
    rows = source.rows()
    for name, written in names.items():
        for steps, actual in _blocks(copy, written):
            expected = source.column(name).read(rows[steps])
            yield _Run(name, steps.min(), steps.max(), expected, actual)


def _blocks(copy: Episode, field: str) -> Iterator[tuple[Array, Array]]:
    column, is_read = copy.column(field), np.zeros(len(copy), bool)
    with reading_output():
        for data, take, put in column.blocks(copy.rows()):
            is_read[put] = True
            if len(take):
                yield put, data[take].astype(column.spec.dtype, copy=False)
        if not is_read.all():
            raise DataError("does not give all its steps", episode=copy.id, field=field)


def same_bits(a: Array, b: Array) -> bool:
    """Return whether two arrays of one dtype and shape are identical, even in NaN and -0."""
    if a.dtype.hasobject:
        return bool((a == b).all())
    return np.array_equal(np.asarray(array_bytes(a)), np.asarray(array_bytes(b)))
