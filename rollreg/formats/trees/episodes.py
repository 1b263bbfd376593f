"""The ids, metadata and positions of the episodes that were found."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rollreg.errors import DataError
from rollreg.formats.sidecar import Sidecar
from rollreg.formats.trees import metadata
from rollreg.formats.trees.fields import Recording, Use
from rollreg.formats.trees.tree import role_of_name
from rollreg.sources.source import Source
from rollreg.spec import Spec


class FoundEpisode(NamedTuple):
    """An episode, as `Dataset` takes it."""

    id: str
    length: int | DataError
    meta: dict[str, Any]


def list_episodes(
    recording: Recording,
    uses: Mapping[str, Use],
    is_cut: bool,
    is_one_table: bool,
) -> list[FoundEpisode]:
    """Return a recording's episodes. The values of a lone table belong to the whole dataset."""
    tree, cuts = recording
    if tree.error:
        return [FoundEpisode(tree.id, tree.error, {})]
    shared = {
        key: value
        for key, value in tree.values.items()
        if not is_one_table or role_of_name(key) == "instruction"
    }
    metas = [dict(shared) for _ in cuts.stored_bounds[1:]]
    for name, array in tree.arrays.items():
        if uses.get(name) not in ("episodes", "tree"):
            continue
        if {"episodes", "tree"}.isdisjoint(recording.uses(array)):
            problem = f"expected one value like the other episodes, found {len(array)}"
            raise DataError(problem, tree.file, field=name)
        for meta, value in zip(
            metas, metadata.row_values(array) * (len(metas) // len(array)), strict=True
        ):
            meta[name] = value
    if not is_cut:
        return [FoundEpisode(tree.id, recording.steps, metas[0])]
    ids = cuts.ids
    if len(cuts.bounds) > len(cuts.stored_bounds):
        owners = cuts.stored_bounds[:-1].searchsorted(cuts.bounds[:-1], "right") - 1
        metas, ids = [dict(metas[owner]) for owner in owners], None
    if cuts.is_finished is not None:
        for meta in metas:
            meta["unfinished"] = meta is metas[-1] and not cuts.is_finished
    ids = ids or list(map(str, range(len(metas))))
    ids = ids if is_one_table else [f"{tree.id}/{id}" for id in ids]
    return list(map(FoundEpisode, ids, np.diff(cuts.bounds).tolist(), metas))


def instruction_array(
    recordings: Sequence[Recording],
    episodes: Sequence[FoundEpisode],
    uses: Mapping[str, Use],
    roles: Mapping[str, str | None],
) -> str | None:
    """Return the array that has each episode's task as one text, unless a field has the task."""
    if any(roles.get(name) == "instruction" and use == "steps" for name, use in uses.items()):
        return None
    texts = {
        name: None
        for recording in recordings
        for name, array in recording.tree.arrays.items()
        if uses.get(name) in ("episodes", "tree") and array.spec == Spec((), str)
    }
    return metadata.instruction_key([episode.meta for episode in episodes], texts)


def with_entries(sidecar: Sidecar, recordings: Sequence[Recording]) -> Sidecar:
    """Return the sidecar with an entry for each recording, from those that the trees have.

    Their positions count within a file. Recordings without an entry come after all the others.
    """
    entries: dict[int, dict[str, Any]] = {}
    origins: dict[Source, int] = {}
    free = 0
    for number in sorted(range(len(recordings)), key=lambda n: not recordings[n].tree.entry):
        tree, steps = recordings[number].tree, recordings[number].steps
        start = (
            origins.setdefault(tree.file, free) + tree.entry["stored_at"] if tree.entry else free
        )
        own: dict[str, Any] = {"id": tree.id, "length": steps, "stored_at": start, "meta": {}}
        entries[number], free = {**(tree.entry or {}), **own}, max(free, start + steps)
    episodes = [entries[number] for number in range(len(recordings))]
    return Sidecar({**sidecar.description, "episodes": episodes}, sidecar.file)
