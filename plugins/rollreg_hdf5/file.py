"""An HDF5 file at any `Source`, shared by threads and across a fork.

h5py reads through a file object of rollreg's, which reads by position, so no offset or file lock
is shared with another process. h5py's own lock keeps threads apart, and is held over a fork.
Arrays that lie in one piece are mapped instead, and need neither h5py nor its lock.
"""

import math
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

import rollreg as rr
from rollreg.support import require
from rollreg_hdf5.listing import HDF5_ERRORS, TEXT, Group, Stored, cached_listing, plain

_MAGIC = b"\x89HDF\r\n\x1a\n"
_MAGIC_OFFSETS = (0, *(512 << n for n in range(8)))  # A user's block may come first.
_SUFFIXES, _SMALL_FOLDER = (".hdf5", ".h5"), 100
_WORTH_A_CALL = 1 << 16  # Fewer bytes are not worth a read or a map of their own.


def hdf5_file(source: rr.Source) -> rr.Source:
    """The only HDF5 file of a small folder, by its name; or else the source itself."""
    entries = list(islice(source.iterdir(), _SMALL_FOLDER + 1))
    files = [entry for entry in entries if entry.suffix.lower() in _SUFFIXES]
    return files[0] if len(files) == 1 and len(entries) <= _SMALL_FOLDER else source


def root_passes(source: rr.Source, test: Callable[[Any], bool]) -> bool:
    """Whether it is an HDF5 file, or a folder with one, whose root group passes a test."""
    if not (file := hdf5_file(source)).is_file():
        return False
    with file.reader() as data:
        if not any(data.read(at, 8) == _MAGIC for at in _MAGIC_OFFSETS if at + 8 <= data.size):
            return False
    with Hdf5File(file).opened() as root:
        return test(root)


class Hdf5File:
    """It is opened when first read, and pickles as its path."""

    def __init__(self, source: rr.Source) -> None:
        self.source, self._stamp = source, source.stamp()

    def listing(self) -> Group:
        """All that it holds."""
        if not self.source.is_file():
            raise rr.DataError("expected an HDF5 file, or a folder with just one", self.source)
        return cached_listing(self.source, self.opened)

    def is_mapped(self, array: Stored) -> bool:
        """Whether `rows` costs nothing. Mapping a remote file would download all of it."""
        return array.offset is not None and not self.source.is_remote

    def read(self, array: Stored, start: int = 0, stop: int | None = None) -> rr.Array:
        """Read rows `start:stop`. Text comes as `str`."""
        with self.opened() as root:
            values: rr.Array = root[array.path][start:stop]
        return np.asarray(plain(values)) if array.dtype == TEXT else values

    def rows(self, array: Stored, wanted: rr.Rows) -> tuple[rr.Array, rr.Rows]:
        """Rows that include those wanted, and where each of those is among them."""
        if self.is_mapped(array):
            return self._mapped(array, len(wanted)), wanted
        distinct = np.unique(wanted)
        gap = 1 + _WORTH_A_CALL // max(array.spec.nbytes, 1)
        runs = np.split(distinct, np.flatnonzero(np.diff(distinct) > gap) + 1)
        if len(runs) == 1:
            return self.read(array, distinct[0], distinct[-1] + 1), wanted - distinct[0]
        pieces = [self.read(array, run[0], run[-1] + 1)[run - run[0]] for run in runs]
        return np.concatenate(pieces), distinct.searchsorted(wanted)

    @contextmanager
    def opened(self) -> Iterator[Any]:
        """Yield h5py's root group, and turn its errors into those that name the file."""
        try:
            yield self._root
        except rr.RollregError:
            raise
        except HDF5_ERRORS as error:
            raise rr.DataError(f"cannot be read as HDF5: {error}", self.source) from error

    def require_unchanged(self) -> None:
        """Offsets from one version of a file would give wrong values in another."""
        if self.source.stamp() != self._stamp:
            _ = self.source.size
            raise rr.DataError("changed after it was opened", self.source)

    def _mapped(self, array: Stored, count: int) -> rr.Array:
        size, start = math.prod(array.shape) * np.dtype(array.dtype).itemsize, array.offset or 0
        if start + size > len(self._bytes):
            raise rr.DataError(f"truncated or corrupt: {array.path} ends beyond it", self.source)
        if size < _WORTH_A_CALL or count < array.shape[0] - 1:
            return np.ndarray(array.shape, array.dtype, self._bytes, start)
        # A pass over whole episodes would leave all of the file resident in the lasting map.
        self.require_unchanged()
        with self.source.reader() as file:
            return np.ndarray(array.shape, array.dtype, file.map(start, size))

    @cached_property
    def _bytes(self) -> memoryview:
        self.require_unchanged()
        return self.source.map()

    @cached_property
    def _root(self) -> Any:
        h5py = require("h5py", "hdf5")
        self.require_unchanged()
        with ExitStack() as stack:
            root = stack.enter_context(h5py.File(stack.enter_context(self.source.open("rb")), "r"))
            # The library must not call a file object of Python's after the interpreter has ended.
            weakref.finalize(self, stack.pop_all().close)
        return root

    def __getstate__(self) -> dict[str, Any]:
        return {"source": self.source, "_stamp": self._stamp}
