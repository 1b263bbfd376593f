"""Noticing that the code of an imported package has been edited or upgraded."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from rollreg.support.digest import digest

_IMPORTED_NS = time.time_ns()


def package_version(package: str) -> str | None:
    """Return a hash of the sizes and times of the code in a top-level package, module or script.

    Returns:
        None if no files say what the code does: for a notebook, and for code that was edited while
        this process ran.
    """
    module = sys.modules.get(package)
    places = getattr(module, "__path__", None) or [getattr(module, "__file__", None)]
    files = [file for place in places if place for file in _file_versions(Path(place))]
    now = time.time_ns()
    if not files or any(_IMPORTED_NS < modified_ns <= now for _, _, modified_ns in files):
        return None
    return digest(files, getattr(module, "__version__", None))


def _file_versions(place: Path) -> list[tuple[str, int, int]]:
    """Return the name, size and time of a module's file, or of all the code in a package."""
    walk = os.walk(place) if place.is_dir() else [(str(place.parent), [], [place.name])]
    versions = []
    for folder, _, names in walk:
        for name in names:
            if name.endswith((".py", ".so")):
                with suppress(FileNotFoundError):
                    status = os.stat(f"{folder}/{name}")
                    versions.append((name, status.st_size, status.st_mtime_ns))
    return sorted(versions)
