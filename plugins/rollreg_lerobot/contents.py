"""What a dataset's folder holds, as columns and metadata."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import rollreg as rr
from rollreg.columns import ArrayColumn, per_episode
from rollreg_lerobot.features import StoredFeatures
from rollreg_lerobot.index import Entry, EpisodeList
from rollreg_lerobot.info import COUNTERS, LANGUAGE_PERSISTENT, TASK, TIMESTAMP, Feature, Info
from rollreg_lerobot.language import SubtaskColumn
from rollreg_lerobot.modality import names_and_modality
from rollreg_lerobot.naming import column_name
from rollreg_lerobot.row_places import RowPlaces, TableFinder
from rollreg_lerobot.scores import score_files
from rollreg_lerobot.sidecar import ADDED, TASKS_EDITED, read_sidecar
from rollreg_lerobot.tables import Tables
from rollreg_lerobot.texts import SUBTASK, annotation_column, listed_tasks
from rollreg_lerobot.values import stored_spec
from rollreg_lerobot.video import CameraVideo, DepthVideo

_TRUSTED_LENGTH = 100_000  # A longer episode is checked against its table on opening.
_INFO_KEYS = ("robot_type", "tools")


class Contents:
    """What a dataset's folder declares, and what its first files show.

    Attributes:
        info: Its `info.json`.
        episodes: Its list of episodes.
        finder: Finds an episode's table.
        stored: Its features.
    """

    def __init__(self, root: rr.Source) -> None:
        self.info = Info(root)
        self.episodes, self.finder = EpisodeList(self.info), TableFinder(self.info)
        self.stored = StoredFeatures(self.info, self.episodes.entries, self.finder)

    def missing_episodes(self) -> dict[str, str]:
        """Return the file that shows that episodes were recorded but not listed, with the cause."""
        info, listed = self.info, len(self.episodes.entries)
        if file := self.episodes.unfinished:
            name = file.relative_to(info.root)
            cause = f"{name} was never finished, as when a recording is killed"
            return {name: f"{cause}: only the {listed} episodes before it are read"}
        if isinstance(stated := info.content.get("total_episodes"), int) and stated > listed:
            return {"unlisted": f"info.json counts {stated} episodes, but only {listed} are listed"}
        if not info.is_v3 and (table := self.episodes.next_v2_table()).exists():
            name = table.relative_to(info.root)
            return {name: f"{name} is not listed as an episode, as when a recording is killed"}
        return {}

    def dataset(self, *, with_sidecar: bool = True) -> rr.Dataset:
        """Return all the episodes, whatever their splits.

        Args:
            with_sidecar: False gives the features as LeRobot sees them.
        """
        info, entries = self.info, self.episodes.entries
        lengths = [self._length(entry) for entry in entries]
        readable = [
            entry._replace(length=0) if isinstance(length, rr.DataError) else entry
            for entry, length in zip(entries, lengths, strict=True)
        ]
        sidecar = read_sidecar(info.root, entries) if with_sidecar else None
        columns = self._columns(readable, sidecar)
        scores = dict.fromkeys(score_files(info.root), "it has scores, which only LeRobot holds")
        options: dict[str, Any] = {
            "meta": self._meta({name: column.spec for name, column in columns.items()}, sidecar),
            "roles": {name: role for name, role in self._roles().items() if name in columns},
            "unread": self.stored.left_out | scores,
            "unread_episodes": self.missing_episodes(),
        }
        if not sidecar:
            ids, metas = [entry.number for entry in entries], [entry.meta for entry in entries]
            return rr.Dataset(columns, lengths, ids=ids, episode_meta=metas, **options)
        data = sidecar.dataset(columns, lengths, **options)
        is_edited = sidecar.description[TASKS_EDITED]
        return data.with_roles({TASK: "instruction"}) if is_edited else data

    def _meta(self, specs: Mapping[str, rr.Spec], sidecar: rr.Sidecar | None) -> dict[str, Any]:
        """Return the metadata. LeRobot's own files count for more than the sidecar."""
        stated = {key: self.info.content.get(key) for key in _INFO_KEYS}
        meta: dict[str, Any] = {"fps": self.info.fps}
        meta |= {key: value for key, value in stated.items() if value}
        meta |= names_and_modality(self.info, specs)
        if not sidecar:
            return meta
        kept = dict(sidecar.meta)
        if isinstance(names := kept.pop("names", None), Mapping):
            fitting = {n: own for n, own in names.items() if _is_beyond_info(specs.get(n), own)}
            meta |= {"names": meta.get("names", {}) | fitting} if fitting else {}
        return kept | meta

    def _roles(self) -> dict[str, str | None]:
        features, texts = self.stored.features, self.stored.texts
        counters = [*COUNTERS, *(text.column for text in texts.values())]
        language = [name for name, feature in features.items() if feature.storage == "language"]
        roles: dict[str, str | None] = dict.fromkeys([*texts, *language, SUBTASK])
        roles |= dict.fromkeys(counters, "counter")
        roles |= {name: "depth" for name, feature in features.items() if feature.is_depth}
        roles |= {TIMESTAMP: "time"} if _is_number(features.get(TIMESTAMP)) else {}
        is_text = TASK in texts or TASK not in features or features[TASK].spec.kind == "text"
        return roles | ({TASK: "instruction"} if is_text else {})

    def _length(self, entry: Entry) -> int | rr.DataError:
        if entry.length <= _TRUSTED_LENGTH:
            return entry.length
        with (faults := rr.FaultList()).catch():
            self.finder.find(entry)
        return rr.DataError.of(*faults) if faults else entry.length

    def _columns(
        self, entries: Sequence[Entry], sidecar: rr.Sidecar | None
    ) -> dict[str, rr.Column]:
        features, texts = self.stored.features, self.stored.texts
        written = sidecar.specs if sidecar else {}
        names = {column_name(name, spec): name for name, spec in written.items()}
        features = _restored(features, {column: written[name] for column, name in names.items()})
        if sidecar:
            added = sidecar.description.get(ADDED, ())
            # Annotations that had no text in the source are plain numbers.
            texts = {n: t for n, t in texts.items() if n in written or not annotation_column(n)}
            features = {n: f for n, f in features.items() if n not in added}
        in_tables = {n: f for n, f in features.items() if f.storage != "video"}
        rows = RowPlaces(self.finder, entries)
        tables = Tables(self.info, rows, in_tables, texts).columns()
        times = tables[TIMESTAMP] if _is_number(in_tables.get(TIMESTAMP)) else None
        columns: dict[str, rr.Column] = {}
        for name, feature in features.items():
            if feature.storage == "video":
                kind = DepthVideo if feature.is_depth else CameraVideo
                columns[name] = kind(name, feature, self.info, entries, times)
            elif not (spec := feature.spec).nbytes:  # Parquet has no column for empty steps.
                nothing = np.empty((len(rows), *spec.fixed_shape), spec.dtype)
                columns[name] = ArrayColumn(nothing, spec.kind)
            else:
                columns[name] = tables[name]
        columns |= {name: tables[name] for name in texts}
        if TASK not in columns:
            tasks = np.array(listed_tasks(self.info, entries), object)
            columns[TASK] = per_episode(tasks, [entry.length for entry in entries])
        persistent = features.get(LANGUAGE_PERSISTENT)
        if persistent and persistent.storage == "language" and times is not None:
            columns.setdefault(SUBTASK, SubtaskColumn(tables[LANGUAGE_PERSISTENT], times))
        return {names.get(name, name): column for name, column in columns.items()}


def _is_number(feature: Feature | None) -> bool:
    return feature is not None and not feature.spec.shape and feature.spec.dtype.kind in "fiu"


def _is_beyond_info(spec: rr.Spec | None, labels: Any) -> bool:
    """Return whether these are names for the last axis of a field that is no plain vector."""
    if spec is None or not isinstance(labels, list) or spec.shape[-1:] != (len(labels),):
        return False
    return len(spec.shape) > 1 or stored_spec(spec).shape != spec.shape


def _restored(features: Mapping[str, Feature], specs: Mapping[str, rr.Spec]) -> dict[str, Feature]:
    """Give the features the specs that they were written from, unless they have changed since."""
    restored = dict(features)
    for name, spec in specs.items():
        stored = features.get(name)
        if not spec.nbytes:
            restored[name] = Feature("values", spec)
        elif stored and replace(stored.spec, kind="array") == stored_spec(spec):
            restored[name] = stored._replace(spec=spec)
    return restored
