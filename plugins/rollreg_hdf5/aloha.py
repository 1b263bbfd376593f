"""The `aloha` format, which ACT and Mobile ALOHA record: an HDF5 file for each episode."""

import re
from typing import Any

import rollreg as rr
from rollreg.support import progress_bar
from rollreg_hdf5 import finding
from rollreg_hdf5.file import Hdf5File
from rollreg_hdf5.trees import image_specs, make_tree

LAYOUT = "files like episode_0.hdf5, each with the arrays action and observations/qpos"
_EPISODE_FILE = re.compile(r"episode_?\d+")
_CAMERAS = "observations/images/"
_USUAL_FPS = 50
_JOINT_FIELDS, _JOINTS_OF_TWO_ARMS = ("action", "observations/qpos"), (14,)
_JPEG_LENGTHS = "compress_len"  # Its order of cameras is not stored, and a JPEG marks its own end.


def is_aloha(source: rr.Source) -> bool:
    """Return whether it is an ALOHA episode, a folder of them, or splits of such folders."""
    splits = finding.split_folders(source)
    files = finding.first_files(source / splits[0] if splits else source)
    return finding.first_sound_passes(_episode_files(files), has_joint_positions)


def has_joint_positions(root: Any) -> bool:
    """Return whether h5py's root group has the arrays that every ALOHA episode has."""
    return "action" in root and "qpos" in finding.member_names(root, "observations")


def open_aloha(
    source: rr.Source,
    *,
    split: str | None = None,
    fps: float | None = None,
    swap_channels: bool = False,
) -> rr.Dataset:
    """Open ALOHA episodes, in the order of their numbers. The fields are the arrays' paths.

    Cameras give uint8 (H, W, 3), whether they are stored raw or as JPEG. A file's attributes are
    its episode's metadata. A damaged file raises when its episode is used.

    Args:
        source: A folder of `episode_<n>.hdf5`, or one such file.
        split: The folder to open, in a source with folders such as `train` and `val`.
        fps: The rate of the recording, for files without the attribute `fps`. By default 50.
        swap_channels: Exchange red and blue in every colour camera. Recorders that hand RGB frames
            to OpenCV's encoder store them swapped, and nothing in the file says so.

    Raises:
        DataError: No episode can be read.
        UsageError: `fps` contradicts the files.
    """
    source = source / split if split else source
    candidates = finding.all_files(source)
    if not (files := _episode_files(candidates)):
        raise rr.DataError(f"expected {LAYOUT}", source)
    trees = []
    with progress_bar("Listing files", len(files)) as advance:
        for file in files:
            trees.append(rr.Tree.listed(file.stem, file, _episode, swap_channels))
            advance(1)
    misnamed = sorted(file.name for file in set(candidates) - set(files))
    data = rr.from_trees(
        trees,
        fps=fps,
        has_terminals=False,
        unread_episodes=dict.fromkeys(misnamed, "is not named like episode_0.hdf5"),
    )
    if "fps" not in data.meta and not any("fps" in tree.values for tree in trees):
        data = data.with_meta(fps=_USUAL_FPS)
    # Other robots borrow the layout, and their actions may be changes.
    shapes = {spec.shape for name, spec in data.specs.items() if name in _JOINT_FIELDS}
    return data.with_roles({"action": "action:target"}) if shapes == {_JOINTS_OF_TWO_ARMS} else data


def _episode_files(files: list[rr.Source]) -> list[rr.Source]:
    """Return the files that are named as the recorder names them, or all if none is."""
    return [file for file in files if _EPISODE_FILE.search(file.stem)] or files


def _episode(id: str, source: rr.Source, swap_channels: bool) -> rr.Tree:
    values, arrays = (file := Hdf5File(source)).listing().flattened(source)
    if "action" not in arrays or not arrays["action"].complete:
        raise rr.DataError("expected an array of actions", source, field="action")
    arrays.pop(_JPEG_LENGTHS, None)
    frames, steps = image_specs(arrays), arrays["action"].rows
    for path, array in arrays.items():
        lacks_frames = len(array.shape) < 3 and path not in frames
        if path.startswith(_CAMERAS) and array.rows and (lacks_frames or not array.complete):
            problem = "expected frames or JPEG files for every step, but some are missing"
            raise rr.DataError(problem, source, field=path)
        # The recorder makes all its arrays before it fills them, and HDF5 reads the rest as zeros.
        if not array.complete:
            arrays[path] = array._replace(shape=(0, *array.shape[1:]))
    return make_tree(
        id, file, arrays, values, frames=frames, swap_channels=swap_channels, steps=steps
    )
