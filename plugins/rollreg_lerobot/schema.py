"""What each field and the task become in a LeRobot dataset, and what cannot be held."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import rollreg as rr
from rollreg.support import abridged, unknown_name
from rollreg_lerobot.cameras import Camera, CameraOptions
from rollreg_lerobot.info import COUNTERS, TASK, TIMESTAMP, Feature, Storage
from rollreg_lerobot.modality import MODALITY_KEY, parts_that_fit
from rollreg_lerobot.naming import column_name, feature_name
from rollreg_lerobot.table_files import NUMBER
from rollreg_lerobot.texts import TEXT, annotation_column

# Where formats keep the instruction, best first. A prefix such as `observation/` is allowed.
_TASK_NAMES = (
    TASK,
    "language_instruction",
    "natural_language_instruction",
    "instruction",
    "prompt",
)
_LEAVE_OUT = "leave it out with --fields"
_RENAME = "choose another name with --rename"


def timestamps(steps: rr.Array, fps: float) -> rr.Array:
    """Return what LeRobot expects in the column `timestamp` at these steps of an episode."""
    return (steps / fps).astype(np.float32)


class Schema:
    """The decisions about one split, which need none of its data afterwards.

    Args:
        data: The split.
        fps: Its frame rate.
        task: The text field or key of metadata that has the task. By default it is looked for.
        options: How cameras are to be stored.

    Attributes:
        fps: As given.
        names: The name under which each field reads back.
        features: The fields that get a column or a video, by their names in the source.
        columns: What LeRobot calls each of those.
        cameras: How those that are pictures are written.
        annotations: The text fields that become GR00T's columns of task numbers, by column.
        modality: The content of GR00T's `modality.json`, if the source has one.
        task_field: The field that has the task, if one does.
        task_key: Otherwise the key of the episodes' metadata, if one does.
        notes: What the user should know.
        refusals: What cannot be held.
    """

    def __init__(
        self, data: rr.Dataset, fps: float, task: str | None, options: CameraOptions
    ) -> None:
        self.fps = fps
        self.names: dict[str, str] = {}
        self.features: dict[str, Feature] = {}
        self.columns: dict[str, str] = {}
        self.cameras: dict[str, Camera] = {}
        self.notes: list[str] = []
        self.refusals: list[str] = []
        self.task_field, self.task_key = _find_task(data, task)
        if self.task_field != TASK:
            self.notes.append(f"{self._task_origin()}: choose another with -w task=NAME")
        self.annotations = _find_annotations(data.specs)
        renumbered = [*_own_counters(data.specs), *(c for c in self.annotations if c in data.specs)]
        if renumbered:
            self.notes.append(f"{', '.join(renumbered)} are counted anew")
        for name, spec in data.specs.items():
            if (
                name == self.task_field == TASK
                or name in self.annotations.values()
                or (name == TIMESTAMP and _keeps_time(data, fps))
            ):
                self.names[name] = name
            elif name not in renumbered:
                self._add(name, spec, options.camera(data, name, fps))
        self.modality = self._fitting_modality(data.meta.get(MODALITY_KEY))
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

    def _add(self, name: str, spec: rr.Spec, camera: Camera | None) -> None:
        column = column_name(written := feature_name(name), spec)
        if column != name:
            self.notes.append(f"{name!r} is written as {column!r}: {_RENAME}")
        if rivals := [
            n for n, c in self.columns.items() if column == c or written == self.names[n]
        ]:
            self.refusals.append(f"{rivals[0]!r} and {name!r} would both be {column!r}: {_RENAME}")
        elif not written.strip(".") or not written.isprintable():
            self.refusals.append(f"{name!r} cannot name a feature: {_RENAME}")
        if spec.varies:
            self.refusals.append(f"the shape of {name!r} differs between episodes: {_LEAVE_OUT}")
        elif spec.dtype in (np.longdouble, np.clongdouble):
            self.refusals.append(f"{name!r} is {spec.dtype}, which parquet lacks: {_LEAVE_OUT}")
        elif not spec.nbytes:
            self.notes.append(f"{name!r} has no values, so LeRobot will not list it")
        self.names[name], self.columns[name] = written, column
        self.features[name] = camera.feature if camera else Feature("values", spec)
        if camera:
            self.cameras[name] = camera
            self.notes += filter(None, [camera.note])
            self.refusals += filter(None, [camera.refusal])

    def _fitting_modality(self, content: object) -> dict[str, Any] | None:
        if not isinstance(content, Mapping) or not content.keys() & {"state", "action", "video"}:
            return None
        widths = dict.fromkeys([TIMESTAMP, *COUNTERS, *self.annotations], 1) | {
            self.columns[name]: (feature.spec.fixed_shape or (1,))[-1]
            for name, feature in self.features.items()
        }
        kept, lost = parts_that_fit(content, widths)
        if lost:
            self.notes.append(f"modality.json loses {abridged(lost)}, whose fields are not written")
        return kept

    def stored(self, storage: Storage) -> list[str]:
        """Return the fields that are stored in this way."""
        return [n for n, f in self.features.items() if f.storage == storage and f.spec.nbytes]

    def episode_task(self, episode: rr.Episode) -> str:
        """Return the task of all an episode's steps, if no field has it."""
        return str(episode.meta.get(self.task_key, "")) if self.task_key else ""


def _own_counters(specs: Mapping[str, rr.Spec]) -> list[str]:
    """Return the fields that are LeRobot's own counters, of which some datasets lack one."""
    counters = [name for name in COUNTERS if specs.get(name) == NUMBER]
    return counters if len(counters) >= len(COUNTERS) - 1 else []


def _find_annotations(specs: Mapping[str, rr.Spec]) -> dict[str, str]:
    annotations = {}
    for name, spec in specs.items():
        if spec == TEXT and (column := annotation_column(name)) and "/" not in name:
            numbers = specs.get(column, NUMBER)
            if not numbers.shape and numbers.dtype.kind in "iu":
                annotations[column] = name
    return annotations


def _find_task(data: rr.Dataset, chosen: str | None) -> tuple[str | None, str | None]:
    """Return the field that has the task, or else the key of the episodes' metadata that does."""
    fields = [name for name, spec in data.specs.items() if spec == TEXT]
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
    """Return whether the field `timestamp` is just what the writer would put in that column."""
    if data.specs[TIMESTAMP] != rr.Spec((), np.float32):
        return False
    for episode in data.episodes:
        with rr.FaultList().catch():  # Writing meets a bad episode too, and knows what to do.
            start = 0
            for chunk in episode.chunks([TIMESTAMP]):
                steps = start + np.arange(len(chunk[TIMESTAMP]))
                if chunk[TIMESTAMP].tobytes() != timestamps(steps, fps).tobytes():
                    return False
                start += len(steps)
    return True
