"""The file in which rollreg keeps what RLDS has no place for. TFDS ignores it."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import rollreg as rr
from rollreg.codecs import from_json, interpreting, read_json, require_version, to_json
from rollreg.support import whole_number

FILE = "rollreg-rlds.json"
VERSION = 1


class Label(NamedTuple):
    """An episode's id, its place among the stored steps, and metadata that is not a feature."""

    id: str
    stored_at: int
    meta: dict[str, Any]


class Sidecar(NamedTuple):
    """What is kept of one split. `kinds` has a spec for each field, of which the kind counts."""

    meta: dict[str, Any]
    kinds: dict[str, rr.Spec]
    episodes: list[Label]


def describe(
    data: rr.Dataset, names: Mapping[str, str], features: Collection[str]
) -> dict[str, Any]:
    """A split's entry.

    Args:
        data: The episodes that were written.
        names: The name under which each field was.
        features: The keys of episodes' metadata that the records hold.
    """
    return {
        "meta": to_json(data.meta),
        "kinds": {names[name]: [s.kind, s.channels_first] for name, s in data.specs.items()},
        "episodes": [
            [episode.id, at, to_json({k: v for k, v in episode.meta.items() if k not in features})]
            for episode, at in zip(data.episodes, data.episodes.stored_at.tolist(), strict=True)
        ],
    }


def read_sidecar(folder: rr.Source, split: str, episodes: int) -> Sidecar | None:
    """The entry of a split with so many episodes, if rollreg wrote that split."""
    file = folder / FILE
    if not file.exists():
        return None
    content = read_json(file)
    with interpreting(file):
        require_version(content["version"], VERSION, file)
        if (entry := content["splits"].get(split)) is None:
            return None
        labels = [
            Label(str(name), whole_number("a position", at), dict(from_json(meta)))
            for name, at, meta in entry["episodes"]
        ]
        kinds = {name: rr.Spec((), bool, *kind) for name, kind in entry["kinds"].items()}
        meta = dict(from_json(entry["meta"]))
    if len(labels) != episodes:
        problem = f"names {len(labels)} episodes of {split!r}, which has {episodes}. If the shards "
        raise rr.DataError(problem + "were changed on purpose, delete this file", file)
    return Sidecar(meta, kinds, labels)
