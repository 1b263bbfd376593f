"""Where v2.1 and v3.0 put their files, and how each lists its episodes and tasks."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from rollreg_lerobot.files import parquet, pyarrow
from rollreg_lerobot.index import V2_EPISODES, V2_TASKS, V3_EPISODES, V3_TASKS
from rollreg_lerobot.info import TASK

_CHUNK = 1000  # Files in a folder.
_LISTED_AT_ONCE = 256


class Written(NamedTuple):
    """An episode that has its numbers.

    Attributes:
        number: Its `episode_index`.
        part: The number of its part.
        start: The `index` of its first step.
        length: Its steps.
        tasks: Their texts, in the order in which they first occur.
        stats: Each feature's statistics.
    """

    number: int
    part: int
    start: int
    length: int
    tasks: list[str]
    stats: dict[str, dict[str, Any]]


class Layout(ABC):
    """One version of the layout, for a dataset with these cameras in video."""

    version: str
    data_path: str
    video_path: str

    def __init__(self, fps: float, cameras: Sequence[str]) -> None:
        self._fps, self._cameras = fps, cameras

    @abstractmethod
    def table(self, part: int, episode: int) -> str:
        """The file for an episode's rows."""

    @abstractmethod
    def video(self, camera: str, episode: int) -> str:
        """The file for an episode's frames."""

    @abstractmethod
    def write_lists(self, root: Path, episodes: Iterable[Written], tasks: Sequence[str]) -> None:
        """Write the lists of episodes and of tasks."""

    def info(self, episodes: int) -> dict[str, Any]:
        """What `info.json` says of the layout."""
        return {
            "codebase_version": self.version,
            "chunks_size": _CHUNK,
            "data_path": self.data_path,
            "video_path": self.video_path if self._cameras else None,
        }


class V21(Layout):
    """A table and a video for each episode."""

    version = "v2.1"
    data_path = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
    video_path = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"

    def table(self, part: int, episode: int) -> str:
        return self.data_path.format(episode_chunk=episode // _CHUNK, episode_index=episode)

    def video(self, camera: str, episode: int) -> str:
        chunk = episode // _CHUNK
        return self.video_path.format(episode_chunk=chunk, episode_index=episode, video_key=camera)

    def info(self, episodes: int) -> dict[str, Any]:
        videos, chunks = episodes * len(self._cameras), -(-episodes // _CHUNK)
        return super().info(episodes) | {"total_videos": videos, "total_chunks": chunks}

    def write_lists(self, root: Path, episodes: Iterable[Written], tasks: Sequence[str]) -> None:
        with (
            (root / V2_EPISODES).open("w") as listing,
            (root / "meta/episodes_stats.jsonl").open("w") as stats,
        ):
            for episode in episodes:
                key = {"episode_index": episode.number}
                listing.write(_line(key | {"tasks": episode.tasks, "length": episode.length}))
                stats.write(_line(key | {"stats": episode.stats}))
        with (root / V2_TASKS).open("w") as file:
            file.writelines(_line({"task_index": n, TASK: text}) for n, text in enumerate(tasks))


class V30(Layout):
    """A table for each part. A video for each episode keeps LeRobot's float timestamps exact."""

    version = "v3.0"
    data_path = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
    video_path = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"

    def table(self, part: int, episode: int) -> str:
        return self.data_path.format(**_place(part))

    def video(self, camera: str, episode: int) -> str:
        return self.video_path.format(video_key=camera, **_place(episode))

    def info(self, episodes: int) -> dict[str, Any]:
        # The sizes at which LeRobot starts a new file when it adds episodes.
        return super().info(episodes) | {
            "data_files_size_in_mb": 100,
            "video_files_size_in_mb": 200,
        }

    def write_lists(self, root: Path, episodes: Iterable[Written], tasks: Sequence[str]) -> None:
        path = root / V3_EPISODES / "chunk-000/file-000.parquet"
        path.parent.mkdir(parents=True)
        rows: Iterator[dict[str, Any]] = map(self._row, episodes)
        with ExitStack() as stack:
            writer = None
            while batch := list(islice(rows, _LISTED_AT_ONCE)):
                table = pyarrow().Table.from_pylist(batch)
                writer = writer or stack.enter_context(parquet().ParquetWriter(path, table.schema))
                writer.write_table(table)
        parquet().write_table(_task_table(tasks), root / V3_TASKS)

    def _row(self, episode: Written) -> dict[str, Any]:
        row = {
            "episode_index": episode.number,
            "tasks": episode.tasks,
            "length": episode.length,
            **_place(episode.part, "data/"),
            "dataset_from_index": episode.start,
            "dataset_to_index": episode.start + episode.length,
        }
        for camera in self._cameras:
            row |= _place(episode.number, f"videos/{camera}/")
            row[f"videos/{camera}/from_timestamp"] = 0.0
            row[f"videos/{camera}/to_timestamp"] = episode.length / self._fps
        for name, entry in episode.stats.items():
            row |= {f"stats/{name}/{key}": value for key, value in entry.items()}
        return row | _place(0, "meta/episodes/")


LAYOUTS: Mapping[str, type[Layout]] = {V30.version: V30, V21.version: V21}


def _place(number: int, prefix: str = "") -> dict[str, int]:
    return {f"{prefix}chunk_index": number // _CHUNK, f"{prefix}file_index": number % _CHUNK}


def _line(value: Any) -> str:
    return json.dumps(value) + "\n"


def _task_table(tasks: Sequence[str]) -> Any:
    """LeRobot takes the text from pandas' index, and silently gives numbers if it is a column."""
    columns = [
        {"name": n, "field_name": n, "pandas_type": kind, "numpy_type": dtype, "metadata": None}
        for n, kind, dtype in (("task_index", "int64", "int64"), (TASK, "unicode", "object"))
    ]
    pandas = {"index_columns": [TASK], "column_indexes": [], "columns": columns}
    values = {"task_index": list(range(len(tasks))), TASK: list(tasks)}
    return pyarrow().table(values, metadata={"pandas": json.dumps(pandas)})
