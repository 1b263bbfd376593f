"""A dataset's lists of episodes and tasks."""

from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any, NamedTuple

import numpy as np

import rollreg as rr
from rollreg.codecs import interpreting
from rollreg.support import whole_number
from rollreg_lerobot.files import json_lines, open_parquet
from rollreg_lerobot.info import TASK, Info

V2_EPISODES, V2_TASKS = "meta/episodes.jsonl", "meta/tasks.jsonl"
V3_EPISODES, V3_TASKS = "meta/episodes", "meta/tasks.parquet"

_UNNAMED_INDEX = "__index_level_0__"
_LAYOUT_KEYS = ("episode_index", "length", "dataset_from_index", "dataset_to_index")
_LAYOUT_PREFIXES = ("data/", "videos/", "meta/")


class Clip(NamedTuple):
    """An episode's share of a video: its frames from number `first` on."""

    file: rr.Source
    first: int


class Entry(NamedTuple):
    """One episode.

    Attributes:
        number: Its `episode_index`.
        length: Its steps.
        table: The parquet file that has its rows.
        clips: For each camera that is a video.
        meta: Its `tasks`, and whatever else the list says that is not about the layout.
        listed_in: The file that all this is from.
        rows: In v3.0, the range of `index` that the list gives it.
    """

    number: int
    length: int
    table: rr.Source
    clips: Mapping[str, Clip]
    meta: Mapping[str, Any]
    listed_in: rr.Source
    rows: range | None


def read_episodes(info: Info) -> list[Entry]:
    """The episodes, by number."""
    place = info.root / (V3_EPISODES if info.is_v3 else V2_EPISODES)
    entries: dict[int, Entry] = {}
    for file in (place.glob("*/*.parquet") or _usual_files(place)) if info.is_v3 else [place]:
        with interpreting(file):
            for row in _rows(file) if info.is_v3 else json_lines(file):
                entry = _entry(info, row, file)
                if entries.setdefault(entry.number, entry) is not entry:
                    raise rr.DataError(f"lists episode {entry.number} twice", file)
    if not entries:
        raise rr.DataError("expected a list of episodes, found none", place)
    return [entries[number] for number in sorted(entries)]


def _usual_files(folder: rr.Source) -> Iterator[rr.Source]:
    """The files as LeRobot numbers them, for a web server, which cannot list a folder."""
    for chunk in count():
        for number in count():
            if not (file := folder / f"chunk-{chunk:03d}/file-{number:03d}.parquet").exists():
                break
            yield file
        if number == 0:
            return


def _rows(file: rr.Source) -> Iterator[dict[str, Any]]:
    with open_parquet(file) as table:
        wanted = [name for name in table.schema_arrow.names if not name.startswith("stats/")]
        yield from table.read(wanted, use_threads=False).to_pylist()


def _entry(info: Info, row: Mapping[str, Any], file: rr.Source) -> Entry:
    number, length = (whole_number(key, row[key]) for key in ("episode_index", "length"))

    def place(prefix: str) -> dict[str, int]:
        if info.is_v3:
            return {key: row[f"{prefix}/{key}"] for key in ("chunk_index", "file_index")}
        with interpreting(info.file):
            size = whole_number("chunks_size", info.content["chunks_size"], 1)
        return {"episode_chunk": number // size, "episode_index": number}

    clips = {
        name: Clip(
            info.locate("video_path", video_key=name, **place(f"videos/{name}")),
            round(row[f"videos/{name}/from_timestamp"] * info.fps) if info.is_v3 else 0,
        )
        for name, feature in info.features.items()
        if feature.storage == "video"
    }
    meta = {
        key: value
        for key, value in row.items()
        if key not in _LAYOUT_KEYS and not key.startswith(_LAYOUT_PREFIXES)
    }
    rows = range(row["dataset_from_index"], row["dataset_to_index"]) if info.is_v3 else None
    return Entry(number, length, info.locate("data_path", **place("data")), clips, meta, file, rows)


class Tasks:
    """The text of each `task_index`.

    Attributes:
        file: Where they are listed.
    """

    def __init__(self, info: Info) -> None:
        self.file = info.root / (V3_TASKS if info.is_v3 else V2_TASKS)
        texts: dict[int, str] = {}
        with interpreting(self.file):
            for row in _rows(self.file) if info.is_v3 else json_lines(self.file):
                number = whole_number("task_index", row["task_index"])
                text = row[_UNNAMED_INDEX if TASK not in row and _UNNAMED_INDEX in row else TASK]
                if not isinstance(text, str):
                    raise rr.DataError(f"expected text for task {number}, not {text!r}", self.file)
                if texts.setdefault(number, text) != text:
                    raise rr.DataError(f"has two texts for task {number}", self.file)
        self._numbers = np.array(sorted(texts), np.int64)
        self._texts = np.array([texts[number] for number in sorted(texts)], object)

    def __len__(self) -> int:
        return len(self._numbers)

    def texts(self, numbers: rr.Array) -> rr.Array:
        """The text of each of these numbers."""
        if len(unknown := numbers[~np.isin(numbers, self._numbers)]):
            raise rr.DataError(f"lacks task {unknown[0]}, which a step refers to", self.file)
        found: rr.Array = self._texts[self._numbers.searchsorted(numbers)]
        return found
