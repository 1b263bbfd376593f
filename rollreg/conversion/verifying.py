"""Reading output back and comparing it with its source."""

from collections.abc import Mapping

import numpy as np

from rollreg.codecs.npy import array_bytes
from rollreg.dataset.dataset import Dataset
from rollreg.dataset.internals import column_of, view_of, with_context
from rollreg.errors import DataError
from rollreg.spec import Array
from rollreg.steps.episodes import Episode
from rollreg.support.progress import ProgressOption, progress_bar
from rollreg.support.threads import ordered_map
from rollreg.writer import Plan


def require_equal(source: Dataset, copy: Dataset, plan: Plan, show: ProgressOption) -> None:
    """Raise a `DataError` at the first field that does not read back bit for bit."""
    source, copy = with_context(source, cpus=1), with_context(copy, cpus=1)
    place = copy.origin and copy.origin.source
    names = plan.fields or {name: name for name in source.specs}
    if len(copy.episodes) != len(source.episodes):
        raise DataError(f"has {len(copy.episodes)} of {len(source.episodes)} episodes", place)
    if missing := [name for name in names.values() if name not in copy.specs]:
        raise DataError("lacks a field that was written", place, field=missing[0])
    copies = list(copy.episodes)
    by_id = {episode.id: episode for episode in copies}
    if (
        plan.any_order
        and len(by_id) == len(copies)
        and by_id.keys() == set(view_of(source).table.ids)
    ):
        copies = [by_id[episode.id] for episode in source.episodes]

    def compare(pair: tuple[Episode, Episode]) -> None:
        if difference := _first_difference(*pair, names, plan):
            field, problem = difference
            raise DataError(f"reads back {problem}", place, episode=pair[0].id, field=field)

    with progress_bar("Verifying", len(copies), None if callable(show) else show) as advance:
        for _ in ordered_map(compare, zip(source.episodes, copies, strict=True)):
            advance(1)


def _first_difference(
    source: Episode, copy: Episode, names: Mapping[str, str], plan: Plan
) -> tuple[str | None, str] | None:
    if len(copy) != len(source):
        return None, f"with {len(copy)} steps instead of {len(source)}"
    start = 0
    # A copy that can only be decoded whole would be decoded again for each chunk of the source.
    whole = any(column_of(copy, name).access == "episode" for name in names.values())
    for chunk in [source.read(names)] if whole and len(source) else source.chunks(names):
        stop = start + len(next(iter(chunk.values())))
        written = copy.read(names.values(), start, stop)
        for name, expected in chunk.items():
            found = written[names[name]]
            same_dtype = found.dtype == expected.dtype or name in plan.lossy
            if not same_dtype or found.shape != expected.shape:
                return (
                    name,
                    f"as {found.dtype} {found.shape}, not {expected.dtype} {expected.shape}",
                )
            if name not in plan.lossy and not same_bits(found, expected):
                return name, f"with other values in steps {start} to {stop - 1}"
        start = stop
    return None


def same_bits(a: Array, b: Array) -> bool:
    """Whether two arrays of one dtype and shape are identical, NaN and signed zeros included."""
    if a.dtype.hasobject:
        return bool((a == b).all())
    return np.array_equal(np.asarray(array_bytes(a)), np.asarray(array_bytes(b)))
