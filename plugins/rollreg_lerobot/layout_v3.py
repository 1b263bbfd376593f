"""Writing the layout v3.0."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np

import rollreg as rr
from rollreg.codecs import write_clips
from rollreg.support import ordered_map
from rollreg_lerobot.files import open_parquet, parquet, pyarrow
from rollreg_lerobot.index import V3_EPISODES
from rollreg_lerobot.info import TASK, Info, file_name
from rollreg_lerobot.joining import JoinedVideo, joined_videos
from rollreg_lerobot.layout import Layout, Listed, PartVideo
from rollreg_lerobot.statistics import KEYS, MOMENTS, QUANTILES
from rollreg_lerobot.texts import V3_TASKS

_VIDEO_MEGABYTES = 200
_LIST_PATH = V3_EPISODES + "/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"


class V30(Layout):
    """A table for each part, and videos that hold many episodes each."""

    version = "v3.0"
    max_seconds = math.inf
    _data_path = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
    _video_path = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"

    def __init__(self, fps: float, cameras: Sequence[str], existing: Info | None = None) -> None:
        super().__init__(fps, cameras, existing)
        self._first_table = self._first_free(self._data_path)
        # For each camera and episode: the number of its video, and its first frame there.
        self._starts: dict[str, dict[int, tuple[int, int]]] = {}

    def _first_free(self, template: str, camera: str = "") -> int:
        """Return the number of the file after the last that the existing dataset has."""
        if not self._existing:
            return 0
        named = template.replace("{video_key}", camera)
        folder = self._existing.root / named.partition("{")[0].rpartition("/")[0]
        pattern = r"(\d+)".join(map(re.escape, re.split(r"\{[^}]*\}", named)))
        names = (file.relative_to(self._existing.root) for file in folder.glob("**/*"))
        places = [[0, *map(int, m.groups())][-2:] for n in names if (m := re.fullmatch(pattern, n))]
        chunk, file = max(places, default=[0, -1])
        return chunk * self._chunk + min(file + 1, self._chunk)

    def _name(self, template: str, number: int, camera: str = "") -> str:
        return file_name(template, *divmod(number, self._chunk), camera)

    def tables(self, part: int, batch: Any) -> Iterator[tuple[str, Any]]:
        yield self._name(self._data_path, self._first_table + part), batch

    def place_videos(
        self, camera: str, first: int, videos: Iterable[PartVideo], root: Path
    ) -> dict[str, Path]:
        def write(numbered: tuple[int, JoinedVideo]) -> tuple[int, Path, list[int]]:
            number, video = numbered
            if (path := video.draft) is None:
                path = root / self._name(self._video_path, number, camera)
                path.parent.mkdir(parents=True, exist_ok=True)
                write_clips(path, video.clips, self._fps)
            return number, path, video.starts

        files, starts = {}, list[tuple[int, int]]()
        joined = joined_videos((find() for _, find in videos), self._fps, _VIDEO_MEGABYTES * 10**6)
        numbered = enumerate(joined, self._first_free(self._video_path, camera))
        for number, path, own in ordered_map(write, numbered):
            files[self._name(self._video_path, number, camera)] = path
            starts += ((number, start) for start in own)
        self._starts[camera] = dict(enumerate(starts, first))
        return files

    def info(self, episodes: int) -> dict[str, Any]:
        # The sizes at which LeRobot starts a new file when it adds episodes.
        sizes = {"data_files_size_in_mb": 100, "video_files_size_in_mb": _VIDEO_MEGABYTES}
        return super().info(episodes) | ({} if self._existing else sizes)

    def write_episodes(
        self, root: Path, episodes: Iterable[Listed], features: Sequence[str]
    ) -> None:
        number = self._first_free(_LIST_PATH)
        path = root / self._name(_LIST_PATH, number)
        path.parent.mkdir(parents=True)
        with ExitStack() as stack:
            writer, schema = None, self._existing_list_schema()
            for listed in episodes:
                columns = self._list_columns(listed, features)
                columns |= self._place(np.full(len(listed.lengths), number), "meta/episodes/")
                table = _conformed(pyarrow().table(columns), schema)
                writer = writer or stack.enter_context(parquet().ParquetWriter(path, table.schema))
                writer.write_table(table)

    def _existing_list_schema(self) -> Any:
        if not self._existing:
            return None
        with open_parquet((self._existing.root / V3_EPISODES).glob("*/*.parquet")[0]) as table:
            return table.schema_arrow

    def _list_columns(self, listed: Listed, features: Sequence[str]) -> dict[str, Any]:
        first, part, starts, lengths, tasks, records = listed
        numbers = first + np.arange(len(lengths))
        columns = {
            "episode_index": numbers,
            "tasks": tasks,
            "length": lengths,
            **self._place(np.full(len(lengths), self._first_table + part), "data/"),
            "dataset_from_index": starts,
            "dataset_to_index": starts + lengths,
        }
        for camera in self._cameras:
            files, frames = np.transpose([self._starts[camera][n] for n in numbers.tolist()])
            columns |= self._place(files, f"videos/{camera}/")
            columns[f"videos/{camera}/from_timestamp"] = frames / self._fps
            columns[f"videos/{camera}/to_timestamp"] = (frames + lengths) / self._fps
        for name in features:
            values = dict(zip(KEYS, records[name]["values"].swapaxes(0, 1), strict=True))
            values["count"] = records[name]["count"][:, None]
            # LeRobot cannot load a list of episodes of which only some have quantiles.
            keys = (*MOMENTS, "count", *QUANTILES)
            columns |= {f"stats/{name}/{key}": _nested_lists(values[key]) for key in keys}
        return columns

    def _place(self, numbers: rr.Rows, prefix: str) -> dict[str, Any]:
        chunks, files = np.divmod(numbers, self._chunk)
        return {f"{prefix}chunk_index": chunks, f"{prefix}file_index": files}

    def write_tasks(self, root: Path, tasks: Sequence[str]) -> None:
        parquet().write_table(task_table(tasks), root / V3_TASKS)

    def add_existing_episodes(self, root: Path) -> None:
        """Do nothing, since the new episodes are listed in a file of their own."""


def _nested_lists(values: rr.Array) -> Any:
    """Return an array (rows, ...) as a column of lists whose lengths are not part of its type."""
    pa = pyarrow()
    column = pa.array(values.ravel())
    for size in reversed(values.shape[1:]):
        column = pa.ListArray.from_arrays(
            np.arange(0, len(column) + 1, size, dtype=np.int32), column
        )
    return column


def _conformed(table: Any, schema: Any) -> Any:
    """Return a table with the columns of a schema, if one is given: LeRobot loads only one kind."""
    if schema is None:
        return table
    pa, columns = pyarrow(), []
    for field in schema:
        column = pa.nulls(len(table), field.type)
        if field.name in table.column_names:
            with suppress(pa.ArrowException):  # Statistics of another shape are left empty.
                column = table[field.name].cast(field.type, safe=False)
        columns.append(column)
    return pa.Table.from_arrays(columns, schema=schema)


def task_table(texts: Sequence[str], kind: str = TASK) -> Any:
    """Return tasks or subtasks with their text as pandas' index, or LeRobot gives their numbers."""
    number = f"{kind}_index"
    columns = [
        {"name": n, "field_name": n, "pandas_type": type, "numpy_type": dtype, "metadata": None}
        for n, type, dtype in ((number, "int64", "int64"), (kind, "unicode", "object"))
    ]
    pandas = {"index_columns": [kind], "column_indexes": [], "columns": columns}
    values = {number: np.arange(len(texts)), kind: pyarrow().array(texts, "string")}
    return pyarrow().table(values, metadata={"pandas": json.dumps(pandas)})
