"""Making a dataset of arrays in memory, or of what a function loads."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from rollreg.columns.loaded import (
    Load,
    LoadedEpisodes,
    MemoryEpisodes,
    checksum,
    file_of,
    load_episode,
)
from rollreg.columns.survey import Layout, Survey, survey
from rollreg.dataset.dataset import Dataset
from rollreg.dataset.flattening import FlatLoad, flat_episode
from rollreg.errors import DataError, FaultList, UsageError, WrongTypeError
from rollreg.roles.vocabulary import Alignment
from rollreg.spec import Array, Kind, Spec
from rollreg.support.names import unknown_name
from rollreg.support.progress import progress_bar
from rollreg.support.values import as_dict, as_list, whole_number


def from_episodes(
    episodes: Iterable[Any],
    *,
    load: Load | None = None,
    lengths: Sequence[int] | None = None,
    ids: Sequence[object] | None = None,
    episode_meta: Sequence[Mapping[str, Any]] | None = None,
    meta: Mapping[str, Any] | None = None,
    kinds: Mapping[str, Kind] | None = None,
    roles: Mapping[str, str | None] | None = None,
    alignment: Alignment | None = None,
) -> Dataset:
    """Return a dataset of `{field: array}` dicts, each array (steps, ...). They are not copied.

    A single value in a dict, like `"success": True`, becomes that episode's metadata. A nested
    dict of steps gives fields such as `observation/image`. An array with one row more than the
    actions has the final observation, and gives both `<name>` and `next_<name>`.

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
        roles: The role of some fields. The others' are guessed from their names.
        alignment: How a row is to be read: "action" (the default), "final-state" or "arrival".

    Raises:
        DataError: The arrays of an episode differ in length, or it lacks a field of the others.
        UsageError: An episode is not a dict, or holds values that are neither numbers nor text.

    Example:
        >>> ds = rr.from_episodes([{"obs": [1, 2, 3], "success": True}, {"obs": [4]}])
        >>> len(ds), len(ds.episodes), dict(ds.episodes[0].meta)
        (4, 2, {'success': True})
    """
    if isinstance(episodes, Mapping):
        raise UsageError("from_episodes takes a list of episodes: put a single one in brackets")
    if load is not None and not callable(load):
        raise WrongTypeError(f"load is a function from a key to an episode, not {load!r}")
    keys = as_list("episodes", episodes)
    names = _default_ids(keys) if ids is None else list(map(str, as_list("ids", ids)))
    metas = [None] * len(keys) if episode_meta is None else as_list("episode_meta", episode_meta)
    given = [as_dict("an episode's metadata", own) for own in metas]
    if lengths is not None:
        lengths = [whole_number("a length", steps) for steps in as_list("lengths", lengths)]
    if {len(names), len(given), len(keys if lengths is None else lengths)} != {len(keys)}:
        raise UsageError(
            f"ids, lengths and episode_meta need an item for each of {len(keys)} episodes"
        )
    singles: list[Mapping[str, Any]] = [{}] * len(keys)
    checksums: dict[int, str] = {}
    load = load and FlatLoad(load)
    if load is None:
        loaded = [load_episode(flat_episode(episode), None) for episode in keys]
        keys, singles = [arrays for arrays, _ in loaded], [single for _, single in loaded]
        found = survey([_layout(None, arrays) for arrays in keys], lengths=lengths)
        _raise_faults(found, names)
    elif lengths is None or not keys:
        found = survey(_scan(keys, load, singles, checksums))
    else:
        first = survey([_layout(keys[0], load_episode(keys[0], load)[0])])
        found = Survey(first.specs, list(lengths))
    found = _with_kinds(found, as_dict("kinds", kinds))
    group = LoadedEpisodes(found, keys, load, checksums) if load else MemoryEpisodes(found, keys)
    merged = [{**single, **extra} for single, extra in zip(singles, given, strict=True)]
    return Dataset(
        group.columns(),
        group.lengths,
        ids=names,
        episode_meta=merged,
        meta=meta,
        roles=roles,
        alignment=alignment,
    )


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
    """Raise every fault now, since arrays in memory have no file that could be mended later."""
    faults = FaultList(replace(f, episode=ids[i]) for (i, _), f in found.faults.items())
    for name, length in zip(ids, found.lengths, strict=True):
        if isinstance(length, DataError):
            faults.append(replace(length.faults[0], episode=name))
    faults.raise_if_any()


def _with_kinds(found: Survey, kinds: Mapping[str, Kind]) -> Survey:
    specs = dict(found.specs)
    for name, kind in kinds.items():
        if name not in specs:
            raise unknown_name("field", name, specs)
        specs[name] = replace(specs[name], kind=kind)
    return replace(found, specs=specs)
