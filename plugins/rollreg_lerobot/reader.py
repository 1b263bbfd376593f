"""Opening a LeRobot dataset."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import rollreg as rr
from rollreg.columns import ArrayColumn, per_episode
from rollreg_lerobot.features import StoredFeatures
from rollreg_lerobot.index import Entry, EpisodeList
from rollreg_lerobot.info import INFO, TASK, TIMESTAMP, Feature, Info
from rollreg_lerobot.modality import MODALITY_KEY, with_modality
from rollreg_lerobot.naming import column_name
from rollreg_lerobot.row_places import RowPlaces, TableFinder
from rollreg_lerobot.sidecar import has_no_split, read_sidecar
from rollreg_lerobot.tables import Tables
from rollreg_lerobot.texts import annotation_column, listed_tasks
from rollreg_lerobot.values import stored_spec
from rollreg_lerobot.video import VideoColumn

UNASSIGNED = "unassigned"

_TRUSTED_LENGTH = 100_000  # A longer episode is looked up before anything is sized by it.


def is_lerobot(source: rr.Source) -> bool:
    """Return whether this is a dataset, or has no folders but one such for each split."""
    if (source / INFO).is_file():
        return b'"codebase_version"' in (source / INFO).read_bytes()
    return source.has_only_folders(_has_info)


def _has_info(folder: rr.Source) -> bool:
    return (folder / INFO).is_file()


def dataset_folder(source: rr.Source, split: str | None) -> rr.Source:
    """Return the folder that has the split's `meta`."""
    return source if (source / INFO).exists() else source / (split or "")


def list_splits(source: rr.Source) -> list[str]:
    """Return the splits that `info.json` names, or else the folders that are datasets."""
    if not (source / INFO).exists():
        return source.folders(_has_info)
    info = Info(source)
    if len(names := list(info.content.get("splits") or ())) > 1:
        return list(_split_positions(info, EpisodeList(info).entries))
    return [] if has_no_split(source) else names


def _split_positions(info: Info, entries: Sequence[Entry]) -> dict[str, list[int]]:
    """Return each split's episodes. Those of no split get one, so that a conversion loses none."""
    splits = {
        name: [position for position, entry in enumerate(entries) if entry.number in numbers]
        for name, numbers in info.split_ranges().items()
    }
    if rest := set(range(len(entries))).difference(*splits.values()):
        splits[UNASSIGNED] = sorted(rest.union(splits.get(UNASSIGNED, ())))
    return {name: positions for name, positions in splits.items() if positions}


def open_lerobot(source: rr.Source, *, split: str | None = None) -> rr.Dataset:
    """Open a dataset. Its fields are its features, and its tasks and annotations as text.

    Args:
        source: The folder that has `meta/info.json`, or one with such a folder for each split.
        split: Which split, if there are several.
    """
    contents = Contents(dataset_folder(source, split))
    for message in contents.omissions():
        warnings.warn(f"{contents.info.root}: {message}", rr.RollregWarning, stacklevel=2)
    info, data = contents.info, contents.dataset()
    # A lone split's range is often out of date, and LeRobot ignores it.
    if info.root == source and len(info.content.get("splits") or ()) > 1 and split is not None:
        return data.subset(_split_positions(info, contents.episodes.entries)[split])
    return data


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

    def omissions(self) -> Iterator[str]:
        """Yield a message for each thing in the folder that the dataset will not have."""
        for name, reason in self.stored.left_out.items():
            yield f"{name!r} is left out, since {reason}"
        listed = len(self.episodes.entries)
        if unfinished := self.episodes.unfinished:
            yield (
                f"{unfinished.relative_to(self.info.root)} was never finished, as when a recording "
                f"is killed: only the {listed} episodes before it are read"
            )
        elif isinstance(stated := self.info.content.get("total_episodes"), int) and stated > listed:
            yield f"info.json counts {stated} episodes, but only {listed} are listed"

    def dataset(self) -> rr.Dataset:
        """Return all the episodes, whatever their splits."""
        info, entries = self.info, self.episodes.entries
        lengths = [self._length(entry) for entry in entries]
        readable = [
            entry._replace(length=0) if isinstance(length, rr.DataError) else entry
            for entry, length in zip(entries, lengths, strict=True)
        ]
        sidecar = read_sidecar(info.root, entries)
        columns = self._columns(readable, sidecar)
        meta = with_modality(info.meta(), info.root, {n: c.spec for n, c in columns.items()})
        labels: dict[str, Any] = {
            "ids": [entry.number for entry in entries],
            "episode_meta": [entry.meta for entry in entries],
        }
        if sidecar:
            # These two are what LeRobot and GR00T go by, and may differ from the source's.
            meta |= sidecar.meta | {key: meta[key] for key in ("fps", MODALITY_KEY) if key in meta}
            labels = {key: getattr(sidecar, key) for key in ("ids", "episode_meta", "stored_at")}
        return rr.Dataset(columns, lengths, meta=meta, **labels)

    def _length(self, entry: Entry) -> int | rr.DataError:
        faults = rr.FaultList()
        if entry.length > _TRUSTED_LENGTH:
            with faults.catch():
                self.finder.find(entry)
        return rr.DataError.of(*faults) if faults else entry.length

    def _columns(
        self, entries: Sequence[Entry], sidecar: rr.Sidecar | None
    ) -> dict[str, rr.Column]:
        features, texts = self.stored.features, self.stored.texts
        written = sidecar.specs if sidecar else {}
        names = {column_name(name, spec): name for name, spec in written.items()}
        features = _restored(features, {column: written[name] for column, name in names.items()})
        if sidecar:  # Without their text, annotations were written as mere numbers.
            texts = {n: t for n, t in texts.items() if n in written or not annotation_column(n)}
        in_tables = {n: f for n, f in features.items() if f.storage != "video"}
        rows = RowPlaces(self.finder, entries)
        tables = Tables(self.info, rows, in_tables, texts).columns()
        times = tables.get(TIMESTAMP)
        if times and (times.spec.shape or times.spec.dtype.kind not in "fiu"):
            times = None
        columns: dict[str, rr.Column] = {}
        for name, feature in features.items():
            if feature.storage == "video":
                columns[name] = VideoColumn(name, feature, self.info, entries, times)
            elif not (spec := feature.spec).nbytes:  # Parquet has no column for steps like these.
                nothing = np.empty((len(rows), *spec.fixed_shape), spec.dtype)
                columns[name] = ArrayColumn(nothing, spec.kind)
            else:
                columns[name] = tables[name]
        columns |= {name: tables[name] for name in texts}
        if TASK not in columns:
            tasks = np.array(listed_tasks(self.info, entries), object)
            columns[TASK] = per_episode(tasks, [entry.length for entry in entries])
        return {names.get(name, name): column for name, column in columns.items()}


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
