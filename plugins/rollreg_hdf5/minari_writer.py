"""Writing the `minari` format, with its HDF5 storage."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

import rollreg as rr
from rollreg.codecs import stored_formats, to_json
from rollreg_hdf5 import minari_spaces, writing
from rollreg_hdf5.episodes import top_level
from rollreg_hdf5.library import import_h5py
from rollreg_hdf5.minari import DATA, PREFIX, VERSIONED_NAME
from rollreg_hdf5.minari_arrow import METADATA
from rollreg_hdf5.minari_spaces import SPACES
from rollreg_hdf5.notes import ATTRIBUTE, dataset_note
from rollreg_hdf5.options import field_names
from rollreg_hdf5.roles import Roles, find_roles
from rollreg_hdf5.writing import PlannedArray

_DATASET_ID = re.compile(r"([-\w]{2,}/)*[-\w]+-v\d+")
_FLAG = rr.Spec((), bool)


class MinariWriter(rr.Writer):
    """Write a dataset that `minari.load_dataset` opens, or one for each split.

    Minari stores the observation after the last step. It is taken from the observation's twin,
    such as `next_observations`, and without one the last observation is repeated. Without a field
    of time-outs, an episode that does not end in a terminal is marked as truncated. Fields with no
    role go into `infos`. The options that name fields are found by the fields' usual names unless
    they are given.

    Args:
        observation: The observation's fields, as a list or with commas between them.
        action: The action's fields, likewise.
        reward: The field of rewards, or a number to give every step.
        terminal: The field that marks terminal states, or False if no episode ends in one.
            Without such a field, each episode's `meta["terminal"]` says how it ended.
        dataset_id: Such as "lab/pick-v0". By default it is the destination's name, with "-v0"
            if it has no version. Minari looks for the dataset in the folder of that name.
    """

    def __init__(
        self,
        *,
        observation: str | Sequence[str] | None = None,
        action: str | Sequence[str] | None = None,
        reward: str | float | None = None,
        terminal: str | bool | None = None,
        dataset_id: str | None = None,
    ) -> None:
        if not isinstance(reward, str | int | float | None):
            raise rr.UsageError(f"reward must be a field's name or a number, not {reward!r}")
        if terminal is not False and not isinstance(terminal, str | None):
            raise rr.UsageError(f"terminal must be a field's name or false, not {terminal!r}")
        if dataset_id is not None and not _DATASET_ID.fullmatch(str(dataset_id)):
            raise rr.UsageError(f"dataset_id must be like 'lab/pick-v0', not {dataset_id!r}")
        self._observation = None if observation is None else field_names("observation", observation)
        self._action = None if action is None else field_names("action", action)
        self._reward, self._terminal, self._dataset_id = reward, terminal, dataset_id
        self._arrays: list[PlannedArray] = []
        self._names: dict[str, str] = {}

    def plan(self, splits: rr.Splits, dest: Path) -> rr.Plan:
        """Choose each field's array, and refuse a source that lacks any part of a step."""
        import_h5py()
        specs = next(iter(splits.values())).specs
        roles = self._find_roles(specs)
        self._arrays = _keeping_jpeg(_plan_arrays(specs, roles), splits)
        self._names = {}
        for array in (array for array in self._arrays if not array.converted):
            self._names[array.field] = array.path
            if array.final_row and array.final_row != array.field:
                self._names[array.final_row] = f"next_{array.path}"
        notes = writing.renaming_notes(self._names)
        if roles.guessed and roles.observations:
            notes.append("no field is named like an observation: choose with -w observation=")
        if any(array.final_row == array.field for array in self._arrays):
            notes.append(
                "the source has no observation after the last step, so the last is repeated"
            )
        if self._dataset_id is None:
            name = re.sub(r"[^-\w]", "_", dest.name)
            self._dataset_id = name if _DATASET_ID.fullmatch(name) else f"{name}-v0"
            if self._dataset_id != dest.name and None in splits:
                notes.append(f"for Minari to list it, name its folder {self._dataset_id}")
        if roles.terminal == "is_terminal":
            notes.append("RLDS's last step is kept as a step, though its action may not be valid")
        refusals = self._refusals(splits, roles) + writing.general_refusals(splits, self._arrays)
        if versioned := [name for name in splits if name and VERSIONED_NAME.fullmatch(name)]:
            refusals.append(
                f"the split {versioned[0]!r} would pass for a dataset: convert it alone"
            )
        return rr.Plan(fields=self._names, refusals=refusals, notes=notes)

    def _find_roles(self, specs: Mapping[str, rr.Spec]) -> Roles:
        roles = find_roles(
            specs,
            observation=self._observation,
            action=self._action,
            reward=self._reward if isinstance(self._reward, str) else None,
            terminal=self._terminal if isinstance(self._terminal, str) else None,
        )
        return roles._replace(
            reward=None if isinstance(self._reward, int | float) else roles.reward,
            terminal=None if self._terminal is False else roles.terminal,
        )

    def _refusals(self, splits: rr.Splits, roles: Roles) -> list[str]:
        specs = next(iter(splits.values())).specs
        episodes = (e for data in splits.values() for e in data.episodes if e.readable)
        knows_ends = roles.terminal or all("terminal" in episode.meta for episode in episodes)
        lacking = {
            "observations: name them with observation=, or -w observation=FIELDS": (
                not roles.observations
            ),
            "actions: name them with action=, or -w action=FIELDS": not roles.actions,
            "rewards: name them with reward=, or give every step the same with -w reward=0": (
                roles.reward is None and self._reward is None
            ),
            "terminals: name them with terminal=, or say with -w terminal=false that all episodes "
            "were cut off": not knows_ends and self._terminal is None,
        }
        refusals = [f"Minari needs {what}" for what, is_lacking in lacking.items() if is_lacking]
        for field in filter(None, (roles.reward, roles.terminal, roles.timeout)):
            if not writing.is_one_number(specs[field]):
                refusals.append(f"{field!r} is not one number a step: map it to one, or rename it")
        for field in (*roles.observations, *roles.actions):
            spec = specs[field]
            if spec.varies or spec.dtype.kind == "c" or (spec.kind == "text" and spec.shape):
                refusals.append(
                    f"no Gymnasium space holds {field!r}, which is {spec}: leave it out"
                )
        return refusals

    def write_part(self, part: rr.Part) -> dict[str, list[Any]]:
        """Write the part's episodes into a file, and return the extent of their discrete values."""
        specs = part.dataset.specs
        with writing.created(part.folder / writing.PART_FILE) as root:
            for index, episode in enumerate(part.dataset.episodes):
                group = root.create_group(str(index))
                writing.write_arrays(group, episode, specs, self._arrays)
                self._complete(group, episode)
            return {
                array.path: minari_spaces.extent(group[array.path] for group in root.values())
                for array in self._arrays
                if top_level(array.path) in SPACES
                and minari_spaces.needs_extent(specs[array.field])
            }

    def _complete(self, group: Any, episode: rr.Episode) -> None:
        """Add the arrays that Minari needs, and that no field has filled."""
        steps = len(episode)
        is_last = np.arange(steps) == steps - 1
        if "rewards" not in group:
            group["rewards"] = np.full(steps, self._reward, np.float64)
        if "terminations" not in group:
            ended = self._terminal is None and bool(episode.meta["terminal"])
            group["terminations"] = is_last & ended
        if "truncations" not in group:
            group["truncations"] = is_last & ~group["terminations"][-1]
        group.require_group("infos")

    def assemble(self, parts: Sequence[rr.Part], scratch: Path) -> Mapping[str, Path]:
        """Join each split's episodes in one file, numbered from 0, and describe their spaces."""
        layout, spaces = {}, self._spaces(parts)
        for number, (split, grouped) in enumerate(groupby(parts, lambda part: part.split)):
            own, folder = list(grouped), f"{split}/data" if split else "data"
            data = layout[f"{folder}/{DATA}"] = scratch / f"{number}-data.part"
            about = layout[f"{folder}/{METADATA}"] = scratch / f"{number}-about.part"
            meta = _json_values(own[0].dataset.meta) | spaces | self._totals(own, split)
            with writing.created(data) as root:
                copies = writing.copy_episodes(own, root, PREFIX)
                for position, (_, episode, group) in enumerate(copies):
                    group.attrs.update(id=position, total_steps=len(episode))
                root.attrs[ATTRIBUTE] = dataset_note(own[0].dataset, self._names, omit=meta)
            meta["dataset_size"] = round(data.stat().st_size / 1e6, 1)
            about.write_text(json.dumps(meta))
        return layout

    def _totals(self, parts: Sequence[rr.Part], split: str | None) -> dict[str, Any]:
        name, _, version = str(self._dataset_id).rpartition("-v")
        suffix = "" if split is None else "-" + re.sub(r"[^-\w]", "_", split)
        # Minari refuses a later version than its own, and 0.5.3 is the last for Python 3.10. But
        # that one takes every image for a JPEG file.
        specs = parts[0].dataset.specs
        raw = (specs[array.field] for array in self._arrays if not array.encoded)
        return {
            "dataset_id": f"{name}{suffix}-v{version}",
            "minari_version": "0.5.4" if any(map(minari_spaces.is_image, raw)) else "0.5.3",
            "data_format": "hdf5",
            "jpeg_encoding": any(array.encoded for array in self._arrays),
            "total_episodes": sum(len(part.dataset.episodes) for part in parts),
            "total_steps": sum(len(part.dataset) for part in parts),
        }

    def _spaces(self, parts: Sequence[rr.Part]) -> dict[str, str]:
        """Return both spaces as `metadata.json` has them. The source's are kept if they fit."""
        data, known = parts[0].dataset, {}
        with suppress(rr.DataError):  # Another format may use these keys for something else.
            known = minari_spaces.leaves(data.meta, None)
        descriptions = {}
        for array in (array for array in self._arrays if top_level(array.path) in SPACES):
            spec, leaf = data.specs[array.field], known.get(array.path)
            if leaf and leaf.holds(spec) and not array.encoded:
                descriptions[array.path] = leaf.description
            else:
                extents = [part.summary.get(array.path) for part in parts]
                descriptions[array.path] = minari_spaces.describe(spec, extents)
        return {key: json.dumps(minari_spaces.nested(descriptions, p)) for p, key in SPACES.items()}


def _plan_arrays(specs: Mapping[str, rr.Spec], roles: Roles) -> list[PlannedArray]:
    arrays = [
        PlannedArray(f"observations/{key}".rstrip("/"), f, writing.next_field(specs, f) or f)
        for f, key in roles.observations.items()
    ]
    arrays += [PlannedArray(f"actions/{key}".rstrip("/"), f) for f, key in roles.actions.items()]
    if roles.reward:
        as_scalar = rr.Spec((), specs[roles.reward].dtype) if specs[roles.reward].shape else None
        arrays.append(PlannedArray("rewards", roles.reward, converted=as_scalar))
    for path, flag in (("terminations", roles.terminal), ("truncations", roles.timeout)):
        if flag:
            as_flag = None if specs[flag] == _FLAG else _FLAG
            arrays.append(PlannedArray(path, flag, converted=as_flag))
    placed = {name for a in arrays if not a.converted for name in (a.field, a.final_row)}
    for field in sorted(specs, key=len):  # A field comes before its twin.
        if field not in placed:
            twin = writing.next_field(specs, field)
            arrays.append(PlannedArray(f"infos/{field.removeprefix('infos/')}", field, twin))
            placed.add(twin)
    return arrays


def _keeping_jpeg(arrays: list[PlannedArray], splits: rr.Splits) -> list[PlannedArray]:
    """Store the source's JPEG files as they are, if it has any.

    Minari has one switch for every space that it takes for an image, so other frames then become
    PNG files, which it opens alike. That works only for grey (H, W) and colour (H, W, 3).
    """
    specs = next(iter(splits.values())).specs
    images = [
        array
        for array in arrays
        if top_level(array.path) in SPACES and minari_spaces.is_image(specs[array.field])
    ]
    as_files = all(specs[array.field].shape[2:] in ((), (3,)) for array in images) and any(
        stored_formats(splits.values(), array.field) == {"jpeg"} for array in images
    )
    return [array._replace(encoded=as_files and array in images) for array in arrays]


def _json_values(meta: Mapping[Any, Any]) -> dict[str, Any]:
    """Return the metadata that reads back equal from plain JSON."""
    texts = {key: json.dumps(to_json(value)) for key, value in meta.items() if type(key) is str}
    return {key: meta[key] for key, text in texts.items() if '"$type"' not in text}
