"""Files at a URL, through fsspec."""

from __future__ import annotations

import posixpath
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from rollreg.errors import DataError, FetchError, MissingFileError, RollregError, UsageError
from rollreg.sources.download import Download
from rollreg.sources.source import Source
from rollreg.sources.tree import Status, Tree
from rollreg.support.extras import require

T = TypeVar("T")

_EXTRAS = {"hf": ("huggingface_hub", "hub"), "s3": ("s3fs", "s3"), "s3a": ("s3fs", "s3")}
_LOGINS = {
    "hf": "Log in with `hf auth login`, and accept the dataset's terms if it has any",
    "s3": "Set AWS credentials, or FSSPEC_S3_ANON=true for a public bucket",
}
# What different stores call the thing that changes with a file's content, best first.
_VERSION_KEYS = (
    *("blob_id", "xet_hash", "ETag", "etag", "md5Hash"),
    *("mtime", "LastModified", "Last-Modified", "created"),
)
_PAUSES = (0.2, 1.0)  # Seconds before the second and third attempt.


@dataclass(frozen=True)
class RemoteTree(Tree):
    """One scheme's files. It remembers what it has looked up, so each `locate` looks afresh."""

    scheme: str
    _commits: dict[tuple[str, ...], str] = field(default_factory=dict, compare=False, repr=False)
    _known: dict[str, Status | None] = field(default_factory=dict, compare=False, repr=False)
    _listings: dict[str, list[str]] = field(default_factory=dict, compare=False, repr=False)

    is_remote = True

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
        status = self._known.get(folder, Status(is_dir=True))
        return folder not in self._listings and status is not None and status.is_dir

    def names(self, path: str) -> Iterator[str]:
        if path not in self._listings:
            entries = self._ask(path, _list)
            for name, entry in entries.items():
                self._known.setdefault(f"{path}/{name}", _status(entry))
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
                now = getattr(file, "details", {})
                # Else the cached copy would have blocks of two versions.
                if now.get("ETag") and _status(now) != self.status(path):
                    url = self.describe(path)
                    raise FetchError(f"{url} has changed on the server: open the dataset again")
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
            except Exception as error:  # Each store's client has errors of its own.
                code = _http_code(error)
                if code == 404:
                    raise MissingFileError("missing: the server has no such file", url) from error
                if code in (401, 403):
                    advice = _LOGINS.get(self.scheme, "Check your credentials")
                elif (pause := next(pauses, None)) is not None:
                    time.sleep(pause)
                    continue
                else:
                    advice = "Try again: what has arrived is kept"
                cause = " ".join(f"{type(error).__name__}: {error}".split())
                raise FetchError(f"{url} cannot be fetched ({cause}). {advice}") from error

    def _connect(self, url: str) -> tuple[Any, str]:
        """fsspec keeps a client for each process, so this is cheap, and safe after a fork."""
        import fsspec

        if self.scheme in _EXTRAS:
            require(*_EXTRAS[self.scheme])
        try:
            kind = fsspec.get_filesystem_class(self.scheme)
        except (ImportError, ValueError) as error:
            raise UsageError(f"cannot open {url}: {error}. Try hf://, s3:// or a path") from error
        # `url_to_fs` would take a "::" in a file's name for a link to another store.
        fs, name = kind(**kind._get_kwargs_from_urls(url)), kind._strip_protocol(url)
        if not self._known:
            fs.invalidate_cache()
        return fs, self._at_one_commit(fs, name) if self.scheme == "hf" else name

    def _at_one_commit(self, fs: Any, name: str) -> str:
        """A Hub path at the commit that its branch first had, so a push mixes no versions."""
        hub = require(*_EXTRAS["hf"])
        if name.count("/") < 1 + name.startswith("datasets/"):
            raise UsageError(f"a dataset on the Hub is hf://datasets/OWNER/NAME, not hf://{name}")
        place = fs.resolve_path(name)
        if not hasattr(place, "repo_id"):  # A bucket has no commits.
            return name
        if (key := (place.repo_type, place.repo_id, place.revision)) not in self._commits:
            about = hub.HfApi(endpoint=fs.endpoint, token=fs.token).repo_info(
                place.repo_id, repo_type=place.repo_type, revision=place.revision
            )
            self._commits.setdefault(key, about.sha)
        prefix = hub.constants.REPO_TYPES_URL_PREFIXES.get(place.repo_type, "")
        return f"{prefix}{place.repo_id}@{self._commits[key]}/{place.path_in_repo}".rstrip("/")

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteTree, (self.scheme, self._commits)


def _http_code(error: Exception) -> object:
    """The HTTP status that an error stands for, if any."""
    if isinstance(error, FileNotFoundError):
        return 404
    if isinstance(error, PermissionError) or type(error).__name__ == "NoCredentialsError":
        return 403
    return getattr(getattr(error, "response", None), "status_code", getattr(error, "status", None))


def _list(fs: Any, folder: str) -> dict[str, Mapping[str, Any]]:
    """A folder's entries by name. Some stores list the folder itself among them."""
    entries = {entry["name"].rstrip("/"): entry for entry in fs.ls(folder, detail=True)}
    return {posixpath.basename(k): v for k, v in entries.items() if k != folder.rstrip("/")}


def _status(entry: Mapping[str, Any]) -> Status:
    size = int(entry.get("size") or 0)
    version = next((entry[key] for key in _VERSION_KEYS if entry.get(key)), "")
    return Status(entry["type"] == "directory", size, f"{size}-{version}")
