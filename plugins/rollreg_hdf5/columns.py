"""An HDF5 array as a column."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

import rollreg as rr
from rollreg import codecs
from rollreg.codecs import Bytes, decode_blocks, image_shape
from rollreg.columns import Block
from rollreg_hdf5.file import Hdf5File
from rollreg_hdf5.listing import FIRST_PLUGIN_FILTER, StoredArray

_MIN_UNIT_BYTES = 1 << 18  # Smaller chunks are decoded several at a time, to save calls to h5py.
_BYTES_UNPACKED_AT_ONCE = 1 << 26


class Hdf5Column(rr.Column):
    """The rows of one array.

    Args:
        file: The file that it is in.
        array: An array of numbers or text, or with `frames` one of JPEG or PNG files.
        frames: The spec of the decoded image files.
        swap_channels: Whether to exchange red and blue, if it is a colour camera.
    """

    def __init__(
        self,
        file: Hdf5File,
        array: StoredArray,
        frames: rr.Spec | None = None,
        swap_channels: bool = False,
    ) -> None:
        self.file, self.array, self._is_encoded = file, array, frames is not None
        self.spec = frames or array.spec
        if array.is_numeric and array.shape[3:] == (1,) and "depth" in array.path:
            self.spec = replace(self.spec, kind="image")
        axis = self.spec.channel_axis
        self._is_swapped = swap_channels and axis is not None and self.spec.shape[axis] in (3, 4)
        self.access = "direct" if file.is_mapped(array) and frames is None else "step"

    def __len__(self) -> int:
        return self.array.rows

    def blocks(self, rows: rr.Rows) -> Iterator[Block]:
        if self._is_encoded:
            images = self.file.image_files(self.array, rows)
            blocks = decoded_blocks(images, self.spec, self.file.source)
        else:
            blocks = self.file.blocks(self.array, rows)
        return map(self._swap_red_and_blue, blocks) if self._is_swapped else blocks

    def _swap_red_and_blue(self, block: Block) -> Block:
        frames = block.data[block.take]
        channels = np.moveaxis(frames, self.spec.channel_axis or -1, 0)
        channels[0], channels[2] = channels[2], channels[0].copy()
        return Block(frames, np.arange(len(frames)), block.put)

    def decoded_with(self, row: int) -> range | None:
        """Return the rows of the chunks that hold this one. Uncompressed rows are not cached."""
        array = self.array
        if self._is_encoded and not array.filters:
            return range(row, row + 1)
        if array.is_plain:
            return None
        chunk = array.chunk_rows or 1
        size = chunk * max(1, _MIN_UNIT_BYTES // max(chunk * self.spec.nbytes, 1))
        return range(array.rows)[row - row % size :][:size]

    def decoder_version(self) -> str:
        """Return hdf5plugin's version if the array needs it, as some of its filters are lossy."""
        needs_plugin = max(self.array.filters, default=0) >= FIRST_PLUGIN_FILTER
        return version("hdf5plugin") if needs_plugin else ""

    def files(self, rows: rr.Rows) -> Iterable[rr.Source]:
        return [self.file.source]

    def encoded(self, rows: rr.Rows) -> Sequence[Bytes] | None:
        """Return the rows' image files, if they decode to exactly what the column gives."""
        if not self._is_encoded or self._is_swapped:
            return None
        images = self.file.image_files(self.array, rows)
        fit = all(image_shape(data, self.file.source) == self.spec.shape for data in images)
        return images if fit else None

    def fingerprint(self, rows: rr.Rows) -> object:
        return self.array.path, rows, self._is_swapped


def decoded_blocks(images: Sequence[Bytes], spec: rr.Spec, file: rr.Source) -> Iterator[Block]:
    """Decode image files into blocks of `spec`, which for grey frames may lack the channel axis."""
    shape = spec.fixed_shape
    for pixels, take, put in decode_blocks(images, (*shape, 1)[:3], spec.dtype, file):
        yield Block(pixels.reshape(len(pixels), *shape), take, put)


def for_many_episodes(column: rr.Column) -> rr.Column:
    """Return a quicker column for an array that has the steps of many episodes, if there is one."""
    if not isinstance(column, Hdf5Column):
        return column
    is_one_piece = column.array.offset is not None and not column.file.source.is_remote
    if is_one_piece or not column.array.is_numeric or column.spec.kind == "image":
        return column
    return _Unpacked(column.file, column.array)


class _Unpacked(Hdf5Column):
    """An array whose chunks each span thousands of steps. It is unpacked into the cache once."""

    def __init__(self, file: Hdf5File, array: StoredArray) -> None:
        super().__init__(file, array)
        self.access = "direct"

    def blocks(self, rows: rr.Rows) -> Iterator[Block]:
        self.file.require_unchanged()
        yield Block(self._mapped, rows, np.arange(len(rows)))

    @cached_property
    def _mapped(self) -> rr.Array:
        def unpack(draft: Path) -> None:
            step = max(1, _BYTES_UNPACKED_AT_ONCE // max(self.spec.nbytes, 1))
            with draft.open("wb") as out:
                out.write(codecs.npy_header(self.array.shape, self.spec.dtype))
                for start in range(0, len(self), step):
                    rows = self.file.read(self.array, start, start + step)
                    out.write(codecs.array_bytes(rows.astype(self.spec.dtype, copy=False)))

        path = codecs.cached_file(self.file.source, f"HDF5 array {self.array.path}", unpack)
        return codecs.map_npy(rr.locate(path))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_mapped"}
