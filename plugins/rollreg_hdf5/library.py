"""Calling h5py, and telling its complaints about a file from failures of the machine."""

import gc
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import rollreg as rr
from rollreg import codecs
from rollreg.support import require

_TRUNCATED = re.compile(r"truncated file: eof = (\d+).*stored_eof = (\d+)")
_OUT_OF_MEMORY = re.compile(r"memory allocation failed|(can't|unable to) allocate memory")


def import_h5py() -> Any:
    """Return the h5py module, or raise a `MissingExtraError` that says how to install it."""
    return _made_safe_to_fork(require("h5py", "hdf5"))


@cache
def _made_safe_to_fork(h5py: Any) -> Any:
    """Make a fork wait for h5py's lock, or the child would hang. h5py 3.14 does so itself."""
    if h5py.version.version_tuple < (3, 14):
        lock = h5py._objects.phil
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return h5py


@contextmanager
def blaming(file: rr.Source, problem: str = "cannot be read as HDF5") -> Iterator[None]:
    """Turn what h5py finds wrong with a file into a `DataError` that names the file.

    A failure of the machine or the network is raised as such. That includes a lack of memory,
    which HDF5 reports only in the words of a plain error.
    """
    try:
        yield
    except rr.RollregError:
        raise
    except Exception as error:
        if _OUT_OF_MEMORY.search(str(error)):
            raise MemoryError(f"{file}: {error}") from error
        if sizes := _TRUNCATED.search(str(error)):
            found, expected = map(int, sizes.groups())
            cause = f"the file is truncated, and has only {found:,} of its {expected:,} bytes"
            raise rr.DataError(f"{problem}: {cause}", file) from error
        with codecs.blaming(file, problem):
            raise


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """Hold h5py's lock, and keep Python's collector from running meanwhile.

    h5py holds its lock while it waits for a remote file, which another thread fetches. If that
    thread collected an h5py object, it would wait for the lock, and both would hang.
    """
    with import_h5py()._objects.phil:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_enabled:
                gc.enable()


def load_filters(filters: Iterable[int], file: rr.Source) -> None:
    """Make HDF5 ready to decompress an array that has these filters, by their registered numbers.

    Raises:
        MissingExtraError: One needs hdf5plugin, which is not installed, or is not even in that.
    """
    is_available = import_h5py().h5z.filter_avail
    for number in filters:
        if not is_available(number):
            require("hdf5plugin", "hdf5")  # Importing it registers Blosc, LZ4, Zstandard and more.
        if not is_available(number):
            raise rr.MissingExtraError(
                f"{file}: is compressed with the HDF5 filter {number}, which neither h5py nor "
                "hdf5plugin has. Install that filter, and name its folder in HDF5_PLUGIN_PATH"
            )
