"""The sidecar of a single npz file, which has no member but its arrays.

Each episode's metadata is a note in its member's zip comment, where numpy does not look. A note
is JSON followed by its CRC. The first also has the dataset's metadata and the field's kind.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any
from zlib import crc32

import rollreg as rr
from rollreg.codecs import NpzMember, interpreting, require_version

SINGLE_FIELD = "features"
MAX_NOTE_SIZE = 0xFFFF
_VERSION = 1
_START, _CRC_MARK = b'{"rollreg":', b" rollreg-crc32="


def write_notes(data: rr.Dataset, *, all_as_first: bool = False) -> Iterator[bytes]:
    """Yield the note of each episode of a dataset that has one field.

    Args:
        data: The episodes, all readable.
        all_as_first: Whether every note also describes the dataset, as only the first does.
    """
    description = rr.Sidecar.describe(data)
    (field,) = description["fields"].values()
    whole = {"dataset_meta": description["meta"], "kind": [field["kind"], field["channels_first"]]}
    for position, episode in enumerate(description["episodes"]):
        note = {"rollreg": _VERSION, "meta": episode["meta"]}
        text = json.dumps(note | whole if all_as_first or not position else note).encode()
        yield b"%s%s%08x" % (text, _CRC_MARK, crc32(text))


def has_notes(members: Mapping[str, NpzMember]) -> bool:
    """Say whether rollreg wrote this archive as a single file."""
    return any(_is_note(member.comment) for member in members.values())


def read_notes(members: Mapping[str, NpzMember], file: rr.Source) -> rr.Sidecar:
    """Return the ids, metadata and kind that an archive's notes hold. Other tools' hold none.

    Only the arrays know their lengths and shapes, so the result has placeholders for those.

    Raises:
        DataError: A note is damaged, or comes from a later version.
    """
    with interpreting(file):
        notes = [_parse(member.comment, file) for member in members.values()]
        episodes = [
            {"id": name, "length": 0, "stored_at": 0, "meta": note.get("meta", {})}
            for name, note in zip(members, notes, strict=True)
        ]
        first = notes[0]
        fields = {SINGLE_FIELD: [(), "float64", *first["kind"]]} if "kind" in first else {}
    meta = first.get("dataset_meta", {})
    return rr.Sidecar({"meta": meta, "fields": fields, "episodes": episodes}, file)


def _is_note(comment: bytes) -> bool:
    # Either end is enough, so that one damaged byte cannot make a note pass for a stranger's.
    return comment.startswith(_START) or _CRC_MARK in comment


def _parse(comment: bytes, file: rr.Source) -> dict[str, Any]:
    if not _is_note(comment):
        return {}
    text, _, checksum = comment.rpartition(_CRC_MARK)
    if checksum != b"%08x" % crc32(text):
        raise rr.DataError("corrupt: an episode's metadata fails its CRC", file)
    note = dict(json.loads(text))
    require_version(note["rollreg"], _VERSION, file)
    return note
