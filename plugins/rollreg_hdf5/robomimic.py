"""Reading the `robomimic` format, which LIBERO, MimicGen, RoboCasa and Isaac Lab use too."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

import rollreg as rr
from rollreg.codecs import is_data_fault, to_json
from rollreg.support import abridged, natural_key, progress_bar
from rollreg_hdf5.file import Hdf5File
from rollreg_hdf5.finding import all_files, first_files, first_sound_passes, member_names
from rollreg_hdf5.listing import TEXT, Group
from rollreg_hdf5.notes import added_roles, restore_episode, take_note
from rollreg_hdf5.trees import make_tree, strays, top_level
from rollreg_hdf5.upside_down import UpsideDownFrames

LAYOUT = "an HDF5 file with groups like data/demo_0, or a folder of such files"
PREFIX, UNMASKED, INITIAL_STATE = "demo_", "unmasked", "initial_state"
_EMPTY_GROUP = Group({}, {}, {})


class _DemoFile(NamedTuple):
    """What one file holds.

    Attributes:
        source: The file.
        demos: By their names in the file, including missing ones that a mask lists.
        masks: The names of each mask's demos.
        meta: The attributes of the whole file.
        note: Its sidecar, if rollreg wrote it.
        strays: What it holds besides, as `unread` and as `unread_episodes`.
    """

    source: rr.Source
    demos: dict[str, rr.Tree]
    masks: dict[str, list[str]]
    meta: dict[str, Any]
    note: rr.Sidecar | None = None
    strays: tuple[dict[str, str], dict[str, str]] = ({}, {})

    @property
    def sound_demos(self) -> list[rr.Tree]:
        return [demo for demo in self.demos.values() if not demo.damaged]


def is_robomimic(source: rr.Source) -> bool:
    """Return whether it is an HDF5 file with demos, or a folder of such files."""
    return first_sound_passes(first_files(source), has_demos)


def has_demos(root: Any) -> bool:
    """Return whether h5py's root group has a group like `data/demo_0`."""
    return any(name.startswith(PREFIX) for name in member_names(root, "data"))


def list_splits(source: rr.Source, *, masks: bool = True) -> list[str]:
    """Return the names of the masks, and then "unmasked" if they leave any demo out."""
    return list(_splits(_read_files(source))) if masks else []


def open_robomimic(
    source: rr.Source,
    *,
    split: str | None = None,
    masks: bool = True,
    upside_down: str | None = None,
) -> rr.Dataset:
    """Open demos, in the order of their files' names and their numbers.

    LIBERO's and RoboCasa's instruction is the text field `instruction`, and the environment's
    control rate is `meta["fps"]`. `dones` has the role "success", since a demo goes on after it.

    Args:
        source: A file, or a folder with one or more, such as a LIBERO suite. With several, a
            demo's id is `<file's name>/demo_<n>`, and attributes that differ go to the episodes.
        split: Only the demos that this mask lists.
        masks: Whether masks are splits. Without them, all demos open as one dataset.
        upside_down: "flip" or "keep", for frames that are stored bottom row first, as LIBERO's
            are. By default they are read as stored, and converting them is refused.

    Raises:
        DataError: No demo can be read, or the files of a folder have different observations.
    """
    files = _read_files(source, masks=masks)
    sound = [file for file in files if file.sound_demos]
    _require_one_dataset(sound, source)
    meta = _common_meta([file.meta for file in sound])
    has_instructions = any(_instruction(d, file) for file in sound for d in file.sound_demos)
    demos, chosen = list[rr.Tree](), list[int]()
    unread, misnamed = dict[str, str](), dict[str, str]()
    members = _splits(files)[split] if masks and split else [list(file.demos) for file in files]
    for file, names in zip(files, map(set, members), strict=True):
        prefix = f"{file.source.stem}/" if len(files) > 1 else ""
        own_meta = {key: value for key, value in file.meta.items() if key not in meta}
        unread |= file.strays[0]
        misnamed |= {prefix + name: reason for name, reason in file.strays[1].items()}
        for name in sorted(file.demos, key=natural_key):
            demo = file.demos[name]
            arrays = dict(demo.arrays)
            if has_instructions and not demo.damaged:
                text = np.array([_instruction(demo, file)], object)
                arrays.setdefault("instruction", rr.columns.ArrayColumn(text))
            chosen += [len(demos)] * (name in names)
            id = (prefix + demo.id).rstrip("/") if prefix else demo.id
            demos.append(replace(demo, id=id, arrays=arrays, values={**own_meta, **demo.values}))
    note = sound[0].note if sound else None
    frames = UpsideDownFrames(demos, meta, upside_down, source)
    # All demos decide which arrays are fields, so that every split gets the same.
    data = rr.from_trees(
        demos,
        sidecar=note,
        meta=meta,
        roles={"dones": "success"} | added_roles(note),
        unread=unread,
        unread_episodes=misnamed,
        refusals=frames.refusals(),
    )
    data = frames.settle(data)
    return data if len(chosen) == len(demos) else data.subset(chosen)


def _read_files(source: rr.Source, *, masks: bool = True) -> list[_DemoFile]:
    """List each file. Among several, one that cannot be listed counts as one bad demo."""
    if not (sources := all_files(source)):
        raise rr.DataError(f"expected {LAYOUT}", source)
    if len(sources) == 1:
        return [_read_file(sources[0], masks)]
    files = []
    with progress_bar("Listing files", len(sources)) as advance:
        for file in sources:
            try:
                files.append(_read_file(file, masks))
            except rr.DataError as error:
                if not is_data_fault(error):
                    raise
                damaged = {"": rr.DataError.of(*error.faults)}
                files.append(_DemoFile(file, {"": rr.Tree("", file, damaged=damaged)}, {}, {}))
            advance(1)
    return files


def _read_file(source: rr.Source, with_masks: bool) -> _DemoFile:
    root = (file := Hdf5File(source)).listing()
    data = root.groups.get("data", _EMPTY_GROUP)
    if not (groups := dict(data.numbered(PREFIX))):
        raise rr.DataError(data.problem or f"expected {LAYOUT}", source)
    note = take_note(meta := root.values | data.values, source)
    meta |= note.meta if note else {}
    rate = _from_json(meta, "env_args", "env_kwargs", "control_freq")
    if type(rate) in (int, float) and 0 < rate < float("inf"):
        meta.setdefault("fps", rate)
    demos = {name: rr.Tree.listed(name, source, _demo, file, g) for name, g in groups.items()}
    masks = _read_masks(root, file) if with_masks else {}
    for mask, names in masks.items():
        for name in set(names) - demos.keys():
            missing = rr.DataError(f"mask/{mask} lists it, but there is no such demo", source)
            demos[name] = rr.Tree(name, source, damaged={"": missing})
    (outer, lost), (inner, misnamed) = strays(root, ("data", "mask")), strays(data, groups, "data/")
    return _DemoFile(source, demos, masks, meta, note, (outer | inner, lost | misnamed))


def _read_masks(root: Group, file: Hdf5File) -> dict[str, list[str]]:
    masks = {}
    for name, array in root.groups.get("mask", _EMPTY_GROUP).flattened(file.source)[1].items():
        if array.shape != (0,):
            if array.dtype != TEXT or len(array.shape) != 1:
                raise rr.DataError(f"expected the names of demos in {array.path}", file.source)
            masks[name] = list(dict.fromkeys(file.read(array).tolist()))
    return masks


def _splits(files: Sequence[_DemoFile]) -> dict[str, list[list[str]]]:
    """Return for each split the names of its demos in each file."""
    names = dict.fromkeys(name for file in files for name in file.masks)
    splits = {name: [file.masks.get(name, []) for file in files] for name in names}
    others = [list(file.demos.keys() - set().union(*file.masks.values())) for file in files]
    if splits and any(others):
        splits[UNMASKED + "_" * (UNMASKED in splits)] = others
    return splits


def _demo(id: str, source: rr.Source, file: Hdf5File, group: Group) -> rr.Tree:
    values, arrays = group.flattened(source)
    if "actions" not in arrays:
        raise rr.DataError("expected an array of actions", source, field="actions")
    steps = arrays["actions"].rows
    if values.get("num_samples", steps) != steps:
        problem = f"num_samples is {values['num_samples']}, but there are {steps} actions"
        raise rr.DataError(problem, source)
    for path, array in list(arrays.items()):
        is_one_state = array.is_numeric and (array.rows == 1 or array.rows != steps)
        if top_level(path) == INITIAL_STATE and is_one_state:
            values[path] = file.read(arrays.pop(path))
        elif path == "states" and 0 in array.shape:  # Recordings of real robots have none.
            del arrays[path]
    return restore_episode(make_tree(id, file, arrays, values, steps=steps))


def _require_one_dataset(files: Sequence[_DemoFile], source: rr.Source) -> None:
    """Refuse a folder like robomimic's downloads, whose files are versions of the same demos."""
    kinds: dict[frozenset[str], rr.Source] = {}
    for file in files:
        names = {n for demo in file.sound_demos for n in demo.arrays if top_level(n) == "obs"}
        if file.note and file.note.alignment not in (None, "action"):
            names.add(f"the alignment {file.note.alignment!r}")
        kinds.setdefault(frozenset(names), file.source)
    if len(kinds) > 1:
        (first, one), (second, other), *_ = kinds.items()
        raise rr.DataError(
            f"{one.name} and {other.name} differ in {abridged(sorted(first ^ second))}, so they "
            "are not one dataset: open one of them",
            source,
        )


def _common_meta(metas: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the attributes on which all files agree. `total` counts one file's steps."""
    if len(metas) < 2:
        return dict(*metas)
    first, *others = metas
    return {
        key: value
        for key, value in first.items()
        if key != "total" and all(key in o and to_json(o[key]) == to_json(value) for o in others)
    }


def _from_json(meta: Mapping[str, Any], attribute: str, *keys: str) -> Any:
    """Return what lies under these keys in an attribute that is JSON text, or else None."""
    with suppress(LookupError, TypeError, ValueError, RecursionError):
        value = json.loads(meta[attribute])
        for key in keys:
            value = value[key]
        return value
    return None


def _instruction(demo: rr.Tree, file: _DemoFile) -> str:
    """Return RoboCasa's or LIBERO's instruction. LIBERO may store it in pieces, or in quotes."""
    text = _from_json(demo.values, "ep_meta", "lang")
    text = text or _from_json(file.meta, "problem_info", "language_instruction")
    if isinstance(text, list):
        text = "".join(map(str, text))
    if not isinstance(text, str):
        return ""
    return text[1:-1] if text.startswith('"') and text.endswith('"') else text
