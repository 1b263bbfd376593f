"""Reading the `robomimic` format, which LIBERO, MimicGen, RoboCasa and Isaac Lab use too."""

import json
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import rollreg as rr
from rollreg.codecs import to_json
from rollreg.support import abridged, natural_key, progress_bar
from rollreg_hdf5 import episodes as stored
from rollreg_hdf5.episodes import BadEpisode, Listed, StoredEpisode, top_level
from rollreg_hdf5.file import Hdf5File
from rollreg_hdf5.finding import all_files, first_files, first_sound_passes, member_names
from rollreg_hdf5.listing import TEXT, Group
from rollreg_hdf5.notes import restore_episode, take_note

LAYOUT = "an HDF5 file with groups like data/demo_0, or a folder of such files"
PREFIX, UNMASKED, INITIAL_STATE = "demo_", "unmasked", "initial_state"
_OWN_ARRAYS = ("obs", "next_obs", "rewards", "dones", "states")
_EMPTY_GROUP = Group({}, {}, {})


class _DemoFile(NamedTuple):
    """What one file holds.

    Attributes:
        source: The file.
        demos: By their names in the file, with any that a mask lists in vain.
        masks: The names of each mask's demos.
        meta: The attributes of the whole file.
    """

    source: rr.Source
    demos: dict[str, Listed]
    masks: dict[str, list[str]]
    meta: dict[str, Any]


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
    source: rr.Source, *, split: str | None = None, masks: bool = True
) -> rr.Dataset:
    """Open demos, in the order of their files' names and their numbers.

    LIBERO's and RoboCasa's instruction is the text field `instruction`, and the environment's
    control rate is `meta["fps"]`. Frames that are stored upside down are left so, with a warning.

    Args:
        source: A file, or a folder with one or more, such as a LIBERO suite. With several, a
            demo's id is `<file's name>/demo_<n>`, and attributes that differ go to the episodes.
        split: Only the demos that this mask lists.
        masks: Whether masks are splits. Without them, all demos open as one dataset.

    Raises:
        DataError: No demo can be read, or the files of a folder have different observations.
    """
    files = _read_files(source, masks=masks)
    _require_same_observations(files, source)
    unread = stored.irregular_arrays([d for f in files for d in f.demos.values()], _share_needed)
    meta = _common_meta([file.meta for file in files if stored.sound(file.demos.values())])
    chosen = _splits(files)[split] if masks and split else [list(f.demos) for f in files]
    demos, instructions, upside_down = [], [], set[str]()
    for file, names in zip(files, chosen, strict=True):
        own_meta = {key: value for key, value in file.meta.items() if key not in meta}
        of_file = _instruction(file.meta, "problem_info", "language_instruction")
        for demo in (file.demos[name] for name in sorted(names, key=natural_key)):
            if len(files) > 1:
                demo = demo._replace(id=f"{file.source.stem}/{demo.id}".rstrip("/"))
            if isinstance(demo, StoredEpisode):
                demo = demo._replace(meta=own_meta | demo.meta)
                if file.meta.get("macros_image_convention") == "opengl":
                    upside_down |= {n for n, f in demo.fields.items() if f.spec.kind == "image"}
            demos.append(demo)
            instructions.append(_instruction_of(demo) or of_file)
    meta |= _report_upside_down(sorted(upside_down - unread), source)
    texts = {"instruction": instructions} if _has_instructions(files) else None
    return stored.make_dataset(source, demos, unread, meta, texts=texts)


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
                files.append(_DemoFile(file, {"": BadEpisode.of("", error)}, {}, {}))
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
    demos = {name: stored.list_episode(name, _demo, g, file, note) for name, g in groups.items()}
    masks = _read_masks(root, file) if with_masks else {}
    for mask, names in masks.items():
        for name in set(names) - demos.keys():
            missing = rr.DataError(f"mask/{mask} lists it, but there is no such demo", source)
            demos[name] = BadEpisode(name, missing)
    return _DemoFile(source, demos, masks, meta)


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


def _demo(name: str, group: Group, file: Hdf5File, note: rr.Sidecar | None) -> StoredEpisode:
    values, arrays = group.flattened(file.source)
    if "actions" not in arrays:
        raise rr.DataError("expected an array of actions", file.source, field="actions")
    steps = arrays["actions"].rows
    if values.get("num_samples", steps) != steps:
        problem = f"num_samples is {values['num_samples']}, but there are {steps} actions"
        raise rr.DataError(problem, file.source)
    fields = {}
    for path, array in arrays.items():
        is_one_state = array.is_numeric and (array.rows == 1 or array.rows != steps)
        if top_level(path) == INITIAL_STATE and is_one_state:
            values[path] = file.read(array)
        elif path != "states" or 0 not in array.shape:  # Recordings of real robots have none.
            fields[path] = stored.plain_field(path, array)
    return restore_episode(StoredEpisode(name, file, steps, fields, values), note)


def _share_needed(name: str) -> float | None:
    """Take a misfit in robomimic's own arrays for damage, and in others for a side log."""
    if name == "actions":
        return None
    return stored.ANY if top_level(name) in _OWN_ARRAYS else stored.NEARLY_ALL


def _require_same_observations(files: Sequence[_DemoFile], source: rr.Source) -> None:
    """Refuse a folder like robomimic's downloads, whose files are versions of the same demos."""
    observations: dict[frozenset[str], rr.Source] = {}
    for file in files:
        if demos := stored.sound(file.demos.values()):
            names = frozenset(n for demo in demos for n in demo.fields if top_level(n) == "obs")
            observations.setdefault(names, file.source)
    if len(observations) > 1:
        (first, one), (second, other), *_ = observations.items()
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


def _instruction(meta: Mapping[str, Any], attribute: str, key: str) -> str:
    """Return the instruction in a JSON attribute. LIBERO may store it in pieces, or in quotes."""
    text = _from_json(meta, attribute, key)
    if isinstance(text, list):
        text = "".join(map(str, text))
    if not isinstance(text, str):
        return ""
    return text[1:-1] if text.startswith('"') and text.endswith('"') else text


def _instruction_of(demo: Listed) -> str:
    return _instruction(demo.meta, "ep_meta", "lang") if isinstance(demo, StoredEpisode) else ""


def _has_instructions(files: Sequence[_DemoFile]) -> bool:
    return any(
        _instruction(file.meta, "problem_info", "language_instruction")
        or any(map(_instruction_of, file.demos.values()))
        for file in files
    )


def _report_upside_down(fields: list[str], source: rr.Source) -> dict[str, list[str]]:
    """Warn of frames that OpenGL rendered bottom row first, and return metadata that lists them."""
    if not fields:
        return {}
    warnings.warn(
        f"{source}: the frames of {abridged(fields)} are stored upside down, and are read so. "
        f"To turn them, map each with rr.transform('flip'), or pass --map {fields[0]}=flip",
        rr.RollregWarning,
        stacklevel=2,
    )
    return {"upside_down_in_source": fields}
