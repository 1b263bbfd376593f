"""Writing the `robomimic` format."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np

import rollreg as rr
from rollreg_hdf5 import writing
from rollreg_hdf5.choosing import GUESSED_NOTE, ChosenFields, keys_of
from rollreg_hdf5.finding import SUFFIXES
from rollreg_hdf5.library import import_h5py
from rollreg_hdf5.notes import ATTRIBUTE, dataset_note, native_attributes
from rollreg_hdf5.robomimic import INITIAL_STATE, PREFIX
from rollreg_hdf5.transitions import NEW_FLAGS, as_transitions, misfits, with_final_names
from rollreg_hdf5.trees import top_level
from rollreg_hdf5.upside_down import with_true_mark
from rollreg_hdf5.writing import PlannedArray

_FILE_IN_A_FOLDER = "demos.hdf5"
_SIMULATOR_STATES = "states"  # Raw demonstrations have only these, to render observations from.
_END_ROLES = ("terminal", "done", "success")
_NO_ENVIRONMENT = {"env_name": "none", "type": 2, "env_kwargs": {}}  # Type 2 is Gym's.


class RobomimicWriter(rr.Writer):
    """Write one HDF5 file with a group for each demo, which robomimic's trainer reads.

    A destination that ends in `.hdf5` or `.h5` is that file, and any other is a folder that holds
    it. Splits become masks. Fields with no role keep their names, beside `actions` and `obs`.
    The options that name fields default to the dataset's roles.

    The trainer takes each row for a transition. So a source with the alignment "arrival" is written
    as its whole transitions, with a step less in each episode, and so is one with "final-state" if
    `next_obs` is set.

    Args:
        observation: The fields to put in `obs`, as a list or with commas between them.
        action: The field to store as `actions`.
        reward: The field to store as `rewards`.
        terminal: The field to store as `dones`, or False if no episode ends in a terminal.
        next_obs: Make `next_obs` where the source lacks it, as robomimic's RL methods need it.
            Unless a final observation is stored, the last step's is its own.
        env_args: robomimic's description of the environment: `env_name`, `type` and `env_kwargs`.
            By default it is the source's, or else a placeholder that allows no rollouts.
    """

    def __init__(
        self,
        *,
        observation: str | Sequence[str] | None = None,
        action: str | None = None,
        reward: str | None = None,
        terminal: str | Literal[False] | None = None,
        next_obs: bool = False,
        env_args: Mapping[str, Any] | None = None,
    ) -> None:
        if env_args is not None and not (isinstance(env_args, Mapping) and "env_name" in env_args):
            raise rr.UsageError(f"env_args must be a dict like {_NO_ENVIRONMENT}, not {env_args!r}")
        self._chosen = ChosenFields(observation, action, reward)
        self._terminal, self._next_obs = terminal, next_obs
        self._env_args = None if env_args is None else json.dumps(dict(env_args))
        self._arrays: list[PlannedArray] = []
        self._names: dict[str, str] = {}
        self._single_file = self._writes_transitions = False

    def plan(self, splits: rr.Splits, dest: Path) -> rr.Plan:
        """Choose each field's array, and refuse a source without actions or observations."""
        import_h5py()
        source = next(iter(splits.values()))
        self._writes_transitions = any(
            data.alignment == "arrival" or (data.alignment == "final-state" and self._next_obs)
            for data in splits.values()
        )
        data = self._steps(source.subset([]))
        self._single_file = dest.suffix.lower() in SUFFIXES
        self._arrays = self._plan_arrays(data)
        self._names = {array.field: array.path for array in self._arrays if _is_exact(array)}
        fields = {field: name for field, name in self._names.items() if field in source.specs}
        notes = writing.renaming_notes(fields)
        if self._chosen.guessed(source):
            notes.append(GUESSED_NOTE)
        if self._writes_transitions:
            notes.append(
                "robomimic takes each row for a transition, so an episode has a step less: its "
                "final observation is in next_obs, and its other values read back as metadata"
            )
        if not any(top_level(array.path) == "next_obs" for array in self._arrays):
            notes.append("there is no next_obs, which RL methods need: -w next_obs=true makes it")
        if self._env_args is None and not isinstance(data.meta.get("env_args"), str):
            notes.append("env_args is a placeholder: turn rollouts off, or give -w env_args=")
        refusals = _refusals(data)
        if self._writes_transitions and not refusals:
            chosen = map(self._with_roles, splits.values())
            refusals = [r for d in chosen for r in misfits(d, self._terminal, "robomimic")]
        return rr.Plan(
            fields=fields,
            refusals=refusals + writing.general_refusals(splits, data.specs, self._arrays),
            notes=notes,
            reads_back_as=self._read_back if self._writes_transitions else None,
            single_file=self._single_file,
        )

    def _with_roles(self, data: rr.Dataset) -> rr.Dataset:
        data = self._chosen.applied(data)
        if not self._terminal or data.roles.get(self._terminal) in _END_ROLES:
            return data
        return data.with_roles({self._terminal: "terminal"})

    def _steps(self, source: rr.Dataset) -> rr.Dataset:
        """Return the steps that are written."""
        data = self._with_roles(source)
        return as_transitions(data, self._terminal) if self._writes_transitions else data

    def _read_back(self, source: rr.Dataset) -> rr.Dataset:
        return with_final_names(self._steps(source), source, self._names)

    def _plan_arrays(self, data: rr.Dataset) -> list[PlannedArray]:
        specs, roles, arrays = data.specs, data.roles, []
        for field in roles.actions if len(roles.actions) == 1 else ():
            as_vector = None if specs[field].shape else rr.Spec((1,), specs[field].dtype)
            arrays.append(PlannedArray("actions", field, converted=as_vector))
        done = self._terminal
        if self._writes_transitions:
            done = NEW_FLAGS["terminal"]
            arrays.append(PlannedArray("timeouts", NEW_FLAGS["timeout"]))
        elif done is None:
            done = next(filter(None, map(roles.one, _END_ROLES)), None)
        for path, name in (("rewards", roles.one("reward")), ("dones", done)):
            if name:
                as_scalar = rr.Spec((), specs[name].dtype) if specs[name].shape else None
                arrays.append(PlannedArray(path, name, converted=as_scalar))
        observed = [
            field
            for field in roles.observations
            if specs[field].kind != "text"  # The trainer makes a tensor of each observation.
            and (field != _SIMULATOR_STATES or self._chosen.observation)
        ]
        for field, key in keys_of(observed, self._chosen.observation).items():
            # robomimic takes the keys from one level of `obs`.
            key = (key or ("state" if field.startswith("obs") else field)).replace("/", "_")
            arrays.append(PlannedArray(f"obs/{key}", field))
            if twin := writing.next_field(data, field):
                arrays.append(PlannedArray(f"next_obs/{key}", twin))
            elif self._next_obs:
                arrays.append(PlannedArray(f"next_obs/{key}", field, field, skips_first=True))
        placed = {array.field for array in arrays if not array.converted}
        reserved = {top_level(array.path) for array in arrays} | {"obs", "next_obs"}
        for field in (field for field in specs if field not in placed):
            is_taken = top_level(field) in reserved
            arrays.append(PlannedArray(f"source/{field}" if is_taken else field, field))
        return arrays

    def write_part(self, part: rr.Part) -> int:
        """Write the part's demos into a file of their own, and return their number of steps."""
        data = self._steps(part.dataset)
        with writing.created(part.folder / writing.PART_FILE) as root:
            for index, episode in enumerate(data.episodes):
                group = root.create_group(str(index))
                writing.write_episode(group, episode, data.specs, self._arrays)
                group.attrs["num_samples"] = len(episode)
                if part.dataset.roles.one("instruction") and (
                    instruction := episode.instruction
                ):  # RoboCasa's trainer looks for it here.
                    group.attrs["ep_meta"] = _with_language(group.attrs.get("ep_meta"), instruction)
                _move_initial_state_to_arrays(group)
        return len(data)

    def assemble(self, parts: Sequence[rr.Part], scratch: Path) -> Mapping[str, Path]:
        """Join the parts' demos in one file, numbered from 0, with a mask for each split."""
        masks: dict[str, list[bytes]] = {}
        with writing.created(path := scratch / "joined.part") as root:
            data = root.create_group("data")
            for part, group in writing.copy_episodes(parts, data, PREFIX):
                if part.split is not None:
                    masks.setdefault(part.split, []).append(group.name.split("/")[-1].encode())
            for split, demos in masks.items():
                root[f"mask/{split}"] = np.array(demos)
            source = self._steps(with_true_mark(parts[0].dataset.subset([])))
            attributes = native_attributes(source.meta)
            if self._env_args or not isinstance(attributes.get("env_args"), str):
                attributes["env_args"] = self._env_args or json.dumps(_NO_ENVIRONMENT)
            attributes["total"] = sum(part.summary for part in parts)
            data.attrs.update(attributes)
            added = [array.path for array in self._arrays if not _is_exact(array)]
            root.attrs[ATTRIBUTE] = dataset_note(source, self._names, attributes, added)
        return {"" if self._single_file else _FILE_IN_A_FOLDER: path}


def _is_exact(array: PlannedArray) -> bool:
    """Return whether an array reads back as its field, rather than restating it."""
    return not array.converted and not array.skips_first


def _refusals(data: rr.Dataset) -> list[str]:
    specs, roles, refusals = data.specs, data.roles, []
    actions = [specs[field] for field in roles.actions]
    if len(actions) != 1 or actions[0].kind == "text" or len(actions[0].shape) > 1:
        found = ", ".join(f"{field!r} ({specs[field]})" for field in roles.actions) or "none"
        refusals.append(
            f"robomimic needs one vector of actions, and found {found}: name the field with "
            "action=, or -w action=FIELD"
        )
    if all(specs[f].kind == "text" for f in roles.observations) and _SIMULATOR_STATES not in specs:
        refusals.append(
            "robomimic needs observations: name them with observation=, or -w observation=FIELDS"
        )
    return refusals


def _with_language(ep_meta: object, instruction: str) -> str:
    """Return RoboCasa's description of an episode with this instruction, keeping the rest of it."""
    with suppress(TypeError, ValueError):
        if (content := dict(json.loads(str(ep_meta)))).get("lang") != instruction:
            return json.dumps(content | {"lang": instruction})
        return str(ep_meta)
    return json.dumps({"lang": instruction})


def _move_initial_state_to_arrays(demo: Any) -> None:
    """Store Isaac Lab's initial state where Isaac Lab looks for it."""
    for name in [name for name in demo.attrs if name.startswith(f"{INITIAL_STATE}/")]:
        if np.shape(value := demo.attrs[name])[:1] == (1,) and name not in demo:
            demo[name] = value
            del demo.attrs[name]
