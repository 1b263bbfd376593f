"""The fields that are columns of the parquet files."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

import rollreg as rr
from rollreg.codecs import Bytes, decode_blocks, image_shape
from rollreg.columns import PROCESS_CACHE, Access, Block, ColumnGroup
from rollreg.support import usable_cpus
from rollreg_lerobot.depth import decode_tiff, is_tiff
from rollreg_lerobot.info import NUMBER, TEXT, Feature, Info
from rollreg_lerobot.language import language_from_arrow
from rollreg_lerobot.row_places import Chunk, RowPlaces
from rollreg_lerobot.texts import NumberedText
from rollreg_lerobot.values import image_bytes, images_from_arrow

# Shuffled reads of a larger field go through the decoded cache on disk, which all processes share.
_DIRECT_BYTES = 32 << 20
# The most that the fields of one shuffled read may take if they are kept whole.
_KEPT_BYTES = PROCESS_CACHE.limit * 3 // 4
_LONG_RUN = 128  # Rows in runs of this length are read in order, as by the decoded cache.
_MAX_RECENT = 8  # Chunks of a field. One can be a whole file.


@dataclass(frozen=True)
class _DecodedChunk:
    """A field's steps in one chunk. For a camera they are image files, which `nbytes` counts."""

    chunk: Chunk
    steps: rr.Array
    nbytes: int


@dataclass
class _WholeField:
    """All the steps of a field, filled in as they are read. Only those `present` take up memory."""

    steps: rr.Array
    present: rr.Array
    complete: bool = False

    @property
    def nbytes(self) -> int:
        return self.steps.nbytes + self.present.nbytes

    def has(self, rows: rr.Rows) -> bool:
        return self.complete or bool(self.present[rows].all())


class Tables(ColumnGroup):
    """The columns of a dataset's parquet files.

    Parquet decodes a chunk of rows at a time, so the cache keeps what was decoded in one of two
    ways. A pass through consecutive rows keeps only the last few chunks, and so needs no more
    memory for a larger dataset. Reads of scattered rows fill in one array for the field, from
    which later batches are a single gather.

    Args:
        info: The dataset's `info.json`.
        rows: Where the dataset's rows are.
        features: The fields that are columns.
        texts: The text fields that are looked up from columns of numbers.
    """

    def __init__(
        self,
        info: Info,
        rows: RowPlaces,
        features: Mapping[str, Feature],
        texts: Mapping[str, NumberedText],
    ) -> None:
        self.specs = {name: f.spec for name, f in features.items()} | dict.fromkeys(texts, TEXT)
        self._images = {name for name, feature in features.items() if feature.storage == "image"}
        self._language = {n for n, feature in features.items() if feature.storage == "language"}
        self._root, self._version, self._texts = info.root, info.version, texts
        self._rows = rows
        self._recent_count = min(usable_cpus(), _MAX_RECENT) + 1

    def __len__(self) -> int:
        return len(self._rows)

    def access(self, field: str) -> Access:
        return "direct" if self._fit([field], _DIRECT_BYTES) else "step"

    def _fit(self, fields: Collection[str], limit: int) -> bool:
        """Return whether these fields can be kept whole in so many bytes."""
        are_plain = self._images.isdisjoint(fields) and self._language.isdisjoint(fields)
        return are_plain and len(self) * sum(self.specs[f].nbytes + 1 for f in fields) <= limit

    def decoded_with(self, field: str, row: int) -> range:
        return self._rows.run_decoded_with(row)

    def files(self, field: str, rows: rr.Rows) -> Iterable[rr.Source]:
        texts = [self._texts[field].listed.file] if field in self._texts else []
        return [*self._rows.files(rows), *texts, self._version.file]

    def check(self, field: str, rows: rr.Rows, *, deep: bool) -> None:
        self._rows.require_found(rows)

    def blocks(self, wanted: Mapping[str, rr.Rows]) -> Iterator[tuple[str, Block]]:
        passing, scattered = {}, {}
        small = [field for field in wanted if self._fit([field], _KEPT_BYTES)]
        keepable = small if self._fit(small, _KEPT_BYTES) else []
        for field, rows in wanted.items():
            whole: _WholeField | None = PROCESS_CACHE.find(self, ("whole", field))
            if whole and whole.has(rows):
                yield field, Block(whole.steps, rows, np.arange(len(rows)))
            elif field in keepable and not _is_in_order(rows):
                scattered[field] = rows
            else:
                passing[field] = rows
        for field, filled in self._filled(scattered).items():
            yield field, Block(filled.steps, scattered[field], np.arange(len(scattered[field])))
        for field, chunk, block in self._stored(passing):
            if field in self._images:
                yield from ((field, part) for part in self._pixels(field, block, chunk.table.file))
            else:
                yield field, block

    def encoded(self, field: str, rows: rr.Rows) -> Sequence[Bytes] | None:
        if field not in self._images:
            return None
        images, shape = np.empty(len(rows), object), self.specs[field].shape
        for _, chunk, (stored, take, put) in self._stored({field: rows}):
            for position, image in zip(put, map(image_bytes, stored[take]), strict=True):
                # A grey file of a colour camera would not read back the same elsewhere.
                if is_tiff(image) or image_shape(image, chunk.table.file) != shape:
                    return None
                images[position] = image
        return list(images)

    def _pixels(self, field: str, stored: Block, file: rr.Source) -> Iterator[Block]:
        """Decode a block of image files."""
        spec, order = self.specs[field], stored.take.argsort(kind="stable")
        try:
            images = list(map(image_bytes, stored.data[stored.take[order]]))
            if is_tiff(images[0]):
                pixels = np.stack([decode_tiff(image, spec, file) for image in images])
                yield Block(pixels, np.arange(len(images)), stored.put[order])
                return
            for pixels, take, put in decode_blocks(images, spec.fixed_shape, spec.dtype, file):
                yield Block(pixels, take, stored.put[order[put]])
        except rr.DataError as error:
            error.locate(field=field)
            raise

    def _filled(self, wanted: Mapping[str, rr.Rows]) -> dict[str, _WholeField]:
        """Return each field as one array, after filling in the chunks that have these rows."""
        wholes = {field: self._whole(field) for field in wanted}
        missing = {
            field: self._rows.decoded_with(rows[~wholes[field].present[rows]])
            for field, rows in wanted.items()
        }
        for field, _, (steps, take, put) in self._stored(missing):
            # Threads may do this at once: they write the same values, and only then the marks.
            wholes[field].steps[missing[field][put]] = steps[take]
            wholes[field].present[missing[field][put]] = True
        for whole in wholes.values():
            whole.complete = bool(whole.present.all())
        return wholes

    def _whole(self, field: str) -> _WholeField:
        def allocate() -> _WholeField:
            steps = np.empty((len(self), *self.specs[field].fixed_shape), self.specs[field].dtype)
            return _WholeField(steps, np.zeros(len(self), bool))

        return PROCESS_CACHE.get(self, ("whole", field), allocate)

    def _stored(self, wanted: Mapping[str, rr.Rows]) -> Iterator[tuple[str, Chunk, Block]]:
        """Visit each chunk once for all fields. A block's data is all of its chunk."""
        visits: dict[Chunk, dict[str, tuple[rr.Rows, rr.Rows]]] = {}
        last_rows, places = None, []
        for field, rows in wanted.items():
            if last_rows is None or not np.array_equal(rows, last_rows):
                last_rows, places = rows, list(self._rows.chunks_of(rows))
            for chunk, take, put in places:
                visits.setdefault(chunk, {})[field] = take, put
        for chunk, fields in visits.items():
            for field, steps in self._steps(chunk, list(fields)).items():
                yield field, chunk, Block(steps, *fields[field])

    def _steps(self, chunk: Chunk, fields: Sequence[str]) -> dict[str, rr.Array]:
        """Return some fields of a chunk, decoding those that were not decoded lately."""
        steps = {
            field: decoded.steps
            for field in fields
            for decoded in self._recent(field)
            if decoded.chunk == chunk
        }
        if missing := [field for field in fields if field not in steps]:
            for field, decoded in self._decode(chunk, missing):
                recent = (decoded, *self._recent(field))[: self._recent_count]
                PROCESS_CACHE.put(self, ("recent", field), recent)
                steps[field] = decoded.steps
        return steps

    def _recent(self, field: str) -> tuple[_DecodedChunk, ...]:
        return PROCESS_CACHE.find(self, ("recent", field)) or ()

    def _decode(self, chunk: Chunk, fields: Sequence[str]) -> Iterator[tuple[str, _DecodedChunk]]:
        self._version.require_unchanged(now=True)
        table, texts = chunk.table, self._texts
        columns = {field: texts[field].column if field in texts else field for field in fields}
        rows = table.read(chunk.number, sorted(set(columns.values())))
        for field, column in columns.items():
            if field in texts:
                steps = texts[field].listed.texts(table.convert(rows, column, NUMBER))
            elif field in self._language:
                with table.blaming_column(column):
                    steps = language_from_arrow(rows[column], column)
            elif field in self._images:
                with table.blaming_column(column):
                    steps = images_from_arrow(rows[column], self._root)
            else:
                steps = table.convert(rows, column, self.specs[field])
            yield field, _DecodedChunk(chunk, steps, max(steps.nbytes, rows[column].nbytes))


def _is_in_order(rows: rr.Rows) -> bool:
    """Return whether the rows are one run, or a few long ones."""
    return len(rows) > 1 and int(np.count_nonzero(np.diff(rows) != 1)) * _LONG_RUN < len(rows)
