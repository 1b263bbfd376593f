"""Files on the Hugging Face Hub, in few requests, since the Hub limits their number."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rollreg.errors import FetchError, MissingFileError
from rollreg.sources.cache.entries import CacheKey
from rollreg.sources.cache.holds import held
from rollreg.sources.files import LocalReader, RangeReader
from rollreg.sources.remote.hub_listing import (
    Listing,
    Repository,
    list_on_hub,
    list_snapshot,
    load_listing,
    save_listing,
    split_place,
)
from rollreg.sources.remote.transfers import WHOLE_FILE, Transfer
from rollreg.sources.remote.tree import RemoteTree
from rollreg.sources.tree import Status
from rollreg.support.durable import write_atomically
from rollreg.support.extras import require

_CHUNK = 1 << 20
_COMMIT = re.compile(r"[0-9a-f]{40}")


@dataclass(frozen=True)
class HubTree(RemoteTree):
    """Repositories on the Hub, each at the commit that it had when it was first looked at.

    The first path that is asked about is listed with all below it. The listing goes into the
    cache, where other processes and later runs find it.

    Attributes:
        _commits: Each repository's commit, or None if there is no such repository.
        _listed: The paths in each that have been listed.
    """

    scheme: str = "hf"
    _commits: dict[Repository, str | None] = field(default_factory=dict, compare=False, repr=False)
    _listed: set[tuple[Repository, str]] = field(default_factory=set, compare=False, repr=False)
    _loaded: dict[tuple[Repository, str], Listing] = field(
        default_factory=dict, compare=False, repr=False
    )

    login_advice = "Log in with `hf auth login`, and accept the dataset's terms if it has any"
    piece = 32 << 20
    largest_request = WHOLE_FILE

    def status(self, path: str) -> Status | None:
        if path not in self._known:
            repository, inner = split_place(path)
            listing = self._listing(repository, inner)
            if file := listing.files.get(inner):
                self._known[path] = Status(False, file.size, f"{file.size}-{file.git_id}")
            else:
                is_root = not inner and self._commit(repository)
                self._known[path] = Status(True) if inner in listing.folders or is_root else None
        return self._known[path]

    def names(self, path: str) -> Iterator[str]:
        repository, inner = split_place(path)
        return iter(self._listing(repository, inner).folders.get(inner, ()))

    def reader(self, path: str) -> RangeReader:
        if local := self._in_users_cache(path):
            return LocalReader(local, self.describe(path))
        return super().reader(path)

    def local_path(self, path: str) -> Path:
        return self._in_users_cache(path) or super().local_path(path)

    def _in_users_cache(self, path: str) -> Path | None:
        """Return the file if huggingface_hub has downloaded it, at this commit or another."""
        repository, inner = split_place(path)
        if not (file := self._listing(repository, inner).files.get(inner)):
            if _is_offline() and not self._saved_listing(repository, inner):
                raise _offline(self.describe(path))  # The Hub may well have it.
            return None
        cache = repository.users_cache
        for place in (f"snapshots/{self._commit(repository)}/{inner}", f"blobs/{file.blob}"):
            if os.path.isfile(local := f"{cache}/{place}") and os.path.getsize(local) == file.size:
                return Path(local)
        return None

    def _listing(self, repository: Repository, path: str) -> Listing:
        """Return a listing that covers a path, asking the Hub only if there is none yet."""
        if not (commit := self._commit(repository)):
            return Listing({})
        above = _upwards(path)
        for top in above:
            if listing := self._loaded.get((repository, top)):
                return listing
        # A process on another machine lists the same paths as the one that opened the dataset.
        top = next((top for top in above if (repository, top) in self._listed), path)
        if saved := self._saved_listing(repository, path):
            top, listing = saved
        elif _is_offline():
            snapshot = repository.users_cache / "snapshots" / commit
            if not (snapshot / top).exists() and not self._listed:
                raise _offline(f"{repository}/{path}".rstrip("/"))
            listing = list_snapshot(snapshot, commit, top)
        else:
            place = f"{repository.kind}s/{repository.name}/{top}".rstrip("/")

            def build(draft: Path) -> None:
                files = self._retrying(place, lambda: list_on_hub(_api(), repository, commit, top))
                save_listing(files, draft)

            listing = load_listing(str(_listing_key(repository, commit, top).made(build)))
        self._listed.add((repository, top))
        return self._loaded.setdefault((repository, top), listing)

    def _saved_listing(self, repository: Repository, path: str) -> tuple[str, Listing] | None:
        """Return a listing in the cache that covers a path, with the path that it is of."""
        for top in _upwards(path):
            if saved := held(_listing_key(repository, self._commit(repository) or "", top).path()):
                return top, load_listing(str(saved))
        return None

    def _commit(self, repository: Repository) -> str | None:
        """Return the commit that a revision first stood for, so that a push mixes no versions."""
        if repository not in self._commits:
            commit = _last_known_commit(repository) if _is_offline() else self._resolve(repository)
            self._commits.setdefault(repository, commit)
        return self._commits[repository]

    def _resolve(self, repository: Repository) -> str | None:
        errors = require("huggingface_hub.errors", "hub")

        def ask() -> str | None:
            kind, name, revision = repository
            try:
                return str(
                    _api().repo_info(name, repo_type=kind, revision=revision, timeout=30).sha
                )
            except errors.GatedRepoError:
                raise
            except errors.RepositoryNotFoundError:  # Without a token, that comes as status 401.
                return None

        with suppress(MissingFileError):
            if commit := self._retrying(f"{repository.kind}s/{repository.name}", ask):
                key = _commit_key(repository)
                with key.updating(record := key.path()):
                    write_atomically(record, commit)
            return commit
        return None

    def _carry_out(self, transfer: Transfer) -> None:
        if _is_offline():
            raise _offline(self.describe(transfer.path))
        hub, api = require("huggingface_hub", "hub"), _api()
        repository, inner = split_place(transfer.path)
        place = {"repo_type": repository.kind, "revision": self._commit(repository)}
        url = hub.hf_hub_url(repository.name, inner, endpoint=api.endpoint, **place)

        def stream() -> None:
            headers = hub.utils.build_hf_headers(token=api.token) | {
                "Range": transfer.range_header,
                "Accept-Encoding": "identity",
            }
            with _get(hub, url, headers) as (answer, chunks):
                hub.utils.hf_raise_for_status(answer)
                # The URL names a commit, so the version cannot change.
                is_range = answer.status_code == 206
                transfer.begin(answer.headers.get("Content-Range", "none") if is_range else None)
                for chunk in chunks:
                    if not transfer.remaining:
                        break
                    transfer.receive(chunk)
            transfer.require_done()

        self._retrying(transfer.path, stream)

    def __reduce__(self) -> tuple[Any, ...]:
        pinned = dict(self._commits), set(self._listed)
        return HubTree, (self.scheme, self.credentials, {}, {}, {}, *pinned)


def _api() -> Any:
    """Return the Hub's client, with the endpoint and token that fsspec's settings give, if any."""
    hub = require("huggingface_hub", "hub")
    fs = hub.HfFileSystem()
    return hub.HfApi(endpoint=fs.endpoint, token=fs.token)


@contextmanager
def _get(hub: Any, url: str, headers: dict[str, str]) -> Iterator[tuple[Any, Iterator[bytes]]]:
    """Yield the answer to one request and its body in chunks, through the Hub's own session."""
    session = hub.utils.get_session()
    options = {"headers": headers, "timeout": hub.constants.HF_HUB_DOWNLOAD_TIMEOUT}
    if hub.__version__.startswith("0."):  # These are built on requests, and later ones on httpx.
        with session.get(url, stream=True, **options) as answer:
            yield answer, answer.iter_content(_CHUNK)
    else:
        with session.stream("GET", url, follow_redirects=True, **options) as answer:
            if answer.is_error:
                answer.read()
            yield answer, answer.iter_bytes(_CHUNK)


def _upwards(path: str) -> list[str]:
    """Return a path and the folders above it, from the repository's root down."""
    parts = path.split("/") if path else []
    return ["/".join(parts[:count]) for count in range(len(parts) + 1)]


def _listing_key(repository: Repository, commit: str, path: str) -> CacheKey:
    return CacheKey(f"{repository}/{path}".rstrip("/"), commit, "Hub listing v1")


def _commit_key(repository: Repository) -> CacheKey:
    return CacheKey(str(repository), "", "Hub commit")


def _last_known_commit(repository: Repository) -> str:
    """Return the commit that rollreg or huggingface_hub saw last for a revision."""
    if _COMMIT.fullmatch(repository.revision):
        return repository.revision
    records = [
        _commit_key(repository).path(),
        repository.users_cache / "refs" / repository.revision,
    ]
    if not (records := [record for record in records if record.is_file()]):
        raise _offline(str(repository))
    return max(records, key=os.path.getmtime).read_text().strip()


def _is_offline() -> bool:
    return bool(require("huggingface_hub.constants", "hub").HF_HUB_OFFLINE)


def _offline(url: str) -> FetchError:
    return FetchError(f"{url} has not been downloaded, and HF_HUB_OFFLINE forbids fetching it")
