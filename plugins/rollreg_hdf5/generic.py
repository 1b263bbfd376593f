"""The `hdf5` format: episodes in HDF5 files of no known layout, such as DROID's raw recordings."""

import re
from collections import Counter
from collections.abc import Mapping
from itertools import islice
from typing import Any

import rollreg as rr
from rollreg.support import progress_bar
from rollreg_hdf5 import aloha, d4rl, finding, maniskill, minari, robomimic
from rollreg_hdf5 import episodes as stored
from rollreg_hdf5.episodes import BadEpisode, Listed, StoredEpisode, top_level
from rollreg_hdf5.file import Hdf5File
from rollreg_hdf5.listing import Group, StoredArray
from rollreg_hdf5.options import checked_fps

LAYOUT = "HDF5 files of any other layout, each an episode, in a folder or below it"
_EPISODE_GROUP = re.compile(r"(episode|ep|trajectory|traj|demo|rollout)[_-]?\d+", re.IGNORECASE)
_ONE_ROW_A_STEP = ("action", "actions", "reward", "rewards")
_LEVELS_SNIFFED, _FOLDERS_SNIFFED, _ENTRIES_SNIFFED = 4, 3, 100
_LONGEST_LIKELY_EPISODE = 10_000


def is_hdf5(source: rr.Source) -> bool:
    """Return whether it is or holds HDF5 files, which have none of the other layouts.

    A damaged file counts too, so that opening it says what is wrong.
    """
    files = list(filter(_may_be_hdf5, _files_nearby(source, _LEVELS_SNIFFED)))
    if not files or files[0].name == minari.DATA:
        return False
    return not finding.first_sound_passes(files, lambda root: _has_known_layout(root, files[0]))


def _may_be_hdf5(file: rr.Source) -> bool:
    """Return whether it starts as HDF5 does, or is so named but unreadable, like an LFS pointer."""
    try:
        return finding.has_signature(file)
    except rr.DataError:
        return bool(finding.named_like_hdf5([file]))


def _files_nearby(source: rr.Source, levels: int) -> list[rr.Source]:
    """Return a few HDF5 files of a folder, or from below if half of its first folders have any.

    A folder that has them in one corner is more likely to hold unrelated datasets.
    """
    if (files := finding.first_files(source)) or not levels:
        return files
    entries = islice(source.iterdir(), _ENTRIES_SNIFFED)
    folders = sorted(e for e in entries if not e.name.startswith(".") and e.is_dir())
    folders, misses = folders[:_FOLDERS_SNIFFED], 0
    for folder in folders:
        found = _files_nearby(folder, levels - 1)
        files, misses = files or found, misses + (not found)
        if misses > len(folders) / 2:
            return []
    return files


def _has_known_layout(root: Any, file: rr.Source) -> bool:
    if d4rl.has_flat_arrays(root):  # A lab's file for one episode may have the same names.
        flags = [root[name] for name in d4rl.FLAGS if name in root]
        return any(len(array) > _LONGEST_LIKELY_EPISODE or array[:-1].any() for array in flags)
    return (
        robomimic.has_demos(root)
        or aloha.has_joint_positions(root)
        or maniskill.has_trajectories(root, file)
    )


def open_hdf5(
    source: rr.Source,
    *,
    split: str | None = None,
    pattern: str | None = None,
    steps_of: str | None = None,
    fps: float | None = None,
) -> rr.Dataset:
    """Open HDF5 files as an episode each. Its id is the file's path, without the suffix.

    Arrays with a row for each step are fields, under their paths, and rows that are JPEG or PNG
    files are decoded. An array with one row more gives `<name>` and `next_<name>`. Others are left
    out with a warning. Attributes and single values are the episode's metadata. A file that holds
    nothing but groups like `episode_0` or `traj_0` has an episode in each.

    Args:
        source: A file, or a folder. Files below the folder are read if none lies directly in it.
        split: The folder to open, in a source with folders such as `train` and `val`.
        pattern: The files to read, such as "**/trajectory.h5".
        steps_of: The array that has a row for each step. By default it is the actions or the
            rewards, and without those the commonest length counts.
        fps: The rate of the recording, for `meta["fps"]`.

    Raises:
        DataError: There is no such file, or no episode can be read.
    """
    meta = {} if fps is None else {"fps": checked_fps(fps)}
    source = source / split if split else source
    if pattern is not None and not source.is_file():
        files = [file for file in source.glob(str(pattern)) if file.is_file()]
    else:
        files = finding.all_files(source) or finding.named_like_hdf5(source.glob("**/*"))
    if not files:
        raise rr.DataError(f"expected files like {pattern or '*.h5 or *.hdf5'}", source)
    episodes: list[Listed] = []
    with progress_bar("Listing files", len(files)) as advance:
        for file in files:
            path = file.name if file == source else file.relative_to(source)
            name = path.removesuffix(file.suffix)
            episodes += _episodes(name, Hdf5File(file), steps_of, alone=len(files) == 1)
            advance(1)
    episodes = stored.add_next_fields(episodes, lambda name: True)
    unread = stored.irregular_arrays(episodes, lambda name: stored.HALF)
    return stored.make_dataset(source, episodes, unread, meta)


def _episodes(name: str, file: Hdf5File, steps_of: str | None, *, alone: bool) -> list[Listed]:
    """Return the episodes of a file. `alone` leaves the file's name out of its groups' ids."""
    try:
        root = file.listing()
    except rr.DataError as error:
        return [BadEpisode.of(name, error)]
    if root.arrays or not root.groups or not all(map(_EPISODE_GROUP.fullmatch, root.groups)):
        return [stored.list_episode(name, _episode, root, file, steps_of)]
    episodes = []
    for inner, group in root.groups.items():
        group = group._replace(values=root.values | group.values)
        id = inner if alone else f"{name}/{inner}"
        episodes.append(stored.list_episode(id, _episode, group, file, steps_of))
    return episodes


def _episode(name: str, group: Group, file: Hdf5File, steps_of: str | None) -> StoredEpisode:
    values, arrays = group.flattened(file.source)
    fields = {path: stored.field_or_frames(path, array) for path, array in arrays.items()}
    readable = {path: field.array for path, field in fields.items() if field.is_readable}
    if steps_of is not None and steps_of not in readable:
        raise rr.DataError("expected this array, which steps_of names", file.source, field=steps_of)
    if not readable:
        raise rr.DataError("expected arrays with a row for each step, found none", file.source)
    steps = _likely_steps(readable) if steps_of is None else readable[steps_of].rows
    return StoredEpisode(name, file, steps, fields, values)


def _likely_steps(arrays: Mapping[str, StoredArray]) -> int:
    """Return the commonest length of the actions and rewards, or else of all arrays.

    Of lengths that are equally common the longest wins, since tables such as a camera's matrix
    are short. But a length yields to one that is a row shorter, which lacks only a final state.
    """
    own = [array for path, array in arrays.items() if top_level(path).lower() in _ONE_ROW_A_STEP]
    counts = Counter(array.rows for array in own or arrays.values())
    longest = max(counts, key=lambda rows: (counts[rows], rows))
    return longest - 1 if counts[longest - 1] == counts[longest] else longest
