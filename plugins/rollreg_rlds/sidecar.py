"""The layout of `rollreg-rlds.json`, which keeps what RLDS has no place for. TFDS ignores it.

It has an entry for each split. Shapes, dtypes and lengths are left to the shards.
"""

from collections.abc import Collection, Mapping
from typing import Any

import rollreg as rr
from rollreg.codecs import interpreting, read_json, require_version, to_json

FILE = "rollreg-rlds.json"
VERSION = 1
_EPISODE_KEYS = ("id", "stored_at", "meta")


def describe(
    data: rr.Dataset, names: Mapping[str, str], features: Collection[str]
) -> dict[str, Any]:
    """Return a split's entry.

    Args:
        data: The episodes that were written.
        names: The name under which each field was written.
        features: The keys of episodes' metadata that the records hold.
    """
    return {
        "meta": to_json(data.meta),
        "kinds": {names[name]: [s.kind, s.channels_first] for name, s in data.specs.items()},
        "episodes": [
            [e[key] for key in _EPISODE_KEYS]
            for e in rr.Sidecar.describe(data, omit=features)["episodes"]
        ],
    }


def read_sidecar(folder: rr.Source, split: str, episodes: int) -> rr.Sidecar | None:
    """Return what was kept of a split with so many episodes, or None if rollreg did not write it.

    Its lengths are all 0, and of its specs only the kind and `channels_first` mean anything.
    """
    file = folder / FILE
    if not file.exists():
        return None
    content = read_json(file)
    with interpreting(file):
        require_version(content["version"], VERSION, file)
        if (entry := content["splits"].get(split)) is None:
            return None
        fields = {name: [(), "bool", *kind] for name, kind in entry["kinds"].items()}
        rows = [dict(zip(_EPISODE_KEYS, row, strict=True), length=0) for row in entry["episodes"]]
        kept = rr.Sidecar({"meta": entry["meta"], "fields": fields, "episodes": rows}, file)
    if len(rows) != episodes:
        problem = f"names {len(rows)} episodes of {split!r}, which has {episodes}. If the shards "
        raise rr.DataError(problem + "were changed on purpose, delete this file", file)
    return kept
