"""The numbers and text in a message: where they are, and which shapes they have."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

import rollreg as rr
from rollreg_rosbag.messages import HEADER, MessageType, element_type

ARRAY_LAYOUT = "std_msgs/msg/MultiArrayLayout"

_VECTORS = {
    "geometry_msgs/msg/Point": ("x", "y", "z"),
    "geometry_msgs/msg/Point32": ("x", "y", "z"),
    "geometry_msgs/msg/Vector3": ("x", "y", "z"),
    "geometry_msgs/msg/Quaternion": ("x", "y", "z", "w"),
}
_DTYPES = {"char": "uint8", "string": "O", "wstring": "O"}
_JOINT_NAMES = ("name", "joint_names")


class Member(NamedTuple):
    """Where in a message some numbers or text are.

    Attributes:
        path: The attributes that lead to them. A list of messages on the way adds an axis.
        dtype: The name of their dtype.
        components: For a point, vector or quaternion, the attributes that make its last axis.
    """

    path: tuple[str, ...]
    dtype: str
    components: tuple[str, ...] = ()

    def read(self, message: Any) -> rr.Array:
        """Return its values in a message, or raise a ValueError if its lists differ in length."""
        values = self._values(message, 0)
        if self.dtype in ("int8", "uint8"):  # rosbags gives `byte` with either sign.
            return np.asarray(values).astype(self.dtype, copy=False)
        array = np.asarray(values, self.dtype)
        if self.dtype == "O" and not all(isinstance(item, str) for item in array.flat):
            raise ValueError("its lists differ in length")
        return array

    def _values(self, message: Any, depth: int) -> Any:
        if isinstance(message, list) and (depth < len(self.path) or self.components):
            return [self._values(item, depth) for item in message]
        if depth < len(self.path):
            return self._values(getattr(message, self.path[depth]), depth + 1)
        return [getattr(message, name) for name in self.components] or message


class Form(NamedTuple):
    """What can differ between two messages of one type, apart from their values.

    Attributes:
        joints: The names by which it labels its values, as `JointState` does.
        shapes: The shape of each of the type's `members`, or None if its lists differ in length.
    """

    joints: tuple[str, ...]
    shapes: tuple[tuple[int, ...] | None, ...]

    @classmethod
    def of(cls, type: MessageType, message: Any) -> "Form":
        """Return the form of a decoded message."""
        shapes = tuple(_shape(member, message) for member in members(type))
        return cls(joint_names(type, message), shapes)


@lru_cache(maxsize=1024)
def members(type: MessageType) -> tuple[Member, ...]:
    """Return every number and text in a type, but for headers and the names of joints."""
    names = joint_names_path(type)
    return tuple(member for member in _members(type, type.name, ()) if member.path != names)


@lru_cache(maxsize=1024)
def joint_names_path(type: MessageType) -> tuple[str, ...] | None:
    """Return the attributes that lead to a type's list of joint names, or None if it has none."""
    return next(_name_lists(type, type.name, ()), None)


def joint_names(type: MessageType, message: Any) -> tuple[str, ...]:
    """Return the names by which a message labels its values."""
    path = joint_names_path(type)
    for attribute in path or ():
        message = getattr(message, attribute)
    return tuple(message) if path else ()


def joint_axis(type: MessageType, member: Member) -> int | None:
    """Return the axis along which a member would have a value for each joint, or None."""
    names = joint_names_path(type)
    if names is None or member.path[: len(names) - 1] != names[:-1]:
        return None
    return 1 if member.path[len(names) - 1] == "points" else 0  # A trajectory has several points.


def dtype_name(type: MessageType, primitive: str) -> str:
    """Return the dtype of one of ROS's primitive types. `byte` is signed only in ROS 1."""
    if primitive == "byte":
        return "int8" if type.serialization == "ros1" else "uint8"
    return _DTYPES.get(primitive, primitive)


def _shape(member: Member, message: Any) -> tuple[int, ...] | None:
    try:
        return member.read(message).shape
    except ValueError:
        return None


def _members(type: MessageType, name: str, path: tuple[str, ...]) -> Iterator[Member]:
    if name in _VECTORS:
        yield Member(path, "float32" if name.endswith("32") else "float64", _VECTORS[name])
        return
    for attribute, description in type.attributes(name):
        element = element_type(description)
        if not isinstance(element, str):
            if not attribute.startswith("structure_needs_"):  # IDL's filler in an empty message.
                yield Member((*path, attribute), dtype_name(type, element[0]))
        elif element not in (HEADER, ARRAY_LAYOUT):
            yield from _members(type, element, (*path, attribute))


def _name_lists(type: MessageType, name: str, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    for attribute, description in type.attributes(name):
        kind, element = description[0].name, element_type(description)
        if kind == "NAME":
            yield from _name_lists(type, str(element), (*path, attribute))
        elif kind != "BASE" and element[0] == "string" and attribute in _JOINT_NAMES:
            yield (*path, attribute)
