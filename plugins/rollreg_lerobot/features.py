"""The features as the files store them, which may differ from what `info.json` declares."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import rollreg as rr
from rollreg.codecs import MAX_PIXELS, image_shape, read_format
from rollreg_lerobot.files import open_parquet
from rollreg_lerobot.index import Entry
from rollreg_lerobot.info import (
    CODEC,
    COUNTERS,
    PIXEL_FORMAT,
    TASK,
    TIMESTAMP,
    Feature,
    Info,
    Storage,
)
from rollreg_lerobot.row_places import TableFinder
from rollreg_lerobot.texts import (
    ANNOTATION_PREFIX,
    SUBTASK,
    SUBTASK_INDEX,
    SUBTASKS,
    TEXT_SUFFIX,
    NumberedText,
    TextList,
    tasks_file,
)
from rollreg_lerobot.values import image_bytes, images_from_arrow, leaf_dtype, unnested

MAX_STEP_BYTES = 1 << 30

_FILES_TRIED = 3
_TRUSTED_BYTES = 4 << 20  # A larger declared step is compared with the data on opening,
_MAX_EXCESS = 16  # and is refused if it is this many times the stored one.
_PANDAS_INDEX = "__index_level_0__"
_ROWS_SAMPLED = 64


class StoredFeatures:
    """A dataset's features, as its first table and each camera's first video have them.

    Attributes:
        features: Those that can be read. Each has a spec without open sizes.
        texts: The text fields that are columns of numbers into a list.
        left_out: Why each other feature or column is no field.
        without_videos: The cameras among those that were declared but never recorded.

    Raises:
        DataError: A declared shape is far too large, or a list of texts is damaged.
    """

    def __init__(self, info: Info, entries: Sequence[Entry], finder: TableFinder) -> None:
        self._info, self.left_out = info, dict(info.unreadable)
        self.features, self.without_videos = dict(info.features), list[str]()
        self._table, self._types = _first_table(info, entries, finder)
        self._settle_cameras(entries)
        for name, feature in list(self.features.items()):
            if feature.storage in ("values", "image"):
                self._settle_column(name, feature)
        for name in self._types:
            if name not in (*info.content["features"], TASK, _PANDAS_INDEX):
                self.left_out[name] = "info.json does not declare it"
        for name, feature in self.features.items():
            _require_within_limits(name, feature, info)
        self.texts = dict(self._numbered_texts())

    def _leave_out(self, name: str, reason: str) -> None:
        del self.features[name]
        self.left_out[name] = reason

    def _settle_cameras(self, entries: Sequence[Entry]) -> None:
        cameras = {n: f for n, f in self.features.items() if f.storage == "video"}
        listed = [name for name in cameras if any(name in entry.videos for entry in entries)]
        videos = {name: _first_videos(entries, name) for name in listed}
        for name, feature in cameras.items():
            # With no videos at all, only the tables were downloaded. Reading a camera says so.
            if name not in listed or (not videos[name] and any(videos.values())):
                self.without_videos.append(name)
                self._leave_out(name, "it has no videos")
                continue
            for file in videos[name]:
                with rr.FaultList().catch():  # Reading it raises the fault.
                    stored = read_format(file)
                    shape = stored.height, stored.width, feature.spec.shape[-1]
                    encoding = {CODEC: stored.codec, PIXEL_FORMAT: stored.pixel_format}
                    spec, details = replace(feature.spec, shape=shape), feature.details or {}
                    self.features[name] = Feature("video", spec, {**details, **encoding})
                    break
            if self.features[name].spec.varies:
                self._leave_out(name, "info.json does not give its size, and no video shows it")

    def _settle_column(self, name: str, feature: Feature) -> None:
        if self._table and name not in self._types and name in (TIMESTAMP, *COUNTERS):
            del self.features[name]  # It has no values, so nothing is lost.
            return
        spec = feature.spec
        if feature.storage == "values" and name in self._types:
            dtype = leaf_dtype(self._types[name])
            spec = spec if dtype is None else rr.Spec(spec.shape, dtype)
        if name in self._types and (spec.varies or spec.nbytes > _TRUSTED_BYTES):
            spec = self._measured(name, feature.storage, spec)
        if spec.varies:
            self._leave_out(name, "info.json does not give its shape, and its rows do not agree")
        elif feature.storage == "values":
            self.features[name] = Feature("values", rr.Spec.infer(spec.fixed_shape, spec.dtype))
        else:
            self.features[name] = feature._replace(spec=spec)

    def _measured(self, name: str, storage: Storage, declared: rr.Spec) -> rr.Spec:
        """Fill in a column's open sizes from its first rows, or check that they are as declared."""
        shape = None
        with suppress(ValueError), rr.FaultList().catch():  # Reading it raises the fault.
            rows = self._first_rows(name, _ROWS_SAMPLED if declared.varies else 1)
            if storage == "values":
                shape = unnested(rows).shape[1:]
            else:
                first = image_bytes(images_from_arrow(rows, self._info.root)[0])
                height, width, channels = image_shape(first, self._table)
                shape = height, width, declared.shape[-1] or channels
        if shape is None:
            return declared
        if declared.varies:
            return replace(declared, shape=() if shape == (1,) else shape)
        if math.prod(declared.fixed_shape) > _MAX_EXCESS * math.prod(shape):
            problem = f"declares {declared}, but {self._table} has steps of {shape}"
            raise rr.DataError(problem, self._info.file, field=name)
        return declared

    def _first_rows(self, column: str, count: int) -> Any:
        assert self._table, "only a table that was read has columns"
        with open_parquet(self._table) as table:
            return next(table.iter_batches(count, columns=[column], use_threads=False))[column]

    def _numbered_texts(self) -> Iterator[tuple[str, NumberedText]]:
        numbered = [
            name
            for name, (_, spec, _) in self.features.items()
            if not spec.shape and spec.dtype.kind in "iu"
        ]
        has_task_index = "task_index" in (self._types if self._table else self.features)
        annotations = [name for name in numbered if name.startswith(ANNOTATION_PREFIX)]
        if has_task_index or (annotations and tasks_file(self._info).exists()):
            tasks = TextList(tasks_file(self._info), TASK)
            if has_task_index:
                yield TASK, NumberedText("task_index", tasks)
            for name in annotations:
                if name + TEXT_SUFFIX not in self.features and self._refers_to(name, tasks):
                    yield name + TEXT_SUFFIX, NumberedText(name, tasks)
        subtasks = self._info.root / SUBTASKS
        if SUBTASK_INDEX in numbered and SUBTASK not in self.features and subtasks.exists():
            yield SUBTASK, NumberedText(SUBTASK_INDEX, TextList(subtasks, SUBTASK))

    def _refers_to(self, column: str, tasks: TextList) -> bool:
        """Return whether a column starts with numbers of tasks, and not with scores or the like."""
        if column in self._types:
            with suppress(ValueError), rr.FaultList().catch():
                return not len(tasks.unknown(unnested(self._first_rows(column, _ROWS_SAMPLED))))
        return False


def _first_table(
    info: Info, entries: Sequence[Entry], finder: TableFinder
) -> tuple[rr.Source | None, dict[str, Any]]:
    """Return one of the first tables that can be read, with the Arrow type of each column."""

    def candidates() -> Iterator[rr.Source]:
        yield from _first_few(entry.table for entry in entries)
        if info.is_v3:
            yield from _first_few(finder.all_files())

    for file in candidates():
        with rr.FaultList().catch(), open_parquet(file) as table:  # Reading it raises the fault.
            if table.metadata.num_rows:
                return file, {column.name: column.type for column in table.schema_arrow}
    return None, {}


def _first_videos(entries: Sequence[Entry], camera: str) -> list[rr.Source]:
    """Return a few of a camera's videos that exist. A download often has only some."""
    listed = dict.fromkeys(entry.videos[camera].file for entry in entries if camera in entry.videos)
    if (first := next(iter(listed))).exists():
        return _first_few(listed)
    beside = (file for file in first.parent.glob("*") if file in listed)
    return [file for file in _first_few(listed) if file.exists()] or _first_few(beside)


def _first_few(files: Iterable[rr.Source]) -> list[rr.Source]:
    return list(islice(dict.fromkeys(files), _FILES_TRIED))


def _require_within_limits(name: str, feature: Feature, info: Info) -> None:
    spec = feature.spec
    pixels = spec.fixed_shape[0] * spec.fixed_shape[1] if feature.is_camera else 0
    if spec.nbytes > MAX_STEP_BYTES or pixels > MAX_PIXELS:
        limits = f"{MAX_STEP_BYTES:,} bytes a step or {MAX_PIXELS:,} pixels"
        raise rr.DataError(f"declares {spec}, over the limit of {limits}", info.file, field=name)
