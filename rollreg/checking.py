"""Listing every fault of a source."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rollreg.dataset.internals import column_of, rows_of, with_context
from rollreg.errors import Fault, FaultList
from rollreg.registry.options import accepted_options
from rollreg.registry.resolved import Resolved
from rollreg.spec import is_float
from rollreg.steps.episodes import Episode
from rollreg.support.progress import progress_bar
from rollreg.support.threads import ordered_map


def find_faults(resolved: Resolved, deep: bool) -> list[Fault]:
    """The faults of the chosen split, or else of every split."""
    faults = FaultList()
    with faults.catch():
        for split in resolved.each_split().values():
            with faults.catch():
                faults.extend(_dataset_faults(split, deep))
            if check := split.format.check:
                with faults.catch(), split.blaming_the_source():
                    options = accepted_options(check, {**split.options, "deep": deep})
                    faults.extend(check(split.source, **options))
    return list(dict.fromkeys(faults))


def _dataset_faults(resolved: Resolved, deep: bool) -> Iterator[Fault]:
    episodes = with_context(resolved.open(), cpus=1).episodes
    with progress_bar(f"Checking {resolved.source.name}", len(episodes)) as advance:
        for found in ordered_map(lambda episode: _episode_faults(episode, deep), episodes):
            yield from found
            advance(1)


def _episode_faults(episode: Episode, deep: bool) -> list[Fault]:
    faults = FaultList()
    with faults.catch():
        rows, by_field = rows_of(episode), {name: FaultList() for name in episode}
        for name, found in by_field.items():
            with found.catch(episode=episode.id):
                column_of(episode, name).check(rows, deep=deep)
        if deep:
            _read_through(episode, by_field)
        faults.extend(_attributed(by_field))
    return faults


def _read_through(episode: Episode, by_field: dict[str, FaultList]) -> None:
    sound = [name for name, found in by_field.items() if not found]
    with (together := FaultList()).catch():
        _find_nonfinite(episode, sound, by_field)
    if together:  # Reading the fields one by one shows which of them are damaged.
        for name in sound:
            with by_field[name].catch(episode=episode.id):
                _find_nonfinite(episode, [name], by_field)


def _find_nonfinite(episode: Episode, names: list[str], by_field: dict[str, FaultList]) -> None:
    steps: dict[str, list[int]] = {name: [] for name in names}
    start = 0
    for chunk in episode.chunks(names) if names else ():
        for name, values in chunk.items():
            if is_float(values.dtype):
                finite = np.isfinite(values).all(axis=tuple(range(1, values.ndim)))
                steps[name] += (start + np.flatnonzero(~finite)).tolist()
        start += len(chunk[names[0]])
    for name, bad in steps.items():
        if bad:
            files = column_of(episode, name).files(rows_of(episode)[bad[:1]])
            message = f"NaN or infinity in {len(bad)} steps, first in step {bad[0]}"
            by_field[name].append(Fault(next(map(str, files), None), episode.id, name, message))


def _attributed(by_field: dict[str, FaultList]) -> Iterator[Fault]:
    """Name each fault's field, unless several fields met it, as they all do a missing file."""
    met_by: dict[Fault, list[str]] = {}
    for name, found in by_field.items():
        for fault in found:
            met_by.setdefault(fault, []).append(name)
    for fault, names in met_by.items():
        yield replace(fault, field=names[0]) if len(set(names)) == 1 else fault
