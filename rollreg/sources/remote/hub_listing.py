"""What a repository on the Hugging Face Hub holds at one commit."""

from __future__ import annotations

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from rollreg.errors import UsageError
from rollreg.support.extras import require

_PLACE = re.compile(
    r"(?:(?P<kind>dataset|space|model)s/|(?!(?:dataset|space|model)s/))(?P<name>[^/@]+/[^/@]+)"
    r"(?:@(?P<revision>refs/(?:convert|pr)/[^/]+|[^/]+))?(?:/(?P<path>.*))?",
    re.DOTALL,
)


class Repository(NamedTuple):
    """A repository, such as ("dataset", "lerobot/pusht"), and the revision that was asked for."""

    kind: str
    name: str
    revision: str

    def __str__(self) -> str:
        return f"hf://{self.kind}s/{self.name}@{self.revision}"

    @property
    def users_cache(self) -> Path:
        """The folder in which huggingface_hub keeps what it has downloaded of this repository."""
        cache = require("huggingface_hub.constants", "hub").HF_HUB_CACHE
        return Path(cache, f"{self.kind}s--{self.name.replace('/', '--')}")


def split_place(place: str) -> tuple[Repository, str]:
    """Return the repository that the rest of an `hf://` URL names, and the path within it."""
    if not (found := _PLACE.fullmatch(place)):
        raise UsageError(f"a dataset on the Hub is hf://datasets/OWNER/NAME, not hf://{place}")
    revision = unquote(found["revision"] or "main")
    return Repository(found["kind"] or "model", found["name"], revision), found["path"] or ""


class HubFile(NamedTuple):
    """A file's length, its id in git, and the name of its content in huggingface_hub's cache."""

    size: int
    git_id: str
    blob: str


class Listing:
    """The files at and below one path of a repository.

    Attributes:
        files: Each file, by its path in the repository.
        folders: The names of each folder's entries, by the folder's path.
    """

    def __init__(self, files: dict[str, HubFile]) -> None:
        self.files = files
        folders: dict[str, dict[str, None]] = defaultdict(dict)
        for path in files:
            while path:
                path, _, name = path.rpartition("/")
                if name in folders[path]:
                    break
                folders[path][name] = None
        self.folders = dict(folders)


def list_on_hub(api: Any, repository: Repository, commit: str, path: str) -> dict[str, HubFile]:
    """Ask the Hub for the files at and below a path. That takes a request for each 1,000."""
    at_commit = {"repo_type": repository.kind, "revision": commit}
    files: dict[str, HubFile] = {}

    def add(entries: Iterable[Any]) -> list[str]:
        """Note the files, and return the folders of which no content was listed."""
        entries = list(entries)
        for entry in entries:
            if hasattr(entry, "blob_id"):
                blob = entry.lfs.sha256 if entry.lfs else entry.blob_id
                files[entry.path] = HubFile(entry.size, entry.blob_id, blob)
        entered = {posixpath.dirname(entry.path) for entry in entries}
        return [e.path for e in entries if e.path not in files and e.path not in entered]

    # Git has no empty folders, so this takes one iteration, unless a mirror ignores `recursive`.
    folders = add(api.get_paths_info(repository.name, [path], **at_commit)) if path else [""]
    while folders:
        folder = folders.pop() or None
        folders += add(api.list_repo_tree(repository.name, folder, recursive=True, **at_commit))
    return files


def list_snapshot(snapshot: Path, commit: str, path: str) -> Listing:
    """List what huggingface_hub has downloaded of a commit, at and below a path."""
    found = (file for file in [snapshot / path, *(snapshot / path).rglob("*")] if file.is_file())
    return Listing(
        {str(f.relative_to(snapshot)): HubFile(f.stat().st_size, commit, "") for f in found}
    )


def save_listing(files: dict[str, HubFile], path: Path) -> None:
    """Write what `list_on_hub` returned into a file."""
    path.write_text(json.dumps(files))


@lru_cache(maxsize=16)  # Each task of a cluster unpickles its sources anew.
def load_listing(path: str) -> Listing:
    """Read a file that `save_listing` wrote."""
    files = json.loads(Path(path).read_bytes())
    return Listing({name: HubFile(*about) for name, about in files.items()})
