"""Guessing the roles that nobody declared. This is the only table of usual field names."""

import re
from collections.abc import Iterable, Mapping, Sequence

from rollreg.roles.vocabulary import ACTIONS, NEXT, SCALARS, Alignment, fits, is_scalar, twin_of
from rollreg.spec import Spec

# Each is a field, or a tree of fields such as `obs/image`. The first that a dataset has counts.
OBSERVATION_ROOTS = ("observation", "observations", "obs", "ob", "frames", "env_states")
ACTION_ROOTS = ("action", "actions", "acts", "act", "acs")
SEPARATORS = "/."

_WHOLE_NAMES = {
    "reward": "rewards?|rews?",
    "discount": "discounts?",
    "terminal": "(is_)?(terminals?|terminated)|terminations?|terms?",
    "timeout": "(is_)?(time_?outs?|truncated|truncs?)|truncations?|timed_out",
    "done": "(is_|episode_)?dones?|dones_float",
    "success": "(is_)?success(es)?",
    "first": "(is_)?firsts?|episode_starts?",
    "last": "(is_)?last|is_end|episode_ends?",
}
_LAST_WORDS = {
    "instruction": "instructions?|tasks?|prompt|task_(description|text)|lang(uage)?(_raw)?|caption",
    "time": r"(timestamps?|time|stamp)(_s|_secs?|_seconds|_?\(s\))?",
    "counter": "index|idx|id|step|timestep|frame|frame_number|episode",
    "state": "states?|qpos|qvel|proprio|observations?|obs|pos|positions?|joints?|pose",
}
_PICTURE_WORDS = {
    "depth": {"depth", "depths"},
    "mask": {"mask", "masks", "seg", "segmentation", "labels"},
    "camera": {"image", "images", "img", "rgb", "camera", "cam", "frame", "frames", "pixels"},
}
_NOT_OBSERVED = re.compile(r"(infos?|metadata|source|initial_state)[/.]|next[_./]")
_JOINT = re.compile(
    r"joint|shoulder|elbow|wrist|forearm|waist|torso|neck|hip|knee|ankle|finger|thumb"
    r"|(?<![a-z])(arm|leg|pan|lift|tilt|j(?=\d))(?![a-z])"
)
_CARTESIAN_OR_DELTA = re.compile(r"(?<![a-z])(d?[xyz]|delta)(?![a-z])")


def usual_role(name: object) -> str | None:
    """Return the role that a name suggests by itself, whatever the values under it are."""
    text = str(name).lower()
    for role, pattern in _WHOLE_NAMES.items():
        if re.fullmatch(rf"(next\.)?({pattern})", text):  # LeRobot has `next.reward`.
            return role
    if root_of(text, ACTION_ROOTS):
        return "action"
    for role, pattern in _LAST_WORDS.items():
        if re.search(rf"(^|[./_])({pattern})$", text):
            return role
    return "state" if root_of(text, OBSERVATION_ROOTS) else None


def restated_action(name: str) -> str | None:
    """Return the action of which a name suggests another form, as `rel_actions` of `actions`."""
    match = re.fullmatch("(?:rel|relative|abs|absolute|raw|delta)_(.+)", name)
    return match[1] if match else None


def root_of(name: str, roots: Iterable[str]) -> str | None:
    """Return the root that a name is, or lies under, as `obs/image` lies under `obs`."""
    first = re.split(f"[{SEPARATORS}]", name, maxsplit=1)[0]
    return first if first in roots else None


def guess_roles(specs: Mapping[str, Spec]) -> dict[str, str | None]:
    """Return the role that each field's name and spec suggest. Several may claim the same one."""
    observed = _first_root(specs, OBSERVATION_ROOTS)
    acted = _first_root(specs, ACTION_ROOTS)
    return {name: _guess(name, specs, observed, acted) for name in specs}


def guess_alignment(specs: Mapping[str, Spec]) -> Alignment:
    """Return "final-state" for steps that are marked as the RLDS specification marks them."""
    roles = guess_roles(specs).values()
    if any(map(twin_of, roles)):
        return "action"
    has_other_ends = "terminal" in roles or "done" in roles
    is_marked = "is_terminal" in specs or ("is_last" in specs and not has_other_ends)
    return "final-state" if is_marked else "action"


def names_joints_of(action: Sequence[str], state: Sequence[str]) -> bool:
    """Return whether an action's dimensions are joints of the state, and so are targets.

    Names such as `x`, `roll` or `motor_0` prove nothing: changes are named in the same way.
    """
    names = [name.lower() for name in action]
    are_joints = any(map(_JOINT.search, names)) and not any(map(_CARTESIAN_OR_DELTA.search, names))
    return are_joints and set(action) <= set(state)


def _first_root(names: Iterable[str], roots: Sequence[str]) -> str | None:
    present = {root_of(name, roots) for name in names}
    return next((root for root in roots if root in present), None)


def _guess(
    name: str, specs: Mapping[str, Spec], observed: str | None, acted: str | None
) -> str | None:
    spec, role = specs[name], usual_role(name)
    if twin := _twin(name, specs):
        return NEXT + twin
    if role == "instruction" and spec.kind == "text":
        return role
    if role in ACTIONS:
        return role if root_of(name, ACTION_ROOTS) == acted else None
    may_be_observed = not _NOT_OBSERVED.match(name)
    if may_be_observed and (picture := _picture_role(name, spec)):
        return picture
    if observed and root_of(name, [observed]):
        return "state"
    if role == "state":
        return role if may_be_observed and not observed and spec.kind != "text" else None
    if role == "counter":
        return role if is_scalar(spec) else None
    return role if role in SCALARS and fits(role, spec) else None


def _twin(name: str, specs: Mapping[str, Spec]) -> str | None:
    """Return the field of which `name` is the next step, as `next_obs/image` is of `obs/image`."""
    twin = name[len("next_") :]
    if not name.startswith(("next_", "next.", "next/")) or twin not in specs:
        return None
    return None if usual_role(twin) in (*ACTIONS, *SCALARS) else twin


def _picture_role(name: str, spec: Spec) -> str | None:
    if spec.kind == "text" or len(spec.shape) not in (2, 3):
        return None
    words = set(re.findall("[a-z]+", name.lower()))
    for role in ("depth", "mask"):
        if words & _PICTURE_WORDS[role]:
            return role
    has_channels = len(spec.shape) == 3 and bool({spec.shape[0], spec.shape[2]} & {1, 3, 4})
    is_camera = spec.kind == "image" or (has_channels and words & _PICTURE_WORDS["camera"])
    return "camera" if is_camera else None
