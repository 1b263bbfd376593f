"""Reading the `minari` format: finding a dataset, and its HDF5 storage."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import rollreg as rr
from rollreg.codecs import read_json
from rollreg_hdf5 import minari_arrow
from rollreg_hdf5.file import Hdf5File
from rollreg_hdf5.listing import BYTES, Group
from rollreg_hdf5.minari_arrow import METADATA
from rollreg_hdf5.minari_spaces import Leaf, leaves
from rollreg_hdf5.notes import added_roles, restore_episode, take_note
from rollreg_hdf5.trees import make_tree, strays, top_level

DATA, PREFIX = "main_data.hdf5", "episode_"
LAYOUT = f"data/{METADATA}, beside {DATA} or a folder of Arrow or Parquet for each episode"
VERSIONED_NAME = re.compile(r".*-v\d+")


def is_minari(source: rr.Source) -> bool:
    """Return whether it is a dataset's folder, its `data` folder or HDF5 file, or has splits."""
    return _is_dataset(source) or bool(list_splits(source))


def list_splits(source: rr.Source) -> list[str]:
    """Return the datasets in a folder, unless they are named as Minari's own are, like `x-v0`."""

    def is_split(folder: rr.Source) -> bool:
        return not VERSIONED_NAME.fullmatch(folder.name) and _holds_episodes(folder / "data")

    is_divided = not _is_dataset(source) and source.has_only_folders(is_split)
    return source.folders(is_split) if is_divided else []


def _is_dataset(source: rr.Source) -> bool:
    return source.name == DATA if source.is_file() else _holds_episodes(_data_folder(source))


def _holds_episodes(folder: rr.Source) -> bool:
    return (folder / DATA).is_file() or minari_arrow.holds_episodes(folder)


def _data_folder(source: rr.Source) -> rr.Source:
    if source.is_file():
        return source.parent
    return source if _holds_episodes(source) else source / "data"


def open_minari(source: rr.Source, *, split: str | None = None) -> rr.Dataset:
    """Open a Minari dataset, whether it is stored as HDF5, Arrow or Parquet.

    Observations, and infos that include the reset's, have a row more than there are steps. Each
    gives `<name>`, without the last row, and `next_<name>`, without the first.

    Args:
        source: The dataset's folder, the `data` folder in it, or `main_data.hdf5`.
        split: The folder to open, in a source that has a dataset for each split.

    Raises:
        DataError: `metadata.json` is damaged or disagrees with the data, or no episode can be read.
    """
    folder = _data_folder(source / split if split else source)
    about = folder / METADATA
    meta = read_json(about) if about.exists() else {}
    storage = meta.get("data_format", "hdf5") if isinstance(meta, dict) else None
    if storage in ("arrow", "parquet"):
        if (folder / DATA).exists() and not minari_arrow.holds_episodes(folder):
            raise rr.DataError(f"says {storage}, but beside {DATA} the data_format is hdf5", about)
        spaces = leaves(meta, about)
        return rr.from_trees(
            minari_arrow.list_tables(folder, meta, spaces), meta=meta, roles=_roles(spaces)
        )
    if storage != "hdf5":
        problem = "expected the metadata of a dataset whose data_format is hdf5, arrow or parquet"
        raise rr.DataError(problem, about)
    return _open_hdf5(Hdf5File(source if source.is_file() else folder / DATA), meta, about)


def _open_hdf5(file: Hdf5File, meta: dict[str, Any], about: rr.Source) -> rr.Dataset:
    root = file.listing()
    note = take_note(root.values, file.source)
    meta = root.values | (note.meta if note else {}) | meta  # Old versions used attributes.
    groups = dict(root.numbered(PREFIX))
    if not groups or meta.get("total_episodes", len(groups)) != len(groups):
        expected = meta.get("total_episodes") or "some"
        problem = f"expected {expected} groups like {PREFIX}0, found {len(groups)}"
        raise rr.DataError(problem, file.source)
    spaces = leaves(meta, about)
    trees = [rr.Tree.listed(id, file.source, _episode, file, g, spaces) for id, g in groups.items()]
    unread, misnamed = strays(root, groups)
    return rr.from_trees(
        _without_irregular_infos(trees),
        sidecar=note,
        meta=meta,
        roles=_roles(spaces) | added_roles(note),
        unread=unread,
        unread_episodes=misnamed,
    )


def _roles(spaces: Mapping[str, Leaf]) -> dict[str, str | None]:
    """Return the roles that the spaces show: a discrete choice may be held."""
    return {
        path: "action:target"
        for path, leaf in spaces.items()
        if top_level(path) == "actions" and leaf.description["type"] == "Discrete"
    }


def _episode(
    id: str, source: rr.Source, file: Hdf5File, group: Group, spaces: Mapping[str, Leaf]
) -> rr.Tree:
    values, arrays = group.flattened(source)
    if "rewards" not in arrays:
        raise rr.DataError("expected an array of rewards", source, field="rewards")
    steps, frames = arrays["rewards"].rows, {}
    for path, array in arrays.items():
        if top_level(path) == "observations" and array.rows != steps + 1:
            problem = f"expected {steps + 1} rows for {steps} steps, found {array.rows}"
            raise rr.DataError(problem, source, field=path)
        # JPEG files are rows of any length, or a table if all are equally long.
        holds_files = (array.dtype, len(array.shape)) in ((BYTES, 1), ("|u1", 2))
        if holds_files and (space := spaces.get(path)) and space.may_be_image:
            frames[path] = rr.Spec(space.shape, "u1", "image")
    return restore_episode(make_tree(id, file, arrays, values, frames=frames, steps=steps))


def _without_irregular_infos(trees: list[rr.Tree]) -> list[rr.Tree]:
    """Leave infos unread that some episodes have too few of: environments report what they like."""
    surplus: dict[str, set[int]] = {}
    for tree in trees:
        for path, array in tree.arrays.items():
            if top_level(path) == "infos":
                surplus.setdefault(path, set()).add(len(array) - (tree.steps or 0))
    reason = "does not have a row for each step of every episode"
    unread = {path: reason for path, rows in surplus.items() if len(rows) > 1}
    return [
        replace(
            tree,
            arrays={path: array for path, array in tree.arrays.items() if path not in unread},
            unread={**tree.unread, **unread},
        )
        for tree in trees
    ]
