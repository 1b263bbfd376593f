"""Making a dataset of arrays, of a function's results, or of other datasets."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from rollreg.dataset.dataset import Dataset
from rollreg.dataset.table import EpisodeTable
from rollreg.dataset.windows import Field
from rollreg.errors import DataError, FaultList, RollregWarning, UsageError
from rollreg.spec import Array, Kind, Spec, common_spec
from rollreg.storage.derived import Chained
from rollreg.storage.loaded import Load, LoadedEpisodes, checksum, file_of, load_episode
from rollreg.storage.survey import Layout, Survey, survey
from rollreg.support.digest import digest
from rollreg.support.names import unknown_name
from rollreg.support.progress import progress_bar


def from_episodes(
    episodes: Iterable[Any],
    *,
    load: Load | None = None,
    lengths: Sequence[int] | None = None,
    ids: Sequence[object] | None = None,
    episode_meta: Sequence[Mapping[str, Any]] | None = None,
    meta: Mapping[str, Any] | None = None,
    kinds: Mapping[str, Kind] | None = None,
) -> Dataset:
    """Make a dataset of `{field: array}` dicts, each array (steps, ...). They are not copied.

    A single value in a dict, like `"success": True`, becomes that episode's metadata.

    Args:
        episodes: The dicts, or keys that `load` turns into them.
        load: Called whenever an episode is read, from any thread, and once for each now to
            learn its shapes. If a key is a `Source` or a `Path`, errors name that file.
        lengths: Each episode's steps. With these, only the first episode is loaded now; all
            must have its shapes, and single values are ignored.
        ids: By default, the files' names without their suffix, or else the positions.
        episode_meta: More metadata for each episode.
        meta: Metadata of the whole.
        kinds: The kind of some fields. By default, uint8 (H, W, 1, 3 or 4) is an image.
    """
    if isinstance(episodes, Mapping):
        raise UsageError("from_episodes takes a list of episodes: put a single one in brackets")
    keys = list(episodes)
    names = _default_ids(keys) if ids is None else list(map(str, ids))
    given = [{}] * len(keys) if episode_meta is None else episode_meta
    if {len(names), len(given), len(keys if lengths is None else lengths)} != {len(keys)}:
        raise UsageError(
            f"ids, lengths and episode_meta need an item for each of {len(keys)} episodes"
        )
    singles: list[Mapping[str, Any]] = [{}] * len(keys)
    checksums: dict[int, str] = {}
    if load is None:
        loaded = [load_episode(episode, None) for episode in keys]
        keys, singles = [arrays for arrays, _ in loaded], [single for _, single in loaded]
        found = survey([_layout(None, arrays) for arrays in keys], lengths=lengths)
        _raise_faults(found, names)
    elif lengths is None or not keys:
        found = survey(_scan(keys, load, singles, checksums))
    else:
        first = survey([_layout(keys[0], load_episode(keys[0], load)[0])])
        found = Survey(first.specs, list(lengths))
    if keys:
        _warn_of_nested_steps(singles[0], found.lengths[0])
    group = LoadedEpisodes(_with_kinds(found, kinds or {}), keys, load, checksums)
    merged = [{**single, **extra} for single, extra in zip(singles, given, strict=True)]
    return Dataset(group.columns(), group.lengths, ids=names, episode_meta=merged, meta=meta)


def _default_ids(keys: Sequence[Any]) -> list[str]:
    stems = [file.stem for file in map(file_of, keys) if file is not None]
    texts = stems or [key for key in keys if isinstance(key, str)]
    return texts if len(set(texts)) == len(keys) else list(map(str, range(len(keys))))


def _layout(key: Any, arrays: Mapping[str, Array]) -> Layout:
    fields = {name: (len(a), Spec.infer(a.shape[1:], a.dtype)) for name, a in arrays.items()}
    return Layout(file_of(key), fields)


def _scan(
    keys: Sequence[Any], load: Load, singles: list[Mapping[str, Any]], checksums: dict[int, str]
) -> list[Layout | DataError]:
    """Load each episode once. Return its layout, and fill in its single values and checksum."""
    layouts: list[Layout | DataError] = []
    with progress_bar("Scanning episodes", len(keys)) as advance:
        for position, key in enumerate(keys):
            try:
                arrays, singles[position] = load_episode(key, load)
                layouts.append(_layout(key, arrays))
                checksums[position] = checksum(arrays)
            except DataError as error:
                layouts.append(DataError.of(*error.faults))  # Without the frames, which hold data.
            advance(1)
    return layouts


def _raise_faults(found: Survey, ids: Sequence[str]) -> None:
    """Arrays in memory have no file to be mended later, so their faults are raised at once."""
    faults = FaultList(replace(f, episode=ids[i]) for (i, _), f in found.faults.items())
    for name, length in zip(ids, found.lengths, strict=True):
        if isinstance(length, DataError):
            faults.append(replace(length.faults[0], episode=name))
    faults.raise_if_any()


def _warn_of_nested_steps(single: Mapping[str, Any], length: object) -> None:
    """Gymnasium's observations are often a dict, which would vanish from batches unnoticed."""
    for name, value in single.items():
        for key, inner in value.items() if isinstance(value, Mapping) else ():
            if tuple(getattr(inner, "shape", ()))[:1] == (length,):
                warnings.warn(
                    f"{name!r} is a dict, so it becomes metadata and is in no batch. For fields, "
                    f"give each of its arrays a key of its own, such as '{name}/{key}'",
                    RollregWarning,
                    stacklevel=3,
                )
                break


def _with_kinds(found: Survey, kinds: Mapping[str, Kind]) -> Survey:
    specs = dict(found.specs)
    for name, kind in kinds.items():
        if name not in specs:
            raise unknown_name("field", name, specs)
        specs[name] = replace(specs[name], kind=kind)
    return replace(found, specs=specs)


def concat(datasets: Iterable[Dataset]) -> Dataset:
    """The episodes of several datasets with the same fields, one dataset after another.

    Episodes keep their ids. The metadata on which all the datasets agree is kept.
    """
    parts = [] if isinstance(datasets, Dataset) else list(datasets)
    if not parts or not all(isinstance(part, Dataset) for part in parts):
        raise UsageError("concat needs a list of at least one dataset")
    first = parts[0]
    for position, part in enumerate(parts):
        part._require_steps("concat")
        if differing := sorted(part.specs.keys() ^ first.specs.keys()):
            raise UsageError(
                f"datasets 0 and {position} differ in the fields {', '.join(differing)}: "
                "select or rename first"
            )
    # The result has no origin, so its fields have to remember how the parts were opened.
    options = [part.origin and sorted(part.origin.options.items()) for part in parts]
    fields = {}
    for name in first.specs:
        columns = [part._fields[name].column for part in parts]
        if (spec := common_spec(column.spec for column in columns)) is None:
            found = " and ".join(dict.fromkeys(str(column.spec) for column in columns))
            raise UsageError(f"cannot concat {name!r}: no field holds {found}")
        lineage = options, [part._fields[name].lineage for part in parts]
        fields[name] = Field(Chained(spec, columns), lineage=lineage)
    rows = [max((len(f.column) for f in part._fields.values()), default=0) for part in parts]
    meta = {
        key: value
        for key, value in first.meta.items()
        if all(key in part.meta and digest(part.meta[key]) == digest(value) for part in parts)
    }
    table = EpisodeTable.chain([part._table for part in parts], rows)
    return first._view(fields=fields, table=table, meta=meta, origin=None)
