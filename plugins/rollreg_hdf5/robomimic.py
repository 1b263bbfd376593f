"""The `robomimic` format, which LIBERO and MimicGen use too."""

from dataclasses import replace
from typing import Any

import rollreg as rr
from rollreg_hdf5.episodes import Content, Piece, grouped_dataset
from rollreg_hdf5.file import Hdf5File, hdf5_file, root_passes
from rollreg_hdf5.listing import TEXT, Group, Stored

LAYOUT = "an HDF5 file with groups like data/demo_0"
UNMASKED = "unmasked"
_PREFIX = "demo_"
_NOTHING = Group({}, {}, {})


def is_robomimic(source: rr.Source) -> bool:
    """Whether it is an HDF5 file with demos."""
    return root_passes(source, _has_demos)


def _has_demos(root: Any) -> bool:
    data = root.get("data")
    return hasattr(data, "keys") and any(name.startswith(_PREFIX) for name in data)


def list_splits(source: rr.Source, *, masks: bool = True) -> list[str]:
    """The masks, and "unmasked" if they leave any demo out."""
    file = Hdf5File(hdf5_file(source))
    return list(_splits(file, file.listing())) if masks else []


def open_robomimic(
    source: rr.Source, *, split: str | None = None, masks: bool = True
) -> rr.Dataset:
    """Open a file's demos, in the order of their numbers.

    Args:
        source: The file, or a folder with just one.
        split: Only the demos that this mask lists.
        masks: Whether masks are splits. Without them, all demos open as one dataset.
    """
    file = Hdf5File(source := hdf5_file(source))
    root = file.listing()
    demos = _demos(root, source)
    names = _splits(file, root)[split] if masks and split else list(demos)
    episodes: dict[str, Content | rr.DataError] = {}
    for name in sorted(names, key=rr.support.natural_key):
        try:
            if name not in demos:
                raise rr.DataError(f"mask/{split} lists it, but there is no such demo", source)
            episodes[name] = _content(demos[name], source)
        except rr.DataError as error:
            episodes[name] = rr.DataError.of(*error.faults)
    return grouped_dataset(file, episodes, root.values | root.groups["data"].values)


def _demos(root: Group, source: rr.Source) -> dict[str, Group]:
    data = root.groups.get("data", _NOTHING)
    if not (demos := dict(data.numbered(_PREFIX))):
        raise rr.DataError(data.problem or f"expected {LAYOUT}", source)
    return demos


def _splits(file: Hdf5File, root: Group) -> dict[str, list[str]]:
    splits = {}
    _, masks = root.groups.get("mask", _NOTHING).flat(file.source)
    for name, array in masks.items():
        if array.shape != (0,):
            if array.dtype != TEXT or len(array.shape) != 1:
                raise rr.DataError(f"expected the names of demos in {array.path}", file.source)
            splits[name] = file.read(array).tolist()
    listed = {demo for demos in splits.values() for demo in demos}
    others = [demo for demo in _demos(root, file.source) if demo not in listed]
    if splits and others:
        splits[UNMASKED + "_" * (UNMASKED in splits)] = others
    return splits


def _content(demo: Group, source: rr.Source) -> Content:
    values, arrays = demo.flat(source)
    if "actions" not in arrays:
        raise rr.DataError("expected an array of actions", source, field="actions")
    steps = values.get("num_samples", arrays["actions"].shape[0])
    if steps != arrays["actions"].shape[0]:
        problem = f"num_samples is {steps}, but there are {arrays['actions'].shape[0]} actions"
        raise rr.DataError(problem, source)
    pieces = {
        name: Piece(array, _spec(name, array), array.shape[0])
        for name, array in arrays.items()
        if name != "states" or 0 not in array.shape  # Recordings of real robots have none.
    }
    return Content(arrays["actions"].shape[0], pieces, values)


def _spec(name: str, array: Stored) -> rr.Spec:
    is_depth = "depth" in name and array.is_numeric and array.shape[3:] == (1,)
    return replace(array.spec, kind="image") if is_depth else array.spec
