"""What rollreg's writers keep in an attribute, because robomimic and Minari have no place for it.

The root group's note has the fields' kinds, and each episode's its id. Both have the metadata
that HDF5 cannot hold as it is. As a note lies with its episode, it stays right when another
tool adds or removes episodes.
"""

import json
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

import rollreg as rr
from rollreg.codecs import interpreting, require_version, to_json
from rollreg_hdf5.columns import StoredField
from rollreg_hdf5.episodes import StoredEpisode

ATTRIBUTE = "rollreg"
_VERSION = 1
_MAX_ATTRIBUTE_BYTES = 60_000  # A group's header holds an array of at most 64 KiB.


def is_storable_text(text: str) -> bool:
    """Return whether HDF5 can hold a text, which has to be valid UTF-8 without a NUL."""
    return "\0" not in text and text.encode("utf-8", "replace").decode() == text


def native_attributes(meta: Mapping[Any, Any]) -> dict[str, Any]:
    """Return the metadata that reads back equal from attributes, where other tools can see it."""

    def fits(value: Any) -> bool:
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":
            is_zero_dimensional_array = isinstance(value, np.ndarray) and not value.ndim
            return 0 < value.nbytes <= _MAX_ATTRIBUTE_BYTES and not is_zero_dimensional_array
        if type(value) is int:
            return abs(value) < 1 << 63
        return is_storable_text(value) if type(value) is str else type(value) in (bool, float)

    names = (key for key in meta if isinstance(key, str) and key not in ("", ATTRIBUTE))
    return {key: meta[key] for key in names if is_storable_text(key) and fits(meta[key])}


def dataset_note(data: rr.Dataset, names: Mapping[str, str], omit: Collection[str]) -> str:
    """Return the root group's note.

    Args:
        data: Some of the episodes that were written.
        names: The name under which each of its fields reads back.
        omit: The keys of its metadata that the layout holds itself.
    """
    fields = rr.Sidecar.describe(data.subset([]))["fields"]
    meta = to_json({key: value for key, value in data.meta.items() if key not in omit})
    renamed = {names[name]: entry for name, entry in fields.items()}
    return json.dumps({"version": _VERSION, "meta": meta, "fields": renamed, "episodes": []})


def episode_note(episode: rr.Episode, stored_at: int, omit: Collection[str]) -> str:
    """Return an episode's note, without the keys of its metadata that are in `omit`."""
    meta = to_json({key: value for key, value in episode.meta.items() if key not in omit})
    entry = {"id": episode.id, "length": len(episode), "stored_at": stored_at, "meta": meta}
    return json.dumps({"version": _VERSION, "meta": {}, "fields": {}, "episodes": [entry]})


def take_note(values: dict[str, Any], file: rr.Source) -> rr.Sidecar | None:
    """Remove the note from a group's attributes and return it, if there is one.

    Raises:
        DataError: It is damaged, or of a later version.
    """
    text = values.get(ATTRIBUTE)
    if not isinstance(text, str) or not text.startswith('{"version":'):
        return None
    with interpreting(file):
        content = json.loads(values.pop(ATTRIBUTE))
    require_version(content["version"], _VERSION, file)
    return rr.Sidecar(content, file)


def restore_episode(episode: StoredEpisode, root_note: rr.Sidecar | None) -> StoredEpisode:
    """Return an episode with the id, metadata and kinds of fields that its source had."""
    if root_note is not None:
        specs = root_note.specs
        fields = {name: _with_kind(f, specs.get(name)) for name, f in episode.fields.items()}
        episode = episode._replace(fields=fields)
    note = take_note(meta := dict(episode.meta), episode.file.source)
    if note is None or not note.ids:
        return episode
    meta |= note.episode_meta[0]
    return episode._replace(id=note.ids[0], meta=meta, stored_at=note.stored_at[0])


def _with_kind(field: StoredField, spec: rr.Spec | None) -> StoredField:
    if spec is None or spec.dtype != field.spec.dtype or not spec.admits(field.spec.fixed_shape):
        return field
    return field._replace(spec=replace(spec, shape=field.spec.shape))
