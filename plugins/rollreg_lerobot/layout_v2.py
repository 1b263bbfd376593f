"""Writing the layout v2.1."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rollreg_lerobot.index import V2_EPISODES
from rollreg_lerobot.info import TASK, file_name
from rollreg_lerobot.layout import Layout, Listed, PartVideo
from rollreg_lerobot.stated_statistics import V2_STATISTICS
from rollreg_lerobot.statistics import as_entry
from rollreg_lerobot.texts import V2_TASKS


class V21(Layout):
    """A table and a video for each episode."""

    version = "v2.1"
    max_seconds = 1024  # From there on, float32 is too coarse for LeRobot's check of timestamps.
    _data_path = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
    _video_path = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"

    def tables(self, part: int, batch: Any) -> Iterator[tuple[str, Any]]:
        found = np.unique(batch["episode_index"].to_numpy(), return_index=True, return_counts=True)
        for number, start, length in np.transpose(found).tolist():
            yield (
                file_name(self._data_path, number // self._chunk, number),
                batch.slice(start, length),
            )

    def place_videos(
        self, camera: str, first: int, videos: Iterable[PartVideo], root: Path
    ) -> dict[str, Path]:
        return {
            file_name(self._video_path, number // self._chunk, number, camera): draft
            for number, (draft, _) in enumerate(videos, first)
        }

    def info(self, episodes: int) -> dict[str, Any]:
        videos, chunks = episodes * len(self._cameras), -(-episodes // self._chunk)
        return super().info(episodes) | {"total_videos": videos, "total_chunks": chunks}

    def write_episodes(
        self, root: Path, episodes: Iterable[Listed], features: Sequence[str]
    ) -> None:
        with (root / V2_EPISODES).open("w") as listing, (root / V2_STATISTICS).open("w") as stats:
            for first, _, _, lengths, tasks, records in episodes:
                for at, record in enumerate(records):
                    key = {"episode_index": first + at}
                    entries = {name: as_entry(record[name], quantiles=False) for name in features}
                    listing.write(_line(key | {"tasks": tasks[at], "length": lengths.item(at)}))
                    stats.write(_line(key | {"stats": entries}))

    def write_tasks(self, root: Path, tasks: Sequence[str]) -> None:
        with (root / V2_TASKS).open("w") as file:
            file.writelines(_line({"task_index": n, TASK: text}) for n, text in enumerate(tasks))

    def add_existing_episodes(self, root: Path) -> None:
        for name in (V2_EPISODES, V2_STATISTICS):
            if self._existing and (old := self._existing.root / name).exists():
                (root / name).write_bytes(
                    old.read_bytes().rstrip() + b"\n" + (root / name).read_bytes()
                )
            elif self._existing:
                (root / name).unlink()


def _line(value: Any) -> str:
    return json.dumps(value) + "\n"
