"""Finding HDF5 files in a folder, and looking into one quickly to tell its layout."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from typing import Any

import rollreg as rr
from rollreg.support import SPLIT_NAMES, natural_key
from rollreg_hdf5.file import Hdf5File

SUFFIXES = (".hdf5", ".h5")

_MAGIC = b"\x89HDF\r\n\x1a\n"
_MAGIC_OFFSETS = (0, *(512 << n for n in range(8)))  # A user block may come first.
_SMALL_FOLDER, _ENTRIES_SNIFFED, _FILES_SNIFFED = 100, 1000, 5


def named_like_hdf5(entries: Iterable[rr.Source]) -> list[rr.Source]:
    """Return the entries whose suffix is HDF5's, but for hidden ones, in natural order."""
    files = (e for e in entries if e.suffix.lower() in SUFFIXES and not e.name.startswith("."))
    return sorted(files, key=natural_key)


def only_file(source: rr.Source) -> rr.Source:
    """Return the one HDF5 file of a small folder. Any other source is returned as it is."""
    entries = list(islice(source.iterdir(), _SMALL_FOLDER + 1))
    files = named_like_hdf5(entries)
    return files[0] if len(files) == 1 and len(entries) <= _SMALL_FOLDER else source


def all_files(source: rr.Source) -> list[rr.Source]:
    """Return the source if it is a file, or else the HDF5 files that lie directly in it."""
    return [source] if source.is_file() else named_like_hdf5(source.iterdir())


def first_files(source: rr.Source) -> list[rr.Source]:
    """Return a few of `all_files` to sniff, without listing all of a large folder."""
    if source.is_file():
        return [source]
    return named_like_hdf5(islice(source.iterdir(), _ENTRIES_SNIFFED))[:_FILES_SNIFFED]


def split_folders(source: rr.Source) -> list[str]:
    """Return the folders in a source, if all are named like splits and no HDF5 file lies beside."""
    if first_files(source) or not source.has_only_folders(lambda f: f.name in SPLIT_NAMES):
        return []
    return source.folders(rr.Source.is_dir)


def has_signature(file: rr.Source) -> bool:
    """Return whether it is a file that starts as HDF5 does."""
    if not file.is_file():
        return False
    with file.reader() as data:
        return any(data.read(at, 8) == _MAGIC for at in _MAGIC_OFFSETS if at + 8 <= data.size)


def root_passes(file: rr.Source, test: Callable[[Any], bool]) -> bool:
    """Return whether it is an HDF5 file for whose root group, as h5py's, `test` is true."""
    if not has_signature(file):
        return False
    with Hdf5File(file).opened() as root:
        return test(root)


def first_sound_passes(files: Iterable[rr.Source], test: Callable[[Any], bool]) -> bool:
    """Like `root_passes` for the first file that opens, so that a damaged one hides no others."""
    for file in files:
        with suppress(rr.DataError):
            if has_signature(file):
                return root_passes(file, test)
    return False


def member_names(group: Any, name: str) -> Iterable[str]:
    """Return the names in a member of h5py's group, which are none unless it is a group too."""
    member = group.get(name)
    return member.keys() if hasattr(member, "keys") else ()
