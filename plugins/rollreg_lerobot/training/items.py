"""Making the items that `LeRobotDataset` gives, a batch at a time."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

import rollreg as rr
from rollreg.support import require, unknown_name
from rollreg_lerobot.info import LANGUAGE_PERSISTENT, TASK, TIMESTAMP
from rollreg_lerobot.language import retimed
from rollreg_lerobot.texts import SUBTASK_INDEX
from rollreg_lerobot.timing import TOLERANCE
from rollreg_lerobot.training.description import TASK_INDEX, Description
from rollreg_lerobot.values import as_stored

DeltaTimestamps: TypeAlias = Mapping[str, Sequence[float]]
ImageTransforms: TypeAlias = Callable[[Any], Any]

_MILLIMETRES = {"mm": 1, "m": 1000}


class ItemReader:
    """Reads items from a view. It has the methods of LeRobot's `BaseDatasetReader`.

    Args:
        data: The view.
        description: Its description.
        episodes: Only these episodes. Items keep the `index` and `episode_index` of the whole.
        delta_timestamps: For some features, the seconds from each step at which they are wanted.
        image_transforms: Applied to each colour camera's tensor.
        return_uint8: Give colour cameras as uint8, and not as float32 from 0 to 1.
        depth_output_unit: "mm" or "m".
        tolerance_s: How far `delta_timestamps` may be from whole steps.

    Attributes:
        episodes: The chosen episodes, or None for all.

    Raises:
        UsageError: An episode or feature does not exist, or a time is between two steps.
    """

    def __init__(
        self,
        data: rr.Dataset,
        description: Description,
        *,
        episodes: Sequence[int] | None = None,
        delta_timestamps: DeltaTimestamps | None = None,
        image_transforms: ImageTransforms | None = None,
        return_uint8: bool = False,
        depth_output_unit: str = "mm",
        tolerance_s: float = TOLERANCE,
    ) -> None:
        self._description, self._depth_unit = description, depth_output_unit
        self._return_uint8 = return_uint8
        self.set_image_transforms(image_transforms)
        self._lengths = np.array(description.lengths, np.int64)
        self._ends = self._lengths.cumsum()
        self.episodes = None if episodes is None else [int(episode) for episode in episodes]
        self._chosen = np.arange(len(self._lengths))
        if self.episodes is not None:
            if wrong := [n for n in self.episodes if not 0 <= n < len(self._lengths)]:
                raise rr.UsageError(f"there is no episode {wrong[0]}, of {len(self._lengths)}")
            self._chosen = np.unique(np.array(self.episodes, np.int64))
        self._chosen_ends = self._lengths[self._chosen].cumsum()
        self._first_tasks = np.array([own[0] for own in description.episode_tasks], np.int64)
        self._task_numbers = {text: number for number, text in enumerate(description.tasks)}
        self._offsets = {
            name: _offsets(name, times, description, tolerance_s)
            for name, times in (delta_timestamps or {}).items()
        }
        sources = description.fields | description.numbered
        self._steps = data.select(
            *dict.fromkeys([*sources.values(), *[TIMESTAMP] * description.is_retimed])
        )
        windows = {sources[n]: own.tolist() for n, own in self._offsets.items() if n in sources}
        self._samples = self._steps.windows(windows, pad="edge") if windows else self._steps

    @property
    def num_frames(self) -> int:
        """The number of steps in the chosen episodes."""
        return int(self._chosen_ends[-1]) if len(self._chosen) else 0

    @property
    def num_episodes(self) -> int:
        """The number of chosen episodes."""
        return len(self._chosen)

    @property
    def absolute_to_relative_idx(self) -> dict[int, int] | None:
        """Each chosen step's position, by its `index`. None if all episodes are chosen."""
        if self.episodes is None:
            return None
        indices, _, _ = self._locate(np.arange(self.num_frames))
        return {index: position for position, index in enumerate(indices.tolist())}

    def __len__(self) -> int:
        return self.num_frames

    def set_image_transforms(self, image_transforms: ImageTransforms | None) -> None:
        """Replace the function that is applied to each colour camera's tensor."""
        if image_transforms is not None and not callable(image_transforms):
            raise TypeError("image_transforms must be callable or None")
        self._image_transforms = image_transforms

    def clear_image_transforms(self) -> None:
        """Leave the cameras as they are."""
        self._image_transforms = None

    def get_item(self, idx: int) -> dict[str, Any]:
        """Return the item at one position among the chosen steps."""
        return self.get_items([idx])[0]

    def get_items(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        """Return the items at these positions among the chosen steps, from one read.

        Raises:
            IndexError: A position is out of range.
        """
        positions, count = np.array([int(index) for index in indices], np.int64), self.num_frames
        if not len(positions):
            return []
        if not -count <= positions.min() <= positions.max() < count:
            raise IndexError(f"there are {count} steps, so {list(indices)} is out of range")
        columns = self._columns(*self._locate(positions % count))
        rows = zip(*columns.values(), strict=True)
        items = [dict(zip(columns, values, strict=True)) for values in rows]
        if self._image_transforms is not None:
            cameras = [name for name in self._description.fields if self._is_colour(name)]
            for item in items:  # In LeRobot's order, so that random transforms draw the same.
                item.update((name, self._image_transforms(item[name])) for name in cameras)
        return items

    def _locate(self, positions: rr.Rows) -> tuple[rr.Rows, rr.Rows, rr.Rows]:
        """Return the `index`, the episode and the step within it, for each position."""
        chosen = self._chosen_ends.searchsorted(positions, "right")
        episodes, from_end = self._chosen[chosen], self._chosen_ends[chosen] - positions
        return self._ends[episodes] - from_end, episodes, self._lengths[episodes] - from_end

    def _columns(self, indices: rr.Rows, episodes: rr.Rows, steps: rr.Rows) -> dict[str, Any]:
        """Return each key's value for every item."""
        description, batch = self._description, self._samples.take(indices)
        counted = self._counted(indices, episodes, steps)
        if description.is_retimed:
            old, new = batch[TIMESTAMP], counted[TIMESTAMP]
            batch[LANGUAGE_PERSISTENT] = retimed(batch[LANGUAGE_PERSISTENT], old, new)
        for name, field in description.numbered.items():
            counted[name] = self._numbers(name, batch[field])
        columns: dict[str, Any] = {
            name: self._values(name, batch[field]) for name, field in description.fields.items()
        }
        for name, offsets in self._offsets.items():
            wanted = steps[:, None] + offsets
            inside = wanted.clip(0, self._lengths[episodes, None] - 1)
            columns[f"{name}_is_pad"] = _tensor(wanted != inside)
            if name in counted and name not in description.numbered:
                own = (indices - steps)[:, None] + inside, episodes[:, None] + 0 * inside, inside
                counted[name] = self._counted(*own)[name]
        columns |= {name: _tensor(values) for name, values in counted.items()}
        tasks = counted[TASK_INDEX].reshape(len(indices), -1)[:, 0].tolist()
        return columns | {TASK: [description.tasks[number] for number in tasks]}

    def _counted(self, indices: rr.Rows, episodes: rr.Rows, steps: rr.Rows) -> dict[str, rr.Array]:
        counters = self._description.counters(indices, episodes, steps)
        return counters | {TASK_INDEX: self._first_tasks[episodes]}

    def _numbers(self, name: str, texts: rr.Array) -> rr.Array:
        known = self._task_numbers
        if name == SUBTASK_INDEX:
            known = {"": -1} | {text: n for n, text in enumerate(self._description.subtasks)}
        if unknown := [text for text in texts.flat if text not in known]:
            raise rr.UsageError(
                f"the text {unknown[0]!r} was not there when the tasks were numbered. LeRobot's "
                "tasks are fixed: apply a random paraphrase to the items instead"
            )
        return np.array([known[text] for text in texts.flat], np.int64).reshape(texts.shape)

    def _values(self, name: str, values: rr.Array) -> Any:
        """Return a feature's values as LeRobot has them, with the items along the first axis."""
        kind = self._description.features[name]["dtype"]
        if kind in ("image", "video"):
            return self._frames(name, values)
        if kind == "language":
            return list(map(_annotations, values))
        leading = values.shape[: 2 if name in self._offsets else 1]
        stored = as_stored(values.reshape(-1, *values.shape[len(leading) :]))
        stored = stored.reshape(*leading, *stored.shape[1:])
        return stored.tolist() if kind == "string" else _tensor(stored)

    def _frames(self, name: str, frames: rr.Array) -> Any:
        torch, feature = require("torch", "torch"), self._description.features[name]
        if feature["dtype"] == "video" and len(self._offsets.get(name, ())) == 1:
            frames = frames[:, 0]  # LeRobot drops that axis of a video, though not of images.
        if not self._is_colour(name):
            stated = (feature.get("info") or {}).get("depth_unit")
            unit = "mm" if feature["dtype"] == "video" else stated or self._depth_unit
            depths = _tensor(frames.astype(np.float32)).movedim(-1, -3)
            return (
                depths * _MILLIMETRES[unit] / _MILLIMETRES[self._depth_unit]
                if unit != self._depth_unit
                else depths
            )
        pixels = torch.from_numpy(frames).movedim(-1, -3)
        if self._return_uint8 and name not in self._description.always_float:
            return pixels
        return pixels.to(torch.float32, memory_format=torch.contiguous_format).div_(255)

    def _is_colour(self, name: str) -> bool:
        is_camera = self._description.features[name]["dtype"] in ("image", "video")
        return is_camera and self._steps.specs[self._description.fields[name]].dtype == np.uint8


def _offsets(
    name: str, times: Sequence[float], described: Description, tolerance: float
) -> rr.Rows:
    """Return the steps that some of a feature's `delta_timestamps` stand for."""
    if name not in described.features:
        raise unknown_name("feature", name, described.features)
    exact = np.array(times, np.float64) * described.fps
    if (
        exact.ndim != 1
        or not len(exact)
        or (abs(exact - exact.round()) > tolerance * described.fps).any()
    ):
        rate = f"{described.fps:g}"
        raise rr.UsageError(
            f"delta_timestamps of {name!r} must be multiples of 1/{rate} s: {times}"
        )
    return exact.round().astype(np.int64)


def _annotations(text: str) -> list[dict[str, Any]]:
    """Return a step's language annotations. Each tool call is JSON in its turn."""
    rows = json.loads(text)
    for row in rows:
        if row.get("tool_calls"):
            row["tool_calls"] = list(map(json.loads, row["tool_calls"]))
    return list(rows)


def _tensor(values: rr.Array) -> Any:
    """Return a tensor as LeRobot makes them, through Python's numbers: float32, int64 or bool."""
    dtype = {"f": np.float32, "b": np.bool_}.get(values.dtype.kind, np.int64)
    return require("torch", "torch").from_numpy(np.ascontiguousarray(values, dtype))
