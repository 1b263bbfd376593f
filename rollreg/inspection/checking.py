"""Listing every fault of a source."""

from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import replace

import numpy as np

from rollreg.dataset.dataset import Dataset
from rollreg.errors import Fault, FaultList
from rollreg.formats.options import accepted_options
from rollreg.formats.resolved import Resolved
from rollreg.spec import Array, is_float
from rollreg.steps.episodes import Episode
from rollreg.support.progress import progress_bar
from rollreg.support.tasks import Shared, map_tasks, task_spans


def find_faults(resolved: Resolved, deep: bool, executor: Executor | None = None) -> list[Fault]:
    """Return the faults of the chosen split, or else of every split, as `rollreg.check` does."""
    faults = FaultList()
    with faults.catch():
        for split in resolved.each_split().values():
            with faults.catch():
                faults.extend(_dataset_faults(split, deep, executor))
            if check := split.format.check:
                with faults.catch(), split.blaming_the_source():
                    options = accepted_options(check, {**split.options, "deep": deep})
                    faults.extend(check(split.source, **options))
    return list(dict.fromkeys(faults))


def _dataset_faults(resolved: Resolved, deep: bool, executor: Executor | None) -> Iterator[Fault]:
    dataset = resolved.open().with_context(cpus=1)
    spans = task_spans(len(dataset.episodes))
    with (
        progress_bar(f"Checking {resolved.source.name}", len(dataset.episodes)) as advance,
        closing(map_tasks(_span_faults, Shared((dataset, deep)), spans, executor)) as results,
    ):
        for span, faults in zip(spans, results, strict=True):
            yield from faults
            advance(len(span))


def _span_faults(request: tuple[Dataset, bool], positions: range) -> list[Fault]:
    dataset, deep = request
    return [fault for i in positions for fault in _episode_faults(dataset.episodes[i], deep)]


def _episode_faults(episode: Episode, deep: bool) -> list[Fault]:
    faults = FaultList()
    with faults.catch():
        rows, by_field = episode.rows(), {name: FaultList() for name in episode}
        for name, own in by_field.items():
            with own.catch(episode=episode.id):
                episode.column(name).check(rows, deep=deep)
        if deep:
            _read_all_values(episode, by_field)
        faults.extend(_with_field_names(by_field))
    return faults


def _read_all_values(episode: Episode, by_field: dict[str, FaultList]) -> None:
    """Read the fields that have no fault yet, and add the faults that this shows."""
    sound = [name for name, own in by_field.items() if not own]
    with (together := FaultList()).catch():
        _find_nonfinite(episode, sound, by_field)
    if together:  # Reading the fields one by one shows which of them are damaged.
        # Masks go before their tokens, so that a damaged mask is not blamed on the tokens.
        for name in sorted(sound, key=lambda name: _mask_of(episode, name) is not None):
            with by_field[name].catch(episode=episode.id):
                _find_nonfinite(episode, [name], by_field)


def _find_nonfinite(episode: Episode, names: list[str], by_field: dict[str, FaultList]) -> None:
    """Read these fields, and add a fault for each that has NaN or infinity outside its padding."""
    masks = {name: mask for name in names if (mask := _mask_of(episode, name))}
    masks = {name: mask for name, mask in masks.items() if not by_field[mask]}
    counts, firsts, start = dict.fromkeys(names, 0), dict[str, int](), 0
    for chunk in episode.chunks(dict.fromkeys([*names, *masks.values()])) if names else ():
        for name in names:
            is_real = chunk[masks[name]] if name in masks else None
            if len(bad := _nonfinite_steps(chunk[name], is_real)):
                counts[name] += len(bad)
                firsts.setdefault(name, start + int(bad[0]))
        start += len(chunk[names[0]])
    for name, first in firsts.items():
        files = episode.column(name).files(episode.rows(first, first + 1))
        message = f"NaN or infinity in {counts[name]} steps, first in step {first}"
        by_field[name].append(Fault(next(map(str, files), None), episode.id, name, message))


def _mask_of(episode: Episode, field: str) -> str | None:
    """Return the field `<field>_mask`, if this one holds tokens and that says which are real."""
    mask = f"{field}_mask"
    if mask not in set(episode):
        return None
    tokens, flags = episode.column(field).spec, episode.column(mask).spec
    fits = len(tokens.shape) == 2 and flags.shape == tokens.shape[:1] and flags.kind != "text"
    return mask if fits else None


def _nonfinite_steps(values: Array, mask: Array | None) -> Array:
    if not is_float(values.dtype):
        return np.empty(0, np.int64)
    finite = np.isfinite(values)
    if mask is not None and mask.shape == values.shape[:2]:
        finite[mask == 0] = True
    return np.flatnonzero(~finite.all(axis=tuple(range(1, values.ndim))))


def _with_field_names(by_field: Mapping[str, FaultList]) -> Iterator[Fault]:
    """Name each fault's field, unless several fields met it, as they all do a missing file."""
    met_by: dict[Fault, list[str]] = {}
    for name, own in by_field.items():
        for fault in own:
            met_by.setdefault(fault, []).append(name)
    for fault, names in met_by.items():
        yield replace(fault, field=names[0]) if len(set(names)) == 1 else fault
