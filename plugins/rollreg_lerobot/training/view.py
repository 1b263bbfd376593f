"""Giving a dataset's fields the names and the form that LeRobot's policies look for."""

import re
from collections.abc import Sequence

import numpy as np

import rollreg as rr
from rollreg_lerobot.cameras import with_channels_last
from rollreg_lerobot.naming import feature_name

ACTION, STATE = "action", "observation.state"

_CAMERA_PREFIX = "observation.image"
# LeRobot's state is the positions of the joints, where a source also has velocities or efforts.
_MAIN_STATE = re.compile(r"(^|[./])(state|qpos|joint_states?[./]position)$")
_FRAMES_PROBED = 4


def policy_view(data: rr.Dataset, *, keep_names: bool = False) -> rr.Dataset:
    """Return the view whose converted copy a policy could train on.

    Raises:
        UsageError: It is not a view of steps, or training on it would be wrong.
    """
    _require_trainable(data)
    roles = data.roles
    # A policy takes every camera for an input, and must not see the future.
    future = {roles.next_of(name) for name in roles.having("camera", "depth", "mask")} - {None}
    if future:
        data = data.select(*(name for name in data.specs if name not in future))
    data = with_channels_last(_with_uint8_cameras(data))
    if keep_names:
        return data
    states = [name for name in data.roles.having("state") if _is_vector(data.specs[name])]
    data = _as_one_field(
        data, [name for name in states if _MAIN_STATE.search(name)] or states, STATE
    )
    actions = [name for name in data.roles.actions if _is_vector(data.specs[name])]
    data = _as_one_field(data, actions or data.roles.actions[:1], ACTION)
    return data.rename(_camera_names(data.roles.having("camera")))


def _require_trainable(data: rr.Dataset) -> None:
    if not isinstance(data, rr.Dataset):
        raise rr.UsageError(f"expected a dataset from rollreg.open, not {type(data).__name__}")
    lengths = [len(episode) for episode in data.episodes]
    if not sum(lengths):
        raise rr.UsageError("the dataset has no steps to train on")
    first = data.episodes[0]
    if sum(lengths) != len(data) or {n: first.column(n).spec for n in first} != dict(data.specs):
        raise rr.UsageError(
            "LeRobot makes its own windows, from delta_timestamps: pass the view of steps, from "
            "before windows, map_samples or transitions"
        )
    if data.alignment == "arrival" and data.roles.actions:
        raise rr.UsageError(
            "each row has the action that led to its observation, but a policy has to learn the "
            "one that was taken from it. Shift the actions by a step with derive and keep_steps, "
            "and then set alignment='action' in with_roles"
        )
    if "fps" not in data.meta and not all("fps" in episode.meta for episode in data.episodes):
        raise rr.UsageError(
            "LeRobot needs a frame rate, and the source has none: give one with with_meta(fps=30), "
            "or --meta fps=30 on the command line"
        )
    data.batches(1)  # This raises if the source's reader refuses to be trained on as it is.


def _with_uint8_cameras(data: rr.Dataset) -> rr.Dataset:
    """Cast cameras that store levels from 0 to 255 in another dtype, as Push-T's does."""
    others = [name for name in data.roles.having("camera") if data.specs[name].dtype != np.uint8]
    for name in others:
        frames = data.select(name).take(np.linspace(0, len(data) - 1, _FRAMES_PROBED).astype(int))[
            name
        ]
        if not (frames.min() >= 0 and 1 < frames.max() <= 255 and (frames % 1 == 0).all()):
            raise rr.UsageError(
                f"the camera {name!r} is {data.specs[name]}, but LeRobot's are uint8: convert it "
                "with map (--map), or leave it out with select (--fields)"
            )
    return data.map(dict.fromkeys(others, rr.transforms.Cast("uint8"))) if others else data


def _is_vector(spec: rr.Spec) -> bool:
    return spec.kind != "text" and len(spec.shape) <= 1


def _as_one_field(data: rr.Dataset, parts: Sequence[str], name: str) -> rr.Dataset:
    """Return a view in which these fields, side by side, have this name, unless one has it."""
    if not parts or name in map(feature_name, data.specs):
        return data
    return data.rename({parts[0]: name}) if len(parts) == 1 else data.concat_fields(parts, name)


def _camera_names(cameras: Sequence[str]) -> dict[str, str]:
    others = [name for name in cameras if not feature_name(name).startswith(_CAMERA_PREFIX)]
    short = rr.Roles.short_names(others)
    leaves = {name: re.sub("^images?[./]", "", short[name] or name) for name in others}
    return {name: f"{_CAMERA_PREFIX}s.{re.sub('[./]', '_', leaf)}" for name, leaf in leaves.items()}
