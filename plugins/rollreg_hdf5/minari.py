"""Reading the `minari` format: finding a dataset, and its HDF5 storage."""

import re
from collections.abc import Mapping
from typing import Any

import rollreg as rr
from rollreg.codecs import read_json
from rollreg_hdf5 import episodes as stored
from rollreg_hdf5 import minari_arrow
from rollreg_hdf5.columns import StoredField
from rollreg_hdf5.episodes import StoredEpisode, top_level
from rollreg_hdf5.file import Hdf5File
from rollreg_hdf5.listing import BYTES, Group, StoredArray
from rollreg_hdf5.minari_arrow import METADATA
from rollreg_hdf5.minari_spaces import Leaf, leaves
from rollreg_hdf5.notes import restore_episode, take_note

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
        return minari_arrow.open_tables(folder, meta)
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
    episodes = [
        stored.list_episode(name, _episode, group, file, spaces, note)
        for name, group in groups.items()
    ]
    unread = stored.irregular_arrays(episodes, _share_needed)
    return stored.make_dataset(file.source, episodes, unread, meta)


def _episode(
    name: str, group: Group, file: Hdf5File, spaces: Mapping[str, Leaf], note: rr.Sidecar | None
) -> StoredEpisode:
    values, arrays = group.flattened(file.source)
    if "rewards" not in arrays:
        raise rr.DataError("expected an array of rewards", file.source, field="rewards")
    steps, fields = arrays["rewards"].rows, dict[str, StoredField]()
    for path, array in arrays.items():
        field, has_final_row = _field(array, spaces.get(path)), array.rows == steps + 1
        if top_level(path) == "observations" and not has_final_row:
            problem = f"expected {steps + 1} rows for {steps} steps, found {array.rows}"
            raise rr.DataError(problem, file.source, field=path)
        has_next = has_final_row and top_level(path) in ("observations", "infos")
        fields |= stored.with_next(path, field) if has_next else {path: field}
    return restore_episode(StoredEpisode(name, file, steps, fields, values), note)


def _field(array: StoredArray, space: Leaf | None) -> StoredField:
    """Describe an array. JPEG files are rows of any length, or a table if all are equally long."""
    holds_files = (array.dtype, len(array.shape)) in ((BYTES, 1), ("|u1", 2))
    if space and space.may_be_image and holds_files:
        return StoredField(array, rr.Spec(space.shape, "u1", "image"), array.rows, encoded=True)
    return StoredField(array, array.spec, array.rows)


def _share_needed(name: str) -> float | None:
    """Keep only the infos that every episode has, since environments report what they like."""
    if top_level(name) == "actions":
        return None
    return stored.ALL if top_level(name) in ("infos", "next_infos") else stored.ANY
