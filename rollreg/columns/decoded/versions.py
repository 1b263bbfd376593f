"""The version of all the code that decodes a column."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from rollreg.support.digest import digest

_DECODERS = ("av", "numpy", "pillow", "simplejpeg")  # What `rollreg.codecs` gets pixels from.
_PLUGIN_GROUP = "rollreg"


@cache
def code_version(package: str) -> str | None:
    """Return a hash that changes when a package, rollreg or a decoder is upgraded or edited.

    Returns:
        None for a script or a notebook, whose behaviour may depend on how it was started.
    """
    module = sys.modules.get(package)
    places = getattr(module, "__path__", None) or [getattr(module, "__file__", None)]
    if package in ("__main__", "__mp_main__") or None in places:
        return None
    own = [_file_versions(Path(place)) for place in places], getattr(module, "__version__", None)
    if package == "rollreg":
        return digest(own, list(map(_installed_version, _DECODERS)))
    return digest(own, _plugin_versions().get(package), code_version("rollreg"))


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


def _installed_version(distribution: str) -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(distribution)
    return None


@cache
def _plugin_versions() -> dict[str, str]:
    """Return the version of the distribution of each package that has a plugin."""
    points = metadata.entry_points(group=_PLUGIN_GROUP)
    owners = {point.module.partition(".")[0]: point.dist for point in points}
    versions = {owner: owner.version for owner in set(owners.values()) if owner}
    return {package: versions[owner] for package, owner in owners.items() if owner}
