"""What each field and the task become in a LeRobot dataset, and what cannot be held."""

from collections.abc import Sequence

import numpy as np

import rollreg as rr
from rollreg.support import abridged, unknown_name
from rollreg_lerobot.info import COUNTERS, TASK, TIMESTAMP, Feature, Storage

# Where formats keep the instruction, best first. A prefix such as `observation/` is allowed.
_TASK_NAMES = (
    TASK,
    "language_instruction",
    "natural_language_instruction",
    "instruction",
    "prompt",
)
_RESERVED = (TASK, TIMESTAMP, *COUNTERS, "language_persistent", "language_events")
_TEXT = rr.Spec((), object)
_LEAVE_OUT = "leave it out with --fields"


def timestamps(steps: rr.Array, fps: float) -> rr.Array:
    """What LeRobot expects of the column `timestamp`."""
    return (steps / fps).astype(np.float32)


class Schema:
    """The decisions about one split, which need none of its data afterwards.

    Args:
        data: The split.
        fps: Its frame rate.
        task: The text field or key of metadata that has the task. By default it is looked for.
        video: Whether colour cameras become videos.

    Attributes:
        fps: As given.
        names: The name under which each field reads back.
        features: The fields that get a column or a video, by their names in the source.
        task_field: The field that has the task, if one does.
        task_key: Otherwise the key of the episodes' metadata, if one does.
        notes: For the user.
        refusals: What cannot be held.
    """

    def __init__(self, data: rr.Dataset, fps: float, task: str | None, video: bool) -> None:
        self.fps = fps
        self.names: dict[str, str] = {}
        self.features: dict[str, Feature] = {}
        self.notes: list[str] = []
        self.refusals: list[str] = []
        self.task_field, self.task_key = _find_task(data, task)
        if self.task_field != TASK:
            self.notes.append(f"{self._task_origin()}: choose another with -w task=NAME")
        # All four together are LeRobot's own, and have to count the episodes that are written.
        counted = all(data.specs.get(name) == rr.Spec((), np.int64) for name in COUNTERS)
        if counted:
            self.notes.append(f"{', '.join(COUNTERS)} are counted anew")
        for name, spec in data.specs.items():
            if name == self.task_field == TASK or (name == TIMESTAMP and _keeps_time(data, fps)):
                self.names[name] = name
            elif not (counted and name in COUNTERS):
                self._add(name, spec, video)
        if empty := [e.id for e in data.episodes if e.readable and not len(e)]:
            self.refusals.append(
                f"episodes without steps ({abridged(empty)}): leave them out with --episodes"
            )

    def _task_origin(self) -> str:
        if self.task_field:
            return f"the task is the field {self.task_field!r}"
        if self.task_key:
            return f"the task is the episodes' metadata {self.task_key!r}"
        return "the task is empty, since no text looks like one"

    def _add(self, name: str, spec: rr.Spec, video: bool) -> None:
        written = f"source.{name}" if name in _RESERVED else name.replace("/", ".")
        storage = _storage(spec, video)
        advice = "choose another name with --rename"
        if written != name:
            self.notes.append(f"{name!r} is written as {written!r}: {advice}")
        if rivals := [other for other, taken in self.names.items() if taken == written]:
            self.refusals.append(f"{rivals[0]!r} and {name!r} would both be {written!r}: {advice}")
        elif not written.strip(".") or not written.isprintable():
            self.refusals.append(f"{name!r} cannot name a feature: {advice}")
        if spec.varies:
            self.refusals.append(f"the shape of {name!r} differs between episodes: {_LEAVE_OUT}")
        elif spec.dtype in (np.longdouble, np.clongdouble):
            self.refusals.append(f"{name!r} is {spec.dtype}, which parquet lacks: {_LEAVE_OUT}")
        elif not spec.nbytes:
            self.notes.append(f"{name!r} has no values, so LeRobot will not list it")
        self.names[name], self.features[name] = written, Feature(storage, spec)

    def stored(self, storage: Storage) -> list[str]:
        """The fields that are stored in this way."""
        return [n for n, f in self.features.items() if f.storage == storage and f.spec.nbytes]

    def episode_task(self, episode: rr.Episode) -> str:
        """The task of all an episode's steps, if no field has it."""
        return str(episode.meta.get(self.task_key, "")) if self.task_key else ""


def _storage(spec: rr.Spec, video: bool) -> Storage:
    """Other pictures are arrays: older LeRobots misread a 16-bit PNG, and none has 6 channels."""
    picture = spec.channel_axis == -1 and len(spec.shape) == 3 and spec.dtype == np.uint8
    if not picture or spec.shape[-1] not in (1, 3, 4):
        return "values"
    return "video" if video and spec.shape[-1] == 3 else "image"


def _find_task(data: rr.Dataset, chosen: str | None) -> tuple[str | None, str | None]:
    fields = [name for name, spec in data.specs.items() if spec == _TEXT]
    keys = dict.fromkeys(
        key
        for episode in data.episodes
        for key, value in episode.meta.items()
        if isinstance(key, str) and isinstance(value, str)
    )
    if chosen is not None:
        if chosen not in (*fields, *keys):
            raise unknown_name("text for the task", chosen, [*fields, *keys])
        return (chosen, None) if chosen in fields else (None, chosen)
    if field := _named_like_a_task(fields):
        return field, None
    if key := _named_like_a_task(list(keys)):
        return None, key
    return fields[0] if len(fields) == 1 else None, None


def _named_like_a_task(names: Sequence[str]) -> str | None:
    for usual in _TASK_NAMES:
        for name in sorted(names, key=len):
            if name.replace("/", ".").rpartition(".")[2] == usual:
                return name
    return None


def _keeps_time(data: rr.Dataset, fps: float) -> bool:
    """Whether the field `timestamp` is just what the writer would put in that column."""
    if data.specs[TIMESTAMP] != rr.Spec((), np.float32):
        return False
    for episode in data.episodes:
        with rr.FaultList().catch():  # Writing meets a bad episode too, and knows what to do.
            if episode[TIMESTAMP].tobytes() != timestamps(np.arange(len(episode)), fps).tobytes():
                return False
    return True
