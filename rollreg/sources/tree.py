"""What a `Source` needs from the place that holds its files."""

from __future__ import annotations

import os
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from stat import S_ISDIR
from typing import Any, NamedTuple

from rollreg.sources.files import LocalReader, RangeReader, unreadable


class Status(NamedTuple):
    """What is known of a file or folder without reading it.

    Attributes:
        is_dir: Whether it is a folder.
        size: A file's length in bytes.
        stamp: Text that changes whenever a file's content does.
        inode: Distinguishes a local file that was written in place from one that replaced it.
        version: What a server calls this version of the file, such as its ETag.
        has_ranges: Whether a part of the file can be read without all that precedes it.
        changed_ns: When the file, or the zip that holds it, last changed. 0 if that is unknown.
    """

    is_dir: bool
    size: int = 0
    stamp: str = ""
    inode: int | None = None
    version: str = ""
    has_ranges: bool = True
    changed_ns: int = 0


class Tree(ABC):
    """Files and folders, addressed by paths with `/`. Trees are hashable and pickle small."""

    is_remote = False

    @abstractmethod
    def describe(self, path: str) -> str:
        """Return the path as a user would give it, but without credentials."""

    def variant(self, path: str) -> str:
        """Return a hash of what `describe` hides and yet may choose the file, or else no text."""
        return ""

    @abstractmethod
    def status(self, path: str) -> Status | None:
        """Return what is at the path, or None if nothing is."""

    @abstractmethod
    def names(self, path: str) -> Iterator[str]:
        """Yield the names of a folder's entries, in any order."""

    def folder_names(self, path: str) -> Iterator[str]:
        """Yield the names of the folders in a folder, which may hold millions of files too."""
        for name in self.names(path):
            if (status := self.status(posixpath.join(path, name))) and status.is_dir:
                yield name

    @abstractmethod
    def reader(self, path: str) -> RangeReader:
        """Open a file for reading ranges."""

    @abstractmethod
    def local_path(self, path: str) -> Path:
        """Return a local file with the same content, which is put into the cache if need be."""

    def verified_reader(self, path: str) -> RangeReader:
        """Open a file as `reader` does, after checking any checksum that the tree has."""
        return self.reader(path)


@dataclass(frozen=True)
class LocalTree(Tree):
    """The mounted file systems. Paths are absolute.

    Attributes:
        held: Keeps a file in the cache for as long as there is a `Source` of it.
    """

    held: Path | None = field(default=None, compare=False, repr=False)

    def describe(self, path: str) -> str:
        return path

    def status(self, path: str) -> Status | None:
        try:
            found = os.stat(path)
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None
        except OSError as error:
            raise unreadable(path, error) from error
        # Copying tools restore the modification time, but they cannot restore the change time.
        stamp = f"{found.st_size}-{found.st_mtime_ns}-{found.st_ctime_ns}"
        is_dir = S_ISDIR(found.st_mode)
        return Status(is_dir, found.st_size, stamp, found.st_ino, changed_ns=found.st_ctime_ns)

    def names(self, path: str) -> Iterator[str]:
        return self._scan(path, only_folders=False)

    def folder_names(self, path: str) -> Iterator[str]:
        return self._scan(path, only_folders=True)

    def _scan(self, path: str, only_folders: bool) -> Iterator[str]:
        try:
            with os.scandir(path) as entries:
                yield from (entry.name for entry in entries if not only_folders or entry.is_dir())
        except OSError as error:
            raise unreadable(path, error) from error

    def reader(self, path: str) -> RangeReader:
        return LocalReader(path)

    def local_path(self, path: str) -> Path:
        return self.held if self.held and str(self.held) == path else Path(path)

    def __reduce__(self) -> tuple[Any, ...]:
        return LocalTree, ()
