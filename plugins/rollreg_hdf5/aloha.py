"""The `aloha` format, which ACT and Mobile ALOHA record: an HDF5 file for each episode."""

import re
import warnings
from typing import Any

import rollreg as rr
from rollreg.support import abridged, progress_bar
from rollreg_hdf5 import episodes as stored
from rollreg_hdf5 import finding
from rollreg_hdf5.episodes import StoredEpisode, top_level
from rollreg_hdf5.file import Hdf5File
from rollreg_hdf5.options import checked_fps

LAYOUT = "files like episode_0.hdf5, each with the arrays action and observations/qpos"
_EPISODE_FILE = re.compile(r"episode_?\d+")
_CAMERAS = "observations/images/"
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
    source: rr.Source, *, split: str | None = None, fps: float = 50, swap_channels: bool = False
) -> rr.Dataset:
    """Open ALOHA episodes, in the order of their numbers. The fields are the arrays' paths.

    Cameras give uint8 (H, W, 3), whether they are stored raw or as JPEG. A file's attributes are
    its episode's metadata. A damaged file raises when its episode is used.

    Args:
        source: A folder of `episode_<n>.hdf5`, or one such file.
        split: The folder to open, in a source with folders such as `train` and `val`.
        fps: The rate of the recording, which the files do not store.
        swap_channels: Exchange red and blue in every colour camera. Recorders that hand RGB frames
            to OpenCV's encoder store them swapped, and nothing in the file says so.

    Raises:
        DataError: No episode can be read.
    """
    meta = {"fps": checked_fps(fps)}
    source = source / split if split else source
    candidates = finding.all_files(source)
    if not (files := _episode_files(candidates)):
        raise rr.DataError(f"expected {LAYOUT}", source)
    if others := sorted(file.name for file in set(candidates) - set(files)):
        problem = f"{source}: left out {abridged(others)}: expected names like episode_0.hdf5"
        warnings.warn(problem, rr.RollregWarning, stacklevel=2)
    episodes = []
    with progress_bar("Listing files", len(files)) as advance:
        for file in files:
            episodes.append(stored.list_episode(file.stem, _episode, Hdf5File(file)))
            advance(1)
    episodes = stored.add_next_fields(episodes, lambda name: top_level(name) == "observations")
    unread = stored.irregular_arrays(episodes, _share_needed)
    swapped = _colour_cameras(stored.sound(episodes)) if swap_channels else ()
    return stored.make_dataset(source, episodes, unread, meta, swapped=swapped)


def _episode_files(files: list[rr.Source]) -> list[rr.Source]:
    """Return the files that are named as the recorder names them, or all if none is."""
    return [file for file in files if _EPISODE_FILE.search(file.stem)] or files


def _episode(name: str, file: Hdf5File) -> StoredEpisode:
    values, arrays = file.listing().flattened(file.source)
    if "action" not in arrays or not arrays["action"].complete:
        raise rr.DataError("expected an array of actions", file.source, field="action")
    arrays.pop(_JPEG_LENGTHS, None)
    fields = {}
    for path, array in arrays.items():
        field = stored.field_or_frames(path, array)
        lacks_frames = path.startswith(_CAMERAS) and len(array.shape) < 3 and not field.encoded
        # The recorder makes all its arrays before it fills them, and HDF5 reads the rest as zeros.
        if path.startswith(_CAMERAS) and array.rows and (lacks_frames or not array.complete):
            problem = "expected frames or JPEG files for every step, but some are missing"
            raise rr.DataError(problem, file.source, field=path)
        fields[path] = field if array.complete else field._replace(steps=0)
    return StoredEpisode(name, file, arrays["action"].rows, fields, values)


def _share_needed(name: str) -> float | None:
    """Take a misfit in ALOHA's own arrays for damage, and in others for a side log."""
    if name in ("action", "observations/qpos") or name.startswith(_CAMERAS):
        return None
    is_own = top_level(name) in ("observations", "next_observations", "base_action")
    return stored.HALF if is_own else stored.NEARLY_ALL


def _colour_cameras(episodes: list[StoredEpisode]) -> set[str]:
    return {
        name
        for episode in episodes
        for name, field in episode.fields.items()
        if field.spec.kind == "image" and field.spec.shape[2:] in ((3,), (4,))
    }
