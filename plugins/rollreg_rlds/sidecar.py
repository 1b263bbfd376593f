"""`rollreg-rlds.json`, which has a `rollreg.Sidecar` for each split. TFDS ignores it."""

from collections.abc import Mapping
from typing import Any

import rollreg as rr
from rollreg.codecs import interpreting, read_json, require_version

FILE = "rollreg-rlds.json"
VERSION = 2


def read_sidecar(folder: rr.Source, split: str, episodes: int) -> rr.Sidecar | None:
    """Return the sidecar of a split with so many episodes, or None if rollreg did not write it."""
    file = folder / FILE
    if not file.exists():
        return None
    content = read_json(file)
    with interpreting(file):
        if content["version"] != 1:
            require_version(content["version"], VERSION, file)
        if (entry := content["splits"].get(split)) is None:
            return None
        sidecar = rr.Sidecar(_migrated(entry) if content["version"] == 1 else entry, file)
    if len(sidecar.ids) != episodes:
        raise rr.DataError(
            f"names {len(sidecar.ids)} episodes of {split!r}, which has {episodes}. If the shards "
            "were changed on purpose, delete this file",
            file,
        )
    return sidecar


def _migrated(entry: Mapping[str, Any]) -> dict[str, Any]:
    """Return an entry of version 1 as a sidecar's description.

    It has no shapes, dtypes or lengths, which the reader takes from the shards anyway.
    """
    return {
        "meta": entry["meta"],
        "fields": {name: [(), "bool", *kind] for name, kind in entry["kinds"].items()},
        "episodes": [
            {"id": id, "length": 0, "stored_at": stored_at, "meta": meta}
            for id, stored_at, meta in entry["episodes"]
        ],
    }
