"""Files at a URL, through fsspec."""

from __future__ import annotations

import posixpath
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from rollreg.errors import DataError, MissingFileError, RollregError, UsageError
from rollreg.sources.download import Download
from rollreg.sources.source import Source
from rollreg.sources.tree import Status, Tree
from rollreg.support.extras import require

T = TypeVar("T")

_EXTRAS = {"hf": ("huggingface_hub", "hub"), "s3": ("s3fs", "s3"), "s3a": ("s3fs", "s3")}
# What different stores call the thing that changes with a file's content, best first.
_VERSION_KEYS = ("blob_id", "ETag", "etag", "md5Hash", "mtime", "LastModified", "created")
_PAUSES = (0.2, 1.0)  # Seconds before the second and third attempt.


@dataclass(frozen=True)
class RemoteTree(Tree):
    """One scheme's files. It remembers what it has looked up, so each `locate` looks afresh."""

    scheme: str
    _known: dict[str, Status | None] = field(default_factory=dict, compare=False, repr=False)
    _listings: dict[str, list[str]] = field(default_factory=dict, compare=False, repr=False)

    is_remote = True

    def describe(self, path: str) -> str:
        return f"{self.scheme}://{path}"

    def status(self, path: str) -> Status | None:
        if path not in self._known and posixpath.dirname(path) not in self._listings:
            try:
                self._known[path] = _status(self._ask(path, lambda fs, name: fs.info(name)))
            except MissingFileError:
                self._known[path] = None
        return self._known.get(path)

    def names(self, path: str) -> Iterator[str]:
        if path not in self._listings:
            entries = self._ask(path, _list)
            self._known.update(
                {f"{path}/{name}": _status(entry) for name, entry in entries.items()}
            )
            self._listings[path] = list(entries)
        return iter(self._listings[path])

    def reader(self, path: str) -> Download:
        if (status := self.status(path)) and status.is_dir:
            raise DataError("expected a file, found a folder", self.describe(path))
        return Download(Source(self, path), partial(self._fetch, path))

    def local_path(self, path: str) -> Path:
        return self.reader(path).complete()

    def _fetch(self, path: str, offset: int, size: int) -> bytes:
        def read(fs: Any, name: str) -> bytes:
            with fs.open(name, "rb", cache_type="none") as file:
                file.seek(offset)
                data = bytes(file.read(size))
            if len(data) != size:
                raise ConnectionError(f"got {len(data)} of {size} bytes")
            return data

        return self._ask(path, read)

    def _ask(self, path: str, request: Callable[[Any, str], T]) -> T:
        """Make a request, again if it fails for any reason but a refusal."""
        url = self.describe(path)
        pauses = iter(_PAUSES)
        while True:
            try:
                return request(*self._connect(url))
            except RollregError:
                raise
            except FileNotFoundError as error:
                raise MissingFileError("missing: the server has no such file", url) from error
            except Exception as error:  # Each store's client has errors of its own.
                if isinstance(error, PermissionError) or (pause := next(pauses, None)) is None:
                    cause = f"{type(error).__name__}: {error}"
                    raise DataError(f"cannot be fetched: {cause}", url) from error
                time.sleep(pause)

    def _connect(self, url: str) -> tuple[Any, str]:
        """fsspec keeps a client for each process, so this is cheap, and safe after a fork."""
        import fsspec

        if self.scheme in _EXTRAS:
            require(*_EXTRAS[self.scheme])
        try:
            fsspec.get_filesystem_class(self.scheme)
        except (ImportError, ValueError) as error:
            raise UsageError(f"cannot open {url}: {error}") from error
        fs, name = fsspec.core.url_to_fs(url)
        if not self._known:
            fs.invalidate_cache()
        return fs, name

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteTree, (self.scheme,)


def _list(fs: Any, folder: str) -> dict[str, Mapping[str, Any]]:
    """A folder's entries by name. Some stores list the folder itself among them."""
    entries = {entry["name"].rstrip("/"): entry for entry in fs.ls(folder, detail=True)}
    return {posixpath.basename(k): v for k, v in entries.items() if k != folder.rstrip("/")}


def _status(entry: Mapping[str, Any]) -> Status:
    size = int(entry.get("size") or 0)
    version = next((entry[key] for key in _VERSION_KEYS if entry.get(key)), "")
    return Status(entry["type"] == "directory", size, f"{size}-{version}")
