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
from typing import IO, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rollreg.errors import DataError, MissingFileError, UsageError
from rollreg.sources.files import RangeReader, SeekableStream
from rollreg.sources.lfs import POINTER_SIZES, refuse_pointer
from rollreg.sources.tree import Status, Tree
from rollreg.support.names import natural_key


def is_litter(name: str) -> bool:
    """Return whether a file or folder is one that macOS leaves among the data."""
    return name.startswith("._") or name in (".DS_Store", "__MACOSX")


@total_ordering
class Source:
    """A read-only file or folder, with the commonest methods of `pathlib.Path`.

    It may be on a disk, in a zip or at a URL. Make one with `rollreg.locate`. It is hashable,
    sorts by its path and pickles as its path. Listings leave out `.DS_Store` and the other files
    that macOS adds. As text it shows no password and no query of a URL, so to open the same place
    again, pass on the `Source` and not its text.

    Reading a file that is missing, or that is only a Git LFS pointer, raises `DataError`. A failure
    of the network raises `FetchError`, and one of the machine a `RollregError` that is also an
    `OSError`.

    >>> import rollreg as rr
    >>> file = rr.locate("/data/kitchen") / "meta/info.json"
    >>> file.name, file.suffix, file.parent.name
    ('info.json', '.json', 'meta')
    """

    __slots__ = ("_path", "_tree")

    # How many entries `has_entry` and `has_only_folders` try before they give up.
    _ENTRIES_TRIED: ClassVar[int | None] = 1000
    _FOLDERS_TRIED: ClassVar[int | None] = 100

    def __init__(self, tree: Tree, path: str) -> None:
        self._tree, self._path = tree, path

    def __truediv__(self, name: str | PurePath) -> Source:
        """Return what lies below this folder under a name, or several names joined by `/`.

        Raises:
            DataError: The name is absolute or has `..` in it. Names often come from the data,
                which must not lead to other files.
        """
        path = name = os.fspath(name)
        if "/" in name or name in ("", ".", ".."):
            parts = [part for part in name.split("/") if part not in ("", ".")]
            if name.startswith("/") or ".." in parts:
                raise DataError(f"the path {name!r} leads out of this folder", self)
            if not parts:
                return self
            path = "/".join(parts)
        return type(self)(self._tree, f"{self._path.rstrip('/')}/{path}" if self._path else path)

    @property
    def name(self) -> str:
        """The last part of the path, such as `info.json`."""
        return posixpath.basename(self._path or str(self))

    @property
    def stem(self) -> str:
        """The name without its last extension, such as `info`."""
        return posixpath.splitext(self.name)[0]

    @property
    def suffix(self) -> str:
        """The name's last extension with its dot, such as `.json`, or else empty text."""
        return posixpath.splitext(self.name)[1]

    @property
    def parent(self) -> Source:
        """The folder that holds this one. The top of a zip is its own parent."""
        return type(self)(self._tree, posixpath.dirname(self._path))

    @property
    def is_remote(self) -> bool:
        """Whether it is at a URL, or in a zip that is, so that reading may go to the network."""
        return self._tree.is_remote

    @property
    def is_on_disk(self) -> bool:
        """Whether all of the file is local or cached, so that mapping it fetches nothing."""
        if not self.is_remote:
            return True
        with self.reader() as file:
            return file._origin()[0]._is_complete()

    @property
    def size(self) -> int:
        """The file's length in bytes. For a missing file this raises `DataError`."""
        status = status_of(self)
        if status is None:
            raise MissingFileError("missing: no such file or folder", self)
        return status.size

    def relative_to(self, folder: Source) -> str:
        """Return the path from `folder` down to here, as text with `/` between its parts."""
        return posixpath.relpath(f"/{self._path}", f"/{folder._path}")

    def exists(self) -> bool:
        """Return whether there is a file or a folder at this path."""
        return self._tree.status(self._path) is not None

    def is_dir(self) -> bool:
        """Return whether there is a folder at this path. A zip counts as one."""
        status = self._tree.status(self._path)
        return status is not None and status.is_dir

    def is_file(self) -> bool:
        """Return whether there is a file at this path."""
        status = self._tree.status(self._path)
        return status is not None and not status.is_dir

    def stamp(self) -> str:
        """Return text that changes whenever the file does, without reading the file.

        Compare two stamps to see whether a file has changed. That of a missing file is empty.
        """
        status = self._tree.status(self._path)
        return status.stamp if status else ""

    def iterdir(self) -> Iterator[Source]:
        """Yield the files and folders in this folder, in no set order. A file yields nothing."""
        if self.is_dir():
            yield from (self / name for name in self._tree.names(self._path) if not is_litter(name))

    def glob(self, pattern: str) -> list[Source]:
        """Return the files and folders below this one that match, with `2` sorted before `10`.

        Args:
            pattern: A pattern such as `data/*/episode_*.parquet`. `**` stands for any number of
                folders. As in a shell, a wildcard does not match a leading dot.
        """
        return sorted(set(self._matches(pattern.split("/"))), key=natural_key)

    def has_entry(self, test: Callable[[Source], object]) -> bool:
        """Return whether a file or folder in this folder passes a test.

        It is meant for a format's `sniff`. A folder may have millions of entries, so on a `Source`
        from `locate` it tries the first 1,000. When rollreg finds no format that way it asks
        again, and then all are tried, as they are in a format's `splits` and `open`.

        Args:
            test: Is given each entry as a `Source`.
        """
        return any(map(test, islice(self.iterdir(), self._ENTRIES_TRIED)))

    def folders(self, test: Callable[[Source], bool]) -> list[str]:
        """Return the sorted names of all the folders in this one that pass a test.

        Use it to list splits. Hidden folders are left out.

        Args:
            test: Is given each folder as a `Source`.
        """
        return sorted(folder.name for folder in thorough(self)._subfolders() if test(folder))

    def has_only_folders(self, test: Callable[[Source], bool]) -> bool:
        """Return whether this folder has folders in it, and each of them passes a test.

        A format's `sniff` uses it to recognise a folder of splits. Folders that lie beside others
        are more likely datasets of their own. It gives up early where `has_entry` does: if none of
        the first 100 entries is such a folder.

        Args:
            test: Is given each folder that is not hidden, as a `Source`.
        """
        first = islice(self.iterdir(), self._FOLDERS_TRIED)
        likely = (entry for entry in first if entry.name[0] != "." and entry.is_dir())
        if not any(map(test, likely if self._FOLDERS_TRIED else self._subfolders())):
            return False
        return all(map(test, thorough(self)._subfolders()))

    def _subfolders(self) -> Iterator[Source]:
        names = self._tree.folder_names(self._path) if self.is_dir() else ()
        return (self / name for name in names if name[0] != "." and not is_litter(name))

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
        """Open the file, and return a seekable file object to use in a `with` block.

        Args:
            mode: "r" for text, or "rb" for bytes.
            encoding: The text's encoding.
            newline: How the ends of lines are translated, as for Python's `open`.

        Raises:
            UsageError: The mode is one for writing.
        """
        if mode not in ("r", "rt", "rb"):
            raise UsageError(f"a Source is read-only: open it with 'r' or 'rb', not {mode!r}")
        stream = io.BufferedReader(SeekableStream(self._verified_reader()))
        return stream if mode == "rb" else io.TextIOWrapper(stream, encoding, newline=newline)

    def read_bytes(self) -> bytes:
        """Return the whole file."""
        with self._verified_reader() as file:
            return file.read(0, file.size)

    def read_text(self, encoding: str = "utf-8-sig") -> str:
        """Return the whole file as text. By default it is UTF-8, with or without a byte-order mark.

        Raises:
            DataError: It is not text in that encoding.
        """
        try:
            with self.open("r", encoding) as file:
                return str(file.read())
        except UnicodeError as error:
            raise DataError(f"expected text: {error}", self) from error

    def map(self) -> memoryview:
        """Return the whole file as a read-only view, mapped into memory where that is possible.

        The map keeps no file open. A remote file is first downloaded into the cache.
        """
        with self._verified_reader() as file:
            return file.map(0, file.size)

    def read_ranges(self, starts: ArrayLike, sizes: ArrayLike) -> NDArray[np.uint8]:
        """Return the bytes of some ranges, end to end in the order given, in one new array.

        Of a remote file, the ranges that the cache lacks are all requested at once. An enclosing
        zip's CRC is not checked.

        Args:
            starts: The offset of each range. Ranges may come in any order, repeat and overlap.
            sizes: The length of each, or one length for them all.

        Raises:
            DataError: The file is missing, or a range does not lie within it.
        """
        with self.reader() as file:
            first, length = file._checked_ranges(starts, sizes)
            data = file._read_ranges(first, length) if len(first) else bytearray()
        return np.frombuffer(data, np.uint8)

    def reader(self) -> RangeReader:
        """Open the file for reading ranges, and return a `RangeReader` to use in a `with` block.

        Unlike the other ways to read, this does not check an enclosing zip's CRC, which would
        cost the whole file. It is for headers, and for data that has checksums of its own.
        """
        return refuse_pointer(self._tree.reader(self._path))

    def _verified_reader(self) -> RangeReader:
        return refuse_pointer(self._tree.verified_reader(self._path))

    def local_path(self) -> Path:
        """Return the path of a local file with this content, for a library that needs one.

        A file in a zip or at a URL is unpacked or downloaded into the cache. It is not evicted
        from there for as long as you keep the returned `Path`.
        """
        status = status_of(self)
        if status and not status.is_dir and status.size in POINTER_SIZES:
            self.reader().close()
        return self._tree.local_path(self._path)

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


class _ThoroughSource(Source):
    __slots__ = ()
    _ENTRIES_TRIED = _FOLDERS_TRIED = None


def thorough(source: Source) -> Source:
    """Return the same place, where `has_entry` and `has_only_folders` try every entry."""
    return _ThoroughSource(source._tree, source._path)


def variant_of(source: Source) -> str:
    """Return what tells a source from others that are shown alike. See `Tree.variant`."""
    return source._tree.variant(source._path)


def status_of(source: Source) -> Status | None:
    """Return the kind, size and stamp of a file or folder, or None if it does not exist."""
    return source._tree.status(source._path)
