"""A Zarr array as a field."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

import rollreg as rr
from rollreg.codecs import FileVersion
from rollreg.columns import PROCESS_CACHE, Block, group_by
from rollreg_zarr.array import ZarrArray
from rollreg_zarr.runs import decode_in_runs

_KEPT_WHOLE = 32 << 20
_SMALLEST_PICTURE = 16


def row_spec(array: ZarrArray, written: rr.Spec | None = None) -> rr.Spec:
    """Describe a row. Frames are often stored as floats here, so those count as images too."""
    shape = array.shape[1:]
    spec = rr.Spec.infer(shape, array.dtype)
    if written is None and spec.dtype.kind == "f" and sorted(shape)[1:2] >= [_SMALLEST_PICTURE]:
        written = rr.Spec.infer(shape, np.uint8)
    return (
        replace(spec, kind=written.kind, channels_first=written.channels_first) if written else spec
    )


class ZarrColumn(rr.Column):
    """Reads the rows of an array that belong to episodes.

    A small array is decoded once, as its chunks are needed, and kept in the cache. Of a large one
    only the wanted rows are decoded, or whole chunks through the cache if its codec cannot do that.

    Args:
        array: The array. Reading a row that it lacks is an error.
        length: The number of steps in all episodes.
        spec: The spec of one row.
        index: The metadata of `episode_ends`, which changes when an episode is added or dropped.
    """

    def __init__(
        self, array: ZarrArray, length: int, spec: rr.Spec, index: FileVersion | None = None
    ) -> None:
        self._array, self._length, self.spec = array, length, spec
        # Chunks can be millions, so each is checked only as it is decoded. The first is watched
        # too, so that rows in memory do not outlive the rewriting of the whole array.
        self._watched = [array.version, *map(FileVersion, array.band_files(0)[:1])]
        self._watched += [index] if index else []
        self._is_small = array.shape[0] * array.row_bytes <= _KEPT_WHOLE
        self.access = "direct" if self._is_small else "step"

    def __len__(self) -> int:
        return self._length

    def blocks(self, rows: rr.Rows) -> Iterator[Block]:
        array = self._array
        for file in self._watched:
            file.require_unchanged()
        self._require_stored(rows)
        if self._is_small:
            yield Block(self._whole_with(rows // array.band_rows), rows, np.arange(len(rows)))
        elif array.decodes_parts:
            yield from decode_in_runs(array, rows)
        else:
            bands, inner = np.divmod(rows, array.band_rows)
            for band, positions in group_by(bands):
                decoded = PROCESS_CACHE.get(self, band, lambda: array.decode(band))  # noqa: B023
                yield Block(decoded, inner[positions], positions)

    def _whole_with(self, bands: rr.Rows) -> rr.Array:
        """Return an array for all the rows, in which at least these bands have been filled in."""
        array, size = self._array, self._array.band_rows

        def allocate() -> tuple[rr.Array, rr.Array]:
            filled = np.zeros(array.shape[0] // size + 1, bool)
            return np.empty(array.shape, self.spec.dtype), filled

        values, filled = PROCESS_CACHE.get(self, "whole", allocate)
        # Threads that fill a band at the same time write the same values, so no lock is needed.
        for band in set(bands[~filled[bands]].tolist()):
            values[band * size : (band + 1) * size] = array.decode(band)
            filled[band] = True
        return values

    def decoded_with(self, row: int) -> range | None:
        """Return the rows of the row's band, unless decoding it is as quick as the cache."""
        if self._array.decodes_quickly:
            return None
        size = self._array.band_rows
        return range(self._length)[row - row % size :][:size]

    def decoder_version(self) -> str:
        return self._array.decoder_version

    def files(self, rows: rr.Rows) -> Iterable[rr.Source]:
        for band in self._bands(rows):
            yield from self._array.band_files(band)
        yield self._array.version.file

    def check(self, rows: rr.Rows, *, deep: bool) -> None:
        faults = rr.FaultList()
        with faults.catch():
            self._require_stored(rows)
        for band in self._bands(rows):
            with faults.catch():
                self._array.check_band(band)
        faults.raise_if_any()

    def fingerprint(self, rows: rr.Rows) -> object:
        return super().fingerprint(rows), self._array.fill_missing

    def _bands(self, rows: rr.Rows) -> list[int]:
        stored = rows[rows < self._array.shape[0]]
        return list(np.unique(stored // self._array.band_rows).tolist())

    def _require_stored(self, rows: rr.Rows) -> None:
        if (stored := self._array.shape[0]) < self._length and (rows >= stored).any():
            problem = f"has {stored} rows, but meta/episode_ends counts {self._length} steps"
            raise rr.DataError(problem, self._array.version.file)
