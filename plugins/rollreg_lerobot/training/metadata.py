"""What `LeRobotDatasetMetadata` says, for a view, and without LeRobot."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np

import rollreg as rr
from rollreg_lerobot.info import LANGUAGE_EVENTS, LANGUAGE_PERSISTENT, TASK
from rollreg_lerobot.training.description import TASK_INDEX, Described


class EpisodeTable:
    """The list of episodes. A name gives a column, and a number gives an episode's row."""

    def __init__(self, columns: Mapping[str, list[Any]]) -> None:
        self._columns = columns
        self.column_names = list(columns)

    def __len__(self) -> int:
        return len(self._columns["length"])

    def __getitem__(self, key: str | int) -> Any:
        if isinstance(key, str):
            return self._columns[key]
        return {name: values[key] for name, values in self._columns.items()}

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (self[number] for number in range(len(self)))


class Metadata:
    """The attributes of `LeRobotDatasetMetadata` that policies and training loops use.

    Attributes:
        fps: The rate.
        features: The `dtype`, `shape` and `names` of each feature.
        names: Each feature's `names`.
        shapes: Each feature's `shape`.
        image_keys: The cameras that a converted copy would keep as image files.
        video_keys: Those that it would keep as video.
        camera_keys: Both.
        depth_keys: Those of them whose pixels are distances.
        episodes: Each episode's `tasks`, `length`, `dataset_from_index` and `dataset_to_index`.
        total_episodes: The number of episodes.
        total_frames: The number of steps.
        total_tasks: The number of tasks.
        robot_type: What the source says, or None.
        has_language_columns: Whether items have LeRobot's language annotations.
    """

    def __init__(self, described: Described) -> None:
        self._described, description = described, described.description
        self.fps = description.fps
        self.features: dict[str, dict[str, Any]] = {
            n: f | {"shape": tuple(f["shape"])} for n, f in description.features.items()
        }
        self.names = {name: feature.get("names") for name, feature in self.features.items()}
        self.shapes = {name: feature["shape"] for name, feature in self.features.items()}
        self.image_keys, self.video_keys = self._stored_as("image"), self._stored_as("video")
        self.camera_keys = self._stored_as("image", "video")
        specs = {name: described.data.specs[description.fields[name]] for name in self.camera_keys}
        self.depth_keys = [name for name, spec in specs.items() if spec.dtype != np.uint8]
        self.episodes = EpisodeTable(description.episode_table())
        self.total_episodes, self.total_frames = len(self.episodes), sum(description.lengths)
        self.total_tasks = len(description.tasks)
        self.robot_type = described.data.meta.get("robot_type")
        self.has_language_columns = bool(
            self.features.keys() & {LANGUAGE_PERSISTENT, LANGUAGE_EVENTS}
        )

    def _stored_as(self, *dtypes: str) -> list[str]:
        return [name for name, feature in self.features.items() if feature["dtype"] in dtypes]

    @cached_property
    def stats(self) -> dict[str, dict[str, rr.Array]]:
        """Each feature's exact statistics. The first use reads every step, and every frame."""
        stats = {
            name: {key: np.atleast_1d(values) for key, values in entry.items()}
            for name, entry in self._described.statistics().items()
        }
        for name in self.depth_keys:  # Items have depth in millimetres.
            if (self.features[name].get("info") or {}).get("depth_unit") == "m":
                stats[name] = {k: v if k == "count" else v * 1000 for k, v in stats[name].items()}
        return stats

    @cached_property
    def tasks(self) -> Any:
        """A data frame with each text's `task_index`. It needs pandas, as LeRobot does."""
        pd, texts = import_module("pandas"), self._described.description.tasks
        return pd.DataFrame({TASK_INDEX: range(len(texts))}, index=pd.Index(texts, name=TASK))

    def get_task_index(self, task: str) -> int | None:
        """Return a task's number, or None if no step has that task."""
        texts = self._described.description.tasks
        return texts.index(task) if task in texts else None
