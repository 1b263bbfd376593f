"""Appending steps to the files of one segment."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from zlib_ng.zlib_ng import crc32

from rollreg.codecs.npy import array_bytes
from rollreg.recording.layout import CHECKSUM_DIGITS, SEGMENT, Encoding, file_stem
from rollreg.sources.files import Bytes
from rollreg.spec import Array, Spec
from rollreg.support.durable import sync

_WORTH_JOINING = 1 << 16  # Smaller rows are joined first, to save system calls.


class StoredField(NamedTuple):
    """The shape of a field's steps in one segment, and how they are stored."""

    shape: tuple[int, ...]
    encoding: Encoding

    @classmethod
    def of(cls, spec: Spec, shape: Sequence[int], *, as_images: bool) -> StoredField:
        """Return how to store steps of this spec."""
        encoding: Encoding = "text" if spec.kind == "text" else "image" if as_images else "raw"
        return cls(tuple(shape), encoding)


def text_row(step: str | Array) -> bytes:
    """Return a text as UTF-8, or an array of texts as a flat JSON list."""
    text = step if isinstance(step, str) else json.dumps(step.ravel().tolist())
    return text.encode("utf-8", "surrogatepass")


class AppendFile:
    """A new file that grows at its end, without a buffer.

    Attributes:
        size: Its length in bytes.
        kept: The length to which `roll_back` cuts it.
    """

    def __init__(self, path: Path, closing: ExitStack) -> None:
        self._file = closing.enter_context(path.open("xb", buffering=0))
        self.size = self.kept = 0

    def write(self, data: Bytes) -> None:
        """Append bytes."""
        rest = memoryview(data)
        while rest:
            written = os.pwrite(self._file.fileno(), rest, self.size)
            self.size, rest = self.size + written, rest[written:]

    def start_sync(self) -> None:
        """Begin to write what is new to the disk, so that the syncs of several files overlap."""
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(self._file.fileno(), self.kept, 0, os.POSIX_FADV_DONTNEED)

    def sync(self) -> None:
        """Wait until all of it is on disk."""
        os.fsync(self._file.fileno())

    def roll_back(self) -> None:
        """Cut off what was written since `kept` was last set."""
        self._file.truncate(self.kept)
        self.size = self.kept


class SegmentWriter:
    """Writes the steps of one episode after another. The caller writes the log.

    Args:
        folder: The segment's folder, which is made.
        fields: How each field is stored.

    Attributes:
        rows: The number of steps in the episodes that have been finished.
    """

    def __init__(self, folder: Path, fields: Mapping[str, StoredField]) -> None:
        self.folder, self.fields, self.rows = folder, fields, 0
        self._positions = {name: position for position, name in enumerate(fields)}
        self._files: dict[str, AppendFile] = {}
        self._checksums = [0] * (2 * len(fields))
        self._closing, self._has_new_files = ExitStack(), True
        folder.mkdir(parents=True)
        description = {"fields": {name: field._asdict() for name, field in fields.items()}}
        (folder / SEGMENT).write_text(json.dumps(description))

    def append(self, name: str, rows: Sequence[Bytes], *, final: bool = False) -> None:
        """Append a field's next steps, or its final observation. A raw item may be many steps."""
        position = self._positions[name]
        stem, slot = file_stem(position, final=final), position + final * len(self.fields)
        values = self.file(f"{stem}.values")
        if self.fields[name].encoding != "raw":
            stops = values.size + np.cumsum([len(row) for row in rows], dtype=np.int64)
            index = np.column_stack([stops, np.fromiter(map(crc32, rows), np.int64)])
            self.file(f"{stem}.index").write(array_bytes(index.astype("<i8")))
        for data in _in_few_pieces(rows):
            values.write(data)
            self._checksums[slot] = crc32(data, self._checksums[slot])

    def file(self, name: str) -> AppendFile:
        """Return one of the segment's files, which is made on first use."""
        if name not in self._files:
            self._files[name] = AppendFile(self.folder / name, self._closing)
            self._has_new_files = True
        return self._files[name]

    def sync(self) -> None:
        """Wait until all that was appended is on disk, and so are the files' names."""
        grown = [file for file in self._files.values() if file.size > file.kept]
        for step in (AppendFile.start_sync, AppendFile.sync):
            for file in grown:
                step(file)
        if self._has_new_files:
            session = self.folder.parent
            sync(self.folder / SEGMENT, self.folder, session, session.parent)
            self._has_new_files = False

    def finish_episode(self, length: int) -> dict[str, Any]:
        """Keep what was appended, and return the `start`, `length` and `checksums` for the log."""
        checksums = "".join(f"{checksum:0{CHECKSUM_DIGITS}x}" for checksum in self._checksums)
        place = {"start": self.rows, "length": length, "checksums": checksums}
        self.rows, self._checksums = self.rows + length, [0] * len(self._checksums)
        self.keep()
        return place

    def keep(self) -> None:
        """Put all that has been written beyond the reach of `roll_back`."""
        for file in self._files.values():
            file.kept = file.size

    def roll_back(self) -> None:
        """Drop the steps of the episode that has not been finished."""
        self._checksums = [0] * len(self._checksums)
        for file in self._files.values():
            file.roll_back()

    def close(self) -> None:
        """Close the files."""
        self._closing.close()


def _in_few_pieces(rows: Sequence[Bytes]) -> Iterable[Bytes]:
    return [b"".join(rows)] if rows and len(rows[0]) < _WORTH_JOINING else rows
