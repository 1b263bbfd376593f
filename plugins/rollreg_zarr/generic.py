"""The `zarr` format: a store or a group for each episode, or arrays with episodes end to end."""

from itertools import islice
from pathlib import Path

import numpy as np

import rollreg as rr
from rollreg.support import SPLIT_NAMES, natural_key, progress_bar, toy_episodes
from rollreg_zarr import store
from rollreg_zarr.column import ZarrColumn, row_spec
from rollreg_zarr.writer import array_files, group_file

LAYOUT = "a Zarr group of any other layout, or a folder with one for each episode"
_ENTRIES_SNIFFED = 100


def is_zarr(source: rr.Source) -> bool:
    """Say whether the source is a group, has some that are no replay buffers, or has splits."""
    splits = list_splits(source)
    source = source / splits[0] if splits else source
    if store.is_group(source):
        return True
    entries = [e for e in islice(source.iterdir(), _ENTRIES_SNIFFED) if not e.name.startswith(".")]
    candidates = [entry for entry in entries if entry.is_dir() or entry.name.endswith(".zarr.zip")]
    found = list(filter(None, map(_as_store, candidates)))
    is_other = any((each / "meta/episode_ends").exists() for each in found)
    return 2 * len(found) > len(candidates) and not is_other


def list_splits(source: rr.Source) -> list[str]:
    """List the folders in a source, if all of them are named like splits."""
    is_divided = source.has_only_folders(lambda folder: folder.name in SPLIT_NAMES)
    return source.folders(rr.Source.is_dir) if is_divided else []


def _as_store(entry: rr.Source) -> rr.Source | None:
    """Return the group that a folder or a zip is, or None. One named like a store always counts."""
    if entry.name.endswith(".zarr.zip"):
        return rr.locate(entry)
    return entry if entry.is_dir() and (entry.suffix == ".zarr" or store.is_group(entry)) else None


def open_zarr(
    source: rr.Source,
    *,
    split: str | None = None,
    missing_chunks: str = "error",
    layout: str | None = None,
    steps_of: str | None = None,
    episodes_by: str | None = None,
    max_episode_steps: int | None = None,
    fps: float | None = None,
) -> rr.Dataset:
    """Open stores that each have an episode, a group for each episode, or episodes end to end.

    Arrays with a row for each step are fields, under their paths. Attributes are metadata.

    Args:
        source: A store, or a folder of them.
        split: The folder to open, in a source with folders such as `train` and `val`.
        missing_chunks: With "error", a chunk without a file is a fault of its episode. With "fill"
            it holds the array's fill value, as it does for zarr.
        layout: "episode" if each store is one, or "episodes" if it has several.
        steps_of: The array that has a row for each step, if that is not the actions.
        episodes_by: The array that marks the episodes, if its name does not show that.
        max_episode_steps: The time limit, at which episodes end if no flag marks time-outs.
        fps: The rate of the recording, for stores without the attribute `fps`.

    Raises:
        DataError: There is no store, no episode can be read, or one can be read in two ways.
    """
    fill_missing, source = store.fills_missing(missing_chunks), source / (split or "")
    if store.is_group(source):
        stores = {source.name: source}
    else:
        entries = sorted(source.glob("*"), key=natural_key)
        stores = {entry.name: found for entry in entries if (found := _as_store(entry))}
    if not stores:
        raise rr.DataError(f"expected {LAYOUT}", source)
    trees = []
    with progress_bar("Listing stores", len(stores)) as advance:
        for name, folder in stores.items():
            id = name.removesuffix(".zip").removesuffix(".zarr")
            trees.append(rr.Tree.listed(id, folder, _list_store, fill_missing))
            advance(1)
    return rr.from_trees(
        trees,
        layout=layout,
        steps_of=steps_of,
        episodes_by=episodes_by,
        max_episode_steps=max_episode_steps,
        fps=fps,
    )


def _list_store(id: str, root: rr.Source, fill_missing: bool) -> rr.Tree:
    columns, values, unread, damaged = {}, store.read_attributes(root), {}, {}
    for path, folder in store.members(root):
        with (faults := rr.FaultList()).catch():
            if (array := store.open_array(folder, fill_missing)) is None:
                values |= {f"{path}/{k}": v for k, v in store.read_attributes(folder).items()}
            elif not array.is_readable:
                unread[path] = f"has the dtype {array.dtype}"
            elif array.shape:
                array.require_stored_rows()
                columns[path] = ZarrColumn(array, array.shape[0], row_spec(array))
            else:
                values[path] = np.asarray(array.read()).item()
        if faults:
            damaged[path] = rr.DataError.of(*faults)
    return rr.Tree(id, root, columns, values, unread=unread, damaged=damaged)


def write_sample(folder: Path) -> None:
    """Write a store for each episode."""
    for number, episode in enumerate(toy_episodes()):
        files = [group_file("")]
        for name, values in episode.items():
            spec = rr.Spec(values.shape[1:], values.dtype)
            files += array_files(name, spec, len(values), [values], "lz4")
        for name, content in files:
            (path := folder / f"episode_{number}.zarr" / name).parent.mkdir(
                parents=True, exist_ok=True
            )
            path.write_bytes(content)
