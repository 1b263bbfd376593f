"""The `maniskill` format: an HDF5 group for each trajectory, and a JSON file that lists them."""

import warnings
from contextlib import suppress
from typing import Any

import numpy as np

import rollreg as rr
from rollreg.codecs import interpreting, read_json
from rollreg.support import natural_key, whole_number
from rollreg_hdf5.file import Hdf5File
from rollreg_hdf5.finding import all_files, member_names, only_file, root_passes
from rollreg_hdf5.listing import Group
from rollreg_hdf5.trees import make_tree, strays, top_level

LAYOUT = "an HDF5 file with groups like traj_0, beside a JSON file of the same name"
_PREFIX = "traj_"
_FLAGS = ("success", "terminated", "truncated")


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
    trees = [
        rr.Tree.listed(name, source, _trajectory, file, groups.get(name), entries.get(name, {}))
        for name in sorted(groups.keys() | entries.keys(), key=natural_key)
    ]
    unread, misnamed = strays(root, groups)
    data = rr.from_trees(
        trees, fps=fps, meta=root.values | meta, unread=unread, unread_episodes=misnamed
    )
    return data.with_roles(_roles(data))


def _roles(data: rr.Dataset) -> dict[str, str | None]:
    """Return the roles that differ from what the names suggest.

    A demonstration goes on after its flags are raised, so none of them ends it. `terminated` on the
    last step is the terminal, which `success` stands for unless the task can also fail.
    """
    roles: dict[str, str | None] = {name: None for name in _FLAGS if name in data.roles}
    flags = [name for name in _FLAGS[:2] if name in roles]
    if flags:
        roles[flags[0] if _end_alike(data.select(*flags)) else flags[-1]] = "success"
    modes = {str(episode.meta.get("control_mode")) for episode in data.episodes if episode.readable}
    if modes == {"pd_joint_pos"} and "actions" in data.specs:
        roles["actions"] = "action:target"
    return roles


def _end_alike(flags: rr.Dataset) -> bool:
    """Return whether the flags agree on the last step of every episode."""
    lengths = np.array([len(episode) for episode in flags.episodes if episode.readable])
    with suppress(rr.DataError):
        first, *others = flags.take(lengths.cumsum()[lengths > 0] - 1).values()
        return all(np.array_equal(first, other) for other in others)
    return False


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
    id: str, source: rr.Source, file: Hdf5File, group: Group | None, entry: dict[str, Any]
) -> rr.Tree:
    if group is None:
        problem = f"{_json_file(source).name} lists it, but there is no such trajectory"
        raise rr.DataError(problem, source)
    values, arrays = group.flattened(source)
    actions = [array for path, array in arrays.items() if top_level(path) == "actions"]
    if not actions:
        raise rr.DataError("expected an array of actions", source, field="actions")
    steps = actions[0].rows
    if entry.get("elapsed_steps", steps) != steps:
        problem = f"elapsed_steps is {entry['elapsed_steps']}, but there are {steps} actions"
        raise rr.DataError(problem, source)
    return make_tree(id, file, arrays, values | entry, steps=steps)
