"""Turning what a user typed into a `Source`."""

import os
import re
from pathlib import Path
from typing import TypeAlias
from urllib.parse import unquote

from rollreg.errors import UsageError
from rollreg.sources.cache.holds import held, is_cached_file
from rollreg.sources.credentials import WEB_SCHEMES, Credentials
from rollreg.sources.remote.google_storage import GOOGLE_SCHEMES, GoogleTree
from rollreg.sources.remote.hub import HubTree
from rollreg.sources.remote.s3 import S3Tree
from rollreg.sources.remote.tree import RemoteTree
from rollreg.sources.remote.web import WebTree
from rollreg.sources.source import Source
from rollreg.sources.tree import LocalTree
from rollreg.sources.zip.tree import ZipTree

Location: TypeAlias = str | os.PathLike[str] | Source

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
# Reporting such a path as missing would show its password or its query.
_MANGLED_URL = re.compile(r"/https?:/(?:[^/]*@|.*\?)")
_TREES: dict[str, type[RemoteTree]] = {
    **dict.fromkeys(WEB_SCHEMES, WebTree),
    **dict.fromkeys(["s3", "s3a"], S3Tree),
    **dict.fromkeys(GOOGLE_SCHEMES, GoogleTree),
}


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
    return _enter_archives(parse_location(location))


def parse_location(location: Location) -> Source:
    """Do what `locate` does, but enter no zip, so that no server is contacted."""
    if isinstance(location, Source):
        return location
    if not isinstance(location, str | os.PathLike):
        raise UsageError(f"expected a path or a URL, not {type(location).__name__}")
    if location == "":  # Often an unset shell variable, which must not mean the working folder.
        raise UsageError('the path is empty: write "." for the working folder')
    if is_url(location):
        scheme, _, rest = str(location).partition("://")
        if scheme.lower() != "file":
            return _remote(scheme.lower(), str(location))
        location = unquote(rest)
    path = Path(location).expanduser().absolute()
    if _MANGLED_URL.search(str(path)):
        raise UsageError("a URL has to be given as text, with two slashes: a Path drops one")
    if is_cached_file(str(path)):
        return Source(LocalTree(held(path)), str(path))
    # Only the file system knows where ".." leads after a link.
    return Source(LocalTree(), str(path.resolve() if ".." in path.parts else path))


def _remote(scheme: str, url: str) -> Source:
    credentials, place = Credentials.split_off(url)
    is_repository = scheme == "hf" and not place.startswith("buckets/")
    kind = HubTree if is_repository else _TREES.get(scheme, RemoteTree)
    return Source(kind(scheme, credentials), place.rstrip("/"))


def _enter_archives(source: Source) -> Source:
    if ".zip" not in str(source).lower() or source.parent == source:
        return source
    source = _enter_archives(source.parent) / source.name
    is_archive = source.suffix.lower() == ".zip" and source.is_file()
    return Source(ZipTree(source), "") if is_archive else source
