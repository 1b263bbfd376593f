"""What each field and the task become in a LeRobot dataset, and what cannot be held."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import rollreg as rr
from rollreg.support import abridged
from rollreg_lerobot.batching import holds_everywhere
from rollreg_lerobot.cameras import Camera, CameraOptions, Target
from rollreg_lerobot.describing import feature_entries
from rollreg_lerobot.info import (
    COUNTERS,
    LANGUAGE_EVENTS,
    LANGUAGE_PERSISTENT,
    NUMBER,
    TASK,
    TEXT,
    TIMESTAMP,
    Feature,
    Info,
    Storage,
)
from rollreg_lerobot.language import active_subtasks
from rollreg_lerobot.modality import written_modality
from rollreg_lerobot.naming import column_name, feature_name
from rollreg_lerobot.originals import originals
from rollreg_lerobot.task_choice import find_task, first_text
from rollreg_lerobot.texts import SUBTASK, SUBTASK_INDEX, annotation_column
from rollreg_lerobot.timing import counts_frames, has_written_times

_LEAVE_OUT = "leave it out with --fields"
_RENAME = "choose another name with --rename"


class Schema:
    """The decisions about one split, which need none of its data afterwards.

    Args:
        data: The split, with its cameras' channels last.
        fps: Its frame rate.
        task: The text field or key of metadata that has the task. By default it is looked for.
        options: How cameras are to be stored.
        is_v3: Whether the layout is v3.0.
        existing: The features of the dataset that it is appended to.

    Attributes:
        fps: Its frame rate.
        is_v3: Whether the layout is v3.0.
        names: The name under which each field reads back.
        renumbered: The counters, which read back with new values.
        features: The fields that get a column or a video, by their names in the source.
        columns: What LeRobot calls each of those.
        cameras: How those that are pictures are written.
        counted: The features whose values the writer works out itself, by what LeRobot calls them.
        numbered: The text fields that become columns of numbers into a list, by column.
        entries: `features` in `info.json`.
        modality: The content of GR00T's `modality.json`, if the source has one.
        task_field: The field that has the task, if one does.
        task_key: Otherwise the key of the episodes' metadata, if one does.
        is_retimed: Whether the times in `language_persistent` have to follow new timestamps.
        originals: The folders of the LeRobot datasets that it is read from.
        notes: What the user should know.
        refusals: What cannot be held.
    """

    def __init__(
        self,
        data: rr.Dataset,
        fps: float,
        task: str | None = None,
        options: CameraOptions | None = None,
        *,
        is_v3: bool = True,
        existing: Mapping[str, Feature] | None = None,
    ) -> None:
        self.fps, self.is_v3, infos = fps, is_v3, originals(data)
        self.originals = [info.root for info in infos]
        self.features: dict[str, Feature] = {}
        self.columns: dict[str, str] = {}
        self.cameras: dict[str, Camera] = {}
        self.refusals: list[str] = []
        self.task_field, self.task_key = choice = find_task(data, task)
        self.notes = [] if choice.field == TASK else [f"{choice}: choose another with -w task=NAME"]
        self.numbered = _numbered_texts(data.specs, is_v3)
        existing = existing or {}
        implied, renumbered = self._implied_fields(data, infos, existing)
        if renumbered:
            self.notes.append(f"{', '.join(renumbered)} are counted anew")
        self.names, self.renumbered = {name: name for name in (*implied, *renumbered)}, renumbered
        declared = infos[0].features if infos else {}
        for name, spec in data.specs.items():
            if name not in (*implied, *renumbered):
                known = declared.get(name), existing.get(feature_name(name))
                camera = (options or CameraOptions()).camera(data, name, Target(fps, is_v3, *known))
                self._add(name, spec, camera)
        own_times = data.specs.get(TIMESTAMP) if TIMESTAMP not in self.features else None
        times = existing[TIMESTAMP].spec if TIMESTAMP in existing else own_times
        self.counted = {TIMESTAMP: Feature("values", times or rr.Spec((), np.float32))}
        self.counted |= dict.fromkeys([*COUNTERS, *self.numbered], Feature("values", NUMBER))
        self.is_retimed = (
            LANGUAGE_PERSISTENT in self.stored("language") and TIMESTAMP not in implied
        )
        self._describe(data.meta, infos[0] if infos else None)
        self._add_refusals(data)

    def _implied_fields(
        self, data: rr.Dataset, infos: Sequence[Info], existing: Mapping[str, Feature]
    ) -> tuple[list[str], list[str]]:
        """Return the fields that read back but need no column, and those counted anew."""
        specs = data.specs
        implied = [TASK] * (self.task_field == TASK) + list(self.numbered.values())
        counters = [name for name in COUNTERS if specs.get(name) == NUMBER]
        counters = counters if infos or len(counters) >= len(COUNTERS) - 1 else []
        renumbered = [*counters, *(column for column in self.numbered if column in specs)]
        times = specs.get(TIMESTAMP)
        is_time = times in (rr.Spec((), np.float32), rr.Spec((), np.float64))
        is_awaited = feature_name(TIMESTAMP) in existing.keys() - specs.keys()
        if is_time and not is_awaited:
            rates = [info.fps for info in infos] or [self.fps] * bool(counters)
            wanted = existing[TIMESTAMP].spec if TIMESTAMP in existing else times
            if times == wanted and has_written_times(data, self.fps):
                implied.append(TIMESTAMP)
            elif rates and counts_frames(data, rates):
                renumbered.append(TIMESTAMP)
        has_language = specs.get(LANGUAGE_PERSISTENT) == specs.get(SUBTASK) == TEXT
        if self.is_v3 and is_time and has_language and SUBTASK not in (*implied, *existing):
            sources = [SUBTASK, LANGUAGE_PERSISTENT, TIMESTAMP]
            implied += [SUBTASK] * holds_everywhere(data, sources, _has_the_active_subtasks)
        return implied, renumbered

    def _add(self, name: str, spec: rr.Spec, camera: Camera | None) -> None:
        if self.is_v3 and name in (LANGUAGE_PERSISTENT, LANGUAGE_EVENTS) and spec == TEXT:
            self.names[name] = self.columns[name] = name
            self.features[name] = Feature("language", spec)
            return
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

    def _describe(self, meta: Mapping[str, Any], original: Info | None) -> None:
        features, stated = self.written(), meta.get("names")
        names = stated if isinstance(stated, Mapping) else {}
        labels = {column: names.get(name) for name, column in self.columns.items()}
        self.entries = feature_entries(features, labels, self.fps, original)
        specs = {column: feature.spec for column, feature in features.items()}
        named = {column: own for column, own in labels.items() if own}
        self.modality, lost = written_modality({**meta, "names": named}, specs)
        if lost:
            cause = "whose fields are not written, or no longer have those names of dimensions"
            self.notes.append(f"modality.json loses {abridged(lost)}, {cause}")

    def _add_refusals(self, data: rr.Dataset) -> None:
        if self.is_retimed and TIMESTAMP not in data.specs:
            self.refusals.append(
                f"the times in {LANGUAGE_PERSISTENT!r} refer to {TIMESTAMP!r}: choose both with "
                "--fields, or neither"
            )
        if empty := [e.id for e in data.episodes if e.readable and not len(e)]:
            self.refusals.append(
                f"episodes without steps ({abridged(empty)}): leave them out with --episodes"
            )

    def written(self) -> dict[str, Feature]:
        """Return all the features that `info.json` lists, by what LeRobot calls them."""
        own = {self.columns[n]: f for n, f in self.features.items() if f.spec.nbytes}
        return own | self.counted

    def stored(self, storage: Storage) -> list[str]:
        """Return the fields that are stored in this way."""
        return [n for n, f in self.features.items() if f.storage == storage and f.spec.nbytes]

    def episode_task(self, episode: rr.Episode) -> str:
        """Return the task of all an episode's steps, if no field has it."""
        value = episode.meta.get(self.task_key, "") if self.task_key else ""
        return first_text(value) or str(value)


def _numbered_texts(specs: Mapping[str, rr.Spec], is_v3: bool) -> dict[str, str]:
    """Return GR00T's annotations and LeRobot's subtasks, by their columns of numbers."""
    numbered = {}
    for name, spec in specs.items():
        is_subtask = is_v3 and name == SUBTASK and SUBTASK_INDEX in specs
        column = SUBTASK_INDEX if is_subtask else annotation_column(name)
        if spec == TEXT and column and "/" not in name:
            numbers = specs.get(column, NUMBER)
            if not numbers.shape and numbers.dtype.kind in "iu":
                numbered[column] = name
    return numbered


def _has_the_active_subtasks(steps: dict[str, rr.Array], _: rr.Rows) -> bool:
    try:
        return all(steps[SUBTASK] == active_subtasks(steps[LANGUAGE_PERSISTENT], steps[TIMESTAMP]))
    except (ValueError, LookupError, TypeError, AttributeError):  # Writing it names the cause.
        return False
