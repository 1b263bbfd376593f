"""What a version of LeRobot's layout decides: where files go, and how episodes are listed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import rollreg as rr
from rollreg_lerobot.info import Info
from rollreg_lerobot.joining import EpisodeVideo

_CHUNK = 1000  # Files in a folder.

PartVideo: TypeAlias = tuple[Path, Callable[[], EpisodeVideo]]
"""An episode's file in its part, and a function that finds its frames, there or in the source."""


class Listed(NamedTuple):
    """Consecutive episodes of one part that have their numbers.

    Attributes:
        first: The `episode_index` of the first.
        part: The number of their part.
        starts: The `index` of each one's first step.
        lengths: The steps of each.
        tasks: The texts of each one's tasks.
        statistics: A record for each, with a member for each feature of numbers.
    """

    first: int
    part: int
    starts: rr.Rows
    lengths: rr.Rows
    tasks: list[list[str]]
    statistics: rr.Array


class Layout(ABC):
    """One version of the layout.

    Args:
        fps: The dataset's rate.
        cameras: The features that are in video.
        existing: The `info.json` of a dataset that is appended to, whose files stay as they are.

    Attributes:
        version: Its name in `info.json`.
        max_seconds: An episode's timestamps have to stay below this.
    """

    version: str
    max_seconds: float
    _data_path: str
    _video_path: str

    def __init__(self, fps: float, cameras: Sequence[str], existing: Info | None = None) -> None:
        self._fps, self._cameras, self._existing = fps, cameras, existing
        stated = existing.content if existing else {}
        self._data_path = stated.get("data_path") or self._data_path
        self._video_path = stated.get("video_path") or self._video_path
        self._chunk: int = stated.get("chunks_size") or _CHUNK

    @abstractmethod
    def tables(self, part: int, batch: Any) -> Iterator[tuple[str, Any]]:
        """Divide a record batch of a part's steps among files, and yield each piece's path."""

    @abstractmethod
    def place_videos(
        self, camera: str, first: int, videos: Iterable[PartVideo], root: Path
    ) -> dict[str, Path]:
        """Return the file for each path in the dataset. Call this for each camera before listing.

        Args:
            camera: The feature.
            first: The number of the first episode.
            videos: Each episode's.
            root: Where any new files are written.
        """

    @abstractmethod
    def write_episodes(
        self, root: Path, episodes: Iterable[Listed], features: Sequence[str]
    ) -> None:
        """Write the list of the new episodes, with their statistics of these features."""

    @abstractmethod
    def write_tasks(self, root: Path, tasks: Sequence[str]) -> None:
        """Write the list of all the tasks."""

    @abstractmethod
    def add_existing_episodes(self, root: Path) -> None:
        """Put the episodes that the dataset had before those that `write_episodes` listed."""

    def info(self, episodes: int) -> dict[str, Any]:
        """Return what `info.json` says of the layout, for a dataset with so many episodes."""
        return {
            "codebase_version": self.version,
            "chunks_size": self._chunk,
            "data_path": self._data_path,
            "video_path": self._video_path if self._cameras else None,
        }
