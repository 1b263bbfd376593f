"""Opening a LeRobot dataset."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

import rollreg as rr
from rollreg.columns import ArrayColumn
from rollreg_lerobot.files import open_parquet
from rollreg_lerobot.index import Entry, Tasks, read_episodes
from rollreg_lerobot.info import INFO, TASK, Feature, Info
from rollreg_lerobot.sidecar import has_no_split, read_sidecar
from rollreg_lerobot.tables import Tables
from rollreg_lerobot.values import leaf_dtype, stored_spec
from rollreg_lerobot.video import VideoColumn

UNASSIGNED = "unassigned"

_TABLES_TRIED = 3


def is_lerobot(source: rr.Source) -> bool:
    """Whether it is a dataset, or has no folders but one such for each split."""
    if (source / INFO).is_file():
        return b'"codebase_version"' in (source / INFO).read_bytes()
    return source.has_only_folders(_has_info)


def _has_info(folder: rr.Source) -> bool:
    return (folder / INFO).is_file()


def dataset_folder(source: rr.Source, split: str | None) -> rr.Source:
    """The folder that has the split's `meta`."""
    return source if (source / INFO).exists() else source / (split or "")


def list_splits(source: rr.Source) -> list[str]:
    """The splits that `info.json` names, or else the folders that are datasets."""
    if not (source / INFO).exists():
        return source.folders(_has_info)
    info = Info(source)
    if len(names := list(info.content.get("splits") or ())) > 1:
        return list(_positions(info, read_episodes(info)))
    return [] if has_no_split(source) else names


def _positions(info: Info, entries: Sequence[Entry]) -> dict[str, list[int]]:
    """Each split's episodes. Those of no split get one, so that a conversion loses none."""
    splits = {
        name: [position for position, entry in enumerate(entries) if entry.number in numbers]
        for name, numbers in info.ranges().items()
    }
    if rest := set(range(len(entries))).difference(*splits.values()):
        splits[UNASSIGNED] = sorted(rest.union(splits.get(UNASSIGNED, ())))
    return {name: positions for name, positions in splits.items() if positions}


def open_lerobot(source: rr.Source, *, split: str | None = None) -> rr.Dataset:
    """Open a dataset. Its fields are its features, and `task` as text.

    Args:
        source: The folder that has `meta/info.json`, or one with such a folder for each split.
        split: Which split, if there are several.
    """
    info = Info(dataset_folder(source, split))
    entries = read_episodes(info)
    features, undeclared = _as_stored(info, entries)
    for message in _omissions(info, len(entries), undeclared):
        warnings.warn(f"{info.root}: {message}", rr.RollregWarning, stacklevel=2)
    labels: dict[str, Any] = {
        "ids": [entry.number for entry in entries],
        "episode_meta": [entry.meta for entry in entries],
        "meta": info.meta(),
    }
    if kept := read_sidecar(info.root, entries):
        features = _restored(features, kept.specs)
        labels = kept.labels | {"meta": info.meta() | kept.labels["meta"] | {"fps": info.fps}}
    data = rr.Dataset(_columns(info, features, entries), [e.length for e in entries], **labels)
    # A lone split's range is often out of date, and LeRobot ignores it.
    if info.root == source and len(info.content.get("splits") or ()) > 1 and split is not None:
        return data.subset(_positions(info, entries)[split])
    return data


def _omissions(info: Info, episodes: int, undeclared: Sequence[str]) -> Iterator[str]:
    left_out = info.unreadable | dict.fromkeys(undeclared, "info.json does not declare it")
    yield from (f"{name!r} is left out, since {reason}" for name, reason in left_out.items())
    if isinstance(stated := info.content.get("total_episodes"), int) and stated > episodes:
        yield f"info.json counts {stated} episodes, but only {episodes} are listed"


def _as_stored(info: Info, entries: Sequence[Entry]) -> tuple[dict[str, Feature], list[str]]:
    """The features with the dtypes that the tables have, and the columns that are not declared."""
    features, columns = dict(info.features), []
    for file in islice(dict.fromkeys(entry.table for entry in entries), _TABLES_TRIED):
        with rr.FaultList().catch(), open_parquet(file) as table:  # Reading it raises the fault.
            columns = list(table.schema_arrow)
            break
    for column in columns:
        feature, dtype = features.get(column.name), leaf_dtype(column.type)
        if feature and feature.storage == "values" and dtype is not None:
            features[column.name] = Feature(
                "values", rr.Spec.infer(feature.spec.fixed_shape, dtype)
            )
    return features, [c.name for c in columns if c.name not in (*info.content["features"], TASK)]


def _restored(features: dict[str, Feature], specs: dict[str, rr.Spec]) -> dict[str, Feature]:
    """Give the features the specs that they were written from, unless they have changed since."""
    restored = dict(features)
    for name, spec in specs.items():
        found = features.get(name)
        if not spec.nbytes:
            restored[name] = Feature("values", spec)
        elif found and replace(found.spec, kind="array") == stored_spec(spec):
            restored[name] = found._replace(spec=spec)
    return restored


def _columns(
    info: Info, features: dict[str, Feature], entries: Sequence[Entry]
) -> dict[str, rr.Column]:
    lengths = [entry.length for entry in entries]
    features = features | {TASK: Feature("values", rr.Spec((), object))}
    in_tables = {"frame_index": Feature("values", rr.Spec((), np.int64))} | {
        name: feature for name, feature in features.items() if feature.storage != "video"
    }
    tables, columns = Tables(info, in_tables, entries, Tasks(info)).columns(), {}
    for name, (storage, spec, _) in features.items():
        column: rr.Column
        if storage == "video":
            column = VideoColumn(name, info, entries, tables["frame_index"])
        elif not spec.nbytes:  # Parquet has no column for steps without values.
            column = ArrayColumn(np.empty((sum(lengths), *spec.fixed_shape), spec.dtype), spec.kind)
        else:
            column = tables[name]
        columns[name] = column
    return columns
