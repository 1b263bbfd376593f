"""Turning what a user typed into a `Source`."""

import os
import re
from pathlib import Path
from typing import TypeAlias
from urllib.parse import unquote

from rollreg.errors import UsageError
from rollreg.sources.cache.holds import held, is_cached_file
from rollreg.sources.remote.hub import HubTree
from rollreg.sources.remote.tree import RemoteTree
from rollreg.sources.source import Source
from rollreg.sources.tree import LocalTree
from rollreg.sources.zip.tree import ZipTree

Location: TypeAlias = str | os.PathLike[str] | Source


_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")


def is_url(location: object) -> bool:
    """Return whether this is text that starts with `scheme://`, as no mistyped path does."""
    return isinstance(location, str) and bool(_URL.match(location))


def locate(location: Location) -> Source:
    """Return the `Source` at a path or URL, which need not exist.

    A file named `*.zip` counts as a folder, so `data.zip/training` is a place too.

    Args:
        location: A path, which may start with `~`, or text such as `s3://bucket/folder`,
            `gs://bucket/folder` or `hf://datasets/owner/name`.

    Raises:
        UsageError: It is empty, or neither a path nor a URL.

    >>> locate("/data/kitchen/episode_0.npz").stem
    'episode_0'
    """
    if isinstance(location, Source):
        return _enter_archives(location)
    if not isinstance(location, str | os.PathLike):
        raise UsageError(f"expected a path or a URL, not {type(location).__name__}")
    if location == "":  # Often an unset shell variable, which must not mean the working folder.
        raise UsageError('the path is empty: write "." for the working folder')
    if is_url(location):
        scheme, _, rest = str(location).partition("://")
        if scheme != "file":
            is_repository = scheme == "hf" and not rest.startswith("buckets/")
            tree = HubTree() if is_repository else RemoteTree(scheme)
            return _enter_archives(Source(tree, rest.rstrip("/")))
        location = unquote(rest)
    path = Path(location).expanduser().absolute()
    if is_cached_file(str(path)):
        return Source(LocalTree(held(path)), str(path))
    # Only the file system knows where ".." leads after a link.
    return _enter_archives(Source(LocalTree(), str(path.resolve() if ".." in path.parts else path)))


def _enter_archives(source: Source) -> Source:
    if ".zip" not in str(source).lower() or source.parent == source:
        return source
    source = _enter_archives(source.parent) / source.name
    is_archive = source.suffix.lower() == ".zip" and source.is_file()
    return Source(ZipTree(source), "") if is_archive else source
