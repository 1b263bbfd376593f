"""The fields that a topic's messages give."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import rollreg as rr
from rollreg.codecs import blaming
from rollreg_rosbag import cameras
from rollreg_rosbag.bag import Bag, Topic
from rollreg_rosbag.messages import COMPRESSED_IMAGE, IMAGE, Definitions, MessageType, element_type

_BOOKKEEPING = ("std_msgs/msg/Header", "std_msgs/msg/MultiArrayLayout")
_VECTORS = {
    "geometry_msgs/msg/Point": ("x", "y", "z"),
    "geometry_msgs/msg/Point32": ("x", "y", "z"),
    "geometry_msgs/msg/Vector3": ("x", "y", "z"),
    "geometry_msgs/msg/Quaternion": ("x", "y", "z", "w"),
}
_DTYPES = {"byte": "uint8", "octet": "uint8", "char": "uint8", "string": "O", "wstring": "O"}
_JOINT_NAMES = ("name", "joint_names")
_MAX_METADATA_BYTES = 1 << 20


class Member(NamedTuple):
    """Says where in a message some numbers or text are.

    Attributes:
        path: The attributes that lead to them. A list of messages on the way adds an axis.
        dtype: The name of their dtype.
        components: For a point, vector or quaternion, the attributes that make its last axis.
    """

    path: tuple[str, ...]
    dtype: str
    components: tuple[str, ...] = ()

    def values(self, message: Any, depth: int = 0) -> Any:
        """Return the member of a message, or of each in a list, as something that numpy takes."""
        if isinstance(message, list) and (depth < len(self.path) or self.components):
            return [self.values(item, depth) for item in message]
        if depth < len(self.path):
            return self.values(getattr(message, self.path[depth]), depth + 1)
        return [getattr(message, name) for name in self.components] or message


@dataclass(frozen=True)
class TopicFields:
    """Describes the fields of one topic in one bag.

    Attributes:
        type: The type that its messages decode as.
        specs: The spec of each field.
        members: Where each field is in a message. A camera has none.
        joints: The joints that the first message names, if its type has such a list.
        varying: The fields that are left out, since their shape changes between messages.
    """

    type: MessageType
    specs: dict[str, rr.Spec]
    members: dict[str, Member]
    joints: tuple[str, ...] = ()
    varying: tuple[str, ...] = ()

    @property
    def is_camera(self) -> bool:
        """Say whether the topic's one field is an image."""
        return self.type.name in (IMAGE, COMPRESSED_IMAGE)

    def is_by_joint(self, field: str) -> bool:
        """Say whether the field's last axis has a value for each joint."""
        member = self.members.get(field)
        by_joint = member and not member.components and self.joints
        return bool(by_joint) and self.specs[field].shape[-1:] == (len(self.joints),)

    def row(self, field: str, message: Any, joints: Sequence[str]) -> rr.Array:
        """Return a field of a message, with the values of joints in the order of `joints`.

        Raises:
            ValueError: The message names other joints, or the field has another shape in it.
        """
        spec = self.specs[field]
        values = np.asarray(self.members[field].values(message), spec.dtype)
        named = _joint_names(message) if self.is_by_joint(field) else joints
        if named != joints and sorted(named) != sorted(joints):
            raise ValueError(f"it names the joints {list(named)}, and not {list(joints)}")
        if values.shape != spec.shape:
            raise ValueError(f"its {field} has the shape {values.shape}, and not {spec.shape}")
        return values if named == joints else values[..., [named.index(name) for name in joints]]


def field_name(topic: str, path: Sequence[str] = ()) -> str:
    """Return the name of a topic's field or metadata: its path, without the leading slash."""
    return "/".join([topic.strip("/"), *path])


def find_fields(bag: Bag, name: str, topic: Topic, given: Definitions) -> TopicFields | str:
    """Look at a topic's first, middle and last message, and return the fields that they have.

    Returns:
        The fields, or the reason why the topic cannot give any.

    Raises:
        DataError: None of those messages can be read from the file.
    """
    faults, stored = rr.FaultList(), []
    for position in sorted({0, len(topic.places) // 2, len(topic.places) - 1}):
        with faults.catch():  # One damaged chunk is a fault of its own steps only.
            stored += [message for _, message in bag.read(topic.places[[position]])]
    if not stored:
        faults.raise_if_any()
    failures = rr.FaultList()
    for type in topic.type.candidates(given):
        described = []
        for message in stored:
            with failures.catch(), blaming(bag.source, "cannot be decoded"):
                described.append(_fields_of(type, name, type.decode(message), bag.source))
        if described:
            return _in_common(described)
    return failures[0].message


def _fields_of(type: MessageType, topic: str, message: Any, file: rr.Source) -> TopicFields:
    if type.name in (IMAGE, COMPRESSED_IMAGE):
        is_raw = type.name == IMAGE
        frame = cameras.raw_frame(message) if is_raw else cameras.compressed_frame(message, file)
        return TopicFields(
            type, {field_name(topic): rr.Spec(frame.shape, frame.dtype, "image")}, {}
        )
    joints, specs, members = _joint_names(message), {}, {}
    listed = list(_members(type.store().fielddefs, type.name, ()))
    for member in listed:
        # A type that only wraps a value, such as std_msgs/Float64, adds nothing to the name.
        name = field_name(
            topic, () if len(listed) == 1 and member.path == ("data",) else member.path
        )
        try:
            values = np.asarray(member.values(message), member.dtype)
        except ValueError:  # Its lists differ in length.
            continue
        if values.size and not (joints and member.path[0] in _JOINT_NAMES):
            specs[name], members[name] = rr.Spec(values.shape, values.dtype), member
    return TopicFields(type, specs, members, joints)


def _in_common(described: list[TopicFields]) -> TopicFields | str:
    """Keep the fields that have one spec in all the messages, or say why there are none."""
    first = described[0]
    if first.is_camera:  # A frame of another size is then a fault of its step.
        return first
    if len({tuple(sorted(fields.joints)) for fields in described}) > 1:
        return "its messages name different joints"
    names = dict.fromkeys(name for fields in described for name in fields.specs)
    varying = tuple(n for n in names if len({fields.specs.get(n) for fields in described}) > 1)
    specs = {name: spec for name, spec in first.specs.items() if name not in varying}
    if not specs:
        return "its messages have no numbers or text of one shape"
    return TopicFields(first.type, specs, first.members, first.joints, varying)


def _members(types: dict[str, Any], name: str, path: tuple[str, ...]) -> Iterator[Member]:
    """Yield every number and text in a type, but for headers."""
    if name in _VECTORS:
        yield Member(path, "float32" if name.endswith("32") else "float64", _VECTORS[name])
        return
    for attribute, description in types[name][1]:
        element = element_type(description)
        if not isinstance(element, str):
            if not attribute.startswith("structure_needs_"):  # IDL's filler in an empty message.
                yield Member((*path, attribute), _DTYPES.get(element[0], element[0]))
        elif element not in _BOOKKEEPING:
            yield from _members(types, element, (*path, attribute))


def _joint_names(message: Any) -> tuple[str, ...]:
    """Return the names by which a message such as `JointState` labels its values."""
    for attribute in _JOINT_NAMES:
        names = getattr(message, attribute, None)
        if isinstance(names, list) and all(isinstance(name, str) for name in names):
            return tuple(names)
    return ()


def as_metadata(bag: Bag, topic: Topic, given: Definitions) -> Any:
    """Return a topic's message as plain data, or a list of them if it has several that differ.

    Returns:
        None if the messages cannot be decoded, or take more than 1 MiB.
    """
    stored, size = {}, 0
    for position, message in bag.read(topic.places):
        stored[position], size = message, size + len(message)
        if size > _MAX_METADATA_BYTES:
            return None
    distinct = dict.fromkeys(bytes(stored[position]) for position in sorted(stored))
    for type in topic.type.candidates(given):
        with rr.FaultList().catch(), blaming(bag.source, "cannot be decoded"):
            values = [_plain(type.decode(memoryview(m)), type.store().fielddefs) for m in distinct]
            return values[0] if len(values) == 1 else values
    return None


def _plain(value: Any, types: dict[str, Any]) -> Any:
    if isinstance(value, list):
        return [_plain(item, types) for item in value]
    if isinstance(value, np.ndarray):
        return value.copy()
    if (name := getattr(value, "__msgtype__", None)) is None:
        return value
    members = {
        attribute: _plain(getattr(value, attribute), types)
        for attribute, description in types[name][1]
        if element_type(description) != "std_msgs/msg/MultiArrayLayout"
    }
    return members["data"] if list(members) == ["data"] else members
