"""The sidecar of robomimic and Minari output, which lies in attributes named `rollreg`.

The root group's has what is known of the whole, and each episode's group has its own entry. So the
sidecar stays right when another tool adds or removes episodes. Version 1 had no roles.
"""

import json
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

import rollreg as rr
from rollreg.codecs import from_json, interpreting, require_version, to_json

ATTRIBUTE = "rollreg"
_VERSION = 2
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


def dataset_note(
    data: rr.Dataset, names: Mapping[str, str], omit: Collection[str], added: Collection[str]
) -> str:
    """Return the root group's note.

    Args:
        data: Some of the episodes that were written.
        names: The name under which each of its fields reads back.
        omit: The keys of its metadata that the layout holds itself.
        added: The arrays that only restate a field in the layout's terms, and so have no role.
    """
    whole = data.subset([]).drop_meta(*(key for key in omit if key in data.meta))
    description = rr.Sidecar.describe(whole, names)
    return json.dumps({"version": _VERSION, **description, "added": list(added)})


def added_roles(note: rr.Sidecar | None) -> dict[str, str | None]:
    """Return the roles of the arrays that a writer added to its source's fields."""
    if note is None:
        return {}
    with interpreting(note.file):
        return dict.fromkeys(map(str, note.description.get("added", ())))


def episode_note(episode: rr.Episode, omit: Collection[str]) -> str:
    """Return an episode's note, without the keys of its metadata that are in `omit`."""
    meta = to_json({key: value for key, value in episode.meta.items() if key not in omit})
    entry = {"id": episode.id, "length": len(episode), "stored_at": 0, "meta": meta}
    return json.dumps({"version": _VERSION, "meta": {}, "fields": {}, "episodes": [entry]})


def with_entry(note: str, entry: Mapping[str, Any]) -> str:
    """Return an episode's note, with what its source's sidecar says of its position and gaps."""
    content = json.loads(note)
    (own,) = content["episodes"]
    content["episodes"] = [{**entry, "length": own["length"], "meta": own["meta"]}]
    return json.dumps(content)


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
        if content["version"] == 1:  # Its meaning may follow from the texts in other attributes.
            texts = {key: value for key, value in values.items() if isinstance(value, str)}
            content["meta"] = to_json(texts | from_json(content["meta"]))
        else:
            require_version(content["version"], _VERSION, file)
    return rr.Sidecar(content, file)


def restore_episode(tree: rr.Tree) -> rr.Tree:
    """Return an episode with the id, the metadata and the position that its source had."""
    note = take_note(meta := dict(tree.values), tree.file)
    if note is None or not note.ids:
        return tree
    meta |= note.episode_meta[0]
    return replace(tree, id=note.ids[0], values=meta, entry=note.description["episodes"][0])
