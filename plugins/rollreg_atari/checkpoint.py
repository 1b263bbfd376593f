"""One checkpoint of Dopamine's replay buffer: a ring, with a gzipped file for each attribute."""

import re
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

import rollreg as rr
from rollreg.codecs import gunzipped, map_npy, read_pickle
from rollreg.columns import GzippedNpyColumn, Spans

FIELDS = ("observation", "action", "reward", "terminal")
PADDING = 3  # The rows of zeros before each episode, which fill its first frame stack.
FILE_NAME = re.compile(rf"\$store\$_(?:{'|'.join(FIELDS)})_ckpt\.([0-9]+)\.gz")


class EpisodeRows(NamedTuple):
    """Where an episode lies among a checkpoint's written rows, and its metadata."""

    start: int
    length: int
    meta: dict[str, Any]


def stored_columns(
    folder: rr.Source, number: int, last: int | None = None
) -> dict[str, GzippedNpyColumn]:
    """Open each field's file as it is stored, or only its `last` rows. Nothing is inflated yet."""
    columns: dict[str, GzippedNpyColumn] = {}
    faults = rr.FaultList()
    for name in FIELDS:
        with faults.catch(field=name):
            file, is_frame = folder / f"$store$_{name}_ckpt.{number}.gz", name == "observation"
            column = GzippedNpyColumn(file, "image" if is_frame else "array", last=last)
            rows, spec = next(iter(columns.values()), column).stored_rows, column.spec
            fits = len(spec.shape) == 2 and spec.dtype == np.uint8 if is_frame else not spec.shape
            if not fits or column.stored_rows != rows:
                expected = "uint8 (N, H, W)" if is_frame else f"({rows},)"
                found = f"{spec.dtype} {(column.stored_rows, *spec.shape)}"
                raise rr.DataError(f"expected {expected}, found {found}", file)
            columns[name] = column
    faults.raise_if_any()
    return columns


class Checkpoint:
    """The rows that were written to the ring and not yet overwritten, oldest first.

    Attributes:
        columns: Each field's rows, with the padding between episodes.
        rows: How many there are.
        added: How many rows the agent had ever added when it saved this checkpoint.
    """

    def __init__(self, folder: rr.Source, number: int) -> None:
        self._folder, self._number = folder, number
        stored = stored_columns(folder, number)
        self._capacity = len(stored["terminal"])
        self.added = self._add_count()
        self.rows = min(self.added, self._capacity)
        self._oldest = self.added % self._capacity if self.added > self._capacity > 0 else 0
        starts, lengths = [self._oldest, 0], [self.rows - self._oldest, self._oldest]
        self.columns = {name: Spans(column, starts, lengths) for name, column in stored.items()}

    def rows_shared_with(self, earlier: "Checkpoint") -> int:
        """Count the oldest rows that an earlier checkpoint of the same run holds too.

        An agent may save more often than its ring fills. The counts of added rows say where the
        two would overlap, but a logger can restart its count, so the values have to agree as well.
        """
        count = earlier.added - (self.added - self.rows)
        if not 0 < count <= min(self.rows, earlier.rows):
            return 0
        own = np.arange(count)
        compared = dict.fromkeys(FIELDS[1:], own) | {"observation": own[-1:]}
        agree = all(
            np.array_equal(
                self.columns[name].read(rows),
                earlier.columns[name].read(rows + earlier.rows - count),
            )
            for name, rows in compared.items()
        )
        return count if agree else 0

    def episodes(self, first_row: int = 0) -> list[EpisodeRows]:
        """Find the episodes from `first_row` on, without the padding before each."""
        is_end = self.columns["terminal"].read(np.arange(self.rows)) != 0
        is_end[self._marked_ends()] = True
        stops = np.flatnonzero(is_end) + 1
        bounds = np.unique([first_row, *stops[stops > first_row], self.rows])
        paddings = _leading_blanks(self.columns, bounds[:-1], self.rows)
        is_cut = self.added > self.rows or first_row > 0
        episodes = []
        for (start, stop), padding in zip(pairwise(bounds.tolist()), paddings, strict=True):
            if stop > start + padding:
                lost_start = is_cut and start == first_row and padding == 0
                meta = {"unfinished": not is_end[stop - 1], "start_overwritten": lost_start}
                episodes.append(EpisodeRows(start + padding, stop - start - padding, meta))
        return episodes

    def _file(self, attribute: str) -> rr.Source:
        return self._folder / f"{attribute}_ckpt.{self._number}.gz"

    def _add_count(self) -> int:
        """Read how many rows were ever added. Without that file, the ring is taken to be full."""
        file = self._file("add_count")
        if not file.exists():
            return self._capacity
        count = _read_gzipped(file, map_npy)
        if count.size != 1 or count.dtype.kind not in "iu" or count.item() < 0:
            raise rr.DataError(f"expected one count, found {count.dtype} {count.shape}", file)
        return int(count.item())

    def _marked_ends(self) -> rr.Rows:
        """Read the rows at which episodes end even without a terminal, as after a timeout."""
        file = self._file("episode_end_indices")
        if not file.exists():
            return np.empty(0, np.int64)
        places = _read_gzipped(file, _read_collection)
        if not isinstance(places, set | frozenset | list | tuple) or not all(
            isinstance(place, int | np.integer) and 0 <= place < self._capacity for place in places
        ):
            raise rr.DataError(f"expected a set of row numbers below {self._capacity}", file)
        rows = (np.array(list(places), np.int64) - self._oldest) % max(self._capacity, 1)
        return rows[rows < self.rows]


def _read_gzipped(file: rr.Source, read: Callable[[rr.Source], Any]) -> Any:
    """Call `read` on a file's inflated copy. Errors name the file, and not the copy."""
    try:
        return read(gunzipped(file))
    except rr.DataError as error:
        raise rr.DataError(error.faults[0].message, file) from error


def _read_collection(file: rr.Source) -> Any:
    """Read an attribute that Dopamine saved: with numpy if it was an array, else with pickle."""
    is_array = bytes(file.map()[:6]) == np.lib.format.MAGIC_PREFIX
    return map_npy(file).tolist() if is_array else read_pickle(file)


def _leading_blanks(columns: Mapping[str, rr.Column], starts: rr.Rows, rows: int) -> list[int]:
    """Count the rows from each start on, up to `PADDING`, in which every field is zero."""
    heads = np.minimum(starts[:, None] + np.arange(PADDING), rows - 1)
    blank, faults = np.ones(heads.shape, bool), rr.FaultList()
    for name, column in columns.items():
        with faults.catch(field=name):
            values = column.read(heads.reshape(-1))
            blank &= ~values.any(axis=tuple(range(1, values.ndim))).reshape(heads.shape)
    faults.raise_if_any()
    return list(blank.cumprod(1).sum(1).tolist())
