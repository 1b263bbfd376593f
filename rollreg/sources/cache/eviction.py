"""Keeping the cache within its limit, by deleting the entries that were used least recently."""

from __future__ import annotations

import math
import os
import re
import shutil
import time
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import IO

from rollreg.errors import UsageError
from rollreg.sources.cache.holds import ENTRY_NAME, is_held
from rollreg.support.locks import BusyError, locked

# Measuring a large cache takes seconds, so the length of this file keeps a running estimate: one
# byte for each _TALLY_UNIT bytes in the cache. Any number of processes can append to it at once.
TALLY = "tally"
_TALLY_UNIT = 1 << 14
_SHARE_KEPT = 0.9  # Evicting a little more than is needed puts off the next measuring.
_IDLE_SECONDS = 3600
_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgtp])(i?))?b?", re.IGNORECASE)


def cache_limit(cache: Path) -> int:
    """Return how many bytes the cache may hold.

    That is `ROLLREG_CACHE_LIMIT`, or else half of the space that other files leave on its disk.

    Raises:
        UsageError: The variable is not a size.
    """
    if not (text := os.environ.get("ROLLREG_CACHE_LIMIT", "").strip()):
        used = 0
        with suppress(FileNotFoundError):
            used = (cache / TALLY).stat().st_size * _TALLY_UNIT
        return (shutil.disk_usage(cache).free + used) // 2
    if not (size := _SIZE.fullmatch(text)):
        raise UsageError(f"ROLLREG_CACHE_LIMIT is {text!r}: expected a size such as 50GB or 2TiB")
    number, prefix, binary = size.groups()
    power = "kmgtp".index(prefix.lower()) + 1 if prefix else 0
    return int(float(number) * (1024 if binary else 1000) ** power)


def make_room(cache: Path, size: int, *, written: bool = False) -> None:
    """Count `size` more bytes in the cache, and evict entries if it then passes its limit.

    An entry that is in use or is being made stays, even if the cache then remains too large.

    Args:
        cache: The cache's folder.
        size: How much is added.
        written: Whether it is there already.
    """
    _start_tally(cache, size if written else 0)
    limit, coming = cache_limit(cache), 0 if written else size
    target = int(limit * _SHARE_KEPT)
    with ExitStack() as stack:
        try:
            tally = stack.enter_context(_open_tally(cache, "ab"))
            tally.write(bytes(size // _TALLY_UNIT + 1))
        except OSError:  # The disk is full.
            _evict(cache, target - coming)
            return
        if tally.tell() * _TALLY_UNIT > limit:
            before = tally.tell()
            used = _evict(cache, target - coming) + coming
            added_meanwhile = max(0, os.fstat(tally.fileno()).st_size - before)
            # What is in use may fill the limit. There still has to be room for a few additions,
            # or each would evict the one before.
            tally.truncate(min(used, target) // _TALLY_UNIT + 1 + added_meanwhile)


def reserve(cache: Path, size: int) -> bool:
    """Count `size` more bytes in the cache if they fit its limit, and return whether they do.

    This is for data that can be done without. It evicts only entries that have been idle for an
    hour, and returns False for a disk that is full or read-only. A refusal measures the cache, so
    do not ask again at once.
    """
    try:
        _start_tally(cache, 0)
        limit = cache_limit(cache)
        with _open_tally(cache, "ab") as tally:
            if tally.tell() * _TALLY_UNIT + size > limit:
                before = tally.tell()
                used = _evict(cache, int(limit * _SHARE_KEPT) - size, _IDLE_SECONDS)
                added_meanwhile = max(0, os.fstat(tally.fileno()).st_size - before)
                # What others have reserved but not yet written is not on disk to be measured.
                if used + size > limit * _SHARE_KEPT:
                    return False
                tally.truncate(used // _TALLY_UNIT + 1 + added_meanwhile)
            tally.write(bytes(size // _TALLY_UNIT + 1))
    except OSError:
        return False
    return True


def _open_tally(cache: Path, mode: str) -> IO[bytes]:
    return open(cache / TALLY, mode, buffering=0, opener=partial(os.open, mode=0o600))


def _start_tally(cache: Path, uncounted: int) -> None:
    """Make the tally if there is none, leaving out some bytes that are about to be added to it."""
    if not (cache / TALLY).exists():
        with suppress(OSError), _open_tally(cache, "xb") as new:
            there = sum(map(entry_size, entry_folders(cache))) - uncounted
            new.truncate(max(0, there) // _TALLY_UNIT)


def _evict(cache: Path, target: int, idle_seconds: float = -math.inf) -> int:
    """Delete entries that have been idle so long, down to `target` bytes. Return the size left."""
    entries = []
    for folder in entry_folders(cache):
        with suppress(FileNotFoundError):
            entries.append((folder.stat().st_mtime, entry_size(folder), folder))
    used = sum(size for _, size, _ in entries)
    for last_use, size, folder in sorted(entries):
        if used <= target or time.time() - last_use < idle_seconds:
            break
        with suppress(PermissionError):  # It is another user's.
            if remove_entry(folder, even_in_use=False):
                used -= size
    return used


def entry_folders(cache: Path) -> list[Path]:
    """Return the folder of each entry, and nothing else that someone has put into the cache."""
    return [cache / name for name in sorted(os.listdir(cache)) if ENTRY_NAME.fullmatch(name)]


def entry_size(folder: Path) -> int:
    """Return the bytes that an entry takes on disk."""
    with suppress(OSError), os.scandir(folder) as files:  # Another process may be changing it.
        return sum(file.stat().st_blocks * 512 for file in files)
    return 0


def remove_entry(folder: Path, *, even_in_use: bool) -> bool:
    """Delete an entry unless it is being made, and return whether it was deleted."""
    with suppress(BusyError), locked(folder / "lock", wait=False), ExitStack() as stack:
        if not even_in_use and _is_in_use(folder, stack):
            return False
        # The lock goes last, since another process may take a new one as soon as it is gone.
        for file in sorted(folder.iterdir(), key=lambda file: file.stem == "lock"):
            file.unlink()
        with suppress(OSError):
            folder.rmdir()
        return True
    return False


def _is_in_use(folder: Path, keep_out: ExitStack) -> bool:
    """Return whether a file of an entry is held. If not, none can be until `keep_out` ends."""
    files = [path for path in folder.iterdir() if path.name != "lock"]
    return any(is_held(keep_out.enter_context(path.open("r+b")).fileno()) for path in files)
