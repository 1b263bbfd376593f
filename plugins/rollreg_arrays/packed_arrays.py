"""The npy files of a `packed` store, and the columns of version 1, which are plain arrays."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from zlib_ng.zlib_ng import crc32

import rollreg as rr
from rollreg.codecs import array_bytes, read_npy_header
from rollreg.columns import Block, NpyColumn, Ranges

_FETCHED_WHOLE = 1 << 20  # One request for a smaller file is cheaper than many for its rows.
_FETCHED_AT_ONCE = 64 << 20

CHECKSUM_BLOCK = 16 << 20
"""The manifest has the CRC-32 of a file up to each multiple of this, and of the whole."""

Shape = tuple[int, ...]


class PlainColumn(NpyColumn):
    """An npy file of a store, which is mapped and has checksums.

    Args:
        file: The file.
        dtype: That of its values.
        running: The CRC-32 of its bytes up to the end of each block. Before rollreg 0.3, the
            whole file was one block.
    """

    def __init__(self, file: rr.Source, dtype: np.dtype[Any], running: Sequence[int]) -> None:
        super().__init__(file, bfloat16=dtype.name == "bfloat16")
        self._file, self._running = file, [0, *running]
        self._npy_header = file.read_ranges([0], read_npy_header(file).offset).tobytes()
        self._verified: set[int] = set()

    def mapped(self) -> rr.Array:
        """Return the whole array. Unlike `array`, this notices if the file is rewritten."""
        return next(self.blocks(np.zeros(0, np.int64))).data

    def verify_checksums(self, rows: rr.Rows) -> None:
        if not len(rows):
            return
        ends = len(self._npy_header) + np.array([rows.min(), rows.max() + 1]) * self.spec.nbytes
        first, last = np.minimum((ends - [0, 1]) // CHECKSUM_BLOCK, len(self._running) - 2).tolist()
        for block in sorted({0, *range(first, last + 1)} - self._verified):  # 0 has the header.
            if self._checksum(block) != self._running[block + 1]:
                raise rr.DataError("corrupt: it fails its CRC", self._file)
            self._verified.add(block)

    def _checksum(self, block: int) -> int:
        """Return the running checksum at a block's end, from the bytes that reads would get."""
        header, size = self._npy_header, len(self) * self.spec.nbytes
        stop = (
            size if block + 2 == len(self._running) else (block + 1) * CHECKSUM_BLOCK - len(header)
        )
        checksum = self._running[block] if block else crc32(header)
        for at in range(max(0, block * CHECKSUM_BLOCK - len(header)), stop, CHECKSUM_BLOCK):
            count = min(CHECKSUM_BLOCK, stop - at)
            if self._file.is_on_disk:
                data = array_bytes(self.mapped())[at : at + count]
            else:
                data = self._file.read_ranges([len(header) + at], count).data
            checksum = crc32(data, checksum)
        return checksum


class ArrayFile:
    """An npy file that is mapped once it is on this machine, and until then read by ranges.

    Attributes:
        file: Where it is.
        column: Its rows, mapped. Reading this fetches all of a remote file.
    """

    def __init__(self, file: rr.Source, dtype: Any, checksums: Sequence[int]) -> None:
        self.file, self._dtype = file, np.dtype(dtype)
        self.column = PlainColumn(file, self._dtype, checksums)
        self._data_start: int | None = None
        if file.is_remote and file.size > _FETCHED_WHOLE:
            header = read_npy_header(file)
            with file.reader() as reader:
                has_ranges = not reader.sequential  # A deflated member of a zip has none.
            if has_ranges and header.dtype.isnative and not header.fortran_order:
                self._data_start = header.offset

    def require(self, shape: Shape) -> None:
        """Raise a `DataError` unless it has this shape, and the dtype that it was opened for."""
        found, dtype = (len(self.column), *self.column.spec.shape), self.column.spec.dtype
        if (found, dtype) != (shape, self._dtype):
            problem = f"expected {self._dtype} {shape}, as packed.json says, found {dtype} {found}"
            raise rr.DataError(problem, self.file)

    @property
    def is_mapped(self) -> bool:
        """Whether it is read through `column` at present, and not by ranges."""
        return self._data_start is None or self.file.is_on_disk

    def take(self, rows: rr.Rows) -> rr.Array:
        """Return these rows as a new array."""
        if self.is_mapped:
            return self.column.mapped().take(rows, axis=0)
        return self.fetch(rows, rows + 1).reshape((len(rows), *self.column.spec.fixed_shape))

    def slices(self, starts: rr.Rows, stops: rr.Rows) -> list[memoryview]:
        """Return the bytes from each start to its stop, of a file that is a flat uint8 array."""
        if starts.min() < 0 or stops.max() > len(self.column) or (stops < starts).any():
            raise rr.DataError("corrupt: the bounds of its rows are out of order", self.file)
        spans: Iterable[tuple[int, int]]
        if self.is_mapped:
            data, spans = (
                self.column.mapped().data,
                zip(starts.tolist(), stops.tolist(), strict=True),
            )
        else:
            data = self.fetch(starts, stops).data
            spans = pairwise(accumulate((stops - starts).tolist(), initial=0))
        return [data[start:stop] for start, stop in spans]

    def fetch(self, starts: rr.Rows, stops: rr.Rows) -> rr.Array:
        """Return the values of the rows from each start to its stop, in one flat array."""
        size = self.column.spec.nbytes
        offsets = (self._data_start or 0) + starts * size
        data: rr.Array = self.file.read_ranges(offsets, (stops - starts) * size)
        return np.asarray(data.view(self._dtype))


class EpisodeShapes:
    """The shape of a field's steps, which may differ between episodes.

    Args:
        shapes: One for each run of steps. A field of one shape needs only one run.
        lengths: The number of steps in each run.

    Attributes:
        steps: The number of steps in all.
        items: The number of values in all.
    """

    def __init__(self, shapes: Sequence[Shape], lengths: Sequence[int]) -> None:
        self._shapes, self._runs = list(shapes), Ranges(lengths)
        sizes = (n * math.prod(shape) for n, shape in zip(lengths, shapes, strict=True))
        self._first_items = list(accumulate(sizes, initial=0))
        self.steps, self.items = self._runs.total, self._first_items[-1]

    def partition(self, rows: rr.Rows) -> Iterator[tuple[Shape, int, rr.Rows, rr.Rows]]:
        """Yield each run's shape, first value's number, wanted steps, and positions in `rows`."""
        if len(self._shapes) == 1:
            yield self._shapes[0], 0, rows, np.arange(len(rows))
            return
        for run, steps, positions in self._runs.partition(rows):
            yield self._shapes[run], self._first_items[run], steps, positions


class ShapedColumn(rr.Column):
    """A field whose steps lie end to end in `values`, with each episode's shape kept elsewhere."""

    def __init__(self, spec: rr.Spec, shapes: EpisodeShapes, *arrays: ArrayFile) -> None:
        self.spec, self._shapes, self._arrays, self.values = spec, shapes, arrays, arrays[0]
        if not all(array.is_mapped for array in arrays):
            self.access = "step"

    def __len__(self) -> int:
        return self._shapes.steps

    def files(self, rows: rr.Rows) -> Iterable[rr.Source]:
        return [array.file for array in self._arrays]

    def fingerprint(self, rows: rr.Rows) -> object:
        # A remote field gets this class or `PlainColumn`, by how much of it the cache has.
        return self.values.column.fingerprint(rows)

    def decoded_with(self, row: int) -> range | None:
        return None  # Reading a row is about as fast as copying it from the decoded cache.

    def _item_spans(self, rows: rr.Rows) -> Iterator[rr.Rows]:
        """Yield the numbers of the first and the last value of some rows, for each run."""
        for shape, first, steps, _ in self._shapes.partition(rows):
            if len(steps) and (size := math.prod(shape)):
                yield first + np.array([steps.min() * size, (steps.max() + 1) * size - 1])


class NumberColumn(ShapedColumn):
    """Numbers whose shape varies, in a flat array; or numbers of any shape in a remote file."""

    def blocks(self, rows: rr.Rows) -> Iterator[Block]:
        values, mapped = self.values, self.values.is_mapped
        if mapped and not self.spec.varies:
            yield from values.column.blocks(rows)
            return
        for shape, first, steps, put in self._shapes.partition(rows):
            size = math.prod(shape)
            if mapped:
                length = int(steps.max()) + 1
                run = values.column.mapped()[first : first + length * size]
                yield Block(run.reshape(length, *shape), steps, put)
                continue
            stride = size if self.spec.varies else 1  # The file's rows in one step.
            count = max(1, _FETCHED_AT_ONCE // max(1, size * self.spec.dtype.itemsize))
            for at in range(0, len(steps), count):
                starts = first + steps[at : at + count] * stride
                data = values.fetch(starts, starts + stride).reshape(len(starts), *shape)
                yield Block(data, np.arange(len(starts)), put[at : at + count])

    def verify_checksums(self, rows: rr.Rows) -> None:
        for span in self._item_spans(rows) if self.spec.varies else [rows]:
            self.values.column.verify_checksums(span)


class TextColumn(ShapedColumn):
    """Texts as UTF-8 bytes in `values`. Text i lies from `bounds[i]` to `bounds[i + 1]`."""

    def __init__(
        self, spec: rr.Spec, shapes: EpisodeShapes, values: ArrayFile, bounds: ArrayFile
    ) -> None:
        bounds.require((shapes.items + 1,))
        values.require((int(bounds.take(np.array([shapes.items]))[0]),))
        super().__init__(spec, shapes, values, bounds)
        self._bounds = bounds

    def blocks(self, rows: rr.Rows) -> Iterator[Block]:
        for shape, first, steps, put in self._shapes.partition(rows):
            size = math.prod(shape)
            texts = self._texts((first + steps[:, None] * size + np.arange(size)).reshape(-1))
            yield Block(np.array(texts, object).reshape(len(put), *shape), np.arange(len(put)), put)

    def verify_checksums(self, rows: rr.Rows) -> None:
        for span in self._item_spans(rows):
            self._bounds.column.verify_checksums(bounds := span + np.array([0, 1]))
            self.values.column.verify_checksums(self._bounds.take(bounds))

    def _texts(self, numbers: rr.Rows) -> list[str]:
        if not len(numbers):
            return []
        starts, stops = self._bounds.take(np.concatenate([numbers, numbers + 1])).reshape(2, -1)
        try:
            return [str(s, "utf-8", "surrogatepass") for s in self.values.slices(starts, stops)]
        except ValueError as error:
            raise rr.DataError(f"corrupt text: {error}", self.values.file) from error
