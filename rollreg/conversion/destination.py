"""Refusing a destination where writing would fail, or would destroy the user's files."""

import filecmp
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rollreg.conversion import receipt
from rollreg.errors import DataError, OutputError, UsageError, WrongTypeError
from rollreg.formats.writer import Splits
from rollreg.sources.credentials import without_credentials
from rollreg.sources.locating import is_url
from rollreg.sources.source import is_litter
from rollreg.support.names import abridged


def resolve_destination(dest: str | os.PathLike[str]) -> Path:
    """Return the real path to write, so that a link leads to the new output as to the old."""
    if not isinstance(dest, str | os.PathLike):
        raise WrongTypeError(
            f"convert(data, dest, format) takes a path as dest, not {type(dest).__name__}"
        )
    if is_url(dest):
        url = without_credentials(dest)
        raise UsageError(f"cannot write to {url}: convert to a local path, and upload that")
    return Path(dest).expanduser().resolve()


def require_usable(dest: Path, splits: Splits, single_file: bool) -> None:
    """Refuse a destination that holds the source, or that a rename cannot replace."""
    for place in _source_places(splits) if dest.exists() else ():
        if (real := Path(place).resolve()).is_relative_to(dest):
            raise OutputError(f"{dest} is or contains the source {place}: choose another place")
        if dest.is_relative_to(real) and dest.is_file() and not receipt.Receipt.read(dest):
            raise OutputError(
                f"{dest} exists within the source, and rollreg did not write it: "
                "choose another name, or move that file"
            )
    if dest.exists() and (not dest.is_file() if single_file else not dest.is_dir()):
        needed = "file" if single_file else "folder"
        raise OutputError(f"{dest} exists, and is not a {needed} as this output is")
    if os.path.ismount(dest) or Path.cwd().is_relative_to(dest):
        raise OutputError(
            f"{dest} is a mount point or holds the working folder, so it cannot be swapped for "
            "the finished output: name a new folder inside it"
        )
    above = next(folder for folder in dest.parents if folder.exists())
    if not above.is_dir() or not os.access(above, os.W_OK):
        advice = "name a new folder inside it" if dest.is_dir() else "choose another place"
        raise OutputError(f"{dest} is made in {above}, which is not a writable folder: {advice}")


def _source_places(splits: Splits) -> set[str]:
    places = set()
    for dataset in splits.values():
        if dataset.origin:
            places.add(str(dataset.origin.source))
        view = dataset.view
        first_rows = view.table.starts[view.table.lengths > 0]
        for field in view.fields.values():
            with suppress(DataError):  # Writing raises it again, or skips the episode.
                places.update(map(str, field.column.files(first_rows)))
    return {place for place in places if not is_url(place)}


def files_in(folder: Path) -> Iterator[str]:
    """Yield the relative path of every file and link below a folder."""
    for parent, folders, names in os.walk(folder):
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        yield from (os.path.relpath(os.path.join(parent, name), folder) for name in names + links)


def has_files_of(output: Path, other: Path) -> bool:
    """Return whether a folder has every file of another, byte for byte, or a file equals one."""
    names = list(files_in(other)) if other.is_dir() else [""]
    pairs = ((output / name, other / name) for name in names)
    return all(own.is_file() and filecmp.cmp(own, theirs, shallow=False) for own, theirs in pairs)


def _is_system_file(path: str) -> bool:
    """Return whether a file manager left the file behind, as macOS does `.DS_Store`."""
    return any(map(is_litter, path.split(os.sep)))


def is_occupied(dest: Path) -> bool:
    """Return whether replacing the destination would lose a file."""
    return not all(map(_is_system_file, files_in(dest))) if dest.is_dir() else dest.exists()


def require_replaceable(dest: Path, overwrite: bool) -> None:
    """Refuse to replace output unasked, or a folder that has other people's files in it."""
    if not is_occupied(dest):
        return
    if dest.is_dir():
        earlier = receipt.Receipt.read(dest)
        own = {receipt.NAME, *earlier.sizes} if earlier else set()
        if foreign := sorted(f for f in files_in(dest) if f not in own and not _is_system_file(f)):
            raise OutputError(
                f"{dest} exists and holds files that rollreg did not write, which even --overwrite "
                f"never deletes: {abridged(foreign)}. Move them, or choose another folder"
            )
    if not overwrite:
        raise OutputError(
            f"{dest} exists, and is not the finished result of this conversion. "
            "Pass --overwrite (overwrite=True) to replace it"
        )
