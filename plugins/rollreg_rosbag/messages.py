"""Message types, and turning a message's bytes into an object with rosbags."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import rollreg as rr
from rollreg.codecs import blaming

IMAGE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
COMPRESSED_VIDEO = "foxglove_msgs/msg/CompressedVideo"
HEADER, TIME = "std_msgs/msg/Header", "builtin_interfaces/msg/Time"

Definitions: TypeAlias = tuple[tuple[str, str], ...]
"""The name and the text of each `.msg` file that the user gave."""

_IDL_SEPARATOR = "=" * 80 + "\nIDL: "
# ROS 2 up to Humble stores no definitions in SQLite, and this type is not among the standard ones.
_COMPRESSED_VIDEO_FIELDS = f"{TIME} timestamp\nstring frame_id\nuint8[] data\nstring format"


class MessageType(NamedTuple):
    """Describes how a topic's messages are serialised.

    Attributes:
        name: Such as "sensor_msgs/msg/Image".
        serialization: "ros1" or "cdr". Any other cannot be read.
        definition: The text that the bag has for the type and its parts. If that is empty, the
            standard types and `given` are used.
        is_idl: Whether that text is IDL, and not the syntax of `.msg` files.
        given: The user's definitions.
    """

    name: str
    serialization: str
    definition: str = ""
    is_idl: bool = False
    given: Definitions = ()

    def decode(self, message: memoryview) -> Any:
        """Return the message as an object. For a damaged one, rosbags raises errors of any kind."""
        store = self.store()
        if self.serialization == "cdr":
            return store.deserialize_cdr(message, self.name)
        if self.name != IMAGE:
            return store.deserialize_ros1(message, self.name)
        # RealSense's recorder adds the depth's unit after an image, which that call would refuse.
        image = store.get_msgdef(self.name)
        return image.deserialize_ros1(message, 0, image.cls, store)[0]

    def store(self) -> Any:
        """Return the typestore that knows this type, or raise an error that says why none does."""
        return _typestore(self)

    def attributes(self, name: str) -> list[tuple[str, Any]]:
        """Return the name and rosbags' description of each attribute of this type or of a part."""
        return list(self.store().fielddefs[name][1])

    def candidates(self, given: Definitions) -> Iterator["MessageType"]:
        """Yield the type as the bag defines it, if it does, and then as it is known otherwise."""
        if self.definition:
            yield self
        yield self._replace(definition="", is_idl=False, given=given)


def full_type_name(name: str) -> str:
    """Return a type's name as ROS 2 writes it, such as `std_msgs/msg/Bool` for `std_msgs/Bool`."""
    return name.replace("/", "/msg/") if name.count("/") == 1 else name


def read_definitions(folder: rr.Location | None) -> Definitions:
    """Read every `<package>/msg/<Type>.msg` in or below a folder, such as a workspace's `src`."""
    if folder is None:
        return ()
    files = [file for file in rr.locate(folder).glob("**/*.msg") if file.parent.name == "msg"]
    if not files:
        raise rr.UsageError(f"definitions: {folder} has no file <package>/msg/<Type>.msg")
    definitions = []
    for file in files:
        name, text = f"{file.parent.parent.name}/msg/{file.stem}", file.read_text()
        with blaming(file, "expected the definition of a message"):
            _parse_msg(text, name)
        definitions.append((name, text))
    return tuple(definitions)


@lru_cache(maxsize=1024)
def _typestore(type: MessageType) -> Any:
    from rosbags.typesys import Stores, get_types_from_idl, get_typestore

    if type.serialization not in ("ros1", "cdr"):
        raise ValueError(f"it is stored as {type.serialization}")
    types: dict[str, Any] = {}
    if type.is_idl:
        for text in filter(str.strip, type.definition.split(_IDL_SEPARATOR)):
            # After a separator, the rest of its line is the name of the part.
            named = _IDL_SEPARATOR in type.definition
            types |= get_types_from_idl(text.partition("\n")[2] if named else text)
    elif type.definition:
        types = _parse_msg(type.definition, type.name)
    else:
        standard = get_typestore(
            Stores.ROS1_NOETIC if type.serialization == "ros1" else Stores.LATEST
        )
        known: dict[str, Any] = dict(standard.fielddefs)
        for name, text in ((COMPRESSED_VIDEO, _COMPRESSED_VIDEO_FIELDS), *type.given):
            known |= _parse_msg(text, name)
        types = dict(_with_parts(type.name, known))
    store = get_typestore(Stores.EMPTY)
    store.register(types)
    store.get_msgdef(type.name)
    return store


@lru_cache(maxsize=1024)
def _parse_msg(text: str, name: str) -> dict[str, Any]:
    from rosbags.typesys import get_types_from_msg

    return dict(get_types_from_msg(text, name))


def _with_parts(name: str, known: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the definition of a type and of each that it is made of."""
    if name not in known:
        raise ValueError(f"the bag does not define {name}: give its .msg file with definitions=")
    yield name, known[name]
    for _, description in known[name][1]:
        if isinstance(part := element_type(description), str):
            yield from _with_parts(part, known)


def element_type(description: Any) -> str | tuple[str, int]:
    """Return what a member holds one or many of: a type's name, or a primitive as (name, bound)."""
    kind, detail = description
    element: str | tuple[str, int] = detail if kind.name in ("BASE", "NAME") else detail[0][1]
    return element
