"""The data cache: inflated files, indexes and downloads, each made once."""

from __future__ import annotations

import json
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from rollreg.errors import OutputError
from rollreg.sources.source import Source
from rollreg.support.digest import digest
from rollreg.support.durable import sync
from rollreg.support.locks import BusyError, locked

_ENTRY_NAME = re.compile(r"v1-[0-9a-f]{32}")


@dataclass(frozen=True)
class CacheEntry:
    """What the cache holds for one source file and purpose."""

    folder: Path
    source: str
    purpose: str
    size: int


def cache_folder() -> Path:
    """`ROLLREG_CACHE`, else the user's cache folder; a temporary one if that is read-only."""
    folder = Path(os.environ.get("ROLLREG_CACHE") or platformdirs.user_cache_dir("rollreg"))
    with suppress(OSError, RuntimeError):  # The second is for a user who has no home.
        folder = folder.expanduser().absolute()
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    fallback = Path(tempfile.gettempdir()) / f"rollreg-cache-{os.getuid()}"
    with suppress(OSError):
        fallback.mkdir(mode=0o700, exist_ok=True)
        if fallback.lstat().st_uid == os.getuid():
            return fallback
    raise OutputError(f"cannot write to the cache {folder}: set ROLLREG_CACHE to another folder")


def cache_path(source: Source, purpose: str) -> Path:
    """Where the file made from this version of `source` belongs. It may not exist."""
    return cache_folder() / f"v1-{digest(str(source), purpose)}" / f"{digest(source.stamp())}.data"


@contextmanager
def updating(path: Path, source: Source, purpose: str) -> Iterator[None]:
    """Lock the entry of a `cache_path`, and drop what it holds for older versions of the source."""
    try:
        with locked(path.parent / "lock", wait=True):
            about = {"source": str(source), "purpose": purpose}
            if _about(path.parent) != about:
                (path.parent / "about.json").write_text(json.dumps(about))
            for other in path.parent.iterdir():
                if other.stem not in ("lock", "about", path.stem):
                    other.unlink()
            yield
    except OSError as error:
        if error.errno is None:  # Not from the operating system, so not about the cache.
            raise
        raise OutputError(
            f"cannot write to the cache {path.parent.parent}: {error.strerror}. "
            "Free space with `rollreg cache clear`, or set ROLLREG_CACHE to another folder"
        ) from error


def cached_file(source: Source, purpose: str, build: Callable[[Path], object]) -> Path:
    """Return a file that is made from `source`, making it if the cache lacks it.

    It is made once among all threads and processes, again when the source changes, and is
    never seen unfinished.

    Args:
        source: The file that it is made from.
        purpose: What it is. This tells apart the files made from one source.
        build: Writes it at the given path.
    """
    path = cache_path(source, purpose)
    if not path.exists():
        with updating(path, source, purpose):
            if not path.exists():
                draft = path.with_suffix(".draft")
                try:
                    build(draft)
                    sync(draft)
                    draft.rename(path)
                finally:
                    draft.unlink(missing_ok=True)
    return path


def _about(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads((folder / "about.json").read_bytes()))
    except (OSError, ValueError):  # Its maker was killed, or has only begun.
        return {"source": "unknown", "purpose": "unfinished"}


def cache_entries() -> list[CacheEntry]:
    """All that the cache holds."""
    entries = []
    for folder in sorted(cache_folder().iterdir()):
        if _ENTRY_NAME.fullmatch(folder.name):
            about, size = _about(folder), 0
            with suppress(OSError):  # Another process is making it or clearing it.
                size = sum(file.stat().st_blocks * 512 for file in folder.iterdir())
            entries.append(CacheEntry(folder, about["source"], about["purpose"], size))
    return entries


def clear_cache() -> list[CacheEntry]:
    """Delete and return every entry, but for those that are being made right now."""
    removed = []
    for entry in cache_entries():
        with suppress(BusyError), locked(entry.folder / "lock", wait=False):
            # The lock goes last, since the next process moves in as soon as it is gone.
            for file in sorted(entry.folder.iterdir(), key=lambda file: file.name == "lock"):
                file.unlink()
            with suppress(OSError):
                entry.folder.rmdir()
            removed.append(entry)
    return removed
