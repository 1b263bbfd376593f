"""Making new files appear in an existing folder all at once.

Files that lie under one new path need a single rename. Otherwise the old files are hard-linked
into a second folder with the new ones, and the two folders trade places.
"""

from __future__ import annotations

import ctypes
import os
import shutil
from dataclasses import replace
from pathlib import Path

from rollreg.conversion import receipt
from rollreg.conversion.destination import files_in
from rollreg.conversion.receipt import Receipt
from rollreg.conversion.staging import Staging, remove
from rollreg.errors import OutputError
from rollreg.support.durable import sync

Listing = dict[str, tuple[int, int]]
_CURRENT_FOLDER, _EXCHANGE = -100, 2  # AT_FDCWD, and RENAME_EXCHANGE or macOS's RENAME_SWAP.


def listing(folder: Path) -> Listing:
    """Return the size and modification time of every file below a folder."""
    statuses = {
        name: os.lstat(folder / name) for name in files_in(folder) if os.path.lexists(folder / name)
    }
    return {name: (status.st_size, status.st_mtime_ns) for name, status in statuses.items()}


class GrowingStaging(Staging):
    """The unfinished work on an addition to a dataset.

    Args:
        dest: The dataset's folder.
        job: The conversion's fingerprint.
        before: The folder's `listing` from before the dataset was opened.
    """

    def __init__(self, dest: Path, job: str, before: Listing) -> None:
        super().__init__(dest, job)
        self._listing, self._grown = before, self.root / "grown"

    def _receipt_to_store(self, note: Receipt) -> Receipt | None:
        """Extend the dataset's receipt. That of another program's dataset claims no files."""
        earlier = Receipt.read(self._dest)
        if earlier is None and not any(note.originals):
            return None
        earlier = earlier or Receipt("", [], [], {})
        return replace(
            earlier,
            fingerprint="",
            notes=[],
            sizes=earlier.sizes and earlier.sizes | note.sizes,
            originals=earlier.originals + note.originals,
        )

    def whole_output(self) -> Path:
        """Return a folder with the old files and the new, as the destination will have them."""
        remove(self._grown)
        shutil.copytree(self._dest, self._grown, symlinks=True, copy_function=_link)
        for name in files_in(self.output):
            if linked := [p for p in Path(name).parents if (self._grown / p).is_symlink()]:
                raise OutputError(
                    f"cannot add to {self._dest} all at once, since its folder {linked[0]} is a "
                    "symbolic link: move that folder into the dataset"
                )
            (target := self._grown / name).parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)
            _link(self.output / name, target)
        return self._grown

    def publish(self) -> None:
        """Make all the new files appear, or raise an `OutputError` and change nothing."""
        if (new := self._lone_new_path()) is not None:
            (self.output / new).rename(self._dest / new)
            self.is_published = True
            if (self.output / receipt.NAME).exists():
                (self.output / receipt.NAME).replace(self._dest / receipt.NAME)
            sync(self._dest, (self._dest / new).parent)
        else:
            self._swap()
        self.discard()

    def _lone_new_path(self) -> Path | None:
        """Return the one file or folder that holds all the new files, if the dataset lacks it."""
        common = Path(os.path.commonpath(set(files_in(self.output)) - {receipt.NAME} or [""]))
        outermost_first = [*reversed(common.parents), common]
        return next((path for path in outermost_first if not (self._dest / path).exists()), None)

    def _swap(self) -> None:
        grown = self.whole_output()
        sync(*(Path(folder) for folder, _, _ in os.walk(grown)))
        if listing(self._dest) != self._listing:
            self.discard()
            raise OutputError(
                f"{self._dest} changed while episodes were being added, so nothing was added: run "
                "the same command again once nothing else writes there"
            )
        if not _exchange(grown, self._dest):
            remove(self._before)
            self._dest.rename(self._before)
            try:
                grown.rename(self._dest)
            finally:
                self._settle_old_output()
        self.is_published = True
        sync(self._dest.parent)


def _link(origin: str | Path, target: str | Path) -> None:
    try:
        os.link(origin, target)
    except OSError:  # exFAT has no hard links, and Linux refuses them for other people's files.
        sync(Path(shutil.copy2(origin, target)))


def _exchange(a: Path, b: Path) -> bool:
    """Swap two folders in one step, and return whether the file system can. NFS cannot."""
    system, first, second = ctypes.CDLL(None), os.fsencode(a), os.fsencode(b)
    if hasattr(system, "renameat2"):
        return not system.renameat2(_CURRENT_FOLDER, first, _CURRENT_FOLDER, second, _EXCHANGE)
    return hasattr(system, "renamex_np") and not system.renamex_np(first, second, _EXCHANGE)
