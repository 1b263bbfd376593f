"""The `d4rl` format: flat arrays, with flags where episodes end."""

from typing import Any

import rollreg as rr
from rollreg_hdf5.columns import for_many_episodes
from rollreg_hdf5.file import Hdf5File
from rollreg_hdf5.finding import only_file, root_passes
from rollreg_hdf5.listing import TEXT
from rollreg_hdf5.trees import image_specs, make_tree, top_level

LAYOUT = "an HDF5 file with the arrays observations, actions, rewards and terminals"
FLAGS = ("terminals", "timeouts")
_REQUIRED = ("observations", "actions", "rewards", "terminals")
_METADATA = "metadata/"


def is_d4rl(source: rr.Source) -> bool:
    """Return whether it is an HDF5 file with D4RL's four arrays, or a folder with just that."""
    return root_passes(only_file(source), has_flat_arrays)


def has_flat_arrays(root: Any) -> bool:
    """Return whether h5py's root group has the arrays that every D4RL file has."""
    return all(name in root for name in _REQUIRED)


def open_d4rl(source: rr.Source, *, max_episode_steps: int | None = None) -> rr.Dataset:
    """Open a D4RL file. An episode ends at a flag in `terminals` or `timeouts`.

    A file without `timeouts` is also cut where a next observation is not the following one. If it
    has neither, windows, transitions and conversion need `max_episode_steps`. The rows after the
    last end are an episode whose `meta["unfinished"]` is true.

    Args:
        source: The file, or a folder with just one.
        max_episode_steps: The environment's time limit, such as 1000 for the MuJoCo tasks. In a
            file without `timeouts`, an episode also ends after so many steps. As in D4RL itself,
            it is not used for a file that has them.

    Raises:
        DataError: The file is damaged, or its arrays differ in length.
    """
    file = Hdf5File(source := only_file(source))
    values, arrays = file.listing().flattened(source)
    if missing := [name for name in _REQUIRED if name not in map(top_level, arrays)]:
        raise rr.DataError(f"expected {LAYOUT}", source, field=missing[0])
    for path, array in list(arrays.items()):
        if path.startswith(_METADATA) and (array.is_numeric or array.dtype == TEXT):
            values[path] = file.read(arrays.pop(path))
    values = {path.removeprefix(_METADATA): value for path, value in values.items()}
    return rr.from_trees(
        [make_tree(source.stem, file, arrays, values, frames=image_specs(arrays))],
        episodes_by="terminals",
        max_episode_steps=max_episode_steps,
        for_many=for_many_episodes,
        alignment="action",
    )
