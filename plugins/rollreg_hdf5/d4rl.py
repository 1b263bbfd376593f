"""The `d4rl` format: flat arrays, with flags where episodes end."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

import rollreg as rr
from rollreg import codecs
from rollreg.columns import Block
from rollreg_hdf5.episodes import unread_arrays
from rollreg_hdf5.file import Hdf5File, hdf5_file, root_passes
from rollreg_hdf5.listing import TEXT, Stored

LAYOUT = "an HDF5 file with the arrays observations, actions, rewards and terminals"
_REQUIRED = ("observations", "actions", "rewards", "terminals")
_FLAGS = ("terminals", "timeouts")
_METADATA = "metadata/"
_UNPACKED_AT_ONCE = 1 << 26


def is_d4rl(source: rr.Source) -> bool:
    """Whether it is an HDF5 file with those arrays."""
    return root_passes(source, lambda root: all(name in root for name in _REQUIRED))


def open_d4rl(source: rr.Source) -> rr.Dataset:
    """Open a file. An episode ends at either flag; the rows after the last are unfinished."""
    file = Hdf5File(source := hdf5_file(source))
    values, arrays = file.listing().flat(source)
    rows = _count_rows(arrays, source)
    columns, unread = {}, []
    for name, array in arrays.items():
        if not array.is_numeric and array.dtype != TEXT:
            unread.append(name)
        elif name.startswith(_METADATA):
            values[name] = file.read(array)
        elif array.shape[0] == rows:
            columns[name] = _Flat(file, array)
        else:
            unread.append(name)
    ends = np.zeros(rows, bool)
    for name in arrays.keys() & _FLAGS:
        ends |= file.read(arrays[name]).reshape(-1) != 0
    bounds = np.unique([0, *(np.flatnonzero(ends) + 1), rows])
    return rr.Dataset(
        columns,
        np.diff(bounds).tolist(),
        episode_meta=[{"unfinished": not ended} for ended in ends[bounds[1:] - 1].tolist()],
        meta={k.removeprefix(_METADATA): v for k, v in values.items()}
        | unread_arrays(unread, source),
    )


def _count_rows(arrays: dict[str, Stored], source: rr.Source) -> int:
    faults = rr.FaultList()
    rows = arrays["actions"].shape[0] if "actions" in arrays else 0
    for name in (*_REQUIRED, *sorted(arrays.keys() & {"timeouts", "next_observations"})):
        members = [array for key, array in arrays.items() if key.partition("/")[0] == name]
        with faults.catch(field=name):
            if not members or (name in ("actions", *_FLAGS) and name not in arrays):
                raise rr.DataError(f"expected {LAYOUT}", source)
            for array in members:
                single = name not in _FLAGS or array.shape[1:] in ((), (1,))
                if "actions" in arrays and not (
                    array.is_numeric and array.shape[0] == rows and single
                ):
                    problem = f"expected numbers for each of {rows} steps, found {array.shape}"
                    raise rr.DataError(problem, source)
    faults.raise_if_any()
    return rows


class _Flat(rr.Column):
    """A chunk spans thousands of steps, so a chunked array is unpacked into the cache, once."""

    def __init__(self, file: Hdf5File, array: Stored) -> None:
        self._file, self._array, self.spec = file, array, array.spec
        self.access = "direct" if array.is_numeric else "step"

    def __len__(self) -> int:
        return self._array.shape[0]

    def files(self, rows: rr.Rows) -> Iterable[rr.Source]:
        return [self._file.source]

    def blocks(self, rows: rr.Rows) -> Iterator[Block]:
        if self._file.is_mapped(self._array) or not self._array.is_numeric:
            yield Block(*self._file.rows(self._array, rows), np.arange(len(rows)))
        else:
            yield Block(self._unpacked, rows, np.arange(len(rows)))

    @cached_property
    def _unpacked(self) -> rr.Array:
        def unpack(draft: Path) -> None:
            step = max(1, _UNPACKED_AT_ONCE // max(self.spec.nbytes, 1))
            with draft.open("wb") as out:
                out.write(codecs.npy_header(self._array.shape, self.spec.dtype))
                for start in range(0, len(self), step):
                    rows = self._file.read(self._array, start, start + step)
                    out.write(codecs.array_bytes(rows.astype(self.spec.dtype, copy=False)))

        self._file.require_unchanged()
        path = codecs.cached_file(self._file.source, f"HDF5 array {self._array.path}", unpack)
        return codecs.map_npy(rr.locate(path))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_unpacked"}
