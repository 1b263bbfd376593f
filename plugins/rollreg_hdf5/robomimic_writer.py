"""Writing the `robomimic` format."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import rollreg as rr
from rollreg_hdf5 import writing
from rollreg_hdf5.episodes import top_level
from rollreg_hdf5.finding import SUFFIXES
from rollreg_hdf5.library import import_h5py
from rollreg_hdf5.notes import ATTRIBUTE, dataset_note, native_attributes
from rollreg_hdf5.options import field_names
from rollreg_hdf5.robomimic import INITIAL_STATE, PREFIX
from rollreg_hdf5.roles import Roles, find_roles
from rollreg_hdf5.writing import PlannedArray

_FILE_IN_A_FOLDER = "demos.hdf5"
_INSTRUCTIONS = ("instruction", "language_instruction", "task")
_NO_ENVIRONMENT = {"env_name": "none", "type": 2, "env_kwargs": {}}  # Type 2 is Gym's.


class RobomimicWriter(rr.Writer):
    """Write one HDF5 file with a group for each demo, which robomimic's trainer reads.

    A destination that ends in `.hdf5` or `.h5` is that file, and any other is a folder that holds
    it. Splits become masks. Fields with no role keep their names, beside `actions` and `obs`.
    The options that name fields are found by the fields' usual names unless they are given.

    Args:
        observation: The fields to put in `obs`, as a list or with commas between them.
        action: The field to store as `actions`.
        reward: The field to store as `rewards`.
        terminal: The field to store as `dones`.
        next_obs: Make `next_obs` where the source lacks it, as robomimic's RL methods need it.
            The last step's is its own observation.
        env_args: robomimic's description of the environment: `env_name`, `type` and `env_kwargs`.
            By default it is the source's, or else a placeholder that allows no rollouts.
    """

    def __init__(
        self,
        *,
        observation: str | Sequence[str] | None = None,
        action: str | None = None,
        reward: str | None = None,
        terminal: str | None = None,
        next_obs: bool = False,
        env_args: Mapping[str, Any] | None = None,
    ) -> None:
        if env_args is not None and not (isinstance(env_args, Mapping) and "env_name" in env_args):
            raise rr.UsageError(f"env_args must be a dict like {_NO_ENVIRONMENT}, not {env_args!r}")
        self._observation = None if observation is None else field_names("observation", observation)
        self._action = None if action is None else field_names("action", action)
        self._reward, self._terminal, self._next_obs = reward, terminal, next_obs
        self._env_args = None if env_args is None else json.dumps(dict(env_args))
        self._arrays: list[PlannedArray] = []
        self._names: dict[str, str] = {}
        self._single_file = False

    def plan(self, splits: rr.Splits, dest: Path) -> rr.Plan:
        """Choose each field's array, and refuse a source without actions or observations."""
        import_h5py()
        data = next(iter(splits.values()))
        roles = find_roles(
            data.specs,
            observation=self._observation,
            action=self._action,
            reward=self._reward,
            terminal=self._terminal,
            not_observed=["states"],
        )
        self._single_file = dest.suffix.lower() in SUFFIXES
        self._arrays = _plan_arrays(data.specs, roles, self._next_obs)
        exact = [array for array in self._arrays if not array.converted and not array.skips_first]
        self._names = {array.field: array.path for array in exact}
        notes = writing.renaming_notes(self._names)
        if roles.guessed and roles.observations:
            notes.append("no field is named like an observation: choose with -w observation=")
        if not any(top_level(array.path) == "next_obs" for array in self._arrays):
            notes.append("there is no next_obs, which RL methods need: -w next_obs=true makes it")
        if self._env_args is None and not isinstance(data.meta.get("env_args"), str):
            notes.append("env_args is a placeholder: turn rollouts off, or give -w env_args=")
        refusals = _refusals(data.specs, roles) + writing.general_refusals(splits, self._arrays)
        return rr.Plan(
            fields=self._names, refusals=refusals, notes=notes, single_file=self._single_file
        )

    def write_part(self, part: rr.Part) -> None:
        """Write the part's demos into a file of their own."""
        specs = part.dataset.specs
        instruction = next((n for n in _INSTRUCTIONS if specs.get(n) == rr.Spec((), str)), None)
        with writing.created(part.folder / writing.PART_FILE) as root:
            for index, episode in enumerate(part.dataset.episodes):
                group = root.create_group(str(index))
                writing.write_arrays(group, episode, specs, self._arrays)
                if instruction:  # RoboCasa's trainer looks for it here.
                    text = group[self._names[instruction]][0].decode()
                    group.attrs["ep_meta"] = json.dumps({"lang": text})

    def assemble(self, parts: Sequence[rr.Part], scratch: Path) -> Mapping[str, Path]:
        """Join the parts' demos in one file, numbered from 0, with a mask for each split."""
        masks: dict[str, list[bytes]] = {}
        with writing.created(path := scratch / "joined.part") as root:
            data = root.create_group("data")
            for part, episode, group in writing.copy_episodes(parts, data, PREFIX):
                group.attrs["num_samples"] = len(episode)
                _move_initial_state_to_arrays(group)
                if part.split is not None:
                    masks.setdefault(part.split, []).append(group.name.split("/")[-1].encode())
            for split, demos in masks.items():
                root[f"mask/{split}"] = np.array(demos)
            source = parts[0].dataset
            attributes = native_attributes(source.meta)
            if self._env_args or not isinstance(attributes.get("env_args"), str):
                attributes["env_args"] = self._env_args or json.dumps(_NO_ENVIRONMENT)
            attributes["total"] = sum(len(part.dataset) for part in parts)
            data.attrs.update(attributes)
            root.attrs[ATTRIBUTE] = dataset_note(source, self._names, omit=attributes)
        return {"" if self._single_file else _FILE_IN_A_FOLDER: path}


def _plan_arrays(specs: Mapping[str, rr.Spec], roles: Roles, next_obs: bool) -> list[PlannedArray]:
    arrays = []
    for field in roles.actions if len(roles.actions) == 1 else ():
        as_vector = None if specs[field].shape else rr.Spec((1,), specs[field].dtype)
        arrays.append(PlannedArray("actions", field, converted=as_vector))
    for path, name in (("rewards", roles.reward), ("dones", roles.terminal)):
        if name and writing.is_one_number(specs[name]):
            as_scalar = rr.Spec((), specs[name].dtype) if specs[name].shape else None
            arrays.append(PlannedArray(path, name, converted=as_scalar))
    for field, key in roles.observations.items():
        if specs[field].kind == "text":
            continue  # The trainer makes a tensor of each observation.
        # robomimic takes the keys from one level of `obs`.
        key = key or ("state" if field in ("obs", "observation", "observations") else field)
        key = key.replace("/", "_")
        arrays.append(PlannedArray(f"obs/{key}", field))
        if twin := writing.next_field(specs, field):
            arrays.append(PlannedArray(f"next_obs/{key}", twin))
        elif next_obs:
            arrays.append(PlannedArray(f"next_obs/{key}", field, final_row=field, skips_first=True))
    placed = {array.field for array in arrays if not array.converted}
    reserved = {top_level(array.path) for array in arrays} | {"obs", "next_obs"}
    for field in specs:
        if field not in placed:
            is_taken = top_level(field) in reserved
            arrays.append(PlannedArray(f"source/{field}" if is_taken else field, field))
    return arrays


def _refusals(specs: Mapping[str, rr.Spec], roles: Roles) -> list[str]:
    refusals = []
    actions = [specs[field] for field in roles.actions]
    if len(actions) != 1 or actions[0].kind == "text" or len(actions[0].shape) > 1:
        found = ", ".join(f"{field!r} ({specs[field]})" for field in roles.actions) or "none"
        refusals.append(
            f"robomimic needs one vector of actions, and found {found}: name the field with "
            "action=, or -w action=FIELD"
        )
    # robomimic's raw demonstrations have only the simulator's states, to render observations from.
    if all(specs[field].kind == "text" for field in roles.observations) and "states" not in specs:
        refusals.append(
            "robomimic needs observations: name them with observation=, or -w observation=FIELDS"
        )
    for option, field in (("reward", roles.reward), ("terminal", roles.terminal)):
        if field and not writing.is_one_number(specs[field]):
            refusals.append(f"{field!r} is not one number a step: name another with {option}=")
    return refusals


def _move_initial_state_to_arrays(demo: Any) -> None:
    """Store Isaac Lab's initial state where Isaac Lab looks for it."""
    for name in [name for name in demo.attrs if name.startswith(f"{INITIAL_STATE}/")]:
        if np.shape(value := demo.attrs[name])[:1] == (1,) and name not in demo:
            demo[name] = value
            del demo.attrs[name]
