"""The sidecar of a single npz file, which has no member but its arrays.

Each episode's entry is a note in its member's zip comment, where numpy does not look. A note is
JSON followed by its CRC. The first also has the rest of the sidecar.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any
from zlib import crc32

import rollreg as rr
from rollreg.codecs import NpzMember, interpreting, require_version

SINGLE_FIELD = "features"
MAX_NOTE_SIZE = 0xFFFF
_VERSION = 2
_IN_THE_ZIP = ("id", "length")
_START, _CRC_MARK = b'{"rollreg":', b" rollreg-crc32="


def write_notes(data: rr.Dataset, *, all_as_first: bool = False) -> Iterator[bytes]:
    """Yield the note of each episode of a dataset that has one field.

    Args:
        data: The episodes, all readable.
        all_as_first: Whether every note also describes the dataset, as only the first does.
    """
    whole = rr.Sidecar.describe(data, dict.fromkeys(data.specs, SINGLE_FIELD))
    for position, episode in enumerate(whole.pop("episodes")):
        note = {"rollreg": _VERSION} | {k: v for k, v in episode.items() if k not in _IN_THE_ZIP}
        text = json.dumps(
            note | {"whole": whole} if all_as_first or not position else note
        ).encode()
        yield b"%s%s%08x" % (text, _CRC_MARK, crc32(text))


def has_notes(members: Mapping[str, NpzMember]) -> bool:
    """Say whether rollreg wrote this archive as a single file."""
    return any(_is_note(member.comment) for member in members.values())


def read_notes(members: Mapping[str, NpzMember], file: rr.Source) -> rr.Sidecar:
    """Return the sidecar that an archive's notes hold.

    Raises:
        DataError: A note is damaged, or comes from a later version.
    """
    with interpreting(file):
        notes = [_parse(member.comment, file) for member in members.values()]
        episodes, free = [], 0
        for (name, member), note in zip(members.items(), notes, strict=True):
            entry: dict[str, Any] = {"stored_at": free, "meta": {}} | note
            episodes.append(entry | {"id": name, "length": member.header.shape[0]})
            free = max(free, entry["stored_at"] + member.header.shape[0])
        whole = notes[0].get("whole") or _whole_of_version_1(notes[0])
        return rr.Sidecar(whole | {"episodes": episodes}, file)


def _whole_of_version_1(note: Mapping[str, Any]) -> dict[str, Any]:
    """Return what is known of the whole from a first note that has only the field's kind."""
    fields = {SINGLE_FIELD: [(), "float64", *note["kind"]]} if "kind" in note else {}
    return {"meta": note.get("dataset_meta", {}), "fields": fields}


def _is_note(comment: bytes) -> bool:
    # Either end is enough, so that a note with one damaged byte is still known for ours.
    return comment.startswith(_START) or _CRC_MARK in comment


def _parse(comment: bytes, file: rr.Source) -> dict[str, Any]:
    if not _is_note(comment):
        return {}
    text, _, checksum = comment.rpartition(_CRC_MARK)
    if checksum != b"%08x" % crc32(text):
        raise rr.DataError("corrupt: an episode's metadata fails its CRC", file)
    note = dict(json.loads(text))
    if note["rollreg"] != 1:
        require_version(note["rollreg"], _VERSION, file)
    return note
