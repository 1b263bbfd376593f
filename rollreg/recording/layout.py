"""The files of a recording, which `docs/recorder.md` describes for users.

`recording.json` has the fields. Each recorder or conversion writes a session: a folder of
segments. A segment has append-only files for each field, and a log with a line for each episode.
That line is written after the episode's steps are on disk, so it is the episode's commit record.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from itertools import compress
from typing import Any, Literal, NamedTuple, TypeAlias

from zlib_ng.zlib_ng import crc32

from rollreg.codecs.json_values import from_json, to_json

FORMAT, VERSION = "recording", 1
MANIFEST, SEGMENT, LOG = "recording.json", "segment.json", "episodes.jsonl"
CHECKSUM_DIGITS = 8

Encoding: TypeAlias = Literal["raw", "text", "image"]
"""How a field's rows are stored. Those that are not raw differ in size, and have an index."""

_PREFIX = len('["01234567",')


def file_stem(position: int, *, final: bool) -> str:
    """Return the name, without a suffix, of the files of a segment's nth field."""
    return f"{position}.final" if final else str(position)


class LogEntry(NamedTuple):
    """One episode of a segment.

    Attributes:
        id: Its name.
        start: Its first row in the segment's files.
        length: Its number of steps.
        final_row: Its row in the files of final observations, or -1 if it has none.
        ended: When it ended, in nanoseconds. Episodes are read in this order.
        stored_at: Where it starts among its session's steps. Converted episodes may overlap there.
        skips_steps: Whether steps were dropped between its rows before it was converted.
        checksums: The CRC-32 of its values in each field, and then of each field's final
            observation, as hexadecimal digits.
        meta: Its metadata.
    """

    id: str
    start: int
    length: int
    final_row: int
    ended: int
    stored_at: int
    skips_steps: bool
    checksums: str
    meta: Mapping[str, Any]

    def line(self) -> bytes:
        """Return the entry as a JSON array, whose first item is the CRC-32 of the rest."""
        items = [*self[:-1], to_json(self.meta)]
        rest = json.dumps(items, separators=(",", ":"), allow_nan=False).encode()[1:]
        return _prefix(rest) + rest + b"\n"


def parse_log(content: bytes) -> list[LogEntry | None]:
    """Return a log's entries, with None for each damaged line.

    A last line that is being written, or that a power cut has torn, was never committed and is
    left out. It lacks its end, or has zeros where a sector did not reach the disk.
    """
    *lines, tail = content.replace(b"\r\n", b"\n").split(b"\n")
    if not tail and lines and b"\0\0" in lines[-1]:
        lines.pop()
    elif _is_sound(tail) or _is_sound(tail[:-1]):  # Only its newline is missing or damaged.
        lines.append(tail if _is_sound(tail) else tail[:-1])
    sound = list(map(_is_sound, lines))
    joined = b",[".join([line[_PREFIX:] for line in compress(lines, sound)])
    parsed = json.loads(b"[[" + joined + b"]") if joined else []
    if b'"$' in joined:  # Else no metadata has a type that JSON lacks.
        parsed = [[*items[:-1], from_json(items[-1])] for items in parsed]
    entries = map(LogEntry._make, parsed)
    return [next(entries) if is_sound else None for is_sound in sound]


def _prefix(rest: bytes) -> bytes:
    return b'["%08x",' % crc32(rest)


def _is_sound(line: bytes) -> bool:
    return len(line) > _PREFIX and line[:_PREFIX] == _prefix(line[_PREFIX:])
