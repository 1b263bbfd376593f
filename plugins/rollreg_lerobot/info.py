"""`meta/info.json`, which says what a dataset's features are and how its files are named."""

import math
import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

import rollreg as rr
from rollreg.codecs import interpreting, read_json
from rollreg.support import whole_number
from rollreg_lerobot.depth import CODES, millimetres

INFO = "meta/info.json"
TASK, TIMESTAMP = "task", "timestamp"
COUNTERS = ("frame_index", "episode_index", "index", "task_index")
CAMERA_AXES = ("height", "width", "channels")

_VERSIONS = ("v2.0", "v2.1", "v3.0")
_MAX_CHANNELS = 4
_NUMBERS = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)?|double")
_TEMPLATE = re.compile(r"([^{}]|\{[a-z_]+(:[0-9]{1,2}d)?\})+")

Storage = Literal["values", "image", "video"]


class Feature(NamedTuple):
    """A field, and how it is kept.

    Attributes:
        storage: Whether it is a column of values, a column of image files, or in videos.
        spec: Of a step, as it is read.
        depths: For a depth camera in video, what each of its codes stands for.
    """

    storage: Storage
    spec: rr.Spec
    depths: rr.Array | None = None


class Edition(NamedTuple):
    """`info.json` as it was on opening. Every writer replaces it, so it stands for the dataset."""

    file: rr.Source
    stamp: str

    def require_unchanged(self) -> None:
        """New files under the old list of episodes would give wrong steps."""
        if self.file.stamp() != self.stamp:
            raise rr.DataError("changed after it was opened: open it again", self.file)


class Info:
    """What `meta/info.json` says.

    Attributes:
        root: The dataset's folder.
        file: That file.
        edition: Tells later whether it has been replaced.
        content: All of it, as it is.
        is_v3: Whether files hold many episodes each.
        fps: Steps in a second.
        features: Those that rollreg can read.
        unreadable: Why it cannot read each of the others.
    """

    def __init__(self, root: rr.Source) -> None:
        self.root, self.file = root, root / INFO
        self.edition = Edition(self.file, self.file.stamp())
        self.content: dict[str, Any] = read_json(self.file)
        self.features: dict[str, Feature] = {}
        self.unreadable: dict[str, str] = {}
        with interpreting(self.file):
            if (version := self.content["codebase_version"]) not in _VERSIONS:
                problem = f"has layout {version!r}; expected one of {', '.join(_VERSIONS)}"
                raise rr.DataError(problem, self.file)
            self.is_v3: bool = version == "v3.0"
            self.fps: float = frame_rate(self.content["fps"])
            for name, entry in self.content["features"].items():
                if isinstance(found := _feature(entry), Feature):
                    self.features[name] = found
                else:
                    self.unreadable[name] = found

    def locate(self, template: str, **values: object) -> rr.Source:
        """The file that `data_path` or `video_path` gives for these values."""
        with interpreting(self.file):
            if not _TEMPLATE.fullmatch(pattern := self.content[template] or ""):
                raise ValueError(f"{template} is {pattern!r}")
            return self.root / pattern.format(**values)

    def meta(self) -> dict[str, Any]:
        """The dataset's metadata. `names` has those of each vector's elements."""
        names = {
            name: entry["names"]
            for name, feature in self.features.items()
            if feature.storage == "values"
            and (entry := self.content["features"][name]).get("names")
        }
        known = {"fps": self.fps, "robot_type": self.content.get("robot_type"), "names": names}
        return {key: value for key, value in known.items() if value}

    def ranges(self) -> dict[str, range]:
        """The episode numbers of each split."""
        with interpreting(self.file):
            splits = (self.content.get("splits") or {}).items()
            return {name: range(*map(int, bounds.split(":"))) for name, bounds in splits}


def frame_rate(value: Any) -> float:
    """A positive number, which is an int if it is whole."""
    number = isinstance(value, int | float | np.integer | np.floating) and value is not True
    if not number or not 0 < value < math.inf:
        raise rr.UsageError(f"fps must be a positive number, not {value!r}")
    return int(value) if int(value) == value else float(value)


def _feature(entry: Mapping[str, Any]) -> Feature | str:
    dtype, shape = entry["dtype"], [whole_number("a dimension", n) for n in entry["shape"]]
    if dtype in ("image", "video"):
        return _camera(entry, shape)
    step = () if shape == [1] else shape
    if dtype in ("string", "large_string"):
        return Feature("values", rr.Spec(step, object))
    if _NUMBERS.fullmatch(dtype):
        return Feature("values", rr.Spec.infer(step, dtype))
    return f"rollreg cannot read the dtype {dtype!r}"


def _camera(entry: Mapping[str, Any], shape: list[int]) -> Feature | str:
    details = {**(entry.get("video_info") or {}), **(entry.get("info") or {})}
    depth = details.get("is_depth_map") or details.get("video.is_depth_map")
    first, middle, last = [*shape, 1] if len(shape) == 2 else shape
    if (first <= _MAX_CHANNELS) == (last <= _MAX_CHANNELS):
        channels_first = str((entry.get("names") or [""])[0]).startswith("channel")
    else:  # Published datasets have names that contradict their shapes.
        channels_first = first <= _MAX_CHANNELS
    height, width, channels = (middle, last, first) if channels_first else (first, middle, last)
    depth = depth and channels == 1
    if entry["dtype"] == "image":
        dtype = ("f4" if details.get("depth_unit") == "m" else "u2") if depth else "u1"
        return Feature("image", rr.Spec((height, width, channels), dtype, "image"))
    size = details.get("video.height", height), details.get("video.width", width)
    if not depth:
        return Feature("video", rr.Spec((*size, 3), np.uint8, "image"))
    if details.get("video.pix_fmt") != CODES:
        return f"it is depth in a video, but not as {CODES}"
    return Feature("video", rr.Spec((*size, 1), np.uint16, "image"), millimetres(details))
