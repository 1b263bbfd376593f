"""The `hdf5` format: episodes in HDF5 files of no known layout, such as DROID's raw recordings."""

from itertools import islice
from typing import Any

import rollreg as rr
from rollreg_hdf5 import aloha, d4rl, finding, maniskill, minari, robomimic
from rollreg_hdf5.columns import for_many_episodes
from rollreg_hdf5.file import Hdf5File
from rollreg_hdf5.trees import image_specs, make_tree

LAYOUT = "HDF5 files of any other layout, in a folder or below it"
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
    layout: str | None = None,
    steps_of: str | None = None,
    episodes_by: str | None = None,
    max_episode_steps: int | None = None,
    fps: float | None = None,
) -> rr.Dataset:
    """Open HDF5 files that each have an episode, numbered groups or arrays, or episodes end to end.

    Arrays with a row for each step are fields, under their paths, and rows that are JPEG or PNG
    files are decoded. Attributes and single values are metadata.

    Args:
        source: A file, or a folder. Files below the folder are read if none lies directly in it.
        split: The folder to open, in a source with folders such as `train` and `val`.
        pattern: The files to read, such as "**/trajectory.h5".
        layout: "episode" if each file is one, or "episodes" if it has several.
        steps_of: The array that has a row for each step, if that is not the actions.
        episodes_by: The array that marks the episodes, if its name does not show that.
        max_episode_steps: The time limit, at which episodes end if no flag marks time-outs.
        fps: The rate of the recording, for files without the attribute `fps`.

    Raises:
        DataError: There is no such file, no episode can be read, or a file can be read in two ways.
    """
    source = source / split if split else source
    trees = rr.Tree.of_files(
        source, _whole_file, pattern=pattern, find=_files_in, expected="*.h5 or *.hdf5"
    )
    return rr.from_trees(
        trees,
        layout=layout,
        steps_of=steps_of,
        episodes_by=episodes_by,
        max_episode_steps=max_episode_steps,
        fps=fps,
        for_many=for_many_episodes,
        unread=_videos_beside(trees[0].file, source),
    )


def _files_in(folder: rr.Source) -> list[rr.Source]:
    return finding.all_files(folder) or finding.named_like_hdf5(folder.glob("**/*"))


def _videos_beside(file: rr.Source, source: rr.Source) -> dict[str, str]:
    """Return the videos in an episode's own folder, where DROID's recorder puts its cameras."""
    if file == source or finding.first_files(file.parent) != [file]:
        return {}
    videos = [*file.parent.glob("*.mp4"), *file.parent.glob("recordings/*/*")]
    reason = "is a video beside an episode's HDF5 file, which this format does not read"
    return {video.relative_to(file.parent): reason for video in videos}


def _whole_file(id: str, source: rr.Source) -> rr.Tree:
    values, arrays, problems = (file := Hdf5File(source)).listing().contents()
    damaged = {path: rr.DataError(problem, source) for path, problem in problems.items()}
    return make_tree(id, file, arrays, values, frames=image_specs(arrays), damaged=damaged)
