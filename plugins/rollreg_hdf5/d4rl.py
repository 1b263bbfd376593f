"""The `d4rl` format: flat arrays, with flags where episodes end."""

import warnings
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

import rollreg as rr
from rollreg import codecs
from rollreg.columns import Block
from rollreg.support import whole_number
from rollreg_hdf5.episodes import report_unread, top_level
from rollreg_hdf5.file import Hdf5File
from rollreg_hdf5.finding import only_file, root_passes
from rollreg_hdf5.listing import TEXT, StoredArray

LAYOUT = "an HDF5 file with the arrays observations, actions, rewards and terminals"
FLAGS = ("terminals", "timeouts")
_REQUIRED = ("observations", "actions", "rewards", "terminals")
_METADATA = "metadata/"
_BYTES_UNPACKED_AT_ONCE = 1 << 26


def is_d4rl(source: rr.Source) -> bool:
    """Return whether it is an HDF5 file with D4RL's four arrays, or a folder with just that."""
    return root_passes(only_file(source), has_flat_arrays)


def has_flat_arrays(root: Any) -> bool:
    """Return whether h5py's root group has the arrays that every D4RL file has."""
    return all(name in root for name in _REQUIRED)


def open_d4rl(source: rr.Source, *, max_episode_steps: int | None = None) -> rr.Dataset:
    """Open a D4RL file. An episode ends at a flag in `terminals` or `timeouts`.

    The rows after the last end are an episode whose `meta["unfinished"]` is true.

    Args:
        source: The file, or a folder with just one.
        max_episode_steps: The environment's time limit, such as 1000 for the MuJoCo tasks. In a
            file without `timeouts`, an episode also ends after so many steps. As in D4RL itself,
            it is not used for a file that has them.

    Raises:
        DataError: The file is damaged, or its arrays differ in length.
    """
    if max_episode_steps is not None:
        max_episode_steps = whole_number("max_episode_steps", max_episode_steps, 1)
    file = Hdf5File(source := only_file(source))
    values, arrays = file.listing().flattened(source)
    rows = _count_rows(arrays, source)
    columns, unread = {}, []
    for name, array in arrays.items():
        if not array.is_numeric and array.dtype != TEXT:
            unread.append(name)
        elif name.startswith(_METADATA):
            values[name] = file.read(array)
        elif array.rows == rows:
            columns[name] = _FlatColumn(file, array)
        else:
            unread.append(name)
    is_last = np.zeros(rows, bool)
    for name in arrays.keys() & FLAGS:
        is_last |= file.read(arrays[name]).reshape(-1) != 0
    if "timeouts" not in arrays:
        _mark_time_limits(is_last, max_episode_steps, source)
    bounds = _bounds(is_last)
    return rr.Dataset(
        columns,
        np.diff(bounds).tolist(),
        episode_meta=[{"unfinished": not ended} for ended in is_last[bounds[1:] - 1].tolist()],
        meta={name.removeprefix(_METADATA): value for name, value in values.items()}
        | report_unread(unread, source),
    )


def _bounds(is_last: rr.Array) -> rr.Rows:
    """Return the row at which each episode starts, and then the number of rows."""
    return np.unique([0, *(np.flatnonzero(is_last) + 1), len(is_last)])


def _mark_time_limits(is_last: rr.Array, limit: int | None, source: rr.Source) -> None:
    if limit is None:
        warnings.warn(
            f"{source}: has no `timeouts`, so episodes that ran out of time are joined to the "
            "next. Give the environment's limit as max_episode_steps=, or -o max_episode_steps=",
            rr.RollregWarning,
            stacklevel=2,
        )
        return
    for start, stop in pairwise(_bounds(is_last).tolist()):
        is_last[start:stop][limit - 1 :: limit] = True


def _count_rows(arrays: dict[str, StoredArray], source: rr.Source) -> int:
    """Return the number of steps, after checking that D4RL's own arrays agree on it."""
    faults = rr.FaultList()
    rows = arrays["actions"].rows if "actions" in arrays else 0
    for name in (*_REQUIRED, *sorted(arrays.keys() & {"timeouts", "next_observations"})):
        members = [array for path, array in arrays.items() if top_level(path) == name]
        with faults.catch(field=name):
            if not members or (name in ("actions", *FLAGS) and name not in arrays):
                raise rr.DataError(f"expected {LAYOUT}", source)
            for array in members if "actions" in arrays else ():
                shape_fits = name not in FLAGS or array.shape[1:] in ((), (1,))
                if not (array.is_numeric and array.rows == rows and shape_fits):
                    problem = f"expected numbers for each of {rows} steps, found {array.shape}"
                    raise rr.DataError(problem, source)
    faults.raise_if_any()
    return rows


class _FlatColumn(rr.Column):
    """An array with the steps of all episodes.

    A chunk spans thousands of steps, so a chunked array is unpacked into the cache, once.
    """

    def __init__(self, file: Hdf5File, array: StoredArray) -> None:
        self._file, self._array, self.spec = file, array, array.spec
        self.access = "direct" if array.is_numeric else "step"

    def __len__(self) -> int:
        return self._array.rows

    def files(self, rows: rr.Rows) -> Iterable[rr.Source]:
        return [self._file.source]

    def blocks(self, rows: rr.Rows) -> Iterator[Block]:
        is_one_piece = self._file.is_mapped(self._array) and not self._array.chunk_rows
        if is_one_piece or not self._array.is_numeric:
            yield from self._file.blocks(self._array, rows)
        else:
            self._file.require_unchanged()
            yield Block(self._unpacked, rows, np.arange(len(rows)))

    @cached_property
    def _unpacked(self) -> rr.Array:
        def unpack(draft: Path) -> None:
            step = max(1, _BYTES_UNPACKED_AT_ONCE // max(self.spec.nbytes, 1))
            with draft.open("wb") as out:
                out.write(codecs.npy_header(self._array.shape, self.spec.dtype))
                for start in range(0, len(self), step):
                    rows = self._file.read(self._array, start, start + step)
                    out.write(codecs.array_bytes(rows.astype(self.spec.dtype, copy=False)))

        path = codecs.cached_file(self._file.source, f"HDF5 array {self._array.path}", unpack)
        return codecs.map_npy(rr.locate(path))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_unpacked"}
