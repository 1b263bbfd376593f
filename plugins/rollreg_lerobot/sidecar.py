"""`meta/rollreg.jsonl`, which keeps what LeRobot's layout cannot. LeRobot ignores it.

The first line has the format's version, the split's name, the dataset's metadata and each field's
spec. A line for each episode follows, with its id and metadata.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import rollreg as rr
from rollreg.codecs import from_json, interpreting, require_version, to_json
from rollreg_lerobot.files import json_lines
from rollreg_lerobot.index import Entry

SIDECAR = "meta/rollreg.jsonl"
_VERSION = 1


class Sidecar(NamedTuple):
    """What was kept: the specs, and the other arguments of `rollreg.Dataset`."""

    specs: dict[str, rr.Spec]
    labels: dict[str, Any]


def sidecar_lines(
    split: str | None, data: rr.Dataset, specs: Mapping[str, rr.Spec]
) -> Iterator[str]:
    """The file's content."""
    fields = {
        name: [spec.shape, spec.dtype.name, spec.kind, spec.channels_first]
        for name, spec in specs.items()
    }
    header = {"version": _VERSION, "split": split, "meta": to_json(data.meta), "fields": fields}
    yield json.dumps(header) + "\n"
    for episode, at in zip(data.episodes, data.episodes.stored_at.tolist(), strict=True):
        entry = {"id": episode.id, "length": len(episode), "stored_at": at}
        yield json.dumps(entry | {"meta": to_json(episode.meta)}) + "\n"


def has_no_split(root: rr.Source) -> bool:
    """Whether rollreg wrote a lone dataset here, which `info.json` has to call "train"."""
    if not (file := root / SIDECAR).exists():
        return False
    with interpreting(file):
        return _header(json_lines(file), file)["split"] is None


def read_sidecar(root: rr.Source, entries: Sequence[Entry]) -> Sidecar | None:
    """What was kept beside these episodes, if rollreg wrote them."""
    if not (file := root / SIDECAR).exists():
        return None
    with interpreting(file):
        header = _header(lines := json_lines(file), file)
        episodes = list(lines)
        if [episode["length"] for episode in episodes] != [entry.length for entry in entries]:
            raise rr.DataError(
                "describes other episodes than the dataset lists. If they were changed on purpose, "
                "delete this file, which holds their original ids and metadata",
                file,
            )
        labels = {
            "ids": [episode["id"] for episode in episodes],
            "episode_meta": [dict(from_json(episode["meta"])) for episode in episodes],
            "stored_at": [int(episode["stored_at"]) for episode in episodes],
            "meta": dict(from_json(header["meta"])),
        }
        return Sidecar({name: rr.Spec(*spec) for name, spec in header["fields"].items()}, labels)


def _header(lines: Iterator[Any], file: rr.Source) -> dict[str, Any]:
    header = dict(next(lines, {}))
    require_version(header["version"], _VERSION, file)
    return header
