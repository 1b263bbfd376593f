"""The `maniskill` format: an HDF5 group for each trajectory, and a JSON file that lists them."""

import warnings
from typing import Any

import rollreg as rr
from rollreg.codecs import interpreting, read_json
from rollreg.support import natural_key, whole_number
from rollreg_hdf5 import episodes as stored
from rollreg_hdf5.episodes import StoredEpisode, top_level
from rollreg_hdf5.file import Hdf5File
from rollreg_hdf5.finding import all_files, member_names, only_file, root_passes
from rollreg_hdf5.listing import Group
from rollreg_hdf5.options import checked_fps

LAYOUT = "an HDF5 file with groups like traj_0, beside a JSON file of the same name"
_PREFIX = "traj_"
_WITH_A_FINAL_ROW = ("obs", "env_states")
_OWN_ARRAYS = (*_WITH_A_FINAL_ROW, "rewards", "success", "fail", "terminated", "truncated")


def is_maniskill(source: rr.Source) -> bool:
    """Return whether it is a ManiSkill trajectory file, or a folder with just one."""
    file = only_file(source)
    return root_passes(file, lambda root: has_trajectories(root, file))


def has_trajectories(root: Any, file: rr.Source) -> bool:
    """Return whether h5py's root group has trajectories, with ManiSkill's states or JSON file."""
    first = next((name for name in root if name.startswith(_PREFIX)), None)
    if first is None:
        return False
    return "env_states" in member_names(root, first) or _json_file(file).is_file()


def open_maniskill(source: rr.Source, *, fps: float | None = None) -> rr.Dataset:
    """Open ManiSkill trajectories, in the order of their numbers.

    `obs` and `env_states` hold a row more than there are steps, so each gives `<name>` and
    `next_<name>`. The JSON file's entry for an episode is that episode's metadata, and the rest of
    it, such as `env_info`, is the dataset's.

    Args:
        source: The `.h5` file, or a folder with just one.
        fps: The control rate, for `meta["fps"]`. ManiSkill does not store its default of 20.

    Raises:
        DataError: The JSON file is damaged, or no trajectory can be read.
    """
    file = Hdf5File(source := _hdf5_file(source))
    root = file.listing()
    if not (groups := dict(root.numbered(_PREFIX))):
        raise rr.DataError(f"expected {LAYOUT}", source)
    meta, entries = _read_index(_json_file(source))
    if fps is not None:
        meta["fps"] = checked_fps(fps)
    episodes = [
        stored.list_episode(name, _trajectory, groups.get(name), entries.get(name, {}), file)
        for name in sorted(groups.keys() | entries.keys(), key=natural_key)
    ]
    episodes = stored.add_next_fields(episodes, lambda name: top_level(name) in _WITH_A_FINAL_ROW)
    unread = stored.irregular_arrays(episodes, _share_needed)
    return stored.make_dataset(source, episodes, unread, root.values | meta)


def check_maniskill(source: rr.Source) -> list[rr.Fault]:
    """Return a fault if the JSON file is missing, since ManiSkill cannot replay without it."""
    index = _json_file(_hdf5_file(source))
    return [] if index.exists() else rr.DataError("missing: no such file", index).faults


def _hdf5_file(source: rr.Source) -> rr.Source:
    """Return the trajectory file, or where it belongs if only its JSON file is there."""
    if source.is_dir() and not all_files(source) and (found := source.glob("trajectory*.json")):
        return source / f"{found[0].stem}.h5"
    return only_file(source)


def _json_file(file: rr.Source) -> rr.Source:
    return file.parent / f"{file.stem}.json"


def _read_index(file: rr.Source) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """Return the metadata of the whole, and each trajectory's by the name of its group."""
    if not file.exists():
        problem = f"{file}: is missing, so the trajectories have no metadata"
        warnings.warn(problem, rr.RollregWarning, stacklevel=2)
        return {}, {}
    content = read_json(file)
    with interpreting(file):
        meta = dict(content.items())
        entries = {
            f"{_PREFIX}{whole_number('episode_id', entry['episode_id'])}": entry
            for entry in meta.pop("episodes")
        }
    return meta, entries


def _trajectory(
    name: str, group: Group | None, entry: dict[str, Any], file: Hdf5File
) -> StoredEpisode:
    if group is None:
        problem = f"{_json_file(file.source).name} lists it, but there is no such trajectory"
        raise rr.DataError(problem, file.source)
    values, arrays = group.flattened(file.source)
    actions = [array for path, array in arrays.items() if top_level(path) == "actions"]
    if not actions:
        raise rr.DataError("expected an array of actions", file.source, field="actions")
    steps = actions[0].rows
    if entry.get("elapsed_steps", steps) != steps:
        problem = f"elapsed_steps is {entry['elapsed_steps']}, but there are {steps} actions"
        raise rr.DataError(problem, file.source)
    fields = {path: stored.plain_field(path, array) for path, array in arrays.items()}
    return StoredEpisode(name, file, steps, fields, values | entry)


def _share_needed(name: str) -> float | None:
    """Take a misfit in ManiSkill's own arrays for damage, and in others for a side log."""
    top = top_level(name).removeprefix("next_")
    if top == "actions":
        return None
    return stored.ANY if top in _OWN_ARRAYS else stored.NEARLY_ALL
