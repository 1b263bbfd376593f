"""The fields that are columns of the parquet files."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

import rollreg as rr
from rollreg.codecs import Bytes, decode_images, image_shape
from rollreg.columns import Access, Block, ColumnGroup
from rollreg.support import usable_cpus
from rollreg_lerobot.depth import decode_tiff, is_tiff
from rollreg_lerobot.files import open_parquet
from rollreg_lerobot.index import Entry, Tasks
from rollreg_lerobot.info import TASK, Feature, Info
from rollreg_lerobot.values import from_arrow, images_from_arrow

_KEPT_BYTES = 512 << 20  # The largest field that shuffled reads keep in memory.
_MAX_RECENT = 8  # A row group can be a whole file.
_EPISODE = rr.Spec((), np.int64)


class _RowGroup(NamedTuple):
    """What parquet decodes at once: the dataset's rows from `start` to `stop`."""

    file: int
    number: int
    start: int
    stop: int


class _Kept(NamedTuple):
    """All the steps of a field. Memory is only taken up by those that are `present`."""

    steps: rr.Array
    present: rr.Array


class Tables(ColumnGroup):
    """Parquet decodes a row group at a time, so what was decoded is kept in one of two ways.

    A pass through consecutive rows keeps only the last few groups, and so needs no more memory
    for a larger dataset. Reads of scattered rows fill in one array for the field, from which
    later batches are a single gather.
    """

    def __init__(
        self, info: Info, features: Mapping[str, Feature], entries: Sequence[Entry], tasks: Tasks
    ) -> None:
        self.specs = {name: feature.spec for name, feature in features.items()}
        self._images = {name for name, feature in features.items() if feature.storage == "image"}
        self._root, self._edition, self._tasks = info.root, info.edition, tasks
        self._numbers = np.array([entry.number for entry in entries], np.int64)
        self._episode_starts = np.cumsum([0, *(entry.length for entry in entries)])
        runs = [(file, len(list(own))) for file, own in groupby(entry.table for entry in entries)]
        self._files = [file for file, _ in runs]
        self._file_starts = self._episode_starts[np.cumsum([0, *(count for _, count in runs)])]
        self._recent_count = min(usable_cpus(), _MAX_RECENT) + 1
        self._bounds: dict[int, rr.Rows] = {}
        self._recent: dict[str, list[tuple[_RowGroup, rr.Array]]] = {}
        self._kept: dict[str, _Kept] = {}
        self._whole: set[str] = set()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_bounds": {}, "_recent": {}, "_kept": {}, "_whole": set()}

    def __len__(self) -> int:
        return int(self._file_starts[-1])

    def access(self, field: str) -> Access:
        small = len(self) * self.specs[field].nbytes <= _KEPT_BYTES
        return "direct" if small and field not in self._images else "step"

    def files(self, field: str, rows: rr.Rows) -> Iterable[rr.Source]:
        tables = [self._files[file] for file, _ in partition(self._file_starts, rows)]
        return [*tables, self._tasks.file if field == TASK else self._edition.file]

    def check(self, field: str, rows: rr.Rows, *, deep: bool) -> None:
        for file, _ in partition(self._file_starts, rows):
            self._group_bounds(file)

    def blocks(self, wanted: Mapping[str, rr.Rows]) -> Iterator[tuple[str, Block]]:
        passing, scattered = {}, {}
        for field, rows in wanted.items():
            kept = self._kept.get(field)
            if kept is not None and (field in self._whole or kept.present[rows].all()):
                yield field, Block(kept.steps, rows, np.arange(len(rows)))
            elif self.access(field) == "direct" and not _is_run(rows):
                scattered[field] = rows
            else:
                passing[field] = rows
        if scattered:
            self._keep(scattered)
        for field, rows in scattered.items():
            yield field, Block(self._kept[field].steps, rows, np.arange(len(rows)))
        for field, group, block in self._stored(passing):
            yield field, self._decoded(field, group, block) if field in self._images else block

    def encoded(self, field: str, rows: rr.Rows) -> Sequence[Bytes] | None:
        if field not in self._images:
            return None
        images = np.empty(len(rows), object)
        for _, _, (stored, take, put) in self._stored({field: rows}):
            images[put] = stored[take]
        files, shape = list(map(_content, images)), self.specs[field].shape
        # A grey file of a colour camera would not read back the same elsewhere.
        place = next(iter(self.files(field, rows)))
        usual = all(not is_tiff(file) and image_shape(file, place) == shape for file in files)
        return files if usual else None

    def _keep(self, wanted: Mapping[str, rr.Rows]) -> None:
        missing = {}
        for field, rows in wanted.items():
            if field not in self._kept:
                spec = self.specs[field]
                steps = np.empty((len(self), *spec.fixed_shape), spec.dtype)
                self._kept.setdefault(field, _Kept(steps, np.zeros(len(self), bool)))
            missing[field] = rows[~self._kept[field].present[rows]]
        for field, group, block in self._stored(missing):
            # Threads may do this at once: they write the same values, and only then the marks.
            self._kept[field].steps[group.start : group.stop] = block.data
            self._kept[field].present[group.start : group.stop] = True
        self._whole.update(field for field in missing if self._kept[field].present.all())

    def _decoded(self, field: str, group: _RowGroup, block: Block) -> Block:
        spec, file = self.specs[field], self._files[group.file]
        rows, take = np.unique(block.take, return_inverse=True)
        try:
            images = list(map(_content, block.data[rows]))
            if is_tiff(images[0]):
                pixels = np.stack([decode_tiff(image, spec, file) for image in images])
            else:
                pixels = decode_images(images, spec.fixed_shape, spec.dtype, file)
        except rr.DataError as error:
            error.locate(field=field)
            raise
        return Block(pixels, take, block.put)

    def _stored(self, wanted: Mapping[str, rr.Rows]) -> Iterator[tuple[str, _RowGroup, Block]]:
        """Visit each row group once for all fields. A block's data is all of its group."""
        places: dict[_RowGroup, dict[str, rr.Rows]] = {}
        for field, rows in wanted.items():
            for file, own in partition(self._file_starts, rows):
                bounds = self._group_bounds(file)
                for number, inner in partition(bounds, rows[own]):
                    group = _RowGroup(file, number, *bounds[number : number + 2].tolist())
                    places.setdefault(group, {})[field] = own[inner]
        for group in sorted(places):
            for field, data in self._columns(group, list(places[group])).items():
                put = places[group][field]
                yield field, group, Block(data, wanted[field][put] - group.start, put)

    def _group_bounds(self, file: int) -> rr.Rows:
        """The row at which each of a file's groups starts, and the one at which the last stops."""
        if file not in self._bounds:
            with open_parquet(self._files[file]) as table:
                sizes = [table.metadata.row_group(n).num_rows for n in range(table.num_row_groups)]
            start, stop = self._file_starts[file : file + 2]
            if sum(sizes) != stop - start:
                problem = f"has {sum(sizes)} rows, but the list of episodes gives it {stop - start}"
                raise rr.DataError(problem, self._files[file])
            self._bounds[file] = np.cumsum([start, *sizes])
        return self._bounds[file]

    def _columns(self, group: _RowGroup, fields: Sequence[str]) -> dict[str, rr.Array]:
        found = {
            field: data
            for field in fields
            for other, data in self._recent.get(field, ())
            if other == group
        }
        if missing := [field for field in fields if field not in found]:
            for field, data in self._read(group, missing).items():
                # A new list each time needs no lock, which a fork could inherit while it is held.
                recent = [(group, data), *self._recent.get(field, ())]
                found[field], self._recent[field] = data, recent[: self._recent_count]
        return found

    def _read(self, group: _RowGroup, fields: Sequence[str]) -> dict[str, rr.Array]:
        self._edition.require_unchanged()
        file = self._files[group.file]
        names = {"episode_index", *("task_index" if field == TASK else field for field in fields)}
        with open_parquet(file) as stored:
            table = stored.read_row_group(group.number, sorted(names), use_threads=False)

        def convert(name: str, spec: rr.Spec) -> rr.Array:
            try:
                if name not in table.column_names:
                    raise ValueError("expected this column, but the file lacks it")
                if len(table) != group.stop - group.start:
                    raise ValueError("changed after it was opened")
                if name in self._images:
                    return images_from_arrow(table[name], self._root)
                return from_arrow(table[name], spec)
            except ValueError as error:
                raise rr.DataError(str(error), file, field=name) from error

        rows, found = np.arange(group.start, group.stop), convert("episode_index", _EPISODE)
        expected = self._numbers[self._episode_starts.searchsorted(rows, "right") - 1]
        for at in np.flatnonzero(found != expected)[:1]:
            problem = f"has episode {found[at]} where the list of episodes puts {expected[at]}"
            raise rr.DataError(problem, file)
        return {
            field: self._tasks.texts(convert("task_index", _EPISODE))
            if field == TASK
            else convert(field, self.specs[field])
            for field in fields
        }


def partition(bounds: rr.Rows, rows: rr.Rows) -> Iterator[tuple[int, rr.Rows]]:
    """For each range between neighbouring bounds that has rows: its number, and their positions."""
    owners = bounds.searchsorted(rows, "right") - 1
    order = owners.argsort(kind="stable")
    distinct, firsts = np.unique(owners[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, firsts[1:]), strict=False)


def _is_run(rows: rr.Rows) -> bool:
    return len(rows) > 1 and bool((np.diff(rows) == 1).all())


def _content(image: bytes | rr.Source) -> bytes:
    return image if isinstance(image, bytes) else image.read_bytes()
