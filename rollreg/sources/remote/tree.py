"""Files at a URL, through fsspec. Subclasses add what a particular kind of server needs."""

from __future__ import annotations

import os
import posixpath
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from rollreg.errors import DataError, MissingFileError, UsageError
from rollreg.sources.credentials import Credentials
from rollreg.sources.files import RangeReader
from rollreg.sources.remote.download import Download
from rollreg.sources.remote.retries import changed_on_server, with_retries
from rollreg.sources.remote.transfers import Server, Transfer
from rollreg.sources.tree import Status
from rollreg.support.extras import require

T = TypeVar("T")

# What different stores call the thing that changes with a file's content, best first.
_VERSION_KEYS = (
    *("blob_id", "xet_hash", "ETag", "etag", "md5Hash"),
    *("mtime", "LastModified", "Last-Modified", "created"),
)
_REQUESTS_AT_ONCE = 32


@dataclass(frozen=True)
class RemoteTree(Server):
    """The files of one scheme. It remembers what it has looked up, and each `locate` makes one.

    Attributes:
        scheme: What precedes the `://`.
        credentials: The parts of the URL that are sent but not shown.
        _opened: The status of each file that has been read. It is pickled, so that other
            processes read the same versions or fail.
    """

    scheme: str
    credentials: Credentials = field(default_factory=Credentials)
    _opened: dict[str, Status] = field(default_factory=dict, compare=False, repr=False)
    _known: dict[str, Status | None] = field(default_factory=dict, compare=False, repr=False)
    _listings: dict[str, list[str]] = field(default_factory=dict, compare=False, repr=False)

    login_advice: ClassVar[str] = "Check your credentials"

    def describe(self, path: str) -> str:
        return f"{self.scheme}://{path}"

    def variant(self, path: str) -> str:
        return self.credentials.variant

    def status(self, path: str) -> Status | None:
        if path in self._opened:
            return self._opened[path]
        if path not in self._known and self._may_have_more(posixpath.dirname(path)):
            try:
                self._known.setdefault(path, self._look_up(path))
            except MissingFileError:
                self._known[path] = None
        return self._known.get(path)

    def _look_up(self, path: str) -> Status:
        """Ask the server for a path's status, or raise `MissingFileError`."""
        return self._status_from(self._ask(path, lambda fs, name: fs.info(name)))

    def _status_from(self, entry: Mapping[str, Any]) -> Status:
        """Return the status that an entry of fsspec's listings describes."""
        size = int(entry.get("size") or 0)
        found = next((entry[key] for key in _VERSION_KEYS if entry.get(key)), "")
        version = str(found.timestamp() if isinstance(found, datetime) else found)
        date = entry.get("LastModified") or entry.get("mtime")
        changed_ns = int(date.timestamp() * 1e9) if isinstance(date, datetime) else 0
        is_dir = entry["type"] == "directory"
        return Status(is_dir, size, f"{size}-{version}", version=version, changed_ns=changed_ns)

    def _may_have_more(self, folder: str) -> bool:
        """Return whether a folder may have entries that are not known, by what is known of it."""
        if folder in self._listings:
            return False
        if folder in self._known:
            return bool((status := self._known[folder]) and status.is_dir)
        parent = posixpath.dirname(folder)
        return parent == folder or self._may_have_more(parent)

    def names(self, path: str) -> Iterator[str]:
        if path not in self._listings:
            entries = self._ask(path, _list)
            for name, entry in entries.items():
                self._known.setdefault(f"{path}/{name}", self._status_from(entry))
            self._listings[path] = list(entries)
        return iter(self._listings[path])

    def reader(self, path: str) -> RangeReader:
        return self._download(path)

    def local_path(self, path: str) -> Path:
        return self._download(path).complete()

    def _download(self, path: str) -> Download:
        if status := self.status(path):
            if status.is_dir:
                raise DataError("expected a file, found a folder", self.describe(path))
            self._opened[path] = status
        return Download(self, path)

    def fetch(self, transfers: Sequence[Transfer]) -> None:
        if len(transfers) == 1:
            self._carry_out(transfers[0])
        elif transfers:
            # These threads only wait, so their number has nothing to do with the CPUs.
            with ThreadPoolExecutor(_REQUESTS_AT_ONCE, "rollreg-fetch") as pool:
                list(pool.map(self._carry_out, transfers))

    def _carry_out(self, transfer: Transfer) -> None:
        def attempt(fs: Any, name: str) -> None:
            self._request(fs, name, transfer)
            transfer.require_done()

        self._ask(transfer.path, attempt)

    def _request(self, fs: Any, name: str, transfer: Transfer) -> None:
        """Ask once for the rest of a transfer, and pass on only bytes of the opened version."""
        data = fs.cat_file(name, start=transfer.start, end=transfer.stop)
        # fsspec has no conditional read, so the version is checked afterwards. A listing may
        # state it in other terms than `info` does, so either may confirm it.
        fs.invalidate_cache()
        now = self._status_from(fs.info(name))
        if now.stamp != transfer.status.stamp and (listed := _list(fs, fs._parent(name))):
            now = self._status_from(listed.get(posixpath.basename(name)) or fs.info(name))
        if now.stamp != transfer.status.stamp or len(data) > transfer.remaining:
            raise changed_on_server(transfer.url)
        transfer.receive(data)

    def _ask(self, path: str, request: Callable[[Any, str], T]) -> T:
        """Make a request of the store's client, which is given its own name for the path."""
        return self._retrying(path, lambda: request(*self._client(path)))

    def _retrying(self, path: str, request: Callable[[], T]) -> T:
        return with_retries(self.describe(path), request, self.login_advice)

    def _client(self, path: str) -> tuple[Any, str]:
        """Return the client for a path, and the client's name for it.

        fsspec keeps a client for each process, so this is cheap, and safe after a fork.
        """
        user_info = self.credentials.user_info
        fs, name = self._connect(f"{self.scheme}://{user_info}{'@' if user_info else ''}{path}")
        if not self._known:
            fs.invalidate_cache()
        return fs, name

    def _connect(self, url: str) -> tuple[Any, str]:
        import fsspec

        if self.scheme == "hf":
            require("huggingface_hub", "hub")
        try:
            kind = fsspec.get_filesystem_class(self.scheme)
        except (ImportError, ValueError) as error:
            advice = "Try gs://, hf://, s3:// or a path"
            raise UsageError(f"cannot open {self.describe('')}: {error}. {advice}") from error
        # `url_to_fs` would take a "::" in a file's name for a link to another store.
        return kind(**kind._get_kwargs_from_urls(url)), kind._strip_protocol(url)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.scheme, self.credentials, dict(self._opened))


def _forget_event_loop() -> None:
    """Drop fsspec's event loop, whose thread a forked child lacks. fsspec 2025.3.2 does so too."""
    if asyn := sys.modules.get("fsspec.asyn"):
        asyn.reset_lock()


os.register_at_fork(after_in_child=_forget_event_loop)


def _list(fs: Any, folder: str) -> dict[str, Mapping[str, Any]]:
    """Return a folder's entries by name. Some stores list the folder itself among them."""
    entries = {entry["name"].rstrip("/"): entry for entry in fs.ls(folder, detail=True)}
    return {posixpath.basename(k): v for k, v in entries.items() if k != folder.rstrip("/")}
