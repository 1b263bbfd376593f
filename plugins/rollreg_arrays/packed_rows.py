"""The fields that version 2 of `packed` adds, whose rows are image files or LZ4 blocks.

`values` has the rows end to end. Row i of `index` is the offset at which row i starts, and its
CRC-32. One more row of `index` has the offset at which the last one ends.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress

import lz4.frame
import numpy as np
from zlib_ng.zlib_ng import crc32

import rollreg as rr
from rollreg.codecs import BLOCK_BYTES, Bytes, array_bytes, decode_blocks, fits_png
from rollreg.columns import Block
from rollreg_arrays.packed_arrays import ArrayFile, EpisodeShapes, Shape, ShapedColumn

# A row is the blocks of an LZ4 frame. Since no block refers to another, any rows between this
# header and this end mark make a frame, and one call decompresses them all without the GIL.
_LZ4_HEADER, _LZ4_END = bytes.fromhex("04224d18604082"), bytes(4)
_LZ4_BEST_RATIO = 255


def compress_row(step: rr.Array) -> bytes:
    """Return one step's bytes as independent LZ4 blocks of up to 64 KiB each."""
    frame = lz4.frame.compress(
        array_bytes(step),
        block_size=lz4.frame.BLOCKSIZE_MAX64KB,
        block_linked=False,
        store_size=False,
    )
    return bytes(frame[len(_LZ4_HEADER) : -len(_LZ4_END)])


class _ChecksumError(rr.DataError):
    """A row, or its entry in the index, is not what was written."""


class _EncodedColumn(ShapedColumn):
    """A field whose rows are verified, and then decoded by a subclass's `blocks`."""

    access = "step"

    def __init__(
        self, spec: rr.Spec, shapes: EpisodeShapes, values: ArrayFile, index: ArrayFile
    ) -> None:
        index.require((shapes.steps + 1, 2))
        values.require((int(index.take(np.array([shapes.steps]))[0, 0]),))
        super().__init__(spec, shapes, values, index)
        self._index = index
        if shapes.steps:
            # A wrong shape in the manifest has to be refused before it sizes a batch.
            with suppress(_ChecksumError):
                list(self.blocks(np.zeros(1, np.int64)))

    def _verified_rows(self, rows: rr.Rows) -> list[memoryview]:
        own, following = self._index.take(np.concatenate([rows, rows + 1])).reshape(2, -1, 2)
        starts, stops, checksums = own[:, 0], following[:, 0], own[:, 1]
        wrong = (starts < 0) | (stops < starts) | (stops > len(self.values.column))
        if not wrong.any():
            stored = self.values.slices(starts, stops)
            wrong = np.fromiter(map(crc32, stored), np.int64, len(stored)) != checksums
            if not wrong.any():
                return stored
        problem = (
            f"corrupt: row {rows[wrong][0]} does not match its entry in {self._index.file.name}"
        )
        raise _ChecksumError(f"{problem}, which has its place and its CRC", self.values.file)


class ImageColumn(_EncodedColumn):
    """Frames that are stored as JPEG or PNG files."""

    def __init__(
        self, spec: rr.Spec, shapes: EpisodeShapes, values: ArrayFile, index: ArrayFile
    ) -> None:
        if not fits_png(spec):
            raise rr.DataError(f"image files cannot hold {spec}, as packed.json says", values.file)
        super().__init__(spec, shapes, values, index)

    def decoded_with(self, row: int) -> range:
        return range(row, row + 1)

    def encoded(self, rows: rr.Rows) -> Sequence[Bytes]:
        return list(map(bytes, self._verified_rows(rows))) if len(rows) else []

    def blocks(self, rows: rr.Rows) -> Iterator[Block]:
        stored = self._verified_rows(rows)
        for shape, _, _, positions in self._shapes.partition(rows):
            images = [stored[position] for position in positions.tolist()]
            for data, take, put in decode_blocks(images, shape, self.spec.dtype, self.values.file):
                yield Block(data, take, positions[put])


class Lz4Column(_EncodedColumn):
    """Steps that are compressed one by one."""

    def blocks(self, rows: rr.Rows) -> Iterator[Block]:
        stored = self._verified_rows(rows)
        for shape, _, _, positions in self._shapes.partition(rows):
            count = max(1, BLOCK_BYTES // max(1, math.prod(shape) * self.spec.dtype.itemsize))
            for first in range(0, len(positions), count):
                put = positions[first : first + count]
                data = self._decompress([stored[position] for position in put.tolist()], shape)
                yield Block(data, np.arange(len(put)), put)

    def _decompress(self, stored: list[memoryview], shape: Shape) -> rr.Array:
        frame = b"".join([_LZ4_HEADER, *stored, _LZ4_END])
        size = len(stored) * math.prod(shape) * self.spec.dtype.itemsize
        if size <= len(frame) * _LZ4_BEST_RATIO:
            with suppress(RuntimeError):  # What the library raises for data that is not LZ4.
                context = lz4.frame.create_decompression_context()
                data, _, ended = lz4.frame.decompress_chunk(context, frame, size + 1)
                if ended and len(data) == size:
                    return np.frombuffer(data, self.spec.dtype).reshape(len(stored), *shape)
        problem = f"its rows do not decompress to {self.spec.dtype} {shape}, as packed.json says"
        raise rr.DataError(problem, self.values.file)
