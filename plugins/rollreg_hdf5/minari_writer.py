"""Writing the `minari` format, with its HDF5 storage."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np

import rollreg as rr
from rollreg.codecs import to_json
from rollreg_hdf5 import minari_spaces, writing
from rollreg_hdf5.choosing import GUESSED_NOTE, ChosenFields
from rollreg_hdf5.library import import_h5py
from rollreg_hdf5.minari import DATA, PREFIX, VERSIONED_NAME
from rollreg_hdf5.minari_arrays import keeping_jpeg, plan_arrays, refusals_of
from rollreg_hdf5.minari_arrow import METADATA
from rollreg_hdf5.minari_spaces import SPACES
from rollreg_hdf5.notes import ATTRIBUTE, dataset_note
from rollreg_hdf5.transitions import (
    NEW_FLAGS,
    as_transitions,
    has_whole_transitions,
    misfits,
    with_final_names,
)
from rollreg_hdf5.trees import top_level
from rollreg_hdf5.writing import PlannedArray

_DATASET_ID = re.compile(r"([-\w]{2,}/)*[-\w]+-v\d+")
_FLAG = rr.Spec((), bool)


class MinariWriter(rr.Writer):
    """Write a dataset that `minari.load_dataset` opens, or one for each split.

    Minari holds only whole transitions, so its steps are those of `rollreg.transitions`: an episode
    without next observations has a step less, unless its last action led to a terminal. Fields with
    no role go into `infos`. The options that name fields default to the dataset's roles.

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
        terminal: str | Literal[False] | None = None,
        dataset_id: str | None = None,
    ) -> None:
        if not isinstance(reward, str | int | float | None):
            raise rr.UsageError(f"reward must be a field's name or a number, not {reward!r}")
        if terminal is not False and not isinstance(terminal, str | None):
            raise rr.UsageError(f"terminal must be a field's name or false, not {terminal!r}")
        if dataset_id is not None and not _DATASET_ID.fullmatch(str(dataset_id)):
            raise rr.UsageError(f"dataset_id must be like 'lab/pick-v0', not {dataset_id!r}")
        self._chosen = ChosenFields(
            observation, action, reward if isinstance(reward, str) else None
        )
        self._constant_reward = None if isinstance(reward, str) else reward
        self._terminal, self._dataset_id = terminal, dataset_id
        self._arrays: list[PlannedArray] = []
        self._names: dict[str, str] = {}

    def plan(self, splits: rr.Splits, dest: Path) -> rr.Plan:
        """Choose each field's array, and refuse a source that lacks any part of a step."""
        import_h5py()
        source = next(iter(splits.values()))
        data = self._steps(source.subset([]))
        self._arrays = keeping_jpeg(plan_arrays(data, self._chosen), data.specs, splits)
        self._names = {}
        for array in (array for array in self._arrays if not array.converted):
            self._names[array.field] = array.path
            if array.final_row:
                self._names[array.final_row] = f"next_{array.path}"
        fields = {field: name for field, name in self._names.items() if field in source.specs}
        notes = writing.renaming_notes(fields)
        if self._chosen.guessed(source):
            notes.append(GUESSED_NOTE)
        if not has_whole_transitions(self._chosen.applied(source)):
            notes.append(
                "Minari holds only whole transitions, so an episode's last row is its final "
                "observation, and its other values read back as meta['last_row']"
            )
        if self._dataset_id is None:
            name = re.sub(r"[^-\w]", "_", dest.name)
            self._dataset_id = name if _DATASET_ID.fullmatch(name) else f"{name}-v0"
            if self._dataset_id != dest.name and None in splits:
                notes.append(f"for Minari to list it, name its folder {self._dataset_id}")
        refusals = refusals_of(data, has_constant_reward=self._constant_reward is not None)
        chosen = map(self._chosen.applied, splits.values())
        refusals = refusals or [r for d in chosen for r in misfits(d, self._terminal, "Minari")]
        refusals += writing.general_refusals(splits, data.specs, self._arrays)
        if versioned := [name for name in splits if name and VERSIONED_NAME.fullmatch(name)]:
            refusals.append(
                f"the split {versioned[0]!r} would pass for a dataset: convert it alone"
            )
        return rr.Plan(fields=fields, refusals=refusals, notes=notes, reads_back_as=self._read_back)

    def _read_back(self, source: rr.Dataset) -> rr.Dataset:
        """Return the steps that are written, with the added fields under their final names."""
        return with_final_names(self._steps(source), source, self._names)

    def _steps(self, source: rr.Dataset) -> rr.Dataset:
        """Return the steps that are written, with Minari's two flags."""
        data = self._chosen.applied(source)
        if self._constant_reward is not None:
            data = data.with_roles(dict.fromkeys(data.roles.having("reward")))
        steps = as_transitions(data, self._terminal)
        if has_whole_transitions(data) and self._terminal is None:
            for role, new in NEW_FLAGS.items():  # The source's own flag serves if it is bool.
                if (own := data.roles.one(role)) and data.specs[own] == _FLAG:
                    steps = steps.select(*(f for f in steps.specs if f != new)).with_roles(
                        {own: role}
                    )
        return steps

    def write_part(self, part: rr.Part) -> dict[str, Any]:
        """Write the part's episodes into a file, and return their total and their extents."""
        data = self._steps(part.dataset)
        with writing.created(part.folder / writing.PART_FILE) as root:
            for index, episode in enumerate(data.episodes):
                group = root.create_group(str(index))
                writing.write_episode(group, episode, data.specs, self._arrays)
                if self._constant_reward is not None:
                    group["rewards"] = np.full(len(episode), self._constant_reward, np.float64)
                group.require_group("infos")
                group.attrs["total_steps"] = len(episode)
            extents = {
                array.path: minari_spaces.extent(group[array.path] for group in root.values())
                for array in self._arrays
                if top_level(array.path) in SPACES
                and minari_spaces.needs_extent(data.specs[array.field])
            }
        return {"steps": len(data), "extents": extents}

    def assemble(self, parts: Sequence[rr.Part], scratch: Path) -> Mapping[str, Path]:
        """Join each split's episodes in one file, numbered from 0, and describe their spaces."""
        layout, spaces = {}, self._spaces(parts)
        added = [array.path for array in self._arrays if array.converted]
        for number, (split, own) in enumerate(self.by_split(parts).items()):
            folder, whole = (
                f"{split}/data" if split else "data",
                self._steps(own[0].dataset.subset([])),
            )
            data = layout[f"{folder}/{DATA}"] = scratch / f"{number}-data.part"
            about = layout[f"{folder}/{METADATA}"] = scratch / f"{number}-about.part"
            meta = _json_values(whole.meta) | spaces | self._totals(own, split)
            with writing.created(data) as root:
                for position, (_, group) in enumerate(writing.copy_episodes(own, root, PREFIX)):
                    group.attrs["id"] = position
                root.attrs[ATTRIBUTE] = dataset_note(whole, self._names, meta, added)
            meta["dataset_size"] = round(data.stat().st_size / 1e6, 1)
            about.write_text(json.dumps(meta))
        return layout

    def _totals(self, parts: Sequence[rr.Part], split: str | None) -> dict[str, Any]:
        name, _, version = str(self._dataset_id).rpartition("-v")
        suffix = "" if split is None else "-" + re.sub(r"[^-\w]", "_", split)
        # Minari refuses a later version than its own, and 0.5.3 is the last for Python 3.10. But
        # that one takes every image for a JPEG file.
        specs = parts[0].dataset.specs
        raw = (specs.get(array.field, _FLAG) for array in self._arrays if not array.encoded)
        return {
            "dataset_id": f"{name}{suffix}-v{version}",
            "minari_version": "0.5.4" if any(map(minari_spaces.is_image, raw)) else "0.5.3",
            "data_format": "hdf5",
            "jpeg_encoding": any(array.encoded for array in self._arrays),
            "total_episodes": sum(len(part.dataset.episodes) for part in parts),
            "total_steps": sum(part.summary["steps"] for part in parts),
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
                extents = [part.summary["extents"].get(array.path) for part in parts]
                descriptions[array.path] = minari_spaces.describe(spec, extents)
        return {key: json.dumps(minari_spaces.nested(descriptions, p)) for p, key in SPACES.items()}


def _json_values(meta: Mapping[Any, Any]) -> dict[str, Any]:
    """Return the metadata that reads back equal from plain JSON, but for names of dimensions."""
    texts = {key: json.dumps(to_json(value)) for key, value in meta.items() if type(key) is str}
    return {
        key: meta[key] for key, text in texts.items() if '"$type"' not in text and key != "names"
    }
