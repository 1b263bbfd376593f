"""The statistics that a dataset states for a camera in each episode."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

import rollreg as rr
from rollreg.columns import PROCESS_CACHE
from rollreg_lerobot.files import json_lines, parquet_rows
from rollreg_lerobot.info import Info
from rollreg_lerobot.statistics import MOMENTS, QUANTILES

V2_STATISTICS = "meta/episodes_stats.jsonl"


class _Stated(NamedTuple):
    """One episode's statistics: a row of `values` for each name, and the frames they cover."""

    names: tuple[str, ...]
    values: rr.Array
    frames: int


class StatedStatistics:
    """Reads a camera's statistics when they are first asked for.

    Args:
        info: The dataset's `info.json`.
        lists: The files that list its episodes.
        camera: The camera's name.
        channels: How many its frames have.
    """

    def __init__(self, info: Info, lists: Sequence[rr.Source], camera: str, channels: int) -> None:
        self._files = lists if info.is_v3 else [info.root / V2_STATISTICS]
        self._is_v3, self._camera, self._shape = info.is_v3, camera, (channels, 1, 1)

    def of(self, episode: int) -> dict[str, Any] | None:
        """Return an episode's entry as LeRobot keeps it, or None if there is no sound one."""
        stated = PROCESS_CACHE.get(self, "all", self._read).get(episode)
        if stated is None:
            return None
        entry = dict(zip(stated.names, stated.values.tolist(), strict=True))
        return {key: entry.pop(key) for key in MOMENTS} | {"count": [stated.frames]} | entry

    def _read(self) -> dict[int, _Stated]:
        episodes = {}
        with rr.FaultList().catch():  # They can be computed instead.
            for row in (row for file in self._files for row in self._rows(file)):
                with suppress(LookupError, TypeError, ValueError, OverflowError):
                    episodes[row["episode_index"]] = self._checked(row["stats"][self._camera])
        return episodes

    def _rows(self, file: rr.Source) -> Iterator[Any]:
        """Yield each episode's statistics in the form that v2.1 has them in."""
        if not self._is_v3:
            yield from json_lines(file)
            return
        prefix = f"stats/{self._camera}/"
        for row in parquet_rows(file, lambda name: name.startswith((prefix, "episode_index"))):
            entry = {name.removeprefix(prefix): value for name, value in row.items()}
            yield {"episode_index": row["episode_index"], "stats": {self._camera: entry}}

    def _checked(self, entry: Mapping[str, Any]) -> _Stated:
        has_quantiles = all(key in entry and entry[key] for key in QUANTILES)
        names = (*MOMENTS, *QUANTILES) if has_quantiles else MOMENTS
        values = np.array([entry[key] for key in names], np.float64)
        if not np.isfinite(values).all() or not 0 < (frames := int(entry["count"][0])) < 1 << 62:
            raise ValueError("these are no statistics")
        return _Stated(names, values.reshape(len(names), *self._shape), frames)
