"""Where v2.1 and v3.0 put their files, and how each lists its episodes and tasks."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, NamedTuple

from rollreg.codecs import Clip, write_clips
from rollreg.support import ordered_map
from rollreg_lerobot.files import parquet, pyarrow
from rollreg_lerobot.index import V2_EPISODES, V3_EPISODES
from rollreg_lerobot.info import TASK
from rollreg_lerobot.joining import EpisodeVideo, joinable_runs
from rollreg_lerobot.stated_statistics import V2_STATISTICS
from rollreg_lerobot.texts import V2_TASKS, V3_TASKS

_CHUNK = 1000  # Files in a folder.
_LISTED_AT_ONCE = 256
_VIDEO_MEGABYTES = 200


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
    """One version of the layout, for a dataset with these cameras in video.

    Attributes:
        version: Its name in `info.json`.
        data_path: The template for the names of tables.
        video_path: The template for the names of videos.
        joins_videos: Whether a video may hold several episodes.
        has_quantiles: Whether an episode's statistics have to have quantiles.
        max_seconds: An episode's timestamps have to stay below this.
    """

    version: str
    data_path: str
    video_path: str
    joins_videos: bool
    has_quantiles: bool
    max_seconds: float

    def __init__(self, fps: float, cameras: Sequence[str]) -> None:
        self._fps, self._cameras = fps, cameras

    @abstractmethod
    def table(self, part: int, episode: int) -> str:
        """Return the path in the dataset of the file for an episode's rows."""

    @abstractmethod
    def place_videos(
        self, camera: str, videos: Iterable[Path | list[Clip]], root: Path
    ) -> dict[str, Path]:
        """Return the file for each path in the dataset, given a camera's video of each episode.

        That is a part's file or, with `joins_videos`, perhaps the source's clips. Any new files
        are written into `root`. Call this for each camera before `write_lists`.
        """

    @abstractmethod
    def write_lists(self, root: Path, episodes: Iterable[Written], tasks: Sequence[str]) -> None:
        """Write the lists of episodes and of tasks."""

    def info(self, episodes: int) -> dict[str, Any]:
        """Return what `info.json` says of the layout."""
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
    joins_videos = False
    has_quantiles = False
    max_seconds = 1024  # From there on, float32 is too coarse for LeRobot's check of timestamps.

    def table(self, part: int, episode: int) -> str:
        return self.data_path.format(episode_chunk=episode // _CHUNK, episode_index=episode)

    def place_videos(
        self, camera: str, videos: Iterable[Path | list[Clip]], root: Path
    ) -> dict[str, Path]:
        name = partial(self.video_path.format, video_key=camera)
        return {
            name(episode_chunk=number // _CHUNK, episode_index=number): video
            for number, video in enumerate(videos)
            if isinstance(video, Path)
        }

    def info(self, episodes: int) -> dict[str, Any]:
        videos, chunks = episodes * len(self._cameras), -(-episodes // _CHUNK)
        return super().info(episodes) | {"total_videos": videos, "total_chunks": chunks}

    def write_lists(self, root: Path, episodes: Iterable[Written], tasks: Sequence[str]) -> None:
        with (
            (root / V2_EPISODES).open("w") as listing,
            (root / V2_STATISTICS).open("w") as stats,
        ):
            for episode in episodes:
                key = {"episode_index": episode.number}
                listing.write(_line(key | {"tasks": episode.tasks, "length": episode.length}))
                stats.write(_line(key | {"stats": episode.stats}))
        with (root / V2_TASKS).open("w") as file:
            file.writelines(_line({"task_index": n, TASK: text}) for n, text in enumerate(tasks))


class V30(Layout):
    """A table for each part, and videos that hold many episodes each."""

    version = "v3.0"
    data_path = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
    video_path = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
    joins_videos = True
    has_quantiles = True  # LeRobot cannot load a list of episodes of which only some have them.
    max_seconds = math.inf

    def __init__(self, fps: float, cameras: Sequence[str]) -> None:
        super().__init__(fps, cameras)
        # For each camera and episode: the number of its video, and its first frame there.
        self._starts: dict[str, list[tuple[int, int]]] = {}

    def table(self, part: int, episode: int) -> str:
        return self.data_path.format(**_place(part))

    def place_videos(
        self, camera: str, videos: Iterable[Path | list[Clip]], root: Path
    ) -> dict[str, Path]:
        def join(numbered: tuple[int, list[EpisodeVideo]]) -> tuple[str, Path, list[int]]:
            number, run = numbered
            name = self.video_path.format(video_key=camera, **_place(number))
            if len(run) == 1 and run[0].draft:
                return name, run[0].draft, [0]
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            write_clips(root / name, [clip for video in run for clip in video.clips], self._fps)
            return name, root / name, [0, *accumulate(video.length for video in run[:-1])]

        files, self._starts[camera] = {}, []
        episodes = (
            EpisodeVideo.of_draft(v) if isinstance(v, Path) else EpisodeVideo(v) for v in videos
        )
        runs = enumerate(joinable_runs(episodes, self._fps, _VIDEO_MEGABYTES * 10**6))
        for number, (name, file, starts) in enumerate(ordered_map(join, runs)):
            files[name] = file
            self._starts[camera] += ((number, start) for start in starts)
        return files

    def info(self, episodes: int) -> dict[str, Any]:
        # The sizes at which LeRobot starts a new file when it adds episodes.
        return super().info(episodes) | {
            "data_files_size_in_mb": 100,
            "video_files_size_in_mb": _VIDEO_MEGABYTES,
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
            number, start = self._starts[camera][episode.number]
            row |= _place(number, f"videos/{camera}/")
            row[f"videos/{camera}/from_timestamp"] = start / self._fps
            row[f"videos/{camera}/to_timestamp"] = (start + episode.length) / self._fps
        for name, entry in episode.stats.items():
            row |= {f"stats/{name}/{key}": value for key, value in entry.items()}
        return row | _place(0, "meta/episodes/")


LAYOUTS: Mapping[str, type[Layout]] = {V30.version: V30, V21.version: V21}


def _place(number: int, prefix: str = "") -> dict[str, int]:
    return {f"{prefix}chunk_index": number // _CHUNK, f"{prefix}file_index": number % _CHUNK}


def _line(value: Any) -> str:
    return json.dumps(value) + "\n"


def _task_table(tasks: Sequence[str]) -> Any:
    """Return the tasks with their text as pandas' index, or LeRobot silently gives numbers."""
    columns = [
        {"name": n, "field_name": n, "pandas_type": kind, "numpy_type": dtype, "metadata": None}
        for n, kind, dtype in (("task_index", "int64", "int64"), (TASK, "unicode", "object"))
    ]
    pandas = {"index_columns": [TASK], "column_indexes": [], "columns": columns}
    values = {"task_index": list(range(len(tasks))), TASK: list(tasks)}
    return pyarrow().table(values, metadata={"pandas": json.dumps(pandas)})
