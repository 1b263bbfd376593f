"""Writes that survive a power cut."""

import os
import shutil
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

_PAUSE, _WORTH_SYNCING = 0.02, 8 << 20


def sync(*paths: Path) -> None:
    """Wait until the files, or the entries of the folders, are on disk."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def sync_all(paths: Iterable[Path]) -> None:
    """Wait until the files are on disk, having started to write them all before the first wait."""
    paths = list(paths)
    if hasattr(os, "posix_fadvise"):
        for path in paths:
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
            finally:
                os.close(descriptor)
    sync(*paths)


@contextmanager
def syncing_meanwhile(folder: Path) -> Iterator[None]:
    """Sync a folder's large files in the background as they grow, so a later `sync` is short."""
    done = threading.Event()

    def follow() -> None:
        synced: dict[Path, int] = {}
        while not done.wait(_PAUSE):
            with suppress(FileNotFoundError):
                for path in folder.rglob("*"):
                    if (size := path.stat().st_size) > synced.get(path, 0) + _WORTH_SYNCING:
                        sync(path)
                        synced[path] = size

    with ThreadPoolExecutor(1) as pool:
        following = pool.submit(follow)
        try:
            yield
        finally:
            done.set()
    following.result()  # The kernel reports a failed write only once.


def write_atomically(path: Path, content: str | bytes) -> None:
    """Replace a file's content, so that a reader sees all of the old or all of the new."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
        with suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync(path.parent)
