"""`meta/rollreg.jsonl`, which keeps what LeRobot's layout cannot. LeRobot ignores it.

It is an `rr.Sidecar`, with a line for each episode after a first line that has the rest. Wherever
LeRobot's own files say the same thing, they count, since its tools may have edited them since.
Version 1 has no roles or alignment, and does not note each episode's tasks.
"""

import json
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import rollreg as rr
from rollreg.codecs import from_json, interpreting, require_version, to_json
from rollreg_lerobot.files import json_lines
from rollreg_lerobot.index import Entry

SIDECAR = "meta/rollreg.jsonl"
ADDED = "added"  # The key of the counters that LeRobot requires, and that the source lacked.
TASKS_EDITED = "tasks_edited"  # A key that reading adds.

_VERSION, _TASKS = 2, "tasks"
_NUMBER = re.compile("0|[1-9][0-9]*")


def write_sidecar(path: Path, description: Mapping[str, Any]) -> None:
    """Write what `rr.Sidecar.describe` gave, with the key `split` and each episode's `tasks`."""
    header = {key: value for key, value in description.items() if key != "episodes"}
    with path.open("w") as file:
        lines = ({**header, "version": _VERSION}, *description["episodes"])
        file.writelines(json.dumps(line) + "\n" for line in lines)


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
        edited = list(map(_follow_list, episodes, entries))
        header[TASKS_EDITED] = header.get(TASKS_EDITED) or any(edited)
        start = max(episode["stored_at"] + episode["length"] for episode in episodes)
        for entry in entries[len(episodes) :]:
            place = {"length": entry.length, "stored_at": start}
            episodes.append({"id": entry.number, "meta": to_json(entry.meta)} | place)
            start += entry.length
    sidecar = rr.Sidecar(header | {"episodes": episodes}, file)
    sidecar.require_lengths([entry.length for entry in entries])
    return sidecar


def appended(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """Return the description of a dataset with more episodes, whose ids are all distinct."""
    end = max(episode["stored_at"] + episode["length"] for episode in old["episodes"])
    shift = end - min(episode["stored_at"] for episode in new["episodes"])
    added = [episode | {"stored_at": episode["stored_at"] + shift} for episode in new["episodes"]]
    renumber(added, len(old["episodes"]), {str(episode["id"]) for episode in old["episodes"]})
    return {**old, "episodes": [*old["episodes"], *added]}


def renumber(episodes: Sequence[dict[str, Any]], first: int, taken: Container[str] = ()) -> None:
    """Give episodes their `episode_index` as their id, if theirs is another number or is taken.

    Another number would be mistaken for the one that LeRobot shows. It stays as `source_id`.
    """
    for number, episode in enumerate(episodes, first):
        if (id := episode["id"]) != str(number) and (_NUMBER.fullmatch(id) or id in taken):
            episode["meta"] = to_json({"source_id": id, **from_json(episode["meta"])})
            episode["id"] = str(number)


def _follow_list(episode: dict[str, Any], entry: Entry) -> bool:
    """Update a line from LeRobot's list of episodes, and return whether its tasks were edited."""
    listed: Any = entry.meta.get(_TASKS)
    written: Any = episode.get(_TASKS)
    episode[_TASKS] = listed
    if written == listed and len(entry.meta) == 1:
        return False
    meta = from_json(episode["meta"])
    if is_edited := bool(written and listed and written != listed):
        for key, value in meta.items():
            if isinstance(value, str) and value in written:
                meta[key] = listed[0]
    meta |= {key: value for key, value in entry.meta.items() if key != _TASKS or key in meta}
    episode["meta"] = to_json(meta)
    return is_edited


def _header(lines: Iterator[Any], file: rr.Source) -> dict[str, Any]:
    header = dict(next(lines, {}))
    if header["version"] != 1:
        require_version(header["version"], _VERSION, file)
    return header
