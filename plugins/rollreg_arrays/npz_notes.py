"""Metadata in a single npz file, which has no member but its arrays.

It goes into each member's zip comment, where numpy does not look: JSON, and then its CRC.
"""

import json
from typing import Any
from zlib import crc32

import rollreg as rr
from rollreg.codecs import from_json, require_version, to_json

MAX_SIZE = 0xFFFF
_VERSION = 1
_START, _CRC_MARK = b'{"rollreg":', b" rollreg-crc32="


def note_for(episode: rr.Episode, dataset: rr.Dataset | None) -> bytes:
    """The comment of an episode's member. The first also describes the `dataset`."""
    note: dict[str, Any] = {"rollreg": _VERSION, "meta": episode.meta}
    if dataset is not None:
        (spec,) = dataset.specs.values()
        note |= {"dataset_meta": dataset.meta, "kind": [spec.kind, spec.channels_first]}
    text = json.dumps(to_json(note)).encode()
    return b"%s%s%08x" % (text, _CRC_MARK, crc32(text))


def read_note(comment: bytes, file: rr.Source) -> dict[str, Any]:
    """What a comment holds. Another tool's holds nothing."""
    text, marked, checksum = comment.rpartition(_CRC_MARK)
    if not marked and not comment.startswith(_START):
        return {}
    if checksum != b"%08x" % crc32(text):
        raise rr.DataError("corrupt: an episode's metadata fails its CRC", file)
    note = json.loads(text)
    require_version(note["rollreg"], _VERSION, file)
    return dict(from_json(note))
