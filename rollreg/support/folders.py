"""Filling a new folder, so that an error leaves nothing behind."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rollreg.errors import OutputError


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Yield a folder to fill, whose content then moves to `folder`, which must be new or empty."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise OutputError(f"{folder} exists and is not an empty folder: choose a new one")
    with tempfile.TemporaryDirectory() as scratch:
        (draft := Path(scratch, folder.resolve().name)).mkdir()
        yield draft
        folder.mkdir(parents=True, exist_ok=True)
        for path in draft.iterdir():
            shutil.move(path, folder)
