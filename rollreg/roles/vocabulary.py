"""The roles that a field can have, and the alignments that rows can have."""

from typing import Literal, NamedTuple, TypeAlias, get_args

from rollreg.errors import UsageError
from rollreg.spec import Spec
from rollreg.support.names import unknown_name

Alignment: TypeAlias = Literal["action", "final-state", "arrival"]

PICTURES = ("camera", "depth", "mask")
OBSERVATIONS = (*PICTURES, "state")
ACTIONS = ("action", "action:target", "action:delta")
ENDS = ("terminal", "timeout", "done")
SCALARS = ("reward", "discount", *ENDS, "success", "first", "last", "time")
EXCLUSIVE = (*SCALARS, "instruction")
"""The roles that only one field can have. So can each `next:<field>`."""
NEXT = "next:"


class Meaning(NamedTuple):
    """What one field means, as a transform sees it.

    Attributes:
        role: The field's role, or None. For a next observation, it is that of the observation.
        names: The names of the dimensions along its last axis, or None.
    """

    role: str | None = None
    names: tuple[str, ...] | None = None


def after_users_code(role: str | None) -> Meaning:
    """Return what a field means after a user's function: no names, and an action of no kind."""
    return Meaning("action" if role in ACTIONS else role)


def twin_of(role: str | None) -> str | None:
    """Return the field that a role `next:<field>` refers to, or None for any other role."""
    return role.removeprefix(NEXT) if role and role.startswith(NEXT) else None


def is_exclusive(role: str) -> bool:
    """Return whether only one field can have this role."""
    return role in EXCLUSIVE or role.startswith(NEXT)


def is_scalar(spec: Spec) -> bool:
    """Return whether each step is one number, with or without axes of size 1."""
    return spec.kind != "text" and all(size == 1 for size in spec.shape)


def fits(role: str, spec: Spec) -> bool:
    """Return whether a field with such steps can have this role."""
    if role in SCALARS:
        return is_scalar(spec)
    return spec.kind == "text" or role != "instruction"


def require_role(field: str, role: str, spec: Spec) -> None:
    """Raise a `UsageError` unless `role` exists, and a field with such steps can have it."""
    known = (*OBSERVATIONS, *ACTIONS, *EXCLUSIVE, "counter")
    if not isinstance(role, str) or not (role in known or twin_of(role)):
        raise unknown_name("role", role, [*known, f"{NEXT}<field>"])
    if not fits(role, spec):
        needs = "text" if role == "instruction" else "one number for each step"
        raise UsageError(f"the {role} needs {needs}, but {field!r} is {spec}")


def require_alignment(alignment: str) -> None:
    """Raise a `UsageError` unless `alignment` exists."""
    if alignment not in get_args(Alignment):
        raise unknown_name("alignment", alignment, get_args(Alignment))
