"""The version of all the code that decodes a column."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from functools import cache, lru_cache
from importlib import metadata

from rollreg.support.digest import digest
from rollreg.support.packages import package_version

_DECODERS = ("av", "numpy", "pillow", "simplejpeg")  # What `rollreg.codecs` gets pixels from.
_PLUGIN_GROUP = "rollreg"


@lru_cache(maxsize=16)
def code_version(package: str, opened_ns: int) -> str | None:
    """Return a hash that changes when a package, rollreg or a decoder is upgraded or edited.

    Args:
        package: The name of a top-level package or module.
        opened_ns: When a source was opened. Each opening looks at a plugin's files again, since
            the plugin may have been reloaded.

    Returns:
        None if the files do not say what the code does: for a script or a notebook, whose behaviour
        may depend on how it was started, and for code that was edited while this process ran.
    """
    core = _core_version()
    if package == "rollreg" or core is None:
        return core
    own = None if package in ("__main__", "__mp_main__") else package_version(package)
    return own and digest(own, _plugin_version(package), core)


@cache
def _core_version() -> str | None:
    own = package_version("rollreg")
    return own and digest(own, list(map(_installed_version, _DECODERS)))


def _installed_version(distribution: str) -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(distribution)
    return None


@cache
def _plugin_version(package: str) -> str | None:
    """Return the version of the distribution whose plugin is in a package."""
    with suppress(metadata.PackageNotFoundError):  # A search of all distributions takes 0.1 s.
        if _plugin_in(package, metadata.distribution("rollreg").entry_points):
            return None
    point = _plugin_in(package, metadata.entry_points(group=_PLUGIN_GROUP))
    return point.dist.version if point and point.dist else None


def _plugin_in(package: str, points: Iterable[metadata.EntryPoint]) -> metadata.EntryPoint | None:
    return next((point for point in points if point.module.partition(".")[0] == package), None)
