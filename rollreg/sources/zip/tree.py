"""A zip archive as a folder, without unpacking it."""

from __future__ import annotations

import bisect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from rollreg.errors import DataError, MissingFileError
from rollreg.sources.cache.entries import cached_file
from rollreg.sources.changes import FileVersion
from rollreg.sources.files import LocalReader, RangeReader, SliceReader
from rollreg.sources.inflate import CHUNK
from rollreg.sources.source import Source, variant_of
from rollreg.sources.tree import Status, Tree
from rollreg.sources.zip.directory import (
    Directory,
    ZipEntry,
    entry_at,
    find_directory,
    name_at,
    record_offsets,
)
from rollreg.sources.zip.member import STORED, MemberStream
from rollreg.support.progress import progress_bar

_WORTH_CACHING = 1 << 20  # Bytes of central directory: about ten thousand members.
_INFLATE_IN_MEMORY = 8 << 20


class _Index:
    """The central directory, mapped, and the offsets of its records in the order of their names.

    That is 8 bytes a member. For a large archive they are kept in the cache and mapped too, so
    workers share them.
    """

    def __init__(self, archive: Source) -> None:
        self._archive = str(archive)
        with archive.reader() as file:
            directory = find_directory(file)
            self._records = _records(archive, file, directory)
        self._name = partial(name_at, self._records)
        self.verified: set[str] = set()

        def sort() -> bytes:
            offsets = list(record_offsets(self._records, directory.members, self._archive))
            offsets.sort(key=self._name)
            return np.array(offsets, np.int64).tobytes()

        if directory.size < _WORTH_CACHING:
            self._order = memoryview(sort()).cast("q")
        else:
            path = cached_file(archive, "zip index", lambda draft: draft.write_bytes(sort()))
            self._order = _mapped(path).cast("q")

    def _seek(self, name: str) -> tuple[int, str]:
        """Return the position and name of the first member that does not sort before `name`."""
        position = bisect.bisect_left(self._order, name, key=self._name)
        return position, self._name_of(position)

    def _name_of(self, position: int) -> str:
        return self._name(self._order[position]) if position < len(self._order) else ""

    def entry(self, name: str) -> ZipEntry | None:
        position, found = self._seek(name)
        if not name or found != name:
            return None
        if self._name_of(position + 1) == name:
            raise DataError(f"holds two members named {name!r}", self._archive)
        return entry_at(self._records, self._order[position], self._archive)

    def is_folder(self, name: str) -> bool:
        return not name or self._seek(f"{name}/")[1].startswith(f"{name}/")

    def children(self, folder: str, only_folders: bool = False) -> Iterator[str]:
        prefix = f"{folder}/" if folder else ""
        position, name = self._seek(prefix)
        while position < len(self._order) and name.startswith(prefix):
            child, slash, _ = name[len(prefix) :].partition("/")
            if child not in ("", ".", "..") and (slash or not only_folders):
                yield child
            if slash:  # "0" follows "/", so this skips all that the child folder holds.
                position, name = self._seek(f"{prefix}{child}0")
            else:
                position += 1
                name = self._name_of(position)


def _records(archive: Source, file: RangeReader, directory: Directory) -> memoryview:
    """Return the central directory. A map of a remote archive would keep it all in the cache."""
    place = directory.offset, directory.size
    if directory.size < _WORTH_CACHING:
        return memoryview(file.read(*place))
    if not archive.is_remote:
        return file.map(*place)
    return _mapped(
        cached_file(archive, "zip directory", lambda draft: draft.write_bytes(file.map(*place)))
    )


def _mapped(path: Path) -> memoryview:
    with LocalReader(path) as file:
        return file.map(0, file.size)


@lru_cache(maxsize=8)
def _shared_index(archive: Source, stamp: str) -> _Index:
    """Return the one index of this version of an archive, however many tasks unpickle it."""
    return _Index(archive)


class _InflatingReader(RangeReader):
    """A small deflated member, inflated only as far as it is read."""

    sequential = True

    def __init__(self, name: str, archive: RangeReader, entry: ZipEntry) -> None:
        super().__init__(name, entry.size)
        self._archive, self._stream, self._data = archive, MemberStream(archive, entry), b""

    def _read(self, offset: int, size: int) -> bytes:
        missing = offset + size - len(self._data)
        if missing > 0:
            self._data += self._stream.read(min(max(missing, 2048), self._stream.remaining))
            if not self._stream.remaining:
                self._stream.finish()
        return self._data[offset : offset + size]

    def close(self) -> None:
        self._archive.close()


@dataclass(frozen=True)
class ZipTree(Tree):
    """The members of an archive, which may itself be anywhere."""

    archive: Source

    @cached_property
    def _opened(self) -> tuple[FileVersion, _Index]:
        version = FileVersion(self.archive)
        return version, _shared_index(self.archive, version.stamp)

    @property
    def _index(self) -> _Index:
        version, index = self._opened
        version.require_unchanged()
        return index

    @property
    def is_remote(self) -> bool:  # type: ignore[override]
        return self.archive.is_remote

    def describe(self, path: str) -> str:
        return f"{self.archive}/{path}" if path else str(self.archive)

    def variant(self, path: str) -> str:
        return variant_of(self.archive)

    def status(self, path: str) -> Status | None:
        if entry := self._index.entry(path):
            changed_ns = self._opened[0]._changed_ns
            return Status(False, entry.size, f"{entry.size}-{entry.crc}", changed_ns=changed_ns)
        return Status(True) if self._index.is_folder(path) else None

    def names(self, path: str) -> Iterator[str]:
        return self._index.children(path)

    def folder_names(self, path: str) -> Iterator[str]:
        return self._index.children(path, only_folders=True)

    def reader(self, path: str) -> RangeReader:
        entry, name = self._entry(path), self.describe(path)
        if entry.method != STORED and entry.size > _INFLATE_IN_MEMORY:
            return LocalReader(self.local_path(path), name)
        with ExitStack() as on_failure:
            file = on_failure.enter_context(self.archive.reader())
            member: RangeReader
            if entry.method == STORED:
                member = SliceReader(name, file, MemberStream(file, entry).start, entry.size)
            else:
                file.name = name
                member = _InflatingReader(name, file, entry)
            on_failure.pop_all()
        return member

    def verified_reader(self, path: str) -> RangeReader:
        entry = self._entry(path)
        unpacked = entry.method != STORED and entry.size > _INFLATE_IN_MEMORY  # That verifies it.
        if not unpacked and path not in self._index.verified:
            with self._stream(path) as stream:
                stream.finish()
            self._index.verified.add(path)
        return self.reader(path)

    def local_path(self, path: str) -> Path:
        def unpack(draft: Path) -> None:
            with (
                self._stream(path) as stream,
                draft.open("wb") as out,
                progress_bar(f"Unpacking {path}", stream.remaining) as advance,
            ):
                while stream.remaining:
                    advance(out.write(stream.read(min(stream.remaining, CHUNK))))
                stream.finish()

        return cached_file(Source(self, path), "unpacked", unpack)

    @contextmanager
    def _stream(self, path: str) -> Iterator[MemberStream]:
        entry = self._entry(path)
        with self.archive.reader() as file:
            file.name = self.describe(path)
            yield MemberStream(file, entry)

    def _entry(self, path: str) -> ZipEntry:
        entry = self._index.entry(path)
        if entry is None:
            raise MissingFileError("missing: the archive has no such file", self.describe(path))
        return entry

    def __reduce__(self) -> tuple[Any, ...]:
        return ZipTree, (self.archive,)
