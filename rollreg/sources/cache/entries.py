"""The data cache: inflated files, indexes and downloads, each made once."""

from __future__ import annotations

import errno
import json
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import platformdirs

from rollreg.errors import MachineError, OutputError, RollregError
from rollreg.sources.cache.eviction import (
    TALLY,
    cache_limit,
    entry_folders,
    entry_size,
    make_room,
    remove_entry,
)
from rollreg.sources.cache.holds import held
from rollreg.sources.credentials import without_credentials
from rollreg.sources.source import Source, variant_of
from rollreg.support.digest import digest
from rollreg.support.durable import sync
from rollreg.support.locks import locked

_last_handed_out = threading.local()


@dataclass(frozen=True)
class CacheEntry:
    """What the cache holds for one source file and purpose."""

    folder: Path
    source: str
    purpose: str
    size: int


def cache_folder() -> Path:
    """Return the folder of this user's cache, which is made if need be.

    That is `ROLLREG_CACHE` or the platform's default. If another user owns it, it is a private
    folder within; and if it is read-only, a private folder among the temporary files.
    """
    chosen = os.environ.get("ROLLREG_CACHE")
    folder = Path(chosen or platformdirs.user_cache_dir("rollreg"))
    places = [Path(tempfile.gettempdir())]
    with suppress(OSError, RuntimeError):  # The second is for a user who has no home.
        folder = folder.expanduser().absolute()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
        if status.st_uid == os.getuid() and os.access(folder, os.W_OK):
            if not chosen and status.st_mode & 0o077:  # Before 0.3, entries were open to all.
                folder.chmod(0o700)
            return folder
        places.insert(0, folder)
    for private in (place / f"rollreg-cache-{os.getuid()}" for place in places):
        with suppress(OSError):
            private.mkdir(mode=0o700, exist_ok=True)
            if private.lstat().st_uid == os.getuid():
                return private
    raise OutputError(f"cannot write to the cache {folder}: set ROLLREG_CACHE to another folder")


class CacheKey(NamedTuple):
    """Names one file of the cache.

    Attributes:
        source: The path or URL of what it is made from.
        stamp: The version of that. An entry keeps only one version.
        purpose: What it is.
        variant: Distinguishes URLs that differ only in what `source` hides.
    """

    source: str
    stamp: str
    purpose: str
    variant: str = ""

    @classmethod
    def of(cls, source: Source, purpose: str) -> CacheKey:
        """Return the key of a file that is made from the present version of `source`."""
        return cls(str(source), source.stamp(), purpose, variant_of(source))

    def path(self) -> Path:
        """Return where the file belongs. It may not exist."""
        return _path_of(self, *map(os.environ.get, ("ROLLREG_CACHE", "XDG_CACHE_HOME", "HOME")))

    @contextmanager
    def updating(self, path: Path) -> Iterator[None]:
        """Lock the entry that holds `path`, and drop what it has for other versions."""
        with writing_to_cache(path), locked(path.parent / "lock", wait=True):
            path.parent.chmod(0o700)  # The source may be private.
            about = {"source": self.source, "purpose": self.purpose}
            if _about(path.parent) != about:
                (path.parent / "about.json").touch(0o600)
                (path.parent / "about.json").write_text(json.dumps(about))
            for other in path.parent.iterdir():
                if other.stem not in ("lock", "about", path.stem):
                    other.unlink()
            yield

    def made(self, build: Callable[[Path], object]) -> Path:
        """Return the file, which `build` writes if the cache lacks it. See `cached_file`."""
        path = self.path()
        with writing_to_cache(path):
            if found := held(path):
                return handed_out(found)
            cache_limit(cache_folder())  # A wrong limit is reported before the work, not after.
            with self.updating(path):
                while not (found := held(path)):
                    draft = path.with_suffix(".draft")
                    try:
                        build(draft)
                        draft.chmod(0o600)
                        sync(draft)
                        release_handed_out()
                        make_room(path.parent.parent, draft.stat().st_size, written=True)
                        draft.rename(path)
                    finally:
                        draft.unlink(missing_ok=True)
        return handed_out(found)


@lru_cache(maxsize=4096)  # Each read of a remote file asks.
def _path_of(key: CacheKey, *settings: str | None) -> Path:
    """Return a key's path. `settings` are the variables that `cache_folder` goes by."""
    entry = digest(key.source + key.variant, key.purpose)
    return cache_folder() / f"v1-{entry}/{digest(key.stamp)}.data"


def cache_path(source: Source, purpose: str) -> Path:
    """Return where the file made from this version of `source` belongs. It may not exist."""
    return CacheKey.of(source, purpose).path()


def cached_file(source: Source, purpose: str, build: Callable[[Path], object]) -> Path:
    """Return a file that is made from `source`, making it if the cache lacks it.

    It is made once among all threads and processes, again when the source changes, and is
    never seen unfinished. It is not evicted while you keep the returned path or a `Source` of
    it, or have it open or mapped through that `Source`.

    Args:
        source: The file that it is made from.
        purpose: What it is. This tells apart the files made from one source.
        build: Writes it at the given path.

    Raises:
        OutputError: The cache cannot be written, as when its disk is full.
    """
    return CacheKey.of(source, purpose).made(build)


def handed_out(path: Path) -> Path:
    """Hold a file until this thread asks for the next, since a caller may keep only its name."""
    _last_handed_out.path = path
    return path


def release_handed_out() -> None:
    """End the hold of `handed_out`, before making room for the next file."""
    _last_handed_out.path = None


@contextmanager
def writing_to_cache(path: Path) -> Iterator[None]:
    """Explain the operating system's errors from a block that works on this file of the cache."""
    try:
        yield
    except OSError as error:
        if error.errno is None or isinstance(error, RollregError):  # It is not about the cache.
            raise
        if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
            raise MachineError.of(path, error) from error
        raise OutputError(
            f"cannot write to the cache {path.parent.parent}: {error.strerror}. Free space with "
            "`rollreg cache clear`, lower ROLLREG_CACHE_LIMIT, or set ROLLREG_CACHE elsewhere"
        ) from error


def _about(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads((folder / "about.json").read_bytes()))
    except (OSError, ValueError):  # The process that builds it was killed, or has just begun.
        return {"source": "unknown", "purpose": "unfinished"}


def cache_entries() -> list[CacheEntry]:
    """Return all that the cache holds."""
    abouts = {folder: _about(folder) for folder in entry_folders(cache_folder())}
    return [
        CacheEntry(
            folder, without_credentials(about["source"]), about["purpose"], entry_size(folder)
        )
        for folder, about in abouts.items()
    ]


def clear_cache() -> list[CacheEntry]:
    """Delete and return every entry, but for those that are being made right now."""
    removed = [entry for entry in cache_entries() if remove_entry(entry.folder, even_in_use=True)]
    (cache_folder() / TALLY).unlink(missing_ok=True)
    return removed
