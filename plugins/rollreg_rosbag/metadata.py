"""Topics that publish at only one instant, as metadata of the episode."""

from typing import Any

import numpy as np

from rollreg_rosbag.bag import Bag, Topic
from rollreg_rosbag.members import ARRAY_LAYOUT, Member, dtype_name
from rollreg_rosbag.messages import MessageType, element_type

_MAX_BYTES = 1 << 20


def as_metadata(bag: Bag, topic: Topic) -> Any:
    """Return a topic's message as plain data, or a list of them if it has several that differ.

    Raises:
        ValueError: They take more than 1 MiB. For a damaged one, rosbags raises any error.
    """
    stored, size = {}, 0
    for position, message in bag.read(topic.places):
        stored[position], size = message, size + len(message)
        if size > _MAX_BYTES:
            raise ValueError("it publishes only once, and over 1 MiB is too much for metadata")
    distinct = dict.fromkeys(bytes(stored[position]) for position in sorted(stored))
    values = [_plain(topic.type, topic.type.decode(memoryview(message))) for message in distinct]
    return values[0] if len(values) == 1 else values


def _plain(type: MessageType, value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(type, item) for item in value]
    if isinstance(value, np.ndarray):
        return value.copy()
    if (name := getattr(value, "__msgtype__", None)) is None:
        return value
    attributes = {}
    for attribute, description in type.attributes(name):
        if (element := element_type(description))[0] in ("byte", "char"):
            values = Member((attribute,), dtype_name(type, element[0])).read(value)
            attributes[attribute] = values.copy() if values.ndim else values.item()
        elif element != ARRAY_LAYOUT:
            attributes[attribute] = _plain(type, getattr(value, attribute))
    return attributes["data"] if list(attributes) == ["data"] else attributes
