"""A dataset's list of episodes."""

import math
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import count
from typing import Any, NamedTuple

import rollreg as rr
from rollreg.codecs import interpreting
from rollreg.support import whole_number
from rollreg_lerobot.files import json_lines, lacks_footer, parquet_rows
from rollreg_lerobot.info import Info

V2_EPISODES, V3_EPISODES = "meta/episodes.jsonl", "meta/episodes"

_LAYOUT_KEYS = ("episode_index", "length", "dataset_from_index", "dataset_to_index")
_LAYOUT_PREFIXES = ("data/", "videos/", "meta/")


class VideoSpan(NamedTuple):
    """An episode's share of a video, in seconds after the video's first frame.

    Attributes:
        file: The video.
        start: Where the share begins.
        stop: Where it ends. It is None if the list leaves that to the episode's length.
    """

    file: rr.Source
    start: float = 0.0
    stop: float | None = math.inf


class Entry(NamedTuple):
    """What the list says of one episode.

    Attributes:
        number: Its `episode_index`.
        length: Its steps.
        table: The parquet file that should have its rows. In v3.0 this is often out of date.
        videos: Its share of each camera's video.
        meta: Its `tasks`, and whatever else the list says that is not about the layout.
        listed_in: The file that all this is from.
        rows: In v3.0, the range of `index` that the list gives it.
    """

    number: int
    length: int
    table: rr.Source
    videos: Mapping[str, VideoSpan]
    meta: Mapping[str, Any]
    listed_in: rr.Source
    rows: range | None


class EpisodeList:
    """The episodes that a dataset lists.

    Attributes:
        entries: The episodes, by rising number.
        unfinished: The list's last file, if a killed recording left it unreadable.

    Raises:
        DataError: The list is missing, damaged or empty.
    """

    def __init__(self, info: Info) -> None:
        self._info, self._locate = info, cache(info.locate)
        self._cameras = [name for name, f in info.features.items() if f.storage == "video"]
        place = info.root / (V3_EPISODES if info.is_v3 else V2_EPISODES)
        files = (place.glob("*/*.parquet") or list(usual_files(place))) if info.is_v3 else [place]
        self.unfinished = files.pop() if len(files) > 1 and lacks_footer(files[-1]) else None
        entries: dict[int, Entry] = {}
        for file in files:
            with interpreting(file):
                for row in parquet_rows(file, _is_no_statistic) if info.is_v3 else json_lines(file):
                    entry = self._entry(row, file)
                    if entries.setdefault(entry.number, entry) is not entry:
                        raise rr.DataError(f"lists episode {entry.number} twice", file)
        if not entries:
            raise rr.DataError("expected a list of episodes, found none", place)
        self.entries = [entries[number] for number in sorted(entries)]

    def next_v2_table(self) -> rr.Source:
        """Return the file that the episode after the last would have, before v3.0."""
        return self._v2_files(self.entries[-1].number + 1)[0]

    def _entry(self, row: Mapping[str, Any], file: rr.Source) -> Entry:
        number, length = (whole_number(key, row[key]) for key in ("episode_index", "length"))
        meta = {
            key: value
            for key, value in row.items()
            if key not in _LAYOUT_KEYS and not key.startswith(_LAYOUT_PREFIXES)
        }
        if not self._info.is_v3:
            return Entry(number, length, *self._v2_files(number), meta, file, None)
        first, stop = (whole_number(key, row[key]) for key in _LAYOUT_KEYS[2:])
        return Entry(number, length, *self._v3_files(row), meta, file, range(first, stop))

    def _v2_files(self, number: int) -> tuple[rr.Source, dict[str, VideoSpan]]:
        info = self._info
        with interpreting(info.file):
            chunk = number // whole_number("chunks_size", info.content["chunks_size"], 1)
        videos = {c: VideoSpan(info.locate("video_path", chunk, number, c)) for c in self._cameras}
        return info.locate("data_path", chunk, number), videos

    def _v3_files(self, row: Mapping[str, Any]) -> tuple[rr.Source, dict[str, VideoSpan]]:
        videos = {}
        for camera in self._cameras:
            if (start := row.get(f"videos/{camera}/from_timestamp")) is not None:
                keys = (f"videos/{camera}/{key}" for key in ("chunk_index", "file_index"))
                place = (whole_number(key, row[key]) for key in keys)
                stop = row.get(f"videos/{camera}/to_timestamp")
                file = self._locate("video_path", *place, camera)
                videos[camera] = VideoSpan(file, float(start), stop and float(stop))
        hint = (_hinted_number(row.get(f"data/{key}")) for key in ("chunk_index", "file_index"))
        return self._locate("data_path", *hint), videos


def _is_no_statistic(column: str) -> bool:
    return not column.startswith("stats/")


def _hinted_number(value: Any) -> int:
    """Return a table's number, which pandas may have made a float or NaN. It is only a hint."""
    return int(value) if isinstance(value, int | float) and math.isfinite(value) else 0


def usual_files(folder: rr.Source) -> Iterator[rr.Source]:
    """Yield a folder's parquet files as v3.0 numbers them, since a web server lists none."""
    for chunk in count():
        for number in count():
            if not (file := folder / f"chunk-{chunk:03d}/file-{number:03d}.parquet").exists():
                break
            yield file
        if number == 0:
            return
