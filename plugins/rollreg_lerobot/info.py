"""`meta/info.json`, which says what a dataset's features are and how its files are named."""

import math
import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

import rollreg as rr
from rollreg.codecs import FileVersion, checked_shape, interpreting, read_json
from rollreg.support import whole_number
from rollreg_lerobot.depth import DEPTH_PIXEL_FORMAT, millimetres

INFO = "meta/info.json"
TASK, TIMESTAMP = "task", "timestamp"
COUNTERS = ("frame_index", "episode_index", "index", "task_index")
LANGUAGE_PERSISTENT, LANGUAGE_EVENTS = "language_persistent", "language_events"
TEXT, NUMBER = rr.Spec((), object), rr.Spec((), np.int64)
CODEC, PIXEL_FORMAT = "video.codec", "video.pix_fmt"  # Keys of a camera's `info`.
CAMERA_AXES = ("height", "width", "channels")

_VERSIONS = ("v2.0", "v2.1", "v3.0")
_MAX_CHANNELS = 4
_NUMBERS = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)?|double")
_TEMPLATE = re.compile(r"([^{}]|\{[a-z_]+(:[0-9]{1,2}d)?\})+")

Storage = Literal["values", "image", "video", "language"]


class Feature(NamedTuple):
    """A field, and how it is kept.

    Attributes:
        storage: Whether it is a column of values, of image files or of language annotations, or
            is in videos.
        spec: The spec of a step as it is read. A size that `info.json` leaves open is None.
        details: For a camera, what `info.json` has as its `info`.
    """

    storage: Storage
    spec: rr.Spec
    details: Mapping[str, Any] | None = None

    @property
    def is_camera(self) -> bool:
        """Whether LeRobot takes it for pictures."""
        return self.storage in ("image", "video")

    @property
    def is_depth(self) -> bool:
        """Whether it is a camera whose pixels are distances."""
        return self.is_camera and self.spec.dtype != np.uint8


class Info:
    """What `meta/info.json` says.

    Args:
        root: The dataset's folder.

    Attributes:
        root: The dataset's folder.
        file: Its `meta/info.json`.
        version: Detects that this file was replaced, which every tool that changes a dataset does.
            Reading new files by the old list of episodes would give wrong steps.
        content: All of the file, as it is.
        is_v3: Whether files hold many episodes each.
        fps: Steps in a second.
        features: Those that rollreg can read, as they are declared.
        unreadable: Why it cannot read each of the others.
    """

    def __init__(self, root: rr.Source) -> None:
        self.root, self.file = root, root / INFO
        self.version = FileVersion(self.file)
        self.content: dict[str, Any] = read_json(self.file)
        self.features: dict[str, Feature] = {}
        self.unreadable: dict[str, str] = {}
        with interpreting(self.file):
            if (version := self.content["codebase_version"]) not in _VERSIONS:
                problem = f"has layout {version!r}; expected one of {', '.join(_VERSIONS)}"
                raise rr.DataError(problem, self.file)
            if (storage := self.content.get("storage_format")) not in (None, "lerobot"):
                problem = f"has the storage_format {storage!r}, which rollreg does not read"
                advice = "use a copy in LeRobot's default storage, of parquet and mp4 files"
                raise rr.DataError(f"{problem}: {advice}", self.file)
            self.is_v3: bool = version == "v3.0"
            self.fps: float = frame_rate(self.content["fps"])
            for name, entry in self.content["features"].items():
                if isinstance(feature := _declared_feature(name, entry), Feature):
                    self.features[name] = feature
                else:
                    self.unreadable[name] = feature

    def locate(self, template: str, chunk: int, number: int, camera: str = "") -> rr.Source:
        """Return the file that `data_path` or `video_path` names, as `file_name` takes it."""
        with interpreting(self.file):
            if not _TEMPLATE.fullmatch(pattern := self.content[template] or ""):
                raise ValueError(f"{template} is {pattern!r}")
            return self.root / file_name(pattern, chunk, number, camera)

    def names(self, specs: Mapping[str, rr.Spec]) -> dict[str, list[str]]:
        """Return the names of the dimensions of each of these fields that has one for each."""
        names = {}
        for field, spec in specs.items():
            if field in self.features and not self.features[field].is_camera and spec.shape:
                labels = _flattened(self.content["features"][field].get("names"))
                are_axes = len(labels) == len(spec.shape) > 1
                are_text = all(isinstance(label, str) for label in labels)
                if len(labels) == spec.shape[-1] and are_text and not are_axes:
                    names[field] = labels
        return names

    def split_ranges(self) -> dict[str, range]:
        """Return the episode numbers of each split."""
        with interpreting(self.file):
            splits = (self.content.get("splits") or {}).items()
            return {name: range(*map(int, bounds.split(":"))) for name, bounds in splits}


def file_name(template: str, chunk: int, number: int, camera: str = "") -> str:
    """Return the path of a table or a video within a dataset.

    Args:
        template: The dataset's `data_path` or `video_path`.
        chunk: The number of the file's folder.
        number: The number of the file in v3.0, or of its episode before that.
        camera: The feature whose video it is.
    """
    # Hand-written converters mix up the placeholders of the two layouts.
    names = {"chunk_index": chunk, "episode_chunk": chunk, "video_key": camera}
    return template.format(**names, file_index=number, episode_index=number)


def _flattened(names: Any) -> list[Any]:
    """Return a feature's `names` as one list. They may be grouped, or map names to positions."""
    if isinstance(names, dict):
        if list(map(type, names.values())) == [int] * len(names):
            return sorted(names, key=names.__getitem__)
        names = list(names.values())
    return (
        [one for part in names for one in _flattened(part)] if isinstance(names, list) else [names]
    )


def frame_rate(value: Any) -> float:
    """Return a frame rate, as an int if it is whole. Raise a `UsageError` unless it is positive."""
    number = isinstance(value, int | float | np.integer | np.floating) and value is not True
    if not number or not 0 < value < math.inf:
        raise rr.UsageError(f"fps must be a positive number, not {value!r}")
    return int(value) if int(value) == value else float(value)


def _declared_feature(name: str, entry: Mapping[str, Any]) -> Feature | str:
    """Return the feature that an entry declares, or why it cannot be read."""
    dtype, sizes = entry["dtype"], [None] if entry["shape"] is None else entry["shape"]
    shape = [None if size is None else whole_number("a dimension", size) for size in sizes]
    checked_shape(size for size in shape if size is not None)
    if dtype in ("image", "video"):
        return _declared_camera(entry, [None] * 3 if shape == [None] else shape)
    if dtype == "language" and name in (LANGUAGE_PERSISTENT, LANGUAGE_EVENTS):
        return Feature("language", TEXT)
    step = () if shape == [1] else shape
    if dtype in ("string", "large_string"):
        return Feature("values", rr.Spec(step, object))
    if _NUMBERS.fullmatch(dtype):
        return Feature("values", rr.Spec(step, dtype))
    return f"rollreg cannot read the dtype {dtype!r}"


def _declared_camera(entry: Mapping[str, Any], shape: list[int | None]) -> Feature | str:
    details = {**(entry.get("video_info") or {}), **(entry.get("info") or {})}
    first, middle, last = [*shape, 1] if len(shape) == 2 else shape
    channels_first, channels_last = (n is not None and n <= _MAX_CHANNELS for n in (first, last))
    if channels_first == channels_last:  # Only then are the names used: some are wrong.
        channels_first = str((entry.get("names") or [""])[0]).startswith("channel")
    height, width, channels = (middle, last, first) if channels_first else (first, middle, last)
    depth = channels == 1 and (details.get("is_depth_map") or details.get("video.is_depth_map"))
    if entry["dtype"] == "image":
        dtype = ("f4" if details.get("depth_unit") == "m" else "u2") if depth else "u1"
        return Feature("image", rr.Spec((height, width, channels), dtype, "image"), details)
    size = details.get("video.height", height), details.get("video.width", width)
    if not depth:
        return Feature("video", rr.Spec((*size, 3), np.uint8, "image"), details)
    if details.get(PIXEL_FORMAT) != DEPTH_PIXEL_FORMAT:
        return f"it is depth in a video, but not as {DEPTH_PIXEL_FORMAT}"
    millimetres(details)  # A range that makes no sense is refused on opening.
    return Feature("video", rr.Spec((*size, 1), np.uint16, "image"), details)
