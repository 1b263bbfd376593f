"""Opening a LeRobot dataset."""

import warnings
from collections.abc import Sequence

import rollreg as rr
from rollreg_lerobot.contents import Contents
from rollreg_lerobot.index import Entry, EpisodeList
from rollreg_lerobot.info import INFO, Info
from rollreg_lerobot.sidecar import has_no_split

UNASSIGNED = "unassigned"


def is_lerobot(source: rr.Source) -> bool:
    """Return whether this is a dataset, or a folder with only a dataset for each split."""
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
    left_out = (
        f"{name!r} is left out, since {why}" for name, why in contents.stored.left_out.items()
    )
    for message in (*left_out, *contents.missing_episodes().values()):
        warnings.warn(f"{contents.info.root}: {message}", rr.RollregWarning, stacklevel=2)
    info, data = contents.info, contents.dataset()
    # A lone split's range is often out of date, and LeRobot ignores it.
    if info.root == source and len(info.content.get("splits") or ()) > 1 and split is not None:
        return data.subset(_split_positions(info, contents.episodes.entries)[split])
    return data
