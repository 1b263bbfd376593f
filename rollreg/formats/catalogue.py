"""Named datasets in TOML files: the user's catalogue, and a project's `rollreg.toml`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs
import tomli

from rollreg.errors import DataError, OutputError, UsageError
from rollreg.formats.format import NamedDataset
from rollreg.formats.toml_edits import with_table
from rollreg.sources.credentials import has_credentials
from rollreg.sources.locating import is_url, locate
from rollreg.support.durable import write_atomically
from rollreg.support.locks import locked
from rollreg.support.names import unknown_name

VERSION = 1
PROJECT_FILE = "rollreg.toml"
_KEYS = {"source": str, "format": str, "options": dict}
_NO_SECRETS = "Open the URL itself, or name it for one process with rr.register_dataset"


def user_catalogue() -> Path:
    """Return the path of the user's own catalogue, which need not exist."""
    return platformdirs.user_config_path("rollreg") / "datasets.toml"


def project_catalogue() -> Path | None:
    """Return the nearest `rollreg.toml` from the working folder upwards, or None."""
    folders = (Path.cwd(), *Path.cwd().parents)
    return next((f / PROJECT_FILE for f in folders if os.path.isfile(f / PROJECT_FILE)), None)


def read_catalogue(path: Path | None) -> list[NamedDataset]:
    """Return the datasets that a catalogue names. A relative source counts from its folder."""
    if path is None or not os.path.exists(path):
        return []
    try:
        document = tomli.loads(locate(path).read_text())
        if (version := document.get("version", VERSION)) != VERSION:
            raise ValueError(f"it has version {version!r}: upgrade rollreg")
        for key in document.keys() - {"version", "datasets"}:
            raise unknown_name("key", key, ["version", "datasets"])
        if not isinstance(entries := document.get("datasets", {}), dict):
            raise ValueError("expected tables like [datasets.NAME]")
        return [_entry(name, table, path) for name, table in entries.items()]
    except ValueError as error:
        raise DataError(f"not a valid catalogue: {error}", path) from error


def _entry(name: str, table: Any, path: Path) -> NamedDataset:
    if not isinstance(table, dict):
        raise ValueError(f"expected a table [datasets.{name}]")
    for key, value in table.items():
        if key not in _KEYS:
            raise unknown_name(f"key of {name!r}:", key, _KEYS)
        if not isinstance(value, _KEYS[key]):
            raise ValueError(f"the {key} of {name!r} must be a {_KEYS[key].__name__}")
    if not (source := table.get("source", "")).strip():
        raise ValueError(f'{name!r} has no source: write "." for the folder of this file')
    if not is_url(source):
        source = str(path.parent / os.path.expanduser(source))
    return NamedDataset(name, source, table.get("format"), table.get("options", {}), str(path))


def require_no_credentials(dataset: NamedDataset) -> None:
    """Refuse to open an entry of a catalogue that holds credentials. It can still be removed."""
    if has_credentials(f"{dataset.source} {dataset.options}"):
        raise UsageError(
            f"{dataset.origin} holds a password or a URL's query for {dataset.name!r}: remove "
            f"that entry with `rollreg datasets remove`. {_NO_SECRETS}"
        )


def add_entry(path: Path, dataset: NamedDataset, *, overwrite: bool) -> None:
    """Add a dataset to a catalogue. Only with `overwrite` may it replace one of that name."""
    options = {key: value for key, value in dataset.options.items() if value is not None}
    entry = {"source": str(dataset.source), "format": dataset.format, "options": options}
    if has_credentials(str(entry)):
        raise UsageError(f"a catalogue cannot hold a password or a URL's query. {_NO_SECRETS}")
    with _editing(path) as names:
        if dataset.name in names and not overwrite:
            raise UsageError(
                f"{path} already names {dataset.name!r}: pass --overwrite to change it"
            )
        _save(path, dataset.name, {key: value for key, value in entry.items() if value})


def remove_entry(path: Path, name: str) -> None:
    """Remove a dataset from a file. Its data is not touched."""
    with _editing(path) as names:
        if name not in names:
            raise unknown_name(f"dataset in {path}:", name, names)
        _save(path, name, None)


@contextmanager
def _editing(path: Path) -> Iterator[list[str]]:
    """Keep other editors out of a file, and yield the names in it."""
    real = path.resolve()
    lock = real.with_name(f".{real.name}.lock")
    try:
        with locked(lock, wait=True):
            try:
                yield [dataset.name for dataset in read_catalogue(path)]
            finally:
                lock.unlink()
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror}") from error


def _save(path: Path, name: str, entry: Mapping[str, Any] | None) -> None:
    path = path.resolve()  # A link to a shared file stays a link.
    text = path.read_bytes().decode("utf-8-sig") if path.exists() else f"version = {VERSION}\n"
    try:
        edited = with_table(text, ("datasets", name), entry).encode()
    except ValueError as error:
        raise OutputError(f"cannot change {name!r} in {path} ({error}): edit it by hand") from error
    write_atomically(path, edited)
