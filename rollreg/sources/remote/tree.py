"""Files at a URL, through fsspec."""

from __future__ import annotations

import os
import posixpath
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from rollreg.errors import DataError, MissingFileError, UsageError
from rollreg.sources.files import RangeReader
from rollreg.sources.remote import google_storage
from rollreg.sources.remote.download import Download
from rollreg.sources.remote.retries import changed_on_server, with_retries
from rollreg.sources.remote.transfers import Server, Transfer
from rollreg.sources.tree import Status
from rollreg.support.extras import require

T = TypeVar("T")

_S3 = ("s3", "s3a")
_WEB = ("http", "https")
_EXTRAS = {
    "hf": ("huggingface_hub", "hub"),
    **dict.fromkeys(_S3, ("s3fs", "s3")),
}
_LOGINS = {
    "hf": "Log in with `hf auth login`, and accept the dataset's terms if it has any",
    **dict.fromkeys(_S3, "Set AWS credentials, or FSSPEC_S3_ANON=true for a public bucket"),
    **dict.fromkeys(google_storage.SCHEMES, "Log in with `gcloud auth application-default login`"),
}
# What different stores call the thing that changes with a file's content, best first.
_VERSION_KEYS = (
    *("blob_id", "xet_hash", "ETag", "etag", "md5Hash"),
    *("mtime", "LastModified", "Last-Modified", "created"),
)
_REQUESTS_AT_ONCE = 32


@dataclass(frozen=True)
class RemoteTree(Server):
    """One scheme's files. It remembers what it has looked up, so each `locate` looks afresh."""

    scheme: str
    _known: dict[str, Status | None] = field(default_factory=dict, compare=False, repr=False)
    _listings: dict[str, list[str]] = field(default_factory=dict, compare=False, repr=False)

    def describe(self, path: str) -> str:
        return f"{self.scheme}://{path}"

    def status(self, path: str) -> Status | None:
        if path not in self._known and self._may_have_more(posixpath.dirname(path)):
            try:
                self._known[path] = _status(self._ask(path, lambda fs, name: fs.info(name)))
            except MissingFileError:
                self._known[path] = None
        return self._known.get(path)

    def _may_have_more(self, folder: str) -> bool:
        """Return whether a folder may have entries that are not known, by what is known of it."""
        if folder in self._listings:
            return False
        if folder in self._known:
            return bool((status := self._known[folder]) and status.is_dir)
        if self.scheme in _WEB:  # A web server's folder looks like a file, or like nothing at all.
            return True
        parent = posixpath.dirname(folder)
        return parent == folder or self._may_have_more(parent)

    def names(self, path: str) -> Iterator[str]:
        if path not in self._listings:
            entries = self._ask(path, _list)
            for name, entry in entries.items():
                self._known.setdefault(f"{path}/{name}", _status(entry))
            self._listings[path] = list(entries)
        return iter(self._listings[path])

    def reader(self, path: str) -> RangeReader:
        return self._download(path)

    def local_path(self, path: str) -> Path:
        return self._download(path).complete()

    def _download(self, path: str) -> Download:
        if (status := self.status(path)) and status.is_dir:
            raise DataError("expected a file, found a folder", self.describe(path))
        return Download(self, path)

    def fetch(self, transfers: Sequence[Transfer]) -> None:
        if self.scheme in _S3 and len(transfers) > 1:
            from rollreg.sources.remote.signed_links import fetch_by_links

            fs, _ = self._connect(self.describe(transfers[0].path))
            fetch_by_links(fs, transfers, self.status)
        left = [transfer for transfer in transfers if transfer.remaining]
        if len(left) == 1:
            self._carry_out(left[0])
        elif left:
            # These threads only wait, so their number has nothing to do with the CPUs.
            with ThreadPoolExecutor(_REQUESTS_AT_ONCE, "rollreg-fetch") as pool:
                list(pool.map(self._carry_out, left))

    def _carry_out(self, transfer: Transfer) -> None:
        def read(fs: Any, name: str) -> None:
            with fs.open(name, "rb", cache_type="none") as file:
                now = getattr(file, "details", {})
                # Else the cached copy would have blocks of two versions.
                if (now.get("ETag") or now.get("etag")) and _status(now) != self.status(path):
                    raise changed_on_server(self.describe(path))
                file.seek(transfer.start)
                transfer.receive(bytes(file.read(transfer.remaining)))
            transfer.require_done()

        self._ask(path := transfer.path, read)

    def _ask(self, path: str, request: Callable[[Any, str], T]) -> T:
        """Make a request of the store's client, which is given its own name for the path."""
        return self._retrying(path, lambda: request(*self._connect(self.describe(path))))

    def _retrying(self, path: str, request: Callable[[], T]) -> T:
        login = _LOGINS.get(self.scheme, "Check your credentials")
        return with_retries(self.describe(path), request, login)

    def _connect(self, url: str) -> tuple[Any, str]:
        """Return the client for a URL, and its name for it.

        fsspec keeps a client for each process, so this is cheap, and safe after a fork.
        """
        is_google = self.scheme in google_storage.SCHEMES
        fs, name = google_storage.connect(url) if is_google else _connect(self.scheme, url)
        if not self._known:
            fs.invalidate_cache()
        return fs, name

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteTree, (self.scheme,)


def _connect(scheme: str, url: str) -> tuple[Any, str]:
    import fsspec

    if scheme in _EXTRAS:
        require(*_EXTRAS[scheme])
    try:
        kind = fsspec.get_filesystem_class(scheme)
    except (ImportError, ValueError) as error:
        advice = "Try gs://, hf://, s3:// or a path"
        raise UsageError(f"cannot open {url}: {error}. {advice}") from error
    # `url_to_fs` would take a "::" in a file's name for a link to another store.
    return kind(**kind._get_kwargs_from_urls(url)), kind._strip_protocol(url)


def _forget_event_loop() -> None:
    """Drop fsspec's event loop, whose thread a forked child lacks. fsspec 2025.3.2 does so too."""
    if asyn := sys.modules.get("fsspec.asyn"):
        asyn.reset_lock()


os.register_at_fork(after_in_child=_forget_event_loop)


def _list(fs: Any, folder: str) -> dict[str, Mapping[str, Any]]:
    """Return a folder's entries by name. Some stores list the folder itself among them."""
    entries = {entry["name"].rstrip("/"): entry for entry in fs.ls(folder, detail=True)}
    return {posixpath.basename(k): v for k, v in entries.items() if k != folder.rstrip("/")}


def _status(entry: Mapping[str, Any]) -> Status:
    size = int(entry.get("size") or 0)
    version = next((entry[key] for key in _VERSION_KEYS if entry.get(key)), "")
    return Status(entry["type"] == "directory", size, f"{size}-{version}")
