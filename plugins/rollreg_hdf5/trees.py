"""HDF5 groups as the trees in which rollreg finds episodes and fields."""

from collections.abc import Collection, Mapping
from typing import Any

import rollreg as rr
from rollreg_hdf5.columns import Hdf5Column
from rollreg_hdf5.file import Hdf5File
from rollreg_hdf5.listing import TEXT, Group, StoredArray


def top_level(path: str) -> str:
    """Return the first part of a path, such as `obs` for `obs/wrist_image`."""
    return path.partition("/")[0]


def image_specs(arrays: Mapping[str, StoredArray]) -> dict[str, rr.Spec]:
    """Return the spec of the decoded rows of each array whose first row is a JPEG or PNG file."""
    return {path: rr.Spec(*array.frame, "image") for path, array in arrays.items() if array.frame}


def make_tree(
    id: str,
    file: Hdf5File,
    arrays: Mapping[str, StoredArray],
    values: Mapping[str, Any],
    *,
    frames: Mapping[str, rr.Spec] | None = None,
    swap_channels: bool = False,
    **known: Any,
) -> rr.Tree:
    """Return a tree of these arrays.

    Args:
        id: The tree's name.
        file: The file that they are in.
        arrays: By their paths in the tree.
        values: Its attributes and single values.
        frames: The spec of the decoded rows, for each array of image files.
        swap_channels: Whether to exchange red and blue in colour cameras.
        **known: Other attributes of the tree, such as `steps`.
    """
    columns, unread, frames = {}, {}, frames or {}
    for path, array in arrays.items():
        if array.is_numeric or array.dtype == TEXT or path in frames:
            columns[path] = Hdf5Column(file, array, frames.get(path), swap_channels)
        else:
            unread[path] = "holds neither numbers, text nor image files"
    return rr.Tree(id, file.source, columns, values, unread=unread, **known)


def strays(
    group: Group, used: Collection[str], prefix: str = ""
) -> tuple[dict[str, str], dict[str, str]]:
    """Return what a group holds besides the `used` members, as `unread` and `unread_episodes`."""
    unread, episodes = {}, {}
    for name in (name for name in (*group.arrays, *group.groups) if name not in used):
        inner = group.groups.get(name)
        if inner and (inner.problem or "actions" in inner.arrays):
            episodes[prefix + name] = inner.problem or "is not named like the other episodes"
        elif inner is None or any(inner.contents()[1:]):
            unread[prefix + name] = "belongs to no episode"
    return unread, episodes
