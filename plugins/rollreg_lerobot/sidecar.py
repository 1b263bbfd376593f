"""`meta/rollreg.jsonl`, which keeps what LeRobot's layout cannot. LeRobot ignores it.

The first line has the format's version, the split's name, the dataset's metadata and each field's
spec. A line for each episode follows, with its id and metadata.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import rollreg as rr
from rollreg.codecs import interpreting, require_version, to_json
from rollreg_lerobot.files import json_lines
from rollreg_lerobot.index import Entry

SIDECAR = "meta/rollreg.jsonl"
_VERSION = 1


def sidecar_lines(
    split: str | None, data: rr.Dataset, specs: Mapping[str, rr.Spec]
) -> Iterator[str]:
    """Yield the file's lines for a split whose fields read back with these names and specs."""
    fields = {
        name: [spec.shape, spec.dtype.name, spec.kind, spec.channels_first]
        for name, spec in specs.items()
    }
    header = {"version": _VERSION, "split": split, "meta": to_json(data.meta), "fields": fields}
    yield json.dumps(header) + "\n"
    yield from (json.dumps(episode) + "\n" for episode in rr.Sidecar.describe(data)["episodes"])


def has_no_split(root: rr.Source) -> bool:
    """Return whether rollreg wrote a lone dataset here, which `info.json` has to call "train"."""
    if not (file := root / SIDECAR).exists():
        return False
    with interpreting(file):
        return _header(json_lines(file), file)["split"] is None


def read_sidecar(root: rr.Source, entries: Sequence[Entry]) -> rr.Sidecar | None:
    """Return what was kept beside these episodes, or None if rollreg did not write them.

    Episodes that LeRobot has recorded onto the dataset since get the ids and metadata it gave them.
    """
    if not (file := root / SIDECAR).exists():
        return None
    with interpreting(file):
        header = _header(lines := json_lines(file), file)
        episodes = list(lines)
        start = max(episode["stored_at"] + episode["length"] for episode in episodes)
        for entry in entries[len(episodes) :]:
            place = {"length": entry.length, "stored_at": start}
            episodes.append({"id": entry.number, "meta": to_json(entry.meta)} | place)
            start += entry.length
    sidecar = rr.Sidecar(header | {"episodes": episodes}, file)
    sidecar.require_lengths([entry.length for entry in entries])
    return sidecar


def _header(lines: Iterator[Any], file: rr.Source) -> dict[str, Any]:
    header = dict(next(lines, {}))
    require_version(header["version"], _VERSION, file)
    return header
