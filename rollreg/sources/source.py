"""A path that reads the same from a folder, a zip archive or a URL."""

from __future__ import annotations

import fnmatch
import io
import os
import posixpath
import re
from collections.abc import Callable, Iterator
from functools import total_ordering
from itertools import islice
from pathlib import Path, PurePath
from typing import IO, Any

from rollreg.errors import DataError, MissingFileError, UsageError
from rollreg.sources.files import RangeReader, SeekableStream
from rollreg.sources.tree import Status, Tree
from rollreg.support.names import natural_key

_ENTRIES_TRIED, _ENTRIES_SNIFFED = 100, 1000


def is_litter(name: str) -> bool:
    """Whether a file or folder is one that macOS leaves among the data."""
    return name.startswith("._") or name in (".DS_Store", "__MACOSX")


@total_ordering
class Source:
    """A read-only file or folder, with the commonest methods of `pathlib.Path`.

    Make one with `rollreg.locate`. It is hashable, sorts by its path and pickles as its path.
    A missing or unreadable file raises `DataError`. Listings leave out macOS's litter.
    """

    __slots__ = ("_path", "_tree")

    def __init__(self, tree: Tree, path: str) -> None:
        self._tree, self._path = tree, path

    def __truediv__(self, name: str | PurePath) -> Source:
        """Go down by one or more names. They often come from data, so they may not lead out."""
        path = name = os.fspath(name)
        if "/" in name or name in ("", ".", ".."):
            parts = [part for part in name.split("/") if part not in ("", ".")]
            if name.startswith("/") or ".." in parts:
                raise DataError(f"the path {name!r} leads out of this folder", self)
            if not parts:
                return self
            path = "/".join(parts)
        return Source(self._tree, f"{self._path.rstrip('/')}/{path}" if self._path else path)

    @property
    def name(self) -> str:
        """The last part of the path."""
        return posixpath.basename(self._path or str(self))

    @property
    def stem(self) -> str:
        """The name without its suffix."""
        return posixpath.splitext(self.name)[0]

    @property
    def suffix(self) -> str:
        """The name's last extension, with its dot."""
        return posixpath.splitext(self.name)[1]

    @property
    def parent(self) -> Source:
        """The folder above. The top of an archive is its own parent."""
        return Source(self._tree, posixpath.dirname(self._path))

    @property
    def is_remote(self) -> bool:
        """Whether reading may go to the network."""
        return self._tree.is_remote

    @property
    def size(self) -> int:
        """A file's length in bytes."""
        return self._existing().size

    def relative_to(self, folder: Source) -> str:
        """The path from `folder` down to here."""
        return posixpath.relpath(f"/{self._path}", f"/{folder._path}")

    def exists(self) -> bool:
        """Whether a file or folder is here."""
        return self._tree.status(self._path) is not None

    def is_dir(self) -> bool:
        """Whether a folder is here."""
        status = self._tree.status(self._path)
        return status is not None and status.is_dir

    def is_file(self) -> bool:
        """Whether a file is here."""
        status = self._tree.status(self._path)
        return status is not None and not status.is_dir

    def stamp(self) -> str:
        """Text that changes whenever the file does. It is empty for a missing file."""
        status = self._tree.status(self._path)
        return status.stamp if status else ""

    def iterdir(self) -> Iterator[Source]:
        """A folder's entries, lazily and in no set order. A file has none."""
        if self.is_dir():
            yield from (self / name for name in self._tree.names(self._path) if not is_litter(name))

    def glob(self, pattern: str) -> list[Source]:
        """The matches of a pattern, in natural order. `**` spans folders.

        As in a shell, a wildcard does not match a leading dot.
        """
        return sorted(set(self._matches(pattern.split("/"))), key=natural_key)

    def has_entry(self, test: Callable[[Source], object]) -> bool:
        """Whether one of its first 1,000 entries passes a test. A folder may have millions."""
        return any(map(test, islice(self.iterdir(), _ENTRIES_SNIFFED)))

    def folders(self, test: Callable[[Source], bool]) -> list[str]:
        """The sorted names of the folders in it that pass a test, such as being a split.

        To stay cheap enough for `sniff`, it finds none if none of the first 100 entries passes.
        """

        def passes(child: Source) -> bool:
            return not child.name.startswith(".") and child.is_dir() and test(child)

        entries = self.iterdir()
        found = list(filter(passes, islice(entries, _ENTRIES_TRIED)))
        return sorted(child.name for child in found and [*found, *filter(passes, entries)])

    def has_only_folders(self, test: Callable[[Source], bool]) -> bool:
        """Whether `folders(test)` finds some, and no other folder lies beside them.

        Beside others, they are more likely datasets of their own than splits of one.
        """
        return bool(names := self.folders(test)) and names == self.folders(Source.is_dir)

    def _matches(self, parts: list[str]) -> Iterator[Source]:
        if not parts:
            yield self
            return
        first, rest = parts[0], parts[1:]
        if first == "**":
            yield from self._matches(rest)
            for child in self._matches(["*"]):
                if child.is_dir():
                    yield from child._matches(parts)
        elif not re.search(r"[*?\[]", first):
            if (self / first).exists():
                yield from (self / first)._matches(rest)
        else:
            matches = re.compile(fnmatch.translate(first)).match
            for child in self.iterdir():
                name = child.name
                if matches(name) and (first[0] == "." or name[0] != "."):
                    yield from child._matches(rest)

    def open(self, mode: str = "r", encoding: str = "utf-8", newline: str | None = None) -> IO[Any]:
        """Open the file as text ("r") or as bytes ("rb")."""
        if mode not in ("r", "rt", "rb"):
            raise UsageError(f"a Source is read-only: open it with 'r' or 'rb', not {mode!r}")
        stream = io.BufferedReader(SeekableStream(self._tree.verified_reader(self._path)))
        return stream if mode == "rb" else io.TextIOWrapper(stream, encoding, newline=newline)

    def read_bytes(self) -> bytes:
        """The whole file."""
        with self._tree.verified_reader(self._path) as file:
            return file.read(0, file.size)

    def read_text(self, encoding: str = "utf-8-sig") -> str:
        """The whole file as text."""
        try:
            with self.open("r", encoding) as file:
                return str(file.read())
        except UnicodeError as error:
            raise DataError(f"expected text: {error}", self) from error

    def map(self) -> memoryview:
        """The whole file, mapped into memory where possible."""
        with self._tree.verified_reader(self._path) as file:
            return file.map(0, file.size)

    def reader(self) -> RangeReader:
        """Open the file for reading ranges.

        Unlike the other ways to read, this does not check an enclosing zip's CRC, which would
        cost the whole file. It is for headers, and for data that has checksums of its own.
        """
        return self._tree.reader(self._path)

    def local_path(self) -> Path:
        """A local file with this content. One in a zip or at a URL is put into the cache."""
        return self._tree.local_path(self._path)

    def _existing(self) -> Status:
        status = self._tree.status(self._path)
        if status is None:
            raise MissingFileError("missing: no such file or folder", self)
        return status

    def __fspath__(self) -> str:
        return str(self.local_path())

    def __str__(self) -> str:
        return self._tree.describe(self._path)

    def __repr__(self) -> str:
        return f"Source({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Source) and (self._path, self._tree) == (other._path, other._tree)

    def __lt__(self, other: Source) -> bool:
        return str(self) < str(other)

    def __hash__(self) -> int:
        return hash(self._path)

    def __reduce__(self) -> tuple[Any, ...]:
        return Source, (self._tree, self._path)


def status_of(source: Source) -> Status | None:
    """Return all that one look tells of a file or folder, or None if it does not exist."""
    return source._tree.status(source._path)
